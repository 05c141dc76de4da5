//! Keeping nodes in agreement on the configuration.
//!
//! The last record of the config topic is in force. A node writes one when it starts or reloads with
//! a file that differs from it. A node that starts with a superseded file waits with that until no
//! running node has the configuration in force.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rdkafka::Message;

use super::context::Context;
use crate::config::Config;
use crate::domain::settings::Settings;
use crate::domain::superseded::{ConfigLog, RollbackTimer};
use crate::events::Topic;
use crate::kafka::Reader;

const KEY: &str = "settings";

/// Reads the file again. One that is wrong changes nothing.
pub fn reload(context: &Context, path: &Path) {
    let policies: Vec<_> = context.policies.iter().map(|policy| policy.name()).collect();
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

/// Follows the config topic until the node stops, and writes this node's file to it when that is due.
pub fn follow(context: &Arc<Context>) -> Result<()> {
    let topic = context.topic(Topic::Config);
    let reader = Reader::new(&context.kafka.cluster, &topic, &[])?;
    let mut log = ConfigLog::default();
    let Some(extent) = retry(context, || context.kafka.admin.offset_range(&topic, 0)) else {
        return Ok(());
    };
    let is_running = || !context.stop.is_cancelled();
    match reader.read_range(&topic, 0, extent, is_running, |_, value| read(&mut log, value)) {
        Err(_) if !is_running() => return Ok(()),
        result => result?,
    }

    let mut file = context.file.subscribe();
    let mut own = file.borrow_and_update().as_ref().map(|file| file.settings.clone());
    let mut rollback = match &own {
        Some(own) if log.is_superseded(own) => PendingRollback::start(context)?,
        _ => None,
    };
    let mut must_write = rollback.is_none();
    let mut differed = false;
    while is_running() {
        if file.has_changed()? {
            own = file.borrow_and_update().as_ref().map(|file| file.settings.clone());
            (must_write, rollback) = (true, None);
        }
        if let Some(pending) = &mut rollback
            && pending.is_due()?
        {
            tracing::warn!(
                "no running node has the configuration in force, so this node's earlier one returns"
            );
            (must_write, rollback) = (true, None);
        }
        match own.as_ref().filter(|own| **own != *log.in_force) {
            Some(own) if must_write => {
                let record = log.record_for(own);
                let written = context.kafka.produce(Topic::Config, Some(KEY), &record);
                if context.tokio.block_on(written).is_ok() {
                    read(&mut log, Some(&record))?;
                    must_write = false;
                }
            }
            Some(_) => {}
            None => (must_write, rollback) = (false, None),
        }

        let is_in_force = *own.as_ref().unwrap_or(&Settings::default()) == *log.in_force;
        context.has_config_in_force.store(is_in_force && own.is_some(), Ordering::Relaxed);
        let differs = !is_in_force && !must_write;
        if differs && !differed {
            tracing::warn!(
                "this copy's configuration differs from the journaled one, which stays in force; \
                 to replace it, send SIGHUP to a copy with the file that should count"
            );
        }
        differed = differs;
        metrics::gauge!("weir_config_differs").set(u8::from(differs));
        // While this node's file is still to be journaled, what was there before must not be used.
        if !must_write {
            context.settings_in_force.send_replace(Some(log.in_force.clone()));
        }
        if let Some(record) = reader.poll(Duration::from_millis(250))? {
            read(&mut log, record.payload())?;
        }
    }
    Ok(())
}

fn read(log: &mut ConfigLog, record: Option<&[u8]>) -> Result<()> {
    log.read(record.unwrap_or_default()).context("cannot read the journaled configuration")
}

/// Repeats a call to Kafka until it works. Gives `None` if the node stops first.
fn retry<T>(context: &Context, call: impl Fn() -> Result<T>) -> Option<T> {
    loop {
        match call() {
            Ok(answer) => return Some(answer),
            Err(_) if context.sleep_unless_stopped(Duration::from_millis(200)) => {}
            Err(_) => return None,
        }
    }
}

/// Watches the other nodes' ticks for a node that has started with a superseded file.
struct PendingRollback {
    ticks: Reader,
    timer: RollbackTimer,
}

impl PendingRollback {
    fn start(context: &Context) -> Result<Option<Self>> {
        tracing::warn!(
            "this node's config file holds a superseded configuration, which does not return while \
             a running node has the one in force"
        );
        let topic = context.topic(Topic::Ticks);
        let Some(extent) = retry(context, || context.kafka.admin.offset_range(&topic, 0)) else {
            return Ok(None);
        };
        let ticks = Reader::new(&context.kafka.cluster, &topic, &[])?;
        ticks.add(&topic, 0, extent.end)?;
        Ok(Some(Self { ticks, timer: RollbackTimer::default() }))
    }

    fn is_due(&mut self) -> Result<bool> {
        while let Some(tick) = self.ticks.poll(Duration::ZERO)? {
            let at = tick.timestamp().to_millis().unwrap_or_default();
            self.timer.tick(at, tick.payload().unwrap_or_default());
        }
        Ok(self.timer.is_due())
    }
}
