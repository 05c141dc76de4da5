//! `[access]`: who may use the HTTP API, and how it is reached. None of it is journaled.

use std::fmt;

use openssl::memcmp;
use openssl::sha::sha256;
use serde::Deserialize;

use super::deliveries::read_secret;
use super::tls::{Certified, Files};
use crate::domain::delivery::{InvalidSetting, Secret};
use crate::events::{Invalid, ServiceName, limits};

/// Nothing slows a guesser down, so a token has to be too long to guess.
const TOKEN_CHARS: std::ops::RangeInclusive<usize> = 16..=1_024;
/// Each request is compared with all of them.
const TOKENS: usize = 10_000;

words! {
    /// What a token may do.
    pub enum Role as "role" {
        /// Reads all but payloads.
        Viewer = "viewer",
        /// Does everything.
        Operator = "operator",
        /// Publishes its own events, and nothing else.
        Service = "service",
    }
}

/// The section as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Section {
    allow_unauthenticated: bool,
    allow_hosts: Vec<String>,
    token: Vec<Entry>,
    tls: Option<Files>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: ServiceName,
    role: Role,
    secret: Secret,
    #[serde(default)]
    event_types: Vec<String>,
    #[serde(default)]
    senders: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub allow_unauthenticated: bool,
    /// Patterns of the names under which a Weir without tokens answers, beside localhost.
    pub allow_hosts: Vec<String>,
    pub tokens: Vec<Token>,
    pub tls: Option<Certified>,
}

/// The secret itself is not kept.
#[derive(Clone, PartialEq)]
pub struct Token {
    digest: [u8; 32],
    pub caller: Caller,
}

/// Whom a token stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    /// For the role `service`, the service. Only a Weir without tokens has callers with no name.
    pub name: Option<String>,
    pub role: Role,
    /// Patterns for the events that name no service: business metrics, and alarms.
    pub event_types: Vec<String>,
    pub senders: Vec<String>,
}

impl Caller {
    /// Anybody who reaches a Weir without tokens.
    pub const ANYBODY: Self =
        Self { name: None, role: Role::Operator, event_types: Vec::new(), senders: Vec::new() };
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.caller.fmt(f)
    }
}

impl Access {
    /// The time that this takes says nothing of how near `secret` is to any token.
    pub fn identify(&self, secret: &[u8]) -> Option<&Caller> {
        let digest = sha256(secret);
        self.tokens.iter().fold(None, |found, token| {
            if memcmp::eq(&token.digest, &digest) { Some(&token.caller) } else { found }
        })
    }
}

impl Section {
    pub(super) fn read(self) -> Result<Access, InvalidSetting> {
        let Self { allow_unauthenticated, allow_hosts, token, tls } = self;
        limits::at_most("tokens", token.len(), TOKENS).map_err(InvalidSetting::at(&[&"token"]))?;
        let allow_hosts = allow_hosts.iter().map(|host| check_host_pattern(host));
        let allow_hosts =
            allow_hosts.collect::<Result<_, _>>().map_err(InvalidSetting::at(&[&"allow_hosts"]))?;
        let tls = tls.map(Files::read).transpose();
        let tls = tls
            .map_err(|error| Invalid::new(format!("{error:#}")))
            .map_err(InvalidSetting::at(&[&"tls"]))?;
        let mut tokens = Vec::new();
        for (index, entry) in token.into_iter().enumerate() {
            let token = entry.read(&tokens).map_err(InvalidSetting::at(&[&"token", &index]))?;
            tokens.push(token);
        }
        Ok(Access { allow_unauthenticated, allow_hosts, tokens, tls })
    }
}

impl Entry {
    /// Names may repeat, so that an old and a new secret can overlap.
    fn read(self, earlier: &[Token]) -> Result<Token, Invalid> {
        let Self { name, role, secret, event_types, senders } = self;
        if role != Role::Service && !(event_types.is_empty() && senders.is_empty()) {
            return Err(Invalid::new("event_types and senders go with the role \"service\""));
        }
        let secret = read_token(&secret)?;
        if !TOKEN_CHARS.contains(&secret.len()) {
            let (least, most) = TOKEN_CHARS.into_inner();
            return Err(Invalid::new(format!(
                "a token has {least} to {most} characters; make one with openssl rand -hex 32"
            )));
        }
        let digest = sha256(secret.as_bytes());
        if let Some(twin) = earlier.iter().find(|token| token.digest == digest) {
            let twin = twin.caller.name.as_deref().unwrap_or_default();
            return Err(Invalid::new(format!("{name:?} has the same secret as {twin:?}")));
        }
        let trimmed = |all: Vec<String>| all.iter().map(|one| one.trim().to_owned()).collect();
        let (event_types, senders) = (trimmed(event_types), trimmed(senders));
        let caller = Caller { name: Some(name.to_string()), role, event_types, senders };
        Ok(Token { digest, caller })
    }
}

/// A secret that fits into an `Authorization` header. No error quotes it.
pub fn read_token(secret: &Secret) -> Result<String, Invalid> {
    let token = read_secret(secret)?;
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Invalid::new("a token is one word of printable ASCII, without \"Bearer\""));
    }
    Ok(token)
}

/// The pattern as it is compared: in lower case, and without a final dot.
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
