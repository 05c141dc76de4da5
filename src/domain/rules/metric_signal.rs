//! The signals under `metrics["EVENT TYPE"]`, with which a rule's condition reads business metrics.

use super::path::parse_leaf;
use crate::domain::metrics::ROLLING_WINDOWS;
use crate::events::{Distribution, EventType, Invalid, MetricWindow};

/// The length of the rolling window for a path that names none.
const DEFAULT_MINUTES: u32 = 5;

/// A statistic of a business metric, such as
/// `metrics["Order.Ackn"]["15m"].steps["validation"].p99`.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricSignal {
    pub event_type: EventType,
    pub minutes: u32,
    /// A timed part of the event, or `None` for the whole event.
    pub step: Option<String>,
    statistic: Statistic,
    /// All values from this one upwards give the signal's condition the same result.
    pub(super) decisive_from: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Statistic {
    Count,
    Rate,
    Sum,
    Min,
    Max,
    Mean,
    P50,
    P90,
    P95,
    P99,
    /// The share of events that are within the `threshold` of their `[[metrics.objective]]`.
    Ratio,
    /// The share of slow events, divided by the share that the objective allows.
    BurnRate,
}

const DURATION_STATISTICS: [(&str, Statistic); 10] = [
    ("count", Statistic::Count),
    ("rate", Statistic::Rate),
    ("sum", Statistic::Sum),
    ("min", Statistic::Min),
    ("max", Statistic::Max),
    ("mean", Statistic::Mean),
    ("p50", Statistic::P50),
    ("p90", Statistic::P90),
    ("p95", Statistic::P95),
    ("p99", Statistic::P99),
];
const OBJECTIVE_STATISTICS: [(&str, Statistic); 2] =
    [("ratio", Statistic::Ratio), ("burnRate", Statistic::BurnRate)];

impl MetricSignal {
    pub fn parse(event_type: &str, path: &[&str]) -> Result<Self, Invalid> {
        let (minutes, path) = match path {
            [span, rest @ ..] if span.starts_with(|c: char| c.is_ascii_digit()) => {
                (parse_leaf(&[span], ROLLING_WINDOWS)?, rest)
            }
            _ => (DEFAULT_MINUTES, path),
        };
        let (step, statistic) = match path {
            ["steps", step, rest @ ..] => {
                (Some((*step).to_owned()), parse_leaf(rest, DURATION_STATISTICS)?)
            }
            ["duration", rest @ ..] => (None, parse_leaf(rest, DURATION_STATISTICS)?),
            _ => (
                None,
                parse_leaf(path, DURATION_STATISTICS.into_iter().chain(OBJECTIVE_STATISTICS))?,
            ),
        };
        Ok(Self {
            event_type: event_type.parse()?,
            minutes,
            step,
            statistic,
            decisive_from: f64::INFINITY,
        })
    }

    pub fn needs_objective(&self) -> bool {
        matches!(self.statistic, Statistic::Ratio | Statistic::BurnRate)
    }

    /// Returns whether the statistic is a time in milliseconds.
    pub(super) fn is_time(&self) -> bool {
        !self.needs_objective() && !matches!(self.statistic, Statistic::Count | Statistic::Rate)
    }

    /// Returns the statistic. In an empty window the count is zero and every duration is unknown.
    ///
    /// A window is incomplete while a partition of the metrics topic is behind. A count, rate or
    /// sum over it may still grow, so it is known only once growing cannot change the condition's
    /// result. The other statistics describe the events that have been read.
    pub fn read(&self, window: &MetricWindow) -> Option<f64> {
        let durations: Option<&Distribution> =
            self.step.as_ref().map_or(window.duration.as_ref(), |step| window.steps.get(step));
        let count = if self.step.is_some() {
            durations.map_or(0, |durations| durations.count)
        } else {
            window.count
        } as f64;
        let value = match self.statistic {
            Statistic::Count => count,
            Statistic::Rate => count * 1_000.0 / (window.end - window.start) as f64,
            Statistic::Sum => durations?.sum,
            Statistic::Min => durations?.min,
            Statistic::Max => durations?.max,
            Statistic::Mean => durations?.mean,
            Statistic::P50 => durations?.p50,
            Statistic::P90 => durations?.p90,
            Statistic::P95 => durations?.p95,
            Statistic::P99 => durations?.p99,
            Statistic::Ratio => window.objective?.ratio,
            Statistic::BurnRate => window.objective?.burn_rate,
        };
        let is_total =
            matches!(self.statistic, Statistic::Count | Statistic::Rate | Statistic::Sum);
        (!(window.incomplete && is_total) || value >= self.decisive_from).then_some(value)
    }
}
