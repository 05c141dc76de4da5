//! The read models of the fleet: the JSON that Redis holds and the API returns.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use crate::domain::fleet::ControlState;
use crate::domain::scaling::{ScalingHold, ScalingStats};
use crate::events::{
    DecisionSource, DependencyName, DependencyStatus, GaugeName, GroupLag, GroupName, GroupStatus,
    HealthStatus, HealthWindow, InstanceId, Millis, Override, QueueName, QueueReport, RuleName,
    ServiceName, ServiceStatus, UncontrolledConsumer,
};

/// What is true of no one service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetView {
    /// When this was written. It is rewritten every second or so, which dates all the other views.
    pub at: Millis,
    /// The time up to which heartbeats and overrides are applied.
    pub progress: Option<Millis>,
    /// Whether that is recent enough for rules to act and for silence to count.
    pub current: bool,
    /// The fleet-wide overrides that stand.
    pub overrides: Vec<OverrideView>,
    pub dependencies: BTreeMap<DependencyName, DependencyView>,
    /// Rules whose service has never been seen, which may be a typing error.
    pub idle_rules: Vec<RuleName>,
    /// The watched groups in trouble that belong to no service: the worst hundred, and their count.
    #[serde(default)]
    pub groups: Vec<GroupConcern>,
    #[serde(default)]
    pub groups_total: usize,
}

