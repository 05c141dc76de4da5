//! Telling from results alone that the other side is down, and trying it now and then.

use crate::events::Millis;

/// The first wait between probes. It doubles from there.
const FIRST_WAIT: Millis = 1_000;
/// One bad letter that fails again and again says nothing of its target.
const DISTINCT: usize = 3;
/// A run of failures counts once it has lasted this long or has grown this long. A busy target that
/// fails half its calls has short runs all the time.
const LASTING: Millis = 1_000;
const LONG_RUN: u32 = 30;

#[derive(Clone, Debug, Default)]
pub struct Breaker {
    /// The failures since the last success: how many, since when, and of whom.
    failures: u32,
    since: Millis,
    subjects: Vec<i64>,
    /// While it is open: when the next probe may start, and the wait after that one.
    open: Option<(Millis, Millis)>,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// When one attempt may go through an open breaker.
    pub fn next_probe(&self) -> Option<Millis> {
        self.open.map(|(at, _)| at)
    }

    /// No other starts until this one has failed, or has had its time.
    pub fn start_probe(&mut self, timeout: Millis, longest_wait: Millis, now: Millis) {
        if let Some((at, wait)) = &mut self.open {
            *wait = (*wait * 2).min(longest_wait);
            *at = now + timeout + *wait;
        }
    }

    pub fn succeeded(&mut self) {
        *self = Self::default();
    }

    /// It opens after `least` failures in a row. The first counts from `since`.
    pub fn failed(&mut self, subject: i64, least: u32, (since, now): (Millis, Millis)) {
        if self.failures == 0 {
            self.since = since;
        }
        self.failures = self.failures.saturating_add(1);
        if self.subjects.len() < DISTINCT && !self.subjects.contains(&subject) {
            self.subjects.push(subject);
        }
        let is_lasting = now - self.since >= LASTING || self.failures >= LONG_RUN;
        match &mut self.open {
            Some((at, wait)) => *at = now + *wait,
            None if self.failures >= least && self.subjects.len() == DISTINCT && is_lasting => {
                self.open = Some((now + FIRST_WAIT, FIRST_WAIT));
            }
            None => {}
        }
    }
}
