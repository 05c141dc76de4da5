//! Decides when the start, the repeats and the end of each alert are sent, and which alerts share a
//! notification.
//!
//! Alerts with the same destination and cause wait until no further one has come for a few seconds.
//! Those whose start goes out together are an *incident*. Their ends wait in the same way.

use std::collections::BTreeMap;

use super::outgoing::{Outgoing, new_incident};
use crate::domain::delivery::{AlarmSettings, Alert, NotificationKind};
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::state_key::StateKey;
use crate::domain::fleet::tracked_alert::{AlertId, Destination, Source, TrackedAlert};
use crate::domain::rules::Wish;
use crate::events::{Millis, ReceiverName};

/// A single alert waits this long for a second one.
const LONE_WAIT: Millis = 3_000;
/// Several alerts wait this long for a further one, which covers the usual heartbeat interval.
const GROUP_WAIT: Millis = 5_000;
/// No alert waits longer than this, however many keep coming.
const MAX_WAIT: Millis = 15_000;
const REPEAT_INTERVAL: Millis = 60_000;
/// The alerts of one notification have about this many bytes at most.
const MAX_NOTIFICATION_BYTES: usize = 192 * 1024;
/// One rule has at most this many alerts at one destination. The others are sent as these end.
const MAX_ALERTS: usize = 5_000;

#[derive(Default)]
pub struct Notifier {
    alerts: BTreeMap<AlertId, TrackedAlert>,
    /// How many alerts each source has at each destination. An entry is counted when a new alert
    /// needs it, and lasts until the next call of `send_due`.
    counts: BTreeMap<(Destination, Source), usize>,
    /// The number of the interval in which the last repeats were sent. A node that takes over has
    /// none, so it repeats at once.
    repeated_in: Option<Millis>,
}

/// The alerts that wait to go out together.
struct Pending {
    ids: Vec<AlertId>,
    first_at: Millis,
    last_at: Millis,
    is_immediate: bool,
}

impl Pending {
    /// Just after Weir was down or behind, more alerts may be about to come, so the wait begins
    /// again at `continuous_since`.
    fn is_due(&self, continuous_since: Millis, now: Millis) -> bool {
        let wait = if self.ids.len() == 1 { LONE_WAIT } else { GROUP_WAIT };
        self.is_immediate
            || now - self.last_at.max(continuous_since) >= wait
            || now - self.first_at >= MAX_WAIT
    }
}

impl Notifier {
    pub fn restore(alerts: BTreeMap<AlertId, TrackedAlert>) -> Self {
        Self { alerts, ..Self::default() }
    }

    /// Notes that an alert fires. `describe` is called only for a new one, and returns `None` to
    /// hold it back.
    pub(super) fn list(
        &mut self,
        id: AlertId,
        wish: Option<&Wish>,
        describe: impl FnOnce() -> Option<TrackedAlert>,
        effects: &mut Vec<Effect>,
    ) {
        if let Some(tracked) = self.alerts.get_mut(&id) {
            tracked.is_listed |= tracked.wish.as_ref() == wish;
            return;
        }
        let count = self.counts.entry((id.to.clone(), id.source.clone())).or_insert_with(|| {
            let first = AlertId { subject: Default::default(), ..id.clone() };
            let from_first = self.alerts.range(first..).map(|(other, _)| other);
            from_first.take_while(|other| other.to == id.to && other.source == id.source).count()
        });
        if *count < MAX_ALERTS
            && let Some(tracked) = describe()
        {
            *count += 1;
            let tracked = TrackedAlert { wish: wish.cloned(), is_listed: true, ..tracked };
            effects.push(store(&id, Some(&tracked)));
            self.alerts.insert(id, tracked);
        }
    }

    /// Ends each alert that has not been listed since the last call. One that is listed again before
    /// its end was sent goes on firing.
    pub(super) fn end_unlisted(
        &mut self,
        reason: impl Fn(&AlertId, &TrackedAlert) -> String,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        for (id, tracked) in &mut self.alerts {
            let is_listed = std::mem::take(&mut tracked.is_listed);
            if is_listed == tracked.end.is_some() {
                tracked.end = (!is_listed).then(|| (now, reason(id, tracked)));
                effects.push(store(id, Some(tracked)));
            }
        }
    }

    /// Sends the notifications that are due. `continuous_since` is when Weir last came back from
    /// being down or behind.
    pub(super) fn send_due(
        &mut self,
        settings: &AlarmSettings,
        continuous_since: Millis,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        self.counts.clear();
        if self.repeated_in.replace(now / REPEAT_INTERVAL) != Some(now / REPEAT_INTERVAL) {
            self.send_repeats(settings, now, effects);
        }
        // An alert that ends before its start was sent has both sent, one after the other.
        let end_time = |it: &TrackedAlert| Some(it.end.as_ref().filter(|_| it.is_start_sent())?.0);
        for ids in self.due(end_time, continuous_since, now) {
            self.send_ends(ids, now, effects);
        }
        let start_time = |it: &TrackedAlert| (!it.is_start_sent()).then_some(it.noticed_at);
        for ids in self.due(start_time, continuous_since, now) {
            for part in split(ids, |id| self.alerts[id].alert.bytes()) {
                self.send_start(&part, settings, now, effects);
            }
        }
    }

