//! What an instance says about itself once.

use serde::{Deserialize, Serialize};

use super::{
    DependencyName, GroupName, Input, InstanceId, Invalid, QueueName, ServiceName, lenient, limits,
};

/// An instance announces itself. A later one replaces the earlier.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Registration {
    /// The service that the instance belongs to.
    pub service: ServiceName,
    /// The instance.
    pub instance: InstanceId,
    /// What the service does.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The version that the instance runs.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Where the instance answers HTTP.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The port of `url`, for an instance that leaves the host to the REST route.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// Its health endpoint: a URL, or a path under `url`.
    #[serde(
        default,
        alias = "health_url",
        deserialize_with = "lenient::text",
        skip_serializing_if = "Option::is_none"
    )]
    pub health_url: Option<String>,
    /// Its Prometheus endpoint: a URL, or a path under `url`.
    #[serde(
        default,
        alias = "metrics_url",
        deserialize_with = "lenient::text",
        skip_serializing_if = "Option::is_none"
    )]
    pub metrics_url: Option<String>,
    /// How often it beats; 5000 unless given.
    #[serde(
        default,
        alias = "heartbeat_interval_ms",
        deserialize_with = "lenient::count",
        skip_serializing_if = "Option::is_none"
    )]
    pub heartbeat_interval_ms: Option<u32>,
    /// What the service needs in order to work.
    #[serde(
        default,
        deserialize_with = "lenient::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub dependencies: Vec<DependencyName>,
    /// The queues that the instance consumes.
    #[serde(
        default,
        deserialize_with = "lenient::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub queues: Vec<QueueSpec>,
    /// What the instance's client can do, such as `retry-topic`. Weir ignores unknown words.
    #[serde(
        default,
        deserialize_with = "lenient::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub capabilities: Vec<String>,
}

/// A pool of consumers: what is paused and scaled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct QueueSpec {
    /// Its name within the service.
    pub name: QueueName,
    /// The consumer group whose lag is the queue's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupName>,
    /// The topics that it reads; without any, all that the group has commits for.
    #[serde(
        default,
        deserialize_with = "lenient::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub topics: Vec<String>,
    /// How many consumers this instance runs unless told otherwise.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub consumers: Option<u32>,
}

impl Registration {
    /// The capability of a client that reads retry commands from its service's own control topic.
    pub const RETRY_TOPIC: &str = "retry-topic";
    /// The capability of a client that obeys a queue's `unlisted` share.
    pub const UNLISTED_SHARE: &str = "unlisted-share";

    /// A registration with only the required fields.
    pub fn new(service: ServiceName, instance: InstanceId) -> Self {
        Self {
            service,
            instance,
            description: None,
            version: None,
            url: None,
            port: None,
            health_url: None,
            metrics_url: None,
            heartbeat_interval_ms: None,
            dependencies: Vec::new(),
            queues: Vec::new(),
            capabilities: Vec::new(),
        }
    }

    /// Whether the registration lists `capability`, in any case and with `_` for `-`.
    pub fn can(&self, capability: &str) -> bool {
        let is_it = |word: &String| word.trim().replace('_', "-").eq_ignore_ascii_case(capability);
        self.capabilities.iter().any(is_it)
    }
}

impl QueueSpec {
    /// A queue with only a name.
    pub fn new(name: QueueName) -> Self {
        Self { name, group: None, topics: Vec::new(), consumers: None }
    }

    fn validate(&self) -> Result<(), Invalid> {
        limits::consumers(self.consumers)?;
        limits::at_most("topics", self.topics.len(), limits::TOPICS)?;
        let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        match self.topics.iter().find(|t| !(1..250).contains(&t.len()) || !t.chars().all(legal)) {
            Some(topic) => Err(Invalid::new(format!(
                "{topic:?} is no Kafka topic name; for a pattern, leave topics out"
            ))),
            None => Ok(()),
        }
    }
}

impl Input for Registration {
    fn validate(&self) -> Result<(), Invalid> {
        limits::texts(&[
            ("description", &self.description),
            ("version", &self.version),
            ("url", &self.url),
            ("healthUrl", &self.health_url),
            ("metricsUrl", &self.metrics_url),
        ])?;
        limits::heartbeat_interval(self.heartbeat_interval_ms)?;
        limits::at_most("dependencies", self.dependencies.len(), limits::DEPENDENCIES)?;
        limits::at_most("capabilities", self.capabilities.len(), limits::CAPABILITIES)?;
        limits::queues(self.queues.iter().map(|queue| &queue.name))?;
        self.queues
            .iter()
            .try_for_each(|q| q.validate().map_err(|e| e.at(&format!("queue {:?}", q.name))))
    }
}
