//! Keeps one consumer group's lag history, and updates it from each sample of the group's offsets.
//! A *finding* is the conclusion about one partition, such as that it is stalled.

use std::collections::BTreeMap;

use super::arrivals::Arrivals;
use super::instances::Excuse;
use super::partition::{PartitionHistory, TopicContext};
use super::pause::{Evidence, PauseRequest, PauseTracker};
use super::rhythm::{Beat, Rhythm};
use super::sample::{GroupSample, PartitionSample, TopicSample};
use super::settings::LagSettings;
use super::stops::Stops;
use super::stored::{Problem, StoredStatus, StoredTopicStatus};
use super::summary::GroupSummary;
use super::verdict::Consumers;
use crate::events::{GroupType, Millis, PartitionLag};

const NOT_MEASURED: &str = "not measured: it is a share group, or a Streams group with no commit";

/// Instances are asked for an excuse only once records have waited this long, or half a window.
const EXCUSE_AFTER: Millis = 2_000;

/// What is known of the queues that read each of a group's topics.
#[derive(Clone, Copy)]
pub struct Queues<'a> {
    /// Whether Weir wants the topic paused, and whether the instances confirm that.
    pub request: &'a dyn Fn(&str) -> PauseRequest,
    /// The most records a second of the topic's queue, if it is throttled.
    pub rate: &'a dyn Fn(&str) -> Option<f64>,
    pub excuse: &'a dyn Fn(&str) -> Excuse,
}

/// A value for each partition of a topic. The values are dropped when the topic is recreated.
#[derive(Debug, Default)]
pub struct PerPartition<T> {
    /// Part of the topic's id, which changes when the topic is recreated.
    id: Option<u32>,
    /// The values are boxed, since even a map of one has room for eleven.
    partitions: BTreeMap<i32, Box<T>>,
    /// The time of the last sample that had the topic.
    pub seen_at: Millis,
}

impl<T: Default> PerPartition<T> {
    /// Returns the entry for `topic`, emptied if the topic was deleted or recreated.
    fn of<'a>(
        all: &'a mut BTreeMap<String, Self>,
        topic: &TopicSample,
        at: Millis,
    ) -> &'a mut Self {
        let entry = all.entry(topic.topic.clone()).or_default();
        if topic.missing || entry.id.zip(topic.id).is_some_and(|(old, new)| old != new) {
            entry.partitions.clear();
        }
        entry.id = topic.id.or(entry.id);
        entry.seen_at = at;
        entry
    }
}

impl PerPartition<PartitionHistory> {
    /// Returns whether there are other members, and one member's share of the partitions may cover
    /// all on which records wait and that have had a commit within the `window`. The other members
    /// may be silent only because they have nothing to do.
    fn may_fail_over(&self, members: Option<u32>, at: Millis, window: Millis) -> bool {
        let stuck = (self.partitions.values())
            .filter(|it| it.commits.waiting_since.is_some() && it.commits.is_active(at, window));
        members.is_none_or(|members| {
            members > 1 && stuck.count() <= self.partitions.len().div_ceil(members as usize)
        })
    }
}

/// When records arrived, for each partition of every watched topic.
pub type ArrivalsByTopic = BTreeMap<String, PerPartition<Arrivals>>;

#[derive(Debug, Default)]
pub struct GroupHistory {
    topics: BTreeMap<String, PerPartition<PartitionHistory>>,
    /// For each topic that Weir wants paused, whether its consumers have really stopped.
    pauses: BTreeMap<String, PauseTracker>,
    /// For each topic, when Weir had it paused or scaled to 0.
    stops: BTreeMap<String, Stops>,
    /// Whether the group had no members in the last sample.
    was_empty: bool,
    /// Whether the broker knows the group only through its commits, with no consumer ever joining.
    standalone: bool,
    /// Whether a commit moved while the group had no members.
    commits_without_members: bool,
    rhythm: Rhythm,
}

