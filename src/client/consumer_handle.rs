//! A consumer thread's handle on its pool, which is all consumers of one queue on this instance.
//! The *reconciler*, which starts, pauses and stops consumers as Weir commands, keeps a [`Member`]
//! for the same thread.
//!
//! A consumer takes the reconciler's lock only to begin and to end a busy period, which is a run of
//! records without an idle poll. In between it reads atomic flags. A queue counts as paused
//! once the busy periods of all its consumers have ended. A throttled consumer also takes the lock
//! for each token.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::member::{Member, Signals};
use super::partitions::Partition;
use super::queue::QueueConfig;
use super::reconciler::Reconciler;

/// What the reconciler wants of a consumer. `Leave` means to leave the group and end the thread.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Instruction {
    Run,
    Pause,
    Leave,
}

pub(super) struct ConsumerHandle {
    pub reconciler: Arc<Reconciler>,
    /// The consumer's number within its pool, from 0.
    pub number: u32,
    /// The queue's index in the reconciler's `queue_configs`.
    queue: usize,
    /// The flags and the count of processed records, which are shared with the reconciler.
    signals: Arc<Signals>,
}

impl ConsumerHandle {
    pub fn new(
        reconciler: Arc<Reconciler>,
        queue: usize,
        number: u32,
        signals: Arc<Signals>,
    ) -> Self {
        Self { reconciler, number, queue, signals }
    }

    pub fn queue_config(&self) -> &QueueConfig {
        &self.reconciler.queue_configs[self.queue]
    }

    /// Ends the current busy period, and returns what the consumer should do. If the consumer has a
    /// record and may run, a new busy period begins.
    pub fn sync_with_pool(&self, has_record: bool) -> Instruction {
        self.reconciler.with_pool(self.queue, |pool| {
            let Some(member) = pool.members.get_mut(&self.number) else {
                return Instruction::Leave;
            };
            let instruction = match (member.leaving, pool.paused) {
                (true, _) => Instruction::Leave,
                (_, true) => Instruction::Pause,
                _ => Instruction::Run,
            };
            let now = Instant::now();
            pool.busy += member.busy_since.map(|since| now - since).unwrap_or_default();
            member.busy_since = (has_record && instruction == Instruction::Run).then_some(now);
            self.signals.halt.store(instruction != Instruction::Run, Release);
            instruction
        })
    }

    /// Returns whether the consumer must start no more handlers, because it is to pause or leave.
    pub fn must_halt(&self) -> bool {
        self.signals.halt.load(Acquire)
    }

    pub fn is_throttled(&self) -> bool {
        self.signals.throttled.load(Acquire)
    }

    /// Pays for one handler call if the queue is throttled. The error says how long to wait before
    /// asking again, and the consumer keeps its place in line.
    pub fn take_token(&self) -> Result<(), Duration> {
        self.reconciler.with_pool(self.queue, |pool| {
            match (&mut pool.bucket, pool.members.get_mut(&self.number)) {
                (Some(bucket), Some(member)) => bucket.take(&mut member.ticket, Instant::now()),
                _ => Ok(()),
            }
        })
    }

    /// Returns how many consumers the queue has on this instance.
    pub fn pool_size(&self) -> usize {
        self.reconciler.with_pool(self.queue, |pool| pool.members.len())
    }

    pub fn count_failed(&self) {
        self.reconciler.with_pool(self.queue, |pool| pool.failed += 1);
    }

    /// Returns whether it is time to commit offsets. The reconciler asks for that once a second.
    pub fn take_commit_request(&self) -> bool {
        self.signals.commit.load(Relaxed) && self.signals.commit.swap(false, Relaxed)
    }

    pub fn count_processed(&self) {
        // There is one writer, and a plain store is cheaper than an atomic addition.
        self.signals.processed.store(self.signals.processed.load(Relaxed) + 1, Relaxed);
    }

    pub fn set_subscribed(&self, subscribed: bool) {
        self.update(|member| member.subscribed = subscribed);
    }

    pub fn set_partitions(&self, partitions: Vec<Partition>) {
        self.update(|member| member.partitions = partitions);
    }

    fn update(&self, act: impl FnOnce(&mut Member)) {
        self.reconciler.with_members(self.queue, |pool| {
            pool.members.get_mut(&self.number).map(act);
        });
    }
}

impl Drop for ConsumerHandle {
    fn drop(&mut self) {
        self.reconciler.with_members(self.queue, |pool| {
            pool.processed += pool.members.remove(&self.number).map_or(0, |m| m.processed());
        });
    }
}
