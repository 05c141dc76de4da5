//! A limit on starts per second, which rises again from nearly nothing after an outage.

use crate::events::{Millis, Span};

/// Starts may bunch up by this much, since the caller does not come back every millisecond.
const BURST: f64 = 100.0;
/// The share of the full rate at which a ramp begins.
const FIRST_SHARE: f64 = 0.01;

#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimiter {
    next: f64,
    ramp_since: Option<Millis>,
}

impl RateLimiter {
    /// The earliest time for another start.
    pub fn next(self) -> Millis {
        self.next.ceil() as Millis
    }

    pub fn restart(&mut self, now: Millis) {
        *self = Self { next: self.next.max(now as f64), ramp_since: Some(now) };
    }

    /// Counts a start. Over `ramp`, the rate grows by the same factor each second.
    pub fn take(&mut self, per_second: f64, ramp: Span, now: Millis) {
        let ramp = ramp.millis();
        self.ramp_since.take_if(|since| now - *since >= ramp);
        let left = self.ramp_since.map_or(0.0, |since| 1.0 - (now - since) as f64 / ramp as f64);
        let rate = (per_second * FIRST_SHARE.powf(left)).max(per_second.min(1.0));
        self.next = self.next.max(now as f64 - BURST) + 1_000.0 / rate;
    }
}
