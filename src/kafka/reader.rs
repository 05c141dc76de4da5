//! A consumer that reads the partitions it is told to, without joining a group.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString};
use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::error::RDKafkaErrorCode::{Fatal, NoError, TopicAuthorizationFailed};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, Timestamp, TopicPartitionList};

use super::batched_record::{BatchedRecord, take_batch};
use super::cluster::{Cluster, Logged};
use super::sign_in::{CreateClient, KafkaClient};
use super::signal::Signal;
use crate::events::Millis;

/// The `fetch.wait.max.ms` of a reader whose topics are quiet. It is librdkafka's default.
const QUIET_FETCH_WAIT: &CStr = c"500";

pub struct Reader {
    /// The context `Logged` sends librdkafka's messages to the debug log.
    consumer: KafkaClient<BaseConsumer<Logged>>,
    assigned: Mutex<BTreeSet<(String, i32)>>,
    /// Ends a wait for records early.
    signal: Option<Arc<Signal>>,
    /// The `fetch.wait.max.ms` that the reader was made with, if it was given one.
    fetch_wait: Option<CString>,
    is_quiet: AtomicBool,
}

impl Reader {
    /// The properties for a reader whose delay adds to the time that it takes to pause a service.
    /// The broker sometimes fails to wake a waiting fetch when a transaction commits, and a short
    /// wait limits that delay.
    pub const LOW_LATENCY: &[(&str, &str)] = &[("fetch.wait.max.ms", "100")];

    /// The properties for a reader that restores a state machine from its state topic, and then
    /// follows its inputs. They are those of [`Self::LOW_LATENCY`], with larger fetches.
    pub const SHARD: &[(&str, &str)] =
        &[("fetch.wait.max.ms", "100"), ("max.partition.fetch.bytes", "262144")];

    /// The properties for a reader of a busy topic. It prefetches about 2 MiB, because more
    /// prefetched records would not stay in the CPU's cache. A record that exceeds these limits
    /// still arrives whole.
    pub const HIGH_THROUGHPUT: &[(&str, &str)] = &[
        ("queued.min.messages", "8000"),
        ("queued.max.messages.kbytes", "2048"),
        ("fetch.queue.backoff.ms", "2"),
        ("max.partition.fetch.bytes", "262144"),
        ("message.max.bytes", "131072"),
    ];

    /// The properties for business metrics, the largest input. It prefetches a few milliseconds of
    /// work, because librdkafka takes about 300 bytes for each record beside its value.
    pub const METRICS: &[(&str, &str)] = &[
        ("queued.min.messages", "3000"),
        ("queued.max.messages.kbytes", "1024"),
        ("fetch.queue.backoff.ms", "4"),
        ("fetch.max.bytes", "196608"),
        ("max.partition.fetch.bytes", "196608"),
        ("message.max.bytes", "131072"),
    ];

    /// The same for distant brokers. librdkafka has one fetch in flight for each broker, so a fetch
    /// and the prefetched records must each outlast a round trip.
    pub const DISTANT_METRICS: &[(&str, &str)] = &[
        ("queued.min.messages", "12000"),
        ("queued.max.messages.kbytes", "3072"),
        ("fetch.queue.backoff.ms", "2"),
        ("fetch.max.bytes", "524288"),
        ("max.partition.fetch.bytes", "524288"),
        ("message.max.bytes", "131072"),
    ];

    /// The properties for reading single records. It prefetches little, and a seek never waits long
    /// for an idle fetch to end.
    pub const RANDOM_ACCESS: &[(&str, &str)] = &[
        ("queued.min.messages", "1"),
        ("fetch.queue.backoff.ms", "1"),
        ("fetch.wait.max.ms", "5"),
        ("max.partition.fetch.bytes", "16384"),
    ];

