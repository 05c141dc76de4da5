//! Keeps notifications in order, and remembers which receivers have the start of each incident.
//!
//! A *notification* is an alarm of Weir's own, which says that alerts have started, still fire, or
//! have ended. An *incident* is the alerts that started together. A receiver gets the notifications
//! with one *cause*, such as a rule's condition, one after the other.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::alarms::alarm::{Key, TrackedAlarm};
use crate::domain::alarms::effect::{Effect, StateKey};
use crate::domain::machine::StateChange;
use crate::events::ReceiverName;

#[derive(Default)]
pub struct NotificationOrder {
    /// The alarms that may still call a receiver, by their cause and that receiver.
    queues: BTreeMap<(String, ReceiverName), BTreeSet<Key>>,
    /// Each incident with a receiver that has its start, and has yet to get its last end.
    started: BTreeSet<(String, ReceiverName)>,
}

impl NotificationOrder {
    pub fn insert(&mut self, key: Key, alarm: &TrackedAlarm) {
        let Some(notification) = &alarm.notification else { return };
        for receiver in notification.ordered_receivers() {
            let has_it = alarm.delivery(receiver).is_some_and(|it| it.delivered_at.is_some());
            if alarm.has_open_call(receiver) || (alarm.ended.is_none() && !has_it) {
                let queue = (notification.cause.clone(), receiver.clone());
                self.queues.entry(queue).or_default().insert(key);
            }
        }
    }

    pub fn remove(&mut self, key: Key, alarm: &TrackedAlarm) {
        let Some(notification) = &alarm.notification else { return };
        for receiver in notification.ordered_receivers() {
            let queue = (notification.cause.clone(), receiver.clone());
            if self.queues.get_mut(&queue).is_some_and(|keys| keys.remove(&key) && keys.is_empty())
            {
                self.queues.remove(&queue);
            }
        }
    }

    /// Returns the alarms that no earlier one is ahead of.
    pub fn heads(&self) -> impl Iterator<Item = Key> {
        self.queues.values().filter_map(|keys| keys.first().copied())
    }

    pub fn has_start(&self, incident: &str, receiver: &ReceiverName) -> bool {
        self.started.contains(&(incident.to_owned(), receiver.clone()))
    }

    /// Notes whether a receiver has the start of an incident. Returns the effect that stores this,
    /// if it is news.
    pub fn set_started(
        &mut self,
        incident: &str,
        receiver: &ReceiverName,
        has_start: bool,
    ) -> Option<Effect> {
        let entry = (incident.to_owned(), receiver.clone());
        let key = StateKey::Incident(entry.0.clone(), entry.1.clone());
        let is_news =
            if has_start { self.started.insert(entry) } else { self.started.remove(&entry) };
        is_news.then(|| Effect::Store(StateChange::new(&key, has_start.then_some(&true))))
    }
}
