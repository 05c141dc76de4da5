//! Gets access tokens from an OIDC issuer, with the client credentials grant of OAuth 2.

use std::ffi::CString;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rdkafka::ClientConfig;
use reqwest::{Certificate, StatusCode, Url, redirect};
use serde_json::Value;

use super::credential::{ATTEMPT_TIMEOUT, Credential, quote, root_cause, sasl_value};
use super::properties::{
    CA_FILE, CA_PEM, CLIENT_ID, CLIENT_SECRET, EXTENSIONS, GRANT_TYPE, METHOD, SCOPE, TOKEN_URL,
    get,
};
use crate::text_file::read_text;

const MAX_RESPONSE_BYTES: usize = 1024 * 1024;
/// The lifetime of a token whose issuer does not state one.
const DEFAULT_LIFETIME_SECONDS: f64 = 300.0;
const MAX_LIFETIME_SECONDS: f64 = 86_400.0;

/// What an issuer's token endpoint is asked with.
#[derive(Clone, PartialEq)]
pub struct ClientCredentials {
    pub url: Url,
    pub id: String,
    pub secret: String,
    pub scope: Option<String>,
}

pub struct AccessToken {
    pub value: String,
    pub lifetime: Duration,
}

impl ClientCredentials {
    /// Asks for a token. An error is a sentence that names the issuer and holds no secret.
    pub async fn fetch(&self, http: &reqwest::Client) -> Result<AccessToken, String> {
        let answer = self.request(http).await;
        let token = answer.and_then(|(status, body)| self.read(status, &body, SystemTime::now()));
        let (origin, path) = (self.url.origin().ascii_serialization(), self.url.path());
        token.map_err(|cause| format!("cannot get a token from {origin}{path}: {cause}"))
    }

    async fn request(&self, http: &reqwest::Client) -> Result<(StatusCode, Vec<u8>), String> {
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let request = http.post(self.url.clone()).basic_auth(&self.id, Some(&self.secret));
        let request = request.header("accept", "application/json").timeout(ATTEMPT_TIMEOUT);
        let explain = |error: reqwest::Error| root_cause(&error.without_url());
        let mut response = request.form(&form).send().await.map_err(explain)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(explain)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_RESPONSE_BYTES {
                return Err(format!("its answer is larger than {MAX_RESPONSE_BYTES} bytes"));
            }
        }
        Ok((response.status(), body))
    }

    fn read(
        &self,
        status: StatusCode,
        body: &[u8],
        now: SystemTime,
    ) -> Result<AccessToken, String> {
        let answer: Value = serde_json::from_slice(body).unwrap_or_default();
        let value = answer["access_token"].as_str().filter(|value| !value.is_empty());
        let Some(value) = value.filter(|_| status.is_success()) else {
            let said = ["error", "error_description"].map(|key| answer[key].as_str());
            let said = Vec::from_iter(said.into_iter().flatten()).join(": ");
            // `quote` shortens the issuer's text to one line.
            return Err(match quote(&said.replace(&self.secret, "[secret]")).as_str() {
                "" => format!("it answers {status}, with no access_token"),
                said => format!("it answers {status}: {said}"),
            });
        };
        // Microsoft's older endpoint writes this number as text.
        let stated = &answer["expires_in"];
        let stated = stated.as_f64().or_else(|| stated.as_str()?.parse().ok());
        // A token that has expired by this machine's clock alone may be good by the broker's.
        let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let lifetimes = [stated, jwt_expiry(value).map(|expiry| expiry - now)];
        let seconds = lifetimes.into_iter().flatten().filter(|it| *it > 0.0).reduce(f64::min);
        let seconds = seconds.unwrap_or(DEFAULT_LIFETIME_SECONDS).min(MAX_LIFETIME_SECONDS);
        Ok(AccessToken { value: value.to_owned(), lifetime: Duration::from_secs_f64(seconds) })
    }
}

/// Returns the claim `exp`, if the token is a JWT.
fn jwt_expiry(token: &str) -> Option<f64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()
}

/// The settings for signing in to Kafka with such tokens.
#[derive(Clone, PartialEq)]
pub struct Oidc {
    credentials: ClientCredentials,
    /// The SASL extensions, as alternating keys and values.
    extensions: Vec<CString>,
    ca_file: Option<String>,
    ca_pem: Option<String>,
}

