//! What an arrival, a report or a timer does to an alarm, with the outcomes that this publishes.
//!
//! An alarm gets one or more *rounds* of one TTL each. It is *dispatched* once its receivers have
//! taken it, *escalated* to further receivers when the rounds are over, and at last *abandoned*.
//!
//! Its *plan* has *failover lists*: the `primary` ones of its group, and those that an `escalation`
//! adds. One receiver of each list has to take it. Its *flow* is its group and its priority.
//!
//! A *notification* is an alarm of Weir's own about alerts. One that goes to a single receiver
//! *waits* until those before it are through, so that an end never overtakes its start.

use std::sync::Arc;

use super::alarm::{Key, LastFailure, OpenAttempt, SkipCause, TrackedAlarm};
use super::effect::Effect;
use super::figures::Reporter;
use super::flow::Flow;
use super::hashes::HashWriter;
use super::id::alarm_id;
use super::pace::Pace;
use super::receivers::Receivers;
use super::store::{AlarmStore, ByTime};
use crate::domain::delivery::{
    Alert, Backoff, CallResult, MAX_BATCH, Notification, NotificationKind, ReceiverStatus,
};
use crate::events::{Alarm, Ending, Millis, Span};

/// The wait between two attempts at one receiver. Another receiver is tried at once.
const BACKOFF: Backoff =
    Backoff { first: Span::from_millis(250), cap: Span::from_secs(10), jitter: 0.5 };
/// A receiver's Retry-After is capped at this.
const MAX_RETRY_AFTER_MS: u64 = 60_000;
/// An alarm that is past `give_up_after`, and still waits for its first call, is looked at again
/// after this long.
const UNTRIED_ROUND: Millis = 60_000;

/// Borrows what a change of state touches, for one input or one run of the timers.
pub struct Transitions<'a> {
    pub store: &'a mut AlarmStore,
    pub receivers: &'a mut Receivers,
    /// Copies the alarms to Redis, and queues their calls there.
    pub hashes: &'a mut HashWriter,
    pub reporter: &'a mut Reporter,
    pub effects: &'a mut Vec<Effect>,
    pub now: Millis,
}

