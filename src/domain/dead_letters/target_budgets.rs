//! Keeps the retries of dead letters within their share of a dependency's `max_rate`. The *fleet
//! shard*, which tracks all services, sets that share from the load that this file reports to it. A
//! letter's *target* is the dependency that its failed call went to.

use std::collections::BTreeMap;

use super::letter::Key;
use super::store::{BacklogId, LetterStore};
use crate::domain::delivery::{CallResult, RateLimiter, RetryLoad};
use crate::events::{DependencyName, Millis, Span};

/// A share of 0 counts as this rate.
const MIN_RATE: f64 = 0.001;
/// Letters are counted as due this long before they are, so that their share is there in time.
const LOOKAHEAD: Millis = 1_000;
/// The due letters of one service, target and queue are counted up to this number.
const MAX_COUNTED: usize = 10_000;

#[derive(Default)]
pub struct TargetBudgets(BTreeMap<DependencyName, Share>);

#[derive(Default)]
struct Share {
    /// The attempts per second, or `None` while the dependency has no limit.
    rate: Option<f64>,
    limiter: RateLimiter,
    load: RetryLoad,
}

impl TargetBudgets {
    pub fn set_rates(&mut self, rates: &BTreeMap<DependencyName, Option<f64>>, now: Millis) {
        self.0.retain(|target, _| rates.contains_key(target));
        for (target, rate) in rates {
            let share = self.0.entry(target.clone()).or_default();
            let rate = rate.map(|rate| rate.max(MIN_RATE));
            match (std::mem::replace(&mut share.rate, rate), rate) {
                (Some(old), Some(new)) => share.limiter.change_rate(old, new, now),
                // Even the first attempt has to wait for its turn.
                (None, Some(new)) => share.limiter.record_start(new, Span::from_secs(0), now),
                (_, None) => share.limiter = RateLimiter::default(),
            }
        }
    }

    /// Returns when the share of the backlog's target allows the next attempt.
    pub fn next_start(&self, id: &BacklogId) -> Millis {
        let share = id.target.as_ref().and_then(|target| self.0.get(target));
        share.map_or(0, |share| share.limiter.next_start())
    }

    pub fn record_start(&mut self, id: &BacklogId, now: Millis) {
        if let Some(Share { rate: Some(rate), limiter, .. }) = self.share(id.target.as_ref()) {
            limiter.record_start(*rate, Span::from_secs(0), now);
        }
    }

    pub fn record_result(&mut self, target: Option<&DependencyName>, result: &CallResult) {
        if let Some(Share { load, .. }) = self.share(target) {
            *if result.is_outage() { &mut load.failed } else { &mut load.answered } += 1;
        }
    }

    pub fn loads(&self, store: &LetterStore, now: Millis) -> BTreeMap<DependencyName, RetryLoad> {
        let mut loads = BTreeMap::from_iter(
            self.0.iter().map(|(name, share)| (name.clone(), RetryLoad { at: now, ..share.load })),
        );
        for (id, backlog) in store.schedule().backlogs() {
            if let Some(load) = id.target.as_ref().and_then(|target| loads.get_mut(target)) {
                // A backlog that is on hold may still probe its target with one letter.
                let most = if backlog.hold.is_some() { 1 } else { MAX_COUNTED };
                let due = backlog.by_due_time().range(..(now + LOOKAHEAD, Key::MAX));
                load.due += due.take(most).count() as u64;
            }
        }
        loads
    }

    fn share(&mut self, target: Option<&DependencyName>) -> Option<&mut Share> {
        self.0.get_mut(target?)
    }
}