impl Oidc {
    pub fn new(config: &ClientConfig) -> Result<Self, String> {
        let optional = |name| get(config, &[name]).map(str::to_owned);
        // `names` are the aliases of one property, with librdkafka's first.
        let required = |names: &[&str]| {
            let missing = || format!("sasl.mechanism=OAUTHBEARER needs {}", names[0]);
            get(config, names).map(str::to_owned).ok_or_else(missing)
        };
        for (name, only) in [(METHOD, "oidc"), (GRANT_TYPE, "client_credentials")] {
            if optional(name).is_some_and(|value| !value.eq_ignore_ascii_case(only)) {
                return Err(format!("{name} can only be {only}"));
            }
        }
        let url = Url::parse(&required(&[TOKEN_URL])?).ok();
        let url = url.filter(|url| matches!(url.scheme(), "https" | "http"));
        let credentials = ClientCredentials {
            url: url.ok_or_else(|| format!("{TOKEN_URL} is a URL that starts with https://"))?,
            id: required(&CLIENT_ID)?,
            secret: required(&CLIENT_SECRET)?,
            scope: optional(SCOPE),
        };
        let extensions = extensions(&optional(EXTENSIONS).unwrap_or_default())
            .ok_or_else(|| format!("{EXTENSIONS} is KEY=VALUE,KEY=VALUE, with keys of letters"))?;
        // librdkafka's word `probe` stands for the system's authorities.
        let ca_file = optional(CA_FILE).filter(|path| path != "probe");
        Ok(Self { credentials, extensions, ca_file, ca_pem: optional(CA_PEM) })
    }

    pub async fn renew(&self) -> Result<Credential, String> {
        let token = self.credentials.fetch(&self.http_client()?).await?;
        Credential::token(token.value, token.lifetime, self.extensions.clone())
    }

    /// Each renewal makes a client of its own, and so sees a file of authorities that has changed.
    fn http_client(&self) -> Result<reqwest::Client, String> {
        let mut http = reqwest::Client::builder().no_gzip().redirect(redirect::Policy::none());
        let from_file = self.ca_file.as_ref().map(|path| read_text(Path::new(path))).transpose();
        let from_file = from_file.map_err(|error| format!("{CA_FILE}: {error}"))?;
        if let Some(pem) = from_file.as_ref().or(self.ca_pem.as_ref()) {
            let trusted = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            if trusted.is_empty() {
                return Err(format!("{CA_FILE} or {CA_PEM} holds no certificate in PEM"));
            }
            http = http.tls_certs_only(trusted);
        }
        http.build().map_err(|error| root_cause(&error))
    }
}

/// Splits `a=1,b=2` into `a`, `1`, `b` and `2`.
fn extensions(list: &str) -> Option<Vec<CString>> {
    let mut parts = Vec::new();
    for pair in list.split(',').filter(|pair| !pair.trim().is_empty()) {
        let (key, value) = pair.split_once('=')?;
        let is_legal = |key: &&str| *key != "auth" && key.bytes().all(|c| c.is_ascii_alphabetic());
        let key = Some(key.trim()).filter(|key| !key.is_empty()).filter(is_legal)?;
        parts.extend([sasl_value(key)?, sasl_value(value.trim())?]);
    }
    Some(parts)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Reads an issuer's answer at the time 1,000 s.
    fn read(status: u16, body: &Value) -> Result<AccessToken, String> {
        let url = "https://127.0.0.1/token".parse().unwrap();
        let asked =
            ClientCredentials { url, id: "weir".into(), secret: "hunter2".into(), scope: None };
        let now = UNIX_EPOCH + Duration::from_secs(1_000);
        asked.read(status.try_into().unwrap(), body.to_string().as_bytes(), now)
    }

    #[test]
    fn a_token_lives_for_the_shorter_of_the_times_that_its_issuer_states() {
        let jwt = |exp: u32| {
            format!("e30.{}.sig", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": exp}).to_string()))
        };
        for (answer, seconds) in [
            (json!({"access_token": "opaque", "expires_in": 60}), 60),
            (json!({"access_token": "opaque", "expires_in": "60"}), 60),
            (json!({"access_token": "opaque", "expires_in": 1e300}), 86_400),
            (json!({"access_token": "opaque", "expires_in": -1}), 300),
            (json!({"access_token": "opaque"}), 300),
            (json!({"access_token": jwt(1_040)}), 40),
            (json!({"access_token": jwt(1_040), "expires_in": 60}), 40),
            (json!({"access_token": jwt(900), "expires_in": 60}), 60),
        ] {
            assert_eq!(read(200, &answer).unwrap().lifetime.as_secs(), seconds, "{answer}");
        }
    }

    #[test]
    fn a_refusal_quotes_the_issuer_on_one_line_and_without_the_secret() {
        let answer = json!({"error": "invalid_client", "error_description": "hunter2\r\nis wrong"});
        let expected = "it answers 401 Unauthorized: invalid_client: [secret] is wrong";
        assert_eq!(read(401, &answer).err().unwrap(), expected);
        let expected = "it answers 200 OK, with no access_token";
        assert_eq!(read(200, &json!("<html>")).err().unwrap(), expected);
    }

    #[test]
    fn extensions_may_have_spaces_around_them() {
        let parts = extensions("logicalCluster=lkc-1, identityPoolId = pool-2,").unwrap();
        assert_eq!(
            parts,
            [c"logicalCluster", c"lkc-1", c"identityPoolId", c"pool-2"].map(CString::from)
        );
    }
}
