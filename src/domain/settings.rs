//! The part of the configuration that decides anything. It is journaled, so that all copies agree.

use serde::{Deserialize, Serialize};

use super::lag::LagSettings;
use super::probe::{Dependency, ProbeSettings};
use super::rules::Rule;
use crate::events::{
    DependencyName, Input, InstanceId, Invalid, QueueSpec, Registration, ServiceName, Span,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub fleet: FleetSettings,
    pub lag: LagSettings,
    pub probes: ProbeSettings,
    /// Without their passwords.
    pub dependencies: Vec<Dependency>,
    pub services: Vec<KnownService>,
    pub rules: Vec<Rule>,
}

/// `[fleet]`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FleetSettings {
    /// Time to spare for every heartbeat deadline after Weir was away, behind or cut off.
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
    pub name: crate::events::QueueName,
    pub group: Option<crate::events::GroupName>,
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

    /// What `instance` would have sent.
    pub fn registration(&self, instance: &KnownInstance) -> Registration {
        Registration {
            description: self.description.clone(),
            url: instance.url.clone(),
            health_url: instance.health_url.clone(),
            metrics_url: instance.metrics_url.clone(),
            dependencies: self.dependencies.clone(),
            queues: self.queue_specs(),
            ..Registration::new(self.name.clone(), instance.name.clone())
        }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let nameless = KnownInstance {
            name: self.name.parse()?,
            url: None,
            health_url: None,
            metrics_url: None,
        };
        self.instances.iter().chain([&nameless]).try_for_each(|instance| {
            let mut paths = instance.health_url.iter().chain(&instance.metrics_url);
            paths.try_for_each(|path| {
                super::probe::endpoint(instance.url.as_deref(), path).map(drop)
            })?;
            self.registration(instance).validate()
        })
    }
}
