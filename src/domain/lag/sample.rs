//! The offsets of consumer groups, in the form in which the poller that reads them passes them on
//! through an internal topic. A *sample* holds offsets that were read in one *sweep*, which is one
//! pass over all watched groups.
//!
//! Each sample is self-contained. Readers ignore unknown fields and default absent ones, so the
//! format can grow by optional fields.

use serde::{Deserialize, Serialize};

use crate::events::{GroupName, GroupType, Millis};

/// A batch of groups from one sweep. No group is split across batches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LagSample {
    /// When the end offsets were read.
    pub at: Millis,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupSample>,
    /// Groups that were deleted, or are no longer watched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gone: Vec<GroupName>,
}

/// One consumer group's members and offsets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupSample {
    pub group: GroupName,
    /// Why the group's commits could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub group_type: Option<GroupType>,
    /// The number of members, absent if they could not be read or the group's type hides them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<u32>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub rebalancing: bool,
    /// Whether the commits come from consumers that assign their own partitions and never join.
    #[serde(default, skip_serializing_if = "is_false")]
    pub standalone: bool,
    /// Whether the group is one of Weir's own.
    #[serde(default, rename = "own", skip_serializing_if = "is_false")]
    pub is_own: bool,
    /// Whether some of the group's partitions were left out, to stay within a size limit.
    #[serde(default, rename = "cut", skip_serializing_if = "is_false")]
    pub truncated: bool,
    /// Some of the topics that are left out because the group's members have stopped reading them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
    /// Why the offsets of a queue that is paused or scaled to 0 could not be kept from expiring.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offsets_at_risk: Option<String>,
    #[serde(default)]
    pub topics: Vec<TopicSample>,
}

impl GroupSample {
    /// Returns a sample that has only the group's name.
    pub fn new(group: GroupName) -> Self {
        Self {
            group,
            error: None,
            group_type: None,
            members: None,
            rebalancing: false,
            standalone: false,
            is_own: false,
            truncated: false,
            dropped: Vec::new(),
            offsets_at_risk: None,
            topics: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicSample {
    pub topic: String,
    /// Part of the topic's id, which distinguishes it from an earlier topic of the same name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u32>,
    /// Why the topic, or one of its partitions, could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The age at which records may be deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention_ms: Option<Millis>,
    /// Whether records are also deleted to limit the size of the log.
    #[serde(skip_serializing_if = "is_false")]
    pub size_limited: bool,
    /// Whether the topic is compacted, so that some offsets may have no record.
    #[serde(skip_serializing_if = "is_false")]
    pub compacted: bool,
    /// Whether the broker says that the topic does not exist.
    #[serde(skip_serializing_if = "is_false")]
    pub missing: bool,
    pub partitions: Vec<PartitionSample>,
}

/// The offsets of one partition. The JSON keys are short because a sweep has thousands of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionSample {
    #[serde(rename = "p")]
    pub partition: i32,
    #[serde(rename = "c", skip_serializing_if = "Option::is_none")]
    pub committed: Option<i64>,
    /// The log start. It may be absent where every group has committed the end.
    #[serde(rename = "s", skip_serializing_if = "Option::is_none")]
    pub start: Option<i64>,
    /// The high watermark, absent if the partition could not be read.
    #[serde(rename = "e", skip_serializing_if = "Option::is_none")]
    pub end: Option<i64>,
    /// The first offset of an open transaction.
    #[serde(rename = "o", skip_serializing_if = "Option::is_none")]
    pub open: Option<i64>,
    /// The next offset that may have a record. A read from the group's position found none before
    /// it.
    #[serde(rename = "n", skip_serializing_if = "Option::is_none")]
    pub next: Option<i64>,
    /// The timestamp of the record at `next`.
    #[serde(rename = "t", skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Millis>,
    /// When the backoff of the record at `next` ends, if it is a retry that has one.
    #[serde(rename = "d", skip_serializing_if = "Option::is_none")]
    pub due: Option<Millis>,
    /// Whether the group is stable and has members, but none is assigned this partition.
    #[serde(rename = "u", skip_serializing_if = "is_false")]
    pub unassigned: bool,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

/// What a partition's offsets mean for one group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backlog {
    /// The offset at which a consumer would resume.
    pub from: i64,
    /// The offset of the oldest record that may be waiting.
    pub oldest: i64,
    pub end: i64,
    /// The number of records that a consumer could fetch now.
    pub ready: u64,
    /// The number of records behind an open transaction.
    pub held: u64,
    /// The number of records that were deleted between the commit and the log start.
    pub lost: u64,
}

impl PartitionSample {
    /// Returns the group's backlog, or `None` if the partition could not be read.
    pub fn backlog(&self) -> Option<Backlog> {
        let end = self.end?;
        let from = self.committed.max(self.start)?.min(end);
        // A group that has committed past an open transaction reads uncommitted records.
        let stable = self.open.filter(|open| *open >= from).map_or(end, |open| open.min(end));
        let oldest = self.next.unwrap_or(from).clamp(from, stable);
        Some(Backlog {
            from,
            oldest,
            end,
            // Offsets without a record, such as transaction markers, are no lag by themselves.
            ready: if oldest == stable { 0 } else { stable.abs_diff(from) },
            held: end.abs_diff(stable),
            lost: self.committed.filter(|at| *at < from).map_or(0, |at| from.abs_diff(at)),
        })
    }
}

impl Backlog {
    /// Returns the number of waiting records, whether or not they can be fetched yet.
    pub fn lag(&self) -> u64 {
        self.ready + self.held
    }

    /// Returns the backlog of a consumer that starts at `offset`.
    pub fn starting_at(self, offset: i64) -> Self {
        let skipped = ((offset - self.from).max(0) as u64).min(self.ready);
        let from = self.from + skipped as i64;
        Self { from, oldest: self.oldest.max(from), ready: self.ready - skipped, ..self }
    }
}
