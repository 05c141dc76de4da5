//! Turns journal entries and outputs into the Kafka records of one transaction.
//!
//! A journal record holds a list of entries for one shard. It is open while entries are still being
//! added to it.

use std::collections::BTreeMap;

use super::context::Context;
use crate::domain::journal::Entry;
use crate::domain::machine::{Position, encode, to_json};
use crate::domain::windows::Partial;
use crate::events::{
    Control, DeadLetter, Ending, Invalid, Millis, Outcome, Rejected, Retry, ServiceName, Topic,
    mask,
};
use crate::kafka::{RECORD_BYTES, Record};
use crate::runtime::batch::Output;

/// A journal record is closed once its entries pass this size.
const JOURNAL_RECORD_BYTES: usize = 256 * 1024;

/// Secrets are masked in this many bytes at the start of a rejected record. The excerpt that is
/// published is taken from those bytes.
const MASKED_BYTES: usize = 4 * crate::events::limits::REJECTED_VALUE_BYTES;

type Entries = Vec<Box<serde_json::value::RawValue>>;

pub struct Outbox<'a> {
    context: &'a Context,
    records: Vec<Record>,
    bytes: usize,
    /// For each shard, the entries of its open journal record and their size.
    entries: BTreeMap<(Topic, i32), (Entries, usize)>,
    /// The increments that wait for the commit, by counter, label name and label value.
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

    fn count(&mut self, counter: &'static str, label: &'static str, value: &str) {
        *self.counts.entry((counter, label, value.to_owned())).or_default() += 1;
    }

    /// Adds an entry to the shard's open journal record.
    pub fn journal(&mut self, journal: Topic, shard: i32, entry: &Entry) {
        let entry = serde_json::value::to_raw_value(entry)
            .expect("an entry has text keys and cannot fail to serialize");
        let (entries, bytes) = self.entries.entry((journal, shard)).or_default();
        *bytes += entry.get().len();
        entries.push(entry);
        if *bytes > JOURNAL_RECORD_BYTES {
            self.close_journal_record((journal, shard));
        }
    }

    fn close_journal_record(&mut self, (topic, shard): (Topic, i32)) {
        if let Some((entries, _)) = self.entries.remove(&(topic, shard)) {
            self.push(Record {
                topic,
                service: None,
                partition: Some(shard),
                key: None,
                value: Some(encode(&entries)),
            });
        }
    }

    /// Builds the record for the `rejected` topic, and counts `events` events as rejected.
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
        // Secrets are masked before the excerpt is cut. The cut could otherwise separate the
        // password in a URL from the `@` by which it is recognized.
        let value = mask::text(&String::from_utf8_lossy(&value[..value.len().min(MASKED_BYTES)]));
        let (topic, error, value) = (
            self.context.topic(topic),
            mask::text(&error.to_string()),
            Rejected::excerpt(value.as_bytes()),
        );
        Rejected { topic, partition, offset, count: None, offsets: Vec::new(), error, value, at }
    }

    /// Adds a record for the `rejected` topic, with a masked excerpt of the input `value`.
    pub fn reject(&mut self, from: Position, at: Millis, error: &Invalid, value: &[u8]) {
        // A letter may also have been sent to the wrong topic. Its `headers` key gives it away.
        let has_headers = value.windows(9).take(MASKED_BYTES).any(|part| part == b"\"headers\"");
        let is_letter = from.0 == Topic::DeadLetters || has_headers;
        let shown = if is_letter { self.before_credentials(value) } else { value };
        let mark = if shown.len() < value.len() { "…" } else { "" };
        let shown = [&shown[..shown.len().min(MASKED_BYTES)], mark.as_bytes()].concat();
        let rejected = self.rejection(from, at, error, &shown, 1);
        self.publish_event(Topic::Rejected, None, Some(to_json(&rejected)));
    }

    /// Returns the start of a letter, up to the first place where a credential may follow.
    /// Credentials cannot be stripped from a letter that does not parse.
    fn before_credentials<'v>(&self, value: &'v [u8]) -> &'v [u8] {
        // Only the configuration says which further headers are secret.
        let Some(settings) = self.context.settings() else { return &[] };
        let start = value[..value.len().min(crate::events::limits::REJECTED_VALUE_BYTES)]
            .to_ascii_lowercase();
        let names = DeadLetter::CREDENTIAL_HEADERS
            .into_iter()
            .chain(settings.letters.strip_headers.iter().map(String::as_str))
            .chain(["\"headers\""])
            // A URL may hold a password if an `@` follows. JSON may escape the URL's slashes.
            .chain(["://", ":\\/"].into_iter().filter(|_| value.contains(&b'@')));
        let find = |name: &str| {
            start
                .windows(name.len().max(1))
                .position(|part| part.eq_ignore_ascii_case(name.as_bytes()))
                .map(|at| at + name.len())
        };
        &value[..names.filter_map(find).min().unwrap_or(value.len())]
    }

    fn publish_outcome(&mut self, outcome: &Outcome) {
        self.count("weir_outcomes_total", "outcome", outcome.outcome.as_str());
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

    fn publish_retry(&mut self, service: ServiceName, key: String, value: Option<Vec<u8>>) {
        self.push(Record {
            topic: Topic::Control,
            service: Some(service),
            partition: Some(0),
            key: Some(key),
            value,
        });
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
        self.publish_event(
            Topic::Rejected,
            None,
            Some(to_json(&Rejected { count: Some(aggregate.count), offsets, ..rejected })),
        );
    }

    /// Writes a public event, in its topic's format.
    fn publish_event(&mut self, topic: Topic, key: Option<String>, json: Option<Vec<u8>>) {
        let value = json.map(|json| self.context.registry.encode(topic, json));
        self.push(Record {
            topic,
            service: None,
            partition: (topic == Topic::Control).then_some(Control::PARTITION),
            key,
            value,
        });
    }

    /// Adds the record that publishes `output`.
    pub fn publish(&mut self, output: Output) {
        let (topic, key, value) = match output {
            Output::Rejected { from, at, error, value } => {
                return self.reject(from, at, &error, value.as_bytes());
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
            Output::PayloadTombstone { shard, key } => {
                return self.push(Record {
                    topic: Topic::Payloads,
                    service: None,
                    partition: Some(shard),
                    key: Some(key),
                    value: None,
                });
            }
            Output::Outcome(outcome) => return self.publish_outcome(&outcome),
            Output::Alarm(alarm) => (Topic::Alarms, None, Some(to_json(&alarm))),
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
                    decision.service.as_deref().map(str::to_owned),
                    Some(to_json(&decision)),
                )
            }
        };
        self.publish_event(topic, key, value);
    }

    /// Takes all the transaction's records.
    pub fn drain(&mut self) -> Vec<Record> {
        while let Some(&shard) = self.entries.keys().next() {
            self.close_journal_record(shard);
        }
        self.bytes = 0;
        std::mem::take(&mut self.records)
    }

    /// Updates the counters. Call it once the drained records are committed.
    pub fn committed(&mut self) {
        for ((counter, label, value), count) in std::mem::take(&mut self.counts) {
            metrics::counter!(counter, label => value).increment(count);
        }
    }
}
