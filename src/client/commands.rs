//! Reads the topic on which Weir asks for retries, from where it ended when this client started.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio_util::sync::CancellationToken;

use super::control::{IDLE_POLL, REQUEST_TIMEOUT, RETRY_DELAY, Reader, reader_config, survive};
use super::{Trouble, now};
use crate::events::{Millis, Retry, Topic};
use crate::kafka::{Cluster, Logged};

/// How soon a partition that was added to the service's own topic is read.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

pub(super) struct Commands {
    topic: String,
    /// The one partition to read, unless it is all of them.
    only: Option<i32>,
    config: ClientConfig,
    /// Once it is cancelled the instance makes itself known, and commands for it may come.
    announce: CancellationToken,
    next: BTreeMap<i32, i64>,
    started: Millis,
    /// Whether the ends were found in time. If not, a record's time must tell whether it is new.
    has_ends: bool,
    trouble: Trouble,
}

impl Commands {
    pub fn new(
        own_topic: Option<String>,
        instance: &str,
        cluster: &Cluster,
        prefix: &str,
        announce: CancellationToken,
    ) -> Self {
        let mut config = reader_config(&format!("{instance}-retries"), cluster, prefix);
        // While every slot is taken, commands wait in this buffer and then in Kafka.
        config.set("auto.offset.reset", "earliest").set("queued.max.messages.kbytes", "16384");
        Self {
            only: own_topic.is_none().then_some(Retry::PARTITION),
            topic: own_topic.unwrap_or_else(|| Topic::Control.name(prefix)),
            config,
            announce,
            next: BTreeMap::new(),
            started: now(),
            has_ends: false,
            trouble: Trouble::default(),
        }
    }

    /// Gives each record to `take`, until `done`.
    pub fn run(mut self, done: &CancellationToken, mut take: impl FnMut(&BorrowedMessage<'_>)) {
        while !done.is_cancelled() {
            if let Err(error) = self.follow(done, &mut take) {
                self.trouble.report(&format!("read retries on {}", self.topic), error);
                thread::sleep(RETRY_DELAY);
            }
        }
    }

    fn follow(
        &mut self,
        done: &CancellationToken,
        take: &mut impl FnMut(&BorrowedMessage<'_>),
    ) -> KafkaResult<()> {
        let reader: Reader = self.config.create_with_context(Logged)?;
        let (mut assigned, mut next_look) = (BTreeSet::new(), Instant::now());
        while !done.is_cancelled() {
            if next_look <= Instant::now() && (assigned.is_empty() || self.only.is_none()) {
                self.assign(&reader, &mut assigned)?;
                next_look = Instant::now() + LOOK_AGAIN;
            }
            match reader.poll(IDLE_POLL) {
                Some(Ok(record)) => {
                    self.next.insert(record.partition(), record.offset() + 1);
                    if self.has_ends || record.timestamp().to_millis() >= Some(self.started) {
                        take(&record);
                    }
                }
                Some(Err(KafkaError::PartitionEOF(_))) | None => {}
                Some(Err(error)) => survive(error)?,
            }
        }
        Ok(())
    }

    /// Adds the partitions that `reader` does not have yet.
    fn assign(&mut self, reader: &Reader, assigned: &mut BTreeSet<i32>) -> KafkaResult<()> {
        let partitions = self.partitions(reader)?;
        if !self.announce.is_cancelled() {
            let end = |partition: &i32| {
                let (_, end) = reader.fetch_watermarks(&self.topic, *partition, REQUEST_TIMEOUT)?;
                Ok((*partition, end))
            };
            let ends = partitions.iter().map(end).collect::<KafkaResult<_>>()?;
            // Asking took time, in which the client may have lost patience.
            if !self.announce.is_cancelled() {
                (self.next, self.has_ends) = (ends, true);
                self.announce.cancel();
            }
        }
        let mut new = TopicPartitionList::new();
        for partition in partitions.into_iter().filter(|partition| assigned.insert(*partition)) {
            let next = self.next.get(&partition).map_or(Offset::Beginning, |n| Offset::Offset(*n));
            new.add_partition_offset(&self.topic, partition, next)?;
        }
        self.trouble.over(&format!("read retries on {}", self.topic));
        if new.count() == 0 { Ok(()) } else { reader.incremental_assign(&new) }
    }

    fn partitions(&mut self, reader: &Reader) -> KafkaResult<Vec<i32>> {
        let metadata = reader.fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT)?;
        let topic = metadata.topics().first();
        let all = topic.iter().flat_map(|topic| topic.partitions()).map(|one| one.id());
        let wanted: Vec<_> = all.filter(|id| self.only.is_none_or(|only| only == *id)).collect();
        if !wanted.is_empty() {
            return Ok(wanted);
        }
        // A topic that is missing or forbidden must not keep the instance from beating.
        self.announce.cancel();
        let cause = topic.and_then(|topic| topic.error()).map(RDKafkaErrorCode::from);
        if cause == Some(RDKafkaErrorCode::UnknownTopicOrPartition) {
            self.next.clear();
        }
        Err(KafkaError::MetadataFetch(cause.unwrap_or(RDKafkaErrorCode::UnknownPartition)))
    }
}
