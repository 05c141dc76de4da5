//! How far the fleet's inputs are read, and so whether silence means anything.

use crate::events::{Millis, Span};

/// Progress that is older than this, or that jumps by more, shows that Weir was behind or cut off.
const STALE: Millis = 3_000;
/// How long a new owner lets waiting overrides arrive before it ends one whose time has passed.
const CATCH_UP: Millis = 5_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    started: Millis,
    through: Option<Millis>,
    /// Since when progress has been current without a break.
    resumed: Millis,
}

impl Progress {
    pub fn starting(now: Millis) -> Self {
        Self { started: now, through: None, resumed: now }
    }

    /// Takes a report. If it is current and follows the last without a gap, gives the time between.
    pub fn advance(&mut self, through: Millis, now: Millis) -> Option<Millis> {
        let step = self.through.map(|last| (through - last).max(0));
        self.through = self.through.max(Some(through));
        let watched = step.filter(|step| *step <= STALE && self.is_current(now));
        if watched.is_none() {
            self.resumed = now;
        }
        watched
    }

    pub fn is_current(&self, now: Millis) -> bool {
        self.through.is_some_and(|through| now - through <= STALE)
    }

    pub fn through(&self) -> Option<Millis> {
        self.through
    }

    pub fn resumed(&self) -> Millis {
        self.resumed
    }

    /// For how long, at `until`, something that was last heard of at a given time has surely been
    /// silent. Across a break nobody may have been able to speak, so the count starts again, after
    /// `grace`. Time that progress has not covered without a break does not count.
    pub fn silence_until(self, until: Millis, grace: Span) -> impl Fn(Option<Millis>) -> Millis {
        let is_covered = self.is_current(until);
        move |last| {
            let from =
                last.filter(|last| *last >= self.resumed).unwrap_or(self.resumed + grace.millis());
            if is_covered { (until - from).max(0) } else { 0 }
        }
    }

    /// When to end an override that is due at `due`. One that fell due while Weir was away may have
    /// been extended by a record that is still on its way.
    pub fn expiry_time(&self, due: Millis) -> Millis {
        let caught_up = self.through.is_some_and(|through| through >= self.started.min(due));
        if caught_up { due } else { due.max(self.started + CATCH_UP) }
    }
}
