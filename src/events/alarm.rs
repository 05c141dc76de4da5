//! What a device reports, and what a receiving centre gets.

use serde::{Deserialize, Serialize};

use super::{
    DestinationName, Input, Invalid, MessageId, Millis, SenderId, SignalCode, lenient, limits,
};

/// One report of a fire, a break-in or the like.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Alarm {
    /// The sender's id for it. The same id with the same content is a resend.
    #[serde(alias = "message_id")]
    pub message_id: MessageId,
    /// What happened, such as `FA`.
    #[serde(alias = "signal_code")]
    pub signal_code: SignalCode,
    /// The device.
    #[serde(alias = "sender_id")]
    pub sender_id: SenderId,
    /// Which of the device's criteria was met.
    #[serde(
        default,
        alias = "criteria_index",
        deserialize_with = "lenient::count",
        skip_serializing_if = "Option::is_none"
    )]
    pub criteria_index: Option<u32>,
    /// Where it is to go, in place of what the routes say.
    #[serde(
        default,
        alias = "destination_group",
        deserialize_with = "lenient::name",
        skip_serializing_if = "Option::is_none"
    )]
    pub destination_group: Option<DestinationName>,
    /// How long it may take to be dispatched, from the time that the broker took it.
    #[serde(
        default,
        alias = "ttl_ms",
        deserialize_with = "lenient::count",
        skip_serializing_if = "Option::is_none"
    )]
    pub ttl_ms: Option<u64>,
    /// Words for a person.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Alarm {
    /// An alarm with only what is required.
    pub fn new(message_id: MessageId, signal_code: SignalCode, sender_id: SenderId) -> Self {
        Self {
            message_id,
            signal_code,
            sender_id,
            criteria_index: None,
            destination_group: None,
            ttl_ms: None,
            text: None,
        }
    }
}

impl Input for Alarm {
    fn validate(&self) -> Result<(), Invalid> {
        if self.ttl_ms.is_some_and(|ms| !(1..=limits::ALARM_TTL_MS).contains(&ms)) {
            return Err(Invalid::new(format!(
                "ttlMs is from 1 to {} milliseconds; leave it out for the route's",
                limits::ALARM_TTL_MS
            )));
        }
        limits::texts(&[("text", &self.text)])
    }
}

words! {
    /// Which alarms go first.
    #[derive(Default)]
    pub enum Priority as "priority" {
        /// It passes any backlog of the others.
        Urgent = "urgent" | "high",
        /// In the order of arrival.
        #[default]
        Normal = "normal",
    }
}

/// The body that a receiver gets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Notice {
    /// The same in every delivery of one alarm, and also its `webhook-id`.
    pub alarm_id: String,
    /// The sender's id for it.
    pub message_id: MessageId,
    /// What happened.
    pub signal_code: SignalCode,
    /// The device.
    pub sender_id: SenderId,
    /// Which of the device's criteria was met.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub criteria_index: Option<u32>,
    /// The group that it was routed to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination_group: Option<DestinationName>,
    /// Words for a person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Its route's priority.
    pub priority: Priority,
    /// Whether it has missed its deadline, or has no route.
    pub escalated: bool,
    /// When the broker took it.
    pub received_at: Millis,
}
