//! The `[schema_registry]` section of the configuration.

use std::fmt;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use super::schemas::OUTPUTS;
use crate::events::Topic;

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
    pub password: Option<String>,
    /// The output topics to write as Avro. Only `health`, `lag`, `decisions`, `metric-windows`,
    /// `outcomes` and `rejected` are allowed. The Rust client reads outcomes only as JSON.
    #[cfg_attr(test, schema(value_type = Vec<String>))]
    pub outputs: Vec<Topic>,
}

/// The registry's URL and the credentials for it.
pub(super) struct Endpoint {
    /// The URL without credentials or a trailing slash. It is safe to log.
    pub url: String,
    pub username: Option<String>,
    pub password: Option<String>,
}

impl RegistryOptions {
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
        let password = self.password.clone().or_else(|| url.password().map(decoded));
        ensure!(
            username.is_some() || password.is_none(),
            "schema_registry has a password and no user: set schema_registry.username"
        );
        url.set_username("").and(url.set_password(None)).ok().context(EXPECTED)?;
        Ok(Some(Endpoint { url: url.as_str().trim_end_matches('/').into(), username, password }))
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
