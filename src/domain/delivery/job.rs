//! What a shard asks of a dispatcher, and what comes back.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::events::{
    AttemptResult, DependencyName, KafkaRecord, LetterId, Millis, Notice, ReceiverName, Request,
    ServiceName, mask,
};

/// What a shard hands to Redis after its commit.
#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Letter(Box<Job>),
    Alarm(Box<AlarmHash>),
}

words! {
    /// The streams of the work queue. Each has dispatchers of its own.
    pub enum WorkStream as "queue" {
        Letters = "letters",
        Alarms = "alarms",
        Urgent = "urgent",
    }
}

impl WorkStream {
    pub const ALL: [Self; 3] = [Self::Letters, Self::Alarms, Self::Urgent];
}

/// An alarm's hash, which holds the jobs of its open attempts.
#[derive(Clone, Debug, PartialEq)]
pub struct AlarmHash {
    pub id: String,
    pub fields: Vec<(String, Vec<u8>)>,
    pub expires_at: Millis,
    pub queue: WorkStream,
    /// The attempts for which its key goes into the queue now.
    pub queued: Vec<u32>,
}

impl AlarmHash {
    /// Names an attempt's job, in the hash and in the stream's entry.
    pub fn field(attempt: u32) -> String {
        format!("job:{attempt}")
    }

    pub fn attempt(field: &str) -> Option<u32> {
        field.strip_prefix("job:")?.parse().ok()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Letter(ServiceName, LetterId),
    Alarm(Box<str>),
}

/// One attempt. A letter's job that is queued twice before its deadline runs once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// Where its report goes.
    pub shard: i32,
    pub subject: Subject,
    pub attempt: u32,
    pub timeout: Millis,
    /// It is not started unless it can end by then, so that no two attempts overlap.
    pub deadline: Millis,
    /// Whether it must not be made again if nobody knows how it went.
    pub is_unrepeatable: bool,
    pub call: Call,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    Http {
        target: DependencyName,
        request: Request,
    },
    Publish(KafkaRecord),
    /// A record that may not fit its topic with Weir's headers. It then goes with only the first
    /// `own_headers` of its headers, which are those that it came with.
    PublishLarge {
        record: KafkaRecord,
        own_headers: usize,
    },
    /// A retry command on a policy's `control_topic`. The instance reports, unless it cannot be written.
    Command(KafkaRecord),
    Alarm {
        receiver: ReceiverName,
        notice: Notice,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub subject: Subject,
    pub attempt: u32,
    pub answer: CallResult,
}

/// How an attempt went.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "camelCase", default)]
pub struct CallResult {
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    /// The call did not reach the other side.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unsent: bool,
    /// Weir would not make the call, and never will with this configuration.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
    /// No call was made, because the job came too late or was gone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lost: bool,
}

impl CallResult {
    /// Stack traces come as errors, and each attempt's is kept.
    const ERROR_BYTES: usize = 500;

    pub fn success() -> Self {
        Self { ok: true, ..Self::default() }
    }

    pub fn lost() -> Self {
        Self { lost: true, ..Self::default() }
    }

    pub fn failure(error: impl ToString) -> Self {
        Self { error: Some(error.to_string()), ..Self::default() }.trimmed()
    }

    pub fn unsent(error: impl ToString) -> Self {
        Self { unsent: true, ..Self::failure(error) }
    }

    pub fn refusal(error: impl ToString) -> Self {
        Self { refused: true, ..Self::unsent(error) }
    }

    /// Masks the credentials in its texts, and cuts those that are long.
    pub fn trimmed(self) -> Self {
        let trim = |text: String| super::abbreviate(&mask::text(&text), Self::ERROR_BYTES);
        Self { exception: self.exception.map(trim), error: self.error.map(trim), ..self }
    }

    /// Whether an instance says that it did not run the attempt.
    pub fn is_declined(&self) -> bool {
        matches!(self.exception.as_deref(), Some("NotStarted" | "NoRetryHandler"))
    }

    /// Whether the failure is the other side's as a whole, and not this one call's.
    pub fn is_outage(&self) -> bool {
        !self.ok && !self.refused && matches!(self.status, None | Some(408 | 429 | 500..))
    }
}

impl From<AttemptResult> for Report {
    fn from(result: AttemptResult) -> Self {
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
        } = result;
        let answer = CallResult {
            ok,
            status,
            exception,
            error,
            retry_after_ms,
            unsent: sent == Some(false),
            ..CallResult::default()
        };
        Self { subject: Subject::Letter(service, id), attempt, answer: answer.trimmed() }
    }
}
