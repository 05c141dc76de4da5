//! Collects the Kafka records of one transaction: published events, and entries for a journal.
//!
//! A *journal* is an internal topic of inputs, and a *shard* is one of its partitions. A journal
//! record holds a list of entries for one shard. It is *open* while entries are still being added
//! to it.

use std::collections::BTreeMap;

use super::context::Context;
use super::excerpt::{rejection, shown_part};
use super::rejections::{BadInput, Rejections};
use crate::domain::alarms::BundleRecord;
use crate::domain::journal::Entry;
use crate::domain::machine::{EncodedList, Position, to_json};
use crate::domain::windows::Partial;
use crate::events::{
    Control, Ending, Invalid, Millis, Outcome, Rejected, Retry, ServiceName, Topic,
};
use crate::kafka::{RECORD_BYTES, Record};
use crate::runtime::batch::Output;

/// A journal record is closed once its entries pass this size.
const JOURNAL_RECORD_BYTES: usize = 256 * 1024;

pub struct Outbox<'a> {
    context: &'a Context,
    records: Vec<Record>,
    bytes: usize,
    /// For each shard, its open journal record.
    entries: BTreeMap<(Topic, i32), EncodedList>,
    /// The increments of Prometheus counters that wait for the commit, by counter, label name and
    /// label value.
    counts: BTreeMap<(&'static str, &'static str, String), u64>,
    rejections: Rejections,
}

