//! The last alarms that ended, which readers still see after their TTL.
//!
//! Each one keeps its record on the state topic while it is in this list, so a new owner of the
//! shard lists the same alarms.

use std::collections::BTreeMap;

use super::case::{Case, Key};
use crate::events::Millis;

/// The list holds this many alarms that were escalated, and as many that were not. A flood of
/// ordinary alarms therefore cannot push out those that an operator has to look into.
pub const MAX_RECENT: usize = 50;

struct Ended {
    case: Box<Case>,
    /// Whether its id has been forgotten, so that only this list needs its stored record.
    is_forgotten: bool,
}

#[derive(Default)]
pub struct Recent {
    /// The alarms that were not escalated and those that were, each by the time of their end.
    lists: [BTreeMap<(Millis, Key), Ended>; 2],
    /// Alarms that have left the list, and whose stored records nothing else needs.
    pub evicted: Vec<Key>,
}

impl Recent {
    /// Adds an alarm that has ended, or replaces it with its present state.
    pub fn upsert(&mut self, key: Key, case: &Case, ended_at: Millis) {
        let list = &mut self.lists[usize::from(case.escalated_at.is_some())];
        list.insert((ended_at, key), Ended { case: Box::new(case.clone()), is_forgotten: false });
        if list.len() > MAX_RECENT
            && let Some(((_, key), oldest)) = list.pop_first()
            && oldest.is_forgotten
        {
            self.evicted.push(key);
        }
    }

    /// Notes that an alarm's id is forgotten. Returns whether its stored record must stay.
    pub fn retains(&mut self, key: Key) -> bool {
        let found = self.lists.iter_mut().flatten().find(|((_, own), _)| *own == key);
        found.map(|(_, ended)| ended.is_forgotten = true).is_some()
    }

    pub fn get(&self, key: Key) -> Option<&Case> {
        let found = self.lists.iter().flatten().find(|((_, own), _)| *own == key);
        found.map(|(_, ended)| &*ended.case)
    }

    pub fn newest_first(&self) -> Vec<(Key, &Case)> {
        let mut all: Vec<_> = self.lists.iter().flatten().collect();
        all.sort_by_key(|(place, _)| std::cmp::Reverse(**place));
        all.into_iter().map(|((_, key), ended)| (*key, &*ended.case)).collect()
    }
}
