//! Lets an *edit*, a new dead letter with corrected content, take the place of its original.
//!
//! The original is discarded in the transaction that stores the edit, so only one of the two can
//! ever be retried. The original and its payload are then kept until the edit is forgotten. A
//! letter's `Key` is its offset on `weir.payloads`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::arrival::Arrival;
use super::effect::Effect;
use super::letter::{Discard, Key, Letter, State};
use super::readiness::Readiness;
use super::routes::Destination;
use super::store::LetterStore;
use super::transitions::Transitions;
use crate::events::{Decision, DecisionKind, DecisionSource};

/// The most edits of one letter, each of which keeps one more original.
const MAX_EDITS: usize = 20;

/// Returns the key of the letter that this one is an edit of.
fn original_of(store: &LetterStore, letter: &Letter) -> Option<Key> {
    store.find(&letter.kind.service, &letter.edit.as_ref()?.of)
}

/// Gives an edit what it inherits, and returns its original's key. An error ends a sentence that
/// starts with the edit's id.
pub fn link(store: &LetterStore, arrival: &mut Arrival) -> Result<Key, String> {
    let of = arrival.head.edit.as_ref().map_or("", |edit| &edit.of).to_owned();
    let refusal = |why: &str| format!("that cannot replace {of:?}: {why}");
    let key = original_of(store, &arrival.head).ok_or_else(|| refusal("it is not known"))?;
    let original = &store[key];
    let earlier = std::iter::successors(Some(key), |key| original_of(store, &store[*key]));
    match original.state {
        State::Settled(_, ending) => return Err(refusal(&format!("it is settled, as {ending}"))),
        // A letter that was parked while its attempt was lost will never get that attempt's result.
        State::Waiting(_) | State::Running(_)
            if original.history.last().is_some_and(|last| last.result.is_none()) =>
        {
            return Err(refusal("an attempt is under way, and may yet succeed"));
        }
        _ if arrival.letter.is_none() => {
            return Err(refusal("the edit is larger than dead_letters.max_bytes"));
        }
        _ if earlier.take(MAX_EDITS + 1).count() > MAX_EDITS => {
            return Err(refusal(&format!("a letter can be edited {MAX_EDITS} times")));
        }
        _ => {}
    }
    let head = &mut arrival.head;
    Arc::make_mut(&mut head.kind).adopted = original.kind.adopted;
    if let Some(edit) = &mut head.edit {
        edit.place = original.place(key);
    }
    Ok(key)
}

/// Discards the original of the stored edit at `key`, and records who made the edit.
pub fn discard_original(letters: &mut Transitions, original: Key, key: Key) {
    let letter = &letters.store[key];
    let Some(edit) = letter.edit.clone() else { return };
    let (service, id) = (letter.kind.service.clone(), letter.id.to_string());
    let by = edit.by.as_ref().map_or(String::new(), |by| format!(" by {by}"));
    let why = edit.reason.as_ref().map_or(String::new(), |why| format!(": {why}"));
    letters.effects.push(Effect::PublishDecision(Box::new(Decision {
        service: Some(service),
        command: DecisionKind::Replay,
        source: DecisionSource::Override,
        changed: true,
        reason: format!("edited {} and replayed it as {id}{why}", edit.of),
        by: edit.by.clone(),
        at: letters.now,
        ..Decision::default()
    })));
    let reason = format!("edited{by}, and replaced by {id}{why}");
    let discard =
        Discard { by: edit.by, reason: edit.reason, override_id: None, replaced_by: Some(id) };
    letters.discard(original, Arc::new(discard), reason);
}

/// Sends the Kafka records among `keys` the way that an operator's replay would: to the consumer
/// that failed, or to their topic. A key stays in the set until its service's queues are known.
pub fn route_replays(keys: &mut BTreeSet<Key>, readiness: &Readiness, letters: &mut Transitions) {
    keys.retain(|&key| {
        let is_unrouted = |it: &&Letter| {
            matches!(it.state, State::Waiting(_))
                && it.history.is_empty()
                && it.kind.route.is_none()
        };
        let Some(Letter { kind, .. }) = letters.store.get(key).filter(is_unrouted) else {
            return false;
        };
        let Some(service) = readiness.service(&kind.service, letters.now) else { return true };
        let policy = letters.store.policy(kind);
        if policy.is_route_open
            && let Some(destination) = Destination::choose(kind, &policy, &service.consumers, false)
            && destination != Destination::Service
        {
            letters.route(key, &destination);
        }
        false
    });
}

/// Forgets a settled letter, and with it the originals that it is an edit of.
pub fn forget(store: &mut LetterStore, key: Key, effects: &mut Vec<Effect>) {
    let mut next = Some(key);
    while let Some(key) = next {
        let letter = &store[key];
        if letter.replaced_by().is_some() {
            effects.push(Effect::DeletePayload { key: letter.payload_key() });
        }
        next = original_of(store, letter);
        store.remove(key);
    }
}
