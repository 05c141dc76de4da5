//! What a shard keeps of one alarm.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::view::AlarmState;
use crate::domain::delivery::settings::route::{Leg, Plan};
use crate::domain::delivery::{CallResult, digest};
use crate::domain::journal::to_json;
use crate::events::{Alarm, DestinationName, Ending, Millis, Priority, ReceiverName, Span};

/// Its place in the order of arrival.
pub type Key = i64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Case {
    pub alarm_id: String,
    pub alarm: Alarm,
    pub group: Option<DestinationName>,
    pub priority: Priority,
    pub ttl: Span,
    pub received_at: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub processing_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalated_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<(Millis, Ending)>,
    /// The reasons that its `escalated` and `abandoned` outcomes gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalation_reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abandon_reason: Option<String>,
    /// Counts from 1.
    pub round: u32,
    /// When the round ends, and with it the hash in Redis.
    pub expires_at: Millis,
    /// The number of the last attempt.
    pub attempts: u32,
    pub deliveries: Vec<Delivery>,
    /// The receivers that were passed over, and have not been called since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<SkippedReceiver>,
    /// The lanes in which it waits, and until when.
    #[serde(skip)]
    pub queued: Vec<(Leg, Millis)>,
}

/// How it stands with one receiver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    pub receiver: ReceiverName,
    pub failures: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open: Option<Try>,
    /// An attempt that was open when the alarm ended, and whose result has not been reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreported: Option<Try>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivered_at: Option<Millis>,
    /// It had the alarm before the escalation, and so cannot stand for that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_early: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Try {
    pub attempt: u32,
    pub since: Millis,
    pub timeout: Millis,
    /// It tests a receiver that is taken for dead, so the alarm does not wait for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_probe: bool,
}

words! {
    /// Why a receiver was not called.
    pub enum SkipCause as "cause" {
        /// Its breaker was open.
        Down = "down",
        /// It had several alarms, and answered none.
        Silent = "silent",
        /// Its `concurrency` was used up until the deadline.
        Busy = "busy",
        /// Weir could queue no call at the deadline: Redis was away, or Weir had just started.
        NoQueue = "no-queue",
        /// The deadline passed before its turn.
        NotReached = "not-reached",
        /// The escalation left it out, because it had the alarm before.
        AlreadyDelivered = "already-delivered",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SkippedReceiver {
    pub receiver: ReceiverName,
    pub cause: SkipCause,
    pub at: Millis,
}

/// The last one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub at: Millis,
    pub retry_at: Millis,
    #[serde(flatten)]
    pub answer: CallResult,
}

/// The message id, as far as it is fit for a header and a URL, and a digest of all that makes it
/// this alarm. Receivers store it, so it must never change.
pub fn alarm_id(alarm: &Alarm) -> String {
    let Alarm {
        message_id, signal_code, sender_id, criteria_index, destination_group, text, ..
    } = alarm;
    let [sum, _] = digest(&[&to_json(&(
        message_id,
        signal_code,
        sender_id,
        criteria_index,
        destination_group,
        text,
    ))]);
    let plain = message_id
        .chars()
        .take(100)
        .map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' });
    format!("{}-{:012x}", plain.collect::<String>(), sum >> 16)
}

impl Try {
    pub fn deadline(self) -> Millis {
        self.since + self.timeout + crate::domain::delivery::QUEUE_WAIT
    }
}

impl Case {
    pub fn state(&self) -> AlarmState {
        match (self.ended, self.escalated_at, self.processing_at) {
            (Some((_, Ending::Dispatched)), ..) => AlarmState::Dispatched,
            (Some(_), ..) => AlarmState::Abandoned,
            (_, Some(_), _) => AlarmState::Escalated,
            (.., Some(_)) => AlarmState::Processing,
            _ => AlarmState::Received,
        }
    }

    pub fn with(&self, receiver: &ReceiverName) -> Option<&Delivery> {
        self.deliveries.iter().find(|delivery| delivery.receiver == *receiver)
    }

    pub fn open(&self) -> impl Iterator<Item = (&ReceiverName, Try)> {
        self.deliveries.iter().filter_map(|delivery| Some((&delivery.receiver, delivery.open?)))
    }

    /// Records that a receiver was passed over. The first cause stands.
    pub fn skip(&mut self, receiver: &ReceiverName, cause: SkipCause, at: Millis) {
        if !self.skipped.iter().any(|one| one.receiver == *receiver) {
            self.skipped.push(SkippedReceiver { receiver: receiver.clone(), cause, at });
        }
    }

    pub fn has_passed(&self, leg: &Leg) -> bool {
        leg.iter().any(|receiver| {
            self.with(receiver).is_some_and(|delivery| delivery.delivered_at.is_some())
        })
    }

    /// The legs that its escalation has added.
    fn escalation(&self, plan: &Plan) -> Vec<Leg> {
        let is_new = |receiver: &&ReceiverName| self.with(receiver).is_none_or(|own| !own.is_early);
        let legs = plan.escalation.iter().filter(|_| self.escalated_at.is_some());
        let trimmed = |leg: &Leg| match leg.iter().filter(is_new).count() {
            0 => None,
            count if count == leg.len() => Some(leg.clone()),
            _ => Some(leg.iter().filter(is_new).cloned().collect()),
        };
        legs.filter_map(trimmed).collect()
    }

    /// Its own receivers are enough, and so are those that it was escalated to.
    pub fn is_delivered(&self, plan: &Plan) -> bool {
        let all = |legs: &[Leg]| !legs.is_empty() && legs.iter().all(|leg| self.has_passed(leg));
        all(&plan.own) || all(&self.escalation(plan))
    }

    /// When a receiver may be tried. One that has not been comes due with the last failure of another.
    pub fn due(&self, receiver: &ReceiverName) -> Millis {
        let failures = self.deliveries.iter().filter_map(|delivery| delivery.failure.as_ref());
        let own = self.with(receiver).and_then(|delivery| delivery.failure.as_ref());
        own.map(|failure| failure.retry_at)
            .or(failures.map(|failure| failure.at).max())
            .unwrap_or(self.received_at)
    }

    /// The legs that need an attempt, each with the time from which it may start.
    pub fn waits(&self, plan: &Plan) -> Vec<(Leg, Millis)> {
        let escalation = self.escalation(plan);
        let is_busy = |leg: &Leg| {
            self.open().any(|(receiver, open)| !open.is_probe && leg.contains(receiver))
        };
        let mut legs: Vec<_> = plan
            .own
            .iter()
            .chain(&escalation)
            .filter(|leg| self.ended.is_none() && !self.has_passed(leg) && !is_busy(leg))
            .collect();
        legs.sort();
        legs.dedup();
        legs.into_iter()
            .filter_map(|leg| {
                Some((leg.clone(), leg.iter().map(|receiver| self.due(receiver)).min()?))
            })
            .collect()
    }

    /// When something is to be done, whatever is reported.
    pub fn timer(&self) -> Millis {
        let silence = self.open().map(|(_, open)| open.deadline()).min();
        match silence {
            Some(silence) if self.ended.is_some() => silence,
            _ => silence.unwrap_or(Millis::MAX).min(self.expires_at),
        }
    }
}
