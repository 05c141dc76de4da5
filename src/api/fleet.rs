//! The *views* of services and of the fleet: the JSON that Redis holds and the API returns.
//!
//! The fleet is all services that Weir knows. `fleet_projection` builds these views. The doc
//! comments of their types and fields are published in the OpenAPI spec.
//!
//! The views use these terms:
//!
//! - A *control record* tells a service's instances which queues to pause and how many consumers to
//!   run. Its *generation* is its sequence number, which heartbeats report once it is applied.
//! - A queue's *total* is its number of consumers, summed over all instances.
//! - A *signal* is a value that a rule's condition can read, such as a dependency's status.
//! - A *policy* acts like a rule, but is written in Rust and not as a condition.
//! - A *freeze* is an override that keeps rules and autoscalers from changing anything.
//! - A rule is *trying* during a trial run. Once it has paused for `try_after`, it lets one
//!   consumer of each queue run for `try_for`, to test whether the fault has passed.
//! - A *watched* group is one whose lag Weir measures: by default every group that it may see.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::budgets::BudgetView;
use super::limits::LimitView;
use super::moves::MoveView;
pub use crate::domain::fleet::ControlState;
use crate::domain::scaling::{ScalingHold, ScalingStats};
use crate::domain::schedule::Window;
use crate::events::{
    DecisionSource, DependencyName, DependencyStatus, GaugeName, GroupLag, GroupName, GroupStatus,
    HealthStatus, HealthWindow, InstanceId, Millis, Override, QueueName, QueueReport, RetryTopics,
    RuleName, ServiceName, ServiceStatus, Topic, UncontrolledConsumer,
};

/// The state of the fleet as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetView {
    /// When this view was written. That happens about once a second, so it dates the other views
    /// too.
    pub at: Millis,
    /// The watermark: the time up to which every heartbeat and override has been applied.
    pub progress: Option<Millis>,
    /// Whether Weir is in touch with Kafka, so that rules act. It may still be `behind` on some
    /// partitions.
    pub current: bool,
    /// The partitions of the overrides, registrations and heartbeats that Weir is over 3 s behind
    /// on. The instances that send to them are `unknown`.
    #[serde(default)]
    pub behind: Vec<BehindPartition>,
    /// The overrides in force for the whole fleet.
    pub overrides: Vec<OverrideView>,
    /// The skips and seeks that are under way.
    #[serde(default)]
    pub moves: Vec<MoveView>,
    /// The dependencies that Weir probes.
    pub dependencies: BTreeMap<DependencyName, DependencyView>,
    /// The dependencies that have a `max_rate`.
    #[serde(default)]
    pub budgets: Vec<BudgetView>,
    /// The rules that select no known service, which may be a typing error.
    pub idle_rules: Vec<RuleName>,
    /// The rules that watch consumer groups.
    #[serde(default)]
    pub group_rules: Vec<GroupRuleView>,
    #[serde(default)]
    pub unconfirmed_rules: Vec<UnconfirmedRule>,
    #[serde(default)]
    pub schedules: Vec<ScheduleView>,
    /// The worst 100 consumer groups that are in trouble and belong to no service.
    #[serde(default)]
    pub groups: Vec<GroupConcern>,
    /// How many such groups there are in all.
    #[serde(default)]
    pub groups_total: usize,
    /// The worst 10 watched groups. The group of a service is among them only while it is in trouble.
    #[serde(default)]
    pub worst_groups: Vec<GroupConcern>,
    /// How many groups are watched.
    #[serde(default)]
    pub watched_groups: usize,
    /// The limits that tenants are at, the oldest first.
    #[serde(default)]
    pub limits: Vec<LimitView>,
}

impl FleetView {
    /// This view is rewritten about once a second, so at this age no node is writing it.
    pub const MAX_AGE: Millis = 15_000;
    /// The view leads with this many of the worst groups.
    pub const MAX_WORST_GROUPS: usize = 10;
    /// The sentence to show while `current` is false, because Weir is out of touch with Kafka.
    pub const BEHIND: &str =
        "Weir is behind its inputs. Until it has caught up, rules hold and nothing is marked down.";
    /// The name of this view in the fleet's table, which is a hash in Redis.
    pub const NAME: &str = "status";
}

/// A partition of an input that Weir has not read up to now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BehindPartition {
    /// The topic, without the prefix of its name.
    #[schema(value_type = String)]
    pub topic: Topic,
    /// The partition, or null if Weir knows none of the topic's.
    pub partition: Option<i32>,
    /// The time up to which it has been read, if that is known.
    pub watermark: Option<Millis>,
}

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

