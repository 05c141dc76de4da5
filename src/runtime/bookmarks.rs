//! Where a slot goes on reading.
//!
//! That is the group's committed offset. But Kafka drops a group that has been empty for a week, and
//! an operator can delete one, and Weir would then apply months of overrides again. So each
//! transaction also leaves its offsets on a compacted topic, which is read only when those are gone.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::Context;
use super::lease::{Fatal, Lease};
use crate::domain::journal::{open, seal};
use crate::events::{Millis, Topic};
use crate::kafka::{Reader, Record};

/// The next offset of each partition that a slot reads.
#[derive(Serialize, Deserialize)]
pub struct Bookmarks {
    at: Millis,
    next: Vec<(Topic, i32, i64)>,
}

impl Bookmarks {
    pub fn new(context: &Context, next: Vec<(Topic, i32, i64)>) -> Self {
        Self { at: context.clock.after_all_consumed(), next }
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
            partition: Some(0),
            key: Some(slot),
            value: Some(seal(self)),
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
        None if extent.is_empty() => None,
        None => bookmarked(lease, topic, partition)?,
        committed => committed,
    };
    if let Some(lost) = next.map(|next| extent.start - next).filter(|lost| *lost > 0) {
        tracing::error!(
            "retention deleted {lost} records of {name} partition {partition} before Weir read them"
        );
    }
    Ok(next.unwrap_or(0).max(extent.start))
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
    let saved = table.get(slot).map(|value| open(value)).transpose();
    Ok(saved.map_err(|error| Fatal(format!("cannot read {name}: {error}")))?)
}

fn bookmarked(lease: &Lease, topic: Topic, partition: i32) -> Result<Option<i64>> {
    let context = &lease.context;
    let saved = match lease.bookmarks.get() {
        Some(saved) => saved,
        None => {
            let saved = read(lease, &lease.name())?;
            lease.bookmarks.get_or_init(|| saved)
        }
    };
    let Some(saved) = saved else { return Ok(None) };
    let Some(next) = saved.next_of(topic, partition) else { return Ok(None) };
    // A topic that was made anew has lost its offsets too, and all its records are newer.
    let place = [(context.topic(topic), partition)];
    let first_newer = context.inspector.offsets_at(&place, Some(saved.at + 1))?.remove(0);
    Ok(Some(first_newer.min(next)))
}
