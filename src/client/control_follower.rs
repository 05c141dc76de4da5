//! Follows the service's desired state on the control topic, on a thread of its own.
//!
//! The topic is compacted and keyed by service, and the last record of a service says which of its
//! queues are paused and how they are scaled. The follower passes that record to the *reconciler*,
//! which starts, pauses and stops the consumers.

use std::fmt::Display;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::control_search::ControlSearch;
use super::obey::Obey;
use super::partitions::offsets;
use super::problem_log::ProblemLog;
use super::reader::{
    IDLE_POLL_TIMEOUT, MISSING_TOPIC_INTERVAL, REQUEST_TIMEOUT, RETRY_DELAY, Reader,
    ignore_transient, is_forbidden, partitions, reader_config,
};
use super::reconciler::Reconciler;
use crate::events::{Control, ServiceName, Topic};
use crate::kafka::{Cluster, CreateClient, Logged, snapshot_number};

/// The poll timeout while catching up. It is short because a transaction marker advances the
/// position without ending the poll.
const CATCH_UP_POLL_TIMEOUT: Duration = Duration::from_millis(10);
/// A reader that an open transaction blocks reads the end offset again after this time, because the
/// log may have been truncated.
const END_OFFSET_REFRESH_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct ControlFollower {
    reconciler: Arc<Reconciler>,
    service: ServiceName,
    topic: String,
    config: ClientConfig,
    /// Whether the consumers may start if the topic does not exist, which is to run *standalone*.
    /// This is false once the topic has been read to its end.
    runs_without_weir: bool,
    /// How long reading the topic may take before that is reported as a problem.
    timeout: Duration,
    /// When a broker first gave an answer other than "the topic does not exist".
    found_at: Option<Instant>,
    /// The last control record that was read. It is kept if the topic is deleted.
    latest: Option<Arc<Control>>,
    /// Whether this reading of the topic has met the service's key, even on a garbled record.
    has_seen_key: bool,
    problems: ProblemLog,
}

impl ControlFollower {
    pub fn new(
        reconciler: Arc<Reconciler>,
        cluster: &Cluster,
        prefix: &str,
        obey: Obey,
        timeout: Duration,
    ) -> Self {
        let mut config =
            reader_config(&format!("{}-control", reconciler.instance), cluster, prefix);
        config.set("auto.offset.reset", "error");
        Self {
            service: reconciler.letter_producer.service.clone(),
            reconciler,
            topic: Topic::Control.name(prefix),
            config,
            runs_without_weir: obey == Obey::OrRun,
            timeout,
            found_at: None,
            latest: None,
            has_seen_key: false,
            problems: ProblemLog::default(),
        }
    }

