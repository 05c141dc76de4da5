//! Where a slot goes on reading.
//!
//! That is the group's committed offset. But Kafka drops a group that has been empty for a week, and
//! an operator can delete one, and Weir would then apply months of overrides again. So each
//! transaction also leaves its offsets on a compacted topic, which is read only when those are gone.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::Context;
use super::lease::{Fatal, Lease};
use crate::domain::journal::{decode, encode};
use crate::events::{Millis, Topic};
use crate::kafka::groups::Layout;
use crate::kafka::{Reader, Record};

/// The next offset of each partition that a slot reads.
#[derive(Serialize, Deserialize)]
pub struct Bookmarks {
    at: Millis,
    next: Vec<(Topic, i32, i64)>,
    /// For topics that are not Weir's, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    foreign: BTreeMap<String, Place>,
}

/// How far somebody else's topic is read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    /// Tells it from a later topic of the same name, which its records' timestamps could not.
    id: Option<u32>,
    /// By partition.
    pub next: Vec<i64>,
}

impl Place {
    pub fn is_all_of(&self, layout: Layout) -> bool {
        (self.id, self.next.len()) == (layout.id, layout.partitions as usize)
    }
}

impl Bookmarks {
    pub fn new(context: &Context, next: Vec<(Topic, i32, i64)>) -> Self {
        Self { at: context.clock.after_all_consumed(), next, foreign: BTreeMap::new() }
    }

    pub fn foreign(context: &Context, foreign: BTreeMap<String, Place>) -> Self {
        Self { foreign, ..Self::new(context, Vec::new()) }
    }

    fn next_of(&self, topic: Topic, partition: i32) -> Option<i64> {
        let found =
            self.next.iter().find(|(known, number, _)| (*known, *number) == (topic, partition));
        found.map(|(.., next)| *next)
    }

    pub fn offsets(&self, context: &Context) -> Result<TopicPartitionList> {
        let mut offsets = TopicPartitionList::new();
        for (topic, partition, next) in &self.next {
            offsets.add_partition_offset(
                &context.topic(*topic),
                *partition,
                Offset::Offset(*next),
            )?;
        }
        Ok(offsets)
    }

    pub fn record(&self, slot: String) -> Record {
        Record {
            topic: Topic::Bookmarks,
            service: None,
            partition: Some(0),
            key: Some(slot),
            value: Some(encode(self)),
        }
    }
}

/// The offset at which to start a partition that holds `extent`.
pub fn start(
    lease: &Lease,
    reader: &Reader,
    topic: Topic,
    partition: i32,
    extent: &Range<i64>,
) -> Result<i64> {
    let name = lease.context.topic(topic);
    let next = match reader.committed(&name, partition)? {
        None if extent.end == 0 => None,
        None => bookmarked(lease, topic, partition)?,
        // `extent` may be older than the commit. If not, the partition has lost its end.
        Some(next)
            if next > extent.end
                && next > lease.context.inspector.extent(&name, partition)?.end =>
        {
            bookmarked(lease, topic, partition)?
        }
        committed => committed,
    };
    Ok(first_kept(&name, partition, next, extent))
}

/// What the slot's last owner left of topics that are not Weir's.
pub fn places(lease: &Lease) -> Result<BTreeMap<String, Place>> {
    Ok(read(lease, &lease.name())?.map(|saved| saved.foreign).unwrap_or_default())
}

