//! `weir skip` and `weir seek`, which move a consumer group's committed offsets.

use anyhow::{Context, Result, ensure};

use super::send::SendOptions;
use crate::api::peek::Peek;
use crate::api::wording::pluralize;
use crate::cli::time;
use crate::events::{
    Command, GroupName, Invalid, Override, PartitionOffset, SeekTarget, Span, TimeRange,
};

#[derive(clap::Args)]
pub struct Skip {
    /// The consumer group
    group: GroupName,
    /// The record's topic
    #[arg(long)]
    topic: String,
    /// The record's partition
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: i32,
    /// Skip only if this is the group's next record [default: whichever is next]
    #[arg(long, value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    #[command(flatten)]
    options: MoveOptions,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Seek {
    /// The consumer group
    group: GroupName,
    /// Go back to the records of this long ago, such as 10m
    #[arg(long, value_name = "DURATION", group = "target")]
    ago: Option<Span>,
    /// Go to earliest, latest, or a time such as 'yesterday 03:00'
    #[arg(long, value_name = "TIME", value_parser = parse_target, group = "target")]
    to: Option<SeekTarget>,
    /// Go to this offset in one partition
    #[arg(long, group = "target", requires = "partition", value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Go to these offsets, separated by commas
    #[arg(long, value_name = "TOPIC:PARTITION:OFFSET", value_delimiter = ',', group = "target", conflicts_with_all = ["topic", "partition"])]
    offsets: Option<Vec<PartitionOffset>>,
    /// Move only this topic [default: all that the group consumes]
    #[arg(long)]
    topic: Option<String>,
    /// Move only this partition of the topic
    #[arg(long, requires = "topic", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    #[command(flatten)]
    options: MoveOptions,
}

#[derive(clap::Args)]
struct MoveOptions {
    /// Only say what would move, and how many records would repeat or be passed over
    #[arg(long, conflicts_with = "no_wait")]
    dry_run: bool,
    /// Give up if the group's consumers have not stopped after this long
    #[arg(long, value_name = "DURATION")]
    ttl: Option<Span>,
    #[command(flatten)]
    send: SendOptions,
}

impl MoveOptions {
    async fn send(self, request: Override) -> Result<()> {
        let dry_run = self.dry_run.then_some(true);
        self.send.send(Override { dry_run, ttl: self.ttl, ..request }).await
    }
}

fn parse_target(text: &str) -> Result<SeekTarget, Invalid> {
    text.parse().or_else(|_| {
        let now = jiff::Timestamp::now().as_millisecond();
        let time = time::parse(text).and_then(|time| TimeRange::bound(&time, now));
        time.map(SeekTarget::Time)
            .map_err(|why| Invalid::new(format!("{why}; or say earliest or latest")))
    })
}

impl Skip {
    pub async fn run(self) -> Result<()> {
        let Self { group, topic, partition, offset, options } = self;
        let topic = topic.trim().to_owned();
        let offset = match offset {
            Some(offset) => offset,
            None => {
                let query = [("topic", topic.clone()), ("partition", partition.to_string())];
                let peek: Peek = options.send.api.get(&["peek", &group], &query).await?;
                let one = peek.partitions.first().context("Weir listed no partition")?;
                let cause =
                    || format!("nothing was skipped: {}", one.note.as_deref().unwrap_or_default());
                one.records.first().with_context(cause)?.offset
            }
        };
        let request = Override {
            group: Some(group),
            topic: Some(topic),
            partition: Some(partition),
            offset: Some(offset),
            ..Override::new(Command::Skip)
        };
        options.send(request).await
    }
}

impl Seek {
    pub async fn run(self) -> Result<()> {
        let Self { group, ago, to, offset, offsets, topic, partition, options } = self;
        let now = jiff::Timestamp::now().as_millisecond();
        let to = to.or(ago.map(|ago| SeekTarget::Time(now - ago.millis())));
        let request = Override { group: Some(group), to, offsets, ..Override::new(Command::Seek) };
        let request = match (topic.map(|it| it.trim().to_owned()), partition, offset) {
            (Some(topic), Some(partition), Some(offset)) => Override {
                offsets: Some(vec![PartitionOffset { topic, partition, offset }]),
                ..request
            },
            (topic, partition, _) => Override { topic, partition, ..request },
        };
        // Whoever says `--ago` means to go back, and must not lose records that still wait.
        if let Some(to) = to.filter(|_| ago.is_some() && !options.dry_run) {
            let passed = options.send.count_passed(&request).await?;
            ensure!(
                passed == 0,
                "the group lags further behind, and would pass over {}; nothing was moved. Choose partitions with --topic and --partition, or move forward with --to {to}",
                pluralize(passed as usize, "record", "records")
            );
        }
        options.send(request).await
    }
}
