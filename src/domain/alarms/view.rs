//! Alarms as readers see them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::case::{Case, Delivery, SkipCause, SkippedReceiver};
use crate::domain::delivery::{AlarmFigures, ReceiverStatus, Row};
use crate::domain::journal::to_json;
use crate::events::{Millis, Notice};

words! {
    pub enum AlarmState as "alarm state" {
        /// No attempt has started.
        Received = "received",
        Processing = "processing",
        Dispatched = "dispatched",
        /// It is still being delivered.
        Escalated = "escalated",
        Abandoned = "abandoned",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AlarmView {
    #[serde(flatten)]
    pub notice: Notice,
    pub state: AlarmState,
    pub ttl_ms: Millis,
    pub round: u32,
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub processing_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalated_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dispatched_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abandoned_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalation_reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abandon_reason: Option<String>,
    /// The receivers that were called.
    pub receivers: Vec<Delivery>,
    /// The receivers that were passed over.
    #[serde(default)]
    pub skipped: Vec<SkippedReceiver>,
}

impl ReceiverStatus {
    /// Why alarms pass over a receiver with this status, if they do.
    pub(super) fn skip_cause(self) -> Option<SkipCause> {
        match self {
            Self::Down => Some(SkipCause::Down),
            Self::Silent => Some(SkipCause::Silent),
            Self::Unknown | Self::Up | Self::Failing => None,
        }
    }
}

impl AlarmState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Dispatched | Self::Abandoned)
    }
}

impl AlarmView {
    /// In the ledger, the places of undelivered alarms begin with the first, and the others with the second.
    pub const OPEN: &str = "\t0\t";
    pub const ENDED: &str = "\t1\t";

    pub fn place(&self) -> String {
        let part = if self.state.has_ended() { Self::ENDED } else { Self::OPEN };
        format!("{part}{:012x}\t{}", self.notice.received_at, self.notice.alarm_id)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AlarmShardView {
    pub shard: i32,
    pub at: Millis,
    #[serde(flatten)]
    pub figures: AlarmFigures,
    /// The last that ended, newest first. The ledger has each only for its TTL.
    pub recent: Vec<AlarmView>,
}

impl AlarmShardView {
    pub const NAME: &str = "status";
}

impl Case {
    pub fn notice(&self) -> Notice {
        let alarm = self.alarm.clone();
        Notice {
            alarm_id: self.alarm_id.clone(),
            message_id: alarm.message_id,
            signal_code: alarm.signal_code,
            sender_id: alarm.sender_id,
            criteria_index: alarm.criteria_index,
            destination_group: self.group.clone(),
            text: alarm.text,
            priority: self.priority,
            escalated: self.escalated_at.is_some(),
            received_at: self.received_at,
        }
    }

    pub fn view(&self) -> AlarmView {
        let (state, ended_at) = (self.state(), self.ended.map(|(at, _)| at));
        AlarmView {
            notice: self.notice(),
            state,
            ttl_ms: self.ttl.millis(),
            round: self.round,
            attempts: self.attempts,
            processing_at: self.processing_at,
            escalated_at: self.escalated_at,
            dispatched_at: ended_at.filter(|_| state == AlarmState::Dispatched),
            abandoned_at: ended_at.filter(|_| state == AlarmState::Abandoned),
            escalation_reason: self.escalation_reason.clone(),
            abandon_reason: self.abandon_reason.clone(),
            receivers: self.deliveries.clone(),
            skipped: self.skipped.clone(),
        }
    }

    pub fn row_name(&self) -> String {
        format!("\t{}", self.alarm_id)
    }

    pub fn row(&self) -> Row {
        let view = self.view();
        Row { name: self.row_name(), content: Some((view.place(), to_json(&view))) }
    }
}
