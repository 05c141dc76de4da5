//! `[access]`: who may use the HTTP API, and how it is reached. None of it is written to Kafka.

use std::fmt;

use openssl::memcmp;
use openssl::sha::sha256;
use serde::Deserialize;

use super::secrets::read_secret;
use super::tls::{ServerCertificate, TlsFiles};
use crate::api::scope::Scope;
use crate::domain::delivery::{InvalidSetting, Secret};
use crate::domain::selector::Patterns;
use crate::events::{Invalid, ServiceName, limits};

/// Weir does not limit the rate of failed attempts, so a token has to be too long to guess.
const TOKEN_CHARS: std::ops::RangeInclusive<usize> = 16..=1_024;
/// The token of each request is compared with every configured one, so their count is limited.
const MAX_TOKENS: usize = 10_000;

string_enum! {
    /// What a token may do.
    pub enum Role as "role" {
        /// Reads everything except rejected records and the payloads of dead letters.
        Viewer = "viewer",
        /// Does everything.
        Operator = "operator",
        /// Publishes its own events, and nothing else.
        Service = "service",
    }
}

/// `[access]` as it is written.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize, utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct AccessSection {
    /// Lets Weir listen beyond loopback without tokens. Anyone who reaches the port is then an
    /// operator.
    allow_unauthenticated: bool,
    /// Patterns of the host names under which a Weir without tokens answers, such as `weir` or
    /// `*.svc`. IP addresses and localhost are always allowed.
    allow_hosts: Vec<String>,
    /// A bearer token. Once there is one, every request needs a token, except for the health checks
    /// and the console's files.
    token: Vec<TokenEntry>,
    /// Makes the port speak only HTTPS.
    tls: Option<TlsFiles>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(serde::Serialize, utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
struct TokenEntry {
    /// Who the caller is. For the role `service`, this is the service's name. Several tokens may
    /// have the same name.
    name: ServiceName,
    /// What the token may do.
    role: Role,
    /// The token itself: 16 to 1,024 printable ASCII characters. No two tokens may have the same.
    secret: Secret,
    /// Limits the token to these services and their consumer groups: names, or patterns with `*` and
    /// `?`. For the role `service`, they take the place of `name`. The default is no limit.
    services: Option<Patterns>,
    /// For the role `service`: patterns of the business event types that it may send.
    #[serde(default)]
    event_types: Vec<String>,
    /// For the role `service`: patterns of the `senderId`s in whose name it may send alarms.
    #[serde(default)]
    senders: Vec<String>,
}

/// `[access]` once it has been checked, and its secrets and certificate have been read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub allow_unauthenticated: bool,
    /// Patterns of the host names, besides localhost, under which a node without tokens answers.
    pub allow_hosts: Vec<String>,
    pub tokens: Vec<Token>,
    pub tls: Option<ServerCertificate>,
}

/// A configured token. Only the SHA-256 digest of its secret is kept.
#[derive(Clone, PartialEq)]
pub struct Token {
    digest: [u8; 32],
    pub caller: Caller,
}

/// The person or service that a token identifies.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    /// The token's name, which for the role `service` is the name of the service. It is `None` only
    /// if no tokens are configured.
    pub name: Option<String>,
    pub role: Role,
    /// The services that the token is limited to.
    pub scope: Scope,
    /// The scope that would gain a consumer group which this token registers. For a service's token
    /// it is that of a limited token that covers the service, since one team holds both.
    pub team: Scope,
    /// Patterns of the business metrics that a service may publish.
    pub event_types: Vec<String>,
    /// Patterns of the sender ids under which a service may raise alarms.
    pub senders: Vec<String>,
}

impl Caller {
    /// The caller of every request if no tokens are configured.
    pub const ANYBODY: Self = Self {
        name: None,
        role: Role::Operator,
        scope: Scope::ALL,
        team: Scope::ALL,
        event_types: Vec::new(),
        senders: Vec::new(),
    };
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.caller.fmt(f)
    }
}

