//! Who is there: registrations, heartbeats and silence.
//!
//! Inputs may reach the journal out of order, so their append time decides which is newer.

use super::effect::Effect;
use super::instance::{Condition, Details, Instance};
use super::service::{Queue, Service};
use super::{Fleet, MAX_INSTANCES, MAX_INSTANCES_PER_SERVICE};
use crate::domain::machine::to_json;
use crate::domain::settings::FleetSettings;
use crate::domain::watermark::Watermark;
use crate::events::{
    DependencyName, Heartbeat, InstanceId, InstanceStatus, Invalid, Millis, QueueName, QueueReport,
    QueueSpec, Registration, ServiceName, limits,
};

const MISSED_BEATS: Millis = 3;

impl Fleet {
    /// The service, once the limits are known to leave room for this instance and these queues.
    pub(crate) fn make_room<'a>(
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

    pub(crate) fn register(
        &mut self,
        new: &Registration,
        at: Millis,
        effects: &mut Vec<Effect>,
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
            service.instance(&new.instance).is_restored = false;
            service.instance(&new.instance).last_seen = Some(at);
        }
        if at >= service.instance(&new.instance).record.registered_at {
            service.describe(new.description.as_ref(), &new.dependencies, &new.queues);
            // Clients repeat their registration, so its time alone is not worth a write.
            let record = &mut service.instance(&new.instance).record;
            record.registered_at = at;
            let details = Details::of(new);
            let details = if record.trusted { details.at(&record.details) } else { details };
            service.set_details(&new.instance, details, at);
        }
        Ok(())
    }

    /// A refusal comes with the beat as JSON.
    pub(crate) fn beat(
        &mut self,
        beat: Heartbeat,
        at: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<(), (Invalid, Vec<u8>)> {
        let silence = self.progress.silence_until(at, self.settings.fleet.grace);
        let queues = beat.queues.iter().map(|queue| &queue.name);
        let service = self.make_room(&beat.service, &beat.instance, queues);
        let service = service.map_err(|error| (error, to_json(&beat)))?;
        match service.instances.get_mut(&beat.instance) {
            Some(instance) if at < instance.newest() => return Ok(()),
            Some(instance) if instance.listens() => {
                service.history.miss(newly_missed(instance, silence(instance.last_seen)), at);
            }
            _ => {}
        }
        service.hear(beat, at, effects);
        Ok(())
    }
}

impl Service {
    pub fn instance(&mut self, id: &InstanceId) -> &mut Instance {
        self.instances.get_mut(id).expect("the caller has just found or created the instance")
    }

    pub fn has_room_for<'a>(
        &self,
        queues: impl Iterator<Item = &'a QueueName>,
    ) -> Result<(), Invalid> {
        let new = queues.filter(|name| !self.record.queues.contains_key(*name)).count();
        limits::at_most(
            "queues of one service (forget those that are gone)",
            self.record.queues.len() + new,
            limits::QUEUES,
        )
    }

    /// What a registration leaves out stays as it was.
    pub fn describe(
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
                self.changed.queues |= record.queues.insert(spec.name.clone(), queue).is_none();
                self.changed.record = true;
                self.changed.targets = true;
            }
        }
    }

    /// An interval or queues that are left out stay as they were.
    pub fn set_details(&mut self, id: &InstanceId, mut details: Details, at: Millis) {
        let instance = self.instance(id);
        let old = &mut instance.record.details;
        details.interval_ms = details.interval_ms.or(old.interval_ms);
        if details.queues.is_empty() {
            details.queues.clone_from(&old.queues);
        }
        if *old == details {
            return;
        }
        let is_probed = old.is_probed() || details.is_probed();
        let has_other_queues = details.queues != old.queues;
        if details.urls() != old.urls() {
            instance.probes = None;
        }
        *old = details;
        self.changed.targets |= is_probed;
        self.changed.instances.insert(id.clone());
        if has_other_queues {
            self.stir(at);
        }
    }

    fn hear(&mut self, beat: Heartbeat, at: Millis, effects: &mut Vec<Effect>) {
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
        let is_new = |report: &&QueueReport| !details.queues.contains(&report.name);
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
            self.set_details(&id, details, at);
        }
        let instance = self.instance(&id);
        instance.last_seen = Some(at);
        instance.missed = 0;
        instance.beat = Some(beat);
    }

    pub fn judge_silence(
        &mut self,
        progress: &Watermark,
        settings: &FleetSettings,
        effects: &mut Vec<Effect>,
    ) {
        let Some(through) = progress.time() else { return };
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
}

/// The beats that a silence has cost and that are not counted yet. One is missed half an interval
/// after it was due, and the third when it is overdue.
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
