//! Limits starts per second, and ramps up from nearly nothing after an outage.

use crate::events::{Millis, Span};

/// The starts of this many milliseconds may come at once, since the caller does not ask every
/// millisecond.
const BURST_MS: f64 = 100.0;
/// The share of the full rate at which a ramp begins.
const RAMP_START_SHARE: f64 = 0.01;

#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimiter {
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

    /// Counts one start. During a ramp, the rate grows by the same factor each second, and reaches
    /// `per_second` after `ramp`.
    pub fn record_start(&mut self, per_second: f64, ramp: Span, now: Millis) {
        let ramp = ramp.millis();
        self.ramp_since.take_if(|since| now - *since >= ramp);
        let left = self.ramp_since.map_or(0.0, |since| 1.0 - (now - since) as f64 / ramp as f64);
        let rate = (per_second * RAMP_START_SHARE.powf(left)).max(per_second.min(1.0));
        self.next_start = self.next_start.max(now as f64 - BURST_MS) + 1_000.0 / rate;
    }
}
