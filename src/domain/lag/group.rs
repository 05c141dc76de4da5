//! One group's history, and how a sample adds to it.

use std::collections::BTreeMap;

use super::LagSettings;
use super::arrivals::Arrivals;
use super::partition::{Scene, Track};
use super::pause::{Evidence, PauseRequest, PauseTracker};
use super::sample::{GroupSample, PartitionSample, TopicSample};
use super::standing::{Problem, StoredStatus, StoredTopicStatus};
use super::summary::Reading;
use super::verdict::Consumers;
use crate::events::{Millis, PartitionLag};

const UNSUPPORTED: &str = "it is a share group or a Streams group, which Weir does not measure";

/// Something kept for each partition of a topic, and dropped when the topic is made anew.
#[derive(Debug, Default)]
pub struct PerPartition<T> {
    id: Option<u32>,
    partitions: BTreeMap<i32, T>,
    pub seen_at: Millis,
}

impl<T: Default> PerPartition<T> {
    fn of<'a>(
        all: &'a mut BTreeMap<String, Self>,
        topic: &TopicSample,
        at: Millis,
    ) -> &'a mut Self {
        let kept = all.entry(topic.topic.clone()).or_default();
        if topic.missing || kept.id.zip(topic.id).is_some_and(|(old, new)| old != new) {
            kept.partitions.clear();
        }
        kept.id = topic.id.or(kept.id);
        kept.seen_at = at;
        kept
    }
}

/// The arrivals of every watched topic.
pub type Logs = BTreeMap<String, PerPartition<Arrivals>>;

#[derive(Debug, Default)]
pub struct History {
    topics: BTreeMap<String, PerPartition<Track>>,
    /// The topics that Weir wants paused.
    pauses: BTreeMap<String, PauseTracker>,
    was_empty: bool,
    standalone: bool,
    /// Whether a commit moved while the group had no members.
    commits_alone: bool,
}

impl History {
    pub fn restored(standing: &StoredStatus) -> Self {
        let mut history = Self::default();
        for (name, topic) in &standing.topics {
            let pause = PauseTracker::restored(topic.pause);
            let track = |(partition, problem): (&i32, &Problem)| {
                (*partition, Track::restored(*problem, pause.holds()))
            };
            let partitions = topic.problems.iter().map(track).collect();
            let tracks = PerPartition { id: topic.id, partitions, seen_at: standing.at };
            history.topics.insert(name.clone(), tracks);
            history.pauses.insert(name.clone(), pause);
            history.was_empty |=
                topic.problems.values().any(|problem| matches!(problem, Problem::NoConsumer(_)));
        }
        history
    }

    /// The verdicts of trouble and the pauses, as of the sample at `at`.
    pub fn standing(&self, at: Millis) -> StoredStatus {
        let topics = self.topics.iter().filter_map(|(name, tracks)| {
            let pause = self.pauses.get(name).and_then(|pause| pause.state);
            let problems: BTreeMap<_, _> = (tracks.partitions.iter())
                .filter_map(|(partition, track)| Some((*partition, track.problem?)))
                .collect();
            (pause.is_some() || !problems.is_empty())
                .then(|| (name.clone(), StoredTopicStatus { id: tracks.id, pause, problems }))
        });
        StoredStatus { at, topics: topics.collect() }
    }

    pub fn read(
        &mut self,
        settings: &LagSettings,
        at: Millis,
        sample: &GroupSample,
        request: &dyn Fn(&str) -> PauseRequest,
        logs: &mut Logs,
    ) -> (Reading, Vec<PartitionLag>) {
        if sample.unsupported {
            *self = Self::default();
            return (Reading::blank(UNSUPPORTED.to_owned()), Vec::new());
        }
        if let Some(error) = &sample.error {
            return (Reading::blank(format!("its commits could not be read: {error}")), Vec::new());
        }
        // A group that could not be described is taken to be as it was.
        let empty = sample.members.map_or(self.was_empty, |members| members == 0);
        self.standalone = sample.members.map_or(self.standalone, |_| sample.standalone);
        // A member's last commit may show in the same sample as its leaving.
        self.commits_alone = empty && self.was_empty && (self.commits_alone || self.moves(sample));
        let consumers = match (empty, self.commits_alone, self.standalone) {
            (false, ..) => Consumers::Members,
            (true, true, _) => Consumers::Standalone,
            (true, false, true) => Consumers::Unseen,
            (true, false, false) => Consumers::Gone,
        };
        let returned = self.was_empty && !empty;
        self.was_empty = empty;

        let mut reading = Reading::of(sample);
        let count = sample.topics.iter().map(|topic| topic.partitions.len()).sum();
        let mut partitions = Vec::with_capacity(count);
        let mut pauses = std::mem::take(&mut self.pauses);
        for topic in &sample.topics {
            let log = PerPartition::of(logs, topic, at);
            let tracks = PerPartition::of(&mut self.topics, topic, at);
            let (request, mut paused) = (request(&topic.topic), false);
            if request != PauseRequest::None {
                let has_advanced = |partition: &&PartitionSample| {
                    let track = tracks.partitions.get(&partition.partition);
                    track.is_some_and(|track| track.has_advanced(partition))
                };
                let mut pause = pauses.remove(&topic.topic).unwrap_or_default();
                pause.observe(&Evidence {
                    at,
                    window: settings.window_ms(),
                    request,
                    consumers,
                    members: sample.members,
                    returned,
                    partitions: &topic.partitions,
                    advanced: topic.partitions.iter().filter(has_advanced).collect(),
                });
                paused = pause.holds();
                self.pauses.insert(topic.topic.clone(), pause);
            }
            let scene = Scene { settings, at, topic, paused, consumers, returned };
            for partition in &topic.partitions {
                let track = tracks.partitions.entry(partition.partition).or_default();
                let arrivals = log.partitions.entry(partition.partition).or_default();
                let (finding, figures) = scene.measure(partition, track, arrivals);
                reading.findings.push(finding);
                partitions.push(figures);
            }
        }
        self.topics.retain(|_, tracks| tracks.seen_at == at);
        (reading, partitions)
    }

    fn moves(&self, sample: &GroupSample) -> bool {
        sample.topics.iter().any(|topic| {
            let Some(tracks) = self.topics.get(&topic.topic) else { return false };
            topic.partitions.iter().any(|partition| {
                let track = tracks.partitions.get(&partition.partition);
                track.is_some_and(|track| track.progress.is_passed_by(partition.committed))
            })
        })
    }
}
