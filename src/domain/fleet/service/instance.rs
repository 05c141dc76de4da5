//! One instance, which is a running process of a service: its registration, its last heartbeat and
//! its probe results.
//!
//! A *newcomer* is an instance that has been heard too briefly to show that it lives on. In a
//! *crash loop*, a service's newcomers keep dying. A *restore* rebuilds the instance from its
//! stored record, on a node that takes over.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::labels::labels_hash;
use crate::domain::fleet::watermarks::{Route, Sender, Unread};
use crate::domain::probe::{ProbeResult, ProbeState, Thresholds};
use crate::events::{
    DependencyName, DependencyStatus, GaugeName, GroupName, HealthStatus, Heartbeat,
    InstanceStatus, Millis, QueueName, QueueReport, QueueSpec, Registration, UncontrolledConsumer,
};

/// The heartbeat interval of an instance that has not announced one.
const DEFAULT_INTERVAL_MS: u32 = 5_000;
/// An instance is down after this many missed heartbeats in a row.
const MAX_MISSED_HEARTBEATS: Millis = 3;
/// A newcomer counts as silent once it has missed a heartbeat, or after this long.
const MAX_NEWCOMER_SILENCE: Millis = 60_000;

/// An instance. Only `record` is stored, so the rest is unknown after a restore.
#[derive(Debug, Default)]
pub struct Instance {
    pub record: InstanceRecord,
    /// Where a newer heartbeat may be waiting unread. While this is set, the instance's state is
    /// unknown and its last heartbeat counts for nothing.
    pub unread: Option<Unread>,
    /// Why Weir cannot ask for the state of a Kafka Connect connector, whose heartbeats it makes
    /// itself. Until the next of them, the instance is unknown and its silence does not count.
    pub unreachable: Option<Unread>,
    /// Whether it is a newcomer of a service that has lost 20 or more of them within a minute. Such
    /// an instance is not stored, and no change of its status is published.
    pub is_transient: bool,
    is_silent: bool,
    last_seen: Option<Millis>,
    heartbeat: Option<Heartbeat>,
    /// The heartbeats missed since the last one that `count_new_misses` has already returned.
    counted_misses: u32,
    probes: Option<Box<Probes>>,
    is_restored: bool,
}

#[derive(Debug, Default)]
struct Probes {
    health: ProbeState,
    metrics: ProbeState,
}

/// What is stored of an instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct InstanceRecord {
    pub details: Details,
    /// When the registration behind `details` was sent.
    pub registered_at: Millis,
    #[serde(rename = "condition")]
    pub state: InstanceState,
    /// Why the status or the readiness last changed.
    pub reason: String,
    /// When the status last changed.
    pub since: Millis,
    /// Whether the config file lists the instance. A listed instance never expires.
    pub listed: bool,
    /// Whether the URLs come from the config file. A registration does not replace such URLs.
    pub trusted: bool,
    /// The partitions that its heartbeats go to.
    #[serde(skip_serializing_if = "Route::is_unseen")]
    pub route: Route,
    /// When its first message was sent, or 0 if that is not known.
    pub joined_at: Millis,
    #[serde(rename = "newcomer", skip_serializing_if = "std::ops::Not::not")]
    pub is_newcomer: bool,
}

/// What an instance has registered, or what the config file says of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Details {
    pub version: Option<String>,
    pub url: Option<String>,
    pub health_url: Option<String>,
    pub metrics_url: Option<String>,
    pub interval_ms: Option<u32>,
    pub queues: Vec<QueueName>,
    /// The consumer group that the instance has registered for each queue that has one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<(QueueName, GroupName)>,
    /// Those of `queues` whose handler the client cannot give a replayed record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub without_replay: Vec<QueueName>,
    /// Those of `queues` that the client cannot keep to a rate, such as a Kafka Streams topology.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub without_throttle: Vec<QueueName>,
    /// The registered capabilities that Weir knows, in their canonical spelling.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<String>,
    /// A hash of the registered labels, if there are any. The service keeps the labels themselves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels_hash: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct InstanceState {
    /// The status, or `None` for an instance from the config file of which nothing is known.
    pub status: Option<InstanceStatus>,
    #[serde(rename = "saysReady")]
    pub reports_ready: bool,
    pub probe_fails: bool,
    /// Whether its health probe is `overloaded`, as when the page says `Degraded`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub probe_warns: bool,
    /// Whether the instance has sent a registration or a heartbeat. Until it has, its health probe
    /// decides its status.
    #[serde(rename = "speaks")]
    pub has_client: bool,
    /// Whether the instance is down because it missed heartbeats, and not by its own report.
    #[serde(rename = "silent")]
    pub timed_out: bool,
}

