//! `weir letters export` writes dead letters to standard output as JSON Lines, a page at a time.

use std::io::Write;

use anyhow::{Result, ensure};

use super::common::Filters;
use crate::api::letters::ExportPage;
use crate::api::queries::{LetterName, LetterQuery};
use crate::api::wording::pluralize;
use crate::cli::api_client::{ApiClient, NotFound};
use crate::cli::exit::Exit;
use crate::cli::output::{is_terminal_control, sanitize};
use crate::events::{LetterFilter, LetterId, ServiceName};

pub const HELP: &str = "Examples:
  weir letters export accounts > letters.jsonl
  weir letters export accounts pay-17 pay-18
  weir letters export --state parked --status 5xx --since 2h

The letters stay in Weir. Credentials are masked, and standard error says where.

Exit codes:
  0  the export is complete
  1  Weir could not be reached, or refused; the output may be cut short
  2  the command line is wrong
  3  no letter was selected, or one is left out or has a masked credential";

#[derive(clap::Args)]
pub struct Args {
    /// Only this service's letters
    service: Option<ServiceName>,
    /// The letters by id, in place of filters
    ids: Vec<LetterId>,
    #[command(flatten)]
    filters: Filters,
    /// Select all letters, as no ids and no filters do
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    api: ApiClient,
}

pub async fn run(Args { service, ids, filters, all, api }: Args) -> Result<()> {
    let mut query = LetterQuery { service: service.clone(), ..filters.query() };
    let filter = query.filter(jiff::Timestamp::now().as_millisecond()).map_err(Exit::usage)?;
    if (all || !ids.is_empty()) && filter != LetterFilter::default() {
        return Err(Exit::usage("choose the letters in one way: by ids, by filters, or --all"));
    }
    // A time such as `2h` must not move from page to page.
    [query.since, query.until] = [filter.since, filter.until].map(|at| at.map(|at| at.to_string()));
    let (mut letters, mut problems) = (0, 0);
    let mut write = |page: &ExportPage| {
        page.problems.iter().for_each(|problem| eprintln!("{}", sanitize(problem)));
        (letters, problems) =
            (letters + page.lines.lines().count(), problems + page.problems.len());
        std::io::stdout().write_all(escaped(&page.lines).as_bytes())
    };
    match service.filter(|_| !ids.is_empty()) {
        Some(service) => {
            for id in ids {
                let name = LetterName { service: service.clone(), id };
                write(&match api.get_with(&["letter", "export"], &name).await {
                    Err(error) if error.is::<NotFound>() => {
                        ExportPage { problems: vec![error.to_string()], ..ExportPage::default() }
                    }
                    page => page?,
                })?;
            }
        }
        None => loop {
            let page: ExportPage = api.get_with(&["letters", "export"], &query).await?;
            write(&page)?;
            query.cursor = page.next;
            if query.cursor.is_none() {
                break;
            }
        },
    }
    let count = pluralize(letters, "letter", "letters");
    let incomplete = format!("exported {count}, but the export is incomplete, as said above");
    ensure!(problems == 0, Exit(Exit::INCOMPLETE, incomplete));
    ensure!(letters > 0, Exit(Exit::INCOMPLETE, "no letter matches".into()));
    eprintln!("Exported {count}.");
    Ok(())
}

/// Escapes the characters that JSON allows within a string, but that a terminal would obey.
fn escaped(lines: &str) -> String {
    lines.chars().fold(String::with_capacity(lines.len()), |mut all, c| {
        if c > '~' && is_terminal_control(c) {
            all += &format!("\\u{:04x}", u32::from(c));
        } else {
            all.push(c);
        }
        all
    })
}
