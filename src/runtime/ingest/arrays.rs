//! Reads the arrays of events that a task's main reader has left for later.
//!
//! An array can hold thousands of events, and each must be parsed to know whether it is bad. So in
//! a partition with a flood of bad events, the main reader *defers* the arrays: it only notes the
//! offsets among which they lie, and goes on with the other records. This second reader then goes
//! over those offsets again, and returns the arrays in their order.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::OwnedMessage;

use super::partition::InputPartition;
use crate::codec::is_avro;
use crate::events::behind_schema_id;
use crate::kafka::{Reader, append_time};

/// A smaller array takes about as long to read twice as to handle.
const MIN_BYTES: usize = 1_024;
/// How soon the task looks again when the second reader had no record at hand.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// While the main reader has a backlog, the second reader gets a turn only this often.
const TURN_INTERVAL: Duration = Duration::from_millis(50);

/// Returns whether a record is an array that may be deferred. One without an append time may not,
/// because only that time shows later that it is older than the records which overtook it.
pub fn is_deferrable(record: &impl Message) -> bool {
    let value = record.payload().unwrap_or_default();
    let value = behind_schema_id(value).unwrap_or(value);
    let text = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
    value.len() >= MIN_BYTES
        && text.trim_ascii_start().starts_with(b"[")
        && !is_avro(record)
        && append_time(record).is_some()
}

#[derive(Default)]
pub struct ArrayReader {
    /// It is opened when the first array is deferred.
    reader: Option<Reader>,
    assigned: BTreeSet<(String, i32)>,
    /// An array of which the task had handled only some events when its batch ended.
    unfinished: Option<OwnedMessage>,
    has_more: bool,
    last_turn: Option<Instant>,
}

impl ArrayReader {
    /// Reads exactly those partitions that have deferred arrays. It must be called between the end
    /// of a partition's last array and the deferral of another, or the reader may be past that one.
    pub fn assign(
        &mut self,
        partitions: &[InputPartition],
        open: impl FnOnce() -> Result<Reader>,
    ) -> Result<()> {
        let with_arrays = partitions.iter().filter_map(|input| {
            let next = input.cursor.arrays?.next;
            Some(((input.topic_name.clone(), input.partition), next))
        });
        let wanted = Vec::from_iter(with_arrays);
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None if wanted.is_empty() => return Ok(()),
            none => none.insert(open()?),
        };
        let is_done = |key: &(String, i32)| wanted.iter().all(|(wanted, _)| wanted != key);
        for (topic, partition) in self.assigned.extract_if(.., is_done) {
            reader.remove(&topic, partition)?;
            self.unfinished.take_if(|it| it.topic() == topic && it.partition() == partition);
        }
        for (key, next) in wanted {
            if !self.assigned.contains(&key) {
                reader.add(&key.0, key.1, next)?;
                self.assigned.insert(key);
            }
        }
        Ok(())
    }

    /// Returns whether the second reader has a turn now. `has_backlog` is said of the main reader.
    pub fn take_turn(&mut self, has_backlog: bool) -> bool {
        let is_due = !self.assigned.is_empty()
            && (!has_backlog || self.last_turn.is_none_or(|at| at.elapsed() >= TURN_INTERVAL));
        match is_due {
            true => self.last_turn = Some(Instant::now()),
            false => self.has_more = false,
        }
        is_due
    }

    /// Returns the next record at hand, which need not be an array.
    pub fn poll(&mut self) -> Result<Option<OwnedMessage>> {
        let Some(reader) = &self.reader else {
            return Ok(None);
        };
        let record = match self.unfinished.take() {
            None => reader.poll(Duration::ZERO)?.map(|record| record.detach()),
            unfinished => unfinished,
        };
        self.has_more = record.is_some();
        Ok(record)
    }

    /// Puts back an array that was not finished.
    pub fn put_back(&mut self, record: OwnedMessage) {
        self.unfinished = Some(record);
    }

    /// Returns how long the task may wait for its main reader before it looks here again.
    pub fn max_wait(&self) -> Option<Duration> {
        let wait = if self.has_more { Duration::ZERO } else { POLL_INTERVAL };
        (!self.assigned.is_empty()).then_some(wait)
    }
}
