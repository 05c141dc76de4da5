//! Creates those of Weir's topics that are missing, and collects the problems of those that exist.
//!
//! A *journal* is an internal topic of ordered inputs. Each of its partitions is a *shard*, whose
//! state is kept in the same partition of the journal's *state topics*. There are two
//! journals: the *delivery journal* for dead letters and alarms, and the main one for the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::admin::{OwnedResourceSpecifier, ResourceSpecifier};
use tokio::task::{block_in_place, spawn_blocking};

use super::create::{Created, create};
use super::definitions::{DEFINITIONS, STATE_TOPICS, partitioned_like};
use super::existing::ExistingTopic;
use super::options::TopicOptions;
use super::plan::{Refused, TopicPlan};
use super::problems::{self, TopicProblem};
use super::replication;
use crate::events::Topic;
use crate::kafka::admin::{Admin, ClusterMetadata, TopicAdmin, TopicSettings};

/// The largest `segment.bytes` with which Kafka's compaction alone keeps a topic quick to read.
const SMALL_SEGMENT_BYTES: u64 = 64 << 20;

/// The counts of shards: how many partitions of the journal and of the delivery journal are in use.
#[derive(Clone, Copy, Debug)]
pub struct Shards {
    /// The shards of the main journal. The name does not refer to the control topic.
    pub control: i32,
    pub delivery: i32,
}

/// What [`ensure`] has found.
pub struct Prepared {
    pub shards: Shards,
    pub problems: Vec<TopicProblem>,
    /// The topics that are known to have small segments, which Kafka compacts soon.
    pub with_small_segments: BTreeSet<Topic>,
    refused: Refused,
}

impl Prepared {
    /// Names the settings that the broker refuses and that Weir can do without, if there are any.
    pub fn refused_tuning(&self) -> Option<String> {
        describe_refused(&self.refused)
    }
}

fn describe_refused(refused: &Refused) -> Option<String> {
    let all = Vec::from_iter(refused.iter().map(|(key, value)| format!("{key}={value}")));
    (!all.is_empty()).then(|| {
        format!("the broker refuses this tuning, which Weir does without: {}", all.join(", "))
    })
}

/// Creates the missing topics, and checks the others.
///
/// With `is_dry_run` nothing changes, and the broker only says whether it would create them.
pub async fn ensure(
    admin: &Admin<'_>,
    prefix: &str,
    options: &TopicOptions,
    is_dry_run: bool,
) -> Result<Prepared> {
    let metadata = block_in_place(|| admin.cluster_metadata())?;
    let (admin, prefix, options) = (TopicAdmin::new(admin), prefix.to_owned(), options.clone());
    spawn_blocking(move || prepare(&admin, &metadata, &prefix, &options, is_dry_run)).await?
}

/// Creates the topic on which one service gets its retry commands, unless it exists.
pub async fn create_service_control(
    admin: &Admin<'_>,
    options: &TopicOptions,
    name: &str,
) -> Result<()> {
    let metadata = block_in_place(|| admin.cluster_metadata())?;
    if metadata.partitions.contains_key(name) {
        return Ok(());
    }
    let (admin, name, options) = (TopicAdmin::new(admin), name.to_owned(), options.clone());
    let work = move || -> Result<()> {
        let replicas = replication::choose(&admin, &metadata, &options, &name)?;
        let plan = TopicPlan::service_control(name.clone(), &options, replicas);
        let created = create(&admin, vec![plan], metadata.brokers.len(), false)?;
        tracing::info!("created topic {name} with a replication factor of {replicas}");
        if let Some(refused) = describe_refused(&created.refused) {
            tracing::info!("for topic {name}, {refused}");
        }
        Ok(())
    };
    spawn_blocking(work).await?
}

