//! Writing records and offsets as one.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, TopicPartitionList};

use super::cluster::{Cluster, Logged};
use crate::events::{ServiceName, Topic};

/// The most that Weir writes in one record. Its topics take a little more.
pub const RECORD_BYTES: usize = 8_000_000;

const PATIENCE: Duration = Duration::from_secs(10);
const UNANSWERED: KafkaError = KafkaError::ConsumerCommit(RDKafkaErrorCode::OperationTimedOut);

#[derive(Debug)]
pub struct Record {
    pub topic: Topic,
    /// With a service, the record goes to that service's own control topic in place of `topic`.
    pub service: Option<ServiceName>,
    pub partition: Option<i32>,
    pub key: Option<String>,
    pub value: Option<Vec<u8>>,
}

pub struct TransactionalProducer {
    producer: Arc<BaseProducer<Logged>>,
    prefix: String,
}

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
    /// Fences whoever had `id` before, and ends the transaction that they left open.
    pub fn claim(cluster: &Cluster, prefix: &str, id: &str) -> KafkaResult<Self> {
        let defaults = [
            ("transaction.timeout.ms", "10000"),
            ("compression.type", "lz4"),
            ("linger.ms", "5"),
            // With the default, sending offsets can hang for ever once all brokers have been away.
            ("metadata.recovery.strategy", "none"),
            // A letter is read back alone, and that costs its whole batch.
            ("batch.size", "131072"),
        ];
        let producer: BaseProducer<Logged> = cluster
            .producer(id, &defaults)
            .set("transactional.id", id)
            .set("message.max.bytes", "8388608")
            .set("delivery.report.only.error", "true")
            .create_with_context(Logged)?;
        producer.init_transactions(PATIENCE)?;
        Ok(Self { producer: Arc::new(producer), prefix: prefix.to_owned() })
    }

    /// Commits all or nothing. After an error the outcome may be unknown: drop this producer and
    /// the state that led to the records.
    ///
    /// `member` gives the group's metadata for as long as the partitions are still ours.
    pub fn commit(
        &self,
        records: &[Record],
        offsets: &TopicPartitionList,
        member: impl Fn() -> Option<ConsumerGroupMetadata>,
    ) -> KafkaResult<()> {
        let started = Instant::now();
        loop {
            let member = member().ok_or(KafkaError::Canceled)?;
            self.producer.begin_transaction()?;
            let Err(error) = self.write(records, offsets, member) else { return self.finish() };
            if error == UNANSWERED {
                return Err(error);
            }
            // A rebalance that moved nothing of ours still outdates the metadata. If the abort
            // succeeds then nobody has fenced us, and the same records are still right.
            self.flush()?;
            self.producer.abort_transaction(PATIENCE)?;
            let is_rebalance = matches!(
                error.rdkafka_error_code(),
                Some(RDKafkaErrorCode::IllegalGeneration | RDKafkaErrorCode::RebalanceInProgress)
            );
            if !is_rebalance || started.elapsed() > PATIENCE {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn write(
        &self,
        records: &[Record],
        offsets: &TopicPartitionList,
        member: ConsumerGroupMetadata,
    ) -> KafkaResult<()> {
        for Record { topic, service, partition, key, value } in records {
            let topic = match service {
                Some(service) => Topic::service_control(&self.prefix, service),
                None => topic.name(&self.prefix),
            };
            let mut record = BaseRecord {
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
        // librdkafka does not apply the timeout to its search for the group's coordinator, which
        // can go on for ever after a broker's death. A producer left waiting commits nothing.
        let (producer, offsets) = (Arc::clone(&self.producer), offsets.clone());
        within(PATIENCE + Duration::from_secs(1), move || {
            producer.send_offsets_to_transaction(&offsets, &member, PATIENCE)
        })?;
        self.flush()
    }

    /// A commit that timed out may have happened, so it is repeated and never aborted.
    fn finish(&self) -> KafkaResult<()> {
        match self.producer.commit_transaction(PATIENCE) {
            Err(KafkaError::Transaction(error)) if error.is_retriable() => {
                self.producer.commit_transaction(PATIENCE)
            }
            outcome => outcome,
        }
    }

    /// rdkafka's own flush polls in steps of 100 ms. librdkafka's wakes when the last record is
    /// acknowledged, given that only failures are reported.
    #[allow(unsafe_code)]
    fn flush(&self) -> KafkaResult<()> {
        let started = Instant::now();
        loop {
            // SAFETY: the handle is valid while `self.producer` lives, and the call is thread-safe.
            let outcome = unsafe {
                rdkafka::bindings::rd_kafka_flush(self.producer.client().native_ptr(), 100)
            };
            // Failure reports, errors and logs wait in a queue until they are polled.
            while self.producer.in_flight_count() > 0 && self.drain() {}
            match RDKafkaErrorCode::from(outcome) {
                RDKafkaErrorCode::NoError => return Ok(()),
                cause if started.elapsed() > PATIENCE => return Err(KafkaError::Flush(cause)),
                _ => {}
            }
        }
    }

    /// Serves one queued event, and says whether there was one.
    fn drain(&self) -> bool {
        let before = self.producer.in_flight_count();
        self.producer.poll(Duration::ZERO);
        self.producer.in_flight_count() < before
    }
}

/// Waits no longer than `limit` for `call`, which then goes on alone.
fn within(
    limit: Duration,
    call: impl FnOnce() -> KafkaResult<()> + Send + 'static,
) -> KafkaResult<()> {
    let (answer, answered) = mpsc::channel();
    std::thread::spawn(move || answer.send(call()));
    answered.recv_timeout(limit).unwrap_or(Err(UNANSWERED))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_never_returns_is_given_up() {
        let (_held, never) = mpsc::channel::<()>();
        let hanging = move || never.recv().map_err(|_| KafkaError::Canceled);
        assert_eq!(within(Duration::from_millis(10), hanging), Err(UNANSWERED));
    }

    #[test]
    fn a_call_that_returns_keeps_its_outcome() {
        let long = Duration::from_secs(600);
        assert_eq!(within(long, || Ok(())), Ok(()));
        assert_eq!(within(long, || Err(KafkaError::Canceled)), Err(KafkaError::Canceled));
    }
}
