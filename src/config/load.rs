//! Turns the text of a config file into a checked [`Config`].

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;
use toml::de::Deserializer;

use super::access::Access;
use super::file::File;
use super::lines::Lines;
use super::merge::merge;
use super::rule_checks::{check_alarm_names, check_dependency_names, check_objectives};
use super::secrets::{read_secret, read_secrets, read_templates};
use super::sources::Sources;
use super::{connect, include, kafka_properties};
use crate::codec::RegistryOptions;
use crate::domain::connect::ConnectWorker;
use crate::domain::delivery::{AlarmSettings, InvalidSetting, LetterSettings};
use crate::domain::lag::LagSettings;
use crate::domain::limits::MemorySettings;
use crate::domain::metrics::MetricSettings;
use crate::domain::probe::{Dependency, ProbeSettings};
use crate::domain::scaling::Autoscale;
use crate::domain::schedule::Schedule;
use crate::domain::settings::{FleetSettings, KnownService, Settings};
use crate::events::RuleName;
use crate::kafka::topics::TopicOptions;

/// A config file that has passed every check. Only `settings` ever leaves this node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub process: Process,
    /// The settings that all nodes must agree on, which this node proposes through Kafka. They hold
    /// no secrets.
    pub settings: Settings,
    /// The dependencies with their passwords.
    pub dependencies: Vec<Dependency>,
    /// `[[connect]]` with its credentials.
    pub connect: Vec<ConnectWorker>,
    /// `[dead_letters]` with its secrets.
    pub letters: LetterSettings,
    /// `[alarms]` with its secrets.
    pub alarms: AlarmSettings,
    /// `[access]`: who may use the HTTP API.
    pub access: Access,
    /// Each entry of `include`, with the number of files that it matches.
    pub includes: Vec<(String, usize)>,
}

/// The keys that apply to this node alone, and change only with a restart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub brokers: Option<String>,
    pub redis_url: Option<String>,
    pub redis_password: Option<String>,
    pub listen: Option<SocketAddr>,
    pub prefix: Option<String>,
    /// The properties for librdkafka.
    pub kafka: BTreeMap<String, String>,
    pub topics: TopicOptions,
    pub registry: RegistryOptions,
}

impl Config {
    /// Reads and checks a file with those that it includes. No rule may have the name of one of `policies`, the rules that are
    /// compiled in.
    pub fn load(path: &Path, policies: &[RuleName]) -> Result<Self> {
        Self::from_sources(&include::read(path)?, policies)
    }

    /// Checks a text that comes from no file, and so includes none.
    #[cfg(test)]
    pub fn parse(text: &str, policies: &[RuleName]) -> Result<Self> {
        Self::from_sources(&Sources::new(Path::new(""), text.into()), policies)
    }

    /// Checks the files and reads their secrets. Each error names its file and line.
    pub(super) fn from_sources(sources: &Sources, policies: &[RuleName]) -> Result<Self> {
        let document = merge(sources)?;
        let file = File::deserialize(Deserializer::from(Spanned::new(0..0, document.clone())));
        let file = file.map_err(|error| sources.parse_error(0, &error))?;
        // `Lines` runs checks, and puts the file and the line number in front of each error.
        let lines = Lines { sources, document: &document };

        lines.check_unique("dependency", &file.dependency, |it| it.name.clone(), &[])?;
        lines.check_unique("service", &file.service, |it| it.name.clone(), &[])?;
        lines.check_unique("rule", &file.rule, |it| it.name.clone(), policies)?;
        // Rules and schedules share their names.
        let rules = file.rule.iter().map(|it| Spanned::new(it.span(), &it.get_ref().name));
        let schedules = file.schedule.iter().map(|it| Spanned::new(it.span(), &it.get_ref().name));
        let names = Vec::from_iter(rules.chain(schedules));
        lines.check_unique("schedule", &names, |name| (*name).clone(), policies)?;
        let queue_name = |it: &Autoscale| format!("{}/{}", it.selector(), it.queue);
        lines.check_unique("autoscaled queue", &file.autoscale, queue_name, &[])?;

        let dependencies = lines.check_each(file.dependency, Dependency::validate)?;
        let services = lines.check_each(file.service, KnownService::validate)?;
        let connect = connect::read(file.connect, lines)?;
        let metrics = lines.check_section(file.metrics, MetricSettings::validate)?;
        let (mut letters, mut alarms) = (file.dead_letters, file.alarms);
        let checked = read_secrets(letters.secrets()).and_then(|()| letters.validate());
        checked.map_err(|invalid| lines.error_in("dead_letters", invalid))?;
        let checked = read_secrets(alarms.secrets())
            .and_then(|()| read_templates(&mut alarms))
            .and_then(|()| alarms.validate());
        checked.map_err(|invalid| lines.error_in("alarms", invalid))?;
        let rules = lines.check_each(file.rule, |rule| {
            rule.validate()?;
            check_objectives(rule, &metrics)?;
            check_alarm_names(rule, &alarms)?;
            check_dependency_names(rule, &dependencies, &services)
        })?;

        let settings = Settings {
            fleet: lines.check_section(file.fleet, FleetSettings::validate)?,
            lag: lines.check_section(file.lag, LagSettings::validate)?,
            metrics,
            probes: lines.check_section(file.probes, ProbeSettings::validate)?,
            dependencies: dependencies.iter().map(Dependency::without_secrets).collect(),
            services,
            connect: connect.iter().map(ConnectWorker::without_secrets).collect(),
            rules,
            autoscalers: lines.check_each(file.autoscale, Autoscale::validate)?,
            schedules: lines.check_each(file.schedule, Schedule::validate)?,
            letters: letters.without_secrets(),
            alarms: alarms.without_secrets(),
            notifications: lines.check_section(file.notifications, |it| it.validate(&alarms))?,
            memory: lines.check_section(file.memory, MemorySettings::validate)?,
            // Only settings that a later version of Weir has stored in Kafka have unknown keys.
            unknown_keys: Default::default(),
        };
        let redis_password = file.redis_password.as_ref().map(read_secret).transpose();
        let redis_password = redis_password
            .map_err(|cause| lines.error_in("redis_password", InvalidSetting(Vec::new(), cause)))?;
        let process = Process {
            brokers: file.brokers,
            redis_url: file.redis_url,
            redis_password,
            listen: file.listen,
            prefix: file.prefix,
            kafka: kafka_properties::read(&file.kafka, lines)?,
            topics: lines.check_section(file.topics, TopicOptions::validate)?,
            registry: lines.check_section(file.schema_registry, RegistryOptions::validate)?,
        };
        let access = file.access.read().map_err(|invalid| lines.error_in("access", invalid))?;
        let includes = file.include.into_iter().zip(sources.match_counts.clone()).collect();
        Ok(Self { process, settings, dependencies, connect, letters, alarms, access, includes })
    }
}
