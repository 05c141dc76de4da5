//! The consumer groups that Weir watches: their lag, and the queue statuses that follow from it.
//! The *lag poller* reads their offsets from Kafka, and delivers them here as *samples*.

use std::collections::{BTreeMap, BTreeSet};

use super::effect::Effect;
use super::footprint::partitions_within;
use super::service::Service;
use super::services::{Row, Services};
use super::state_key::StateKey;
use crate::domain::lag::{
    GroupOwner, Lag, LagChanges, LagSample, LagSettings, LagTargets, Registrant, StoredStatus,
};
use crate::events::{GroupName, InstanceId, Millis, QueueName, ServiceName};

#[derive(Default)]
pub struct Groups {
    lag: Lag,
    /// The queues that consume as each group, as of the last `refresh_targets`.
    queues: BTreeMap<GroupName, Vec<(ServiceName, QueueName)>>,
    /// The instances that have each group as their own, as of the last `refresh_targets`.
    instances: BTreeMap<GroupName, Vec<(ServiceName, InstanceId)>>,
    /// The queues that were paused or scaled to 0 at the last `update_stopped_queues`.
    stopped: Vec<(ServiceName, QueueName)>,
    /// The groups for which a status or an alert was stored before this node took over.
    restored: BTreeSet<GroupName>,
    /// Whether `refresh_targets` has run.
    is_started: bool,
}

