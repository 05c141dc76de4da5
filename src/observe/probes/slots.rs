//! Bounds the calls to instances, in such a way that those that hang hold up only each other.

use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::outcome::Outcome;

// Together they stay under the common limit of 1,024 open files.
pub const QUICK_SLOTS: usize = 256;
pub const SLOW_SLOTS: usize = 128;
pub const SILENT_SLOTS: usize = 256;
/// No quick slot is held for longer, whatever the timeout.
const QUICK: Duration = Duration::from_millis(250);

/// Where a target queues, by how its last call went.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Quick,
    Slow,
    Silent,
}

pub struct Slots {
    quick: Semaphore,
    slow: Semaphore,
    silent: Semaphore,
}

impl Slots {
    pub fn new() -> Self {
        Self {
            quick: Semaphore::new(QUICK_SLOTS),
            slow: Semaphore::new(SLOW_SLOTS),
            silent: Semaphore::new(SILENT_SLOTS),
        }
    }

    /// Makes the call once it has a slot, and moves `lane` to where the next one belongs.
    pub async fn run<F>(&self, lane: &mut Lane, call: impl Fn() -> F) -> Outcome
    where
        F: Future<Output = Outcome> + Unpin,
    {
        let quick = match lane {
            Lane::Quick => self.try_quickly(&call).await,
            Lane::Slow | Lane::Silent => None,
        };
        let (outcome, took) = match quick {
            Some(done) => done,
            None => {
                let slots = if *lane == Lane::Slow { &self.slow } else { &self.silent };
                let _slot = slots.acquire().await;
                let start = Instant::now();
                (call().await, start.elapsed())
            }
        };
        *lane = match outcome.latency {
            _ if took < QUICK => Lane::Quick,
            Some(_) => Lane::Slow,
            None => Lane::Silent,
        };
        outcome
    }

    /// A call that outstays its quick slot goes on in a silent one. If none is free, it is given
    /// up, which says nothing about the target.
    async fn try_quickly<F>(&self, call: impl Fn() -> F) -> Option<(Outcome, Duration)>
    where
        F: Future<Output = Outcome> + Unpin,
    {
        let quick_slot = self.quick.acquire().await;
        let (start, mut call) = (Instant::now(), call());
        if let Ok(outcome) = timeout(QUICK, &mut call).await {
            return Some((outcome, start.elapsed()));
        }
        let _silent_slot = self.silent.try_acquire().ok()?;
        drop(quick_slot);
        Some((call.await, start.elapsed()))
    }
}
