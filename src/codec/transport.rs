//! Sends HTTP requests to the schema registry with the configured credentials and certificates.
//!
//! Their files are read for each request, so a rotated one needs no restart. Requests are rare,
//! because schemas are cached.

use std::time::{Duration, Instant};

use anyhow::Result;
use reqwest::{RequestBuilder, Response, StatusCode};
use tokio::sync::Mutex;

use super::options::{Login, Oidc, RegistryOptions, read_secret};
use crate::kafka::sign_in::ClientCredentials;
use crate::tls_files::TlsClient;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between two requests for a token, however many fetches are failing.
const MIN_TOKEN_INTERVAL: Duration = Duration::from_secs(1);

pub struct Transport {
    options: RegistryOptions,
    login: Login,
    http: TlsClient,
    grant: Mutex<Option<Grant>>,
}

/// The OIDC issuer's latest answer.
struct Grant {
    token: Result<String, String>,
    at: Instant,
    /// How long the answer is used.
    ttl: Duration,
    /// How long after `at` the token is valid. It is zero once the registry has refused the token.
    lifetime: Duration,
}

impl Grant {
    /// Takes the issuer's answer, which is a token with its lifetime. After a failure, the `old`
    /// token stays in use for as long as it is valid.
    fn new(answer: Result<(String, Duration), String>, old: Option<&Self>, at: Instant) -> Self {
        let left = old.map_or(Duration::ZERO, |old| old.lifetime.saturating_sub(at - old.at));
        let (token, ttl, lifetime) = match (answer, old) {
            (Ok((token, lifetime)), _) => (Ok(token), lifetime / 2, lifetime),
            (Err(cause), Some(old)) if !left.is_zero() => {
                tracing::warn!("the schema registry's token is not renewed yet: {cause}");
                (old.token.clone(), left.min(MIN_TOKEN_INTERVAL), left)
            }
            (Err(cause), _) => (Err(cause), MIN_TOKEN_INTERVAL, Duration::ZERO),
        };
        Self { token, at, ttl, lifetime }
    }
}

impl Transport {
    pub fn new(options: &RegistryOptions, login: Login) -> Result<Self> {
        // An answer is read whole, so a small one must not inflate into a large one.
        let builder = || reqwest::Client::builder().no_gzip().timeout(TIMEOUT);
        let http = TlsClient::new("schema_registry", options.tls(), builder);
        // Files that cannot be used fail the start.
        http.get()?;
        Ok(Self { options: options.clone(), login, http, grant: Mutex::default() })
    }

    pub async fn send(
        &self,
        request: impl FnOnce(&reqwest::Client) -> RequestBuilder,
    ) -> Result<Response> {
        let http = self.http.get()?;
        let mut request = match &self.login {
            Login::None => request(&http),
            Login::Basic(user, password) => {
                request(&http).basic_auth(user, password.as_ref().map(read_secret).transpose()?)
            }
            Login::Token(token) => {
                let token = read_secret(token)?;
                request(&http).bearer_auth(token.trim().trim_start_matches("Bearer "))
            }
            Login::Oidc(oidc) => request(&http).bearer_auth(self.token(oidc, &http).await?),
        };
        for (header, value) in [
            ("target-sr-cluster", &self.options.logical_cluster),
            ("confluent-identity-pool-id", &self.options.identity_pool),
        ] {
            if let Some(value) = value {
                request = request.header(header, value.trim());
            }
        }
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        // A token can be revoked before it expires.
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(grant) = &mut *self.grant.lock().await
        {
            grant.ttl = grant.ttl.min(MIN_TOKEN_INTERVAL);
            grant.lifetime = Duration::ZERO;
        }
        Ok(response)
    }

    /// Returns the last token, or a new one once half of its lifetime has passed.
    async fn token(&self, oidc: &Oidc, http: &reqwest::Client) -> Result<String> {
        let mut last = self.grant.lock().await;
        let grant = match &mut *last {
            Some(grant) if grant.at.elapsed() < grant.ttl => grant,
            stale => {
                let answer = fetch_token(oidc, http).await.map_err(|error| format!("{error:#}"));
                let grant = Grant::new(answer, stale.as_ref(), Instant::now());
                stale.insert(grant)
            }
        };
        grant.token.clone().map_err(anyhow::Error::msg)
    }
}

/// Asks the issuer for a token, and returns it with its lifetime.
async fn fetch_token(oidc: &Oidc, http: &reqwest::Client) -> Result<(String, Duration)> {
    let credentials = ClientCredentials {
        url: oidc.url()?,
        id: oidc.client_id.trim().to_owned(),
        secret: read_secret(&oidc.client_secret)?,
        scope: oidc.scope.clone(),
    };
    let token = credentials.fetch(http).await.map_err(anyhow::Error::msg)?;
    Ok((token.value, token.lifetime))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_outlasts_failed_renewals_until_it_expires() {
        let start = Instant::now();
        let mut grant = Grant::new(Ok(("a".into(), Duration::from_secs(60))), None, start);
        for (second, is_valid) in [(30, true), (59, true), (60, false), (61, false)] {
            let at = start + Duration::from_secs(second);
            grant = Grant::new(Err("down".into()), Some(&grant), at);
            assert_eq!(
                (grant.token.is_ok(), grant.ttl),
                (is_valid, MIN_TOKEN_INTERVAL),
                "{second}"
            );
        }
    }
}
