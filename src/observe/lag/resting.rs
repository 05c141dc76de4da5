//! Finds the groups that have had nothing to do since the last sweep.
//!
//! Commits cost a request for each group, and end offsets one for a hundred partitions. So the end
//! offsets are asked first whether a group that was caught up can have moved at all.

use std::collections::{BTreeMap, BTreeSet};

use super::roster::Roster;
use crate::domain::lag::{GroupSample, TopicSample};
use crate::events::GroupName;
use crate::kafka::admin::{Admin, Edge};

/// The groups that were caught up in a sweep, and where their topics ended then.
#[derive(Default)]
pub struct Resting {
    groups: BTreeMap<GroupName, Vec<String>>,
    ends: BTreeMap<String, Vec<(i32, Option<i64>)>>,
}

fn is_caught_up(topic: &TopicSample) -> bool {
    topic.error.is_none()
        && topic.partitions.iter().all(|it| it.backlog().is_some_and(|backlog| backlog.lag() == 0))
}

impl Resting {
    pub fn among(groups: &[GroupSample]) -> Self {
        let mut resting = Self::default();
        let whole = groups.iter().filter(|group| !group.truncated && !group.topics.is_empty());
        for group in whole.filter(|group| group.topics.iter().all(is_caught_up)) {
            for topic in &group.topics {
                let ends = || topic.partitions.iter().map(|it| (it.partition, it.end)).collect();
                resting.ends.entry(topic.topic.clone()).or_insert_with(ends);
            }
            let topics = group.topics.iter().map(|topic| topic.topic.clone());
            resting.groups.insert(group.group.clone(), topics.collect());
        }
        resting
    }

    /// Marks those whose topics still end where they did.
    pub fn mark(&self, admin: &Admin, roster: &mut Roster) {
        let (places, before): (Vec<_>, Vec<_>) = (self.ends.iter())
            .flat_map(|(topic, ends)| ends.iter().map(|(at, end)| ((topic.as_str(), *at), *end)))
            .unzip();
        let now = admin.offsets(Edge::End, &places).into_iter().map(Result::ok);
        let moved: BTreeSet<_> = (places.iter().zip(before).zip(now))
            .filter(|((_, before), now)| before != now)
            .map(|(((topic, _), _), _)| *topic)
            .collect();
        for (name, entry) in &mut roster.groups {
            let topics = self.groups.get(name);
            entry.resting =
                topics.is_some_and(|it| it.iter().all(|topic| !moved.contains(&**topic)));
        }
    }
}