impl InstanceState {
    pub fn is_live(self) -> bool {
        matches!(self.status, Some(InstanceStatus::Starting | InstanceStatus::Up))
    }

    /// Returns whether the instance has left or stopped beating.
    pub fn is_gone(self) -> bool {
        self.timed_out || self.status == Some(InstanceStatus::Stopping)
    }

    /// Returns whether the instance is live and has a client that can follow control records.
    pub fn is_controllable(self) -> bool {
        self.is_live() && self.has_client
    }

    pub fn is_ready(self) -> bool {
        self.status == Some(InstanceStatus::Up) && self.reports_ready && !self.probe_fails
    }

    /// Returns whether the instance takes work, although its health probe warns.
    pub fn is_degraded(self) -> bool {
        self.is_ready() && self.probe_warns
    }

    pub fn health_status(self) -> HealthStatus {
        if self.is_degraded() {
            return HealthStatus::Degraded;
        }
        self.status.map_or(HealthStatus::Unknown, HealthStatus::from)
    }
}

impl From<&Registration> for Details {
    fn from(registration: &Registration) -> Self {
        let without = |flag: fn(&QueueSpec) -> Option<bool>| -> Vec<QueueName> {
            let lacking = registration.queues.iter().filter(|queue| flag(queue) == Some(false));
            lacking.map(|queue| queue.name.clone()).collect()
        };
        Self {
            version: registration.version.clone(),
            url: registration.url.clone(),
            health_url: registration.health_url.clone(),
            metrics_url: registration.metrics_url.clone(),
            interval_ms: registration.heartbeat_interval_ms,
            queues: registration.queues.iter().map(|queue| queue.name.clone()).collect(),
            groups: (registration.queues.iter())
                .filter_map(|queue| Some((queue.name.clone(), queue.group.clone()?)))
                .collect(),
            without_replay: without(|queue| queue.replay),
            without_throttle: without(|queue| queue.throttle),
            capabilities: [
                Registration::RETRY_TOPIC,
                Registration::UNLISTED_SHARE,
                Registration::THROTTLE,
                Registration::REPLAY,
            ]
            .into_iter()
            .filter(|capability| registration.can(capability))
            .map(str::to_owned)
            .collect(),
            labels_hash: labels_hash(&registration.labels),
        }
    }
}

impl Details {
    /// Returns whether the instance has announced a capability. For example,
    /// [`Registration::RETRY_TOPIC`] says that it reads retry commands from its service's topic.
    pub fn has_capability(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|own| own == capability)
    }

    /// Returns whether the instance keeps this queue to a rate.
    pub fn can_throttle(&self, queue: &QueueName) -> bool {
        self.has_capability(Registration::THROTTLE) && !self.without_throttle.contains(queue)
    }

    /// Returns whether the instance runs a replayed record through the handler of this queue.
    pub fn takes_replays(&self, queue: &QueueName) -> bool {
        self.has_capability(Registration::REPLAY)
            && self.queues.contains(queue)
            && !self.without_replay.contains(queue)
    }

    pub fn group_of(&self, queue: &QueueName) -> Option<&GroupName> {
        self.groups.iter().find(|(name, _)| name == queue).map(|(_, group)| group)
    }

    pub fn urls(&self) -> [&Option<String>; 3] {
        [&self.url, &self.health_url, &self.metrics_url]
    }

    pub fn with_urls_of(self, other: &Self) -> Self {
        let [url, health_url, metrics_url] = other.urls().map(Clone::clone);
        Self { url, health_url, metrics_url, ..self }
    }

    pub fn is_probed(&self) -> bool {
        self.health_url.is_some() || self.metrics_url.is_some()
    }
}

impl Instance {
    /// Returns an instance whose first message was sent at `joined_at`.
    pub fn newcomer(joined_at: Millis, is_transient: bool) -> Self {
        let record = InstanceRecord { joined_at, is_newcomer: true, ..InstanceRecord::default() };
        Self { record, is_transient, ..Self::default() }
    }

    /// Rebuilds an instance from its stored record. A health probe that was failing keeps failing
    /// until it has had the configured number of successes.
    pub fn restore(record: InstanceRecord) -> Self {
        let probes = record.state.probe_fails.then(|| {
            let health = ProbeState::resuming(DependencyStatus::Down);
            Box::new(Probes { health, ..Probes::default() })
        });
        Self { record, probes, is_restored: true, ..Self::default() }
    }

    pub fn is_live(&self) -> bool {
        self.record.state.is_live()
    }

