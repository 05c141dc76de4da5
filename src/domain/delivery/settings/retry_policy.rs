//! The settings of one retry policy, which selects dead letters and says how to retry them.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::target::Target;
use crate::domain::selector::{LabelPatterns, Patterns, ServiceSelector};
use crate::events::{DependencyName, Invalid, Span, Verdict, check_topic, lenient};

const MAX_RETRIES: u32 = 100;

string_enum! {
    /// Who makes an attempt.
    pub enum RetryMode as "mode" {
        /// One instance of the service runs its retry handler.
        Control = "control",
        /// The record goes back to its topic, where the service's consumers read it.
        Topic = "topic",
        /// Weir makes the HTTP call itself.
        Http = "http",
    }
}

/// `[dead_letters.policy.NAME]`: how some letters are retried. For each key, a letter gets the
/// value of the most specific matching policy that sets the key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct RetryPolicy {
    /// Selects the letters of these services: a name, a pattern with `*` and `?`, or a list.
    pub service: Option<Patterns>,
    /// Leaves out the letters of these services.
    #[serde(skip_serializing_if = "Patterns::is_empty")]
    pub except: Patterns,
    /// Selects the letters of the services that have all these labels.
    #[serde(skip_serializing_if = "LabelPatterns::is_empty")]
    #[cfg_attr(test, schema(value_type = BTreeMap<String, Patterns>))]
    pub labels: LabelPatterns,
    /// Selects the letters with this target.
    pub target: Option<DependencyName>,
    /// Selects letters by their last failure: a status such as `503`, a class such as `"5xx"`, or
    /// `"none"` for no answer. A single value needs no list.
    #[serde(deserialize_with = "statuses")]
    pub status: Vec<String>,
    /// Selects letters by the class of their exception, with or without its package. `*` is a
    /// wildcard.
    pub exception: Option<String>,
    /// Replaces the verdict that Weir would give the failure.
    pub verdict: Option<Verdict>,
    /// The most attempts, up to 100. The default is 20, which with the other defaults span about
    /// eight hours.
    pub retries: Option<u32>,
    /// The first wait, which doubles after each failure. The default is 1s.
    pub backoff: Option<Span>,
    /// The longest wait. A `Retry-After` is honoured even if it is longer. The default is 1h.
    pub max_backoff: Option<Span>,
    /// The most that is added to a wait at random, as a share of it from 0 to 1. The default is
    /// 0.5.
    pub jitter: Option<f64>,
    /// How long after its arrival or replay a letter is parked, time on hold included. The default
    /// is 24h.
    pub deadline: Option<Span>,
    /// The limit for one attempt, from 10ms to 1h. The default is 30s.
    pub timeout: Option<Span>,
    /// Who makes an attempt: an instance of the service (`control`, the default), the consumers of
    /// the record's topic (`topic`), or Weir itself (`http`). Without it, a replayed record goes to
    /// the consumer that failed if that has a client, and otherwise to its topic.
    pub mode: Option<RetryMode>,
    /// For mode `topic`: the topic to write to, in place of the record's own.
    pub topic: Option<String>,
    /// For mode `control`: a topic of yours for the retry commands, in place of the service's own
    /// control topic.
    pub control_topic: Option<String>,
    /// Makes a letter wait until all earlier letters with its `orderKey` are settled. The default
    /// is false.
    pub ordered: Option<bool>,
    /// Retries a POST or PATCH that has no idempotency key and may have taken effect. The default
    /// is false.
    pub retry_without_key: Option<bool>,
    /// Replays parked letters when the service that has the target's name gets a ready instance of
    /// a version not seen before. The default is false.
    pub replay_on_new_version: Option<bool>,
}

/// Reads one or several of `503`, `"5xx"` and `"none"`.
fn statuses<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let given = lenient::texts(from)?.unwrap_or_default();
    let checked = |text: String| {
        let word = text.trim().to_ascii_lowercase();
        match word.as_bytes() {
            b"none" | [b'1'..=b'5', b'x', b'x'] | [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'] => {
                Ok(word)
            }
            _ => Err(D::Error::custom(format!(
                "{text:?} is no status: write 503, \"5xx\" or \"none\""
            ))),
        }
    };
    given.into_iter().map(checked).collect()
}

