//! The filter that selects failures by their HTTP status.

use std::fmt;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::invalid::Invalid;

/// One HTTP status, a class of them, or the lack of one. It is written `503`, `"5xx"` or `"none"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StatusFilter {
    /// Selects exactly this status.
    Exact(u16),
    /// Selects every status that starts with this digit.
    Class(u8),
    /// Selects calls that got no response.
    NoAnswer,
}

impl StatusFilter {
    /// Returns whether a failure with this status is selected.
    pub(crate) fn matches(self, status: Option<u16>) -> bool {
        match self {
            Self::Exact(wanted) => status == Some(wanted),
            Self::Class(digit) => status.is_some_and(|status| status / 100 == u16::from(digit)),
            Self::NoAnswer => status.is_none(),
        }
    }
}

impl FromStr for StatusFilter {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let word = text.trim().to_ascii_lowercase();
        match (word.as_bytes(), word.parse()) {
            (_, Ok(status @ 100..=599)) => Ok(Self::Exact(status)),
            ([digit @ b'1'..=b'5', b'x', b'x'], _) => Ok(Self::Class(digit - b'0')),
            (b"none", _) => Ok(Self::NoAnswer),
            _ => Err(Invalid::new(format!(
                "{text:?} is no HTTP status: give one such as 503, a class such as 5xx, or none"
            ))),
        }
    }
}

impl fmt::Display for StatusFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(status) => write!(f, "{status}"),
            Self::Class(digit) => write!(f, "{digit}xx"),
            Self::NoAnswer => f.write_str("none"),
        }
    }
}

impl Serialize for StatusFilter {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Exact(status) => to.serialize_u16(*status),
            _ => to.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for StatusFilter {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // Some JSON writers give a whole number as 503.0.
        match serde_json::Value::deserialize(from)? {
            serde_json::Value::String(text) => text.parse(),
            other => other.as_f64().map_or(other.to_string(), |number| number.to_string()).parse(),
        }
        .map_err(D::Error::custom)
    }
}

#[cfg(feature = "server")]
impl utoipa::PartialSchema for StatusFilter {
    fn schema() -> super::schema::Schema {
        use utoipa::openapi::{ObjectBuilder, Type, schema::SchemaType};
        ObjectBuilder::new()
            .schema_type(SchemaType::from_iter([Type::Integer, Type::String]))
            .description(Some("An HTTP status such as 503, a class such as `5xx`, or `none`."))
            .into()
    }
}

#[cfg(feature = "server")]
impl utoipa::ToSchema for StatusFilter {}
