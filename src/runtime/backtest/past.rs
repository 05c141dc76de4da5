//! The fleet before the warm-up: who is there, what is ordered, and which configuration is in force.
//!
//! None of that rests on lag, probes or rules, which are most of the journal and most of the work.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::replay::{Stored, configure, restore};
use crate::api::fleet::OverrideView;
use crate::domain::journal::{Entry, Event, Unreadable, decode, encode};
use crate::domain::settings::Settings;
use crate::events::Millis;
use crate::runtime::batch::{Batch, ShardLogic};
use crate::runtime::drivers::fleet::FleetDriver;

/// Progress is thinned out to this, which still leaves no gap that would count as a break.
const PROGRESS_EVERY: Millis = 2_000;
/// Settling builds every view, and nobody looks at these.
const SETTLE_EVERY: Millis = 60_000;

#[derive(Default)]
pub struct Past {
    fleet: FleetDriver,
    settings: Settings,
    stored: Stored,
    effects: Batch,
    progress: Millis,
    settled_at: Millis,
}

impl Past {
    /// For a journal whose start is gone, or is not read. What today's `state` holds from before
    /// `start` stands in for it; `settings` were in force then.
    pub fn before(start: Millis, settings: Settings, state: Stored) -> Result<Self, Unreadable> {
        let (mut stored, mut orders) = (Stored::new(), Vec::new());
        let mut running = BTreeSet::new();
        // Instances sort before their services.
        for (key, record) in state {
            let (name, data): (Value, Value) = (serde_json::from_str(&key)?, decode(&record)?);
            if name == "orders" {
                orders.extend(Vec::<OverrideView>::deserialize(&data)?);
            } else if let Some(service) = name["instance"][0].as_str() {
                if data["registeredAt"].as_i64().is_some_and(|at| (1..start).contains(&at)) {
                    running.insert(service.to_owned());
                    stored.insert(key, record);
                }
            } else if let Some(service) = name["service"].as_str() {
                orders.extend(Vec::<OverrideView>::deserialize(&data["orders"])?);
                let keeps_status = running.contains(service) || data["status"] == "unknown";
                let status = if keeps_status { &data["status"] } else { &json!("idle") };
                let (queues, dependencies) = (&data["queues"], &data["dependencies"]);
                let described =
                    json!({"status": status, "queues": queues, "dependencies": dependencies});
                stored.insert(key, encode(&described));
            }
        }
        let mut past = Self { fleet: restore(&stored, &[], start)?, stored, ..Self::default() };
        let standing = orders.into_iter().filter(|order| order.at < start);
        let standing =
            standing.map(|one| Entry::observed(one.at, Event::Override(Box::new(one.request))));
        past.follow([configure(settings, start)].into_iter().chain(standing), start);
        Ok(past)
    }

    /// Whether a record is an observation, which is journaled alone. It saves parsing them.
    pub(super) fn ignores(record: &[u8]) -> bool {
        let head = String::from_utf8_lossy(&record[..record.len().min(64)]);
        let event = head.split_once(r#""event":{""#).map_or("", |(_, event)| event);
        ["lag\"", "probe\"", "metricReading\"", "letterReading\"", "alarmReading\""]
            .iter()
            .any(|kind| event.starts_with(kind))
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Says whether the configuration has changed.
    pub(super) fn follow(&mut self, entries: impl IntoIterator<Item = Entry>, now: Millis) -> bool {
        let mut is_reconfigured = false;
        for mut entry in entries {
            match &mut entry.event {
                Event::Watermark if entry.at - self.progress < PROGRESS_EVERY => continue,
                Event::Watermark => self.progress = entry.at,
                Event::Configure(settings) => {
                    (self.settings, is_reconfigured) = ((**settings).clone(), true);
                    settings.rules.clear();
                    settings.autoscalers.clear();
                }
                _ => {}
            }
            if now - self.settled_at >= SETTLE_EVERY
                || self.fleet.next_timer().is_some_and(|due| due <= now)
            {
                self.settle(now);
            }
            self.fleet.apply(entry, now, &mut self.effects);
            self.effects.outputs.clear();
        }
        is_reconfigured
    }

    fn settle(&mut self, now: Millis) {
        self.settled_at = now;
        self.fleet.settle(now, &mut self.effects);
        for (key, record) in std::mem::take(&mut self.effects).stored {
            match record {
                Some(record) => self.stored.insert(key, record),
                None => self.stored.remove(&key),
            };
        }
    }

    /// What a new owner would restore.
    pub(super) fn hand_over(&mut self, now: Millis) -> Stored {
        self.settle(now);
        self.fleet = FleetDriver::default();
        std::mem::take(&mut self.stored)
    }
}
