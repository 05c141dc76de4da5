//! What comes of an arrival or a result: another wait, a parked letter, or a final outcome.

use std::sync::Arc;

use super::fate::{Failure, Fate};
use super::intake::Arrival;
use super::letter::{Cause, Key, Letter, State};
use super::stock::Route;
use super::view::Hold;
use super::{AT_ONCE, Letters};
use crate::domain::delivery::CallResult;
use crate::domain::delivery::settings::retry_policy::{Mode, Plan};
use crate::domain::journal::Position;
use crate::events::{Ending, Invalid, Millis, Outcome, OutcomeKind, Rejected, Topic};
use crate::runtime::batch::{Batch, Output};

/// Failures in a row that open a target's breaker.
const BREAKER_AFTER: u32 = 5;

/// A failure, and what is to follow from it.
struct Setback<'a> {
    fate: Fate,
    failure: &'a CallResult,
    at: Millis,
    /// Goes with the reason.
    note: Option<String>,
}

impl Letters {
    pub fn arrive(&mut self, key: Key, arrival: Arrival, now: Millis, effects: &mut Batch) {
        let (mut arrival, settings) = (arrival, self.stock.settings.clone());
        let plan = self.stock.plan(&arrival.head.kind);
        if let Some(known) = self.stock.find(&arrival.head.kind.service, &arrival.head.id) {
            let is_retried = arrival.fate(&plan, &settings) != Fate::Return;
            match &*self.stock.letters[&known] {
                _ if known == key => return,
                // Its user was told at once, has mended what was wrong, and has tried again.
                Letter { state: State::Settled(_, Ending::Returned), attempts: 0, .. }
                    if is_retried =>
                {
                    self.stock.remove(known)
                }
                // The known letter is only a pointer, and this repeat brings its payload.
                Letter { state: State::Parked(_, Cause::TooLarge), digest, .. }
                    if *digest == arrival.head.digest && arrival.letter.is_some() =>
                {
                    self.remove_pointer(known, now, effects)
                }
                _ => return self.meet_again((known, key), &arrival, is_retried, now, effects),
            }
        }
        let head = &mut arrival.head;
        head.sequence.take_if(|_| !plan.ordered);
        head.echo.take_if(|_| plan.mode != Mode::Topic);
        if let Some(earlier) =
            head.echo.and_then(|echo| self.stock.letters.get(self.stock.echoes.get(&echo)?))
        {
            head.attempts = head.attempts.max(earlier.attempts);
        }
        let fate = arrival.fate(&plan, &settings);
        let Arrival { head, failure, letter, pointer, .. } = arrival;
        let note = pointer.map(|pointer| {
            let kept = pointer
                .removed_at
                .map_or(String::new(), |at| format!(", which retention may delete at {at}"));
            format!(
                "it is offset {} of {} partition {}{kept}",
                pointer.offset, pointer.topic, pointer.partition
            )
        });
        let failure = self.stock.answers.share(&failure);
        let setback = Setback { fate, failure: &failure, at: head.received_at, note };
        let mut head = Box::new(Letter { failure: Some(failure.clone()), ..head });
        self.follow(&mut head, &plan, setback, now, effects);
        if let (State::Waiting(due), Some(letter)) = (head.state, letter) {
            self.payloads.offer(key, letter, due - now);
        }
        self.stock.add(key, head);
    }

    /// Removes a letter that was too large to carry. It gets no outcome, since another takes its place.
    fn remove_pointer(&mut self, key: Key, now: Millis, effects: &mut Batch) {
        let Some(mut letter) = self.stock.take(key) else { return };
        effects.outputs.push(Output::PayloadDone(self.shard, letter.payload_key()));
        // Only a letter that settles lets the next one of its order key go.
        letter.state = State::Settled(now, Ending::Discarded);
        self.stock.put(key, letter);
        self.stock.remove(key);
    }

