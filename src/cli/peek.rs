//! `weir peek` prints the records that a consumer group is to process next.

use anyhow::Result;

use super::api_client::ApiClient;
use super::output::{or_dash, print, print_json, sanitize};
use crate::api::peek::{Peek, PeekedBytes, PeekedPartition, PeekedRecord};
use crate::api::wording::timestamp;
use crate::events::GroupName;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir peek orders
  weir peek orders --topic orders.new --partition 3 --count 5 --json")]
pub struct Args {
    /// The consumer group
    group: GroupName,
    /// Only this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only the partition of this number
    #[arg(long)]
    partition: Option<u32>,
    /// How many records to show of each partition [default: 1]
    #[arg(long)]
    count: Option<u32>,
    /// The most partitions to show [default: 10]
    #[arg(long)]
    limit: Option<u32>,
    /// Print the API's JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

pub async fn run(Args { group, topic, partition, count, limit, json, api }: Args) -> Result<()> {
    let numbers = [("partition", partition), ("count", count), ("limit", limit)];
    let numbers = numbers.into_iter().filter_map(|(name, it)| Some((name, it?.to_string())));
    let query = Vec::from_iter(numbers.chain(topic.map(|it| ("topic", it.trim().to_owned()))));
    let peek: Peek = api.get(&["peek", &group], &query).await?;
    if json {
        return print_json(&peek);
    }
    let note = peek.note.map(|note| format!("Note: {}.", sanitize(&note)));
    print(peek.partitions.iter().map(|one| Some(paragraph(one))).chain([note]))
}

fn paragraph(one: &PeekedPartition) -> String {
    let PeekedPartition { topic, partition, status, .. } = one;
    let (commit, lag) = (or_dash(one.committed), or_dash(one.lag));
    let mut lines =
        vec![format!("{topic} partition {partition}: {status}, commit {commit}, lag {lag}")];
    lines.extend(one.note.iter().flat_map(|note| field("Note", note)));
    lines.extend(one.records.iter().flat_map(record));
    lines.extend(one.skip.iter().flat_map(|command| field("To skip", command)));
    lines.extend(one.kcat.iter().flat_map(|command| field("To read", command)));
    Vec::from_iter(lines.iter().map(|line| sanitize(line))).join("\n")
}

fn record(one: &PeekedRecord) -> Vec<String> {
    let content = |bytes: &Option<PeekedBytes>| {
        bytes.as_ref().map_or("(null)".into(), |it| format!("{}\n({})", it.text, it.about))
    };
    let mut lines =
        field("Offset", &format!("{}, at {}", one.offset, or_dash(one.at.map(timestamp))));
    lines.extend(field("Key", &content(&one.key)));
    for header in &one.headers {
        let value = header.value.as_deref().unwrap_or("(null)");
        lines.extend(field("Header", &format!("{}: {value}", header.name)));
    }
    lines.extend(field("Value", &content(&one.value)));
    lines
}

/// Indents every line of `text` beyond the labels, so that no record can pass for Weir's output.
fn field(label: &str, text: &str) -> Vec<String> {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels.zip(text.split('\n')).map(|(label, line)| format!("  {label:7}  {line}")).collect()
}
