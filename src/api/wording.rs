//! Phrases that the API, the CLI and the console share, so that each state is worded once.

use std::collections::BTreeMap;

use serde_json::Value;

use super::fleet::{AutoscaleView, FleetView};
use crate::domain::spelling::nearest;
use crate::events::Span;
use crate::events::{DecisionSource, Millis, Override};

/// Returns a warning if the view that was written at `at` is no longer being updated.
pub fn staleness(at: Millis, now: Millis) -> Option<String> {
    (now - at > FleetView::MAX_AGE).then(|| {
        format!("These figures are {} old: no node of Weir is writing them.", rounded(now - at))
    })
}

/// Returns a warning if the fleet's views are stale or behind their inputs.
pub fn fleet_warning(fleet: &FleetView, now: Millis) -> Option<String> {
    staleness(fleet.at, now).or((!fleet.current).then(|| FleetView::BEHIND.into()))
}

/// Formats each signal as `path = value`.
pub fn signal_values(signals: &BTreeMap<String, Value>) -> Vec<String> {
    let reading = |(path, value): (&String, &Value)| match value {
        Value::Null => format!("{path} = no data"),
        value => format!("{path} = {value}"),
    };
    signals.iter().map(reading).collect()
}

/// Names an override's command, such as "pause" or "scale to 4".
pub fn override_label(request: &Override) -> String {
    match request.consumers {
        Some(total) => format!("scale to {total}"),
        None if request.is_forced() => "forced resume".into(),
        None => request.command.to_string(),
    }
}

/// Names what an override or a decision applies to.
pub fn target(service: Option<&str>, queue: Option<&str>, rule: Option<&str>) -> String {
    match (service, queue, rule) {
        (Some(service), Some(queue), _) => format!("{service}/{queue}"),
        (.., Some(name)) | (Some(name), ..) => name.into(),
        _ => "the fleet".into(),
    }
}

/// The `source` of a decision or of a queue's state.
pub fn who(source: &DecisionSource) -> String {
    match source {
        DecisionSource::Rule(name) => format!("rule {name}"),
        DecisionSource::Override => "an override".into(),
        DecisionSource::Autoscale => "the autoscaler".into(),
        _ => "Weir".into(),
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