fn prepare(
    admin: &TopicAdmin,
    metadata: &ClusterMetadata,
    prefix: &str,
    options: &TopicOptions,
    is_dry_run: bool,
) -> Result<Prepared> {
    let names: BTreeMap<Topic, String> =
        DEFINITIONS.keys().map(|topic| (*topic, topic.name(prefix))).collect();
    let partition_count = |topic: Topic| {
        // This is the journal of a state topic, and for any other topic the topic itself.
        let journal = partitioned_like(topic);
        // A topic that exists keeps its count. A missing one follows its state topic, which fixes
        // the count of shards, and only then its journal, which may have gained partitions.
        let related = STATE_TOPICS.into_iter().filter(|state| partitioned_like(*state) == journal);
        let mut candidates = [topic].into_iter().chain(related).chain([journal]);
        candidates
            .find_map(|one| metadata.partitions.get(&names[&one]).copied())
            .unwrap_or_else(|| options.partitions_of(topic))
    };
    let (existing, missing): (Vec<_>, Vec<_>) =
        names.iter().partition(|(_, name)| metadata.partitions.contains_key(*name));

    let mut created = Created::default();
    if let Some((_, first)) = missing.first() {
        let replicas = replication::choose(admin, metadata, options, first)?;
        options.check_replicas(replicas)?;
        let plans = missing.iter().map(|(topic, _)| {
            let mut plan = TopicPlan::own(**topic, prefix, options, replicas);
            plan.partitions = partition_count(**topic);
            plan
        });
        created = create(admin, plans.collect(), metadata.brokers.len(), is_dry_run)?;
        let count = created.settings.len();
        if count > 0 && !is_dry_run {
            let partitions = missing.iter().flat_map(|&(topic, name)| {
                (0..partition_count(*topic)).map(move |number| (name.clone(), number))
            });
            admin.wait_for_leaders(&Vec::from_iter(partitions));
            tracing::info!(
                "created {count} of Weir's topics with a replication factor of {replicas}"
            );
        }
    }
    let Created { mut settings, mut refused } = created;

    let mut problems = problems::shard_problems(&names, partition_count);
    let replicas = metadata.replicas.iter().filter(|(name, _)| Topic::is_own(name, prefix));
    problems.extend(problems::replication_problem(
        replicas.map(|(name, replicas)| (name, *replicas)),
        replication::expected(metadata, options),
    ));
    let specifiers: Vec<_> =
        existing.iter().map(|(_, name)| ResourceSpecifier::Topic(name)).collect();
    for resource in admin.describe_configs(&specifiers, Duration::from_secs(30))? {
        let resource = resource
            .map_err(|cause| anyhow!("cannot read the settings of Weir's topics: {cause}"))?;
        let is_described =
            |name: &str| resource.specifier == OwnedResourceSpecifier::Topic(name.into());
        let Some(&(topic, name)) = existing.iter().find(|(_, name)| is_described(name)) else {
            continue;
        };
        let definition = &DEFINITIONS[topic];
        let mut found = ExistingTopic::new(name, definition, options.overrides(*topic), &resource);
        // This raises `max.message.bytes` and lowers `max.compaction.lag.ms`, where the topic
        // inherits a worse value from the broker.
        refused.extend(found.apply_limits(admin, is_dry_run));
        found.stop_compression(admin, is_dry_run);
        problems.extend(problems::partition_problem(name, definition, partition_count(*topic)));
        problems.extend(found.problems());
        settings.insert(name.clone(), found.own);
    }

    let shards = Shards {
        control: partition_count(Topic::State),
        delivery: partition_count(Topic::DeliveryState),
    };
    let small =
        names.iter().filter(|(_, name)| settings.get(*name).is_some_and(has_small_segments));
    let with_small_segments = small.map(|(topic, _)| *topic).collect();
    Ok(Prepared { shards, problems, with_small_segments, refused })
}

/// Goes by a topic's own settings alone, since a managed platform need not follow the defaults that
/// it shows.
fn has_small_segments(own: &TopicSettings) -> bool {
    let bytes = own.get("segment.bytes").and_then(|bytes| bytes.parse::<u64>().ok());
    bytes.is_some_and(|bytes| bytes <= SMALL_SEGMENT_BYTES)
}
