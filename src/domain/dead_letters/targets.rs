//! The limits on the attempts of dead letters: the rate, the count and the bytes for each *target*,
//! which is a system that letters failed to reach, and the count and the bytes in the *work queue*,
//! from which Weir's own workers take attempts. A *backlog* is the waiting letters of one service,
//! target and queue.
//!
//! No service can take all the room for running attempts, because its attempts may hang.

use std::collections::BTreeMap;

use super::breakers::Breakers;
use super::store::{BacklogId, LetterStore, Load};
use super::target_budgets::TargetBudgets;
use crate::domain::delivery::{LetterSettings, RateLimiter};
use crate::domain::limits::Pool;
use crate::events::{DependencyName, Millis, ServiceName};

/// The payloads of one target's running attempts, in KiB. That bounds what large letters put into
/// Redis, into a worker and into a client at one time.
const MAX_TARGET_KIB: u64 = 16 * 1024;
/// The payloads of all running attempts that go through the work queue, in KiB.
const MAX_DISPATCHED_KIB: u64 = 32 * 1024;
/// A target is idle once it has had no attempt for this long.
const IDLE_TIMEOUT: Millis = 10_000;

/// What a backlog's attempts are counted against. Letters without a target count against their
/// service, which shares nothing with a target of the same name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum TargetKey {
    Target(DependencyName),
    /// The target `handler`, which is a different system for each service.
    Handler(ServiceName),
    Service(ServiceName),
}

impl TargetKey {
    fn new(id: &BacklogId) -> Self {
        match id.shared_target() {
            Some(target) => Self::Target(target.clone()),
            None if id.target.is_some() => Self::Handler(id.service.clone()),
            None => Self::Service(id.service.clone()),
        }
    }
}

/// The rate limiter of one target, and when an attempt last used it.
#[derive(Default)]
struct TargetRate {
    limiter: RateLimiter,
    used_at: Millis,
}

/// The running attempts that share one limit.
#[derive(Default)]
struct Running {
    total: Load,
    by_service: BTreeMap<ServiceName, Load>,
}

impl Running {
    fn add(&mut self, service: &ServiceName, load: Load) {
        for sum in [&mut self.total, self.by_service.entry(service.clone()).or_default()] {
            sum.attempts += load.attempts;
            sum.kib += load.kib;
        }
    }

    /// Returns whether the service may start an attempt whose payload has `kib`.
    fn has_room(&self, service: &str, kib: u16, limit: Load) -> bool {
        let held = self.by_service.get(service).copied().unwrap_or_default();
        // A service's first attempt may have any size. A further one must fit, or a few large
        // payloads would use up the room that is kept for other services.
        let kib = if held.attempts == 0 { 0 } else { u64::from(kib) };
        // Any service may use the first three quarters of a `Pool`. The rest is only for one that
        // holds less than is free.
        Pool { capacity: limit.attempts, used: self.total.attempts }.has_room_for(held.attempts)
            && Pool { capacity: limit.kib, used: self.total.kib + kib }.has_room_for(held.kib + kib)
    }
}

/// The state of every target. It is not stored.
pub struct Targets {
    /// The circuit breakers. A target has one for each service, and a *shared* one that holds the
    /// letters of all services.
    pub breakers: Breakers,
    pub budgets: TargetBudgets,
    /// The number of *shards* among which services' letters are divided. Each shard gets an equal
    /// part of each limit on rates and counts.
    letter_shards: u32,
    rates: BTreeMap<TargetKey, TargetRate>,
    running: BTreeMap<TargetKey, Running>,
    /// The running attempts that go through the work queue.
    dispatched: Running,
    /// The number of attempts that this node has started since it took the shard over.
    starts: u64,
}

impl Targets {
    pub fn new(letter_shards: u32) -> Self {
        let (breakers, budgets, rates, running, dispatched) = Default::default();
        Self { breakers, budgets, letter_shards, rates, running, dispatched, starts: 0 }
    }

    /// Recounts the running attempts.
    pub fn count_running(&mut self, store: &LetterStore) {
        (self.running, self.dispatched) = Default::default();
        for (id, backlog) in store.schedule().backlogs() {
            if backlog.in_flight().attempts > 0 {
                self.add_running(id, backlog.in_flight());
            }
        }
    }

    fn add_running(&mut self, id: &BacklogId, load: Load) {
        self.running.entry(TargetKey::new(id)).or_default().add(&id.service, load);
        if id.is_dispatched {
            self.dispatched.add(&id.service, load);
        }
    }

