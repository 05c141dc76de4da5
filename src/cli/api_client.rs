//! The client through which commands call the API of a running Weir.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::output::sanitize;
use crate::api::fleet::ServiceView;
use crate::api::limits::{LimitPage, LimitView};
use crate::api::wording::suggestion;
use crate::config::read_token;
use crate::domain::delivery::Secret;
use crate::text_file::read_text;

/// The characters to escape in a path segment: all but letters, digits, `-`, `.` and `_`.
const UNRESERVED_ONLY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The token has no flag, since every user of a machine can read a command line.
const TOKEN_VARIABLE: &str = "WEIR_TOKEN";

/// The API answered 404.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(String);

/// A request failed in such a way that Weir may still have received it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unconfirmed(String);

/// No connection to Weir was made, so it has not taken the request.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(String);

#[derive(clap::Args)]
pub struct ApiClient {
    /// Where Weir listens [default: WEIR_LISTEN, or 127.0.0.1:8470]
    #[arg(long, env = "WEIR_URL", hide_env_values = true, help_heading = "Connection")]
    url: Option<String>,
    /// A file that holds the token; it takes precedence over WEIR_TOKEN
    #[arg(long, env = "WEIR_TOKEN_FILE", hide_env_values = true, help_heading = "Connection")]
    token_file: Option<String>,
    /// Trust only the certificates in this PEM file; a --url without a scheme then means HTTPS
    #[arg(long, env = "WEIR_CA_FILE", help_heading = "Connection")]
    ca_file: Option<PathBuf>,
    #[arg(skip)]
    client: OnceCell<Client>,
}

async fn read_json<T: DeserializeOwned>(response: Response) -> Result<T> {
    let base = response.url().origin().ascii_serialization();
    response.json().await.with_context(|| format!("{base} did not answer as Weir does"))
}

impl ApiClient {
    /// Returns a service. The error for an unknown name suggests the nearest known one, and states
    /// the name's limit alerts, which a sender of letters can have without being registered.
    pub async fn service(&self, name: &str) -> Result<ServiceView> {
        let error = match self.get(&["services", name], &[]).await {
            Err(error) if error.is::<NotFound>() => error,
            result => return result,
        };
        let all: Vec<ServiceView> = self.get(&["services"], &[]).await?;
        let nearest = suggestion(name, all.iter().map(|service| service.name.as_str()));
        // A failure to read the alerts must not hide that the name is unknown.
        let page = self.get::<LimitPage>(&["limits"], &[("service", name.to_owned())]).await;
        let limits = page.map(|page| page.limits).unwrap_or_default();
        bail!("{}", with_limits(format!("{error}{nearest}"), &limits))
    }

    /// Returns `None` if the API answers 404.
    pub async fn find<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>> {
        match self.get(path, &[]).await {
            Err(error) if error.is::<NotFound>() => Ok(None),
            result => result.map(Some),
        }
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> Result<T> {
        self.get_with(path, &query).await
    }

    /// Like [`get`](Self::get), with the query parameters taken from any serializable value.
    pub async fn get_with<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<T> {
        read_json(self.send(path, |client, url| client.get(url).query(query)).await?).await
    }

    /// Posts nothing to a route that acts, and returns its answer.
    pub async fn ask<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        read_json(self.send(path, |client, url| client.post(url)).await?).await
    }

    /// Posts a request, and returns its answer.
    pub async fn exchange<T: DeserializeOwned>(
        &self,
        path: &[&str],
        request: &impl Serialize,
    ) -> Result<T> {
        read_json(self.send(path, |client, url| client.post(url).json(request)).await?).await
    }

    /// Posts an event, such as an override, and returns once Kafka has it.
    pub async fn post(&self, route: &str, event: &impl Serialize) -> Result<()> {
        self.send(&[route], |client, url| client.post(url).json(event)).await.map(drop)
    }

    /// Returns where a flag or a variable says that Weir listens.
    pub fn given_address(&self) -> Option<String> {
        self.url.clone().or_else(|| std::env::var("WEIR_LISTEN").ok())
    }

    /// Returns the base URL. Errors never quote the given text, which may hold a password.
    fn base(&self) -> Result<Url> {
        let given = self.given_address();
        let given = given.as_deref().map_or("127.0.0.1:8470", str::trim);
        let scheme = match self.ca_file {
            _ if given.contains("://") => "",
            Some(_) => "https://",
            None => "http://",
        };
        let url = Url::parse(&format!("{scheme}{given}")).context("--url is not a valid URL")?;
        if !matches!(url.scheme(), "http" | "https") {
            bail!("--url must start with http:// or https://");
        }
        if !url.username().is_empty() || url.password().is_some() {
            bail!(
                "--url takes no user or password: give a token in {TOKEN_VARIABLE} or --token-file"
            );
        }
        Ok(url)
    }

