//! Measures and judges a consumer group's lag on one partition, from a *sample*, which is one
//! reading of its offsets, and the history.
//!
//! A *finding* is the conclusion about the partition, and a *problem* is a finding of trouble in
//! the form that is stored. A *gap* is a time without samples that is long enough to make the
//! measurements stale. The *window* is the setting `lag.window`, over which lag is judged.
//!
//! Of the records in a *backlog*, the `ready` ones can be fetched now, the `held` ones are behind
//! an open transaction, and the `lost` ones were deleted unread. The *arrivals* are the history of
//! the end offset, which tells when a record came. `PauseAtRisk` means that retention threatens the
//! unread records of a paused group.

use super::arrivals::Arrivals;
use super::commits::CommitHistory;
use super::rhythm::Rhythm;
use super::sample::{Backlog, PartitionSample, TopicSample};
use super::settings::LagSettings;
use super::stored::{Problem, Wait};
use super::summary::{drain_ms, rounded};
use super::verdict::{Consumers, Facts, Finding, judge};
use crate::events::{GroupStatus, Millis, PartitionLag};

/// One group's history on one partition. There may be 200,000, so what is seldom set is boxed.
#[derive(Debug, Default)]
pub struct PartitionHistory {
    pub commits: CommitHistory,
    /// The trouble that was found when the partition was last read.
    pub problem: Option<Problem>,
    /// The stall that a pause has interrupted, until the commit moves or nothing waits.
    pub paused_stall: Option<Box<Wait>>,
    /// The trouble from before the last gap in the samples, and when that gap ended.
    before_gap: Option<Box<(Problem, Millis)>>,
    /// While there is no commit, the end offset when the group was first seen with members.
    end_at_join: Option<i64>,
    /// Whether a pause was in effect in the last sample.
    paused: bool,
    /// The time of the last sample in which the partition could be read.
    seen_at: Option<Millis>,
    /// The time of the last sample in which a throttle could explain why records wait.
    throttled_at: Option<Millis>,
    /// The time of the last sample in which the application had paused the topic's queue.
    application_paused_at: Option<Millis>,
}

/// The facts that all partitions of a topic share in one sample.
pub struct TopicContext<'a> {
    pub settings: &'a LagSettings,
    pub at: Millis,
    pub topic: &'a TopicSample,
    /// Whether a pause is in effect. A request for one is not enough.
    pub paused: bool,
    /// Whether an instance says that its application has paused the queue, wholly or in part.
    pub paused_by_application: bool,
    /// Who is there to consume. `Hidden` means that Weir cannot see the group's members, and
    /// `Elsewhere` that none of them is assigned the partition.
    pub consumers: Consumers,
    /// Whether members have joined a group that had none.
    pub members_returned: bool,
    /// How long a throttle, if there is one, may keep a partition from being served.
    pub throttle_delay: Option<Millis>,
    /// How regularly the group commits.
    pub rhythm: Rhythm,
    /// Whether the topic's waiting records may all be those of one of several members. If that one
    /// has crashed, the group may be silent until another takes over.
    pub may_fail_over: bool,
}

impl PartitionHistory {
    pub fn restored(problem: Problem, paused: bool) -> Self {
        let mut history = Self { problem: Some(problem), paused, ..Self::default() };
        history.end_at_join = problem.wait().and_then(|wait| wait.end_at_join);
        if let Problem::Rewound { at } = problem {
            history.commits.rewound_at = Some(at);
        }
        history
    }

    /// Returns whether the commit has moved forward. A first commit does not count, because it may
    /// only record the start position.
    pub fn has_advanced(&self, sample: &PartitionSample) -> bool {
        self.commits.committed().is_some_and(|before| sample.committed > Some(before))
    }

    fn problem_of(&self, finding: Finding, committed: Option<i64>) -> Option<Problem> {
        let since = self.commits.waiting_since;
        let wait = since.map(|since| Wait { since, committed, end_at_join: self.end_at_join });
        match finding {
            Finding::Growing => Some(Problem::Growing),
            Finding::Unassigned => wait.map(Problem::Unassigned),
            Finding::NoConsumer => wait.map(Problem::NoConsumer),
            Finding::Rewound => self.commits.rewound_at.map(|at| Problem::Rewound { at }),
            Finding::Stalled { .. } => wait.map(Problem::Stalled),
            Finding::PauseAtRisk => Some(Problem::PauseAtRisk { committed }),
            _ => None,
        }
    }
}

