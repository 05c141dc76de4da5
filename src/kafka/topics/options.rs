//! `[topics]`: the options that adjust the definitions of Weir's topics.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use toml::Value;

use super::definitions::{COMPRESSION, DEFINITIONS, partitioned_like};
use crate::events::Topic;
use crate::kafka::admin::TopicSettings;

/// The value that leaves a setting to the broker.
pub(super) const BROKER_DEFAULT: &str = "default";
/// The least `max.message.bytes` of any topic. It is about Kafka's default, which the limits on
/// Weir's records assume.
const MIN_MESSAGE_BYTES: i64 = 1_000_000;

/// `[topics]`: how to create the topics that are missing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize, utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct TopicOptions {
    /// The replication factor. The default is the number of brokers, up to 3. From 3 up,
    /// `min.insync.replicas` is 2, and otherwise 1.
    #[cfg_attr(test, schema(value_type = Option<u8>))]
    pub replication: Option<std::num::NonZeroU8>,
    /// The number of partitions by topic name without the prefix, such as `{ heartbeats = 12 }`.
    /// `journal` needs at least 2, and `delivery-journal` an even number. It cannot be set for a
    /// topic with a fixed count, or for one that follows a journal.
    #[cfg_attr(test, schema(value_type = BTreeMap<String, u16>))]
    pub partitions: BTreeMap<Topic, std::num::NonZeroU16>,
    /// Kafka's topic settings for all of Weir's topics, such as `{ "min.insync.replicas" = 3 }`.
    /// The value `"default"` leaves a setting to the broker.
    #[cfg_attr(test, schema(value_type = Object))]
    config: Overrides,
    /// Kafka's topic settings by topic name without the prefix, such as
    /// `{ metrics = { "retention.ms" = 86400000 } }`. They take precedence over `config`. Those of
    /// `control` also apply to each service's own control topic.
    #[cfg_attr(test, schema(value_type = Object))]
    per_topic: BTreeMap<Topic, Overrides>,
}

/// Topic settings from the config file, as Kafka spells them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(try_from = "toml::Table")]
struct Overrides(TopicSettings);

impl TryFrom<toml::Table> for Overrides {
    type Error = anyhow::Error;

    fn try_from(table: toml::Table) -> Result<Self> {
        let mut overrides = Self::default();
        table.iter().try_for_each(|(key, value)| overrides.add(key, value))?;
        Ok(overrides)
    }
}

impl Overrides {
    /// Adds one setting. TOML reads `retention.ms = 1` as a table within a table, so this joins the
    /// keys again.
    fn add(&mut self, key: &str, value: &Value) -> Result<()> {
        let key = key.trim().to_lowercase();
        let mut text = match value {
            Value::Table(table) => {
                return table
                    .iter()
                    .try_for_each(|(part, it)| self.add(&format!("{key}.{part}"), it));
            }
            Value::Array(_) => bail!("{key} takes one value; write a list as \"a,b\""),
            Value::String(text) => text.trim().to_owned(),
            other => other.to_string(),
        };
        if let Some((topic, _)) = key.split_once('.').filter(|it| Topic::WORDS.contains(&it.0)) {
            bail!("{key} is no topic setting; those of {topic} go in [topics.per_topic.{topic}]");
        }
        ensure!(
            !["partitions", "num.partitions", "replication.factor"].contains(&key.as_str()),
            "{key} is no topic setting; use topics.partitions or topics.replication"
        );
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        ensure!(!key.is_empty() && key.chars().all(is_legal), "{key:?} is no topic setting");
        ensure!(
            !text.is_empty() && !text.contains(char::is_control),
            "{key} needs a value on one line, or \"{BROKER_DEFAULT}\" for the broker's"
        );
        let words = [BROKER_DEFAULT, "compact", "delete", "LogAppendTime", "CreateTime"];
        if let Some(word) = words.into_iter().find(|word| word.eq_ignore_ascii_case(&text)) {
            text = word.to_owned();
        }
        let is_count = [".ms", ".bytes", "insync.replicas"].iter().any(|end| key.ends_with(end));
        if is_count && text != BROKER_DEFAULT {
            let Ok(count) = text.parse::<i64>() else {
                bail!("{key} takes a whole number with no unit, not {text:?}")
            };
            ensure!(
                key != "max.message.bytes" || count >= MIN_MESSAGE_BYTES,
                "with max.message.bytes under {MIN_MESSAGE_BYTES}, the broker refuses Weir's records"
            );
            text = count.to_string();
        }
        ensure!(self.0.insert(key.clone(), text).is_none(), "{key} is set twice");
        Ok(())
    }
}

