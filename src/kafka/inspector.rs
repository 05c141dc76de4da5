//! Asking the cluster about topics and offsets.
//!
//! It is a client of its own, because on a reader's connection a question would wait behind the
//! long poll of a fetch.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::{Cluster, Logged};

const PATIENCE: Duration = Duration::from_secs(3);

pub struct Inspector(BaseConsumer<LastWords>);

pub struct Layout {
    /// The host and port that each advertises.
    pub brokers: Vec<(String, u16)>,
    /// By topic.
    pub partitions: BTreeMap<String, i32>,
    /// By topic: the replicas of the partition that has fewest.
    pub replicas: BTreeMap<String, usize>,
    /// The brokers that are up, and those that are away but hold a replica.
    pub broker_ids: BTreeSet<i32>,
    /// One of the brokers that are up.
    pub answering_broker: Option<i32>,
}

/// A failed call only says "transport failure". The refused connection or the wrong password behind
/// it comes as an event.
#[derive(Default)]
struct LastWords(Mutex<Option<String>>);

impl ClientContext for LastWords {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        Logged.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for LastWords {}

impl Inspector {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let mut config = cluster.config("weir-inspector", &[]);
        // The last stable offset can lie before records that are committed.
        config.set("isolation.level", "read_uncommitted").remove("group.id");
        Ok(Self(config.create_with_context(LastWords::default())?))
    }

    /// `error`, or if no broker answered, the cause that the client has seen since the last call.
    pub fn explain(&self, error: KafkaError) -> anyhow::Error {
        while self.0.poll(Duration::from_millis(1)).is_some() {}
        let cause = self.0.context().0.lock().unwrap_or_else(PoisonError::into_inner).take();
        // librdkafka's own codes are negative.
        let is_answer = error.rdkafka_error_code().is_some_and(|code| code as i32 > 0);
        cause.filter(|_| !is_answer).map_or_else(|| error.into(), |cause| anyhow!(cause))
    }

    pub fn layout(&self) -> Result<Layout> {
        let metadata =
            self.0.fetch_metadata(None, PATIENCE).map_err(|error| self.explain(error))?;
        let topics = metadata
            .topics()
            .iter()
            .map(|topic| (topic.name().to_owned(), topic.partitions().len() as i32));
        let brokers = metadata.brokers().iter().map(|one| (one.host().into(), one.port() as u16));
        let replicas = metadata.topics().iter().filter_map(|topic| {
            let fewest = topic.partitions().iter().map(|one| one.replicas().len()).min()?;
            Some((topic.name().to_owned(), fewest))
        });
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        let holders = partitions.flat_map(|partition| partition.replicas()).copied();
        Ok(Layout {
            brokers: brokers.collect(),
            partitions: topics.collect(),
            replicas: replicas.collect(),
            broker_ids: metadata.brokers().iter().map(|one| one.id()).chain(holders).collect(),
            answering_broker: metadata.brokers().first().map(|one| one.id()),
        })
    }

    pub fn partitions(&self, topic: &str) -> Result<i32> {
        self.partitions_if_any(topic)?.ok_or_else(|| anyhow!("topic {topic} does not exist"))
    }

    /// `None` if there is no such topic.
    pub fn partitions_if_any(&self, topic: &str) -> Result<Option<i32>> {
        let metadata =
            self.0.fetch_metadata(Some(topic), PATIENCE).map_err(|error| self.explain(error))?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(RDKafkaErrorCode::from) {
            None => Ok(Some(found.partitions().len() as i32)),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
            Some(cause) => bail!("topic {topic}: {cause}"),
        }
    }

    /// The offsets that each partition holds, open transactions included.
    pub fn extents(&self, partitions: &[(String, i32)]) -> Result<Vec<Range<i64>>> {
        let starts = self.list(partitions, Offset::Beginning)?;
        Ok(starts
            .into_iter()
            .zip(self.list(partitions, Offset::End)?)
            .map(|(start, end)| start..end)
            .collect())
    }

    /// For a topic that is rarely asked about. The client would go by the leader that it last heard
    /// of, and fail if a broker has restarted since.
    pub fn extent(&self, topic: &str, partition: i32) -> Result<Range<i64>> {
        self.partitions(topic)?;
        Ok(self.extents(&[(topic.to_owned(), partition)])?.remove(0))
    }

    /// The first offset of each partition from that time on, or its end.
    pub fn offsets_at(&self, partitions: &[(String, i32)], time: Option<i64>) -> Result<Vec<i64>> {
        let ends = self.list(partitions, Offset::End)?;
        let Some(time) = time else { return Ok(ends) };
        let found = self.list(partitions, Offset::Offset(time.max(0)))?;
        Ok(found.into_iter().zip(ends).map(|(offset, end)| offset.min(end)).collect())
    }

    fn list(&self, partitions: &[(String, i32)], which: Offset) -> Result<Vec<i64>> {
        let mut list = TopicPartitionList::new();
        for (topic, partition) in partitions {
            list.add_partition(topic, *partition).set_offset(which)?;
        }
        let list = self.0.offsets_for_times(list, PATIENCE).map_err(|error| self.explain(error))?;
        let offset =
            |(topic, partition): &(String, i32)| match list.find_partition(topic, *partition) {
                Some(found)
                    if let (Ok(()), Offset::Offset(offset)) = (found.error(), found.offset()) =>
                {
                    Ok(offset)
                }
                Some(found)
                    if which != Offset::End
                        && (found.error(), found.offset()) == (Ok(()), Offset::End) =>
                {
                    Ok(i64::MAX)
                }
                _ => bail!("partition {partition} of {topic} has no leader"),
            };
        partitions.iter().map(offset).collect()
    }
}