    pub fn run(mut self) {
        while !self.reconciler.is_stopping() {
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
        let Some(end_offset) = self.end_offset()? else { return Ok(()) };
        // The search reads the end of the log first, and widens while it may have missed the
        // service's record.
        let mut search = ControlSearch::new();
        self.has_seen_key = false;
        while let Some(reader) = self.catch_up(end_offset, &mut search)? {
            match search.widen() {
                Some(wider) => search = wider,
                None => return self.follow(&reader),
            }
        }
        Ok(())
    }

    /// Logs the cause and puts it into the heartbeats.
    fn cannot_read(&mut self, cause: impl Display) {
        self.problems.failed(&format!("read {}", self.topic), &cause);
        self.reconciler.set_control_problem(format!("cannot read {}: {cause}", self.topic));
        // Consumers that started while the topic did not exist must stop: Weir has been installed
        // since, and may have paused them.
        if self.found_at.is_some_and(|found_at| found_at.elapsed() >= self.timeout) {
            self.reconciler.end_standalone();
        }
    }

    /// Waits for the topic to exist, and returns its high watermark, or `None` at shutdown.
    ///
    /// This needs a `read_uncommitted` client. A `read_committed` one is told only where the first
    /// open transaction begins, and committed records may lie beyond that.
    fn end_offset(&mut self) -> KafkaResult<Option<i64>> {
        let mut config = self.config.clone();
        config.remove("group.id").set("isolation.level", "read_uncommitted");
        let client: Reader = config.create_client(Logged)?;
        while partitions(&client, &self.topic)?.is_none() {
            self.topic_is_missing();
            let asked_at = Instant::now();
            while asked_at.elapsed() < MISSING_TOPIC_INTERVAL {
                if self.reconciler.is_stopping() {
                    return Ok(None);
                }
                // Polling keeps librdkafka's events from piling up.
                client.poll(IDLE_POLL_TIMEOUT);
            }
        }
        self.found_at.get_or_insert_with(Instant::now);
        Ok(Some(client.fetch_watermarks(&self.topic, Control::PARTITION, REQUEST_TIMEOUT)?.1))
    }

    fn topic_is_missing(&mut self) {
        self.found_at = None;
        if self.runs_without_weir {
            let cause = "it does not exist, so Weir is not installed and the consumers run";
            self.problems.failed(&format!("read {}", self.topic), cause);
            self.reconciler.run_standalone();
        } else {
            self.cannot_read("the topic does not exist; Weir creates it when it runs");
        }
    }

    /// Reads the log from where `search` begins up to `end_offset`. It returns `None` at shutdown,
    /// or if the caller must start again.
    fn catch_up(
        &mut self,
        end_offset: i64,
        search: &mut ControlSearch,
    ) -> KafkaResult<Option<Reader>> {
        let reader: Reader = self.config.create_client(Logged)?;
        let (start, last_stable_offset) =
            reader.fetch_watermarks(&self.topic, Control::PARTITION, REQUEST_TIMEOUT)?;
        let start = search.begin(start, last_stable_offset);
        let mut partition = TopicPartitionList::new();
        partition.add_partition_offset(&self.topic, Control::PARTITION, Offset::Offset(start))?;
        reader.assign(&partition)?;
        let (began, mut position) = (Instant::now(), start);
        let (mut reported_delay, mut is_blocked) = (false, false);
        // Even an empty log is fetched once, to check that the ACLs let this client read it.
        // Without that permission, the client would start its consumers and never see a pause.
        while (position < end_offset || position == start) && !self.reconciler.is_stopping() {
            match reader.poll(CATCH_UP_POLL_TIMEOUT) {
                Some(Ok(record)) => {
                    // A *snapshot* is a numbered run of records, one of every service. Once the
                    // search has seen a whole one, it need not look further back.
                    search.note_record(self.keep_if_ours(&record), snapshot_number(&record));
                    position = record.offset() + 1;
                }
                // Compaction can remove the last offsets, and then no position reaches the end.
                Some(Err(KafkaError::PartitionEOF(_))) if last_stable_offset >= end_offset => break,
                Some(Err(KafkaError::PartitionEOF(_))) => is_blocked = true,
                Some(Err(error)) => ignore_transient(error)?,
                None => position = offsets(&reader.position()?).into_values().fold(start, i64::max),
            }
            if !reported_delay && began.elapsed() >= self.timeout {
                reported_delay = true;
                self.cannot_read(if last_stable_offset < end_offset {
                    "an open transaction hides its last records"
                } else {
                    "the broker is slow to deliver its records"
                });
            }
            if reported_delay && is_blocked && began.elapsed() >= END_OFFSET_REFRESH_INTERVAL {
                return Ok(None);
            }
        }
        Ok((!self.reconciler.is_stopping()).then_some(reader))
    }

    /// Applies the latest record, and then each that follows.
    fn follow(&mut self, reader: &Reader) -> KafkaResult<()> {
        self.runs_without_weir = false;
        // Compaction may have removed the service's tombstone since an earlier reading.
        if !self.has_seen_key {
            self.latest = None;
        }
        self.problems.recovered(&format!("read {}", self.topic));
        self.reconciler.obey(self.latest.clone());
        let mut changed = false;
        while !self.reconciler.is_stopping() {
            // When several records arrive together, as after an outage, only the last is applied.
            match reader.poll(if changed { Duration::ZERO } else { IDLE_POLL_TIMEOUT }) {
                Some(Ok(record)) => changed |= self.keep_if_ours(&record),
                Some(Err(KafkaError::PartitionEOF(_))) => {}
                Some(Err(error)) => ignore_transient(error)?,
                None if std::mem::take(&mut changed) => self.reconciler.obey(self.latest.clone()),
                None => {}
            }
        }
        Ok(())
    }

    /// Keeps the record if it is this service's control record or tombstone, and returns whether it
    /// was.
    fn keep_if_ours(&mut self, record: &BorrowedMessage<'_>) -> bool {
        if record.key() != Some(self.service.as_bytes()) {
            return false;
        }
        self.has_seen_key = true;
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
