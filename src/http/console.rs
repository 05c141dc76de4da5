//! The web console: the files that `make console` builds into `ui/dist`, embedded in the binary.
//!
//! They hold no data, so they need no token. Their names stay the same from version to version, so
//! that any copy can serve them during an upgrade; a browser therefore asks whether its own are current.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use super::Problem;

/// Only these files may run or style anything, and no text can be turned into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

struct File {
    kind: &'static str,
    content: &'static str,
    tag: String,
}

impl File {
    fn new(kind: &'static str, content: &'static str) -> Self {
        let digest = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(content));
        Self { kind, content, tag: format!("\"{digest}\"") }
    }
}

macro_rules! asset {
    ($name:literal, $kind:literal) => {{
        let content = include_str!(concat!("../../ui/dist/assets/", $name));
        (concat!("/assets/", $name), File::new(concat!($kind, "; charset=utf-8"), content))
    }};
}

static FILES: LazyLock<BTreeMap<&str, File>> = LazyLock::new(|| {
    BTreeMap::from([
        ("/", File::new("text/html; charset=utf-8", include_str!("../../ui/dist/index.html"))),
        asset!("console.js", "text/javascript"),
        asset!("console.css", "text/css"),
        asset!("icon.svg", "image/svg+xml"),
        asset!("licenses.txt", "text/plain"),
    ])
});

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/", get(file)).route("/assets/{name}", get(file))
}

async fn file(uri: Uri, asked: HeaderMap) -> Result<Response, Problem> {
    let missing = || Problem(StatusCode::NOT_FOUND, "the console has no such file".into());
    let file = FILES.get(uri.path()).ok_or_else(missing)?;
    let headers = [
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, &file.tag),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    // It may be one of a list, or marked as weak by a proxy that compresses.
    let held = asked.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    Ok(if held.is_some_and(|tags| tags.contains(&file.tag)) {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else {
        (headers, [(header::CONTENT_TYPE, file.kind)], file.content).into_response()
    })
}
