//! The newest records of a topic, within a budget, in the order of their time.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::events::{Decision, Millis, Rejected, mask};

/// A record's time, partition and offset. It is the same on every copy.
pub type Mark = (Millis, i32, i64);

pub trait Dated {
    fn at(&self) -> Millis;

    /// Hides credentials. A record on the topic may be older than the rules for masking.
    fn mask(&mut self) {}
}

impl Dated for Decision {
    fn at(&self) -> Millis {
        self.at
    }
}

impl Dated for Rejected {
    fn at(&self) -> Millis {
        self.at
    }

    fn mask(&mut self) {
        (self.error, self.value) = (mask::text(&self.error), mask::text(&self.value));
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Line<T> {
    /// Its partition and offset on its own topic, such as `0:17`.
    pub position: String,
    #[serde(flatten)]
    pub record: T,
}

pub struct Logbook<T> {
    /// Each with the size of its JSON.
    lines: BTreeMap<Mark, (Arc<Line<T>>, usize)>,
    bytes: usize,
    most_bytes: usize,
    /// Whether the topic has records that this lacks.
    pub is_cut: bool,
}

pub struct Page<T> {
    pub lines: Vec<Line<T>>,
    /// That of the last line, if more follow.
    pub next: Option<Mark>,
    /// Whether nothing in the range has been cut off.
    pub is_complete: bool,
}

impl<T: Dated + Clone> Logbook<T> {
    pub fn new(most_bytes: usize) -> Self {
        Self { lines: BTreeMap::new(), bytes: 0, most_bytes, is_cut: false }
    }

    pub fn add(
        &mut self,
        partition: i32,
        offset: i64,
        mut record: T,
        bytes: usize,
    ) -> Arc<Line<T>> {
        record.mask();
        let mark = (record.at(), partition, offset);
        let line = Arc::new(Line { position: format!("{partition}:{offset}"), record });
        let replaced = self.lines.insert(mark, (line.clone(), bytes));
        self.bytes = self.bytes + bytes - replaced.map_or(0, |(_, bytes)| bytes);
        while self.bytes > self.most_bytes
            && let Some((_, (_, bytes))) = self.lines.pop_first()
        {
            (self.bytes, self.is_cut) = (self.bytes - bytes, true);
        }
        line
    }

    /// The newest first, from `since` on and before both `until` and the mark `before`.
    pub fn page(
        &self,
        [since, until]: [Option<Millis>; 2],
        before: Option<Mark>,
        limit: usize,
        is_wanted: impl Fn(&T) -> bool,
    ) -> Page<T> {
        let end = (until.unwrap_or(Millis::MAX), i32::MIN, i64::MIN);
        let older = self.lines.range(..before.map_or(end, |mark| mark.min(end))).rev();
        let within = older.take_while(|((at, ..), _)| Some(*at) >= since);
        let mut wanted = within.filter(|(_, (line, _))| is_wanted(&line.record));
        let found: Vec<_> = wanted.by_ref().take(limit).collect();
        let oldest = self.lines.first_key_value().map(|((at, ..), _)| *at);
        Page {
            next: wanted.next().and(found.last()).map(|(mark, _)| **mark),
            lines: found.into_iter().map(|(_, (line, _))| Line::clone(line)).collect(),
            is_complete: !self.is_cut || (oldest.is_some() && since > oldest),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two records a millisecond, from 0 to 4, of 10 bytes each.
    fn book(most_bytes: usize) -> Logbook<Decision> {
        let mut book = Logbook::new(most_bytes);
        for offset in 0..10 {
            book.add(0, offset, Decision { at: offset / 2, ..Decision::default() }, 10);
        }
        book
    }

    fn positions(page: &Page<Decision>) -> Vec<&str> {
        page.lines.iter().map(|line| &*line.position).collect()
    }

    #[test]
    fn a_page_may_end_between_records_of_one_millisecond() {
        let (book, range) = (book(100), [Some(1), Some(4)]);
        let first = book.page(range, None, 3, |_| true);
        let second = book.page(range, first.next, 3, |_| true);
        assert_eq!(positions(&first), ["0:7", "0:6", "0:5"]);
        assert_eq!((positions(&second), second.next), (vec!["0:4", "0:3", "0:2"], None));
        assert!(first.is_complete);
    }

    #[test]
    fn past_its_budget_the_oldest_go_and_a_page_that_reaches_them_says_so() {
        let book = book(30);
        assert_eq!(positions(&book.page([None; 2], None, 9, |_| true)), ["0:9", "0:8", "0:7"]);
        let is_complete = |since| book.page([since, None], None, 9, |_| true).is_complete;
        assert_eq!([None, Some(3), Some(4)].map(is_complete), [false, false, true]);
    }
}
