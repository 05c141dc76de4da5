//! The registration, in which an instance describes itself.
//!
//! The `lenient` deserializers accept values as people type them, such as numbers in quotes, or
//! `null` for an absent value.

use serde::{Deserialize, Serialize};

use super::invalid::Invalid;
use super::json::Input;
use super::labels::{Labels, check_labels, read_labels};
use super::names::{DependencyName, GroupName, InstanceId, QueueName, ServiceName};
use super::{lenient, limits};

/// The description of one instance. A later registration replaces an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Registration {
    /// The service that the instance belongs to.
    pub service: ServiceName,
    /// The id of the instance.
    pub instance: InstanceId,
    /// What the service does.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The version that the instance runs.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The base URL of the instance's HTTP server.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The HTTP port, for an instance that registers through the REST API and lets Weir take the
    /// host from its connection.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The health endpoint: a URL, or a path under `url`.
    #[serde(
        default,
        alias = "health_url",
        deserialize_with = "lenient::text",
        skip_serializing_if = "Option::is_none"
    )]
    pub health_url: Option<String>,
    /// The Prometheus endpoint: a URL, or a path under `url`.
    #[serde(
        default,
        alias = "metrics_url",
        deserialize_with = "lenient::text",
        skip_serializing_if = "Option::is_none"
    )]
    pub metrics_url: Option<String>,
    /// The time between heartbeats. The default is 5000.
    #[serde(
        default,
        alias = "heartbeat_interval_ms",
        deserialize_with = "lenient::whole_millis",
        skip_serializing_if = "Option::is_none"
    )]
    pub heartbeat_interval_ms: Option<u32>,
    /// The dependencies that the service needs in order to work.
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
    /// Keys and values by which the config selects the service, such as `{"team": "payments"}`.
    #[serde(default, deserialize_with = "read_labels", skip_serializing_if = "Labels::is_empty")]
    #[cfg_attr(feature = "server", schema(value_type = std::collections::BTreeMap<String, String>))]
    pub labels: Labels,
}

/// A queue: a pool of consumers that Weir pauses and scales together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueueSpec {
    /// The name of the queue, which is unique within the service.
    pub name: QueueName,
    /// The consumer group whose lag is the queue's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupName>,
    /// The topics that the queue reads. The default is every topic for which the group has
    /// committed offsets.
    #[serde(
        default,
        deserialize_with = "lenient::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub topics: Vec<String>,
    /// How many consumers this instance runs while Weir does not scale the queue.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub consumers: Option<u32>,
    /// False if the capability `replay` does not hold for this queue.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub replay: Option<bool>,
    /// False if the capability `throttle` does not hold for this queue.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub throttle: Option<bool>,
    /// Whether each instance reads the queue in a group of its own. Weir never scales such a queue.
    /// Without this field, Weir compares the groups that the instances register.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub per_instance: Option<bool>,
    /// The retry topics of the queue's handler, which the client stops and throttles with it.
    #[serde(
        default,
        deserialize_with = "lenient::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub retries: Vec<RetryTopics>,
}

/// Topics from which a queue's handler gets its failed records again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RetryTopics {
    /// The consumer group that reads them, which may be the queue's own.
    pub group: GroupName,
    /// The names of the topics.
    pub topics: Vec<String>,
}

impl Registration {
    /// The capability of a client that reads Weir's commands to retry dead letters from its
    /// service's own topic, `PREFIX.control.SERVICE`.
    pub(crate) const RETRY_TOPIC: &str = "retry-topic";
    /// The capability of a client that obeys the field `unlisted` in a control record: the number
    /// of consumers for an instance that the record does not name.
    pub(crate) const UNLISTED_SHARE: &str = "unlisted-share";
    /// The capability of a client that keeps to the `rate` of a queue in a control record.
    pub(crate) const THROTTLE: &str = "throttle";
    /// The capability of a client that runs the record of a retry command through the handler of
    /// the queue that the letter names.
    pub(crate) const REPLAY: &str = "replay";

    /// Creates a registration with only the required fields.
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
            labels: Labels::new(),
        }
    }

    /// Returns whether the registration lists `capability`, ignoring case and reading `_` as `-`.
    pub(crate) fn can(&self, capability: &str) -> bool {
        let matches =
            |word: &String| word.trim().replace('_', "-").eq_ignore_ascii_case(capability);
        self.capabilities.iter().any(matches)
    }
}

impl QueueSpec {
    /// Creates a queue with only a name.
    pub fn new(name: QueueName) -> Self {
        Self {
            name,
            group: None,
            topics: Vec::new(),
            consumers: None,
            replay: None,
            throttle: None,
            per_instance: None,
            retries: Vec::new(),
        }
    }

    fn validate(&self) -> Result<(), Invalid> {
        limits::consumers(self.consumers)?;
        if self.retries.iter().any(|retry| retry.topics.is_empty()) {
            return Err(Invalid::new("an entry of retries names no topic"));
        }
        let mut topics = self.topics.iter().chain(self.retries.iter().flat_map(|it| &it.topics));
        limits::at_most("topics", topics.clone().count(), limits::TOPICS)?;
        let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        match topics.find(|t| !(1..250).contains(&t.len()) || !t.chars().all(legal)) {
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
        check_labels(&self.labels)?;
        limits::queues(self.queues.iter().map(|queue| &queue.name))?;
        self.queues
            .iter()
            .try_for_each(|q| q.validate().map_err(|e| e.at(&format!("queue {:?}", q.name))))
    }
}
