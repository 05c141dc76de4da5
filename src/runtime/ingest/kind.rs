//! What each kind of *ingest* tells the loop that they all share. An ingest copies the events of some
//! input topics to Weir's state machines, the *shards*, in batches of one transaction each.
//!
//! A *tick* is the node's listing of the inputs' end offsets, twice a second. A *watermark* is the
//! time up to which a partition has been read. The *outbox* collects the records that a batch's
//! transaction will write.

use std::time::Duration;

use anyhow::Result;

pub use super::record::Payload;
use super::watermarks::Watermarks;
use crate::domain::machine::Position;
use crate::events::{Invalid, Millis, Topic, limits};
use crate::kafka::{Reader, Record};
use crate::runtime::outbox::Outbox;

/// The properties for a reader that answers quickly and prefetches little. A record then waits for
/// only about a megabyte of another partition's backlog.
pub const SMALL_PREFETCH: &[(&str, &str)] = &[
    ("fetch.wait.max.ms", "100"),
    ("queued.min.messages", "3000"),
    ("queued.max.messages.kbytes", "1024"),
    ("fetch.queue.backoff.ms", "2"),
    ("max.partition.fetch.bytes", "65536"),
];

/// The state of the batch that is being filled.
#[derive(Clone, Copy)]
pub struct OpenBatch {
    /// The time since its first record was read.
    pub age: Duration,
    /// Whether records are still unread that were on the inputs at the last tick.
    pub has_backlog: bool,
    /// Whether the reader has no further record at hand.
    pub is_idle: bool,
}

impl OpenBatch {
    /// Returns the time left for a batch that ends when the reader is idle, or else at `max_age`.
    pub fn until_idle(self, max_age: Duration) -> Duration {
        if self.is_idle { Duration::ZERO } else { max_age.saturating_sub(self.age) }
    }
}

/// Writes records in a transaction of their own, which leaves the open batch as it is.
pub type Commit<'a> = &'a dyn Fn(Vec<Record>) -> Result<()>;

/// One kind of ingest: which topics it reads, and what it makes of their events.
pub trait Ingest {
    const INPUTS: &'static [Topic];
    /// The librdkafka properties of its reader.
    const READER_PROPERTIES: &'static [(&'static str, &'static str)];
    /// A larger record is rejected.
    const MAX_RECORD_BYTES: usize = limits::RECORD_BYTES;
    /// Whether JSON records may overtake an Avro record that waits for its schema.
    const READS_PAST_AVRO: bool = false;
    /// Whether a batch that is full ends even within a record that is an array, and whether other
    /// records may overtake the arrays in a flood of invalid events, which are slow to parse.
    const SPLITS_ARRAYS: bool = false;
    /// Whether records are so many and so cheap that it pays to take several at a time from the
    /// reader.
    const POLLS_BATCHES: bool = false;

    /// Returns the properties of its reader, if they depend on what it has found when it started.
    fn reader_properties(&self) -> &'static [(&'static str, &'static str)] {
        Self::READER_PROPERTIES
    }

    /// Is called once with the task's reader, before any record is read.
    fn prepare(&mut self, _reader: &Reader) -> Result<()> {
        Ok(())
    }

    /// Returns whether this task reads the partitions of its inputs that have this number.
    fn owns_partition(&self, _partition: i32) -> bool {
        true
    }

    /// Is called before the events of each record, with whether the record has a key.
    fn begin_record(&mut self, _has_key: bool) {}

    /// Is called before the events of each record, with its append time by the broker's own clock.
    /// There is none if the topic does not have `LogAppendTime`.
    fn note_append_time(&mut self, _appended: Option<Millis>) {}

    /// Handles one event that was appended at the time `at`. An error sends the event to the
    /// rejected topic.
    fn accept(
        &mut self,
        from: Position,
        at: Millis,
        payload: Payload,
        outbox: &mut Outbox,
    ) -> Result<(), Invalid>;

    /// Returns whether the batch must be committed before another record is read.
    fn is_full(&self) -> bool {
        false
    }

    /// Returns how much longer the batch may be filled. Zero commits it.
    fn time_left(&self, batch: OpenBatch) -> Duration;

    /// Adds to the outbox all of the batch that this ingest still has in memory. It is called
    /// before each commit.
    fn end_batch(&mut self, _outbox: &mut Outbox) -> Result<()> {
        Ok(())
    }

    /// Tells the shards up to when the events of each partition are committed. It is called only
    /// between batches, and after each tick even if no watermark has risen.
    fn send_watermarks(&mut self, watermarks: &Watermarks) -> Result<()>;

    /// Does a short piece of work of low priority, and returns the time until the next, if any
    /// waits. It is called between batches, and whenever the reader is idle.
    fn work_when_idle(&mut self, _commit: Commit) -> Result<Option<Duration>> {
        Ok(None)
    }
}
