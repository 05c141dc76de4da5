//! The `[dead_letters]` section of the configuration.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::failure_headers::FailureHeaders;
use super::retry_policy::RetryPolicy;
use super::secret::Secret;
use super::target::Target;
use super::validation::InvalidSetting;
use crate::domain::selector::Patterns;
use crate::events::{DependencyName, Invalid, ServiceName, Span, check_topic, limits};

/// `[dead_letters]`: how failed calls and records are kept and retried.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct LetterSettings {
    /// The most waiting and parked letters in one shard, and also the most settled ids that it
    /// remembers. `memory.limit` may allow fewer. One service gets up to three quarters of the room,
    /// and its further letters wait in Kafka.
    #[cfg_attr(test, schema(value_type = u32))]
    pub max_letters: NonZeroU32,
    /// The largest letter as Weir stores it, up to 6 MiB. A larger one is parked as a pointer to
    /// its record.
    #[cfg_attr(test, schema(value_type = u32))]
    pub max_bytes: NonZeroU32,
    /// How long after its final outcome a letter's id is still recognised as a duplicate.
    pub remember: Span,
    /// Attempts a second for each target, over all nodes. Letters with no target count by service.
    #[cfg_attr(test, schema(value_type = u32))]
    pub rate: NonZeroU32,
    /// Attempts in progress at once for each target, over all nodes. One service gets at most three
    /// quarters of them.
    #[cfg_attr(test, schema(value_type = u32))]
    pub concurrency: NonZeroU32,
    /// How long the rate takes to rise from 1% to all of `rate` after a target's outage or any
    /// other hold.
    pub ramp: Span,
    /// Further request headers that hold credentials. Weir removes them from each letter.
    pub strip_headers: Vec<String>,
    /// A retry policy. It applies to the letters that match its `service`, `except`, `labels`,
    /// `target`, `status` and `exception`, or that name it. The policy named `default` applies to
    /// all letters.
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
            max_bytes: count(Self::MAX_BYTES as u32),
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

/// `[[dead_letters.source]]`: a dead-letter topic that somebody else writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// The dead-letter topic: a name, a pattern such as `*-dlt`, or a list. Weir reads each from its
    /// start, and never creates, writes or trims it. The most specific entry for a topic wins.
    pub topic: Patterns,
    /// The topics that this entry leaves out.
    #[serde(default, skip_serializing_if = "Patterns::is_empty")]
    pub except: Patterns,
    /// The service that the letters belong to. It need not be registered. The default is the service
    /// of the group in which a record failed, or else the one that consumes its original topic.
    pub service: Option<ServiceName>,
    /// The topic to which a record is replayed if its headers name none.
    pub origin_topic: Option<String>,
    /// The letters' target. They wait while a dependency of this name is down.
    pub target: Option<DependencyName>,
    /// A retry policy to apply, beside those that match.
    pub policy: Option<String>,
    /// The headers in which your own code describes a failure. They count before those of the
    /// frameworks that Weir knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub headers: Option<FailureHeaders>,
}

impl Source {
    pub fn has_pattern(&self) -> bool {
        self.topic.names().count() < self.topic.texts().count()
    }
}

impl LetterSettings {
    /// The upper limit of `max_bytes`. Weir's form of a letter can be longer than the 4 MiB that a
    /// client may send, and the record that hands it to an instance for a retry must still fit its
    /// topic with room to spare.
    pub const MAX_BYTES: usize = 6 << 20;
    /// The target that stands for a service's own handler, as in the letters of `weir forward`.
    /// Each service has a different system behind this name, so no two share its limits.
    pub const HANDLER_TARGET: &str = "handler";

    pub fn validate(&self) -> Result<(), InvalidSetting> {
        limits::at_most("bytes", self.max_bytes.get() as usize, Self::MAX_BYTES)
            .map_err(InvalidSetting::at(&[&"max_bytes"]))?;
        for (name, policy) in &self.policy {
            policy.validate(name, &self.target).map_err(InvalidSetting::at(&[&"policy", name]))?;
        }
        for (name, target) in &self.target {
            target.validate().map_err(InvalidSetting::at(&[&"target", name]))?;
        }
        (0..self.source.len()).try_for_each(|index| {
            self.check_source(index).map_err(InvalidSetting::at(&[&"source", &index]))
        })
    }