    /// Returns whether the running attempts leave room for one of this backlog with a payload of
    /// `kib`.
    pub fn has_room(&self, id: &BacklogId, kib: u16, settings: &LetterSettings) -> bool {
        let share = |attempts: u64| attempts.div_ceil(self.letter_shards.into());
        let has_target_room = self.running.get(&TargetKey::new(id)).is_none_or(|running| {
            let attempts = share(settings.concurrency_of(id.target_name()).into());
            running.has_room(&id.service, kib, Load { attempts, kib: MAX_TARGET_KIB })
        });
        let queue = Load { attempts: share(settings.max_dispatched()), kib: MAX_DISPATCHED_KIB };
        has_target_room && (!id.is_dispatched || self.dispatched.has_room(&id.service, kib, queue))
    }

    /// Returns this shard's share of the target's attempts per second.
    pub fn rate(&self, id: &BacklogId, settings: &LetterSettings) -> f64 {
        f64::from(settings.rate_of(id.target_name())) / f64::from(self.letter_shards)
    }

    /// Returns when the target's rate limit and its budget allow the next attempt.
    pub fn next_start(&self, id: &BacklogId) -> Millis {
        let own = self.rates.get(&TargetKey::new(id)).map_or(0, |rate| rate.limiter.next_start());
        own.max(self.budgets.next_start(id))
    }

    /// Records that the backlog's target has answered. If that ends an outage that held every
    /// service, the target's rate ramps up.
    pub fn record_answer(&mut self, id: &BacklogId, now: Millis) {
        if self.breakers.is_shared_open(id) {
            self.use_limiter(id, now).restart(now);
        }
        self.breakers.record_success(id);
    }

    /// Ramps the target's rate up, unless it is in use. One service may report that a target is
    /// down while other services reach it.
    pub fn restart_ramp_if_idle(&mut self, id: &BacklogId, now: Millis) {
        let rate = self.rates.get(&TargetKey::new(id));
        if rate.is_none_or(|rate| now - rate.used_at >= IDLE_TIMEOUT) {
            self.use_limiter(id, now).restart(now);
        }
    }

    /// Counts an attempt that starts. Returns its number among all starts, counted from 1.
    pub fn record_start(
        &mut self,
        id: &BacklogId,
        kib: u16,
        settings: &LetterSettings,
        now: Millis,
    ) -> u64 {
        let rate = self.rate(id, settings);
        // `ramp` is how long the rate takes to rise to its full value after a restart of the
        // limiter.
        self.use_limiter(id, now).record_start(rate, settings.ramp, now);
        self.add_running(id, Load { attempts: 1, kib: kib.into() });
        self.budgets.record_start(id, now);
        self.starts += 1;
        self.starts
    }

    fn use_limiter(&mut self, id: &BacklogId, now: Millis) -> &mut RateLimiter {
        let rate = self.rates.entry(TargetKey::new(id)).or_default();
        rate.used_at = now;
        &mut rate.limiter
    }

    /// Forgets the idle targets, and the breakers that no letter needs.
    pub fn drop_unused(&mut self, store: &LetterStore, now: Millis) {
        self.rates
            .retain(|_, rate| now - rate.used_at < IDLE_TIMEOUT || rate.limiter.next_start() > now);
        self.breakers.drop_unused(store);
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use super::*;
    use crate::events::Span;

    #[test]
    fn services_share_the_limits_of_every_target_but_their_own_handlers() {
        let settings = LetterSettings { concurrency: NonZeroU32::MIN, ..LetterSettings::default() };
        for (target, is_shared) in [("ledger", true), ("handler", false)] {
            let [failing, other] = ["a", "b"].map(|service| BacklogId {
                service: service.parse().unwrap(),
                target: Some(target.parse().unwrap()),
                queue: None,
                needs_instance: true,
                is_dispatched: false,
                deadline: Span::from_secs(60),
                is_pooled: false,
                needs_consumer: false,
            });
            let mut targets = Targets::new(1);
            targets.record_start(&failing, 1, &settings, 1_000_000);
            assert!(!targets.has_room(&failing, 1, &settings), "{target}");
            assert_eq!(!targets.has_room(&other, 1, &settings), is_shared, "{target}");
            assert_eq!(targets.next_start(&other) > 0, is_shared, "{target}");
        }
    }
}
