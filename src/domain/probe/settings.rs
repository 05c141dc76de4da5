//! The `[probes]` and `[[dependency]]` sections of the configuration.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Deserializer, Serialize};

use super::address::{self, Address};
use super::max_rate::MaxRate;
use super::state::Thresholds;
use crate::events::{DependencyName, GaugeName, Invalid, Span, limits};

const LOOPBACK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8);
const MAX_NETWORKS: usize = 1_000;
/// The highest value of `failures` and of `successes`.
const MAX_STREAK: u32 = 1_000;

/// How the URLs of instances are probed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ProbeSettings {
    /// Up to 1,000 networks or IP addresses that a URL from a registration may reach, such as
    /// `10.0.0.0/8`. The default is none, or `127.0.0.0/8` if Kafka is on loopback.
    #[serde(deserialize_with = "networks", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schema(value_type = Option<Vec<String>>))]
    pub allow: Option<Vec<IpNet>>,
    /// The time between two probes, from 100ms to 1h.
    pub interval: Span,
    /// The limit for a whole call, from the name lookup to the end of the body. From 10ms to 1m.
    pub timeout: Span,
    /// The number of worse results in a row that make the status worse. From 1 to 1,000.
    pub failures: u32,
    /// The number of better results in a row that make the status better. From 1 to 1,000.
    pub successes: u32,
    /// Up to 100 series to read from metrics URLs, by name without labels. With none, those URLs
    /// are not called.
    pub gauges: Vec<GaugeName>,
}

impl Default for ProbeSettings {
    fn default() -> Self {
        Self {
            allow: None,
            interval: default::interval(),
            timeout: default::timeout(),
            failures: default::failures(),
            successes: default::successes(),
            gauges: Vec::new(),
        }
    }
}

impl ProbeSettings {
    /// Fills in `allow` if the config file leaves it out. Loopback is allowed only if Kafka is on
    /// loopback too. Otherwise a registration from another host could make Weir call its own host.
    pub fn with_default_allow(self, is_kafka_on_loopback: bool) -> Self {
        let default = Vec::from_iter(is_kafka_on_loopback.then_some(LOOPBACK.into()));
        Self { allow: self.allow.or(Some(default)), ..self }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        self.check().map_err(|error| error.at("probes"))
    }

    fn check(&self) -> Result<(), Invalid> {
        check_schedule(self.interval, self.timeout, self.failures, self.successes)?;
        limits::at_most(
            "networks in allow",
            self.allow.as_ref().map_or(0, Vec::len),
            MAX_NETWORKS,
        )?;
        limits::at_most("gauges", self.gauges.len(), limits::GAUGES)?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | ':');
        match self.gauges.iter().find(|name| !name.chars().all(is_plain)) {
            Some(name) => Err(Invalid::new(format!(
                "gauges: {name:?} is no series name; write it as the metrics URL does, without \
                 labels, as in \"jvm_threads_live_threads\""
            ))),
            None => Ok(()),
        }
    }

    pub fn thresholds(&self) -> Thresholds {
        Thresholds::new(self.failures, self.successes, self.interval, self.timeout)
    }
}

/// An external system that Weir probes, or whose calls it limits. It has one address, or with a
/// `max_rate` at most one.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Dependency {
    /// The name by which rules and dead letters refer to it.
    pub name: DependencyName,
    /// A URL to `GET`, such as `https://pay.internal/health`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<String>,
    /// A host and port to connect to, such as `mail.internal:25`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp: Option<String>,
    /// A Redis server to `PING`, such as `redis://:secret@cache:6379`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redis: Option<String>,
    /// A PostgreSQL database in which to run `SELECT 1`, such as
    /// `postgres://weir:secret@db/orders`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postgres: Option<String>,
    /// Kafka brokers to ask for metadata, such as `kafka-1:9092,kafka-2:9092`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<String>,
    /// The time between two probes, from 100ms to 1h.
    #[serde(default = "default::interval")]
    pub interval: Span,
    /// The limit for a whole probe, from 10ms to 1m.
    #[serde(default = "default::timeout")]
    pub timeout: Span,
    /// A good answer that takes longer than this is `overloaded`. The time includes connecting and
    /// logging in. It must be below `timeout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow: Option<Span>,
    /// The number of worse results in a row that make the status worse. From 1 to 1,000.
    #[serde(default = "default::failures")]
    pub failures: u32,
    /// The number of better results in a row that make the status better. From 1 to 1,000.
    #[serde(default = "default::successes")]
    pub successes: u32,
    /// The calls per second for all queues that use it and for its retries together, as a number.
    /// With `"auto"`, Weir finds what it can bear.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schema(value_type = Option<String>))]
    pub max_rate: Option<MaxRate>,
}

