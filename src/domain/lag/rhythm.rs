//! Learns how regularly a consumer group commits, and says from that how long its records may wait
//! before they count as stalled. The *window* is the default of `lag.window`, and a *sample* is one
//! reading of the group's offsets.
//!
//! A group is *brisk* while it commits every second or two. If all of a brisk group falls silent,
//! that is a stall long before the window has passed. A *disturbance*, such as a rebalance, a pause
//! or a gap in the samples, explains a silence, so the group has to prove brisk again after one.

use crate::events::Millis;

/// The longest time between two commits of a brisk group, as samples a second apart show it.
const BRISK_GAP: Millis = 2_500;
/// How long a group has to commit at that pace to count as brisk.
const BRISK_AFTER: Millis = 10_000;
/// How long the records of a brisk group may wait. With a sample each second, a stall shows after 8
/// to 9 s. One sample more could be later than Burrow, which takes 9 to 10 s.
const BRISK_LIMIT: Millis = 7_500;
/// A group that commits after records have waited this long may work in batches.
const LONG_WAIT: Millis = 3_500;
/// How long such a wait keeps the group from counting as brisk. It covers a daily batch.
const LONG_WAIT_MEMORY: Millis = 26 * HOUR;
const HOUR: Millis = 3_600_000;
/// The time beyond the window in which a rebalance shows that a member had crashed. Kafka's default
/// session timeout is as long as the window.
const CRASH_GRACE: Millis = 5_000;
/// The time after a rebalance in which a partition's new consumer has to commit.
const REBALANCE_GRACE: Millis = 15_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Rhythm {
    /// The first and the last of the commits that have followed each other within `BRISK_GAP`.
    run: Option<(Millis, Millis)>,
    has_been_brisk: bool,
    /// The start of the hour in which the last long wait ended. It is stored, so it must not change
    /// with every batch.
    long_wait_at: Option<Millis>,
    disturbed_at: Option<Millis>,
    rebalanced_at: Option<Millis>,
    /// The time of the last sample, and the members in it.
    last: Option<(Millis, Option<u32>)>,
}

/// What one sample says of a group's rhythm.
pub struct Beat {
    pub at: Millis,
    /// The longest time between two samples that is no gap, unless the group is brisk.
    pub fresh: Millis,
    pub members: Option<u32>,
    pub rebalancing: bool,
    /// Whether one of the group's topics is paused or throttled, or an instance may be restarting.
    pub is_restrained: bool,
    /// Whether a topic or a partition could not be read. The consumers may not reach it either.
    pub is_partial: bool,
    /// If commits have moved forward, since when the longest waiting of those partitions had waited.
    pub commit_after: Option<Millis>,
}

impl Rhythm {
    /// Restores what [`stored`](Self::stored) returned.
    pub fn restored(long_wait_at: Option<Millis>) -> Self {
        Self { long_wait_at, has_been_brisk: long_wait_at.is_some(), ..Self::default() }
    }

    /// Returns the last long wait of a group that could otherwise be taken for brisk.
    pub fn stored(&self) -> Option<Millis> {
        self.long_wait_at.filter(|_| self.has_been_brisk)
    }

    pub fn observe(&mut self, beat: &Beat) {
        let at = beat.at;
        let last = self.last.replace((at, beat.members));
        // A broker that keeps Weir waiting for a few seconds may do the same to a brisk group. The
        // commits in such a late sample may also be much older than the sample.
        let is_brisk = self.run.is_some_and(|(first, last)| last - first >= BRISK_AFTER);
        let longest = if is_brisk { BRISK_GAP } else { beat.fresh };
        let is_after_gap = last.is_some_and(|(then, _)| !(0..=longest).contains(&(at - then)));
        let is_rebalance = beat.rebalancing || last.is_some_and(|(_, were)| were != beat.members);
        if is_rebalance {
            self.rebalanced_at = Some(at);
        }
        self.long_wait_at.take_if(|then| at - *then > LONG_WAIT_MEMORY);
        if is_rebalance || is_after_gap || beat.is_restrained || beat.is_partial {
            (self.run, self.disturbed_at) = (None, Some(at));
        } else if let Some(since) = beat.commit_after {
            let is_explained = self.disturbed_at.is_some_and(|then| since - then <= BRISK_GAP);
            if at - since >= LONG_WAIT && !is_explained {
                self.long_wait_at = Some(at - at % HOUR);
            }
            let run = self.run.filter(|(_, last)| at - last <= BRISK_GAP);
            let first = run.map_or(at, |(first, _)| first);
            self.run = Some((first, at));
            self.has_been_brisk |= at - first >= BRISK_AFTER;
        }
    }

    /// Returns whether the group was brisk until about `since`, and has made no commit for so long
    /// that records which have waited from then on are stalled.
    pub fn has_broken_off(&self, since: Millis, at: Millis) -> bool {
        self.long_wait_at.is_none()
            && self.run.is_some_and(|(first, last)| {
                last - first >= BRISK_AFTER
                    && since - last <= BRISK_GAP
                    && at - since.max(last) >= BRISK_LIMIT
            })
    }

    /// Returns the time beyond the window that a group gets to hand a crashed member's partitions
    /// to another. Rebalances that never end get one more window.
    pub fn grace(&self, at: Millis, window: Millis) -> Millis {
        if !self.has_been_brisk {
            0
        } else if self.rebalanced_at.is_some_and(|then| at - then < REBALANCE_GRACE) {
            window
        } else if self.last.is_some_and(|(_, members)| members > Some(1)) {
            CRASH_GRACE
        } else {
            0
        }
    }
}
