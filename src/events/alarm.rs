//! The alarm that a device reports, and the notice in which Weir delivers it to a receiver, such as
//! the webhook of an alarm receiving centre.
//!
//! A *route* in the config file matches alarms, and assigns them to a *destination group*: a list
//! of receivers that Weir fails over between. A device's *criteria* are its own numbered conditions
//! for raising an alarm. A route can match on that number, and Weir passes it on to the receiver.

use serde::{Deserialize, Serialize};

use super::invalid::Invalid;
use super::json::Input;
use super::names::{DestinationName, MessageId, SenderId, SignalCode};
use super::time::Millis;
use super::{lenient, limits};

/// One report of a fire, a break-in or the like.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Alarm {
    /// The sender's id for the alarm. An alarm with a known id and the same content is a duplicate.
    #[serde(alias = "message_id")]
    pub message_id: MessageId,
    /// The code for what happened, such as `FA` for a fire alarm.
    #[serde(alias = "signal_code")]
    pub signal_code: SignalCode,
    /// The device that sent the alarm.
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
    /// The destination group to deliver to, in place of the one that the routes select.
    #[serde(
        default,
        alias = "destination_group",
        deserialize_with = "lenient::name",
        skip_serializing_if = "Option::is_none"
    )]
    pub destination_group: Option<DestinationName>,
    /// The time allowed for dispatch, counted from when the broker appended the alarm.
    #[serde(
        default,
        alias = "ttl_ms",
        deserialize_with = "lenient::whole_millis",
        skip_serializing_if = "Option::is_none"
    )]
    pub ttl_ms: Option<u64>,
    /// Free text for the operator at the receiving centre.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Alarm {
    /// Creates an alarm with only the required fields.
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

string_enum! {
    /// The priority with which an alarm is dispatched.
    #[derive(Default)]
    pub enum Priority as "priority" {
        /// The alarm overtakes all waiting alarms of normal priority.
        Urgent = "urgent" | "high",
        /// The alarm is dispatched in the order of arrival.
        #[default]
        Normal = "normal",
    }
}

/// The body of the webhook that a receiver gets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Notice {
    /// The id that is the same in every delivery of one alarm. It is also the `webhook-id` header.
    pub alarm_id: String,
    /// The sender's id for the alarm.
    pub message_id: MessageId,
    /// The code for what happened.
    pub signal_code: SignalCode,
    /// The device that sent the alarm.
    pub sender_id: SenderId,
    /// Which of the device's criteria was met.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub criteria_index: Option<u32>,
    /// The destination group that the alarm was routed to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination_group: Option<DestinationName>,
    /// Free text for the operator at the receiving centre.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The priority of the alarm's route.
    pub priority: Priority,
    /// Whether the alarm has missed its deadline, or has no route.
    pub escalated: bool,
    /// When the broker appended the alarm.
    pub received_at: Millis,
}
