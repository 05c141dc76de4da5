//! A second machine, restored beside an owner that never stopped and given the same turns.

use std::collections::BTreeMap;

use super::owner::{Owner, Role, Stored, Turn};
use super::scene::Scene;
use crate::domain::delivery::Work;
use crate::domain::settings::Settings;
use crate::events::{HealthKind, Millis};
use crate::runtime::batch::{Batch, Output};

pub struct Twin {
    role: Role,
    machine: Owner,
    warm_at: Millis,
}

impl Twin {
    pub fn restore(stored: &Stored, settings: &Settings, scene: &Scene) -> Self {
        let warming = match stored.role {
            // Three missed beats, which is also longer than a beat and the `hold` of the rule.
            Role::Fleet => 7_000,
            // An answer from the fleet, and the ramp after it.
            Role::Letters => 4_000,
            // The reports of the attempts that are open.
            Role::Alarms => 1_200,
            Role::Windows => 0,
        };
        let machine = Owner::restore(stored, settings, 0, scene);
        Self { role: stored.role, machine, warm_at: scene.now + warming }
    }

    /// False if the owner has acted on soft state that the twin could not have yet. It must then be
    /// restored anew.
    pub fn follows(&mut self, turn: &Turn, unbroken: &Batch, scene: &mut Scene) -> bool {
        let own = self.machine.take(turn, &scene.kafka);
        if scene.now < self.warm_at {
            return unbroken.stored.is_empty();
        }
        let decided = decisions(unbroken);
        assert_eq!(decisions(&own), decided, "the restored {:?} decides otherwise", self.role);
        if !unbroken.outputs.is_empty() {
            scene.count(format_args!("twin of {:?}", self.role));
        }
        true
    }
}

/// All that is published, stored or called. Health windows are soft state for up to 15 minutes.
fn decisions(effects: &Batch) -> Vec<String> {
    let is_soft =
        |output: &Output| matches!(output, Output::Health(it) if it.kind == HealthKind::Window);
    let outputs = effects.outputs.iter().filter(|it| !is_soft(it)).map(|it| format!("{it:?}"));
    let stored: BTreeMap<_, _> = effects.stored.iter().map(|(key, value)| (key, value)).collect();
    let stored = stored
        .into_iter()
        .map(|(key, value)| format!("{key}: {:?}", value.as_deref().map(durable)));
    let calls = effects.work.iter().flat_map(|work| match work {
        Work::Letter(job) => vec![format!("{job:?}")],
        Work::Alarm(it) => it.queued.iter().map(|attempt| format!("{} {attempt}", it.id)).collect(),
    });
    let mut all: Vec<_> = outputs.chain(stored).chain(calls).collect();
    all.sort();
    all
}

/// A stored value without the time of a registration: one that changes nothing is not stored, so
/// only the unbroken owner knows of it.
fn durable(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(value);
    let (before, after) = text.split_once(r#""registeredAt":"#).unwrap_or((&text, ""));
    [before, after.trim_start_matches(|c: char| c.is_ascii_digit())].concat()
}
