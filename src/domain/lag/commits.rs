//! Tracks one consumer group's recent commits on one partition. They give its rate, how long
//! records have waited, and whether lag is growing over the *window*, which is `lag.window`.
//!
//! Records are *ready* if a consumer could fetch them now. A backlog's `from` is the offset at
//! which a consumer would resume.

use std::collections::VecDeque;

use super::arrivals::{Arrival, interpolate};
use super::sample::{Backlog, PartitionSample};
use crate::events::Millis;

/// The window is kept as this many slices, so that memory does not grow with the number of samples,
/// or readings of the offsets, that fall into it.
const SLICES: Millis = 6;
/// The earliest plausible record timestamp, which is in September 2001. An earlier one is in
/// seconds, or from a clock that was never set.
const EARLIEST_TIMESTAMP: Millis = 1_000_000_000_000;
/// How far a producer's clock may be ahead of ours and still count as right.
const MAX_CLOCK_SKEW: Millis = 2_000;

/// One part of the window, from the time `at` until the next slice begins.
#[derive(Clone, Copy, Debug)]
struct Slice {
    at: Millis,
    /// The count of consumed records when the slice began.
    consumed: u64,
    /// The smallest backlog just after a commit. Lag rises between commits even in a healthy group,
    /// so only these troughs show a trend. It is `NO_TROUGH` until there is one.
    trough: u64,
}

/// Stands for no trough. An `Option` would make each partition's slices a third larger.
const NO_TROUGH: u64 = u64::MAX;

#[derive(Debug, Default)]
pub struct CommitHistory {
    /// The committed offset and the backlog in the last sample.
    last: Option<(Option<i64>, Backlog)>,
    /// The running count of records that commits have passed.
    consumed: u64,
    slices: VecDeque<Slice>,
    /// The offset and time of the last record with a plausible timestamp.
    last_dated: Option<(i64, Millis)>,
    /// The time since which records have been ready with no commit.
    pub waiting_since: Option<Millis>,
    /// When the committed offset last moved forward.
    advanced_at: Option<Millis>,
    /// When the committed offset last moved backwards.
    pub rewound_at: Option<Millis>,
    /// Whether the group has committed or been caught up since the last reset.
    pub has_kept_up: bool,
}

impl CommitHistory {
    /// Forgets the rate and the wait. It is called when the past no longer predicts the consumer.
    pub fn reset(&mut self) {
        self.slices.clear();
        self.waiting_since = None;
        self.advanced_at = None;
        self.has_kept_up = false;
    }

    /// Returns the last committed offset that was seen.
    pub fn committed(&self) -> Option<i64> {
        self.last?.0
    }

    /// Returns whether `committed` is beyond the last commit that was seen.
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
            // The log was replaced, or the group was deleted.
            Some((_, _, was)) if backlog.end < was.end => *self = Self::default(),
            Some((Some(_), None, _)) => *self = Self::default(),
            // A first commit does not tell where the consumer began.
            Some((None, Some(_), _)) => self.reset(),
            Some((Some(before), Some(now), _)) if now < before => {
                self.reset();
                self.rewound_at = Some(at);
            }
            Some((Some(before), Some(now), was)) if now > before => {
                self.advanced_at = Some(at);
                self.consumed += (now.min(backlog.end) - was.from).max(0) as u64;
            }
            _ => {}
        }
        self.last = Some((committed, backlog));

        let is_keeping_up = advanced || backlog.ready == 0;
        self.has_kept_up |= is_keeping_up;
        let since = self.waiting_since.filter(|_| !is_keeping_up).unwrap_or(at);
        self.waiting_since = (backlog.ready > 0).then_some(since);

        if self.slices.back().is_none_or(|slice| at - slice.at >= window / SLICES) {
            self.slices.push_back(Slice { at, consumed: self.consumed, trough: NO_TROUGH });
        }
        while self.slices.get(1).is_some_and(|slice| slice.at <= at - window) {
            self.slices.pop_front();
        }
        if is_keeping_up && let Some(slice) = self.slices.back_mut() {
            slice.trough = slice.trough.min(backlog.ready);
        }
    }

    /// Returns how long records have been ready with no commit.
    pub fn waited(&self, at: Millis) -> Option<Millis> {
        self.waiting_since.map(|since| at - since)
    }

    /// Returns whether the committed offset moved forward within the last `window`.
    pub fn is_active(&self, at: Millis, window: Millis) -> bool {
        self.advanced_at.is_some_and(|then| at - then < window)
    }

    /// Returns whether the committed offset moved backwards within the last `window`.
    pub fn rewound(&self, at: Millis, window: Millis) -> bool {
        self.rewound_at.is_some_and(|then| at - then < window)
    }

    /// Returns the records committed per second, once one slice of the window has passed.
    pub fn rate(&self, at: Millis, window: Millis) -> Option<f64> {
        let first = self.slices.front().filter(|first| at - first.at >= window / SLICES)?;
        Some((self.consumed - first.consumed) as f64 * 1_000.0 / (at - first.at).max(1) as f64)
    }

    /// Returns how much the backlog rose over a whole window, if it rose in each third of it.
    pub fn growth(&self, at: Millis, window: Millis) -> Option<u64> {
        self.slices.front().filter(|first| at - first.at >= window)?;
        let troughs = || self.slices.iter().map(|slice| slice.trough).filter(|it| *it != NO_TROUGH);
        let count = troughs().count();
        let lowest =
            |third: usize| troughs().take(count * (third + 1) / 3).skip(count * third / 3).min();
        let (early, middle, late) = (lowest(0)?, lowest(1)?, lowest(2)?);
        (early < middle && middle < late).then(|| late - early)
    }

    /// Returns how long the oldest waiting record, at the offset `oldest`, has waited. The record's
    /// timestamp is used only if it agrees with the observed arrival.
    pub fn age(
        &mut self,
        at: Millis,
        sample: &PartitionSample,
        oldest: i64,
        arrival: Arrival,
        window: Millis,
    ) -> Option<u64> {
        // `timestamp` is that of the record at `sample.next`.
        let timestamp = sample.timestamp.filter(|_| sample.next == Some(oldest));
        // `Seen` means that the record arrived between two samples, taken at `after` and `by`.
        // `Before` means that it was already there in the first, taken at `by` with the log at
        // `end`.
        let arrived = match arrival {
            Arrival::Seen { after, by, likely } => {
                timestamp.filter(|timestamp| (after..=by).contains(timestamp)).unwrap_or(likely)
            }
            Arrival::Before { by, end } => {
                let is_plausible = |timestamp: &Millis| {
                    (EARLIEST_TIMESTAMP..=by + MAX_CLOCK_SKEW).contains(timestamp)
                };
                self.last_dated = timestamp
                    .filter(is_plausible)
                    .map(|timestamp| (oldest, timestamp.min(by)))
                    .or(self.last_dated);
                match self.last_dated.filter(|last_dated| last_dated.0 <= oldest) {
                    Some(last_dated) => interpolate(last_dated, (end, by), oldest),
                    // Only a lower bound is known, and a small one would look like good news.
                    None if at - by < window => return None,
                    None => by,
                }
            }
        };
        Some((at - arrived).max(0) as u64)
    }
}
