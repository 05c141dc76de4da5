//! The loop of every *ingest* task, which copies input topics to Weir's state machines, the
//! *shards*. It reads a batch of records, commits what came of them in one transaction, and sends
//! the shards new *watermarks*: the times up to which each partition has been read.
//!
//! Watermarks come from *ticks*, at which the node's ticker thread lists the inputs' end offsets. A
//! record that cannot be finished at once, as when it waits for an Avro schema, is *held* with
//! those behind it while the other partitions go on. In a flood of bad events, arrays of events are
//! *deferred* to a second reader, so that the records behind them need not wait.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedHeaders;

use super::arrays::{ArrayReader, is_deferrable};
use super::configuration::check_config_record;
use super::kind::{Ingest, OpenBatch};
use super::partition::InputPartition;
use super::partitions::InputPartitions;
use super::record::for_each_event;
use super::watermarks::Watermarks;
use crate::codec::{Decoder, Frame, SchemaKey, is_avro};
use crate::domain::machine::Position;
use crate::events::{Invalid, Millis, Topic, behind_schema_id};
use crate::kafka::{Reader, append_time, detach};
use crate::runtime::checkpoint::ReadAhead;
use crate::runtime::outbox::Outbox;
use crate::runtime::task::Task;

/// The longest wait for a record while the task has something else to look after.
const BUSY_POLL: Duration = Duration::from_millis(250);
/// The same while it has not. A tick or a revocation ends either wait.
const IDLE_POLL: Duration = Duration::from_secs(5);
/// The reader fetches less often once the task has had nothing to do for this long.
const QUIET_AFTER: Duration = Duration::from_secs(2);
/// Kafka expires a group's offsets of topics that it does not subscribe to, unless they are renewed.
const OFFSET_RENEWAL_INTERVAL: Duration = Duration::from_secs(600);
/// The least time between two sendings of the watermarks.
const WATERMARK_INTERVAL: Duration = Duration::from_millis(300);
/// Fetched and held records take turns of about this many events. The age of a batch is checked only
/// after a turn, to save reads of the clock.
const EVENTS_PER_TURN: usize = 512;
/// A batch does not end within an array that has at most this many events left.
const MIN_SPLIT_EVENTS: usize = 128;
/// The arrays of a partition with a flood of bad events are deferred once they are read this late.
const DEFER_AFTER: Millis = 250;
/// A batch ends early once it has this much to write.
const MAX_BATCH_BYTES: usize = 8 << 20;

/// How much of a record has been handled.
#[derive(Clone, Copy)]
enum Handled {
    All,
    /// The batch was full after this many events of an array.
    Events(usize),
    NeedsSchema(SchemaKey),
}

struct IngestLoop<'a, I> {
    task: &'a Task,
    ingest: I,
    reader: &'a Reader,
    arrays: ArrayReader,
    decoder: Decoder,
    partitions: InputPartitions,
    outbox: Outbox<'a>,
    /// When the first record of the open batch was read, if there is one.
    batch_started: Option<Instant>,
    committed_at: Instant,
    /// When the task last had something to do but wait for records and ticks.
    busy_at: Instant,
    /// How far the partitions had been read before the open batch.
    settled_offsets: Vec<(Topic, i32, i64)>,
    /// What had been handled beyond those offsets, such as the first events of an array.
    settled_ahead: Vec<(Topic, i32, ReadAhead)>,
    /// The time until the next piece of work of low priority, such as aggregating old events.
    idle_work_wait: Option<Duration>,
    /// Whether the present turn is for held records, and how many events it has had.
    is_turn_of_held: bool,
    events_in_turn: usize,
    /// The index of the partition whose held records had the last turn.
    last_served: usize,
    /// The tick with which the partitions were last updated.
    tick: Option<Millis>,
    /// The last watermarks that were sent, and when.
    watermarks: Watermarks,
    watermarks_sent_at: Option<Instant>,
}

