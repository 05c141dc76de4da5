//! Writes records and commits consumer offsets in one Kafka transaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, TopicPartitionList};

use super::admin::{leave_uncompressed, set_codec};
use super::cluster::{Cluster, Logged};
use super::helper_thread::HelperThread;
use super::rounds::{BATCH_BYTES, Placement, rounds};
use super::sign_in::{CreateClient, KafkaClient};
use super::snapshot_header::SNAPSHOT_HEADER;
use crate::events::{ServiceName, Topic};

/// The largest value that Weir writes. Its topics accept a little more, for the key and headers.
pub const RECORD_BYTES: usize = 8_000_000;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The error for a call that was abandoned on the helper thread.
const UNANSWERED: KafkaError = KafkaError::ConsumerCommit(RDKafkaErrorCode::OperationTimedOut);

/// A record for one of Weir's own topics.
#[derive(Debug)]
pub struct Record {
    pub topic: Topic,
    /// If set, the record goes to the topic of this service's retry commands, and not to `topic`.
    pub service: Option<ServiceName>,
    pub partition: Option<i32>,
    pub key: Option<String>,
    pub value: Option<Vec<u8>>,
    /// The number of the record's *snapshot*, a run of records in which Weir writes every live key
    /// of a compacted partition again. A reader needs nothing from before a whole snapshot. If set,
    /// the number is sent as the [`SNAPSHOT_HEADER`].
    pub snapshot: Option<u64>,
}

/// The producer of one task, which is a consume-and-produce loop that one node runs at a time.
pub struct TransactionalProducer {
    producer: Arc<KafkaClient<BaseProducer<Logged>>>,
    prefix: String,
    helper: HelperThread,
    allows_zstd: bool,
}

// `Logged` is the client context that passes librdkafka's log and errors to Weir's log.
impl ProducerContext for Logged {
    type DeliveryOpaque = ();

    /// A failed delivery also fails its transaction, which is where it is handled.
    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            self.error(error.clone(), "a record was not delivered");
        }
    }
}

impl TransactionalProducer {
    /// Takes the transactional id `id`. That fences its previous owner, and aborts any transaction
    /// that the owner left open.
    pub fn claim(cluster: &Cluster, prefix: &str, id: &str) -> KafkaResult<Self> {
        let created = Self::create(cluster, prefix, id)?;
        created.producer.init_transactions(TIMEOUT)?;
        Ok(created)
    }

    /// Builds the producer without taking its id, so it can commit nothing.
    pub fn create(cluster: &Cluster, prefix: &str, id: &str) -> KafkaResult<Self> {
        let batch_bytes = BATCH_BYTES.to_string();
        let defaults = [
            ("transactional.id", id),
            ("message.max.bytes", "8388608"),
            ("delivery.report.only.error", "true"),
            ("transaction.timeout.ms", "10000"),
            ("message.timeout.ms", "10000"),
            ("compression.type", "lz4"),
            ("linger.ms", "5"),
            // With librdkafka's default, sending offsets can hang for ever after all brokers were
            // down.
            ("metadata.recovery.strategy", "none"),
            ("batch.size", batch_bytes.as_str()),
        ];
        let producer: KafkaClient<BaseProducer<Logged>> =
            cluster.producer(id, &defaults).create_client(Logged)?;
        let (helper, allows_zstd) = (HelperThread::default(), cluster.allows_zstd());
        Ok(Self { producer: Arc::new(producer), prefix: prefix.to_owned(), helper, allows_zstd })
    }