/// An override that is in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OverrideView {
    /// The id that selects this override alone in `overrideId` or `pauseId`. It is the `id` that
    /// was sent, unless there was none or another override in force has the same.
    #[serde(default)]
    pub id: String,
    #[serde(rename = "override")]
    pub request: Override,
    /// The state that it puts its target in, in words, such as `scaled to 4 consumers`.
    #[serde(default)]
    pub effect: String,
    /// Who sent it, in words: its `by`, or else `an override`.
    #[serde(default)]
    pub actor: String,
    /// When the broker appended the override.
    pub at: Millis,
    pub expires_at: Option<Millis>,
}

string_enum! {
    pub enum RuleState as "rule state" {
        /// The condition is false.
        Quiet = "quiet",
        /// The condition is true, but has not been for long enough.
        Pending = "pending",
        /// A config change would have the rule pause many services, so it waits for `confirm-rule`.
        Unconfirmed = "unconfirmed",
        Firing = "firing",
        /// The rule pauses a queue, but lets one consumer run for a while.
        Trying = "trying",
        Disabled = "disabled",
        /// The rule does not fire, and a freeze keeps it from firing.
        Frozen = "frozen",
        /// The rule does not fire, and its condition cannot be evaluated.
        NoData = "no-data",
    }
}

/// One rule or policy, as it applies to one service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleView {
    pub name: RuleName,
    pub state: RuleState,
    /// When the rule began to fire.
    pub since: Option<Millis>,
    /// The `disable-rule` or `freeze` override that keeps the rule from acting.
    pub held_by: Option<OverrideView>,
    /// The rule's condition. A policy has none.
    pub when: Option<String>,
    pub dry_run: bool,
    /// Whether the condition is true now. It is null if a signal has no data.
    pub holds: Option<bool>,
    /// The values that the condition has read, by the signal's path.
    pub signals: BTreeMap<String, serde_json::Value>,
    /// Whether the rule can select other services too, by a pattern, a list or labels.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// The state of each queue, if the rule's `queue` is a pattern or a list. The first is the most
    /// urgent, and `state`, `holds` and `signals` are its.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<RuleQueueView>,
}

/// The state of a rule for one of the queues that it selects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RuleQueueView {
    pub name: QueueName,
    pub state: RuleState,
    /// When the rule began to fire for this queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Millis>,
}

/// A rule that watches consumer groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupRuleView {
    pub name: RuleName,
    pub dry_run: bool,
    /// How many of the groups that it selects are in each state.
    pub states: BTreeMap<RuleState, usize>,
    /// The first 200 groups that are firing, pending or without data, in that order.
    pub groups: Vec<GroupMatchView>,
}

/// The state of a rule for one consumer group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GroupMatchView {
    pub group: GroupName,
    pub state: RuleState,
    /// When the rule began to fire for this group.
    pub since: Option<Millis>,
    /// Whether the condition is true now, or null if it has no data.
    pub holds: Option<bool>,
    /// The values that the condition has read, by the signal's path.
    pub signals: BTreeMap<String, serde_json::Value>,
}

impl GroupRuleView {
    pub fn firing_count(&self) -> usize {
        self.states.get(&RuleState::Firing).copied().unwrap_or(0)
    }

    /// Returns those of the listed groups for which the rule fires.
    pub fn firing(&self) -> impl Iterator<Item = &GroupMatchView> {
        self.groups.iter().filter(|one| one.state.is_firing())
    }

    /// Returns whether `groups` has all that are firing, pending or without data.
    pub fn is_complete(&self) -> bool {
        let counts = self.states.iter().filter(|(state, _)| state.is_noteworthy());
        counts.map(|(_, count)| count).sum::<usize>() == self.groups.len()
    }
}

impl RuleState {
    /// Returns whether a group in this state is listed by name.
    pub fn is_noteworthy(self) -> bool {
        matches!(self, Self::Firing | Self::Pending | Self::NoData)
    }

    pub fn is_firing(self) -> bool {
        matches!(self, Self::Firing | Self::Trying)
    }

    /// Ranks the states for summing several up, the most urgent lowest. A rule thus counts as
    /// disabled or without data only if it is so wherever else it applies.
    pub fn urgency(self) -> u8 {
        match self {
            Self::Unconfirmed => 0,
            Self::Firing => 1,
            Self::Trying => 2,
            Self::Pending => 3,
            Self::Quiet => 4,
            Self::Frozen => 5,
            Self::NoData => 6,
            Self::Disabled => 7,
        }
    }
}

