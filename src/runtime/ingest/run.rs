//! Reading a slot's input partitions into the journal, and reporting how far they are read.

use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::partitions::Sources;
use crate::codec::{Datum, Decoder, Frame};
use crate::domain::journal::{self, Position, Unreadable};
use crate::events::{Invalid, Millis, Topic, limits, record_text_within, split_text};
use crate::kafka::{Reader, append_time};
use crate::runtime::outbox::Outbox;
use crate::runtime::task::{Fatal, Task};

const IDLE_POLL: Duration = Duration::from_millis(250);
/// Kafka expires the offsets of topics that a group does not subscribe to, unless they are renewed.
const RENEW_OFFSETS: Duration = Duration::from_secs(600);
const REPORT_EVERY: Duration = Duration::from_millis(300);
/// The clock is read once in so many records.
const RUN: usize = 64;
/// A batch ends early once it has this much to write, which a flood of rejections could bring.
const BATCH_BYTES: usize = 8 << 20;

/// One event, not decoded yet.
pub enum Payload<'a> {
    Json(&'a str),
    Avro(&'a Datum<'a>),
}

impl<'a> Payload<'a> {
    pub fn json(self) -> Result<std::borrow::Cow<'a, str>, Invalid> {
        match self {
            Self::Json(text) => Ok(text.into()),
            Self::Avro(datum) => datum.json().map(Into::into),
        }
    }
}

/// What the inputs have for a batch.
#[derive(Clone, Copy)]
pub struct Supply {
    is_dry: bool,
    /// Whether records that were there before it began are still unread.
    pub has_backlog: bool,
}

impl Supply {
    /// The time left for a batch that ends as soon as the inputs run dry.
    pub fn eagerly(self, longest: Duration, age: Duration) -> Duration {
        if self.is_dry { Duration::ZERO } else { longest.saturating_sub(age) }
    }
}

/// What becomes of the events of some inputs.
pub trait Ingest {
    const INPUTS: &'static [Topic];
    /// librdkafka properties for its reader.
    const READER: &'static [(&'static str, &'static str)];

    /// The most that one record may have.
    const RECORD_BYTES: usize = limits::RECORD_BYTES;

    /// The longest that a batch is filled while records keep coming.
    const BATCH: Duration;

    /// Whether this partition of the inputs belongs to this slot.
    fn reads(&self, _partition: i32) -> bool {
        true
    }

    fn take(
        &mut self,
        from: Position,
        at: Millis,
        payload: Payload,
        outbox: &mut Outbox,
    ) -> Result<(), Invalid>;

    /// Whether the batch must be committed before another record is taken.
    fn is_full(&self) -> bool {
        false
    }

    /// How much longer to fill a batch of this age.
    fn time_left(&self, age: Duration, supply: Supply) -> Duration {
        supply.eagerly(Self::BATCH, age)
    }

    /// Hands over all that it still holds of the batch.
    fn close(&mut self, _outbox: &mut Outbox) -> Result<()> {
        Ok(())
    }

    /// Tells the shards that everything up to this time is in the journal.
    fn report(&mut self, _through: Millis) -> Result<()> {
        Ok(())
    }
}

struct IngestLoop<'a, L> {
    task: &'a Task,
    lane: L,
    reader: &'a Reader,
    decoder: Decoder,
    sources: Sources,
    outbox: Outbox<'a>,
    /// When the first record of the batch was read.
    batch: Option<Instant>,
}

pub fn run<L: Ingest>(task: &Task, lane: L) -> Result<()> {
    let context = &task.context;
    let reader = &task.reader(L::READER)?;
    let (decoder, outbox) = (context.registry.decoder(), Outbox::new(context));
    let mut ingest = IngestLoop {
        task,
        lane,
        reader,
        decoder,
        sources: Sources::default(),
        outbox,
        batch: None,
    };
    let (mut committed_at, mut reported_at) = (Instant::now(), Instant::now());
    let mut reported = None;
    // The first mark names the partitions, so until then there is nothing to read.
    task.wait_until(|| context.input_offsets.borrow().is_some());
    let mut is_first = true;
    while task.is_assigned() {
        if !std::mem::take(&mut is_first) && !ingest.fill()? {
            continue;
        }
        if ingest.batch.is_some()
            || (committed_at.elapsed() >= RENEW_OFFSETS && !ingest.sources.open.is_empty())
        {
            ingest.commit()?;
            committed_at = Instant::now();
        }
        ingest.sources.release(context, reader)?;
        let mark = context.input_offsets.borrow().clone();
        if let Some(mark) = mark.filter(|mark| Some(mark.at) > reported) {
            let is_ours =
                |topic, partition| L::INPUTS.contains(&topic) && ingest.lane.reads(partition);
            let through = ingest.sources.compare(task, reader, &mark, is_ours)?;
            if let Some(at) =
                through.filter(|_| through > reported && reported_at.elapsed() >= REPORT_EVERY)
            {
                ingest.lane.report(at)?;
                (reported, reported_at) = (through, Instant::now());
            }
        }
    }
    Ok(())
}

