//! Whether instances do as they were told, and saying so.

use serde::{Deserialize, Serialize};

use super::instance::Instance;
use super::service::Service;
use super::wording::counted;
use crate::domain::machine::{Effects, Output};
use crate::domain::progress::Progress;
use crate::domain::settings::FleetSettings;
use crate::domain::view::Obedience;
use crate::events::{Decision, Millis, QueueName};

const MAX_AWAITED: usize = 200;
const MAX_NAMED: usize = 100;

/// A decision that not every instance has applied yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Awaited {
    command: String,
    queue: Option<QueueName>,
    source: String,
    override_id: Option<String>,
    generation: u64,
    at: Millis,
    overdue: bool,
}

impl Awaited {
    pub fn of(decision: &Decision) -> Self {
        Self {
            command: decision.command.clone(),
            queue: decision.queue.clone(),
            source: decision.source.clone(),
            override_id: decision.override_id.clone(),
            generation: decision.generation.unwrap_or(0),
            at: decision.at,
            overdue: false,
        }
    }

    fn follow_up(&self, service: &Service, command: &str, reason: String, now: Millis) -> Decision {
        Decision {
            service: Some(service.name.clone()),
            queue: self.queue.clone(),
            command: command.into(),
            source: self.source.clone(),
            reason,
            generation: Some(self.generation),
            override_id: self.override_id.clone(),
            at: now,
            ..Decision::default()
        }
    }
}

impl Service {
    pub fn await_instances(&mut self, awaited: Awaited) {
        let all = &mut self.record.awaited;
        all.drain(..(all.len() + 1).saturating_sub(MAX_AWAITED));
        all.push(awaited);
    }

    /// Ends the wait for each override with an id that a new record undoes. That instances apply the
    /// new record says nothing of whether the old one ever held.
    pub fn supersede(
        &mut self,
        is_undone: impl Fn(&str, Option<&QueueName>) -> bool,
        now: Millis,
        effects: &mut Effects,
    ) {
        let is_over = |one: &mut Awaited| {
            one.override_id.is_some() && is_undone(&one.command, one.queue.as_ref())
        };
        for awaited in Vec::from_iter(self.record.awaited.extract_if(.., is_over)) {
            let reason = format!("{} undone before every instance had applied it", awaited.command);
            effects.decide(awaited.follow_up(self, "superseded", reason, now));
        }
    }

    /// Gives an override's id to the decisions that it has just caused, and to their confirmations.
    pub fn credit(&mut self, outputs: &mut [Output], id: &Option<String>) {
        for output in outputs {
            if let Output::Decision(decision) = output
                && decision.changed
            {
                let plain = Awaited::of(decision);
                decision.override_id.clone_from(id);
                self.record
                    .awaited
                    .iter_mut()
                    .filter(|one| **one == plain)
                    .for_each(|one| one.override_id.clone_from(id));
            }
        }
    }

    /// Whether it has applied `generation` or a later record, and its paused queues are at rest.
    fn has_applied(&self, instance: &Instance, generation: u64) -> bool {
        let Some(control) = &self.record.control else { return true };
        let applied = instance.beat.as_ref().and_then(|beat| beat.generation);
        let is_busy = instance
            .reports()
            .iter()
            .any(|queue| queue.paused == Some(false) && control.pauses(&queue.name));
        !is_busy
            && applied.is_some_and(|applied| (generation..=control.generation).contains(&applied))
    }

    /// `None` if there is nothing to obey, or no telling yet.
    pub fn obedience(&self, instance: &Instance, settings: &FleetSettings) -> Option<Obedience> {
        let control = self
            .record
            .control
            .as_ref()
            .filter(|_| instance.listens() && instance.beat.is_some())?;
        if self.has_applied(instance, control.generation) {
            return Some(Obedience::Applied);
        }
        let deadline =
            control.issued_at.max(instance.record.since) + settings.apply_within.millis();
        let is_late = instance.newest() > deadline
            || self.record.awaited.iter().any(|awaited| awaited.overdue);
        Some(if is_late { Obedience::Overdue } else { Obedience::Pending })
    }

    pub fn confirm(&mut self, now: Millis, effects: &mut Effects) {
        while let Some(awaited) = self.record.awaited.first() {
            let listening = || self.instances.values().filter(|instance| instance.listens());
            if listening().next().is_none()
                || !listening().all(|instance| self.has_applied(instance, awaited.generation))
            {
                return;
            }
            let all = counted(listening().count(), "instance");
            let reason = format!("{} applied by every live instance ({all})", awaited.command);
            effects.decide(awaited.follow_up(self, "applied", reason, now));
            self.record.awaited.remove(0);
            self.changed.record = true;
        }
    }

    pub fn flag_overdue(
        &mut self,
        progress: &Progress,
        settings: &FleetSettings,
        now: Millis,
        effects: &mut Effects,
    ) {
        let waited = progress.silence_until(progress.through().unwrap_or(0), settings.grace);
        for index in 0..self.record.awaited.len() {
            let awaited = &self.record.awaited[index];
            let is_late = |instance: &Instance| {
                instance.listens()
                    && waited(Some(awaited.at.max(instance.record.since)))
                        > settings.apply_within.millis()
                    && !self.has_applied(instance, awaited.generation)
            };
            if awaited.overdue || waited(Some(awaited.at)) <= settings.apply_within.millis() {
                continue;
            }
            let late: Vec<_> = self
                .instances
                .iter()
                .filter(|(_, instance)| is_late(instance))
                .map(|(id, _)| id)
                .collect();
            if !late.is_empty() {
                let reason = format!(
                    "{} not applied by {} within {}",
                    awaited.command,
                    counted(late.len(), "instance"),
                    settings.apply_within
                );
                let instances = late.into_iter().take(MAX_NAMED).cloned().collect();
                effects.decide(Decision {
                    instances,
                    ..awaited.follow_up(self, "overdue", reason, now)
                });
                self.record.awaited[index].overdue = true;
                self.changed.record = true;
            }
        }
    }
}
