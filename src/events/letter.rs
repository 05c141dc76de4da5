//! The dead letter: a failed call, record or payload that a service hands over to Weir.
//!
//! The `lenient` deserializers accept values as people type them, such as numbers in quotes.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::invalid::Invalid;
use super::json::Input;
use super::letter_repair::{Imported, Replaces};
use super::names::{self, DependencyName, LetterId, QueueName, ServiceName};
use super::record::KafkaRecord;
use super::verdict::{Auth, Origin, Verdict, classify, may_have_taken_effect};
use super::{lenient, limits, mask};

/// Failed work, with everything that is needed to retry it. A letter holds exactly one of
/// `request`, `record` and `payload`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeadLetter {
    /// The id, which is unique within the service. A letter with a known id and the same content is
    /// a duplicate.
    pub id: LetterId,
    /// The service whose work failed.
    pub service: ServiceName,
    /// The dependency that was called. While it is down, the letter is not retried.
    #[serde(default, deserialize_with = "lenient::name", skip_serializing_if = "Option::is_none")]
    pub target: Option<DependencyName>,
    /// The queue that the work came from. While it is paused, the letter is not retried.
    #[serde(default, deserialize_with = "lenient::name", skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
    /// The HTTP status of the response. It is absent if there was no response.
    #[serde(
        default,
        deserialize_with = "lenient::status",
        skip_serializing_if = "Option::is_none"
    )]
    pub status: Option<u16>,
    /// `false` if the call is known not to have reached the target, as with a refused connection.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub sent: Option<bool>,
    /// Whether the target is internal or belongs to a third party.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub origin: Origin,
    /// Whose credentials the call carried.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub auth: Auth,
    /// The key by which the target recognises a repeated call. Every attempt sends it.
    #[serde(
        default,
        alias = "idempotency_key",
        deserialize_with = "lenient::text",
        skip_serializing_if = "Option::is_none"
    )]
    pub idempotency_key: Option<String>,
    /// The error message.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The class of the exception.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
    /// The minimum delay before the first attempt.
    #[serde(
        default,
        alias = "retry_after_ms",
        deserialize_with = "lenient::whole_millis",
        skip_serializing_if = "Option::is_none"
    )]
    pub retry_after_ms: Option<u64>,
    /// An id of the service's choice, which the outcome repeats.
    #[serde(
        default,
        alias = "correlation_id",
        deserialize_with = "lenient::text",
        skip_serializing_if = "Option::is_none"
    )]
    pub correlation_id: Option<String>,
    /// Under a policy that keeps order, letters with the same key are retried one after another.
    /// The default is the key of the `record`.
    #[serde(
        default,
        alias = "order_key",
        deserialize_with = "lenient::text",
        skip_serializing_if = "Option::is_none"
    )]
    pub order_key: Option<String>,
    /// The name of a policy to apply in addition to those that match.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// Whether the service has told its user of the failure. If so, no policy retries the letter.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub returned: Option<bool>,
    /// The letter that this one is an operator's edit of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Replaces>,
    /// Set on a letter that an operator imports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported: Option<Imported>,
    /// Set by Weir if the sender's token is limited to services that were not known to consume the
    /// record's topic. Weir never writes such a record to that topic.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub unproven_topic: Option<bool>,
    /// The HTTP call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Request>,
    /// The Kafka record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<KafkaRecord>,
    /// Any JSON that the service's retry handler understands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<Payload>,
}

/// JSON that is kept as it was written, so that no amount loses a digit.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[cfg_attr(feature = "server", schema(value_type = Value))]
#[serde(transparent)]
pub struct Payload(Box<RawValue>);

impl Payload {
    /// Serializes `value` as a payload.
    pub fn new(value: &impl Serialize) -> serde_json::Result<Self> {
        serde_json::value::to_raw_value(value).map(Self)
    }

    /// Returns the JSON text.
    pub fn json(&self) -> &str {
        self.0.get()
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

/// An HTTP call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Request {
    /// The HTTP method, in upper case.
    #[serde(deserialize_with = "read_method")]
    pub method: String,
    /// The whole URL, or a path relative to the URL of the target.
    pub url: String,
    /// The request headers. The values of a repeated header are joined by commas.
    #[serde(default, deserialize_with = "read_headers")]
    pub headers: BTreeMap<String, String>,
    /// The body, if it is text. A JSON object or array is taken as its JSON text.
    #[serde(default, deserialize_with = "read_body", skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// The body, if it is not text. On the wire this is base64.
    #[serde(
        default,
        alias = "body_base64",
        with = "super::record::bytes",
        skip_serializing_if = "Option::is_none"
    )]
    #[cfg_attr(feature = "server", schema(value_type = Option<String>, content_encoding = "base64"))]
    pub body_base64: Option<Vec<u8>>,
}

fn read_method<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let method = String::deserialize(from)?.trim().to_ascii_uppercase();
    if !(1..=32).contains(&method.len())
        || !method.bytes().all(|c| c.is_ascii_uppercase() || c == b'-')
    {
        return Err(D::Error::custom(format!("{method:?} is no HTTP method")));
    }
    Ok(method)
}

fn read_headers<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let one = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(D::Error::custom("a header's value is text, or a list of texts")),
    };
    let join = |(name, value)| match value {
        Value::Array(all) => {
            Ok((name, all.iter().map(one).collect::<Result<Vec<_>, _>>()?.join(", ")))
        }
        value => Ok((name, one(&value)?)),
    };
    lenient::map::<_, String, Value>(from)?.into_iter().map(join).collect()
}

fn read_body<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match Option::<Payload>::deserialize(from)?.as_ref().map(Payload::json) {
        Some(json) if json.starts_with('"') => serde_json::from_str(json).map_err(D::Error::custom),
        json => Ok(json.map(str::to_owned)),
    }
}

