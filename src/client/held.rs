//! A record that failed, or that a pause overtook, and the dead letter that it may become.

use std::time::Instant;

use super::assignment::Partition;
use super::courier::{Courier, Delivery};
use super::queue::Plan;
use super::record::Source;
use super::{Failure, Record};
use crate::events::{DeadLetter, KafkaRecord, LetterId, Millis};

/// Leaves room for the rest of an id.
const TOPIC_BYTES: usize = 180;

/// Its partition waits for it.
pub(super) struct Held {
    copy: KafkaRecord,
    timestamp: Option<Millis>,
    pub failures: u32,
    pub due: Instant,
    /// Its letter, while Kafka has neither confirmed nor refused that.
    pub letter: Option<Delivery>,
}

impl Held {
    pub fn new(record: &Record<'_>) -> Self {
        let (copy, timestamp) = (record.copy(), record.timestamp());
        Self { copy, timestamp, failures: 0, due: Instant::now(), letter: None }
    }

    pub fn record(&self) -> Record<'_> {
        Record(Source::Copied(&self.copy, self.timestamp))
    }

    pub fn partition(&self) -> Partition {
        let record = self.record();
        (record.topic().to_owned(), record.partition())
    }

    /// The delivery fails at once if Weir would reject the letter, such as for its size.
    pub fn hand_over(&self, plan: &Plan, courier: &Courier, failure: Failure) -> Delivery {
        let letter = DeadLetter {
            queue: Some(plan.name.clone()),
            target: plan.target.clone(),
            record: Some(KafkaRecord { group: Some(plan.group.to_string()), ..self.copy.clone() }),
            ..courier.draft(self.id(&plan.group), failure)
        };
        match courier.send_letter(&letter) {
            Ok((_, delivery)) => delivery,
            Err(invalid) => Box::pin(std::future::ready(Err(invalid.into()))),
        }
    }

    /// The same on every instance and in every version. The digest, FNV-1a, tells apart two groups
    /// on one topic, and the records at one offset of a topic that was made anew.
    fn id(&self, group: &str) -> LetterId {
        let (record, timestamp) = (self.record(), self.timestamp.unwrap_or(-1).to_be_bytes());
        let topic = record.topic();
        let (key, value) = (record.key().unwrap_or_default(), record.value().unwrap_or_default());
        let parts = [group.as_bytes(), topic.as_bytes(), &timestamp, key, value];
        let digest = crate::events::fnv1a(parts.into_iter().flatten());
        let topic = &topic[..topic.floor_char_boundary(TOPIC_BYTES)];
        let id = format!("{topic}-{}-{}-{digest:08x}", record.partition(), record.offset());
        id.parse().expect("the name of a Kafka topic has no control character")
    }
}
