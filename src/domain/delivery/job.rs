//! The jobs by which Weir retries dead letters and delivers alarms, and the reports that come back.
//!
//! A *shard*, the state machine for one partition of the letters or alarms, makes no calls itself.
//! It puts jobs on the *work queue*, a set of Redis streams. A *dispatcher* on any node takes a
//! job, makes its call, and writes the result to the shard's input topic.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::call_result::CallResult;
use super::notification::Notification;
use crate::events::{
    AttemptResult, DependencyName, KafkaRecord, LetterId, Millis, Notice, ReceiverName, Request,
    ServiceName,
};

/// How long a job may wait for a dispatcher. A job's deadline is its timeout plus this.
pub const MAX_QUEUE_WAIT: Millis = 10_000;
/// A shard does at most this many items of each kind of work in one Kafka transaction, so that the
/// transaction stays short.
pub const MAX_BATCH: usize = 2_000;

/// What a shard writes to the work queue in Redis after its commit.
#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Letter(Box<Job>),
    Alarm(Box<AlarmHash>),
}

string_enum! {
    /// The streams of the work queue. Each has dispatchers of its own.
    pub enum WorkStream as "queue" {
        Letters = "letters",
        Alarms = "alarms",
        /// The alarms whose priority is `urgent`.
        Urgent = "urgent",
    }
}

impl WorkStream {
    pub const ALL: [Self; 3] = [Self::Letters, Self::Alarms, Self::Urgent];
}

/// The Redis hash of one alarm, which holds its state and the jobs of its open attempts.
#[derive(Clone, Debug, PartialEq)]
pub struct AlarmHash {
    pub id: String,
    pub fields: Vec<(Cow<'static, str>, Vec<u8>)>,
    pub expires_at: Millis,
    pub queue: WorkStream,
    /// The attempts to add to the stream with this write. The jobs of the other attempts are in the
    /// stream already.
    pub queued: Vec<u32>,
}

impl AlarmHash {
    /// Returns the name of an attempt's job, both in the hash and in the stream's entry.
    pub fn field(attempt: u32) -> String {
        format!("job:{attempt}")
    }

    /// Returns the attempt that [`field`](Self::field) has named.
    pub fn attempt(field: &str) -> Option<u32> {
        field.strip_prefix("job:")?.parse().ok()
    }
}

/// The letter or the alarm that a job is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Letter(ServiceName, LetterId),
    Alarm(Box<str>),
}

/// One attempt to retry a letter or to deliver an alarm. A letter's job that is queued twice before
/// its deadline runs once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// The shard that gets the report.
    pub shard: i32,
    pub subject: Subject,
    pub attempt: u32,
    pub timeout: Millis,
    /// A dispatcher starts the job only if it can end by this time, so that no attempts overlap.
    pub deadline: Millis,
    /// Whether the call must not be repeated when its result is unknown.
    pub is_unrepeatable: bool,
    pub call: Call,
}

/// What a dispatcher does for a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    Http {
        target: DependencyName,
        request: Request,
    },
    /// A record to write to a topic, for the retry mode `topic`.
    Publish(KafkaRecord),
    /// A record that may be too large for its topic once Weir has added headers. If the broker
    /// refuses it, the record is sent with only its original headers, which are the first
    /// `own_headers`.
    PublishLarge {
        record: KafkaRecord,
        own_headers: usize,
    },
    /// A command that tells an instance to retry a letter, for a retry policy's `control_topic`.
    /// The instance reports the result, and the dispatcher only a failure to write the command.
    Command(KafkaRecord),
    Alarm {
        receiver: ReceiverName,
        notice: Notice,
        /// The alerts, if the alarm is one of Weir's own.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        notification: Option<Arc<Notification>>,
    },
}

/// The result of an attempt, on its way to the shard that started the attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub subject: Subject,
    pub attempt: u32,
    #[serde(rename = "answer")]
    pub result: CallResult,
}

impl From<AttemptResult> for Report {
    fn from(event: AttemptResult) -> Self {
        let AttemptResult {
            id,
            service,
            attempt,
            ok,
            status,
            sent,
            error,
            exception,
            retry_after_ms,
        } = event;
        let result = CallResult {
            ok,
            status,
            exception,
            error,
            retry_after_ms,
            unsent: sent == Some(false),
            ..CallResult::default()
        };
        // `trimmed` shortens the error and the exception, and masks credentials in them.
        Self { subject: Subject::Letter(service, id), attempt, result: result.trimmed() }
    }
}
