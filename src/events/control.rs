//! The control record, which tells a service's instances what to pause, scale and throttle.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::decision::{DecisionKind, DecisionSource};
use super::lenient;
use super::names::{InstanceId, QueueName, ServiceName};
use super::time::Millis;

/// A service's whole desired state. The last record with the service's name as its key wins.
///
/// Unknown commands and sources are kept as text, so that a client obeys what a later Weir writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Control {
    /// The last change: `pause`, `resume`, `scale` or `throttle`. It is only informative; clients
    /// obey the other fields.
    pub command: DecisionKind,
    /// The service that the record is for.
    pub service: ServiceName,
    /// The sequence number of the service's control records. Instances report the last one that
    /// they applied.
    pub generation: u64,
    /// When Weir decided on this state.
    #[serde(default)]
    pub issued_at: Millis,
    /// Whether the whole service is paused, including queues that `queues` does not list.
    pub paused: bool,
    /// Who paused the whole service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<DecisionSource>,
    /// Why the whole service is paused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When the pause of the whole service ends by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Millis>,
    /// The desired state of each queue. A queue that is not listed runs as its instances configured
    /// it.
    // `lenient::map` reads `null` as an empty map, and drops entries whose value is `null`.
    #[serde(default, deserialize_with = "lenient::map")]
    pub queues: BTreeMap<QueueName, QueueControl>,
}

/// One queue's desired state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct QueueControl {
    /// Whether the queue itself is paused.
    pub paused: bool,
    /// The total of consumers over all instances, while the queue is scaled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumers: Option<u32>,
    /// How many of `consumers` each instance runs.
    #[serde(deserialize_with = "lenient::map", skip_serializing_if = "BTreeMap::is_empty")]
    pub instances: BTreeMap<InstanceId, u32>,
    /// How many consumers an instance runs if `instances` does not list it. This is the most that
    /// any instance is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unlisted: Option<u32>,
    /// The most records a second over all instances, while the queue is throttled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    /// Each partition's share of `rate`, by topic and indexed by partition. A partition that is not
    /// listed gets `rate` divided by the number of partitions that the consumer subscribes to.
    #[serde(deserialize_with = "lenient::map", skip_serializing_if = "BTreeMap::is_empty")]
    pub partition_rates: BTreeMap<String, Vec<f64>>,
    /// Who decided: `override`, `rule:NAME`, `schedule:NAME`, `dependency:NAME`, `autoscale` or
    /// `default`.
    pub source: DecisionSource,
    /// The reason for the decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When the override or the schedule's window that caused this state ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Millis>,
}

impl Control {
    /// The partition of the control topic that holds these records.
    pub(crate) const PARTITION: i32 = 0;

    /// Returns whether `queue` is paused, by its own pause or by that of the service.
    pub fn pauses(&self, queue: &str) -> bool {
        self.paused || self.queues.get(queue).is_some_and(|queue| queue.paused)
    }

    /// Returns how many consumers `instance` must run for `queue`. `None` means that the instance
    /// keeps its configured count.
    pub fn share(&self, queue: &str, instance: &str) -> Option<u32> {
        let queue = self.queues.get(queue)?;
        // A total of 0 stops every instance, also in a record that has no `unlisted`.
        let stopped = queue.consumers.filter(|total| *total == 0);
        queue.instances.get(instance).copied().or(queue.unlisted).or(stopped)
    }
}
