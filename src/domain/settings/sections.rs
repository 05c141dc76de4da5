//! The sections `[fleet]` and `[[service]]`. The other sections are with the code that uses them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::domain::probe::{endpoint, http_url, without_secrets};
use crate::events::{
    DependencyName, GroupName, Input, InstanceId, Invalid, QueueName, QueueSpec, Registration,
    ServiceName, Span,
};

/// `[fleet]`: the deadlines by which Weir judges instances and commands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FleetSettings {
    /// Extra time for every heartbeat deadline after Weir was down, behind or cut off from Kafka.
    pub grace: Span,
    /// How long a dead instance stays listed.
    pub expire_after: Span,
    /// How long an instance may take to apply a command before it is shown as overdue.
    pub apply_within: Span,
    /// How long a service's instances must stay the same before shares of consumers move.
    pub settle: Span,
    /// The age at which a pause with no planned end raises an alert.
    pub long_pause: Span,
    /// How often health windows are published.
    pub windows_every: Span,
}

impl Default for FleetSettings {
    fn default() -> Self {
        Self {
            grace: Span::from_secs(10),
            expire_after: Span::from_secs(600),
            apply_within: Span::from_secs(30),
            settle: Span::from_secs(5),
            long_pause: Span::from_secs(3_600),
            windows_every: Span::from_secs(60),
        }
    }
}

impl FleetSettings {
    pub fn validate(&self) -> Result<(), Invalid> {
        let [none, second, hour, day, month] =
            [0, 1, 3_600, 86_400, 2_592_000].map(Span::from_secs);
        let ranges = [
            ("grace", self.grace, none..=hour, "0s to 1h"),
            ("expire_after", self.expire_after, second..=month, "1s to 30d"),
            ("apply_within", self.apply_within, second..=day, "1s to 24h"),
            ("settle", self.settle, none..=hour, "0s to 1h"),
            ("long_pause", self.long_pause, second..=month, "1s to 30d"),
            ("windows_every", self.windows_every, second..=day, "1s to 24h"),
        ];
        let out_of_range = ranges.into_iter().find(|(_, span, range, _)| !range.contains(span));
        out_of_range.map_or(Ok(()), |(key, .., range)| {
            Err(Invalid::new(format!("fleet.{key}: choose from {range}")))
        })
    }
}

/// `[[service]]`: a service that is known without a registration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownService {
    pub name: ServiceName,
    pub description: Option<String>,
    #[serde(default)]
    pub dependencies: Vec<DependencyName>,
    #[serde(default, alias = "queue")]
    pub queues: Vec<KnownQueue>,
    #[serde(default, alias = "instance")]
    pub instances: Vec<KnownInstance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownQueue {
    pub name: QueueName,
    pub group: Option<GroupName>,
    #[serde(default)]
    pub topics: Vec<String>,
}

/// An instance whose health probe stands in for its heartbeats, unless it sends some.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownInstance {
    pub name: InstanceId,
    pub url: Option<String>,
    pub health_url: Option<String>,
    pub metrics_url: Option<String>,
}

impl KnownService {
    pub fn queue_specs(&self) -> Vec<QueueSpec> {
        let spec = |queue: &KnownQueue| QueueSpec {
            group: queue.group.clone(),
            topics: queue.topics.clone(),
            ..QueueSpec::new(queue.name.clone())
        };
        self.queues.iter().map(spec).collect()
    }

    /// Returns the registration that an instance of this service would send.
    fn registration(&self, instance: InstanceId) -> Registration {
        Registration {
            description: self.description.clone(),
            dependencies: self.dependencies.clone(),
            queues: self.queue_specs(),
            ..Registration::new(self.name.clone(), instance)
        }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        self.check().map_err(|error| error.at(&format!("service {:?}", self.name)))
    }

    fn check(&self) -> Result<(), Invalid> {
        self.registration(self.name.parse()?).validate()?;
        let mut seen = BTreeSet::new();
        for instance in &self.instances {
            let checked = if seen.insert(&instance.name) {
                instance.check_urls()
            } else {
                Err(Invalid::new("it is listed twice"))
            };
            checked.map_err(|error| error.at(&format!("instance {:?}", instance.name)))?;
        }
        Ok(())
    }
}

impl KnownInstance {
    fn check_urls(&self) -> Result<(), Invalid> {
        let base = self.url.as_deref();
        let under_base = |path: &Option<String>| path.as_ref().map(|path| endpoint(base, path));
        let urls = [
            ("url", base.map(|base| http_url(base).map(String::from))),
            ("health_url", under_base(&self.health_url)),
            ("metrics_url", under_base(&self.metrics_url)),
        ];
        for (key, url) in urls {
            let url = url.transpose().map_err(|error| error.at(key))?;
            if url.is_some_and(|url| without_secrets(&url) != url) {
                return Err(Invalid::new(format!(
                    "{key} holds a password or a token, which would be journaled and shown; \
                     remove it, or probe that URL as a [[dependency]], whose secrets stay here"
                )));
            }
        }
        Ok(())
    }
}