    /// Returns the alerts that have waited long enough, by destination and cause. `waits_since`
    /// gives the time since which an alert waits, if it does.
    fn due(
        &self,
        waits_since: impl Fn(&TrackedAlert) -> Option<Millis>,
        continuous_since: Millis,
        now: Millis,
    ) -> Vec<Vec<AlertId>> {
        let mut all = BTreeMap::new();
        for (id, tracked) in &self.alerts {
            let Some(at) = waits_since(tracked) else { continue };
            let pending = all.entry((&id.to, tracked.cause(&id.to))).or_insert(Pending {
                ids: Vec::new(),
                first_at: at,
                last_at: at,
                is_immediate: tracked.is_immediate,
            });
            pending.ids.push(id.clone());
            (pending.first_at, pending.last_at) =
                (pending.first_at.min(at), pending.last_at.max(at));
        }
        all.into_values().filter(|it| it.is_due(continuous_since, now)).map(|it| it.ids).collect()
    }

    fn send_start(
        &mut self,
        ids: &[AlertId],
        settings: &AlarmSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let incident = new_incident(&ids[0], now);
        let receivers = match &ids[0].to {
            Destination::Receiver(name) => vec![name.clone()],
            Destination::Group(name) => settings.receivers_of_ends(name),
        };
        for id in ids {
            let Some(tracked) = self.alerts.get_mut(id) else { continue };
            (tracked.alert.incident, tracked.receivers) = (incident.clone(), receivers.clone());
            effects.push(store(id, Some(tracked)));
        }
        let alerts = ids.iter().map(|id| self.alerts[id].alert.clone()).collect();
        effects.push(Outgoing { id: &ids[0], first: &self.alerts[&ids[0]], alerts, now }.start());
    }

    /// Sends one end for each incident that these alerts belong to.
    fn send_ends(&mut self, ids: Vec<AlertId>, now: Millis, effects: &mut Vec<Effect>) {
        let mut incidents = BTreeMap::<_, Vec<_>>::new();
        for (id, tracked) in ids.iter().filter_map(|id| self.alerts.remove_entry(id)) {
            effects.push(store(&id, None));
            incidents.entry(tracked.alert.incident.clone()).or_default().push((id, tracked));
        }
        for (incident, ended) in incidents {
            let remaining = self.alerts.values().filter(|it| it.alert.incident == incident).count();
            let with_end = |(_, tracked): &(AlertId, TrackedAlert)| {
                let (at, note) = tracked.end.clone().unwrap_or_default();
                Alert { ended_at: Some(at), note, ..tracked.alert.clone() }
            };
            let (id, first) = &ended[0];
            let outgoing =
                Outgoing { id, first, alerts: ended.iter().map(with_end).collect(), now };
            let kind = NotificationKind::End { remaining };
            effects.extend(first.receivers.iter().map(|name| outgoing.to_receiver(name, kind)));
        }
    }

    /// Sends all alerts that still fire again, to the receivers that would otherwise resolve them.
    fn send_repeats(&self, settings: &AlarmSettings, now: Millis, effects: &mut Vec<Effect>) {
        let kind = NotificationKind::Repeat;
        let needs_repeats =
            |name: &&ReceiverName| settings.receiver(name).is_some_and(|it| it.format.takes(kind));
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (id, tracked) in self.alerts.iter().filter(|(_, tracked)| tracked.end.is_none()) {
            for receiver in tracked.receivers.iter().filter(needs_repeats) {
                all.entry((receiver, &id.to, tracked.cause(&id.to)))
                    .or_default()
                    .push((id, tracked));
            }
        }
        for ((receiver, ..), firing) in all {
            for part in split(firing, |(_, tracked)| tracked.alert.bytes()) {
                let (id, first) = part[0];
                let alerts = part.iter().map(|(_, tracked)| tracked.alert.clone()).collect();
                effects.push(Outgoing { id, first, alerts, now }.to_receiver(receiver, kind));
            }
        }
    }
}

/// Splits alerts into parts that each fit into one notification. No part is empty.
fn split<T>(alerts: Vec<T>, bytes_of: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let (mut parts, mut room) = (Vec::<Vec<T>>::new(), 0);
    for alert in alerts {
        let bytes = bytes_of(&alert);
        match parts.last_mut().filter(|_| bytes <= room) {
            Some(part) => part.push(alert),
            None => {
                parts.push(vec![alert]);
                room = MAX_NOTIFICATION_BYTES;
            }
        }
        room = room.saturating_sub(bytes);
    }
    parts
}

fn store(id: &AlertId, tracked: Option<&TrackedAlert>) -> Effect {
    StateKey::Alert(Box::new(id.clone())).store(tracked)
}
