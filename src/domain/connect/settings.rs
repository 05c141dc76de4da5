//! The `[[connect]]` entries of the configuration.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::domain::client_tls::ClientTls;
use crate::domain::delivery::Secret;
use crate::domain::probe::http_url;
use crate::events::Invalid;

/// `[[connect]]`: a worker through which Weir reaches one Kafka Connect cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct ConnectWorker {
    /// The URL of the REST API of any one worker, or of a load balancer before the workers. It may
    /// have a path, and a percent-encoded `user:password@`.
    pub url: String,
    /// The user for basic authentication. It takes precedence over one in `url`.
    pub username: Option<String>,
    /// The password for basic authentication. It takes precedence over one in `url`.
    pub password: Option<Secret>,
    /// A PEM file with authorities to trust beside the system's.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    pub ca: Option<PathBuf>,
    /// A PEM file with Weir's client certificate, followed by its intermediates.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    pub certificate: Option<PathBuf>,
    /// A PEM file with the client certificate's private key, without a passphrase.
    #[cfg_attr(test, schema(value_type = Option<String>))]
    pub key: Option<PathBuf>,
    /// Whether Weir adopts the records of the connectors' dead-letter topics as letters.
    #[serde(default = "yes")]
    pub dead_letters: bool,
}

fn yes() -> bool {
    true
}

impl ConnectWorker {
    pub fn tls(&self) -> ClientTls {
        let Self { ca, certificate, key, .. } = self.clone();
        ClientTls { ca, certificate, key }
    }

    /// Checks the entry, and returns it with a `url` that has no credentials and no trailing slash.
    /// No error quotes the URL.
    pub fn normalized(&self) -> Result<Self, Invalid> {
        let mut url = http_url(&self.url).map_err(|error| error.at("url"))?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url = Some(url.username()).filter(|name| !name.is_empty());
        let username = self.username.clone().or_else(|| in_url.map(decoded));
        let password =
            self.password.clone().or_else(|| url.password().map(decoded).map(Secret::Text));
        // An unescaped `/`, `?` or `#` in a password moves the rest of it behind the host.
        let is_plain = url.query().or(url.fragment()).is_none() && !url.path().contains('@');
        if !is_plain || url.set_username("").and(url.set_password(None)).is_err() {
            return Err(Invalid::new(
                "url: write it as in \"http://host:8083\", with any password percent-encoded",
            ));
        }
        if password.is_some() && username.is_none() {
            return Err(Invalid::new("password: it needs a username"));
        }
        self.tls().validate()?;
        // People copy the URL with which they list the connectors.
        let path = url.path().trim_end_matches('/');
        let path = path.strip_suffix("/connectors").unwrap_or(path);
        let url = format!("{}{path}", url.origin().ascii_serialization());
        Ok(Self { url, username, password, ..self.clone() })
    }

    /// Returns the part of a normalized entry that all nodes share through Kafka.
    pub fn without_secrets(&self) -> Self {
        Self { url: self.url.clone(), dead_letters: self.dead_letters, ..Self::default() }
    }
}
