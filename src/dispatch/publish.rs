//! Writing to other people's topics, with a producer that does nothing else.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::message::OwnedHeaders;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use crate::domain::delivery::Answer;
use crate::events::{KafkaRecord, Topic};
use crate::kafka::Logged;
use crate::runtime::Context;

pub struct Publisher {
    context: Arc<Context>,
    /// Made when it is first needed, and again if it has failed for good.
    producer: Mutex<Option<FutureProducer<Logged>>>,
}

impl Publisher {
    /// Longer than the producer tries.
    pub const PATIENCE: Duration = Duration::from_secs(6);

    pub fn new(context: Arc<Context>) -> Self {
        Self { context, producer: Mutex::default() }
    }

    fn producer(&self) -> KafkaResult<FutureProducer<Logged>> {
        let mut kept = self.producer.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(producer) =
            kept.as_ref().filter(|producer| producer.client().fatal_error().is_none())
        {
            return Ok(producer.clone());
        }
        let defaults = [
            ("message.timeout.ms", "5000"),
            ("message.max.bytes", "8388608"),
            ("allow.auto.create.topics", "false"),
            ("topic.metadata.propagation.max.ms", "1000"),
        ];
        let config = self.context.options.cluster.producer("weir-dispatcher", &defaults);
        Ok(kept.insert(config.create_with_context(Logged)?).clone())
    }

    pub async fn send(&self, record: KafkaRecord, timeout: Duration) -> Answer {
        use RDKafkaErrorCode::{MessageSizeTooLarge, MessageTimedOut, UnknownPartition};
        let topic = record.topic.as_deref().unwrap_or_default();
        if Topic::is_own(topic, &self.context.options.prefix) {
            return Answer::refusal(format!("{topic} is one of Weir's own topics"));
        }
        let sent = tokio::time::timeout(timeout, async {
            match self.produce(topic, record.partition, &record).await {
                // The topic has been made anew, with fewer.
                Err(error) if error.rdkafka_error_code() == Some(UnknownPartition) => {
                    self.produce(topic, None, &record).await
                }
                outcome => outcome,
            }
        });
        let Ok(outcome) = sent.await else {
            return Answer::failure(format!(
                "Kafka did not confirm the record for {topic} in time"
            ));
        };
        let Err(error) = outcome else { return Answer::success() };
        let cause = format!("cannot write to {topic}: {error}");
        match error.rdkafka_error_code() {
            Some(MessageSizeTooLarge) => Answer::refusal(cause),
            Some(MessageTimedOut) => Answer::failure(cause),
            _ => Answer::unsent(cause),
        }
    }

    async fn produce(
        &self,
        topic: &str,
        partition: Option<i32>,
        record: &KafkaRecord,
    ) -> KafkaResult<()> {
        let headers = record.headers.iter().fold(OwnedHeaders::new(), |all, header| {
            all.insert(rdkafka::message::Header { key: &header.key, value: header.value.as_ref() })
        });
        let (key, payload) = (record.key.as_ref(), record.value.as_ref());
        let record = FutureRecord {
            partition,
            key,
            payload,
            headers: Some(headers),
            ..FutureRecord::to(topic)
        };
        self.producer()?.send(record, Duration::ZERO).await.map(drop).map_err(|(error, _)| error)
    }
}
