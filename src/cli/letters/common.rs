//! The filters, the input and the formatting that the subcommands of `weir letters` share.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};

use crate::api::letters::HoldView;
use crate::api::queries::{LetterQuery, SummaryQuery};
use crate::api::responses::LetterSummary;
use crate::cli::api_client::ApiClient;
use crate::events::{DependencyName, LetterState, ServiceName};

#[derive(clap::Args)]
pub struct Filters {
    /// Only letters in this state: parked or waiting; in a list, also settled
    #[arg(long)]
    state: Option<LetterState>,
    /// Only letters for this target
    #[arg(long)]
    target: Option<DependencyName>,
    /// Only letters that last failed with this HTTP status: 503, a class such as 5xx, or none
    #[arg(long)]
    status: Option<String>,
    /// Only letters with this id or correlation id; in a list, settled ones too
    #[arg(long)]
    id: Option<String>,
    /// Only letters of this ROW of `weir letters list --group`
    #[arg(long)]
    row: Option<String>,
    /// Only letters whose last error or exception contains this text
    #[arg(long)]
    error: Option<String>,
    /// Only letters received since this time: 2h, 'yesterday 03:00', '2026-12-25 10:00' or RFC 3339
    #[arg(long, value_parser = crate::cli::time::parse)]
    since: Option<String>,
    /// Only letters received before this time
    #[arg(long, value_parser = crate::cli::time::parse)]
    until: Option<String>,
}

impl Filters {
    pub fn query(self) -> LetterQuery {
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

/// Opens a file, or standard input if the path is missing or is `-`.
pub fn open_input(path: Option<&Path>) -> Result<BufReader<Box<dyn Read + Send>>> {
    let Some(path) = path.filter(|path| *path != Path::new("-")) else {
        return Ok(BufReader::new(Box::new(std::io::stdin())));
    };
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(BufReader::new(Box::new(file)))
}

pub async fn summary(api: &ApiClient, service: Option<&ServiceName>) -> Result<LetterSummary> {
    api.get_with(&["letters", "summary"], &SummaryQuery { service: service.cloned() }).await
}

/// Says why some dead letters are not being retried for now, and how to fix that.
pub fn hold_and_fix(hold: &HoldView) -> String {
    format!("{}. Fix: {}", hold.reason, hold.cure)
}

/// Returns the first line of a failure, which ends in `…` if there are more.
pub fn first_line(failure: &str) -> String {
    match failure.trim().split_once('\n') {
        Some((line, _)) => format!("{} …", line.trim_end()),
        None => failure.to_owned(),
    }
}
