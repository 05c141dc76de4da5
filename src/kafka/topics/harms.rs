//! What is wrong with topics that existed before Weir started, and the command that fixes it.

use std::collections::BTreeMap;

use super::definitions::{Definition, like};
use crate::events::Topic;

/// An existing topic that differs from its definition in a way that matters.
#[derive(Debug, PartialEq)]
pub struct Harm {
    pub text: String,
    pub cure: String,
    /// Whether running on would lose state.
    pub is_fatal: bool,
}

/// What is wrong with the counts of partitions that make the shards.
pub(super) fn shard_harms(
    names: &BTreeMap<Topic, String>,
    count: impl Fn(Topic) -> i32,
) -> Vec<Harm> {
    let anew = || "start anew under another --prefix".to_owned();
    let mut harms = Vec::new();
    for (state, needed, is_fit) in [
        (Topic::State, "at least 2", count(Topic::State) >= 2),
        (Topic::DeliveryState, "an even count", count(Topic::DeliveryState) % 2 == 0),
    ] {
        let (shards, name) = (count(state), &names[&state]);
        if !is_fit {
            let text = format!("topic {name} has {shards} partitions and needs {needed}");
            harms.push(Harm { text, cure: anew(), is_fatal: true });
        }
        let kin = names.iter().filter(|(topic, _)| like(**topic) == like(state));
        for (other, own) in kin.map(|(topic, name)| (name, count(*topic))) {
            let text = format!("topic {other} has {own} partitions and {name} has {shards}");
            if own > shards {
                let text = format!("{text}, so only {shards} are used");
                let cure = format!("nothing is needed; for more shards, {}", anew());
                harms.push(Harm { text, cure, is_fatal: false });
            } else if own < shards {
                let cure = format!(
                    "if it was made anew, kafka-topics.sh --alter --topic {other} --partitions {shards}; if {name} has grown, {}",
                    anew()
                );
                harms.push(Harm { text, cure, is_fatal: true });
            }
        }
    }
    harms
}

impl std::fmt::Display for Harm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; to mend it: {}", self.text, self.cure)
    }
}

impl Definition {
    pub fn harms(
        &self,
        name: &str,
        partitions: i32,
        actual: impl Fn(&str) -> Option<String>,
    ) -> Vec<Harm> {
        let mut harms = Vec::new();
        if self.fixed && partitions != self.partitions {
            let text = format!(
                "topic {name} has {partitions} partitions and should have {}, or the order of its records is not kept",
                self.partitions
            );
            let cure =
                format!("stop Weir and delete {name}, with its records; Weir creates it anew");
            harms.push(Harm { text, cure, is_fatal: false });
        }
        for (key, wanted) in &self.config {
            let Some(actual) = actual(key).filter(|actual| actual != wanted) else { continue };
            let (harm, is_fatal) = match (key.as_str(), wanted.as_str()) {
                ("cleanup.policy", "compact") => {
                    ("retention would delete state that still counts", true)
                }
                ("cleanup.policy", _) if actual.contains("compact") => {
                    ("the broker refuses records without a key", true)
                }
                ("message.timestamp.type", _) => {
                    ("records count from when Weir reads them, not from when they came", false)
                }
                ("max.message.bytes", _) if actual.parse::<u64>().ok() < wanted.parse().ok() => {
                    ("the broker refuses large letters and large state", false)
                }
                ("max.compaction.lag.ms", _)
                    if actual.parse::<u64>().ok() > wanted.parse().ok() =>
                {
                    ("payloads and URLs that were replaced can stay readable", false)
                }
                _ => continue,
            };
            let cure =
                format!("kafka-configs.sh --alter --topic {name} --add-config {key}={wanted}");
            harms.push(Harm {
                text: format!("topic {name} has {key}={actual}, so {harm}"),
                cure,
                is_fatal,
            });
        }
        harms
    }
}

/// Names the topics that have fewer than `wanted` replicas. Each comes with its own count.
pub(super) fn replication_harm<'a>(
    topics: impl Iterator<Item = (&'a String, usize)>,
    wanted: usize,
) -> Option<Harm> {
    let short: Vec<_> = topics.filter(|(_, replicas)| *replicas < wanted).collect();
    let fewest = short.iter().map(|(_, replicas)| replicas).min()?;
    let names: Vec<_> = short.iter().map(|(name, _)| name.as_str()).collect();
    Some(Harm {
        text: format!(
            "{} of Weir's topics have as few as {fewest} of {wanted} replicas, so losing a broker \
             can lose their records: {}",
            names.len(),
            names.join(", ")
        ),
        cure: format!(
            "add replicas with kafka-reassign-partitions.sh, or set topics.replication = {fewest} \
             if that is intended"
        ),
        is_fatal: false,
    })
}