    /// For an arrival whose id is known.
    fn meet_again(
        &mut self,
        (known, key): (Key, Key),
        arrival: &Arrival,
        is_retried: bool,
        now: Millis,
        effects: &mut Batch,
    ) {
        let (head, letter) = (&arrival.head, &self.stock.letters[&known]);
        effects.outputs.push(Output::PayloadDone(self.shard, head.payload_key()));
        let fault = match letter.state {
            _ if letter.digest != head.digest => "with other content; an id names one letter",
            State::Settled(_, Ending::Returned) if is_retried => {
                "that was retried and then returned; a new try needs a new id"
            }
            State::Waiting(_) | State::Parked(..) if arrival.returned && head.kind.has_caller() => {
                let Some(mut letter) = self.stock.take(known) else { return };
                let (state, reason) =
                    (State::Settled(now, Ending::Returned), Fate::Return.verdict().1);
                self.end(&mut letter, state, reason.into(), Some(&arrival.failure), effects);
                return self.stock.put(known, letter);
            }
            _ => return,
        };
        effects.outputs.push(Output::Rejected {
            from: arrival.from.unwrap_or(Position(Topic::Payloads, self.shard, key)),
            at: head.received_at,
            error: Invalid::new(format!(
                "{} has a letter {:?} {fault}",
                head.kind.service, head.id
            )),
            value: Rejected::excerpt(
                arrival.letter.as_ref().map_or("", |letter| letter.json()).as_bytes(),
            ),
        });
    }

    pub(super) fn take_result(
        &mut self,
        service: &str,
        id: &str,
        attempt: u32,
        answer: &CallResult,
        now: Millis,
        effects: &mut Batch,
    ) -> Result<(), Invalid> {
        let unknown =
            || Invalid::new(format!("{service} has no letter {id:?}, or it was settled long ago"));
        let key = self.stock.find(service, id).ok_or_else(unknown)?;
        let letter = &self.stock.letters[&key];
        if attempt > letter.attempts {
            return Err(Invalid::new(format!(
                "attempt {attempt} was never asked for: the letter has had {}",
                letter.attempts
            )));
        }
        let is_awaited = letter
            .history
            .last()
            .is_some_and(|last| last.attempt == attempt && last.result.is_none());
        match letter.state {
            State::Settled(..) => {}
            State::Running(_) if answer.lost && is_awaited => self.make_due(key, now),
            _ if answer.lost => {}
            // However late it is told, the thing is done, and must not be done again.
            _ if answer.ok => self.succeed(key, attempt, answer, now, effects),
            State::Waiting(_) | State::Running(_) if is_awaited => {
                self.end_attempt(key, answer.clone(), true, now, effects)
            }
            _ => {}
        }
        Ok(())
    }

    fn succeed(
        &mut self,
        key: Key,
        attempt: u32,
        answer: &CallResult,
        now: Millis,
        effects: &mut Batch,
    ) {
        let Some(mut letter) = self.stock.take(key) else { return };
        let mut is_republished = false;
        if let Some(made) = letter.history.iter_mut().find(|made| made.attempt == attempt) {
            (made.ended_at, made.result) = (Some(now), Some(self.stock.answers.share(answer)));
            is_republished = made.instance.is_none()
                && answer.status.is_none()
                && self.stock.plan(&letter.kind).mode == Mode::Topic;
        }
        if let Some(target) = self.targets.get_mut(letter.kind.target_name()) {
            target.breaker.succeeded();
        }
        self.shown.count(&letter.kind.service, true, now);
        let ending = if is_republished { Ending::Republished } else { Ending::Succeeded };
        self.end(
            &mut letter,
            State::Settled(now, ending),
            format!("attempt {attempt} succeeded"),
            Some(answer),
            effects,
        );
        self.stock.put(key, letter);
    }

    /// A failure `is_reported` unless Weir inferred it, which says nothing of the target.
    pub(super) fn end_attempt(
        &mut self,
        key: Key,
        answer: CallResult,
        is_reported: bool,
        now: Millis,
        effects: &mut Batch,
    ) {
        let Some(mut letter) = self.stock.take(key) else { return };
        let plan = self.stock.plan(&letter.kind);
        let route = Route::new(&letter.kind, &plan);
        let was_made = is_reported && !answer.refused && !answer.is_declined();
        if was_made && route.target.is_some() && !self.is_watched(&route, now) {
            let breaker =
                &mut self.targets.entry(route.target_name().to_owned()).or_default().breaker;
            if answer.is_outage() {
                breaker.failed(key, BREAKER_AFTER, (now, now))
            } else {
                breaker.succeeded()
            }
        }
        let is_down = matches!(
            self.hold(&route, now),
            Some(
                Hold::Paused
                    | Hold::TargetDown
                    | Hold::Breaker
                    | Hold::NoInstance
                    | Hold::OldClient
            )
        );
        letter.free += u32::from(is_down && answer.is_outage());
        if let Some(open) = letter.open_attempt() {
            (open.ended_at, open.result) = (Some(now), Some(self.stock.answers.share(&answer)));
        }
        self.shown.count(&letter.kind.service, false, now);
        // Policies and filters go by how the work failed, and not by Weir's trouble in having it done.
        let is_unpublished =
            plan.mode == Mode::Topic || (plan.control_topic.is_some() && answer.unsent);
        if was_made && !is_unpublished {
            letter.kind = Arc::new(letter.kind.after(&answer));
            letter.failure = Some(self.stock.answers.share(&answer));
        }
        let plan = self.stock.plan(&letter.kind);
        let fate = match Fate::of(&letter.kind, &plan, &answer, Failure::Later) {
            Fate::Retry if letter.attempts - letter.free >= plan.retries => {
                Fate::Park(Cause::Exhausted)
            }
            fate => fate,
        };
        let note = answer.error.clone().filter(|_| answer.refused);
        self.follow(
            &mut letter,
            &plan,
            Setback { fate, failure: &answer, at: now, note },
            now,
            effects,
        );
        self.stock.put(key, letter);
    }

