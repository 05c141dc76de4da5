//! What the autoscaler decides, and the measurements that it reports with a decision.
//!
//! The *total* is the number of a queue's consumers over all instances. A *hold* leaves it
//! unchanged, although it may not be enough.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

string_enum! {
    /// Why the autoscaler leaves the total unchanged, although it may not be enough.
    pub enum ScalingHold as "hold" {
        /// A measurement that the decision needs is missing.
        Unknown = "unknown",
        /// The queue is paused.
        Paused = "paused",
        /// An operator has frozen automation.
        Frozen = "frozen",
        /// An override or a rule sets the total.
        Overridden = "overruled",
        /// A throttle limits the queue's records a second.
        Throttled = "throttled",
        /// A dependency of the service is down or overloaded.
        Dependency = "dependency",
        /// The last change has not taken effect, or has not been measured.
        Settling = "settling",
        /// A partition gets no commits, which more consumers would not change.
        Stalled = "stalled",
        /// One partition gets more records than one consumer can process.
        Hot = "hot",
        /// More consumers were tried, and added no throughput.
        Saturated = "saturated",
        /// The total is at `max`, or there is a consumer for each partition.
        Limit = "limit",
    }
}

/// What to do with the total. Each variant carries the reason to publish.
#[derive(Clone, Debug, PartialEq)]
pub enum ScalingDecision {
    /// The total changes to this number.
    Scale(u32, String),
    /// The total stays, although it may not be enough.
    Hold(ScalingHold, String),
    /// The total is right.
    Steady(String),
}

/// The measurements behind a scaling decision. Rates are in records per second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingStats {
    pub input_rate: Option<f64>,
    /// The rate that one consumer can process.
    pub capacity: Option<f64>,
    pub lag: Option<u64>,
    pub age_ms: Option<u64>,
    pub partitions: Option<u32>,
    /// The total that the measurements call for, before limits and delays.
    pub needed: Option<u32>,
}
