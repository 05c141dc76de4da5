//! What one probe found, and the wording of its failure.

use std::collections::BTreeMap;
use std::error::Error;
use std::io;
use std::time::Duration;

use crate::domain::probe::{ProbeResult, ProbeSubject};
use crate::events::{DependencyName, DependencyStatus, GaugeName, Invalid, Millis};

const MAX_DETAIL_BYTES: usize = 300;
/// The codes ENFILE and EMFILE, for which `io::ErrorKind` has no variant.
const OUT_OF_FILES: [i32; 2] = [23, 24];

/// A [`ProbeResult`] before it has a time and a subject, the dependency or instance probed.
#[derive(Clone, Debug, Default)]
pub struct ProbeOutcome {
    pub status: DependencyStatus,
    pub latency: Option<Duration>,
    pub detail: Option<String>,
    /// The components of a health page, by paths such as `db/primary`.
    pub components: BTreeMap<DependencyName, DependencyStatus>,
    pub gauges: BTreeMap<GaugeName, f64>,
}

/// Why Weir did not make a call, as an error that can pass through an HTTP client.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotCalled(pub String);

impl ProbeOutcome {
    pub fn up() -> Self {
        Self { status: DependencyStatus::Up, ..Self::default() }
    }

    pub fn down(detail: impl ToString) -> Self {
        Self::with_detail(DependencyStatus::Down, detail)
    }

    /// Returns an outcome for a failure on Weir's side, which must not pause any service.
    pub fn unknown(detail: impl ToString) -> Self {
        Self::with_detail(DependencyStatus::Unknown, detail)
    }

    pub fn with_detail(status: DependencyStatus, detail: impl ToString) -> Self {
        Self { status, detail: Some(detail.to_string()), ..Self::default() }
    }

    /// Returns the outcome for an error. Only the root cause is kept, since the outer errors say
    /// little and may quote the URL.
    pub fn failed(error: &(dyn Error + 'static)) -> Self {
        let root = std::iter::successors(Some(error), |&error| error.source()).last();
        let root = root.unwrap_or(error);
        let code = root.downcast_ref().and_then(io::Error::raw_os_error);
        if root.is::<NotCalled>() || code.is_some_and(|code| OUT_OF_FILES.contains(&code)) {
            return Self::unknown(root);
        }
        Self::down(root)
    }

    pub fn into_result(self, subject: ProbeSubject, at: Millis) -> ProbeResult {
        let short = |text: String| {
            crate::events::ellipsize(text, MAX_DETAIL_BYTES).replace(char::is_control, " ")
        };
        ProbeResult {
            subject,
            at,
            status: self.status,
            latency_ms: self.latency.map(|latency| latency.as_micros() as f64 / 1_000.0),
            detail: self.detail.map(short),
            components: self.components,
            gauges: self.gauges,
        }
    }
}

impl From<Invalid> for ProbeOutcome {
    fn from(cause: Invalid) -> Self {
        Self::unknown(cause)
    }
}
