//! One attempt at a letter: the command to make it, and how it went.

use serde::{Deserialize, Serialize};

use super::{DeadLetter, Input, InstanceId, Invalid, LetterId, Millis, ServiceName, lenient};

/// Tells one instance to run its retry handler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Retry {
    /// `retry`. A client ignores a record with any other command.
    pub command: String,
    /// The service.
    pub service: ServiceName,
    /// The one instance that is to run it.
    pub instance: InstanceId,
    /// The letter's id.
    pub id: LetterId,
    /// Counts from 1, and never restarts.
    pub attempt: u32,
    /// After this time the attempt counts as failed, and must not be started.
    pub deadline: Millis,
    /// The letter, without credential headers.
    pub letter: DeadLetter,
}

impl Retry {
    /// The partition of the shared control topic where earlier versions wrote these records. Each
    /// service has its own topic for them, which [`Topic::service_control`](super::Topic::service_control) names.
    pub const PARTITION: i32 = 1;
    /// The value of [`command`](Self::command).
    pub const COMMAND: &str = "retry";

    /// The key of the commands for one letter.
    pub fn key(service: &str, id: &str) -> String {
        format!("{service}/retry/{id}")
    }
}

/// How an attempt went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AttemptResult {
    /// The letter's id.
    pub id: LetterId,
    /// The service.
    pub service: ServiceName,
    /// The attempt, as the command gave it.
    #[serde(deserialize_with = "lenient::required_count")]
    pub attempt: u32,
    /// Whether it succeeded.
    #[serde(deserialize_with = "lenient::required_flag")]
    pub ok: bool,
    /// The HTTP status of the answer, or none if there was no answer.
    #[serde(
        default,
        deserialize_with = "lenient::status",
        skip_serializing_if = "Option::is_none"
    )]
    pub status: Option<u16>,
    /// `false` if the call is known not to have reached the target.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub sent: Option<bool>,
    /// What went wrong.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The class of the exception.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
    /// The least time until the next attempt.
    #[serde(
        default,
        alias = "retry_after_ms",
        deserialize_with = "lenient::count",
        skip_serializing_if = "Option::is_none"
    )]
    pub retry_after_ms: Option<u64>,
}

impl AttemptResult {
    /// The answer to a command, with no details.
    pub fn new(retry: &Retry, ok: bool) -> Self {
        let (id, service, attempt) = (retry.id.clone(), retry.service.clone(), retry.attempt);
        Self {
            id,
            service,
            attempt,
            ok,
            status: None,
            sent: None,
            error: None,
            exception: None,
            retry_after_ms: None,
        }
    }
}

impl Input for AttemptResult {
    fn validate(&self) -> Result<(), Invalid> {
        if self.attempt == 0 {
            return Err(Invalid::new(
                "attempt: attempts count from 1; repeat the number of the retry command",
            ));
        }
        Ok(())
    }
}
