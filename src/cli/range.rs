//! The flags that choose a range of time.

use super::time;
use crate::events::{Invalid, Span, TimeRange};

#[derive(clap::Args)]
pub struct Range {
    /// How far back to go, such as 5m or 'yesterday 03:00' [default: 15m; for a trace or a backtest, 1h]
    #[arg(long, value_parser = time::parse, conflicts_with = "from")]
    since: Option<String>,
    /// The start, as '2026-12-25 10:00' in local time, in RFC 3339 or in epoch milliseconds
    #[arg(long, value_parser = time::parse)]
    from: Option<String>,
    /// The end [default: now]
    #[arg(long, value_parser = time::parse)]
    pub to: Option<String>,
}

impl Range {
    /// Returns the start, as a duration back from the end or else as a time.
    pub fn start(&self) -> (Option<Span>, Option<&str>) {
        match self.since.as_deref().map(str::parse) {
            Some(Ok(span)) => (Some(span), None),
            _ => (None, self.since.as_deref().or(self.from.as_deref())),
        }
    }

    pub fn resolve(&self, default: Span) -> Result<TimeRange, Invalid> {
        let ((since, from), now) = (self.start(), jiff::Timestamp::now().as_millisecond());
        TimeRange::resolve(since, from, self.to.as_deref(), default, now)
    }
}