impl Groups {
    /// Restores the stored statuses. `alerted` are the groups for which a rule fires.
    pub fn restore<'a>(
        stored: BTreeMap<GroupName, StoredStatus>,
        alerted: impl Iterator<Item = &'a GroupName>,
    ) -> Self {
        let mut groups = Self { restored: alerted.cloned().collect(), ..Self::default() };
        stored.into_iter().for_each(|(name, status)| groups.lag.restore(name, status));
        groups
    }

    pub fn lag(&self) -> &Lag {
        &self.lag
    }

    /// Returns what the lag poller should watch. The first call also publishes the lag problems
    /// that were found before this node took over.
    pub fn refresh_targets(
        &mut self,
        services: &mut Services,
        settings: &LagSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> LagTargets {
        self.queues.clear();
        self.instances.clear();
        let (mut watched, mut stopped) = (Vec::new(), Vec::new());
        let mut owners = BTreeMap::<GroupName, GroupOwner>::new();
        for row @ Row { service, .. } in services.rows() {
            for (group, id) in service.instance_groups() {
                let instances = self.instances.entry(group.clone()).or_default();
                instances.push((service.name().clone(), id.clone()));
            }
            let names = service.metadata().queues().keys();
            let subscriptions = names
                .flat_map(|name| service.subscriptions(name).into_iter().map(move |it| (name, it)));
            for (name, (group, topics)) in subscriptions {
                // A group that several services share counts against the first one's part of the
                // poller's limits. A minor service, one that is dead or was heard only once, is
                // passed over if there is another.
                if owners.get(group).is_none_or(|owner| owner.is_minor) {
                    let (service, is_minor) = (service.name().clone(), services.is_minor(row));
                    owners.insert(group.clone(), GroupOwner { service, is_minor });
                }
                let readers = self.queues.entry(group.clone()).or_default();
                readers.push((service.name().clone(), name.clone()));
                watched.push((group, topics));
                stopped.extend(service.desired().stops(name).then_some((group, topics)));
            }
        }
        self.queues.values_mut().for_each(Vec::dedup);
        let queues = services.iter().filter_map(Service::connector_queue);
        self.lag.connector_groups = queues.filter_map(|queue| queue.group.clone()).collect();
        let (queues, stopped) = (topics_by_group(&watched), topics_by_group(&stopped));
        if !std::mem::replace(&mut self.is_started, true) {
            let (changes, restored) = self.lag.start(now);
            self.restored.extend(restored);
            self.publish(changes, services, settings, now, effects);
        }
        let restored = self.restored.clone();
        // Groups that nobody has asked for must not take the memory that instances need.
        let unregistered_partitions =
            settings.groups.is_none().then(|| partitions_within(services.memory().capacity / 4));
        LagTargets {
            settings: settings.clone(),
            extra_patterns: Vec::new(),
            unregistered_partitions,
            queues,
            owners,
            stopped,
            restored,
        }
    }

    /// Applies a sample. Returns the groups that are no longer watched because each was the own
    /// group of an instance that is gone.
    pub fn record_sample(
        &mut self,
        mut sample: LagSample,
        services: &mut Services,
        settings: &LagSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Vec<GroupName> {
        let registrant = |group: &GroupName| {
            let is_shared = self.queues.get(group).into_iter().flatten().any(|(service, queue)| {
                services.get(service).is_some_and(|it| !it.metadata().is_per_instance(queue))
            });
            (self.instances.get(group).into_iter().flatten())
                .filter_map(|(service, id)| Some(services.get(service)?.registrant(id, group)))
                .chain(is_shared.then_some(Registrant::SharedQueue))
                .max()
                .unwrap_or_default()
        };
        let changes = self.lag.set_aside_left_overs(&mut sample, &registrant);
        let left_over = changes.gone.clone();
        self.publish(changes, services, settings, now, effects);
        // This says whether Weir wants the topic's queue stopped, and whether the instances confirm
        // that. Where queues share a topic, `max` picks the request that is least confirmed.
        let pause_request = |group: &GroupName, topic: &str| {
            let readers = readers(self.queues.get(group), services, group, topic);
            readers.map(|(service, name)| service.pause_request(name)).max().unwrap_or_default()
        };
        let rate = |group: &GroupName, topic: &str| {
            let readers = readers(self.queues.get(group), services, group, topic);
            readers.filter_map(|(service, name)| service.desired().rate(name)).reduce(f64::min)
        };
        let excuse = |group: &GroupName, topic: &str| {
            let readers = readers(self.queues.get(group), services, group, topic);
            readers
                .map(|(service, name)| service.excuse(name, group, now))
                .max()
                .unwrap_or_default()
        };
        let changes = self.lag.apply(settings, sample, &pause_request, &rate, &excuse, now);
        self.publish(changes, services, settings, now, effects);
        left_over
    }

    /// Notes the groups whose commits a skip or a seek is changing.
    pub fn excuse_commits<'a>(&mut self, groups: impl Iterator<Item = &'a GroupName>) {
        groups.for_each(|group| self.lag.excuse_commits(group));
    }

    /// Makes the lag of a group unknown once its samples have stopped coming.
    pub fn expire(
        &mut self,
        services: &mut Services,
        settings: &LagSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let changes = self.lag.expire(settings, now);
        self.publish(changes, services, settings, now, effects);
    }

    /// Updates the status of each queue that is paused or scaled to 0, and returns whether the set
    /// of them has changed. Samples are not enough for this: a heartbeat can confirm a pause while
    /// the lag stays the same, and a queue may have no group at all.
    pub fn update_stopped_queues(
        &mut self,
        services: &mut Services,
        settings: &LagSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let mut stopped = Vec::new();
        services.update_all(|service| {
            let names =
                service.metadata().queues().keys().filter(|name| service.desired().stops(name));
            for name in Vec::from_iter(names.cloned()) {
                service.update_queue_status(&name, &self.lag, settings, now, effects);
                stopped.push((service.name().clone(), name));
            }
        });
        std::mem::replace(&mut self.stopped, stopped) != self.stopped
    }

    /// Rewrites the stored status of each group in `changes.stored`. For each group that has new
    /// lag to publish (`changed`) or is no longer watched (`gone`), it updates the API's view and
    /// the statuses of the group's queues.
    fn publish(
        &self,
        changes: LagChanges,
        services: &mut Services,
        settings: &LagSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        for group in &changes.stored {
            effects.push(StateKey::Group(group.clone()).store(self.lag.stored_status(group)));
        }
        for group in changes.changed.into_iter().chain(changes.gone) {
            let (lag, queues) = (self.lag.group(&group).cloned(), self.queues.get(&group));
            effects.extend(lag.clone().map(Effect::PublishLag));
            effects.push(Effect::GroupChanged { group, lag });
            for (service, queue) in queues.into_iter().flatten() {
                services.update(service, |service| {
                    service.update_queue_status(queue, &self.lag, settings, now, effects);
                });
            }
        }
    }
}

/// Returns those of a group's queues that read a topic.
fn readers<'a>(
    queues: Option<&'a Vec<(ServiceName, QueueName)>>,
    services: &'a Services,
    group: &'a GroupName,
    topic: &'a str,
) -> impl Iterator<Item = (&'a Service, &'a QueueName)> {
    queues.into_iter().flatten().filter_map(move |(service, name)| {
        let service = services.get(service)?;
        service.metadata().queues().get(name)?.reads(group, topic).then_some((service, name))
    })
}

/// Returns the topics of each group's queues. An empty set stands for all topics of the group,
/// which is what a queue without topics asks for.
fn topics_by_group(queues: &[(&GroupName, &Vec<String>)]) -> BTreeMap<GroupName, BTreeSet<String>> {
    let mut groups = BTreeMap::<GroupName, BTreeSet<String>>::new();
    for (group, topics) in queues {
        groups.entry((*group).clone()).or_default().extend(topics.iter().cloned());
    }
    for (group, _) in queues.iter().filter(|(_, topics)| topics.is_empty()) {
        groups.insert((*group).clone(), BTreeSet::new());
    }
    groups
}