    fn follow(
        &mut self,
        letter: &mut Letter,
        plan: &Plan,
        setback: Setback,
        now: Millis,
        effects: &mut Batch,
    ) {
        let Setback { fate, failure, at: failed_at, note } = setback;
        let seed = letter.digest ^ u64::from(letter.nonce).rotate_left(32);
        let due = failed_at
            + plan.backoff.wait(letter.attempts - letter.free, failure.retry_after_ms, seed);
        let fate = match fate {
            Fate::Retry if due > letter.round_at + plan.deadline.millis() => {
                Fate::Park(Cause::Deadline)
            }
            Fate::Retry if !self.stock.has_lane_for(&letter.kind, plan) => {
                Fate::Park(Cause::TooManyTargets)
            }
            fate => fate,
        };
        let state = match fate {
            Fate::Retry => return letter.state = State::Waiting(due),
            Fate::Return => State::Settled(now, Ending::Returned),
            Fate::Park(cause) => State::Parked(now, cause),
        };
        let reason = fate.verdict().1;
        let reason = note.map_or(reason.into(), |note| format!("{reason}: {note}"));
        self.end(letter, state, reason, Some(failure), effects);
    }

    /// Parks or settles it, and says so.
    pub(super) fn end(
        &mut self,
        letter: &mut Letter,
        state: State,
        reason: String,
        last: Option<&CallResult>,
        effects: &mut Batch,
    ) {
        let (at, ending) = match state {
            State::Settled(at, ending) => (at, ending),
            State::Parked(at, _) | State::Waiting(at) | State::Running(at) => (at, Ending::Parked),
        };
        letter.state = state;
        let kind = &letter.kind;
        effects.outputs.push(Output::Outcome(Box::new(Outcome {
            service: Some(kind.service.clone()),
            attempts: letter.attempts,
            correlation_id: letter.correlation_id.as_deref().map(str::to_owned),
            target: kind.target.clone(),
            status: last.map_or(kind.status, |answer| answer.status),
            error: last.map_or(letter.error(), |answer| answer.error.as_deref()).map(Into::into),
            received_at: letter.received_at,
            ..Outcome::new(OutcomeKind::Letter, &letter.id, ending, reason, at)
        })));
        if std::mem::take(&mut letter.has_command) {
            self.control_topics.tombstone(&kind.service, &letter.id, effects);
        }
        if ending.is_final() {
            effects.outputs.push(Output::PayloadDone(self.shard, letter.payload_key()));
        }
    }

    /// Parks the waiting letters whose deadline has passed.
    pub(super) fn expire(&mut self, now: Millis, effects: &mut Batch) {
        // A result may still be on its way to a new owner.
        let lanes = self.stock.lanes.iter().filter(|_| self.progress.is_current(now));
        let late =
            lanes.flat_map(|(route, lane)| lane.rounds.range(..(now - route.deadline.millis(), 0)));
        let is_waiting = |key: &Key| matches!(self.stock.letters[key].state, State::Waiting(_));
        let late: Vec<_> = late.map(|(_, key)| *key).filter(is_waiting).take(AT_ONCE).collect();
        let done = late.len();
        for key in late {
            let Some(mut letter) = self.stock.take(key) else { continue };
            self.end(
                &mut letter,
                State::Parked(now, Cause::Deadline),
                Cause::Deadline.reason().into(),
                None,
                effects,
            );
            self.stock.put(key, letter);
        }
        if done >= AT_ONCE {
            self.wake_at(now);
        }
    }
}
