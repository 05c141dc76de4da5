//! What the observers are to watch, and what comes of their results. All of it is soft state.

use std::collections::{BTreeMap, BTreeSet};

use super::Fleet;
use super::dependencies::Probed;
use super::instance::{Condition, Instance};
use super::service::Service;
use crate::domain::lag::{Lag, LagChanges, LagSample, LagTargets};
use crate::domain::machine::{Effects, Output};
use crate::domain::metrics::Recent;
use crate::domain::probe::{ProbeResult, ProbeTargets, Subject, Target, Thresholds, endpoint};
use crate::domain::view::{Table, View, ViewChange};
use crate::events::{
    DependencyName, DependencyStatus, EventType, GroupName, GroupStatus, Health, HealthKind,
    InstanceId, InstanceStatus, Millis, QueueName, ServiceName,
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
    pub metrics: BTreeMap<EventType, (Millis, Recent)>,
    pub letters: super::briefing::Briefings,
    /// What each alarm shard has told, and when.
    pub alarms: BTreeMap<i32, (Millis, crate::domain::alarms::AlarmFigures)>,
    /// The queues that consume as each group.
    queues: BTreeMap<GroupName, Vec<(ServiceName, QueueName)>>,
    targets_are_outdated: bool,
    retargeted_at: Option<Millis>,
}

impl Fleet {
    pub(super) fn retarget(&mut self, changed: bool, now: Millis, effects: &mut Effects) {
        let observed = &mut self.observed;
        observed.targets_are_outdated |= changed;
        if !observed.targets_are_outdated
            || observed.retargeted_at.is_some_and(|at| now - at < RETARGET_EVERY)
        {
            return;
        }
        (observed.targets_are_outdated, observed.retargeted_at) = (false, Some(now));
        let settings = &self.settings;
        observed
            .dependencies
            .retain(|name, _| settings.dependencies.iter().any(|known| known.name == *name));
        observed.queues.clear();
        let mut groups: BTreeMap<GroupName, BTreeSet<String>> = BTreeMap::new();
        let mut whole = BTreeSet::new();
        let mut targets: Vec<_> =
            settings.dependencies.iter().cloned().map(Target::Dependency).collect();
        for service in self.services.values() {
            for (name, queue) in &service.record.queues {
                let Some(group) = &queue.group else { continue };
                observed
                    .queues
                    .entry(group.clone())
                    .or_default()
                    .push((service.name.clone(), name.clone()));
                groups.entry(group.clone()).or_default().extend(queue.topics.iter().cloned());
                whole.extend(queue.topics.is_empty().then_some(group));
            }
            service.probe_targets(&mut targets);
        }
        groups
            .iter_mut()
            .filter(|(group, _)| whole.contains(group))
            .for_each(|(_, topics)| topics.clear());
        let lag = LagTargets { settings: settings.lag.clone(), queues: groups };
        effects.watch = Some((lag, ProbeTargets { settings: settings.probes.clone(), targets }));
    }

    pub(super) fn probed(&mut self, result: ProbeResult, now: Millis, effects: &mut Effects) {
        if now - result.at > FRESH || !self.progress.is_current(now) {
            return;
        }
        let thresholds = self.settings.probes.thresholds();
        match result.subject.clone() {
            Subject::Dependency(name) => {
                if let Some(dependency) =
                    self.settings.dependencies.iter().find(|known| known.name == name)
                {
                    let probed = self.observed.dependencies.entry(name).or_default();
                    probed.state.record(result, dependency.thresholds());
                    self.review_dependencies(now, effects);
                }
            }
            Subject::Metrics { service, instance } => {
                if let Some(instance) = self
                    .services
                    .get_mut(&service)
                    .and_then(|service| service.instances.get_mut(&instance))
                {
                    instance.probes.get_or_insert_default().metrics.record(result, thresholds);
                }
            }
            Subject::Health { service, instance } => {
                if let Some(service) = self.services.get_mut(&service) {
                    service.probed(&instance, result, thresholds, now, effects);
                    self.changed.services.insert(service.name.clone());
                }
            }
        }
    }