    /// Makes a reader that can look up the offsets of `group`. It never joins the group or commits.
    ///
    /// `defaults` are librdkafka properties, such as [`Self::LOW_LATENCY`]. They replace those in
    /// `ours` below, and the user's Kafka properties can replace most of them in turn.
    pub fn new(cluster: &Cluster, group: &str, defaults: &[(&str, &str)]) -> Result<Self> {
        let ours = [
            ("queued.max.messages.kbytes", "4096"),
            // librdkafka decompresses a whole fetch at once, whatever the limits of its queue. The
            // inputs are stored in LZ4, which expands at most 255 times. A larger batch still
            // arrives whole.
            ("fetch.max.bytes", "262144"),
            // In a consumer this only sizes the first buffer for each batch in LZ4.
            ("message.max.bytes", "16384"),
            ("max.partition.fetch.bytes", "65536"),
            ("fetch.error.backoff.ms", "100"),
            ("retry.backoff.ms", "20"),
        ];
        let mut config = cluster.consumer(group, &[&ours, defaults].concat());
        config
            .set("group.id", group)
            .set("auto.offset.reset", "earliest")
            .set("enable.partition.eof", "false");
        Ok(Self {
            consumer: config.create_client(Logged)?,
            assigned: Mutex::default(),
            signal: None,
            fetch_wait: config.get("fetch.wait.max.ms").map(CString::new).transpose()?,
            is_quiet: AtomicBool::new(false),
        })
    }

    /// Lets other threads end a wait for records, by raising `signal`.
    pub fn interrupted_by(mut self, signal: &Arc<Signal>) -> Self {
        self.consumer.raise_on_events(signal.clone());
        Self { signal: Some(signal.clone()), ..self }
    }

    /// Makes fetches wait longer while the topics are quiet. The broker answers a fetch as soon as
    /// it has a record, but a partition that is added or resumed has to wait for the next fetch.
    pub fn set_quiet(&self, is_quiet: bool) {
        if let Some(own) = &self.fetch_wait
            && self.is_quiet.swap(is_quiet, Ordering::Relaxed) != is_quiet
        {
            self.consumer.set_fetch_wait(if is_quiet { QUIET_FETCH_WAIT } else { own.as_c_str() });
        }
    }

    fn assigned(&self) -> MutexGuard<'_, BTreeSet<(String, i32)>> {
        self.assigned.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the group's committed offset, after any open transaction of the group has ended.
    pub fn committed(&self, topic: &str, partition: i32) -> Result<Option<i64>> {
        Ok(self.committed_with_metadata(topic, partition)?.map(|(offset, _)| offset))
    }

    /// Like [`committed`](Self::committed), with the text that was committed beside the offset.
    pub fn committed_with_metadata(
        &self,
        topic: &str,
        partition: i32,
    ) -> Result<Option<(i64, String)>> {
        let list = self.consumer.committed_offsets(
            partition_list(topic, partition, Offset::Invalid)?,
            Duration::from_secs(15),
        )?;
        let found = &list.elements()[0];
        found.error()?;
        let offset = found.offset().to_raw().filter(|offset| *offset >= 0);
        Ok(offset.map(|offset| (offset, found.metadata().to_owned())))
    }

    /// Starts to read a partition at `offset`.
    pub fn add(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        self.consumer.incremental_assign(&partition_list(
            topic,
            partition,
            Offset::Offset(offset),
        )?)?;
        self.assigned().insert((topic.to_owned(), partition));
        Ok(())
    }

    /// Stops reading a partition. Records that were already fetched may still be returned.
    pub fn remove(&self, topic: &str, partition: i32) -> Result<()> {
        self.assigned().remove(&(topic.to_owned(), partition));
        Ok(self.consumer.incremental_unassign(&partition_list(
            topic,
            partition,
            Offset::Invalid,
        )?)?)
    }

    /// Stops fetching a partition, and drops its records that have not been returned yet.
    pub fn pause(&self, topic: &str, partition: i32) -> Result<()> {
        Ok(self.consumer.pause(&partition_list(topic, partition, Offset::Invalid)?)?)
    }

    /// Fetches a paused partition again, from the record after the last that was returned.
    pub fn resume(&self, topic: &str, partition: i32) -> Result<()> {
        Ok(self.consumer.resume(&partition_list(topic, partition, Offset::Invalid)?)?)
    }

