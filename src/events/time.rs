//! Instants and durations.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::invalid::Invalid;

/// A number of milliseconds: since the epoch for an instant, or between two instants.
pub type Millis = i64;

/// The epoch seconds from 1973 to the year 5138. As milliseconds, they would all lie before 1973.
const EPOCH_SECONDS: Range<f64> = 1e8..1e11;

/// Reads a number in an event as epoch milliseconds, or as epoch seconds where only those make
/// sense. Jackson writes an `Instant` as seconds with a fraction.
#[inline]
pub(crate) fn from_epoch(number: f64) -> Millis {
    match EPOCH_SECONDS.contains(&number) {
        // Rounding to microseconds keeps a fraction of .123 from becoming .122.
        true => (number * 1e6).round() as Millis / 1_000,
        false => number as Millis,
    }
}

/// Reads a time in an event: epoch seconds, or anything that [`parse_instant`] reads.
pub(crate) fn parse_event_time(text: &str) -> Result<Millis, Invalid> {
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(from_epoch(number)),
        _ => parse_instant(text),
    }
}

/// Returns the milliseconds of an ISO 8601 duration such as `PT0.25S`, or of a .NET `TimeSpan` such
/// as `00:00:00.25`. It returns `None` if `text` looks like neither.
fn parse_standard_duration(text: &str) -> Option<Result<f64, Invalid>> {
    let text = text.trim();
    if !text.trim_start_matches('-').starts_with(['P', 'p']) && !text.contains(':') {
        return None;
    }
    // A `TimeSpan` of a day or more is written `1.02:30:00`.
    let days = text.split_once('.').filter(|(_, time)| time.contains(':'));
    let span = match days {
        Some((days, time)) => format!("{days}d {time}").parse::<jiff::Span>(),
        None => text.parse(),
    };
    let duration = span.and_then(|it| it.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    Some(duration.map(|duration| duration.as_millis_f64()).map_err(|_| {
        Invalid::new(format!(
            "{text:?} is no duration such as \"PT1M30S\" or \"00:01:30\", in days or smaller units"
        ))
    }))
}

/// Returns the milliseconds, with their fraction, of a duration in any form that a [`Span`] takes.
/// It returns `None` if `text` does not look like a duration.
pub(crate) fn parse_duration_millis(text: &str) -> Option<Result<f64, Invalid>> {
    parse_standard_duration(text).or_else(|| {
        let has_number = text.trim_start().starts_with(|c: char| c.is_ascii_digit());
        has_number.then(|| parse_with_units(text).map(|duration| duration.as_nanos() as f64 / 1e6))
    })
}

/// Reads a duration such as `250ms` or `1h 30m`.
fn parse_with_units(text: &str) -> Result<Duration, Invalid> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(no_duration(text, "M could be minutes or months; write m or months"));
    }
    if text.trim().parse::<f64>().is_ok_and(|number| number != 0.0) {
        return Err(no_duration(text, "the unit is missing; write it as in \"30s\" or \"1h 30m\""));
    }
    let duration = humantime::parse_duration(&text.trim().to_lowercase());
    duration.map_err(|error| no_duration(text, &error.to_string()))
}

fn no_duration(text: &str, cause: &str) -> Invalid {
    Invalid::new(format!("{text:?} is no duration: {cause}"))
}

/// Reads epoch milliseconds, or an RFC 3339 time, which must have its offset.
pub(crate) fn parse_instant(text: &str) -> Result<Millis, Invalid> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
    number.map(|ms| ms as Millis).or_else(|| Some(text.parse::<jiff::Timestamp>().ok()?.as_millisecond())).ok_or_else(|| {
        Invalid::new(format!("{text:?} is neither epoch milliseconds nor a time with its offset, such as 2026-12-25T10:00:00Z"))
    })
}

/// Rejects a timestamp before 1973, which is probably in another unit.
#[inline]
pub(crate) fn check_millis(at: Millis) -> Result<Millis, Invalid> {
    let fault = match at as f64 {
        at if at >= EPOCH_SECONDS.end => None,
        at if at >= EPOCH_SECONDS.start => Some("looks like seconds"),
        _ => Some("is before 1973"),
    };
    fault.map_or(Ok(at), |fault| {
        Err(Invalid::new(format!("{at} {fault}, and milliseconds are expected")))
    })
}

/// A duration of up to ten years that is written with its unit, such as `"90s"`, `"1h 30m"` or
/// `"PT30M"`.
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
        let invalid = |cause: &str| no_duration(text, cause);
        if let Some(ms) = parse_standard_duration(text).transpose()? {
            let is_in_range = (0.0..=Self::MAX_MILLIS as f64).contains(&ms);
            let span = is_in_range.then_some(Self(ms as Millis));
            return span.ok_or_else(|| invalid("it is negative, or over the limit of ten years"));
        }
        let ms = parse_with_units(text)?.as_millis();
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
