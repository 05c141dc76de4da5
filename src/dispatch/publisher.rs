//! Writes dead letters, alarms and retry commands to topics that are not Weir's own. A *retry
//! command* tells a service to retry a letter, by default on the service's own *control topic*.
//!
//! These writes have their own producers, so a full or missing topic cannot hold up Weir's records.

use std::time::Duration;

use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;

use crate::domain::delivery::CallResult;
use crate::events::{KafkaRecord, Topic};
use crate::kafka::{Cluster, RecreatingProducer};

/// The time allowed for a retry command. It is longer than the producer keeps trying.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(6);

pub struct Publisher {
    prefix: String,
    standard: RecreatingProducer,
    /// These two compress a record that is too large for its topic. They connect only if used.
    gzip: RecreatingProducer,
    zstd: RecreatingProducer,
}

impl Publisher {
    pub fn new(cluster: &Cluster, prefix: &str) -> Self {
        let defaults = [
            ("message.timeout.ms", "5000"),
            ("message.max.bytes", "8388608"),
            ("allow.auto.create.topics", "false"),
            ("topic.metadata.propagation.max.ms", "1000"),
        ];
        let standard = cluster.producer("weir-dispatcher", &defaults);
        let [gzip, zstd] = ["gzip", "zstd"].map(|codec| {
            let mut config = standard.clone();
            config.set("compression.type", codec);
            // The broker's size limit applies to a batch, so each record gets a batch of its own.
            config.set("batch.num.messages", "1");
            RecreatingProducer::new(config)
        });
        Self { prefix: prefix.to_owned(), standard: RecreatingProducer::new(standard), gzip, zstd }
    }

    /// Fails if librdkafka refuses the settings of a producer. They are otherwise built on first use.
    pub fn check(&self) -> KafkaResult<()> {
        [&self.standard, &self.gzip, &self.zstd].iter().try_for_each(|it| it.current().map(drop))
    }

    /// Writes a record with all its headers.
    pub async fn send(&self, record: KafkaRecord, timeout: Duration) -> CallResult {
        let headers = record.headers.len();
        self.send_large(record, headers, timeout).await
    }

    /// Writes a record. If it fits its topic no other way, it keeps only its first `own_headers`
    /// headers, which are those that it had before Weir added any.
    pub async fn send_large(
        &self,
        record: KafkaRecord,
        own_headers: usize,
        timeout: Duration,
    ) -> CallResult {
        match record.topic.as_deref() {
            Some(topic) if Topic::is_own(topic, &self.prefix) => refuse_own_topic(topic),
            _ => self.write(&record, own_headers, timeout).await,
        }
    }

    /// Writes a retry command to a retry policy's `control_topic`. An operator has chosen that
    /// name, and no letter can, so it may also be named like a service's control topic.
    pub async fn send_command(&self, record: KafkaRecord) -> CallResult {
        let (topic, prefix) = (record.topic.as_deref().unwrap_or_default(), &self.prefix);
        if Topic::is_own(topic, prefix) && !topic.starts_with(&Topic::service_control(prefix, "")) {
            return refuse_own_topic(topic);
        }
        self.standard.leave_uncompressed(topic);
        self.write(&record, record.headers.len(), COMMAND_TIMEOUT).await
    }

    async fn write(
        &self,
        record: &KafkaRecord,
        own_headers: usize,
        timeout: Duration,
    ) -> CallResult {
        let topic = record.topic.as_deref().unwrap_or_default();
        let written = tokio::time::timeout(timeout, self.shrink_to_fit(record, own_headers)).await;
        let Ok(outcome) = written else {
            return CallResult::failure(format!(
                "Kafka did not confirm the record for {topic} in time"
            ));
        };
        let Err(error) = outcome else { return CallResult::success() };
        let cause = format!("cannot write to {topic}: {error}");
        // A `refusal` is not retried. After a `failure` the record may have been written all the
        // same, and after `unsent` it has not.
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::MessageSizeTooLarge) => {
                CallResult::refusal(format!("{cause}; raise the topic's max.message.bytes"))
            }
            Some(RDKafkaErrorCode::MessageTimedOut) => CallResult::failure(cause),
            _ => CallResult::unsent(cause),
        }
    }

    /// Tries ever smaller forms of the record until its topic takes one.
    ///
    /// A letter's record once fitted its topic, but perhaps only compressed, or with no byte to
    /// spare for Weir's headers. Every client reads gzip, so zstd is the last resort.
    async fn shrink_to_fit(&self, record: &KafkaRecord, own_headers: usize) -> KafkaResult<()> {
        let all_headers = record.headers.len();
        let mut forms = vec![(&self.standard, all_headers), (&self.gzip, all_headers)];
        forms.extend((own_headers != all_headers).then_some((&self.gzip, own_headers)));
        forms.push((&self.zstd, own_headers));
        let (mut form, mut partition) = (0, record.partition);
        loop {
            let (producer, headers) = forms[form];
            let outcome = produce(producer, record, partition, headers).await;
            match outcome.as_ref().err().and_then(|error| error.rdkafka_error_code()) {
                // The topic has been recreated with fewer partitions.
                Some(RDKafkaErrorCode::UnknownPartition) if partition.is_some() => partition = None,
                Some(RDKafkaErrorCode::MessageSizeTooLarge) if form + 1 < forms.len() => form += 1,
                _ => return outcome,
            }
        }
    }
}

/// Writes the record with only its first `header_count` headers.
async fn produce(
    producer: &RecreatingProducer,
    record: &KafkaRecord,
    partition: Option<i32>,
    header_count: usize,
) -> KafkaResult<()> {
    let headers = record.headers.iter().take(header_count).fold(OwnedHeaders::new(), |all, it| {
        all.insert(Header { key: &it.key, value: it.value.as_ref() })
    });
    let record = FutureRecord {
        partition,
        key: record.key.as_ref(),
        payload: record.value.as_ref(),
        headers: Some(headers),
        ..FutureRecord::to(record.topic.as_deref().unwrap_or_default())
    };
    producer.send(record).await.map(drop)
}

fn refuse_own_topic(topic: &str) -> CallResult {
    CallResult::refusal(format!("{topic} is one of Weir's own topics"))
}
