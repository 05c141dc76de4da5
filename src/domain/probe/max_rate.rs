//! The `max_rate` of a `[[dependency]]`: a number of calls per second, or `auto`.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::events::limits;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaxRate {
    Auto,
    Fixed(f64),
}

impl MaxRate {
    pub fn fixed(self) -> Option<f64> {
        match self {
            Self::Auto => None,
            Self::Fixed(rate) => Some(rate),
        }
    }
}

impl Serialize for MaxRate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Auto => serializer.serialize_str("auto"),
            Self::Fixed(rate) => serializer.serialize_f64(*rate),
        }
    }
}

impl<'de> Deserialize<'de> for MaxRate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = Value::deserialize(deserializer)?;
        let rate = match given.as_str().map(str::trim) {
            Some(text) if text.eq_ignore_ascii_case("auto") => return Ok(Self::Auto),
            Some(text) => text.trim_end_matches("/s").trim_end().parse().ok(),
            None => given.as_f64(),
        };
        rate.filter(|rate| limits::RATE.contains(rate)).map(Self::Fixed).ok_or_else(|| {
            D::Error::custom(format!(
                "max_rate must be \"auto\", or a number of calls per second from {} to {}",
                limits::RATE.start(),
                limits::RATE.end()
            ))
        })
    }
}
