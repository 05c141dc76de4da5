//! The loop that every kind of ingest runs: read a batch of records, commit what came of them in
//! one transaction, and tell the shards the new watermark.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::partitions::InputPartitions;
use crate::codec::{Datum, Decoder, Frame};
use crate::domain::config_log::ConfigRecord;
use crate::domain::machine::Position;
use crate::events::{Invalid, Millis, Topic, limits, record_text_within, split_text};
use crate::kafka::{Reader, append_time};
use crate::runtime::outbox::Outbox;
use crate::runtime::settings::unreadable_config;
use crate::runtime::task::{Fatal, Task};

const IDLE_POLL: Duration = Duration::from_millis(250);
/// Kafka expires a group's offsets of topics that it does not subscribe to, unless they are renewed.
const OFFSET_RENEWAL_INTERVAL: Duration = Duration::from_secs(600);
/// The least time between two watermarks.
const WATERMARK_INTERVAL: Duration = Duration::from_millis(300);
/// The age of a batch is checked only once in this many records, to save reads of the clock.
const RECORDS_PER_CHECK: usize = 64;
/// A batch ends early once it has this much to write, as it may in a flood of rejections.
const MAX_BATCH_BYTES: usize = 8 << 20;

/// One event that has not been parsed yet.
pub enum Payload<'a> {
    Json(&'a str),
    Avro(&'a Datum<'a>),
}

impl<'a> Payload<'a> {
    pub fn json(self) -> Result<Cow<'a, str>, Invalid> {
        match self {
            Self::Json(text) => Ok(text.into()),
            Self::Avro(datum) => datum.json().map(Into::into),
        }
    }
}

/// The state of the batch that is being filled.
#[derive(Clone, Copy)]
pub struct OpenBatch {
    /// The time since its first record was read.
    pub age: Duration,
    /// Whether records are still unread that the inputs held when the ticker last listed their
    /// offsets.
    pub has_backlog: bool,
    /// Whether the reader has no further record at hand.
    is_idle: bool,
}

impl OpenBatch {
    /// Returns the time left for a batch that ends when the reader is idle, or else at `max_age`.
    pub fn until_idle(self, max_age: Duration) -> Duration {
        if self.is_idle { Duration::ZERO } else { max_age.saturating_sub(self.age) }
    }
}

/// One kind of ingest: which topics it reads, and what it makes of their events.
pub trait Ingest {
    const INPUTS: &'static [Topic];
    /// The librdkafka properties of its reader.
    const READER_PROPERTIES: &'static [(&'static str, &'static str)];
    /// A larger record is rejected.
    const MAX_RECORD_BYTES: usize = limits::RECORD_BYTES;

    /// Returns whether this task reads the partitions of its inputs that have this number.
    fn owns_partition(&self, _partition: i32) -> bool {
        true
    }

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

    /// Adds to `outbox` all of the batch that this ingest still holds in memory. It is called
    /// before each commit.
    fn end_batch(&mut self, outbox: &mut Outbox) -> Result<()>;

    /// Tells the shards that every event up to `watermark` is committed. It is called only between
    /// batches, and the watermark never goes back.
    fn send_watermark(&mut self, watermark: Millis) -> Result<()>;
}

struct IngestLoop<'a, I> {
    task: &'a Task,
    ingest: I,
    reader: &'a Reader,
    decoder: Decoder,
    partitions: InputPartitions,
    outbox: Outbox<'a>,
    /// When the first record of the open batch was read, if there is one.
    batch_started: Option<Instant>,
    committed_at: Instant,
    /// The last watermark that was sent, and when.
    watermark: Option<Millis>,
    watermark_sent_at: Instant,
}

/// Runs `ingest` until the task is revoked or fails.
pub fn run<I: Ingest>(task: &Task, ingest: I) -> Result<()> {
    let (context, reader) = (&task.context, &task.reader(I::READER_PROPERTIES)?);
    let mut state = IngestLoop {
        task,
        ingest,
        reader,
        decoder: context.registry.decoder(),
        partitions: InputPartitions::default(),
        outbox: Outbox::new(context),
        batch_started: None,
        committed_at: Instant::now(),
        watermark: None,
        watermark_sent_at: Instant::now(),
    };
    // The ticker lists the partitions, so there is nothing to read before its first tick.
    task.wait_until(|| context.input_offsets.borrow().is_some());
    let mut is_between_batches = true;
    while task.is_assigned() {
        if is_between_batches {
            state.commit_if_due()?;
            state.partitions.resume_waiting(context, reader)?;
            state.advance_watermark()?;
        }
        is_between_batches = state.fill_batch()?;
    }
    Ok(())
}