impl Request {
    /// Creates a request without headers or a body.
    pub fn new(method: &str, url: impl Into<String>) -> Self {
        let (method, url) = (method.to_ascii_uppercase(), url.into());
        Self { method, url, headers: BTreeMap::new(), body: None, body_base64: None }
    }

    /// Returns the values of the headers and query parameters that look like credentials.
    pub(crate) fn credentials(&self) -> impl Iterator<Item = &str> {
        let headers = self.headers.iter().filter(|(name, _)| mask::is_credential_name(name));
        headers.map(|(_, value)| value.as_str()).chain(mask::credentials_in(&self.url))
    }

    /// Returns the value of a header, ignoring the case of its name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| &**value)
    }
}

impl DeadLetter {
    /// The header that carries [`idempotency_key`](Self::idempotency_key).
    pub const IDEMPOTENCY_HEADER: &str = "Idempotency-Key";
    /// The `exception` of the letter in which Weir keeps a record that an operator has skipped.
    pub(crate) const SKIPPED: &str = "weir.Skipped";
    /// Headers that Weir never stores with a request, or shows.
    pub(crate) const CREDENTIAL_HEADERS: [&str; 4] =
        ["authorization", "proxy-authorization", "cookie", "set-cookie"];

    /// Creates an empty letter. Set its `request`, `record` or `payload` before sending it.
    pub fn new(service: ServiceName, id: LetterId) -> Self {
        Self {
            id,
            service,
            target: None,
            queue: None,
            status: None,
            sent: None,
            origin: Origin::default(),
            auth: Auth::default(),
            idempotency_key: None,
            error: None,
            exception: None,
            retry_after_ms: None,
            correlation_id: None,
            order_key: None,
            policy: None,
            returned: None,
            replaces: None,
            imported: None,
            unproven_topic: None,
            request: None,
            record: None,
            payload: None,
        }
    }

    /// Returns whether repeating the call could repeat its effect, which is so for a POST or PATCH
    /// without an idempotency key.
    pub(crate) fn is_unrepeatable(&self) -> bool {
        self.request.as_ref().is_some_and(|request| {
            ["POST", "PATCH"].contains(&&*request.method)
                && self.idempotency_key.is_none()
                && request.header(Self::IDEMPOTENCY_HEADER).is_none_or(|key| key.trim().is_empty())
        })
    }

    /// Returns what Weir does with the letter, unless a retry policy in the config file says
    /// otherwise.
    ///
    /// A call that must not be made twice is parked (kept for an operator) if it may have taken
    /// effect. A Kafka record has no caller, so it is parked where a call's failure would be
    /// returned to the caller.
    pub fn verdict(&self) -> Verdict {
        let may_have_succeeded = self.sent != Some(false) && may_have_taken_effect(self.status);
        let verdict = match self.returned {
            Some(true) => Verdict::Return,
            _ if may_have_succeeded && self.is_unrepeatable() => Verdict::Park,
            _ => classify(self.status, self.origin, self.auth),
        };
        if verdict == Verdict::Return && self.record.is_some() { Verdict::Park } else { verdict }
    }

    /// Removes the request's credential headers, the `extra_headers`, and the user and password in
    /// its URL. It also masks the credentials in the error message, which no retry needs.
    pub(crate) fn strip_credentials(&mut self, extra_headers: &[String]) {
        let quoted = self.request.iter().flat_map(Request::credentials);
        // `mask::text` hides what looks like a credential, and `mask::known` the request's own.
        self.error = self.error.as_deref().map(|error| mask::known(&mask::text(error), quoted));
        let Some(request) = &mut self.request else { return };
        request.headers.retain(|name, _| !is_credential(name, extra_headers));
        if let Some((scheme, rest)) =
            request.url.split_once("://").filter(|(scheme, _)| !scheme.contains('/'))
            && let Some(at) = rest.split(['/', '?', '#']).next().and_then(|host| host.rfind('@'))
        {
            request.url = format!("{scheme}://{}", &rest[at + 1..]);
        }
    }
}

/// Returns whether a header is a standard credential header or one of `extra_headers`.
pub(crate) fn is_credential(header: &str, extra_headers: &[String]) -> bool {
    let mut names =
        DeadLetter::CREDENTIAL_HEADERS.into_iter().chain(extra_headers.iter().map(String::as_str));
    names.any(|name| name.eq_ignore_ascii_case(header.trim()))
}

impl Input for DeadLetter {
    const BYTES: usize = limits::LETTER_BYTES;

    fn validate(&self) -> Result<(), Invalid> {
        let contents = [self.request.is_some(), self.record.is_some(), self.payload.is_some()];
        if contents.into_iter().filter(|is_present| *is_present).count() != 1 {
            return Err(Invalid::new("a letter holds exactly one of request, record and payload"));
        }
        if self
            .request
            .as_ref()
            .is_some_and(|call| call.body.is_some() && call.body_base64.is_some())
        {
            return Err(Invalid::new("request: give body or bodyBase64, not both"));
        }
        if let Some(record) = &self.record {
            record.validate().map_err(|error| error.at("record"))?;
        }
        self.replaces.iter().try_for_each(|replaces| replaces.validate(&self.id))?;
        self.imported.iter().try_for_each(Imported::validate)?;
        limits::texts(&[("orderKey", &self.order_key)])?;
        [
            ("idempotencyKey", &self.idempotency_key),
            ("correlationId", &self.correlation_id),
            ("policy", &self.policy),
        ]
        .into_iter()
        .try_for_each(|(field, name)| {
            name.as_deref().map(names::checked).transpose().map(drop).map_err(|e| e.at(field))
        })
    }
}
