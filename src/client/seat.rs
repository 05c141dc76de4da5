//! One consumer's place in its pool, from both sides: the board holds the [`Member`], and the
//! consumer's thread the [`Seat`].
//!
//! A consumer takes the board's lock to begin and to end a burst of records. Within a burst it
//! only reads two flags, and a queue counts as paused once all of its bursts have ended.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, Thread};
use std::time::Instant;

use super::assignment::Partition;
use super::board::Board;
use super::consumer;
use super::queue::Plan;

/// Has a cache line to itself, because one thread writes it for every record.
#[derive(Default)]
#[repr(align(64))]
struct Signals {
    halt: AtomicBool,
    commit: AtomicBool,
    processed: AtomicU64,
}

pub(super) struct Member {
    thread: Thread,
    signals: Arc<Signals>,
    pub subscribed: bool,
    pub leaving: bool,
    pub busy_since: Option<Instant>,
    pub partitions: Vec<Partition>,
}

impl Member {
    /// Once told to leave, it leaves.
    pub fn direct(&mut self, paused: bool, leave: bool) {
        let newly_leaving = leave && !self.leaving;
        self.leaving |= leave;
        let halt = paused || self.leaving;
        if self.signals.halt.swap(halt, Release) != halt || newly_leaving {
            self.thread.unpark();
        }
    }

    pub fn ask_to_commit(&self) {
        self.signals.commit.store(true, Relaxed);
        self.thread.unpark();
    }

    pub fn processed(&self) -> u64 {
        self.signals.processed.load(Relaxed)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Run,
    Pause,
    Leave,
}

pub(super) struct Seat {
    pub board: Arc<Board>,
    pub number: u32,
    queue: usize,
    signals: Arc<Signals>,
}

impl Seat {
    /// Starts a consumer. The caller holds the board's lock until the member is in its pool.
    pub fn fill(board: &Arc<Board>, queue: usize, number: u32) -> io::Result<Member> {
        let signals = Arc::new(Signals::default());
        let parts = (board.clone(), signals.clone());
        // The seat is made on its thread: dropped by a failed spawn, it would want the lock.
        let thread = thread::Builder::new().name("weir-consumer".into()).spawn(move || {
            let (board, signals) = parts;
            consumer::run(&Arc::new(Self { board, number, queue, signals }));
        })?;
        Ok(Member {
            thread: thread.thread().clone(),
            signals,
            subscribed: false,
            leaving: false,
            busy_since: None,
            partitions: Vec::new(),
        })
    }

    pub fn plan(&self) -> &Plan {
        &self.board.plans[self.queue]
    }

    /// Ends the burst, if there is one. Begins another if there is `work` and it may run.
    pub fn check_in(&self, work: bool) -> Order {
        self.board.with_pool(self.queue, |pool| {
            let Some(member) = pool.members.get_mut(&self.number) else { return Order::Leave };
            let order = match (member.leaving, pool.paused) {
                (true, _) => Order::Leave,
                (_, true) => Order::Pause,
                _ => Order::Run,
            };
            let now = Instant::now();
            pool.busy += member.busy_since.map(|since| now - since).unwrap_or_default();
            member.busy_since = (work && order == Order::Run).then_some(now);
            self.signals.halt.store(order != Order::Run, Release);
            order
        })
    }

    pub fn must_halt(&self) -> bool {
        self.signals.halt.load(Acquire)
    }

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
        self.board.with_members(self.queue, |pool| {
            pool.members.get_mut(&self.number).map(act);
        });
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.board.with_members(self.queue, |pool| {
            pool.processed += pool.members.remove(&self.number).map_or(0, |m| m.processed());
        });
    }
}
