//! Choosing letters by what they have in common.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::lenient::{self, Text};
use super::time::{check_millis, parse_instant};
use super::{DependencyName, Millis, StatusFilter};

words! {
    /// Where a letter stands.
    pub enum LetterState as "letter state" {
        /// It waits for an operator.
        Parked = "parked",
        /// It waits for its next attempt, or for that attempt's result.
        Waiting = "waiting",
        /// It has its final outcome.
        Settled = "settled",
    }
}

/// Letters of which all that is given holds. No field may be null or empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LetterFilter {
    /// Their state.
    #[serde(
        default,
        deserialize_with = "lenient::selector",
        skip_serializing_if = "Option::is_none"
    )]
    pub state: Option<LetterState>,
    /// Their target.
    #[serde(
        default,
        deserialize_with = "lenient::selector",
        skip_serializing_if = "Option::is_none"
    )]
    pub target: Option<DependencyName>,
    /// The status of their last failure.
    #[serde(
        default,
        deserialize_with = "lenient::selector",
        skip_serializing_if = "Option::is_none"
    )]
    pub status: Option<StatusFilter>,
    /// Their id, or their correlation id.
    #[serde(default, deserialize_with = "text", skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The `row` of one of the groups by error, which selects that group's letters and no others.
    #[serde(default, deserialize_with = "text", skip_serializing_if = "Option::is_none")]
    pub row: Option<String>,
    /// A part of the exception or the error of their last failure, in any case. Numbers match
    /// whole: `order 47` does not select `order 4711`.
    #[serde(default, deserialize_with = "text", skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// They came at this time or later.
    #[serde(default, deserialize_with = "instant", skip_serializing_if = "Option::is_none")]
    pub since: Option<Millis>,
    /// They came before this time.
    #[serde(default, deserialize_with = "instant", skip_serializing_if = "Option::is_none")]
    pub until: Option<Millis>,
}

fn text<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match lenient::selector::<_, Text>(from)?.map(|text| text.0.trim().to_owned()) {
        Some(text) if text.is_empty() => {
            Err(D::Error::custom("empty text would select everything"))
        }
        text => Ok(text),
    }
}

fn instant<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Millis>, D::Error> {
    let instant = text(from)?.map(|text| parse_instant(&text).and_then(check_millis));
    instant.transpose().map_err(D::Error::custom)
}
