//! What Weir stores of each alert that a receiver has heard of, or is about to hear of.

use serde::{Deserialize, Serialize};

use crate::domain::delivery::Alert;
use crate::domain::limits::{Limit, Tenant};
use crate::domain::rules::Wish;
use crate::events::{
    DestinationName, GroupName, Millis, QueueName, ReceiverName, RuleName, ServiceName,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Destination {
    /// One of a rule's `notify`, or of `notifications.receivers`.
    Receiver(ReceiverName),
    /// A rule's `destination_group`.
    Group(DestinationName),
}

/// What has raised an alert.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Rule(RuleName),
    Overdue,
    LongPause,
    Limit(Limit, Tenant),
    /// This rule waits for `confirm-rule`.
    Unconfirmed(RuleName),
}

/// What an alert is about. All of it is absent for an alert about the whole fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub service: Option<ServiceName>,
    pub queue: Option<QueueName>,
    pub group: Option<GroupName>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AlertId {
    pub to: Destination,
    pub source: Source,
    pub subject: Subject,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TrackedAlert {
    /// The alert as its start describes it.
    pub alert: Alert,
    /// The rule's condition, or the kind of problem.
    pub condition: String,
    /// What the rule asks for. If that changes, this alert ends and another starts.
    pub wish: Option<Wish>,
    /// Whether the alert is sent without waiting for others.
    pub is_immediate: bool,
    /// When the alert began to wait for its start to be sent.
    pub noticed_at: Millis,
    /// The receivers that get the repeats and the end. They are chosen when the start is sent.
    pub receivers: Vec<ReceiverName>,
    /// When the alert stopped firing, and why.
    pub end: Option<(Millis, String)>,
    /// Whether the current list of firing alerts has this one.
    #[serde(skip)]
    pub is_listed: bool,
}

impl TrackedAlert {
    pub fn is_start_sent(&self) -> bool {
        !self.alert.incident.is_empty()
    }

    /// Returns what the alerts that may share a notification have in common. Rules with the same
    /// condition do share one, except at a destination group, whose alarm names a single rule.
    pub fn cause(&self, to: &Destination) -> &str {
        match to {
            Destination::Receiver(_) => &self.condition,
            Destination::Group(_) => &self.alert.name,
        }
    }
}
