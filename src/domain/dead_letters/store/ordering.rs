//! The order among dead letters that share an `orderKey`. Under a policy with `ordered = true`,
//! each of them waits until the earlier ones are *settled*: have their final outcome.

use std::collections::BTreeSet;
use std::num::NonZeroU64;

use crate::domain::dead_letters::letter::{Key, Letter};

/// Each entry is the digest of an order key, and the place and the key of an unsettled letter. The
/// place is the key, except that an edited letter has its original's.
#[derive(Default)]
pub struct OrderIndex(BTreeSet<(NonZeroU64, Key, Key)>);

impl OrderIndex {
    /// Adds a letter, or removes it if it is settled. Returns the first unsettled letter with the
    /// same order key, which is the only one that may be attempted. For a letter without an order
    /// key, it returns that letter.
    pub fn update(&mut self, key: Key, letter: &Letter) -> Option<Key> {
        let Some(order_key) = letter.order_key else { return Some(key) };
        if letter.state.is_settled() {
            self.0.remove(&(order_key, letter.place(key), key));
        } else {
            self.0.insert((order_key, letter.place(key), key));
        }
        self.0.range((order_key, 0, 0)..(order_key, Key::MAX, 0)).next().map(|(.., key)| *key)
    }

    pub fn previous(&self, key: Key, letter: &Letter) -> Option<Key> {
        let order_key = letter.order_key?;
        let own = (order_key, letter.place(key), key);
        self.0.range((order_key, 0, 0)..own).next_back().map(|(.., key)| *key)
    }

    pub fn next(&self, key: Key, letter: &Letter) -> Option<Key> {
        let order_key = letter.order_key?;
        let after = (order_key, letter.place(key), key + 1);
        self.0.range(after..(order_key, Key::MAX, 0)).next().map(|(.., key)| *key)
    }
}
