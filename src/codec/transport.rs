//! Sends HTTP requests to the schema registry with the configured credentials and certificates.
//!
//! Their files are read for each request, so a rotated one needs no restart. Requests are rare,
//! because schemas are cached.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use openssl::pkey::PKey;
use reqwest::{Certificate, Identity, RequestBuilder, Response, StatusCode};
use tokio::sync::Mutex;

use super::options::{Login, Oidc, RegistryOptions, read_secret};
use crate::kafka::sign_in::ClientCredentials;
use crate::text_file::read_secret_file;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between two requests for a token, however many fetches are failing.
const MIN_TOKEN_INTERVAL: Duration = Duration::from_secs(1);

pub struct Transport {
    options: RegistryOptions,
    login: Login,
    /// The HTTP client, and the files that it was built from.
    http: Mutex<(Pems, reqwest::Client)>,
    grant: Mutex<Option<Grant>>,
}

/// The contents of the files that `[schema_registry]` names in `ca`, `certificate` and `key`.
#[derive(PartialEq)]
struct Pems([Option<String>; 3]);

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
        let pems = Pems::read(options)?;
        let http = pems.client()?;
        let (http, grant) = (Mutex::new((pems, http)), Mutex::default());
        Ok(Self { options: options.clone(), login, http, grant })
    }

    pub async fn send(
        &self,
        request: impl FnOnce(&reqwest::Client) -> RequestBuilder,
    ) -> Result<Response> {
        let http = self.http().await?;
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

    async fn http(&self) -> Result<reqwest::Client> {
        let pems = Pems::read(&self.options)?;
        let mut http = self.http.lock().await;
        if http.0 != pems {
            let client = pems.client()?;
            *http = (pems, client);
        }
        Ok(http.1.clone())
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

impl Pems {
    fn read(options: &RegistryOptions) -> Result<Self> {
        let [ca, certificate, key] = [&options.ca, &options.certificate, &options.key]
            .map(|path| path.as_deref().map(read_secret_file).transpose());
        Ok(Self([ca?, certificate?, key?]))
    }

    fn client(&self) -> Result<reqwest::Client> {
        let [ca, certificate, key] = &self.0;
        let mut client = reqwest::Client::builder().timeout(TIMEOUT);
        if let Some(ca) = ca {
            let all = Certificate::from_pem_bundle(ca.as_bytes()).ok().filter(|it| !it.is_empty());
            client = client
                .tls_certs_merge(all.context("schema_registry.ca holds no certificate in PEM")?);
        }
        if let (Some(certificate), Some(key)) = (certificate, key) {
            // Without a callback, OpenSSL would ask the terminal for a passphrase.
            let key = PKey::private_key_from_pem_callback(key.as_bytes(), |_| Ok(0)).ok().context(
                "schema_registry.key holds no private key in PEM, or one with a passphrase",
            )?;
            // reqwest takes only PKCS #8, while tools such as cert-manager write PKCS #1.
            let key = key.private_key_to_pem_pkcs8()?;
            let identity = Identity::from_pkcs8_pem(certificate.as_bytes(), &key).ok();
            client = client.identity(
                identity.context("schema_registry.certificate holds no certificate in PEM")?,
            );
        }
        client.build().context("schema_registry.key must be the key of the first certificate")
    }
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
