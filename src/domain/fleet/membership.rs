//! Who is there: registrations, heartbeats, silence, and the services that the config file lists.
//!
//! Inputs may reach the journal out of order, so their append time decides which is newer.

use super::instance::{Condition, Details, Instance};
use super::progress::Progress;
use super::service::{Queue, Service};
use super::{Fleet, MAX_INSTANCES, MAX_INSTANCES_PER_SERVICE};
use crate::domain::machine::Effects;
use crate::domain::settings::{FleetSettings, KnownService};
use crate::events::{
    Decision, DependencyName, Heartbeat, InstanceId, InstanceStatus, Invalid, Millis, QueueName,
    QueueSpec, Registration, ServiceName, limits,
};

const MISSED_BEATS: Millis = 3;

impl Fleet {
    /// The service, once the limits are known to leave room for this instance and these queues.
    fn make_room<'a>(
        &mut self,
        service: &ServiceName,
        id: &InstanceId,
        queues: impl Iterator<Item = &'a QueueName>,
    ) -> Result<&mut Service, Invalid> {
        let known = self.services.get(service);
        if let Some(known) = known {
            known.has_room_for(queues)?;
        }
        let is_new = !known.is_some_and(|service| service.instances.contains_key(id));
        if is_new {
            limits::at_most("instances", self.instance_count + 1, MAX_INSTANCES)?;
            let peers = known.map_or(0, |service| service.instances.len());
            limits::at_most("instances of one service", peers + 1, MAX_INSTANCES_PER_SERVICE)?;
            self.admit(service)?;
            self.instance_count += 1;
        }
        self.admit(service)
    }

    pub(super) fn register(
        &mut self,
        new: &Registration,
        at: Millis,
        effects: &mut Effects,
    ) -> Result<(), Invalid> {
        let service = self.make_room(
            &new.service,
            &new.instance,
            new.queues.iter().map(|queue| &queue.name),
        )?;
        let known = service.instances.get(&new.instance);
        let condition = known.map(|instance| instance.record.condition).unwrap_or_default();
        let is_newest = known.is_none_or(|instance| at > instance.newest());
        let has_returned = !condition.speaks
            || condition.silent
            || condition.status == Some(InstanceStatus::Stopping);
        if is_newest && has_returned {
            let starting = Condition {
                status: Some(InstanceStatus::Starting),
                speaks: true,
                ..Condition::default()
            };
            service.set_condition(&new.instance, Some(starting), "registered", at, effects);
            service.instance(&new.instance).beat = None;
            service.instance(&new.instance).last_seen = Some(at);
        }
        if at >= service.instance(&new.instance).record.registered_at {
            service.describe(new.description.as_ref(), &new.dependencies, &new.queues);
            if service.set_details(&new.instance, Details::of(new)) {
                service.instance(&new.instance).record.registered_at = at;
            }
        }
        Ok(())
    }

    pub(super) fn beat(
        &mut self,
        beat: Heartbeat,
        at: Millis,
        effects: &mut Effects,
    ) -> Result<(), Box<(Invalid, Heartbeat)>> {
        let (progress, grace) = (self.progress, self.settings.fleet.grace);
        match self.make_room(
            &beat.service,
            &beat.instance,
            beat.queues.iter().map(|queue| &queue.name),
        ) {
            Ok(service) => {
                if service
                    .instances
                    .get(&beat.instance)
                    .is_none_or(|instance| at >= instance.newest())
                {
                    service.count_missed(&beat.instance, progress.silence_until(at, grace), at);
                    service.hear(beat, at, effects);
                }
                Ok(())
            }
            Err(error) => Err(Box::new((error, beat))),
        }
    }

    pub(super) fn adopt_known_services(&mut self, now: Millis, effects: &mut Effects) {
        let settings = self.settings.clone();
        for service in self.services.values_mut().filter(|service| service.record.listed) {
            let before = service.instances.len();
            service.unlist(
                settings.services.iter().find(|known| known.name == service.name),
                now,
                effects,
            );
            self.instance_count -= before - service.instances.len();
            self.changed.services.insert(service.name.clone());
        }
        for known in &settings.services {
            if let Err(error) = self.adopt(known, now, effects) {
                effects.decide(Decision {
                    service: Some(known.name.clone()),
                    command: "alert".into(),
                    source: super::desired::DEFAULT.into(),
                    reason: format!("its entry in the config file could not be taken: {error}"),
                    at: now,
                    ..Decision::default()
                });
            }
        }
    }

    fn adopt(
        &mut self,
        known: &KnownService,
        now: Millis,
        effects: &mut Effects,
    ) -> Result<(), Invalid> {
        let service = self.admit(&known.name)?;
        service.has_room_for(known.queues.iter().map(|queue| &queue.name))?;
        service.describe(known.description.as_ref(), &known.dependencies, &known.queue_specs());
        service.record.listed = true;
        service.changed.record = true;
        for instance in &known.instances {
            let service = self.make_room(&known.name, &instance.name, std::iter::empty())?;
            if !service.instances.contains_key(&instance.name) {
                service.set_condition(
                    &instance.name,
                    Some(Condition::default()),
                    "listed in the config file",
                    now,
                    effects,
                );
            }
            service.set_details(&instance.name, Details::of(&known.registration(instance)));
            service.instance(&instance.name).record.listed = true;
            service.changed.instances.insert(instance.name.clone());
        }
        Ok(())
    }
}

