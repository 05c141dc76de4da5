//! What the poller saw, as it is stored in the journal.
//!
//! A sample needs no earlier one to be understood. Readers ignore fields that they do not know and
//! default those that are absent, so the format grows by optional fields.

use serde::{Deserialize, Serialize};

use crate::events::{GroupName, Millis};

/// Some of the groups of one sweep, each of them whole.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupSample {
    pub group: GroupName,
    /// Why its commits could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<u32>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub rebalancing: bool,
    /// Its commits come from consumers that assign partitions to themselves, and never join.
    #[serde(default, skip_serializing_if = "is_false")]
    pub standalone: bool,
    /// Whether a limit left partitions out.
    #[serde(default, skip_serializing_if = "is_false")]
    pub cut: bool,
    /// It is a share group or a Streams group, whose members and progress cannot be read.
    #[serde(default, skip_serializing_if = "is_false")]
    pub unsupported: bool,
    /// Some of the topics that are left out because the group's members have stopped reading them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
    /// Why the offsets of a stopped queue could not be kept from expiring.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offsets_at_risk: Option<String>,
    #[serde(default)]
    pub topics: Vec<TopicSample>,
}

impl GroupSample {
    /// A sample that says nothing of the group but its name.
    pub fn new(group: GroupName) -> Self {
        Self {
            group,
            error: None,
            members: None,
            rebalancing: false,
            standalone: false,
            cut: false,
            unsupported: false,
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
    /// Part of the topic's id, which tells it from an earlier topic of the same name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u32>,
    /// Why the topic, or one of its partitions, could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The age at which records may be deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention_ms: Option<Millis>,
    /// Whether records are also deleted to keep a size.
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

/// There are thousands of these in a sweep, hence the short keys.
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
    /// Where an open transaction begins.
    #[serde(rename = "o", skip_serializing_if = "Option::is_none")]
    pub open: Option<i64>,
    /// Reading from the group's position gave no record before this offset.
    #[serde(rename = "n", skip_serializing_if = "Option::is_none")]
    pub next: Option<i64>,
    /// The timestamp of the record at `next`.
    #[serde(rename = "t", skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Millis>,
    /// The group is stable and has members, and none of them holds this partition.
    #[serde(rename = "u", skip_serializing_if = "is_false")]
    pub unassigned: bool,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

/// What a partition's offsets mean for one group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backlog {
    /// Where a consumer would go on.
    pub from: i64,
    /// The offset of the oldest record that may be waiting.
    pub oldest: i64,
    pub end: i64,
    /// Records that a consumer could take now.
    pub ready: u64,
    /// Records behind an open transaction.
    pub held: u64,
    /// Records between the commit and the log start.
    pub lost: u64,
}

impl PartitionSample {
    /// `None` if the partition could not be read.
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
            ready: if oldest == stable { 0 } else { stable.abs_diff(from) },
            held: end.abs_diff(stable),
            lost: self.committed.filter(|at| *at < from).map_or(0, |at| from.abs_diff(at)),
        })
    }
}

impl Backlog {
    pub fn lag(&self) -> u64 {
        self.ready + self.held
    }

    /// What is left for a consumer that starts at `offset`.
    pub fn starting_at(self, offset: i64) -> Self {
        let skipped = ((offset - self.from).max(0) as u64).min(self.ready);
        let from = self.from + skipped as i64;
        Self { from, oldest: self.oldest.max(from), ready: self.ready - skipped, ..self }
    }
}
