//! Works out the state from which a backtest starts: the instances, overrides and configuration
//! that existed before it begins to run rules. It replays the early part of the *journal*, the
//! topic of recorded inputs, through a *fleet*, the state machine that decides for all services.
//!
//! None of that state depends on lag, probes or rules, which are most of the journal and most of
//! the work. This part of the journal is therefore replayed without them.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::replay::{Replay, StateRecords, configure_entry};
use crate::api::fleet::OverrideView;
use crate::domain::journal::{Entry, Event};
use crate::domain::machine::{decode, encode};
use crate::domain::settings::Settings;
use crate::events::Millis;

/// Ticks and watermarks are entries that only mark the passing of time. One that follows the last
/// by less than this is skipped. That leaves enough for the fleet not to conclude that Weir was
/// down.
const TICK_INTERVAL: Millis = 2_000;
/// Each commit builds the API's view of every service, which nobody reads here, so commits are
/// rare.
const COMMIT_INTERVAL: Millis = 60_000;

pub struct Prehistory {
    fleet: Replay,
    settings: Settings,
    last_tick: Millis,
    committed_at: Millis,
}

impl Prehistory {
    /// Starts with an empty fleet, for a journal that is read from its first record.
    pub fn empty() -> Result<Self> {
        Self::restore(StateRecords::new(), 0)
    }

    /// Starts at the time `start`, for a journal whose earlier records are gone or are not read.
    /// The instances and overrides in today's `state` that are older than `start` stand in for
    /// those records. `settings` is the configuration that was in force then.
    pub fn from_state(start: Millis, settings: Settings, state: StateRecords) -> Result<Self> {
        let (mut kept, mut overrides) = (StateRecords::new(), Vec::new());
        let mut running = BTreeSet::new();
        // The keys of instances sort before those of services.
        for (key, record) in state {
            let (name, data): (Value, Value) = (serde_json::from_str(&key)?, decode(&record)?);
            // Overrides are stored as `orders`: under that key if they apply to all services, and
            // otherwise in that field of their service.
            if name == "orders" {
                overrides.extend(Vec::<OverrideView>::deserialize(&data)?);
            } else if let Some(service) = name["instance"][0].as_str() {
                // The time is 0 for an instance that has never registered.
                if data["registeredAt"].as_i64().is_some_and(|at| (1..start).contains(&at)) {
                    running.insert(service.to_owned());
                    kept.insert(key, record);
                }
            } else if let Some(service) = name["service"].as_str() {
                overrides.extend(Vec::<OverrideView>::deserialize(&data["orders"])?);
                // Today's status would not fit a service that is left without instances. `unknown`
                // stays, since it marks a service that no instance has named.
                let keeps_status = running.contains(service) || data["status"] == "unknown";
                let status = if keeps_status { &data["status"] } else { &json!("idle") };
                let (queues, dependencies) = (&data["queues"], &data["dependencies"]);
                let labels = data.get("labels").cloned().unwrap_or_else(|| json!({}));
                let description = json!({
                    "status": status, "queues": queues, "dependencies": dependencies, "labels": labels,
                });
                kept.insert(key, encode(&description));
            }
        }
        let mut prehistory = Self::restore(kept, start)?;
        let earlier = overrides.into_iter().filter(|one| one.at < start);
        let earlier =
            earlier.map(|one| Entry::observed(one.at, Event::Override(Box::new(one.request))));
        prehistory.apply([configure_entry(settings, start)].into_iter().chain(earlier), start)?;
        Ok(prehistory)
    }

    fn restore(state: StateRecords, now: Millis) -> Result<Self> {
        let fleet = Replay::restore(state, &[], now)?;
        Ok(Self { fleet, settings: Settings::default(), last_tick: 0, committed_at: 0 })
    }

    /// Returns whether a record holds an observation, such as a lag sample. Each observation is
    /// journaled in a record of its own, so the first bytes tell, and the rest need not be parsed.
    pub(super) fn ignores(record: &[u8]) -> bool {
        let head = String::from_utf8_lossy(&record[..record.len().min(64)]);
        let event = head.split_once(r#""event":{""#).map_or("", |(_, event)| event);
        ["lag\"", "probe\"", "metricReading\"", "letterReading\"", "alarmReading\""]
            .iter()
            .any(|kind| event.starts_with(kind))
    }

    /// Returns the last configuration that was recorded.
    pub(super) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(super) fn apply(
        &mut self,
        entries: impl IntoIterator<Item = Entry>,
        now: Millis,
    ) -> Result<()> {
        for mut entry in entries {
            match &mut entry.event {
                Event::Tick | Event::Watermark if entry.at - self.last_tick < TICK_INTERVAL => {
                    continue;
                }
                Event::Tick | Event::Watermark => self.last_tick = entry.at,
                Event::Configure(settings) => {
                    self.settings = Settings::clone(settings);
                    settings.rules.clear();
                    settings.schedules.clear();
                    settings.autoscalers.clear();
                }
                _ => {}
            }
            if now - self.committed_at >= COMMIT_INTERVAL
                || self.fleet.next_timer().is_some_and(|due| due <= now)
            {
                self.fleet.commit(now)?;
                self.committed_at = now;
            }
            self.fleet.apply(vec![entry], now)?;
        }
        Ok(())
    }

    /// Returns the fleet's state records as they are at `now`.
    pub(super) fn committed_state(&mut self, now: Millis) -> Result<StateRecords> {
        self.fleet.commit(now)?;
        Ok(self.fleet.state().clone())
    }
}
