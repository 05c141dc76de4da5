//! Creating Weir's topics from `topics/`, and checking those that were there before.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;
use serde::Deserialize;

use super::{Cluster, Inspector, Logged};
use crate::events::Topic;

static DEFINITIONS: LazyLock<BTreeMap<Topic, Definition>> = LazyLock::new(|| {
    let files = [
        include_str!("../../topics/inputs.toml"),
        include_str!("../../topics/outputs.toml"),
        include_str!("../../topics/internal.toml"),
    ];
    toml::from_str(&files.concat()).expect("the embedded topic definitions are valid")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Definition {
    partitions: i32,
    /// Whether the count of partitions carries meaning.
    #[serde(default)]
    fixed: bool,
    config: BTreeMap<String, String>,
}

/// `[topics]`: how to create the topics that are missing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TopicOptions {
    /// Three, or as many as there are brokers, unless given.
    pub replication: Option<std::num::NonZeroU8>,
    pub partitions: BTreeMap<Topic, std::num::NonZeroU16>,
}

impl TopicOptions {
    pub fn validate(&self) -> Result<()> {
        for (topic, count) in &self.partitions {
            match topic {
                _ if DEFINITIONS[topic].fixed => bail!("the partitions of {topic} are fixed"),
                _ if like(*topic) != *topic => {
                    bail!("{topic} has as many partitions as {}: set those", like(*topic))
                }
                Topic::DeliveryJournal if count.get() % 2 == 1 => {
                    bail!("{topic} needs an even count of partitions")
                }
                Topic::Journal if count.get() < 2 => bail!("journal needs at least 2 partitions"),
                _ => {}
            }
        }
        Ok(())
    }
}

const STATES: [Topic; 3] = [Topic::State, Topic::DeliveryState, Topic::Payloads];

/// The journal whose count of partitions a topic must have, or else the topic itself.
fn like(topic: Topic) -> Topic {
    match topic {
        Topic::State => Topic::Journal,
        Topic::DeliveryState | Topic::Payloads => Topic::DeliveryJournal,
        _ => topic,
    }
}

/// The partitions in use of the two journals.
#[derive(Clone, Copy, Debug)]
pub struct Shards {
    pub control: i32,
    pub delivery: i32,
}

/// An existing topic that differs from its definition in a way that matters.
#[derive(Debug, PartialEq)]
pub struct Harm {
    pub text: String,
    pub cure: String,
    /// Whether running on would lose state.
    pub is_fatal: bool,
}

/// Every topic exists once this returns. Gives the counts of shards, and what is wrong.
///
/// With `is_trial`, the broker only says whether it would create those that are missing.
pub async fn ensure(
    cluster: &Cluster,
    inspector: &Inspector,
    prefix: &str,
    options: &TopicOptions,
    is_trial: bool,
) -> Result<(Shards, Vec<Harm>)> {
    let admin: AdminClient<Logged> =
        cluster.config("weir-admin", &[]).create_with_context(Logged)?;
    let patience = || {
        AdminOptions::new()
            .request_timeout(Some(Duration::from_secs(30)))
            .operation_timeout(Some(Duration::from_secs(20)))
    };
    let names: BTreeMap<Topic, String> =
        DEFINITIONS.keys().map(|topic| (*topic, topic.name(prefix))).collect();
    let layout = tokio::task::block_in_place(|| inspector.layout())?;
    let count = |topic: Topic| {
        let like = like(topic);
        // The state says how many shards there are. Their journal may have grown.
        let kin = STATES.into_iter().filter(|state| self::like(*state) == like);
        let mut asked = [topic].into_iter().chain(kin).chain([like]);
        asked
            .find_map(|one| layout.partitions.get(&names[&one]).copied())
            .or(options.partitions.get(&like).map(|count| count.get().into()))
            .unwrap_or(DEFINITIONS[&like].partitions)
    };
    let (existing, missing): (Vec<_>, Vec<_>) =
        names.iter().partition(|(_, name)| layout.partitions.contains_key(*name));

    let replication = options
        .replication
        .map_or(layout.brokers.len().clamp(1, 3) as i32, |count| count.get().into());
    let create = |(topic, _): (&Topic, &String)| {
        let new = NewTopic::new(&names[topic], count(*topic), TopicReplication::Fixed(replication));
        let new = new.set("min.insync.replicas", if replication >= 3 { "2" } else { "1" });
        DEFINITIONS[topic].config.iter().fold(new, |new, (key, value)| new.set(key, value))
    };
    let new: Vec<_> = missing.into_iter().map(create).collect();
    if !new.is_empty() {
        for result in admin.create_topics(&new, &patience().validate_only(is_trial)).await? {
            match result {
                Ok(name) => tracing::debug!("created topic {name}"),
                Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
                Err((name, cause)) => bail!("cannot create topic {name}: {cause}"),
            }
        }
    }

    let mut harms = shard_harms(&names, count);
    let specifiers: Vec<_> =
        existing.iter().map(|(_, name)| ResourceSpecifier::Topic(name)).collect();
    let described = if specifiers.is_empty() {
        Vec::new()
    } else {
        admin.describe_configs(&specifiers, &patience()).await?
    };
    for resource in described {
        let resource = resource
            .map_err(|cause| anyhow!("cannot read the settings of Weir's topics: {cause}"))?;
        let is_it = |name: &String| {
            resource.specifier == rdkafka::admin::OwnedResourceSpecifier::Topic(name.clone())
        };
        if let Some((topic, name)) = existing.iter().find(|(_, name)| is_it(name)) {
            let actual = |key: &str| resource.get(key).and_then(|entry| entry.value.clone());
            harms.extend(DEFINITIONS[topic].harms(name, count(**topic), actual));
        }
    }
    Ok((Shards { control: count(Topic::State), delivery: count(Topic::DeliveryState) }, harms))
}

/// What is wrong with the counts of partitions that make the shards.
fn shard_harms(names: &BTreeMap<Topic, String>, count: impl Fn(Topic) -> i32) -> Vec<Harm> {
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
    fn harms(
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
                    ("a very large service or group would stop its shard", false)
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
}
