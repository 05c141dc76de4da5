//! A stretch of time, as it is asked for in a query or on the command line.

use super::time::{check_millis, parse_instant};
use super::{Invalid, Millis, Span};

/// From `from` up to, and not including, `to`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeRange {
    pub from: Millis,
    pub to: Millis,
}

impl TimeRange {
    /// `since` counts back from `to`, which is now unless given.
    pub fn resolve(
        since: Option<Span>,
        from: Option<&str>,
        to: Option<&str>,
        default: Span,
        now: Millis,
    ) -> Result<Self, Invalid> {
        let instant = |field: &str, text: &str| {
            // In a query string, the plus of an offset arrives as a space unless it was escaped.
            let unescaped =
                text.trim().rsplit_once(' ').map(|(time, offset)| format!("{time}+{offset}"));
            let at = parse_instant(text.trim())
                .or_else(|error| unescaped.and_then(|text| parse_instant(&text).ok()).ok_or(error));
            at.and_then(|at| if at == 0 { Ok(at) } else { check_millis(at) })
                .map_err(|error| error.at(field))
        };
        let to = to.map_or(Ok(now), |to| instant("to", to))?;
        let from = match (from, since) {
            (Some(_), Some(_)) => return Err(Invalid::new("give since or from, not both")),
            (Some(from), None) => instant("from", from)?,
            (None, since) => to - since.unwrap_or(default).millis(),
        };
        if from >= to {
            return Err(Invalid::new("the range is empty: from must lie before to"));
        }
        Ok(Self { from, to })
    }
}
