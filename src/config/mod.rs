//! The config file: reading it, and saying on which line it is wrong.

mod access;
mod deliveries;
#[cfg(test)]
mod tests;
mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::Read;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use toml::Spanned;

pub use self::access::{Access, Caller, Role, check_host_pattern, read_token};
use crate::codec::RegistryOptions;
use crate::domain::delivery::{AlarmSettings, LetterSettings};
use crate::domain::lag::LagSettings;
use crate::domain::metrics::MetricSettings;
use crate::domain::probe::{Dependency, ProbeSettings};
use crate::domain::rules::{Field, Rule};
use crate::domain::scaling::Autoscale;
use crate::domain::settings::{FleetSettings, KnownService, Settings};
use crate::domain::spelling::nearest;
use crate::events::RuleName;
use crate::kafka::topics::TopicOptions;

const FILE_BYTES: u64 = 1024 * 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub process: Process,
    /// What is journaled.
    pub settings: Settings,
    /// The dependencies as written, with their passwords.
    pub dependencies: Vec<Dependency>,
    /// These two have their secrets, read from wherever the file says.
    pub letters: LetterSettings,
    pub alarms: AlarmSettings,
    pub access: Access,
}

/// What holds for this process alone, and is read only at its start.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub brokers: Option<String>,
    pub redis_url: Option<String>,
    pub listen: Option<SocketAddr>,
    pub prefix: Option<String>,
    /// librdkafka's properties.
    pub kafka: BTreeMap<String, String>,
    pub topics: TopicOptions,
    pub registry: RegistryOptions,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    brokers: Option<String>,
    redis_url: Option<String>,
    listen: Option<SocketAddr>,
    prefix: Option<String>,
    kafka: BTreeMap<Spanned<String>, toml::Value>,
    topics: Option<Spanned<TopicOptions>>,
    schema_registry: Option<Spanned<RegistryOptions>>,
    metrics: Option<Spanned<MetricSettings>>,
    fleet: Option<Spanned<FleetSettings>>,
    lag: Option<Spanned<LagSettings>>,
    probes: Option<Spanned<ProbeSettings>>,
    dependency: Vec<Spanned<Dependency>>,
    service: Vec<Spanned<KnownService>>,
    rule: Vec<Spanned<Rule>>,
    autoscale: Vec<Spanned<Autoscale>>,
    dead_letters: LetterSettings,
    alarms: AlarmSettings,
    access: access::Section,
}

/// A file that the configuration names, or is.
pub fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES + 1).read_to_string(&mut text));
    if read.with_context(|| format!("cannot read {}", path.display()))? as u64 > FILE_BYTES {
        bail!("{} is larger than the limit of {FILE_BYTES} bytes", path.display());
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl Config {
    /// `policies` are the names that rules cannot have.
    pub fn load(path: &Path, policies: &[RuleName]) -> Result<Self> {
        let text = read_text(path)?;
        Self::parse(&text, policies).map_err(|error| anyhow!("{}, {error}", path.display()))
    }

    pub fn parse(text: &str, policies: &[RuleName]) -> Result<Self> {
        let source = Source(text);
        let file: File = toml::from_str(text).map_err(|error| {
            source.fault(error.span().map_or(0, |span| span.start), cause(&error))
        })?;

        source.unique("dependency", &file.dependency, |dependency| dependency.name.clone(), &[])?;
        source.unique("service", &file.service, |service| service.name.clone(), &[])?;
        source.unique("rule", &file.rule, |rule| rule.name.clone(), policies)?;
        source.unique(
            "autoscaled queue",
            &file.autoscale,
            |one| format!("{}/{}", one.service, one.queue),
            &[],
        )?;
        let dependencies: Vec<_> = source.checked(file.dependency, Dependency::validate)?;
        let services = source.checked(file.service, KnownService::validate)?;
        let metrics =
            source.checked(file.metrics, MetricSettings::validate)?.pop().unwrap_or_default();
        let (mut letters, mut alarms) = (file.dead_letters, file.alarms);
        let checked = deliveries::read_secrets(letters.secrets()).and_then(|()| letters.validate());
        checked.map_err(|fault| source.fault_in("dead_letters", fault))?;
        let checked = deliveries::read_secrets(alarms.secrets()).and_then(|()| alarms.validate());
        checked.map_err(|fault| source.fault_in("alarms", fault))?;
        let rules = source.checked(file.rule, |rule| {
            rule.validate()?;
            check_objectives(rule, &metrics)?;
            check_alarm_names(rule, &alarms)?;
            check_dependency_names(rule, &dependencies, &services)
        })?;
        let settings = Settings {
            letters: letters.without_secrets(),
            alarms: alarms.without_secrets(),
            metrics,
            fleet: source.checked(file.fleet, FleetSettings::validate)?.pop().unwrap_or_default(),
            lag: source.checked(file.lag, LagSettings::validate)?.pop().unwrap_or_default(),
            probes: source.checked(file.probes, ProbeSettings::validate)?.pop().unwrap_or_default(),
            dependencies: dependencies.iter().map(Dependency::without_secrets).collect(),
            services,
            rules,
            autoscalers: source.checked(file.autoscale, Autoscale::validate)?,
        };

        let mut kafka = BTreeMap::new();
        for (key, value) in &file.kafka {
            add_property(key.get_ref(), value, &mut kafka)
                .map_err(|error| source.fault(key.span().start, error))?;
        }
        let topics = source.checked(file.topics, TopicOptions::validate)?.pop().unwrap_or_default();
        let process = Process {
            brokers: file.brokers,
            redis_url: file.redis_url,
            listen: file.listen,
            prefix: file.prefix,
            kafka,
            registry: source
                .checked(file.schema_registry, RegistryOptions::validate)?
                .pop()
                .unwrap_or_default(),
            topics,
        };
        let access = file.access.read().map_err(|fault| source.fault_in("access", fault))?;
        Ok(Self { process, settings, dependencies, letters, alarms, access })
    }
}

/// Without the line and the misplaced text that toml would quote, since they may hold a password.
fn cause(error: &toml::de::Error) -> String {
    let misplaced = error.message().strip_prefix("invalid type: string ");
    match misplaced.and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((_, "u16" | "u32" | "u64" | "usize" | "i16" | "i32" | "i64" | "f64")) => {
            "found text in quotes, expected a number without them".into()
        }
        Some((_, expected)) => format!("found text in quotes, expected {expected}"),
        None => error.message().to_owned(),
    }
}