    pub fn is_ready(&self) -> bool {
        self.record.state.is_ready()
    }

    pub fn is_controllable(&self) -> bool {
        self.record.state.is_controllable()
    }

    pub fn last_seen(&self) -> Option<Millis> {
        self.last_seen
    }

    /// Returns the time of the last message, or after a restore that of the last change of status.
    pub fn last_activity(&self) -> Millis {
        self.last_seen.unwrap_or(self.record.since)
    }

    pub fn as_sender(&self) -> Sender {
        Sender {
            route: self.record.route,
            interval: self.interval(),
            has_announced_interval: self.record.details.interval_ms.is_some()
                || self.record.registered_at > 0,
            last_seen: self.last_seen,
        }
    }

    /// Returns the last heartbeat, unless a later one may be waiting unread.
    pub fn heartbeat(&self) -> Option<&Heartbeat> {
        self.last_heartbeat().filter(|_| self.unread.is_none())
    }

    /// Returns the last heartbeat that has been read, however old it is.
    pub fn last_heartbeat(&self) -> Option<&Heartbeat> {
        self.heartbeat.as_ref()
    }

    /// Returns whether the registration or a heartbeat has named the queue.
    pub fn names_queue(&self, queue: &QueueName) -> bool {
        self.record.details.queues.contains(queue)
    }

    /// Returns whether the instance may run the queue. One that names no queue may run them all.
    pub fn may_run(&self, queue: &QueueName) -> bool {
        self.record.details.queues.is_empty() || self.names_queue(queue)
    }

    pub fn reports(&self) -> &[QueueReport] {
        self.heartbeat().map_or(&[], |heartbeat| &heartbeat.queues)
    }

    pub fn report(&self, queue: &QueueName) -> Option<&QueueReport> {
        self.reports().iter().find(|report| report.name == *queue)
    }

    pub fn uncontrolled(&self) -> &[UncontrolledConsumer] {
        self.heartbeat().map_or(&[], |heartbeat| &heartbeat.uncontrolled)
    }

    pub fn health_probe(&self) -> Option<&ProbeState> {
        self.probes.as_ref().map(|probes| &probes.health)
    }

    /// Returns whether the instance may be consuming, but this node has no current heartbeat of it.
    pub fn awaits_heartbeat(&self) -> bool {
        let is_at_work = self.is_restored || self.record.state.status == Some(InstanceStatus::Up);
        let is_missing = self.unread.is_some() || (is_at_work && self.heartbeat.is_none());
        self.is_controllable() && is_missing
    }

    /// Returns whether a restore has lost the result of the health probe, and none has come since.
    pub fn awaits_probe(&self) -> bool {
        self.lacks_result(&self.record.details.health_url, self.health_probe())
    }

    /// Returns the same for the metrics URL.
    pub fn awaits_scrape(&self) -> bool {
        let state = self.probes.as_ref().map(|probes| &probes.metrics);
        self.lacks_result(&self.record.details.metrics_url, state)
    }

    fn lacks_result(&self, url: &Option<String>, state: Option<&ProbeState>) -> bool {
        self.is_restored && url.is_some() && !state.is_some_and(ProbeState::has_result)
    }

    /// Returns why the last call of the metrics URL gave no gauges, if it failed.
    pub fn metrics_problem(&self, now: Millis) -> Option<&str> {
        self.probes.as_ref()?.metrics.latest(now)?.detail.as_deref()
    }

    /// Returns the gauges of the last heartbeat, and then any others from the metrics URL.
    pub fn gauges(&self, now: Millis) -> impl Iterator<Item = (&GaugeName, &f64)> {
        let scraped = self.probes.as_ref().and_then(|probes| probes.metrics.latest(now));
        union(
            self.heartbeat().map(|heartbeat| &heartbeat.gauges),
            scraped.map(|result| &result.gauges),
        )
    }

    /// Returns the dependencies of the last heartbeat, and then any others from the health URL.
    pub fn dependencies(
        &self,
        now: Millis,
    ) -> impl Iterator<Item = (&DependencyName, &DependencyStatus)> {
        let probed = self.health_probe().and_then(|probe| probe.latest(now));
        union(
            self.heartbeat().map(|heartbeat| &heartbeat.dependencies),
            probed.map(|result| &result.components),
        )
    }

    fn interval(&self) -> Millis {
        self.record.details.interval_ms.unwrap_or(DEFAULT_INTERVAL_MS).into()
    }

