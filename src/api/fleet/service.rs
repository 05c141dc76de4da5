//! The JSON that the API returns for one service, with its instances and queues.
//!
//! A *control record* tells a service's instances which queues to pause and how many consumers to
//! run. Its *generation* is its sequence number, which heartbeats report once it is applied. A
//! queue's *total* is its number of consumers, summed over all instances.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::overrides::OverrideView;
use super::rules::RuleView;
use super::schedules::ScheduleView;
use crate::api::limits::LimitView;
use crate::domain::fleet::ControlState;
use crate::domain::scaling::{ScalingHold, ScalingStats};
use crate::events::{
    DecisionSource, DependencyName, DependencyStatus, GaugeName, GroupName, GroupStatus,
    HealthStatus, HealthWindow, InstanceId, Millis, QueueName, QueueReport, RetryTopics,
    ServiceName, ServiceStatus, UncontrolledConsumer,
};

/// The state of one probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DependencyView {
    pub status: DependencyStatus,
    pub latency_ms: Option<f64>,
    pub detail: Option<String>,
}

/// One service, with its instances, queues, overrides and rules.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceView {
    pub name: ServiceName,
    pub description: Option<String>,
    /// The labels from the registration and from the config file.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub status: ServiceStatus,
    /// Why the status is `unknown`, while Weir is behind on some instances' heartbeats. `alive` and
    /// `ready` are then as last known.
    pub why_unknown: Option<String>,
    /// Whether any instance is starting or up.
    pub alive: bool,
    /// Whether any instance is ready.
    pub ready: bool,
    /// Whether the service as a whole is paused.
    pub paused: bool,
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait, as on a compacted topic.
    #[serde(default)]
    pub upper_bound: bool,
    /// The number of the last control record, or 0 if there has been none.
    pub generation: u64,
    /// Whether the instances follow the last control record.
    pub control: Option<ControlState>,
    pub instances: Vec<InstanceView>,
    pub queues: Vec<QueueView>,
    pub dependencies: BTreeMap<DependencyName, DependencyStatus>,
    pub overrides: Vec<OverrideView>,
    pub rules: Vec<RuleView>,
    /// The schedules that select the service.
    #[serde(default)]
    pub schedules: Vec<ScheduleView>,
    /// The limits that the service is at.
    #[serde(default)]
    pub limits: Vec<LimitView>,
    /// The service's health over the last `1m`, `5m` and `15m`.
    pub windows: BTreeMap<String, HealthWindow>,
}

/// One process of a service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstanceView {
    pub instance: InstanceId,
    /// The status, which is `unknown` for an instance from the config file that has not been
    /// probed, and for one whose latest heartbeat may be unread.
    #[schema(value_type = String)]
    pub status: HealthStatus,
    pub alive: bool,
    pub ready: bool,
    /// Whether the instance is live and has a client, so that it can follow control records.
    #[serde(default)]
    pub listens: bool,
    /// Why the status or the readiness last changed, or why the status is `unknown`.
    pub reason: String,
    /// When the status last changed.
    pub since: Millis,
    pub last_seen: Option<Millis>,
    pub version: Option<String>,
    pub url: Option<String>,
    pub health_url: Option<String>,
    pub metrics_url: Option<String>,
    pub probe: Option<DependencyView>,
    /// Why the metrics URL gives no gauges, such as `HTTP 404`.
    pub metrics_problem: Option<String>,
    /// The number of the last control record that the instance reports as applied.
    pub generation: Option<u64>,
    pub control: Option<ControlState>,
    /// Why the instance does not count as having applied the last command. It reads as a clause
    /// after the instance's id.
    pub unapplied: Option<String>,
    /// The instance's own account of why it has not started its consumers or is not ready.
    pub problem: Option<String>,
    /// The consumers in this instance that its client cannot pause or scale.
    #[serde(default)]
    pub uncontrolled: Vec<UncontrolledConsumer>,
    /// The capabilities of its client, leaving out those that Weir does not know.
    #[serde(default)]
    pub capabilities: Vec<String>,
    pub queues: Vec<QueueReport>,
    pub gauges: BTreeMap<GaugeName, f64>,
}

/// One queue of a service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueView {
    pub name: QueueName,
    pub group: Option<GroupName>,
    pub topics: Vec<String>,
    /// The retry topics of its handler, with their groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retries: Vec<RetryTopics>,
    /// Whether each instance reads it in a group of its own, so that it is never scaled.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub per_instance: bool,
    pub status: GroupStatus,
    /// Whether the queue is told to pause, by its own pause or the service's.
    pub paused: bool,
    /// How many consumers the live instances report.
    pub consumers: Option<u32>,
    /// How many consumers the queue should have, while it is scaled.
    pub wanted_consumers: Option<u32>,
    pub throttle: Option<ThrottleView>,
    /// Whether the instances follow the last control record for this queue.
    pub control: Option<ControlState>,
    /// Why a command is not in effect on the queue, whatever each instance reports.
    pub unapplied: Option<String>,
    /// What has paused, scaled or else throttled the queue: `override`, `rule:NAME`,
    /// `schedule:NAME`, `dependency:NAME` or `autoscale`. Otherwise it is `default`.
    #[schema(value_type = String)]
    pub source: DecisionSource,
    /// The source in words, such as `rule db-down`.
    #[serde(default)]
    pub actor: String,
    pub reason: Option<String>,
    pub expires_at: Option<Millis>,
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait, as on a compacted topic.
    #[serde(default)]
    pub upper_bound: bool,
    /// Why Weir cannot keep the offsets of this stopped queue from expiring, if it cannot.
    pub offsets_at_risk: Option<String>,
    /// How long the oldest waiting record has waited.
    pub age_ms: Option<u64>,
    /// How long the lag will take to clear at the present rates.
    pub drain_ms: Option<u64>,
    /// How many waiting records the live instances report.
    pub backlog: Option<u64>,
    pub autoscale: Option<AutoscaleView>,
}

/// The limit on a queue's records a second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ThrottleView {
    /// The most records a second, over all instances.
    pub rate: f64,
    /// What sets the rate: `override`, `rule:NAME`, `schedule:NAME` or `dependency:NAME`.
    #[schema(value_type = String)]
    pub source: DecisionSource,
    /// The rate and its source in words, such as `throttled to 50/s by rule slow`.
    pub effect: String,
    pub reason: Option<String>,
    pub expires_at: Option<Millis>,
    /// Whether records wait because of the throttle.
    #[serde(rename = "limiting")]
    pub is_limiting: bool,
}

/// The settings and the latest decision of a queue's autoscaler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoscaleView {
    pub min: u32,
    pub max: u32,
    pub target_age_ms: Millis,
    pub dry_run: bool,
    /// The total of consumers in force, or the one that a dry run would set.
    pub wanted: Option<u32>,
    /// The instances that it takes to run those consumers.
    pub replicas: Option<u32>,
    pub hold: Option<ScalingHold>,
    pub reason: String,
    pub figures: ScalingStats,
}

impl QueueView {
    /// Returns the queue's group, and then those of its retry topics.
    pub fn groups(&self) -> impl Iterator<Item = &GroupName> {
        self.group.iter().chain(self.retries.iter().map(|retry| &retry.group))
    }

    /// Returns whether the queue is told to consume nothing, by a pause or by a total of 0.
    pub fn is_stopped(&self) -> bool {
        self.paused || self.wanted_consumers == Some(0)
    }
}
