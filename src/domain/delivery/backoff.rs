//! How long to wait before an attempt.

use crate::events::{Millis, Span};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub first: Span,
    pub cap: Span,
    /// The most that is added to a wait, as a share of it.
    pub jitter: f64,
}

impl Backoff {
    /// The wait after `failures` earlier attempts, and at least `asked`. It doubles each time.
    ///
    /// Jitter only adds, so no wait is under `first`. It is kept at the cap and above `asked`, where
    /// waits would otherwise fall into step.
    pub fn wait(self, failures: u32, asked: Option<u64>, seed: u64) -> Millis {
        let (first, cap) = (self.first.millis() as f64, self.cap.max(self.first).millis() as f64);
        let extra = self.jitter * fraction(seed.wrapping_add(failures.into()));
        let base = (first * 2_f64.powi(failures.min(60) as i32)).min(cap / (1.0 + self.jitter));
        let own = (base.max(first) * (1.0 + extra)).min(cap);
        // A year keeps every sum of times in range, and is past any deadline that makes sense.
        let asked = (asked.unwrap_or(0) as f64).min(31_536_000_000.0);
        own.max(asked * (1.0 + extra / 5.0)).round() as Millis
    }
}

/// Spread evenly over [0, 1), by SplitMix64.
fn fraction(seed: u64) -> f64 {
    let seed = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (seed ^ (seed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((mixed ^ (mixed >> 31)) >> 11) as f64 / (1_u64 << 53) as f64
}
