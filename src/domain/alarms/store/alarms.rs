//! Owns the alarms of one *shard*, or partition of Weir's state. It keeps their indexes up to date,
//! and tracks which alarms must be written to the state topic.
//!
//! An alarm has *ended* once it is delivered or abandoned. A *flow* is the alarms of one group and
//! priority.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::dedup::{EndedId, IdDigest, KnownIds, id_digest};
use super::order::NotificationOrder;
use super::recent::RecentAlarms;
use super::restore::{Restore, Restored};
use super::room::Room;
use super::schedule::{ByTime, Schedule};
use crate::domain::alarms::alarm::{Key, SkipCause, TrackedAlarm};
use crate::domain::alarms::effect::Effect;
use crate::domain::alarms::flow::Flow;
use crate::domain::alarms::plan::{DeliveryPlan, FailoverList, Plans};
use crate::domain::delivery::{AlarmSettings, MAX_BATCH};
use crate::events::{Millis, ReceiverName};

/// All alarms of one shard. An alarm is changed by [taking](Self::take) it out and
/// [putting](Self::put) it back, so no index can miss a change.
#[derive(Default)]
pub struct AlarmStore {
    settings: AlarmSettings,
    /// Which receivers must take the alarms of each group.
    plans: Plans,
    /// The alarms that are undelivered, or have ended and are still within their TTL.
    alarms: BTreeMap<Key, Box<TrackedAlarm>>,
    /// Keys number the alarms in the order of their arrival.
    last_key: Key,
    ids: KnownIds,
    /// The alarms by what each waits for: its turn at a receiver, a call's result, or a timer.
    schedule: Schedule,
    /// The order of Weir's own notifications.
    order: NotificationOrder,
    /// The last alarms that ended, which the API still lists after their TTL.
    recent: RecentAlarms,
    /// Counts the alarms' memory, and shares it between the flows.
    room: Room,
    /// The records of the state topic, until the restore is finished.
    restore: Restore,
    /// The undelivered alarms, by the time at which the broker took them.
    undelivered: ByTime,
    /// The undelivered alarms that have been escalated.
    escalated: BTreeSet<Key>,
    /// The alarms that were changed since the last flush.
    changed: BTreeSet<Key>,
    /// The alarms that have ended and are past their TTL. They are evicted after the next flush.
    expired: Vec<Key>,
}

impl std::ops::Index<Key> for AlarmStore {
    type Output = TrackedAlarm;

    fn index(&self, key: Key) -> &TrackedAlarm {
        &self.alarms[&key]
    }
}

impl AlarmStore {
    /// Creates a store that may use `budget` bytes.
    pub fn new(settings: AlarmSettings, budget: u64) -> Self {
        let mut room = Room::default();
        room.set_limits(settings.max_alarms.get(), budget);
        Self { plans: Plans::new(&settings), settings, room, ..Self::default() }
    }

    pub fn settings(&self) -> &AlarmSettings {
        &self.settings
    }

    pub fn plan(&self, alarm: &TrackedAlarm) -> Arc<DeliveryPlan> {
        alarm.plan(&self.plans).clone()
    }

    /// Returns whether the alarms of several groups can go to the receiver.
    pub fn is_shared(&self, receiver: &ReceiverName) -> bool {
        self.plans.is_shared(receiver)
    }

