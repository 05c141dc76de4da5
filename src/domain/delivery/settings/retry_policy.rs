//! `[dead_letters.policy.NAME]`, and what all that match a letter come to.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use wildmatch::WildMatch;

use super::letters::LetterSettings;
use crate::domain::dead_letters::Kind;
use crate::domain::delivery::Backoff;
use crate::events::lenient;
use crate::events::{DependencyName, Invalid, ServiceName, Span, Verdict, check_topic};

const DEFAULT: &str = "default";
const MOST_RETRIES: u32 = 100;

words! {
    /// Who makes an attempt.
    pub enum Mode as "mode" {
        /// One instance of the service, with its retry handler.
        Control = "control",
        /// The service's consumers: the record goes back to its topic.
        Topic = "topic",
        /// Weir itself.
        Http = "http",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetryPolicy {
    /// Selects the letters of this service.
    service: Option<ServiceName>,
    /// Selects the letters with this target.
    target: Option<DependencyName>,
    /// Selects letters by their last failure: a status such as `503`, a class such as `"5xx"`, or
    /// `"none"` for no answer. A single value needs no list.
    #[serde(deserialize_with = "statuses")]
    status: Vec<String>,
    /// Selects letters by the class of their exception, with or without its package. `*` is a
    /// wildcard.
    exception: Option<String>,
    /// Replaces the verdict that Weir would give the failure.
    verdict: Option<Verdict>,
    /// The most attempts, up to 100. The default is 20, which with the other defaults span about
    /// eight hours.
    retries: Option<u32>,
    /// The first wait, which doubles after each failure. The default is 1s.
    backoff: Option<Span>,
    /// The longest wait. A `Retry-After` is honoured even if it is longer. The default is 1h.
    max_backoff: Option<Span>,
    /// The most that is added to a wait at random, as a share of it from 0 to 1. The default is
    /// 0.5.
    jitter: Option<f64>,
    /// How long after its arrival or replay a letter is parked, time on hold included. The default
    /// is 24h.
    deadline: Option<Span>,
    /// The limit for one attempt, from 10ms to 1h. The default is 30s.
    timeout: Option<Span>,
    /// Who makes an attempt: an instance of the service (`control`, the default), the consumers of
    /// the record's topic (`topic`), or Weir itself (`http`).
    mode: Option<Mode>,
    /// For mode `topic`: the topic to write to, in place of the record's own.
    topic: Option<String>,
    /// For mode `control`: a topic of yours for the retry commands, in place of the service's own
    /// control topic.
    control_topic: Option<String>,
    /// Makes a letter wait until all earlier letters with its `orderKey` are settled. The default
    /// is false.
    ordered: Option<bool>,
    /// Retries a POST or PATCH that has no idempotency key and may have taken effect. The default
    /// is false.
    retry_without_key: Option<bool>,
    /// Replays parked letters when the service that has the target's name gets a ready instance of
    /// a version not seen before. The default is false.
    replay_on_new_version: Option<bool>,
}

/// What holds for one kind of letter.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The verdict that a policy gives in place of the usual one.
    pub verdict: Option<Verdict>,
    pub retries: u32,
    pub backoff: Backoff,
    pub deadline: Span,
    pub timeout: Span,
    pub mode: Mode,
    pub topic: Option<String>,
    pub control_topic: Option<String>,
    pub ordered: bool,
    /// Whether a call that may have taken effect may be made again.
    pub is_repeatable: bool,
    pub replay_on_new_version: bool,
}

/// One or several of `503`, `"5xx"` and `"none"`.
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
    /// Those that it has Weir write to.
    pub fn topics(&self) -> [&Option<String>; 2] {
        [&self.topic, &self.control_topic]
    }

    pub(super) fn validate(&self, name: &str, settings: &LetterSettings) -> Result<(), Invalid> {
        self.topics().into_iter().flatten().try_for_each(|name| check_topic(name))?;
        let has_url = |(name, target): (&DependencyName, &super::letters::Target)| {
            target.url.is_some() && self.target.as_ref().is_none_or(|own| own == name)
        };
        let fault = if name == DEFAULT && self.specificity() > 0 {
            "the default policy is for every letter; give one with service, target, status or exception another name"
        } else if self.retries > Some(MOST_RETRIES) {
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
        } else if self.mode == Some(Mode::Http) && !settings.target.iter().any(has_url) {
            "mode \"http\" calls only configured targets: add [dead_letters.target.NAME] with a url"
        } else {
            return Ok(());
        };
        Err(Invalid::new(fault))
    }

    /// More conditions beat fewer. Among as many, exception beats status, target and service.
    fn specificity(&self) -> u32 {
        let given = [
            self.service.is_some(),
            self.target.is_some(),
            !self.status.is_empty(),
            self.exception.is_some(),
        ];
        (0..).zip(given).filter(|(_, is_given)| *is_given).map(|(bit, _)| 16 + (1 << bit)).sum()
    }

    fn matches(&self, kind: &Kind) -> bool {
        let status = kind.status.map_or("none".into(), |status| status.to_string());
        let is_status =
            |word: &String| *word == status || word.strip_suffix("xx") == Some(&status[..1]);
        let is_exception = |pattern: &String| {
            let (pattern, class) =
                (WildMatch::new(pattern), kind.exception.as_deref().unwrap_or_default());
            kind.exception.is_some()
                && (pattern.matches(class)
                    || class.rsplit(['.', ':']).next().is_some_and(|short| pattern.matches(short)))
        };
        self.service.as_ref().is_none_or(|service| *service == kind.service)
            && (self.target.is_none() || self.target == kind.target)
            && (self.status.is_empty() || self.status.iter().any(is_status))
            && self.exception.as_ref().is_none_or(is_exception)
    }
}

