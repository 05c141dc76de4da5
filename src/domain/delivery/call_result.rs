//! The result of one call for a dead letter or an alarm. Whoever made the call reports it: an
//! instance of the service, or one of Weir's own workers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::text::abbreviate;
use crate::events::mask;

/// The result of one attempt to retry a letter or to deliver an alarm.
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
    /// An error may be a whole stack trace, and the error of every attempt is stored.
    const MAX_ERROR_BYTES: usize = 500;

    pub fn success() -> Self {
        Self { ok: true, ..Self::default() }
    }

    /// Returns the result for a *job*, an attempt queued in Redis for Weir's workers, that no
    /// worker could start in time or find.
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

    /// Masks the credentials in the error and the exception, and shortens both.
    pub fn trimmed(self) -> Self {
        let trim = |text: String| abbreviate(&mask::text(&text), Self::MAX_ERROR_BYTES);
        Self { exception: self.exception.map(trim), error: self.error.map(trim), ..self }
    }

    /// Returns whether the instance that Weir asked to make the attempt did not run it. The client
    /// libraries report that with these two exception names.
    pub fn is_declined(&self) -> bool {
        matches!(self.exception.as_deref(), Some("NotStarted" | "NoRetryHandler"))
    }

    /// Returns whether the instance that made the attempt says that its target was down, so that
    /// any letter would have failed.
    pub fn reports_outage(&self) -> bool {
        self.exception.as_deref() == Some("Outage")
    }

    /// Returns whether the failure suggests that the other side is down or overloaded, and not
    /// that this one call was wrong.
    pub fn is_outage(&self) -> bool {
        !self.ok && !self.refused && matches!(self.status, None | Some(408 | 429 | 500..))
    }
}
