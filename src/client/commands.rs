//! Reads the topic on which Weir asks for retries, from where it ended when this client started.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio_util::sync::CancellationToken;

use super::board::Board;
use super::reader::{
    IDLE_POLL, MISSING_TOPIC_INTERVAL, REQUEST_TIMEOUT, RETRY_DELAY, Reader, is_forbidden,
    partitions, reader_config, survive,
};
use super::{Trouble, now};
use crate::events::{Millis, Topic};
use crate::kafka::{Cluster, Logged};

/// How soon a partition that was added to a custom topic is read.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

pub(super) struct Commands {
    board: Arc<Board>,
    topic: String,
    /// Whether a policy names the topic. Otherwise Weir creates it, with one partition, for the
    /// service's first retry.
    is_custom: bool,
    config: ClientConfig,
    /// Once it is cancelled the instance makes itself known, and commands for it may come.
    announce: CancellationToken,
    next: BTreeMap<i32, i64>,
    started: Millis,
    /// Whether the ends were found in time. If not, a record's time must tell whether it is new.
    has_ends: bool,
    has_problem: bool,
    trouble: Trouble,
}

impl Commands {
    pub fn new(
        board: Arc<Board>,
        custom_topic: Option<String>,
        cluster: &Cluster,
        prefix: &str,
        announce: CancellationToken,
    ) -> Self {
        let mut config = reader_config(&format!("{}-retries", board.instance), cluster, prefix);
        // While every slot is taken, commands wait in this buffer and then in Kafka.
        config.set("auto.offset.reset", "earliest").set("queued.max.messages.kbytes", "16384");
        Self {
            is_custom: custom_topic.is_some(),
            topic: custom_topic
                .unwrap_or_else(|| Topic::service_control(prefix, &board.courier.service)),
            board,
            config,
            announce,
            next: BTreeMap::new(),
            started: now(),
            has_ends: false,
            has_problem: false,
            trouble: Trouble::default(),
        }
    }

    /// Gives each record to `take`, until `done`.
    pub fn run(mut self, done: &CancellationToken, mut take: impl FnMut(&BorrowedMessage<'_>)) {
        while !done.is_cancelled() {
            if let Err(error) = self.follow(done, &mut take) {
                self.cannot_read(&error);
                if is_forbidden(&error) {
                    self.set_forbidden(true);
                    // A forbidden topic must not keep the instance from beating.
                    self.announce.cancel();
                }
                thread::sleep(RETRY_DELAY);
            }
        }
    }

    /// Returns at shutdown, or when a new reader is needed.
    fn follow(
        &mut self,
        done: &CancellationToken,
        take: &mut impl FnMut(&BorrowedMessage<'_>),
    ) -> KafkaResult<()> {
        let reader: Reader = self.config.create_with_context(Logged)?;
        let (mut assigned, mut next_look) = (BTreeSet::new(), Instant::now());
        let mut was_missing = false;
        while !done.is_cancelled() {
            if next_look <= Instant::now() && (assigned.is_empty() || self.is_custom) {
                match partitions(&reader, &self.topic)? {
                    None => {
                        self.topic_is_missing();
                        (was_missing, next_look) = (true, Instant::now() + MISSING_TOPIC_INTERVAL);
                    }
                    // This reader may remember the topic as missing, or the offsets of an old one.
                    Some(_) if was_missing => return Ok(()),
                    Some(partitions) => {
                        self.assign(&reader, partitions, &mut assigned)?;
                        next_look = Instant::now() + LOOK_AGAIN;
                    }
                }
            }
            match reader.poll(IDLE_POLL) {
                Some(Ok(record)) => {
                    self.can_read();
                    self.next.insert(record.partition(), record.offset() + 1);
                    if self.has_ends || record.timestamp().to_millis() >= Some(self.started) {
                        take(&record);
                    }
                }
                Some(Err(KafkaError::PartitionEOF(_))) => self.can_read(),
                Some(Err(error)) => survive(error)?,
                None => {}
            }
        }
        Ok(())
    }

    /// Adds the partitions that `reader` does not have yet.
    fn assign(
        &mut self,
        reader: &Reader,
        partitions: Vec<i32>,
        assigned: &mut BTreeSet<i32>,
    ) -> KafkaResult<()> {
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
        if new.count() == 0 { Ok(()) } else { reader.incremental_assign(&new) }
    }

    /// Every record of a topic that appears later is new, whatever its timestamp.
    fn topic_is_missing(&mut self) {
        (self.next, self.has_ends) = (BTreeMap::new(), true);
        if self.is_custom {
            self.cannot_read("the topic does not exist");
        } else {
            self.can_read();
        }
        self.announce.cancel();
    }

    fn cannot_read(&mut self, cause: impl Display) {
        let what = format!("read retries on {}", self.topic);
        self.trouble.report(&what, &cause);
        self.board.set_retry_problem(Some(format!("cannot {what}: {cause}")));
        self.has_problem = true;
    }

    fn can_read(&mut self) {
        if std::mem::take(&mut self.has_problem) {
            self.trouble.over(&format!("read retries on {}", self.topic));
            self.board.set_retry_problem(None);
            self.set_forbidden(false);
        }
    }

    fn set_forbidden(&self, is_forbidden: bool) {
        let change = |old: &mut bool| std::mem::replace(old, is_forbidden) != is_forbidden;
        self.board.retries_forbidden.send_if_modified(change);
    }
}
