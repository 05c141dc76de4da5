//! Phrases for the `reason` of an entry in the decision log.

use std::fmt::Display;

use crate::events::{Decision, DecisionSource, UncontrolledConsumer};

pub const DRY_RUN: &str = "dry run, so nothing is commanded";

/// Appends a note to the reason, after a semicolon. A note says what a reader would not expect.
pub fn with_note(mut decision: Decision, note: impl Display) -> Decision {
    decision.reason = format!("{}; {note}", decision.reason);
    decision
}

/// Appends a note that says why an override has not had its full effect, and marks its answer so.
pub fn with_shortfall(answer: Decision, note: impl Display) -> Decision {
    with_note(Decision { incomplete: true, ..answer }, note)
}

/// A note for the reason of a decision.
pub enum Note {
    /// The command has done what was asked, or had nothing to do.
    Remark(String),
    /// The command has not had its full effect.
    Shortfall(String),
}

/// Writes a count with its noun, as in "1 instance" and "2 instances".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Names the source of a pause or a scale, as in "paused by rule errors".
pub fn who(source: &DecisionSource) -> String {
    match source {
        DecisionSource::Rule(name) => format!("rule {name}"),
        DecisionSource::Schedule(name) => format!("schedule {name}"),
        DecisionSource::Dependency(name) => format!("the budget of {name}"),
        DecisionSource::Autoscale => "the autoscaler".into(),
        _ => "an override".into(),
    }
}

/// Names a consumer that its Weir client cannot pause or scale, as in "orders-app (kafka-streams,
/// group orders)".
pub fn describe_consumer(consumer: &UncontrolledConsumer) -> String {
    let group = consumer.group.as_ref().map(|group| format!("group {group}"));
    let details: Vec<_> = consumer.kind.clone().into_iter().chain(group).collect();
    match details.join(", ") {
        details if details.is_empty() => consumer.name.to_string(),
        details => format!("{} ({details})", consumer.name),
    }
}
