//! Owns the alarms of a shard, keeps their indexes up to date, and tracks which alarms must be
//! written to the state topic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::dedup::KnownIds;
use super::recent::RecentAlarms;
use super::schedule::Schedule;
use crate::domain::alarms::alarm::{Key, SkipCause, TrackedAlarm};
use crate::domain::alarms::effect::Effect;
use crate::domain::alarms::plan::{DeliveryPlan, FailoverList, Plans};
use crate::domain::delivery::{AlarmSettings, MAX_BATCH};
use crate::events::{Millis, Priority, ReceiverName};

/// All alarms of one shard. An alarm is changed by [taking](Self::take) it out and
/// [putting](Self::put) it back, so no index can miss a change.
#[derive(Default)]
pub struct AlarmStore {
    settings: AlarmSettings,
    plans: Plans,
    /// The alarms that are undelivered, or have ended and are still within their TTL.
    alarms: BTreeMap<Key, Box<TrackedAlarm>>,
    last_key: Key,
    ids: KnownIds,
    schedule: Schedule,
    recent: RecentAlarms,
    undelivered: BTreeSet<Key>,
    /// The undelivered alarms that have been escalated.
    escalated: BTreeSet<Key>,
    /// The undelivered alarms, in the order in which they are abandoned to make room.
    by_importance: BTreeSet<Importance>,
    /// The alarms that were changed since the last flush.
    changed: BTreeSet<Key>,
    /// The alarms that have ended and are past their TTL. They are evicted after the next flush.
    expired: Vec<Key>,
}

/// Normal alarms sort before urgent ones, then escalated before others, and then old before new.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Importance {
    is_urgent: bool,
    is_within_deadline: bool,
    key: Key,
}

impl Importance {
    fn of(key: Key, alarm: &TrackedAlarm) -> Self {
        let is_urgent = alarm.priority == Priority::Urgent;
        Self { is_urgent, is_within_deadline: alarm.escalated_at.is_none(), key }
    }
}

impl std::ops::Index<Key> for AlarmStore {
    type Output = TrackedAlarm;

    fn index(&self, key: Key) -> &TrackedAlarm {
        &self.alarms[&key]
    }
}

impl AlarmStore {
    pub fn new(settings: AlarmSettings) -> Self {
        Self { plans: Plans::new(&settings), settings, ..Self::default() }
    }

    pub fn settings(&self) -> &AlarmSettings {
        &self.settings
    }

    pub fn plan(&self, alarm: &TrackedAlarm) -> Arc<DeliveryPlan> {
        self.plans.get(alarm.group.as_ref()).clone()
    }

    pub fn get(&self, key: Key) -> Option<&TrackedAlarm> {
        self.alarms.get(&key).map(|alarm| &**alarm)
    }

    /// Returns the alarms from `key` on, in the order of their arrival.
    pub fn iter_from(&self, key: Key) -> impl Iterator<Item = (Key, &TrackedAlarm)> {
        self.alarms.range(key..).map(|(key, alarm)| (*key, &**alarm))
    }

