//! The unit by which memory, time and receivers are shared out among alarms, so that a flood of one
//! group's alarms does not delay the others.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::domain::delivery::{AlarmSettings, Notification, cut};
use crate::events::{Alarm, DestinationName, Priority, Span, limits};

/// The alarms of one destination group and one priority. Urgent flows sort first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Flow {
    pub priority: Priority,
    /// `None` for the alarms that have no route.
    pub group: Option<DestinationName>,
}

impl Flow {
    /// Returns an alarm's flow and TTL. The notifications that a rule sends straight to a receiver
    /// pass no route. They have a flow of their own, whose group is named `notify:RECEIVER`.
    pub fn route(
        alarm: &Alarm,
        notification: Option<&Notification>,
        settings: &AlarmSettings,
    ) -> (Self, Span) {
        let (group, priority, ttl) = match notification.and_then(Notification::receiver) {
            Some(receiver) if alarm.destination_group.is_none() => {
                let group = cut(&format!("notify:{receiver}"), limits::NAME_BYTES).parse().ok();
                (group, Priority::Normal, Notification::TTL)
            }
            _ => settings.route(alarm),
        };
        (Self { priority, group }, ttl)
    }

    /// Reads the text that `Display` writes. Any other text gives the normal flow without a route.
    pub fn parse(text: &str) -> Self {
        let flow = text.split_once('/').and_then(|(priority, group)| {
            Some(Self { priority: priority.parse().ok()?, group: group.parse().ok() })
        });
        flow.unwrap_or_default()
    }
}

/// Writes the name under which the flow's alarms wait in Kafka, such as `urgent/fire`.
impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.priority, self.group.as_deref().unwrap_or_default())
    }
}