impl Service {
    fn instance(&mut self, id: &InstanceId) -> &mut Instance {
        self.instances.get_mut(id).expect("the caller has just found or created the instance")
    }

    fn has_room_for<'a>(&self, queues: impl Iterator<Item = &'a QueueName>) -> Result<(), Invalid> {
        let new = queues.filter(|name| !self.record.queues.contains_key(*name)).count();
        limits::at_most(
            "queues of one service (forget those that are gone)",
            self.record.queues.len() + new,
            limits::QUEUES,
        )
    }

    /// What a registration leaves out stays as it was.
    fn describe(
        &mut self,
        description: Option<&String>,
        dependencies: &[DependencyName],
        queues: &[QueueSpec],
    ) {
        let record = &mut self.record;
        if description.is_some() && description != record.description.as_ref() {
            record.description = description.cloned();
            self.changed.record = true;
        }
        if !dependencies.is_empty() && dependencies != record.dependencies {
            record.dependencies = dependencies.to_vec();
            self.changed.record = true;
        }
        for spec in queues {
            let queue = Queue { group: spec.group.clone(), topics: spec.topics.clone() };
            let known = record.queues.get(&spec.name);
            if known.is_none_or(|known| queue.group.is_some() && *known != queue) {
                record.queues.insert(spec.name.clone(), queue);
                self.changed.record = true;
                self.changed.targets = true;
            }
        }
    }

    /// Says whether they differ from those before.
    fn set_details(&mut self, id: &InstanceId, mut details: Details) -> bool {
        let instance = self.instance(id);
        let old = &mut instance.record.details;
        details.interval_ms = details.interval_ms.or(old.interval_ms);
        if details.queues.is_empty() {
            details.queues.clone_from(&old.queues);
        }
        if *old == details {
            return false;
        }
        let is_probed = old.is_probed() || details.is_probed();
        if details.health_url != old.health_url || details.url != old.url {
            instance.probes = None;
        }
        *old = details;
        self.changed.targets |= is_probed;
        self.changed.instances.insert(id.clone());
        true
    }

    fn hear(&mut self, beat: Heartbeat, at: Millis, effects: &mut Effects) {
        let id = beat.instance.clone();
        let before = self.instances.get(&id).map(|instance| &instance.record);
        let condition = Condition {
            status: Some(beat.status),
            says_ready: beat.ready.unwrap_or(true),
            probe_fails: before.is_some_and(|record| {
                record.condition.probe_fails && record.details.health_url.is_some()
            }),
            speaks: true,
            silent: false,
        };
        let reason = match (before.map(|record| record.condition), beat.status) {
            (None, _) => "first heartbeat",
            (_, InstanceStatus::Stopping) => "leaving gracefully",
            (_, InstanceStatus::Down) => "it reports that it is down",
            (Some(Condition { silent: true, .. }), _) => "it beats again",
            _ if !condition.says_ready => "it reports that it is not ready",
            _ => "heartbeat",
        };
        self.set_condition(&id, Some(condition), reason, at, effects);

        let details = &self.instance(&id).record.details;
        let is_new = |report: &&crate::events::QueueReport| !details.queues.contains(&report.name);
        let new: Vec<_> = beat
            .queues
            .iter()
            .filter(is_new)
            .map(|report| QueueSpec::new(report.name.clone()))
            .collect();
        if !new.is_empty()
            || beat.heartbeat_interval_ms.is_some_and(|ms| Some(ms) != details.interval_ms)
        {
            let mut details =
                Details { interval_ms: beat.heartbeat_interval_ms, ..details.clone() };
            details.queues.extend(new.iter().map(|queue| queue.name.clone()));
            self.describe(None, &[], &new);
            self.set_details(&id, details);
        }
        let instance = self.instance(&id);
        instance.last_seen = Some(at);
        instance.missed = 0;
        instance.beat = Some(beat);
    }

    /// Counts the beats that a silence has cost so far, each once.
    fn count_missed(
        &mut self,
        id: &InstanceId,
        silence: impl Fn(Option<Millis>) -> Millis,
        at: Millis,
    ) {
        if let Some(instance) = self.instances.get_mut(id).filter(|instance| instance.listens()) {
            self.history.miss(newly_missed(instance, silence(instance.last_seen)), at);
        }
    }

    pub fn judge_silence(
        &mut self,
        progress: &Progress,
        settings: &FleetSettings,
        effects: &mut Effects,
    ) {
        let Some(through) = progress.through() else { return };
        let silence = progress.silence_until(through, settings.grace);
        let mut verdicts = Vec::new();
        for (id, instance) in
            self.instances.iter_mut().filter(|(_, instance)| instance.record.condition.speaks)
        {
            let (condition, silence) = (instance.record.condition, silence(instance.last_seen));
            if condition.is_live() {
                self.history.miss(newly_missed(instance, silence), through);
            }
            // The margin keeps a third beat that is merely a little late from counting as missed.
            if silence <= instance.interval() * MISSED_BEATS + instance.interval() / 10 {
                continue;
            }
            // A listed instance stays, and its probe speaks for it again.
            let gone = instance.record.listed.then(Condition::default);
            let down = Condition { status: Some(InstanceStatus::Down), silent: true, ..condition };
            verdicts.push(match condition.status {
                Some(InstanceStatus::Stopping) => (id.clone(), gone, "left gracefully"),
                _ if !condition.silent => (id.clone(), Some(down), "3 heartbeats missed"),
                _ if through - instance.newest() >= settings.expire_after.millis() => {
                    (id.clone(), gone, "silent for too long")
                }
                _ => continue,
            });
        }
        for (id, condition, reason) in verdicts {
            self.set_condition(&id, condition, reason, through, effects);
        }
    }

    /// Drops what the config file no longer lists. An instance that beats stays while it does.
    fn unlist(&mut self, known: Option<&KnownService>, now: Millis, effects: &mut Effects) {
        self.record.listed = known.is_some();
        self.changed.record = true;
        let is_listed = |id: &InstanceId| {
            known.is_some_and(|known| known.instances.iter().any(|i| i.name == *id))
        };
        let dropped =
            self.instances.iter().filter(|(id, instance)| instance.record.listed && !is_listed(id));
        for id in dropped.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.changed.instances.insert(id.clone());
            let record = &mut self.instance(&id).record;
            record.listed = false;
            if !record.condition.speaks {
                self.set_condition(&id, None, "no longer in the config file", now, effects);
            }
        }
    }
}

/// A beat counts as missed half an interval after it was due, or with the third when it is overdue.
fn newly_missed(instance: &mut Instance, silence: Millis) -> u32 {
    let interval = instance.interval();
    let missed = if silence > interval * MISSED_BEATS {
        MISSED_BEATS
    } else {
        (silence - interval / 2).max(0) / interval
    };
    let counted = instance.missed;
    instance.missed = counted.max(missed as u32);
    instance.missed - counted
}
