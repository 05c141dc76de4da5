//! Keeping copies in agreement on the configuration.
//!
//! The last record of the config topic is what counts. A copy writes one when it starts or reloads
//! with a file that differs from it, and at no other time.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rdkafka::Message;

use super::Context;
use crate::config::Config;
use crate::domain::journal::{open, seal};
use crate::domain::settings::Settings;
use crate::events::Topic;
use crate::kafka::Reader;

const KEY: &str = "settings";

/// Reads the file again. One that is wrong changes nothing.
pub fn reload(context: &Context, path: &Path) {
    let policies: Vec<_> = context.options.policies.iter().map(|policy| policy.name()).collect();
    match Config::load(path, &policies) {
        Ok(config) => {
            let process = config.process.clone();
            if context.file.send_replace(Some(config)).is_some_and(|old| old.process != process) {
                tracing::warn!(
                    "addresses, the prefix, [kafka], [topics] and [schema_registry] change only with a restart"
                );
            }
            tracing::info!("reloaded {}", path.display());
            metrics::gauge!("weir_config_reload_failed").set(0);
        }
        Err(error) => {
            tracing::error!("the old configuration stays in force: {error:#}");
            metrics::gauge!("weir_config_reload_failed").set(1);
        }
    }
}

pub fn follow(context: &Arc<Context>) -> Result<()> {
    let topic = context.topic(Topic::Config);
    let reader = Reader::new(&context.options.cluster, &context.topic(Topic::Config), &[])?;
    let extent = loop {
        match context.inspector.extent(&topic, 0) {
            Ok(extent) => break extent,
            Err(_) if context.rest(Duration::from_millis(200)) => {}
            Err(_) => return Ok(()),
        }
    };
    let table = match reader.table(&topic, 0, extent, || !context.stop.is_cancelled()) {
        Err(_) if context.stop.is_cancelled() => return Ok(()),
        table => table?,
    };
    // Ingest rejects a record that cannot be read, or stops if a newer Weir wrote it.
    let mut journaled: Arc<Settings> =
        table.get(KEY).and_then(|value| open(value).ok()).unwrap_or_default();
    let mut file = context.file.subscribe();
    file.mark_changed();
    let mut differed = false;
    while !context.stop.is_cancelled() {
        let is_new = file.has_changed()?;
        let own = file
            .borrow_and_update()
            .as_ref()
            .filter(|file| file.settings != *journaled)
            .map(|file| file.settings.clone());
        let differs = match own {
            Some(own) if is_new => {
                match context.tokio.block_on(context.produce(Topic::Config, Some(KEY), &seal(&own)))
                {
                    Ok(_) => journaled = Arc::new(own),
                    Err(_) => file.mark_changed(),
                }
                false
            }
            Some(_) => true,
            None => file.borrow().is_none() && *journaled != Settings::default(),
        };
        if differs && !differed {
            tracing::warn!(
                "this copy's configuration differs from the journaled one, which stays in force; \
                 to replace it, start or reload a copy with the file that should count"
            );
        }
        differed = differs;
        metrics::gauge!("weir_config_differs").set(u8::from(differs));
        // While this copy's file is still to be journaled, what was there before must not be used.
        if !file.has_changed()? {
            context.journaled.send_replace(Some(journaled.clone()));
        }
        if let Some(record) = reader.poll(Duration::from_millis(250))? {
            journaled = open(record.payload().unwrap_or_default()).unwrap_or(journaled);
        }
    }
    Ok(())
}
