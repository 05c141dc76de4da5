//! Produces dead letters and the results of retries, and reports when Kafka has them.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::FutureRecord;
use serde::Serialize;

use super::failure::Failure;
use crate::events::{
    DeadLetter, Invalid, LetterId, ServiceName, Topic, Verdict, limits, parse_event,
};
use crate::kafka::{Cluster, RecreatingProducer};

/// The reason why a letter was not handed over. The failed work is still the service's
/// responsibility.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// Weir would reject the letter, for example because it exceeds [`limits::LETTER_BYTES`].
    /// Nothing was sent.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// Kafka has not confirmed the letter. It may have arrived, and sending it again is safe.
    #[error("Kafka has not confirmed the record for {topic}: {cause}")]
    #[non_exhaustive]
    Unconfirmed {
        /// The topic that the letter was sent to.
        topic: String,
        /// The error message of librdkafka.
        cause: String,
    },
}

/// The delivery report of a queued record. The record is sent even if this future is not polled.
pub(super) type Delivery = BoxFuture<'static, Result<(), SendError>>;

pub(super) struct LetterProducer {
    pub service: ServiceName,
    /// The request headers to strip, in addition to the standard credential headers.
    secret_headers: Vec<String>,
    prefix: String,
    /// Heartbeats use another producer, so that a large letter cannot delay them.
    producer: RecreatingProducer,
}

impl LetterProducer {
    pub fn new(
        service: ServiceName,
        client_id: &str,
        cluster: &Cluster,
        prefix: &str,
        secret_headers: Vec<String>,
    ) -> Self {
        // The extra bytes leave room for the record's key and Kafka's framing.
        let max_bytes = (limits::LETTER_BYTES + 4_096).to_string();
        let defaults = [
            ("message.timeout.ms", "10000"),
            ("queue.buffering.max.kbytes", "32768"),
            ("message.max.bytes", &*max_bytes),
            // Compression saves most of the bytes that base64 adds.
            ("compression.type", "zstd"),
        ];
        let config = cluster.producer(client_id, &defaults);
        Self {
            service,
            secret_headers,
            prefix: prefix.into(),
            producer: RecreatingProducer::new(config),
        }
    }

    /// Creates a letter for a failure, without its request, record or payload.
    pub fn draft(&self, id: LetterId, failure: Failure) -> DeadLetter {
        let Failure { error, status, sent, exception, retry_after_ms, .. } = failure;
        let blank = DeadLetter::new(self.service.clone(), id);
        DeadLetter { error: Some(error), status, sent, exception, retry_after_ms, ..blank }
    }

    /// Validates a letter, strips its credentials and sends it. The validation is the server's, so
    /// that Weir does not reject a letter that Kafka has confirmed.
    pub fn send_letter(&self, draft: &DeadLetter) -> Result<(Verdict, Delivery), Invalid> {
        let json = |letter: &DeadLetter| serde_json::to_string(letter).expect("keys are text");
        let mut letter: DeadLetter = parse_event(&json(draft))?;
        letter.strip_credentials(&self.secret_headers);
        // `returned` says that the service told its caller of the failure, and a Kafka record has
        // no caller.
        letter.returned.take_if(|_| letter.record.is_some());
        let verdict = letter.verdict();
        if verdict == Verdict::Return {
            letter.returned = Some(true);
            limits::at_most("bytes in one event", json(&letter).len(), limits::LETTER_BYTES)?;
        }
        Ok((verdict, self.send(Topic::DeadLetters, &letter.id, &letter)))
    }

    /// Queues a letter or the result of an attempt, without waiting for Kafka.
    pub fn send(&self, topic: Topic, id: &LetterId, event: &impl Serialize) -> Delivery {
        // A service's letters share a partition, so that Weir reads them in their order.
        let key = if topic == Topic::DeadLetters {
            self.service.to_string()
        } else {
            format!("{}/{id}", self.service)
        };
        let topic = topic.name(&self.prefix);
        let value = serde_json::to_vec(event).expect("events have only text keys");
        let queued = self.producer.enqueue(FutureRecord::to(&topic).key(&key).payload(&value));
        let delivered = async {
            let report = queued?.await.map_err(|_| KafkaError::Canceled)?;
            report.map(drop).map_err(|(error, _)| error)
        };
        let explain =
            |error: KafkaError| SendError::Unconfirmed { topic, cause: error.to_string() };
        delivered.map(|result: KafkaResult<()>| result.map_err(explain)).boxed()
    }
}
