//! The health and the free capacity of every receiver of alarms, as one shard sees them.

use std::collections::BTreeMap;

use super::health::{OpenCalls, ReceiverHealth};
use super::store::AlarmStore;
use crate::domain::delivery::{AlarmSettings, ReceiverStatus, ReceiverView};
use crate::events::{Millis, Priority, ReceiverName};

const PRIORITIES: [Priority; 2] = [Priority::Urgent, Priority::Normal];

/// The health of the receivers is not stored, so every receiver's status is unknown to a new owner
/// of the shard.
pub struct Receivers {
    /// The number of alarm shards, which share each receiver's concurrency evenly.
    alarm_shards: u32,
    health: BTreeMap<ReceiverName, ReceiverHealth>,
}

impl Receivers {
    pub fn new(alarm_shards: u32) -> Self {
        Self { alarm_shards, health: BTreeMap::new() }
    }

    pub fn alarm_shards(&self) -> u32 {
        self.alarm_shards
    }

    pub fn health_mut(&mut self, name: &ReceiverName) -> &mut ReceiverHealth {
        self.health.entry(name.clone()).or_default()
    }

    /// Returns when the receiver's open breaker allows the next probe.
    pub fn next_probe(&self, name: &ReceiverName) -> Option<Millis> {
        self.health.get(name)?.next_probe()
    }

    /// Forgets the health of the receivers whose settings differ between `old` and `new`.
    pub fn forget_changed(&mut self, old: &AlarmSettings, new: &AlarmSettings) {
        self.health.retain(|name, _| old.receiver(name) == new.receiver(name));
    }

    /// Returns whether another call of this priority may start.
    pub fn has_room(&self, name: &ReceiverName, priority: Priority, store: &AlarmStore) -> bool {
        let settings = store.settings().receiver(name);
        let limit = settings.map_or(1, |it| it.concurrency.get().div_ceil(self.alarm_shards));
        store.schedule().open_calls(name, priority).map_or(0, |calls| calls.len()) < limit as usize
    }

    pub fn status(&self, name: &ReceiverName, store: &AlarmStore, now: Millis) -> ReceiverStatus {
        let unknown = ReceiverHealth::default();
        self.health.get(name).unwrap_or(&unknown).status(self.open_calls(name, store), now)
    }

    pub fn view(&self, name: &ReceiverName, store: &AlarmStore, now: Millis) -> ReceiverView {
        let unknown = ReceiverHealth::default();
        self.health.get(name).unwrap_or(&unknown).view(self.open_calls(name, store), now)
    }

    fn open_calls(&self, name: &ReceiverName, store: &AlarmStore) -> OpenCalls {
        let calls = PRIORITIES.map(|priority| store.schedule().open_calls(name, priority));
        OpenCalls {
            count: calls.iter().flatten().map(|calls| calls.len()).sum(),
            oldest_start: calls.iter().flatten().filter_map(|calls| Some(calls.first()?.0)).min(),
            is_at_limit: PRIORITIES.into_iter().any(|it| !self.has_room(name, it, store)),
        }
    }
}