    /// Returns whether this much silence makes the instance down. The last heartbeat may be a
    /// tenth of an interval late.
    pub fn times_out_after(&self, silence: Millis) -> bool {
        silence > self.interval() * MAX_MISSED_HEARTBEATS + self.interval() / 10
    }

    /// Returns whether no heartbeat of the instance is unread or missing at `now`.
    pub fn is_heard_lately(&self, now: Millis) -> bool {
        let is_recent = |at: Millis| now - at <= self.interval() * 3 / 2;
        self.unread.is_none() && !self.is_silent && self.last_seen.is_some_and(is_recent)
    }

    /// Notes whether this much silence puts a newcomer's life in doubt. Only a message lifts the
    /// doubt. An outage of Weir, which restarts the count of silence, does not.
    pub fn check_probation(&mut self, silence: Millis) {
        self.is_silent |= silence > MAX_NEWCOMER_SILENCE.min(self.interval() * 3 / 2);
    }

    /// Returns whether the instance is a newcomer that has gone silent, and has not timed out yet.
    pub fn is_silent_newcomer(&self) -> bool {
        self.is_silent && self.record.is_newcomer && self.is_live()
    }

    /// Returns whether the instance may be removed to make room for another.
    pub fn is_evictable(&self) -> bool {
        !self.record.listed && (self.record.state.is_gone() || self.is_silent_newcomer())
    }

    /// Returns how many heartbeats the silence has cost since the last call. A heartbeat is missed
    /// half an interval after it was due, except the third, which is missed as soon as it is due.
    pub fn count_new_misses(&mut self, silence: Millis) -> u32 {
        let interval = self.interval();
        let missed = if silence > interval * MAX_MISSED_HEARTBEATS {
            MAX_MISSED_HEARTBEATS
        } else {
            (silence - interval / 2).max(0) / interval
        };
        let counted = self.counted_misses;
        self.counted_misses = counted.max(missed as u32);
        self.counted_misses - counted
    }

    /// Forgets the last heartbeat, because a new process has registered under this id.
    pub fn restart(&mut self, at: Millis) {
        self.heartbeat = None;
        (self.is_restored, self.is_silent) = (false, false);
        self.counted_misses = 0;
        self.last_seen = Some(at);
    }

    pub fn record_heartbeat(&mut self, heartbeat: Heartbeat, at: Millis) {
        self.last_seen = Some(at);
        (self.counted_misses, self.is_silent) = (0, false);
        (self.heartbeat, self.unreachable) = (Some(heartbeat), None);
    }

    pub fn set_unreachable(&mut self, cause: &str) {
        self.unreachable = Some(Unread::Unreachable(cause.into()));
        self.counted_misses = MAX_MISSED_HEARTBEATS as u32;
    }

    pub fn record_metrics_probe(&mut self, result: ProbeResult, thresholds: Thresholds) {
        self.probes.get_or_insert_default().metrics.record(result, thresholds);
    }

    /// Records a result of the health probe. Returns the state that follows from it, or `None`
    /// while there are too few results.
    pub fn record_health_probe(
        &mut self,
        result: ProbeResult,
        thresholds: Thresholds,
        now: Millis,
    ) -> Option<InstanceState> {
        let is_inconclusive = result.status == DependencyStatus::Unknown;
        let probe = &mut self.probes.get_or_insert_default().health;
        probe.record(result, thresholds);
        let probed = probe.status(now);
        if probed == DependencyStatus::Unknown && !is_inconclusive {
            return None;
        }
        let probe_fails = probed == DependencyStatus::Down;
        let probe_warns = probed == DependencyStatus::Overloaded;
        let mut state = InstanceState { probe_fails, probe_warns, ..self.record.state };
        if !state.has_client {
            let status = if probe_fails { InstanceStatus::Down } else { InstanceStatus::Up };
            state.status = (probed != DependencyStatus::Unknown).then_some(status);
            state.reports_ready = true;
        }
        Some(state)
    }

    /// Replaces the details. Probe results are dropped if they came from other URLs.
    pub fn set_details(&mut self, details: Details) {
        if details.urls() != self.record.details.urls() {
            self.probes = None;
        }
        self.record.details = details;
    }
}

/// Returns the entries of `first`, and then those of `second` whose keys `first` lacks.
fn union<'a, K: Ord, V>(
    first: Option<&'a BTreeMap<K, V>>,
    second: Option<&'a BTreeMap<K, V>>,
) -> impl Iterator<Item = (&'a K, &'a V)> {
    let rest = second
        .into_iter()
        .flatten()
        .filter(move |(key, _)| !first.is_some_and(|map| map.contains_key(key)));
    first.into_iter().flatten().chain(rest)
}
