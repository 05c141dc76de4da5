//! The dead letters that wait for an attempt or run one, indexed by time and grouped into backlogs.
//!
//! A backlog is the letters that depend on the same things: one service, target and queue, and one
//! way to make an attempt. They are held and released together.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::domain::dead_letters::hold::Hold;
use crate::domain::dead_letters::letter::{Key, Kind, Letter, State};
use crate::domain::dead_letters::policy::EffectivePolicy;
use crate::domain::delivery::{RateLimiter, RetryMode};
use crate::events::{DependencyName, Millis, QueueName, ServiceName, Span};

/// Every tick visits every backlog, so their number is bounded.
const MAX_BACKLOGS: usize = 5_000;

/// What the letters of one backlog have in common. The API shows a digest of this struct's JSON, so
/// the fields must keep their names and their order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct BacklogId {
    pub service: ServiceName,
    pub target: Option<DependencyName>,
    pub queue: Option<QueueName>,
    /// Whether an instance of the service makes the attempts.
    pub needs_instance: bool,
    /// Whether the attempts go through the work queue.
    pub is_dispatched: bool,
    /// How long after its arrival or replay a letter is parked. Because the backlog's letters share
    /// this, its oldest letters are the first to be overdue.
    pub deadline: Span,
}

impl BacklogId {
    pub fn new(kind: &Kind, policy: &EffectivePolicy) -> Self {
        Self {
            service: kind.service.clone(),
            target: kind.target.clone(),
            queue: kind.queue.clone(),
            needs_instance: policy.mode == RetryMode::Control,
            is_dispatched: policy.is_dispatched(),
            deadline: policy.deadline,
        }
    }

    /// Returns whether the attempts are commands on the service's own control topic.
    pub fn uses_service_topic(&self) -> bool {
        self.needs_instance && !self.is_dispatched
    }

    /// See [`Kind::target_name`].
    pub fn target_name(&self) -> &str {
        self.target.as_deref().unwrap_or(&self.service)
    }
}

#[derive(Default)]
pub struct Backlog {
    /// The waiting letters by their due time, except those behind a letter with the same order key.
    by_due_time: BTreeSet<(Millis, Key)>,
    /// All letters, by the time of their arrival or last replay.
    by_age: BTreeSet<(Millis, Key)>,
    running: u32,
    running_kib: usize,
    /// The scheduler, and not the store, keeps `limiter` and `hold` up to date.
    pub limiter: RateLimiter,
    pub hold: Option<Hold>,
}

impl Backlog {
    pub fn by_due_time(&self) -> &BTreeSet<(Millis, Key)> {
        &self.by_due_time
    }

    pub fn by_age(&self) -> &BTreeSet<(Millis, Key)> {
        &self.by_age
    }

    /// Returns the number of running attempts, and the size of their payloads in KiB.
    pub fn in_flight(&self) -> (u32, usize) {
        (self.running, self.running_kib)
    }
}

#[derive(Default)]
pub struct Schedule {
    backlogs: BTreeMap<BacklogId, Backlog>,
    /// The running letters of all backlogs, by the deadline of their attempt.
    running: BTreeSet<(Millis, Key)>,
}

impl Schedule {
    pub fn backlogs(&self) -> &BTreeMap<BacklogId, Backlog> {
        &self.backlogs
    }

    pub fn backlog_mut(&mut self, id: &BacklogId) -> Option<&mut Backlog> {
        self.backlogs.get_mut(id)
    }

    pub fn running(&self) -> &BTreeSet<(Millis, Key)> {
        &self.running
    }

    /// Returns whether a letter's backlog exists or may be created.
    pub fn has_room_for(&self, kind: &Kind, policy: &EffectivePolicy) -> bool {
        self.backlogs.len() < MAX_BACKLOGS
            || self.backlogs.contains_key(&BacklogId::new(kind, policy))
    }

    /// Adds a letter that waits or runs. A letter that `is_blocked` by its order key does not come
    /// due until it is [unblocked](Self::unblock).
    pub fn insert(&mut self, id: &BacklogId, key: Key, letter: &Letter, is_blocked: bool) {
        let backlog = self.backlogs.entry(id.clone()).or_default();
        backlog.by_age.insert((letter.round_at, key));
        match letter.state {
            State::Running(deadline) => {
                backlog.running += u32::from(self.running.insert((deadline, key)));
                backlog.running_kib += usize::from(letter.kib);
            }
            State::Waiting(due) if !is_blocked => {
                backlog.by_due_time.insert((due, key));
            }
            _ => {}
        }
    }

    pub fn unblock(&mut self, id: &BacklogId, key: Key, due: Millis) {
        if let Some(backlog) = self.backlogs.get_mut(id) {
            backlog.by_due_time.insert((due, key));
        }
    }

    pub fn remove(&mut self, id: &BacklogId, key: Key, letter: &Letter) {
        let (State::Waiting(at) | State::Running(at)) = letter.state else { return };
        let Some(backlog) = self.backlogs.get_mut(id) else { return };
        backlog.by_due_time.remove(&(at, key));
        backlog.by_age.remove(&(letter.round_at, key));
        if self.running.remove(&(at, key)) {
            backlog.running -= 1;
            backlog.running_kib -= usize::from(letter.kib);
        }
    }

    /// Empties the schedule, and returns the rate limiter of each backlog.
    pub fn clear(&mut self) -> Vec<(BacklogId, RateLimiter)> {
        let backlogs = std::mem::take(self).backlogs.into_iter();
        backlogs.map(|(id, backlog)| (id, backlog.limiter)).collect()
    }

    pub fn drop_empty(&mut self) {
        self.backlogs.retain(|_, backlog| !backlog.by_age.is_empty());
    }
}
