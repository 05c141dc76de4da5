//! The heartbeat, in which an instance reports its state every few seconds.
//!
//! The `lenient` deserializers accept values as people type them, such as numbers in quotes.
//! `masked_text` also masks any credentials in the text.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::invalid::Invalid;
use super::json::Input;
use super::names::{DependencyName, GaugeName, InstanceId, QueueName, ServiceName};
use super::{lenient, limits};

string_enum! {
    /// The lifecycle state of an instance.
    #[derive(Default)]
    pub enum InstanceStatus as "status" {
        /// The instance is alive, but does not work yet.
        Starting = "starting",
        /// The instance is running.
        #[default]
        Up = "up",
        /// The instance has reported a failure, or has missed three heartbeats.
        Down = "down" | "out-of-service",
        /// The instance is shutting down on purpose.
        Stopping = "stopping",
    }
}

string_enum! {
    /// The status of a dependency. The variants are ordered from least to most severe.
    #[derive(Default)]
    pub enum DependencyStatus as "dependency status" {
        /// There is no recent report or probe.
        #[default]
        Unknown = "unknown",
        /// The dependency responds.
        Up = "up",
        /// The dependency responds slowly.
        Overloaded = "overloaded" | "slow",
        /// The dependency does not respond, or responds with a failure.
        Down = "down" | "out-of-service",
    }
}

/// The periodic report of one instance. A heartbeat from an unknown instance registers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Heartbeat {
    /// The service that the instance belongs to.
    pub service: ServiceName,
    /// The id of the instance.
    pub instance: InstanceId,
    /// The lifecycle state of the instance.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub status: InstanceStatus,
    /// Whether the instance is ready for work. By default it is ready while its status is `up`.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// The generation of the last control record that the instance has applied.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub generation: Option<u64>,
    /// The time between heartbeats, for an instance that sends no registration.
    #[serde(
        default,
        alias = "heartbeat_interval_ms",
        deserialize_with = "lenient::whole_millis",
        skip_serializing_if = "Option::is_none"
    )]
    pub heartbeat_interval_ms: Option<u32>,
    /// The state of the instance's queues.
    #[serde(
        default,
        deserialize_with = "lenient::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub queues: Vec<QueueReport>,
    /// The status of each dependency, as this instance sees it.
    #[serde(
        default,
        deserialize_with = "lenient::map",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub dependencies: BTreeMap<DependencyName, DependencyStatus>,
    /// Any numbers that rules should be able to read.
    #[serde(
        default,
        deserialize_with = "lenient::numbers",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub gauges: BTreeMap<GaugeName, f64>,
    /// Why the instance does not start its consumers or is not ready.
    #[serde(
        default,
        deserialize_with = "lenient::masked_text",
        skip_serializing_if = "Option::is_none"
    )]
    pub problem: Option<String>,
    /// The consumers that run in the instance, and that its client cannot pause or scale.
    #[serde(
        default,
        deserialize_with = "lenient::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub uncontrolled: Vec<UncontrolledConsumer>,
}

/// A consumer that goes on running whatever Weir commands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct UncontrolledConsumer {
    /// The consumer's name in the application, such as the name of a binding.
    pub name: QueueName,
    /// The framework that runs the consumer, such as `kafka-streams` or `spring-cloud-stream`.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The consumer group.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

/// The state of one queue on one instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueueReport {
    /// The name of the queue.
    pub name: QueueName,
    /// Whether the queue is paused and none of its handlers is still running.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
    /// Whether the application itself has paused the queue or a partition of it, whatever Weir wants.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub paused_by_application: Option<bool>,
    /// The number of consumers that this instance runs.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub consumers: Option<u32>,
    /// The number of unprocessed records on this instance's partitions.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub backlog: Option<u64>,
    /// The number of records processed since the instance started.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub processed: Option<u64>,
    /// The number of handler calls that failed since the instance started.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub failed: Option<u64>,
    /// Time spent in handlers since the instance started, summed over its consumers.
    #[serde(
        default,
        alias = "busy_ms",
        deserialize_with = "lenient::millis",
        skip_serializing_if = "Option::is_none"
    )]
    pub busy_ms: Option<f64>,
}

impl Heartbeat {
    /// Creates a heartbeat with the status `up` and no other details.
    pub fn new(service: ServiceName, instance: InstanceId) -> Self {
        Self {
            service,
            instance,
            status: InstanceStatus::Up,
            ready: None,
            generation: None,
            heartbeat_interval_ms: None,
            queues: Vec::new(),
            dependencies: BTreeMap::new(),
            gauges: BTreeMap::new(),
            problem: None,
            uncontrolled: Vec::new(),
        }
    }
}

impl QueueReport {
    /// Creates a report with only the queue's name.
    pub fn new(name: QueueName) -> Self {
        Self {
            name,
            paused: None,
            paused_by_application: None,
            consumers: None,
            backlog: None,
            processed: None,
            failed: None,
            busy_ms: None,
        }
    }
}

impl Input for Heartbeat {
    fn validate(&self) -> Result<(), Invalid> {
        limits::heartbeat_interval(self.heartbeat_interval_ms)?;
        limits::at_most("dependencies", self.dependencies.len(), limits::DEPENDENCIES)?;
        limits::at_most("gauges", self.gauges.len(), limits::GAUGES)?;
        limits::texts(&[("problem", &self.problem)])?;
        limits::at_most("uncontrolled consumers", self.uncontrolled.len(), limits::QUEUES)?;
        for consumer in &self.uncontrolled {
            limits::texts(&[("kind", &consumer.kind), ("group", &consumer.group)])
                .map_err(|error| error.at("uncontrolled"))?;
        }
        limits::queues(self.queues.iter().map(|queue| &queue.name))?;
        self.queues.iter().try_for_each(|queue| limits::consumers(queue.consumers))
    }
}
