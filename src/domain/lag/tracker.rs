//! Keeps the lag of every watched consumer group, and says which groups to publish and to store. A
//! *sample* is one reading of the groups' offsets. A group is *stale* once its samples have
//! stopped. It then has no measurements, but keeps any trouble that was found, such as a stall.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::group::{ArrivalsByTopic, GroupHistory, Queues};
use super::instances::{Excuse, InstanceMark, Registrant};
use super::partition::unmeasured;
use super::pause::PauseRequest;
use super::sample::LagSample;
use super::settings::LagSettings;
use super::stored::StoredStatus;
use super::summary::{GroupSummary, LagFigures, QueueLag};
use crate::events::{GroupLag, GroupName, GroupStatus, Millis, PartitionLag};

/// Unchanged measurements are published again at this interval.
const REPUBLISH_INTERVAL: Millis = 10_000;
/// How long a group may stay stale before it is dropped.
const EVICT_AFTER: Millis = 300_000;

/// The lag of every watched group.
#[derive(Debug, Default)]
pub struct Lag {
    groups: BTreeMap<GroupName, WatchedGroup>,
    /// When records arrived in each partition, from which the age of a waiting record is estimated.
    arrivals: ArrivalsByTopic,
    /// The stored status of the groups that are not in `groups` yet, or have been set aside.
    restored: BTreeMap<GroupName, StoredStatus>,
    /// The groups of the Kafka Connect connectors that Weir knows, whatever their names.
    pub connector_groups: BTreeSet<GroupName>,
}

#[derive(Debug)]
struct WatchedGroup {
    /// What is remembered of earlier samples.
    history: GroupHistory,
    /// Its field `stored` has the group's problems and pauses, which outlast a takeover.
    summary: GroupSummary,
    measured: Arc<GroupLag>,
    published_at: Millis,
    /// The time at which the group's samples were found to have stopped.
    stale_since: Option<Millis>,
    /// Whether the group is one of Weir's own.
    is_own: bool,
    /// The figures of each set of topics that was asked for since the measurements last changed.
    figures: RefCell<Vec<(Vec<String>, LagFigures)>>,
}

/// The groups that an update has affected.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LagChanges {
    /// The groups to publish.
    pub changed: Vec<GroupName>,
    /// The groups that are no longer watched, whose published lag has to be withdrawn.
    pub gone: Vec<GroupName>,
    /// The groups whose [`Lag::stored_status`] has to be written again or deleted.
    pub stored: Vec<GroupName>,
}

impl WatchedGroup {
    fn figures(&self, topics: &[String]) -> LagFigures {
        let mut known = self.figures.borrow_mut();
        if let Some((_, figures)) = known.iter().find(|(asked, _)| asked == topics) {
            return *figures;
        }
        let figures = self.summary.figures(&self.measured, topics);
        known.push((topics.to_vec(), figures));
        figures
    }

    /// Drops the measurements and keeps the findings of trouble.
    fn mark_stale(&mut self, reason: &str, now: Millis) {
        let stored = std::mem::take(&mut self.summary.stored);
        let GroupLag { group, at, partitions, .. } = &*self.measured;
        let ids = partitions.iter().map(|old| (old.topic.as_str(), old.partition));
        let partitions = unmeasured_partitions(ids, &stored);
        self.summary = GroupSummary::unavailable(reason.to_owned());
        (self.summary.stored, self.summary.group_type) = (stored, self.measured.group_type);
        self.measured = Arc::new(self.summary.group(group.clone(), *at, partitions));
        self.stale_since = Some(now);
        self.figures.get_mut().clear();
    }
}

/// Returns each topic and partition in `ids` with the status of its stored problem, if it has one.
fn unmeasured_partitions<'a>(
    ids: impl Iterator<Item = (&'a str, i32)>,
    stored: &StoredStatus,
) -> Vec<PartitionLag> {
    let partition = |(topic, partition): (&str, i32)| {
        let problem = stored.topics.get(topic).and_then(|topic| topic.problems.get(&partition));
        let status = problem.map_or(GroupStatus::Unknown, |problem| problem.finding().status());
        unmeasured(topic, partition, status)
    };
    ids.map(partition).collect()
}

impl Lag {
    /// Restores what [`Lag::stored_status`] returned before a restart or a takeover.
    pub fn restore(&mut self, group: GroupName, stored: StoredStatus) {
        self.restored.insert(group, stored);
    }

