//! One group's history, and the figures of each partition that follow from a sample.

use std::collections::BTreeMap;

use super::LagSettings;
use super::arrivals::Arrivals;
use super::progress::Progress;
use super::sample::{Backlog, GroupSample, PartitionSample, TopicSample};
use super::summary::{Reading, drain_ms, rounded};
use super::verdict::{Consumers, Facts, Finding, judge};
use crate::events::{GroupStatus, Millis, PartitionLag};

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
        if kept.id.zip(topic.id).is_some_and(|(old, new)| old != new) {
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
struct Track {
    progress: Progress,
    paused: bool,
    seen_at: Millis,
}

#[derive(Debug, Default)]
pub struct History {
    topics: BTreeMap<String, PerPartition<Track>>,
    was_empty: bool,
    standalone: bool,
    /// Whether a commit moved while the group had no members.
    commits_alone: bool,
}

/// What holds for every partition of a topic in one sample.
struct Scene<'a> {
    settings: &'a LagSettings,
    at: Millis,
    topic: &'a TopicSample,
    paused: bool,
    consumers: Consumers,
    /// Members came to a group that had none.
    returned: bool,
}

impl History {
    pub fn read(
        &mut self,
        settings: &LagSettings,
        at: Millis,
        sample: &GroupSample,
        paused: &dyn Fn(&str) -> bool,
        logs: &mut Logs,
    ) -> (Reading, Vec<PartitionLag>) {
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
        for topic in &sample.topics {
            let paused = paused(&topic.topic);
            let scene = Scene { settings, at, topic, paused, consumers, returned };
            let log = PerPartition::of(logs, topic, at);
            let tracks = PerPartition::of(&mut self.topics, topic, at);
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

impl Scene<'_> {
    fn measure(
        &self,
        sample: &PartitionSample,
        track: &mut Track,
        arrivals: &mut Arrivals,
    ) -> (Finding, PartitionLag) {
        let unread = if self.paused { Finding::Paused } else { Finding::Unread };
        let mut figures = unmeasured(&self.topic.topic, sample.partition, unread.status());
        (figures.committed, figures.end) = (sample.committed, sample.end);
        figures.start = sample.start;
        let Some(backlog) = sample.backlog() else { return (unread, figures) };
        let (at, window) = (self.at, self.settings.window_ms());
        let interval = self.settings.interval.millis();

        // While Weir could not see the broker, the consumer may not have reached it either.
        let gap = !(0..=self.settings.fresh_ms()).contains(&(at - track.seen_at));
        if gap || self.returned || track.paused != self.paused {
            track.progress.restart();
        }
        (track.paused, track.seen_at) = (self.paused, at);
        let progress = &mut track.progress;
        progress.observe(at, sample.committed, backlog, window);
        arrivals.observe(at, sample.start, backlog.end);

        let produce_rate = arrivals.rate(window, interval / 2);
        figures.lag = Some(backlog.lag());
        figures.lost = Some(backlog.lost).filter(|lost| *lost > 0);
        figures.held = Some(backlog.held).filter(|held| *held > 0);
        figures.produce_rate = produce_rate.map(rounded);
        figures.consume_rate = progress.rate(at, window).map(rounded);
        figures.drain_ms = drain_ms(backlog.lag(), figures.produce_rate, figures.consume_rate);
        figures.age_ms = match arrivals.of(backlog.oldest) {
            Some(arrival) => progress.age(at, sample, backlog.oldest, arrival, window),
            None => Some(0),
        };

        let full = sample.start.filter(|_| self.topic.size_limited && arrivals.trimmed);
        let retention = self.retention(backlog, figures.age_ms, full.zip(produce_rate));
        figures.retention_ms = retention.map(|(left, _)| left as u64);
        let margin = self.settings.retention_margin.millis();

        // Commits and sweeps drift against each other, which moves the troughs by a sweep's input.
        let noise = 2.0 + produce_rate.unwrap_or(0.0) * 1.5 * interval as f64 / 1_000.0;
        let finding = judge(&Facts {
            window,
            paused: self.paused,
            at_risk: backlog.lost > 0
                || retention.is_some_and(|(left, whole)| left <= margin.min(whole / 2)),
            rewound: progress.rewound(at, window),
            consumers: if sample.unassigned { Consumers::Elsewhere } else { self.consumers },
            waited: progress.waited(at),
            growing: progress.growth(at, window).is_some_and(|rise| rise as f64 > noise),
        });
        figures.status = finding.status();
        (finding, figures)
    }

    /// The time left to the oldest waiting record, and the whole time that a record is kept.
    /// `full` has the start and the input rate of a log that is at its size limit.
    fn retention(
        &self,
        backlog: Backlog,
        age: Option<u64>,
        full: Option<(i64, f64)>,
    ) -> Option<(Millis, Millis)> {
        let by_time = self.topic.retention_ms.zip(age);
        let by_time = by_time.map(|(whole, age)| ((whole - age as Millis).max(0), whole));
        let by_size = full.filter(|(_, rate)| *rate > 0.0).map(|(start, rate)| {
            let until = |offset: i64| ((offset - start).max(0) as f64 * 1_000.0 / rate) as Millis;
            (until(backlog.oldest), until(backlog.end))
        });
        by_time.into_iter().chain(by_size).min().filter(|_| backlog.lag() > 0)
    }
}

pub fn unmeasured(topic: &str, partition: i32, status: GroupStatus) -> PartitionLag {
    PartitionLag {
        topic: topic.to_owned(),
        partition,
        committed: None,
        end: None,
        lag: None,
        age_ms: None,
        status,
        start: None,
        produce_rate: None,
        consume_rate: None,
        drain_ms: None,
        retention_ms: None,
        lost: None,
        held: None,
    }
}
