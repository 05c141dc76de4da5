//! Keeps each alarm's Redis hash up to date, and queues the jobs of its attempts.
//!
//! The hash holds the alarm's state, and a *job* for each open attempt. The *work queue* is a Redis
//! stream that points the *dispatchers*, Weir's workers that call the receivers, to those jobs.

use std::collections::{BTreeMap, BTreeSet};

use super::alarm::{Key, TrackedAlarm};
use super::effect::Effect;
use super::store::AlarmStore;
use crate::domain::delivery::{AlarmHash, Call, Job, Subject, WorkStream};
use crate::domain::machine::to_json;
use crate::events::{Millis, Priority};

/// After Redis was away, all hashes are written again: this many at a time, at this interval.
const REWRITE_BATCH: usize = 500;
const REWRITE_INTERVAL: Millis = 20;
/// The hash of an undelivered alarm that is past its deadline lasts this long, or the alarm's TTL if
/// that is longer. If Redis loses the write that ends the alarm, the old hash thus soon expires.
const OVERDUE_TTL: Millis = 60_000;
/// How often the hashes of escalated alarms are written again, and how many at a time.
const RENEWAL_INTERVAL: Millis = OVERDUE_TTL / 2;
const RENEWAL_BATCH: usize = 100;

#[derive(Default)]
pub struct HashWriter {
    shard: i32,
    is_work_queue_up: bool,
    /// The attempts whose jobs are queued with the next write of their alarm's hash.
    new_jobs: BTreeMap<Key, Vec<u32>>,
    /// The next alarm to write, while all hashes are being written again.
    rewrite_from: Option<Key>,
    /// Whether that pass only renews the hashes of escalated alarms.
    is_renewal: bool,
    next_renewal_at: Millis,
}

impl HashWriter {
    pub fn new(shard: i32) -> Self {
        Self { shard, ..Self::default() }
    }

    pub fn is_work_queue_up(&self) -> bool {
        self.is_work_queue_up
    }

    pub fn set_work_queue_up(&mut self, is_up: bool) {
        self.is_work_queue_up = is_up;
        (self.rewrite_from, self.is_renewal) = (is_up.then_some(0), false);
    }

    pub fn queue_job(&mut self, key: Key, attempt: u32) {
        self.new_jobs.entry(key).or_default().push(attempt);
    }

    /// Writes the hashes of the changed alarms, and the next batch of a rewrite. Returns the time
    /// at which the rewrite continues, if one is under way.
    pub fn flush(
        &mut self,
        changed: &BTreeSet<Key>,
        store: &AlarmStore,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Option<Millis> {
        let mut new_jobs = std::mem::take(&mut self.new_jobs);
        if !self.is_work_queue_up {
            return None;
        }
        let mut alarms: Vec<_> =
            changed.iter().filter_map(|key| Some((*key, store.get(*key)?))).collect();
        if self.rewrite_from.is_none() && now >= self.next_renewal_at {
            self.next_renewal_at = now + RENEWAL_INTERVAL;
            (self.rewrite_from, self.is_renewal) =
                ((store.escalated_count() > 0).then_some(0), true);
        }
        let rewrite_from = self.rewrite_from;
        if let Some(from) = rewrite_from {
            let is_renewal = self.is_renewal;
            let mut rest =
                store.iter_from(from).filter(|(_, alarm)| !is_renewal || is_escalated(alarm));
            let batch = rest.by_ref().take(if is_renewal { RENEWAL_BATCH } else { REWRITE_BATCH });
            alarms.extend(batch.filter(|(key, _)| !changed.contains(key)));
            self.rewrite_from = rest.next().map(|(key, _)| key);
        }
        // Hashes with new jobs go first, and among them the urgent ones.
        alarms.sort_by_key(|(key, alarm)| (!new_jobs.contains_key(key), alarm.priority));
        for (key, alarm) in alarms {
            let hash = self.hash(alarm, new_jobs.remove(&key).unwrap_or_default(), now);
            effects.push(Effect::WriteHash(Box::new(hash)));
        }
        rewrite_from.map(|_| now + REWRITE_INTERVAL)
    }

    /// Builds an alarm's hash. `queued` has the numbers of the attempts to put into the work queue.
    fn hash(&self, alarm: &TrackedAlarm, mut queued: Vec<u32>, now: Millis) -> AlarmHash {
        queued.retain(|number| alarm.open_attempts().any(|(_, open)| open.attempt == *number));
        let queue = if alarm.priority == Priority::Urgent {
            WorkStream::Urgent
        } else {
            WorkStream::Alarms
        };
        let jobs = alarm.open_attempts().map(|(receiver, open)| {
            let job = Job {
                shard: self.shard,
                subject: Subject::Alarm(alarm.alarm_id.as_str().into()),
                attempt: open.attempt,
                timeout: open.timeout,
                deadline: open.deadline(),
                is_unrepeatable: false,
                call: Call::Alarm {
                    receiver: receiver.clone(),
                    notice: alarm.notice(),
                    notification: alarm.notification.clone(),
                },
            };
            (AlarmHash::field(open.attempt).into(), to_json(&job))
        });
        let state = state_fields(alarm, queue).map(|(name, value)| (name.into(), value.into()));
        let is_overdue = is_escalated(alarm) || (alarm.ended.is_none() && alarm.expires_at <= now);
        let lifetime = alarm.ttl.millis().max(OVERDUE_TTL);
        AlarmHash {
            id: alarm.alarm_id.clone(),
            fields: state.into_iter().chain(jobs).collect(),
            expires_at: if is_overdue { now + lifetime } else { alarm.expires_at },
            queue,
            queued,
        }
    }
}

/// Returns whether an alarm is escalated and still undelivered.
fn is_escalated(alarm: &TrackedAlarm) -> bool {
    alarm.escalated_at.is_some() && alarm.ended.is_none()
}

/// Returns the fields by which other programs can follow an alarm in Redis. They are published
/// in docs/reference/storage.md.
fn state_fields(alarm: &TrackedAlarm, queue: WorkStream) -> [(&'static str, String); 10] {
    let event = &alarm.event;
    // An alarm gets one or more rounds, of one TTL each, before it is escalated.
    let phase = match alarm.round {
        _ if alarm.escalated_at.is_some() => "escalation",
        1 => "first",
        _ => "retry",
    };
    let latest = alarm.deliveries.iter().max_by_key(|delivery| {
        let failed_at = delivery.failure.as_ref().map(|failure| failure.at);
        (delivery.delivered_at, delivery.open.map(|open| open.attempt), failed_at)
    });
    let current_queue = alarm.open_attempts().next().map(|_| queue.to_string());
    [
        ("id", event.message_id.to_string()),
        ("signalCode", event.signal_code.to_string()),
        ("criteriaIndex", event.criteria_index.map(|index| index.to_string()).unwrap_or_default()),
        ("senderId", event.sender_id.to_string()),
        ("destinationGroup", alarm.group.as_deref().unwrap_or_default().into()),
        ("state", alarm.state().to_string()),
        ("phase", phase.into()),
        ("destination", latest.map(|delivery| delivery.receiver.to_string()).unwrap_or_default()),
        ("currentQueue", current_queue.unwrap_or_default()),
        ("ttlMs", alarm.ttl.millis().to_string()),
    ]
}
