//! How to reach a cluster, and the settings that each of Weir's Kafka clients starts from.

use std::collections::BTreeMap;
use std::fmt;

use rdkafka::ClientContext;
use rdkafka::config::{ClientConfig, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;

use super::merge::{self, Properties};
use super::property_names::{java_advice, property_name, property_value};
use crate::events::Invalid;

/// The end of the host names of Azure Event Hubs, whose only compression is gzip.
const EVENT_HUBS: &str = ".servicebus.windows.net";

/// The defaults of a consumer. librdkafka's fetch backoff of a second leaves a fast reader idle
/// most of the time.
const CONSUMER: [(&str, &str); 2] =
    [("fetch.queue.backoff.ms", "10"), ("auto.offset.reset", "earliest")];

/// The bootstrap brokers and the user's librdkafka properties.
#[derive(Clone, Default)]
pub struct Cluster {
    pub brokers: String,
    /// Each property has one name here, provided that it was added by [`set`](Self::set).
    pub properties: BTreeMap<String, String>,
}

impl Cluster {
    /// Adds a property as the user typed it. It replaces an earlier one under any of its names.
    pub fn set(&mut self, key: &str, value: &str) {
        let name = property_name(key);
        let value = property_value(&name, value).to_owned();
        if name == "bootstrap.servers" {
            self.brokers = value;
        } else {
            self.properties.insert(name, value);
        }
    }

    /// Fails at a property that only Java's clients have, and says what to write instead.
    pub fn refuse_java_properties(&self) -> Result<(), Invalid> {
        let advice = self.properties.iter().find_map(|(name, value)| java_advice(name, value));
        advice.map_or(Ok(()), |advice| Err(Invalid::new(advice)))
    }

    /// Names the user's properties that reach none of Weir's own clients, if there are any. Those
    /// are the `KEPT` ones, such as `acks`, on whose values a guarantee rests.
    #[cfg(feature = "server")]
    pub fn describe_unused(&self) -> Option<String> {
        let names = self.properties.keys().map(String::as_str);
        let unused = Vec::from_iter(names.filter(|name| merge::KEPT.contains(name)));
        (!unused.is_empty()).then(|| format!("Weir keeps its own value of {}", unused.join(", ")))
    }

    /// Returns the settings for any of Weir's own clients. `merge.rs` says how far the user's
    /// properties override `defaults`, which must use the names that `property_name` gives.
    pub fn config(&self, client_id: &str, defaults: &[(&str, &str)]) -> ClientConfig {
        to_config(merge::for_weir(self.defaults(client_id, defaults), &self.properties))
    }

    /// Returns the settings for a producer that keeps order and hashes keys as the Java client
    /// does.
    pub fn producer(&self, client_id: &str, defaults: &[(&str, &str)]) -> ClientConfig {
        let ours = [
            ("enable.idempotence", "true"),
            ("max.in.flight", "5"),
            ("partitioner", "murmur2_random"),
            ("batch.size", "1000000"),
            ("linger.ms", "0"),
            ("retry.backoff.ms", "10"),
        ];
        self.config(client_id, &[&ours, defaults].concat())
    }

    /// Returns the settings for a consumer that reads committed records and stores no offset
    /// itself.
    pub fn consumer(&self, client_id: &str, defaults: &[(&str, &str)]) -> ClientConfig {
        read_committed(self.config(client_id, &[&CONSUMER, defaults].concat()))
    }

    /// Like [`consumer`](Self::consumer), for a service's own topics. Here the user's properties
    /// override every default.
    pub fn service_consumer(&self, client_id: &str, defaults: &[(&str, &str)]) -> ClientConfig {
        let defaults = self.defaults(client_id, &[&CONSUMER, defaults].concat());
        read_committed(to_config(merge::for_service(defaults, &self.properties)))
    }

    /// Returns whether Weir may choose zstd: the user has named no codec, and the brokers take it.
    #[cfg(feature = "server")]
    pub fn allows_zstd(&self) -> bool {
        !self.properties.contains_key("compression.type") && !self.is_event_hubs()
    }

    fn is_event_hubs(&self) -> bool {
        self.brokers.to_ascii_lowercase().contains(EVENT_HUBS)
    }

    fn defaults(&self, client_id: &str, own: &[(&str, &str)]) -> Properties {
        let common = [
            ("bootstrap.servers", self.brokers.as_str()),
            ("client.id", client_id),
            ("socket.nagle.disable", "true"),
            ("socket.keepalive.enable", "true"),
            ("reconnect.backoff.max.ms", "1000"),
            ("enable.metrics.push", "false"),
            ("allow.auto.create.topics", "false"),
        ];
        let all = common.iter().chain(own).map(|&(name, value)| (name.into(), value.into()));
        let mut defaults: Properties = all.collect();
        if let Some(codec) = defaults.get_mut("compression.type")
            && self.is_event_hubs()
        {
            *codec = "gzip".into();
        }
        defaults
    }
}

fn to_config(properties: Properties) -> ClientConfig {
    let mut config = ClientConfig::from_iter(properties);
    config.set_log_level(RDKafkaLogLevel::Warning);
    config
}

fn read_committed(mut config: ClientConfig) -> ClientConfig {
    config
        .set("isolation.level", "read_committed")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false");
    config
}

impl fmt::Debug for Cluster {
    /// Leaves out the values of the properties, which may be passwords.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cluster({}, {:?})", self.brokers, self.properties.keys())
    }
}

/// A client context that sends librdkafka's messages to the debug log.
///
/// In an outage each client would repeat its error every second. The code whose call fails logs the
/// outage once instead.
#[derive(Clone, Copy, Debug, Default)]
pub struct Logged;

impl ClientContext for Logged {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", ?level, facility, "{message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", %error, "{reason}");
    }
}

impl ConsumerContext for Logged {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_replaces_weirs_default_and_earlier_values_under_any_name() {
        let mut cluster = Cluster::default();
        cluster.set("compression.type", "zstd");
        cluster.set("compression.codec", "gzip\n");
        cluster.set("metadata.broker.list", "kafka:9092");
        let config = cluster.producer("weir", &[("compression.type", "lz4")]);
        assert_eq!(config.get("compression.type"), Some("gzip"));
        assert_eq!(config.get("compression.codec"), None);
        assert_eq!(config.get("bootstrap.servers"), Some("kafka:9092"));
    }

    #[test]
    #[cfg(feature = "server")]
    fn zstd_is_not_for_event_hubs_or_a_user_who_names_a_codec() {
        assert!(Cluster::default().allows_zstd());
        for (key, value) in
            [("compression.codec", "lz4"), ("bootstrap.servers", "a.servicebus.windows.net:9093")]
        {
            let mut cluster = Cluster::default();
            cluster.set(key, value);
            assert!(!cluster.allows_zstd(), "{key}");
        }
    }

    #[test]
    fn event_hubs_gets_gzip_unless_the_user_chooses() {
        let codec = |cluster: &Cluster| {
            let config = cluster.producer("weir", &[("compression.type", "lz4")]);
            config.get("compression.type").unwrap().to_owned()
        };
        let mut cluster = Cluster::default();
        assert_eq!(codec(&cluster), "lz4");
        cluster.set("bootstrap.servers", "shop.servicebus.windows.net:9093");
        assert_eq!(codec(&cluster), "gzip");
        cluster.set("compression.type", "none");
        assert_eq!(codec(&cluster), "none");
    }
}