impl Access {
    /// Returns the caller whose token is `secret`. It runs in constant time, so its duration does
    /// not reveal how close a guess is.
    pub fn identify(&self, secret: &[u8]) -> Option<&Caller> {
        let digest = sha256(secret);
        self.tokens.iter().fold(None, |found, token| {
            if memcmp::eq(&token.digest, &digest) { Some(&token.caller) } else { found }
        })
    }
}

impl AccessSection {
    pub(super) fn read(self) -> Result<Access, InvalidSetting> {
        let Self { allow_unauthenticated, allow_hosts, token, tls } = self;
        limits::at_most("tokens", token.len(), MAX_TOKENS)
            .map_err(InvalidSetting::at(&[&"token"]))?;
        let allow_hosts = allow_hosts.iter().map(|host| check_host_pattern(host));
        let allow_hosts =
            allow_hosts.collect::<Result<_, _>>().map_err(InvalidSetting::at(&[&"allow_hosts"]))?;
        let tls = tls.map(TlsFiles::read).transpose();
        let tls = tls
            .map_err(|error| Invalid::new(format!("{error:#}")))
            .map_err(InvalidSetting::at(&[&"tls"]))?;
        let mut tokens = Vec::new();
        for (index, entry) in token.into_iter().enumerate() {
            let token = entry.read(&tokens).map_err(InvalidSetting::at(&[&"token", &index]))?;
            tokens.push(token);
        }
        let limited = tokens.iter().map(|token| token.caller.scope.clone());
        let teams: Vec<_> = limited.filter(Scope::is_limited).collect();
        for Token { caller, .. } in &mut tokens {
            if caller.role == Role::Service && !caller.scope.is_limited() {
                let name = caller.name.as_deref().unwrap_or_default();
                caller.team = teams.iter().find(|team| team.has(name)).cloned().unwrap_or_default();
            }
        }
        Ok(Access { allow_unauthenticated, allow_hosts, tokens, tls })
    }
}

impl TokenEntry {
    /// Reads the secret, which must differ from those of the `earlier` tokens. Names may repeat, so
    /// that an old and a new secret can overlap.
    fn read(self, earlier: &[Token]) -> Result<Token, Invalid> {
        let Self { name, role, secret, services, event_types, senders } = self;
        services.iter().try_for_each(|patterns| patterns.validate("services"))?;
        if role != Role::Service && !(event_types.is_empty() && senders.is_empty()) {
            return Err(Invalid::new("event_types and senders go with the role \"service\""));
        }
        let secret = read_token(&secret)?;
        if !TOKEN_CHARS.contains(&secret.len()) {
            let (min, max) = TOKEN_CHARS.into_inner();
            return Err(Invalid::new(format!(
                "a token has {min} to {max} characters; make one with openssl rand -hex 32"
            )));
        }
        let digest = sha256(secret.as_bytes());
        if let Some(other) = earlier.iter().find(|token| token.digest == digest) {
            let other = other.caller.name.as_deref().unwrap_or_default();
            return Err(Invalid::new(format!("{name:?} has the same secret as {other:?}")));
        }
        let trimmed = |all: Vec<String>| all.iter().map(|one| one.trim().to_owned()).collect();
        let (event_types, senders) = (trimmed(event_types), trimmed(senders));
        let scope = Scope::new(services);
        let caller = Caller {
            name: Some(name.to_string()),
            role,
            team: scope.clone(),
            scope,
            event_types,
            senders,
        };
        Ok(Token { digest, caller })
    }
}

/// Reads a secret and checks that it fits into an `Authorization` header. No error quotes it.
pub fn read_token(secret: &Secret) -> Result<String, Invalid> {
    let token = read_secret(secret)?;
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Invalid::new("a token is one word of printable ASCII, without \"Bearer\""));
    }
    Ok(token)
}

/// Checks a pattern of host names, and returns it in lower case and without a final dot.
pub fn check_host_pattern(text: &str) -> Result<String, Invalid> {
    let pattern = text.trim().trim_end_matches('.').to_ascii_lowercase();
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_.*".contains(c);
    if pattern.is_empty() || !pattern.chars().all(is_legal) {
        return Err(Invalid::new(format!(
            "{text:?} is no host name; write it as weir.internal or *.internal, with no scheme or port"
        )));
    }
    Ok(pattern)
}
