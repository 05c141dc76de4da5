//! A polled record that is not finished yet, and the dead letter that it may become.

use std::time::{Duration, Instant};

use super::failure::Failure;
use super::letter_producer::{Delivery, LetterProducer};
use super::partitions::Partition;
use super::queue::QueueConfig;
use super::record::{Record, RecordData};
use crate::events::{DeadLetter, Header, KafkaRecord, LetterId, Millis};

/// A letter id holds at most this much of the topic's name, which leaves room for the other parts.
const MAX_TOPIC_BYTES_IN_ID: usize = 180;

/// A record that failed, that was polled just as a pause began, or that waits for a throttle.
pub(super) struct PendingRecord {
    copy: KafkaRecord,
    timestamp: Option<Millis>,
    /// How often the handler has failed on the record.
    pub failures: u32,
    /// How many of those failures count towards a dead letter. Those of an outage do not.
    pub tries: u32,
    /// When the consumer next runs the handler on the record, or checks on its dead letter.
    pub due: Instant,
    /// The end of the delay that the last failure asked for. A pause ends a backoff, but not this.
    pub not_before: Option<Instant>,
    /// The record's dead letter, while Kafka has neither confirmed nor refused it.
    pub letter: Option<Delivery>,
}

impl PendingRecord {
    pub fn new(record: &Record<'_>) -> Self {
        let (copy, timestamp) = (record.copy(), record.timestamp());
        Self {
            copy,
            timestamp,
            failures: 0,
            tries: 0,
            due: Instant::now(),
            not_before: None,
            letter: None,
        }
    }

    /// Makes the record due after `wait`, or at `not_before` if that is later.
    pub fn set_due_after(&mut self, wait: Duration) {
        let due = Instant::now() + wait;
        self.due = self.not_before.map_or(due, |earliest| earliest.max(due));
    }

    pub fn record(&self) -> Record<'_> {
        Record(RecordData::Copied(&self.copy, self.timestamp))
    }

    pub fn partition(&self) -> Partition {
        let record = self.record();
        (record.topic().to_owned(), record.partition())
    }

    pub fn is_from(&self, (topic, number): &Partition) -> bool {
        self.copy.partition == Some(*number) && self.copy.topic.as_ref() == Some(topic)
    }

    /// Returns roughly how many bytes of memory the record takes.
    pub fn size(&self) -> usize {
        let record = self.record();
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers: usize = record
            .headers()
            .map(|(name, value)| size_of::<Header>() + name.len() + length(value))
            .sum();
        let content = record.topic().len() + length(record.key()) + length(record.value());
        size_of::<Self>() + content + headers
    }

    /// Sends the record as a dead letter. The delivery fails at once if Weir would reject the
    /// letter, for example for its size.
    pub fn send_dead_letter(
        &self,
        queue_config: &QueueConfig,
        letter_producer: &LetterProducer,
        failure: Failure,
    ) -> Delivery {
        let letter = DeadLetter {
            queue: Some(queue_config.name.clone()),
            target: queue_config.target.clone(),
            record: Some(KafkaRecord {
                group: Some(queue_config.group.to_string()),
                ..self.copy.clone()
            }),
            ..letter_producer.draft(self.id(&queue_config.group), failure)
        };
        match letter_producer.send_letter(&letter) {
            Ok((_, delivery)) => delivery,
            Err(invalid) => Box::pin(std::future::ready(Err(invalid.into()))),
        }
    }

    /// Returns the letter's id, which is the same on every instance and in every version. The
    /// digest tells apart two groups on one topic, and two records at the same offset of a topic
    /// that was recreated.
    fn id(&self, group: &str) -> LetterId {
        let (record, timestamp) = (self.record(), self.timestamp.unwrap_or(-1).to_be_bytes());
        let topic = record.topic();
        let (key, value) = (record.key().unwrap_or_default(), record.value().unwrap_or_default());
        let parts = [group.as_bytes(), topic.as_bytes(), &timestamp, key, value];
        let digest = crate::events::fnv1a(parts.into_iter().flatten());
        let topic = &topic[..topic.floor_char_boundary(MAX_TOPIC_BYTES_IN_ID)];
        let id = format!("{topic}-{}-{}-{digest:08x}", record.partition(), record.offset());
        id.parse().expect("the name of a Kafka topic has no control character")
    }
}
