//! Tells when the probes of a dependency take much longer than they usually do.

use crate::events::Millis;

/// A probe is slow if it takes this many times the usual latency, plus `SLACK_MS`.
const SLOW_FACTOR: f64 = 3.0;
const SLACK_MS: f64 = 100.0;
/// The usual latency moves by this share towards each result, so that a lasting change is soon usual.
const WEIGHT: f64 = 0.05;

#[derive(Default)]
pub struct ProbeLatency {
    usual_ms: Option<f64>,
    last_at: Millis,
    slow_in_a_row: u32,
}

impl ProbeLatency {
    /// Takes the latest probe, which may be the same as before. Returns whether it and the one
    /// before it were slow.
    pub fn observe(&mut self, at: Millis, latency_ms: f64) -> bool {
        if at > self.last_at {
            let usual = self.usual_ms.map_or(latency_ms, |usual| usual.min(latency_ms * 2.0));
            let is_slow = latency_ms > usual * SLOW_FACTOR + SLACK_MS;
            self.slow_in_a_row = if is_slow { self.slow_in_a_row + 1 } else { 0 };
            (self.usual_ms, self.last_at) = (Some(usual + (latency_ms - usual) * WEIGHT), at);
        }
        self.slow_in_a_row >= 2
    }
}
