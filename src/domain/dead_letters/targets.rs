//! The circuit breaker, the rate limit and the concurrency limit of each *target*: a system that
//! dead letters failed to reach, and that their retries call.

use std::collections::{BTreeMap, BTreeSet};

use super::letter::Key;
use super::store::LetterStore;
use crate::domain::delivery::{Breaker, CallResult, LetterSettings, RateLimiter};
use crate::events::Millis;

/// The failures in a row that open a target's breaker.
const BREAKER_THRESHOLD: u32 = 5;
/// The longest wait between two probes of a target whose breaker is open.
const MAX_PROBE_WAIT: Millis = 16_000;
/// No further attempt starts for a target while its running attempts carry this many KiB. That
/// bounds what large letters put into Redis, into a dispatcher and into a client at one time.
const MAX_RUNNING_KIB: usize = 16 * 1024;

#[derive(Default)]
struct TargetState {
    breaker: Breaker,
    limiter: RateLimiter,
    running: u32,
    running_kib: usize,
}

/// The state of every target. It is not stored, so a new owner of the shard starts with closed
/// breakers.
pub struct Targets {
    /// The number of letter shards, which share each target's limits evenly.
    letter_shards: u32,
    by_name: BTreeMap<String, TargetState>,
}

impl Targets {
    pub fn new(letter_shards: u32) -> Self {
        Self { letter_shards, by_name: BTreeMap::new() }
    }

    fn entry(&mut self, target: &str) -> &mut TargetState {
        self.by_name.entry(target.to_owned()).or_default()
    }

    pub fn is_breaker_open(&self, target: &str) -> bool {
        self.by_name.get(target).is_some_and(|state| state.breaker.is_open())
    }

    pub fn close_breaker(&mut self, target: &str) {
        if let Some(state) = self.by_name.get_mut(target) {
            state.breaker.record_success();
        }
    }

    /// Gives a failed call to the breaker. An error such as 404 shows that the target is up.
    pub fn record_failure(&mut self, target: &str, key: Key, result: &CallResult, now: Millis) {
        let breaker = &mut self.entry(target).breaker;
        if result.is_outage() {
            breaker.record_failure(key, BREAKER_THRESHOLD, now, now);
        } else {
            breaker.record_success();
        }
    }

    /// Recounts the running attempts of every target.
    pub fn count_running(&mut self, store: &LetterStore) {
        for state in self.by_name.values_mut() {
            (state.running, state.running_kib) = (0, 0);
        }
        for (id, backlog) in store.schedule().backlogs() {
            let (state, (running, kib)) = (self.entry(id.target_name()), backlog.in_flight());
            state.running += running;
            state.running_kib += kib;
        }
    }

    /// Returns whether the target's running attempts leave room for another.
    pub fn has_room(&self, target: &str, settings: &LetterSettings) -> bool {
        let limit = settings.concurrency_of(target).div_ceil(self.letter_shards);
        let state = self.by_name.get(target);
        state.is_some_and(|state| state.running < limit && state.running_kib < MAX_RUNNING_KIB)
    }

    /// Returns this shard's share of the target's attempts per second.
    pub fn rate(&self, target: &str, settings: &LetterSettings) -> f64 {
        f64::from(settings.rate_of(target)) / f64::from(self.letter_shards)
    }

    /// Returns when the rate limit allows the next attempt.
    pub fn next_start(&self, target: &str) -> Option<Millis> {
        self.by_name.get(target).map(|state| state.limiter.next_start())
    }

    /// Returns when the open breaker allows the next probe.
    pub fn next_probe(&self, target: &str) -> Option<Millis> {
        self.by_name.get(target)?.breaker.next_probe()
    }

    pub fn restart_ramp(&mut self, target: &str, now: Millis) {
        self.entry(target).limiter.restart(now);
    }

    pub fn record_start(&mut self, target: &str, kib: u16, settings: &LetterSettings, now: Millis) {
        let rate = self.rate(target, settings);
        if let Some(state) = self.by_name.get_mut(target) {
            state.limiter.record_start(rate, settings.ramp, now);
            state.running += 1;
            state.running_kib += usize::from(kib);
        }
    }

    pub fn record_probe(&mut self, target: &str, timeout: Millis, now: Millis) {
        self.entry(target).breaker.start_probe(timeout, MAX_PROBE_WAIT, now);
    }

    /// Forgets the targets that no stored letter has.
    pub fn drop_unused(&mut self, store: &LetterStore) {
        let used: BTreeSet<_> = store.kinds().map(|(kind, _)| kind.target_name()).collect();
        self.by_name.retain(|name, _| used.contains(name.as_str()));
    }
}
