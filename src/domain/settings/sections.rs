//! The sections `[fleet]` and `[[service]]` of the configuration. The other sections are with the
//! code that uses them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::domain::probe::{endpoint, http_url, without_secrets};
use crate::events::{
    DependencyName, GroupName, Input, InstanceId, Invalid, Labels, QueueName, QueueSpec,
    Registration, ServiceName, Span, read_labels,
};

/// `[fleet]`: the deadlines by which Weir judges instances and commands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct FleetSettings {
    /// The time that is added to every heartbeat deadline after Weir was down or behind. From 0s to
    /// 1h.
    pub grace: Span,
    /// How long after its last heartbeat a dead instance is removed. A service that only an
    /// override named is removed this long after that override ends. From 1s to 30d.
    pub expire_after: Span,
    /// How long an instance may take to apply a command before it is `overdue`. From 1s to 24h.
    pub apply_within: Span,
    /// How long a service's live instances must stay the same before Weir redistributes consumers
    /// among them. From 0s to 1h.
    pub settle: Span,
    /// The age at which a pause with no planned end raises an alert. From 1s to 30d.
    pub long_pause: Span,
    /// How often health windows are published. From 1s to 24h.
    pub windows_every: Span,
    /// A rule that a config change adds or edits waits for `confirm-rule` if it would pause more
    /// than this share of the services, and more than five. From 0 to 1, where 1 never waits.
    pub confirm_share: f64,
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
            confirm_share: 0.25,
        }
    }
}

impl FleetSettings {
    pub fn validate(&self) -> Result<(), Invalid> {
        if !(0.0..=1.0).contains(&self.confirm_share) {
            return Err(Invalid::new(
                "fleet.confirm_share: choose from 0 to 1, as in 0.25 for 25%",
            ));
        }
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
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct KnownService {
    /// The name of the service.
    pub name: ServiceName,
    /// What the service does.
    pub description: Option<String>,
    /// Keys and values by which rules and policies select the service, such as
    /// `{ team = "payments" }`. They are added to the registered ones, and win for the same key.
    #[serde(default, deserialize_with = "read_labels", skip_serializing_if = "Labels::is_empty")]
    #[cfg_attr(test, schema(value_type = std::collections::BTreeMap<String, String>))]
    pub labels: Labels,
    /// The names of the systems that the service needs.
    #[serde(default)]
    pub dependencies: Vec<DependencyName>,
    /// A queue of the service. It may also be written `[[service.queue]]`.
    #[serde(default, alias = "queue")]
    pub queues: Vec<KnownQueue>,
    /// An instance of the service. It may also be written `[[service.instance]]`. It never expires.
    /// While it sends no heartbeats, its health probe makes it `up` or `down`, and it is not
    /// expected to obey. A registration cannot replace its URLs. They are written to Kafka, so one
    /// with a password or a token is an error.
    #[serde(default, alias = "instance")]
    pub instances: Vec<KnownInstance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct KnownQueue {
    /// The name of the queue.
    pub name: QueueName,
    /// The queue's consumer group. Without one, the queue has no lag.
    pub group: Option<GroupName>,
    /// The queue's topics, by exact name. The default is all topics of the group.
    #[serde(default)]
    pub topics: Vec<String>,
}

/// An instance whose health probe stands in for its heartbeats, unless it sends some.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct KnownInstance {
    /// The name of the instance, unique within its service.
    pub name: InstanceId,
    /// The base URL of the instance.
    pub url: Option<String>,
    /// The URL that Weir probes for health, or a path under `url`.
    pub health_url: Option<String>,
    /// The URL from which Weir reads the series in `probes.gauges`, or a path under `url`.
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
            labels: self.labels.clone(),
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
