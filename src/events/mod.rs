//! The records on Weir's public topics, and their validation.
//!
//! Parsing accepts other spellings where the meaning is clear (`"UP"`, `"8"`, `health_url`) and
//! rejects the rest. Serializing always produces the canonical form.

// Without the server, the crate-private helpers that only the server calls are unused.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

#[macro_use]
pub(crate) mod string_enum;

mod alarm;
mod any_case;
mod attempt;
mod control;
mod decision;
mod envelope;
mod health;
mod heartbeat;
pub(crate) mod invalid;
mod json;
mod labels;
mod lag;
pub(crate) mod lenient;
mod letter;
mod letter_filter;
mod letter_repair;
pub mod limits;
pub(crate) mod mask;
mod metric;
mod metric_scanner;
mod metric_window;
mod names;
mod offsets;
mod outcome;
mod overrides;
#[cfg(test)]
mod producer_tests;
mod record;
mod registration;
mod rejected;
#[cfg(feature = "server")]
pub(crate) mod schema;
mod status_filter;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod time_range;
mod topic;
mod verdict;

pub use alarm::{Alarm, Notice, Priority};
pub use attempt::{AttemptResult, Retry};
pub use control::{Control, QueueControl};
pub use decision::{Decision, DecisionKind, DecisionSource, DecisionTenant, OffsetUndo};
pub use health::{Health, HealthKind, HealthStatus, HealthWindow, ServiceStatus};
pub use heartbeat::{
    DependencyStatus, Heartbeat, InstanceStatus, QueueReport, UncontrolledConsumer,
};
pub use invalid::Invalid;
pub use json::{Input, parse_event};
pub use labels::Labels;
pub use lag::{GroupLag, GroupStatus, GroupType, PartitionLag};
pub use letter::{DeadLetter, Payload, Request};
pub use letter_filter::{LetterFilter, LetterState};
pub use letter_repair::{Imported, Replaces};
pub use metric::Metric;
pub use metric_window::{Attainment, Distribution, MetricWindow, SlowEvent};
pub use names::{
    DependencyName, DestinationName, EventType, GaugeName, GroupName, InstanceId, LetterId,
    MessageId, QueueName, ReceiverName, RuleName, SenderId, ServiceName, SignalCode,
};
pub use offsets::{OffsetChange, PartitionOffset, SeekTarget};
pub use outcome::{Ending, Outcome, OutcomeKind};
pub use overrides::{Command, Override};
pub use record::{Header, KafkaRecord};
pub use registration::{QueueSpec, Registration, RetryTopics};
pub use rejected::{OffsetRange, Rejected};
pub use status_filter::StatusFilter;
pub use time::{Millis, Span};
pub use topic::Topic;
pub use verdict::{Auth, Origin, Verdict};
#[cfg_attr(not(feature = "server"), allow(unused_imports))]
pub(crate) use {
    any_case::AnyCase,
    envelope::behind_schema_id,
    json::{
        is_malformed, open_envelope, parse_event_within, parse_object, record_text_within,
        split_record, split_text,
    },
    labels::read_labels,
    letter::is_credential,
    record::{bytes as base64_bytes, check_topic},
    text::ellipsize,
    time_range::TimeRange,
    topic::fnv1a,
    verdict::{classify, may_have_taken_effect},
};
