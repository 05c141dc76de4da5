//! Says where Weir's topics are, so that the kcat commands which Weir suggests work as printed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::shell::quoted;
use crate::events::Topic;

/// The Kafka properties for signing in whose values are no secret, and are the same for any user.
pub const PUBLIC_PROPERTIES: [&str; 7] = [
    "security.protocol",
    "sasl.mechanism",
    "sasl.kerberos.service.name",
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.scope",
    "ssl.ca.location",
    "ssl.endpoint.identification.algorithm",
];

/// For each of Weir's own credentials: its property, the one that kcat takes, and the shell variable
/// that stands for the value.
const CREDENTIALS: [(&str, &str, &str); 13] = [
    ("sasl.username", "sasl.username", "KAFKA_USERNAME"),
    ("sasl.password", "sasl.password", "KAFKA_PASSWORD"),
    ("sasl.kerberos.principal", "sasl.kerberos.principal", "KAFKA_PRINCIPAL"),
    (
        "sasl.oauthbearer.token.endpoint.url",
        "sasl.oauthbearer.token.endpoint.url",
        "KAFKA_TOKEN_URL",
    ),
    ("sasl.oauthbearer.client.id", "sasl.oauthbearer.client.id", "KAFKA_CLIENT_ID"),
    ("sasl.oauthbearer.client.secret", "sasl.oauthbearer.client.secret", "KAFKA_CLIENT_SECRET"),
    ("ssl.ca.pem", "ssl.ca.location", "KAFKA_CA_FILE"),
    ("ssl.certificate.location", "ssl.certificate.location", "KAFKA_CERTIFICATE_FILE"),
    ("ssl.certificate.pem", "ssl.certificate.location", "KAFKA_CERTIFICATE_FILE"),
    ("ssl.key.location", "ssl.key.location", "KAFKA_KEY_FILE"),
    ("ssl.key.pem", "ssl.key.location", "KAFKA_KEY_FILE"),
    ("ssl.keystore.location", "ssl.keystore.location", "KAFKA_KEYSTORE_FILE"),
    ("ssl.keystore.password", "ssl.keystore.password", "KAFKA_KEYSTORE_PASSWORD"),
];

/// How the answering node reaches Kafka.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterView {
    /// The bootstrap servers, separated by commas.
    pub brokers: String,
    /// The start of the names of Weir's topics.
    pub prefix: String,
    /// The flags with which kcat signs in, quoted for a shell. A variable such as `$KAFKA_PASSWORD`
    /// stands for each credential.
    pub kcat_flags: Vec<String>,
}

impl ClusterView {
    pub fn new(brokers: &str, prefix: &str, properties: &BTreeMap<String, String>) -> Self {
        let public = (PUBLIC_PROPERTIES.iter())
            .filter_map(|name| Some(format!("-X {name}={}", quoted(properties.get(*name)?))));
        let credentials = (CREDENTIALS.iter().filter(|(own, ..)| properties.contains_key(*own)))
            .map(|(_, name, variable)| format!("-X {name}=\"${variable}\""));
        let kcat_flags = public.chain(credentials).collect();
        Self { brokers: brokers.into(), prefix: prefix.into(), kcat_flags }
    }

    /// Returns the shell command that writes its input to one of Weir's topics.
    pub fn kcat(&self, topic: Topic) -> String {
        self.command("-P", &topic.name(&self.prefix))
    }

    /// Returns the shell command that prints `count` records of a partition as JSON.
    pub fn kcat_read(&self, topic: &str, partition: i32, offset: i64, count: usize) -> String {
        format!("{} -p {partition} -o {offset} -c {count} -e -J", self.command("-C", topic))
    }

    fn command(&self, mode: &str, topic: &str) -> String {
        let (brokers, topic) = (quoted(&self.brokers), quoted(topic));
        let flags = String::from_iter(self.kcat_flags.iter().flat_map(|flag| [" ", flag.as_str()]));
        format!("kcat {mode} -b {brokers} -t {topic}{flags}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kcat_command_signs_in_as_weir_does_and_holds_no_credential() {
        let properties = [
            ("security.protocol", "sasl_ssl"),
            ("ssl.ca.location", "/etc/my ca.pem"),
            ("sasl.password", "hunter2"),
            ("ssl.key.pem", "hunter2"),
            ("sasl.oauthbearer.config", "hunter2"),
        ];
        let properties = BTreeMap::from(properties.map(|(name, it)| (name.into(), it.into())));
        assert_eq!(
            ClusterView::new("[::1]:9093", "prod", &properties).kcat(Topic::Overrides),
            "kcat -P -b '[::1]:9093' -t prod.overrides -X security.protocol=sasl_ssl \
             -X ssl.ca.location='/etc/my ca.pem' -X sasl.password=\"$KAFKA_PASSWORD\" \
             -X ssl.key.location=\"$KAFKA_KEY_FILE\""
        );
    }
}
