//! What the retries of dead letters and the delivery of alarms have in common: settings, backoff,
//! circuit breakers, rate limits, jobs, and the messages that they send to the rest of Weir.
//!
//! A *shard* is the state machine for one partition of `weir.delivery-journal`. It decides when to
//! retry a letter or to deliver an alarm, but makes no calls itself. It puts a [`Job`] on the *work
//! queue* in Redis. A *dispatcher* on any node takes the job, makes the call, and writes a
//! [`Report`] to the shard's partition.

mod alarm_figures;
mod backoff;
mod breaker;
mod call_result;
mod cursor_owner;
mod digest;
mod formats;
mod job;
mod letter_messages;
mod minute_mean;
mod notification;
mod overflow;
mod rate_limiter;
mod settings;
mod sharding;
#[cfg(test)]
mod tests;
mod text;

pub use alarm_figures::{AlarmFigures, ReceiverStatus, ReceiverView};
pub use backoff::Backoff;
pub use breaker::Breaker;
pub use call_result::CallResult;
pub use cursor_owner::CursorOwner;
pub use digest::digest;
pub use formats::message::{Message, Origin, lines, title};
pub use formats::sample::samples;
pub use job::{AlarmHash, Call, Job, MAX_BATCH, MAX_QUEUE_WAIT, Report, Subject, Work, WorkStream};
pub use letter_messages::{
    Conditions, Consumers, Coverage, Interests, LetterFigures, LetterReading, PolicyLabels,
    QueueConsumers, RetryLoad, ServiceConditions,
};
pub use minute_mean::MinuteMean;
pub use notification::{Alert, Audience, Notification, NotificationAlarm, NotificationKind};
pub use overflow::{Cursor, Overflow, Standing};
pub use rate_limiter::RateLimiter;
pub use settings::alarms::{AlarmSettings, Group, GroupMode};
pub use settings::failure_headers::FailureHeaders;
pub use settings::letters::{LetterSettings, Source};
pub use settings::notifications::NotificationSettings;
pub use settings::receiver::Receiver;
pub use settings::retry_policy::{RetryMode, RetryPolicy};
pub use settings::secret::Secret;
pub use settings::target::Target;
pub use settings::validation::InvalidSetting;
pub use sharding::{alarm_shard, alarm_shards, holds_letters, letter_shard, letter_shards};
pub use text::{abbreviate, cut};
