//! The alarms of one shard, and every index over them.
//!
//! An alarm is changed by taking it out and putting it back, so no index can miss a change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::case::{Case, Key};
use super::recent::Recent;
use super::{AT_ONCE, Stored};
use crate::domain::delivery::settings::route::{Leg, Plan};
use crate::domain::delivery::{AlarmSettings, Row, digest};
use crate::events::{DestinationName, Ending, Millis, Priority, ReceiverName};
use crate::runtime::batch::Batch;

type Name = [u64; 2];

#[derive(Default)]
pub struct Stock {
    pub settings: Arc<AlarmSettings>,
    plans: BTreeMap<Option<DestinationName>, Arc<Plan>>,
    /// Those that are undelivered, or within their TTL.
    pub cases: BTreeMap<Key, Box<Case>>,
    /// Each with the time until which the same alarm again is a resend.
    names: BTreeMap<Name, (Key, Millis)>,
    next_key: Key,
    pub undelivered: BTreeSet<Key>,
    pub escalated: BTreeSet<Key>,
    /// The undelivered, from the first to give up: normal before urgent, escalated before others.
    pub expendable: BTreeSet<(bool, bool, Key)>,
    /// Those that have ended, by when they are forgotten. Past its TTL, this is all that is left of one.
    ended: BTreeSet<(Millis, Key, Name)>,
    pub recent: Recent,
    /// Urgent lanes sort first.
    pub lanes: BTreeMap<(Priority, Leg), BTreeSet<(Millis, Key)>>,
    /// The attempts under way, by their start.
    pub open: BTreeMap<(ReceiverName, Priority), BTreeSet<(Millis, Key)>>,
    pub timers: BTreeSet<(Millis, Key)>,
    /// To be stored and shown.
    pub changed: BTreeSet<Key>,
    /// Ended and past their TTL. They go once they have been stored.
    pub lapsed: Vec<Key>,
}

fn name(alarm_id: &str) -> Name {
    digest(&[alarm_id.as_bytes()])
}

fn worth(key: Key, case: &Case) -> (bool, bool, Key) {
    (case.priority == Priority::Urgent, case.escalated_at.is_none(), key)
}

impl Stock {
    pub fn new(settings: Arc<AlarmSettings>) -> Self {
        let groups = settings.group.iter().map(Some).chain([None]);
        let plans = groups
            .map(|group| (group.map(|group| group.name.clone()), Arc::new(settings.plan(group))))
            .collect();
        Self { settings, plans, ..Self::default() }
    }

    pub fn plan(&self, case: &Case) -> Arc<Plan> {
        self.plans.get(&case.group).or(self.plans.get(&None)).cloned().unwrap_or_default()
    }

    pub fn find(&self, alarm_id: &str) -> Option<Key> {
        self.names.get(&name(alarm_id)).map(|(key, _)| *key)
    }

    /// `None` for a resend. `at` is when the broker took it.
    pub fn admit(&mut self, alarm_id: &str, at: Millis) -> Option<Key> {
        let name = name(alarm_id);
        if self.names.get(&name).is_some_and(|(_, until)| at < *until) {
            return None;
        }
        self.next_key += 1;
        self.claim(name, self.next_key);
        Some(self.next_key)
    }

    /// An earlier alarm of that name has ended, and gives up its row and its hash.
    fn claim(&mut self, name: Name, key: Key) {
        if let Some((earlier, _)) = self.names.insert(name, (key, Millis::MAX)) {
            self.take(earlier);
        }
    }

    fn remember(&mut self, key: Key, case: &Case, (at, ending): (Millis, Ending)) {
        self.recent.upsert(key, case, at);
        let name = name(&case.alarm_id);
        if let Some((_, until @ Millis::MAX)) = self.names.get_mut(&name) {
            let forget_at = case.expires_at.max(at + self.settings.remember.millis());
            // A report finds its alarm by name, so the name stays until each open call is over.
            let reported_by = case.open().map(|(_, open)| open.deadline());
            self.ended.insert((reported_by.fold(forget_at, Millis::max), key, name));
            // Nobody has got an abandoned one, so its sender does well to try again.
            *until = if ending == Ending::Abandoned { Millis::MIN } else { forget_at };
        }
    }

    pub fn take(&mut self, key: Key) -> Option<Box<Case>> {
        let mut case = self.cases.remove(&key)?;
        for (leg, due) in std::mem::take(&mut case.queued) {
            self.lanes.entry((case.priority, leg)).or_default().remove(&(due, key));
        }
        for (receiver, open) in case.open() {
            self.open
                .entry((receiver.clone(), case.priority))
                .or_default()
                .remove(&(open.since, key));
        }
        self.timers.remove(&(case.timer(), key));
        self.undelivered.remove(&key);
        self.escalated.remove(&key);
        self.expendable.remove(&worth(key, &case));
        Some(case)
    }

