//! What Weir decided, and why.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{InstanceId, Millis, QueueName, RuleName, ServiceName};

/// One line of the decision log: an answer to an override, a rule's act, or a confirmation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Decision {
    /// The service, unless the decision is about the whole fleet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceName>,
    /// The queue, unless the decision is about the whole service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
    /// The rule that an override switched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<RuleName>,
    /// An override's command, or `alert`, `resolve`, `try`, `hold`, `applied`, `overdue` or `configure`.
    pub command: String,
    /// Who decided: `override`, `rule:NAME`, `autoscale` or `default`.
    pub source: String,
    /// Why, followed by anything that the reader should know, such as that it had no effect.
    pub reason: String,
    /// Whether it changed what the service, or the automation, does.
    pub changed: bool,
    /// Whether it only says what a rule or the autoscaler would have done.
    #[serde(
        deserialize_with = "super::lenient::or_default",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub dry_run: bool,
    /// For a dry run of a replay or a discard, the token that stands for the letters it counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
    /// The signals that a rule read, by their path.
    pub signals: BTreeMap<String, serde_json::Value>,
    /// The service's control generation after the decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<u64>,
    /// The queue's total of consumers after the decision, while it is scaled. For a whole service,
    /// the total of each of its queues, if they all have the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumers: Option<u32>,
    /// The total before, when the decision changed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_consumers: Option<u32>,
    /// The instances that an `overdue` decision is about; the first hundred.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<InstanceId>,
    /// The `id` of the override behind it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub override_id: Option<String>,
    /// The `by` of the override behind it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// When the override ends by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Millis>,
    /// When it was decided.
    pub at: Millis,
}
