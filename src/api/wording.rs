//! Phrases that the API, the CLI and the console share, so that each state is worded once.

use std::collections::BTreeMap;

use serde_json::Value;

use super::fleet::{AutoscaleView, FleetView, RuleView};
use crate::domain::fleet::who;
use crate::domain::rates::per_second;
use crate::domain::spelling::nearest;
use crate::events::Span;
use crate::events::{Command, Decision, DecisionKind};
use crate::events::{DecisionSource, Millis, Override, Topic};

/// Returns a warning if figures that were written to Redis at `at` are no longer being updated.
pub fn staleness(at: Millis, now: Millis) -> Option<String> {
    (now - at > FleetView::MAX_AGE)
        .then(|| format!("These figures are {} old: no node is writing them.", rounded(now - at)))
}

/// Returns a warning if the figures of services are stale, or if Weir is behind its input topics in
/// a way that affects every service. Lag on a partition of heartbeats affects only its senders,
/// whose own status says so.
pub fn fleet_warning(fleet: &FleetView, now: Millis) -> Option<String> {
    let lacks_overrides = fleet.behind.iter().any(|behind| behind.topic == Topic::Overrides);
    let overrides = "Weir is behind on the overrides. A new one waits until it has caught up.";
    // `current` is false while Weir is out of touch with Kafka.
    let behind = (!fleet.current).then_some(FleetView::BEHIND);
    staleness(fleet.at, now).or(behind.or(lacks_overrides.then_some(overrides)).map(Into::into))
}

/// Describes how a call failed, such as `HTTP 503: gateway busy`.
pub fn failure(status: Option<u16>, exception: &Option<String>, error: &Option<String>) -> String {
    let status = status.map(|status| format!("HTTP {status}"));
    let parts = [&status, exception, error].into_iter().flatten().map(|part| part.trim());
    let text = Vec::from_iter(parts.filter(|part| !part.is_empty())).join(": ");
    if text.is_empty() { "no answer".into() } else { text }
}

/// Formats each value that a rule has read as `path = value`.
pub fn signal_values(signals: &BTreeMap<String, Value>) -> Vec<String> {
    let reading = |(path, value): (&String, &Value)| match value {
        Value::Null => format!("{path} = no data"),
        value => format!("{path} = {value}"),
    };
    signals.iter().map(reading).collect()
}

/// Names an override's command, such as "pause" or "scale to 4". A forced resume is one that
/// outranks pausing rules.
pub fn override_label(request: &Override) -> String {
    match request.consumers {
        Some(total) => format!("scale to {total}"),
        None if let (Command::Throttle, Some(rate)) = (request.command, request.rate) => {
            format!("throttle to {}", per_second(rate))
        }
        None if request.is_forced() => "forced resume".into(),
        None => request.command.to_string(),
    }
}

/// Names what an override or a decision applies to.
pub fn target(service: Option<&str>, queue: Option<&str>, rule: Option<&str>) -> String {
    match (service, queue, rule) {
        (Some(service), Some(queue), _) => format!("{service}/{queue}"),
        (Some(service), None, Some(rule)) => format!("{rule} on {service}"),
        (.., Some(name)) | (Some(name), ..) => name.into(),
        _ => "the fleet".into(),
    }
}

/// Names what a decision is about, which may be a consumer group.
pub fn decision_target(one: &Decision) -> String {
    match &one.group {
        Some(group) => format!("group {group}"),
        None => target(one.service.as_deref(), one.queue.as_deref(), one.rule.as_deref()),
    }
}

/// Names who is behind a decision or a queue's state, such as "rule db-down". `by` is the name that
/// the sender of an override gave, and is used only for an override.
pub fn actor(source: &DecisionSource, by: Option<&str>) -> String {
    match (source, by) {
        (DecisionSource::Override, Some(name)) => name.into(),
        (DecisionSource::Default, _) => "Weir".into(),
        _ => who(source),
    }
}

/// Names who made a decision. A follow-up such as `applied` carries the source of the decision that
/// it reports on, but comes from Weir itself.
pub fn decision_actor(decision: &Decision) -> String {
    if decision.command.is_follow_up() {
        return actor(&DecisionSource::Default, None);
    }
    actor(&decision.source, decision.by.as_deref())
}

/// Names what a decision did, such as "pause" or "scale to 4". It is "scale back" when a queue
/// returns to the count that its instances choose. `changed` is false if the decision had no
/// effect.
pub fn decision_label(decision: &Decision) -> String {
    match (&decision.command, decision.consumers) {
        (DecisionKind::Scale, Some(total)) => format!("scale to {total}"),
        (DecisionKind::Scale, None) if decision.changed && decision.queue.is_some() => {
            "scale back".into()
        }
        (DecisionKind::Throttle, _) if let Some(rate) = decision.rate => {
            format!("throttle to {}", per_second(rate))
        }
        (DecisionKind::Throttle, _) if decision.changed && decision.queue.is_some() => {
            "throttle off".into()
        }
        (command, _) => command.to_string(),
    }
}

