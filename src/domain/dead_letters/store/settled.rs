//! Indexes the settled dead letters, which have their final outcome, by the time of that outcome.

use std::collections::BTreeSet;

use crate::domain::dead_letters::letter::Key;
use crate::events::Millis;

/// The API lists this many settled letters. Older ones are kept only to recognize duplicates.
const MAX_LISTED: usize = 10_000;

#[derive(Default)]
pub struct SettledIndex {
    listed: BTreeSet<(Millis, Key)>,
    unlisted: BTreeSet<(Millis, Key)>,
}

impl SettledIndex {
    /// Adds a letter. Returns the letter that is no longer listed because of it.
    pub fn insert(&mut self, at: Millis, key: Key) -> Option<Key> {
        self.listed.insert((at, key));
        if self.listed.len() <= MAX_LISTED {
            return None;
        }
        let (at, oldest) = self.listed.pop_first()?;
        self.unlisted.insert((at, oldest));
        Some(oldest)
    }

    pub fn remove(&mut self, at: Millis, key: Key) {
        self.listed.remove(&(at, key));
        self.unlisted.remove(&(at, key));
    }

    pub fn count(&self) -> usize {
        self.listed.len() + self.unlisted.len()
    }

    pub fn oldest(&self) -> Option<(Millis, Key)> {
        self.unlisted.first().or(self.listed.first()).copied()
    }

    pub fn is_listed(&self, at: Millis, key: Key) -> bool {
        self.listed.contains(&(at, key))
    }

    pub fn unlisted(&self) -> impl Iterator<Item = Key> {
        self.unlisted.iter().map(|(_, key)| *key)
    }
}
