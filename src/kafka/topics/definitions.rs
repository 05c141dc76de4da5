//! The definitions of Weir's topics from `topics/*.toml`, and what goes wrong without the settings
//! that they need.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::events::Topic;
use crate::kafka::admin::TopicSettings;

pub(super) const COMPRESSION: &str = "compression.type";
pub(super) const UNCOMPRESSED: &str = "uncompressed";

pub(super) static DEFINITIONS: LazyLock<BTreeMap<Topic, Definition>> = LazyLock::new(|| {
    let files = [
        include_str!("../../../topics/inputs.toml"),
        include_str!("../../../topics/outputs.toml"),
        include_str!("../../../topics/internal.toml"),
    ];
    toml::from_str(&files.concat()).expect("the embedded topic definitions are valid")
});

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Definition {
    pub partitions: i32,
    /// Whether Weir depends on exactly this count of partitions, so that it cannot be configured.
    #[serde(default)]
    pub fixed: bool,
    /// The settings that Weir needs.
    pub config: TopicSettings,
    /// The settings that Weir can do without. Each has its values, the best first.
    pub tuning: BTreeMap<String, Vec<String>>,
}

/// What follows if a topic lacks a setting that Weir needs.
pub(super) struct Harm {
    pub effect: &'static str,
    /// Whether Weir would lose state if it ran all the same.
    pub is_fatal: bool,
}

impl Definition {
    /// Returns the definition of the topic on which one service is told to retry its dead letters.
    ///
    /// Clients read that topic from its end, so it is compacted only to remove the letters'
    /// contents. A short retention does that too, on a cluster that allows no more compacted
    /// partitions.
    pub fn service_control() -> Self {
        let mut definition = DEFINITIONS[&Topic::Control].clone();
        definition.partitions = 1;
        definition.config.remove("cleanup.policy");
        definition.tuning.extend([
            ("cleanup.policy".into(), vec!["compact".into(), "delete".into()]),
            ("retention.ms".into(), vec!["21600000".into()]),
        ]);
        definition
    }

    /// Returns whether the topic must stay uncompressed, and would not with this `compression.type`.
    pub fn forbids_codec(&self, value: &str) -> bool {
        self.tuning.get(COMPRESSION).is_some_and(|values| values[0] == UNCOMPRESSED)
            && ![UNCOMPRESSED, "producer"].contains(&value)
    }

    /// Returns what goes wrong if the topic has `value` for `key`.
    pub fn harm(&self, key: &str, value: &str) -> Option<Harm> {
        let needed = self.config.get(key).filter(|needed| *needed != value)?;
        let (effect, is_fatal) = match (key, needed.as_str()) {
            ("cleanup.policy", "compact") => {
                ("retention would delete state that still counts", true)
            }
            ("cleanup.policy", _) if value.contains("compact") => {
                ("the broker refuses records without a key", true)
            }
            ("message.timestamp.type", _) => {
                ("records count from when Weir reads them, not from when they came", false)
            }
            ("max.message.bytes", _) if value.parse::<u64>().ok() < needed.parse().ok() => {
                ("the broker refuses large letters and large state", false)
            }
            _ => return None,
        };
        Some(Harm { effect, is_fatal })
    }
}

/// The topics that store the state built from a *journal*, an internal topic of inputs. They have
/// one partition for each of the journal's.
pub(super) const STATE_TOPICS: [Topic; 3] = [Topic::State, Topic::DeliveryState, Topic::Payloads];

/// Returns the journal whose count of partitions this topic must have, or else the topic itself.
pub(super) fn partitioned_like(topic: Topic) -> Topic {
    match topic {
        Topic::State => Topic::Journal,
        Topic::DeliveryState | Topic::Payloads => Topic::DeliveryJournal,
        _ => topic,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_topic_has_a_definition() {
        assert_eq!(
            DEFINITIONS.keys().map(|topic| topic.as_str()).collect::<Vec<_>>(),
            Topic::WORDS
        );
    }

    #[test]
    fn only_settings_that_every_managed_platform_allows_are_needed() {
        for (key, value) in DEFINITIONS.values().flat_map(|definition| &definition.config) {
            let is_allowed = match key.as_str() {
                "max.message.bytes" => value.parse::<u64>().unwrap() <= 8 << 20,
                key => ["cleanup.policy", "message.timestamp.type"].contains(&key),
            };
            assert!(is_allowed, "{key}={value}");
        }
    }
}
