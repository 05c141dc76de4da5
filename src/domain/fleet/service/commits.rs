//! Tracks whether each queue's consumer group has stopped committing, which confirms a pause.
//!
//! Nothing here is stored. The commits are seen in *samples* of the groups' offsets. After a
//! takeover by another node, no pause is confirmed until its group has been watched.

use std::collections::{BTreeMap, VecDeque};

use super::control_change::ControlChange;
use super::desired::{DesiredState, is_stopped};
use super::metadata::{Metadata, Queue};
use crate::domain::lag::Lag;
use crate::domain::settings::Settings;
use crate::events::{GroupLag, GroupType, Millis, QueueName};

/// How long a group must go without a commit to count as stopped, while its commit interval is
/// unknown. Kafka's default is 5 s.
const DEFAULT_QUIET_PERIOD: Millis = 6_000;
/// How long Weir waits for a readable sample before it relies on the instances' reports alone.
const SAMPLE_TIMEOUT: Millis = 5_000;
/// A group's commit interval is taken to be the longest of this many recent gaps between commits.
const MAX_GAPS: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CommitActivity {
    /// The group has not been watched for long enough to say.
    #[default]
    Undecided,
    /// The group has committed so recently that its next commit may still be due.
    Committing,
    /// The group has not committed for long enough to count as stopped.
    Quiet,
    /// Weir cannot read the group's commits, or reads them too seldom to check a command.
    Unreadable,
}

#[derive(Debug, Default)]
pub struct Commits {
    by_queue: BTreeMap<QueueName, CommitTracker>,
}

impl Commits {
    pub fn activity(&self, queue: &QueueName) -> CommitActivity {
        self.by_queue.get(queue).map_or(CommitActivity::Undecided, |tracker| tracker.activity)
    }

    /// Returns whether the group has committed so long after its queue was told to stop that work
    /// in progress does not explain it.
    pub fn has_late_commit(&self, queue: &QueueName) -> bool {
        (self.by_queue.get(queue)).is_some_and(|it| it.ignores_pause || it.has_late_commit)
    }

    /// Returns whether the queue's group had members in its latest sample.
    pub fn has_members(&self, queue: &QueueName) -> bool {
        self.by_queue.get(queue).is_some_and(|tracker| tracker.has_members)
    }

    /// Returns whether the queue's group may have members that Weir cannot see, as a Streams group
    /// does, and its lag does not show that they have stopped.
    pub fn may_have_hidden_members(&self, queue: &QueueName) -> bool {
        self.by_queue.get(queue).is_some_and(|tracker| tracker.may_have_hidden_members)
    }

    /// Returns the queues whose groups commit although their instances have reported a stop.
    pub fn ignoring_pause(&self) -> impl Iterator<Item = &QueueName> {
        (self.by_queue.iter())
            .filter(|(_, tracker)| {
                tracker.ignores_pause && tracker.activity == CommitActivity::Committing
            })
            .map(|(queue, _)| queue)
    }

    /// Starts afresh for each queue that may run again. That a queue was quiet during one pause is
    /// no evidence for the next.
    pub fn reset_resumed(&mut self, change: &ControlChange, now: Millis) {
        for (queue, tracker) in &mut self.by_queue {
            if is_stopped(&change.before, queue) && !is_stopped(&change.after, queue) {
                (tracker.quiet_since, tracker.has_committed) = (now, false);
                (tracker.stopped_at, tracker.has_late_commit) = (None, false);
                if tracker.activity != CommitActivity::Unreadable {
                    tracker.activity = CommitActivity::Undecided;
                }
            }
        }
    }

    /// Reads the latest lag sample of each queue's group.
    pub fn update(
        &mut self,
        metadata: &Metadata,
        desired: &DesiredState,
        lag: &Lag,
        settings: &Settings,
        now: Millis,
    ) {
        self.by_queue.retain(|name, _| metadata.queues().contains_key(name));
        for (name, queue) in metadata.queues() {
            let Some(group) = &queue.group else { continue };
            let new = || CommitTracker { started_at: now, ..CommitTracker::default() };
            let tracker = self.by_queue.entry(name.clone()).or_insert_with(new);
            tracker.ignores_pause =
                desired.stops(name) && queue.lag(lag).is_some_and(|lag| lag.ignores_pause);
            let group = lag.group(group);
            tracker.has_members = group.is_some_and(|group| group.members > Some(0));
            tracker.may_have_hidden_members =
                group.and_then(|group| group.group_type).is_some_and(GroupType::hides_members)
                    && !queue.lag(lag).is_some_and(|lag| lag.is_paused);
            tracker.update(group.map(AsRef::as_ref), queue, settings, now);
            tracker.stopped_at = desired.stops(name).then(|| tracker.stopped_at.unwrap_or(now));
            let grace = DEFAULT_QUIET_PERIOD.min(settings.fleet.apply_within.millis() / 3);
            tracker.has_late_commit =
                tracker.stopped_at.is_some_and(|at| tracker.quiet_since >= at + grace);
        }
    }
}

