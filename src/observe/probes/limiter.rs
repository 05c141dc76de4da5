//! Limits concurrent probes of instances, so that the instances that hang delay only each other.

use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::outcome::ProbeOutcome;

// Together the pools stay under the common limit of 1,024 open files.
pub const FAST_PERMITS: usize = 256;
pub const SLOW_PERMITS: usize = 128;
pub const HANGING_PERMITS: usize = 256;
/// No call keeps a fast permit for longer than this, whatever its timeout is.
const FAST_TIMEOUT: Duration = Duration::from_millis(250);

/// The pool in which a target waits for a permit. Its last call decides which.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pool {
    /// The target is new, or its last call ended within `FAST_TIMEOUT`.
    Fast,
    /// The last call took longer, and got a response.
    Slow,
    /// The last call took longer, and got no response.
    Hanging,
}

pub struct ConcurrencyLimiter {
    fast: Semaphore,
    slow: Semaphore,
    hanging: Semaphore,
}

impl ConcurrencyLimiter {
    pub fn new() -> Self {
        Self {
            fast: Semaphore::new(FAST_PERMITS),
            slow: Semaphore::new(SLOW_PERMITS),
            hanging: Semaphore::new(HANGING_PERMITS),
        }
    }

    /// Makes the call once it has a permit, and sets `pool` for the next call.
    pub async fn run<F>(&self, pool: &mut Pool, call: impl Fn() -> F) -> ProbeOutcome
    where
        F: Future<Output = ProbeOutcome> + Unpin,
    {
        let fast = match pool {
            Pool::Fast => self.try_fast(&call).await,
            Pool::Slow | Pool::Hanging => None,
        };
        let (outcome, took) = match fast {
            Some(done) => done,
            None => {
                let permits = if *pool == Pool::Slow { &self.slow } else { &self.hanging };
                let _permit = permits.acquire().await;
                let start = Instant::now();
                (call().await, start.elapsed())
            }
        };
        *pool = match outcome.latency {
            _ if took < FAST_TIMEOUT => Pool::Fast,
            Some(_) => Pool::Slow,
            None => Pool::Hanging,
        };
        outcome
    }

    /// Makes the call with a fast permit. A call that takes too long continues with a permit of the
    /// hanging pool. If none is free, the call is abandoned without a result.
    async fn try_fast<F>(&self, call: impl Fn() -> F) -> Option<(ProbeOutcome, Duration)>
    where
        F: Future<Output = ProbeOutcome> + Unpin,
    {
        let fast_permit = self.fast.acquire().await;
        let (start, mut call) = (Instant::now(), call());
        if let Ok(outcome) = timeout(FAST_TIMEOUT, &mut call).await {
            return Some((outcome, start.elapsed()));
        }
        let _hanging_permit = self.hanging.try_acquire().ok()?;
        drop(fast_permit);
        Some((call.await, start.elapsed()))
    }
}
