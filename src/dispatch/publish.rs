//! Writing to other people's topics, with a producer that does nothing else.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use crate::domain::delivery::CallResult;
use crate::events::{KafkaRecord, Topic};
use crate::kafka::Logged;
use crate::runtime::Context;

pub struct Publisher {
    context: Arc<Context>,
    /// One for each codec. Each is made when it is first needed, and again if it has failed for good.
    producers: Mutex<BTreeMap<Codec, FutureProducer<Logged>>>,
}

/// A compression that makes a large record fit, or `None` for the producer's usual one.
type Codec = Option<&'static str>;

impl Publisher {
    /// Longer than the producer tries.
    const PATIENCE: Duration = Duration::from_secs(6);

    pub fn new(context: Arc<Context>) -> Self {
        Self { context, producers: Mutex::default() }
    }

    fn producer(&self, codec: Codec) -> KafkaResult<FutureProducer<Logged>> {
        let mut kept = self.producers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(producer) =
            kept.get(&codec).filter(|producer| producer.client().fatal_error().is_none())
        {
            return Ok(producer.clone());
        }
        let defaults = [
            ("message.timeout.ms", "5000"),
            ("message.max.bytes", "8388608"),
            ("allow.auto.create.topics", "false"),
            ("topic.metadata.propagation.max.ms", "1000"),
        ];
        let mut config = self.context.kafka.cluster.producer("weir-dispatcher", &defaults);
        if let Some(codec) = codec {
            // The broker's limit is on a batch, so each record gets a batch of its own.
            config.remove("compression.codec").set("compression.type", codec);
            config.set("batch.num.messages", "1");
        }
        let producer: FutureProducer<Logged> = config.create_with_context(Logged)?;
        kept.insert(codec, producer.clone());
        Ok(producer)
    }

    /// Writes a record with all its headers.
    pub async fn send(&self, record: KafkaRecord, timeout: Duration) -> CallResult {
        let headers = record.headers.len();
        self.send_large(record, headers, timeout).await
    }

    /// Writes a record, and leaves out the headers after its `own_headers` if it fits no other way.
    pub async fn send_large(
        &self,
        record: KafkaRecord,
        own_headers: usize,
        timeout: Duration,
    ) -> CallResult {
        match record.topic.as_deref() {
            Some(topic) if Topic::is_own(topic, &self.context.kafka.prefix) => refuse_own(topic),
            _ => self.write(&record, own_headers, timeout).await,
        }
    }

    /// Writes a retry command to a policy's `control_topic`. An operator has chosen that name, and
    /// no letter can, so it may lie among the names of the services' control topics.
    pub async fn send_command(&self, record: KafkaRecord) -> CallResult {
        let (topic, prefix) =
            (record.topic.as_deref().unwrap_or_default(), &self.context.kafka.prefix);
        if Topic::is_own(topic, prefix) && !topic.starts_with(&Topic::service_control(prefix, "")) {
            return refuse_own(topic);
        }
        self.write(&record, record.headers.len(), Self::PATIENCE).await
    }

    async fn write(
        &self,
        record: &KafkaRecord,
        own_headers: usize,
        timeout: Duration,
    ) -> CallResult {
        use RDKafkaErrorCode::{MessageSizeTooLarge, MessageTimedOut, UnknownPartition};
        let topic = record.topic.as_deref().unwrap_or_default();
        // The record once fitted its topic, but perhaps only compressed, or with no byte to spare.
        // Every client reads gzip, so zstd is for a record that only zstd makes small enough.
        let all = record.headers.len();
        let mut forms = vec![
            (None, all),
            (Some("gzip"), all),
            (Some("gzip"), own_headers),
            (Some("zstd"), own_headers),
        ];
        forms.dedup();
        let sent = tokio::time::timeout(timeout, async {
            let (mut form, mut partition) = (0, record.partition);
            loop {
                let (codec, headers) = forms[form];
                let outcome = self.produce(record, partition, codec, headers).await;
                match outcome.as_ref().err().and_then(|error| error.rdkafka_error_code()) {
                    // The topic has been made anew, with fewer.
                    Some(UnknownPartition) if partition.is_some() => partition = None,
                    Some(MessageSizeTooLarge) if form + 1 < forms.len() => form += 1,
                    _ => return outcome,
                }
            }
        });
        let Ok(outcome) = sent.await else {
            return CallResult::failure(format!(
                "Kafka did not confirm the record for {topic} in time"
            ));
        };
        let Err(error) = outcome else { return CallResult::success() };
        let cause = format!("cannot write to {topic}: {error}");
        match error.rdkafka_error_code() {
            Some(MessageSizeTooLarge) => {
                CallResult::refusal(format!("{cause}; raise the topic's max.message.bytes"))
            }
            Some(MessageTimedOut) => CallResult::failure(cause),
            _ => CallResult::unsent(cause),
        }
    }

    /// Writes the record with the first `headers` of its headers.
    async fn produce(
        &self,
        record: &KafkaRecord,
        partition: Option<i32>,
        codec: Codec,
        headers: usize,
    ) -> KafkaResult<()> {
        let topic = record.topic.as_deref().unwrap_or_default();
        let headers =
            record.headers.iter().take(headers).fold(OwnedHeaders::new(), |all, header| {
                all.insert(rdkafka::message::Header {
                    key: &header.key,
                    value: header.value.as_ref(),
                })
            });
        let (key, payload) = (record.key.as_ref(), record.value.as_ref());
        let record = FutureRecord {
            partition,
            key,
            payload,
            headers: Some(headers),
            ..FutureRecord::to(topic)
        };
        self.producer(codec)?
            .send(record, Duration::ZERO)
            .await
            .map(drop)
            .map_err(|(error, _)| error)
    }
}

fn refuse_own(topic: &str) -> CallResult {
    CallResult::refusal(format!("{topic} is one of Weir's own topics"))
}
