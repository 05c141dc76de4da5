//! Tells the *letter shards*, the state machines that hold and retry dead letters, what they need
//! to know from the *fleet*, the state machine for all services.
//!
//! Each shard sends the fleet a *reading*, which names the services that it needs to know about.
//! The fleet answers with their *conditions*: which of them are paused, which instances are live,
//! and which *targets*, the systems that the letters go to, are down. Nothing here is stored.

use std::collections::{BTreeMap, BTreeSet};

use super::budgets::Budgets;
use super::effect::Effect;
use super::service::{Instance, Queue, Service};
use super::services::{Row, Services};
use super::signals::Context;
use super::standing::Expendable;
use crate::domain::delivery::{
    Conditions, Consumers, Coverage, Interests, LetterReading, LetterSettings, PolicyLabels,
    QueueConsumers, ServiceConditions, cut, letter_shard,
};
use crate::events::{DependencyStatus, InstanceStatus, Labels, Millis, Registration, ServiceName};

/// After Weir was down or behind, letters wait up to this long for the status of their target.
const TARGET_STATUS_TIMEOUT: Millis = 15_000;
/// A service counts as established once an instance that takes retries has been live for this long.
/// One that takes a new name with each start never does, and so meets a lower limit on the topics
/// that Weir creates for retry commands.
const ESTABLISHED_AFTER: Millis = 60_000;
/// Attempts are spread over at most this many instances of a service.
const MAX_INSTANCES: usize = 50;
/// Records that are replayed to one queue are spread over at most this many instances.
const MAX_REPLAYERS: usize = 8;
/// A letter shard is told at most this many versions of a target that is itself a service. A new
/// version can make it replay parked letters.
const MAX_VERSIONS: usize = 8;
const MAX_VERSION_BYTES: usize = 100;

#[derive(Default)]
pub struct ConditionsSender {
    /// What each letter shard has been sent since its last reading.
    sent: BTreeMap<i32, Conditions>,
}

impl ConditionsSender {
    /// Makes the next `send` answer this shard, even if nothing has changed for it.
    pub fn request(&mut self, shard: i32) {
        self.sent.remove(&shard);
    }

    /// Answers the shards that have asked. Also tells the others what is new, if they wait for a
    /// service that `may_have_changed`. `continuous_since` is when Weir last came back from being
    /// down or behind.
    pub fn send(
        &mut self,
        context: Context,
        services: &Services,
        budgets: &Budgets,
        may_have_changed: impl Fn(&Interests) -> bool,
        continuous_since: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let is_warming_up = context.now - continuous_since < TARGET_STATUS_TIMEOUT;
        let letters = &context.settings.letters;
        for reading in context.observations.readings.letter_shards(context.now) {
            let sent = self.sent.get(&reading.shard);
            let is_answered = sent.is_some() && !may_have_changed(&reading.interests);
            if (reading.interests.is_empty() && !letters.selects_by_labels()) || is_answered {
                continue;
            }
            let mut conditions = conditions(&reading.interests, context, services, is_warming_up);
            let budgeted = (context.settings.dependencies.iter())
                .filter(|it| it.max_rate.is_some() && conditions.versions.contains_key(&it.name))
                .map(|it| (it.name.clone(), budgets.retry_rate(&it.name, reading.shard)));
            conditions.budgets = budgeted.collect();
            // A shard that is short of room, or whose reading cannot list all its services, needs
            // the known names to tell real services from made-up ones.
            let wants_known = reading.wants_known || reading.coverage != Coverage::All;
            conditions.known = wants_known.then(|| lasting_names(services));
            conditions.labels =
                letters.selects_by_labels().then(|| policy_labels(reading, letters, services));
            if sent != Some(&conditions) {
                self.sent.insert(reading.shard, conditions.clone());
                effects.push(Effect::SendConditions {
                    shard: reading.shard,
                    conditions: Box::new(conditions),
                });
            }
        }
    }
}

/// Returns the names of the services, leaving out those that never sent a second heartbeat and that
/// no override or config entry names. A flood of such names would make the list large, and change
/// it constantly.
fn lasting_names(services: &Services) -> BTreeSet<ServiceName> {
    let is_lasting = |row: &&Row| services.expendable(row) != Some(Expendable::HeardOnce);
    services.rows().filter(is_lasting).map(|row| row.service.name().clone()).collect()
}

/// Returns the labels by which retry policies select the services of the reading's shard.
fn policy_labels(
    reading: &LetterReading,
    settings: &LetterSettings,
    services: &Services,
) -> PolicyLabels {
    let used_labels = |service: &Service| {
        let (name, labels) = (service.name(), service.labels());
        let policies = settings.policy.values().filter(|it| it.selector().matches(name, labels));
        let keys = policies.flat_map(|policy| policy.labels.keys());
        let used: Labels =
            keys.filter_map(|key| Some((key.clone(), labels.get(key)?.clone()))).collect();
        (!used.is_empty() && letter_shard(name, reading.shards) == reading.shard)
            .then(|| (name.clone(), used))
    };
    services.iter().filter(|service| !service.labels().is_empty()).filter_map(used_labels).collect()
}