    pub fn room(&self) -> &Room {
        &self.room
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

    pub fn order(&self) -> &NotificationOrder {
        &self.order
    }

    pub fn order_mut(&mut self) -> &mut NotificationOrder {
        &mut self.order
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

    /// Returns when the broker took the oldest undelivered alarm.
    pub fn oldest_undelivered(&self) -> Option<Millis> {
        self.undelivered.first().map(|(received_at, _)| *received_at)
    }

    /// Returns a key for a new alarm that the broker took at `at`, or `None` for a duplicate.
    pub fn admit(&mut self, alarm_id: &str, at: Millis) -> Option<Key> {
        let id = id_digest(alarm_id);
        if self.ids.is_duplicate(id, at) {
            return None;
        }
        self.last_key += 1;
        self.assign_id(id, self.last_key);
        Some(self.last_key)
    }

    /// Gives the id to the alarm `key`. An earlier alarm with that id has ended, and is dropped.
    /// The new alarm overwrites what Redis holds under that id.
    fn assign_id(&mut self, id: IdDigest, key: Key) {
        if let Some(earlier) = self.ids.assign(id, key) {
            self.take(earlier);
        }
    }

    /// Takes an alarm out, to change it and [put](Self::put) it back, or to drop it.
    pub fn take(&mut self, key: Key) -> Option<Box<TrackedAlarm>> {
        let mut alarm = self.alarms.remove(&key)?;
        self.schedule.remove(key, &mut alarm);
        self.order.remove(key, &alarm);
        self.undelivered.remove(&(alarm.received_at, key));
        self.escalated.remove(&key);
        self.room.remove(&alarm);
        Some(alarm)
    }

    pub fn put(&mut self, key: Key, alarm: Box<TrackedAlarm>) {
        self.add_to_indexes(key, alarm);
        self.changed.insert(key);
    }

    fn add_to_indexes(&mut self, key: Key, mut alarm: Box<TrackedAlarm>) {
        let plan = alarm.plan(&self.plans);
        self.order.insert(key, &alarm);
        self.schedule.insert(key, &mut alarm, plan);
        let to_call = plan.primary.iter().filter(|_| alarm.ended.is_none());
        alarm.charged_bytes = alarm.heap_bytes(to_call.map(|list| list.len()).sum());
        self.room.add(&alarm);
        if let Some((ended_at, _)) = alarm.ended {
            self.record_end(key, &alarm, ended_at);
        } else {
            self.undelivered.insert((alarm.received_at, key));
            self.escalated.extend(alarm.escalated_at.map(|_| key));
        }
        self.alarms.insert(key, alarm);
    }

    fn record_end(&mut self, key: Key, alarm: &TrackedAlarm, ended_at: Millis) {
        if !alarm.is_hidden() {
            self.recent.upsert(key, alarm, ended_at);
        }
        // `remember` is how long after an alarm's end a resend is still dropped.
        if let Some(ended) = EndedId::of(alarm, self.settings.remember) {
            self.ids.record_end(key, ended);
        }
    }

    /// Moves an alarm back in the queue for one list of receivers, so that it holds up no other
    /// alarm.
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

    /// Drops the ended alarms that have expired or have no room, and deletes the records of those
    /// whose ids are forgotten.
    ///
    /// A duplicate may wait in Kafka, so ids age not by the clock but by `watermark`: the broker
    /// time up to which all alarms of their flow have been taken in.
    pub fn evict(
        &mut self,
        watermark: impl Fn(&Flow) -> Option<Millis>,
        effects: &mut Vec<Effect>,
    ) {
        let mut evicted = std::mem::take(&mut self.expired);
        for key in self.ids.forget(watermark, self.room.max_ids()) {
            // An alarm that is listed as recent keeps its record until it leaves that list.
            if !self.recent.take_over_record(key) {
                effects.push(Effect::store(key, None));
            }
            evicted.push(key);
        }
        effects.extend(self.recent.drain_unneeded().map(|key| Effect::store(key, None)));
        self.drop_all(evicted, effects);
        self.drop_all(self.ended_without_room(), effects);
    }

    fn drop_all(&mut self, keys: Vec<Key>, effects: &mut Vec<Effect>) {
        let alarms = keys.into_iter().filter_map(|key| self.take(key));
        effects.extend(alarms.map(|alarm| Effect::AlarmEvicted { alarm_id: alarm.alarm_id }));
    }

    /// Returns the ended alarms to evict before their time, from the flow that has the most.
    fn ended_without_room(&self) -> Vec<Key> {
        let (mut excess, mut keys) = (self.room.excess_of_ended(), Vec::new());
        let largest = self.schedule.ended_timers().max_by_key(|timers| timers.len());
        let mut candidates = (largest.into_iter().flatten().map(|(_, key)| *key))
            .filter(|key| self[*key].open_attempts().next().is_none())
            .take(2 * MAX_BATCH);
        while excess > 0
            && let Some(key) = candidates.next()
        {
            excess = excess.saturating_sub(self[key].charged_bytes);
            keys.push(key);
        }
        keys
    }

    /// Restores an alarm from the state topic, where `None` is a tombstone. The store is not usable
    /// until [`finish_restore`](Self::finish_restore).
    pub fn restore(&mut self, key: Key, alarm: Option<Box<TrackedAlarm>>) {
        self.last_key = self.last_key.max(key);
        self.restore.insert(key, alarm);
        // Ended alarms are reduced to their ids until they fit into half of their room. The
        // undelivered alarms are not counted yet, and may need the other half.
        self.restore.shrink(self.room.for_ended() / 2, self.settings.remember);
    }

    /// Builds the indexes over the restored alarms.
    pub fn finish_restore(&mut self, now: Millis) {
        for (key, restored) in std::mem::take(&mut self.restore).into_records() {
            match restored {
                Restored::Id(ended) => {
                    self.assign_id(ended.id, key);
                    self.ids.record_end(key, *ended);
                }
                Restored::Alarm(alarm) => {
                    self.assign_id(id_digest(&alarm.alarm_id), key);
                    match alarm.ended {
                        Some((at, _)) if alarm.next_timer() <= now => {
                            self.record_end(key, &alarm, at)
                        }
                        _ => self.add_to_indexes(key, alarm),
                    }
                }
            }
        }
        self.reschedule(now);
    }

    /// Takes new settings, and a new `budget` of bytes for this shard.
    pub fn configure(&mut self, settings: AlarmSettings, budget: u64, now: Millis) {
        self.room.set_limits(settings.max_alarms.get(), budget);
        if settings != self.settings {
            (self.plans, self.settings) = (Plans::new(&settings), settings);
            self.reschedule(now);
        }
    }

    /// Schedules the undelivered alarms under the current settings, and routes again those that
    /// have no configured group. Each alarm for which that changes anything gets an earlier timer,
    /// `expires_at`, and is stored when that timer runs.
    fn reschedule(&mut self, now: Millis) {
        for (_, key) in self.undelivered.clone() {
            let Some(mut alarm) = self.take(key) else { continue };
            let has_group =
                alarm.group.as_ref().is_some_and(|name| self.settings.group(name).is_some());
            let needs_route = !has_group && alarm.receiver().is_none();
            let route = needs_route.then(|| self.settings.route(&alarm.event));
            let has_lost_receiver =
                alarm.receiver().is_some_and(|name| self.settings.receiver(name).is_none());
            if let Some((group, priority, _)) = route.filter(|(group, ..)| *group != alarm.group) {
                // The alarm still counts against the memory of the flow that admitted it.
                let charged = alarm.charged_flow();
                (alarm.group, alarm.priority) = (group, priority.min(alarm.priority));
                alarm.charge_to(&charged);
                alarm.expires_at = now;
            } else if has_lost_receiver || alarm.is_delivered(&self.plan(&alarm)) {
                alarm.expires_at = now;
            } else if let Some(at) = alarm.escalated_at {
                alarm.expires_at = alarm.expires_at.min(at + self.settings.give_up_after.millis());
            }
            self.add_to_indexes(key, alarm);
        }
        self.schedule.drop_empty();
    }
}
