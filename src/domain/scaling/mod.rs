//! The autoscaler: how many consumers a queue needs, and when more would not help.
//!
//! A `Meter` turns offsets and heartbeats into rates, and those give a `Capacity` and a `Need`. The
//! [`Scaler`] meets the need by an `Ascent`, which checks what each step bought, or a slow `Descent`.

mod ascent;
mod capacity;
mod demand;
mod descent;
mod meter;
mod need;
mod scaler;
mod settings;
mod situation;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use meter::Counters;
pub use scaler::Scaler;
pub use settings::Autoscale;

use crate::events::{InstanceId, Millis, PartitionLag};

words! {
    /// Why the autoscaler leaves the total as it is, though that may not be enough.
    pub enum ScalingHold as "hold" {
        Unknown = "unknown",
        Paused = "paused",
        Frozen = "frozen",
        /// An override or a rule sets the total.
        Overridden = "overruled",
        Dependency = "dependency",
        /// The last change has not taken effect, or has not been measured.
        Settling = "settling",
        Stalled = "stalled",
        Hot = "hot",
        /// More consumers were tried, and bought no throughput.
        Saturated = "saturated",
        /// It is at `max`, or has a consumer for each partition.
        Limit = "limit",
    }
}

/// One queue at one moment.
pub struct Observation<'a> {
    /// When the offsets were read.
    pub sampled_at: Millis,
    pub partitions: Vec<&'a PartitionLag>,
    pub counters: Vec<(&'a InstanceId, Counters)>,
    /// Consumers that run now.
    pub running: u32,
    /// The autoscaler's own total, once it has set one.
    pub total: Option<u32>,
    pub is_rebalancing: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ScalingDecision {
    Scale(u32, String),
    Hold(ScalingHold, String),
    /// The total is right.
    Steady(String),
}

/// What a verdict rests on. Rates are records a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingStats {
    pub input_rate: Option<f64>,
    /// What one consumer can process.
    pub capacity: Option<f64>,
    pub lag: Option<u64>,
    pub age_ms: Option<u64>,
    pub partitions: Option<u32>,
    /// The total that these call for, before limits and delays.
    pub needed: Option<u32>,
}

/// What is stored of an autoscaled queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ScalingState {
    /// `None` for as long as the instances' own counts have been right.
    pub total: Option<u32>,
    pub reason: String,
    /// Set during an outage: the total with which the queue resumes.
    pub resume_with: Option<u32>,
    /// Whether it is still coming back from an outage.
    pub ramping: bool,
    /// The consumers that one instance ran by its own count, when heartbeats last showed that.
    pub per_instance: Option<u32>,
    /// The instances that were called for before an outage, which the slow start after it keeps.
    pub kept_replicas: Option<u32>,
}