    pub fn seek(&self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        Ok(self.consumer.seek(topic, partition, Offset::Offset(offset), Duration::from_secs(5))?)
    }

    /// Returns the next record, if one comes within `wait`. librdkafka recovers from transient
    /// faults by itself, so only lasting ones are errors.
    pub fn poll(&self, wait: Duration) -> Result<Option<BorrowedMessage<'_>>> {
        match self.consumer.poll(self.wait_for_signal(wait)) {
            Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => Err(error.into()),
            Some(Err(error @ KafkaError::MessageConsumption(TopicAuthorizationFailed))) => {
                Err(error.into())
            }
            polled => Ok(polled.and_then(Result::ok)),
        }
    }

    /// Returns several records that are at hand, at less cost for each than [`poll`](Self::poll).
    /// They all count as returned, also for [`positions`](Self::positions) and after a pause.
    /// librdkafka's debug messages among them are dropped.
    pub fn poll_batch(&self) -> Result<Vec<BatchedRecord<'_>>> {
        let mut batch = take_batch(&*self.consumer);
        let mut errors = batch.iter().map(BatchedRecord::error);
        if let Some(error) = errors.find(|it| matches!(it, Fatal | TopicAuthorizationFailed)) {
            return Err(KafkaError::MessageConsumption(error).into());
        }
        batch.retain(|record| record.error() == NoError);
        Ok(batch)
    }

    /// Spends `wait` on the reader's signal, if it has one. Returns what is left for librdkafka,
    /// whose own wait cannot be interrupted.
    fn wait_for_signal(&self, wait: Duration) -> Duration {
        let Some(signal) = self.signal.as_ref().filter(|_| !wait.is_zero()) else { return wait };
        self.consumer.wait_for_events(signal, wait);
        Duration::ZERO
    }

    /// Returns the next offset of each partition that has been read from. Unlike the offset of the
    /// last record, it counts the transaction markers that follow that record.
    pub fn positions(&self) -> Result<BTreeMap<(String, i32), i64>> {
        let mut list = TopicPartitionList::new();
        for (topic, partition) in &*self.assigned() {
            list.add_partition_offset(topic, *partition, Offset::Invalid)?;
        }
        self.consumer.fill_positions(&mut list);
        let all = list.to_topic_map().into_iter();
        Ok(all
            .filter_map(|(at, offset)| Some((at, offset.to_raw().filter(|offset| *offset >= 0)?)))
            .collect())
    }

    /// Calls `on_record` with the key and value of every record in `range`. It fails as soon as
    /// `is_wanted` returns false. The partition stays assigned, and must be the reader's only one.
    pub fn read_range(
        &self,
        topic: &str,
        partition: i32,
        range: Range<i64>,
        is_wanted: impl Fn() -> bool,
        mut on_record: impl FnMut(&str, Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        self.read_records(topic, partition, range, is_wanted, |record| {
            let key = String::from_utf8_lossy(record.key().unwrap_or_default());
            on_record(&key, record.payload()).map(ControlFlow::Continue)
        })
    }

    /// Like [`read_range`](Self::read_range), with whole records. `on_record` may end it early.
    pub fn read_records(
        &self,
        topic: &str,
        partition: i32,
        range: Range<i64>,
        is_wanted: impl Fn() -> bool,
        mut on_record: impl FnMut(&BorrowedMessage) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.add(topic, partition, range.start)?;
        let mut next = range.start;
        while next < range.end {
            if !is_wanted() {
                bail!("stopped while reading {topic}");
            }
            let Some(record) = self.poll(Duration::from_millis(20))? else {
                // The range may end in transaction markers, which only the position moves past.
                next = self.positions()?.into_values().next().unwrap_or(next);
                continue;
            };
            next = record.offset() + 1;
            if on_record(&record)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// Returns the time at which the broker appended the record, if its topic has `LogAppendTime`.
pub fn append_time(record: &impl Message) -> Option<Millis> {
    match record.timestamp() {
        Timestamp::LogAppendTime(at) => Some(at),
        _ => None,
    }
}

fn partition_list(topic: &str, partition: i32, offset: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, offset)?;
    Ok(list)
}