/// Like [`start`], for all partitions of such a topic.
pub fn start_foreign(
    lease: &Lease,
    reader: &Reader,
    topic: &str,
    layout: Layout,
    saved: Option<&Place>,
) -> Result<Place> {
    let is_made_anew = saved.is_some_and(|saved| saved.id != layout.id);
    let partitions: Vec<_> = (0..layout.partitions).map(|one| (topic.to_owned(), one)).collect();
    // A partition that has no leader must not hold up the rest. Its reader finds its start later.
    let inspector = &lease.context.inspector;
    let extents = inspector.partitions(topic).and_then(|_| inspector.extents(&partitions));
    let extents = extents.unwrap_or_else(|_| vec![0..0; partitions.len()]);
    let next = (0..).zip(&extents).map(|(partition, extent)| {
        let bookmarked = saved.and_then(|saved| saved.next.get(partition as usize).copied());
        let next = reader.committed(topic, partition)?.or(bookmarked);
        Ok(first_kept(topic, partition, next.filter(|_| !is_made_anew), extent))
    });
    Ok(Place { id: layout.id, next: next.collect::<Result<_>>()? })
}

fn first_kept(name: &str, partition: i32, next: Option<i64>, extent: &Range<i64>) -> i64 {
    report_loss(name, partition, next.unwrap_or(extent.start)..extent.start);
    next.unwrap_or(0).max(extent.start)
}

/// Says that these offsets, if there are any, were deleted unread.
pub fn report_loss(name: &str, partition: i32, offsets: Range<i64>) {
    if !offsets.is_empty() {
        let Range { start, end } = offsets;
        metrics::counter!("weir_lost_records_total").increment((end - start) as u64);
        tracing::error!(
            "retention deleted {} records of {name} partition {partition} before Weir read them, from offset {start} on; to prevent that: raise the topic's retention",
            end - start
        );
    }
}

/// Where to go on in a partition that was read up to the offset `next`, and no record of which
/// was newer than `at`. If the topic has been made anew since, all its records are newer.
pub fn after(lease: &Lease, name: &str, partition: i32, next: i64, at: Millis) -> Result<i64> {
    let place = [(name.to_owned(), partition)];
    let first_newer = lease.context.inspector.offsets_at(&place, Some(at + 1))?.remove(0);
    if first_newer < next {
        tracing::warn!(
            "{name} partition {partition} was made anew or cut short, so Weir reads it from offset {first_newer} and not {next}; what it had not read of the old one is lost"
        );
    }
    Ok(first_newer.min(next))
}

/// Waits until the prompt lane has journaled every configuration that there is now.
pub fn await_configuration(lease: &Lease) -> Result<()> {
    let context = &lease.context;
    let name = context.topic(Topic::Config);
    let extent = context.inspector.extent(&name, 0)?;
    if extent.is_empty() {
        return Ok(());
    }
    let group = format!("{}.prompt", context.options.prefix);
    let reader = Reader::new(&context.options.cluster, &group, &[])?;
    let mut next = match reader.committed(&name, 0)? {
        None => read(lease, "prompt.0")?.and_then(|saved| saved.next_of(Topic::Config, 0)),
        committed => committed,
    };
    while next < Some(extent.end) && lease.is_held() {
        std::thread::sleep(Duration::from_millis(50));
        next = reader.committed(&name, 0)?;
    }
    Ok(())
}

fn read(lease: &Lease, slot: &str) -> Result<Option<Bookmarks>> {
    let name = lease.context.topic(Topic::Bookmarks);
    let extent = lease.context.inspector.extent(&name, 0)?;
    let table = lease.reader(&[])?.table(&name, 0, extent, || lease.is_held())?;
    let saved = table.get(slot).map(|value| decode(value)).transpose();
    Ok(saved.map_err(|error| Fatal(format!("cannot read {name}: {error}")))?)
}

fn bookmarked(lease: &Lease, topic: Topic, partition: i32) -> Result<Option<i64>> {
    let saved = match lease.bookmarks.get() {
        Some(saved) => saved,
        None => {
            let saved = read(lease, &lease.name())?;
            lease.bookmarks.get_or_init(|| saved)
        }
    };
    let Some(saved) = saved else { return Ok(None) };
    let Some(next) = saved.next_of(topic, partition) else { return Ok(None) };
    after(lease, &lease.context.topic(topic), partition, next, saved.at).map(Some)
}
