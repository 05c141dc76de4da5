//! Choosing how many replicas a new topic gets.
//!
//! Metadata lists only the brokers that are up, so their count during a roll or an outage says too
//! little. A topic keeps its replication for good, so Weir looks for evidence of the other brokers.

use std::time::Duration;

use anyhow::{Result, bail};
use rdkafka::admin::{NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode::{
    InvalidReplicationFactor, PolicyViolation, TopicAlreadyExists,
};

use super::definitions::TopicOptions;
use crate::kafka::admin::{Admin, ClusterMetadata};

/// What a topic gets on a cluster with at least this many brokers.
const USUAL_REPLICAS: usize = 3;
const OFFSETS_TOPIC: &str = "__consumer_offsets";
const CONFIG_TIMEOUT: Duration = Duration::from_secs(5);

/// The replicas that Weir's topics should have, as far as the metadata shows.
pub fn expected(layout: &ClusterMetadata, options: &TopicOptions) -> usize {
    let by_brokers = layout.broker_ids.len().clamp(1, USUAL_REPLICAS);
    options.replication.map_or(by_brokers, |count| count.get().into())
}

/// The replicas for new topics. `missing` names a topic that does not exist, for a trial request.
pub async fn choose(
    admin: &Admin<'_>,
    layout: &ClusterMetadata,
    options: &TopicOptions,
    missing: &str,
) -> Result<usize> {
    let mut least = expected(layout, options);
    if options.replication.is_some() || least == USUAL_REPLICAS {
        return Ok(least);
    }
    // Weir cannot run before the offsets topic exists, and that waits for this many brokers.
    if !layout.partitions.contains_key(OFFSETS_TOPIC) {
        let needed = offsets_replication(admin, layout).await.unwrap_or(least);
        least = needed.clamp(least, USUAL_REPLICAS);
    }
    // A KRaft controller also counts the brokers that have registered and are away.
    for replicas in (least + 1..=USUAL_REPLICAS).rev() {
        let trial = NewTopic::new(missing, 1, TopicReplication::Fixed(replicas as i32));
        let answers = admin.create_topics(&[trial], true).await?;
        match answers.first() {
            Some(Ok(_)) => return Ok(replicas),
            None | Some(Err((_, InvalidReplicationFactor | PolicyViolation))) => {}
            // The caller tries again, and then finds the topics that the other node has made.
            Some(Err((name, TopicAlreadyExists))) => bail!("another node is creating {name}"),
            Some(Err((name, cause))) => bail!("cannot create topic {name}: {cause}"),
        }
    }
    Ok(least)
}

/// `None` if Weir may not read the broker's settings.
async fn offsets_replication(admin: &Admin<'_>, layout: &ClusterMetadata) -> Option<usize> {
    let broker = [ResourceSpecifier::Broker(layout.answering_broker?)];
    let settings = admin.describe_configs(&broker, CONFIG_TIMEOUT).await.ok()?.pop()?.ok()?;
    settings.get("offsets.topic.replication.factor")?.value.as_ref()?.parse().ok()
}
