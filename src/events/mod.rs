//! The records on Weir's public topics, and their validation.
//!
//! Reading is forgiving where the meaning is plain (`"UP"`, `"8"`, `health_url`) and strict where
//! it is not. Writing always gives the canonical form.

#[macro_use]
mod words;

mod alarm;
mod attempt;
mod control;
mod decision;
mod health;
mod heartbeat;
mod json;
mod lag;
pub(crate) mod lenient;
mod letter;
mod letter_filter;
pub mod limits;
pub mod mask;
mod metric;
mod metric_window;
mod names;
mod outcome;
mod overrides;
#[cfg(feature = "server")]
mod range;
mod record;
mod registration;
mod rejected;
#[cfg(feature = "server")]
pub(crate) mod schema;
mod status_filter;
#[cfg(test)]
mod tests;
mod time;
mod topic;
mod verdict;

pub use alarm::{Alarm, Notice, Priority};
pub use attempt::{AttemptResult, Retry};
pub use control::{Control, QueueControl};
pub use decision::{Decision, DecisionKind, DecisionSource};
pub use health::{Health, HealthKind, HealthStatus, HealthWindow, ServiceStatus};
pub use heartbeat::{
    DependencyStatus, Heartbeat, InstanceStatus, QueueReport, UncontrolledConsumer,
};
pub use json::{Input, Invalid, parse_event, split_record};
pub use lag::{GroupLag, GroupStatus, PartitionLag};
pub use letter::{DeadLetter, Payload, Request};
pub use letter_filter::{LetterFilter, LetterState};
pub use metric::Metric;
pub use metric_window::{Attainment, Distribution, MetricWindow, SlowEvent};
pub use names::{
    DependencyName, DestinationName, EventType, GaugeName, GroupName, InstanceId, LetterId,
    MessageId, QueueName, ReceiverName, RuleName, SenderId, ServiceName, SignalCode,
};
pub use outcome::{Ending, Outcome, OutcomeKind};
pub use overrides::{Command, Override};
#[cfg(feature = "client")]
pub(crate) use record::check_topic;
pub use record::{Header, KafkaRecord};
pub use registration::{QueueSpec, Registration};
pub use rejected::{OffsetRange, Rejected};
pub use status_filter::StatusFilter;
pub use time::{Millis, Span};
pub use topic::Topic;
#[cfg(feature = "client")]
pub(crate) use topic::fnv1a;
pub use verdict::{Auth, Origin, Verdict, classify};
pub(crate) use words::parse_word;
#[cfg(feature = "server")]
pub(crate) use {
    json::{parse_event_within, record_text_within, split_text},
    letter::is_credential,
    range::TimeRange,
    verdict::may_have_taken_effect,
};