    fn check_source(&self, index: usize) -> Result<(), Invalid> {
        let Source { topic, except, origin_topic, policy, headers, .. } = &self.source[index];
        topic.validate("topic")?;
        if !except.is_empty() {
            except.validate("except")?;
        }
        // A wildcard stands for characters that a topic's name may have.
        for text in topic.texts().chain(except.texts()) {
            check_topic(&text.replace(['*', '?'], "x")).or_else(|_| check_topic(text))?;
        }
        origin_topic.as_deref().map_or(Ok(()), check_topic)?;
        headers.as_ref().map_or(Ok(()), FailureHeaders::validate)?;
        let mut earlier = self.source[..index].iter().flat_map(|other| other.topic.names());
        if let Some(name) = earlier.find(|name| topic.names().any(|own| own == *name)) {
            return Err(Invalid::new(format!("the topic {name} is a source twice")));
        }
        if topic.names().any(|name| origin_topic.as_deref() == Some(name)) {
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

    /// Returns the most specific source that selects a topic, and of equal ones the first.
    ///
    /// A pattern passes over internal topics, such as `__consumer_offsets` and `_schemas`, and over
    /// those to which these settings make Weir write, which would be a loop.
    pub fn source_of(&self, topic: &str) -> Option<&Source> {
        let sources = self.source.iter().rev().filter(|source| !source.except.matches(topic));
        let ranked = sources.filter_map(|source| Some((source.topic.specificity(topic)?, source)));
        let (_, best) = ranked.max_by_key(|(rank, _)| *rank)?;
        let mut written = (self.source.iter().map(|source| &source.origin_topic))
            .chain(self.policy.values().flat_map(RetryPolicy::topics));
        let is_barred = topic.starts_with('_') || written.any(|it| it.as_deref() == Some(topic));
        (!is_barred || best.topic.names().any(|name| name == topic)).then_some(best)
    }

    /// Returns whether any policy selects services by their labels.
    pub fn selects_by_labels(&self) -> bool {
        self.policy.values().any(|policy| !policy.labels.is_empty())
    }

    /// Returns a copy without secrets, which is safe to store in Kafka.
    pub fn without_secrets(&self) -> Self {
        let targets = self.target.iter().map(|(name, one)| (name.clone(), one.without_secrets()));
        Self { target: targets.collect(), ..self.clone() }
    }

    /// Returns every secret, each with the path of keys to its table.
    pub fn secrets(&mut self) -> impl Iterator<Item = ([String; 2], &mut Secret)> {
        self.target.iter_mut().flat_map(|(name, target)| {
            target
                .headers
                .values_mut()
                .chain(&mut target.url)
                .map(move |secret| (["target".into(), name.to_string()], secret))
        })
    }

    pub fn has_policy(&self, name: &str) -> bool {
        name == RetryPolicy::DEFAULT || self.policy.contains_key(name)
    }

    /// Returns the most attempts per second for a target, over all nodes.
    pub fn rate_of(&self, target: &str) -> u32 {
        self.target.get(target).and_then(|target| target.rate).unwrap_or(self.rate).get()
    }

    /// Returns the most attempts that Weir's own workers may have under way, over all nodes. It
    /// includes the concurrency of every configured target, so that targets that hang leave room
    /// for the others.
    pub fn max_dispatched(&self) -> u64 {
        const SPARE: u64 = 4_096;
        let own = self.target.values().map(|target| target.concurrency.unwrap_or(self.concurrency));
        SPARE + own.chain([self.concurrency]).map(|count| u64::from(count.get())).sum::<u64>()
    }

    /// Returns the most attempts under way for a target, over all nodes.
    pub fn concurrency_of(&self, target: &str) -> u32 {
        let own = self.target.get(target).and_then(|target| target.concurrency);
        own.unwrap_or(self.concurrency).get()
    }
}