impl TopicOptions {
    /// Returns the settings that the config file gives a topic.
    pub(super) fn overrides(&self, topic: Topic) -> TopicSettings {
        let own = self.per_topic.get(&topic).into_iter().flat_map(|own| own.0.clone());
        let mut shared = self.config.0.clone();
        if topic.is_read_by_clients() {
            shared.remove(COMPRESSION);
        }
        shared.into_iter().chain(own).collect()
    }

    /// Returns the count of partitions for a topic of a new installation.
    pub(super) fn partitions_of(&self, topic: Topic) -> i32 {
        // A topic of shards' state or payloads has its journal's count. Any other has its own.
        let journal = partitioned_like(topic);
        let given = self.partitions.get(&journal);
        given.map_or(DEFINITIONS[&journal].partitions, |count| count.get().into())
    }

    /// Fails if a topic with this many replicas could never be written.
    pub(super) fn check_replicas(&self, replicas: usize) -> Result<()> {
        for topic in DEFINITIONS.keys() {
            let in_sync = self.overrides(*topic).remove("min.insync.replicas");
            let in_sync: usize = in_sync.and_then(|it| it.parse().ok()).unwrap_or(0);
            ensure!(
                in_sync <= replicas,
                "[topics] gives {topic} min.insync.replicas={in_sync}, so with a replication factor of {replicas} nothing could be written"
            );
        }
        Ok(())
    }

    pub fn validate(&self) -> Result<()> {
        self.check_partitions()?;
        self.replication.map_or(Ok(()), |count| self.check_replicas(count.get().into()))?;
        for (topic, definition) in DEFINITIONS.iter() {
            let overrides = self.overrides(*topic);
            if let Some(codec) = overrides.get(COMPRESSION) {
                ensure!(
                    codec == BROKER_DEFAULT || !definition.forbids_codec(codec),
                    "{topic} must be uncompressed: some clients cannot read {COMPRESSION}={codec}"
                );
            }
            for (key, needed) in &definition.config {
                let Some(value) = overrides.get(key) else { continue };
                ensure!(
                    value != BROKER_DEFAULT,
                    "{topic} needs {key}={needed}, whatever the broker's default is"
                );
                if let Some(harm) = definition.harm(key, value) {
                    bail!("{topic} needs {key}={needed}: with {value}, {}", harm.effect);
                }
            }
        }
        Ok(())
    }

    fn check_partitions(&self) -> Result<()> {
        for (topic, count) in &self.partitions {
            match topic {
                _ if DEFINITIONS[topic].fixed => bail!("the partitions of {topic} are fixed"),
                _ if partitioned_like(*topic) != *topic => {
                    bail!(
                        "{topic} has as many partitions as {}: set those",
                        partitioned_like(*topic)
                    )
                }
                // Its even partitions hold dead letters, and its odd ones alarms.
                Topic::DeliveryJournal if count.get() % 2 == 1 => {
                    bail!("{topic} needs an even count of partitions")
                }
                Topic::Journal if count.get() < 2 => {
                    bail!("journal needs at least 2 partitions")
                }
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<TopicOptions> {
        let options: TopicOptions = toml::from_str(text)?;
        options.validate().map(|()| options)
    }

    #[test]
    fn a_setting_means_the_same_however_it_is_typed() {
        let clean =
            "config.'retention.ms' = '5'\nconfig.'message.timestamp.type' = 'LogAppendTime'";
        let typed =
            "[config]\r\nRetention.ms = +5\r\n' message.timestamp.type' = 'logappendtime '\r\n";
        assert_eq!(parse(typed).unwrap(), parse(clean).unwrap());
    }

    #[test]
    fn an_override_that_would_break_weir_is_refused_with_its_cause() {
        for (text, cause) in [
            ("config.cleanup.policy = 'delete'", "control needs cleanup.policy=compact"),
            ("per_topic.state.cleanup.policy = 'compact,delete'", "retention would delete state"),
            ("per_topic.state.cleanup.policy = 'Default'", "whatever the broker's default is"),
            ("per_topic.metrics.cleanup.policy = 'compact'", "records without a key"),
            ("per_topic.ticks.message.timestamp.type = 'CreateTime'", "when Weir reads them"),
            ("per_topic.payloads.max.message.bytes = 2000000", "refuses large letters"),
            ("per_topic.health.max.message.bytes = 100", "refuses Weir's records"),
            ("replication = 2\nconfig.min.insync.replicas = 3", "nothing could be written"),
            ("config.retention.ms = '7d'", "whole number"),
            ("config.retention.ms = 1\nconfig.'retention.ms' = 2", "set twice"),
            ("config.metrics.retention.ms = 1", "[topics.per_topic.metrics]"),
            ("per_topic.metrics.partitions = 3", "use topics.partitions"),
            ("config.'a b' = 1", "no topic setting"),
            ("per_topic.outcomes.compression.type = 'lz4'", "outcomes must be uncompressed"),
            ("config.compression.type = ''", "needs a value"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
