//! Extracts a query string, and reports what is wrong with it in plain words.

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::problem::Problem;
use crate::events::Invalid;

/// Like axum's `Query`, but rejects a request with problem details.
pub struct Params<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query = Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|error| query_error(&error.body_text()))?.0))
    }
}

/// Rewords the deserializer's error, keeping the name of the parameter.
fn query_error(text: &str) -> Invalid {
    let mut cause = text.trim_start_matches("Failed to deserialize query string: ").to_owned();
    for (raw, plain) in [
        ("invalid digit found in string", "give a whole number, in digits only"),
        ("cannot parse integer from empty string", "it is empty; give a whole number"),
        ("number too large to fit in target type", "the number is too large"),
        ("provided string was not `true` or `false`", "give true or false"),
    ] {
        cause = cause.replace(raw, plain);
    }
    Invalid::new(cause)
}
