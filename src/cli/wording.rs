//! Phrases that several commands use.

use std::collections::BTreeMap;

use serde_json::Value;

use super::table::rough;
use crate::api::fleet::{AutoscaleView, FleetView};
use crate::domain::spelling::nearest;
use crate::events::{DecisionSource, Millis, Override};

/// A warning, if a view that was written `at` that time has been abandoned.
pub fn staleness(at: Millis, now: Millis) -> Option<String> {
    (now - at > FleetView::MAX_AGE).then(|| {
        format!("These figures are {} old: no copy of Weir is writing them.", rough(now - at))
    })
}

/// Why the views cannot be taken at their word.
pub fn warning(fleet: &FleetView, now: Millis) -> Option<String> {
    staleness(fleet.at, now).or((!fleet.current).then(|| FleetView::BEHIND.into()))
}

/// Each signal with its value.
pub fn readings(signals: &BTreeMap<String, Value>) -> Vec<String> {
    let reading = |(path, value): (&String, &Value)| match value {
        Value::Null => format!("{path} = no data"),
        value => format!("{path} = {value}"),
    };
    signals.iter().map(reading).collect()
}

pub fn command(order: &Override) -> String {
    match order.consumers {
        Some(total) => format!("scale to {total}"),
        None if order.is_forced() => "forced resume".into(),
        None => order.command.to_string(),
    }
}

/// What an override or a decision is about.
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

/// What follows the name or the act of something that may only run dry.
pub fn dry(is_dry_run: bool) -> &'static str {
    if is_dry_run { " (dry run)" } else { "" }
}

/// What an autoscaler does now, to follow its name.
pub fn stance(autoscale: &AutoscaleView) -> String {
    let stance = match (autoscale.hold, autoscale.wanted) {
        (Some(hold), Some(total)) => format!("holds at {total} ({hold})"),
        (Some(hold), None) => format!("holds ({hold})"),
        (None, Some(total)) => format!("wants {total}"),
        (None, None) => "sets no total".into(),
    };
    stance + dry(autoscale.dry_run)
}

/// As in "1 rule" and "2 rules".
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// What to add to the news that `typed` is unknown.
pub fn hint<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, known).map(|(name, _)| format!("; the nearest is {name:?}")).unwrap_or_default()
}
