//! Merges the retry policies that match a dead letter into one, and fills in the defaults.

use std::cmp::Reverse;

use wildmatch::WildMatch;

use super::letter::{Kind, ReplayRoute};
use crate::domain::delivery::{Backoff, LetterSettings, RetryMode, RetryPolicy};
use crate::events::{Labels, Span, Verdict};

/// The values that apply to one kind of letter. [`RetryPolicy`] describes each of them.
#[derive(Clone, Debug, PartialEq)]
pub struct EffectivePolicy {
    pub verdict: Option<Verdict>,
    pub retries: u32,
    pub backoff: Backoff,
    pub deadline: Span,
    pub timeout: Span,
    pub mode: RetryMode,
    /// Whether the policies leave it to Weir if a record goes to its consumer or to its topic.
    pub is_route_open: bool,
    pub topic: Option<String>,
    pub control_topic: Option<String>,
    pub ordered: bool,
    /// Whether a call that may have taken effect may be made again.
    pub is_repeatable: bool,
    pub replay_on_new_version: bool,
}

impl EffectivePolicy {
    /// Takes each key from the most specific policy that sets it. A policy that the letter names is
    /// the most specific, and the default policy is the least. `labels` are those of the letter's
    /// service.
    pub fn new(kind: &Kind, labels: Option<&Labels>, settings: &LetterSettings) -> Self {
        let no_labels = Labels::new();
        let labels = labels.unwrap_or(&no_labels);
        // A policy without conditions has a specificity of 0, and applies only if a letter names
        // it.
        let rank = |name: &str, policy: &RetryPolicy| match policy.specificity() {
            _ if name == RetryPolicy::DEFAULT => Some((0, None)),
            _ if kind.policy.as_deref() == Some(name) => Some((u32::MAX, None)),
            0 => None,
            // Of policies with the same conditions, the one with the narrower selector wins.
            rank => (policy.selector().specificity(&kind.service, labels))
                .filter(|_| matches(policy, kind))
                .map(|narrowness| (rank, Some(narrowness))),
        };
        let mut layers: Vec<_> = (settings.policy.iter())
            .filter_map(|(name, policy)| Some((rank(name, policy)?, policy)))
            .collect();
        layers.sort_by_key(|(rank, _)| Reverse(*rank));
        macro_rules! key {
            ($key:ident) => {
                layers.iter().find_map(|(_, policy)| policy.$key.clone())
            };
        }
        // In mode `Control`, the service gets a retry command on its control topic. In mode
        // `Topic`, the record is written back to a topic.
        let (mode, topic, control_topic) = (key!(mode), key!(topic), key!(control_topic));
        // Of the modes, only `Topic` applies to a record that its service has not handed over.
        let (mode, is_route_open) = match kind.is_handed_over() {
            true => (mode.unwrap_or(RetryMode::Control), mode.is_none() && control_topic.is_none()),
            false => (RetryMode::Topic, mode != Some(RetryMode::Topic) && topic.is_none()),
        };
        Self {
            verdict: key!(verdict),
            retries: key!(retries).unwrap_or(20),
            backoff: Backoff {
                first: key!(backoff).unwrap_or(Span::from_secs(1)),
                cap: key!(max_backoff).unwrap_or(Span::from_secs(3_600)),
                jitter: key!(jitter).unwrap_or(0.5),
            },
            deadline: key!(deadline).unwrap_or(Span::from_secs(86_400)),
            timeout: key!(timeout).unwrap_or(Span::from_secs(30)),
            mode: match kind.route {
                Some(ReplayRoute::Consumer) => RetryMode::Control,
                Some(ReplayRoute::Topic) => RetryMode::Topic,
                None => mode,
            },
            is_route_open,
            topic,
            control_topic: control_topic.filter(|_| kind.route.is_none()),
            ordered: key!(ordered).unwrap_or(false),
            is_repeatable: !kind.unrepeatable || key!(retry_without_key).unwrap_or(false),
            replay_on_new_version: key!(replay_on_new_version).unwrap_or(false),
        }
    }

    /// Returns whether attempts are queued in Redis for one of Weir's own workers, and not written
    /// straight to the service's control topic.
    pub fn is_dispatched(&self) -> bool {
        self.mode != RetryMode::Control || self.control_topic.is_some()
    }
}

/// Returns whether the letter meets the conditions other than those on its service.
fn matches(policy: &RetryPolicy, kind: &Kind) -> bool {
    let status = kind.status.map_or("none".into(), |status| status.to_string());
    let is_status =
        |word: &String| *word == status || word.strip_suffix("xx") == Some(&status[..1]);
    let is_exception = |pattern: &String| {
        let pattern = WildMatch::new(pattern);
        kind.exception.as_deref().is_some_and(|class| {
            pattern.matches(class)
                || class.rsplit(['.', ':']).next().is_some_and(|short| pattern.matches(short))
        })
    };
    (policy.target.is_none() || policy.target == kind.target)
        && (policy.status.is_empty() || policy.status.iter().any(is_status))
        && policy.exception.as_ref().is_none_or(is_exception)
}
