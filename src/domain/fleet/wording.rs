//! The notes that follow a decision's reason: what its reader would not expect.

use std::fmt::Display;

use crate::domain::spelling::nearest;
use crate::events::{Control, Decision, DecisionKind, DecisionSource, QueueControl, QueueName};

pub const DRY_RUN: &str = "dry run, so nothing is commanded";

pub fn noting(mut decision: Decision, note: impl Display) -> Decision {
    decision.reason = format!("{}; {note}", decision.reason);
    decision
}

pub fn unknown<'a>(
    what: &str,
    name: &str,
    is_kept: bool,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    let hint = nearest(name, known).map(|(near, _)| format!(" (the nearest known is {near:?})"));
    let kept = if is_kept { ", so the override is kept for when it appears" } else { "" };
    format!("{what} {name:?} is unknown{}{kept}", hint.unwrap_or_default())
}

/// As in "1 instance" and "2 instances".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// What stands in the decision's way, or why nothing came of it.
pub fn outcome(decision: &Decision, before: &Control, after: &Control) -> Option<String> {
    let queue = decision.queue.as_ref();
    let mut paused = targets(after, queue).filter(|(_, queue)| queue.paused);
    let pause = match &after.source {
        Some(source) => Some((before.paused, format!("{} on the whole service", who(source)))),
        None => paused.next().map(|(name, queue)| {
            (before.pauses(name), format!("{} on queue {name}", who(&queue.source)))
        }),
    };
    let no_effect = if decision.changed { "" } else { "no effect: " };
    Some(match (&decision.command, pause) {
        (DecisionKind::Pause, _) if decision.changed => return None,
        (DecisionKind::Pause, Some(_)) => "no effect for now: already paused".into(),
        (DecisionKind::Pause, None) => "no effect for now: a forced resume stands".into(),
        (_, Some((true, who))) => format!("{no_effect}still paused by {who}"),
        (_, Some((false, who))) => format!("paused again by {who}"),
        _ if decision.changed => return None,
        (DecisionKind::Scale, None) => {
            match targets(after, queue).find_map(|(_, q)| Some((q.consumers?, &q.source))) {
                Some((total, source)) => format!("no effect: scaled to {total} by {}", who(source)),
                None => "no effect for now: the service has no known queue".into(),
            }
        }
        (DecisionKind::Resume, None) => "no effect: not paused".into(),
        _ => "no effect: it runs as before".into(),
    })
}

pub fn targets<'a>(
    control: &'a Control,
    only: Option<&'a QueueName>,
) -> impl Iterator<Item = (&'a QueueName, &'a QueueControl)> {
    control.queues.iter().filter(move |(name, _)| only.is_none_or(|only| only == *name))
}

pub fn who(source: &DecisionSource) -> String {
    match source {
        DecisionSource::Rule(name) => format!("rule {name}"),
        DecisionSource::Autoscale => "the autoscaler".into(),
        _ => "an override".into(),
    }
}
