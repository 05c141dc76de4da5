//! Chooses how many replicas a new topic gets.
//!
//! Metadata lists only the brokers that are up, so their count is too low during a rolling restart
//! or an outage. A topic keeps its replication for good, so Weir looks for evidence of the other
//! brokers.

use std::time::Duration;

use anyhow::{Result, bail};
use rdkafka::admin::{NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode::{
    InvalidReplicationFactor, PolicyViolation, TopicAlreadyExists,
};

use super::definitions::TopicOptions;
use crate::kafka::admin::{Admin, ClusterMetadata};

/// The replication factor on a cluster that has at least this many brokers.
const USUAL_REPLICAS: usize = 3;
const OFFSETS_TOPIC: &str = "__consumer_offsets";
const CONFIG_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the replication factor that Weir's topics should have, as far as the metadata shows.
pub fn expected(metadata: &ClusterMetadata, options: &TopicOptions) -> usize {
    let by_brokers = metadata.broker_ids.len().clamp(1, USUAL_REPLICAS);
    options.replication.map_or(by_brokers, |count| count.get().into())
}

/// Returns the replication factor for new topics. `missing` names one of them, for dry runs.
pub async fn choose(
    admin: &Admin<'_>,
    metadata: &ClusterMetadata,
    options: &TopicOptions,
    missing: &str,
) -> Result<usize> {
    let mut min_replicas = expected(metadata, options);
    if options.replication.is_some() || min_replicas == USUAL_REPLICAS {
        return Ok(min_replicas);
    }
    // Weir cannot run before `__consumer_offsets` exists, and Kafka creates that topic only once
    // `offsets.topic.replication.factor` brokers are up.
    if !metadata.partitions.contains_key(OFFSETS_TOPIC) {
        let needed = offsets_replication(admin, metadata).await.unwrap_or(min_replicas);
        min_replicas = needed.clamp(min_replicas, USUAL_REPLICAS);
    }
    // A KRaft controller also counts the brokers that have registered and are down, so a dry run
    // finds the highest replication factor that it accepts.
    for replicas in (min_replicas + 1..=USUAL_REPLICAS).rev() {
        let dry_run = NewTopic::new(missing, 1, TopicReplication::Fixed(replicas as i32));
        let results = admin.create_topics(&[dry_run], true).await?;
        match results.first() {
            Some(Ok(_)) => return Ok(replicas),
            None | Some(Err((_, InvalidReplicationFactor | PolicyViolation))) => {}
            // The caller tries again, and then finds the topics that the other node has made.
            Some(Err((name, TopicAlreadyExists))) => bail!("another node is creating {name}"),
            Some(Err((name, cause))) => bail!("cannot create topic {name}: {cause}"),
        }
    }
    Ok(min_replicas)
}

/// Returns the replication factor of `__consumer_offsets`, or `None` if Weir may not read it.
async fn offsets_replication(admin: &Admin<'_>, metadata: &ClusterMetadata) -> Option<usize> {
    let broker = [ResourceSpecifier::Broker(metadata.answering_broker?)];
    let settings = admin.describe_configs(&broker, CONFIG_TIMEOUT).await.ok()?.pop()?.ok()?;
    settings.get("offsets.topic.replication.factor")?.value.as_ref()?.parse().ok()
}