    /// Ends the restore. Groups that were in trouble get their statuses back at once, and are
    /// listed as changed. Also returns the names of all restored groups.
    pub fn start(&mut self, now: Millis) -> (LagChanges, BTreeSet<GroupName>) {
        let (names, mut changes) = (self.restored.keys().cloned().collect(), LagChanges::default());
        // The empty list stands for all of the group's topics.
        let troubled = self.restored.extract_if(.., |_, stored| stored.worst(&[]).is_some());
        for (name, stored) in troubled {
            let ids = stored.topics.iter().flat_map(|(name, topic)| {
                topic.problems.keys().map(move |partition| (name.as_str(), *partition))
            });
            let partitions = unmeasured_partitions(ids, &stored);
            let (history, at) = (GroupHistory::restored(&stored), stored.at);
            let mut summary =
                GroupSummary::unavailable("no sample has come since Weir took over".to_owned());
            summary.stored = stored;
            let measured = Arc::new(summary.group(name.clone(), at, partitions));
            let (published_at, stale_since) = (now, Some(now));
            changes.changed.push(name.clone());
            self.groups.insert(
                name,
                WatchedGroup {
                    history,
                    summary,
                    measured,
                    published_at,
                    stale_since,
                    is_own: false,
                    figures: RefCell::default(),
                },
            );
        }
        (changes, names)
    }

    /// Returns what has to be stored for the group, if anything.
    pub fn stored_status(&self, group: &str) -> Option<&StoredStatus> {
        let watched = self.groups.get(group).map(|watched| &watched.summary.stored);
        watched.or(self.restored.get(group)).filter(|stored| !stored.is_empty())
    }

    /// Notes that Weir itself changes a group's commits, which does not mean that it ignores a
    /// pause.
    pub fn excuse_commits(&mut self, group: &str) {
        if let Some(watched) = self.groups.get_mut(group) {
            watched.history.excuse_commits();
        }
    }

    /// Marks each group that is a single instance's own, and takes those whose instance is gone out
    /// of the sample. They count as no longer watched, and only their mark is kept.
    pub fn set_aside_left_overs(
        &mut self,
        sample: &mut LagSample,
        registrant: &dyn Fn(&GroupName) -> Registrant,
    ) -> LagChanges {
        let (at, mut changes) = (sample.at, LagChanges::default());
        sample.groups.retain(|group| {
            let name = &group.group;
            let before = self.stored_status(name).and_then(|stored| stored.instance);
            let instance = InstanceMark::next(before, registrant(name), group.members, at);
            let is_left_over = matches!(instance, Some(InstanceMark::LeftOver { .. }));
            if instance != before {
                if is_left_over {
                    self.groups.remove(name);
                    self.restored.remove(name);
                    changes.gone.push(name.clone());
                }
                match self.groups.get_mut(name) {
                    Some(watched) => watched.summary.stored.instance = instance,
                    None => self.restored.entry(name.clone()).or_default().instance = instance,
                }
                changes.stored.push(name.clone());
            }
            !is_left_over
        });
        changes
    }

    /// Applies a sample. `request(group, topic)` says whether Weir wants that queue stopped.
    /// `rate(group, topic)` gives its most records a second, if it is throttled. `excuse(group, topic)`
    /// gives what its instances tell of a wait.
    pub fn apply(
        &mut self,
        settings: &LagSettings,
        sample: LagSample,
        request: &dyn Fn(&GroupName, &str) -> PauseRequest,
        rate: &dyn Fn(&GroupName, &str) -> Option<f64>,
        excuse: &dyn Fn(&GroupName, &str) -> Excuse,
        now: Millis,
    ) -> LagChanges {
        let LagSample { at, groups, gone } = sample;
        let mut changes = LagChanges::default();
        gone.into_iter().for_each(|group| self.remove(group, &mut changes));
        // A node that is catching up on its inputs must not publish old samples as current.
        if now - at > settings.fresh_ms() {
            return changes;
        }
        let for_connectors = settings.for_connectors();
        for sample in groups {
            let name = &sample.group;
            let (mut history, previous, before) = match self.groups.remove(name) {
                Some(old) => {
                    (old.history, old.summary.stored, Some((old.measured, old.published_at)))
                }
                None if self.make_room(settings, at, &mut changes) => {
                    let stored = self.restored.remove(name).unwrap_or_default();
                    (GroupHistory::restored(&stored), stored, None)
                }
                None => continue,
            };
            let request = |topic: &str| request(name, topic);
            let rate = |topic: &str| rate(name, topic);
            let excuse = |topic: &str| excuse(name, topic);
            let queues = Queues { request: &request, rate: &rate, excuse: &excuse };
            let is_connector = name.starts_with("connect-") || self.connector_groups.contains(name);
            let settings = if is_connector { &for_connectors } else { settings };
            let (mut summary, partitions) =
                history.observe(settings, at, &sample, queues, &mut self.arrivals);
            (summary.stored, summary.group_type) = (history.stored_status(at), sample.group_type);
            summary.stored.instance = previous.instance;
            if summary.stored.differs_from(&previous) {
                changes.stored.push(name.clone());
            }
            let mut measured = summary.group(name.clone(), at, partitions);
            let unchanged_since = before.and_then(|(old, published_at)| {
                // The times are made equal for the comparison, so that only the figures count.
                measured.at = old.at;
                (measured == *old && now - published_at < REPUBLISH_INTERVAL)
                    .then_some(published_at)
            });
            measured.at = at;
            if unchanged_since.is_none() {
                changes.changed.push(name.clone());
            }
            let (measured, published_at) = (Arc::new(measured), unchanged_since.unwrap_or(now));
            let watched = WatchedGroup {
                history,
                summary,
                measured,
                published_at,
                stale_since: None,
                is_own: sample.is_own,
                figures: RefCell::default(),
            };
            self.groups.insert(sample.group, watched);
        }
        changes
    }