impl<I: Ingest> IngestLoop<'_, I> {
    /// Reads some records. Returns false if there is an open batch that should be filled further.
    fn fill_batch(&mut self) -> Result<bool> {
        let mut wait = self.time_left(true).unwrap_or(IDLE_POLL).min(IDLE_POLL);
        for _ in 0..RECORDS_PER_CHECK {
            let Some(record) = self.reader.poll(wait)? else {
                return Ok(self.time_left(true).is_none_or(|left| left.is_zero()));
            };
            self.batch_started.get_or_insert_with(Instant::now);
            self.handle_record(&record)?;
            if self.ingest.is_full() || self.outbox.bytes() >= MAX_BATCH_BYTES {
                return Ok(true);
            }
            wait = Duration::ZERO;
        }
        Ok(self.time_left(false) == Some(Duration::ZERO))
    }

    /// Returns `None` if no batch is open.
    fn time_left(&self, is_idle: bool) -> Option<Duration> {
        let (age, has_backlog) = (self.batch_started?.elapsed(), self.partitions.have_backlog());
        Some(self.ingest.time_left(OpenBatch { age, has_backlog, is_idle }))
    }

    /// Decodes a record, and accepts or rejects each event in it.
    fn handle_record(&mut self, record: &BorrowedMessage) -> Result<()> {
        let Some(input) = self.partitions.of(record) else { return Ok(()) };
        let (bytes, appended) = (record.payload().unwrap_or_default(), append_time(record));
        let from = Position(input.topic, input.partition, record.offset());
        let at = appended.unwrap_or_else(|| self.task.context.clock.now());
        let frame = match input.topic {
            Topic::Config => {
                check_config_record(self.task, record)?;
                Frame::Json(bytes)
            }
            // A zero byte begins the schema registry's framing.
            Topic::Overrides if bytes.first() == Some(&0) => Frame::Invalid(Invalid::new(
                "overrides are always JSON, so that no pause can wait for a schema registry",
            )),
            Topic::Overrides => Frame::Json(bytes),
            _ => self.decoder.frame(record),
        };
        let mut handle = |payload: Result<Payload, Invalid>, value: &[u8]| match payload
            .and_then(|payload| self.ingest.accept(from, at, payload, &mut self.outbox))
        {
            Ok(()) => input.accepted += 1,
            Err(error) => self.outbox.reject(from, at, &error, value),
        };
        match frame {
            Frame::Pending(schema) => {
                return input.wait_for_schema(record.offset(), schema, self.reader);
            }
            Frame::Invalid(error) => handle(Err(error), bytes),
            Frame::Avro(datum) => handle(Ok(Payload::Avro(&datum)), bytes),
            // The configuration may be larger than the limit for a record from outside.
            Frame::Json(_) if from.0 == Topic::Config => {
                handle(Ok(Payload::Json(&String::from_utf8_lossy(bytes))), bytes)
            }
            Frame::Json(_) => match record_text_within(bytes, I::MAX_RECORD_BYTES) {
                Ok(text) if text.starts_with('[') => match split_text(text) {
                    Ok(events) => events
                        .into_iter()
                        .for_each(|event| handle(Ok(Payload::Json(event)), event.as_bytes())),
                    Err(error) => handle(Err(error), bytes),
                },
                text => handle(text.map(Payload::Json), bytes),
            },
        }
        input.advance(record.offset(), appended);
        Ok(())
    }

    /// Commits the open batch, or only the offsets if they have to be renewed.
    fn commit_if_due(&mut self) -> Result<()> {
        let must_renew = || {
            self.committed_at.elapsed() >= OFFSET_RENEWAL_INTERVAL && !self.partitions.is_empty()
        };
        if self.batch_started.is_none() && !must_renew() {
            return Ok(());
        }
        self.ingest.end_batch(&mut self.outbox)?;
        self.task.context.clock.note_append_time(self.partitions.latest_append_time());
        self.task.commit(self.outbox.drain(), self.partitions.offsets())?;
        (self.batch_started, self.committed_at) = (None, Instant::now());
        self.outbox.committed();
        self.partitions.count_accepted();
        Ok(())
    }

    /// Compares the committed offsets with the ticker's latest, and sends the watermark if it rose.
    fn advance_watermark(&mut self) -> Result<()> {
        let listed = self.task.context.input_offsets.borrow().clone();
        let Some(listed) = listed.filter(|listed| Some(listed.at) > self.watermark) else {
            return Ok(());
        };
        let is_owned =
            |topic, partition| I::INPUTS.contains(&topic) && self.ingest.owns_partition(partition);
        let watermark = self.partitions.update(self.task, self.reader, &listed, is_owned)?;
        if let Some(at) = watermark
            && watermark > self.watermark
            && self.watermark_sent_at.elapsed() >= WATERMARK_INTERVAL
        {
            self.ingest.send_watermark(at)?;
            (self.watermark, self.watermark_sent_at) = (watermark, Instant::now());
        }
        Ok(())
    }
}

/// Stops the node if this record has the configuration in force and this version cannot read it.
/// Rejecting the record would keep it from the shards for good, even after an upgrade.
fn check_config_record(task: &Task, record: &BorrowedMessage) -> Result<()> {
    let parsed = ConfigRecord::parse(record.payload().unwrap_or_default())
        .map_err(|error| Fatal(format!("cannot read the journaled configuration: {error}")))?;
    let Some(Err(cause)) = parsed.map(|parsed| parsed.settings) else { return Ok(()) };
    // A node that has just started may be about to replace the record with its own file.
    task.settings()?;
    // A later record has replaced this one, so this one is not in force.
    if record.offset() + 1 < task.context.kafka.admin.offset_range(record.topic(), 0)?.end {
        return Ok(());
    }
    Err(Fatal(unreadable_config(record.topic(), cause)).into())
}
