//! `weir check` tells whether `weir run` would accept a config file. It needs no server, but
//! given a running Weir it also says what each selector matches there.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::api_client::ApiClient;
use super::connection::Connection;
use super::lints::lints;
use super::output::sanitize;
use super::selections::{Inventory, Report};
use crate::api::wording::pluralize;
use crate::config::Config;
use crate::domain::fleet::policy::Policy;

#[derive(clap::Args)]
pub struct Args {
    /// The config file [default: that of --config or WEIR_CONFIG]
    file: Option<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    api: ApiClient,
}

pub async fn run(
    Args { file, strict, mut connection, api }: Args,
    policies: &[Arc<dyn Policy>],
) -> Result<()> {
    let path = file.or(connection.config).context("name the file to check: weir check FILE")?;
    let name = sanitize(&path.display().to_string());
    connection.config = Some(path);
    // No rule in the file may have the name of a policy that is compiled into this program.
    let names: Vec<_> = policies.iter().map(|policy| policy.name()).collect();
    let config = connection.resolve(&names)?.file.unwrap_or_default();
    if let Some(url) = config.process.redis_url.as_deref() {
        redis::Client::open(url).with_context(|| {
            format!("{name}: redis_url is not valid; it looks like redis://127.0.0.1:6379")
        })?;
    }

    let settings = &config.settings;
    let Report { matches, warnings } = selections(&api, &config).await;
    for line in matches {
        writeln!(std::io::stdout(), "{}", sanitize(&line))?;
    }
    let lints = [lints(settings), warnings].concat();
    lints.iter().for_each(|lint| eprintln!("warning: {}", sanitize(lint)));
    let warnings = pluralize(lints.len(), "warning", "warnings");
    ensure!(!strict || lints.is_empty(), "{name} has {warnings}, and --strict allows none");
    // A listed service is a `[[service]]` table, which makes it known without a registration.
    let mut parts = vec![
        pluralize(settings.rules.len(), "rule", "rules"),
        pluralize(settings.autoscalers.len(), "autoscaler", "autoscalers"),
        pluralize(settings.dependencies.len(), "dependency", "dependencies"),
        pluralize(settings.services.len(), "listed service", "listed services"),
    ];
    let (letters, alarms) = (&settings.letters, &settings.alarms);
    let optional = [
        (settings.schedules.len(), "schedule", "schedules"),
        (settings.connect.len(), "Kafka Connect cluster", "Kafka Connect clusters"),
        (letters.policy.len(), "retry policy", "retry policies"),
        (letters.target.len(), "target", "targets"),
        (letters.source.len(), "dead-letter source", "dead-letter sources"),
        (alarms.receiver.len(), "receiver", "receivers"),
        (alarms.group.len(), "destination group", "destination groups"),
        (alarms.route.len(), "route", "routes"),
    ];
    let given = optional.into_iter().filter(|(count, ..)| *count > 0);
    parts.extend(given.map(|(count, one, many)| pluralize(count, one, many)));
    Ok(writeln!(std::io::stdout(), "{name} is valid: {}; {warnings}", parts.join(", "))?)
}

/// Finds what the patterns of `include` match, and what the selectors do if a Weir is given. The file
/// is valid whether or not that Weir answers.
async fn selections(api: &ApiClient, config: &Config) -> Report {
    let mut report = Report::default();
    for (pattern, count) in &config.includes {
        let line = format!("include {pattern:?} matches {}", pluralize(*count, "file", "files"));
        if *count == 0 { report.warnings.push(line) } else { report.matches.push(line) }
    }
    if api.given_address().is_some() {
        match Inventory::fetch(api, &config.settings).await {
            Ok(known) => known.add_to(&mut report, config),
            Err(error) => {
                eprintln!(
                    "note: the selectors are not checked: {}",
                    sanitize(&format!("{error:#}"))
                );
            }
        }
    }
    report
}
