//! Business metrics in tumbling windows of event time.
//!
//! Ingest [`Fold`]s the events of one transaction into a [`Partial`] for each series and window, and
//! only those are journaled. The shard of the event type merges them in [`Windows`], and publishes a
//! window once every slot of the input is read past its end and grace.

mod aggregate;
mod fold;
mod history;
mod intake;
mod machine;
mod open;
mod roster;
mod sketch;
mod summary;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use aggregate::Aggregate;
pub use fold::Fold;
pub use history::ClosedWindow;
pub use machine::Windows;
pub use summary::{MetricRange, SeriesStats, SeriesView, merge_windows};

use crate::events::{EventType, Millis, OffsetRange};

/// What windows are kept for: an event type, or one of its owner types.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Series {
    pub event_type: EventType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner_type: Option<String>,
}

/// A window has both of its bounds, so that those from before and after a change of size stay apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WindowId {
    pub series: Series,
    pub start: Millis,
    pub end: Millis,
}

/// Some events of one window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partial {
    pub window: WindowId,
    /// Whether the broker took them after the window's end and grace.
    pub late: bool,
    pub aggregate: Aggregate,
    /// Where they came from, in case they must be rejected.
    pub offsets: Vec<OffsetRange>,
}

impl Series {
    /// Its name among the views. An event type holds no control character.
    pub fn name(&self) -> String {
        match &self.owner_type {
            Some(owner_type) => format!("{}\t{owner_type}", self.event_type),
            None => self.event_type.to_string(),
        }
    }

    fn windows(&self) -> std::ops::RangeInclusive<WindowId> {
        let at = |start| WindowId { series: self.clone(), start, end: start };
        at(Millis::MIN)..=at(Millis::MAX)
    }
}

impl WindowId {
    /// Its name among the views.
    pub fn name(&self) -> String {
        format!("{}-{}\t{}", self.start, self.end, self.series.name())
    }
}

/// The shard that holds an event type. State is stored by it, so this must never change.
pub fn shard_of(event_type: &str, shards: i32) -> i32 {
    1 + (fnv1a(event_type) % (shards as u64 - 1)) as i32
}

/// The standard library's hashes are free to differ between releases.
fn fnv1a(text: &str) -> u64 {
    let hash = text.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    hash ^ (hash >> 32)
}
