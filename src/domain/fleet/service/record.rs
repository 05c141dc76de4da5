//! The stored form of a service, without its instances.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::claims::Claims;
use super::confirmations::PendingCommand;
use super::guard_mark::GuardMark;
use super::labels::ServiceLabels;
use super::metadata::Queue;
use super::schedule_claims::ScheduleClaims;
use super::throttles::BudgetShare;
use crate::domain::fleet::health_events::PublishedStatuses;
use crate::domain::fleet::overrides::Overrides;
use crate::domain::scaling::ScalingState;
use crate::events::{
    Control, DependencyName, GroupName, GroupStatus, QueueName, RuleName, ServiceStatus,
};

/// A service's value on the compacted topic from which a node restores it. For writing, it borrows
/// from the service's parts.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceRecord<'a> {
    pub description: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "ServiceLabels::is_empty")]
    pub labels: Cow<'a, ServiceLabels>,
    /// The version of the last deploy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Cow<'a, str>>,
    pub status: ServiceStatus,
    /// Whether the config file lists the service.
    pub listed: bool,
    pub dependencies: Cow<'a, [DependencyName]>,
    pub queues: Cow<'a, BTreeMap<QueueName, Queue>>,
    #[serde(rename = "orders")]
    pub overrides: Cow<'a, Overrides>,
    /// The groups whose queues are stopped for a skip or a seek, each with the reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub move_stops: Cow<'a, BTreeMap<GroupName, String>>,
    /// What each firing rule demands.
    pub claims: Cow<'a, Claims>,
    /// What each schedule with an open window demands.
    #[serde(skip_serializing_if = "ScheduleClaims::is_empty")]
    pub schedules: Cow<'a, ScheduleClaims>,
    /// For each rule that a config change has just added or edited, whether it may pause the service.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub guard_marks: Cow<'a, BTreeMap<RuleName, GuardMark>>,
    /// Each queue's share of the `max_rate` of a dependency.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub budgets: Cow<'a, BTreeMap<QueueName, BudgetShare>>,
    #[serde(rename = "scaled")]
    pub scaling: Cow<'a, BTreeMap<QueueName, ScalingState>>,
    /// The last published status of each queue, so that a node that takes over does not publish it
    /// again.
    #[serde(rename = "statuses", skip_serializing_if = "BTreeMap::is_empty")]
    pub queue_statuses: Cow<'a, BTreeMap<QueueName, GroupStatus>>,
    /// The last control record.
    pub control: Option<Cow<'a, Control>>,
    /// Whether `control` was published by a release with storage format 1, which compressed it.
    #[serde(skip)]
    pub has_compressed_control: bool,
    /// The commands that are not known to be in effect yet.
    #[serde(rename = "awaited")]
    pub pending_commands: Cow<'a, [PendingCommand]>,
    /// The last published status of each dependency that the instances report.
    #[serde(skip_serializing_if = "PublishedStatuses::is_empty")]
    pub dependency_statuses: Cow<'a, PublishedStatuses>,
}
