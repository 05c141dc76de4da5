//! Parses and validates the JSON of a record on one of Weir's input topics, with errors that name
//! the faulty field. A record holds one event, such as a heartbeat, or an array of them.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::any_case::{AnyCase, SAME_KEY_HINT, read};
use super::envelope::{self, Content};
use super::invalid::Invalid;
use super::limits::{EVENT_BYTES, EVENTS_PER_RECORD, RECORD_BYTES, at_most};
use super::text::trim;

/// An event on one of the input topics.
pub trait Input: DeserializeOwned {
    /// The maximum size of one event's JSON, in bytes.
    const BYTES: usize = EVENT_BYTES;

    /// Checks what the field types cannot: limits, and fields that depend on each other.
    fn validate(&self) -> Result<(), Invalid>;
}

/// Returns the JSON text of each event in a record, which holds one event or an array of them.
pub(crate) fn split_record(record: &[u8]) -> Result<Vec<&str>, Invalid> {
    split_text(record_text_within(record, RECORD_BYTES)?)
}

/// Does the same as [`split_record`], for text that is already decoded and trimmed.
pub(crate) fn split_text(text: &str) -> Result<Vec<&str>, Invalid> {
    if !text.starts_with('[') {
        return Ok(vec![text]);
    }
    let events: Vec<&RawValue> = serde_json::from_str(text).map_err(|e| not_json(text, &e))?;
    if events.is_empty() {
        return Err(Invalid::new("the array holds no event"));
    }
    at_most("events in one record", events.len(), EVENTS_PER_RECORD)?;
    Ok(events.into_iter().map(RawValue::get).collect())
}

/// Decodes a record of up to `limit` bytes, and drops a schema id, a byte order mark and
/// surrounding space.
pub(crate) fn record_text_within(record: &[u8], limit: usize) -> Result<&str, Invalid> {
    at_most("bytes in one record", record.len(), limit)?;
    let record = envelope::behind_schema_id(record).unwrap_or(record);
    let text = str::from_utf8(record)
        .map_err(|e| Invalid::new(format!("not UTF-8 text: {e}; {BINARY_HINT}")))?;
    let text = if text.starts_with('{') { text } else { text.trim_start_matches('\u{feff}') };
    match trim(text) {
        "" => Err(Invalid::new("the record is empty")),
        text => Ok(text),
    }
}

/// Reads and validates one event.
pub fn parse_event<T: Input>(text: &str) -> Result<T, Invalid> {
    parse_event_within(text, T::BYTES)
}

/// Reads and validates one event of up to `limit` bytes.
pub(crate) fn parse_event_within<T: Input>(text: &str, limit: usize) -> Result<T, Invalid> {
    let event: T = parse_within(text.trim(), limit)?;
    event.validate()?;
    Ok(event)
}

/// Reads one event that may borrow from `text`, without validating it.
pub(crate) fn parse_object<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Invalid> {
    parse_within(text, EVENT_BYTES)
}

/// Returns the event within `record`, if that is one whole envelope.
pub(crate) fn open_envelope(record: &[u8]) -> Option<Cow<'_, str>> {
    let text = record_text_within(record, usize::MAX).ok()?;
    envelope::open(text).ok()?.map(|content| content.json)
}

/// Returns whether `text` is sure not to parse as a `T`. That takes far less time than to name the
/// faulty field.
pub(crate) fn is_malformed<T: DeserializeOwned>(text: &str) -> bool {
    read::<T>(text).is_none() && matches!(envelope::open(text), Ok(None))
}

fn parse_within<'a, T: Deserialize<'a>>(text: &'a str, limit: usize) -> Result<T, Invalid> {
    at_most("bytes in one event", text.len(), limit)?;
    let event = match read(text) {
        Some(event) if !envelope::may_be_cloud_event(text) => return Ok(event),
        event => event,
    };
    let Some(Content { field, json }) = envelope::open(text)? else {
        return event.map_or_else(|| read_slowly(text), Ok);
    };
    let event = if let Cow::Borrowed(json) = json { read(json) } else { None };
    event.map_or_else(|| read_slowly(json.trim()).map_err(|error| error.at(field)), Ok)
}

/// Reads an event without borrowing from `text`, and tracks the path to name a faulty field.
#[cold]
fn read_slowly<'a, T: Deserialize<'a>>(text: &str) -> Result<T, Invalid> {
    serde_json::from_str::<&RawValue>(text).map_err(|error| not_json(text, &error))?;
    if !text.starts_with('{') {
        let cause = format!("an event is a JSON object, in braces; {ONE_LINE_HINT}");
        return Err(Invalid::new(cause));
    }
    let mut json = serde_json::Deserializer::from_reader(text.as_bytes());
    serde_path_to_error::deserialize(AnyCase(&mut json))
        .map_err(|error| field_error(&error.path().to_string(), error.inner()))
}

fn field_error(path: &str, error: &serde_json::Error) -> Invalid {
    let cause = error.to_string();
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
    let cause = match cause.starts_with("duplicate field") {
        true => Invalid::new(format!("{cause}; {SAME_KEY_HINT}")),
        false => Invalid::new(cause),
    };
    match path {
        // The path `.` is the whole event, and the error for an unknown `command` of an override
        // already names that field.
        "." | "command" => cause,
        path => cause.at(path),
    }
}

const BINARY_HINT: &str = "Weir reads JSON, and no binary format such as Protobuf";

const ONE_LINE_HINT: &str =
    "kcat sends each line as a record, so send the JSON as one line (jq -c .)";

/// Describes a syntax error, with a hint if the text looks binary, or like one line of
/// pretty-printed JSON.
fn not_json(text: &str, error: &serde_json::Error) -> Invalid {
    // Protobuf that holds only text and small numbers is valid UTF-8.
    if !text.starts_with(['{', '['])
        && text.contains(|c: char| c.is_control() && !c.is_whitespace())
    {
        return Invalid::new(format!("not JSON: {error}; {BINARY_HINT}"));
    }
    let is_fragment = !text.contains('\n')
        && (error.is_eof() || text.starts_with(['"', '}', ']']) || text.ends_with(','));
    if is_fragment {
        return Invalid::new(format!("not a whole JSON document ({error}); {ONE_LINE_HINT}"));
    }
    Invalid::new(format!("not JSON: {error}"))
}
