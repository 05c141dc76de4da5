//! How to reach a cluster, and the settings that each of Weir's Kafka clients starts from.

use std::collections::BTreeMap;
use std::fmt;

use rdkafka::ClientContext;
use rdkafka::config::{ClientConfig, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;

/// The bootstrap brokers and the user's librdkafka properties, which override Weir's defaults.
#[derive(Clone, Default)]
pub struct Cluster {
    pub brokers: String,
    pub properties: BTreeMap<String, String>,
}

impl Cluster {
    /// Returns the settings for any client. The user's properties override `defaults`. A setting on
    /// which correctness depends must therefore be set on the result.
    pub fn config(&self, client_id: &str, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set_log_level(RDKafkaLogLevel::Warning)
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", client_id)
            .set("socket.nagle.disable", "true")
            .set("socket.keepalive.enable", "true")
            .set("reconnect.backoff.max.ms", "1000")
            .set("enable.metrics.push", "false")
            .set("allow.auto.create.topics", "false");
        for (key, value) in defaults {
            config.set(*key, *value);
        }
        for (key, value) in &self.properties {
            config.set(key, value);
        }
        config
    }

    /// Returns the settings for a producer that keeps order and hashes keys as the Java client
    /// does.
    pub fn producer(&self, client_id: &str, defaults: &[(&str, &str)]) -> ClientConfig {
        let ours =
            [("partitioner", "murmur2_random"), ("linger.ms", "0"), ("retry.backoff.ms", "10")];
        let mut config = self.config(client_id, &[&ours, defaults].concat());
        config.set("enable.idempotence", "true");
        config
    }

    /// Returns the settings for a consumer that reads committed records and stores no offset
    /// itself.
    pub fn consumer(&self, client_id: &str, defaults: &[(&str, &str)]) -> ClientConfig {
        // librdkafka's default fetch backoff of a second leaves a fast reader idle most of the
        // time.
        let ours = [("fetch.queue.backoff.ms", "10"), ("auto.offset.reset", "earliest")];
        let mut config = self.config(client_id, &[&ours, defaults].concat());
        config
            .set("isolation.level", "read_committed")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false");
        config
    }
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