impl Transitions<'_> {
    /// Adds an alarm that the broker took at `at`, unless it is a duplicate. `flow` is the group
    /// and priority under which the alarm was read from Kafka.
    pub fn accept(
        &mut self,
        event: Alarm,
        notification: Option<Arc<Notification>>,
        at: Millis,
        flow: Option<&Flow>,
    ) {
        let alarm_id = alarm_id(&event);
        let Some(key) = self.store.admit(&alarm_id, at) else {
            return self.reporter.record_duplicate();
        };
        let mut alarm =
            Box::new(TrackedAlarm::new(alarm_id, event, notification, self.store.settings(), at));
        if let Some(flow) = flow {
            // That flow pays for the alarm's memory, even if the routes have changed since.
            alarm.charge_to(flow);
        }
        self.advance(&mut alarm);
        self.store.put(key, alarm);
    }

    /// Applies the result of a call, which the worker that made it reported at `at`.
    pub fn apply_report(&mut self, alarm_id: &str, attempt: u32, result: CallResult, at: Millis) {
        let Some(key) = self.store.find(alarm_id) else { return };
        // A lost call was never made, because its worker got it too late or found it gone.
        if result.lost {
            let is_lost = |open: OpenAttempt| open.attempt == attempt;
            return requeue_jobs(self.store, self.hashes, key, is_lost, self.now);
        }
        // A report may have waited in Kafka until its alarm was evicted. The list of recent alarms
        // may still have a copy.
        let known = self.store.get(key).or_else(|| self.store.recent().get(key));
        let Some(index) = known.and_then(|alarm| alarm.position_of(attempt)) else { return };
        let stored = self.store.take(key);
        let alarm = stored.or_else(|| self.store.recent().get(key).cloned().map(Box::new));
        let Some(mut alarm) = alarm else { return };
        let flow = alarm.flow();
        let delivery = &mut alarm.deliveries[index];
        if let Some(sent) = &alarm.notification
            && !matches!(sent.kind, NotificationKind::End { .. })
            && result.ok
            && delivery.open.is_some()
            && sent.ordered_receivers().contains(&delivery.receiver)
        {
            let order = self.store.order_mut();
            for alert in &sent.alerts {
                self.effects.extend(order.set_started(&alert.incident, &delivery.receiver, true));
            }
        }
        let open = delivery.open.take().or(delivery.unreported.take());
        let started_at = open.map_or(self.now, |open| open.since);
        // The report's time comes from another node's clock, which may be off.
        let at = at.max(started_at).min(self.now);
        let failing_since = (delivery.failures > 0).then_some(alarm.received_at);
        let health = self.receivers.health_mut(&delivery.receiver);
        health.record(key, &flow, &result, failing_since, started_at, at);
        if result.ok {
            delivery.delivered_at = Some(at);
        } else {
            let retry_after = result.retry_after_ms.map(|ms| ms.min(MAX_RETRY_AFTER_MS));
            let wait = BACKOFF.wait(delivery.failures, retry_after, key as u64);
            delivery.failures += 1;
            delivery.failure = Some(LastFailure { at, retry_at: at + wait, result });
        }
        self.advance(&mut alarm);
        self.store.put(key, alarm);
    }

    /// Handles the calls that were not reported by their deadline, and the rounds that have ended.
    /// The timers of a flood can all be due at once, so `pace` limits how many run for each group
    /// and priority.
    pub fn run_timers(&mut self, pace: &mut Pace) {
        let (now, schedule, mut due) = (self.now, self.store.schedule(), Vec::new());
        pace.renew(now);
        for (flow, timers) in schedule.undelivered_timers() {
            let before = due.len();
            due.extend(due_keys(timers, now).take(pace.left(flow).min(MAX_BATCH - before)));
            pace.record(flow, due.len() - before);
        }
        due.extend(schedule.ended_timers().flat_map(|it| due_keys(it, now)).take(MAX_BATCH));
        for key in due {
            requeue_jobs(self.store, self.hashes, key, |open| open.deadline() <= now, now);
            let alarm = &self.store[key];
            if alarm.next_timer() > now {
                continue;
            }
            if alarm.ended.is_some() {
                // It has ended and is past its TTL, so it may now be evicted.
                self.store.mark_expired(key);
            } else if let Some(mut alarm) = self.store.take(key) {
                self.advance(&mut alarm);
                self.store.put(key, alarm);
            }
        }
    }

    /// Lets each waiting notification go whose turn has come. A repeat or an end is dropped if its
    /// receiver does not have the start, or has no use for it.
    pub fn release_notifications(&mut self) {
        for _ in 0..MAX_BATCH {
            let store = &mut *self.store;
            let Some(key) = store.order().heads().find(|key| store[*key].is_waiting) else {
                return;
            };
            let Some(mut alarm) = store.take(key) else { return };
            if self.trim_to_receiver(&mut alarm) {
                alarm.is_waiting = false;
                alarm.expires_at = alarm.received_at + alarm.ttl.millis();
                self.advance(&mut alarm);
            } else {
                self.abandon(&mut alarm, String::new());
            }
            self.store.put(key, alarm);
        }
    }

    /// Returns whether a notification has anything for its receiver. In a destination group, a
    /// repeat loses the alerts whose start went to another receiver. Elsewhere a repeat stands in
    /// for a start that was abandoned.
    fn trim_to_receiver(&self, alarm: &mut TrackedAlarm) -> bool {
        let (Some(name), Some(shared)) = (alarm.receiver().cloned(), &mut alarm.notification)
        else {
            return true;
        };
        if shared.kind == NotificationKind::Start {
            return true;
        }
        let Notification { kind, alerts, .. } = Arc::make_mut(shared);
        let receiver = self.store.settings().receiver(&name);
        let has_start = |alert: &Alert| self.store.order().has_start(&alert.incident, &name);
        let is_wanted = if *kind == NotificationKind::Repeat {
            alerts.retain(|alert| alarm.event.destination_group.is_none() || has_start(alert));
            !alerts.is_empty()
        } else {
            alerts.iter().any(has_start)
        };
        is_wanted && receiver.is_some_and(|it| it.format.takes(*kind))
    }

    /// Does what `advance` does, for a notification to one receiver that is not to be escalated: a
    /// repeat, one that waits, and one whose receiver is gone. Returns false for any other alarm.
    fn advance_without_escalation(&mut self, alarm: &mut TrackedAlarm) -> bool {
        let Some(name) = alarm.receiver() else { return false };
        let (settings, ttl) = (self.store.settings(), alarm.ttl);
        let (limit, reason) = match settings.receiver(name) {
            // The configuration that adds the receiver may still be on its way to this shard.
            None => (ttl, format!("there is no receiver {name}")),
            _ if alarm.kind() == Some(NotificationKind::Repeat) => (ttl, String::new()),
            _ if alarm.is_waiting => (
                settings.give_up_after.max(ttl),
                format!("{name} did not take the notifications before it"),
            ),
            _ => return false,
        };
        let deadline = alarm.received_at + limit.millis();
        if alarm.is_delivered(&self.store.plan(alarm)) {
            self.dispatch(alarm);
        } else if self.now >= deadline {
            self.abandon(alarm, reason);
        } else {
            alarm.expires_at = deadline;
        }
        true
    }

    /// Escalates an alarm, ends it or gives it another round, if any of these is due.
    fn advance(&mut self, alarm: &mut TrackedAlarm) {
        if alarm.ended.is_some() || self.advance_without_escalation(alarm) {
            return;
        }
        let (plan, ttl, now) = (self.store.plan(alarm), alarm.ttl.millis(), self.now);
        let time_allowed = ttl * i64::from(plan.rounds);
        if alarm.escalated_at.is_none()
            && !alarm.is_delivered(&plan)
            && (now >= alarm.received_at + time_allowed || plan.primary.is_empty())
        {
            let reason = match (&alarm.group, &alarm.event.destination_group) {
                (None, Some(named)) => {
                    format!("there is no group {named:?}, and no route matches it")
                }
                (None, None) => "no route matches it".into(),
                (Some(_), _) => {
                    format!("it was not dispatched within {}", Span::from_millis(time_allowed))
                }
            };
            self.escalate(alarm, reason);
        }
        let give_up_after = self.store.settings().give_up_after;
        match alarm.escalated_at.map(|at| at + give_up_after.millis()) {
            _ if alarm.is_delivered(&plan) => self.dispatch(alarm),
            Some(give_up_at) if now >= give_up_at && self.awaits_first_call(alarm) => {
                alarm.expires_at = now + UNTRIED_ROUND;
            }
            Some(give_up_at) if now >= give_up_at => {
                let reason =
                    format!("no receiver took it within {give_up_after} of its escalation");
                self.abandon(alarm, reason);
            }
            _ if now < alarm.expires_at => {}
            // An escalated alarm has one last round, so that it needs no write for each TTL.
            Some(give_up_at) => alarm.expires_at = give_up_at,
            None => {
                alarm.round = ((now - alarm.received_at) / ttl + 1) as u32;
                alarm.expires_at = alarm.received_at + ttl * i64::from(alarm.round);
            }
        }
    }

    /// Returns whether no call for the alarm has ended yet, although a receiver might take it.
    fn awaits_first_call(&self, alarm: &TrackedAlarm) -> bool {
        let plan = self.store.plan(alarm);
        let mut names = plan.primary.iter().chain(&plan.escalation).flat_map(|list| list.iter());
        alarm.deliveries.iter().all(|it| it.failures == 0 && it.delivered_at.is_none())
            && names
                .any(|it| self.receivers.status(it, self.store, self.now) != ReceiverStatus::Down)
    }

    fn dispatch(&mut self, alarm: &mut TrackedAlarm) {
        self.reporter.record_delivery(self.now - alarm.processing_at.unwrap_or(self.now), self.now);
        alarm.end(Ending::Dispatched, self.now);
        self.publish(alarm, Ending::Dispatched, String::new());
    }

    fn abandon(&mut self, alarm: &mut TrackedAlarm, reason: String) {
        alarm.end(Ending::Abandoned, self.now);
        alarm.abandon_reason = Some(reason.clone());
        self.publish(alarm, Ending::Abandoned, reason);
    }

    fn escalate(&mut self, alarm: &mut TrackedAlarm, reason: String) {
        alarm.escalated_at = Some(self.now);
        alarm.escalation_reason = Some(reason.clone());
        for delivery in &mut alarm.deliveries {
            // A receiver that has the alarm already does not count for the escalation.
            delivery.is_early = delivery.delivered_at.is_some();
        }
        self.record_skips(alarm);
        self.publish(alarm, Ending::Escalated, reason);
    }

    /// Records, for an alarm that is being escalated, why each of its own receivers was never
    /// called, and which receivers the escalation leaves out.
    fn record_skips(&self, alarm: &mut TrackedAlarm) {
        let plan = self.store.plan(alarm);
        let unmet: Vec<_> = plan.primary.iter().filter(|list| !alarm.has_reached(list)).collect();
        for name in unmet.into_iter().flat_map(|list| list.iter()) {
            let status = self.receivers.status(name, self.store, self.now);
            let cause = match SkipCause::for_status(status) {
                _ if alarm.delivery(name).is_some() => continue,
                Some(cause) => cause,
                None if !self.hashes.is_work_queue_up() => SkipCause::NoQueue,
                None if !self.receivers.has_room(name, &alarm.flow(), self.store) => {
                    SkipCause::Busy
                }
                None => SkipCause::NotReached,
            };
            alarm.skip(name, cause, self.now);
        }
        for name in plan.escalation.iter().flat_map(|list| list.iter()) {
            if alarm.delivery(name).is_some_and(|delivery| delivery.is_early) {
                alarm.skip(name, SkipCause::AlreadyDelivered, self.now);
            }
        }
    }

    /// Publishes an outcome. The final one of an incident's last end also forgets that incident.
    fn publish(&mut self, alarm: &TrackedAlarm, ending: Ending, reason: String) {
        if let (Some(last), Some(receiver)) = (&alarm.notification, alarm.receiver())
            && last.kind == (NotificationKind::End { remaining: 0 })
            && alarm.ended.is_some()
        {
            let order = self.store.order_mut();
            self.effects.extend(order.set_started(last.incident(), receiver, false));
        }
        if !alarm.is_hidden() {
            let outcome = alarm.outcome(ending, reason, self.now);
            self.effects.push(Effect::PublishOutcome(Box::new(outcome)));
        }
    }
}