impl<L: Ingest> IngestLoop<'_, L> {
    /// Reads a run of records. Says whether the batch is due, or there is none.
    fn fill(&mut self) -> Result<bool> {
        let time_left = |this: &Self, is_dry| {
            let supply = Supply { is_dry, has_backlog: this.sources.have_backlog() };
            this.batch.map(|since| this.lane.time_left(since.elapsed(), supply))
        };
        let is_due = |this: &Self, is_dry| time_left(this, is_dry) == Some(Duration::ZERO);
        let mut wait = time_left(self, true).unwrap_or(IDLE_POLL).min(IDLE_POLL);
        for _ in 0..RUN {
            let Some(record) = self.reader.poll(wait)? else {
                return Ok(self.batch.is_none() || is_due(self, true));
            };
            self.batch.get_or_insert_with(Instant::now);
            self.take(&record)?;
            if self.lane.is_full() || self.outbox.bytes() >= BATCH_BYTES {
                return Ok(true);
            }
            wait = Duration::ZERO;
        }
        Ok(is_due(self, false))
    }

    fn take(&mut self, record: &BorrowedMessage) -> Result<()> {
        let Some(source) = self.sources.of(record) else { return Ok(()) };
        let (bytes, appended) = (record.payload().unwrap_or_default(), append_time(record));
        let from = Position(source.topic, source.partition, record.offset());
        let at = appended.unwrap_or_else(|| self.task.context.clock.now());
        let frame = match source.topic {
            Topic::Config
                if let Err(error @ Unreadable::Newer(_)) =
                    journal::decode::<serde::de::IgnoredAny>(bytes) =>
            {
                return Err(
                    Fatal(format!("cannot read the journaled configuration: {error}")).into()
                );
            }
            Topic::Overrides if bytes.first() == Some(&0) => Frame::Invalid(Invalid::new(
                "overrides are always JSON, so that no pause can wait for a schema registry",
            )),
            Topic::Overrides | Topic::Config => Frame::Json(bytes),
            _ => self.decoder.frame(record),
        };
        let mut take = |payload: Result<Payload, Invalid>, value: &[u8]| match payload
            .and_then(|payload| self.lane.take(from, at, payload, &mut self.outbox))
        {
            Ok(()) => source.events += 1,
            Err(error) => self.outbox.reject(from, at, &error, value),
        };
        match frame {
            Frame::Pending(schema) => return source.hold(record.offset(), schema, self.reader),
            Frame::Invalid(error) => take(Err(error), bytes),
            Frame::Avro(datum) => take(Ok(Payload::Avro(&datum)), bytes),
            // The configuration may be larger than a record from outside.
            Frame::Json(_) if from.0 == Topic::Config => {
                take(Ok(Payload::Json(&String::from_utf8_lossy(bytes))), bytes)
            }
            Frame::Json(_) => match record_text_within(bytes, L::RECORD_BYTES) {
                Ok(text) if text.starts_with('[') => match split_text(text) {
                    Ok(events) => events
                        .into_iter()
                        .for_each(|event| take(Ok(Payload::Json(event)), event.as_bytes())),
                    Err(error) => take(Err(error), bytes),
                },
                text => take(text.map(Payload::Json), bytes),
            },
        }
        source.pass(record.offset(), appended);
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.lane.close(&mut self.outbox)?;
        self.task.context.clock.note_append_time(self.sources.latest());
        self.task.commit(self.outbox.drain(), self.sources.offsets())?;
        self.batch = None;
        self.outbox.committed();
        for source in self.sources.open.iter_mut().filter(|source| source.events > 0) {
            metrics::counter!("weir_events_total", "topic" => source.topic.as_str())
                .increment(std::mem::take(&mut source.events));
        }
        Ok(())
    }
}
