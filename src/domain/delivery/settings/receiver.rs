//! The settings of one receiver of alarms.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde::{Deserialize, Serialize};
use url::Url;

use super::secret::Secret;
use super::validation::check_header_names;
use crate::domain::delivery::formats::builtin::Format;
use crate::domain::delivery::formats::message::Message;
use crate::domain::delivery::formats::template;
use crate::domain::probe::http_url;
use crate::events::{Invalid, ReceiverName, Span, check_topic};

const PAGERDUTY_URL: &str = "https://events.pagerduty.com/v2/enqueue";

/// `[[alarms.receiver]]`: a webhook or a Kafka topic that takes alarms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    /// The name by which groups and rules refer to it.
    pub name: ReceiverName,
    /// The URL to which Weir posts alarms. For `alertmanager`, one without a path gets
    /// `/api/v2/alerts`. For `pagerduty`, the default is that of its Events API.
    pub url: Option<Secret>,
    /// The topic to which Weir writes alarms.
    pub topic: Option<String>,
    /// The shape of the body.
    #[serde(default)]
    pub format: Format,
    /// The body as JSON with Jinja tags, in place of a `format`. Up to 16 KiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<Secret>,
    /// Required for `pagerduty`: the integration key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing_key: Option<Secret>,
    /// The key that signs deliveries: `whsec_` followed by base64. Without it, deliveries are
    /// unsigned.
    pub secret: Option<Secret>,
    /// The key that `secret` replaces. Deliveries are signed with both, so the receiver can switch
    /// at any time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_secret: Option<Secret>,
    /// Further headers for each delivery.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// The limit for one attempt, from 10ms to 5m.
    #[serde(default = "Receiver::default_timeout")]
    pub timeout: Span,
    /// Deliveries in progress at once, over all nodes. Urgent and normal alarms each get this many.
    /// If several groups use the receiver, one group gets at most three quarters of them.
    #[serde(default = "Receiver::default_concurrency")]
    #[cfg_attr(test, schema(value_type = u32))]
    pub concurrency: NonZeroU32,
}

impl Receiver {
    fn default_timeout() -> Span {
        Span::from_secs(5)
    }

    fn default_concurrency() -> NonZeroU32 {
        const { NonZeroU32::new(512).unwrap() }
    }

    /// Returns whether the receiver gets Weir's own JSON.
    pub fn is_standard(&self) -> bool {
        self.format == Format::Standard && self.template.is_none()
    }

    /// Returns the body that the receiver gets for a message.
    pub fn body(&self, message: &Message) -> Result<Vec<u8>, Invalid> {
        match &self.template {
            Some(source) => template::render(source.text(), message),
            None => {
                Ok(self.format.body(message, self.routing_key.as_ref().map_or("", Secret::text)))
            }
        }
    }

    /// Returns the URL to post to, or `None` for a topic.
    pub fn endpoint(&self) -> Result<Option<Url>, Invalid> {
        let default = (self.format == Format::Pagerduty).then_some(PAGERDUTY_URL);
        let Some(text) = self.url.as_ref().map(Secret::text).or(default) else { return Ok(None) };
        let mut url = http_url(text).map_err(|error| error.at("url"))?;
        if self.format == Format::Alertmanager && url.path() == "/" {
            url.set_path("/api/v2/alerts");
        }
        Ok(Some(url))
    }

    /// Returns the keys that sign the receiver's deliveries, the current one first.
    pub fn keys(&self) -> Result<Vec<Vec<u8>>, Invalid> {
        let decode = |secret: &Secret| {
            let text = secret.text().trim().trim_start_matches("whsec_").trim_end_matches('=');
            let key = BASE64_STANDARD_NO_PAD.decode(text).ok().filter(|key| !key.is_empty());
            key.ok_or_else(|| Invalid::new("secret is whsec_ and base64; make one with: echo whsec_$(openssl rand -base64 32)"))
        };
        self.secret.iter().chain(&self.previous_secret).map(decode).collect()
    }

    /// Returns a copy that is safe to store in Kafka: the URL and the template, which may hold a
    /// token, are replaced by their digests, and the keys and header values are blank. The previous
    /// key is left out, so a rotation changes nothing that the nodes must agree on.
    pub(super) fn without_secrets(&self) -> Self {
        Self {
            url: self.url.as_ref().map(Secret::digest),
            secret: self.secret.as_ref().map(|_| Secret::default()),
            template: self.template.as_ref().map(Secret::digest),
            routing_key: self.routing_key.as_ref().map(|_| Secret::default()),
            previous_secret: None,
            headers: self.headers.keys().map(|name| (name.clone(), Secret::default())).collect(),
            ..self.clone()
        }
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        check_header_names(self.headers.keys())?;
        self.keys()?;
        if self.previous_secret.is_some() && self.secret.is_none() {
            return Err(Invalid::new("previous_secret needs a secret"));
        }
        if !(10..=300_000).contains(&self.timeout.millis()) {
            return Err(Invalid::new("timeout is from 10ms to 5m"));
        }
        self.check_format()?;
        match (self.endpoint()?, &self.topic) {
            (None, Some(topic)) => check_topic(topic),
            (Some(_), None) => Ok(()),
            _ => Err(Invalid::new("a receiver has either a url or a topic")),
        }
    }

    fn check_format(&self) -> Result<(), Invalid> {
        let is_pagerduty = self.format == Format::Pagerduty;
        let error = match &self.template {
            Some(_) if self.format != Format::Standard => "give either a format or a template",
            _ if is_pagerduty && self.routing_key.is_none() => {
                "format = \"pagerduty\" needs a routing_key, which PagerDuty calls the integration key"
            }
            _ if is_pagerduty && self.topic.is_some() => {
                "format = \"pagerduty\" takes no topic, where anyone could read the routing_key"
            }
            _ if !is_pagerduty && self.routing_key.is_some() => {
                "routing_key goes with format = \"pagerduty\""
            }
            Some(source) => return template::check(source.text()),
            None => return Ok(()),
        };
        Err(Invalid::new(error))
    }
}
