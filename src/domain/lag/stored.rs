//! The part of a consumer group's lag history that survives a restart: its problems, such as a
//! stalled partition, and its pauses. This part stays valid while the group cannot be read.
//!
//! Detecting a problem takes a whole `lag.window`. If a restart or a time in which the offsets
//! cannot be read dropped the problem, every alert on it would resolve, and fire again a window
//! later.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::instances::InstanceMark;
use super::pause::PauseState;
use super::stops::Stops;
use super::verdict::Finding;
use crate::events::Millis;

/// A group's problems and pauses. They change only when trouble or a pause begins, changes or ends,
/// and while a pause's backlog shrinks. A healthy group causes at most one write an hour.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredStatus {
    /// When the offsets behind this status were read.
    pub(super) at: Millis,
    pub(super) topics: BTreeMap<String, StoredTopicStatus>,
    /// The hour in which a group that otherwise commits each second last took long over a batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) long_wait_at: Option<Millis>,
    /// Whether the group is or was that of a single instance, as for cache invalidation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) instance: Option<InstanceMark>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredTopicStatus {
    /// Part of the topic's id, which distinguishes it from an earlier topic of the same name.
    pub id: Option<u32>,
    pub pause: Option<PauseState>,
    /// When Weir had the topic paused or scaled to 0, while records of that time still wait.
    #[serde(skip_serializing_if = "Stops::is_empty")]
    pub stops: Stops,
    /// The problem of each partition that has one.
    pub problems: BTreeMap<i32, Problem>,
    /// The partitions that were stalled when a pause began, and have had no commit since.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub paused_stalls: BTreeMap<i32, Wait>,
}

/// A finding of trouble on one partition, with the facts needed to check later that it persists.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Problem {
    Growing,
    /// The group has members, and none is assigned this partition.
    Unassigned(Wait),
    NoConsumer(Wait),
    /// The committed offset has moved backwards.
    Rewound {
        at: Millis,
    },
    Stalled(Wait),
    /// The partition is paused, and retention has deleted unread records or soon will.
    PauseAtRisk {
        committed: Option<i64>,
    },
}

/// Records have been ready since `since`, while the committed offset stayed at `committed`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub since: Millis,
    pub committed: Option<i64>,
    /// On a partition with no commit, the end offset when members were first seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_at_join: Option<i64>,
}

impl Problem {
    /// Returns the problem without its facts, in a form that sorts from the mildest to the worst.
    pub fn finding(self) -> Finding {
        match self {
            Self::Growing => Finding::Growing,
            Self::Unassigned(_) => Finding::Unassigned,
            Self::NoConsumer(_) => Finding::NoConsumer,
            Self::Rewound { .. } => Finding::Rewound,
            Self::Stalled(_) => Finding::Stalled { waited: 0 },
            Self::PauseAtRisk { .. } => Finding::PauseAtRisk,
        }
    }

    pub fn wait(self) -> Option<Wait> {
        match self {
            Self::Unassigned(wait) | Self::NoConsumer(wait) | Self::Stalled(wait) => Some(wait),
            Self::Growing | Self::Rewound { .. } | Self::PauseAtRisk { .. } => None,
        }
    }
}

impl StoredStatus {
    pub(super) fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.long_wait_at.is_none() && self.instance.is_none()
    }

    /// Returns whether the two differ in more than their time.
    pub(super) fn differs_from(&self, other: &Self) -> bool {
        self.topics != other.topics
            || self.long_wait_at != other.long_wait_at
            || self.instance != other.instance
    }

    /// Returns the entries for `topics`, or all entries if `topics` is empty.
    pub(super) fn for_topics<'a>(
        &'a self,
        topics: &'a [String],
    ) -> impl Iterator<Item = (&'a String, &'a StoredTopicStatus)> {
        self.topics.iter().filter(|(name, _)| topics.is_empty() || topics.contains(name))
    }

    /// Returns the worst problem on `topics`, or on all topics if `topics` is empty.
    pub(super) fn worst(&self, topics: &[String]) -> Option<Finding> {
        let problems = self.for_topics(topics).flat_map(|(_, topic)| topic.problems.values());
        problems.map(|problem| problem.finding()).max()
    }
}