string_enum! {
    pub enum ScheduleState as "schedule state" {
        /// A window is open, and the schedule acts.
        Open = "open",
        Closed = "closed",
        /// `disable-rule` has switched the schedule off.
        Disabled = "disabled",
        /// A window is open, and a freeze has kept the schedule from acting on the service.
        Frozen = "frozen",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleView {
    pub name: RuleName,
    pub state: ScheduleState,
    /// What the schedule does, such as `scale billing-* to 2`.
    pub does: String,
    /// When it does that, such as `0 2 * * SUN in Europe/Prague, for 30m`.
    pub timing: String,
    pub dry_run: bool,
    /// The window that is open now.
    pub current: Option<Window>,
    /// The next window to open.
    pub next: Option<Window>,
}

/// A rule that waits for `confirm-rule`, because a config change would have it pause many services.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UnconfirmedRule {
    pub rule: RuleName,
    /// The text of its alert.
    pub reason: String,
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

impl RuleView {
    /// Returns whether the rule fires, and not as a dry run.
    pub fn acts(&self) -> bool {
        self.state.is_firing() && !self.dry_run
    }
}

string_enum! {
    /// How urgently something needs attention, from the worst to the best.
    pub enum Severity as "severity" {
        /// Work is not being done, and nobody intended that.
        Critical = "critical",
        Warning = "warning",
        /// Something is out of the ordinary, but it is intended or will pass.
        Notice = "notice",
        Ok = "ok",
    }
}

/// How a watched consumer group is doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupConcern {
    pub group: GroupName,
    /// A service that has the group as that of a queue.
    pub service: Option<ServiceName>,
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
    pub fn new(group: &GroupLag, service: Option<&ServiceName>) -> Self {
        let GroupLag { status, lag, upper_bound, age_ms, .. } = *group;
        let (severity, why) = (GroupRank::from(group).severity(), group.reason.clone());
        let (group, service) = (group.group.clone(), service.cloned());
        Self { group, service, status, severity, why, lag, upper_bound, age_ms }
    }

    /// Returns the worst of some groups that are in trouble, each of them once.
    pub fn worst<'a>(troubled: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let by_name = BTreeMap::from_iter(troubled.map(|one| (&one.group, one)));
        let mut all = Vec::from_iter(by_name.into_values());
        // The number of members only tells an abandoned group, which is not in trouble.
        all.sort_by_key(|one| {
            GroupRank { status: one.status, members: None, age_ms: one.age_ms }.sort_key()
        });
        all.into_iter().take(FleetView::MAX_WORST_GROUPS).cloned().collect()
    }
}

/// The fields of a group's view that say how bad its state is.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupRank {
    pub status: GroupStatus,
    members: Option<u32>,
    age_ms: Option<u64>,
}

impl From<&GroupLag> for GroupRank {
    fn from(group: &GroupLag) -> Self {
        Self { status: group.status, members: group.members, age_ms: group.age_ms }
    }
}

impl GroupRank {
    /// A group without members counts as abandoned once its records have waited this long. Kafka
    /// keeps the offsets of an application that is gone for a week.
    const ABANDONED_AFTER_MS: u64 = 86_400_000;

    pub fn severity(self) -> Severity {
        let is_abandoned = self.members == Some(0) && self.age_ms >= Some(Self::ABANDONED_AFTER_MS);
        match self.status {
            GroupStatus::Stalled => Severity::Critical,
            GroupStatus::Stopped if is_abandoned => Severity::Notice,
            // A group without members may belong to a batch job.
            GroupStatus::Stopped | GroupStatus::Growing | GroupStatus::Rewound => Severity::Warning,
            GroupStatus::Ok | GroupStatus::Paused | GroupStatus::Unknown => Severity::Ok,
        }
    }

    /// Returns whether the group needs attention, which an abandoned one does not.
    pub fn is_in_trouble(self) -> bool {
        self.severity() <= Severity::Warning
    }

    /// Returns a key that sorts the worst group first.
    pub fn sort_key(self) -> impl Ord + use<> {
        use GroupStatus::*;
        let worst_first = [Stalled, Stopped, Rewound, Growing, Paused, Unknown, Ok];
        let status = worst_first.iter().position(|status| *status == self.status);
        // The age of a healthy backlog flickers, and would shuffle the list every second.
        let step = if self.status == Ok { 10_000 } else { 1 };
        (self.severity(), status, Reverse(self.age_ms.map(|ms| ms / step)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abandoned_group_ranks_below_every_live_one_that_is_in_trouble() {
        let rank = |status, members, hours: u64| GroupRank {
            status,
            members: Some(members),
            age_ms: Some(hours * 3_600_000),
        };
        let worst_first = [
            rank(GroupStatus::Stalled, 1, 0),
            rank(GroupStatus::Stopped, 1, 100),
            rank(GroupStatus::Stopped, 0, 1),
            rank(GroupStatus::Growing, 1, 0),
            rank(GroupStatus::Stopped, 0, 150),
            rank(GroupStatus::Ok, 1, 200),
        ];
        assert!(worst_first.is_sorted_by(|a, b| a.sort_key() < b.sort_key()));
        assert_eq!(worst_first.iter().position(|rank| !rank.is_in_trouble()), Some(4));
    }
}
