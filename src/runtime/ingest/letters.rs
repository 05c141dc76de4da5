//! The lane of the dead letters. Each is written once, whole, to its shard's payloads.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::run::{Ingest, Payload};
use crate::domain::dead_letters::{Arrival, Pointer};
use crate::domain::delivery::{letter_shard, letter_shards};
use crate::domain::journal::{Entry, Event, Position, encode};
use crate::events::{DeadLetter, Invalid, Millis, Topic, limits, parse_event_within};
use crate::kafka::{Record, admin};
use crate::runtime::outbox::Outbox;
use crate::runtime::task::Task;

/// How often the shards are told how far the input is read. Only forgetting ids waits for that.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct LetterIngest<'a> {
    task: &'a Task,
    shards: i32,
    taken: u32,
    reported_at: Instant,
    /// Of each topic that a pointer has led to.
    retentions: std::collections::BTreeMap<String, Option<Millis>>,
}

impl<'a> LetterIngest<'a> {
    pub fn new(task: &'a Task, shards: i32) -> Result<Self> {
        task.settings()?;
        // A new owner must not repeat the numbers of the last.
        let taken = (task.context.clock.now() as u32).wrapping_mul(4_099);
        Ok(Self {
            task,
            shards,
            taken,
            reported_at: Instant::now(),
            retentions: Default::default(),
        })
    }

    /// `from` is `None` for an adopted letter. `source` is the topic, partition, offset and
    /// timestamp of its record.
    pub fn admit(
        &mut self,
        letter: DeadLetter,
        from: Option<Position>,
        source: (&str, i32, i64, Millis),
        at: Millis,
        outbox: &mut Outbox,
    ) {
        let settings = self.task.context.settings().unwrap_or_default();
        self.taken = self.taken.wrapping_add(1);
        let (shard, stamp) = (letter_shard(&letter.service, self.shards), (at, self.taken));
        let arrival = Arrival::new(letter, from, stamp, &settings.letters, || {
            let (topic, partition, offset, written) = source;
            Pointer {
                topic: topic.to_owned(),
                partition,
                offset,
                removed_at: self.retention(topic).map(|ms| written.saturating_add(ms)),
            }
        });
        let (key, value) = (Some(arrival.head.payload_key()), Some(encode(&arrival)));
        outbox.push(Record {
            topic: Topic::Payloads,
            service: None,
            partition: Some(shard),
            key,
            value,
        });
    }

    fn retention(&mut self, topic: &str) -> Option<Millis> {
        let task = self.task;
        *self.retentions.entry(topic.to_owned()).or_insert_with(|| {
            let is_cancelled = || !task.is_assigned();
            let admin = admin::Admin::for_groups(
                &task.context.kafka.cluster,
                "weir-retention",
                &is_cancelled,
            );
            admin.with_long_timeout().retentions(&[topic]).pop()?.ok()?.ms
        })
    }
}

impl Ingest for LetterIngest<'_> {
    const INPUTS: &'static [Topic] = &[Topic::DeadLetters];
    const READER: &'static [(&'static str, &'static str)] = &[];
    const RECORD_BYTES: usize = limits::LETTER_RECORD_BYTES;
    const BATCH: Duration = Duration::from_millis(50);

    fn take(
        &mut self,
        from: Position,
        at: Millis,
        payload: Payload,
        outbox: &mut Outbox,
    ) -> Result<(), Invalid> {
        // The sender has committed past it, so a letter over the clients' limit is taken too.
        let letter = match payload {
            Payload::Json(text) => parse_event_within(text, Self::RECORD_BYTES)?,
            Payload::Avro(datum) => parse_event_within(&datum.letter()?, Self::RECORD_BYTES)?,
        };
        self.admit(
            letter,
            Some(from),
            (&self.task.context.topic(from.0), from.1, from.2, at),
            at,
            outbox,
        );
        Ok(())
    }

    fn close(&mut self, _: &mut Outbox) -> Result<()> {
        // It may be changed, and is seldom needed.
        self.retentions.clear();
        Ok(())
    }

    fn report(&mut self, through: Millis) -> Result<()> {
        if self.reported_at.elapsed() < REPORT_INTERVAL {
            return Ok(());
        }
        let context = &self.task.context;
        let partitions: Vec<_> = letter_shards(self.shards)
            .map(|shard| (context.topic(Topic::Payloads), shard))
            .collect();
        // The next report makes up for one that fails. The client must first learn any new leader.
        let ends = context.kafka.admin.offsets_at(&partitions, None).inspect_err(|_| {
            context.kafka.admin.partitions(&context.topic(Topic::Payloads)).ok();
        });
        for ((_, shard), payloads_end) in partitions.iter().zip(ends.unwrap_or_default()) {
            let entry = Entry::observed(through, Event::LetterWatermark { payloads_end });
            context.kafka.send_to_shard(Topic::DeliveryJournal, *shard, entry);
        }
        self.reported_at = Instant::now();
        Ok(())
    }
}
