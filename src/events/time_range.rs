//! A time range, as a query or the command line gives it.

use super::invalid::Invalid;
use super::time::{Millis, Span, check_millis, parse_instant};

/// The time from `from`, inclusive, to `to`, exclusive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeRange {
    pub from: Millis,
    pub to: Millis,
}

impl TimeRange {
    /// Builds a range from its optional ends. `since` counts back from `to`, which defaults to
    /// `now`. Without `since` and `from`, the range has the length `default`.
    pub fn resolve(
        since: Option<Span>,
        from: Option<&str>,
        to: Option<&str>,
        default: Span,
        now: Millis,
    ) -> Result<Self, Invalid> {
        let to = to.map_or(Ok(now), |to| instant(to).map_err(|error| error.at("to")))?;
        let from = match (from, since) {
            (Some(_), Some(_)) => return Err(Invalid::new("give since or from, not both")),
            (Some(from), None) => instant(from).map_err(|error| error.at("from"))?,
            (None, since) => to - since.unwrap_or(default).millis(),
        };
        if from >= to {
            return Err(Invalid::new("the range is empty: from must lie before to"));
        }
        Ok(Self { from, to })
    }

    /// Parses the two ends of a filter's range. Each is an instant, a duration back from `now`, or
    /// open.
    pub fn bounds(
        since: Option<&str>,
        until: Option<&str>,
        now: Millis,
    ) -> Result<[Option<Millis>; 2], Invalid> {
        let read =
            |field: &str, text: &str| Self::bound(text, now).map_err(|error| error.at(field));
        let since = since.map(|text| read("since", text)).transpose()?;
        let until = until.map(|text| read("until", text)).transpose()?;
        if since.zip(until).is_some_and(|(since, until)| since >= until) {
            return Err(Invalid::new("the range is empty: since must lie before until"));
        }
        Ok([since, until])
    }

    /// Parses an instant, or a duration back from `now`.
    pub fn bound(text: &str, now: Millis) -> Result<Millis, Invalid> {
        // Only a duration ends in a letter, apart from the `Z` of a UTC time.
        if text.trim().ends_with(|c: char| c.is_alphabetic() && !"Zz".contains(c)) {
            return Ok(now - text.parse::<Span>()?.millis());
        }
        instant(text)
    }
}

/// Parses one end of a range: epoch milliseconds or an RFC 3339 time. `0` is accepted as the epoch,
/// although other small numbers are rejected, since they are probably seconds.
fn instant(text: &str) -> Result<Millis, Invalid> {
    // In a query string, the plus of an offset arrives as a space unless it was escaped.
    let unescaped = text.trim().rsplit_once(' ').map(|(time, offset)| format!("{time}+{offset}"));
    let at = parse_instant(text.trim())
        .or_else(|error| unescaped.and_then(|text| parse_instant(&text).ok()).ok_or(error));
    at.and_then(|at| if at == 0 { Ok(at) } else { check_millis(at) })
}
