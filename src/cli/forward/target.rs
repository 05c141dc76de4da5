//! The *target* of `weir forward`: the URL that gets the records, the headers that the user adds to
//! every call, and the secrets in both. No message here quotes the URL or a header's value.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use percent_encoding::percent_decode_str;
use reqwest::header::{HOST, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder};
use url::Url;

use crate::dispatch::http::{self, HOP_BY_HOP};
use crate::domain::delivery::{CallResult, Secret};
use crate::events::mask;

pub struct Target {
    pub url: Url,
    health_url: Option<Url>,
    headers: HeaderMap,
    /// The URLs, whose paths may hold tokens.
    url_texts: [Secret; 2],
    /// The passwords and query values of the URLs, and the values of the headers.
    credentials: Vec<String>,
}

impl Target {
    /// Parses the values of `--to`, `--header` and `--health-url`.
    pub fn new(to: &str, headers: &[String], health_url: Option<&str>) -> Result<Self> {
        let to = to.trim();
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
        Ok(Self { url, health_url, headers, url_texts, credentials })
    }

    /// Returns the scheme, the host and the port, which may be logged.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Builds the call for a record. The user's headers replace the record's of the same name.
    pub fn post(&self, client: &Client, headers: HeaderMap, body: &[u8]) -> RequestBuilder {
        let call = client.post(self.url.clone()).body(body.to_vec());
        call.headers(headers).headers(self.headers.clone())
    }

    /// Builds the call to the health URL, if there is one. Another host gets none of the headers.
    pub fn health_check(&self, client: &Client) -> Option<RequestBuilder> {
        let url = self.health_url.as_ref()?;
        let call = client.get(url.clone());
        Some(if url.origin() == self.url.origin() {
            call.headers(self.headers.clone())
        } else {
            call
        })
    }

    /// Makes a call. An error page may quote the request, so the result's error is masked.
    pub async fn send(&self, call: RequestBuilder, timeout: Duration) -> CallResult {
        let mut result = http::send(call, timeout, &self.url_texts.each_ref()).await;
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
        assert_eq!(target.health_url.unwrap().as_str(), "http://localhost:8080/healthz");
        assert_eq!([&target.headers["x-key"], &target.headers["host"]], ["one", "shop"]);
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
    fn what_may_be_logged_has_no_credential() {
        let headers = ["X-Tenant: Bearer in-header".to_owned()];
        let target = Target::new("https://me:in-login@host/in?k=in-query", &headers, None).unwrap();
        assert_eq!(target.origin(), "https://host");
        let masked = target.mask("no in-header\r\nor in-query in-login");
        assert_eq!(masked, format!("no {0} or {0} {0}", mask::MASK));
    }
}
