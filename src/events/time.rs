//! Instants and durations.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::invalid::Invalid;

/// A number of milliseconds: since the epoch for an instant, or between two instants.
pub type Millis = i64;

/// Reads epoch milliseconds, or an RFC 3339 time, which must have its offset.
pub(crate) fn parse_instant(text: &str) -> Result<Millis, Invalid> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
    number.map(|ms| ms as Millis).or_else(|| Some(text.parse::<jiff::Timestamp>().ok()?.as_millisecond())).ok_or_else(|| {
        Invalid::new(format!("{text:?} is neither epoch milliseconds nor a time with its offset, such as 2026-12-25T10:00:00Z"))
    })
}

/// Rejects a timestamp that is probably in seconds: one that would lie before 1973 as milliseconds,
/// and before the year 5138 as seconds.
pub(crate) fn check_millis(at: Millis) -> Result<Millis, Invalid> {
    if at < 100_000_000_000 {
        return Err(Invalid::new(format!(
            "{at} looks like seconds, and milliseconds are expected"
        )));
    }
    Ok(at)
}

/// A duration of up to ten years that is written with its unit, such as `"90s"` or `"1h 30m"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(Millis);

impl Span {
    /// Ten years, with their leap days.
    const MAX_MILLIS: Millis = 3_653 * 24 * 3_600_000;

    /// Creates a span of `ms` milliseconds. A negative number gives zero.
    pub const fn from_millis(ms: Millis) -> Self {
        Self(if ms < 0 { 0 } else { ms })
    }

    /// Creates a span of `secs` seconds.
    pub const fn from_secs(secs: u32) -> Self {
        Self(secs as Millis * 1_000)
    }

    /// Returns the length in milliseconds.
    pub const fn millis(self) -> Millis {
        self.0
    }

    /// Returns the length as a [`Duration`].
    pub const fn duration(self) -> Duration {
        Duration::from_millis(self.0 as u64)
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |cause: &str| Invalid::new(format!("{text:?} is no duration: {cause}"));
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(invalid("M could be minutes or months; write m or months"));
        }
        if text.trim().parse::<f64>().is_ok_and(|number| number != 0.0) {
            return Err(invalid("the unit is missing; write it as in \"30s\" or \"1h 30m\""));
        }
        let duration = humantime::parse_duration(&text.trim().to_lowercase());
        let ms = duration.map_err(|error| invalid(&error.to_string()))?.as_millis();
        let ms = Millis::try_from(ms).ok().filter(|ms| *ms <= Self::MAX_MILLIS);
        ms.map(Self).ok_or_else(|| invalid("the limit is ten years"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.duration()).fmt(f)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct WithUnit;
        impl Visitor<'_> for WithUnit {
            type Value = Span;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a duration such as \"30s\"")
            }
            fn visit_str<E: Error>(self, text: &str) -> Result<Span, E> {
                text.parse().map_err(E::custom)
            }
            fn visit_i64<E: Error>(self, number: i64) -> Result<Span, E> {
                self.visit_str(&number.to_string())
            }
            fn visit_u64<E: Error>(self, number: u64) -> Result<Span, E> {
                self.visit_str(&number.to_string())
            }
            fn visit_f64<E: Error>(self, number: f64) -> Result<Span, E> {
                self.visit_str(&number.to_string())
            }
        }
        from.deserialize_any(WithUnit)
    }
}
