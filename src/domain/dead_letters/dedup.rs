//! Deduplicates dead letters: decides what a new letter with a known id means, and when the id of a
//! settled letter, which has its final outcome, is forgotten.

use super::arrival::Arrival;
use super::effect::Effect;
use super::letter::{Key, Letter, ParkCause, State};
use super::replacement::forget;
use super::store::LetterStore;
use crate::domain::delivery::{MAX_BATCH, Overflow};
use crate::events::{Ending, Millis};

/// The most ids that are forgotten in one transaction. That keeps up with the three batches of
/// letters that a transaction can settle: one of new letters, one of letters that had to wait in
/// Kafka for room, and one from a discard.
const MAX_EVICTIONS: usize = 3 * MAX_BATCH;

/// How an *arrival*, a letter that has just come in, relates to the stored one with the same id.
pub enum Duplicate {
    /// The arrival adds nothing, and is dropped.
    Same,
    /// The stored letter was returned to its caller without any attempt. Its caller has fixed the
    /// cause and tried again, so the arrival replaces it.
    NewTry,
    /// The stored letter was discarded, and an operator imports it again, perhaps with a fix.
    Revives,
    /// The stored letter was too large, so Weir kept only a pointer to its record. The arrival has
    /// the payload, and replaces it.
    BringsPayload,
    /// The service has since given the failure to its caller, so Weir must stop retrying. This
    /// never applies to a failed Kafka record, which has no caller.
    Returned,
    /// The id is misused, and the arrival is rejected. The text ends the error's sentence.
    Conflict(&'static str),
}

/// Compares an arrival with the stored letter. `is_kept` says whether Weir would retry or park the
/// arrival if it were new, and not return it.
pub fn classify_duplicate(stored: &Letter, arrival: &Arrival, is_kept: bool) -> Duplicate {
    match stored.state {
        State::Settled(_, Ending::Returned) if is_kept && stored.attempts == 0 => Duplicate::NewTry,
        State::Settled(_, Ending::Discarded)
            if arrival.is_import() && stored.replaced_by().is_none() =>
        {
            Duplicate::Revives
        }
        _ if stored.digest != arrival.head.digest => {
            Duplicate::Conflict("with other content; an id names one letter")
        }
        State::Parked(_, ParkCause::TooLarge) if arrival.letter.is_some() => {
            Duplicate::BringsPayload
        }
        _ if arrival.is_import() => Duplicate::Same,
        State::Settled(_, Ending::Returned) if is_kept => {
            Duplicate::Conflict("that was retried and then returned; a new try needs a new id")
        }
        State::Waiting(_) | State::Parked(..)
            if arrival.returned && arrival.head.kind.has_caller() =>
        {
            Duplicate::Returned
        }
        _ => Duplicate::Same,
    }
}

/// Forgets settled letters once no duplicate of them can still be on its way.
///
/// A duplicate can wait in the input topic for as long as an outage or a backlog lasts, so ids age
/// not by the clock but by a *watermark*: the broker time up to which that topic has been read.
#[derive(Default)]
pub struct IdExpiry {
    /// The broker time up to which every letter on the input topic has reached the store, or is in
    /// its service's *overflow*: the letters that wait in Kafka for room.
    watermark: Option<Millis>,
    /// A time that becomes the watermark once `weir.payloads`, to which Weir copies each letter, is
    /// read up to the offset.
    pending: Option<(Millis, Key)>,
    /// The last cutoff for which no id was left to age.
    aged_until: Option<Millis>,
}

impl IdExpiry {
    /// Records that all letters up to the time `at` lie before the offset `end` of `weir.payloads`.
    pub fn expect_payloads(&mut self, at: Millis, end: Key) {
        self.pending.get_or_insert((at, end));
    }

    pub fn awaits_payloads(&self) -> bool {
        self.pending.is_some()
    }

    /// Records that `weir.payloads` has been read up to the offset `next`.
    pub fn advance(&mut self, next: Key) {
        let reached = self.pending.take_if(|(_, end)| *end <= next);
        self.watermark = self.watermark.max(reached.map(|(at, _)| at));
    }

    /// Removes the settled letters that are too old or too many. Returns whether more may be due.
    ///
    /// `report_watermark` is the time up to which the reports of attempts have been read. Ids age
    /// by that too, because a repeated report would be rejected if its letter were unknown.
    pub fn evict(
        &mut self,
        store: &mut LetterStore,
        overflow: &Overflow,
        report_watermark: Option<Millis>,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let watermark = self.watermark.min(report_watermark);
        let cutoff = watermark.map_or(Millis::MIN, |at| at - store.settings().remember.millis());
        // A duplicate may wait in a service's overflow, so the ids of such a service do not age.
        // Very many services may share an overflow, so the search is not repeated for one cutoff.
        let mut aged = Vec::new();
        if self.aged_until != Some(cutoff) {
            let services = store.settled().services_until(cutoff);
            let free = services.filter(|service| overflow.covering(service).is_none());
            aged.extend(free.take(MAX_EVICTIONS).cloned());
            self.aged_until = aged.is_empty().then_some(cutoff);
        }
        let mut next_aged = |store: &LetterStore| loop {
            match store.settled().oldest_of(aged.last()?) {
                Some((settled_at, key)) if settled_at <= cutoff => return Some(key),
                _ => drop(aged.pop()),
            }
        };
        for _ in 0..MAX_EVICTIONS {
            let Some(key) = next_aged(store).or_else(|| store.surplus_settled()) else {
                return false;
            };
            forget(store, key, effects);
        }
        true
    }
}
