//! The signals under `metrics["EVENT TYPE"]`.

use super::signal::leaf;
use crate::domain::metrics::ROLLING_WINDOWS;
use crate::events::{Distribution, EventType, Invalid, MetricWindow};

const DEFAULT_MINUTES: u32 = 5;

/// Such as `metrics["Order.Ackn"]["15m"].steps["validation"].p99`.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricSignal {
    pub event_type: EventType,
    pub minutes: u32,
    step: Option<String>,
    figure: Figure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Figure {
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
    Ratio,
    BurnRate,
}

const OF_TIMES: [(&str, Figure); 10] = [
    ("count", Figure::Count),
    ("rate", Figure::Rate),
    ("sum", Figure::Sum),
    ("min", Figure::Min),
    ("max", Figure::Max),
    ("mean", Figure::Mean),
    ("p50", Figure::P50),
    ("p90", Figure::P90),
    ("p95", Figure::P95),
    ("p99", Figure::P99),
];
const OF_OBJECTIVE: [(&str, Figure); 2] =
    [("ratio", Figure::Ratio), ("burnRate", Figure::BurnRate)];

impl MetricSignal {
    pub fn parse(event_type: &str, path: &[&str]) -> Result<Self, Invalid> {
        let (minutes, path) = match path {
            [span, rest @ ..] if span.starts_with(|c: char| c.is_ascii_digit()) => {
                (leaf(&[span], ROLLING_WINDOWS)?, rest)
            }
            _ => (DEFAULT_MINUTES, path),
        };
        let (step, figure) = match path {
            ["steps", step, rest @ ..] => (Some((*step).to_owned()), leaf(rest, OF_TIMES)?),
            ["duration", rest @ ..] => (None, leaf(rest, OF_TIMES)?),
            _ => (None, leaf(path, OF_TIMES.into_iter().chain(OF_OBJECTIVE))?),
        };
        Ok(Self { event_type: event_type.parse()?, minutes, step, figure })
    }

    pub fn needs_objective(&self) -> bool {
        matches!(self.figure, Figure::Ratio | Figure::BurnRate)
    }

    /// With no events the count is zero, and every time is unknown.
    pub fn read(&self, window: &MetricWindow) -> Option<f64> {
        let times: Option<&Distribution> =
            self.step.as_ref().map_or(window.duration.as_ref(), |step| window.steps.get(step));
        let count =
            if self.step.is_some() { times.map_or(0, |times| times.count) } else { window.count }
                as f64;
        Some(match self.figure {
            Figure::Count => count,
            Figure::Rate => count * 1_000.0 / (window.end - window.start) as f64,
            Figure::Sum => times?.sum,
            Figure::Min => times?.min,
            Figure::Max => times?.max,
            Figure::Mean => times?.mean,
            Figure::P50 => times?.p50,
            Figure::P90 => times?.p90,
            Figure::P95 => times?.p95,
            Figure::P99 => times?.p99,
            Figure::Ratio => window.objective?.ratio,
            Figure::BurnRate => window.objective?.burn_rate,
        })
    }
}
