//! `weir letters`: finding dead letters, and replaying or discarding them.

mod bulk;
mod list;
mod show;

use anyhow::Result;

use super::api::Api;
use crate::domain::dead_letters::HoldView;
use crate::events::{self, DependencyName, LetterState, ServiceName};
use crate::http::answers::LetterSummary;
use crate::http::queries::{LetterQuery, SummaryQuery};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the letters that are parked or waiting, or count them by error
    #[command(after_help = "Examples:
  weir letters list --group
  weir letters list --id pay-17
  weir letters list accounts --state parked --status 503 --since 2h
  weir letters list accounts --error 'gateway busy' --limit 5000 --json")]
    List(list::Args),
    /// Show one letter with its attempts
    #[command(after_help = "Examples:
  weir letters show accounts pay-17
  weir letters show accounts pay-17 --payload")]
    Show(show::Args),
    /// Give parked letters a new round of attempts; waiting ones too, if chosen by id or state
    #[command(after_help = bulk::help("replay"))]
    Replay(bulk::Args),
    /// Give letters up for good, whether parked or waiting
    #[command(after_help = bulk::help("discard"))]
    Discard(bulk::Args),
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::List(args) => list::run(args).await,
        Command::Show(args) => show::run(args).await,
        Command::Replay(args) => bulk::run(events::Command::Replay, args).await,
        Command::Discard(args) => bulk::run(events::Command::Discard, args).await,
    }
}

#[derive(clap::Args)]
struct Filters {
    /// Only those in this state: parked or waiting; in a list, also settled
    #[arg(long)]
    state: Option<LetterState>,
    /// Only those for this target
    #[arg(long)]
    target: Option<DependencyName>,
    /// Only those that last failed with this HTTP status: 503, a class such as 5xx, or none
    #[arg(long)]
    status: Option<String>,
    /// Only those with this id or correlation id; in a list, settled ones too
    #[arg(long)]
    id: Option<String>,
    /// Only those of this ROW of `weir letters list --group`
    #[arg(long)]
    row: Option<String>,
    /// Only those whose last error or exception holds this text
    #[arg(long)]
    error: Option<String>,
    /// Only those that came since then: 2h, 2026-12-25T10:00:00Z or epoch milliseconds
    #[arg(long)]
    since: Option<String>,
    /// Only those that came before then
    #[arg(long)]
    until: Option<String>,
}

impl Filters {
    fn query(self) -> LetterQuery {
        let Self { state, target, status, id, row, error, since, until } = self;
        LetterQuery {
            state,
            target,
            status,
            id,
            row,
            error,
            since,
            until,
            ..LetterQuery::default()
        }
    }
}

pub async fn summary(api: &Api, service: Option<&ServiceName>) -> Result<LetterSummary> {
    api.ask(&["letters", "summary"], &SummaryQuery { service: service.cloned() }).await
}

/// Why letters make no attempt, and what ends that.
fn hold_and_cure(hold: &HoldView) -> String {
    format!("{}. Cure: {}", hold.reason, hold.cure)
}

/// A failure in one line. An error with more lines ends in `…`.
fn failure(status: Option<u16>, exception: &Option<String>, error: &Option<String>) -> String {
    let status = status.map(|status| status.to_string());
    let error = error.as_deref().map(|error| match error.trim().split_once('\n') {
        Some((line, _)) => format!("{} …", line.trim_end()),
        None => error.to_owned(),
    });
    let parts = [&status, exception, &error].into_iter().flatten().map(String::as_str);
    Some(Vec::from_iter(parts).join(": "))
        .filter(|text| !text.is_empty())
        .unwrap_or("no answer".into())
}
