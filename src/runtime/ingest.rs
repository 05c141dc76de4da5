//! Reading a slot's input partitions into the journal, and reporting how far they are read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::lease::Lease;
use super::prompt::{INPUTS, Prompt};
use super::ticker::Mark;
use crate::domain::journal::Position;
use crate::events::{Millis, Topic};
use crate::kafka::{Reader, append_time};

const IDLE_POLL: Duration = Duration::from_millis(100);
/// The longest that a batch is filled while records keep coming.
const BATCH: Duration = Duration::from_millis(20);
/// Kafka expires the offsets of topics that a group does not subscribe to, unless they are renewed.
const RENEW_OFFSETS: Duration = Duration::from_secs(600);
const REPORT_EVERY: Duration = Duration::from_millis(300);

/// One input partition.
struct Source {
    topic: Topic,
    name: String,
    partition: i32,
    next: i64,
    /// Every record that the broker took up to this time has been read.
    through: Option<Millis>,
}

pub fn run(lease: &Lease, mut lane: Prompt) -> Result<()> {
    let reader = lease.reader(&[])?;
    let mut sources: Vec<Source> = Vec::new();
    let (mut committed_at, mut reported_at) = (Instant::now(), Instant::now());
    let mut reported = None;
    while lease.is_held() {
        let mut count = 0;
        let mut first_at = None;
        while let Some(record) = reader.poll(if count == 0 { IDLE_POLL } else { Duration::ZERO })? {
            take(lease, &mut sources, &mut lane, &record)?;
            count += 1;
            if first_at.get_or_insert_with(Instant::now).elapsed() >= BATCH {
                break;
            }
        }
        if count > 0 || (committed_at.elapsed() >= RENEW_OFFSETS && !sources.is_empty()) {
            lease.commit(&lane.drain(), &offsets(&sources)?)?;
            lane.committed();
            committed_at = Instant::now();
        }
        let mark = lease.context.mark.borrow().clone();
        if let Some(mark) = mark.filter(|mark| Some(mark.at) > reported) {
            compare(lease, &reader, &mut sources, &mark)?;
            let through = sources.iter().map(|source| source.through).min().flatten();
            if let Some(at) =
                through.filter(|_| through > reported && reported_at.elapsed() >= REPORT_EVERY)
            {
                lane.report(at);
                (reported, reported_at) = (through, Instant::now());
            }
        }
    }
    Ok(())
}

fn take(
    lease: &Lease,
    sources: &mut [Source],
    lane: &mut Prompt,
    record: &BorrowedMessage,
) -> Result<()> {
    let is_it = |source: &&mut Source| {
        source.partition == record.partition() && source.name == record.topic()
    };
    let source = sources.iter_mut().find(is_it).expect("the reader is assigned only the sources");
    let appended = append_time(record);
    source.next = record.offset() + 1;
    source.through = source.through.max(appended.map(|at| at - 1));
    let at = appended.unwrap_or_else(|| lease.context.clock.now());
    lane.take(
        Position(source.topic, source.partition, record.offset()),
        at,
        record.payload().unwrap_or_default(),
    )
}

fn offsets(sources: &[Source]) -> Result<TopicPartitionList> {
    let mut offsets = TopicPartitionList::new();
    for source in sources {
        offsets.add_partition_offset(
            &source.name,
            source.partition,
            Offset::Offset(source.next),
        )?;
    }
    Ok(offsets)
}

/// Starts on the partitions that are new, and notes which have been read up to the mark.
fn compare(
    lease: &Lease,
    reader: &Reader,
    sources: &mut Vec<Source>,
    mark: &Arc<Mark>,
) -> Result<()> {
    let positions = reader.positions()?;
    for (topic, partition, extent) in
        mark.extents.iter().filter(|(topic, ..)| INPUTS.contains(topic))
    {
        let index = sources
            .iter()
            .position(|source| (source.topic, source.partition) == (*topic, *partition));
        let source = match index {
            Some(index) => &mut sources[index],
            None => {
                let name = lease.context.topic(*topic);
                let next = reader.committed(&name, *partition)?.unwrap_or(extent.start);
                reader.add(&name, *partition, next)?;
                sources.push_mut(Source {
                    topic: *topic,
                    name,
                    partition: *partition,
                    next,
                    through: None,
                })
            }
        };
        source.next =
            positions.get(&(source.name.clone(), *partition)).copied().unwrap_or(source.next);
        if source.next < extent.start {
            if index.is_none() {
                let lost = extent.start - source.next;
                tracing::error!(
                    "retention deleted {lost} records of {} partition {partition} before Weir read them",
                    source.name
                );
            }
            source.next = extent.start;
        }
        if source.next >= extent.end {
            source.through = source.through.max(Some(mark.at));
        }
    }
    Ok(())
}
