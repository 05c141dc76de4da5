//! Predicts when a consumer group commits next, so that the lag poller reads the group about as
//! often as it commits. A *sweep* is one pass of the poller over the watched groups.
//!
//! A group *rests* in the sweeps before its next commit is due. Such a sweep neither reads nor
//! reports it, so its commits are never paired with end offsets from a later time.

use super::schedule::SLOW_REFRESH_SWEEPS;
use crate::events::Millis;

/// A group that was read this long ago is read again, however long a sweep is.
const MAX_REST: Millis = 4_800;
/// One in this many commits is looked for a sweep early, which shows whether they have sped up.
const PROBE_EVERY: u64 = 3;
/// A group that had committed twice within this time is late once it has been silent for as long.
const QUICK_GAP: Millis = 3_000;
/// A silence of this length has been looked into, and no longer makes the group late.
const LATE_UNTIL: Millis = 15_000;

/// A sweep's number and time.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub sweep: u64,
    pub at: Millis,
}

#[derive(Default)]
pub struct Pace {
    read: Moment,
    /// When the commits were last found to have moved.
    moved: Option<Moment>,
    moves: u64,
    /// The sweeps between the last three moves, the latest first. 0 stands for unknown.
    gaps: [u64; 2],
    /// Whether the last two moves were within `QUICK_GAP`.
    is_quick: bool,
}

impl Pace {
    /// Notes that the group's commits were read, and whether they differ from the last reading.
    pub fn note(&mut self, now: Moment, has_moved: bool) {
        self.read = now;
        if !has_moved {
            return;
        }
        if let Some(before) = self.moved {
            let is_early = self.due().is_some_and(|due| now.sweep < due);
            self.gaps = [now.sweep - before.sweep, if is_early { 0 } else { self.gaps[0] }];
            self.is_quick = now.at - before.at <= QUICK_GAP;
        }
        (self.moved, self.moves) = (Some(now), self.moves + 1);
    }

    /// Returns the sweep that should show the next commit, if the last ones came at even intervals
    /// of several sweeps.
    fn due(&self) -> Option<u64> {
        let [latest, earlier] = self.gaps;
        let period = latest.min(earlier);
        (period >= 3 && latest.abs_diff(earlier) <= 1).then_some(self.moved?.sweep + period)
    }

    /// Returns whether the group commits at even intervals, and has not missed its turn.
    pub fn is_on_time(&self, sweep: u64) -> bool {
        self.due().is_some_and(|due| sweep <= due + 1)
    }

    pub fn may_rest(&self, now: Moment) -> bool {
        let lead = u64::from(self.moves.is_multiple_of(PROBE_EVERY));
        self.due().is_some_and(|due| now.sweep + lead < due)
            && now.sweep < self.read.sweep + SLOW_REFRESH_SWEEPS
            && now.at - self.read.at < MAX_REST
    }

    /// Returns whether a group that committed in quick succession has just fallen silent. It may
    /// soon count as stalled, so its members and its oldest waiting records have to be read.
    pub fn is_late(&self, at: Millis) -> bool {
        let silent = self.moved.map_or(0, |moved| at - moved.at);
        self.is_quick && (QUICK_GAP..LATE_UNTIL).contains(&silent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the sweeps, of the first 300, that read a group whose commit is `commit(sweep)`.
    fn reads(interval: Millis, commit: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut pace, mut known) = (Pace::default(), 0);
        let mut is_read = |sweep: u64| {
            let now = Moment { sweep, at: sweep as Millis * interval };
            let is_read = !pace.may_rest(now);
            if is_read {
                pace.note(now, std::mem::replace(&mut known, commit(sweep)) != known);
            }
            is_read
        };
        (1..=300).filter(|sweep| is_read(*sweep)).collect()
    }

    #[test]
    fn a_regular_commit_is_seen_in_its_own_sweep_with_about_a_third_of_the_reads() {
        for period in [5, 7, 30] {
            let reads = reads(1_000, |sweep| sweep / period);
            assert!((1..=300 / period).all(|turn| reads.contains(&(turn * period))), "{period}");
            assert!(reads.iter().filter(|sweep| **sweep > 90).count() <= 75, "{reads:?}");
            assert!(reads.windows(2).all(|pair| pair[1] - pair[0] <= 5), "{reads:?}");
        }
    }

    #[test]
    fn a_group_that_speeds_up_or_stops_is_read_in_every_sweep() {
        for later in [0, 1] {
            let reads =
                reads(1_000, |sweep| sweep.min(100) / 5 + later * sweep.saturating_sub(100));
            assert!((115..=300).all(|sweep| reads.contains(&sweep)), "{reads:?}");
        }
    }

    #[test]
    fn no_group_rests_between_sweeps_that_are_far_apart() {
        assert_eq!(reads(5_000, |sweep| sweep / 5).len(), 300);
    }
}
