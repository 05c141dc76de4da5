//! Indexes a shard's alarms by what each waits for: its turn at a receiver, the result of a call,
//! or a timer.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::alarms::alarm::{Key, TrackedAlarm};
use crate::domain::alarms::plan::{DeliveryPlan, FailoverList};
use crate::events::{Millis, Priority, ReceiverName};

/// The keys of alarms, sorted by a time. Each use of this type says which time.
pub type ByTime = BTreeSet<(Millis, Key)>;

#[derive(Default)]
pub struct Schedule {
    /// The alarms that need an attempt at a failover list, by their due time. Urgent ones sort
    /// first.
    backlogs: BTreeMap<(Priority, FailoverList), ByTime>,
    /// The alarms with a call under way, by the start of the call.
    open: BTreeMap<(ReceiverName, Priority), ByTime>,
    /// Every alarm, by its [`next_timer`](TrackedAlarm::next_timer).
    timers: ByTime,
}

impl Schedule {
    pub fn backlogs(&self) -> &BTreeMap<(Priority, FailoverList), ByTime> {
        &self.backlogs
    }

    pub fn open_calls(&self, receiver: &ReceiverName, priority: Priority) -> Option<&ByTime> {
        self.open.get(&(receiver.clone(), priority))
    }

    pub fn alarms_with_open_calls(&self) -> BTreeSet<Key> {
        self.open.values().flatten().map(|(_, key)| *key).collect()
    }

    pub fn timers(&self) -> &ByTime {
        &self.timers
    }

    pub fn insert(&mut self, key: Key, alarm: &mut TrackedAlarm, plan: &DeliveryPlan) {
        alarm.scheduled = alarm.pending_lists(plan);
        for (list, due) in &alarm.scheduled {
            self.backlogs.entry((alarm.priority, list.clone())).or_default().insert((*due, key));
        }
        for (receiver, attempt) in alarm.open_attempts() {
            let open = self.open.entry((receiver.clone(), alarm.priority)).or_default();
            open.insert((attempt.since, key));
        }
        self.timers.insert((alarm.next_timer(), key));
    }

    pub fn remove(&mut self, key: Key, alarm: &mut TrackedAlarm) {
        for (list, due) in std::mem::take(&mut alarm.scheduled) {
            self.backlogs.entry((alarm.priority, list)).or_default().remove(&(due, key));
        }
        for (receiver, attempt) in alarm.open_attempts() {
            let open = self.open.entry((receiver.clone(), alarm.priority)).or_default();
            open.remove(&(attempt.since, key));
        }
        self.timers.remove(&(alarm.next_timer(), key));
    }

    pub fn defer(
        &mut self,
        key: Key,
        alarm: &mut TrackedAlarm,
        list: &FailoverList,
        until: Millis,
    ) {
        let backlog = self.backlogs.entry((alarm.priority, list.clone())).or_default();
        for (_, due) in alarm.scheduled.iter_mut().filter(|(own, _)| own == list) {
            backlog.remove(&(std::mem::replace(due, until), key));
            backlog.insert((until, key));
        }
    }

    pub fn drop_empty(&mut self) {
        self.backlogs.retain(|_, backlog| !backlog.is_empty());
        self.open.retain(|_, open| !open.is_empty());
    }
}
