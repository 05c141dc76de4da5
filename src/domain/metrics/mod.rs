//! What the windows machine, the fleet and rules share about business metrics.

mod reading;
mod settings;

pub use reading::{MetricReading, ROLLING_WINDOWS, RecentWindows};
pub use settings::{MetricSettings, Objective};
