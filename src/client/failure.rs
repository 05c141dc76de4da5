//! Describes a failure with the details from which Weir decides whether and when to retry it.

use std::any::Any;
use std::fmt::Display;
use std::time::Duration;

use crate::events::{limits, mask};

/// The error of a handler. `?` converts any error into one, and `.into()` converts any text.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// The cause of a dead letter. If a handler returns one as its error, Weir gets its details, such
/// as the HTTP status.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
pub struct Failure {
    pub(super) error: String,
    pub(super) status: Option<u16>,
    /// `Some(false)` if the call is known not to have reached its target.
    pub(super) sent: Option<bool>,
    pub(super) exception: Option<String>,
    pub(super) retry_after_ms: Option<u64>,
    /// Whether the failure says nothing of the record, and so uses none of its tries.
    pub(super) is_outage: bool,
}

/// Shortens a text to the length that Weir accepts.
pub(super) fn truncate(text: impl Display) -> String {
    let mut text = text.to_string();
    text.truncate(text.floor_char_boundary(limits::TEXT_BYTES));
    text
}

impl Failure {
    /// Creates a failure without an HTTP response. A call may still have taken effect. Any
    /// credentials in the text of `error` are masked.
    pub fn new(error: impl Display) -> Self {
        Self {
            error: truncate(mask::text(&error.to_string())),
            status: None,
            sent: None,
            exception: None,
            retry_after_ms: None,
            is_outage: false,
        }
    }

    /// Creates the failure of a call that got the response `status`. A status outside 100 to 599
    /// counts as no response.
    pub fn status(status: u16, error: impl Display) -> Self {
        Self { status: Some(status).filter(|code| (100..600).contains(code)), ..Self::new(error) }
    }

    /// Creates the failure of a call that is known not to have reached its target, as with a
    /// refused connection.
    pub fn unsent(error: impl Display) -> Self {
        Self { sent: Some(false), ..Self::new(error) }
    }

    /// Names the kind of error, which the `exception` of a retry policy in Weir's config file can
    /// match.
    #[must_use]
    pub fn exception(self, class: impl Display) -> Self {
        Self { exception: Some(truncate(class)), ..self }
    }

    /// Marks the failure as one that any record would have had, as when the target is down. It does
    /// not count towards [`Queue::dead_letter_after`](super::Queue::dead_letter_after). Unless it
    /// has the status 429 or an [`exception`](Self::exception), it uses no retry of a letter either.
    #[must_use]
    pub fn outage(self) -> Self {
        Self { is_outage: true, ..self }
    }

    /// Sets the minimum delay before the next attempt, such as the target's `Retry-After`. A record
    /// that is tried again in its place waits for at most an hour.
    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after_ms: Some(wait.as_millis().min(u32::MAX.into()) as u64), ..self }
    }

    /// Returns the status and the error, for the log.
    pub(super) fn describe(&self) -> String {
        match self.status {
            Some(status) => format!("HTTP {status}: {}", self.error),
            None => self.error.clone(),
        }
    }

    /// Returns the exception in the result of a letter's retry. `Outage` tells Weir not to count
    /// the attempt. A 429 counts, so that the waits grow while the target is overloaded.
    pub(super) fn attempt_exception(&self) -> Option<String> {
        let is_excused = self.is_outage && self.status != Some(429);
        self.exception.clone().or_else(|| is_excused.then(|| "Outage".to_owned()))
    }

    /// Returns the `Failure` among the error's sources, or else one that joins their messages.
    pub(super) fn from_error(error: HandlerError) -> Self {
        // The chain is cut off, because an error may be its own source.
        let chain = std::iter::successors(Some(&*error as &dyn std::error::Error), |e| e.source());
        let chain = chain.take(16);
        chain.clone().find_map(|error| error.downcast_ref::<Self>().cloned()).unwrap_or_else(|| {
            Self::new(chain.map(ToString::to_string).collect::<Vec<_>>().join(": "))
        })
    }

    pub(super) fn from_panic(panic: Box<dyn Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::new(format_args!("the handler panicked: {text}")).exception("Panic")
    }
}
