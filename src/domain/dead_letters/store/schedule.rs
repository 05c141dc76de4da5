//! The dead letters that wait for an attempt or run one, indexed by time and grouped into backlogs.
//!
//! A backlog is the letters that depend on the same things: one service, target and queue, and one
//! way to make an attempt. They are held and released together.
//!
//! Past a service's limit of backlogs, its letters wait in a *pooled* backlog, which stands for
//! all of its queues. If their target is new too, they share one with all such targets.
//!
//! A letter's `Key` is its offset on `weir.payloads`. Its *order key* is something else: a retry
//! policy can make the letters with the same `orderKey` wait for each other.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::quota::Quota;
use crate::domain::dead_letters::hold::Hold;
use crate::domain::dead_letters::letter::{Key, Kind, Letter, ReplayRoute, State};
use crate::domain::dead_letters::policy::EffectivePolicy;
use crate::domain::delivery::{LetterSettings, RateLimiter, RetryMode};
use crate::events::{DependencyName, Millis, QueueName, ServiceName, Span};

/// Each run of the scheduler visits every backlog, so their number is bounded for a service and in
/// total.
const MAX_SERVICE_BACKLOGS: u64 = 500;
const MAX_BACKLOGS: u64 = 5_000;

/// What the letters of one backlog have in common. The API shows a digest of this struct's JSON, so
/// the fields must keep their names and their order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct BacklogId {
    pub service: ServiceName,
    pub target: Option<DependencyName>,
    pub queue: Option<QueueName>,
    /// Whether an instance of the service makes the attempts.
    pub needs_instance: bool,
    /// Whether the attempts are queued in Redis for one of Weir's own workers.
    pub is_dispatched: bool,
    /// How long after its arrival or replay a letter is parked. Because the backlog's letters share
    /// this, its oldest letters are the first to be overdue.
    pub deadline: Span,
    /// Whether the letters may be of any queue, and also of any target if `target` is `None`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_pooled: bool,
    /// Whether the attempts need an instance that runs records through their queue's handler.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_consumer: bool,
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
            is_pooled: false,
            needs_consumer: kind.route == Some(ReplayRoute::Consumer),
        }
    }

    fn pooled(&self, target: Option<DependencyName>) -> Self {
        Self { target, queue: None, is_pooled: true, ..self.clone() }
    }

    /// Returns whether the letters may have a target, and so may be held by a circuit breaker.
    pub fn has_breaker(&self) -> bool {
        self.target.is_some() || self.is_pooled
    }

    /// Returns the target, unless it is the service's own handler, which no other service calls.
    pub fn shared_target(&self) -> Option<&DependencyName> {
        self.target.as_ref().filter(|name| name.as_str() != LetterSettings::HANDLER_TARGET)
    }

    /// Returns whether the attempts are retry commands, which the service's instances read from a
    /// topic of its own.
    pub fn uses_service_topic(&self) -> bool {
        self.needs_instance && !self.is_dispatched
    }

    /// Returns the name whose settings of rate and concurrency apply. Letters without a target go by
    /// the name of their service.
    pub fn target_name(&self) -> &str {
        self.target.as_deref().unwrap_or(&self.service)
    }
}

/// A number of running attempts, and the size of their payloads.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub attempts: u64,
    pub kib: u64,
}

#[derive(Default)]
pub struct Backlog {
    /// The waiting letters by their due time, except those behind a letter with the same order key.
    by_due_time: BTreeSet<(Millis, Key)>,
    /// All letters, by the time of their arrival or last replay, which is `round_at`.
    by_age: BTreeSet<(Millis, Key)>,
    running: Load,
    /// The scheduler, and not the store, keeps this field and those below it up to date.
    pub limiter: RateLimiter,
    pub hold: Option<Hold>,
    /// The number of attempts that the backlog has started.
    pub starts: u64,
    /// The number of the backlog's last attempt among those of all backlogs, or 0 before its first.
    pub last_start: u64,
    /// The place in `by_age` of the letter that last tested the target through an open circuit
    /// breaker.
    pub last_probe: Option<(Millis, Key)>,
    /// The letter that has been chosen for the next attempt, while its payload is being fetched.
    pub chosen: Option<Key>,
}

impl Backlog {
    pub fn by_due_time(&self) -> &BTreeSet<(Millis, Key)> {
        &self.by_due_time
    }

    pub fn by_age(&self) -> &BTreeSet<(Millis, Key)> {
        &self.by_age
    }

    pub fn in_flight(&self) -> Load {
        self.running
    }
}

