//! The changes of a dead letter's state. A letter is *parked* when it waits for an operator, and
//! *settled* when it has its final outcome. Either change publishes an outcome on `weir.outcomes`,
//! and writes tombstones for the records that the letter no longer needs.

use std::sync::Arc;

use super::control_topics::ControlTopics;
use super::effect::Effect;
use super::figures::AttemptCounters;
use super::letter::{Discard, Key, Letter, ParkCause, ReplayRoute, State};
use super::policy::EffectivePolicy;
use super::retry_decision::{FailurePhase, RetryDecision};
use super::routes::Destination;
use super::store::{BacklogId, LetterStore};
use crate::domain::delivery::{CallResult, MAX_BATCH, RetryMode};
use crate::events::{Ending, Millis, Outcome, OutcomeKind};

/// Borrows what a change of state touches, for one input or one run of the timers. Arrivals,
/// attempts, replays and discards all change letters through it.
pub struct Transitions<'a> {
    pub store: &'a mut LetterStore,
    pub control_topics: &'a mut ControlTopics,
    pub counters: &'a mut AttemptCounters,
    pub effects: &'a mut Vec<Effect>,
    pub now: Millis,
}

/// A failure, and what was decided about it.
pub struct FailedAttempt<'a> {
    pub result: &'a CallResult,
    pub at: Millis,
    pub decision: RetryDecision,
    /// The detail that is appended to the outcome's reason.
    pub note: Option<String>,
}

/// What Weir knows about a failed attempt apart from its result.
#[derive(Clone, Copy, Default)]
pub struct FailureContext {
    /// Whether somebody ran the attempt and reported it. This is false if Weir inferred the failure
    /// or refused the call, or if the instance declined the command.
    pub was_run: bool,
    /// Whether a known outage explains the failure, which then costs the letter no retry.
    pub is_excused: bool,
}

