//! What the observers are to watch, and what comes of their results. All of it is soft state.

use std::collections::{BTreeMap, BTreeSet};

use super::Fleet;
use super::dependencies::Probed;
use super::effect::Effect;
use super::instance::{Condition, Instance};
use super::service::Service;
use crate::domain::lag::{Lag, LagChanges, LagSample, LagTargets};
use crate::domain::metrics::RecentWindows;
use crate::domain::probe::{
    ProbeResult, ProbeSubject, ProbeTarget, ProbeTargets, Thresholds, endpoint,
};
use crate::events::{
    DependencyName, DependencyStatus, EventType, GroupName, InstanceId, InstanceStatus, Millis,
    QueueName, ServiceName,
};

/// A probe result that took longer than this to arrive tells of Weir's own trouble.
const FRESH: Millis = 5_000;
/// Business metrics that are older than this are no data: their shard is away or behind.
const FRESH_METRICS: Millis = 15_000;
/// Targets are listed anew at most this often, since that takes a pass over every instance.
const RETARGET_EVERY: Millis = 250;

#[derive(Default)]
pub struct Observed {
    pub lag: Lag,
    pub dependencies: BTreeMap<DependencyName, Probed>,
    /// What the window shards have told, with how far their input was read.
    pub metrics: BTreeMap<EventType, (Millis, RecentWindows)>,
    pub letters: super::briefing::Briefings,
    /// What each alarm shard has told, and when.
    pub alarms: BTreeMap<i32, (Millis, crate::domain::delivery::AlarmFigures)>,
    /// The queues that consume as each group.
    queues: BTreeMap<GroupName, Vec<(ServiceName, QueueName)>>,
    /// The queues that were paused or at 0 consumers at the last report of progress.
    pub stopped: Vec<(ServiceName, QueueName)>,
    /// The groups of which an earlier owner stored something.
    restored: BTreeSet<GroupName>,
    targets_are_outdated: bool,
    retargeted_at: Option<Millis>,
}

/// The topics of each group's queues together. A queue with no topics stands for all of its group's.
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

impl Fleet {
    pub(crate) fn retarget(&mut self, changed: bool, now: Millis, effects: &mut Vec<Effect>) {
        let observed = &mut self.observed;
        observed.targets_are_outdated |= changed;
        if !observed.targets_are_outdated
            || observed.retargeted_at.is_some_and(|at| now - at < RETARGET_EVERY)
        {
            return;
        }
        let is_first = observed.retargeted_at.is_none();
        (observed.targets_are_outdated, observed.retargeted_at) = (false, Some(now));
        let settings = &self.settings;
        observed
            .dependencies
            .retain(|name, _| settings.dependencies.iter().any(|known| known.name == *name));
        observed.queues.clear();
        let (mut watched, mut stopped) = (Vec::new(), Vec::new());
        let mut targets: Vec<_> =
            settings.dependencies.iter().cloned().map(ProbeTarget::Dependency).collect();
        for service in self.services.values() {
            for (name, queue) in &service.record.queues {
                let Some(group) = &queue.group else { continue };
                observed
                    .queues
                    .entry(group.clone())
                    .or_default()
                    .push((service.name.clone(), name.clone()));
                watched.push((group, &queue.topics));
                stopped.extend(service.is_stopped(name).then_some((group, &queue.topics)));
            }
            service.probe_targets(&mut targets);
        }
        let started = is_first.then(|| observed.lag.start(now)).map(|(changes, restored)| {
            observed.restored = restored;
            changes
        });
        let lag = LagTargets {
            settings: settings.lag.clone(),
            queues: topics_by_group(&watched),
            stopped: topics_by_group(&stopped),
            restored: observed.restored.clone(),
        };
        effects.push(Effect::SetTargets {
            lag: Box::new(lag),
            probes: Box::new(ProbeTargets { settings: settings.probes.clone(), targets }),
        });
        if let Some(changes) = started {
            self.publish_lag(changes, now, effects);
        }
    }

    pub(crate) fn probed(&mut self, result: ProbeResult, now: Millis, effects: &mut Vec<Effect>) {
        if now - result.at > FRESH || !self.progress.is_current(now) {
            return;
        }
        let thresholds = self.settings.probes.thresholds();
        match result.subject.clone() {
            ProbeSubject::Dependency(name) => {
                if let Some(dependency) =
                    self.settings.dependencies.iter().find(|known| known.name == name)
                {
                    let probed = self.observed.dependencies.entry(name).or_default();
                    probed.state.record(result, dependency.thresholds());
                    self.review_dependencies(now, effects);
                }
            }
            ProbeSubject::Metrics { service, instance } => {
                if let Some(instance) = self
                    .services
                    .get_mut(&service)
                    .and_then(|service| service.instances.get_mut(&instance))
                {
                    instance.probes.get_or_insert_default().metrics.record(result, thresholds);
                }
            }
            ProbeSubject::Health { service, instance } => {
                if let Some(service) = self.services.get_mut(&service) {
                    service.probed(&instance, result, thresholds, now, effects);
                    self.changed.services.insert(service.name.clone());
                }
            }
        }
    }

