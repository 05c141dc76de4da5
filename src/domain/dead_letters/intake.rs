//! Adds a dead letter from `weir.payloads` to the letters in memory, or handles it as a duplicate.
//!
//! An `Arrival` is the value of such a record. Its `head` is the part that stays in memory. Its
//! `letter` is the whole payload. A letter that is too large has a `pointer` to its record instead.

use super::arrival::Arrival;
use super::dedup::{Duplicate, classify_duplicate};
use super::effect::Effect;
use super::letter::{Key, Letter, ParkCause, State};
use super::payload_cache::PayloadCache;
use super::replacement::{discard_original, forget, link};
use super::retry_decision::RetryDecision;
use super::transitions::{FailedAttempt, Transitions};
use crate::domain::delivery::RetryMode;
use crate::domain::machine::Position;
use crate::events::{Ending, Invalid, Rejected, Topic};

pub struct Intake<'a> {
    pub shard: i32,
    pub letters: Transitions<'a>,
    pub payloads: &'a mut PayloadCache,
}

impl Intake<'_> {
    /// Handles the record at the offset `key`.
    pub fn accept(&mut self, key: Key, mut arrival: Arrival) {
        let store = &*self.letters.store;
        let Some(known) = store.find(&arrival.head.kind.service, &arrival.head.id) else {
            if arrival.head.edit.is_some() {
                return self.replace(key, arrival);
            }
            return self.insert(key, arrival);
        };
        if known == key {
            return;
        }
        let decision = arrival.decide(&store.policy(&arrival.head.kind), store.settings());
        match classify_duplicate(&store[known], &arrival, decision != RetryDecision::Return) {
            Duplicate::NewTry | Duplicate::BringsPayload if arrival.head.edit.is_some() => {
                self.delete_payload(&arrival.head);
                self.reject(key, &arrival, "already; an edit needs a new id");
            }
            Duplicate::Revives => {
                // Attempt numbers never restart, so that a late result cannot be mistaken.
                let attempts = store[known].attempts;
                (arrival.head.attempts, arrival.head.uncounted) = (attempts, attempts);
                forget(self.letters.store, known, self.letters.effects);
                self.insert(key, arrival);
            }
            Duplicate::NewTry => {
                // The stored letter was returned without any attempt, and its caller tried again.
                forget(self.letters.store, known, self.letters.effects);
                self.insert(key, arrival);
            }
            Duplicate::BringsPayload => {
                self.remove_pointer(known);
                self.insert(key, arrival);
            }
            Duplicate::Same => self.delete_payload(&arrival.head),
            Duplicate::Returned => {
                self.delete_payload(&arrival.head);
                // The service has since given the failure to its caller, so the retries end.
                self.letters.mark_returned(known, &arrival.failure);
            }
            Duplicate::Conflict(why) => {
                self.delete_payload(&arrival.head);
                self.reject(key, &arrival, why);
            }
        }
    }

    /// Stores an edit in place of its original, or else rejects it.
    fn replace(&mut self, key: Key, mut arrival: Arrival) {
        match link(self.letters.store, &mut arrival) {
            Ok(original) => {
                // The edit comes first, so that no letter that waits behind the original gets past.
                self.insert(key, arrival);
                discard_original(&mut self.letters, original, key);
            }
            Err(why) => {
                self.delete_payload(&arrival.head);
                self.reject(key, &arrival, &why);
            }
        }
    }

    fn insert(&mut self, key: Key, mut arrival: Arrival) {
        let store = &mut *self.letters.store;
        let policy = store.policy(&arrival.head.kind);
        let head = &mut arrival.head;
        head.order_key.take_if(|_| !policy.ordered);
        // The digest recognizes a record that Weir has republished to its topic, so no other mode
        // of retrying needs it.
        head.record_digest.take_if(|_| policy.mode != RetryMode::Topic);
        // A republished record that has failed again continues its earlier letter's count of
        // attempts.
        if let Some(earlier) = head.record_digest.and_then(|record| store.find_by_record(record)) {
            head.attempts = head.attempts.max(earlier.attempts);
        }
        // A letter may have waited in Kafka for longer than its deadline.
        let is_overdue = self.letters.now > head.received_at + policy.deadline.millis();
        let decision = match arrival.decide(&policy, store.settings()) {
            RetryDecision::Retry if is_overdue && arrival.replay.is_none() => {
                RetryDecision::Park(ParkCause::Deadline)
            }
            decision => decision,
        };
        let is_replay = arrival.replay.is_some() && decision == RetryDecision::Retry;
        let Arrival { head, failure, letter: payload, pointer, .. } = arrival;
        let result = store.intern(&failure);
        let note = pointer.map(|pointer| pointer.describe());
        let failure = FailedAttempt { result: &result, at: head.received_at, decision, note };
        let mut letter = Box::new(Letter { failure: Some(result.clone()), ..head });
        if is_replay {
            (letter.state, letter.round_at) = (State::Waiting(self.letters.now), self.letters.now);
            letter.uncounted = letter.attempts;
        } else {
            self.letters.apply_decision(&mut letter, &policy, failure);
        }
        if let (State::Waiting(due), Some(payload)) = (letter.state, payload) {
            // The cache keeps the payload if the retry is due soon, which saves a fetch.
            self.payloads.offer(key, &letter.kind.service, payload, due - self.letters.now);
        }
        self.letters.store.insert(key, letter);
    }

    /// Removes a letter that was too large, and of which Weir kept only a pointer. It gets no
    /// outcome, since a copy with the payload replaces it.
    fn remove_pointer(&mut self, key: Key) {
        let Some(mut letter) = self.letters.store.take(key) else { return };
        self.delete_payload(&letter);
        // The letter gets a final state first, because that unblocks the next one with its
        // `orderKey`.
        letter.state = State::Settled(self.letters.now, Ending::Discarded);
        self.letters.store.put(key, letter);
        self.letters.store.remove(key);
    }

    fn delete_payload(&mut self, letter: &Letter) {
        self.letters.effects.push(Effect::DeletePayload { key: letter.payload_key() });
    }

    fn reject(&mut self, key: Key, arrival: &Arrival, why: &str) {
        let head = &arrival.head;
        let json = arrival.letter.as_ref().map_or("", |letter| letter.json());
        self.letters.effects.push(Effect::Reject {
            from: arrival.from.unwrap_or(Position(Topic::Payloads, self.shard, key)),
            at: head.received_at,
            error: Invalid::new(format!("{} has a letter {:?} {why}", head.kind.service, head.id)),
            value: Rejected::excerpt(json.as_bytes()),
        });
    }
}