    fn remove(&mut self, group: GroupName, changes: &mut LagChanges) {
        changes.stored.extend(self.stored_status(&group).map(|_| group.clone()));
        self.restored.remove(&group);
        changes.gone.extend(self.groups.remove(&group).map(|_| group));
    }

    /// Returns whether another group fits. At the limit, it evicts the group that has gone longest
    /// without a sample.
    fn make_room(&mut self, settings: &LagSettings, at: Millis, changes: &mut LagChanges) -> bool {
        if self.groups.len() < settings.max_groups {
            return true;
        }
        let measured = self.groups.values().map(|watched| &watched.measured);
        let oldest = measured.filter(|old| old.at < at).min_by_key(|old| old.at);
        let Some(oldest) = oldest.map(|old| old.group.clone()) else { return false };
        self.remove(oldest, changes);
        true
    }

    /// Marks the groups whose samples have stopped as stale, and later drops them. The delay counts
    /// from the call that marks them, so that an outage of Weir itself drops no group.
    pub fn expire(&mut self, settings: &LagSettings, now: Millis) -> LagChanges {
        let (mut changes, mut expired) = (LagChanges::default(), Vec::new());
        self.arrivals.retain(|_, log| now - log.seen_at <= settings.fresh_ms() + EVICT_AFTER);
        for (name, watched) in &mut self.groups {
            let turns_stale =
                watched.stale_since.is_none() && now - watched.measured.at > settings.fresh_ms();
            if turns_stale {
                watched.mark_stale("no recent sample from the broker", now);
            }
            if watched.stale_since.is_some_and(|since| now - since > EVICT_AFTER) {
                expired.push(name.clone());
            } else if turns_stale || now - watched.published_at >= REPUBLISH_INTERVAL {
                watched.published_at = now;
                changes.changed.push(name.clone());
            }
        }
        expired.into_iter().for_each(|group| self.remove(group, &mut changes));
        changes
    }

    pub fn group(&self, group: &str) -> Option<&Arc<GroupLag>> {
        self.groups.get(group).map(|watched| &watched.measured)
    }

    pub fn groups(&self) -> impl Iterator<Item = &Arc<GroupLag>> {
        self.groups.values().map(|watched| &watched.measured)
    }

    /// Returns the lag of a group on `topics`, or on all its topics if `topics` is empty.
    pub fn queue(&self, group: &str, topics: &[String]) -> Option<QueueLag> {
        let watched = self.groups.get(group)?;
        Some(watched.summary.queue(&watched.measured.partitions, topics))
    }

    /// Returns what rules read of [`queue`](Self::queue). It is computed once for each sample.
    pub fn figures(&self, group: &str, topics: &[String]) -> Option<LagFigures> {
        Some(self.groups.get(group)?.figures(topics))
    }

    /// Returns the groups that a rule may select, which are all that exist but Weir's own.
    pub fn selectable(&self) -> impl Iterator<Item = (&GroupName, LagFigures)> {
        let others = self.groups.iter().filter(|(_, watched)| !watched.is_own);
        let all = others.map(|(name, watched)| (name, watched.figures(&[])));
        all.filter(|(_, figures)| !figures.is_empty())
    }

    /// Returns whether any topic's arrival history is still kept.
    #[cfg(test)]
    pub(super) fn tracks_arrivals(&self) -> bool {
        !self.arrivals.is_empty()
    }
}
