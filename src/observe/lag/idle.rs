//! Finds the consumer groups that have had nothing to do since the lag poller's last *sweep*, or
//! pass over all watched groups.
//!
//! Reading commits costs one request for each group, and reading end offsets one for a hundred
//! partitions. The poller therefore checks the end offsets first, to see whether a group that was
//! caught up can have moved at all.

use std::collections::{BTreeMap, BTreeSet};

use super::groups::WatchedGroups;
use crate::domain::lag::{GroupSample, TopicSample};
use crate::events::GroupName;
use crate::kafka::admin::{Admin, Edge};

/// The groups that were caught up in a sweep, and where their topics ended then.
#[derive(Default)]
pub struct IdleGroups {
    /// The topics of each group.
    groups: BTreeMap<GroupName, Vec<String>>,
    /// Each topic's partitions, with their end offsets.
    ends: BTreeMap<String, Vec<(i32, Option<i64>)>>,
}

fn is_caught_up(topic: &TopicSample) -> bool {
    topic.error.is_none()
        && topic
            .partitions
            .iter()
            .all(|partition| partition.backlog().is_some_and(|backlog| backlog.lag() == 0))
}

impl IdleGroups {
    pub fn find(groups: &[GroupSample]) -> Self {
        let mut idle = Self::default();
        // A truncated sample leaves out some of the group's partitions, which may have lag.
        let whole = groups.iter().filter(|group| !group.truncated && !group.topics.is_empty());
        for group in whole.filter(|group| group.topics.iter().all(is_caught_up)) {
            for topic in &group.topics {
                let ends = || {
                    topic.partitions.iter().map(|sample| (sample.partition, sample.end)).collect()
                };
                idle.ends.entry(topic.topic.clone()).or_insert_with(ends);
            }
            let topics = group.topics.iter().map(|topic| topic.topic.clone());
            idle.groups.insert(group.group.clone(), topics.collect());
        }
        idle
    }

    /// Marks as idle the groups whose topics still have the same end offsets. The poller reads the
    /// commits and members of those less often.
    pub fn mark(&self, admin: &Admin, watched: &mut WatchedGroups) {
        // The sweep leaves out a resting group anyway, since its next commit is not due.
        let awake = watched.groups.iter().filter(|(_, entry)| !entry.is_resting);
        let wanted: BTreeSet<_> =
            awake.filter_map(|(name, _)| self.groups.get(name)).flatten().collect();
        let (partition_ids, before): (Vec<_>, Vec<_>) = (self.ends.iter())
            .filter(|(topic, _)| wanted.contains(topic))
            .flat_map(|(topic, ends)| ends.iter().map(|(at, end)| ((topic.as_str(), *at), *end)))
            .unzip();
        let now = admin.offsets(Edge::End, &partition_ids).into_iter().map(Result::ok);
        let moved: BTreeSet<_> = (partition_ids.iter().zip(before).zip(now))
            .filter(|((_, before), now)| before != now)
            .map(|(((topic, _), _), _)| *topic)
            .collect();
        for (name, entry) in &mut watched.groups {
            let topics = self.groups.get(name).filter(|_| !entry.is_resting);
            entry.idle =
                topics.is_some_and(|topics| topics.iter().all(|topic| !moved.contains(&**topic)));
        }
    }
}
