//! The result of one check of `weir doctor`: what it found, and how to fix that.

use serde::Serialize;

string_enum! {
    pub enum Status as "status" {
        Ok = "ok",
        Skipped = "skipped",
        Warning = "warning",
        Failed = "failed",
    }
}

#[derive(Serialize)]
pub struct Finding {
    pub status: Status,
    pub found: String,
    #[serde(rename = "mend")]
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(found: impl Into<String>) -> Self {
        Self { status: Status::Ok, found: found.into(), fix: None }
    }

    pub fn skipped(why: impl Into<String>) -> Self {
        Self { status: Status::Skipped, ..Self::ok(why) }
    }

    /// Builds a failure, or a warning if Weir would still run with less function.
    pub fn problem(is_fatal: bool, found: impl Into<String>, fix: impl Into<String>) -> Self {
        let status = if is_fatal { Status::Failed } else { Status::Warning };
        Self { status, found: found.into(), fix: Some(fix.into()) }
    }
}
