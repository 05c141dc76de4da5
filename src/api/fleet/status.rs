//! The JSON that the API returns for the *fleet*, which is all services that Weir knows, as a whole.
//!
//! A *watched* group is one whose lag Weir measures: by default every group that it may see.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::overrides::OverrideView;
use super::rules::{GroupRuleView, UnconfirmedRule};
use super::schedules::ScheduleView;
use super::service::DependencyView;
use super::severity::GroupConcern;
use crate::api::budgets::BudgetView;
use crate::api::limits::LimitView;
use crate::api::moves::MoveView;
use crate::events::{DependencyName, Millis, RuleName, Topic};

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
    /// A sentence for each Kafka Connect cluster whose connectors cannot be listed, with the cause.
    #[serde(default)]
    pub connect_problems: Vec<String>,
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
