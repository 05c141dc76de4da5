//! The figures and the finding of one partition, from a sample and the partition's history.

use super::LagSettings;
use super::arrivals::Arrivals;
use super::progress::Progress;
use super::sample::{Backlog, PartitionSample, TopicSample};
use super::standing::{Problem, Wait};
use super::summary::{drain_ms, rounded};
use super::verdict::{Consumers, Facts, Finding, judge};
use crate::events::{GroupStatus, Millis, PartitionLag};

/// One group's history on one partition.
#[derive(Debug, Default)]
pub struct Track {
    pub progress: Progress,
    /// The trouble that was found when the partition was last read.
    pub problem: Option<Problem>,
    /// The trouble from before the last gap in the samples, and when that gap ended.
    carried: Option<(Problem, Millis)>,
    /// While there is no commit, the end offset when the group was first seen with members.
    end_at_join: Option<i64>,
    paused: bool,
    seen_at: Option<Millis>,
}

/// What holds for every partition of a topic in one sample.
pub struct Scene<'a> {
    pub settings: &'a LagSettings,
    pub at: Millis,
    pub topic: &'a TopicSample,
    /// Whether a pause holds, which takes more than Weir's wish for one.
    pub paused: bool,
    pub consumers: Consumers,
    /// Members came to a group that had none.
    pub returned: bool,
}

impl Track {
    pub fn restored(problem: Problem, paused: bool) -> Self {
        let mut track = Self { problem: Some(problem), paused, ..Self::default() };
        track.end_at_join = problem.wait().and_then(|wait| wait.end_at_join);
        if let Problem::Rewound { at } = problem {
            track.progress.rewound_at = Some(at);
        }
        track
    }

    /// Whether the commit has moved forward. A first commit may be no more than a start position.
    pub fn has_advanced(&self, sample: &PartitionSample) -> bool {
        self.progress.committed().is_some_and(|before| sample.committed > Some(before))
    }

    fn problem_of(&self, finding: Finding, committed: Option<i64>) -> Option<Problem> {
        let since = self.progress.waiting_since;
        let wait = since.map(|since| Wait { since, committed, end_at_join: self.end_at_join });
        match finding {
            Finding::Growing => Some(Problem::Growing),
            Finding::Unassigned => wait.map(Problem::Unassigned),
            Finding::NoConsumer => wait.map(Problem::NoConsumer),
            Finding::Rewound => self.progress.rewound_at.map(|at| Problem::Rewound { at }),
            Finding::Stalled { .. } => wait.map(Problem::Stalled),
            Finding::PauseAtRisk => Some(Problem::PauseAtRisk { committed }),
            _ => None,
        }
    }
}

