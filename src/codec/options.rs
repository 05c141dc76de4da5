//! The `[schema_registry]` section of the configuration.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use super::schemas::OUTPUTS;
use crate::domain::client_tls::ClientTls;
use crate::domain::delivery::Secret;
use crate::events::Topic;
use crate::text_file::read_secret_file;

pub(super) const SET_THE_URL: &str =
    "set schema_registry.url, --registry-url or WEIR_SCHEMA_REGISTRY_URL";

#[derive(Clone, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize, utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct RegistryOptions {
    /// The URL of a registry with Confluent's API. It may have a path, and a percent-encoded
    /// `user:password@`.
    pub url: Option<String>,
    /// The user for basic authentication. It takes precedence over one in `url`.
    pub username: Option<String>,
    /// The password for basic authentication. It takes precedence over one in `url`, and is never
    /// logged.
    pub password: Option<Secret>,
    /// A bearer token, in place of a user and a password.
    pub token: Option<Secret>,
    /// The OIDC issuer from which Weir gets bearer tokens, in place of a password or a token.
    pub oidc: Option<Oidc>,
    /// The registry's id in Confluent Cloud, such as `lsrc-a1b2c`, which bearer tokens need there.
    pub logical_cluster: Option<String>,
    /// The identity pool in Confluent Cloud, such as `pool-a1b2`.
    pub identity_pool: Option<String>,
    /// A PEM file with authorities to trust beside the system's, for the registry and the issuer.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    pub ca: Option<PathBuf>,
    /// A PEM file with Weir's client certificate, followed by its intermediates.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    pub certificate: Option<PathBuf>,
    /// A PEM file with the client certificate's private key, without a passphrase.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    pub key: Option<PathBuf>,
    /// The output topics to write as Avro. Only `health`, `lag`, `decisions`, `metric-windows`,
    /// `outcomes` and `rejected` are allowed. The Rust client reads outcomes only as JSON.
    #[cfg_attr(test, schema(value_type = Vec<String>))]
    pub outputs: Vec<Topic>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize, utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// The URL of the issuer's token endpoint.
    pub token_url: String,
    /// The client id for the client credentials grant.
    pub client_id: String,
    /// The client's secret.
    pub client_secret: Secret,
    /// The scopes to ask for, separated by spaces.
    pub scope: Option<String>,
}

impl Oidc {
    pub(super) fn url(&self) -> Result<Url> {
        let url = Url::parse(&self.token_url).ok();
        url.filter(|url| matches!(url.scheme(), "http" | "https"))
            .context("schema_registry.oidc.token_url is not an http or https URL")
    }
}

/// How Weir proves who it is in each request.
pub(super) enum Login {
    None,
    /// A user and a password.
    Basic(String, Option<Secret>),
    Token(Secret),
    Oidc(Oidc),
}

/// Returns a secret's present value.
pub(super) fn read_secret(secret: &Secret) -> Result<String> {
    match secret {
        Secret::Text(text) => Ok(text.clone()),
        Secret::File { path } => Ok(read_secret_file(path.as_ref())?),
        Secret::Variable { name } => match std::env::var(name) {
            Ok(text) => Ok(text.trim().to_owned()),
            Err(_) => bail!("the variable {name} is not set"),
        },
        // A digest stands in for a secret URL in the configuration that Weir stores in Kafka.
        Secret::Digest { .. } => {
            bail!("a secret is text, {{ env = \"NAME\" }} or {{ file = \"PATH\" }}")
        }
    }
}

/// The registry's URL and the credentials for it.
pub(super) struct Endpoint {
    /// The URL without credentials or a trailing slash. It is safe to log.
    pub url: String,
    pub login: Login,
}

impl RegistryOptions {
    pub(super) fn tls(&self) -> ClientTls {
        let Self { ca, certificate, key, .. } = self.clone();
        ClientTls { ca, certificate, key }
    }

    pub fn validate(&self) -> Result<()> {
        let allowed = OUTPUTS.map(|(topic, _)| topic.as_str());
        for topic in &self.outputs {
            ensure!(
                allowed.contains(&topic.as_str()),
                "schema_registry.outputs: {topic} cannot be written as Avro; choose among {}",
                allowed.join(", ")
            );
        }
        ensure!(
            self.endpoint()?.is_some() || self.outputs.is_empty(),
            "schema_registry.outputs needs a registry: {SET_THE_URL}"
        );
        self.tls().validate().map_err(|error| error.at("schema_registry"))?;
        self.oidc.as_ref().map(Oidc::url).transpose()?;
        for (key, secret) in [
            ("password", self.password.as_ref()),
            ("token", self.token.as_ref()),
            ("oidc.client_secret", self.oidc.as_ref().map(|oidc| &oidc.client_secret)),
        ] {
            if let Some(Err(cause)) = secret.map(read_secret) {
                bail!("schema_registry.{key}: {cause:#}");
            }
        }
        Ok(())
    }

    /// Splits the URL from the credentials. No error quotes the URL, which may contain a password.
    pub(super) fn endpoint(&self) -> Result<Option<Endpoint>> {
        const EXPECTED: &str = "schema_registry.url is not of the form \
            http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH], with USER and PASSWORD percent-encoded";
        let Some(url) = &self.url else { return Ok(None) };
        let mut url = Url::parse(url).context(EXPECTED)?;
        // An unescaped `/`, `?` or `#` in a password moves the rest of the password into the URL's
        // path, query or fragment.
        let is_plain = url.query().or(url.fragment()).is_none() && !url.path().contains('@');
        ensure!(is_plain && matches!(url.scheme(), "http" | "https"), EXPECTED);
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url = Some(url.username()).filter(|name| !name.is_empty());
        let username = self.username.clone().or_else(|| in_url.map(decoded));
        let password =
            self.password.clone().or_else(|| url.password().map(decoded).map(Secret::Text));
        ensure!(
            username.is_some() || password.is_none(),
            "schema_registry has a password and no user: set schema_registry.username"
        );
        let login = match (username, &self.token, &self.oidc) {
            (None, None, None) => Login::None,
            (Some(user), None, None) => Login::Basic(user, password),
            (None, Some(token), None) => Login::Token(token.clone()),
            (None, None, Some(oidc)) => Login::Oidc(oidc.clone()),
            _ => bail!("schema_registry takes only one of a user, token and oidc"),
        };
        url.set_username("").and(url.set_password(None)).ok().context(EXPECTED)?;
        Ok(Some(Endpoint { url: url.as_str().trim_end_matches('/').into(), login }))
    }
}

impl fmt::Debug for RegistryOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.endpoint().map_or(Some("(invalid)".into()), |at| at.map(|at| at.url));
        f.debug_struct("RegistryOptions")
            .field("url", &url)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}
