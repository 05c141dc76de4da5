//! `[dead_letters]`

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use url::Url;

use super::retry_policy::RetryPolicy;
use crate::domain::delivery::{InvalidSetting, Secret, check_header_names};
use crate::domain::probe::http_url;
use crate::events::{DependencyName, Invalid, ServiceName, Span, check_topic};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LetterSettings {
    /// The most waiting and parked letters in one shard, and also the most settled ids that it
    /// remembers. At the limit, new letters wait in Kafka.
    pub max_letters: NonZeroU32,
    /// The largest letter as Weir stores it, up to 6 MiB. A larger one is parked as a pointer to
    /// its record.
    pub max_bytes: NonZeroU32,
    /// How long after its final outcome a letter's id is still recognised as a duplicate.
    pub remember: Span,
    /// Attempts a second for each target, over all nodes. Letters with no target count by service.
    pub rate: NonZeroU32,
    /// Attempts in progress at once for each target, over all nodes.
    pub concurrency: NonZeroU32,
    /// How long the rate takes to rise from 1% to all of `rate` after a target's outage or any
    /// other hold.
    pub ramp: Span,
    /// Further request headers that hold credentials. Weir removes them from each letter.
    pub strip_headers: Vec<String>,
    /// A retry policy. It applies to the letters that match its `service`, `target`, `status` and
    /// `exception`, or that name it. The policy named `default` applies to all letters.
    pub policy: BTreeMap<String, RetryPolicy>,
    /// A system that letters call. `NAME` is the `target` of those letters.
    pub target: BTreeMap<DependencyName, Target>,
    /// A dead-letter topic of another framework, whose records Weir adopts as letters.
    pub source: Vec<Source>,
}

impl Default for LetterSettings {
    fn default() -> Self {
        let count = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            max_letters: count(1_000_000),
            max_bytes: count(Self::MOST_BYTES as u32),
            remember: Span::from_secs(86_400),
            rate: count(500),
            concurrency: count(64),
            ramp: Span::from_secs(10),
            strip_headers: Vec::new(),
            policy: BTreeMap::new(),
            target: BTreeMap::new(),
            source: Vec::new(),
        }
    }
}

/// `[dead_letters.target.NAME]`
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Target {
    /// For mode `http`: the base URL, with no user, password or query. Weir calls nothing outside
    /// it.
    pub url: Option<Secret>,
    /// Headers that Weir adds to each call, such as `Authorization`.
    pub headers: BTreeMap<String, Secret>,
    /// Another name for the header `Idempotency-Key`.
    pub idempotency_header: Option<String>,
    /// Replaces `dead_letters.rate` for this target, in any mode.
    pub rate: Option<NonZeroU32>,
    /// Replaces `dead_letters.concurrency` for this target, in any mode.
    pub concurrency: Option<NonZeroU32>,
}

/// `[[dead_letters.source]]`: a dead-letter topic that somebody else writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// The dead-letter topic. Weir reads it from its start, and never creates, writes or trims it.
    pub topic: String,
    /// The service that the letters belong to. It need not be registered.
    pub service: ServiceName,
    /// The topic to which a record is replayed if its headers name none.
    pub origin_topic: Option<String>,
    /// The letters' target. They wait while a dependency of this name is down.
    pub target: Option<DependencyName>,
    /// A retry policy to apply, beside those that match.
    pub policy: Option<String>,
}

impl LetterSettings {
    /// Weir's form of a letter can be longer than the 4 MiB that a client may send, and a retry
    /// command must still fit its topic with room to spare.
    const MOST_BYTES: usize = 6 << 20;

    pub fn validate(&self) -> Result<(), InvalidSetting> {
        crate::events::limits::at_most("bytes", self.max_bytes.get() as usize, Self::MOST_BYTES)
            .map_err(InvalidSetting::at(&[&"max_bytes"]))?;
        for (name, policy) in &self.policy {
            policy.validate(name, self).map_err(InvalidSetting::at(&[&"policy", name]))?;
        }
        for (name, target) in &self.target {
            target.validate().map_err(InvalidSetting::at(&[&"target", name]))?;
        }
        (0..self.source.len()).try_for_each(|index| {
            self.check_source(index).map_err(InvalidSetting::at(&[&"source", &index]))
        })
    }

