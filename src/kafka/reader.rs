//! Reading chosen partitions, outside any group's assignment.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::error::RDKafkaErrorCode::TopicAuthorizationFailed;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, Timestamp, TopicPartitionList};

use super::cluster::{Cluster, Logged};
use crate::events::Millis;

pub struct Reader(BaseConsumer<Logged>);

impl Reader {
    /// For a reader that a pause passes through. The broker now and then fails to wake a waiting
    /// fetch when a transaction commits, and this bounds what that costs.
    pub const LOW_LATENCY: &[(&str, &str)] = &[("fetch.wait.max.ms", "100")];

    /// For a reader of much data: enough that it never waits for a fetch, and little enough to stay
    /// in the CPU's cache. A larger record still comes whole.
    pub const HIGH_THROUGHPUT: &[(&str, &str)] = &[
        ("queued.min.messages", "3000"),
        ("queued.max.messages.kbytes", "1024"),
        ("fetch.queue.backoff.ms", "2"),
        ("max.partition.fetch.bytes", "131072"),
        ("fetch.max.bytes", "131072"),
        ("message.max.bytes", "131072"),
    ];

    /// For single records: it fetches little ahead, and no seek waits long for an idle fetch.
    pub const RANDOM_ACCESS: &[(&str, &str)] = &[
        ("queued.min.messages", "1"),
        ("fetch.queue.backoff.ms", "1"),
        ("fetch.wait.max.ms", "5"),
        ("max.partition.fetch.bytes", "16384"),
    ];

    /// It never joins `group` and commits nothing; it only reads the group's offsets.
    pub fn new(cluster: &Cluster, group: &str, defaults: &[(&str, &str)]) -> Result<Self> {
        let ours = [
            ("queued.max.messages.kbytes", "4096"),
            ("fetch.error.backoff.ms", "100"),
            ("retry.backoff.ms", "20"),
        ];
        let mut config = cluster.consumer(group, &[&ours, defaults].concat());
        config
            .set("group.id", group)
            .set("auto.offset.reset", "earliest")
            .set("enable.partition.eof", "false");
        Ok(Self(config.create_with_context(Logged)?))
    }

    /// Waits for the group's open transactions to end.
    pub fn committed(&self, topic: &str, partition: i32) -> Result<Option<i64>> {
        let list = self
            .0
            .committed_offsets(one(topic, partition, Offset::Invalid)?, Duration::from_secs(15))?;
        let found = &list.elements()[0];
        found.error()?;
        Ok(found.offset().to_raw().filter(|offset| *offset >= 0))
    }

    pub fn add(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        Ok(self.0.incremental_assign(&one(topic, partition, Offset::Offset(offset))?)?)
    }

    pub fn remove(&self, topic: &str, partition: i32) -> Result<()> {
        Ok(self.0.incremental_unassign(&one(topic, partition, Offset::Invalid)?)?)
    }

    pub fn seek(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        Ok(self.0.seek(topic, partition, Offset::Offset(offset), Duration::from_secs(5))?)
    }

    /// The next record. librdkafka mends passing faults by itself, so only lasting ones are errors.
    pub fn poll(&self, wait: Duration) -> Result<Option<BorrowedMessage<'_>>> {
        match self.0.poll(wait) {
            Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => Err(error.into()),
            Some(Err(error @ KafkaError::MessageConsumption(TopicAuthorizationFailed))) => {
                Err(error.into())
            }
            polled => Ok(polled.and_then(Result::ok)),
        }
    }

    /// The next offset of each partition that has moved, counting transaction markers.
    pub fn positions(&self) -> Result<BTreeMap<(String, i32), i64>> {
        let all = self.0.position()?.to_topic_map().into_iter();
        Ok(all
            .filter_map(|(at, offset)| Some((at, offset.to_raw().filter(|offset| *offset >= 0)?)))
            .collect())
    }

    /// The last value of each key in a compacted partition. The partition stays assigned.
    pub fn table(
        &self,
        topic: &str,
        partition: i32,
        range: Range<i64>,
        is_wanted: impl Fn() -> bool,
    ) -> Result<BTreeMap<String, Vec<u8>>> {
        let mut table = BTreeMap::new();
        self.read_range(topic, partition, range, is_wanted, |key, value| {
            match value {
                Some(value) => table.insert(key.to_owned(), value.to_vec()),
                None => table.remove(key),
            };
            Ok(())
        })?;
        Ok(table)
    }

    /// Gives the key and value of every record to `take`. The partition stays assigned.
    pub fn read_range(
        &self,
        topic: &str,
        partition: i32,
        range: Range<i64>,
        is_wanted: impl Fn() -> bool,
        mut take: impl FnMut(&str, Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        self.add(topic, partition, range.start)?;
        let mut next = range.start;
        while next < range.end {
            if !is_wanted() {
                bail!("stopped while reading {topic}");
            }
            let Some(record) = self.poll(Duration::from_millis(20))? else {
                next = self.positions()?.into_values().next().unwrap_or(next);
                continue;
            };
            next = record.offset() + 1;
            take(&String::from_utf8_lossy(record.key().unwrap_or_default()), record.payload())?;
        }
        Ok(())
    }
}

/// When the broker took the record, if its topic is set to say.
pub fn append_time(record: &BorrowedMessage) -> Option<Millis> {
    match record.timestamp() {
        Timestamp::LogAppendTime(at) => Some(at),
        _ => None,
    }
}

fn one(topic: &str, partition: i32, offset: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, offset)?;
    Ok(list)
}
