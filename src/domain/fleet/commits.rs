//! Whether a queue's consumer group has stopped committing, which is the evidence for a pause.
//!
//! All of it is soft state. After a restore nothing is confirmed until the group was watched again.

use std::collections::VecDeque;

use super::evidence::Scope;
use super::service::Service;
use crate::domain::lag::Lag;
use crate::domain::settings::Settings;
use crate::events::{Control, GroupLag, Millis};

/// How long a group of unknown pace must stand still. Kafka's consumers commit every 5 s by default.
const UNKNOWN_PACE: Millis = 6_000;
/// How long Weir waits for a group's first readable sample before it goes by the instances' word.
const FIRST_SAMPLE_TIMEOUT: Millis = 5_000;
/// A group's pace is the longest of this many gaps between its commits.
const MAX_GAPS: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CommitActivity {
    /// The group has not been watched for long enough to say.
    #[default]
    Undecided,
    /// The group has committed so lately that its next commit may still be due.
    Moving,
    Still,
    /// Weir cannot read the group's commits, or reads them too seldom to check a command.
    Unreadable,
}

/// The recent commits of one queue.
#[derive(Debug, Default)]
pub struct CommitWatch {
    pub activity: CommitActivity,
    /// Whether commits went on after the queue's instances had said that it was at rest.
    pub ignores_pause: bool,
    started_at: Millis,
    last: Option<Sample>,
    /// The time of the first sample that showed the present offsets.
    still_since: Millis,
    has_moved: bool,
    gaps: VecDeque<Millis>,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    at: Millis,
    /// The number of partitions that have a commit, and the sum of their offsets.
    commits: usize,
    sum: i128,
    is_partial: bool,
    has_backlog: bool,
}

impl Sample {
    /// Gives `None` if nothing could be read of the topics.
    fn of(group: &GroupLag, topics: &[String]) -> Option<Self> {
        let partitions = group.partitions.iter();
        let own = partitions.filter(|it| topics.is_empty() || topics.contains(&it.topic));
        let offsets = own.clone().filter_map(|it| it.committed);
        let sample = Self {
            at: group.at,
            commits: offsets.clone().count(),
            sum: offsets.map(i128::from).sum(),
            is_partial: group.partial,
            has_backlog: own.clone().any(|it| it.lag > Some(0)),
        };
        (sample.commits > 0 || !sample.is_partial).then_some(sample)
    }
}

impl CommitWatch {
    fn observe(&mut self, sample: Sample, settings: &Settings) {
        let window = settings.lag.window_ms();
        match self.last.replace(sample) {
            None => self.still_since = sample.at,
            // The commit of a partition that could not be read before is not a new commit.
            Some(last) if last.is_partial && last.commits != sample.commits => {}
            Some(last) if sample.sum > last.sum => {
                let gap = sample.at - std::mem::replace(&mut self.still_since, sample.at);
                if std::mem::replace(&mut self.has_moved, true) && gap <= window {
                    self.gaps.push_front(gap);
                    self.gaps.truncate(MAX_GAPS);
                }
            }
            Some(_) => {}
        }
        let needed = match self.gaps.iter().max() {
            Some(pace) => pace * 3 / 2,
            None if self.has_moved || sample.has_backlog => UNKNOWN_PACE,
            None => 0,
        };
        let longest = window.min(settings.fleet.apply_within.millis() / 3);
        // A group that has consumed through its pause has to stand still for a whole window.
        let needed = if self.ignores_pause { window } else { needed.min(longest).max(1) };
        self.activity = if sample.at - self.still_since >= needed {
            CommitActivity::Still
        } else if self.has_moved {
            CommitActivity::Moving
        } else {
            CommitActivity::Undecided
        };
    }

    fn update(
        &mut self,
        group: Option<&GroupLag>,
        topics: &[String],
        settings: &Settings,
        now: Millis,
    ) {
        let interval = settings.lag.interval.millis();
        if interval * 4 > settings.fleet.apply_within.millis() {
            self.activity = CommitActivity::Unreadable;
            return;
        }
        let last_at = self.last.map(|last| last.at);
        let newer = group.filter(|group| Some(group.at) > last_at);
        if let Some(sample) = newer.and_then(|group| Sample::of(group, topics)) {
            return self.observe(sample, settings);
        }
        // A group that was committing when it was last read does not pass for stopped.
        let was_committing =
            self.ignores_pause || (self.activity == CommitActivity::Moving && group.is_some());
        let unread_for = now - last_at.unwrap_or(0).max(self.started_at);
        if unread_for > FIRST_SAMPLE_TIMEOUT + 2 * interval && !was_committing {
            self.activity = CommitActivity::Unreadable;
        }
    }
}

impl Service {
    /// That a queue stood still while it was stopped is no evidence for the next pause.
    pub fn restart_commit_watches(&mut self, before: &Control, after: &Control, now: Millis) {
        for (queue, watch) in &mut self.commits {
            if Scope::ALL.stops(before, queue) && !Scope::ALL.stops(after, queue) {
                (watch.still_since, watch.has_moved) = (now, false);
                if watch.activity != CommitActivity::Unreadable {
                    watch.activity = CommitActivity::Undecided;
                }
            }
        }
    }

    /// Takes in the latest sample of each queue's group.
    pub fn watch_commits(&mut self, lag: &Lag, settings: &Settings, now: Millis) {
        let queues = &self.record.queues;
        self.commits.retain(|name, _| queues.contains_key(name));
        for (name, queue) in queues {
            let Some(group) = &queue.group else { continue };
            let new = || CommitWatch { started_at: now, ..CommitWatch::default() };
            let watch = self.commits.entry(name.clone()).or_insert_with(new);
            let is_stopped =
                self.record.control.as_ref().is_some_and(|it| Scope::ALL.stops(it, name));
            watch.ignores_pause =
                is_stopped && lag.queue(group, &queue.topics).is_some_and(|it| it.ignores_pause);
            watch.update(lag.group(group).map(|it| &**it), &queue.topics, settings, now);
        }
    }
}
