//! How far a consumer group is behind. A figure that is not known is null, never zero.

use serde::{Deserialize, Serialize};

use super::{GroupName, Millis};

words! {
    /// The verdict on a group, or on one of its partitions.
    pub enum GroupStatus as "group status" {
        /// Caught up, or getting through its work.
        Ok = "ok",
        /// It commits, and falls further behind.
        Growing = "growing",
        /// Work has waited a whole window with no commit, or a pause is about to lose records.
        Stalled = "stalled",
        /// Work waits, and no consumer is there for it.
        Stopped = "stopped",
        /// A commit moved backwards within the window.
        Rewound = "rewound",
        /// Weir wants it paused, and its consumers have stopped.
        Paused = "paused",
        /// There is too little data to say.
        Unknown = "unknown",
    }
}

/// One group's lag: the value on the lag topic and of the group route.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GroupLag {
    /// The consumer group.
    pub group: GroupName,
    /// The gravest verdict among its partitions.
    pub status: GroupStatus,
    /// Why, in words.
    pub reason: String,
    /// Records that wait.
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait: a topic is compacted, or a partition has no commit.
    #[serde(default)]
    pub upper_bound: bool,
    /// How long the oldest of them has waited.
    pub age_ms: Option<u64>,
    /// How long until none waits, at the present rates. Null while the backlog is not shrinking.
    pub drain_ms: Option<u64>,
    /// When the broker was last read.
    pub at: Millis,
    /// Whether some partitions could not be read, so that the figures cover only the others.
    pub partial: bool,
    /// Consumers in the group.
    pub members: Option<u32>,
    /// Records written per second.
    pub produce_rate: Option<f64>,
    /// Records committed per second.
    pub consume_rate: Option<f64>,
    /// The largest lag of a partition over the mean: 1 is even. Null without lag.
    pub skew: Option<f64>,
    /// How long until retention may delete a record that waits.
    pub retention_ms: Option<u64>,
    /// Records past the commit that were deleted unread.
    pub lost: Option<u64>,
    /// The part of `lag` that an open transaction keeps from readers.
    pub held: Option<u64>,
    /// Why Weir cannot keep the offsets of a stopped queue from expiring, if it cannot.
    pub offsets_at_risk: Option<String>,
    /// Each partition, by topic and number.
    pub partitions: Vec<PartitionLag>,
}

/// One partition's part in a [`GroupLag`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PartitionLag {
    /// The topic.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// The group's committed offset, or null if it has none.
    pub committed: Option<i64>,
    /// The offset after the last record.
    pub end: Option<i64>,
    /// Records that wait.
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upper_bound: bool,
    /// How long the oldest of them has waited.
    pub age_ms: Option<u64>,
    /// The verdict.
    pub status: GroupStatus,
    /// The first offset that is kept, if it was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<i64>,
    /// Records written per second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub produce_rate: Option<f64>,
    /// Records committed per second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consume_rate: Option<f64>,
    /// How long until none waits, at the present rates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain_ms: Option<u64>,
    /// How long until retention may delete a record that waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention_ms: Option<u64>,
    /// Records past the commit that were deleted unread, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<u64>,
    /// Records that an open transaction keeps from readers, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<u64>,
}