fn conditions(
    interests: &Interests,
    context: Context,
    services: &Services,
    is_warming_up: bool,
) -> Conditions {
    let mut conditions = Conditions::default();
    for (name, targets) in interests {
        let service = services.get(name);
        let mut own = service.map(|it| service_conditions(it, context.now)).unwrap_or_default();
        for target in targets {
            let probed = context
                .observations
                .dependencies
                .get(target)
                .map(|probe| probe.status(context.now));
            let reported = service.and_then(|service| reported_status(service, target));
            // The worse status wins.
            let status = probed.max(reported).filter(|status| *status != DependencyStatus::Unknown);
            // Just after a takeover, a target may be down without Weir knowing it yet.
            let is_pending = is_warming_up
                && status.is_none()
                && (context.is_probed(target)
                    || service.is_some_and(|service| !service.membership().has_all_heartbeats()));
            if !is_pending {
                own.targets.insert(target.clone(), status);
            }
            let versions = || services.get(target).map(ready_versions).unwrap_or_default();
            conditions.versions.entry(target.clone()).or_insert_with(versions);
        }
        conditions.services.insert(name.clone(), own);
    }
    conditions
}

/// Returns what a service's instances report of a target. While Weir cannot read the heartbeats of
/// some of them, the last status stands, so that no letter goes to a target that is down.
fn reported_status(service: &Service, target: &str) -> Option<DependencyStatus> {
    let dependencies = service.dependencies();
    match service.membership().unknown() {
        Some(_) => dependencies.published().get(target),
        None => dependencies.status(target),
    }
}

/// Returns the versions of the service's ready instances.
fn ready_versions(service: &Service) -> BTreeSet<String> {
    let mut versions = BTreeSet::new();
    let ready = service.membership().live().filter(|instance| instance.is_ready());
    for version in ready.filter_map(|instance| instance.record.details.version.as_ref()) {
        let version = cut(version, MAX_VERSION_BYTES);
        if versions.len() < MAX_VERSIONS && !versions.contains(version) {
            versions.insert(version.to_owned());
        }
    }
    versions
}

/// Returns a service's conditions, without the statuses of its targets.
fn service_conditions(service: &Service, now: Millis) -> ServiceConditions {
    let (membership, desired) = (service.membership(), service.desired());
    // An instance that is still starting and reports a problem runs no handler, so sending it
    // retries would only waste attempts.
    let is_stuck = |instance: &Instance| {
        (instance.last_heartbeat()).is_some_and(|heartbeat| {
            heartbeat.status == InstanceStatus::Starting && heartbeat.problem.is_some()
        })
    };
    // `controllable` instances are live and have a client. `admitted` leaves out those that have
    // only just started and may be in a crash loop, if there are others.
    let is_any_ready = membership.live().any(Instance::is_ready);
    let eligible = (membership.controllable())
        .filter(|(_, instance)| !is_stuck(instance) && (instance.is_ready() || !is_any_ready));
    // These instances read the service's own topic of retry commands.
    let readers = (eligible.clone())
        .filter(|(_, instance)| instance.record.details.has_capability(Registration::RETRY_TOPIC));
    let queues = desired.control().into_iter().flat_map(|control| &control.queues);
    let consumers = service.metadata().queues().iter().map(|(name, queue)| {
        let replays = |(_, it): &(_, &Instance)| it.record.details.takes_replays(name);
        let mut runners = (membership.controllable())
            .filter(|(_, instance)| instance.record.details.queues.contains(name))
            .peekable();
        // While no instance runs the queue, the last one that registered it speaks for it.
        let takes_replays =
            if runners.peek().is_some() { runners.any(|it| replays(&it)) } else { queue.replay };
        let instances = membership.admitted(readers.clone().filter(replays));
        let consumers = QueueConsumers {
            group: queue.group.clone(),
            topics: queue.topics.clone(),
            takes_replays,
            instances: instances.map(|(id, _)| id.clone()).take(MAX_REPLAYERS).collect(),
        };
        (name.clone(), consumers)
    });
    // A queue outlasts the instances that ran it. Only a client or the config file declares one.
    let is_from_client = |queue: &Queue| queue.replay || !service.metadata().is_listed();
    let consumers = Consumers {
        has_client: membership.instances().values().any(|it| it.record.state.has_client)
            || service.metadata().queues().values().any(is_from_client),
        queues: consumers.collect(),
    };
    ServiceConditions {
        consumers,
        paused: desired.pauses_service(),
        paused_queues: queues
            .filter(|(_, queue)| queue.paused)
            .map(|(name, _)| name.clone())
            .collect(),
        instances: membership
            .admitted(eligible)
            .map(|(id, _)| id.clone())
            .take(MAX_INSTANCES)
            .collect(),
        is_established: readers.clone().any(|(_, instance)| {
            now - instance.record.registered_at.min(instance.record.since) >= ESTABLISHED_AFTER
        }),
        retry_readers: membership
            .admitted(readers)
            .map(|(id, _)| id.clone())
            .take(MAX_INSTANCES)
            .collect(),
        targets: BTreeMap::new(),
    }
}
