//! Choosing a receiver for each alarm that is due.

use super::case::{Case, Delivery, Key, SkipCause, Try};
use super::health::Health;
use super::{AT_ONCE, Alarms};
use crate::domain::delivery::ReceiverStatus;
use crate::domain::delivery::settings::route::{Leg, Plan};
use crate::events::{Millis, Priority, ReceiverName};

/// The longest wait between two probes of a receiver that is down.
const PROBE_WAIT: Millis = 2_000;
/// How soon an alarm is looked at again that can go nowhere now, though others in its lane can.
const AGAIN: Millis = 100;

impl Alarms {
    pub(super) fn open_at(&self, receiver: &ReceiverName) -> (usize, Option<Millis>) {
        let all = [Priority::Urgent, Priority::Normal]
            .map(|priority| self.stock.open.get(&(receiver.clone(), priority)));
        let all = all.into_iter().flatten();
        (
            all.clone().map(|open| open.len()).sum(),
            all.filter_map(|open| Some(open.first()?.0)).min(),
        )
    }

    pub(super) fn status(&self, receiver: &ReceiverName, now: Millis) -> ReceiverStatus {
        let is_full = [Priority::Urgent, Priority::Normal]
            .into_iter()
            .any(|priority| !self.has_room(receiver, priority));
        let unknown = Health::default();
        self.health.get(receiver).unwrap_or(&unknown).status(self.open_at(receiver), is_full, now)
    }

    pub(super) fn start_attempts(&mut self, now: Millis) {
        if !self.is_queue_up {
            return;
        }
        let mut lanes: Vec<_> = self
            .stock
            .lanes
            .iter()
            .filter_map(|((priority, leg), lane)| Some((*priority, lane.first()?.0, leg.clone())))
            .collect();
        // The longest wait goes first, so that no group starves another of a receiver.
        lanes.sort();
        for (priority, _, leg) in lanes {
            self.serve(priority, leg, now);
        }
    }

    fn serve(&mut self, priority: Priority, leg: Leg, now: Millis) {
        let statuses: Vec<_> =
            leg.iter().map(|receiver| (receiver, self.status(receiver, now))).collect();
        let those = |is_fit: fn(ReceiverStatus) -> bool| {
            statuses
                .iter()
                .filter(move |(_, status)| is_fit(*status))
                .map(|(receiver, _)| *receiver)
        };
        let mut usable: Vec<_> =
            those(|status| !matches!(status, ReceiverStatus::Down | ReceiverStatus::Silent))
                .collect();
        if usable.is_empty() {
            usable.extend(those(|status| status == ReceiverStatus::Silent));
        }
        let lane = (priority, leg.clone());
        for count in 0.. {
            let Some(&(due, key)) = self.stock.lanes.get(&lane).and_then(|lane| lane.first())
            else {
                return;
            };
            if due > now || count >= AT_ONCE {
                return self.wake_at(due);
            }
            let case = &self.stock.cases[&key];
            let is_ready = |receiver: &&&ReceiverName| {
                case.due(receiver) <= now
                    && case.with(receiver).is_none_or(|own| own.open.is_none())
            };
            let chosen = usable
                .iter()
                .filter(is_ready)
                .min_by_key(|receiver| case.with(receiver).map_or(0, |own| own.failures))
                .copied();
            let next_due = usable.iter().map(|receiver| case.due(receiver)).min();
            for down in leg.iter().take_while(|receiver| Some(*receiver) != chosen) {
                self.probe(&lane, down, now);
            }
            match (chosen, next_due) {
                (_, None) => return,
                (Some(receiver), _) if self.has_room(receiver, priority) => {
                    let passed = statuses.iter().take_while(|(other, _)| *other != receiver);
                    self.record_skips(key, passed, now);
                    self.begin(key, receiver, false, now)
                }
                // A backlog waits for its first choice. It is no reason to fail over.
                (Some(receiver), _) if receiver == usable[0] => return self.wake_at(now + AGAIN),
                (_, Some(due)) => {
                    self.stock.defer(key, &leg, due.clamp(now + AGAIN, now + PROBE_WAIT))
                }
            }
        }
    }

