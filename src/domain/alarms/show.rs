//! Keeping the hashes, the ledger, the shard's view and the fleet up to date.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::case::{Case, Key};
use super::view::{AlarmShardView, AlarmView};
use super::{AT_ONCE, Alarms};
use crate::api::view::{Table, View, ViewChange};
use crate::domain::delivery::{
    AlarmFigures, AlarmHash, Call, Job, MinuteMean, ReceiverView, Subject, Work, WorkStream,
};
use crate::domain::journal::{Entry, Event, FLEET, to_json};
use crate::events::{Millis, Priority};
use crate::runtime::batch::Batch;

const EVERY: Millis = 1_000;
const EVERY_IF_IDLE: Millis = 5_000;

#[derive(Default)]
pub struct Shown {
    at: Option<Millis>,
    is_outdated: bool,
    /// While the hashes are written anew: the next alarm.
    pub rewrite_from: Option<Key>,
    pub waits: MinuteMean,
    pub deliveries: MinuteMean,
    pub resends: u64,
}

impl Alarms {
    pub(super) fn show(&mut self, changed: &BTreeSet<Key>, now: Millis, effects: &mut Batch) {
        let mut unqueued = std::mem::take(&mut self.unqueued);
        let mut rewritten = Vec::new();
        if let Some(from) = self.shown.rewrite_from.filter(|_| self.is_queue_up) {
            let mut keys = self.stock.cases.range(from..).map(|(key, _)| *key);
            rewritten.extend(keys.by_ref().take(AT_ONCE / 4).filter(|key| !changed.contains(key)));
            self.shown.rewrite_from = keys.next();
            self.wake_at(now + 20);
        }
        let cases = |keys: Vec<Key>| {
            keys.into_iter().filter_map(|key| Some((key, &**self.stock.cases.get(&key)?)))
        };
        effects.rows.extend(cases(changed.iter().copied().collect()).map(|(_, case)| case.row()));
        if self.is_queue_up {
            let mut all: Vec<_> =
                cases(changed.iter().copied().chain(rewritten).collect()).collect();
            all.sort_by_key(|(key, case)| (!unqueued.contains_key(key), case.priority));
            let message = |(key, case): (Key, &Case)| {
                self.message(case, unqueued.remove(&key).unwrap_or_default())
            };
            effects.work.extend(all.into_iter().map(message));
        }
        self.shown.is_outdated |= !changed.is_empty() || !self.stock.undelivered.is_empty();
        match self
            .shown
            .at
            .map(|at| at + if self.shown.is_outdated { EVERY } else { EVERY_IF_IDLE })
        {
            Some(due) if due > now => self.wake_at(due),
            _ => self.summarize(now, effects),
        }
    }

    fn message(&self, case: &Case, mut queued: Vec<u32>) -> Work {
        queued.retain(|attempt| case.open().any(|(_, open)| open.attempt == *attempt));
        let (alarm, queue) = (
            &case.alarm,
            if case.priority == Priority::Urgent { WorkStream::Urgent } else { WorkStream::Alarms },
        );
        let phase = match case.round {
            _ if case.escalated_at.is_some() => "escalation",
            1 => "first",
            _ => "retry",
        };
        let latest = case.deliveries.iter().max_by_key(|one| {
            (
                one.delivered_at,
                one.open.map(|open| open.attempt),
                one.failure.as_ref().map(|last| last.at),
            )
        });
        let known = [
            ("id", alarm.message_id.to_string()),
            ("signalCode", alarm.signal_code.to_string()),
            (
                "criteriaIndex",
                alarm.criteria_index.map(|index| index.to_string()).unwrap_or_default(),
            ),
            ("senderId", alarm.sender_id.to_string()),
            ("destinationGroup", case.group.as_deref().unwrap_or_default().into()),
            ("state", case.state().to_string()),
            ("phase", phase.into()),
            ("destination", latest.map(|one| one.receiver.to_string()).unwrap_or_default()),
            ("currentQueue", case.open().next().map(|_| queue.to_string()).unwrap_or_default()),
            ("ttlMs", case.ttl.millis().to_string()),
        ];
        let jobs = case.open().map(|(receiver, open)| {
            let job = Job {
                shard: self.shard,
                subject: Subject::Alarm(case.alarm_id.as_str().into()),
                attempt: open.attempt,
                timeout: open.timeout,
                deadline: open.deadline(),
                is_unrepeatable: false,
                call: Call::Alarm { receiver: receiver.clone(), notice: case.notice() },
            };
            (AlarmHash::field(open.attempt), to_json(&job))
        });
        let fields = known
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.into_bytes()))
            .chain(jobs)
            .collect();
        Work::Alarm(Box::new(AlarmHash {
            id: case.alarm_id.clone(),
            fields,
            expires_at: case.expires_at,
            queue,
            queued,
        }))
    }

    pub(super) fn recent_views(&self) -> Vec<AlarmView> {
        let view = |(key, case): (Key, &Case)| {
            let mut view = case.view();
            // No timer runs for an alarm that has left the store, so no attempt of it is pending.
            if !self.stock.cases.contains_key(&key) {
                for delivery in &mut view.receivers {
                    delivery.unreported = delivery.open.take().or(delivery.unreported);
                }
            }
            view
        };
        self.stock.recent.newest_first().into_iter().map(view).collect()
    }

    fn summarize(&mut self, now: Millis, effects: &mut Batch) {
        let receivers = self.stock.settings.receiver.iter().map(|receiver| {
            let (name, health) =
                (&receiver.name, self.health.get(&receiver.name).cloned().unwrap_or_default());
            let (status, open) = (self.status(name, now), self.open_at(name).0 as u64);
            let view = ReceiverView {
                status,
                open,
                latency_ms: health.latency_ms,
                succeeded: health.succeeded,
                failed: health.failed,
                error: health.error,
            };
            (name.clone(), view)
        });
        let oldest = self.stock.undelivered.first().map(|key| self.stock.cases[key].received_at);
        let figures = AlarmFigures {
            shards: self.peers,
            waiting: self.stock.undelivered.len() as u64,
            escalated: self.stock.escalated.len() as u64,
            oldest_age_ms: oldest.map_or(0, |at| (now - at).max(0) as u64),
            wait_ms: self.shown.waits.mean(now),
            delivery_ms: self.shown.deliveries.mean(now),
            resends: self.shown.resends,
            receivers: receivers.collect(),
        };
        effects.told.push((
            FLEET,
            Entry::observed(now, Event::AlarmReading(self.shard, Box::new(figures.clone()))),
        ));
        let view =
            AlarmShardView { shard: self.shard, at: now, figures, recent: self.recent_views() };
        effects.views.push(ViewChange {
            table: Table::AlarmShard,
            name: AlarmShardView::NAME.into(),
            view: Some(View::AlarmShard(Arc::new(view))),
        });
        (self.shown.at, self.shown.is_outdated) = (Some(now), false);
    }
}
