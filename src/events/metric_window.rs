//! The business events of one type over one stretch of time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{EventType, Millis};

/// A window on the metric-windows topic, or several merged by the API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MetricWindow {
    /// The type of its events.
    pub event_type: EventType,
    /// Their owner type, where windows are grouped by it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner_type: Option<String>,
    /// Its first millisecond.
    pub start: Millis,
    /// The first millisecond after it.
    pub end: Millis,
    /// 0 for the events that came in time. Late parts have higher numbers, none of them twice.
    pub part: u32,
    /// Whether it holds only events that came after the window had closed.
    pub late: bool,
    /// How many events, with a duration or without.
    pub count: u64,
    /// Over the events that have a duration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration: Option<Distribution>,
    /// For each step, over the events that have it.
    #[serde(default)]
    pub steps: BTreeMap<String, Distribution>,
    /// The events that took longest, slowest first.
    #[serde(default)]
    pub slowest: Vec<SlowEvent>,
    /// How it did against the event type's objective, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objective: Option<Attainment>,
}

/// Times in milliseconds. Percentiles are by nearest rank and within 1%; the rest is exact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Distribution {
    /// How many values.
    pub count: u64,
    /// Their total.
    pub sum: f64,
    /// The lowest.
    pub min: f64,
    /// The highest.
    pub max: f64,
    /// The mean.
    pub mean: f64,
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 95th percentile.
    pub p95: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The DDSketch in base64, in the binary form of DataDog's Java and Go libraries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sketch: Option<String>,
}

/// One of a window's slowest events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SlowEvent {
    /// Its `id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// How long it took, in milliseconds.
    pub duration: f64,
    /// When it happened.
    pub timestamp: Millis,
    /// Its `ownerId`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner_id: Option<String>,
    /// Its `correlationId`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    /// Its `userId`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
}

/// How events did against an objective. The counts are exact.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Attainment {
    /// The duration up to which an event is good.
    pub threshold_ms: f64,
    /// The share of events that should be good.
    pub target: f64,
    /// Events that were good.
    pub good: u64,
    /// Events that were judged: those with a duration.
    pub total: u64,
    /// `good` over `total`.
    pub ratio: f64,
    /// The share of bad events over the share allowed: above 1, the objective is being missed.
    pub burn_rate: f64,
}