impl FleetView {
    /// Views older than this are not being written by anybody.
    pub const MAX_AGE: Millis = 15_000;
    /// What it means that it is not `current`.
    pub const BEHIND: &str =
        "Weir is behind its inputs. Until it has caught up, rules hold and nothing is marked down.";
    pub const NAME: &str = "status";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DependencyView {
    pub status: DependencyStatus,
    pub latency_ms: Option<f64>,
    pub detail: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceView {
    pub name: ServiceName,
    pub description: Option<String>,
    pub status: ServiceStatus,
    pub alive: bool,
    pub ready: bool,
    /// Whether the service as a whole is paused.
    pub paused: bool,
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait, as on a compacted topic.
    #[serde(default)]
    pub upper_bound: bool,
    pub generation: u64,
    pub control: Option<ControlState>,
    pub instances: Vec<InstanceView>,
    pub queues: Vec<QueueView>,
    pub dependencies: BTreeMap<DependencyName, DependencyStatus>,
    pub overrides: Vec<OverrideView>,
    pub rules: Vec<RuleView>,
    pub windows: BTreeMap<String, HealthWindow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstanceView {
    pub instance: InstanceId,
    /// An instance status, or `unknown` for one from the config file that has not been probed.
    #[schema(value_type = String)]
    pub status: HealthStatus,
    pub alive: bool,
    pub ready: bool,
    /// Whether it is live and speaks to Weir, so that it can be told anything.
    #[serde(default)]
    pub listens: bool,
    pub reason: String,
    pub since: Millis,
    pub last_seen: Option<Millis>,
    pub version: Option<String>,
    pub url: Option<String>,
    pub health_url: Option<String>,
    pub metrics_url: Option<String>,
    pub probe: Option<DependencyView>,
    pub generation: Option<u64>,
    pub control: Option<ControlState>,
    /// What speaks against its having applied the last command, as a clause after its name.
    pub unapplied: Option<String>,
    /// Why it holds its consumers back or is not ready, in its own words.
    pub problem: Option<String>,
    /// The consumers that run in it, and that its client cannot pause or scale.
    #[serde(default)]
    pub uncontrolled: Vec<UncontrolledConsumer>,
    /// What its client can do, as far as Weir knows the words.
    #[serde(default)]
    pub capabilities: Vec<String>,
    pub queues: Vec<QueueReport>,
    pub gauges: BTreeMap<GaugeName, f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueView {
    pub name: QueueName,
    pub group: Option<GroupName>,
    pub topics: Vec<String>,
    pub status: GroupStatus,
    /// Whether it is to stop, by its own pause or the service's.
    pub paused: bool,
    /// How many consumers its live instances report.
    pub consumers: Option<u32>,
    /// How many it is to have, while it is scaled.
    pub wanted_consumers: Option<u32>,
    /// Why a command is not in effect on it, whatever each instance says.
    pub unapplied: Option<String>,
    #[schema(value_type = String)]
    pub source: DecisionSource,
    pub reason: Option<String>,
    pub expires_at: Option<Millis>,
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait, as on a compacted topic.
    #[serde(default)]
    pub upper_bound: bool,
    /// Why Weir cannot keep the offsets of this stopped queue from expiring, if it cannot.
    pub offsets_at_risk: Option<String>,
    pub age_ms: Option<u64>,
    pub drain_ms: Option<u64>,
    pub backlog: Option<u64>,
    pub autoscale: Option<AutoscaleView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoscaleView {
    pub min: u32,
    pub max: u32,
    pub target_age_ms: Millis,
    pub dry_run: bool,
    /// The total that stands, or that a dry run would set.
    pub wanted: Option<u32>,
    /// The instances that it takes to run them.
    pub replicas: Option<u32>,
    pub hold: Option<ScalingHold>,
    pub reason: String,
    pub figures: ScalingStats,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OverrideView {
    /// Names just this override in `overrideId` or `pauseId`. It is the `id` that was sent, unless
    /// there was none or another standing override has the same.
    #[serde(default)]
    pub id: String,
    #[serde(rename = "override")]
    pub order: Override,
    pub at: Millis,
    pub expires_at: Option<Millis>,
}

words! {
    pub enum RuleState as "rule state" {
        Quiet = "quiet",
        /// Its condition is true, and not yet for long enough.
        Pending = "pending",
        Firing = "firing",
        /// It pauses, but lets one consumer run for now.
        Trying = "trying",
        Disabled = "disabled",
        /// It does not fire, and a freeze keeps it from firing.
        Frozen = "frozen",
        /// It does not fire, and its condition is neither true nor false.
        NoData = "no-data",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleView {
    pub name: RuleName,
    pub state: RuleState,
    /// Since when it fires.
    pub since: Option<Millis>,
    /// The `disable-rule` or the `freeze` that holds it.
    pub held_by: Option<OverrideView>,
    /// Its condition; a policy has none.
    pub when: Option<String>,
    pub dry_run: bool,
    /// What its condition comes to now, or `None` for want of data.
    pub holds: Option<bool>,
    pub signals: BTreeMap<String, serde_json::Value>,
}

impl QueueView {
    /// Whether it is to consume nothing: it is paused, or its total is 0.
    pub fn is_stopped(&self) -> bool {
        self.paused || self.wanted_consumers == Some(0)
    }
}

impl RuleView {
    /// Whether it fires, and not as a dry run.
    pub fn acts(&self) -> bool {
        matches!(self.state, RuleState::Firing | RuleState::Trying) && !self.dry_run
    }
}

words! {
    /// From the worst to the best.
    pub enum Severity as "severity" {
        /// Work is not being done, and nobody meant that.
        Critical = "critical",
        Warning = "warning",
        /// Out of the ordinary, but meant or passing.
        Notice = "notice",
        Ok = "ok",
    }
}

/// A watched consumer group that is in trouble, and that no service answers for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupConcern {
    pub group: GroupName,
    pub status: GroupStatus,
    pub severity: Severity,
    pub why: String,
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait, as on a compacted topic.
    #[serde(default)]
    pub upper_bound: bool,
    pub age_ms: Option<u64>,
}

impl GroupConcern {
    /// Gives `None` for a group that is not in trouble.
    pub fn of(group: &GroupLag) -> Option<Self> {
        let severity = match group.status {
            GroupStatus::Stalled => Severity::Critical,
            // A group without members may belong to a batch job, or to an application that is gone.
            GroupStatus::Stopped | GroupStatus::Growing | GroupStatus::Rewound => Severity::Warning,
            GroupStatus::Ok | GroupStatus::Paused | GroupStatus::Unknown => return None,
        };
        let GroupLag { status, lag, upper_bound, age_ms, .. } = *group;
        let why = group.reason.clone();
        Some(Self { group: group.group.clone(), status, severity, why, lag, upper_bound, age_ms })
    }
}
