//! The records on Weir's public topics, and their validation.
//!
//! Reading is forgiving where the meaning is plain (`"UP"`, `"8"`, `health_url`) and strict where
//! it is not. Writing always gives the canonical form.

#[macro_use]
mod words;

mod control;
mod decision;
mod health;
mod heartbeat;
mod json;
mod lag;
pub(crate) mod lenient;
pub mod limits;
mod metric;
mod metric_window;
mod names;
mod overrides;
#[cfg(feature = "server")]
mod range;
mod registration;
mod rejected;
#[cfg(test)]
mod tests;
mod time;
mod topic;

pub use control::{Control, QueueControl};
pub use decision::Decision;
pub use health::{Health, HealthKind, HealthWindow, ServiceStatus};
pub use heartbeat::{DependencyStatus, Heartbeat, InstanceStatus, QueueReport};
pub use json::{Input, Invalid, parse_event, split_record};
pub use lag::{GroupLag, GroupStatus, PartitionLag};
pub use metric::Metric;
pub use metric_window::{Attainment, Distribution, MetricWindow, SlowEvent};
pub use names::{
    DependencyName, EventType, GaugeName, GroupName, InstanceId, QueueName, RuleName, ServiceName,
};
pub use overrides::{Command, Override};
pub use registration::{QueueSpec, Registration};
pub use rejected::{OffsetRange, Rejected};
pub use time::{Millis, Span};
pub use topic::Topic;
#[cfg(feature = "server")]
pub(crate) use {json::record_text, range::TimeRange};