impl Scene<'_> {
    pub fn measure(
        &self,
        sample: &PartitionSample,
        track: &mut Track,
        arrivals: &mut Arrivals,
    ) -> (Finding, PartitionLag) {
        let unread = if self.paused { Finding::Paused } else { Finding::Unread };
        let status = track.problem.map_or(unread, Problem::finding).status();
        let mut figures = unmeasured(&self.topic.topic, sample.partition, status);
        (figures.committed, figures.end) = (sample.committed, sample.end);
        figures.start = sample.start;
        let Some(backlog) = sample.backlog() else { return (unread, figures) };
        let (at, window) = (self.at, self.settings.window_ms());
        let interval = self.settings.interval.millis();

        let owed = self.owed(sample, backlog, track);
        let is_start_unknown = owed != backlog;
        self.follow(sample, owed, track);
        arrivals.observe(at, sample.start, backlog.end);

        let progress = &mut track.progress;
        let produce_rate = arrivals.rate(window, interval / 2);
        figures.lag = Some(backlog.lag());
        figures.upper_bound =
            backlog.lag() > 0 && (self.topic.compacted || sample.committed.is_none());
        figures.lost = Some(backlog.lost).filter(|lost| *lost > 0);
        figures.held = Some(backlog.held).filter(|held| *held > 0);
        figures.produce_rate = produce_rate.map(rounded);
        figures.consume_rate = progress.rate(at, window).map(rounded);
        figures.drain_ms = drain_ms(backlog.lag(), figures.produce_rate, figures.consume_rate);
        figures.age_ms = match arrivals.of(owed.oldest) {
            Some(arrival) => progress.age(at, sample, owed.oldest, arrival, window),
            None => (!is_start_unknown).then_some(0),
        };

        let full = sample.start.filter(|_| self.topic.size_limited && arrivals.trimmed);
        let retention = self.retention(owed, figures.age_ms, full.zip(produce_rate));
        figures.retention_ms = retention.map(|(left, _)| left as u64);
        let margin = self.settings.retention_margin.millis();

        // Growth and the risk from retention take a window to measure again after a gap.
        let is_limited = self.topic.retention_ms.is_some() || self.topic.size_limited;
        track.carried.take_if(|(problem, since)| match *problem {
            _ if owed.ready == 0 => true,
            Problem::PauseAtRisk { committed } if committed != sample.committed => true,
            Problem::PauseAtRisk { .. } if is_limited && retention.is_none() => false,
            _ => at - *since >= window,
        });
        let carried = track.carried.map(|(problem, _)| problem.finding());

        // Commits and sweeps drift against each other, which moves the troughs by a sweep's input.
        let noise = 2.0 + produce_rate.unwrap_or(0.0) * 1.5 * interval as f64 / 1_000.0;
        let finding = judge(&Facts {
            window,
            paused: self.paused,
            at_risk: backlog.lost > 0
                || carried == Some(Finding::PauseAtRisk)
                || retention.is_some_and(|(left, whole)| left <= margin.min(whole / 2)),
            rewound: progress.rewound(at, window),
            consumers: if sample.unassigned { Consumers::Elsewhere } else { self.consumers },
            waited: progress.waited(at),
            growing: carried == Some(Finding::Growing)
                || progress.growth(at, window).is_some_and(|rise| rise as f64 > noise),
            has_kept_up: progress.has_kept_up,
            is_start_unknown,
        });
        track.problem = track.problem_of(finding, sample.committed);
        figures.status = finding.status();
        (finding, figures)
    }

    /// The part of the backlog that the group certainly has to consume. A member with no commit may
    /// have started at the end of the log, and then owes only the records that came after it.
    fn owed(&self, sample: &PartitionSample, backlog: Backlog, track: &mut Track) -> Backlog {
        let is_uncommitted = sample.committed.is_none() && self.consumers == Consumers::Members;
        let end = track.end_at_join.map_or(backlog.end, |end| end.min(backlog.end));
        track.end_at_join = is_uncommitted.then_some(end);
        if is_uncommitted && !sample.unassigned { backlog.starting_at(end) } else { backlog }
    }

    /// Adds the sample to the history, which starts anew where the past says nothing of the present.
    fn follow(&self, sample: &PartitionSample, owed: Backlog, track: &mut Track) {
        let fresh = 0..=self.settings.fresh_ms();
        let is_after_gap = track.seen_at.is_none_or(|seen| !fresh.contains(&(self.at - seen)));
        if self.returned || track.paused != self.paused {
            track.progress.restart();
            track.carried = None;
        } else if is_after_gap {
            // While Weir could not see the broker, the consumer may not have reached it either. So
            // a gap starts no alarm, but a wait that already was one goes on.
            track.progress.restart();
            track.carried = track.problem.map(|problem| (problem, self.at));
            let wait = track.problem.and_then(Problem::wait);
            let unchanged = wait.filter(|wait| wait.committed == sample.committed);
            track.progress.waiting_since = unchanged.map(|wait| wait.since);
        }
        (track.paused, track.seen_at) = (self.paused, Some(self.at));
        track.progress.observe(self.at, sample.committed, owed, self.settings.window_ms());
        if is_after_gap {
            // A commit from some time within the gap does not show that the consumer works now.
            track.progress.has_kept_up = owed.ready == 0;
        }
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
        upper_bound: false,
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
