//! What Weir keeps of one alarm, in memory and on its state topic.
//!
//! An alarm must reach one receiver of each of its *failover lists*. It gets one or more *rounds*
//! of one TTL each. If it is still undelivered, it is *escalated*, which adds further lists. Memory
//! is shared out by *flow*: the alarms of one priority for one group of receivers. A group's
//! `DeliveryPlan` has its own lists, and those that an escalation adds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::flow::Flow;
use super::plan::{DeliveryPlan, FailoverList, Plans};
use crate::domain::delivery::{
    AlarmSettings, Alert, CallResult, MAX_QUEUE_WAIT, Notification, NotificationKind,
    ReceiverStatus,
};
use crate::events::{
    Alarm, DestinationName, Ending, Millis, Notice, Outcome, OutcomeKind, Priority, ReceiverName,
    Span,
};

/// The bytes of an undelivered alarm's entries in the indexes, with the headers of its allocations
/// and the reason for an escalation.
const OVERHEAD_BYTES: usize = 500;

/// An alarm's number in its store, which follows the order of arrival.
pub type Key = i64;

string_enum! {
    /// How far the delivery of an alarm has come.
    pub enum AlarmState as "alarm state" {
        /// No attempt has started.
        Received = "received",
        /// An attempt has started, and the deadline has not passed.
        Processing = "processing",
        /// The alarm has been delivered.
        Dispatched = "dispatched",
        /// The alarm missed its deadline or has no route, and is still being delivered.
        Escalated = "escalated",
        /// Weir has stopped trying to deliver the alarm.
        Abandoned = "abandoned",
    }
}

impl AlarmState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Dispatched | Self::Abandoned)
    }
}

/// An alarm with the state of its delivery.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrackedAlarm {
    pub alarm_id: String,
    /// The alarm as its sender wrote it.
    #[serde(rename = "alarm")]
    pub event: Alarm,
    /// The alerts that the alarm is about, if it is Weir's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notification: Option<Arc<Notification>>,
    /// Whether the notification waits for an earlier one to the same receiver.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_waiting: bool,
    pub group: Option<DestinationName>,
    pub priority: Priority,
    pub ttl: Span,
    pub received_at: Millis,
    /// When the first attempt started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub processing_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalated_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<(Millis, Ending)>,
    /// The reason that the `escalated` outcome gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalation_reason: Option<String>,
    /// The reason that the `abandoned` outcome gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abandon_reason: Option<String>,
    /// The number of the current round. Each round lasts one TTL, and the first is 1.
    pub round: u32,
    /// When the current round ends, and the copy of the alarm's state in Redis expires.
    pub expires_at: Millis,
    /// The number of the last attempt.
    pub attempts: u32,
    pub deliveries: Vec<Delivery>,
    /// The receivers that were passed over, and have not been called since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<SkippedReceiver>,
    /// The alarm's flow on arrival, if a change of the routes has since given it another. The old
    /// flow still pays for the alarm's memory, or its alarms that wait in Kafka could fill the
    /// whole store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admitted_as: Option<Box<Flow>>,
    /// The failover lists in whose queues the alarm waits, each with the time at which it is due.
    #[serde(skip)]
    pub scheduled: Vec<(FailoverList, Millis)>,
    /// The memory that the store has counted for the alarm.
    #[serde(skip)]
    pub charged_bytes: u64,
}

/// The delivery of one alarm to one receiver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    pub receiver: ReceiverName,
    pub failures: u32,
    /// The attempt that is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open: Option<OpenAttempt>,
    /// An attempt that was open when the alarm ended, and whose result has not been reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreported: Option<OpenAttempt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivered_at: Option<Millis>,
    /// Whether the receiver had the alarm before the escalation, which must then reach another one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_early: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<LastFailure>,
}

/// A call to a receiver whose result is not known yet.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenAttempt {
    pub attempt: u32,
    pub since: Millis,
    pub timeout: Millis,
    /// Whether the call tests a receiver that is down. The alarm does not wait for its result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_probe: bool,
}

