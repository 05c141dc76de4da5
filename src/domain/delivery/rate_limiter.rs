//! Limits how many retries of dead letters start per second. After an outage the rate *ramps* up
//! from nearly nothing, so that a backlog does not overwhelm a target that has just recovered.

use crate::events::{Millis, Span};

/// The limiter saves up at most this many milliseconds' worth of starts, which may then come at
/// once. The caller does not ask every millisecond, and would otherwise fall short of the rate.
const BURST_MS: f64 = 100.0;
/// The share of the full rate at which a ramp begins.
const RAMP_START_SHARE: f64 = 0.01;

#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimiter {
    /// The time in milliseconds. It has a fraction, since a rate may exceed 1,000 a second.
    next_start: f64,
    ramp_since: Option<Millis>,
}

impl RateLimiter {
    /// Returns the earliest time for another start.
    pub fn next_start(self) -> Millis {
        self.next_start.ceil() as Millis
    }

    /// Begins a ramp, and drops any burst that was saved up.
    pub fn restart(&mut self, now: Millis) {
        *self = Self { next_start: self.next_start.max(now as f64), ramp_since: Some(now) };
    }

    /// Stretches or shortens the wait for the next start to fit a new rate.
    pub fn change_rate(&mut self, old: f64, new: f64, now: Millis) {
        let wait = (self.next_start - now as f64).max(0.0);
        self.next_start += wait * (old / new - 1.0);
    }

    /// Counts one start. During a ramp, the rate grows by the same factor each second, and reaches
    /// `per_second` after `ramp`.
    pub fn record_start(&mut self, per_second: f64, ramp: Span, now: Millis) {
        let ramp = ramp.millis();
        self.ramp_since.take_if(|since| now - *since >= ramp);
        let ramp_share_left =
            self.ramp_since.map_or(0.0, |since| 1.0 - (now - since) as f64 / ramp as f64);
        // A ramp never takes the rate below one start a second.
        let rate = (per_second * RAMP_START_SHARE.powf(ramp_share_left)).max(per_second.min(1.0));
        self.next_start = self.next_start.max(now as f64 - BURST_MS) + 1_000.0 / rate;
    }
}
