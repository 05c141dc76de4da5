//! What comes of an arrival, a report or a deadline.

use super::case::{Case, Failure, Key, alarm_id};
use super::{AT_ONCE, Alarms};
use crate::domain::delivery::{Backoff, CallResult};
use crate::events::{Alarm, Ending, Millis, Outcome, OutcomeKind, Span};
use crate::runtime::batch::{Batch, Output};

/// Between two attempts at one receiver. Another receiver is tried at once.
const BACKOFF: Backoff =
    Backoff { first: Span::from_millis(250), cap: Span::from_secs(10), jitter: 0.5 };
/// A receiver's Retry-After counts up to this.
const MOST_ASKED: u64 = 60_000;
/// Rounds after the escalation only renew the hash, so they need not be short.
const LATE_ROUND: Millis = 60_000;

impl Alarms {
    pub(super) fn arrive(&mut self, alarm: Alarm, at: Millis, now: Millis, effects: &mut Batch) {
        let alarm_id = alarm_id(&alarm);
        let Some(key) = self.stock.admit(&alarm_id, at) else { return self.shown.resends += 1 };
        let (group, priority, ttl) = self.stock.settings.route(&alarm);
        let expires_at = at + ttl.millis();
        let mut case = Box::new(Case {
            alarm_id,
            alarm,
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
            expires_at,
            attempts: 0,
            deliveries: Vec::new(),
            skipped: Vec::new(),
            queued: Vec::new(),
        });
        self.review(&mut case, now, effects);
        self.stock.put(key, case);
        self.make_room(now, effects);
    }

    fn make_room(&mut self, now: Millis, effects: &mut Batch) {
        let (limit, all) = (self.stock.settings.max_alarms, &self.stock.expendable);
        let Some(&(.., key)) = all.first().filter(|_| all.len() > limit.get() as usize) else {
            return;
        };
        let Some(mut case) = self.stock.take(key) else { return };
        let reason = format!("{limit} alarms are undelivered, which is alarms.max_alarms");
        if case.escalated_at.is_none() {
            self.announce(&mut case, Ending::Escalated, reason.clone(), now, effects);
        }
        self.announce(&mut case, Ending::Abandoned, reason, now, effects);
        self.stock.put(key, case);
    }

    pub(super) fn take_report(
        &mut self,
        alarm_id: &str,
        attempt: u32,
        answer: CallResult,
        (at, now): (Millis, Millis),
        effects: &mut Batch,
    ) {
        let Some(key) = self.stock.find(alarm_id) else { return };
        if answer.lost {
            return self.repeat(key, |open| open.attempt == attempt, now);
        }
        let place = |case: &Case| {
            case.deliveries
                .iter()
                .position(|one| one.open.or(one.unreported).is_some_and(|it| it.attempt == attempt))
        };
        // A report may have waited in the journal until after the alarm's TTL.
        let known = self.stock.cases.get(&key).map(|case| &**case);
        let Some(index) = known.or_else(|| self.stock.recent.get(key)).and_then(place) else {
            return;
        };
        let lapsed = |this: &Self| this.stock.recent.get(key).cloned().map(Box::new);
        let Some(mut case) = self.stock.take(key).or_else(|| lapsed(self)) else { return };
        let delivery = &mut case.deliveries[index];
        let open = delivery.open.take().or(delivery.unreported.take());
        let since = open.map_or(now, |open| open.since);
        // It may have waited in the journal, and another copy's clock gave it its time.
        let at = at.max(since).min(now);
        let failing_since = (delivery.failures > 0).then_some(case.received_at);
        self.health.entry(delivery.receiver.clone()).or_default().note(
            key,
            &answer,
            failing_since,
            (since, at),
        );
        if answer.ok {
            delivery.delivered_at = Some(at);
        } else {
            let wait = BACKOFF.wait(
                delivery.failures,
                answer.retry_after_ms.map(|ms| ms.min(MOST_ASKED)),
                key as u64,
            );
            delivery.failures += 1;
            delivery.failure = Some(Failure { at, retry_at: at + wait, answer });
        }
        self.review(&mut case, now, effects);
        self.stock.put(key, case);
    }