string_enum! {
    /// Why a receiver was not called.
    pub enum SkipCause as "cause" {
        /// The receiver's circuit breaker was open.
        Down = "down",
        /// The receiver had several open calls, and answered none.
        Silent = "silent",
        /// The receiver's `concurrency` was used up until the deadline.
        Busy = "busy",
        /// Weir could queue no call at the deadline: Redis was away, or Weir had just started.
        NoQueue = "no-queue",
        /// The deadline passed before the receiver's turn.
        NotReached = "not-reached",
        /// The escalation left the receiver out, because it already had the alarm.
        AlreadyDelivered = "already-delivered",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SkippedReceiver {
    pub receiver: ReceiverName,
    pub cause: SkipCause,
    pub at: Millis,
}

/// The last failed call to a receiver, and when the receiver may be called again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastFailure {
    pub at: Millis,
    pub retry_at: Millis,
    #[serde(flatten)]
    pub result: CallResult,
}

impl SkipCause {
    /// Returns why alarms pass over a receiver with this status, if they do.
    pub(super) fn for_status(status: ReceiverStatus) -> Option<Self> {
        match status {
            ReceiverStatus::Down => Some(Self::Down),
            ReceiverStatus::Silent => Some(Self::Silent),
            ReceiverStatus::Unknown | ReceiverStatus::Up | ReceiverStatus::Failing => None,
        }
    }
}

impl OpenAttempt {
    /// Returns when the call counts as lost if no result has come. It may first wait in a queue in
    /// Redis for up to `MAX_QUEUE_WAIT`.
    pub fn deadline(self) -> Millis {
        self.since + self.timeout + MAX_QUEUE_WAIT
    }
}

impl TrackedAlarm {
    /// Routes an alarm that the broker took at `at`.
    pub(super) fn new(
        alarm_id: String,
        event: Alarm,
        notification: Option<Arc<Notification>>,
        settings: &AlarmSettings,
        at: Millis,
    ) -> Self {
        let (Flow { group, priority }, ttl) =
            Flow::route(&event, notification.as_deref(), settings);
        Self {
            alarm_id,
            event,
            is_waiting: notification.as_ref().is_some_and(|it| it.receiver().is_some()),
            notification,
            group,
            priority,
            ttl,
            received_at: at,
            processing_at: None,
            escalated_at: None,
            ended: None,
            escalation_reason: None,
            abandon_reason: None,
            round: 1,
            expires_at: at + ttl.millis(),
            attempts: 0,
            deliveries: Vec::new(),
            skipped: Vec::new(),
            admitted_as: None,
            scheduled: Vec::new(),
            charged_bytes: 0,
        }
    }

    /// Returns the only receiver of a notification that goes to no destination group.
    pub fn receiver(&self) -> Option<&ReceiverName> {
        self.notification.as_ref()?.receiver()
    }

    pub fn kind(&self) -> Option<NotificationKind> {
        self.notification.as_ref().map(|notification| notification.kind)
    }

    /// Returns whether the alarm is neither listed nor has an outcome. That holds for a repeat, and
    /// for an end until its receiver is known to have the start.
    pub fn is_hidden(&self) -> bool {
        match self.kind() {
            Some(NotificationKind::Repeat) => true,
            Some(NotificationKind::End { .. }) => self.is_waiting,
            Some(NotificationKind::Start) | None => false,
        }
    }

    pub fn plan<'a>(&self, plans: &'a Plans) -> &'a Arc<DeliveryPlan> {
        match self.receiver() {
            Some(name) => plans.for_receiver(name, self.is_waiting),
            None => plans.get(self.group.as_ref()),
        }
    }

    pub fn flow(&self) -> Flow {
        Flow { priority: self.priority, group: self.group.clone() }
    }

    /// Returns the flow against whose share of the store the alarm counts.
    pub fn charged_flow(&self) -> Flow {
        self.admitted_as.as_deref().cloned().unwrap_or_else(|| self.flow())
    }

    pub fn charge_to(&mut self, flow: &Flow) {
        self.admitted_as = (*flow != self.flow()).then(|| Box::new(flow.clone()));
    }

    /// Estimates the alarm's memory, with room for calls to at least this many `receivers`.
    pub fn heap_bytes(&self, receivers: usize) -> u64 {
        let Alarm { message_id, signal_code, sender_id, destination_group, text, .. } = &self.event;
        let names =
            [&*self.alarm_id, message_id.as_str(), signal_code.as_str(), sender_id.as_str()];
        let failures = self.deliveries.iter().filter_map(|delivery| delivery.failure.as_ref());
        let errors = failures.filter_map(|failure| failure.result.error.as_deref());
        let texts = names.into_iter().chain(destination_group.as_deref()).chain(text.as_deref());
        // An alert's maps take about four times as much memory as their JSON.
        let alerts = self.notification.iter().flat_map(|it| &it.alerts).map(Alert::bytes);
        (size_of::<Self>()
            + 4 * alerts.sum::<usize>()
            + OVERHEAD_BYTES
            + texts.chain(errors).map(str::len).sum::<usize>()
            + receivers.max(self.deliveries.len()) * size_of::<Delivery>()) as u64
    }

    pub fn state(&self) -> AlarmState {
        match (self.ended, self.escalated_at, self.processing_at) {
            (Some((_, Ending::Dispatched)), ..) => AlarmState::Dispatched,
            (Some(_), ..) => AlarmState::Abandoned,
            (_, Some(_), _) => AlarmState::Escalated,
            (.., Some(_)) => AlarmState::Processing,
            _ => AlarmState::Received,
        }
    }

    pub fn delivery(&self, receiver: &ReceiverName) -> Option<&Delivery> {
        self.deliveries.iter().find(|delivery| delivery.receiver == *receiver)
    }

    pub fn failures_at(&self, receiver: &ReceiverName) -> u32 {
        self.delivery(receiver).map_or(0, |delivery| delivery.failures)
    }

    pub fn has_open_call(&self, receiver: &ReceiverName) -> bool {
        self.delivery(receiver).is_some_and(|delivery| delivery.open.is_some())
    }

    /// Returns the index of the delivery that waits for the result of this attempt.
    pub fn position_of(&self, attempt: u32) -> Option<usize> {
        self.deliveries.iter().position(|delivery| {
            delivery.open.or(delivery.unreported).is_some_and(|it| it.attempt == attempt)
        })
    }

    pub fn open_attempts(&self) -> impl Iterator<Item = (&ReceiverName, OpenAttempt)> {
        self.deliveries.iter().filter_map(|delivery| Some((&delivery.receiver, delivery.open?)))
    }

    /// Starts the next attempt, which calls `receiver`.
    pub fn begin_attempt(
        &mut self,
        receiver: &ReceiverName,
        timeout: Millis,
        is_probe: bool,
        now: Millis,
    ) {
        self.attempts += 1;
        self.processing_at.get_or_insert(now);
        self.skipped.retain(|skipped| skipped.receiver != *receiver);
        let open = Some(OpenAttempt { attempt: self.attempts, since: now, timeout, is_probe });
        match self.deliveries.iter_mut().find(|delivery| delivery.receiver == *receiver) {
            Some(delivery) => delivery.open = open,
            None => {
                // Most alarms go to one receiver, so spare capacity would only waste memory.
                self.deliveries.reserve_exact(1);
                self.deliveries.push(Delivery {
                    receiver: receiver.clone(),
                    failures: 0,
                    open,
                    unreported: None,
                    delivered_at: None,
                    is_early: false,
                    failure: None,
                });
            }
        }
    }

    /// Gives the alarm its final outcome. It stays listed for at most one more TTL.
    pub fn end(&mut self, ending: Ending, now: Millis) {
        self.ended = Some((now, ending));
        self.expires_at = self.expires_at.min(now + self.ttl.millis());
    }

    /// Records that a receiver was passed over. Only the first cause is kept.
    pub fn skip(&mut self, receiver: &ReceiverName, cause: SkipCause, at: Millis) {
        if !self.skipped.iter().any(|one| one.receiver == *receiver) {
            self.skipped.reserve_exact(1);
            self.skipped.push(SkippedReceiver { receiver: receiver.clone(), cause, at });
        }
    }

    /// Returns whether some receiver in the list has taken the alarm.
    pub fn has_reached(&self, list: &FailoverList) -> bool {
        list.iter().any(|receiver| {
            self.delivery(receiver).is_some_and(|delivery| delivery.delivered_at.is_some())
        })
    }

    /// Returns the lists that the escalation has added, without the receivers that already had the
    /// alarm. An alarm that is not escalated has none.
    fn escalation(&self, plan: &DeliveryPlan) -> Vec<FailoverList> {
        let is_new =
            |receiver: &&ReceiverName| self.delivery(receiver).is_none_or(|own| !own.is_early);
        let lists = plan.escalation.iter().filter(|_| self.escalated_at.is_some());
        let trimmed = |list: &FailoverList| match list.iter().filter(is_new).count() {
            0 => None,
            count if count == list.len() => Some(list.clone()),
            _ => Some(list.iter().filter(is_new).cloned().collect()),
        };
        lists.filter_map(trimmed).collect()
    }

    /// Returns whether the alarm has reached all lists of its group, or all of its escalation.
    pub fn is_delivered(&self, plan: &DeliveryPlan) -> bool {
        let all = |lists: &[FailoverList]| {
            !lists.is_empty() && lists.iter().all(|list| self.has_reached(list))
        };
        all(&plan.primary) || all(&self.escalation(plan))
    }

    /// Returns when a receiver may be called. A receiver that has not failed yet is due from the
    /// last failure of any other, or else from the arrival.
    pub fn due_at(&self, receiver: &ReceiverName) -> Millis {
        let failures = self.deliveries.iter().filter_map(|delivery| delivery.failure.as_ref());
        let own = self.delivery(receiver).and_then(|delivery| delivery.failure.as_ref());
        own.map(|failure| failure.retry_at)
            .or(failures.map(|failure| failure.at).max())
            .unwrap_or(self.received_at)
    }

    /// Returns the lists that need an attempt, each with the time from which it may start.
    pub fn pending_lists(&self, plan: &DeliveryPlan) -> Vec<(FailoverList, Millis)> {
        let escalation = self.escalation(plan);
        let is_busy = |list: &FailoverList| {
            self.open_attempts().any(|(receiver, open)| !open.is_probe && list.contains(receiver))
        };
        let mut lists: Vec<_> = plan
            .primary
            .iter()
            .chain(&escalation)
            .filter(|list| self.ended.is_none() && !self.has_reached(list) && !is_busy(list))
            .collect();
        lists.sort();
        lists.dedup();
        lists
            .into_iter()
            .filter_map(|list| {
                Some((list.clone(), list.iter().map(|receiver| self.due_at(receiver)).min()?))
            })
            .collect()
    }

    /// Returns when the alarm needs attention even if no result comes: at the deadline of an open
    /// call, or at the end of its round. An ended alarm first waits for its open calls.
    pub fn next_timer(&self) -> Millis {
        let call_deadline = self.open_attempts().map(|(_, open)| open.deadline()).min();
        match call_deadline {
            Some(call_deadline) if self.ended.is_some() => call_deadline,
            _ => call_deadline.unwrap_or(Millis::MAX).min(self.expires_at),
        }
    }

    /// Returns the alarm as a receiver gets it.
    pub fn notice(&self) -> Notice {
        let event = self.event.clone();
        Notice {
            alarm_id: self.alarm_id.clone(),
            message_id: event.message_id,
            signal_code: event.signal_code,
            sender_id: event.sender_id,
            criteria_index: event.criteria_index,
            destination_group: self.group.clone(),
            text: event.text,
            priority: self.priority,
            escalated: self.escalated_at.is_some(),
            received_at: self.received_at,
        }
    }

    /// Builds the record for the outcomes topic. For a dispatched alarm, `reason` is replaced by a
    /// sentence that names the last receiver that took it. Any other outcome quotes the alarm's
    /// last failure.
    pub fn outcome(&self, ending: Ending, reason: String, now: Millis) -> Outcome {
        let receiver = (self.deliveries.iter())
            .filter(|delivery| delivery.delivered_at.is_some() && ending == Ending::Dispatched)
            .max_by_key(|delivery| delivery.delivered_at)
            .map(|delivery| delivery.receiver.clone());
        let failure = (self.deliveries.iter())
            .filter_map(|delivery| delivery.failure.as_ref())
            .max_by_key(|failure| failure.at)
            .filter(|_| receiver.is_none());
        let reason = receiver.as_ref().map_or(reason, |receiver| format!("{receiver} took it"));
        Outcome {
            sender_id: Some(self.event.sender_id.clone()),
            alarm_id: Some(self.alarm_id.clone()),
            destination_group: self.group.clone(),
            receiver,
            attempts: self.attempts,
            status: failure.and_then(|failure| failure.result.status),
            error: failure.and_then(|failure| failure.result.error.clone()),
            received_at: self.received_at,
            processing_at: self.processing_at,
            ..Outcome::new(OutcomeKind::Alarm, &self.event.message_id, ending, reason, now)
        }
    }
}
