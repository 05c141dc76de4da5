//! The HTTP requests that retry dead letters, deliver alarms and forward records, and what a
//! response means for the attempt.

use std::time::{Duration, SystemTime};

use axum::body::{Bytes, HttpBody};
use axum::http::Response;
use http_body_util::BodyExt;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, redirect};
use tokio::time::{Instant, timeout_at};

use super::resolver::Resolver;
use crate::domain::delivery::{CallResult, Secret, Target};
use crate::events::Request;

/// Headers that describe the original request's connection, and are not repeated in a retry.
pub const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
pub const AGENT: &str = concat!("weir/", env!("CARGO_PKG_VERSION"));
/// Common servers close an idle connection after 5 s, so Weir drops it before that.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// How much of a response's body is read. Reading a short body whole lets the connection be reused.
const MAX_BODY_BYTES: usize = 16 * 1024;

/// Returns a client that follows no redirect and uses no proxy.
pub fn client() -> reqwest::Result<Client> {
    Client::builder()
        .user_agent(AGENT)
        .redirect(redirect::Policy::none())
        .no_proxy()
        // A retried call gets no `Accept-Encoding` that its letter does not have.
        .no_gzip()
        .dns_resolver(Resolver::system())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build()
}

/// Builds the request that retries a letter, and adds the target's credentials. A refusal means
/// that Weir will never make this call, as when the URL does not lie under the target's `url`.
pub fn letter_request(
    client: &Client,
    target: &Target,
    request: Request,
) -> Result<RequestBuilder, CallResult> {
    let url = target.resolve(&request.url).map_err(CallResult::refusal)?;
    let letter_headers = request.headers.iter().map(|(name, value)| (name, value.as_str()));
    let mut headers = HeaderMap::new();
    for (name, value) in
        letter_headers.chain(target.headers.iter().map(|(name, secret)| (name, secret.text())))
    {
        let invalid = || CallResult::refusal(format!("the header {name:?} cannot be sent"));
        let name = HeaderName::try_from(name.trim()).map_err(|_| invalid())?;
        if !HOP_BY_HOP.contains(&name.as_str()) {
            headers
                .try_insert(name, HeaderValue::try_from(value).map_err(|_| invalid())?)
                .map_err(|_| invalid())?;
        }
    }
    let call =
        client.request(request.method.parse().map_err(CallResult::refusal)?, url).headers(headers);
    Ok(match request.body_base64.or(request.body.map(String::into_bytes)) {
        Some(body) => call.body(body),
        None => call,
    })
}

/// Sends the request. If the response's body repeats any of `secrets`, they are masked.
pub async fn send(request: RequestBuilder, timeout: Duration, secrets: &[&Secret]) -> CallResult {
    let call = async {
        request.send().await.map(Response::from).map_err(|error| {
            let is_unsent = error.is_connect() || error.is_builder();
            call_failure(error.without_url().into(), is_unsent)
        })
    };
    finish_call(call, timeout, secrets).await
}

/// Describes a call that got no response. It `is_unsent` if it cannot have reached the server.
pub fn call_failure(error: anyhow::Error, is_unsent: bool) -> CallResult {
    CallResult { unsent: is_unsent, ..CallResult::failure(error.root_cause()) }
}

/// Waits for a call's response, and reads it, within `timeout`. If the body repeats any of `secrets`,
/// they are masked.
pub async fn finish_call(
    call: impl Future<Output = Result<Response<impl HttpBody<Data = Bytes> + Unpin>, CallResult>>,
    timeout: Duration,
    secrets: &[&Secret],
) -> CallResult {
    let deadline = Instant::now() + timeout;
    match timeout_at(deadline, call).await {
        Ok(Ok(response)) => read_response(response, deadline, secrets).await,
        Ok(Err(failure)) => failure,
        Err(_) => {
            CallResult::failure(format!("no answer in {}", humantime::format_duration(timeout)))
        }
    }
}

async fn read_response(
    mut response: Response<impl HttpBody<Data = Bytes> + Unpin>,
    deadline: Instant,
    secrets: &[&Secret],
) -> CallResult {
    let status = response.status();
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let retry_after_ms = retry_after.and_then(|text| retry_after_ms(text, SystemTime::now()));
    let mut body = Vec::new();
    while body.len() < MAX_BODY_BYTES
        && let Ok(Some(Ok(frame))) = timeout_at(deadline, response.body_mut().frame()).await
    {
        body.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
    let result = match String::from_utf8_lossy(&body).trim() {
        _ if status.is_success() => CallResult::success(),
        _ if status.is_redirection() => CallResult::failure("redirects are not followed"),
        "" => CallResult::failure(status.canonical_reason().unwrap_or("no body")),
        text => CallResult::failure(mask_secrets(text, secrets)),
    };
    CallResult { status: Some(status.as_u16()), retry_after_ms, ..result }
}

/// Masks each part of a secret that is long enough to be a token, so that words such as `api` and
/// `Bearer` stay readable. Error pages often quote the request, as in `Cannot POST /hooks/TOKEN`.
fn mask_secrets(text: &str, secrets: &[&Secret]) -> String {
    const MIN_TOKEN_BYTES: usize = 12;
    // A token in a receiver's template stands between quotes.
    const SEPARATORS: [char; 8] = ['/', '?', '&', '=', ':', '@', ' ', '"'];
    let parts = secrets.iter().flat_map(|one| one.text().split(SEPARATORS));
    let tokens = parts.filter(|part| part.len() >= MIN_TOKEN_BYTES);
    tokens.fold(text.to_owned(), |text, token| text.replace(token, "***"))
}

/// Parses a `Retry-After` header, which holds either seconds or a date.
fn retry_after_ms(text: &str, now: SystemTime) -> Option<u64> {
    match text.trim().parse::<f64>() {
        Ok(seconds) => Some((seconds * 1_000.0) as u64),
        Err(_) => {
            Some(httpdate::parse_http_date(text).ok()?.duration_since(now).ok()?.as_millis() as u64)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_quotes_a_templates_token_is_masked() {
        let template = Secret::Text(r#"{"key":"a-very-long-token","text":"{{ title }}"}"#.into());
        assert_eq!(mask_secrets("bad key a-very-long-token", &[&template]), "bad key ***");
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Fri, 25 Dec 2026 10:00:00 GMT").unwrap();
        let waits =
            [" 2", "0.5", "Fri, 25 Dec 2026 10:01:00 GMT", "Fri, 25 Dec 2026 09:00:00 GMT", "soon"];
        assert_eq!(
            waits.map(|text| retry_after_ms(text, now)),
            [Some(2_000), Some(500), Some(60_000), None, None]
        );
    }
}