/// Describes the state that an active override puts its target in, to follow "orders is".
pub fn override_effect(request: &Override) -> String {
    match (request.command, request.consumers) {
        _ if request.is_forced() => "forced to run".into(),
        (Command::Scale, Some(total)) => {
            format!("scaled to {}", pluralize(total as usize, "consumer", "consumers"))
        }
        (Command::Throttle, _) if let Some(rate) = request.rate => {
            format!("throttled to {}", per_second(rate))
        }
        (Command::Pause, _) => "paused".into(),
        (Command::Freeze, _) => "frozen".into(),
        (Command::DisableRule, _) => "switched off".into(),
        (command, _) => command.to_string(),
    }
}

/// Returns a suffix such as " for queues a, b", which names the queues that are in the rule's own
/// state. It is empty unless the rule has a state for each queue.
pub fn for_queues(rule: &RuleView) -> String {
    let same = rule.queues.iter().filter(|queue| queue.state == rule.state);
    match &Vec::from_iter(same.map(|queue| queue.name.as_str()))[..] {
        [] => String::new(),
        [one] => format!(" for queue {one}"),
        all => format!(" for queues {}", first_names(all, 5, all.len())),
    }
}

/// Lists the values that a rule has read. If it has a state for each queue, they are of the queue
/// that is named before them.
pub fn rule_details(rule: &RuleView) -> String {
    let values = signal_values(&rule.signals).join(", ");
    match rule.queues.first() {
        Some(queue) if !values.is_empty() => format!("queue {}: {values}", queue.name),
        _ => values,
    }
}

/// Returns the suffix that marks a dry run, or nothing.
pub fn dry_run_suffix(is_dry_run: bool) -> &'static str {
    if is_dry_run { " (dry run)" } else { "" }
}

/// Describes what an autoscaler does now, such as "wants 4".
pub fn autoscaler_state(autoscale: &AutoscaleView) -> String {
    let autoscaler_state = match (autoscale.hold, autoscale.wanted) {
        (Some(hold), Some(total)) => format!("holds at {total} ({hold})"),
        (Some(hold), None) => format!("holds ({hold})"),
        (None, Some(total)) => format!("wants {total}"),
        (None, None) => "sets no total".into(),
    };
    autoscaler_state + dry_run_suffix(autoscale.dry_run)
}

/// Formats a count with its noun, as in "1 rule" and "2 rules".
pub fn pluralize(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Returns a suffix for an error about an unknown name, which suggests the nearest known one.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, known).map(|(name, _)| format!("; the nearest is {name:?}")).unwrap_or_default()
}

/// Rounds a duration down to seconds, or to minutes from one hour up.
pub fn rounded(ms: Millis) -> Span {
    Span::from_millis(ms - ms % if ms >= 3_600_000 { 60_000 } else { 1_000 })
}

/// Formats a time as RFC 3339 in UTC.
pub fn timestamp(at: Millis) -> String {
    jiff::Timestamp::from_millisecond(at).map_or_else(|_| at.to_string(), |at| format!("{at:.3}"))
}

/// Joins the first `limit` names, and counts the rest of `total`, as in "a, b and 3 more".
pub fn first_names(names: &[&str], limit: usize, total: usize) -> String {
    let shown = &names[..names.len().min(limit)];
    match total.saturating_sub(shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decision_is_attributed_to_its_operator_but_its_confirmation_to_weir() {
        let pause = Decision {
            command: DecisionKind::Pause,
            source: DecisionSource::Override,
            by: Some("ann".into()),
            ..Decision::default()
        };
        let anonymous = Decision { by: None, ..pause.clone() };
        let by_rule = Decision { source: "rule:db-down".into(), ..pause.clone() };
        let applied = Decision { command: DecisionKind::Applied, ..pause.clone() };
        assert_eq!(
            [pause, anonymous, by_rule, applied].map(|one| decision_actor(&one)),
            ["ann", "an override", "rule db-down", "Weir"]
        );
    }

    #[test]
    fn a_scale_without_a_total_is_a_scale_back_only_if_it_changed_a_queue() {
        let label = |consumers, changed| {
            let (command, queue) = (DecisionKind::Scale, "work".parse().ok());
            decision_label(&Decision { command, queue, consumers, changed, ..Decision::default() })
        };
        assert_eq!(
            [label(Some(4), true), label(None, true), label(None, false)],
            ["scale to 4", "scale back", "scale"]
        );
    }

    #[test]
    fn names_beyond_the_limit_and_unlisted_ones_are_counted() {
        assert_eq!(first_names(&["a", "b"], 2, 2), "a, b");
        assert_eq!(first_names(&["a", "b", "c"], 2, 7), "a, b and 5 more");
    }
}
