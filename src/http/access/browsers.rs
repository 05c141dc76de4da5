//! Stops the pages of other sites from reaching Weir through a visitor's browser.
//!
//! A page cannot set or remove the headers that are checked here. Clients other than browsers send
//! only `Host`.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method};
use wildmatch::WildMatch;

/// Returns a header's value. One that is not text becomes `?`, which matches nothing.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// Guards against DNS rebinding. A site can point its own name at Weir's address, and so pass for
/// the same origin. It cannot do that with an IP address or with localhost.
pub fn check_host(headers: &HeaderMap, allowed: &[String]) -> Result<(), String> {
    let Some(host) = text(headers, "host") else { return Ok(()) };
    let authority: Authority = host.parse().map_err(|_| "the Host header is not valid")?;
    let name = authority.host().trim_end_matches('.').to_ascii_lowercase();
    let mut patterns = allowed.iter().map(String::as_str).chain(["localhost", "*.localhost"]);
    if name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || patterns.any(|pattern| WildMatch::new(pattern).matches(&name))
    {
        return Ok(());
    }
    Err(format!(
        "without tokens, Weir answers only under an IP address or localhost; to add {name:?}, \
         start it with --allow-host"
    ))
}

/// Guards against cross-site requests, by the `Sec-Fetch-Site` header or else by `Origin`.
pub fn check_site(method: &Method, headers: &HeaderMap) -> Result<(), String> {
    let is_own = match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some("same-origin" | "none"), _) | (None, None) => true,
        // Following a link is safe: the linking page cannot read the response, and a GET changes
        // nothing.
        (Some(_), _) => {
            method == Method::GET && text(headers, "sec-fetch-dest") == Some("document")
        }
        // Browsers send Sec-Fetch-Site only to HTTPS and to loopback.
        (None, Some(origin)) => (origin.split_once("://").zip(text(headers, "host")))
            .is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host)),
    };
    is_own.then_some(()).ok_or_else(|| "a page of another site may not use Weir".into())
}