    /// Notes on an alarm the unhealthy receivers that it passes by without having tried them.
    fn record_skips<'a>(
        &mut self,
        key: Key,
        passed: impl Iterator<Item = &'a (&'a ReceiverName, ReceiverStatus)>,
        now: Millis,
    ) {
        // No index depends on this field, and the attempt that follows stores the alarm.
        let Some(case) = self.stock.cases.get_mut(&key) else { return };
        for (receiver, status) in passed {
            if let Some(cause) = status.skip_cause().filter(|_| case.with(receiver).is_none()) {
                case.skip(receiver, cause, now);
            }
        }
    }

    /// Notes on an alarm that is being escalated why each of its own receivers that lacks it was
    /// never called, and which receivers the escalation leaves out.
    pub(super) fn record_skips_at_escalation(&self, case: &mut Case, plan: &Plan, now: Millis) {
        let unmet: Vec<_> = plan.own.iter().filter(|leg| !case.has_passed(leg)).collect();
        for receiver in unmet.into_iter().flat_map(|leg| leg.iter()) {
            let cause = match self.status(receiver, now).skip_cause() {
                _ if case.with(receiver).is_some() => continue,
                Some(cause) => cause,
                None if !self.is_queue_up => SkipCause::NoQueue,
                None if !self.has_room(receiver, case.priority) => SkipCause::Busy,
                None => SkipCause::NotReached,
            };
            case.skip(receiver, cause, now);
        }
        for receiver in plan.escalation.iter().flat_map(|leg| leg.iter()) {
            if case.with(receiver).is_some_and(|own| own.is_early) {
                case.skip(receiver, SkipCause::AlreadyDelivered, now);
            }
        }
    }

    fn has_room(&self, receiver: &ReceiverName, priority: Priority) -> bool {
        let limit = self
            .stock
            .settings
            .receiver(receiver)
            .map_or(1, |own| own.concurrency.get().div_ceil(self.peers));
        self.stock.open.get(&(receiver.clone(), priority)).map_or(0, |open| open.len())
            < limit as usize
    }

    /// Only an alarm can show that a receiver is back. It goes on to the next one meanwhile.
    fn probe(&mut self, lane: &(Priority, Leg), receiver: &ReceiverName, now: Millis) {
        let timeout = self.timeout(receiver);
        let Some(breaker) = self.health.get_mut(receiver).map(|health| &mut health.breaker) else {
            return;
        };
        match breaker.next_probe() {
            Some(at) if at > now => self.wake_at(at),
            Some(_) => {
                // An alarm that it has refused before may be refused for its own sake.
                let failures = |(_, key): &(Millis, Key)| match self.stock.cases[key].with(receiver)
                {
                    Some(own) => own.open.is_none().then_some((own.failures, *key)),
                    None => Some((0, *key)),
                };
                let due = self.stock.lanes[lane].range(..=(now, Key::MAX)).take(AT_ONCE);
                if let Some((_, key)) = due.filter_map(failures).min() {
                    breaker.start_probe(timeout, PROBE_WAIT, now);
                    self.begin(key, receiver, true, now);
                }
            }
            None => {}
        }
    }

    fn timeout(&self, receiver: &ReceiverName) -> Millis {
        self.stock.settings.receiver(receiver).map_or(0, |own| own.timeout.millis())
    }

    fn begin(&mut self, key: Key, receiver: &ReceiverName, is_probe: bool, now: Millis) {
        let Some(mut case) = self.stock.take(key) else { return };
        case.attempts += 1;
        case.skipped.retain(|one| one.receiver != *receiver);
        if case.processing_at.is_none() {
            case.processing_at = Some(now);
            self.shown.waits.add(now - case.received_at, now);
        }
        let open = Some(Try {
            attempt: case.attempts,
            since: now,
            timeout: self.timeout(receiver),
            is_probe,
        });
        match case.deliveries.iter_mut().find(|delivery| delivery.receiver == *receiver) {
            Some(delivery) => delivery.open = open,
            None => {
                case.deliveries.reserve_exact(1);
                case.deliveries.push(Delivery {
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
        self.health.entry(receiver.clone()).or_default();
        self.unqueued.entry(key).or_default().push(case.attempts);
        self.stock.put(key, case);
    }

    pub(super) fn queue_again(&mut self, now: Millis) {
        let keys: std::collections::BTreeSet<_> =
            self.stock.open.values().flatten().map(|(_, key)| *key).collect();
        keys.into_iter().for_each(|key| self.repeat(key, |_| true, now));
    }

    /// Queues lost jobs again under their numbers, unless the alarm has ended.
    pub(super) fn repeat(&mut self, key: Key, is_lost: impl Fn(Try) -> bool, now: Millis) {
        let is_any = self
            .stock
            .cases
            .get(&key)
            .is_some_and(|case| case.open().any(|(_, open)| is_lost(open)));
        let Some(mut case) = is_any.then(|| self.stock.take(key)).flatten() else { return };
        for delivery in &mut case.deliveries {
            let Some(open) = delivery.open.take_if(|open| is_lost(*open)) else { continue };
            if case.ended.is_some() {
                // A dispatcher may still be making the call, so its report counts if it comes.
                delivery.unreported = Some(open);
            } else {
                delivery.open = Some(Try { since: now, ..open });
                self.unqueued.entry(key).or_default().push(open.attempt);
            }
        }
        self.stock.put(key, case);
    }
}
