//! Follows the service's desired state on the control topic, on a thread of its own.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::Trouble;
use super::assignment::offsets;
use super::board::Board;
use crate::events::{Control, ServiceName, Topic};
use crate::kafka::{Cluster, Logged};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(500);
/// A record ends the wait at once; this only bounds how late a shutdown is noticed.
pub(super) const IDLE_POLL: Duration = Duration::from_millis(250);
/// A transaction marker moves the position without ending the wait.
const CATCH_UP_POLL: Duration = Duration::from_millis(10);

pub(super) type Reader = BaseConsumer<Logged>;

/// Settings for a reader that is assigned its partitions.
pub(super) fn reader_config(client_id: &str, cluster: &Cluster, prefix: &str) -> ClientConfig {
    let mut config = cluster.consumer(client_id, &[]);
    config
        // librdkafka assigns nothing without a group id. The group is never joined.
        .set("group.id", format!("{prefix}.client"))
        // Tuning meant for the service's own records must not delay a command.
        .set("fetch.min.bytes", "1")
        .set("fetch.wait.max.ms", "500");
    config
}

/// librdkafka reconnects by itself. Any other error, such as a topic that was deleted or an offset
/// that is gone, needs a new reader.
pub(super) fn survive(error: KafkaError) -> KafkaResult<()> {
    use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure, Resolve};
    match error.rdkafka_error_code() {
        Some(AllBrokersDown | BrokerTransportFailure | Resolve) => Ok(()),
        // librdkafka looks for the group's coordinator, of which reading needs nothing.
        Some(RDKafkaErrorCode::GroupAuthorizationFailed) => Ok(()),
        _ => Err(error),
    }
}

pub(super) struct Follower {
    board: Arc<Board>,
    service: ServiceName,
    topic: String,
    config: ClientConfig,
    /// The last state that was read. It outlives a lost topic.
    latest: Option<Arc<Control>>,
    trouble: Trouble,
}

impl Follower {
    pub fn new(board: Arc<Board>, service: ServiceName, cluster: &Cluster, prefix: &str) -> Self {
        let mut config = reader_config(&format!("{}-control", board.instance), cluster, prefix);
        config.set("auto.offset.reset", "error").set("enable.partition.eof", "true");
        let topic = Topic::Control.name(prefix);
        Self { board, service, topic, config, latest: None, trouble: Trouble::default() }
    }

    pub fn run(mut self) {
        while !self.board.is_stopping() {
            if let Err(error) = self.catch_up().and_then(|reader| self.follow(&reader)) {
                self.trouble.report(&format!("read {}", self.topic), error);
                thread::sleep(RETRY_DELAY);
            }
        }
    }

    /// The true end of the log. A reader of committed records is told only where the first open
    /// transaction begins, and committed records may lie beyond that.
    fn end(&self) -> KafkaResult<i64> {
        let mut config = self.config.clone();
        config.remove("group.id").set("isolation.level", "read_uncommitted");
        let client: Reader = config.create_with_context(Logged)?;
        Ok(client.fetch_watermarks(&self.topic, Control::PARTITION, REQUEST_TIMEOUT)?.1)
    }

    /// Reads all that is in the log now, and only then tells the board.
    fn catch_up(&mut self) -> KafkaResult<Reader> {
        let end = self.end()?;
        let reader: Reader = self.config.create_with_context(Logged)?;
        let (start, stable) =
            reader.fetch_watermarks(&self.topic, Control::PARTITION, REQUEST_TIMEOUT)?;
        let mut partition = TopicPartitionList::new();
        partition.add_partition_offset(&self.topic, Control::PARTITION, Offset::Offset(start))?;
        reader.assign(&partition)?;
        let mut position = start;
        while position < end && !self.board.is_stopping() {
            match reader.poll(CATCH_UP_POLL) {
                Some(Ok(record)) => {
                    self.read(&record);
                    position = record.offset() + 1;
                }
                // Compaction can remove the last offsets, and then no position reaches the end.
                Some(Err(KafkaError::PartitionEOF(_))) if stable >= end => break,
                Some(Err(KafkaError::PartitionEOF(_))) => self.board.suggest(self.latest.clone()),
                Some(Err(error)) => survive(error)?,
                None => position = offsets(&reader.position()?).into_values().fold(start, i64::max),
            }
        }
        self.trouble.over(&format!("read {}", self.topic));
        self.board.obey(self.latest.clone());
        Ok(reader)
    }

    fn follow(&mut self, reader: &Reader) -> KafkaResult<()> {
        let mut changed = false;
        while !self.board.is_stopping() {
            // Of the records that come together, as after an outage, only the last is obeyed.
            match reader.poll(if changed { Duration::ZERO } else { IDLE_POLL }) {
                Some(Ok(record)) => changed |= self.read(&record),
                Some(Err(KafkaError::PartitionEOF(_))) => {}
                Some(Err(error)) => survive(error)?,
                None if std::mem::take(&mut changed) => self.board.obey(self.latest.clone()),
                None => {}
            }
        }
        Ok(())
    }

    /// Whether the record gave this service a state.
    fn read(&mut self, record: &BorrowedMessage<'_>) -> bool {
        if record.key() != Some(self.service.as_bytes()) {
            return false;
        }
        match record.payload().map(serde_json::from_slice).transpose() {
            Ok(control) => {
                self.latest = control.map(Arc::new);
                true
            }
            Err(error) => {
                let (topic, offset) = (&self.topic, record.offset());
                tracing::warn!(topic, offset, "skipped a garbled control record: {error}");
                false
            }
        }
    }
}