/// The recent commits of one queue.
#[derive(Debug, Default)]
struct CommitTracker {
    activity: CommitActivity,
    /// Whether commits went on after the instances had reported the queue as stopped.
    ignores_pause: bool,
    /// When the queue was first seen to be paused or at 0 consumers, while it is.
    stopped_at: Option<Millis>,
    has_late_commit: bool,
    has_members: bool,
    may_have_hidden_members: bool,
    started_at: Millis,
    last: Option<Sample>,
    /// The time of the first sample that showed the present offsets.
    quiet_since: Millis,
    /// Whether a commit has been seen since tracking began, or since the queue last resumed.
    has_committed: bool,
    /// The recent times between two commits, the newest first.
    gaps: VecDeque<Millis>,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    at: Millis,
    committed_partitions: usize,
    offset_sum: i128,
    /// Whether some partitions could not be read.
    is_partial: bool,
    has_backlog: bool,
}

impl Sample {
    /// Returns `None` if nothing could be read of the queue's topics.
    fn new(group: &GroupLag, queue: &Queue) -> Option<Self> {
        let partitions =
            group.partitions.iter().filter(|partition| queue.consumes(&partition.topic));
        let offsets = partitions.clone().filter_map(|partition| partition.committed);
        let sample = Self {
            at: group.at,
            committed_partitions: offsets.clone().count(),
            offset_sum: offsets.map(i128::from).sum(),
            is_partial: group.partial,
            has_backlog: partitions.clone().any(|partition| partition.lag > Some(0)),
        };
        (sample.committed_partitions > 0 || !sample.is_partial).then_some(sample)
    }
}

impl CommitTracker {
    fn update(
        &mut self,
        group: Option<&GroupLag>,
        queue: &Queue,
        settings: &Settings,
        now: Millis,
    ) {
        let interval = settings.lag.interval.millis();
        // Fewer than four samples are too few to check a command, which is overdue after
        // `apply_within`.
        if interval * 4 > settings.fleet.apply_within.millis() {
            self.activity = CommitActivity::Unreadable;
            return;
        }
        let last_at = self.last.map(|last| last.at);
        let newer = group.filter(|group| Some(group.at) > last_at);
        if let Some(sample) = newer.and_then(|group| Sample::new(group, queue)) {
            return self.add_sample(sample, settings);
        }
        // A group that was committing when it was last read must not pass for stopped.
        let was_committing =
            self.ignores_pause || (self.activity == CommitActivity::Committing && group.is_some());
        let unread_for = now - last_at.unwrap_or(0).max(self.started_at);
        if unread_for > SAMPLE_TIMEOUT + 2 * interval && !was_committing {
            self.activity = CommitActivity::Unreadable;
        }
    }

    fn add_sample(&mut self, sample: Sample, settings: &Settings) {
        // `lag.window`, over which a group's status is judged, should exceed any commit interval.
        let window = settings.lag.window_ms();
        match self.last.replace(sample) {
            None => self.quiet_since = sample.at,
            // The offset of a partition that could not be read before is not a new commit.
            Some(last)
                if last.is_partial && last.committed_partitions != sample.committed_partitions => {}
            Some(last) if sample.offset_sum > last.offset_sum => {
                let gap = sample.at - std::mem::replace(&mut self.quiet_since, sample.at);
                if std::mem::replace(&mut self.has_committed, true) && gap <= window {
                    self.gaps.push_front(gap);
                    self.gaps.truncate(MAX_GAPS);
                }
            }
            Some(_) => {}
        }
        // A group counts as quiet after one and a half commit intervals. A group with no backlog
        // and no commit so far only has to show the same offsets in a second sample.
        let quiet_period = match self.gaps.iter().max() {
            Some(commit_interval) => commit_interval * 3 / 2,
            None if self.has_committed || sample.has_backlog => DEFAULT_QUIET_PERIOD,
            None => 0,
        };
        // The wait is capped, so that a pause can be confirmed well before it is overdue.
        let longest = window.min(settings.fleet.apply_within.millis() / 3);
        // A group that has consumed through its pause has to be quiet for a whole `lag.window`.
        let quiet_period =
            if self.ignores_pause { window } else { quiet_period.min(longest).max(1) };
        self.activity = if sample.at - self.quiet_since >= quiet_period {
            CommitActivity::Quiet
        } else if self.has_committed {
            CommitActivity::Committing
        } else {
            CommitActivity::Undecided
        };
    }
}
