//! Turns the *content* of a dead letter (a record's value, a request's body or a plain payload) into
//! the text that a person edits, and back. A value in Avro is edited as JSON.

use std::time::{Duration, Instant};

use crate::api::letters::{as_text, content, new_content};
use crate::codec::ForeignDecoder;
use crate::events::{DeadLetter, Invalid, mask};
use crate::http::app::App;

const REGISTRY_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns the registry's subject for the value of a letter's record, and the header that may name
/// its schema.
fn schema_names(letter: &DeadLetter) -> Option<(String, Option<&[u8]>)> {
    let record = letter.record.as_ref()?;
    let header = record.headers.iter().rfind(|header| header.key == "__value_schema_id");
    let subject = format!("{}-value", record.topic.as_deref().unwrap_or_default());
    Some((subject, header.and_then(|header| header.value.as_deref())))
}

/// Returns the content as JSON, if it is Avro that can be decoded.
async fn avro_json(decoder: &mut ForeignDecoder, letter: &DeadLetter) -> Option<String> {
    let (subject, header) = schema_names(letter)?;
    decoder.json(subject, header, content(letter)).await?.ok()
}

/// Returns the content as text with its credentials masked, unless it is binary.
pub async fn to_edit(app: &App, letter: &DeadLetter) -> Option<String> {
    let mut decoder = app.registry.foreign_decoder(Instant::now() + REGISTRY_TIMEOUT);
    let json = avro_json(&mut decoder, letter).await;
    json.as_deref().or_else(|| as_text(content(letter))).map(mask::text)
}

/// Returns the new content, given the bytes that a person has `saved`.
pub async fn from_saved(
    app: &App,
    letter: &DeadLetter,
    saved: &[u8],
    raw: bool,
) -> Result<Vec<u8>, Invalid> {
    // One decoder asks the registry once, so a value is never encoded with its masks still in it.
    let mut decoder = app.registry.foreign_decoder(Instant::now() + REGISTRY_TIMEOUT);
    let (old, json) = (content(letter), avro_json(&mut decoder, letter).await);
    let Some(text) = as_text(saved) else { return new_content(old, saved, raw) };
    let new = new_content(json.as_deref().map_or(old, str::as_bytes), saved, raw)?;
    let is_json =
        json.is_some() || text.trim_start_matches('\u{feff}').trim_start().starts_with(['{', '[']);
    let Some((subject, header)) = schema_names(letter).filter(|_| is_json && !raw) else {
        return Ok(new);
    };
    let encoded = decoder.encode_like(subject, header, old, &new).await;
    encoded.unwrap_or(Ok(new)).map_err(|cause| {
        Invalid::new(format!(
            "the value is Avro, with {cause}; to send other bytes as they are, use --file and --raw"
        ))
    })
}