impl GroupHistory {
    pub fn restored(stored: &StoredStatus) -> Self {
        let mut history = Self { rhythm: Rhythm::restored(stored.long_wait_at), ..Self::default() };
        for (name, topic) in &stored.topics {
            let pause = PauseTracker::restored(topic.pause);
            let restore = |(partition, problem): (&i32, &Problem)| {
                (*partition, Box::new(PartitionHistory::restored(*problem, pause.is_in_effect())))
            };
            let mut partitions: BTreeMap<_, _> = topic.problems.iter().map(restore).collect();
            for (partition, wait) in &topic.paused_stalls {
                partitions.entry(*partition).or_default().paused_stall = Some(Box::new(*wait));
            }
            let histories = PerPartition { id: topic.id, partitions, seen_at: stored.at };
            history.topics.insert(name.clone(), histories);
            history.pauses.insert(name.clone(), pause);
            let mut stops = topic.stops.clone();
            // A status that an earlier version stored has a pause without its start.
            if topic.pause.is_some() {
                stops.stop(stored.at);
            }
            history.stops.insert(name.clone(), stops);
            history.was_empty |=
                topic.problems.values().any(|problem| matches!(problem, Problem::NoConsumer(_)));
        }
        history
    }

    /// Keeps the next change of the commits from counting as consumption during a pause.
    pub fn excuse_commits(&mut self) {
        self.pauses.values_mut().for_each(PauseTracker::excuse_commits);
    }

    /// Returns what outlasts a takeover: the findings of trouble and the pauses, as of the sample
    /// at `at`.
    pub fn stored_status(&self, at: Millis) -> StoredStatus {
        let topics = self.topics.iter().filter_map(|(name, histories)| {
            let pause = self.pauses.get(name).and_then(|pause| pause.state);
            let problems: BTreeMap<_, _> = (histories.partitions.iter())
                .filter_map(|(partition, history)| Some((*partition, history.problem?)))
                .collect();
            let (id, stops) = (histories.id, self.stops.get(name).cloned().unwrap_or_default());
            let paused_stalls: BTreeMap<_, _> = (histories.partitions.iter())
                .filter_map(|(partition, history)| {
                    Some((*partition, *history.paused_stall.as_deref()?))
                })
                .collect();
            let is_troubled = !(problems.is_empty() && paused_stalls.is_empty());
            (pause.is_some() || is_troubled || !stops.is_empty()).then(|| {
                (name.clone(), StoredTopicStatus { id, pause, stops, problems, paused_stalls })
            })
        });
        let long_wait_at = self.rhythm.stored();
        StoredStatus { at, topics: topics.collect(), long_wait_at, instance: None }
    }