    fn check_source(&self, index: usize) -> Result<(), Invalid> {
        let Source { topic, origin_topic, policy, .. } = &self.source[index];
        std::iter::once(topic).chain(origin_topic).try_for_each(|name| check_topic(name))?;
        if self.source[..index].iter().any(|other| other.topic == *topic) {
            return Err(Invalid::new(format!("the topic {topic} is a source twice")));
        }
        if origin_topic.as_ref() == Some(topic) {
            return Err(Invalid::new(
                "origin_topic is where the records failed, not the dead-letter topic itself",
            ));
        }
        match policy {
            Some(name) if !self.has_policy(name) => {
                Err(Invalid::new(format!("there is no [dead_letters.policy.{name}]")))
            }
            _ => Ok(()),
        }
    }

    /// The form that may be journaled.
    pub fn without_secrets(&self) -> Self {
        let targets = self.target.iter().map(|(name, one)| (name.clone(), one.without_secrets()));
        Self { target: targets.collect(), ..self.clone() }
    }

    /// Each with the keys that lead to its table.
    pub fn secrets(&mut self) -> impl Iterator<Item = ([String; 2], &mut Secret)> {
        self.target.iter_mut().flat_map(|(name, target)| {
            target
                .headers
                .values_mut()
                .chain(&mut target.url)
                .map(move |secret| (["target".into(), name.to_string()], secret))
        })
    }

    /// Attempts a second, and at once.
    pub fn limits(&self, target: &str) -> (u32, u32) {
        let own = self.target.get(target);
        let rate = own.and_then(|own| own.rate).unwrap_or(self.rate);
        (rate.get(), own.and_then(|own| own.concurrency).unwrap_or(self.concurrency).get())
    }
}

impl Target {
    fn without_secrets(&self) -> Self {
        Self {
            url: self.url.as_ref().map(Secret::digest),
            headers: self.headers.keys().map(|name| (name.clone(), Secret::default())).collect(),
            ..self.clone()
        }
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_header_names(self.headers.keys().chain(&self.idempotency_header))?;
        let url = self.url.as_ref().map(|url| http_url(url.text()));
        match url.transpose().map_err(|error| error.at("url"))? {
            Some(url)
                if !url.username().is_empty()
                    || url.password().is_some()
                    || url.query().is_some() =>
            {
                Err(Invalid::new("url takes no user, password or query; credentials go in headers"))
            }
            None if !self.headers.is_empty() => Err(Invalid::new("headers need a url")),
            _ => Ok(()),
        }
    }

    /// The URL to call for a letter's, if that lies under the target's own.
    pub fn resolve(&self, given: &str) -> Result<Url, Invalid> {
        let base = self.url.as_ref().ok_or_else(|| Invalid::new("the target has no url"))?;
        let base = http_url(base.text())?;
        let (given, root) = (given.trim(), base.path().trim_end_matches('/'));
        let url = Url::parse(given).or_else(|_| {
            format!("{}/{}", base.as_str().trim_end_matches('/'), given.trim_start_matches('/'))
                .parse()
        });
        let is_under = |url: &Url| {
            let rest = url
                .path()
                .strip_prefix(root)
                .filter(|rest| rest.is_empty() || rest.starts_with('/'));
            // The parser has resolved dot segments, but a server may decode a slash and find more.
            let is_plain = |rest: &str| {
                let rest = rest.to_ascii_lowercase().replace("%2e", ".");
                !["..%2f", "..%5c", "..;"].iter().any(|climb| rest.contains(climb))
            };
            url.origin() == base.origin() && rest.is_some_and(is_plain)
        };
        url.ok()
            .filter(is_under)
            .ok_or_else(|| Invalid::new("the letter's URL is not under the target's url"))
    }
}
