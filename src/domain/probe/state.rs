//! From single results to a status that one blip cannot change.

use super::ProbeResult;
use crate::events::DependencyStatus::{self, Down, Overloaded, Unknown, Up};
use crate::events::{Millis, Span};

/// How many results in a row change a status, and how long a result counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thresholds {
    failures: u32,
    successes: u32,
    lifetime: Millis,
}

impl Thresholds {
    const MISSED_ROUNDS: Millis = 3;
    /// For a result's way through the journal, which does not shrink with the interval.
    const TRANSIT: Millis = 2_000;

    pub(super) fn new(failures: u32, successes: u32, interval: Span, timeout: Span) -> Self {
        let round = interval.max(timeout).millis();
        Self { failures, successes, lifetime: Self::MISSED_ROUNDS * round + Self::TRANSIT }
    }
}

/// The results in a row on each side of the two borders between `Up`, `Overloaded` and `Down`.
/// Counting equal results would leave a target `Up` while it alternates between the other two.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Runs {
    up: u32,
    not_up: u32,
    down: u32,
    not_down: u32,
    unknown: u32,
}

impl Runs {
    fn after(self, seen: DependencyStatus) -> Self {
        let extend = |run: u32, goes_on: bool| if goes_on { run.saturating_add(1) } else { 0 };
        if seen == Unknown {
            return Self { unknown: extend(self.unknown, true), ..self };
        }
        Self {
            up: extend(self.up, seen == Up),
            not_up: extend(self.not_up, seen != Up),
            down: extend(self.down, seen == Down),
            not_down: extend(self.not_down, seen != Down),
            unknown: 0,
        }
    }
}

/// The recent past of one subject. Soft state: unknown after a restore.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProbeState {
    status: DependencyStatus,
    runs: Runs,
    latest: Option<ProbeResult>,
    stale_after: Millis,
}

impl ProbeState {
    /// The state after a restore. It is unknown until the next result. A status of trouble then
    /// goes on until the usual run of successes ends it, so that a restart ends no outage.
    pub fn resuming(former: DependencyStatus) -> Self {
        let status = if former > Up { former } else { Unknown };
        Self { status, stale_after: Millis::MAX, ..Self::default() }
    }

    /// Whether any result has come, however stale it is.
    pub fn has_result(&self) -> bool {
        self.latest.is_some()
    }

    /// Takes a result in, unless it is no newer than the last one.
    pub fn record(&mut self, result: ProbeResult, thresholds: Thresholds) {
        if self.latest.as_ref().is_some_and(|latest| result.at <= latest.at) {
            return;
        }
        let Thresholds { failures, successes, lifetime } = thresholds;
        self.runs = self.runs.after(result.status);
        if result.at > self.stale_after || self.runs.unknown >= failures {
            self.status = Unknown;
            self.runs = Runs::default().after(result.status);
        }
        self.status = match self.status {
            _ if self.runs.down >= failures => Down,
            Unknown if result.status == Up => Up,
            Unknown | Up if self.runs.not_up >= failures => Overloaded,
            Overloaded | Down if self.runs.up >= successes => Up,
            Down if self.runs.not_down >= successes => Overloaded,
            unchanged => unchanged,
        };
        self.stale_after = result.at.saturating_add(lifetime);
        self.latest = Some(result);
    }

    /// The settled status, or `Unknown` once results have stopped coming.
    pub fn status(&self, now: Millis) -> DependencyStatus {
        self.latest(now).map_or(Unknown, |_| self.status)
    }

    /// The last result as it came, unless it is stale.
    pub fn latest(&self, now: Millis) -> Option<&ProbeResult> {
        self.latest.as_ref().filter(|_| now <= self.stale_after)
    }
}
