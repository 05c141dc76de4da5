//! Turns the text of a config file into a checked [`Config`].

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Result, anyhow};

use super::access::Access;
use super::file::File;
use super::kafka_properties;
use super::lines::Lines;
use super::rule_checks::{check_alarm_names, check_dependency_names, check_objectives};
use super::secrets::{read_secret, read_secrets};
use crate::codec::RegistryOptions;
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
use crate::text_file::read_text;

/// A config file that has passed every check. Only `settings` ever leaves this node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub process: Process,
    /// The settings that all nodes must agree on, which this node proposes through Kafka. They hold
    /// no secrets.
    pub settings: Settings,
    /// The dependencies with their passwords.
    pub dependencies: Vec<Dependency>,
    /// `[dead_letters]` with its secrets.
    pub letters: LetterSettings,
    /// `[alarms]` with its secrets.
    pub alarms: AlarmSettings,
    /// `[access]`: who may use the HTTP API.
    pub access: Access,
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
    /// Reads and checks a file. No rule may have the name of one of `policies`, the rules that are
    /// compiled in.
    pub fn load(path: &Path, policies: &[RuleName]) -> Result<Self> {
        Self::parse_file(path, &read_text(path)?, policies)
    }

    /// Checks the text that was read from `path`, which each error names.
    pub(super) fn parse_file(path: &Path, text: &str, policies: &[RuleName]) -> Result<Self> {
        Self::parse(text, policies).map_err(|error| anyhow!("{}, {error}", path.display()))
    }

    /// Checks the text of a file and reads its secrets. Each error names its line.
    pub fn parse(text: &str, policies: &[RuleName]) -> Result<Self> {
        // `Lines` runs checks, and puts the line number in front of each error.
        let lines = Lines(text);
        let file: File = toml::from_str(text).map_err(|error| lines.parse_error(&error))?;

        lines.check_unique("dependency", &file.dependency, |it| it.name.clone(), &[])?;
        lines.check_unique("service", &file.service, |it| it.name.clone(), &[])?;
        lines.check_unique("rule", &file.rule, |it| it.name.clone(), policies)?;
        let rule_names = file.rule.iter().map(|rule| &rule.get_ref().name);
        let taken = Vec::from_iter(rule_names.chain(policies).cloned());
        lines.check_unique("schedule", &file.schedule, |it| it.name.clone(), &taken)?;
        let queue_name = |it: &Autoscale| format!("{}/{}", it.selector(), it.queue);
        lines.check_unique("autoscaled queue", &file.autoscale, queue_name, &[])?;

        let dependencies = lines.check_each(file.dependency, Dependency::validate)?;
        let services = lines.check_each(file.service, KnownService::validate)?;
        let metrics = lines.check_section(file.metrics, MetricSettings::validate)?;
        let (mut letters, mut alarms) = (file.dead_letters, file.alarms);
        let checked = read_secrets(letters.secrets()).and_then(|()| letters.validate());
        checked.map_err(|invalid| lines.error_in("dead_letters", invalid))?;
        let checked = read_secrets(alarms.secrets()).and_then(|()| alarms.validate());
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
            rules,
            autoscalers: lines.check_each(file.autoscale, Autoscale::validate)?,
            schedules: lines.check_each(file.schedule, Schedule::validate)?,
            letters: letters.without_secrets(),
            alarms: alarms.without_secrets(),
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
        Ok(Self { process, settings, dependencies, letters, alarms, access })
    }
}