impl Dependency {
    pub fn validate(&self) -> Result<(), Invalid> {
        self.check().map_err(|error| error.at(&format!("dependency {:?}", self.name)))
    }

    fn check(&self) -> Result<(), Invalid> {
        if self.is_probed() || self.max_rate.is_none() {
            self.address()?;
        }
        check_schedule(self.interval, self.timeout, self.failures, self.successes)?;
        match self.slow {
            Some(slow) if slow.millis() == 0 || slow >= self.timeout => Err(Invalid::new(format!(
                "slow: {slow} must be above zero and below the timeout of {}",
                self.timeout
            ))),
            _ => Ok(()),
        }
    }

    pub fn is_probed(&self) -> bool {
        self.addresses().into_iter().any(Option::is_some)
    }

    /// Returns the value of each key that can hold the address.
    pub fn addresses(&self) -> [&Option<String>; 5] {
        [&self.http, &self.tcp, &self.redis, &self.postgres, &self.kafka]
    }

    pub fn address(&self) -> Result<Address, Invalid> {
        let read = |key, text: &Option<String>, parse: fn(&str) -> Result<Address, Invalid>| {
            text.as_deref().map(|text| parse(text).map_err(|error| error.at(key)))
        };
        let given = [
            read("http", &self.http, Address::http),
            read("tcp", &self.tcp, Address::tcp),
            read("redis", &self.redis, Address::redis),
            read("postgres", &self.postgres, Address::postgres),
            read("kafka", &self.kafka, Address::kafka),
        ];
        let mut given = given.into_iter().flatten();
        match (given.next(), given.next()) {
            (Some(address), None) => address,
            _ => Err(Invalid::new("give exactly one of http, tcp, redis, postgres and kafka")),
        }
    }

    pub fn thresholds(&self) -> Thresholds {
        Thresholds::new(self.failures, self.successes, self.interval, self.timeout)
    }

    /// Returns a copy that is safe to write to Kafka or to show.
    pub fn without_secrets(&self) -> Dependency {
        let clean = |text: &Option<String>| text.as_deref().map(address::without_secrets);
        Self {
            name: self.name.clone(),
            http: clean(&self.http),
            tcp: clean(&self.tcp),
            redis: clean(&self.redis),
            postgres: clean(&self.postgres),
            kafka: clean(&self.kafka),
            ..*self
        }
    }
}

impl fmt::Debug for Dependency {
    /// Omits secrets, since the address may contain a password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_string(&self.without_secrets()).map_err(|_| fmt::Error)?;
        write!(f, "Dependency({json})")
    }
}

mod default {
    use crate::events::Span;

    pub fn interval() -> Span {
        Span::from_secs(5)
    }

    pub fn timeout() -> Span {
        Span::from_secs(2)
    }

    pub fn failures() -> u32 {
        3
    }

    pub fn successes() -> u32 {
        2
    }
}

fn check_schedule(
    interval: Span,
    timeout: Span,
    failures: u32,
    successes: u32,
) -> Result<(), Invalid> {
    check_range("interval", interval, Span::from_millis(100), Span::from_secs(3_600))?;
    check_range("timeout", timeout, Span::from_millis(10), Span::from_secs(60))?;
    check_range("failures", failures, 1, MAX_STREAK)?;
    check_range("successes", successes, 1, MAX_STREAK)
}

fn check_range<T: Ord + fmt::Display>(key: &str, value: T, low: T, high: T) -> Result<(), Invalid> {
    if value < low || value > high {
        return Err(Invalid::new(format!("{key}: {value} is not between {low} and {high}")));
    }
    Ok(())
}

/// Reads `probes.allow`. A bare IP address stands for a network of that one address.
fn networks<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<IpNet>>, D::Error> {
    let network = |text: String| {
        let text = text.trim();
        text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
            serde::de::Error::custom(format!(
                "{text:?} is no network or IP address; write it as in \"10.0.0.0/8\""
            ))
        })
    };
    Vec::deserialize(from)?.into_iter().map(network).collect::<Result<_, _>>().map(Some)
}
