//! The flags of `weir run` for Redis and HTTP, which `weir doctor` also checks.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail};
use clap::builder::BoolishValueParser;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::config::{Access, Config, Process, check_host_pattern};

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8470);

/// A flag takes precedence over its variable, and a variable over the config file.
#[derive(clap::Args)]
pub struct ServerFlags {
    /// The Redis that stores the API's views and the work queue [default: redis://127.0.0.1:6379]
    #[arg(long, env = "WEIR_REDIS_URL", hide_env_values = true)]
    redis_url: Option<String>,
    /// The address of the HTTP API and the exporter [default: 127.0.0.1:8470]
    #[arg(long, env = "WEIR_LISTEN")]
    listen: Option<String>,
    /// Allow listening beyond loopback without tokens; anybody who reaches the port is then an
    /// operator
    #[arg(long, env = "WEIR_ALLOW_UNAUTHENTICATED", value_parser = BoolishValueParser::new())]
    allow_unauthenticated: bool,
    /// A host name to accept when there are no tokens, besides IP addresses and localhost; may be
    /// repeated
    #[arg(long = "allow-host", env = "WEIR_ALLOW_HOSTS", value_name = "NAME")]
    #[arg(value_delimiter = ',', value_parser = check_host_pattern)]
    allow_hosts: Vec<String>,
}

// `Process` holds the config file's keys that apply to this node alone.
impl ServerFlags {
    pub fn redis_url(&self, process: &Process) -> String {
        let given = self.redis_url.as_ref().or(process.redis_url.as_ref());
        let url = given.map_or("redis://127.0.0.1:6379", String::as_str);
        process.redis_password.as_ref().map_or_else(|| url.into(), |it| with_password(url, it))
    }

    pub fn access(&self, file: Option<&Config>) -> Access {
        let mut access = file.map(|file| file.access.clone()).unwrap_or_default();
        access.allow_unauthenticated |= self.allow_unauthenticated;
        if !self.allow_hosts.is_empty() {
            access.allow_hosts.clone_from(&self.allow_hosts);
        }
        access
    }

    pub fn listen(&self, process: &Process) -> String {
        let default = process.listen.unwrap_or(DEFAULT_LISTEN);
        self.listen.as_ref().map_or_else(|| default.to_string(), |given| given.trim().to_owned())
    }

    /// Resolves the addresses to bind. A name is resolved only here, so that the addresses that are
    /// checked are the ones that are bound.
    pub async fn addresses(&self, process: &Process) -> Result<Vec<SocketAddr>> {
        let listen = self.listen(process);
        let found = tokio::net::lookup_host(&listen).await;
        Ok(found.with_context(|| format!("cannot listen on {listen} (see --listen)"))?.collect())
    }
}

/// Returns the URL of the console of a node that listens on `address`.
pub fn console_url(address: SocketAddr, access: &Access) -> String {
    let scheme = if access.tls.is_some() { "https" } else { "http" };
    if address.ip().is_unspecified() {
        return format!("{scheme}://{}:{}", gethostname::gethostname().display(), address.port());
    }
    format!("{scheme}://{address}")
}

/// Puts a password into a Redis URL. The URL may list several hosts, so no URL parser takes it.
fn with_password(url: &str, password: &str) -> String {
    let (url, password) = (url.trim(), utf8_percent_encode(password, NON_ALPHANUMERIC));
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    if scheme.ends_with("unix") {
        return format!("{url}{}pass={password}", if url.contains('?') { '&' } else { '?' });
    }
    let (login, hosts) = rest.rsplit_once('@').unwrap_or(("", rest));
    let user = login.split_once(':').map_or(login, |(user, _)| user);
    format!("{scheme}://{user}:{password}@{hosts}")
}

/// Fails if the API would be open to everybody by mistake. Returns a warning if that is deliberate,
/// or if tokens would be sent unencrypted.
pub fn check_exposure(addresses: &[SocketAddr], access: &Access) -> Result<Option<String>> {
    let Some(open) = addresses.iter().find(|one| !one.ip().to_canonical().is_loopback()) else {
        return Ok(None);
    };
    if access.tokens.is_empty() && !access.allow_unauthenticated {
        bail!(
            "{open} is beyond loopback and there are no tokens, so anybody who reaches it could \
             pause a service; add an [[access.token]] to the config file, or pass --allow-unauthenticated"
        );
    }
    if access.tokens.is_empty() {
        return Ok(Some(format!("there are no tokens: whoever reaches {open} is an operator")));
    }
    let unencrypted = format!("without [access.tls], tokens reach {open} unencrypted");
    Ok(access.tls.is_none().then_some(unencrypted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_password_goes_into_every_form_of_redis_url() {
        for (url, expected) in [
            ("redis://one:1,two:2", "redis://:p%40%2F@one:1,two:2"),
            ("rediss://weir@one/3\n", "rediss://weir:p%40%2F@one/3"),
            ("redis+sentinel://weir:old@one/main", "redis+sentinel://weir:p%40%2F@one/main"),
            ("unix:///run/redis?db=1", "unix:///run/redis?db=1&pass=p%40%2F"),
        ] {
            assert_eq!(with_password(url, "p@/"), expected);
        }
    }

    #[test]
    fn listening_beyond_loopback_needs_tokens_or_an_explicit_setting() {
        let token = "[[access.token]]\nname = 'a'\nrole = 'viewer'\nsecret = '0123456789abcdef'";
        let check = |address: &str, config: &str| {
            let addresses = ["127.0.0.1:1", address].map(|one| one.parse().unwrap());
            check_exposure(&addresses, &Config::parse(config, &[]).unwrap().access)
        };
        for address in ["127.8.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert_eq!(check(address, "").unwrap(), None);
        }
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "[::ffff:192.0.2.1]:1"] {
            assert!(check(address, "").unwrap_err().to_string().contains("beyond loopback"));
            assert!(check(address, token).unwrap().unwrap().contains("unencrypted"));
            let allowed = check(address, "access.allow_unauthenticated = true");
            assert!(allowed.unwrap().unwrap().contains("is an operator"));
        }
    }
}