fn due_keys(timers: &ByTime, now: Millis) -> impl Iterator<Item = Key> {
    timers.range(..=(now, Key::MAX)).map(|(_, key)| *key)
}

/// Returns when [`Transitions::run_timers`] next has work to do.
pub fn next_deadline(store: &AlarmStore, pace: &Pace) -> Option<Millis> {
    let schedule = store.schedule();
    let undelivered = (schedule.undelivered_timers().iter())
        .filter_map(|(flow, timers)| Some(pace.earliest(flow, timers.first()?.0)));
    undelivered.chain(schedule.ended_timers().filter_map(|timers| Some(timers.first()?.0))).min()
}

/// Queues an alarm's *jobs*, its calls in the Redis work queue, again if they were lost, under the
/// same attempt numbers. An alarm that has ended only stops waiting for those jobs.
pub fn requeue_jobs(
    store: &mut AlarmStore,
    hashes: &mut HashWriter,
    key: Key,
    is_lost: impl Fn(OpenAttempt) -> bool,
    now: Millis,
) {
    if !store.get(key).is_some_and(|alarm| alarm.open_attempts().any(|(_, open)| is_lost(open))) {
        return;
    }
    let Some(mut alarm) = store.take(key) else { return };
    for delivery in &mut alarm.deliveries {
        let Some(open) = delivery.open.take_if(|open| is_lost(*open)) else { continue };
        if alarm.ended.is_some() {
            // A worker may still be making the call, so its report counts if it comes.
            delivery.unreported = Some(open);
        } else {
            delivery.open = Some(OpenAttempt { since: now, ..open });
            hashes.queue_job(key, open.attempt);
        }
    }
    store.put(key, alarm);
}
