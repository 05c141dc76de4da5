//! What readers see: the values in Redis, the bodies of the API, and the source of the exporter.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::digest::{Digest, GroupConcern};
use crate::domain::alarms::AlarmShardView;
use crate::domain::dead_letters::LetterShardView;
use crate::domain::scaling::{ScalingHold, ScalingStats};
use crate::domain::windows::{ClosedWindow, SeriesStats, SeriesView};
use crate::events::{
    DependencyName, DependencyStatus, GaugeName, GroupLag, GroupName, GroupStatus, HealthWindow,
    InstanceId, Millis, Override, QueueName, QueueReport, RuleName, ServiceName, ServiceStatus,
    UncontrolledConsumer,
};

words! {
    /// A set of views, each under its name.
    pub enum Table as "table" {
        Services = "services",
        Groups = "groups",
        /// The fleet's status, and a digest of each service.
        Fleet = "fleet",
        /// The last hour of each queue and group.
        History = "history",
        /// For each series of business metrics, which of its windows are kept.
        Series = "series",
        Windows = "windows",
        /// How a window shard is doing.
        Shard = "shard",
        LetterShard = "letter-shard",
        AlarmShard = "alarm-shard",
        /// For the exporter alone, so it is not written to Redis.
        Figures = "figures",
    }
}

/// A table of one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place(pub Table, pub i32);

impl From<Table> for Place {
    fn from(table: Table) -> Self {
        Self(table, crate::domain::journal::FLEET)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum View {
    Service(Arc<ServiceView>),
    Group(Arc<GroupLag>),
    Fleet(Arc<FleetView>),
    Digest(Arc<Digest>),
    History(Arc<str>),
    Series(Arc<SeriesView>),
    Window(Arc<ClosedWindow>),
    WindowShard(WindowShardView),
    LetterShard(Arc<LetterShardView>),
    AlarmShard(Arc<AlarmShardView>),
    #[serde(skip)]
    Figures(Arc<SeriesStats>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WindowShardView {
    pub shard: i32,
    pub event_types: usize,
    pub open_windows: usize,
    /// Every window that ends by this time has been published.
    pub closed_through: Option<Millis>,
    /// Windows that end by this time are no longer kept.
    pub kept_after: Millis,
}

impl WindowShardView {
    pub const NAME: &str = "status";
}

#[derive(Clone, Debug, PartialEq)]
pub struct ViewChange {
    pub table: Table,
    pub name: String,
    /// `None` when the thing is gone.
    pub view: Option<View>,
}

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
    pub const ABANDONED: Millis = 15_000;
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

words! {
    /// Whether instances run as the last control record says.
    pub enum Obedience as "control state" {
        Applied = "applied",
        Pending = "pending",
        Overdue = "overdue",
    }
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
    pub control: Option<Obedience>,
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
    pub status: String,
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
    pub control: Option<Obedience>,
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
    pub source: String,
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
