//! The made-up alert with which a receiver is tested and a template is checked.

use std::sync::Arc;

use super::message::{Message, Origin, title};
use crate::domain::delivery::notification::{Alert, Audience, Notification, NotificationKind};
use crate::events::{Notice, Priority};

const NAME: &str = "weir-test";

/// Returns the start and the end of an incident of `count` alerts.
pub fn samples(origin: Origin<'_>, count: usize) -> [Message<'_>; 2] {
    let now = origin.now;
    let kinds =
        [(NotificationKind::Start, None), (NotificationKind::End { remaining: 0 }, Some(now))];
    kinds.map(|(kind, ended_at)| {
        let alert = |number: usize| Alert {
            name: NAME.into(),
            service: "example".parse().ok(),
            queue: format!("queue-{number}").parse().ok(),
            values: [("lag".into(), 1_200.into())].into(),
            note: "this is a test of the \"receiver\", and nothing is wrong".into(),
            since: now,
            ended_at,
            incident: format!("test-{now}"),
            ..Alert::default()
        };
        let notification = Notification {
            kind,
            audience: Audience::Group(Vec::new()),
            cause: String::new(),
            condition: "lag > 1000".into(),
            page: "rules".into(),
            alerts: (1..=count).map(alert).collect(),
        };
        let id = format!("test-{now}-{}", if ended_at.is_some() { "end" } else { "start" });
        let notice = Notice {
            message_id: id.parse().expect("the id is a name"),
            alarm_id: id,
            signal_code: NAME.parse().expect("the constant is a name"),
            sender_id: "weir".parse().expect("the constant is a name"),
            criteria_index: None,
            destination_group: None,
            text: Some(title(&notification)),
            priority: Priority::Normal,
            escalated: false,
            received_at: now,
        };
        Message { notice, notification: Some(Arc::new(notification)), origin }
    })
}
