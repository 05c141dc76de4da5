//! One service, and how its status follows from its instances.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::autoscale::Running;
use super::commits::CommitWatch;
use super::confirm::Awaited;
use super::effect::Effect;
use super::instance::{Condition, Instance};
use super::orders::Orders;
use super::windows::History;
use crate::domain::rules::{Claim, Streak};
use crate::domain::scaling::ScalingState;
use crate::events::{
    Control, DependencyName, DependencyStatus, GroupName, GroupStatus, Health, HealthKind,
    HealthStatus, InstanceId, InstanceStatus, Millis, QueueName, RuleName, ServiceName,
    ServiceStatus,
};

#[derive(Debug)]
pub struct Service {
    pub name: ServiceName,
    pub record: ServiceRecord,
    pub instances: BTreeMap<InstanceId, Instance>,
    /// This and all below is derived or soft.
    pub tally: Instances,
    pub history: History,
    pub streaks: BTreeMap<RuleName, Streak>,
    pub autoscalers: BTreeMap<QueueName, Running>,
    pub commits: BTreeMap<QueueName, CommitWatch>,
    /// What most live instances say of each dependency.
    pub reported: BTreeMap<DependencyName, DependencyStatus>,
    /// The status of each queue, as far as this owner knows it.
    pub verdicts: BTreeMap<QueueName, GroupStatus>,
    /// The first and the last change of the live instances that shares do not reflect yet.
    pub churn: Option<(Millis, Millis)>,
    pub changed: ChangedParts,
}

/// What is stored of a service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceRecord {
    pub description: Option<String>,
    pub status: ServiceStatus,
    /// Whether the config file lists it.
    pub listed: bool,
    pub dependencies: Vec<DependencyName>,
    pub queues: BTreeMap<QueueName, Queue>,
    pub orders: Orders,
    pub claims: BTreeMap<RuleName, Claim>,
    pub scaled: BTreeMap<QueueName, ScalingState>,
    /// The last published status of each queue, so that a new owner does not publish it again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub statuses: BTreeMap<QueueName, GroupStatus>,
    /// The last control record.
    pub control: Option<Control>,
    pub awaited: Vec<Awaited>,
    /// The last published status of each dependency that the instances report.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub dependency_statuses: BTreeMap<DependencyName, DependencyStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Queue {
    pub group: Option<GroupName>,
    pub topics: Vec<String>,
}

#[derive(Debug, Default)]
pub struct ChangedParts {
    pub record: bool,
    pub instances: BTreeSet<InstanceId>,
    /// Groups or URLs that the observers watch.
    pub targets: bool,
    /// A queue is new, and what stands for the whole service has yet to reach it.
    pub queues: bool,
}

impl ChangedParts {
    pub fn any(&self) -> bool {
        self.record || self.targets || !self.instances.is_empty()
    }
}

/// How many instances a service has, by their state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Instances {
    /// All that are listed, whatever their state.
    pub total: u32,
    /// Starting or up.
    pub live: u32,
    /// Up, ready by their own word, and not failing their probe.
    pub ready: u32,
    /// Alive, and not at work yet.
    pub starting: u32,
    /// Failed, and not expired yet.
    pub down: u32,
    /// Leaving on purpose.
    pub stopping: u32,
}

impl Instances {
    /// Counts an instance in (`1`) or out (`-1`).
    pub(crate) fn count(&mut self, condition: Condition, by: i32) {
        for (counter, applies) in [
            (&mut self.total, true),
            (&mut self.live, condition.is_live()),
            (&mut self.ready, condition.is_ready()),
            (&mut self.starting, condition.status == Some(InstanceStatus::Starting)),
            (&mut self.down, condition.status == Some(InstanceStatus::Down)),
            (&mut self.stopping, condition.status == Some(InstanceStatus::Stopping)),
        ] {
            *counter = counter.saturating_add_signed(by * i32::from(applies));
        }
    }

    /// With no instance left to tell, a service stays as its last one left it.
    fn status(self, previous: ServiceStatus) -> ServiceStatus {
        match self {
            Self { live: 0, down: 1.., .. } => ServiceStatus::Down,
            Self { live: 0, stopping: 1.., .. } => ServiceStatus::Idle,
            Self { live: 0, .. } => match previous {
                ServiceStatus::Down | ServiceStatus::Idle => previous,
                _ => ServiceStatus::Unknown,
            },
            Self { live, starting, .. } if live == starting => ServiceStatus::Starting,
            Self { live, starting, ready, down: 0, .. } if live == starting + ready => {
                ServiceStatus::Up
            }
            _ => ServiceStatus::Degraded,
        }
    }
}

pub fn transition(
    kind: HealthKind,
    previous: impl Into<HealthStatus>,
    status: impl Into<HealthStatus>,
    reason: String,
    at: Millis,
) -> Health {
    Health {
        kind,
        service: None,
        instance: None,
        queue: None,
        dependency: None,
        status: status.into(),
        previous: previous.into(),
        ready: None,
        reason,
        windows: BTreeMap::new(),
        at,
    }
}