impl Transitions<'_> {
    /// Makes a letter due at once. An attempt that is still open keeps its number.
    pub fn requeue(&mut self, key: Key) {
        let Some(mut letter) = self.store.take(key) else { return };
        letter.state = State::Waiting(self.now);
        self.store.put(key, letter);
    }

    /// Makes a letter due at once, with all of its retries and a new deadline.
    pub fn replay(&mut self, key: Key) {
        let Some(mut letter) = self.store.take(key) else { return };
        let is_open = letter.open_attempt().is_some();
        // `uncounted` attempts use up no retry, and the deadline counts from `round_at`.
        letter.uncounted = letter.attempts - u32::from(is_open);
        letter.state = State::Waiting(self.now);
        letter.round_at = self.now;
        self.store.put(key, letter);
    }

    /// Sends a letter's further attempts to `destination`.
    pub fn route(&mut self, key: Key, destination: &Destination) {
        let Some(mut letter) = self.store.take(key) else { return };
        letter.kind = Arc::new(destination.apply(&letter.kind));
        self.store.put(key, letter);
    }

    pub fn discard(&mut self, key: Key, discard: Arc<Discard>, reason: String) {
        let Some(mut letter) = self.store.take(key) else { return };
        letter.discarded = Some(discard);
        self.finish(&mut letter, State::Settled(self.now, Ending::Discarded), reason, None);
        self.store.put(key, letter);
    }

    pub fn park(&mut self, key: Key, cause: ParkCause) {
        let Some(mut letter) = self.store.take(key) else { return };
        self.finish(&mut letter, State::Parked(self.now, cause), cause.reason().into(), None);
        self.store.put(key, letter);
    }

    /// Settles a letter whose service has already given the failure to its caller.
    pub fn mark_returned(&mut self, key: Key, failure: &CallResult) {
        let Some(mut letter) = self.store.take(key) else { return };
        let state = State::Settled(self.now, Ending::Returned);
        self.finish(&mut letter, state, RetryDecision::Return.reason().into(), Some(failure));
        self.store.put(key, letter);
    }

    /// Parks the waiting letters whose deadline has passed. Returns whether more may be overdue.
    /// `is_current` is false for a *backlog*, the letters of one service, target and queue, while
    /// Weir is behind on its inputs and so may not have read a success yet.
    pub fn park_overdue(&mut self, is_current: impl Fn(&BacklogId) -> bool) -> bool {
        let (store, now) = (&*self.store, self.now);
        let overdue: Vec<_> = (store.schedule().backlogs().iter())
            .filter(|(id, _)| is_current(id))
            .flat_map(|(id, backlog)| backlog.by_age().range(..(now - id.deadline.millis(), 0)))
            .map(|(_, key)| *key)
            .filter(|key| matches!(store[*key].state, State::Waiting(_)))
            .take(MAX_BATCH)
            .collect();
        overdue.iter().for_each(|key| self.park(*key, ParkCause::Deadline));
        overdue.len() == MAX_BATCH
    }

    /// Settles a letter because one of its attempts has succeeded, which need not be its latest
    /// attempt.
    pub fn succeed(&mut self, key: Key, number: u32, result: &CallResult) {
        let Some(mut letter) = self.store.take(key) else { return };
        let mut ending = Ending::Succeeded;
        if let Some(attempt) = letter.history.iter_mut().find(|it| it.attempt == number) {
            attempt.end(self.store.intern(result), self.now);
            // In mode `topic`, a success only means that Weir wrote the record to its topic.
            if attempt.instance.is_none()
                && result.status.is_none()
                && self.store.policy(&letter.kind).mode == RetryMode::Topic
            {
                ending = Ending::Republished;
            }
        }
        self.counters.record(&letter.kind.service, true, self.now);
        let reason = format!("attempt {number} succeeded");
        self.finish(&mut letter, State::Settled(self.now, ending), reason, Some(result));
        self.store.put(key, letter);
    }

    /// Ends a letter's open attempt as failed, and then retries, returns or parks the letter.
    pub fn fail(&mut self, key: Key, result: &CallResult, context: FailureContext) {
        let Some(mut letter) = self.store.take(key) else { return };
        letter.uncounted += u32::from(context.is_excused);
        if let Some(attempt) = letter.open_attempt() {
            attempt.end(self.store.intern(result), self.now);
        }
        self.counters.record(&letter.kind.service, false, self.now);
        // Policies and filters go by how the work itself failed. Weir's own failure to write a
        // record or a command therefore leaves the status and the error in `letter.kind` as they
        // are.
        let policy = self.store.policy(&letter.kind);
        let is_write_failure =
            policy.mode == RetryMode::Topic || (policy.control_topic.is_some() && result.unsent);
        if context.was_run && !is_write_failure {
            letter.kind = Arc::new(letter.kind.with_failure(result));
            letter.failure = Some(self.store.intern(result));
        }
        let policy = self.store.policy(&letter.kind);
        let decision = match RetryDecision::new(&letter.kind, &policy, result, FailurePhase::Retry)
        {
            RetryDecision::Park(ParkCause::Adopted | ParkCause::Skipped)
                if !context.was_run && has_missed_consumer(&letter, result) =>
            {
                RetryDecision::Retry
            }
            decision => decision,
        };
        let decision = match decision {
            RetryDecision::Retry if letter.counted_attempts() >= policy.retries => {
                RetryDecision::Park(ParkCause::Exhausted)
            }
            decision => decision,
        };
        // `refused` means that Weir itself would not make the call, and the error says why.
        let note = result.error.clone().filter(|_| result.refused);
        let failure = FailedAttempt { result, at: self.now, decision, note };
        self.apply_decision(&mut letter, &policy, failure);
        self.store.put(key, letter);
    }

    /// Schedules, returns or parks a letter that the caller has taken out of the store.
    pub fn apply_decision(
        &mut self,
        letter: &mut Letter,
        policy: &EffectivePolicy,
        FailedAttempt { result, at, decision, note }: FailedAttempt,
    ) {
        // The backoff's jitter is seeded by the letter, so that each gets its own.
        let seed = letter.digest ^ u64::from(letter.nonce).rotate_left(32);
        let due = at + policy.backoff.wait(letter.counted_attempts(), result.retry_after_ms, seed);
        let decision = match decision {
            RetryDecision::Retry if due > letter.round_at + policy.deadline.millis() => {
                RetryDecision::Park(ParkCause::Deadline)
            }
            decision => decision,
        };
        let state = match decision {
            RetryDecision::Retry => {
                letter.state = State::Waiting(due);
                return;
            }
            RetryDecision::Return => State::Settled(self.now, Ending::Returned),
            RetryDecision::Park(cause) => State::Parked(self.now, cause),
        };
        let reason = decision.reason();
        let reason = note.map_or(reason.into(), |note| format!("{reason}: {note}"));
        self.finish(letter, state, reason, Some(result));
    }

    /// Gives a letter a parked or settled state, publishes the outcome, and deletes the records
    /// that are no longer needed. The outcome quotes `result`, or else the letter's last failure.
    fn finish(
        &mut self,
        letter: &mut Letter,
        state: State,
        reason: String,
        result: Option<&CallResult>,
    ) {
        let ending = if let State::Settled(_, ending) = state { ending } else { Ending::Parked };
        letter.state = state;
        let kind = &letter.kind;
        self.effects.push(Effect::PublishOutcome(Box::new(Outcome {
            service: Some(kind.service.clone()),
            attempts: letter.attempts,
            correlation_id: letter.correlation_id.as_deref().map(str::to_owned),
            target: kind.target.clone(),
            status: result.map_or(kind.status, |result| result.status),
            error: result.map_or(letter.error(), |result| result.error.as_deref()).map(Into::into),
            received_at: letter.received_at,
            ..Outcome::new(OutcomeKind::Letter, &letter.id, ending, reason, self.now)
        })));
        // The command that told an instance to retry the letter is still on the service's topic.
        if std::mem::take(&mut letter.has_command) {
            self.control_topics.delete_command(&kind.service, &letter.id, self.effects);
        }
        // The payload of an edit's original stays readable.
        if ending.is_final() && letter.replaced_by().is_none() {
            self.effects.push(Effect::DeletePayload { key: letter.payload_key() });
        }
    }
}

/// Returns whether a record that no policy retries gets another attempt, because the last one may
/// not have reached its consumer. Silence is excused only once, since the record may be what
/// crashes the instance.
fn has_missed_consumer(letter: &Letter, result: &CallResult) -> bool {
    let round = letter.history.iter().filter(|attempt| attempt.started_at >= letter.round_at);
    let silences = round.filter(|it| it.result.as_ref().is_some_and(|it| !it.is_declined()));
    letter.kind.route == Some(ReplayRoute::Consumer)
        && (result.is_declined() || silences.count() < 2)
}
