//! Describes a rejected input without giving away the credentials in it.

use super::context::Context;
use crate::domain::machine::Position;
use crate::events::limits::REJECTED_VALUE_BYTES;
use crate::events::{
    DeadLetter, Invalid, Millis, Rejected, Topic, behind_schema_id, mask, open_envelope,
};

/// Secrets are masked in this many bytes at the start of a rejected record. The excerpt that is
/// published is taken from those bytes.
const MASKED_BYTES: usize = 4 * REJECTED_VALUE_BYTES;

/// The keys behind which credentials cannot be recognized: a letter's headers, also with their quotes
/// escaped within a broken envelope, and the base64 of a CloudEvent.
const OPAQUE_KEYS: [&str; 4] =
    [r#""headers""#, r#""headers\""#, r"\u0022headers\u0022", r#""data_base64""#];

/// Builds the record for the `rejected` topic, with a masked excerpt of `value`.
pub fn rejection(
    context: &Context,
    Position(topic, partition, offset): Position,
    at: Millis,
    error: &Invalid,
    value: &[u8],
) -> Rejected {
    // Secrets are masked before the excerpt is cut. The cut could otherwise separate the password
    // in a URL from the `@` by which it is recognized.
    let value = mask::text(&String::from_utf8_lossy(&value[..value.len().min(MASKED_BYTES)]));
    let (topic, error, value) =
        (context.topic(topic), mask::text(&error.to_string()), Rejected::excerpt(value.as_bytes()));
    Rejected { topic, partition, offset, count: None, offsets: Vec::new(), error, value, at }
}

/// Returns the part of an event of the topic `input` that its rejection may show.
pub fn shown_part(context: &Context, input: Topic, value: &[u8]) -> Vec<u8> {
    // An envelope may hold its event as escaped text, in which credentials would not be recognized.
    let content = open_envelope(value);
    let value =
        content.as_deref().map(str::as_bytes).or_else(|| behind_schema_id(value)).unwrap_or(value);
    // A dead letter can hold the credentials of the call that failed. One that was sent to the
    // wrong topic is recognized by its keys.
    let has_key = |key: &str| {
        value
            .windows(key.len())
            .take(MASKED_BYTES)
            .any(|it| it.eq_ignore_ascii_case(key.as_bytes()))
    };
    let is_letter = input == Topic::DeadLetters || OPAQUE_KEYS.into_iter().any(has_key);
    let shown = if is_letter { before_credentials(context, value) } else { value };
    let mark = if shown.len() < value.len() { "…" } else { "" };
    [&shown[..shown.len().min(MASKED_BYTES)], mark.as_bytes()].concat()
}

/// Returns the start of a dead letter, up to the first place where a credential may follow.
/// Credentials cannot be stripped from a letter that does not parse.
fn before_credentials<'v>(context: &Context, value: &'v [u8]) -> &'v [u8] {
    // Only the configuration says which further headers are secret.
    let Some(settings) = context.settings() else { return &[] };
    let start = value[..value.len().min(REJECTED_VALUE_BYTES)].to_ascii_lowercase();
    let names = DeadLetter::CREDENTIAL_HEADERS
        .into_iter()
        .chain(settings.letters.strip_headers.iter().map(String::as_str))
        .chain(OPAQUE_KEYS)
        // A URL may hold a password if an `@` follows. JSON may escape the URL's slashes.
        .chain(["://", ":\\/"].into_iter().filter(|_| value.contains(&b'@')));
    let find = |name: &str| {
        start
            .windows(name.len().max(1))
            .position(|part| part.eq_ignore_ascii_case(name.as_bytes()))
            .map(|at| at + name.len())
    };
    &value[..names.filter_map(find).min().unwrap_or(value.len())]
}
