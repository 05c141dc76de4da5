//! Lag: from the poller's samples to figures and verdicts.
//!
//! Only verdicts of trouble and the state of pauses are stored. A restored shard has those at once,
//! and figures again with one sample.

mod arrivals;
mod group;
mod partition;
mod pause;
mod progress;
mod sample;
mod settings;
mod standing;
mod summary;
mod verdict;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use pause::PauseRequest;
pub use sample::{GroupSample, LagSample, PartitionSample, TopicSample};
pub use settings::{LagSettings, LagTargets};
pub use standing::StoredStatus;
pub use summary::QueueLag;

use self::group::{History, Logs};
use self::partition::unmeasured;
use self::summary::Reading;
use crate::events::{GroupLag, GroupName, GroupStatus, Millis, PartitionLag};

/// Unchanged figures are published again this often.
const REPEAT_MS: Millis = 10_000;
/// How long a group stays without samples before it is dropped.
const FORGET_MS: Millis = 300_000;

/// The lag of every watched group.
#[derive(Debug, Default)]
pub struct Lag {
    groups: BTreeMap<GroupName, Watched>,
    logs: Logs,
    /// What was stored of the groups that are not in `groups` yet.
    restored: BTreeMap<GroupName, StoredStatus>,
}

#[derive(Debug)]
struct Watched {
    history: History,
    reading: Reading,
    figures: Arc<GroupLag>,
    published_at: Millis,
    /// When its samples were found to have stopped.
    lapsed_at: Option<Millis>,
}

/// The groups to publish, and those to withdraw.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LagChanges {
    pub changed: Vec<GroupName>,
    pub gone: Vec<GroupName>,
    /// The groups whose [`Lag::standing`] has to be stored anew, or deleted.
    pub stored: Vec<GroupName>,
}

impl Watched {
    /// Drops the figures, and keeps the verdicts of trouble.
    fn lapse(&mut self, reason: &str, now: Millis) {
        let standing = std::mem::take(&mut self.reading.standing);
        let GroupLag { group, at, partitions, .. } = &*self.figures;
        let places = partitions.iter().map(|old| (old.topic.as_str(), old.partition));
        let partitions = without_figures(places, &standing);
        self.reading = Reading::blank(reason.to_owned());
        self.reading.standing = standing;
        self.figures = Arc::new(self.reading.group(group.clone(), *at, partitions));
        self.lapsed_at = Some(now);
    }
}

fn without_figures<'a>(
    places: impl Iterator<Item = (&'a str, i32)>,
    standing: &StoredStatus,
) -> Vec<PartitionLag> {
    let partition = |(topic, partition): (&str, i32)| {
        let problem = standing.topics.get(topic).and_then(|topic| topic.problems.get(&partition));
        let status = problem.map_or(GroupStatus::Unknown, |problem| problem.finding().status());
        unmeasured(topic, partition, status)
    };
    places.map(partition).collect()
}

impl Lag {
    /// Takes back what [`Lag::standing`] gave an earlier owner.
    pub fn restore(&mut self, group: GroupName, standing: StoredStatus) {
        self.restored.insert(group, standing);
    }

    /// Ends the restore. The groups that were in trouble have their verdicts from here on, and are
    /// to be published. Also gives the names of all restored groups.
    pub fn start(&mut self, now: Millis) -> (LagChanges, BTreeSet<GroupName>) {
        let (names, mut changes) = (self.restored.keys().cloned().collect(), LagChanges::default());
        let troubled = self.restored.extract_if(.., |_, standing| standing.gravest(&[]).is_some());
        for (name, standing) in troubled {
            let places = standing.topics.iter().flat_map(|(name, topic)| {
                topic.problems.keys().map(move |partition| (name.as_str(), *partition))
            });
            let partitions = without_figures(places, &standing);
            let (history, at) = (History::restored(&standing), standing.at);
            let mut reading = Reading::blank("no sample has come since Weir took over".to_owned());
            reading.standing = standing;
            let figures = Arc::new(reading.group(name.clone(), at, partitions));
            let (published_at, lapsed_at) = (now, Some(now));
            changes.changed.push(name.clone());
            self.groups
                .insert(name, Watched { history, reading, figures, published_at, lapsed_at });
        }
        (changes, names)
    }

    /// What has to be stored of the group, if anything.
    pub fn stored_status(&self, group: &str) -> Option<&StoredStatus> {
        let watched = self.groups.get(group).map(|watched| &watched.reading.standing);
        watched.or(self.restored.get(group)).filter(|standing| !standing.is_empty())
    }

