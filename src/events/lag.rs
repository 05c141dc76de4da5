//! The lag of a consumer group. A figure that is not known is null, never zero.

use serde::{Deserialize, Serialize};

use super::names::GroupName;
use super::time::Millis;

string_enum! {
    /// The status of a group, or of one of its partitions.
    pub enum GroupStatus as "group status" {
        /// The group has caught up, or is working off its lag.
        Ok = "ok",
        /// The group commits, but falls further behind.
        Growing = "growing",
        /// Records have waited for the time `lag.window` without a commit, or retention is about to
        /// delete records of a paused group.
        Stalled = "stalled",
        /// Records wait, and no consumer is assigned to them.
        Stopped = "stopped",
        /// A commit moved backwards within the last `lag.window`.
        Rewound = "rewound",
        /// Weir or the application has paused the group's queue, and its consumers have stopped.
        Paused = "paused",
        /// There is too little data to say.
        Unknown = "unknown",
    }
}

string_enum! {
    /// The protocol by which a group's members share their work.
    pub enum GroupType as "group type" {
        /// A consumer group with the classic protocol, or one that has only commits.
        Classic = "classic",
        /// A consumer group with the protocol of KIP-848.
        Consumer = "consumer",
        /// A Streams group (KIP-1071). Its lag is measured, and its members cannot be seen.
        Streams = "streams",
        /// A share group (KIP-932), or a Streams group with no commit, which looks the same to
        /// Weir. It is not measured.
        ShareOrStreams = "share-or-streams",
    }
}

impl GroupType {
    /// Returns whether Weir cannot see the members of such a group.
    pub fn hides_members(self) -> bool {
        matches!(self, Self::Streams | Self::ShareOrStreams)
    }
}

/// The lag of one group, as published on the lag topic and returned by the API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GroupLag {
    /// The consumer group.
    pub group: GroupName,
    /// The most severe status among the group's partitions.
    pub status: GroupStatus,
    /// The reason for the status.
    pub reason: String,
    /// The number of unconsumed records.
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait: a topic is compacted, or a partition has no commit.
    #[serde(default)]
    pub upper_bound: bool,
    /// The age of the oldest unconsumed record.
    pub age_ms: Option<u64>,
    /// The time until the lag is zero at the current rates. It is null while the lag is not
    /// shrinking.
    pub drain_ms: Option<u64>,
    /// When the broker was last read.
    pub at: Millis,
    /// Whether some partitions could not be read, so that the figures cover only the others.
    pub partial: bool,
    /// The number of consumers in the group. It is null where Weir cannot see them.
    pub members: Option<u32>,
    /// The group's type. It is null if that is not known, or the group does not exist.
    #[serde(rename = "type")]
    pub group_type: Option<GroupType>,
    /// Records written per second.
    pub produce_rate: Option<f64>,
    /// Records committed per second.
    pub consume_rate: Option<f64>,
    /// The largest partition lag divided by the mean, so 1 means an even spread. It is null when
    /// there is no lag.
    pub skew: Option<f64>,
    /// The time until retention may delete an unconsumed record.
    pub retention_ms: Option<u64>,
    /// The number of records that were deleted before the group consumed them.
    pub lost: Option<u64>,
    /// The part of `lag` that an open transaction hides from consumers.
    pub held: Option<u64>,
    /// Why Weir cannot keep the offsets of a stopped queue from expiring, if it cannot.
    pub offsets_at_risk: Option<String>,
    /// The lag of each partition, ordered by topic and partition number.
    pub partitions: Vec<PartitionLag>,
}

/// The lag of one partition within a [`GroupLag`].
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
    /// The number of unconsumed records.
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upper_bound: bool,
    /// The age of the oldest unconsumed record.
    pub age_ms: Option<u64>,
    /// The status of the partition.
    pub status: GroupStatus,
    /// The log start offset, if it was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<i64>,
    /// Records written per second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub produce_rate: Option<f64>,
    /// Records committed per second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consume_rate: Option<f64>,
    /// The time until the lag is zero at the current rates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain_ms: Option<u64>,
    /// The time until retention may delete an unconsumed record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention_ms: Option<u64>,
    /// The number of records that were deleted before the group consumed them, if any were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<u64>,
    /// The number of records that an open transaction hides from consumers, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<u64>,
}
