//! A service's availability, missed beats and flaps over the last minutes. Soft state.

use std::collections::{BTreeMap, VecDeque};

use super::effect::Effect;
use super::service::Service;
use crate::domain::metrics::ROLLING_WINDOWS;
use crate::domain::settings::FleetSettings;
use crate::events::{Health, HealthKind, HealthWindow, Millis, ServiceStatus};

const SLICE: Millis = 5_000;
const SLICES_PER_MINUTE: i64 = 60_000 / SLICE;

#[derive(Debug, Default)]
pub struct History {
    slices: VecDeque<Slice>,
    /// The period in which windows were last published.
    published: Option<i64>,
    /// When a restore lost the slices before these.
    pub lost_at: Option<Millis>,
}

#[derive(Debug, Default)]
struct Slice {
    number: i64,
    observed_ms: u32,
    available_ms: u32,
    missed: u32,
    flaps: u32,
}

impl History {
    /// A time that runs backwards goes to the newest slice.
    fn slice(&mut self, at: Millis) -> &mut Slice {
        let number = at / SLICE;
        if self.slices.back().is_none_or(|last| last.number < number) {
            self.slices.retain(|slice| slice.number > number - 15 * SLICES_PER_MINUTE);
            self.slices.push_back(Slice { number, ..Slice::default() });
        }
        self.slices.back_mut().expect("a slice was there or has been added")
    }

    pub fn flap(&mut self, at: Millis) {
        self.slice(at).flaps += 1;
    }

    pub fn miss(&mut self, beats: u32, at: Millis) {
        if beats > 0 {
            self.slice(at).missed += beats;
        }
    }

    /// Whether the window lies wholly after the last restore.
    pub fn covers(&self, minutes: u32, now: Millis) -> bool {
        self.lost_at.is_none_or(|at| now - at >= i64::from(minutes) * 60_000)
    }

    pub fn window(&self, minutes: u32, now: Millis) -> HealthWindow {
        let after = now / SLICE - i64::from(minutes) * SLICES_PER_MINUTE;
        let sum = |field: fn(&Slice) -> u32| {
            self.slices.iter().filter(|s| s.number > after).map(field).sum::<u32>()
        };
        let observed_ms = sum(|slice| slice.observed_ms);
        HealthWindow {
            availability: (observed_ms > 0)
                .then(|| f64::from(sum(|slice| slice.available_ms)) / f64::from(observed_ms)),
            missed_beats: sum(|slice| slice.missed),
            flaps: sum(|slice| slice.flaps),
            observed_ms,
        }
    }

    pub fn windows(&self, now: Millis) -> BTreeMap<String, HealthWindow> {
        ROLLING_WINDOWS
            .iter()
            .map(|(name, minutes)| ((*name).to_owned(), self.window(*minutes, now)))
            .collect()
    }
}

impl Service {
    /// Books `watched` milliseconds at the present status, and publishes the windows when due.
    pub fn record_health(
        &mut self,
        watched: Millis,
        settings: &FleetSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let status = self.record.status;
        if !matches!(status, ServiceStatus::Unknown | ServiceStatus::Idle) {
            let slice = self.history.slice(now);
            slice.observed_ms += watched as u32;
            slice.available_ms += if self.tally.ready > 0 { watched as u32 } else { 0 };
        }
        let period = now / settings.windows_every.millis().max(1);
        if self.history.published.replace(period).is_some_and(|last| last != period)
            && self.is_known()
        {
            let health =
                self.transition(HealthKind::Window, status, status, "periodic".into(), now);
            effects.push(Effect::PublishHealth(Health {
                windows: self.history.windows(now),
                ..health
            }));
        }
    }
}
