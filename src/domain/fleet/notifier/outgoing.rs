//! Packs alerts into a notification, and makes the alarm that delivers it.

use std::sync::Arc;

use crate::domain::delivery::{
    Alert, Audience, Notification, NotificationAlarm, NotificationKind, abbreviate, cut, digest,
    lines, title,
};
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::tracked_alert::{AlertId, Destination, Source, TrackedAlert};
use crate::domain::machine::to_json;
use crate::events::limits::TEXT_BYTES;
use crate::events::{Alarm, Millis, ReceiverName};

/// The alerts of one notification, which have the same destination and cause.
pub struct Outgoing<'a> {
    /// The id of the first alert.
    pub id: &'a AlertId,
    pub first: &'a TrackedAlert,
    pub alerts: Vec<Alert>,
    pub now: Millis,
}

/// Returns the id that alerts share whose start goes out together.
pub fn new_incident(first: &AlertId, now: Millis) -> String {
    short_digest(&to_json(&(first, now)))
}

fn short_digest(bytes: &[u8]) -> String {
    format!("{:016x}", digest(&[bytes])[0])
}

impl Outgoing<'_> {
    pub fn start(&self) -> Effect {
        if let Destination::Receiver(name) = &self.id.to {
            return self.to_receiver(name, NotificationKind::Start);
        }
        let audience = Audience::Group(self.first.receivers.clone());
        let notification = self.notification(NotificationKind::Start, audience);
        // Receivers of a destination group rely on this text.
        let subject =
            |alert: &Alert| alert.service.as_deref().map(str::to_owned).or(alert.subject());
        let mut subjects = Vec::from_iter(self.alerts.iter().filter_map(subject));
        subjects.dedup();
        let subjects = abbreviate(&subjects.join(", "), TEXT_BYTES / 2);
        let text = format!("{subjects}: {}", notification.condition);
        // The message id of a rule for one service is the time of firing. Another rule can have
        // several incidents with one time and text, and the later ones would count as duplicates.
        let Alert { since, incident, .. } = &self.first.alert;
        let message_id = if self.first.is_immediate { since.to_string() } else { incident.clone() };
        self.effect(&message_id, &text, notification)
    }

    pub fn to_receiver(&self, name: &ReceiverName, kind: NotificationKind) -> Effect {
        let notification = self.notification(kind, Audience::Receiver(name.clone()));
        let text = [vec![title(&notification)], lines(&notification)].concat().join("\n");
        self.effect(&short_digest(&to_json(&(self.id, name, kind, self.now))), &text, notification)
    }

    fn notification(&self, kind: NotificationKind, audience: Audience) -> Notification {
        let is_one_rule = self.alerts.iter().all(|alert| alert.name == self.first.alert.name);
        Notification {
            kind,
            audience,
            cause: short_digest(self.first.cause(&self.id.to).as_bytes()),
            condition: self.first.condition.clone(),
            page: match &self.id.source {
                Source::Rule(name) if is_one_rule => Notification::page_of_rule(name),
                Source::Unconfirmed(name) => Notification::page_of_rule(name),
                Source::Rule(_) => "rules".into(),
                Source::Limit(..) => "limits".into(),
                Source::Overdue | Source::LongPause => "?show=attention".into(),
            },
            alerts: self.alerts.clone(),
        }
    }

    /// The alarm's sender is `weir`, and its signal code is the name of the first alert.
    fn effect(&self, message_id: &str, text: &str, notification: Notification) -> Effect {
        let alarm = Alarm {
            destination_group: match &self.id.to {
                Destination::Group(name) => Some(name.clone()),
                Destination::Receiver(_) => None,
            },
            ttl_ms: notification.receiver().map(|_| Notification::TTL.millis() as u64),
            text: Some(cut(text, TEXT_BYTES).to_owned()),
            ..Alarm::new(
                message_id.parse().expect("a number is a name"),
                self.first.alert.name.parse().expect("an alert has a name"),
                "weir".parse().expect("the constant is a name"),
            )
        };
        let notification = Arc::new(notification);
        Effect::Notify(Box::new(NotificationAlarm { at: self.now, alarm, notification }))
    }
}
