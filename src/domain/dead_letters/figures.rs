//! Counts the dead letters and attempts of one *shard*, which holds the letters of some services.
//! It also decides when to send the counts to the *fleet shard*, which tracks all services and runs
//! the rules.
//!
//! Each such message is a *reading*. It also lists the shard's *interests*: the services and
//! targets whose state the fleet shard is to send back.
//!
//! Letters are of one *kind* if they agree in service, target, last failure and a few more
//! properties. The store counts the letters of each kind.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::interests::InterestList;
use super::known_services;
use super::readiness::Readiness;
use super::store::LetterStore;
use crate::domain::delivery::{
    Coverage, CursorOwner, LetterFigures, LetterReading, MinuteMean, Overflow,
};
use crate::events::{Millis, ServiceName};

/// The time between two readings.
const INTERVAL: Millis = 1_000;
/// The time between two readings of a shard without letters.
const IDLE_INTERVAL: Millis = 5_000;
/// The time between two readings when an operator or a letter waits for the next one.
const URGENT_INTERVAL: Millis = 50;
/// A reading has the figures of this many services, unless more are known to the fleet shard.
const MAX_SERVICES: usize = 5_000;
/// Limits how early a reading with new interests is sent: the fleet shard gets at most this many
/// interests for each millisecond since the last reading.
const INTERESTS_PER_MS: usize = 2;

/// The attempts of each service since this node took the shard.
#[derive(Default)]
pub struct AttemptCounters(BTreeMap<ServiceName, Counts>);

#[derive(Default)]
struct Counts {
    succeeded: u64,
    failed: u64,
    failure_rate: MinuteMean,
}

impl AttemptCounters {
    pub fn record(&mut self, service: &ServiceName, ok: bool, now: Millis) {
        let counts = self.0.entry(service.clone()).or_default();
        counts.succeeded += u64::from(ok);
        counts.failed += u64::from(!ok);
        counts.failure_rate.add((!ok).into(), now);
    }

    /// Adds the counts to `services`, and forgets the counts of all other services.
    fn add_to(&mut self, services: &mut BTreeMap<ServiceName, LetterFigures>, now: Millis) {
        self.0.retain(|service, counts| {
            let Some(figures) = services.get_mut(service) else { return false };
            figures.failure_rate = counts.failure_rate.mean(now);
            (figures.succeeded, figures.failed) = (counts.succeeded, counts.failed);
            true
        });
    }
}

/// Builds the shard's readings.
#[derive(Default)]
pub struct Reporter {
    shard: i32,
    shards: i32,
    /// When the shard was restored with letters. The failure rates leave out earlier attempts.
    restored_at: Option<Millis>,
    sent_at: Option<Millis>,
    interests: InterestList,
    is_urgent: bool,
    /// The services that the fleet shard *knows*, from their heartbeats or the configuration. It
    /// lists them only while very many services have letters.
    known: Option<BTreeSet<ServiceName>>,
}

impl Reporter {
    pub fn new(shard: i32, shards: i32) -> Self {
        Self { shard, shards, ..Self::default() }
    }

    pub fn start(&mut self, store: &LetterStore, now: Millis) {
        self.restored_at = store.range(..).next().map(|_| now);
    }

    pub fn set_known(&mut self, services: Option<BTreeSet<ServiceName>>) {
        self.known = services;
    }

    pub fn is_known(&self, service: &str) -> bool {
        self.known.as_ref().is_some_and(|known| known.contains(service))
    }

    /// Brings the next reading forward, because the API's summary of the shard has changed, and is
    /// refreshed only with a reading.
    pub fn expedite(&mut self) {
        self.is_urgent = true;
    }

    /// Returns when the next reading is due, or `None` if there has been none yet.
    pub fn due_at(&self, store: &LetterStore) -> Option<Millis> {
        let interval = if self.is_urgent {
            URGENT_INTERVAL
        } else if self.interests.is_incomplete(store) {
            // A letter waits for a service or a target that the last reading did not ask about.
            ((self.interests.size() / INTERESTS_PER_MS) as Millis).clamp(URGENT_INTERVAL, INTERVAL)
        } else if store.kinds().next().is_none() {
            IDLE_INTERVAL
        } else {
            INTERVAL
        };
        self.sent_at.map(|at| at + interval)
    }

    pub fn next_reading(
        &mut self,
        store: &LetterStore,
        readiness: &Readiness,
        overflow: &Overflow,
        counters: &mut AttemptCounters,
        now: Millis,
    ) -> LetterReading {
        let mut services = count_letters(store, overflow, now);
        let coverage = self.drop_surplus(&mut services);
        counters.add_to(&mut services, now);
        (self.sent_at, self.is_urgent) = (Some(now), false);
        let interests = self.interests.update(store, |service| {
            readiness.has_instances(service)
                || self.known.as_ref().is_some_and(|known| known.contains(service))
        });
        LetterReading {
            shard: self.shard,
            shards: self.shards,
            services,
            coverage,
            wants_known: known_services::are_needed(store, overflow),
            interests,
            restored_at: self.restored_at,
            budgeted: BTreeMap::new(),
        }
    }

    /// Leaves out the smallest services that the fleet shard does not know, if there are too many.
    /// A flood of made-up service names therefore cannot hide the letters of a real service from
    /// its rules. Returns which services are left.
    fn drop_surplus(&self, services: &mut BTreeMap<ServiceName, LetterFigures>) -> Coverage {
        if services.len() <= MAX_SERVICES {
            return Coverage::All;
        }
        let mut others: Vec<_> = services.extract_if(.., |name, _| !self.is_known(name)).collect();
        others.sort_by_key(|(_, figures)| Reverse(figures.depth()));
        others.truncate(MAX_SERVICES.saturating_sub(services.len()));
        services.extend(others);
        if self.known.is_some() { Coverage::Known } else { Coverage::Largest }
    }
}

fn count_letters(
    store: &LetterStore,
    overflow: &Overflow,
    now: Millis,
) -> BTreeMap<ServiceName, LetterFigures> {
    let mut services: BTreeMap<ServiceName, LetterFigures> = BTreeMap::new();
    for (kind, entry) in store.kinds() {
        let figures = services.entry(kind.service.clone()).or_default();
        figures.waiting += entry.waiting;
        figures.parked += entry.parked;
    }
    // A cursor counts the letters that wait in Kafka for one service, or for several that share it.
    for (owner, cursor) in overflow.iter().filter(|(_, cursor)| cursor.count > 0) {
        if let Ok(service) = CursorOwner::parse(owner).label().parse() {
            services.entry(service).or_default().overflow += cursor.count;
        }
    }
    // A backlog is the waiting letters of one service, target and queue.
    for (id, backlog) in store.schedule().backlogs() {
        if let Some(figures) = services.get_mut(&id.service)
            && let Some((since, _)) = backlog.by_age().first()
        {
            figures.oldest_age_ms = figures.oldest_age_ms.max((now - since).max(0) as u64);
        }
    }
    services
}