    /// Commits all of the records and offsets, or none. After an error the outcome may be unknown,
    /// so the caller must drop this producer and the state that led to the records.
    ///
    /// `group_metadata` must return `None` once the caller's task has been revoked.
    pub fn commit(
        &self,
        records: &[Record],
        offsets: &TopicPartitionList,
        group_metadata: impl Fn() -> Option<ConsumerGroupMetadata>,
    ) -> KafkaResult<()> {
        let started = Instant::now();
        loop {
            let group_metadata = group_metadata().ok_or(KafkaError::Canceled)?;
            self.producer.begin_transaction()?;
            let Err(error) = self.write(records, offsets, group_metadata) else {
                return self.commit_with_retry();
            };
            // The abandoned call may still be using the producer, so no abort is tried.
            if error == UNANSWERED {
                return Err(error);
            }
            // Any rebalance outdates the group's metadata, even one that moves none of this node's
            // tasks. If the abort succeeds, this producer is not fenced and may repeat the records.
            self.flush()?;
            self.producer.abort_transaction(TIMEOUT)?;
            let is_rebalance = matches!(
                error.rdkafka_error_code(),
                Some(RDKafkaErrorCode::IllegalGeneration | RDKafkaErrorCode::RebalanceInProgress)
            );
            if !is_rebalance || started.elapsed() > TIMEOUT {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Commits all of the records or none, for a caller that consumes nothing.
    pub fn commit_records(&self, records: &[Record]) -> KafkaResult<()> {
        self.producer.begin_transaction()?;
        self.enqueue(records)?;
        self.flush()?;
        self.commit_with_retry()
    }

    fn write(
        &self,
        records: &[Record],
        offsets: &TopicPartitionList,
        group_metadata: ConsumerGroupMetadata,
    ) -> KafkaResult<()> {
        self.enqueue(records)?;
        // librdkafka does not apply the timeout to its search for the group's coordinator, which
        // can go on for ever after a broker's death. A producer left waiting commits nothing.
        let (producer, offsets) = (Arc::clone(&self.producer), offsets.clone());
        let send = move || producer.send_offsets_to_transaction(&offsets, &group_metadata, TIMEOUT);
        self.helper.call(TIMEOUT + Duration::from_secs(1), send).unwrap_or(Err(UNANSWERED))?;
        self.flush()
    }

    /// Gives the records to librdkafka in *rounds* of about one batch for each partition, because
    /// librdkafka spins while a further batch waits. Each round but the last is flushed here.
    fn enqueue(&self, records: &[Record]) -> KafkaResult<()> {
        let all = rounds(records, |record| Placement {
            topic: (record.topic, record.service.as_ref()),
            // Metric windows have few keys and may all go to one partition, so their rounds are
            // sized as if they did. This does not choose the partition.
            partition: record.partition.or((record.topic == Topic::MetricWindows).then_some(0)),
            bytes: record.key.as_ref().map_or(0, String::len)
                + record.value.as_ref().map_or(0, Vec::len),
        });
        for (number, round) in all.into_iter().enumerate() {
            if number > 0 {
                self.flush()?;
            }
            self.enqueue_round(round)?;
        }
        Ok(())
    }

    fn enqueue_round(&self, records: Vec<&Record>) -> KafkaResult<()> {
        let mut uncompressed = BTreeSet::new();
        for Record { topic, service, partition, key, value, snapshot } in records {
            let is_new_for_clients =
                topic.is_read_by_clients() && uncompressed.insert((topic, service));
            // The journal's first partition keeps every heartbeat for a week. A codec holds for a
            // whole topic, so only producers that never write this partition keep the faster lz4.
            let wants_zstd = self.allows_zstd && (*topic, *partition) == (Topic::Journal, Some(0));
            let topic = match service {
                Some(service) => Topic::service_control(&self.prefix, service),
                None => topic.name(&self.prefix),
            };
            if is_new_for_clients {
                leave_uncompressed(self.producer.client(), &topic);
            } else if wants_zstd {
                set_codec(self.producer.client(), &topic, c"zstd");
            }
            let headers = snapshot.map(|number| {
                let value = number.to_string();
                OwnedHeaders::new_with_capacity(1)
                    .insert(Header { key: SNAPSHOT_HEADER, value: Some(&value) })
            });
            let mut record = BaseRecord {
                headers,
                partition: *partition,
                key: key.as_ref(),
                payload: value.as_ref(),
                ..BaseRecord::to(&topic)
            };
            while let Err((error, unsent)) = self.producer.send(record) {
                if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                    return Err(error);
                }
                self.flush()?;
                record = unsent;
            }
        }
        Ok(())
    }

    /// Commits the open transaction. A commit that timed out may have succeeded, so it is repeated
    /// and never aborted.
    fn commit_with_retry(&self) -> KafkaResult<()> {
        match self.producer.commit_transaction(TIMEOUT) {
            Err(KafkaError::Transaction(error)) if error.is_retriable() => {
                self.producer.commit_transaction(TIMEOUT)
            }
            outcome => outcome,
        }
    }

    /// Waits until every record is acknowledged.
    ///
    /// rdkafka's own `flush` polls in steps of 100 ms. librdkafka's returns at once after the last
    /// acknowledgement, provided that only failed deliveries are reported.
    #[allow(unsafe_code)]
    fn flush(&self) -> KafkaResult<()> {
        let started = Instant::now();
        loop {
            // SAFETY: the handle is valid while `self.producer` lives, and the call is thread-safe.
            let outcome = unsafe {
                rdkafka::bindings::rd_kafka_flush(self.producer.client().native_ptr(), 100)
            };
            // Failure reports, errors and logs wait in a queue until they are polled.
            while self.producer.in_flight_count() > 0 && self.serve_event() {}
            match RDKafkaErrorCode::from(outcome) {
                RDKafkaErrorCode::NoError => return Ok(()),
                cause if started.elapsed() > TIMEOUT => return Err(KafkaError::Flush(cause)),
                _ => {}
            }
        }
    }

    /// Serves one queued event, and returns whether there was one.
    fn serve_event(&self) -> bool {
        let before = self.producer.in_flight_count();
        self.producer.poll(Duration::ZERO);
        self.producer.in_flight_count() < before
    }
}