/// Runs `ingest` until the task is revoked or fails.
pub fn run<I: Ingest>(task: &Task, mut ingest: I) -> Result<()> {
    let context = &task.context;
    context.raise_at_ticks(&task.signal);
    let reader = &task.reader(ingest.reader_properties())?.interrupted_by(&task.signal);
    ingest.prepare(reader)?;
    let mut state = IngestLoop {
        task,
        ingest,
        reader,
        arrays: ArrayReader::default(),
        decoder: context.registry.decoder(),
        partitions: InputPartitions::default(),
        outbox: Outbox::new(context),
        batch_started: None,
        committed_at: Instant::now(),
        busy_at: Instant::now(),
        settled_offsets: Vec::new(),
        settled_ahead: Vec::new(),
        idle_work_wait: None,
        is_turn_of_held: false,
        events_in_turn: 0,
        last_served: 0,
        tick: None,
        watermarks: Watermarks::default(),
        watermarks_sent_at: None,
    };
    // The ticker lists the partitions, so there is nothing to read before its first tick.
    task.wait_until(|| context.input_offsets.borrow().is_some());
    let mut is_between_batches = true;
    while task.is_assigned() {
        if is_between_batches {
            state.commit_if_due()?;
            // Bookmarks are the task's records on a compacted topic, such as a copy of its offsets.
            // Rewriting old ones keeps them near that topic's end, where the next owner looks.
            task.refresh_bookmarks()?;
            state.advance_watermarks()?;
            state.settled_offsets = state.partitions.offsets();
            state.settled_ahead = state.partitions.read_ahead();
            state.work_when_idle()?;
        }
        for input in &mut state.partitions.active {
            // This acts on a schema that has come or is late, and fetches again if there is room.
            input.regulate(&context.registry, reader, I::READS_PAST_AVRO)?;
        }
        is_between_batches = state.fill_batch()?;
    }
    Ok(())
}

