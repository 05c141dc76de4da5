//! Lag: from the poller's samples to figures and verdicts.
//!
//! All of it is soft state. A restored shard starts empty and has figures again with one sample.

mod arrivals;
mod group;
mod progress;
mod sample;
mod settings;
mod summary;
mod verdict;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use sample::{GroupSample, LagSample, PartitionSample, TopicSample};
pub use settings::{LagSettings, LagTargets};
pub use summary::QueueLag;

use self::group::{History, Logs, unmeasured};
use self::summary::Reading;
use crate::events::{GroupLag, GroupName, GroupStatus, Millis};

/// Unchanged figures are published again this often.
const REPEAT_MS: Millis = 10_000;
/// How long a group stays `unknown` without samples before it is dropped.
const FORGET_MS: Millis = 300_000;

/// The lag of every watched group.
#[derive(Debug, Default)]
pub struct Lag {
    groups: BTreeMap<GroupName, Watched>,
    logs: Logs,
}

#[derive(Debug)]
struct Watched {
    history: History,
    reading: Reading,
    figures: Arc<GroupLag>,
    published_at: Millis,
}

/// The groups to publish, and those to withdraw.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LagChanges {
    pub changed: Vec<GroupName>,
    pub gone: Vec<GroupName>,
}

impl Lag {
    /// Takes a sample. `paused(group, topic)` says whether Weir holds that queue paused.
    pub fn apply(
        &mut self,
        settings: &LagSettings,
        sample: LagSample,
        paused: &dyn Fn(&GroupName, &str) -> bool,
        now: Millis,
    ) -> LagChanges {
        let LagSample { at, groups, mut gone } = sample;
        gone.retain(|group| self.groups.remove(group).is_some());
        let mut changes = LagChanges { changed: Vec::new(), gone };
        // A shard that is catching up on its journal must not pass old figures off as current.
        if now - at > settings.fresh_ms() {
            return changes;
        }
        for sample in groups {
            let name = &sample.group;
            let (mut history, before) = match self.groups.remove(name) {
                Some(old) => (old.history, Some((old.figures, old.published_at))),
                None if self.make_room(settings, at, &mut changes) => (History::default(), None),
                None => continue,
            };
            let paused = |topic: &str| paused(name, topic);
            let (reading, partitions) =
                history.read(settings, at, &sample, &paused, &mut self.logs);
            let mut figures = reading.group(name.clone(), at, partitions);
            let standing = before.and_then(|(old, published_at)| {
                figures.at = old.at;
                (figures == *old && now - published_at < REPEAT_MS).then_some(published_at)
            });
            figures.at = at;
            if standing.is_none() {
                changes.changed.push(name.clone());
            }
            let (figures, published_at) = (Arc::new(figures), standing.unwrap_or(now));
            self.groups.insert(sample.group, Watched { history, reading, figures, published_at });
        }
        changes
    }

    /// At the limit, the group that has gone longest without a sample gives way.
    fn make_room(&mut self, settings: &LagSettings, at: Millis, changes: &mut LagChanges) -> bool {
        if self.groups.len() < settings.max_groups {
            return true;
        }
        let figures = self.groups.values().map(|watched| &watched.figures);
        let oldest = figures.filter(|old| old.at < at).min_by_key(|old| old.at);
        let Some(oldest) = oldest.map(|old| old.group.clone()) else { return false };
        self.groups.remove(&oldest);
        changes.gone.push(oldest);
        true
    }

    /// Turns figures that stopped coming to `unknown`, and in the end drops their groups.
    pub fn expire(&mut self, settings: &LagSettings, now: Millis) -> LagChanges {
        let mut changes = LagChanges::default();
        let forget = settings.fresh_ms() + FORGET_MS;
        self.logs.retain(|_, log| now - log.seen_at <= forget);
        self.groups.retain(|name, watched| {
            let silence = now - watched.figures.at;
            if silence > forget {
                changes.gone.push(name.clone());
                return false;
            }
            let lapses = silence > settings.fresh_ms() && !watched.reading.is_blank();
            if lapses {
                watched.reading = Reading::blank("no recent sample from the broker".to_owned());
                let GroupLag { at, partitions, .. } = &*watched.figures;
                let partitions = partitions
                    .iter()
                    .map(|old| unmeasured(&old.topic, old.partition, GroupStatus::Unknown))
                    .collect();
                watched.figures = Arc::new(watched.reading.group(name.clone(), *at, partitions));
            }
            if lapses || now - watched.published_at >= REPEAT_MS {
                watched.published_at = now;
                changes.changed.push(name.clone());
            }
            true
        });
        changes
    }

    pub fn groups(&self) -> impl Iterator<Item = &Arc<GroupLag>> {
        self.groups.values().map(|watched| &watched.figures)
    }

    pub fn group(&self, group: &str) -> Option<&Arc<GroupLag>> {
        self.groups.get(group).map(|watched| &watched.figures)
    }

    /// The figures over just `topics`, or over all if there are none.
    pub fn queue(&self, group: &str, topics: &[String]) -> Option<QueueLag> {
        let watched = self.groups.get(group)?;
        Some(watched.reading.queue(&watched.figures.partitions, topics))
    }
}
