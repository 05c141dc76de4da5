//! A running node's access to Weir's own topics.

use anyhow::Result;
use rdkafka::error::KafkaResult;
use rdkafka::producer::FutureRecord;
use rdkafka::producer::future_producer::Delivery;

use super::admin::Admin;
use super::cluster::Cluster;
use super::producer::RecreatingProducer;
use crate::connection_status::ConnectionStatus;
use crate::domain::journal::{Entry, Event, FLEET};
use crate::domain::limits::LimitReport;
use crate::domain::machine::encode;
use crate::events::{Millis, Topic};

/// The Kafka clients that all threads of a node share.
pub struct KafkaHandle {
    pub cluster: Cluster,
    /// Begins the name of each of Weir's topics, consumer groups and transactional ids.
    pub prefix: String,
    pub admin: Admin<'static>,
    pub status: ConnectionStatus,
    producer: RecreatingProducer,
}

impl KafkaHandle {
    /// Fails if librdkafka refuses the cluster's properties. It does not wait for a broker.
    pub fn new(cluster: Cluster, prefix: String) -> Result<Self> {
        let defaults = [
            ("message.timeout.ms", "5000"),
            ("compression.type", "lz4"),
            ("queue.buffering.max.kbytes", "65536"),
            ("message.max.bytes", "8388608"),
        ];
        let producer = RecreatingProducer::new(cluster.producer("weir", &defaults));
        // The producer is created now, so that a bad property fails at startup.
        drop(producer.current()?);
        let status = ConnectionStatus::new(format!("Kafka at {}", cluster.brokers));
        Ok(Self { admin: Admin::new(&cluster)?, status, producer, cluster, prefix })
    }

    /// Returns the full name of one of Weir's topics.
    pub fn topic(&self, topic: Topic) -> String {
        topic.name(&self.prefix)
    }

    /// Writes one record outside any transaction, and resolves once Kafka has it.
    pub async fn produce(
        &self,
        topic: Topic,
        key: Option<&str>,
        value: &[u8],
    ) -> KafkaResult<Delivery> {
        let topic = self.topic(topic);
        self.producer.send(FutureRecord { key, ..FutureRecord::to(&topic).payload(value) }).await
    }

    /// Like [`produce`](Self::produce), with the record's partition and timestamp.
    pub async fn produce_at(
        &self,
        (topic, partition): (Topic, i32),
        key: &str,
        value: &[u8],
        at: Millis,
    ) -> KafkaResult<()> {
        let topic = self.topic(topic);
        let record = FutureRecord::to(&topic).partition(partition).key(key).payload(value);
        self.producer.send(record.timestamp(at)).await.map(drop)
    }

    /// Deletes a key of a compacted topic, and resolves once Kafka has the tombstone.
    pub async fn write_tombstone(
        &self,
        topic: Topic,
        partition: i32,
        key: &str,
    ) -> KafkaResult<()> {
        let name = self.topic(topic);
        if topic.is_read_by_clients() {
            self.producer.leave_uncompressed(&name);
        }
        let record = FutureRecord::<_, ()>::to(&name).partition(partition).key(key);
        self.producer.send(record).await.map(drop)
    }

    /// Appends entries to a shard's journal partition, and resolves once Kafka has them. A
    /// *journal* is an internal topic of ordered inputs, and a *shard* is one of its partitions.
    pub async fn journal(&self, journal: Topic, shard: i32, entries: &[Entry]) -> KafkaResult<()> {
        let (topic, value) = (self.topic(journal), encode(&entries));
        let record = FutureRecord::<(), _>::to(&topic).partition(shard).payload(&value);
        self.producer.send(record).await.map(drop)
    }

    /// Appends an entry to a shard's journal partition without waiting. The entry may be lost, so
    /// this is only for a latest value that is soon sent again, such as a lag sample.
    pub fn send_to_shard(&self, journal: Topic, shard: i32, entry: Entry) {
        self.send_all_to_shard(journal, shard, &[entry]);
    }

    /// Like [`send_to_shard`](Self::send_to_shard), for entries that arrive together or not at all.
    pub fn send_all_to_shard(&self, journal: Topic, shard: i32, entries: &[Entry]) {
        let (topic, value) = (self.topic(journal), encode(&entries));
        let record = FutureRecord::<(), _>::to(&topic).partition(shard).payload(&value);
        if let Err(error) = self.producer.enqueue(record) {
            tracing::debug!(%error, "an entry for shard {shard} of {topic} was dropped");
        }
    }

    /// Reports that a service or another user of Weir has reached a limit. The report goes to the
    /// shard that raises alerts.
    pub fn report_limit(&self, report: LimitReport, now: Millis) {
        let entry = Entry::observed(now, Event::Limit(Box::new(report)));
        self.send_to_shard(Topic::Journal, FLEET, entry);
    }

    /// Returns why the shared producer had to be replaced, if it was since the last call.
    pub fn take_producer_error(&self) -> Option<String> {
        self.producer.take_fatal_error()
    }
}
