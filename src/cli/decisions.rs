//! `weir decisions` and `weir rejected` print Weir's latest decisions and the latest input records
//! that it rejected, newest first.

use std::cell::Cell;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::api_client::ApiClient;
use super::exit::Exit;
use super::output::{fields, or_dash, print, print_json, table};
use super::paging::{Paging, more};
use crate::api::wording::{decision_label, decision_target, dry_run_suffix, timestamp};
use crate::events::{Decision, GroupName, QueueName, Rejected, ServiceName, TimeRange};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir decisions orders --since 2h
  weir decisions --source rule --command pause,resume --changed
  weir decisions --id chg-7 --json")]
pub struct Decisions {
    #[command(flatten)]
    filters: DecisionFilters,
    #[command(flatten)]
    options: ListOptions,
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct DecisionFilters {
    /// Only decisions about this service
    service: Option<ServiceName>,
    /// Only decisions about services whose name contains this text
    #[arg(long, value_name = "TEXT", conflicts_with = "service")]
    service_contains: Option<String>,
    /// Only decisions about this queue
    #[arg(long)]
    queue: Option<QueueName>,
    /// Only the alerts of rules that watch this consumer group
    #[arg(long)]
    group: Option<GroupName>,
    /// Only the decisions that the override with this id caused
    #[arg(long = "id", value_name = "ID")]
    override_id: Option<String>,
    /// Only decisions from this source: override, autoscale, default, rule[:NAME] or schedule[:NAME]
    #[arg(long)]
    source: Option<String>,
    /// Only these commands, separated by commas
    #[arg(long)]
    command: Option<String>,
    /// Only decisions that changed something
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    changed: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir rejected --since 1h
  weir rejected --topic heartbeats --values

With tokens it needs the role operator, since a rejected record may be a letter.")]
pub struct Rejections {
    /// Only records of this topic, named with or without the prefix
    #[arg(long)]
    topic: Option<String>,
    /// Show the start of each record too
    #[arg(long)]
    values: bool,
    #[command(flatten)]
    options: ListOptions,
}

#[derive(clap::Args)]
struct ListOptions {
    /// Only rows that contain all these words
    #[arg(long, value_name = "WORDS")]
    search: Option<String>,
    /// Only rows since this time: 2h, 'yesterday 03:00', '2026-12-25 10:00' or RFC 3339
    #[arg(long, value_parser = super::time::parse)]
    since: Option<String>,
    /// Only rows before this time
    #[arg(long, value_parser = super::time::parse)]
    until: Option<String>,
    #[command(flatten)]
    paging: Paging,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

impl ListOptions {
    /// Fetches and prints the rows. `name` is both the route and the field that holds them.
    async fn list<T: DeserializeOwned>(
        self,
        name: &str,
        filters: Value,
        show: impl FnOnce(&[T]) -> Option<String>,
    ) -> Result<()> {
        let Self { search, since, until, paging, json, api } = self;
        let now = jiff::Timestamp::now().as_millisecond();
        TimeRange::bounds(since.as_deref(), until.as_deref(), now).map_err(Exit::usage)?;
        let complete = Cell::new(true);
        let page = async |limit, cursor| {
            let own = json!({"q": search, "since": since, "until": until, "limit": limit, "cursor": cursor});
            let given = [&filters, &own].into_iter().filter_map(Value::as_object).flatten();
            let query = Vec::from_iter(given.filter(|(_, value)| !value.is_null()));
            let mut page: Value = api.get_with(&[name], &query).await?;
            complete.set(page["complete"] != false);
            let rows: Vec<Value> = serde_json::from_value(page[name].take())?;
            Ok((rows, page["next"].as_str().map(Into::into)))
        };
        let (rows, next) = paging.collect(page).await?;
        if json {
            return print_json(&json!({name: rows, "next": next, "complete": complete.get()}));
        }
        let rows: Vec<T> = serde_json::from_value(rows.into())?;
        let older =
            format!("Weir reads only the end of the {name} topic, which has older records.");
        let rest = next.map(more).or((!complete.get()).then_some(older));
        print([show(&rows).or(Some("Nothing matches.".into())), rest])
    }
}

pub async fn decisions(Decisions { filters, options }: Decisions) -> Result<()> {
    let row = |one: &Decision| {
        [
            timestamp(one.at),
            format!("{}{}", decision_label(one), dry_run_suffix(one.dry_run)),
            decision_target(one),
            one.source.to_string(),
            or_dash(one.by.as_ref()),
            one.reason.clone(),
        ]
    };
    let header = ["TIME", "COMMAND", "OF", "SOURCE", "BY", "REASON"];
    options.list("decisions", json!(filters), |all| table(header, all.iter().map(row))).await
}

pub async fn rejected(Rejections { topic, values, options }: Rejections) -> Result<()> {
    let cells = |one: &Rejected| {
        let position = format!("{}:{}", one.partition, one.offset);
        [timestamp(one.at), one.topic.clone(), position, one.error.clone()]
    };
    let with_value = |one: &Rejected| {
        let cells = cells(one).into_iter().chain([one.value.clone()]).map(Some);
        fields(["Time", "Topic", "Position", "Error", "Value"].into_iter().zip(cells))
    };
    let show = |all: &[Rejected]| match values {
        true => all.iter().filter_map(with_value).reduce(|all, one| all + "\n\n" + &one),
        false => table(["TIME", "TOPIC", "POSITION", "ERROR"], all.iter().map(cells)),
    };
    options.list("rejected", json!({"topic": topic}), show).await
}
