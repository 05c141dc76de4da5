//! The config file as it is written, before any check.
//!
//! The doc comments of these fields, and of the fields of their types, are the text of
//! docs/reference/config.md. After changing one, run `make reference`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;
use toml::Spanned;

use super::access::AccessSection;
use crate::codec::RegistryOptions;
use crate::domain::connect::ConnectWorker;
use crate::domain::delivery::{AlarmSettings, LetterSettings, NotificationSettings, Secret};
use crate::domain::lag::LagSettings;
use crate::domain::limits::MemorySettings;
use crate::domain::metrics::MetricSettings;
use crate::domain::probe::{Dependency, ProbeSettings};
use crate::domain::rules::Rule;
use crate::domain::scaling::Autoscale;
use crate::domain::schedule::Schedule;
use crate::domain::settings::{FleetSettings, KnownService};
use crate::kafka::topics::TopicOptions;

/// The top level of the file. `Spanned` keeps a table's position, so an error can name its line.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize, utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct File {
    /// Paths or patterns, relative to this file, of files that add rules and other entries. See
    /// [Including files](#including-files).
    pub include: Vec<String>,
    /// Kafka's bootstrap servers, separated by commas. The default is `127.0.0.1:9092`.
    pub brokers: Option<String>,
    /// The URL of Redis. The default is `redis://127.0.0.1:6379`.
    pub redis_url: Option<String>,
    /// Redis's password. It replaces any password in the URL.
    pub redis_password: Option<Secret>,
    /// The IP address and port of the HTTP API. The default is `127.0.0.1:8470`. Any address but
    /// loopback needs tokens.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    pub listen: Option<SocketAddr>,
    /// The start of every topic, group, transactional id and Redis key: up to 200 characters of
    /// `A-Z a-z 0-9 . _ -`. Nodes with the same prefix form one installation. The default is
    /// `weir`.
    pub prefix: Option<String>,
    /// librdkafka properties for all of Weir's Kafka clients.
    #[cfg_attr(test, schema(value_type = Object))]
    pub kafka: BTreeMap<Spanned<String>, toml::Value>,
    /// How Weir creates the topics that are missing.
    #[cfg_attr(test, schema(value_type = Option<TopicOptions>))]
    pub topics: Option<Spanned<TopicOptions>>,
    /// The schema registry. Without one, Avro records are rejected.
    #[cfg_attr(test, schema(value_type = Option<RegistryOptions>))]
    pub schema_registry: Option<Spanned<RegistryOptions>>,
    /// How business events are aggregated into windows.
    #[cfg_attr(test, schema(value_type = Option<MetricSettings>))]
    pub metrics: Option<Spanned<MetricSettings>>,
    /// How long Weir waits for instances.
    #[cfg_attr(test, schema(value_type = Option<FleetSettings>))]
    pub fleet: Option<Spanned<FleetSettings>>,
    /// How much memory a node may use.
    #[cfg_attr(test, schema(value_type = Option<MemorySettings>))]
    pub memory: Option<Spanned<MemorySettings>>,
    /// How consumer lag is measured and judged.
    #[cfg_attr(test, schema(value_type = Option<LagSettings>))]
    pub lag: Option<Spanned<LagSettings>>,
    /// How the health and metrics URLs of instances are probed.
    #[cfg_attr(test, schema(value_type = Option<ProbeSettings>))]
    pub probes: Option<Spanned<ProbeSettings>>,
    /// An external system that Weir probes. Give exactly one of `http`, `tcp`, `redis`, `postgres`
    /// and `kafka`. No key is inherited from `[probes]`.
    #[cfg_attr(test, schema(value_type = Vec<Dependency>))]
    pub dependency: Vec<Spanned<Dependency>>,
    /// A service that Weir knows without a registration, so that it can watch one that has no
    /// client.
    #[cfg_attr(test, schema(value_type = Vec<KnownService>))]
    pub service: Vec<Spanned<KnownService>>,
    /// A Kafka Connect cluster, each of whose sink connectors is a service.
    #[cfg_attr(test, schema(value_type = Vec<ConnectWorker>))]
    pub connect: Vec<Spanned<ConnectWorker>>,
    /// A rule, which pauses, scales, throttles or alerts while a condition is true.
    #[cfg_attr(test, schema(value_type = Vec<Rule>))]
    pub rule: Vec<Spanned<Rule>>,
    /// An autoscaler, which sets the number of consumers of one queue.
    #[cfg_attr(test, schema(value_type = Vec<Autoscale>))]
    pub autoscale: Vec<Spanned<Autoscale>>,
    /// A schedule, which pauses, scales, throttles or mutes at set times, as for maintenance.
    #[cfg_attr(test, schema(value_type = Vec<Schedule>))]
    pub schedule: Vec<Spanned<Schedule>>,
    /// How failed calls and records are kept and retried.
    pub dead_letters: LetterSettings,
    /// How alarms are delivered.
    pub alarms: AlarmSettings,
    /// Who hears of Weir's own alerts, and where the links in messages lead.
    #[cfg_attr(test, schema(value_type = Option<NotificationSettings>))]
    pub notifications: Option<Spanned<NotificationSettings>>,
    /// Who may use the HTTP API. Each node takes this section from its own file.
    pub access: AccessSection,
}
