//! Creating Weir's topics from `topics/`, and checking those that were there before.

mod definitions;
mod harms;
mod replication;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rdkafka::admin::{
    AlterConfig, ConfigEntry, ConfigResource, ConfigSource, NewTopic, OwnedResourceSpecifier,
    ResourceSpecifier, TopicReplication,
};
use rdkafka::error::RDKafkaErrorCode;

pub use self::definitions::TopicOptions;
use self::definitions::{DEFINITIONS, Definition, STATES, like};
pub use self::harms::Harm;
use super::admin::{Admin, ClusterMetadata};
use crate::events::Topic;

/// The partitions in use of the two journals.
#[derive(Clone, Copy, Debug)]
pub struct Shards {
    pub control: i32,
    pub delivery: i32,
}

/// A topic to create: its name, its count of partitions, and the definition with its settings.
type Missing<'a> = (&'a str, i32, &'a Definition);

/// Every topic exists once this returns. Gives the counts of shards, and what is wrong.
///
/// With `is_trial`, nothing changes: the broker only says whether it would create those that are
/// missing.
pub async fn ensure(
    admin: &Admin<'_>,
    prefix: &str,
    options: &TopicOptions,
    is_trial: bool,
) -> Result<(Shards, Vec<Harm>)> {
    let names: BTreeMap<Topic, String> =
        DEFINITIONS.keys().map(|topic| (*topic, topic.name(prefix))).collect();
    let layout = tokio::task::block_in_place(|| admin.cluster_metadata())?;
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

    let missing: Vec<Missing> = missing
        .into_iter()
        .map(|(topic, name)| (name.as_str(), count(*topic), &DEFINITIONS[topic]))
        .collect();
    create(admin, &layout, options, &missing, is_trial).await?;

    let mut harms = harms::shard_harms(&names, count);
    let replicas = layout.replicas.iter().filter(|(name, _)| Topic::is_own(name, prefix));
    harms.extend(harms::replication_harm(
        replicas.map(|(name, replicas)| (name, *replicas)),
        replication::expected(&layout, options),
    ));
    let specifiers: Vec<_> =
        existing.iter().map(|(_, name)| ResourceSpecifier::Topic(name)).collect();
    let described = admin.describe_configs(&specifiers, Duration::from_secs(30)).await?;
    for resource in described {
        let resource = resource
            .map_err(|cause| anyhow!("cannot read the settings of Weir's topics: {cause}"))?;
        let is_it = |name: &str| resource.specifier == OwnedResourceSpecifier::Topic(name.into());
        let Some((topic, name)) = existing.iter().find(|(_, name)| is_it(name)) else { continue };
        let definition = &DEFINITIONS[topic];
        let applied = apply_limits(admin, name, definition, &resource, is_trial).await;
        let actual = |key: &str| {
            let entry = resource.get(key).filter(|_| !applied.contains(&key));
            entry.and_then(|entry| entry.value.clone())
        };
        harms.extend(definition.harms(name, count(**topic), actual));
    }
    Ok((Shards { control: count(Topic::State), delivery: count(Topic::DeliveryState) }, harms))
}

/// Creates one service's control topic, with one partition and the settings of the shared one.
pub async fn create_service_control(
    admin: &Admin<'_>,
    options: &TopicOptions,
    name: &str,
) -> Result<()> {
    let layout = tokio::task::block_in_place(|| admin.cluster_metadata())?;
    if layout.partitions.contains_key(name) {
        return Ok(());
    }
    let missing = [(name, 1, &DEFINITIONS[&Topic::Control])];
    create(admin, &layout, options, &missing, false).await
}

async fn create(
    admin: &Admin<'_>,
    layout: &ClusterMetadata,
    options: &TopicOptions,
    missing: &[Missing<'_>],
    is_trial: bool,
) -> Result<()> {
    let Some((first, ..)) = missing.first() else { return Ok(()) };
    let replicas = replication::choose(admin, layout, options, first).await?;
    let mut topics = Vec::new();
    for (name, partitions, definition) in missing {
        let topic = NewTopic::new(name, *partitions, TopicReplication::Fixed(replicas as i32))
            .set("min.insync.replicas", if replicas >= 3 { "2" } else { "1" });
        let settings = definition.config.iter();
        topics.push(settings.fold(topic, |topic, (key, value)| topic.set(key, value)));
    }
    let mut created = 0;
    for result in admin.create_topics(&topics, is_trial).await? {
        match result {
            Ok(_) => created += 1,
            Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
            Err((name, RDKafkaErrorCode::InvalidReplicationFactor)) => bail!(
                "cannot create topic {name} with a replication factor of {replicas} while {} of \
                 the brokers can be reached; start the others, or set topics.replication",
                layout.brokers.len()
            ),
            Err((name, cause)) => bail!("cannot create topic {name}: {cause}"),
        }
    }
    if created > 0 && !is_trial {
        tracing::info!(
            "created {created} of Weir's topics with a replication factor of {replicas}"
        );
    }
    Ok(())
}

/// Applies the limits of a topic's definition where the topic has only a laxer default of the broker's.
/// A value that an operator has set stays. Gives the keys that the broker agreed to change.
async fn apply_limits<'a>(
    admin: &Admin<'_>,
    name: &str,
    definition: &'a Definition,
    actual: &ConfigResource,
    is_trial: bool,
) -> Vec<&'a str> {
    let is_own = |entry: &&ConfigEntry| entry.source == ConfigSource::DynamicTopic;
    let is_needed = |(key, wanted): &(&String, &String)| {
        let default = actual.get(key).filter(|entry| !is_own(entry));
        let default = default.and_then(|entry| entry.value.as_ref()?.parse::<u64>().ok());
        match (key.as_str(), default, wanted.parse::<u64>()) {
            ("max.message.bytes", Some(default), Ok(wanted)) => default < wanted,
            ("max.compaction.lag.ms", Some(default), Ok(wanted)) => default > wanted,
            _ => false,
        }
    };
    let needed = definition.config.iter().filter(is_needed);
    let needed = Vec::from_iter(needed.map(|(key, value)| (key.as_str(), value.as_str())));
    if needed.is_empty() {
        return Vec::new();
    }
    // This request replaces all of a topic's own settings, so it has to repeat them.
    let own = actual.entries.iter().filter(is_own);
    let change = own
        .filter_map(|entry| Some((entry.name.as_str(), entry.value.as_deref()?)))
        .chain(needed.iter().copied())
        .fold(AlterConfig::new(ResourceSpecifier::Topic(name)), |all, (key, value)| {
            all.set(key, value)
        });
    if !admin.replace_config(&change, is_trial).await {
        return Vec::new();
    }
    for (key, value) in needed.iter().filter(|_| !is_trial) {
        tracing::info!("set {key}={value} on topic {name}");
    }
    needed.into_iter().map(|(key, _)| key).collect()
}
