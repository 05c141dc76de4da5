//! The config file as it is written, before any check.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;
use toml::Spanned;

use super::access::AccessSection;
use crate::codec::RegistryOptions;
use crate::domain::delivery::{AlarmSettings, LetterSettings};
use crate::domain::lag::LagSettings;
use crate::domain::metrics::MetricSettings;
use crate::domain::probe::{Dependency, ProbeSettings};
use crate::domain::rules::Rule;
use crate::domain::scaling::Autoscale;
use crate::domain::settings::{FleetSettings, KnownService};
use crate::kafka::topics::TopicOptions;

/// The top level of the file. `Spanned` keeps a table's position, so an error can name its line.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub brokers: Option<String>,
    pub redis_url: Option<String>,
    pub listen: Option<SocketAddr>,
    pub prefix: Option<String>,
    pub kafka: BTreeMap<Spanned<String>, toml::Value>,
    pub topics: Option<Spanned<TopicOptions>>,
    pub schema_registry: Option<Spanned<RegistryOptions>>,
    pub metrics: Option<Spanned<MetricSettings>>,
    pub fleet: Option<Spanned<FleetSettings>>,
    pub lag: Option<Spanned<LagSettings>>,
    pub probes: Option<Spanned<ProbeSettings>>,
    pub dependency: Vec<Spanned<Dependency>>,
    pub service: Vec<Spanned<KnownService>>,
    pub rule: Vec<Spanned<Rule>>,
    pub autoscale: Vec<Spanned<Autoscale>>,
    pub dead_letters: LetterSettings,
    pub alarms: AlarmSettings,
    pub access: AccessSection,
}
