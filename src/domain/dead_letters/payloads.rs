//! The payloads that are at hand: those of letters that are due soon, up to a budget.

use std::collections::BTreeMap;

use super::Letters;
use super::letter::Key;
use super::view::Hold;
use crate::events::{DeadLetter, Invalid, Millis, Payload};

/// How far ahead of their attempts payloads are fetched.
const HORIZON: Millis = 10_000;
/// In KiB: what is fetched ahead, and the most that is kept.
const AHEAD: usize = 16 * 1024;
const BUDGET: usize = 2 * AHEAD;
const LOOK_EVERY: Millis = 500;
/// Scattered ones take a seek each, and a letter that comes due meanwhile waits for them all.
const FETCH: usize = 512;

#[derive(Default)]
pub struct Payloads {
    /// `None` for one that is no longer on its topic.
    held: BTreeMap<Key, Option<Payload>>,
    kib: usize,
    /// Whether an attempt waits for nothing else.
    pub is_starved: bool,
    /// The letters that may start now, the longest due first.
    pub needed: Vec<Key>,
    looked_at: Millis,
}

fn kib(payload: &Option<Payload>) -> usize {
    payload.as_ref().map_or(1, |payload| payload.json().len().div_ceil(1024))
}

impl Payloads {
    pub fn has(&self, key: Key) -> bool {
        self.held.contains_key(&key)
    }

    pub fn letter(&self, key: Key) -> Result<DeadLetter, Invalid> {
        let payload = self.held.get(&key).and_then(Option::as_ref);
        let payload =
            payload.ok_or_else(|| Invalid::new("its record is gone from the payloads topic"))?;
        serde_json::from_str(payload.json())
            .map_err(|error| Invalid::new(format!("its payload cannot be read: {error}")))
    }

    /// One that has just come saves a fetch, if it is due soon.
    pub fn offer(&mut self, key: Key, payload: Payload, wait: Millis) {
        if wait <= HORIZON && self.kib < BUDGET {
            self.keep(key, Some(payload));
        }
    }

    fn keep(&mut self, key: Key, payload: Option<Payload>) {
        self.kib += kib(&payload);
        self.kib -= self.held.insert(key, payload).as_ref().map_or(0, kib);
    }
}

impl Letters {
    /// The payloads to fetch now, in the order of their offsets. Ask again once all have come.
    pub fn wanted_payloads(&mut self, now: Millis) -> Vec<Key> {
        let payloads = &mut self.payloads;
        if !std::mem::take(&mut payloads.is_starved) && now - payloads.looked_at < LOOK_EVERY {
            return Vec::new();
        }
        payloads.looked_at = now;
        let (lanes, letters) = (&self.stock.lanes, &self.stock.letters);
        // Each with its place in its lane.
        let mut wanted = BTreeMap::new();
        for lane in lanes.values() {
            // A lane that is held starts slowly, so a few are enough.
            let share = if matches!(lane.hold, None | Some(Hold::Unknown)) {
                AHEAD / lanes.len()
            } else {
                16
            };
            let mut used = 0;
            let soon = lane.due.range(..(now + HORIZON, 0)).map(|(_, key)| *key);
            let fits = |key: &Key| {
                used += usize::from(letters[key].kib);
                used <= share
            };
            wanted.extend(soon.take_while(fits).zip(1..));
        }
        // A letter that is larger than its lane's share is fetched only when it may start.
        let mut used = 0;
        for (key, letter) in payloads.needed.iter().filter_map(|key| letters.get_key_value(key)) {
            if used < AHEAD {
                used += usize::from(letter.kib);
                wanted.insert(*key, 0);
            }
        }
        let is_tight = payloads.kib >= BUDGET * 3 / 4;
        let is_useful = |key: &Key| {
            wanted.contains_key(key)
                || (!is_tight
                    && letters.get(key).is_some_and(|letter| {
                        letter.state.word() == crate::events::LetterState::Waiting
                    }))
        };
        let dropped: usize = payloads
            .held
            .extract_if(.., |key, _| !is_useful(key))
            .map(|(_, payload)| kib(&payload))
            .sum();
        payloads.kib -= dropped;
        let mut missing: Vec<_> =
            wanted.into_iter().filter(|(key, _)| !payloads.has(*key)).collect();
        missing.sort_by_key(|(_, place)| *place);
        payloads.is_starved = missing.len() > FETCH;
        let mut keys: Vec<_> = missing.into_iter().take(FETCH).map(|(key, _)| key).collect();
        keys.sort_unstable();
        keys
    }

    pub fn take_payload(&mut self, key: Key, payload: Option<Payload>) {
        self.payloads.keep(key, payload);
    }
}