    pub(super) fn run_timers(&mut self, now: Millis, effects: &mut Batch) {
        let due: Vec<Key> = self
            .stock
            .timers
            .range(..=(now, Key::MAX))
            .take(AT_ONCE)
            .map(|(_, key)| *key)
            .collect();
        for key in due {
            self.repeat(key, |open| open.deadline() <= now, now);
            let case = &self.stock.cases[&key];
            if case.timer() > now {
                continue;
            } else if case.ended.is_some() {
                self.stock.lapsed.push(key);
            } else if let Some(mut case) = self.stock.take(key) {
                self.review(&mut case, now, effects);
                self.stock.put(key, case);
            }
        }
    }

    /// Ends it, escalates it or gives it another round, as is due.
    fn review(&mut self, case: &mut Case, now: Millis, effects: &mut Batch) {
        let (plan, ttl) = (self.stock.plan(case), case.ttl.millis());
        if case.ended.is_some() {
            return;
        }
        let deadline = case.received_at + ttl * i64::from(plan.rounds);
        if case.escalated_at.is_none()
            && !case.is_delivered(&plan)
            && (now >= deadline || plan.own.is_empty())
        {
            let reason = match (&case.group, &case.alarm.destination_group) {
                (None, Some(named)) => {
                    format!("there is no group {named:?}, and no route matches it")
                }
                (None, None) => "no route matches it".into(),
                (Some(_), _) => format!(
                    "it was not dispatched within {}",
                    Span::from_millis(deadline - case.received_at)
                ),
            };
            self.announce(case, Ending::Escalated, reason, now, effects);
        }
        let give_up_after = self.stock.settings.give_up_after;
        match case.escalated_at.map(|at| at + give_up_after.millis()) {
            _ if case.is_delivered(&plan) => {
                self.shown.deliveries.add(now - case.processing_at.unwrap_or(now), now);
                self.announce(case, Ending::Dispatched, String::new(), now, effects);
            }
            Some(end) if now >= end => {
                let reason =
                    format!("no receiver took it within {give_up_after} of its escalation");
                self.announce(case, Ending::Abandoned, reason, now, effects);
            }
            _ if now < case.expires_at => {}
            Some(end) => case.expires_at = end.min(now + ttl.max(LATE_ROUND)),
            None => {
                case.round = ((now - case.received_at) / ttl + 1) as u32;
                case.expires_at = case.received_at + ttl * i64::from(case.round);
            }
        }
    }

    fn announce(
        &mut self,
        case: &mut Case,
        ending: Ending,
        reason: String,
        now: Millis,
        effects: &mut Batch,
    ) {
        if ending.is_final() {
            (case.ended, case.expires_at) =
                (Some((now, ending)), case.expires_at.min(now + case.ttl.millis()));
            case.abandon_reason = (ending == Ending::Abandoned).then(|| reason.clone());
        } else {
            (case.escalated_at, case.escalation_reason) = (Some(now), Some(reason.clone()));
            case.deliveries.iter_mut().for_each(|one| one.is_early = one.delivered_at.is_some());
            let plan = self.stock.plan(case);
            self.record_skips_at_escalation(case, &plan, now);
        }
        let taken = case
            .deliveries
            .iter()
            .filter(|one| one.delivered_at.is_some())
            .max_by_key(|one| one.delivered_at);
        let receiver =
            taken.filter(|_| ending == Ending::Dispatched).map(|one| one.receiver.clone());
        let failures = case.deliveries.iter().filter_map(|one| one.failure.as_ref());
        let failure = failures
            .max_by_key(|failure| failure.at)
            .filter(|_| receiver.is_none())
            .map(|failure| &failure.answer);
        let reason = receiver.as_ref().map_or(reason, |receiver| format!("{receiver} took it"));
        effects.outputs.push(Output::Outcome(Box::new(Outcome {
            sender_id: Some(case.alarm.sender_id.clone()),
            alarm_id: Some(case.alarm_id.clone()),
            destination_group: case.group.clone(),
            receiver,
            attempts: case.attempts,
            status: failure.and_then(|answer| answer.status),
            error: failure.and_then(|answer| answer.error.clone()),
            received_at: case.received_at,
            processing_at: case.processing_at,
            ..Outcome::new(OutcomeKind::Alarm, &case.alarm.message_id, ending, reason, now)
        })));
    }
}