    /// Applies a sample, and returns the group's summary and the measurements of its partitions.
    pub fn observe(
        &mut self,
        settings: &LagSettings,
        at: Millis,
        sample: &GroupSample,
        Queues { request, rate, excuse }: Queues,
        arrivals: &mut ArrivalsByTopic,
    ) -> (GroupSummary, Vec<PartitionLag>) {
        if sample.group_type == Some(GroupType::ShareOrStreams) {
            *self = Self::default();
            return (GroupSummary::unavailable(NOT_MEASURED.to_owned()), Vec::new());
        }
        if let Some(error) = &sample.error {
            return (
                GroupSummary::unavailable(format!("its commits could not be read: {error}")),
                Vec::new(),
            );
        }
        // Weir cannot see the members of a Streams group (KIP-1071).
        let is_hidden = sample.group_type.is_some_and(GroupType::hides_members);
        // A group that could not be described is assumed to be unchanged.
        let empty = !is_hidden && sample.members.map_or(self.was_empty, |members| members == 0);
        self.standalone = sample.members.map_or(self.standalone, |_| sample.standalone);
        // A member's last commit may show in the same sample as its leaving.
        self.commits_without_members = empty
            && self.was_empty
            && (self.commits_without_members || self.has_new_commit(sample));
        // `Unseen` is a group that nobody ever joins, and that has not been seen to commit yet.
        let consumers = match (empty, self.commits_without_members, self.standalone) {
            (false, ..) if is_hidden => Consumers::Hidden,
            (false, ..) => Consumers::Members,
            (true, true, _) => Consumers::Standalone,
            (true, false, true) => Consumers::Unseen,
            (true, false, false) => Consumers::Gone,
        };
        let members_returned = self.was_empty && !empty;
        self.was_empty = empty;
        let min_wait = EXCUSE_AFTER.min(settings.window_ms() / 2);
        let waiting = sample.topics.iter().filter(|it| self.has_waited(&it.topic, min_wait, at));
        let excuses = BTreeMap::from_iter(waiting.map(|it| (&it.topic, excuse(&it.topic))));
        let is_restrained = |topic: &TopicSample| {
            request(&topic.topic) != PauseRequest::None || rate(&topic.topic).is_some()
        };
        let is_partial = |topic: &TopicSample| {
            topic.error.is_some() || topic.partitions.iter().any(|it| it.backlog().is_none())
        };
        let beat = Beat {
            at,
            fresh: settings.fresh_ms(),
            members: sample.members,
            rebalancing: sample.rebalancing,
            is_restrained: sample.topics.iter().any(is_restrained)
                || excuses.values().any(|excuse| *excuse != Excuse::None),
            is_partial: sample.topics.iter().any(is_partial),
            commit_after: (self.histories(sample))
                .filter(|(partition, history)| history.has_advanced(partition))
                .map(|(_, history)| history.commits.waiting_since.unwrap_or(at))
                .min(),
        };
        self.rhythm.observe(&beat);

        let mut summary = GroupSummary::of(sample);
        let count: usize = sample.topics.iter().map(|topic| topic.partitions.len()).sum();
        let mut partitions = Vec::with_capacity(count);
        let mut pauses = std::mem::take(&mut self.pauses);
        for topic in &sample.topics {
            let previous = self.topics.get(&topic.topic).map(|histories| histories.seen_at);
            let topic_arrivals = PerPartition::of(arrivals, topic, at);
            let histories = PerPartition::of(&mut self.topics, topic, at);
            let (request, mut paused) = (request(&topic.topic), false);
            if request != PauseRequest::None {
                let has_advanced = |partition: &&PartitionSample| {
                    let history = histories.partitions.get(&partition.partition);
                    history.is_some_and(|history| history.has_advanced(partition))
                };
                let mut pause = pauses.remove(&topic.topic).unwrap_or_default();
                pause.observe(&Evidence {
                    at,
                    window: settings.window_ms(),
                    request,
                    consumers,
                    members: sample.members,
                    members_returned,
                    partitions: &topic.partitions,
                    advanced: topic.partitions.iter().filter(has_advanced).collect(),
                });
                paused = pause.is_in_effect();
                self.pauses.insert(topic.topic.clone(), pause);
                // The stop began at some time since the previous sample.
                let from = previous.filter(|previous| at - previous <= settings.fresh_ms());
                self.stops.entry(topic.topic.clone()).or_default().stop(from.unwrap_or(at));
            }
            // A throttled queue may serve all its other partitions before it returns to this one.
            // The factor of 2 allows for uneven shares.
            let throttle_delay =
                rate(&topic.topic).map(|rate| (2.0 * count as f64 / rate * 1_000.0) as Millis);
            let context = TopicContext {
                settings,
                at,
                topic,
                paused,
                paused_by_application: excuses.get(&topic.topic)
                    == Some(&Excuse::PausedByApplication),
                consumers,
                members_returned,
                throttle_delay,
                rhythm: self.rhythm,
                may_fail_over: histories.may_fail_over(sample.members, at, settings.window_ms()),
            };
            for partition in &topic.partitions {
                let history = histories.partitions.entry(partition.partition).or_default();
                let arrivals = topic_arrivals.partitions.entry(partition.partition).or_default();
                let (finding, measured) = context.measure(partition, history, arrivals);
                summary.findings.push(finding);
                partitions.push(measured);
            }
            if request == PauseRequest::None
                && let Some(stops) = self.stops.get_mut(&topic.topic)
            {
                stops.run(at, &partitions[partitions.len() - topic.partitions.len()..]);
            }
        }
        self.topics.retain(|_, histories| histories.seen_at == at);
        self.stops.retain(|name, stops| !stops.is_empty() && self.topics.contains_key(name));
        (summary, partitions)
    }

    /// Returns whether, by the earlier samples, records of the topic have waited at least `ms`.
    fn has_waited(&self, topic: &str, ms: Millis, at: Millis) -> bool {
        let mut all = self.topics.get(topic).into_iter().flat_map(|it| it.partitions.values());
        all.any(|history| history.commits.waited(at) >= Some(ms))
    }

    fn has_new_commit(&self, sample: &GroupSample) -> bool {
        self.histories(sample).any(|(it, history)| history.commits.is_passed_by(it.committed))
    }

    /// Returns each partition of the sample that has a history, with that history.
    fn histories<'a>(
        &'a self,
        sample: &'a GroupSample,
    ) -> impl Iterator<Item = (&'a PartitionSample, &'a PartitionHistory)> {
        sample.topics.iter().flat_map(move |topic| {
            let histories = self.topics.get(&topic.topic);
            (topic.partitions.iter())
                .filter_map(move |it| Some((it, &**histories?.partitions.get(&it.partition)?)))
        })
    }
}
