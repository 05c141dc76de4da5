//! One process of a service.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::probe::ProbeState;
use crate::events::{
    DependencyName, DependencyStatus, GaugeName, HealthStatus, Heartbeat, InstanceStatus, Millis,
    QueueName, QueueReport, Registration, UncontrolledConsumer,
};

const DEFAULT_INTERVAL_MS: u32 = 5_000;

#[derive(Debug, Default)]
pub struct Instance {
    pub record: InstanceRecord,
    /// This and all below is soft state: unknown after a restore.
    pub last_seen: Option<Millis>,
    pub beat: Option<Heartbeat>,
    /// Beats missed in the present silence that the health windows have counted.
    pub missed: u32,
    pub probes: Option<Box<Probes>>,
    /// Whether it was restored, so that a former owner may have known more of it than this one.
    pub is_restored: bool,
}

#[derive(Debug, Default)]
pub struct Probes {
    pub health: ProbeState,
    pub metrics: ProbeState,
}

/// What is stored of an instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct InstanceRecord {
    pub details: Details,
    /// When the registration behind `details` was sent.
    pub registered_at: Millis,
    pub condition: Condition,
    pub reason: String,
    /// When the status last changed.
    pub since: Millis,
    /// Whether the config file lists it. Such an instance never expires.
    pub listed: bool,
    /// Whether its URLs are the config file's, which no registration replaces.
    pub trusted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Details {
    pub version: Option<String>,
    pub url: Option<String>,
    pub health_url: Option<String>,
    pub metrics_url: Option<String>,
    pub interval_ms: Option<u32>,
    pub queues: Vec<QueueName>,
    /// The capabilities of its last registration that Weir knows, in their canonical spelling.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    /// `None` for a listed instance before anything is known.
    pub status: Option<InstanceStatus>,
    pub says_ready: bool,
    pub probe_fails: bool,
    /// Whether it has ever spoken for itself. If not, its probe stands in for its beats.
    pub speaks: bool,
    /// Whether it is down for missing beats, rather than by its own word.
    pub silent: bool,
}

impl Condition {
    pub fn is_live(self) -> bool {
        matches!(self.status, Some(InstanceStatus::Starting | InstanceStatus::Up))
    }

    /// Whether it is live and can be told anything.
    pub fn listens(self) -> bool {
        self.is_live() && self.speaks
    }

    pub fn is_ready(self) -> bool {
        self.status == Some(InstanceStatus::Up) && self.says_ready && !self.probe_fails
    }

    pub fn health_status(self) -> HealthStatus {
        self.status.map_or(HealthStatus::Unknown, HealthStatus::from)
    }
}

impl Details {
    pub fn of(registration: &Registration) -> Self {
        Self {
            version: registration.version.clone(),
            url: registration.url.clone(),
            health_url: registration.health_url.clone(),
            metrics_url: registration.metrics_url.clone(),
            interval_ms: registration.heartbeat_interval_ms,
            queues: registration.queues.iter().map(|queue| queue.name.clone()).collect(),
            capabilities: [Registration::RETRY_TOPIC, Registration::UNLISTED_SHARE]
                .into_iter()
                .filter(|capability| registration.can(capability))
                .map(str::to_owned)
                .collect(),
        }
    }

    /// Whether the instance has announced a capability, such as [`Registration::RETRY_TOPIC`].
    pub fn can(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|own| own == capability)
    }

    pub fn urls(&self) -> [&Option<String>; 3] {
        [&self.url, &self.health_url, &self.metrics_url]
    }

    /// The same, with the URLs of `other`.
    pub fn at(self, other: &Self) -> Self {
        let [url, health_url, metrics_url] = other.urls().map(Clone::clone);
        Self { url, health_url, metrics_url, ..self }
    }

    pub fn is_probed(&self) -> bool {
        self.health_url.is_some() || self.metrics_url.is_some()
    }
}

impl Instance {
    pub fn is_live(&self) -> bool {
        self.record.condition.is_live()
    }

    pub fn listens(&self) -> bool {
        self.record.condition.listens()
    }

    pub fn interval(&self) -> Millis {
        self.record.details.interval_ms.unwrap_or(DEFAULT_INTERVAL_MS).into()
    }

    /// The time of the newest word from it, as far as that is known.
    pub fn newest(&self) -> Millis {
        self.last_seen.unwrap_or(self.record.since)
    }

    /// Whether its registration or a heartbeat has named the queue.
    pub fn names(&self, queue: &QueueName) -> bool {
        self.record.details.queues.contains(queue)
    }

    /// An instance that names no queues is taken to run them all.
    pub fn runs(&self, queue: &QueueName) -> bool {
        let queues = &self.record.details.queues;
        queues.is_empty() || queues.contains(queue)
    }

    pub fn reports(&self) -> &[QueueReport] {
        self.beat.as_ref().map_or(&[], |beat| &beat.queues)
    }

    pub fn uncontrolled(&self) -> &[UncontrolledConsumer] {
        self.beat.as_ref().map_or(&[], |beat| &beat.uncontrolled)
    }

    /// Marks it as restored. A probe that was failing needs its usual run of successes to pass.
    pub fn restored(&mut self) {
        self.is_restored = true;
        if self.record.condition.probe_fails {
            let health = ProbeState::resuming(DependencyStatus::Down);
            self.probes = Some(Box::new(Probes { health, ..Probes::default() }));
        }
    }

    /// Whether a restore has lost its gauges and its health URL's components, and no probe has
    /// brought them back yet.
    pub fn awaits_probe(&self) -> bool {
        let (details, probes) = (&self.record.details, self.probes.as_deref());
        let lacks = |url: &Option<String>, state: Option<&ProbeState>| {
            url.is_some() && !state.is_some_and(ProbeState::has_result)
        };
        self.is_restored
            && (lacks(&details.health_url, probes.map(|it| &it.health))
                || lacks(&details.metrics_url, probes.map(|it| &it.metrics)))
    }

    /// Those of its beat, then those of its metrics URL that the beat lacks.
    pub fn gauges(&self, now: Millis) -> impl Iterator<Item = (&GaugeName, &f64)> {
        let scraped = self.probes.as_ref().and_then(|probes| probes.metrics.latest(now));
        merged(self.beat.as_ref().map(|beat| &beat.gauges), scraped.map(|result| &result.gauges))
    }

    /// Those of its beat, then the components of its health URL that the beat lacks.
    pub fn dependencies(
        &self,
        now: Millis,
    ) -> impl Iterator<Item = (&DependencyName, &DependencyStatus)> {
        let probed = self.probes.as_ref().and_then(|probes| probes.health.latest(now));
        merged(
            self.beat.as_ref().map(|beat| &beat.dependencies),
            probed.map(|result| &result.components),
        )
    }
}

fn merged<'a, K: Ord, V>(
    first: Option<&'a BTreeMap<K, V>>,
    second: Option<&'a BTreeMap<K, V>>,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    let rest = second
        .into_iter()
        .flatten()
        .filter(move |(key, _)| !first.is_some_and(|map| map.contains_key(key)));
    first.into_iter().flatten().chain(rest)
}
