//! The *target* of `weir forward`: the URL that gets the records, the headers that the user adds to
//! every call, and the secrets in both. No message here quotes the URL or a header's value.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use axum::body::Bytes;
use axum::http::header::{AUTHORIZATION, HOST, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use axum::http::{Method, Request, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryFutureExt;
use http_body_util::Full;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::connections::Client;
use crate::dispatch::http::{self, AGENT, HOP_BY_HOP};
use crate::domain::delivery::{CallResult, Secret};
use crate::events::mask;

type Call = Request<Full<Bytes>>;

/// An address without its user and password, and the headers that every call to it has.
struct Endpoint {
    uri: Uri,
    headers: HeaderMap,
}

impl Endpoint {
    fn new(flag: &str, url: &Url, own_headers: HeaderMap) -> Result<Self> {
        let uri =
            format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        let uri = uri.parse().map_err(|error| anyhow!("{flag} is no URL: {error}"))?;
        let mut headers = HeaderMap::new();
        headers.insert(HOST, url[Position::BeforeHost..Position::AfterPort].parse()?);
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        if !url.username().is_empty() || url.password().is_some() {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let login = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
            headers.insert(AUTHORIZATION, format!("Basic {login}").parse()?);
        }
        headers.extend(own_headers);
        Ok(Self { uri, headers })
    }

    fn call(&self, method: Method, mut headers: HeaderMap, body: Bytes) -> Call {
        headers.extend(self.headers.clone());
        let mut call = Request::new(Full::new(body));
        *call.method_mut() = method;
        *call.uri_mut() = self.uri.clone();
        *call.headers_mut() = headers;
        call
    }
}

pub struct Target {
    pub url: Url,
    records: Endpoint,
    health: Option<Endpoint>,
    /// The URLs, whose paths may hold tokens.
    url_texts: [Secret; 2],
    /// The passwords and query values of the URLs, and the values of the headers.
    credentials: Vec<String>,
}

impl Target {
    /// Parses the values of `--to`, `--header` and `--health-url`.
    pub fn new(to: &str, headers: &[String], health_url: Option<&str>) -> Result<Self> {
        let to = to.trim();
        check_scheme("--to", to)?;
        check_scheme("--health-url", health_url.unwrap_or_default().trim())?;
        let to = if to.contains("://") { to.to_owned() } else { format!("http://{to}") };
        let url = http_url("--to", Url::parse(&to))?;
        let health_url = health_url.map(|path| http_url("--health-url", url.join(path.trim())));
        let (health_url, headers) = (health_url.transpose()?, parse_headers(headers)?);

        let urls = [&url, health_url.as_ref().unwrap_or(&url)];
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let mut credentials: Vec<String> = headers.values().map(text).collect();
        for url in urls {
            let password = percent_decode_str(url.password().unwrap_or_default());
            credentials.push(password.decode_utf8_lossy().into());
            credentials.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
        }
        let url_texts = urls.map(|url| Secret::Text(url.to_string()));
        let health = health_url.map(|health| {
            // Another host gets none of the headers.
            let is_same_host = health.origin() == url.origin();
            let headers = if is_same_host { headers.clone() } else { HeaderMap::new() };
            Endpoint::new("--health-url", &health, headers)
        });
        let records = Endpoint::new("--to", &url, headers)?;
        Ok(Self { url, records, health: health.transpose()?, url_texts, credentials })
    }

    /// Returns the scheme, the host and the port, which may be logged.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Builds the call for a record. The user's headers replace the record's of the same name.
    pub fn post(&self, headers: HeaderMap, body: &[u8]) -> Call {
        self.records.call(Method::POST, headers, Bytes::copy_from_slice(body))
    }

    /// Builds the call to the health URL, if there is one.
    pub fn health_check(&self) -> Option<Call> {
        Some(self.health.as_ref()?.call(Method::GET, HeaderMap::new(), Bytes::new()))
    }

    /// Makes a call. An error page may quote the request, so the result's error is masked.
    pub async fn send(&self, client: &Client, call: Call, timeout: Duration) -> CallResult {
        let call = client.request(call).map_err(|error| {
            let is_unsent = error.is_connect();
            http::call_failure(error.into(), is_unsent)
        });
        let mut result = http::finish_call(call, timeout, &self.url_texts.each_ref()).await;
        result.error = result.error.map(|error| self.mask(&error));
        result
    }

    /// Returns the text on one line, without the target's credentials.
    fn mask(&self, text: &str) -> String {
        let text = mask::known(text, self.credentials.iter().map(String::as_str));
        let words = text.split(|c: char| c.is_whitespace() || c.is_control());
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }
}

/// Refuses a mistyped `http://`, which would otherwise pass for a host or a path.
fn check_scheme(flag: &str, text: &str) -> Result<()> {
    let (head, rest) = text.split_once('/').unwrap_or((text, ""));
    let has_two_slashes = rest.starts_with('/');
    let is_mistyped = match head.strip_suffix(':') {
        Some(scheme) => scheme.is_empty() || !has_two_slashes,
        None if has_two_slashes => !head.is_empty(),
        None => ["http", "https"].iter().any(|scheme| head.eq_ignore_ascii_case(scheme)),
    };
    ensure!(!is_mistyped, "{flag} has a mistyped scheme: begin it with http:// or https://");
    Ok(())
}

fn http_url(flag: &str, parsed: Result<Url, url::ParseError>) -> Result<Url> {
    let url = parsed.map_err(|error| anyhow!("{flag} is no URL: {error}"))?;
    ensure!(["http", "https"].contains(&url.scheme()), "{flag} takes an http or https URL");
    Ok(url)
}

/// Parses texts that have `NAME: VALUE` on each line.
fn parse_headers(texts: &[String]) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    let lines = texts.iter().flat_map(|text| text.trim_start_matches('\u{feff}').lines());
    for line in lines.filter(|line| !line.trim().is_empty()) {
        let pair = line.split_once(':');
        let pair = pair.and_then(|(name, value)| Some((name.trim().parse().ok()?, value.trim())));
        let (name, value): (HeaderName, &str) = pair.context("--header takes NAME: VALUE")?;
        ensure!(
            name == HOST || !HOP_BY_HOP.contains(&name.as_str()),
            "--header cannot set {name}, which belongs to the connection"
        );
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| anyhow!("--header: the value of {name} has a control character"))?;
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_read_as_people_type_them() {
        let headers = ["\u{feff}X-Key: one \r\n\r\nHost:shop\n".to_owned()];
        let target = Target::new(" localhost:8080/in?a=b\n", &headers, Some("/healthz\n")).unwrap();
        assert_eq!(target.url.as_str(), "http://localhost:8080/in?a=b");
        assert_eq!(target.health_check().unwrap().uri(), "http://localhost:8080/healthz");
        let call = target.post(HeaderMap::new(), b"");
        assert_eq!([&call.headers()["x-key"], &call.headers()["host"]], ["one", "shop"]);
    }

    #[test]
    fn a_login_in_the_url_becomes_a_header_that_no_other_host_gets() {
        let (to, headers) = ("http://me:p%40ss@[::1]:81/in?a=b#c", ["X-Key: one".to_owned()]);
        let target = Target::new(to, &headers, Some("http://other/health")).unwrap();
        let call = target.post(HeaderMap::new(), b"");
        assert_eq!(call.uri(), "http://[::1]:81/in?a=b");
        assert_eq!(call.headers()["authorization"], "Basic bWU6cEBzcw==");
        assert_eq!(call.headers()["host"], "[::1]:81");
        let check = target.health_check().unwrap();
        assert_eq!(Vec::from_iter(check.headers().keys()), ["host", "user-agent"]);
    }

    #[test]
    fn a_refusal_names_the_flag_and_quotes_no_secret() {
        for (to, header, message) in [
            ("ftp://me:hunter2@host", "", "--to takes an http or https URL"),
            ("http://me:hunter2@host:x", "", "--to is no URL: invalid port number"),
            ("host", "Bearer hunter2", "--header takes NAME: VALUE"),
            ("host", "A: hunter2\0", "--header: the value of a has a control character"),
            ("host", "TE: x", "--header cannot set te, which belongs to the connection"),
        ] {
            let error = Target::new(to, &[header.into()], None).err().unwrap();
            assert_eq!(error.to_string(), message);
        }
    }

    #[test]
    fn a_mistyped_scheme_is_refused() {
        for url in ["http//host:1", "http:/host", "://host", "HTTPS/host", "htp//host", "http;//a"]
        {
            for (flag, to, health) in [("--to", url, None), ("--health-url", "host", Some(url))] {
                let error = Target::new(to, &[], health).err().unwrap().to_string();
                assert!(error.starts_with(&format!("{flag} has a mistyped scheme")), "{url}");
            }
        }
        for url in ["http://http/in", "http:8080/in", "host/a//b", "[::1]:81"] {
            assert!(Target::new(url, &[], Some("/a//b")).is_ok(), "{url}");
        }
    }

    #[test]
    fn what_may_be_logged_has_no_credential() {
        let headers = ["X-Tenant: Bearer in-header".to_owned()];
        let target = Target::new("https://me:in-login@host/in?k=in-query", &headers, None).unwrap();
        assert_eq!(target.origin(), "https://host");
        let masked = target.mask("no in-header\r\nor in-query in-login");
        assert_eq!(masked, format!("no {0} or {0} {0}", mask::MASK));
    }
}
