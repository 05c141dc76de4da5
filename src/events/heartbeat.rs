//! What an instance says about itself every few seconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    DependencyName, GaugeName, Input, InstanceId, Invalid, QueueName, ServiceName, lenient, limits,
};

words! {
    /// Where an instance is in its life.
    #[derive(Default)]
    pub enum InstanceStatus as "status" {
        /// Alive, and not at work yet.
        Starting = "starting",
        /// At work.
        #[default]
        Up = "up",
        /// Failed: it says so, or it missed three beats.
        Down = "down" | "out-of-service",
        /// Leaving on purpose.
        Stopping = "stopping",
    }
}

words! {
    /// How a dependency is doing, from least to most alarming.
    #[derive(Default)]
    pub enum DependencyStatus as "dependency status" {
        /// Nobody can say.
        #[default]
        Unknown = "unknown",
        /// It answers.
        Up = "up",
        /// It answers, slowly.
        Overloaded = "overloaded" | "slow",
        /// It does not answer, or answers with a failure.
        Down = "down" | "out-of-service",
    }
}

/// A sign of life. One from an unknown instance registers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Heartbeat {
    /// The service that the instance belongs to.
    pub service: ServiceName,
    /// The instance.
    pub instance: InstanceId,
    /// Where it is in its life.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub status: InstanceStatus,
    /// Whether it takes work; unless given, whether it is `up`.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// The last control record that it applied.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub generation: Option<u64>,
    /// How often it beats, for an instance that sends no registration.
    #[serde(
        default,
        alias = "heartbeat_interval_ms",
        deserialize_with = "lenient::count",
        skip_serializing_if = "Option::is_none"
    )]
    pub heartbeat_interval_ms: Option<u32>,
    /// The state of its queues.
    #[serde(
        default,
        deserialize_with = "lenient::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub queues: Vec<QueueReport>,
    /// Its own view of what it depends on.
    #[serde(
        default,
        deserialize_with = "lenient::map",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub dependencies: BTreeMap<DependencyName, DependencyStatus>,
    /// Any numbers that rules should see.
    #[serde(
        default,
        deserialize_with = "lenient::numbers",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub gauges: BTreeMap<GaugeName, f64>,
    /// Why the instance holds its consumers back or is not ready.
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
    /// Its name in the application, such as that of a binding.
    pub name: QueueName,
    /// What runs it, such as `kafka-streams` or `spring-cloud-stream`.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Its consumer group.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

/// One queue on one instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueueReport {
    /// The queue.
    pub name: QueueName,
    /// True once it is paused and no handler is running.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
    /// This instance's own count of consumers.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub consumers: Option<u32>,
    /// Records that wait for this instance.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub backlog: Option<u64>,
    /// Records processed since the instance started.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub processed: Option<u64>,
    /// Time spent in handlers since the instance started, summed over its consumers.
    #[serde(
        default,
        alias = "busy_ms",
        deserialize_with = "lenient::amount",
        skip_serializing_if = "Option::is_none"
    )]
    pub busy_ms: Option<f64>,
}

impl Heartbeat {
    /// A beat that says `up` and nothing else.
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
    /// A report with only a name.
    pub fn new(name: QueueName) -> Self {
        Self { name, paused: None, consumers: None, backlog: None, processed: None, busy_ms: None }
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
