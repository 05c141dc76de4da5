//! The flags that choose a range of time.

use crate::events::{Invalid, Span, TimeRange};

#[derive(clap::Args)]
pub struct Range {
    /// How far back to go, such as 5m [default: 15m; for a trace or a backtest, 1h]
    #[arg(long, conflicts_with = "from")]
    pub since: Option<Span>,
    /// The start, as 2026-12-25T10:00:00Z or in epoch milliseconds
    #[arg(long)]
    pub from: Option<String>,
    /// The end [default: now]
    #[arg(long)]
    pub to: Option<String>,
}

impl Range {
    pub fn resolve(&self, default: Span) -> Result<TimeRange, Invalid> {
        let now = jiff::Timestamp::now().as_millisecond();
        TimeRange::resolve(self.since, self.from.as_deref(), self.to.as_deref(), default, now)
    }
}
