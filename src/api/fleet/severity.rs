//! Says how urgently something needs attention, and ranks consumer groups by that. A *watched* group
//! is one whose lag Weir measures.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::events::{GroupLag, GroupName, GroupStatus, ServiceName};

string_enum! {
    /// How urgently something needs attention, from the worst to the best.
    pub enum Severity as "severity" {
        /// Work is not being done, and nobody intended that.
        Critical = "critical",
        Warning = "warning",
        /// Something is out of the ordinary, but it is intended or will pass.
        Notice = "notice",
        Ok = "ok",
    }
}

/// How a watched consumer group is doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupConcern {
    pub group: GroupName,
    /// A service that has the group as that of a queue.
    pub service: Option<ServiceName>,
    pub status: GroupStatus,
    pub severity: Severity,
    pub why: String,
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait, as on a compacted topic.
    #[serde(default)]
    pub upper_bound: bool,
    pub age_ms: Option<u64>,
}

impl GroupConcern {
    /// The fleet's view leads with this many of the worst groups.
    pub const MAX_WORST: usize = 10;

    pub fn new(group: &GroupLag, service: Option<&ServiceName>) -> Self {
        let GroupLag { status, lag, upper_bound, age_ms, .. } = *group;
        let (severity, why) = (GroupRank::from(group).severity(), group.reason.clone());
        let (group, service) = (group.group.clone(), service.cloned());
        Self { group, service, status, severity, why, lag, upper_bound, age_ms }
    }

    /// Returns the worst of some groups that are in trouble, each of them once.
    pub fn worst<'a>(troubled: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let by_name = BTreeMap::from_iter(troubled.map(|one| (&one.group, one)));
        let mut all = Vec::from_iter(by_name.into_values());
        // The number of members only tells an abandoned group, which is not in trouble.
        all.sort_by_key(|one| {
            GroupRank { status: one.status, members: None, age_ms: one.age_ms }.sort_key()
        });
        all.into_iter().take(Self::MAX_WORST).cloned().collect()
    }
}

/// The fields of a group's view that say how bad its state is.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupRank {
    pub status: GroupStatus,
    members: Option<u32>,
    age_ms: Option<u64>,
}

impl From<&GroupLag> for GroupRank {
    fn from(group: &GroupLag) -> Self {
        Self { status: group.status, members: group.members, age_ms: group.age_ms }
    }
}

impl GroupRank {
    /// A group without members counts as abandoned once its records have waited this long. Kafka
    /// keeps the offsets of an application that is gone for a week.
    const ABANDONED_AFTER_MS: u64 = 86_400_000;

    pub fn severity(self) -> Severity {
        let is_abandoned = self.members == Some(0) && self.age_ms >= Some(Self::ABANDONED_AFTER_MS);
        match self.status {
            GroupStatus::Stalled => Severity::Critical,
            GroupStatus::Stopped if is_abandoned => Severity::Notice,
            // A group without members may belong to a batch job.
            GroupStatus::Stopped | GroupStatus::Growing | GroupStatus::Rewound => Severity::Warning,
            GroupStatus::Ok | GroupStatus::Paused | GroupStatus::Unknown => Severity::Ok,
        }
    }

    /// Returns whether the group needs attention, which an abandoned one does not.
    pub fn is_in_trouble(self) -> bool {
        self.severity() <= Severity::Warning
    }

    /// Returns a key that sorts the worst group first.
    pub fn sort_key(self) -> impl Ord + use<> {
        use GroupStatus::*;
        let worst_first = [Stalled, Stopped, Rewound, Growing, Paused, Unknown, Ok];
        let status = worst_first.iter().position(|status| *status == self.status);
        // The age of a healthy backlog flickers, and would shuffle the list every second.
        let step = if self.status == Ok { 10_000 } else { 1 };
        (self.severity(), status, Reverse(self.age_ms.map(|ms| ms / step)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abandoned_group_ranks_below_every_live_one_that_is_in_trouble() {
        let rank = |status, members, hours: u64| GroupRank {
            status,
            members: Some(members),
            age_ms: Some(hours * 3_600_000),
        };
        let worst_first = [
            rank(GroupStatus::Stalled, 1, 0),
            rank(GroupStatus::Stopped, 1, 100),
            rank(GroupStatus::Stopped, 0, 1),
            rank(GroupStatus::Growing, 1, 0),
            rank(GroupStatus::Stopped, 0, 150),
            rank(GroupStatus::Ok, 1, 200),
        ];
        assert!(worst_first.is_sorted_by(|a, b| a.sort_key() < b.sort_key()));
        assert_eq!(worst_first.iter().position(|rank| !rank.is_in_trouble()), Some(4));
    }
}
