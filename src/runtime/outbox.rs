//! The records of one transaction, from the entries and outputs that go into it.

use std::collections::BTreeMap;

use super::Context;
use crate::domain::journal::{Entry, Position, seal, to_json};
use crate::domain::machine::Output;
use crate::domain::metrics::Partial;
use crate::events::{Control, Invalid, Millis, Rejected, Topic};
use crate::kafka::{RECORD_BYTES, Record};

/// A journal record is closed once its entries pass this size.
const JOURNAL_RECORD_BYTES: usize = 256 * 1024;

pub struct Outbox<'a> {
    context: &'a Context,
    records: Vec<Record>,
    bytes: usize,
    /// For each shard, the entries of its open journal record and their size.
    entries: BTreeMap<i32, (Vec<Box<serde_json::value::RawValue>>, usize)>,
    /// Counters and their one label, to count once the transaction is through.
    counts: BTreeMap<(&'static str, &'static str, String), u64>,
}

impl<'a> Outbox<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            records: Vec::new(),
            bytes: 0,
            entries: BTreeMap::new(),
            counts: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.entries.is_empty()
    }

    /// Of the records so far.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The limits on events keep every record under the size that the broker takes. Should one get
    /// past them, it must not fail each transaction from then on.
    pub fn push(&mut self, record: Record) {
        match record.value.as_ref().map_or(0, Vec::len) {
            bytes @ ..=RECORD_BYTES => {
                self.bytes += bytes;
                self.records.push(record);
            }
            bytes => {
                tracing::error!(topic = %record.topic, key = ?record.key, "a record of {bytes} bytes is too large to write");
                self.count("weir_oversized_records_total", "topic", record.topic.as_str());
            }
        }
    }

    fn count(&mut self, counter: &'static str, label: &'static str, value: &str) {
        *self.counts.entry((counter, label, value.to_owned())).or_default() += 1;
    }

    pub fn journal(&mut self, shard: i32, entry: &Entry) {
        let entry = serde_json::value::to_raw_value(entry)
            .expect("an entry has text keys and cannot fail to serialize");
        let (entries, bytes) = self.entries.entry(shard).or_default();
        *bytes += entry.get().len();
        entries.push(entry);
        if *bytes > JOURNAL_RECORD_BYTES {
            self.close(shard);
        }
    }

    fn close(&mut self, shard: i32) {
        if let Some((entries, _)) = self.entries.remove(&shard) {
            self.push(Record {
                topic: Topic::Journal,
                partition: Some(shard),
                key: None,
                value: Some(seal(&entries)),
            });
        }
    }

    fn rejection(
        &mut self,
        Position(topic, partition, offset): Position,
        at: Millis,
        error: &Invalid,
        value: &[u8],
        events: u64,
    ) -> Rejected {
        *self.counts.entry(("weir_rejected_total", "topic", topic.to_string())).or_default() +=
            events;
        let (topic, error, value) =
            (self.context.topic(topic), error.to_string(), Rejected::excerpt(value));
        Rejected { topic, partition, offset, count: None, offsets: Vec::new(), error, value, at }
    }

    pub fn reject(&mut self, from: Position, at: Millis, error: &Invalid, value: &[u8]) {
        let rejected = self.rejection(from, at, error, value, 1);
        self.send(Topic::Rejected, None, Some(to_json(&rejected)));
    }

    fn reject_partial(
        &mut self,
        Partial { window, aggregate, offsets, .. }: Partial,
        at: Millis,
        error: &Invalid,
    ) {
        let (partition, offset) =
            offsets.first().map_or((-1, -1), |range| (range.partition, range.first));
        let rejected = self.rejection(
            Position(Topic::Metrics, partition, offset),
            at,
            error,
            &to_json(&window),
            aggregate.count,
        );
        self.send(
            Topic::Rejected,
            None,
            Some(to_json(&Rejected { count: Some(aggregate.count), offsets, ..rejected })),
        );
    }

    /// Writes a public event, in its topic's format.
    fn send(&mut self, topic: Topic, key: Option<String>, json: Option<Vec<u8>>) {
        let value = json.map(|json| self.context.registry.encode(topic, json));
        self.push(Record {
            topic,
            partition: (topic == Topic::Control).then_some(Control::PARTITION),
            key,
            value,
        });
    }

    pub fn publish(&mut self, output: Output) {
        let (topic, key, value) = match output {
            Output::Rejected { from, at, error, value } => {
                return self.reject(from, at, &error, value.as_bytes());
            }
            Output::Control(service, control) => {
                (Topic::Control, Some(service.to_string()), control.as_ref().map(to_json))
            }
            Output::RejectedPartial { partial, at, error } => {
                return self.reject_partial(*partial, at, &error);
            }
            Output::Window(window) => {
                (Topic::MetricWindows, Some(window.event_type.to_string()), Some(to_json(&window)))
            }
            Output::Lag(group) => {
                (Topic::Lag, Some(group.group.to_string()), Some(to_json(&group)))
            }
            Output::Health(health) => {
                let key = health.service.as_deref().or(health.dependency.as_deref());
                (Topic::Health, key.map(str::to_owned), Some(to_json(&health)))
            }
            Output::Decision(decision) => {
                self.count("weir_decisions_total", "command", &decision.command);
                (
                    Topic::Decisions,
                    decision.service.as_deref().map(str::to_owned),
                    Some(to_json(&decision)),
                )
            }
        };
        self.send(topic, key, value);
    }

    pub fn drain(&mut self) -> Vec<Record> {
        while let Some(&shard) = self.entries.keys().next() {
            self.close(shard);
        }
        self.bytes = 0;
        std::mem::take(&mut self.records)
    }

    pub fn committed(&mut self) {
        for ((counter, label, value), count) in std::mem::take(&mut self.counts) {
            metrics::counter!(counter, label => value).increment(count);
        }
    }
}