    /// Returns the key for an id that is still remembered. Its alarm may have been evicted.
    pub fn find(&self, alarm_id: &str) -> Option<Key> {
        self.ids.find(alarm_id)
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub fn recent(&self) -> &RecentAlarms {
        &self.recent
    }

    pub fn undelivered_count(&self) -> usize {
        self.undelivered.len()
    }

    pub fn escalated_count(&self) -> usize {
        self.escalated.len()
    }

    pub fn oldest_undelivered(&self) -> Option<&TrackedAlarm> {
        self.get(*self.undelivered.first()?)
    }

    pub fn least_important(&self) -> Option<Key> {
        self.by_importance.first().map(|importance| importance.key)
    }

    /// Returns a key for a new alarm that the broker took at `at`, or `None` for a duplicate.
    pub fn admit(&mut self, alarm_id: &str, at: Millis) -> Option<Key> {
        if self.ids.is_duplicate(alarm_id, at) {
            return None;
        }
        self.last_key += 1;
        self.assign_id(alarm_id, self.last_key);
        Some(self.last_key)
    }

    /// Gives the id to the alarm `key`. An earlier alarm with that id has ended, and is dropped.
    /// The new alarm overwrites its row and its hash in Redis.
    fn assign_id(&mut self, alarm_id: &str, key: Key) {
        if let Some(earlier) = self.ids.assign(alarm_id, key) {
            self.take(earlier);
        }
    }

    /// Takes an alarm out, to change it and [put](Self::put) it back, or to drop it.
    pub fn take(&mut self, key: Key) -> Option<Box<TrackedAlarm>> {
        let mut alarm = self.alarms.remove(&key)?;
        self.schedule.remove(key, &mut alarm);
        self.undelivered.remove(&key);
        self.escalated.remove(&key);
        self.by_importance.remove(&Importance::of(key, &alarm));
        Some(alarm)
    }

    pub fn put(&mut self, key: Key, alarm: Box<TrackedAlarm>) {
        self.add_to_indexes(key, alarm);
        self.changed.insert(key);
    }

    fn add_to_indexes(&mut self, key: Key, mut alarm: Box<TrackedAlarm>) {
        let plan = self.plans.get(alarm.group.as_ref());
        self.schedule.insert(key, &mut alarm, plan);
        if let Some((ended_at, _)) = alarm.ended {
            self.record_end(key, &alarm, ended_at);
        } else {
            self.undelivered.insert(key);
            self.by_importance.insert(Importance::of(key, &alarm));
            self.escalated.extend(alarm.escalated_at.map(|_| key));
        }
        self.alarms.insert(key, alarm);
    }

    fn record_end(&mut self, key: Key, alarm: &TrackedAlarm, ended_at: Millis) {
        self.recent.upsert(key, alarm, ended_at);
        self.ids.record_end(key, alarm, self.settings.remember);
    }

    /// Moves an alarm back in the backlog of one list, so that it holds up no other alarm.
    pub fn defer(&mut self, key: Key, list: &FailoverList, until: Millis) {
        if let Some(alarm) = self.alarms.get_mut(&key) {
            self.schedule.defer(key, alarm, list, until);
        }
    }

    /// Records that an alarm passes over a receiver that it has never called. No index depends on
    /// the skipped receivers, and the attempt that follows stores the alarm.
    pub fn record_skip(
        &mut self,
        key: Key,
        receiver: &ReceiverName,
        cause: SkipCause,
        now: Millis,
    ) {
        if let Some(alarm) = self.alarms.get_mut(&key).filter(|it| it.delivery(receiver).is_none())
        {
            alarm.skip(receiver, cause, now);
        }
    }

    /// Marks an alarm that has ended and is past its TTL, so that [`evict`](Self::evict) drops it.
    pub fn mark_expired(&mut self, key: Key) {
        self.expired.push(key);
    }

    /// Stores the alarms that have changed since the last call, and returns their keys.
    pub fn flush(&mut self, effects: &mut Vec<Effect>) -> BTreeSet<Key> {
        effects.extend(self.changed.iter().map(|key| Effect::store(*key, self.get(*key))));
        std::mem::take(&mut self.changed)
    }

    /// Drops the expired alarms from memory, and deletes the records of those whose ids are
    /// forgotten.
    ///
    /// Ids age by the watermark and not by the clock, because a duplicate may wait in the input
    /// topic.
    pub fn evict(&mut self, watermark: Millis, effects: &mut Vec<Effect>) {
        let mut evicted = std::mem::take(&mut self.expired);
        let max_ids = self.settings.max_alarms.get() as usize;
        for _ in 0..2 * MAX_BATCH {
            let Some(key) = self.ids.pop_expired(watermark, max_ids) else { break };
            if !self.recent.take_over_record(key) {
                effects.push(Effect::store(key, None));
            }
            evicted.push(key);
        }
        effects.extend(self.recent.drain_unneeded().map(|key| Effect::store(key, None)));
        let alarms = evicted.into_iter().filter_map(|key| self.take(key));
        effects.extend(alarms.map(|alarm| Effect::AlarmEvicted { alarm_id: alarm.alarm_id }));
    }

    /// Restores an alarm from the state topic, where `None` is a tombstone. The store is not usable
    /// until [`finish_restore`](Self::finish_restore).
    pub fn restore(&mut self, key: Key, alarm: Option<Box<TrackedAlarm>>) {
        self.last_key = self.last_key.max(key);
        match alarm {
            Some(alarm) => self.alarms.insert(key, alarm),
            None => self.alarms.remove(&key),
        };
    }

    /// Builds the indexes over the restored alarms.
    pub fn finish_restore(&mut self, now: Millis) {
        for (key, alarm) in std::mem::take(&mut self.alarms) {
            self.assign_id(&alarm.alarm_id, key);
            match alarm.ended {
                Some((at, _)) if alarm.next_timer() <= now => self.record_end(key, &alarm, at),
                _ => self.add_to_indexes(key, alarm),
            }
        }
        self.reroute(now);
    }

    /// Schedules the undelivered alarms again under new settings.
    pub fn configure(&mut self, settings: AlarmSettings, now: Millis) {
        (self.plans, self.settings) = (Plans::new(&settings), settings);
        for key in self.undelivered.clone() {
            if let Some(alarm) = self.take(key) {
                self.add_to_indexes(key, alarm);
            }
        }
        self.schedule.drop_empty();
        self.reroute(now);
    }

    /// Routes again the alarms that have no configured group. Those, and the alarms that count as
    /// delivered under the current settings, get a timer that is due at once.
    fn reroute(&mut self, now: Millis) {
        for key in self.undelivered.clone() {
            let alarm = &self[key];
            let has_group =
                alarm.group.as_ref().is_some_and(|name| self.settings.group(name).is_some());
            let route = (!has_group).then(|| self.settings.route(&alarm.event));
            let route = route.filter(|(group, ..)| *group != alarm.group);
            if (route.is_some() || alarm.is_delivered(&self.plan(alarm)))
                && let Some(mut alarm) = self.take(key)
            {
                if let Some((group, priority, _)) = route {
                    (alarm.group, alarm.priority) = (group, priority.min(alarm.priority));
                }
                alarm.expires_at = now;
                self.put(key, alarm);
            }
        }
    }
}
