//! Decides what follows a dead letter's failure: another attempt, a return to the caller, or
//! parking it for an operator. A call is *in doubt* if it failed but may have taken effect.

use super::letter::{Kind, Letter, ParkCause, State};
use super::policy::EffectivePolicy;
use crate::domain::delivery::{CallResult, RetryMode};
use crate::events::{Auth, DeadLetter, Verdict, classify, may_have_taken_effect};

/// A [`Verdict`], with the cause if the letter is parked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetryDecision {
    Retry,
    Return,
    Park(ParkCause),
}

/// Which of a letter's calls has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailurePhase {
    /// The service's own call has failed, and its user may still wait for an answer.
    Original,
    /// An attempt has failed. Weir has taken the call over, and its user has stopped waiting.
    Retry,
}

impl FailurePhase {
    /// Returns whether a call that failed with this status may have been carried out.
    fn is_in_doubt(self, status: Option<u16>) -> bool {
        // A server that has done the work often answers with a redirect, which Weir does not
        // follow.
        may_have_taken_effect(status) || (self == Self::Retry && matches!(status, Some(..=303)))
    }
}

impl RetryDecision {
    pub fn new(
        kind: &Kind,
        policy: &EffectivePolicy,
        result: &CallResult,
        phase: FailurePhase,
    ) -> Self {
        // A POST or PATCH with no idempotency key is `unrepeatable`. An `unsent` call never reached
        // its target.
        let is_in_doubt = kind.unrepeatable && !result.unsent && phase.is_in_doubt(result.status);
        // A client library does not return a failure that is in doubt to its user, so Weir has
        // taken that call over too.
        let is_taken_over = phase == FailurePhase::Retry || is_in_doubt;
        // In mode `http` Weir makes the call, so refused credentials are its own, not the user's.
        let is_own_call = phase == FailurePhase::Retry && policy.mode == RetryMode::Http;
        let auth = if is_own_call { Auth::Service } else { kind.auth };
        let usual = match result.status {
            _ if !kind.is_handed_over() => Verdict::Park,
            // Only a 4xx can be the customer's own error.
            status if is_taken_over && !matches!(status, Some(400..500)) => Verdict::Retry,
            status => classify(status, kind.origin, auth),
        };
        // `refused` means that Weir itself would not make the call. A Kafka record has no caller.
        match policy.verdict.unwrap_or(usual) {
            _ if result.refused => Self::Park(ParkCause::Refused),
            Verdict::Return if kind.has_caller() => Self::Return,
            _ if is_in_doubt && !policy.is_repeatable => Self::Park(ParkCause::Unrepeatable),
            Verdict::Retry => Self::Retry,
            _ if kind.adopted => Self::Park(ParkCause::Adopted),
            _ if kind.skipped => Self::Park(ParkCause::Skipped),
            Verdict::Return => Self::Park(ParkCause::NoCaller),
            Verdict::Park => Self::Park(ParkCause::Policy),
        }
    }

    pub fn verdict(self) -> Verdict {
        match self {
            Self::Retry => Verdict::Retry,
            Self::Return => Verdict::Return,
            Self::Park(_) => Verdict::Park,
        }
    }

    /// Returns the `reason` that Weir reports with this decision.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Retry => "Weir retries it, and publishes how it ends",
            Self::Return => "the failure is the caller's to see",
            Self::Park(cause) => cause.reason(),
        }
    }
}

/// Returns whether a waiting letter's next attempt would repeat a call that may have taken effect.
///
/// Such a letter waits only if it was scheduled under other rules, for example by a policy that has
/// since lost its `retry_without_key`, which allows such a repeat. An operator's replay allows the
/// call anyway.
pub fn would_repeat_unsafely(
    letter: &Letter,
    payload: &DeadLetter,
    policy: &EffectivePolicy,
) -> bool {
    // `round_at` is when the letter arrived or was last replayed. A replay makes it due at once.
    let is_replayed = letter.state == State::Waiting(letter.round_at);
    let is_in_doubt = match letter.history.last() {
        None => payload.sent != Some(false) && FailurePhase::Original.is_in_doubt(payload.status),
        // An attempt with no result was lost before its call was made.
        Some(last) => (last.result.as_deref())
            .is_some_and(|result| !result.unsent && FailurePhase::Retry.is_in_doubt(result.status)),
    };
    !policy.is_repeatable && is_in_doubt && !is_replayed
}