impl<'a> Outbox<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            records: Vec::new(),
            bytes: 0,
            entries: BTreeMap::new(),
            counts: BTreeMap::new(),
            rejections: Rejections::default(),
        }
    }

    /// Returns the size of the values that have been added.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds a record. One that is too large for the broker is logged and left out, because it would
    /// fail every transaction from then on. The limits on events should prevent that.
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

    /// Adds a record of alarms, for the shard that delivers them.
    pub fn push_bundle(&mut self, BundleRecord { shard, key, value }: BundleRecord) {
        self.push(Record {
            topic: Topic::Payloads,
            service: None,
            snapshot: None,
            partition: Some(shard),
            key: Some(key),
            value: Some(value),
        });
    }

    fn count(&mut self, counter: &'static str, label: &'static str, value: &str) {
        *self.counts.entry((counter, label, value.to_owned())).or_default() += 1;
    }

    /// Adds an entry to the shard's open journal record.
    pub fn journal(&mut self, journal: Topic, shard: i32, entry: &Entry) {
        let entries = self.entries.entry((journal, shard)).or_default();
        entries.push(entry);
        if entries.bytes() > JOURNAL_RECORD_BYTES {
            self.close_journal_record((journal, shard));
        }
    }

    fn close_journal_record(&mut self, (topic, shard): (Topic, i32)) {
        if let Some(entries) = self.entries.remove(&(topic, shard)) {
            self.push_journal_record(topic, shard, entries.finish());
        }
    }

    /// Adds a whole journal record. It comes before the shard's open one.
    pub fn push_journal_record(&mut self, journal: Topic, shard: i32, value: Vec<u8>) {
        self.push(Record {
            topic: journal,
            service: None,
            snapshot: None,
            partition: Some(shard),
            key: None,
            value: Some(value),
        });
    }

    /// Rejects an event, with an excerpt of its `value` that leaves out credentials. `index` is its
    /// place if its record is an array. In a flood, several events share one record on the
    /// `rejected` topic.
    pub fn reject(
        &mut self,
        from: Position,
        index: Option<usize>,
        at: Millis,
        error: &Invalid,
        value: &[u8],
    ) {
        let context = self.context;
        let describe = || rejection(context, from, at, error, &shown_part(context, from.0, value));
        let bad = BadInput { from, index, at, error, aggregated: None };
        if let Some(rejected) = self.rejections.add(bad, describe) {
            self.publish_rejected(from.0, &rejected);
        }
    }

    /// Returns false if the record at `from` has had so many bad events that the causes of further
    /// ones are ignored.
    pub fn needs_cause(&self, from: Position) -> bool {
        self.rejections.needs_cause(from)
    }

    /// Returns whether the partition of `from` had a flood of bad events around the append time `at`.
    pub fn is_flooded(&self, from: Position, at: Millis) -> bool {
        self.rejections.is_flooded(from, at)
    }

    fn publish_rejected(&mut self, input: Topic, rejected: &Rejected) {
        *self.counts.entry(("weir_rejected_total", "topic", input.to_string())).or_default() +=
            rejected.count.unwrap_or(1);
        self.publish_event(Topic::Rejected, None, Some(to_json(rejected)));
    }

    fn publish_outcome(&mut self, outcome: &Outcome) {
        self.count("weir_outcomes_total", "outcome", outcome.outcome.as_str());
        // `Dispatched` is the outcome of an alarm that its receivers have accepted.
        if let Some(started) =
            outcome.processing_at.filter(|_| outcome.outcome == Ending::Dispatched)
        {
            for (stage, from, to) in [
                ("waiting", outcome.received_at, started),
                ("delivery", started, outcome.at),
                ("total", outcome.received_at, outcome.at),
            ] {
                metrics::histogram!("weir_alarm_stage_duration_seconds", "stage" => stage)
                    .record((to - from).max(0) as f64 / 1_000.0);
            }
        }
        let key = outcome
            .alarm_id
            .clone()
            .or(outcome.service.as_ref().map(|service| format!("{service}/{}", outcome.id)));
        self.publish_event(Topic::Outcomes, key, Some(to_json(outcome)));
    }

    /// Writes a command to retry a dead letter, or its tombstone, to the service's own control
    /// topic.
    fn publish_retry(&mut self, service: ServiceName, key: String, value: Option<Vec<u8>>) {
        self.push(Record {
            topic: Topic::Control,
            service: Some(service),
            snapshot: None,
            partition: Some(0),
            key: Some(key),
            value,
        });
    }

    /// Rejects the business events of a *partial*: their aggregate for one window, from one
    /// transaction.
    fn reject_partial(
        &mut self,
        Partial { window, aggregate, offsets, .. }: Partial,
        at: Millis,
        error: &Invalid,
    ) {
        let (partition, offset) =
            offsets.first().map_or((-1, -1), |range| (range.partition, range.first));
        let (context, from) = (self.context, Position(Topic::Metrics, partition, offset));
        let aggregated = Some((aggregate.count, &offsets[..]));
        let bad = BadInput { from, index: None, at, error, aggregated };
        let describe = || rejection(context, from, at, error, &to_json(&window));
        if let Some(rejected) = self.rejections.add(bad, describe) {
            let rejected = Rejected { count: Some(aggregate.count), offsets, ..rejected };
            self.publish_rejected(Topic::Metrics, &rejected);
        }
    }

    /// Writes a public event, in its topic's format.
    fn publish_event(&mut self, topic: Topic, key: Option<String>, json: Option<Vec<u8>>) {
        let value = json.map(|json| self.context.registry.encode(topic, json));
        self.push(Record {
            topic,
            service: None,
            snapshot: None,
            partition: (topic == Topic::Control).then_some(Control::PARTITION),
            key,
            value,
        });
    }

    /// Adds the record that publishes `output`.
    pub fn publish(&mut self, output: Output) {
        let (topic, key, value) = match output {
            Output::Rejected { from, at, error, value } => {
                return self.reject(from, None, at, &error, value.as_bytes());
            }
            Output::Control { service, control } => {
                (Topic::Control, Some(service.to_string()), control.as_ref().map(to_json))
            }
            Output::RejectedPartial { partial, at, error } => {
                return self.reject_partial(*partial, at, &error);
            }
            Output::Retry(retry) => {
                let key = Retry::key(&retry.service, &retry.id);
                return self.publish_retry(retry.service.clone(), key, Some(to_json(&retry)));
            }
            Output::RetryTombstone { service, key } => {
                return self.publish_retry(service, key, None);
            }
            // The `payloads` topic stores the content of dead letters and alarms.
            Output::PayloadTombstone { shard, key } => {
                return self.push(Record {
                    topic: Topic::Payloads,
                    service: None,
                    snapshot: None,
                    partition: Some(shard),
                    key: Some(key),
                    value: None,
                });
            }
            Output::Outcome(outcome) => return self.publish_outcome(&outcome),
            Output::Notification(own) => {
                let settings = self.context.settings().unwrap_or_default();
                let shards = self.context.shards.get().expect("no task starts without the topics");
                let bundle = BundleRecord::of_notification(*own, &settings.alarms, shards.delivery);
                return self.push_bundle(bundle);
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
                self.count("weir_decisions_total", "command", decision.command.as_str());
                (
                    Topic::Decisions,
                    decision.service.as_deref().or(decision.group.as_deref()).map(str::to_owned),
                    Some(to_json(&decision)),
                )
            }
        };
        self.publish_event(topic, key, value);
    }

    /// Takes all the transaction's records.
    pub fn drain(&mut self) -> Vec<Record> {
        for (input, rejected) in self.rejections.take_combined() {
            self.publish_rejected(input, &rejected);
        }
        while let Some(&shard) = self.entries.keys().next() {
            self.close_journal_record(shard);
        }
        self.bytes = 0;
        std::mem::take(&mut self.records)
    }

    /// Updates the counters, and reports floods of rejections. Call it once the drained records are
    /// committed.
    pub fn committed(&mut self) {
        for ((counter, label, value), count) in std::mem::take(&mut self.counts) {
            metrics::counter!(counter, label => value).increment(count);
        }
        let (kafka, now) = (&self.context.kafka, self.context.clock.now());
        for report in self.rejections.take_reports(&kafka.prefix, now) {
            kafka.report_limit(report, now);
        }
    }
}