    pub fn put(&mut self, key: Key, mut case: Box<Case>) {
        case.queued = case.waits(&self.plan(&case));
        for (leg, due) in &case.queued {
            self.lanes.entry((case.priority, leg.clone())).or_default().insert((*due, key));
        }
        for (receiver, open) in case.open() {
            self.open
                .entry((receiver.clone(), case.priority))
                .or_default()
                .insert((open.since, key));
        }
        self.timers.insert((case.timer(), key));
        match case.ended {
            Some(ended) => self.remember(key, &case, ended),
            None => {
                self.undelivered.insert(key);
                self.expendable.insert(worth(key, &case));
                self.escalated.extend(case.escalated_at.map(|_| key));
            }
        }
        self.cases.insert(key, case);
        self.changed.insert(key);
    }

    /// Moves it back in one lane, so that it holds up no other.
    pub fn defer(&mut self, key: Key, leg: &Leg, until: Millis) {
        let Some(case) = self.cases.get_mut(&key) else { return };
        let lane = self.lanes.entry((case.priority, leg.clone())).or_default();
        for (_, due) in case.queued.iter_mut().filter(|(own, _)| own == leg) {
            lane.remove(&(std::mem::replace(due, until), key));
            lane.insert((until, key));
        }
    }

    /// Takes back a stored alarm. Nothing but [`index`](Self::index) may follow a restore.
    pub fn restore(&mut self, key: Key, case: Option<Box<Case>>) {
        self.next_key = self.next_key.max(key);
        match case {
            Some(case) => self.cases.insert(key, case),
            None => self.cases.remove(&key),
        };
    }

    pub fn index(&mut self, now: Millis) {
        for (key, case) in std::mem::take(&mut self.cases) {
            self.claim(name(&case.alarm_id), key);
            match case.ended {
                Some(ended) if case.timer() <= now => self.remember(key, &case, ended),
                _ => self.put(key, case),
            }
        }
        self.changed.clear();
        self.reroute(now);
    }

    pub fn configure(&mut self, settings: Arc<AlarmSettings>, now: Millis) {
        let Self { settings, plans, .. } = Self::new(settings);
        (self.settings, self.plans) = (settings, plans);
        for key in self.undelivered.clone() {
            let was_changed = self.changed.contains(&key);
            self.take(key).into_iter().for_each(|case| self.put(key, case));
            if !was_changed {
                self.changed.remove(&key);
            }
        }
        self.lanes.retain(|_, lane| !lane.is_empty());
        self.open.retain(|_, open| !open.is_empty());
        self.reroute(now);
    }

    /// Routes the alarms whose group is gone, and has those looked at whose plan is met or empty.
    fn reroute(&mut self, now: Millis) {
        for key in self.undelivered.clone() {
            let case = &self.cases[&key];
            let has_group =
                case.group.as_ref().is_some_and(|name| self.settings.group(name).is_some());
            let route = (!has_group).then(|| self.settings.route(&case.alarm));
            let route = route.filter(|(group, ..)| *group != case.group);
            if (route.is_some() || case.is_delivered(&self.plan(case)))
                && let Some(mut case) = self.take(key)
            {
                if let Some((group, priority, _)) = route {
                    (case.group, case.priority) = (group, priority.min(case.priority));
                }
                case.expires_at = now;
                self.put(key, case);
            }
        }
    }

    /// Drops the alarms whose TTL is over, and forgets the oldest of those that have ended.
    ///
    /// That goes by how far the input is read: a resend may have waited there since before its time.
    pub fn put_away(&mut self, read_through: Millis, effects: &mut Batch) {
        let mut gone = std::mem::take(&mut self.lapsed);
        let most = self.settings.max_alarms.get() as usize;
        for _ in 0..2 * AT_ONCE {
            let is_old =
                |(at, ..): &&(Millis, Key, Name)| *at <= read_through || self.ended.len() > most;
            let Some(&(_, key, name)) = self.ended.first().filter(is_old) else { break };
            self.ended.pop_first();
            if self.names.get(&name).is_some_and(|(last, _)| *last == key) {
                self.names.remove(&name);
            }
            if !self.recent.retains(key) {
                effects.store::<()>(&Stored::Alarm(key), None);
            }
            gone.push(key);
        }
        for key in self.recent.evicted.drain(..) {
            effects.store::<()>(&Stored::Alarm(key), None);
        }
        for key in gone {
            effects
                .rows
                .extend(self.take(key).map(|case| Row { name: case.row_name(), content: None }));
        }
    }
}
