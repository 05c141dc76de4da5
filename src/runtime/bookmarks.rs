//! Where a slot goes on reading.
//!
//! That is the group's committed offset. But Kafka drops a group that has been empty for a week, and
//! an operator can delete one, and Weir would then apply months of overrides again. So each
//! transaction also leaves its offsets on a compacted topic, which is read only when those are gone.

use std::ops::Range;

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
        Self { at: context.clock.now(), next }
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

fn bookmarked(lease: &Lease, topic: Topic, partition: i32) -> Result<Option<i64>> {
    let context = &lease.context;
    let read = || {
        let name = context.topic(Topic::Bookmarks);
        let table =
            lease
                .reader(&[])?
                .table(&name, 0, context.inspector.extent(&name, 0)?, || lease.is_held())?;
        let saved = table.get(&lease.name()).map(|value| open(value)).transpose();
        anyhow::Ok(saved.map_err(|error| Fatal(format!("cannot read {name}: {error}")))?)
    };
    let saved: &Option<Bookmarks> = match lease.bookmarks.get() {
        Some(saved) => saved,
        None => {
            let saved = read()?;
            lease.bookmarks.get_or_init(|| saved)
        }
    };
    let Some(Bookmarks { at, next }) = saved else { return Ok(None) };
    let Some((.., next)) =
        next.iter().find(|(known, number, _)| (*known, *number) == (topic, partition))
    else {
        return Ok(None);
    };
    // A topic that was made anew has lost its offsets too, and all its records are newer.
    let first_newer =
        context.inspector.offsets_at(&[(context.topic(topic), partition)], Some(at + 1))?.remove(0);
    Ok(Some(first_newer.min(*next)))
}
