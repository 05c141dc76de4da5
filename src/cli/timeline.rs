//! `weir timeline` prints what happened to one service, oldest first, in this machine's time zone.

use std::cell::RefCell;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::api_client::ApiClient;
use super::exit::Exit;
use super::output::{or_dash, print, print_json, sanitize, table};
use super::paging::{Paging, more};
use super::time;
use crate::api::timeline::{QueuePeaks, Timeline, TimelineEntry, TimelineQuery};
use crate::api::wording::rounded;
use crate::events::{Millis, ServiceName};

#[derive(clap::Args)]
#[command(mut_arg("limit", |limit| limit.default_value("1000")), after_help = "Examples:
  weir timeline orders --at 'yesterday 03:00'
  weir timeline orders --since 2h
  weir timeline orders --since '2026-12-28 02:00' --until '2026-12-28 06:00' --json")]
pub struct Args {
    /// The service, which may have been removed since
    service: ServiceName,
    /// Show the hour around this time: 'yesterday 03:00', '2026-12-28 03:00', 2h or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = time::parse, conflicts_with_all = ["since", "until"])]
    at: Option<String>,
    /// The start of the range [default: an hour before its end]
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<String>,
    /// The end of the range [default: now]
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    until: Option<String>,
    #[command(flatten)]
    paging: Paging,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

pub async fn run(Args { service, at, since, until, paging, json, api }: Args) -> Result<()> {
    let query = |limit, cursor| {
        let (at, since, until) = (at.clone(), since.clone(), until.clone());
        TimelineQuery { at, since, until, limit, cursor }
    };
    query(None, None).range(Timestamp::now().as_millisecond()).map_err(Exit::usage)?;
    let first = RefCell::new(None);
    let page = async |limit, cursor| {
        let query = query(Some(limit), cursor);
        let mut page: Timeline = api.get_with(&["timeline", service.as_str()], &query).await?;
        let rows = (std::mem::take(&mut page.entries), page.next.take());
        first.borrow_mut().get_or_insert(page);
        Ok(rows)
    };
    let (entries, next) = paging.collect(page).await?;
    let timeline = Timeline { entries, next, ..first.into_inner().unwrap_or_default() };
    if json {
        return print_json(&timeline);
    }
    let Timeline { from, to, entries, next, queues, notes, .. } = timeline;
    let [from, to] = [from, to].map(|at| local(at, "%F %T %:z"));
    let empty = || Some("Nothing is recorded for that range.".into());
    let header = ["TIME", "KIND", "WHAT", "OF", "BY", "LAG", "WHY"];
    print([
        Some(sanitize(&format!("{service}, from {from} to {to}"))),
        table(header, entries.into_iter().map(entry_row)).or_else(empty),
        next.map(more),
        table(
            ["QUEUE", "PEAK LAG", "AT", "PEAK AGE", "CONSUMERS"],
            queues.into_iter().map(queue_row),
        ),
        notes.iter().map(|note| sanitize(note)).reduce(|all, note| all + "\n" + &note),
    ])
}

fn local(at: Millis, format: &str) -> String {
    let zoned = Timestamp::from_millisecond(at).map(|at| at.to_zoned_datetime(TimeZone::system()));
    zoned.map_or_else(|_| at.to_string(), |at| at.strftime(format).to_string())
}

fn entry_row(entry: TimelineEntry) -> [String; 7] {
    let TimelineEntry { at, kind, label, target, actor, lag, text, .. } = entry;
    [local(at, "%F %T"), kind.to_string(), label, target, or_dash(actor), or_dash(lag), text]
}

fn queue_row(queue: QueuePeaks) -> [String; 5] {
    let consumers = match (queue.fewest_consumers, queue.consumers) {
        (Some(fewest), Some(most)) if fewest < most => format!("{fewest} to {most}"),
        (_, most) => or_dash(most),
    };
    let at = or_dash(queue.lag_at.map(|at| local(at, "%F %R")));
    let age = or_dash(queue.age_ms.map(|ms| rounded(ms as Millis)));
    [queue.name, or_dash(queue.lag), at, age, consumers]
}