impl LetterSettings {
    pub fn has_policy(&self, name: &str) -> bool {
        name == DEFAULT || self.policy.contains_key(name)
    }

    /// Each key comes from the most specific policy that sets it. One that the letter names is the
    /// most specific, and the default the least.
    pub fn plan(&self, kind: &Kind) -> Plan {
        let rank = |name: &str, policy: &RetryPolicy| match policy.specificity() {
            _ if name == DEFAULT => Some(0),
            _ if kind.policy.as_deref() == Some(name) => Some(u32::MAX),
            0 => None,
            rank => policy.matches(kind).then_some(rank),
        };
        let mut layers: Vec<_> = self
            .policy
            .iter()
            .filter_map(|(name, policy)| Some((rank(name, policy)?, policy)))
            .collect();
        layers.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
        macro_rules! key {
            ($key:ident) => {
                layers.iter().find_map(|(_, policy)| policy.$key.clone())
            };
        }
        Plan {
            verdict: key!(verdict),
            retries: key!(retries).unwrap_or(20),
            backoff: Backoff {
                first: key!(backoff).unwrap_or(Span::from_secs(1)),
                cap: key!(max_backoff).unwrap_or(Span::from_secs(3_600)),
                jitter: key!(jitter).unwrap_or(0.5),
            },
            deadline: key!(deadline).unwrap_or(Span::from_secs(86_400)),
            timeout: key!(timeout).unwrap_or(Span::from_secs(30)),
            mode: if kind.adopted { Mode::Topic } else { key!(mode).unwrap_or(Mode::Control) },
            topic: key!(topic),
            control_topic: key!(control_topic),
            ordered: key!(ordered).unwrap_or(false),
            is_repeatable: !kind.unrepeatable || key!(retry_without_key).unwrap_or(false),
            replay_on_new_version: key!(replay_on_new_version).unwrap_or(false),
        }
    }
}

impl Plan {
    /// Whether its attempts go through the work queue.
    pub fn is_dispatched(&self) -> bool {
        self.mode != Mode::Control || self.control_topic.is_some()
    }
}