impl<I: Ingest> IngestLoop<'_, I> {
    /// Takes one turn. Returns false if there is an open batch that should be filled further.
    fn fill_batch(&mut self) -> Result<bool> {
        self.is_turn_of_held = !self.is_turn_of_held && self.partitions.have_work();
        self.events_in_turn = 0;
        let is_idle = match self.is_turn_of_held {
            true => self.handle_held().map(|()| false)?,
            false => self.handle_fetched()? && !self.partitions.have_work(),
        };
        if I::SPLITS_ARRAYS {
            self.handle_deferred()?;
        }
        let is_over = self.is_full() || self.time_left(is_idle).is_none_or(|left| left.is_zero());
        if is_idle && !is_over {
            self.work_when_idle()?;
        }
        Ok(is_over)
    }

    fn work_when_idle(&mut self) -> Result<()> {
        let (task, next, ahead) = (self.task, &self.settled_offsets, &self.settled_ahead);
        // A transaction needs offsets, by which the group fences a former owner.
        self.idle_work_wait = match next.is_empty() {
            true => None,
            false => (self.ingest).work_when_idle(&|records| {
                task.commit_ahead(records, next.clone(), ahead.clone())
            })?,
        };
        Ok(())
    }

    /// Tells the reader whether the inputs are quiet, and returns the longest wait for a record.
    fn adjust_waits(&mut self) -> Duration {
        let is_busy = self.batch_started.is_some()
            || self.partitions.have_obstacle()
            || self.tick.is_none_or(|tick| self.may_watermarks_rise(tick));
        if is_busy {
            self.busy_at = Instant::now();
        }
        self.reader.set_quiet(self.busy_at.max(self.committed_at).elapsed() >= QUIET_AFTER);
        if is_busy { BUSY_POLL } else { IDLE_POLL }
    }

    /// Returns whether the watermarks that were last sent lag behind `tick`.
    fn may_watermarks_rise(&self, tick: Millis) -> bool {
        self.watermarks.tick != tick || self.watermarks.slowest() < Some(tick)
    }

    /// Handles or holds records from the reader. Returns true if it has no more at hand.
    fn handle_fetched(&mut self) -> Result<bool> {
        let max_wait = self.adjust_waits();
        let waits = self.partitions.active.iter().map(InputPartition::max_wait);
        let waits = waits.chain(self.idle_work_wait).chain(self.arrays.max_wait());
        let mut wait = waits.chain(self.time_left(true)).fold(max_wait, Duration::min);
        let reader = self.reader;
        loop {
            let Some(record) = reader.poll(std::mem::take(&mut wait))? else { return Ok(true) };
            self.handle_or_hold(&record, false)?;
            if I::POLLS_BATCHES && !self.is_turn_over() {
                for record in reader.poll_batch()? {
                    self.handle_or_hold(&record, self.is_full())?;
                }
            }
            if self.is_turn_over() {
                return Ok(false);
            }
        }
    }

    /// Handles a record from the reader. It is held if it `must_wait`, if earlier records of its
    /// partition are held, or if it cannot be finished.
    fn handle_or_hold(
        &mut self,
        record: &impl Message<Headers = BorrowedHeaders>,
        must_wait: bool,
    ) -> Result<()> {
        self.events_in_turn += 1;
        let Some(index) = self.partitions.index_of(record, I::INPUTS) else { return Ok(()) };
        if must_wait || self.partitions.active[index].is_holding() || !self.handle(index, record)? {
            self.partitions.active[index].hold(detach(record), self.reader)?;
        }
        Ok(())
    }

    /// Handles held records of the next partition that has any to handle.
    fn handle_held(&mut self) -> Result<()> {
        let active = &self.partitions.active;
        let mut in_turn = (1..=active.len()).map(|step| (self.last_served + step) % active.len());
        let Some(index) = in_turn.find(|index| active[*index].has_work()) else { return Ok(()) };
        self.last_served = index;
        while let Some(record) = self.partitions.active[index].take_held() {
            self.events_in_turn += 1;
            if !self.handle(index, &record)? {
                self.partitions.active[index].put_back(record);
            }
            if self.is_turn_over() {
                break;
            }
        }
        Ok(())
    }

    fn is_turn_over(&self) -> bool {
        self.events_in_turn >= EVENTS_PER_TURN || self.is_full()
    }

    fn is_full(&self) -> bool {
        self.ingest.is_full() || self.outbox.bytes() >= MAX_BATCH_BYTES
    }

    /// Returns `None` if no batch is open.
    fn time_left(&self, is_idle: bool) -> Option<Duration> {
        let (age, has_backlog) = (self.batch_started?.elapsed(), self.partitions.have_backlog());
        Some(self.ingest.time_left(OpenBatch { age, has_backlog, is_idle }))
    }

    /// Takes the next record of the partition at `index`. Returns false if the record is not
    /// finished, and has to be held.
    fn handle(&mut self, index: usize, record: &impl Message) -> Result<bool> {
        let input = &mut self.partitions.active[index];
        let (from, appended) =
            (Position(input.topic, input.partition, record.offset()), append_time(record));
        // A record is *dated* with its append time, corrected to Weir's clock.
        let at = input.begin(from.2, appended, || self.task.context.clock.now());
        let is_behind_flood =
            || self.outbox.is_flooded(from, at) && self.task.context.clock.now() - at > DEFER_AFTER;
        // `first_event` is the index of the event at which to go on, or `None` to skip the record.
        // `cursor.arrays` is set while the partition has deferred arrays.
        let handled = match input.cursor.first_event(|| is_avro(record)) {
            Some(0)
                if I::SPLITS_ARRAYS
                    && is_deferrable(record)
                    && (input.cursor.arrays.is_some() || is_behind_flood()) =>
            {
                input.defer_array();
                Handled::All
            }
            Some(first) => self.handle_events(index, record, at, first)?,
            None => Handled::All,
        };
        let input = &mut self.partitions.active[index];
        match handled {
            Handled::All => input.cursor.move_to(from.2 + 1),
            Handled::Events(events) => input.cursor.stop_after(events),
            Handled::NeedsSchema(schema) => {
                input.wait_for_schema(schema);
                return Ok(false);
            }
        }
        self.batch_started.get_or_insert_with(Instant::now);
        Ok(matches!(handled, Handled::All))
    }

    /// Gives the deferred arrays a turn.
    fn handle_deferred(&mut self) -> Result<()> {
        let task = self.task;
        let open = || task.reader(I::READER_PROPERTIES);
        self.arrays.assign(&self.partitions.active, open)?;
        if !self.arrays.take_turn(self.partitions.have_backlog()) {
            return Ok(());
        }
        self.events_in_turn = 0;
        while !self.is_turn_over()
            && let Some(record) = self.arrays.poll()?
        {
            self.events_in_turn += 1;
            let Some(index) = self.partitions.index_of(&record, I::INPUTS) else { continue };
            let (input, offset) = (&mut self.partitions.active[index], record.offset());
            let at = input.clock.date_again(append_time(&record).unwrap_or(0));
            let handled = match input.begin_again(offset, at) {
                Some(first) if is_deferrable(&record) => {
                    self.handle_events(index, &record, at, first)?
                }
                _ => Handled::All,
            };
            self.batch_started.get_or_insert_with(Instant::now);
            let cursor = &mut self.partitions.active[index].cursor;
            if let (Handled::Events(events), Some(arrays)) = (handled, &mut cursor.arrays) {
                arrays.events = events;
                self.arrays.put_back(record);
            } else {
                cursor.move_arrays_to(offset + 1);
            }
        }
        self.arrays.assign(&self.partitions.active, open)
    }

    /// Decodes a record of the partition at `index`, which is dated `at`, and accepts or rejects its
    /// events from the one at `first` on.
    fn handle_events(
        &mut self,
        index: usize,
        record: &impl Message,
        at: Millis,
        first: usize,
    ) -> Result<Handled> {
        let Self { task, ingest, decoder, outbox, events_in_turn, .. } = self;
        let input = &mut self.partitions.active[index];
        let bytes = record.payload().unwrap_or_default();
        let from = Position(input.topic, input.partition, record.offset());
        ingest.note_append_time(append_time(record));
        let (frame, max_bytes) = match input.topic {
            Topic::Config => {
                check_config_record(task, record)?;
                // The configuration may be larger than the limit for a record from outside.
                (Frame::Json(bytes), usize::MAX)
            }
            Topic::Overrides => (override_frame(bytes), I::MAX_RECORD_BYTES),
            _ => (decoder.frame(input.topic, record), I::MAX_RECORD_BYTES),
        };
        ingest.begin_record(record.key().is_some_and(|key| !key.is_empty()));
        let mut handled = Handled::All;
        let decoded = for_each_event(frame, bytes, max_bytes, |payload, value, place| {
            if place.is_some_and(|place| place.index < first) {
                return ControlFlow::Continue(());
            }
            match payload.and_then(|payload| ingest.accept(from, at, payload, outbox)) {
                Ok(()) => input.accepted += 1,
                Err(error) => outbox.reject(from, place.map(|it| it.index), at, &error, value),
            }
            let Some(place) = place else { return ControlFlow::Continue(()) };
            *events_in_turn += 1;
            if I::SPLITS_ARRAYS && place.left > MIN_SPLIT_EVENTS && ingest.is_full() {
                handled = Handled::Events(place.index + 1);
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
        Ok(decoded.map_or_else(Handled::NeedsSchema, |()| handled))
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
        let (next, ahead) = (self.partitions.offsets(), self.partitions.read_ahead());
        self.task.commit_ahead(self.outbox.drain(), next, ahead)?;
        (self.batch_started, self.committed_at) = (None, Instant::now());
        self.outbox.committed();
        self.partitions.count_accepted();
        Ok(())
    }

    /// Compares the committed offsets with the ticker's latest, and sends the watermarks if they
    /// have changed.
    fn advance_watermarks(&mut self) -> Result<()> {
        let Some(listed) = self.task.context.input_offsets.borrow().clone() else { return Ok(()) };
        let is_due = self.watermarks_sent_at.is_none_or(|at| at.elapsed() >= WATERMARK_INTERVAL);
        let may_rise = self.may_watermarks_rise(listed.at);
        if self.tick.replace(listed.at) == Some(listed.at) && !(is_due && may_rise) {
            return Ok(());
        }
        let is_owned = |partition| self.ingest.owns_partition(partition);
        let watermarks =
            self.partitions.update(self.task, self.reader, &listed, I::INPUTS, is_owned)?;
        if is_due && watermarks != self.watermarks {
            self.ingest.send_watermarks(&watermarks)?;
            (self.watermarks, self.watermarks_sent_at) = (watermarks, Some(Instant::now()));
        }
        Ok(())
    }
}

fn override_frame(value: &[u8]) -> Frame<'_> {
    match value {
        // A zero byte begins the schema registry's framing.
        [0, ..] if behind_schema_id(value).is_none() => Frame::Invalid(Invalid::new(
            "overrides are always JSON, so that no pause can wait for a schema registry",
        )),
        _ => Frame::Json(value),
    }
}
