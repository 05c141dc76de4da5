//! What follows a failure: another attempt, a return to the caller, or parking.

use super::letter::{Cause, Kind, Letter, State};
use crate::domain::delivery::CallResult;
use crate::domain::delivery::settings::retry_policy::{Mode, Plan};
use crate::events::{Auth, DeadLetter, Verdict, classify, may_have_taken_effect};

/// What is to become of a letter after a failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Retry,
    Return,
    Park(Cause),
}

/// Which of a letter's failures is judged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// The service hands the letter over, and its user may still wait for an answer.
    First,
    /// An attempt has failed. Weir has taken the call over, and its user has stopped waiting.
    Later,
}

impl Failure {
    /// Whether a call that failed with this status may have been carried out.
    fn is_in_doubt(self, status: Option<u16>) -> bool {
        // A server that has done the work often answers with a redirect, which Weir does not follow.
        may_have_taken_effect(status) || (self == Self::Later && matches!(status, Some(..=303)))
    }
}

impl Fate {
    pub fn of(kind: &Kind, plan: &Plan, answer: &CallResult, failure: Failure) -> Self {
        let is_in_doubt = kind.unrepeatable && !answer.unsent && failure.is_in_doubt(answer.status);
        // A client does not tell its user of a call that is in doubt, so that user waits no more.
        let is_taken_over = failure == Failure::Later || is_in_doubt;
        // In mode http the credentials that a target refuses are Weir's own, and not the user's.
        let is_own_call = failure == Failure::Later && plan.mode == Mode::Http;
        let auth = if is_own_call { Auth::Service } else { kind.auth };
        let usual = match answer.status {
            _ if kind.adopted => Verdict::Park,
            // Only a 4xx can be the customer's own error.
            status if is_taken_over && !matches!(status, Some(400..500)) => Verdict::Retry,
            status => classify(status, kind.origin, auth),
        };
        match plan.verdict.unwrap_or(usual) {
            _ if answer.refused => Self::Park(Cause::Refused),
            Verdict::Return if kind.has_caller() => Self::Return,
            _ if is_in_doubt && !plan.is_repeatable => Self::Park(Cause::Unrepeatable),
            Verdict::Retry => Self::Retry,
            _ if kind.adopted => Self::Park(Cause::Adopted),
            Verdict::Return => Self::Park(Cause::NoCaller),
            Verdict::Park => Self::Park(Cause::Policy),
        }
    }

    pub fn verdict(self) -> (Verdict, &'static str) {
        match self {
            Self::Retry => (Verdict::Retry, "Weir retries it, and publishes how it ends"),
            Self::Return => (Verdict::Return, "the failure is the caller's to see"),
            Self::Park(cause) => (Verdict::Park, cause.reason()),
        }
    }
}

/// Whether the next attempt of a waiting letter would repeat a call that may have taken effect.
///
/// Such a letter waits only if it was scheduled under other rules, for example by a policy that has
/// since lost its `retry_without_key`. An operator's replay is an order to make the call anyway.
pub fn would_repeat_unsafely(head: &Letter, letter: &DeadLetter, plan: &Plan) -> bool {
    let is_replayed = head.state == State::Waiting(head.round_at);
    let is_in_doubt = match head.history.last() {
        None => letter.sent != Some(false) && Failure::First.is_in_doubt(letter.status),
        // An attempt with no result was lost before its call was made.
        Some(last) => (last.result.as_deref())
            .is_some_and(|answer| !answer.unsent && Failure::Later.is_in_doubt(answer.status)),
    };
    !plan.is_repeatable && is_in_doubt && !is_replayed
}