    pub(crate) fn sampled(&mut self, sample: LagSample, now: Millis, effects: &mut Vec<Effect>) {
        if self.observed.retargeted_at.is_none() {
            self.retarget(true, now, effects);
        }
        let Observed { lag, queues, .. } = &mut self.observed;
        let request = |group: &GroupName, topic: &str| {
            let of_each = queues.get(group).into_iter().flatten().filter_map(|(service, name)| {
                let service = self.services.get(service)?;
                let topics = &service.record.queues.get(name)?.topics;
                let is_read = topics.is_empty() || topics.iter().any(|own| own == topic);
                is_read.then(|| service.pause_request(name))
            });
            of_each.max().unwrap_or_default()
        };
        let changes = lag.apply(&self.settings.lag, sample, &request, now);
        self.publish_lag(changes, now, effects);
    }

    /// Lets results that have stopped coming turn unknown.
    pub(crate) fn age_observations(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        self.observed.metrics.retain(|_, (at, _)| now - *at <= FRESH_METRICS);
        let changes = self.observed.lag.expire(&self.settings.lag, now);
        self.publish_lag(changes, now, effects);
        self.changed.targets |= self.review_stopped_queues(now, effects);
        self.review_dependencies(now, effects);
    }

    fn publish_lag(&mut self, changes: LagChanges, now: Millis, effects: &mut Vec<Effect>) {
        let lag = &self.observed.lag;
        changes.stored.iter().for_each(|group| self.store_standing(group, effects));
        for name in changes.changed.iter().chain(&changes.gone) {
            let group = lag.group(name).cloned();
            effects.extend(group.clone().map(Effect::PublishLag));
            effects.push(Effect::GroupChanged { group: name.clone(), lag: group });
            for (service, name) in self.observed.queues.get(name).into_iter().flatten() {
                let Some(service) = self.services.get_mut(service) else { continue };
                if service.review_queue(name, lag, &self.settings.lag, now, effects) {
                    self.changed.services.insert(service.name.clone());
                }
            }
        }
    }
}

impl Service {
    fn probe_targets(&self, targets: &mut Vec<ProbeTarget>) {
        for (id, instance) in &self.instances {
            let (record, details) = (&instance.record, &instance.record.details);
            // The address of an instance that is gone may belong to somebody else by now.
            if record.condition.speaks && !instance.is_live() {
                continue;
            }
            let trusted = record.trusted;
            // A path that makes no URL goes to the prober as it is, which reports it as unusable.
            let url = |path: &String| {
                endpoint(details.url.as_deref(), path).unwrap_or_else(|_| path.clone())
            };
            let names = || (self.name.clone(), id.clone());
            if let Some(url) = details.health_url.as_ref().map(url) {
                let (service, instance) = names();
                targets.push(ProbeTarget::Health { service, instance, url, trusted });
            }
            if let Some(url) = details.metrics_url.as_ref().map(url) {
                let (service, instance) = names();
                targets.push(ProbeTarget::Metrics { service, instance, url, trusted });
            }
        }
    }

    fn probed(
        &mut self,
        id: &InstanceId,
        result: ProbeResult,
        thresholds: Thresholds,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let is_probed = |instance: &&mut Instance| instance.record.details.health_url.is_some();
        let Some(instance) = self.instances.get_mut(id).filter(is_probed) else { return };
        let is_refused = result.status == DependencyStatus::Unknown;
        let detail = result.detail.clone();
        let health = &mut instance.probes.get_or_insert_default().health;
        health.record(result, thresholds);
        let probe_fails = match health.status(now) {
            DependencyStatus::Unknown if !is_refused => return,
            status => status == DependencyStatus::Down,
        };
        let mut condition = Condition { probe_fails, ..instance.record.condition };
        if !condition.speaks {
            let status = if probe_fails { InstanceStatus::Down } else { InstanceStatus::Up };
            condition.status = (health.status(now) != DependencyStatus::Unknown).then_some(status);
            condition.says_ready = true;
        }
        let reason = format!("health probe: {}", detail.as_deref().unwrap_or("it answers"));
        self.set_condition(id, Some(condition), &reason, now, effects);
    }
}
