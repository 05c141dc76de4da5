//! Identifies the series of business metrics and their windows, and divides the event types among
//! *shards*: the partitions of Weir's journal topic, each with its own state.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::events::{EventType, Millis};

/// The events that share windows: those of an event type, or of one owner type within it. Events
/// are divided by their field `ownerType` only for the types in `metrics.by_owner_type`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Series {
    pub event_type: EventType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner_type: Option<String>,
}

/// Identifies a window by both bounds, so that windows stay distinct when the window size changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WindowId {
    pub series: Series,
    pub start: Millis,
    pub end: Millis,
}

impl Series {
    /// Returns a unique name. A tab is a safe separator, since no event type contains one.
    pub fn name(&self) -> String {
        match &self.owner_type {
            Some(owner_type) => format!("{}\t{owner_type}", self.event_type),
            None => self.event_type.to_string(),
        }
    }

    /// Returns the range of ids that covers every window of the series.
    pub(super) fn all_windows(&self) -> RangeInclusive<WindowId> {
        let at = |start| WindowId { series: self.clone(), start, end: start };
        at(Millis::MIN)..=at(Millis::MAX)
    }
}

impl WindowId {
    /// Estimates the memory of a stored window without its aggregate. The shard's indexes and the
    /// API's table of windows hold about five copies of the id.
    pub(super) fn bytes(&self) -> u64 {
        let Series { event_type, owner_type } = &self.series;
        let owner_bytes = owner_type.as_ref().map_or(0, |owner| 5 * (16 + owner.len()));
        (400 + 2 * event_type.len() + owner_bytes) as u64
    }

    /// Returns a unique name, under which the window is stored in Redis for the API.
    pub fn name(&self) -> String {
        format!("{}-{}\t{}", self.start, self.end, self.series.name())
    }
}

/// Returns the shard that owns an event type. It is never partition 0 of the journal, which tracks
/// the services and runs the rules.
///
/// Stored state is partitioned by this function, so its results must never change.
pub fn shard_of(event_type: &str, shards: i32) -> i32 {
    1 + (fnv1a(event_type) % (shards as u64 - 1)) as i32
}

/// Computes a stable hash. The standard library's hashes may differ between Rust releases.
pub(super) fn fnv1a(text: &str) -> u64 {
    let hash = text.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    hash ^ (hash >> 32)
}