impl TopicContext<'_> {
    /// Adds a sample to the partition's history, and returns its finding and measurements.
    pub fn measure(
        &self,
        sample: &PartitionSample,
        history: &mut PartitionHistory,
        arrivals: &mut Arrivals,
    ) -> (Finding, PartitionLag) {
        // This is the finding if the partition's offsets could not be read.
        let unread = if self.paused { Finding::Paused } else { Finding::Unread };
        let status = history.problem.map_or(unread, Problem::finding).status();
        let mut measured = unmeasured(&self.topic.topic, sample.partition, status);
        (measured.committed, measured.end) = (sample.committed, sample.end);
        measured.start = sample.start;
        let Some(backlog) = sample.backlog() else { return (unread, measured) };
        let (at, window) = (self.at, self.settings.window_ms());
        let interval = self.settings.interval.millis();

        let certain_backlog = self.certain_backlog(sample, backlog, history);
        let is_start_unknown = certain_backlog != backlog;
        // A record that waits out its backoff is not ready, and neither are those behind it.
        let due = sample.due.filter(|_| sample.next == Some(certain_backlog.oldest));
        let ready = if due.is_some_and(|due| due > at) { 0 } else { certain_backlog.ready };
        self.record(sample, Backlog { ready, ..certain_backlog }, history);
        arrivals.observe(at, sample.start, backlog.end);

        let commits = &mut history.commits;
        let produce_rate = arrivals.rate(window, interval / 2);
        measured.lag = Some(backlog.lag());
        measured.upper_bound =
            backlog.lag() > 0 && (self.topic.compacted || sample.committed.is_none());
        measured.lost = Some(backlog.lost).filter(|lost| *lost > 0);
        measured.held = Some(backlog.held).filter(|held| *held > 0);
        measured.produce_rate = produce_rate.map(rounded);
        measured.consume_rate = commits.rate(at, window).map(rounded);
        measured.drain_ms = drain_ms(backlog.lag(), measured.produce_rate, measured.consume_rate);
        measured.age_ms = match arrivals.of(certain_backlog.oldest) {
            Some(arrival) => commits.age(at, sample, certain_backlog.oldest, arrival, window),
            None => (!is_start_unknown).then_some(0),
        };

        // A log whose start has moved (`trimmed`) is taken to be at its size limit.
        let start_if_full = sample.start.filter(|_| self.topic.size_limited && arrivals.trimmed);
        let retention =
            self.retention(certain_backlog, measured.age_ms, start_if_full.zip(produce_rate));
        measured.retention_ms = retention.map(|(left, _)| left as u64);
        if let Some(due) = due {
            measured.age_ms = measured.age_ms.map(|age| age.min((at - due).max(0) as u64));
        }
        let margin = self.settings.retention_margin.millis();

        // Growth and the risk that retention deletes unread records take a window to measure again
        // after a gap. Until then the earlier problem still counts.
        let has_retention_limit = self.topic.retention_ms.is_some() || self.topic.size_limited;
        history.before_gap.take_if(|earlier| match earlier.0 {
            _ if certain_backlog.ready == 0 => true,
            Problem::PauseAtRisk { committed } if committed != sample.committed => true,
            Problem::PauseAtRisk { .. } if has_retention_limit && retention.is_none() => false,
            _ => at - earlier.1 >= window,
        });
        let before_gap = history.before_gap.as_ref().map(|earlier| earlier.0.finding());

        // Commit times drift against sample times, so the lag seen after a commit varies by about
        // one interval's input. A rise counts only above 1.5 times that, plus two records.
        let noise = 2.0 + produce_rate.unwrap_or(0.0) * 1.5 * interval as f64 / 1_000.0;
        // A wait that a throttle has caused still counts as such for a window after the throttle.
        let is_throttled = match self.throttle_delay {
            Some(delay) => {
                let is_explained = commits.waited(at).is_none_or(|waited| waited < window + delay);
                history.throttled_at = is_explained.then_some(at);
                is_explained
            }
            None => history.throttled_at.is_some_and(|then| at - then < window),
        };
        if self.paused_by_application {
            history.application_paused_at = Some(at);
        }
        let is_paused = self.paused || self.paused_by_application;
        if let (true, Some(Problem::Stalled(wait))) = (is_paused, history.problem) {
            history.paused_stall = Some(Box::new(wait));
        }
        history.paused_stall.take_if(|it| it.committed != sample.committed || backlog.lag() == 0);
        let commits = &history.commits;
        let finding = judge(&Facts {
            window,
            stall_after: self.stall_after(sample, history),
            paused: self.paused,
            since_application_pause: history.application_paused_at.map(|then| at - then),
            at_risk: backlog.lost > 0
                || before_gap == Some(Finding::PauseAtRisk)
                || retention.is_some_and(|(left, period)| left <= margin.min(period / 2)),
            rewound: commits.rewound(at, window),
            consumers: if sample.unassigned { Consumers::Elsewhere } else { self.consumers },
            waited: commits.waited(at),
            growing: before_gap == Some(Finding::Growing)
                || commits.growth(at, window).is_some_and(|rise| rise as f64 > noise),
            has_kept_up: commits.has_kept_up,
            is_start_unknown,
            is_throttled,
        });
        history.problem = history.problem_of(finding, sample.committed);
        measured.status = finding.status();
        (finding, measured)
    }

    /// Returns how long records may wait before they are stalled. Unless the user has set the window,
    /// that depends on the group's rhythm.
    fn stall_after(&self, sample: &PartitionSample, history: &PartitionHistory) -> Millis {
        let (at, window) = (self.at, self.settings.window_ms());
        let since = history.commits.waiting_since.filter(|_| self.settings.window.is_none());
        let Some(since) = since else { return window };
        // Only a commit ends a stall, even if the rhythm by which it was found is forgotten.
        let is_stalled = matches!(history.problem, Some(Problem::Stalled(it)) if it.since == since);
        // Until the oldest record has been read, it may be a transaction marker or in a backoff.
        let has_broken_off = sample.next.is_some()
            && self.consumers == Consumers::Members
            && !self.may_fail_over
            && history.commits.is_active(at, window)
            && self.rhythm.has_broken_off(since, at);
        if is_stalled || has_broken_off { 0 } else { window + self.rhythm.grace(at, window) }
    }

    /// Returns the part of the backlog that the group certainly has to consume. A member with no
    /// commit may have started at the end of the log, so only later records count.
    fn certain_backlog(
        &self,
        sample: &PartitionSample,
        backlog: Backlog,
        history: &mut PartitionHistory,
    ) -> Backlog {
        let may_have_members = matches!(self.consumers, Consumers::Members | Consumers::Hidden);
        let is_uncommitted = sample.committed.is_none() && may_have_members;
        let end = history.end_at_join.map_or(backlog.end, |end| end.min(backlog.end));
        history.end_at_join = is_uncommitted.then_some(end);
        if is_uncommitted && !sample.unassigned { backlog.starting_at(end) } else { backlog }
    }

    /// Adds the sample to the history. The history is reset after a gap in the samples, when a
    /// pause begins or ends, and when members return.
    fn record(
        &self,
        sample: &PartitionSample,
        certain_backlog: Backlog,
        history: &mut PartitionHistory,
    ) {
        let fresh = 0..=self.settings.fresh_ms();
        let is_after_gap = history.seen_at.is_none_or(|seen| !fresh.contains(&(self.at - seen)));
        if self.members_returned || history.paused != self.paused {
            history.commits.reset();
            history.before_gap = None;
        } else if is_after_gap {
            // While Weir could not reach the broker, the consumer may not have reached it either. A
            // gap therefore never starts a problem, but a wait that already was one continues.
            history.commits.reset();
            history.before_gap = history.problem.map(|problem| Box::new((problem, self.at)));
            let wait = history.problem.and_then(Problem::wait);
            let unchanged = wait.filter(|wait| wait.committed == sample.committed);
            history.commits.waiting_since = unchanged.map(|wait| wait.since);
        }
        (history.paused, history.seen_at) = (self.paused, Some(self.at));
        history.commits.observe(
            self.at,
            sample.committed,
            certain_backlog,
            self.settings.window_ms(),
        );
        if is_after_gap {
            // A commit from some time within the gap does not show that the consumer works now.
            history.commits.has_kept_up = certain_backlog.ready == 0;
        }
    }

    /// Returns the time until the oldest waiting record is deleted, and the retention period.
    /// `full` has the log start and the input rate if the log is at its size limit.
    fn retention(
        &self,
        backlog: Backlog,
        age: Option<u64>,
        full: Option<(i64, f64)>,
    ) -> Option<(Millis, Millis)> {
        let by_time = self.topic.retention_ms.zip(age);
        let by_time = by_time.map(|(period, age)| ((period - age as Millis).max(0), period));
        let by_size = full.filter(|(_, rate)| *rate > 0.0).map(|(start, rate)| {
            let until = |offset: i64| ((offset - start).max(0) as f64 * 1_000.0 / rate) as Millis;
            (until(backlog.oldest), until(backlog.end))
        });
        by_time.into_iter().chain(by_size).min().filter(|_| backlog.lag() > 0)
    }
}

/// Returns a partition that has a status and no measurements.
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
