//! Builds the entries of the decision log for an override, which is an operator's manual command:
//! its *answer*, which says what the override has done, and the one that reports its expiry.
//!
//! A decision is `changed` if it altered what the service, its rules or its autoscalers do. Whether
//! consumers were paused or scaled is added later. An override's `id` is its own. Its `override_id`
//! or `pause_id` names an earlier override that it is to end.

use super::overrides::{ActiveOverride, MAX_OVERRIDES, Overrides};
use super::reasons::{with_note, with_shortfall};
use crate::events::{Command, Decision, DecisionSource, Invalid, Millis, Override, Span};

/// Returns the answer to an override whose append time on the broker is `at`. The code that applies
/// the override adds the result. `unknown_target` gives a note if the override names a rule, a
/// service or a queue that Weir does not know.
pub fn answer(
    request: &Override,
    unknown_target: impl FnOnce() -> Option<String>,
    at: Millis,
    now: Millis,
) -> Decision {
    let decision = plain_answer(request, at, now);
    if has_expired(&decision) {
        let late = Decision { changed: false, ..expiry(request, at, now) };
        return with_shortfall(late, "its time ran out before Weir read it");
    }
    let direct = request.is_direct().then(|| match request.ttl {
        Some(ttl) => format!("it was written straight to Kafka while Weir was down, and overrules rules and schedules for {ttl}"),
        None => "it was written straight to Kafka while Weir was down".into(),
    });
    let decision = direct.into_iter().fold(decision, with_note);
    unknown_target().into_iter().fold(decision, with_shortfall)
}

/// Returns whether the override behind an answer had expired when Weir read it.
pub fn has_expired(answer: &Decision) -> bool {
    answer.expires_at.is_some_and(|end| end <= answer.at)
}

/// Returns the decision with which Weir ends an override whose `ttl` has passed.
pub fn expiry_by_weir(
    ActiveOverride { request, at, .. }: &ActiveOverride,
    now: Millis,
) -> Decision {
    let decision = Decision { by: Some("Weir".into()), ..expiry(request, *at, now) };
    request.by.iter().map(|by| format!("{by} had ordered it")).fold(decision, with_note)
}

/// Applies a new override to one service's `overrides`, and notes in the `answer` how they changed.
pub fn apply_to_service(
    overrides: &mut Overrides,
    request: &Override,
    mut answer: Decision,
    at: Millis,
) -> Result<Decision, Invalid> {
    let has_expired = has_expired(&answer);
    // The equivalents are the overrides in force that already do what this one asks for.
    let end_before = overrides.end_of_equivalents(request);
    // These are the earlier overrides that this one ends, as a resume ends a pause.
    let ended = overrides.apply(request, at, has_expired, MAX_OVERRIDES)?;
    let moved_end =
        end_before.zip(overrides.end_of_equivalents(request)).filter(|(before, after)| {
            before != after
                && !has_expired
                && matches!(request.command, Command::Pause | Command::Scale | Command::Throttle)
        });
    answer.changed |= moved_end.is_some()
        || (request.override_id.is_some() && !ended.is_empty())
        || ended.iter().any(|old| old.request.command == Command::Freeze)
        || (request.command == Command::EnableRule && !ended.is_empty())
        || (matches!(request.command, Command::Freeze | Command::DisableRule) && !has_expired);
    let note = match (request.command, &request.pause_id) {
        _ if let Some((before, after)) = moved_end => Some(moved_end_note(before, after, at)),
        _ if !ended.is_empty() => None,
        // The clear has called off a skip or a seek.
        (Command::Clear, _) if answer.changed => None,
        _ if let Some(id) = &request.override_id => {
            return Ok(with_shortfall(answer, format_args!("no override there has the id {id:?}")));
        }
        (Command::Resume, Some(id)) => {
            return Ok(with_shortfall(answer, format_args!("no pause there has the id {id:?}")));
        }
        (Command::Clear, _) => Some("no override stands there".into()),
        (Command::Unfreeze, _) => Some("no effect: the service has no freeze of its own".into()),
        (Command::EnableRule, _) => {
            Some("no effect: the rule is not disabled for this service alone".into())
        }
        _ => None,
    };
    Ok(note.into_iter().fold(answer, with_note))
}

fn plain_answer(request: &Override, at: Millis, now: Millis) -> Decision {
    Decision {
        service: request.service.clone(),
        queue: request.queue.clone(),
        group: request.group.clone(),
        rule: request.rule.clone(),
        command: request.command.into(),
        source: DecisionSource::Override,
        reason: request.reason.clone().unwrap_or_else(|| format!("{} ordered", request.command)),
        override_id: request.id.clone(),
        by: request.by.clone(),
        expires_at: request.ttl.map(|ttl| at + ttl.millis()),
        at: now,
        ..Decision::default()
    }
}

/// Returns the decision for the end of an override. It carries the opposite command, such as
/// `resume` for a pause.
fn expiry(request: &Override, at: Millis, now: Millis) -> Decision {
    let opposite = match request.command {
        Command::Pause => Command::Resume,
        same @ (Command::Scale | Command::Throttle) => same,
        Command::Freeze => Command::Unfreeze,
        Command::DisableRule => Command::EnableRule,
        _ => Command::Clear,
    };
    // A forced resume is one that also suspends the pauses of rules.
    let forced = if request.is_forced() { "forced " } else { "" };
    let ttl = request.ttl.unwrap_or_default();
    Decision {
        command: opposite.into(),
        reason: format!("the {forced}{} expired after {ttl}", request.command),
        changed: matches!(opposite, Command::Unfreeze | Command::EnableRule),
        ..plain_answer(request, at, now)
    }
}

/// Returns the note for an override that moves the end of a pause or a scale. An end of
/// `Millis::MAX` means never.
fn moved_end_note(before: Millis, after: Millis, at: Millis) -> String {
    // The remaining time is rounded to the nearest second.
    let left = |end: Millis| Span::from_millis((end - at + 500) / 1_000 * 1_000);
    match (before, after) {
        (_, Millis::MAX) => format!("it has no end, instead of ending in {}", left(before)),
        (Millis::MAX, _) => format!("it ends in {}, instead of never", left(after)),
        _ => format!("it ends in {}, instead of in {}", left(after), left(before)),
    }
}