    fn token(&self) -> Result<Option<HeaderValue>> {
        let (secret, source) = match (&self.token_file, std::env::var(TOKEN_VARIABLE)) {
            (Some(path), _) => (Secret::File { path: path.clone() }, "--token-file"),
            (None, Ok(text)) if !text.trim().is_empty() => (Secret::Text(text), TOKEN_VARIABLE),
            _ => return Ok(None),
        };
        let token = read_token(&secret).context(source)?;
        let mut value = HeaderValue::from_str(&format!("Bearer {token}"))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let headers = HeaderMap::from_iter(self.token()?.map(|token| (AUTHORIZATION, token)));
        // A redirected POST becomes a GET, whose 200 would look like an accepted override.
        let mut builder = Client::builder()
            .default_headers(headers)
            .redirect(Policy::none())
            .timeout(Duration::from_secs(30));
        if let Some(path) = &self.ca_file {
            let trusted = Certificate::from_pem_bundle(read_text(path)?.as_bytes()).ok();
            let trusted = trusted.filter(|all| !all.is_empty());
            let message = || format!("{} holds no certificate in PEM", path.display());
            builder = builder.tls_certs_only(trusted.with_context(message)?);
        }
        let client = builder.build()?;
        Ok(self.client.get_or_init(|| client))
    }

    /// Sends a request. `path` holds the segments after `/api/v1`, unescaped.
    async fn send(
        &self,
        path: &[&str],
        request: impl FnOnce(&Client, Url) -> RequestBuilder,
    ) -> Result<Response> {
        let mut url = self.base()?;
        let base = url.origin().ascii_serialization();
        // The URL parser would drop a tab or a line break, which a group id may have.
        let segments =
            path.iter().map(|segment| utf8_percent_encode(segment, UNRESERVED_ONLY).to_string());
        let root = url.path().trim_end_matches('/');
        url.set_path(&format!("{root}/api/v1/{}", Vec::from_iter(segments).join("/")));
        let response = request(self.client()?, url)
            .send()
            .await
            .map_err(|error| request_error(&base, error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let problem: serde_json::Value = response.json().await.unwrap_or_default();
        let detail = problem["detail"]
            .as_str()
            .map_or_else(|| format!("{base} answered {status}"), sanitize);
        Err(match status {
            StatusCode::NOT_FOUND => NotFound(detail).into(),
            StatusCode::UNAUTHORIZED if self.token()?.is_none() => {
                anyhow!(
                    "{base} needs a token: set {TOKEN_VARIABLE}, or name a file with --token-file"
                )
            }
            _ if detail.starts_with(crate::api::responses::UNCONFIRMED) => {
                Unconfirmed(detail).into()
            }
            _ => anyhow!(detail),
        })
    }
}

/// Appends a sentence for each limit alert to a message.
fn with_limits(message: String, limits: &[LimitView]) -> String {
    limits.iter().fold(message, |all, limit| format!("{all}. {}", sanitize(&limit.sentence())))
}

/// Explains a request that got no response, and names the flag that may be wrong.
fn request_error(base: &str, error: reqwest::Error) -> anyhow::Error {
    if error.is_timeout() && !error.is_connect() {
        return Unconfirmed(format!("Weir at {base} did not answer in time")).into();
    }
    let is_cut_off = !error.is_connect() && !error.is_timeout();
    let error = anyhow::Error::from(error);
    let advice = match format!("{error:#}") {
        all if all.contains("certificate verify failed") => "see --ca-file",
        _ if is_cut_off && base.starts_with("http:") => "if it serves HTTPS, use https:// in --url",
        _ => "see --url",
    };
    let message = format!("cannot reach Weir at {base} ({advice}): {}", error.root_cause());
    if is_cut_off { Unconfirmed(message).into() } else { Unreachable(message).into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_for_an_unknown_service_states_its_limit_alerts() {
        let limit = serde_json::json!({"limit": "letters", "problem": "hog is full",
            "tenant": {"kind": "service", "name": "hog"}, "cure": "empty it", "since": 0});
        let limits: [LimitView; 1] = [serde_json::from_value(limit).unwrap()];
        assert_eq!(with_limits("unknown".into(), &[]), "unknown");
        assert_eq!(
            with_limits("unknown".into(), &limits),
            "unknown. At the limit on letters: hog is full; empty it"
        );
    }
}
