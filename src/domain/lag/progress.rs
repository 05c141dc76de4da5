//! What one group has done on one partition lately.

use std::collections::VecDeque;

use super::arrivals::{Arrival, between};
use super::sample::{Backlog, PartitionSample};
use crate::events::Millis;

/// The window is kept as this many slices, however many samples fall into it.
const SLICES: Millis = 6;
/// September 2001. An earlier timestamp is a count of seconds, or a clock that was never set.
const EARLIEST_TIMESTAMP: Millis = 1_000_000_000_000;
/// How far a producer's clock may be ahead of ours and still count as right.
const CLOCK_SLACK: Millis = 2_000;

#[derive(Clone, Copy, Debug)]
struct Slice {
    at: Millis,
    /// The count of consumed records when the slice began.
    consumed: u64,
    /// The least backlog just after a commit. Between commits lag rises in the healthiest group.
    trough: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Progress {
    last: Option<(Option<i64>, Backlog)>,
    consumed: u64,
    slices: VecDeque<Slice>,
    /// The offset and time of the last record whose timestamp was believed.
    dated: Option<(i64, Millis)>,
    /// Since when records have been ready with no commit.
    pub waiting_since: Option<Millis>,
    pub rewound_at: Option<Millis>,
    /// Whether the group has committed or been caught up since the history last started anew.
    pub has_kept_up: bool,
}

impl Progress {
    /// Forgets rates and waiting, when the past says nothing about what the consumer does now.
    pub fn restart(&mut self) {
        self.slices.clear();
        self.waiting_since = None;
        self.has_kept_up = false;
    }

    /// The last commit seen.
    pub fn committed(&self) -> Option<i64> {
        self.last?.0
    }

    /// Whether `committed` is further on than the last commit seen.
    pub fn is_passed_by(&self, committed: Option<i64>) -> bool {
        self.last.is_some_and(|(before, _)| committed > before)
    }

    pub fn observe(
        &mut self,
        at: Millis,
        committed: Option<i64>,
        backlog: Backlog,
        window: Millis,
    ) {
        let advanced = self.is_passed_by(committed);
        match self.last.map(|(before, was)| (before, committed, was)) {
            // The log was replaced, or the group deleted.
            Some((_, _, was)) if backlog.end < was.end => *self = Self::default(),
            Some((Some(_), None, _)) => *self = Self::default(),
            // A first commit does not tell where the consumer began.
            Some((None, Some(_), _)) => self.restart(),
            Some((Some(before), Some(now), _)) if now < before => {
                self.restart();
                self.rewound_at = Some(at);
            }
            Some((Some(before), Some(now), was)) if now > before => {
                self.consumed += (now.min(backlog.end) - was.from).max(0) as u64;
            }
            _ => {}
        }
        self.last = Some((committed, backlog));

        let settled = advanced || backlog.ready == 0;
        self.has_kept_up |= settled;
        let since = self.waiting_since.filter(|_| !settled).unwrap_or(at);
        self.waiting_since = (backlog.ready > 0).then_some(since);

        if self.slices.back().is_none_or(|slice| at - slice.at >= window / SLICES) {
            self.slices.push_back(Slice { at, consumed: self.consumed, trough: None });
        }
        while self.slices.get(1).is_some_and(|slice| slice.at <= at - window) {
            self.slices.pop_front();
        }
        if settled && let Some(slice) = self.slices.back_mut() {
            slice.trough = Some(slice.trough.map_or(backlog.ready, |low| low.min(backlog.ready)));
        }
    }

    /// How long records have been ready with no commit.
    pub fn waited(&self, at: Millis) -> Option<Millis> {
        self.waiting_since.map(|since| at - since)
    }

    pub fn rewound(&self, at: Millis, window: Millis) -> bool {
        self.rewound_at.is_some_and(|then| at - then < window)
    }

    /// Records committed a second, once a slice of the window has passed.
    pub fn rate(&self, at: Millis, window: Millis) -> Option<f64> {
        let first = self.slices.front().filter(|first| at - first.at >= window / SLICES)?;
        Some((self.consumed - first.consumed) as f64 * 1_000.0 / (at - first.at).max(1) as f64)
    }

    /// By how much the backlog rose over a whole window, if it rose through each third of it.
    pub fn growth(&self, at: Millis, window: Millis) -> Option<u64> {
        self.slices.front().filter(|first| at - first.at >= window)?;
        let troughs = || self.slices.iter().filter_map(|slice| slice.trough);
        let count = troughs().count();
        let least =
            |third: usize| troughs().take(count * (third + 1) / 3).skip(count * third / 3).min();
        let (early, middle, late) = (least(0)?, least(1)?, least(2)?);
        (early < middle && middle < late).then(|| late - early)
    }

    /// How long the oldest waiting record has waited. Its timestamp counts only where it agrees
    /// with what was seen.
    pub fn age(
        &mut self,
        at: Millis,
        sample: &PartitionSample,
        oldest: i64,
        arrival: Arrival,
        window: Millis,
    ) -> Option<u64> {
        let stamp = sample.timestamp.filter(|_| sample.next == Some(oldest));
        let arrived = match arrival {
            Arrival::Seen { after, by, likely } => {
                stamp.filter(|stamp| (after..=by).contains(stamp)).unwrap_or(likely)
            }
            Arrival::Before { by, end } => {
                let sane = |stamp: &Millis| (EARLIEST_TIMESTAMP..=by + CLOCK_SLACK).contains(stamp);
                self.dated = stamp.filter(sane).map(|stamp| (oldest, stamp.min(by))).or(self.dated);
                match self.dated.filter(|dated| dated.0 <= oldest) {
                    Some(dated) => between(dated, (end, by), oldest),
                    // Only a lower bound is known, and a small one would pass for good news.
                    None if at - by < window => return None,
                    None => by,
                }
            }
        };
        Some((at - arrived).max(0) as u64)
    }
}
