//! The windows that have not been published yet, and which of them is next.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Aggregate, WindowId};
use crate::events::Millis;

/// Whatever their count, the open windows of a shard take no more memory than this.
pub const MAX_BYTES: usize = if cfg!(test) { 1 << 20 } else { 256 << 20 };
/// No window opens past this. The rest is for the slot that they wait for, which adds to them.
const OPENING_BYTES: usize = MAX_BYTES / 4 * 3;

/// A window, and whether these are its late events.
pub type Key = (WindowId, bool);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Open {
    pub aggregate: Aggregate,
    /// When its first events were applied.
    pub since: Millis,
}

#[derive(Default)]
pub struct OpenWindows {
    all: BTreeMap<Key, Open>,
    /// Those that progress has not passed yet, by their end.
    waiting: BTreeSet<(Millis, Key)>,
    /// Late ones that it has passed, by `since`.
    gathering: BTreeSet<(Millis, Key)>,
    bytes: usize,
}

impl OpenWindows {
    pub fn get(&self, key: &Key) -> Option<&Open> {
        self.all.get(key)
    }

    /// Whether more events may go into this window, which may be a new one.
    pub fn has_room_for(&self, key: &Key, limit: usize) -> bool {
        if self.all.contains_key(key) {
            self.bytes < MAX_BYTES
        } else {
            self.all.len() < limit && self.bytes < OPENING_BYTES
        }
    }

    /// Says whether it is new.
    pub fn put(&mut self, key: Key, open: Open) -> bool {
        self.bytes += open.aggregate.bytes();
        let before = self.all.insert(key.clone(), open);
        match &before {
            Some(before) => self.bytes -= before.aggregate.bytes(),
            None => drop(self.waiting.insert((key.0.end, key))),
        }
        before.is_none()
    }

    fn take(&mut self, key: Key) -> Option<(Key, Aggregate)> {
        let aggregate = self.all.remove(&key)?.aggregate;
        self.bytes -= aggregate.bytes();
        Some((key, aggregate))
    }

    /// The next window to publish, given that all which end by `complete` have their events in
    /// time, and that late events which began to gather by `gathered` have done so for long enough.
    pub fn next_due(
        &mut self,
        complete: Option<Millis>,
        gathered: Millis,
    ) -> Option<(Key, Aggregate)> {
        while self.waiting.first().is_some_and(|(end, _)| Some(*end) <= complete) {
            let (_, key) = self.waiting.pop_first()?;
            if !key.1 {
                return self.take(key);
            }
            self.gathering.insert((self.all[&key].since, key));
        }
        self.gathering_since().filter(|since| *since <= gathered)?;
        let (_, key) = self.gathering.pop_first()?;
        self.take(key)
    }

    pub fn gathering_since(&self) -> Option<Millis> {
        self.gathering.first().map(|(since, _)| *since)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }
}
