//! The formats that a receiver can choose by name, each as its owner documents it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::message::{Message, details};
use crate::domain::delivery::notification::{Alert, Notification, NotificationKind};
use crate::domain::delivery::text::abbreviate;
use crate::domain::machine::to_json;
use crate::events::{Millis, Priority};

/// Alertmanager keeps an alert firing for this long after Weir last sent it, which is how long an
/// outage of Weir may last.
const ALERTMANAGER_LEASE: Millis = 3_600_000;
const MAX_PAGERDUTY_SUMMARY_BYTES: usize = 1_024;

string_enum! {
    /// The shape of the body that a receiver gets.
    #[derive(Default)]
    pub enum Format as "format" {
        /// Weir's own JSON.
        #[default]
        Standard = "standard",
        /// A message for an incoming webhook of Slack.
        Slack = "slack",
        /// An Adaptive Card for a workflow of Microsoft Teams.
        Teams = "teams",
        /// Alerts for version 2 of Alertmanager's API.
        Alertmanager = "alertmanager",
        /// An event for version 2 of PagerDuty's Events API.
        Pagerduty = "pagerduty",
    }
}

impl Format {
    /// Returns the body for a message. Only PagerDuty's has the `routing_key`.
    pub fn body(self, message: &Message, routing_key: &str) -> Vec<u8> {
        to_json(&match self {
            Self::Standard if message.notification.is_none() => return to_json(&message.notice),
            Self::Standard => message.fields(),
            Self::Slack => slack(message),
            Self::Teams => teams(message),
            Self::Alertmanager => alertmanager(message),
            Self::Pagerduty => pagerduty(message, routing_key),
        })
    }

    /// Returns whether a receiver of this format has a use for this kind of notification.
    pub fn takes(self, kind: NotificationKind) -> bool {
        match kind {
            NotificationKind::Start => true,
            NotificationKind::Repeat => self == Self::Alertmanager,
            // PagerDuty has one alert for all that started together, and only their last ends it.
            NotificationKind::End { remaining } => self != Self::Pagerduty || remaining == 0,
        }
    }
}

/// Slack reads mentions and links between `<` and `>`, so those and `&` are escaped. Without
/// `mrkdwn`, the `*` and `_` in a name stay as they are.
fn slack(message: &Message) -> Value {
    let text = message.text().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({"text": text, "mrkdwn": false, "unfurl_links": false})
}

/// Teams reads Markdown in a `TextBlock` and not in a `TextRun`, so all text is in the latter.
fn teams(message: &Message) -> Value {
    let has_ended = matches!(message.content().kind, NotificationKind::End { .. });
    let title = json!({
        "type": "TextRun",
        "text": message.title(),
        "weight": "Bolder",
        "color": if has_ended { "Good" } else { "Attention" },
    });
    let lines = message.lines().into_iter().map(|line| json!({"type": "TextRun", "text": line}));
    let blocks = std::iter::once(title).chain(lines);
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": Vec::from_iter(blocks.map(|run| json!({"type": "RichTextBlock", "inlines": [run]}))),
        "actions": [{"type": "Action.OpenUrl", "title": "Open in Weir", "url": message.url()}],
    });
    json!({
        "type": "message",
        "attachments": [{
            "contentType": "application/vnd.microsoft.card.adaptive",
            "contentUrl": null,
            "content": card,
        }],
    })
}

/// Each alert is sent by itself, because Alertmanager groups, routes and silences them by label.
fn alertmanager(message: &Message) -> Value {
    let content = message.content();
    let convert = |alert: &Alert| {
        let summary = match alert.subject() {
            Some(subject) => format!("{} for {subject}", alert.name),
            None if message.notification.is_none() => message.title(),
            None => alert.name.clone(),
        };
        let mut converted = json!({
            "labels": labels(alert, message.origin.installation),
            "annotations": {
                "summary": summary,
                "description": details(alert),
                "condition": content.condition,
            },
            "startsAt": rfc3339(alert.since),
            "generatorURL": message.url_of(alert, &content),
        });
        // A device's alarm has no end, so Alertmanager ends it after its `resolve_timeout`.
        if message.notification.is_some() {
            let end = alert.ended_at.unwrap_or(message.origin.now + ALERTMANAGER_LEASE);
            converted["endsAt"] = rfc3339(end.max(alert.since)).into();
        }
        converted
    };
    content.alerts.iter().map(convert).collect()
}

/// Returns the labels by which Alertmanager knows an alert. Weir's own win over a service's.
fn labels<'a>(alert: &'a Alert, installation: &'a str) -> BTreeMap<String, &'a str> {
    let own = [
        ("alertname", Some(alert.name.as_str())),
        ("service", alert.service.as_deref()),
        ("queue", alert.queue.as_deref()),
        ("group", alert.group.as_deref()),
        ("source", Some("weir")),
        ("installation", Some(installation)),
    ];
    let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    // Alertmanager refuses a whole request for one name that is not an identifier.
    let identifier = |name: &str| {
        let start = if name.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "_" };
        start.to_owned() + &name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    };
    alert.labels.iter().map(|(name, value)| (identifier(name), &**value)).chain(own).collect()
}

fn pagerduty(message: &Message, routing_key: &str) -> Value {
    let content = message.content();
    let dedup_key = format!("weir-{}", content.incident());
    let Notification { kind: NotificationKind::Start | NotificationKind::Repeat, alerts, .. } =
        &*content
    else {
        return json!({"routing_key": routing_key, "dedup_key": dedup_key, "event_action": "resolve"});
    };
    let (summary, source) = match &alerts[..] {
        [only] => (format!("{}. {}", message.title(), details(only)), only.subject()),
        _ => (message.title(), None),
    };
    json!({
        "routing_key": routing_key,
        "dedup_key": dedup_key,
        "event_action": "trigger",
        "payload": {
            "summary": abbreviate(&summary, MAX_PAGERDUTY_SUMMARY_BYTES),
            "source": abbreviate(source.as_deref().unwrap_or(&message.notice.sender_id), 255),
            "severity": if message.notice.priority == Priority::Urgent { "critical" } else { "error" },
            "timestamp": alerts.iter().map(|alert| alert.since).min().map(rfc3339),
            "class": message.notice.signal_code,
            "custom_details": {"alerts": message.lines()},
        },
        "client": "Weir",
        "client_url": message.url(),
        "links": [{"href": message.url(), "text": "Open in Weir"}],
    })
}

fn rfc3339(at: Millis) -> String {
    jiff::Timestamp::from_millisecond(at).unwrap_or_default().to_string()
}
