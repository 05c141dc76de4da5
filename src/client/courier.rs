//! Takes dead letters and the results of attempts to Kafka, and says when it has them.

use std::sync::Mutex;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};
use serde::Serialize;

use super::lock;
use crate::events::{
    DeadLetter, Invalid, LetterId, ServiceName, Topic, Verdict, limits, parse_event,
};
use crate::kafka::{Cluster, Logged};

/// Why a letter is still the service's own to deal with.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// Weir would reject it, as it would a letter past [`limits::LETTER_BYTES`]. Nothing was sent.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// Kafka has not confirmed it. It may have arrived, and to send it again is safe.
    #[error("Kafka has not confirmed the record for {topic}: {cause}")]
    #[non_exhaustive]
    Unconfirmed {
        /// Where it was to go.
        topic: String,
        /// What librdkafka said.
        cause: String,
    },
}

/// A record on its way. It needs no polling to get there.
pub(super) type Delivery = BoxFuture<'static, Result<(), SendError>>;

pub(super) struct Courier {
    pub service: ServiceName,
    /// Headers of a call that hold credentials, beside the usual ones.
    secret_headers: Vec<String>,
    prefix: String,
    config: ClientConfig,
    /// Made when first needed, and again if it has failed for good. It is not the heartbeats'
    /// producer, so that a large letter cannot delay a beat.
    producer: Mutex<Option<FutureProducer<Logged>>>,
}

impl Courier {
    pub fn new(
        service: ServiceName,
        client_id: &str,
        cluster: &Cluster,
        prefix: &str,
        secret_headers: Vec<String>,
    ) -> Self {
        let largest = (limits::LETTER_BYTES + 4_096).to_string();
        let defaults = [
            ("message.timeout.ms", "10000"),
            ("queue.buffering.max.kbytes", "32768"),
            ("message.max.bytes", &*largest),
            // It wins back most of what base64 adds.
            ("compression.type", "zstd"),
        ];
        let mut config = cluster.producer(client_id, &defaults);
        // A consumer commits past a record only on the report that Kafka has its letter.
        config.set("delivery.report.only.error", "false");
        Self { service, secret_headers, prefix: prefix.into(), config, producer: Mutex::default() }
    }

    /// Checks a letter as Weir will, so that what Kafka confirms is not rejected afterwards. Then
    /// it strips the credentials and sends the letter.
    pub fn send_letter(&self, draft: &DeadLetter) -> Result<(Verdict, Delivery), Invalid> {
        let json = |letter: &DeadLetter| serde_json::to_string(letter).expect("keys are text");
        let mut letter: DeadLetter = parse_event(&json(draft))?;
        letter.strip_credentials(&self.secret_headers);
        // A record has no caller who could have been told of the failure.
        letter.returned.take_if(|_| letter.record.is_some());
        let verdict = letter.verdict();
        if verdict == Verdict::Return {
            letter.returned = Some(true);
            limits::at_most("bytes in one event", json(&letter).len(), limits::LETTER_BYTES)?;
        }
        Ok((verdict, self.send(Topic::DeadLetters, &letter.id, &letter)))
    }

    pub fn send(&self, topic: Topic, id: &LetterId, event: &impl Serialize) -> Delivery {
        // A service's letters share a partition, so that Weir reads them in their order.
        let key = if topic == Topic::DeadLetters {
            self.service.to_string()
        } else {
            format!("{}/{id}", self.service)
        };
        let topic = topic.name(&self.prefix);
        let value = serde_json::to_vec(event).expect("events have only text keys");
        let queued = self.enqueue(FutureRecord::to(&topic).key(&key).payload(&value));
        let delivered = async {
            let report = queued?.await.map_err(|_| KafkaError::Canceled)?;
            report.map(drop).map_err(|(error, _)| error)
        };
        let explain =
            |error: KafkaError| SendError::Unconfirmed { topic, cause: error.to_string() };
        delivered.map(|result: KafkaResult<()>| result.map_err(explain)).boxed()
    }

    fn enqueue(&self, record: FutureRecord<'_, String, Vec<u8>>) -> KafkaResult<DeliveryFuture> {
        let mut kept = lock(&self.producer);
        kept.take_if(|producer| producer.client().fatal_error().is_some());
        let producer = match &*kept {
            Some(producer) => producer,
            None => kept.insert(self.config.create_with_context(Logged)?),
        };
        producer.send_result(record).map_err(|(error, _)| error)
    }
}
