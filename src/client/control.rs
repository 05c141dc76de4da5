//! Follows the service's desired state on the control topic, on a thread of its own.

use std::fmt::Display;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::assignment::offsets;
use super::board::Board;
use super::reader::{
    IDLE_POLL, MISSING_TOPIC_INTERVAL, REQUEST_TIMEOUT, RETRY_DELAY, Reader, is_forbidden,
    partitions, reader_config, survive,
};
use super::{Obey, Trouble};
use crate::events::{Control, ServiceName, Topic};
use crate::kafka::{Cluster, Logged};

/// A transaction marker moves the position without ending the wait.
const CATCH_UP_POLL: Duration = Duration::from_millis(10);
/// A blocked reader asks for the end again after this time, because the log may have been cut.
const END_LIFETIME: Duration = Duration::from_secs(10);

pub(super) struct Follower {
    board: Arc<Board>,
    service: ServiceName,
    topic: String,
    config: ClientConfig,
    /// Whether the consumers may start if the topic does not exist. That ends with the first read.
    runs_without_weir: bool,
    /// How long reading the topic may take before that is reported as a problem.
    timeout: Duration,
    /// Since when brokers have answered for the topic with anything but "it does not exist".
    found_at: Option<Instant>,
    /// The last state that was read. It outlives a lost topic.
    latest: Option<Arc<Control>>,
    trouble: Trouble,
}

impl Follower {
    pub fn new(
        board: Arc<Board>,
        cluster: &Cluster,
        prefix: &str,
        obey: Obey,
        timeout: Duration,
    ) -> Self {
        let mut config = reader_config(&format!("{}-control", board.instance), cluster, prefix);
        config.set("auto.offset.reset", "error");
        Self {
            service: board.courier.service.clone(),
            board,
            topic: Topic::Control.name(prefix),
            config,
            runs_without_weir: obey == Obey::OrRun,
            timeout,
            found_at: None,
            latest: None,
            trouble: Trouble::default(),
        }
    }

    pub fn run(mut self) {
        while !self.board.is_stopping() {
            if let Err(error) = self.read_topic() {
                if is_forbidden(&error) {
                    self.found_at.get_or_insert_with(Instant::now);
                }
                self.cannot_read(error);
                thread::sleep(RETRY_DELAY);
            }
        }
    }

    fn read_topic(&mut self) -> KafkaResult<()> {
        let Some(end) = self.end()? else { return Ok(()) };
        self.catch_up(end)?.map_or(Ok(()), |reader| self.follow(&reader))
    }

    /// Logs the cause and puts it into the heartbeats.
    fn cannot_read(&mut self, cause: impl Display) {
        self.trouble.report(&format!("read {}", self.topic), &cause);
        self.board.set_control_problem(format!("cannot read {}: {cause}", self.topic));
        // Weir may have been installed after the consumers started, and may have paused them.
        if self.found_at.is_some_and(|found_at| found_at.elapsed() >= self.timeout) {
            self.board.wait_again();
        }
    }

    /// Waits for the topic to exist, and gives the true end of its log, or `None` at shutdown.
    ///
    /// A reader of committed records is told only where the first open transaction begins, and
    /// committed records may lie beyond that.
    fn end(&mut self) -> KafkaResult<Option<i64>> {
        let mut config = self.config.clone();
        config.remove("group.id").set("isolation.level", "read_uncommitted");
        let client: Reader = config.create_with_context(Logged)?;
        while partitions(&client, &self.topic)?.is_none() {
            self.topic_is_missing();
            let asked_at = Instant::now();
            while asked_at.elapsed() < MISSING_TOPIC_INTERVAL {
                if self.board.is_stopping() {
                    return Ok(None);
                }
                // Polling keeps librdkafka's events from piling up.
                client.poll(IDLE_POLL);
            }
        }
        self.found_at.get_or_insert_with(Instant::now);
        Ok(Some(client.fetch_watermarks(&self.topic, Control::PARTITION, REQUEST_TIMEOUT)?.1))
    }

    fn topic_is_missing(&mut self) {
        self.found_at = None;
        if self.runs_without_weir {
            let cause = "it does not exist, so Weir is not installed and the consumers run";
            self.trouble.report(&format!("read {}", self.topic), cause);
            self.board.stop_waiting();
        } else {
            self.cannot_read("the topic does not exist; Weir creates it when it runs");
        }
    }

    /// Reads the log up to `end`, and only then tells the board. Gives `None` to start again.
    fn catch_up(&mut self, end: i64) -> KafkaResult<Option<Reader>> {
        let reader: Reader = self.config.create_with_context(Logged)?;
        let (start, stable) =
            reader.fetch_watermarks(&self.topic, Control::PARTITION, REQUEST_TIMEOUT)?;
        let mut partition = TopicPartitionList::new();
        partition.add_partition_offset(&self.topic, Control::PARTITION, Offset::Offset(start))?;
        reader.assign(&partition)?;
        let (began, mut position) = (Instant::now(), start);
        let (mut is_reported, mut is_blocked) = (false, false);
        // An empty log needs a fetch too: a client that may not read it would miss the first pause.
        while (position < end || position == start) && !self.board.is_stopping() {
            match reader.poll(CATCH_UP_POLL) {
                Some(Ok(record)) => {
                    self.read(&record);
                    position = record.offset() + 1;
                }
                // Compaction can remove the last offsets, and then no position reaches the end.
                Some(Err(KafkaError::PartitionEOF(_))) if stable >= end => break,
                Some(Err(KafkaError::PartitionEOF(_))) => is_blocked = true,
                Some(Err(error)) => survive(error)?,
                None => position = offsets(&reader.position()?).into_values().fold(start, i64::max),
            }
            if !is_reported && began.elapsed() >= self.timeout {
                is_reported = true;
                self.cannot_read(if stable < end {
                    "an open transaction hides its last records"
                } else {
                    "the broker is slow to deliver its records"
                });
            }
            if is_reported && is_blocked && began.elapsed() >= END_LIFETIME {
                return Ok(None);
            }
        }
        self.runs_without_weir = false;
        self.trouble.over(&format!("read {}", self.topic));
        self.board.obey(self.latest.clone());
        Ok(Some(reader))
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
