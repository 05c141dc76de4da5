//! The settings and messages of business metrics. The shards that aggregate events into windows
//! share them with the fleet shard and its rules.

mod reading;
mod settings;

pub use reading::{MetricReading, ROLLING_WINDOWS, RecentWindows};
pub use settings::{MetricSettings, Objective};