impl RetryPolicy {
    /// The name of the policy that applies to every letter.
    pub const DEFAULT: &str = "default";

    /// Returns the topics that this policy makes Weir write to.
    pub fn topics(&self) -> [&Option<String>; 2] {
        [&self.topic, &self.control_topic]
    }

    pub fn selector(&self) -> ServiceSelector<'_> {
        ServiceSelector {
            service: self.service.as_ref(),
            except: &self.except,
            labels: &self.labels,
        }
    }

    /// Returns whether a sender that is limited to some services may name this policy in a letter.
    ///
    /// A policy that makes Weir write to a topic or call a target lends the letter Weir's own
    /// rights. Naming it must give no more than its conditions do. Labels, status and exception are
    /// not checked, since the sender chooses those.
    pub fn is_open_to(&self, service: &str, target: Option<&DependencyName>) -> bool {
        let lends_rights =
            self.mode == Some(RetryMode::Http) || self.topics().into_iter().any(Option::is_some);
        !lends_rights
            || (self.specificity() > 0
                && self.service.as_ref().is_none_or(|patterns| patterns.matches(service))
                && !self.except.matches(service)
                && self.target.as_ref().is_none_or(|own| Some(own) == target))
    }

    pub(super) fn validate(
        &self,
        name: &str,
        targets: &BTreeMap<DependencyName, Target>,
    ) -> Result<(), Invalid> {
        self.selector().validate_patterns()?;
        self.topics().into_iter().flatten().try_for_each(|name| check_topic(name))?;
        let has_url = |(name, target): (&DependencyName, &Target)| {
            target.url.is_some() && self.target.as_ref().is_none_or(|own| own == name)
        };
        let fault = if name == Self::DEFAULT && self.specificity() > 0 {
            "the default policy is for every letter; give one with service, except, labels, target, status or exception another name"
        } else if self.retries > Some(MAX_RETRIES) {
            "retries is at most 100; a longer max_backoff spans more time"
        } else if self.jitter.is_some_and(|jitter| !(0.0..=1.0).contains(&jitter)) {
            "jitter is a share from 0 to 1"
        } else if self.timeout.is_some_and(|timeout| !(10..=3_600_000).contains(&timeout.millis()))
        {
            "timeout is from 10ms to 1h"
        } else if self.deadline == Some(Span::default()) {
            "deadline: zero would park every letter; say verdict = \"park\" for that"
        } else if self.max_backoff.is_some_and(|cap| Some(cap) < self.backoff) {
            "max_backoff is less than backoff"
        } else if self.mode == Some(RetryMode::Http) && !targets.iter().any(has_url) {
            "mode \"http\" calls only configured targets: add [dead_letters.target.NAME] with a url"
        } else {
            return Ok(());
        };
        Err(Invalid::new(fault))
    }

    /// Ranks the policy among those that match a letter, and is 0 if it has no condition. More
    /// conditions beat fewer. With equally many, the order is exception, status, target, service.
    /// `service`, `except` and `labels` together are one condition.
    pub fn specificity(&self) -> u32 {
        let given = [
            self.service.is_some() || !self.except.is_empty() || !self.labels.is_empty(),
            self.target.is_some(),
            !self.status.is_empty(),
            self.exception.is_some(),
        ];
        // Each condition adds 16, which outweighs all four tie-breaking bits together.
        (0..).zip(given).filter(|(_, is_given)| *is_given).map(|(bit, _)| 16 + (1 << bit)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_that_lends_weirs_rights_is_open_only_to_the_letters_that_it_selects() {
        let target: DependencyName = "ledger".parse().unwrap();
        for (text, is_open) in [
            ("retries = 2", true),
            ("service = 'orders'\nmode = 'control'", true),
            ("mode = 'http'", false),
            ("topic = 'refunds'", false),
            ("service = 'orders'\ncontrol_topic = 'retries'", false),
            ("service = 'bill*'\nmode = 'http'", true),
            ("service = '*'\nexcept = 'billing'\nmode = 'http'", false),
            ("target = 'ledger'\nmode = 'http'", true),
            ("service = 'billing'\ntarget = 'mail'\nmode = 'http'", false),
        ] {
            let policy: RetryPolicy = toml::from_str(text).unwrap();
            assert_eq!(policy.is_open_to("billing", Some(&target)), is_open, "{text}");
        }
    }
}
