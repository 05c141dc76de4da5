//! Serves the web console, which `make console` builds into `ui/dist` and the binary embeds.
//!
//! The files hold no data, so they need no token. Their names are the same in every version, so that
//! any node can serve them during an upgrade. Browsers therefore revalidate them by their ETag.

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rust_embed::Embed;

use crate::http::problem::Problem;

/// Lets only the console's own files run or style anything, and forbids turning text into markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Embed)]
#[folder = "ui/dist"]
struct Assets;

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/", get(asset)).route("/assets/{name}", get(asset))
}

async fn asset(uri: Uri, request_headers: HeaderMap) -> Result<Response, Problem> {
    let path = match uri.path().trim_start_matches('/') {
        "" => "index.html",
        path => path,
    };
    let missing = || Problem(StatusCode::NOT_FOUND, "the console has no such file".into());
    let file = Assets::get(path).ok_or_else(missing)?;
    let etag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(file.metadata.sha256_hash()));
    let headers = [
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, &etag),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    // The header may list several tags, and a proxy that compresses may have marked ours as weak.
    let cached = request_headers.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    if cached.is_some_and(|tags| tags.contains(&etag)) {
        return Ok((StatusCode::NOT_MODIFIED, headers).into_response());
    }
    let content_type = format!("{}; charset=utf-8", file.metadata.mimetype());
    Ok((headers, [(header::CONTENT_TYPE, content_type)], file.data).into_response())
}
