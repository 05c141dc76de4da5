//! Caches the payloads of the dead letters that are due soon, within a budget of memory.
//!
//! Payloads stay on `weir.payloads`, and the runtime fetches those that the cache asks for. A
//! *backlog* is the waiting letters of one service, target and queue.

use std::collections::BTreeMap;

use super::hold::Hold;
use super::letter::Key;
use super::store::LetterStore;
use crate::events::{DeadLetter, Invalid, LetterState, Millis, Payload};

/// A payload is fetched this long before its letter is due.
const PREFETCH_HORIZON: Millis = 10_000;
/// How often the cache looks for payloads to prefetch, unless an attempt waits for one.
const PREFETCH_INTERVAL: Millis = 500;
/// The budget for prefetching, which the backlogs share evenly.
const PREFETCH_KIB: usize = 16 * 1024;
/// The budget of a backlog that is on hold. Its attempts will resume slowly, so a few payloads are
/// enough.
const HELD_BACKLOG_KIB: usize = 16;
/// Above this size, the cache does not keep the payloads of newly arrived letters.
const CAPACITY_KIB: usize = 2 * PREFETCH_KIB;
/// The most payloads in one fetch. Scattered payloads take a seek each, and a letter that comes due
/// meanwhile waits for them all.
const MAX_FETCH: usize = 512;

#[derive(Default)]
pub struct PayloadCache {
    /// `None` stands for a payload that is no longer on its topic.
    payloads: BTreeMap<Key, Option<Payload>>,
    size_kib: usize,
    /// The letters that may start at once, with the longest due first.
    ready: Vec<Key>,
    /// Whether the next fetch must not wait for [`PREFETCH_INTERVAL`].
    is_urgent: bool,
    prefetched_at: Millis,
}

fn size_kib(payload: &Option<Payload>) -> usize {
    payload.as_ref().map_or(1, |payload| payload.json().len().div_ceil(1024))
}

impl PayloadCache {
    pub fn contains(&self, key: Key) -> bool {
        self.payloads.contains_key(&key)
    }

    pub fn parse(&self, key: Key) -> Result<DeadLetter, Invalid> {
        let payload = self.payloads.get(&key).and_then(Option::as_ref);
        let payload =
            payload.ok_or_else(|| Invalid::new("its record is gone from the payloads topic"))?;
        serde_json::from_str(payload.json())
            .map_err(|error| Invalid::new(format!("its payload cannot be read: {error}")))
    }

    pub fn insert(&mut self, key: Key, payload: Option<Payload>) {
        self.size_kib += size_kib(&payload);
        self.size_kib -= self.payloads.insert(key, payload).as_ref().map_or(0, size_kib);
    }

    /// Keeps the payload of a letter that has just arrived if it is due soon, which saves a fetch.
    pub fn offer(&mut self, key: Key, payload: Payload, due_in: Millis) {
        if due_in <= PREFETCH_HORIZON && self.size_kib < CAPACITY_KIB {
            self.insert(key, Some(payload));
        }
    }

    pub fn clear_ready(&mut self) {
        self.ready.clear();
    }

    /// Notes that a letter may start at once, so that its payload comes before all others.
    pub fn mark_ready(&mut self, key: Key) {
        self.ready.push(key);
    }

    /// Notes that an attempt waits for nothing but this payload.
    pub fn request_now(&mut self, key: Key) {
        self.mark_ready(key);
        self.is_urgent = true;
    }

    /// Evicts what is no longer useful, and returns the offsets to fetch, in ascending order.
    pub fn plan_fetch(&mut self, store: &LetterStore, now: Millis) -> Vec<Key> {
        if !std::mem::take(&mut self.is_urgent) && now - self.prefetched_at < PREFETCH_INTERVAL {
            return Vec::new();
        }
        self.prefetched_at = now;
        let wanted = self.wanted(store, now);
        self.evict(&wanted, store);
        let mut missing: Vec<_> =
            wanted.into_iter().filter(|(key, _)| !self.contains(*key)).collect();
        missing.sort_by_key(|(_, rank)| *rank);
        self.is_urgent = missing.len() > MAX_FETCH;
        let mut keys: Vec<_> = missing.into_iter().take(MAX_FETCH).map(|(key, _)| key).collect();
        keys.sort_unstable();
        keys
    }

    /// Returns the letters whose payloads belong in the cache, each with its position in its
    /// backlog. A letter that may start at once has the position 0.
    fn wanted(&self, store: &LetterStore, now: Millis) -> BTreeMap<Key, u32> {
        let (backlogs, mut wanted) = (store.schedule().backlogs(), BTreeMap::new());
        for backlog in backlogs.values() {
            let share = match backlog.hold {
                None | Some(Hold::Unknown) => PREFETCH_KIB / backlogs.len(),
                Some(_) => HELD_BACKLOG_KIB,
            };
            let mut used = 0;
            let fits = |key: &Key| {
                used += usize::from(store[*key].kib);
                used <= share
            };
            let due_soon = backlog.by_due_time().range(..(now + PREFETCH_HORIZON, 0));
            wanted.extend(due_soon.map(|(_, key)| *key).take_while(fits).zip(1..));
        }
        // A letter that is larger than its backlog's share is fetched only when it may start.
        let mut used = 0;
        for key in &self.ready {
            if let Some(letter) = store.get(*key).filter(|_| used < PREFETCH_KIB) {
                used += usize::from(letter.kib);
                wanted.insert(*key, 0);
            }
        }
        wanted
    }

    /// Keeps the wanted payloads. While there is room, it also keeps those of other waiting
    /// letters.
    fn evict(&mut self, wanted: &BTreeMap<Key, u32>, store: &LetterStore) {
        let has_room = self.size_kib < CAPACITY_KIB * 3 / 4;
        let is_waiting =
            |key| store.get(key).is_some_and(|it| it.state.public() == LetterState::Waiting);
        let is_useful = |key| wanted.contains_key(&key) || (has_room && is_waiting(key));
        let evicted = self.payloads.extract_if(.., |key, _| !is_useful(*key));
        self.size_kib -= evicted.map(|(_, payload)| size_kib(&payload)).sum::<usize>();
    }
}
