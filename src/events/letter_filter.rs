//! The filter that selects dead letters for a replay, a discard or a listing.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::lenient::{self, Text, TimeText};
use super::names::DependencyName;
use super::status_filter::StatusFilter;
use super::time::{Millis, check_millis, parse_event_time};

string_enum! {
    /// The state of a dead letter.
    pub enum LetterState as "letter state" {
        /// The letter waits for an operator to replay or discard it.
        Parked = "parked",
        /// The letter waits for its next attempt, or for that attempt's result.
        Waiting = "waiting",
        /// The letter has its final outcome.
        Settled = "settled",
    }
}

/// A filter that selects the letters that match every given field. No field may be null or empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LetterFilter {
    /// The state of the letter.
    #[serde(
        default,
        deserialize_with = "lenient::selector",
        skip_serializing_if = "Option::is_none"
    )]
    pub state: Option<LetterState>,
    /// The target of the letter.
    #[serde(
        default,
        deserialize_with = "lenient::selector",
        skip_serializing_if = "Option::is_none"
    )]
    pub target: Option<DependencyName>,
    /// The HTTP status of the letter's last failure.
    #[serde(
        default,
        deserialize_with = "lenient::selector",
        skip_serializing_if = "Option::is_none"
    )]
    pub status: Option<StatusFilter>,
    /// The id or the correlation id of the letter.
    #[serde(default, deserialize_with = "text", skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The `row` of one error group in the summary. It selects exactly the letters of that group.
    #[serde(default, deserialize_with = "text", skip_serializing_if = "Option::is_none")]
    pub row: Option<String>,
    /// A part of the last failure's exception or error, ignoring case. Numbers must match whole:
    /// `order 47` does not select `order 4711`.
    #[serde(default, deserialize_with = "text", skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Selects letters that arrived at this time or later.
    #[serde(default, deserialize_with = "instant", skip_serializing_if = "Option::is_none")]
    pub since: Option<Millis>,
    /// Selects letters that arrived before this time.
    #[serde(default, deserialize_with = "instant", skip_serializing_if = "Option::is_none")]
    pub until: Option<Millis>,
}

/// Reads text that is neither null nor blank.
fn text<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    // `selector` refuses a null, and `Text` also takes a number.
    match lenient::selector::<_, Text>(from)?.map(|text| text.0.trim().to_owned()) {
        Some(text) if text.is_empty() => {
            Err(D::Error::custom("empty text would select everything"))
        }
        text => Ok(text),
    }
}

/// Reads epoch milliseconds or seconds, or an RFC 3339 time.
fn instant<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Millis>, D::Error> {
    let text = lenient::selector::<_, TimeText>(from)?;
    let instant = text.map(|text| parse_event_time(text.0.trim()).and_then(check_millis));
    instant.transpose().map_err(D::Error::custom)
}