#[derive(Clone, Copy)]
struct Source<'a>(&'a str);

impl Source<'_> {
    fn fault(self, at: usize, cause: impl Display) -> anyhow::Error {
        let line = self.0.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("line {line}: {cause}")
    }

    fn checked<T, E: Display>(
        self,
        tables: impl IntoIterator<Item = Spanned<T>>,
        check: impl Fn(&T) -> Result<(), E>,
    ) -> Result<Vec<T>> {
        let checked = |table: Spanned<T>| match check(table.get_ref()) {
            Ok(()) => Ok(table.into_inner()),
            Err(cause) => Err(self.fault(table.span().start, cause)),
        };
        tables.into_iter().map(checked).collect()
    }

    fn unique<T, N: Ord + Clone + Display>(
        self,
        what: &str,
        tables: &[Spanned<T>],
        name: impl Fn(&T) -> N,
        taken: &[N],
    ) -> Result<()> {
        let mut seen: BTreeSet<_> = taken.iter().cloned().collect();
        match tables.iter().find(|table| !seen.insert(name(table.get_ref()))) {
            Some(table) => Err(self.fault(
                table.span().start,
                format!("the {what} name \"{}\" is taken", name(table.get_ref())),
            )),
            None => Ok(()),
        }
    }
}

/// Instances may report dependencies of any name, so only a near miss of a listed one is a fault.
fn check_dependency_names(
    rule: &Rule,
    probed: &[Dependency],
    services: &[KnownService],
) -> Result<()> {
    let known = || {
        probed
            .iter()
            .map(|one| &one.name)
            .chain(services.iter().flat_map(|service| &service.dependencies))
    };
    for signal in rule.when.signals() {
        let (Field::DependencyStatus(name) | Field::DependencyLatencyMs(name)) = &signal.field
        else {
            continue;
        };
        let tolerance = (name.len() / 5).min(2);
        let near = nearest(name, known().map(|name| name.as_str()))
            .filter(|(_, edits)| *edits <= tolerance);
        if let Some((meant, _)) = near.filter(|_| !known().any(|known| known == name)) {
            bail!(
                "rule \"{}\" reads the dependency {name:?}: did you mean {meant:?}? If instances report it, \
                 list it under dependencies in a [[service]]",
                rule.name
            );
        }
        if matches!(signal.field, Field::DependencyLatencyMs(_))
            && !probed.iter().any(|one| one.name == *name)
        {
            bail!(
                "rule \"{}\" reads the latency of {name:?}, which only a probe measures: add a \
                 [[dependency]] of that name",
                rule.name
            );
        }
    }
    Ok(())
}

fn check_alarm_names(rule: &Rule, alarms: &AlarmSettings) -> Result<()> {
    rule.destination_group.iter().try_for_each(|group| alarms.check_group(group))?;
    for signal in rule.when.signals() {
        if let Field::ReceiverStatus(name) | Field::ReceiverLatencyMs(name) = &signal.field {
            alarms.check_receivers(std::slice::from_ref(name))?;
        }
    }
    Ok(())
}

fn check_objectives(rule: &Rule, settings: &MetricSettings) -> Result<()> {
    for signal in rule.when.signals() {
        if let Field::Metric(metric) = &signal.field
            && metric.needs_objective()
            && settings.objective(&metric.event_type).is_none()
        {
            bail!(
                "rule \"{}\" reads the objective of {:?}, which has no [[metrics.objective]]",
                rule.name,
                metric.event_type
            );
        }
    }
    Ok(())
}

/// TOML reads `sasl.username = "x"` as a table within a table; librdkafka wants the dots.
fn add_property(key: &str, value: &toml::Value, into: &mut BTreeMap<String, String>) -> Result<()> {
    let value = match value {
        toml::Value::Table(table) => {
            return table
                .iter()
                .try_for_each(|(part, value)| add_property(&format!("{key}.{part}"), value, into));
        }
        toml::Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    crate::kafka::check_property(key, &value)?;
    into.insert(key.to_owned(), value);
    Ok(())
}
