//! Weir's command to an instance to retry a dead letter, which is failed work that its service has
//! handed over, and the result of that attempt.

use serde::{Deserialize, Serialize};

use super::invalid::Invalid;
use super::json::Input;
use super::lenient;
use super::letter::DeadLetter;
use super::names::{InstanceId, LetterId, ServiceName};
use super::time::Millis;

/// A command that tells one instance to run its retry handler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Retry {
    /// Always `retry`. A client ignores a record with any other command.
    pub command: String,
    /// The service that the letter belongs to.
    pub service: ServiceName,
    /// The only instance that is to make the attempt.
    pub instance: InstanceId,
    /// The letter's id.
    pub id: LetterId,
    /// The number of the attempt. It counts from 1 and never restarts, even after an operator
    /// replays the letter.
    pub attempt: u32,
    /// After this time the attempt counts as failed, and must not be started.
    pub deadline: Millis,
    /// The letter, without credential headers.
    pub letter: DeadLetter,
}

impl Retry {
    /// The partition of the shared control topic to which earlier versions of Weir wrote these
    /// records. They now go to the topic that
    /// [`Topic::service_control`](super::Topic::service_control) names.
    pub(crate) const PARTITION: i32 = 1;
    /// The value of [`command`](Self::command).
    pub(crate) const COMMAND: &str = "retry";

    /// Returns the record key of the retry commands for one letter.
    pub(crate) fn key(service: &str, id: &str) -> String {
        format!("{service}/retry/{id}")
    }
}

/// The result of one attempt to retry a dead letter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AttemptResult {
    /// The letter's id.
    pub id: LetterId,
    /// The service that the letter belongs to.
    pub service: ServiceName,
    /// The number of the attempt, copied from the retry command.
    #[serde(deserialize_with = "lenient::required_count")]
    pub attempt: u32,
    /// Whether the attempt succeeded.
    #[serde(deserialize_with = "lenient::required_flag")]
    pub ok: bool,
    /// The HTTP status of the response. It is absent if there was no response.
    #[serde(
        default,
        deserialize_with = "lenient::status",
        skip_serializing_if = "Option::is_none"
    )]
    pub status: Option<u16>,
    /// `false` if the call is known not to have reached the target.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub sent: Option<bool>,
    /// The error message.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The class of the exception.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
    /// The minimum delay before the next attempt.
    #[serde(
        default,
        alias = "retry_after_ms",
        deserialize_with = "lenient::whole_millis",
        skip_serializing_if = "Option::is_none"
    )]
    pub retry_after_ms: Option<u64>,
}

impl AttemptResult {
    /// Creates the result for a retry command, without details.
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
