//! Creates those of Weir's topics that are missing, and collects the problems of those that exist.
//!
//! A *journal* is an internal topic of ordered inputs. Each of its partitions is a *shard*, whose
//! state is kept in the same partition of the journal's *state topics*. There are two
//! journals: the *delivery journal* for dead letters and alarms, and the main one for the rest.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rdkafka::admin::{
    AlterConfig, ConfigEntry, ConfigResource, ConfigSource, NewTopic, OwnedResourceSpecifier,
    ResourceSpecifier, TopicReplication,
};
use rdkafka::error::RDKafkaErrorCode;

use super::definitions::{DEFINITIONS, Definition, STATE_TOPICS, TopicOptions, partitioned_like};
use super::problems::{self, TopicProblem};
use super::replication;
use crate::events::Topic;
use crate::kafka::admin::{Admin, ClusterMetadata};

/// The counts of shards: how many partitions of the journal and of the delivery journal are in use.
#[derive(Clone, Copy, Debug)]
pub struct Shards {
    /// The shards of the main journal. The name does not refer to the control topic.
    pub control: i32,
    pub delivery: i32,
}

/// A topic to create: its name, its count of partitions, and the definition with its settings.
type Missing<'a> = (&'a str, i32, &'a Definition);

/// Creates the missing topics. Returns the counts of shards and the problems of the other topics.
///
/// With `is_dry_run` nothing changes, and the broker only says whether it would create them.
pub async fn ensure(
    admin: &Admin<'_>,
    prefix: &str,
    options: &TopicOptions,
    is_dry_run: bool,
) -> Result<(Shards, Vec<TopicProblem>)> {
    let names: BTreeMap<Topic, String> =
        DEFINITIONS.keys().map(|topic| (*topic, topic.name(prefix))).collect();
    let metadata = tokio::task::block_in_place(|| admin.cluster_metadata())?;
    let partition_count = |topic: Topic| {
        let journal = partitioned_like(topic);
        // A topic that exists keeps its count. A missing one follows its state topic, which fixes
        // the count of shards, and only then its journal, which may have gained partitions.
        let related = STATE_TOPICS.into_iter().filter(|state| partitioned_like(*state) == journal);
        let mut candidates = [topic].into_iter().chain(related).chain([journal]);
        candidates
            .find_map(|one| metadata.partitions.get(&names[&one]).copied())
            .or(options.partitions.get(&journal).map(|count| count.get().into()))
            .unwrap_or(DEFINITIONS[&journal].partitions)
    };
    let (existing, missing): (Vec<_>, Vec<_>) =
        names.iter().partition(|(_, name)| metadata.partitions.contains_key(*name));

    let missing: Vec<Missing> = missing
        .into_iter()
        .map(|(topic, name)| (name.as_str(), partition_count(*topic), &DEFINITIONS[topic]))
        .collect();
    create(admin, &metadata, options, &missing, is_dry_run).await?;

    let mut problems = problems::shard_problems(&names, partition_count);
    let replicas = metadata.replicas.iter().filter(|(name, _)| Topic::is_own(name, prefix));
    problems.extend(problems::replication_problem(
        replicas.map(|(name, replicas)| (name, *replicas)),
        replication::expected(&metadata, options),
    ));
    let specifiers: Vec<_> =
        existing.iter().map(|(_, name)| ResourceSpecifier::Topic(name)).collect();
    let described = admin.describe_configs(&specifiers, Duration::from_secs(30)).await?;
    for resource in described {
        let resource = resource
            .map_err(|cause| anyhow!("cannot read the settings of Weir's topics: {cause}"))?;
        let is_described =
            |name: &str| resource.specifier == OwnedResourceSpecifier::Topic(name.into());
        let Some((topic, name)) = existing.iter().find(|(_, name)| is_described(name)) else {
            continue;
        };
        let definition = &DEFINITIONS[topic];
        let applied = apply_limits(admin, name, definition, &resource, is_dry_run).await;
        let actual = |key: &str| {
            let entry = resource.get(key).filter(|_| !applied.contains(&key));
            entry.and_then(|entry| entry.value.clone())
        };
        problems.extend(definition.problems(name, partition_count(**topic), actual));
    }
    Ok((
        Shards {
            control: partition_count(Topic::State),
            delivery: partition_count(Topic::DeliveryState),
        },
        problems,
    ))
}

/// Creates the topic on which one service gets its retry commands. It has one partition, and the
/// settings of the shared control topic, which carries pause and scale commands to all services.
pub async fn create_service_control(
    admin: &Admin<'_>,
    options: &TopicOptions,
    name: &str,
) -> Result<()> {
    let metadata = tokio::task::block_in_place(|| admin.cluster_metadata())?;
    if metadata.partitions.contains_key(name) {
        return Ok(());
    }
    let missing = [(name, 1, &DEFINITIONS[&Topic::Control])];
    create(admin, &metadata, options, &missing, false).await
}

async fn create(
    admin: &Admin<'_>,
    metadata: &ClusterMetadata,
    options: &TopicOptions,
    missing: &[Missing<'_>],
    is_dry_run: bool,
) -> Result<()> {
    let Some((first, ..)) = missing.first() else { return Ok(()) };
    let replicas = replication::choose(admin, metadata, options, first).await?;
    let mut topics = Vec::new();
    for (name, partitions, definition) in missing {
        let topic = NewTopic::new(name, *partitions, TopicReplication::Fixed(replicas as i32))
            .set("min.insync.replicas", if replicas >= 3 { "2" } else { "1" });
        let settings = definition.config.iter();
        topics.push(settings.fold(topic, |topic, (key, value)| topic.set(key, value)));
    }
    let mut created = 0;
    for result in admin.create_topics(&topics, is_dry_run).await? {
        match result {
            Ok(_) => created += 1,
            Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
            Err((name, RDKafkaErrorCode::InvalidReplicationFactor)) => bail!(
                "cannot create topic {name} with a replication factor of {replicas} while {} of \
                 the brokers can be reached; start the others, or set topics.replication",
                metadata.brokers.len()
            ),
            Err((name, cause)) => bail!("cannot create topic {name}: {cause}"),
        }
    }
    if created > 0 && !is_dry_run {
        tracing::info!(
            "created {created} of Weir's topics with a replication factor of {replicas}"
        );
    }
    Ok(())
}

/// Sets `max.message.bytes` and `max.compaction.lag.ms` as the definition has them, where the topic
/// only inherits a worse default from the broker. A value that an operator has set stays. Returns
/// the keys that the broker changed.
async fn apply_limits<'a>(
    admin: &Admin<'_>,
    name: &str,
    definition: &'a Definition,
    actual: &ConfigResource,
    is_dry_run: bool,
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
    if !admin.replace_config(&change, is_dry_run).await {
        return Vec::new();
    }
    for (key, value) in needed.iter().filter(|_| !is_dry_run) {
        tracing::info!("set {key}={value} on topic {name}");
    }
    needed.into_iter().map(|(key, _)| key).collect()
}
