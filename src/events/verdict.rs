//! Whether a failed call is Weir's to retry, or the caller's to see.

words! {
    /// Whose the target of a call is.
    #[derive(Default)]
    pub enum Origin as "origin" {
        /// One's own. Its 400 or 404 is a fault that a deploy will mend.
        #[default]
        Internal = "internal",
        /// Somebody else's. Its refusal stands.
        External = "external",
    }
}

words! {
    /// Whose credentials a call carried.
    #[derive(Default)]
    pub enum Auth as "auth" {
        /// The service's own, which an operator can mend.
        #[default]
        Service = "service",
        /// A user's, which only that user can.
        User = "user",
    }
}

words! {
    /// What becomes of a failure.
    pub enum Verdict as "verdict" {
        /// Weir takes it over, and the user need not be told.
        Retry = "retry",
        /// It is the caller's to see.
        Return = "return",
        /// Weir keeps it for an operator, and makes no attempt.
        Park = "park",
    }
}

/// The default verdict on a call that ended with `status`, or with no answer.
pub fn classify(status: Option<u16>, origin: Origin, auth: Auth) -> Verdict {
    let is_retried = match status {
        None | Some(407..=409 | 429 | 500 | 506..) => true,
        Some(402) => false,
        Some(401 | 403) => auth == Auth::Service,
        Some(_) => origin == Origin::Internal,
    };
    if is_retried { Verdict::Retry } else { Verdict::Return }
}

/// Whether the target may have carried out a call that failed with `status`, or with no answer.
///
/// A 500 can follow the work, and a gateway's 502 or 504 says nothing of the server behind it. Of
/// the server errors, only 501, 503 and 505 say that the work was not started.
pub(crate) fn may_have_taken_effect(status: Option<u16>) -> bool {
    matches!(status, None | Some(500 | 502 | 504 | 506..))
}
