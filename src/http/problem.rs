//! Errors as RFC 9457 problem details.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::events::Invalid;
use crate::views::Unavailable;

pub struct Problem(pub StatusCode, pub String);

impl Problem {
    /// Nothing is wrong with the request, which may succeed later.
    pub fn away(cause: impl Into<String>) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, cause.into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, detail) = self;
        let body = json!({"title": status.canonical_reason(), "status": status.as_u16(), "detail": detail});
        (status, [(header::CONTENT_TYPE, "application/problem+json")], body.to_string())
            .into_response()
    }
}

impl From<Invalid> for Problem {
    fn from(cause: Invalid) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.to_string())
    }
}

impl From<Unavailable> for Problem {
    fn from(cause: Unavailable) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
    }
}

impl From<tokio::task::JoinError> for Problem {
    fn from(cause: tokio::task::JoinError) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
    }
}
