//! The circuit breakers of the *targets*, which are the systems that dead letters failed to reach.
//!
//! Each service has its *own* breaker for a target, because its letters may be at fault and not the
//! target. The target also has a *shared* breaker, which opens once three services fail in a row
//! and holds the letters of all. A *probe* is one attempt that passes an open breaker. A *backlog*
//! is the waiting letters of one service, target and queue.
//!
//! Letters are of one *kind* if they agree in service, target, last failure and a few more
//! properties. The store counts the letters of each kind.

use std::collections::{BTreeMap, BTreeSet};

use super::letter::Key;
use super::store::{BacklogId, LetterStore};
use crate::domain::delivery::{Breaker, digest};
use crate::events::{DependencyName, Millis, ServiceName};

/// The fewest failures in a row that open a breaker. They must be of three different *subjects*,
/// which for a service's own breaker are letters.
const THRESHOLD: u32 = 5;
/// The longest wait between two probes of one breaker.
const MAX_PROBE_WAIT: Millis = 16_000;
/// A service that has not been tried since a shared breaker's last success gets a probe this soon
/// after the probe before. The services that opened the breaker may all have bad letters.
const UNTRIED_PROBE_WAIT: Millis = 1_000;
/// After its own breaker has opened, a service's letters are suspect until this many attempts in a
/// row have succeeded.
const SUCCESSES_TO_CLEAR: u32 = 16;

/// The breakers are not stored, so a node that takes the letters over starts with all of them
/// closed.
#[derive(Default)]
pub struct Breakers {
    /// A target has an entry once an attempt has failed. The key `None` is for the backlogs that
    /// mix many targets because their service has named too many. Its shared breaker never opens.
    by_target: BTreeMap<Option<DependencyName>, TargetBreakers>,
}

#[derive(Default)]
struct TargetBreakers {
    own: BTreeMap<ServiceName, OwnBreaker>,
    shared: Breaker,
    /// The services that have failed or begun a probe since the target's last success.
    tried: BTreeSet<ServiceName>,
    /// When a probe last passed the shared breaker.
    probed_at: Millis,
}

#[derive(Default)]
struct OwnBreaker {
    breaker: Breaker,
    /// The successes that must still come before the service's letters are no longer suspect.
    successes_due: u32,
}

impl Breakers {
    pub fn is_empty(&self) -> bool {
        self.by_target.is_empty()
    }

    /// Returns when a letter of the backlog may probe its target, or `None` if no breaker holds it.
    /// A backlog `has_breaker` unless its letters name no target.
    pub fn next_probe(&self, id: &BacklogId) -> Option<Millis> {
        let target = self.by_target.get(&id.target).filter(|_| id.has_breaker())?;
        let own = target.own.get(&id.service).and_then(|own| own.breaker.next_probe());
        let shared =
            target.shared.next_probe().map(|at| match target.tried.contains(&id.service) {
                true => at,
                false => target.probed_at + UNTRIED_PROBE_WAIT,
            });
        own.max(shared)
    }

    pub fn is_shared_open(&self, id: &BacklogId) -> bool {
        self.by_target.get(&id.target).is_some_and(|target| target.shared.is_open())
    }

    /// Returns whether the backlog's longest due letters may be bad ones that hide good ones.
    pub fn is_suspect(&self, id: &BacklogId) -> bool {
        self.by_target.get(&id.target).filter(|_| id.has_breaker()).is_some_and(|target| {
            target.shared.is_open()
                || target.own.get(&id.service).is_some_and(|own| own.successes_due > 0)
        })
    }

    pub fn start_probe(&mut self, id: &BacklogId, timeout: Millis, now: Millis) {
        let Some(target) = self.by_target.get_mut(&id.target) else { return };
        if let Some(own) = target.own.get_mut(&id.service) {
            own.breaker.start_probe(timeout, MAX_PROBE_WAIT, now);
        }
        if target.shared.is_open() {
            target.shared.start_probe(timeout, MAX_PROBE_WAIT, now);
            target.tried.insert(id.service.clone());
            target.probed_at = now;
        }
    }

    /// Records that the target has answered. That closes the shared breaker and this service's own,
    /// but no other service's.
    pub fn record_success(&mut self, id: &BacklogId) {
        let target = self.by_target.get_mut(&id.target).filter(|_| id.has_breaker());
        let Some(target) = target else { return };
        target.shared.record_success();
        target.tried.clear();
        if let Some(own) = target.own.get_mut(&id.service) {
            own.breaker.record_success();
            own.successes_due = own.successes_due.saturating_sub(1);
            if own.successes_due == 0 {
                target.own.remove(&id.service);
            }
        }
        if target.own.is_empty() {
            self.by_target.remove(&id.target);
        }
    }

    /// Records that the letter with this key got no useful answer.
    ///
    /// A failure behind one open breaker does not count towards opening the other. So an outage
    /// leaves no own breakers to probe one by one, and the probes of services with bad letters do
    /// not open the shared breaker again and again.
    pub fn record_failure(&mut self, id: &BacklogId, key: Key, now: Millis) {
        let target = self.by_target.entry(id.target.clone()).or_default();
        let own = target.own.entry(id.service.clone()).or_default();
        let (is_own_open, is_shared_open) = (own.breaker.is_open(), target.shared.is_open());
        if is_own_open || !is_shared_open {
            own.breaker.record_failure(key, THRESHOLD, now, now);
        }
        if own.breaker.is_open() || own.successes_due > 0 {
            own.successes_due = SUCCESSES_TO_CLEAR;
        }
        if id.shared_target().is_some() && (is_shared_open || !is_own_open) {
            // A breaker needs three different subjects to open, and here those are services.
            let subject = digest(&[id.service.as_bytes()])[0] as i64;
            target.shared.record_failure(subject, THRESHOLD, now, now);
        }
        target.tried.insert(id.service.clone());
    }

    /// Forgets the breakers of each service and target that no stored letter or backlog names.
    pub fn drop_unused(&mut self, store: &LetterStore) {
        if self.is_empty() {
            return;
        }
        let kinds = store.kinds().map(|(kind, _)| (&kind.target, &kind.service));
        let backlogs = store.schedule().backlogs().keys().map(|id| (&id.target, &id.service));
        let used: BTreeSet<_> = (kinds.chain(backlogs))
            .filter(|(target, _)| self.by_target.contains_key(*target))
            .collect();
        self.by_target.retain(|name, target| {
            target.own.retain(|service, _| used.contains(&(name, service)));
            target.tried.retain(|service| used.contains(&(name, service)));
            !target.own.is_empty()
        });
    }
}
