//! Copies registrations and heartbeats into the *journal*, an internal topic, no faster than they
//! are applied by the *fleet shard*, the state machine that decides for all services.
//!
//! It also sends that shard regular *ticks*, which say that Weir is in touch with Kafka. They go on
//! even while those inputs are blocked.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::configuration::await_configuration;
use super::flow::FlowControl;
use super::kind::{Ingest, OpenBatch, SMALL_PREFETCH};
use super::record::Payload;
use super::routed::{MAX_BATCH_TIME, watermark_entries};
use super::watermarks::Watermarks;
use crate::domain::journal::{Entry, Event, FLEET};
use crate::domain::machine::Position;
use crate::domain::pack::Packer;
use crate::domain::routing::route;
use crate::events::{Heartbeat, Invalid, Millis, Registration, Topic, is_malformed};
use crate::kafka::topics::Shards;
use crate::runtime::outbox::Outbox;
use crate::runtime::task::Task;

/// The least time between two batches unless the second is full. Many instances would otherwise
/// keep a transaction open on the journal at all times, and each override would wait for it.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// After this long without a batch, flow control forgets how much the shard could take.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// A *pack*, one journal record of many events, is closed once their input passes this size.
const PACK_INPUT_BYTES: usize = 512 * 1024;

pub struct HeartbeatIngest<'a> {
    task: &'a Task,
    shards: Shards,
    flow: FlowControl<'a>,
    /// Whether the record that is being handled has a key. Without one, the shard must expect the
    /// instance's next heartbeat on any partition.
    has_key: bool,
    last_batch_at: Instant,
    packer: Packer,
    /// The size of the input that is in `packer`.
    packed_bytes: usize,
}

impl<'a> HeartbeatIngest<'a> {
    /// Waits until the configuration is in the journal, so that the shard never judges a backlog of
    /// heartbeats by the defaults.
    pub fn new(task: &'a Task, shards: Shards) -> Result<Self> {
        // This call waits until the node has read the settings.
        task.settings()?;
        await_configuration(task)?;
        let flow = FlowControl::new(task);
        let (last_batch_at, packer) = (Instant::now(), Packer::default());
        Ok(Self { task, shards, flow, has_key: false, last_batch_at, packer, packed_bytes: 0 })
    }

    fn close_pack(&mut self, outbox: &mut Outbox) {
        self.packed_bytes = 0;
        if let Some(pack) = std::mem::take(&mut self.packer).finish() {
            outbox.push_journal_record(Topic::Journal, FLEET, pack);
        }
    }
}

impl Ingest for HeartbeatIngest<'_> {
    const INPUTS: &'static [Topic] = &[Topic::Registrations, Topic::Heartbeats];
    const READER_PROPERTIES: &'static [(&'static str, &'static str)] = SMALL_PREFETCH;
    /// JSON records may overtake an Avro record that waits for its schema.
    const READS_PAST_AVRO: bool = true;
    /// A full batch may end within a record that is an array of events.
    const SPLITS_ARRAYS: bool = true;

    fn begin_record(&mut self, has_key: bool) {
        self.has_key = has_key;
    }

    fn accept(
        &mut self,
        from: Position,
        at: Millis,
        payload: Payload,
        outbox: &mut Outbox,
    ) -> Result<(), Invalid> {
        let text = payload.json()?;
        // Naming the field at fault takes several times as long as finding that there is one.
        // Once a record has had many bad events, the causes of further ones are ignored anyway.
        if !outbox.needs_cause(from) && lacks_shape_of(from.0, &text) {
            return Err(Invalid::new(""));
        }
        let shards = (self.shards.control, self.shards.delivery);
        route(from.0, &text, self.has_key, shards, |_, _, event| {
            self.packer.push(at, from, event)
        })?;
        self.flow.add(text.len());
        self.packed_bytes += text.len();
        if self.packed_bytes > PACK_INPUT_BYTES {
            self.close_pack(outbox);
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.flow.is_full()
    }

    fn time_left(&self, batch: OpenBatch) -> Duration {
        let until_due = MIN_INTERVAL.saturating_sub(self.last_batch_at.elapsed());
        batch.until_idle(MAX_BATCH_TIME).max(until_due)
    }

    fn end_batch(&mut self, outbox: &mut Outbox) -> Result<()> {
        self.close_pack(outbox);
        // After a full batch the shard is asked to commit its offset, from which flow control
        // learns that it may send more.
        if self.flow.end_batch()? {
            let request = Entry::observed(self.task.context.clock.now(), Event::CommitRequest);
            outbox.journal(Topic::Journal, FLEET, &request);
        }
        self.last_batch_at = Instant::now();
        Ok(())
    }

    fn send_watermarks(&mut self, watermarks: &Watermarks) -> Result<()> {
        if self.last_batch_at.elapsed() > QUIET_TIME {
            self.flow.reset();
        }
        let mut entries = watermark_entries(watermarks, Self::INPUTS);
        entries.push(Entry::observed(watermarks.tick, Event::Tick));
        self.task.context.kafka.send_all_to_shard(Topic::Journal, FLEET, &entries);
        Ok(())
    }
}

/// Returns whether `text` lacks a field of an event of `input`, or has one of a wrong type.
fn lacks_shape_of(input: Topic, text: &str) -> bool {
    match input {
        Topic::Heartbeats => is_malformed::<Heartbeat>(text),
        _ => is_malformed::<Registration>(text),
    }
}
