//! Logs a recurring error once.

/// Logs an error when it first occurs or its cause changes, and logs the recovery.
#[derive(Default)]
pub(super) struct ProblemLog {
    last_cause: Option<String>,
}

impl ProblemLog {
    /// `action` completes the sentence "cannot ...", as in `read weir.control`.
    pub fn failed(&mut self, action: &str, cause: impl ToString) {
        let cause = cause.to_string();
        if self.last_cause.as_ref() != Some(&cause) {
            tracing::warn!("cannot {action}, and will keep trying: {cause}");
            self.last_cause = Some(cause);
        }
    }

    pub fn recovered(&mut self, action: &str) {
        if self.last_cause.take().is_some() {
            tracing::info!("can {action} now");
        }
    }
}