#[derive(Default)]
pub struct Schedule {
    backlogs: BTreeMap<BacklogId, Backlog>,
    quota: Quota<MAX_SERVICE_BACKLOGS, MAX_BACKLOGS>,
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

    pub fn backlogs_mut(&mut self) -> impl Iterator<Item = (&BacklogId, &mut Backlog)> {
        self.backlogs.iter_mut()
    }

    pub fn running(&self) -> &BTreeSet<(Millis, Key)> {
        &self.running
    }

    /// Returns the backlog that has a letter: `own`, which its kind belongs to, or a pooled
    /// backlog. For a letter that neither waits nor runs, it returns `own`.
    pub fn locate(&self, own: BacklogId, key: Key, letter: &Letter) -> BacklogId {
        let has_letter = |id: &BacklogId| {
            self.backlogs.get(id).is_some_and(|it| it.by_age.contains(&(letter.round_at, key)))
        };
        if has_letter(&own) {
            return own;
        }
        let pooled = [own.pooled(own.target.clone()), own.pooled(None)];
        pooled.into_iter().find(has_letter).unwrap_or(own)
    }

    /// Returns the backlog for a letter whose kind belongs to `own`, which does not exist.
    fn place(&self, own: BacklogId, letter: &Letter, settings: &LetterSettings) -> BacklogId {
        // A target that is configured or has another backlog keeps its limits and its breaker.
        let is_known = |target: &DependencyName| {
            let first = BacklogId {
                queue: None,
                needs_instance: false,
                is_dispatched: false,
                deadline: Span::default(),
                needs_consumer: false,
                ..own.clone()
            };
            let next = self.backlogs.range(first..).next();
            settings.target.contains_key(target)
                || next.is_some_and(|(id, _)| id.service == own.service && id.target == own.target)
        };
        let pooled = own.pooled(own.target.clone().filter(is_known));
        // A letter stays in its pooled backlog when its attempt starts, so that the result counts
        // for that backlog's circuit breaker.
        let stays =
            matches!(letter.state, State::Running(_)) && self.backlogs.contains_key(&pooled);
        if !stays && self.quota.has_room_for(&own.service) { own } else { pooled }
    }

    /// Adds a letter that waits or runs, and whose kind belongs to the backlog `own`. A letter that
    /// `is_blocked` by its order key does not come due until it is [unblocked](Self::unblock).
    pub fn insert(
        &mut self,
        own: BacklogId,
        key: Key,
        letter: &Letter,
        is_blocked: bool,
        settings: &LetterSettings,
    ) {
        let id =
            if self.backlogs.contains_key(&own) { own } else { self.place(own, letter, settings) };
        let backlog = self.backlogs.entry(id).or_insert_with_key(|id| {
            self.quota.add(&id.service);
            Backlog::default()
        });
        backlog.by_age.insert((letter.round_at, key));
        match letter.state {
            State::Running(deadline) => {
                backlog.running.attempts += u64::from(self.running.insert((deadline, key)));
                backlog.running.kib += u64::from(letter.kib);
            }
            State::Waiting(due) if !is_blocked => {
                backlog.by_due_time.insert((due, key));
            }
            _ => {}
        }
    }

    pub fn unblock(&mut self, own: BacklogId, key: Key, letter: &Letter) {
        let State::Waiting(due) = letter.state else { return };
        let id = self.locate(own, key, letter);
        if let Some(backlog) = self.backlogs.get_mut(&id) {
            backlog.by_due_time.insert((due, key));
        }
    }

    pub fn remove(&mut self, own: BacklogId, key: Key, letter: &Letter) {
        let (State::Waiting(at) | State::Running(at)) = letter.state else { return };
        let id = self.locate(own, key, letter);
        let Some(backlog) = self.backlogs.get_mut(&id) else { return };
        backlog.by_due_time.remove(&(at, key));
        backlog.by_age.remove(&(letter.round_at, key));
        if self.running.remove(&(at, key)) {
            backlog.running.attempts -= 1;
            backlog.running.kib -= u64::from(letter.kib);
        }
    }

    /// Empties the schedule, and returns the rate limiter of each backlog.
    pub fn clear(&mut self) -> Vec<(BacklogId, RateLimiter)> {
        let backlogs = std::mem::take(self).backlogs.into_iter();
        backlogs.map(|(id, backlog)| (id, backlog.limiter)).collect()
    }

    pub fn drop_empty(&mut self) {
        for (id, _) in self.backlogs.extract_if(.., |_, backlog| backlog.by_age.is_empty()) {
            self.quota.remove(&id.service);
        }
    }
}
