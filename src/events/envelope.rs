//! Finds an event's JSON within what a framework has put around it: Confluent's schema id, the
//! `schema` and `payload` of Kafka Connect's JSON converter, or a structured CloudEvent.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::any_case::{SAME_KEY_HINT, read};
use super::invalid::Invalid;
use super::record::bytes;

/// Returns the JSON behind a zero byte and a 4-byte schema id, as Confluent's serializer for JSON
/// Schema writes it. Avro has the same five bytes, so all that follows them must be JSON.
#[inline]
pub(crate) fn behind_schema_id(value: &[u8]) -> Option<&[u8]> {
    let [0, _, _, _, _, json @ ..] = value else { return None };
    let is_json =
        matches!(json, [b'{' | b'[', ..]) && serde_json::from_slice::<IgnoredAny>(json).is_ok();
    is_json.then_some(json)
}

/// Returns whether `text` may be a CloudEvent, even though it has the fields of one of Weir's events.
/// An extension attribute such as `eventtype` can give it those.
pub(super) fn may_be_cloud_event(text: &str) -> bool {
    text.contains("specversion")
}

/// The event within an envelope.
pub(super) struct Content<'a> {
    /// The envelope's field that holds the event.
    pub field: &'static str,
    pub json: Cow<'a, str>,
}

/// A dead letter has a `payload` too, so an object with any further field is not Connect's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Connect<'a> {
    #[serde(rename = "schema")]
    _schema: IgnoredAny,
    #[serde(borrow)]
    payload: &'a RawValue,
}

/// The attribute by which a CloudEvent is recognized.
#[derive(Deserialize)]
struct CloudEventMark {
    #[serde(rename = "specversion")]
    _version: IgnoredAny,
}

#[derive(Deserialize)]
struct CloudEvent<'a> {
    #[serde(default, borrow)]
    data: Option<&'a RawValue>,
    #[serde(default, borrow)]
    data_base64: Option<&'a RawValue>,
}

/// Returns the event within `text`, or `None` if `text` is no envelope.
pub(super) fn open(text: &str) -> Result<Option<Content<'_>>, Invalid> {
    let (field, json) = match read(text) {
        Some(Connect { payload, .. }) => ("payload", unquote(payload)),
        None if read::<CloudEventMark>(text).is_none() => return Ok(None),
        None => match read(text) {
            None => {
                let cause = "a CloudEvent has its data twice";
                return Err(Invalid::new(format!("{cause}; {SAME_KEY_HINT}")));
            }
            Some(CloudEvent { data: Some(_), data_base64: Some(_) }) => {
                return Err(Invalid::new("a CloudEvent has data or data_base64, not both"));
            }
            Some(CloudEvent { data: Some(data), .. }) => ("data", unquote(data)),
            Some(CloudEvent { data_base64: Some(data), .. }) => ("data_base64", decode(data)),
            _ => return Ok(None),
        },
    };
    let is_object = |json: &Cow<str>| json.trim_start().starts_with('{');
    let json = json.filter(is_object).ok_or_else(|| {
        Invalid::new("an envelope must hold one event, as a JSON object").at(field)
    })?;
    Ok(Some(Content { field, json }))
}

/// A producer that has serialized the event by itself gives it to its framework as text.
fn unquote(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get() {
        json if json.starts_with('"') => serde_json::from_str(json).ok().map(Cow::Owned),
        json => Some(Cow::Borrowed(json)),
    }
}

fn decode(base64: &RawValue) -> Option<Cow<'_, str>> {
    let decoded = bytes::deserialize(&mut serde_json::Deserializer::from_str(base64.get()));
    String::from_utf8(decoded.ok()??).ok().map(Cow::Owned)
}