    pub(super) fn sampled(&mut self, sample: LagSample, now: Millis, effects: &mut Effects) {
        let Observed { lag, queues, .. } = &mut self.observed;
        let is_held = |group: &GroupName, topic: &str| {
            let mut queues = queues.get(group).into_iter().flatten();
            queues.any(|(service, queue)| {
                self.services.get(service).is_some_and(|service| service.holds(queue, topic))
            })
        };
        let changes = lag.apply(&self.settings.lag, sample, &is_held, now);
        self.publish_lag(changes, now, effects);
    }

    /// Lets results that have stopped coming turn unknown.
    pub(super) fn age_observations(&mut self, now: Millis, effects: &mut Effects) {
        self.observed.metrics.retain(|_, (at, _)| now - *at <= FRESH_METRICS);
        let changes = self.observed.lag.expire(&self.settings.lag, now);
        self.publish_lag(changes, now, effects);
        self.review_dependencies(now, effects);
    }

    fn publish_lag(&mut self, changes: LagChanges, now: Millis, effects: &mut Effects) {
        let lag = &self.observed.lag;
        for name in changes.changed.iter().chain(&changes.gone) {
            let group = lag.group(name).cloned();
            effects.outputs.extend(group.clone().map(Output::Lag));
            effects.views.push(ViewChange {
                table: Table::Groups,
                name: name.to_string(),
                view: group.map(View::Group),
            });
            for (service, name) in self.observed.queues.get(name).into_iter().flatten() {
                let Some(service) = self.services.get_mut(service) else { continue };
                let verdict = service
                    .record
                    .queues
                    .get(name)
                    .and_then(|queue| lag.queue(queue.group.as_ref()?, &queue.topics));
                let unmeasured = || (GroupStatus::Unknown, "its lag is not measured".into());
                let (status, reason) = verdict.map_or_else(unmeasured, |v| (v.status, v.reason));
                // A verdict of "paused" outlasts the resume by up to one sample.
                if status != GroupStatus::Paused && !service.is_stopped(name) {
                    service.set_verdict(name, status, reason, now, effects);
                }
            }
        }
    }
}

impl Service {
    /// Whether the queue is paused, or scaled to nothing.
    pub fn is_stopped(&self, queue: &QueueName) -> bool {
        let control = self.record.control.as_ref();
        control.is_some_and(|control| {
            control.pauses(queue)
                || control.queues.get(queue).is_some_and(|queue| queue.consumers == Some(0))
        })
    }

    fn holds(&self, queue: &QueueName, topic: &str) -> bool {
        let topics = self.record.queues.get(queue).map(|queue| &queue.topics);
        self.is_stopped(queue)
            && topics
                .is_some_and(|topics| topics.is_empty() || topics.iter().any(|own| own == topic))
    }

    fn set_verdict(
        &mut self,
        queue: &QueueName,
        status: GroupStatus,
        reason: String,
        now: Millis,
        effects: &mut Effects,
    ) {
        let previous = self.verdicts.insert(queue.clone(), status).unwrap_or(GroupStatus::Unknown);
        if status != previous {
            let health =
                self.transition(HealthKind::Queue, previous.as_str(), status.as_str(), reason, now);
            effects.health(Health { queue: Some(queue.clone()), ..health });
        }
    }

    pub fn review_queues_after_command(&mut self, now: Millis, effects: &mut Effects) {
        for name in self.record.queues.keys().cloned().collect::<Vec<_>>() {
            if self.is_stopped(&name) {
                self.set_verdict(&name, GroupStatus::Paused, "told to stop".into(), now, effects);
            } else if self.verdicts.get(&name) == Some(&GroupStatus::Paused) {
                self.set_verdict(
                    &name,
                    GroupStatus::Unknown,
                    "told to run, and not measured since".into(),
                    now,
                    effects,
                );
            }
        }
    }

    fn probe_targets(&self, targets: &mut Vec<Target>) {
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
                targets.push(Target::Health { service, instance, url, trusted });
            }
            if let Some(url) = details.metrics_url.as_ref().map(url) {
                let (service, instance) = names();
                targets.push(Target::Metrics { service, instance, url, trusted });
            }
        }
    }

    fn probed(
        &mut self,
        id: &InstanceId,
        result: ProbeResult,
        thresholds: Thresholds,
        now: Millis,
        effects: &mut Effects,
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
