//! The reconciler's side of one consumer thread. The thread's side is the `ConsumerHandle`.
//!
//! The reconciler is the part of the client that starts, pauses and stops consumers as Weir
//! demands.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::Thread;
use std::time::Instant;

use super::partitions::Partition;
use super::throttle::Ticket;

/// The flags and the counter that a consumer shares with the reconciler without a lock. They have a
/// cache line to themselves, because the consumer writes the counter for every record.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Signals {
    /// Whether the consumer must start no more handlers.
    pub halt: AtomicBool,
    /// Whether each handler call needs a token, because the queue is throttled.
    pub throttled: AtomicBool,
    /// Whether the consumer is asked to commit.
    pub commit: AtomicBool,
    /// The number of records whose handler has succeeded.
    pub processed: AtomicU64,
}

/// One consumer in a queue's pool.
pub(super) struct Member {
    thread: Thread,
    signals: Arc<Signals>,
    pub subscribed: bool,
    /// Whether the consumer has been told to leave its group.
    pub leaving: bool,
    /// When the consumer began its current run of records. It is `None` while no handler runs.
    pub busy_since: Option<Instant>,
    pub partitions: Vec<Partition>,
    /// The consumer's place in line for a token, while it waits for one.
    pub ticket: Option<Ticket>,
}

impl Member {
    pub fn new(thread: Thread, signals: Arc<Signals>) -> Self {
        Self {
            thread,
            signals,
            subscribed: false,
            leaving: false,
            busy_since: None,
            partitions: Vec::new(),
            ticket: None,
        }
    }

    /// Tells the consumer to run, pause or leave. An instruction to leave cannot be taken back.
    pub fn instruct(&mut self, paused: bool, leave: bool) {
        let newly_leaving = leave && !self.leaving;
        self.leaving |= leave;
        let halt = paused || self.leaving;
        if self.signals.halt.swap(halt, Release) != halt || newly_leaving {
            self.thread.unpark();
        }
    }

    pub fn set_throttled(&mut self, throttled: bool) {
        // A ticket that outlasted a pause would let every consumer start at once.
        self.ticket = self.ticket.filter(|_| throttled && !self.signals.halt.load(Relaxed));
        self.signals.throttled.store(throttled, Release);
    }

    pub fn request_commit(&self) {
        self.signals.commit.store(true, Relaxed);
        self.thread.unpark();
    }

    pub fn processed(&self) -> u64 {
        self.signals.processed.load(Relaxed)
    }
}