impl Service {
    pub fn new(name: ServiceName) -> Self {
        Self {
            name,
            record: ServiceRecord::default(),
            instances: BTreeMap::new(),
            tally: Instances::default(),
            history: History::default(),
            streaks: BTreeMap::new(),
            autoscalers: BTreeMap::new(),
            commits: BTreeMap::new(),
            reported: BTreeMap::new(),
            verdicts: BTreeMap::new(),
            churn: None,
            changed: ChangedParts { record: true, ..ChangedParts::default() },
        }
    }

    pub fn restored(&mut self, now: Millis) {
        self.instances.values().for_each(|instance| self.tally.count(instance.record.condition, 1));
        let queues = self.lacks_unlisted_share();
        self.changed = ChangedParts { queues, ..ChangedParts::default() };
        self.instances.values_mut().for_each(Instance::restored);
        self.history.lost_at = Some(now);
        self.verdicts.clone_from(&self.record.statuses);
        self.verdicts.retain(|_, status| *status == GroupStatus::Paused);
        // The last owner may have been waiting to move shares.
        self.churn = Some((now, now));
    }

    /// Whether anything but an override has ever named it.
    pub fn is_known(&self) -> bool {
        self.record.listed || self.record.status != ServiceStatus::Unknown
    }

    pub fn generation(&self) -> u64 {
        self.record.control.as_ref().map_or(0, |control| control.generation)
    }

    pub fn live(&self) -> impl Iterator<Item = &Instance> {
        self.instances.values().filter(|instance| instance.is_live())
    }

    /// False after a restore, until each running instance has beaten: a sum over some is no sum.
    pub fn has_heard_all(&self) -> bool {
        let is_up = |it: &Instance| it.record.condition.status == Some(InstanceStatus::Up);
        let mut running = self.live().filter(|it| it.listens() && (it.is_restored || is_up(it)));
        running.all(|instance| instance.beat.is_some())
    }

    /// The same for gauges and dependencies, which also come from the instances' URLs.
    pub fn has_heard_and_probed_all(&self) -> bool {
        self.has_heard_all() && !self.live().any(Instance::awaits_probe)
    }

    pub fn transition(
        &self,
        kind: HealthKind,
        previous: impl Into<HealthStatus>,
        status: impl Into<HealthStatus>,
        reason: String,
        at: Millis,
    ) -> Health {
        Health {
            service: Some(self.name.clone()),
            ..transition(kind, previous, status, reason, at)
        }
    }

    /// The one way in which an instance's condition changes. `None` removes the instance.
    pub fn set_condition(
        &mut self,
        id: &InstanceId,
        next: Option<Condition>,
        reason: &str,
        at: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let is_new = !self.instances.contains_key(id);
        let instance = self.instances.entry(id.clone()).or_default();
        let before = instance.record.condition;
        if !is_new {
            if next == Some(before) {
                return;
            }
            self.tally.count(before, -1);
        }
        let after = next.unwrap_or_default();
        let is_news = next.is_none()
            || (before.status, before.is_ready()) != (after.status, after.is_ready());
        instance.record.condition = after;
        if is_news || is_new {
            instance.record.reason = reason.to_owned();
        }
        if before.status != after.status {
            instance.record.since = at;
        }
        self.changed.targets |= instance.record.details.is_probed()
            && (before.status != after.status || next.is_none());
        self.changed.instances.insert(id.clone());
        let status = match next {
            Some(next) => {
                self.tally.count(next, 1);
                next.health_status()
            }
            None => {
                self.instances.remove(id);
                if before.status == Some(InstanceStatus::Down) {
                    HealthStatus::Expired
                } else {
                    HealthStatus::Left
                }
            }
        };
        if before.listens() != after.listens() {
            self.stir(at);
        }
        let failed = before.is_live() && after.status == Some(InstanceStatus::Down);
        if failed || (before.is_ready() && after.status == before.status && !after.is_ready()) {
            self.history.flap(at);
        }
        if is_news {
            let health = self.transition(
                HealthKind::Instance,
                before.health_status(),
                status,
                reason.to_owned(),
                at,
            );
            effects.push(Effect::PublishHealth(Health {
                instance: Some(id.clone()),
                ready: Some(after.is_ready()),
                ..health
            }));
        }
        self.review_status(at, effects);
    }

    /// Notes a change in who can take a share of consumers.
    pub fn stir(&mut self, at: Millis) {
        self.churn = Some(self.churn.map_or((at, at), |(first, last)| (first, last.max(at))));
    }

    fn review_status(&mut self, at: Millis, effects: &mut Vec<Effect>) {
        let previous = self.record.status;
        let status = self.tally.status(previous);
        if status != previous {
            self.record.status = status;
            self.changed.record = true;
            let Instances { live, ready, down, .. } = self.tally;
            let reason = format!("instances: {live} live, {ready} ready, {down} down");
            effects.push(Effect::PublishHealth(self.transition(
                HealthKind::Service,
                previous,
                status,
                reason,
                at,
            )));
        }
    }
}
