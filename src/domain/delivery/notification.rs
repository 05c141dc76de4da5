//! A notification: the message that alerts have started, still fire, or have ended.
//!
//! An *alert* is one rule that fires for one service, queue or consumer group, or a problem that
//! Weir reports by itself. An *incident* is the alerts whose start went out in one notification.
//! The *fleet*, the state machine for all services, makes notifications. Each travels with an
//! [`Alarm`], and is delivered and retried as that alarm is.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::events::{
    Alarm, GroupName, Labels, Millis, QueueName, ReceiverName, RuleName, ServiceName, Span,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Alert {
    /// The rule's name, or a name such as `weir-overdue`.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupName>,
    /// The service's labels at the start. They never change, because Alertmanager would take other
    /// labels for another alert.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// The values that fired the rule, by the signal's path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, Value>,
    /// What Weir did or saw. Once the alert has ended, this says why.
    pub note: String,
    pub since: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Millis>,
    /// The id of the alert's incident. It is empty until the start is sent.
    pub incident: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NotificationKind {
    Start,
    /// The alerts still fire. Alertmanager resolves an alert that is not repeated.
    Repeat,
    /// Some alerts of one incident have ended, and `remaining` others have not.
    End {
        remaining: usize,
    },
}

/// Who gets a notification.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Audience {
    Receiver(ReceiverName),
    /// The alarm's destination group gets this start. Those of the listed receivers that take it
    /// also get the repeats and the end.
    Group(Vec<ReceiverName>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    pub kind: NotificationKind,
    pub audience: Audience,
    /// A digest of what the alerts have in common. A receiver gets the notifications with one cause
    /// in the order of their making.
    pub cause: String,
    /// The rule's condition, or the kind of problem.
    pub condition: String,
    /// The page of the console for all these alerts, such as `limits`.
    pub page: String,
    pub alerts: Vec<Alert>,
}

/// A notification with the alarm that carries it.
#[derive(Clone, Debug, PartialEq)]
pub struct NotificationAlarm {
    pub at: Millis,
    pub alarm: Alarm,
    pub notification: Arc<Notification>,
}

impl Alert {
    /// Returns what the alert is about, such as `orders/new-orders` or `group billing`.
    pub fn subject(&self) -> Option<String> {
        match (&self.service, &self.queue, &self.group) {
            (.., Some(group)) => Some(format!("group {group}")),
            (Some(service), Some(queue), _) => Some(format!("{service}/{queue}")),
            (service, ..) => service.as_ref().map(ToString::to_string),
        }
    }

    /// Words the values that a rule has read, as in `lag = 1200, ageMs has no data`.
    pub fn describe_values(values: &BTreeMap<String, Value>) -> String {
        let values = values.iter().map(|(path, value)| match value {
            Value::Null => format!("{path} has no data"),
            Value::String(text) => format!("{path} = {text}"),
            other => format!("{path} = {other}"),
        });
        Vec::from_iter(values).join(", ")
    }

    /// Estimates the alert's size as JSON.
    pub fn bytes(&self) -> usize {
        let names = [self.service.as_deref(), self.queue.as_deref(), self.group.as_deref()];
        let labels = self.labels.iter().map(|(name, value)| name.len() + value.len() + 6);
        let values = (self.values.iter())
            .map(|(path, value)| path.len() + value.as_str().map_or(20, str::len) + 6);
        let texts = names.into_iter().flatten().chain([&*self.name, &*self.note]).map(str::len);
        120 + texts.chain(labels).chain(values).sum::<usize>()
    }
}

impl Notification {
    /// The deadline of a notification to one receiver. It is shorter than the time between two
    /// repeats, so a repeat that could not be delivered is gone before the next comes.
    pub const TTL: Span = Span::from_secs(50);

    /// Returns the only receiver, unless the notification goes to a destination group.
    pub fn receiver(&self) -> Option<&ReceiverName> {
        match &self.audience {
            Audience::Receiver(name) => Some(name),
            Audience::Group(_) => None,
        }
    }

    /// Returns the receivers at which later notifications with the same cause wait for this one.
    pub fn ordered_receivers(&self) -> &[ReceiverName] {
        match &self.audience {
            Audience::Receiver(name) => std::slice::from_ref(name),
            Audience::Group(names) => names,
        }
    }

    /// Returns the incident of a start or an end. A repeat may have the alerts of several.
    pub fn incident(&self) -> &str {
        self.alerts.first().map_or("", |alert| &alert.incident)
    }

    /// Returns the console's page that lists the rules with this name.
    pub fn page_of_rule(name: &RuleName) -> String {
        format!("rules?q={}", url_encode(name))
    }
}

/// Escapes a name for a path or a query of the console.
pub(super) fn url_encode(name: &str) -> String {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(name, RESERVED).to_string()
}

#[cfg(test)]
impl NotificationAlarm {
    /// Returns a notification about one alert of `incident`. All that it returns share a cause.
    pub fn example(kind: NotificationKind, audience: Audience, incident: &str, at: Millis) -> Self {
        let alert = Alert { name: "r".into(), incident: incident.into(), ..Alert::default() };
        let (cause, condition, page) = Default::default();
        let notification =
            Notification { kind, audience, cause, condition, page, alerts: vec![alert] };
        let id = format!("{kind:?} {incident} {at}").parse().unwrap();
        let alarm = Alarm::new(id, "r".parse().unwrap(), "weir".parse().unwrap());
        Self { at, alarm, notification: Arc::new(notification) }
    }
}