    /// Takes a sample. `request(group, topic)` says whether Weir wants that queue stopped.
    pub fn apply(
        &mut self,
        settings: &LagSettings,
        sample: LagSample,
        request: &dyn Fn(&GroupName, &str) -> PauseRequest,
        now: Millis,
    ) -> LagChanges {
        let LagSample { at, groups, gone } = sample;
        let mut changes = LagChanges::default();
        gone.into_iter().for_each(|group| self.remove(group, &mut changes));
        // A shard that is catching up on its journal must not pass old figures off as current.
        if now - at > settings.fresh_ms() {
            return changes;
        }
        for sample in groups {
            let name = &sample.group;
            let (mut history, stored, before) = match self.groups.remove(name) {
                Some(old) => {
                    (old.history, old.reading.standing, Some((old.figures, old.published_at)))
                }
                None if self.make_room(settings, at, &mut changes) => {
                    let stored = self.restored.remove(name).unwrap_or_default();
                    (History::restored(&stored), stored, None)
                }
                None => continue,
            };
            let request = |topic: &str| request(name, topic);
            let (mut reading, partitions) =
                history.read(settings, at, &sample, &request, &mut self.logs);
            reading.standing = history.standing(at);
            if reading.standing.topics != stored.topics {
                changes.stored.push(name.clone());
            }
            let mut figures = reading.group(name.clone(), at, partitions);
            let unchanged_since = before.and_then(|(old, published_at)| {
                figures.at = old.at;
                (figures == *old && now - published_at < REPEAT_MS).then_some(published_at)
            });
            figures.at = at;
            if unchanged_since.is_none() {
                changes.changed.push(name.clone());
            }
            let (figures, published_at) = (Arc::new(figures), unchanged_since.unwrap_or(now));
            let watched = Watched { history, reading, figures, published_at, lapsed_at: None };
            self.groups.insert(sample.group, watched);
        }
        changes
    }

    fn remove(&mut self, group: GroupName, changes: &mut LagChanges) {
        changes.stored.extend(self.stored_status(&group).map(|_| group.clone()));
        self.restored.remove(&group);
        changes.gone.extend(self.groups.remove(&group).map(|_| group));
    }

    /// At the limit, the group that has gone longest without a sample gives way.
    fn make_room(&mut self, settings: &LagSettings, at: Millis, changes: &mut LagChanges) -> bool {
        if self.groups.len() < settings.max_groups {
            return true;
        }
        let figures = self.groups.values().map(|watched| &watched.figures);
        let oldest = figures.filter(|old| old.at < at).min_by_key(|old| old.at);
        let Some(oldest) = oldest.map(|old| old.group.clone()) else { return false };
        self.remove(oldest, changes);
        true
    }

    /// Drops the figures that stopped coming, and in the end their groups. The time until then
    /// counts from this call, so that an outage of Weir's own drops no group.
    pub fn expire(&mut self, settings: &LagSettings, now: Millis) -> LagChanges {
        let (mut changes, mut forgotten) = (LagChanges::default(), Vec::new());
        self.logs.retain(|_, log| now - log.seen_at <= settings.fresh_ms() + FORGET_MS);
        for (name, watched) in &mut self.groups {
            let lapses =
                watched.lapsed_at.is_none() && now - watched.figures.at > settings.fresh_ms();
            if lapses {
                watched.lapse("no recent sample from the broker", now);
            }
            if watched.lapsed_at.is_some_and(|since| now - since > FORGET_MS) {
                forgotten.push(name.clone());
            } else if lapses || now - watched.published_at >= REPEAT_MS {
                watched.published_at = now;
                changes.changed.push(name.clone());
            }
        }
        forgotten.into_iter().for_each(|group| self.remove(group, &mut changes));
        changes
    }

    pub fn group(&self, group: &str) -> Option<&Arc<GroupLag>> {
        self.groups.get(group).map(|watched| &watched.figures)
    }

    pub fn groups(&self) -> impl Iterator<Item = &Arc<GroupLag>> {
        self.groups.values().map(|watched| &watched.figures)
    }

    /// The figures over just `topics`, or over all if there are none.
    pub fn queue(&self, group: &str, topics: &[String]) -> Option<QueueLag> {
        let watched = self.groups.get(group)?;
        Some(watched.reading.queue(&watched.figures.partitions, topics))
    }
}
