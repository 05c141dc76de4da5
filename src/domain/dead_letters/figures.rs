//! Counts a shard's dead letters and attempts, and decides when to send them to the fleet shard.
//!
//! Each such message is a *reading*. It also lists the shard's *interests*: the services and
//! targets whose state the fleet shard is to send back.

use std::collections::{BTreeMap, BTreeSet};

use super::hold::Hold;
use super::store::{BacklogId, LetterStore};
use crate::domain::delivery::{Interests, LetterFigures, LetterReading, MinuteMean};
use crate::events::{Millis, ServiceName};

/// The time between two readings.
const INTERVAL: Millis = 1_000;
/// The time between two readings of a shard without letters.
const IDLE_INTERVAL: Millis = 5_000;
/// The time between two readings when an operator or a letter waits for the next one.
const URGENT_INTERVAL: Millis = 50;
/// The most services whose figures a reading has.
const MAX_SERVICES: usize = 5_000;
/// The most pairs of a service and a target that a reading asks about without a waiting letter.
const MAX_IDLE_INTERESTS: usize = 1_000;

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
    /// See [`LetterReading::restored_at`].
    restored_at: Option<Millis>,
    sent_at: Option<Millis>,
    /// The interests of the last reading.
    sent_interests: Interests,
    is_urgent: bool,
}

impl Reporter {
    pub fn new(shard: i32, shards: i32) -> Self {
        Self { shard, shards, ..Self::default() }
    }

    pub fn start(&mut self, store: &LetterStore, now: Millis) {
        self.restored_at = store.range(..).next().map(|_| now);
    }

    /// Brings the next reading forward, because the API's summary of the shard has changed, and is
    /// refreshed only with a reading.
    pub fn expedite(&mut self) {
        self.is_urgent = true;
    }

    /// Returns when the next reading is due, or `None` if there has been none yet.
    pub fn due_at(&self, store: &LetterStore) -> Option<Millis> {
        let needs_conditions = (store.schedule().backlogs().iter())
            .any(|(id, backlog)| backlog.hold == Some(Hold::Unknown) && !self.has_asked_about(id));
        let interval = if self.is_urgent || needs_conditions {
            URGENT_INTERVAL
        } else if store.kinds().next().is_none() {
            IDLE_INTERVAL
        } else {
            INTERVAL
        };
        self.sent_at.map(|at| at + interval)
    }

    fn has_asked_about(&self, backlog: &BacklogId) -> bool {
        self.sent_interests.get(&backlog.service).is_some_and(|targets| {
            backlog.target.as_ref().is_none_or(|target| targets.contains(target))
        })
    }

    pub fn next_reading(
        &mut self,
        store: &LetterStore,
        counters: &mut AttemptCounters,
        now: Millis,
    ) -> LetterReading {
        let mut services = count_letters(store, now);
        counters.add_to(&mut services, now);
        self.sent_interests = interests(store);
        (self.sent_at, self.is_urgent) = (Some(now), false);
        LetterReading {
            shard: self.shard,
            shards: self.shards,
            services,
            interests: self.sent_interests.clone(),
            restored_at: self.restored_at,
        }
    }
}

/// Returns the services and targets of the waiting letters, and some of those of the other letters.
/// The others are included so that their next letter need not wait for the fleet shard's answer.
fn interests(store: &LetterStore) -> Interests {
    let waiting = store.schedule().backlogs().keys().map(|id| (&id.service, &id.target));
    let others: BTreeSet<_> =
        store.kinds().map(|(kind, _)| (&kind.service, &kind.target)).collect();
    let mut interests = Interests::new();
    for (service, target) in waiting.chain(others.into_iter().take(MAX_IDLE_INTERESTS)) {
        interests.entry(service.clone()).or_default().extend(target.clone());
    }
    interests
}

fn count_letters(store: &LetterStore, now: Millis) -> BTreeMap<ServiceName, LetterFigures> {
    let mut services: BTreeMap<ServiceName, LetterFigures> = BTreeMap::new();
    for (kind, entry) in store.kinds() {
        if services.len() < MAX_SERVICES || services.contains_key(&kind.service) {
            let figures = services.entry(kind.service.clone()).or_default();
            figures.waiting += entry.waiting;
            figures.parked += entry.parked;
        }
    }
    for (id, backlog) in store.schedule().backlogs() {
        if let Some(figures) = services.get_mut(&id.service)
            && let Some((since, _)) = backlog.by_age().first()
        {
            figures.oldest_age_ms = figures.oldest_age_ms.max((now - since).max(0) as u64);
        }
    }
    services
}
