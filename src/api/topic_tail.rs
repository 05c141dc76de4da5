//! Keeps the newest records of a topic in memory, ordered by time and within a budget of bytes.
//!
//! The API lists decisions and rejected records from such a *tail*, so it needs no Redis for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::events::{Decision, Millis, Rejected, mask};

/// A record's time, partition and offset. Every node gives a record the same key, so it can serve
/// as a cursor.
pub type EntryKey = (Millis, i32, i64);

/// A record that a tail can hold.
pub trait Timestamped {
    fn at(&self) -> Millis;

    /// Masks credentials. A record on the topic may have been written before a masking rule
    /// existed.
    fn mask(&mut self) {}
}

impl Timestamped for Decision {
    fn at(&self) -> Millis {
        self.at
    }
}

impl Timestamped for Rejected {
    fn at(&self) -> Millis {
        self.at
    }

    fn mask(&mut self) {
        (self.error, self.value) = (mask::text(&self.error), mask::text(&self.value));
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct TailEntry<T> {
    /// The record's partition and offset, such as `0:17`.
    pub position: String,
    #[serde(flatten)]
    pub record: T,
}

pub struct TopicTail<T> {
    /// Each entry with the size of its JSON.
    entries: BTreeMap<EntryKey, (Arc<TailEntry<T>>, usize)>,
    bytes: usize,
    max_bytes: usize,
    /// Whether the topic has older records than the ones kept here.
    pub is_truncated: bool,
}

pub struct Page<T> {
    pub entries: Vec<TailEntry<T>>,
    /// The key of the last entry, if more entries follow.
    pub next: Option<EntryKey>,
    /// Whether the tail reaches back to the start of the range.
    pub is_complete: bool,
}

impl<T: Timestamped + Clone> TopicTail<T> {
    pub fn new(max_bytes: usize) -> Self {
        Self { entries: BTreeMap::new(), bytes: 0, max_bytes, is_truncated: false }
    }

    /// Adds a record whose JSON has `bytes` bytes, and evicts the oldest ones while over budget.
    pub fn add(
        &mut self,
        partition: i32,
        offset: i64,
        mut record: T,
        bytes: usize,
    ) -> Arc<TailEntry<T>> {
        record.mask();
        let key = (record.at(), partition, offset);
        let entry = Arc::new(TailEntry { position: format!("{partition}:{offset}"), record });
        let replaced = self.entries.insert(key, (entry.clone(), bytes));
        self.bytes = self.bytes + bytes - replaced.map_or(0, |(_, bytes)| bytes);
        while self.bytes > self.max_bytes
            && let Some((_, (_, bytes))) = self.entries.pop_first()
        {
            (self.bytes, self.is_truncated) = (self.bytes - bytes, true);
        }
        entry
    }

    /// Returns up to `limit` wanted entries from `since` up to but not including `until`, newest
    /// first. `before` is the `next` of the previous page.
    pub fn page(
        &self,
        [since, until]: [Option<Millis>; 2],
        before: Option<EntryKey>,
        limit: usize,
        is_wanted: impl Fn(&T) -> bool,
    ) -> Page<T> {
        let end = (until.unwrap_or(Millis::MAX), i32::MIN, i64::MIN);
        let older = self.entries.range(..before.map_or(end, |key| key.min(end))).rev();
        let within = older.take_while(|((at, ..), _)| Some(*at) >= since);
        let mut wanted = within.filter(|(_, (entry, _))| is_wanted(&entry.record));
        let found: Vec<_> = wanted.by_ref().take(limit).collect();
        let oldest = self.entries.first_key_value().map(|((at, ..), _)| *at);
        Page {
            next: wanted.next().and(found.last()).map(|(key, _)| **key),
            entries: found.into_iter().map(|(_, (entry, _))| TailEntry::clone(entry)).collect(),
            is_complete: !self.is_truncated || (oldest.is_some() && since > oldest),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a tail with two records of 10 bytes for each millisecond from 0 to 4.
    fn tail(max_bytes: usize) -> TopicTail<Decision> {
        let mut tail = TopicTail::new(max_bytes);
        for offset in 0..10 {
            tail.add(0, offset, Decision { at: offset / 2, ..Decision::default() }, 10);
        }
        tail
    }

    fn positions(page: &Page<Decision>) -> Vec<&str> {
        page.entries.iter().map(|entry| &*entry.position).collect()
    }

    #[test]
    fn a_page_may_end_between_records_of_one_millisecond() {
        let (tail, range) = (tail(100), [Some(1), Some(4)]);
        let first = tail.page(range, None, 3, |_| true);
        let second = tail.page(range, first.next, 3, |_| true);
        assert_eq!(positions(&first), ["0:7", "0:6", "0:5"]);
        assert_eq!((positions(&second), second.next), (vec!["0:4", "0:3", "0:2"], None));
        assert!(first.is_complete);
    }

    #[test]
    fn the_oldest_are_evicted_over_budget_and_a_page_that_needs_them_is_incomplete() {
        let tail = tail(30);
        assert_eq!(positions(&tail.page([None; 2], None, 9, |_| true)), ["0:9", "0:8", "0:7"]);
        let is_complete = |since| tail.page([since, None], None, 9, |_| true).is_complete;
        assert_eq!([None, Some(3), Some(4)].map(is_complete), [false, false, true]);
    }
}
