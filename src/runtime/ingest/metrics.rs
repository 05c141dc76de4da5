//! Reads the topic of business metrics. A `Fold` adds up each batch of events into one *partial
//! aggregate* for each series and time window. Only those go on to the *journal*, the internal
//! topic from which the *window shards*, one state machine for each partition, merge them.
//!
//! This *live pass* skips events with old timestamps. `backfill.rs` reads them later.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::backfill::BackfillPass;
use super::configuration::await_configuration;
use super::kind::{Commit, Ingest, OpenBatch, Payload};
use super::partials::journal_partials;
use super::watermarks::Watermarks;
use crate::domain::journal::{Entry, Event, FLEET};
use crate::domain::machine::Position;
use crate::domain::settings::Settings;
use crate::domain::windows::{LiveBatch, StuckPartitions};
use crate::events::{Invalid, Metric, Millis, Topic};
use crate::kafka::Reader;
use crate::runtime::outbox::Outbox;
use crate::runtime::task::Task;

/// Each batch costs one partial aggregate for every window that it touches, so longer batches are
/// cheaper. They are longer still while there is a backlog, unless that is mostly of old events.
const BATCH_TIME: Duration = Duration::from_secs(1);
const BACKLOG_BATCH_TIME: Duration = Duration::from_secs(4);
/// Brokers are *near* if they answer a request this quickly. A busy machine delays some answers, so
/// the request is repeated for up to [`PROBE_TIME`].
const NEAR_ROUND_TRIP: Duration = Duration::from_millis(10);
const PROBE_TIME: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct MetricsIngest<'a> {
    task: &'a Task,
    /// The count of the journal's partitions, which is also the count of metrics ingest tasks.
    shards: i32,
    are_brokers_near: bool,
    settings: Arc<Settings>,
    batch: LiveBatch,
    backfill: BackfillPass<'a>,
    /// The partitions that cannot be read on, as with an open transaction, and since when.
    stuck: StuckPartitions,
    /// The append time of the record that is being read, by the broker's own clock.
    appended: Option<Millis>,
}

impl<'a> MetricsIngest<'a> {
    /// Waits until the config topic has been read, because every node must use the same size of
    /// window.
    pub fn new(task: &'a Task, shards: i32) -> Result<Self> {
        // The round trip is timed first, since a thread of low priority may wait long for a core.
        let are_brokers_near = are_brokers_near(task);
        crate::runtime::priority::lower_thread_priority();
        let settings = task.settings()?;
        await_configuration(task)?;
        let (batch, backfill) =
            (LiveBatch::new(settings.clone()), BackfillPass::restore(task, shards)?);
        Ok(Self {
            task,
            shards,
            are_brokers_near,
            settings,
            batch,
            backfill,
            stuck: Default::default(),
            appended: None,
        })
    }

    /// Starts an empty batch with the latest settings, and returns the old one.
    ///
    /// The window shards get their settings from the task that copies the config topic. They must
    /// have them before any partial aggregate that was made with them, so this waits if the
    /// settings have changed.
    fn replace_batch(&mut self) -> Result<LiveBatch> {
        let latest = self.task.settings()?;
        if latest.metrics != self.settings.metrics {
            await_configuration(self.task)?;
        }
        self.settings = latest.clone();
        Ok(std::mem::replace(&mut self.batch, LiveBatch::new(latest)))
    }
}

/// Returns whether a small prefetch outlasts a round trip. It is false if the brokers do not answer.
fn are_brokers_near(task: &Task) -> bool {
    let (admin, topic) = (&task.context.kafka.admin, task.context.topic(Topic::Metrics));
    let deadline = Instant::now() + PROBE_TIME;
    let round_trip = || {
        let started = Some(Instant::now()).filter(|now| *now < deadline)?;
        admin.leaders(&topic, Some(PROBE_TIMEOUT)).ok().map(|_| started.elapsed())
    };
    std::iter::from_fn(round_trip).any(|took| took < NEAR_ROUND_TRIP)
}

impl Ingest for MetricsIngest<'_> {
    const INPUTS: &'static [Topic] = &[Topic::Metrics];
    const READER_PROPERTIES: &'static [(&'static str, &'static str)] = Reader::METRICS;
    const READS_PAST_AVRO: bool = true;
    const POLLS_BATCHES: bool = true;

    fn reader_properties(&self) -> &'static [(&'static str, &'static str)] {
        if self.are_brokers_near { Self::READER_PROPERTIES } else { Reader::DISTANT_METRICS }
    }

    fn owns_partition(&self, partition: i32) -> bool {
        partition % self.shards == self.task.number
    }

    fn note_append_time(&mut self, appended: Option<Millis>) {
        self.appended = appended;
    }

    fn accept(
        &mut self,
        Position(_, partition, offset): Position,
        at: Millis,
        payload: Payload,
        _: &mut Outbox,
    ) -> Result<(), Invalid> {
        // Without an append time, the backfill pass could not tell which events were skipped.
        let (batch, may_skip) = (&mut self.batch, self.appended.is_some());
        let appended = self.appended.unwrap_or(at);
        // `at` is the append time by Weir's clock, from which this broker's may differ.
        batch.clock_correction = at - appended;
        match payload {
            Payload::Json(text) if may_skip => batch.add_json(text, appended, partition, offset),
            Payload::Avro(datum) if may_skip => {
                batch.add_avro(&datum.metric()?, appended, partition, offset)
            }
            Payload::Json(text) => batch.fold.add(&Metric::parse(text)?, at, partition, offset),
            Payload::Avro(datum) => batch.fold.add(&datum.metric()?, at, partition, offset),
        }
    }

    fn is_full(&self) -> bool {
        self.batch.fold.is_full()
    }

    fn time_left(&self, batch: OpenBatch) -> Duration {
        let is_mostly_live = self.batch.fold.value_count() as u64 > self.batch.skipped_events();
        let max_age =
            if batch.has_backlog && is_mostly_live { BACKLOG_BATCH_TIME } else { BATCH_TIME };
        max_age.saturating_sub(batch.age)
    }

    fn end_batch(&mut self, outbox: &mut Outbox) -> Result<()> {
        let batch = self.replace_batch()?;
        self.backfill.append(&batch, outbox);
        journal_partials(batch.fold, self.shards, self.task.context.clock.now(), outbox);
        Ok(())
    }

    fn send_watermarks(&mut self, watermarks: &Watermarks) -> Result<()> {
        // The batch is empty now. It is replaced all the same, or after a quiet time it would still
        // have the settings from before a reload.
        self.replace_batch()?;
        // `tick` is when the end offsets were last listed.
        let (partitions, tick) = (&watermarks.inputs[0].partitions, watermarks.tick);
        // The topic is missing.
        if partitions.is_empty() && watermarks.slowest().is_none() {
            return Ok(());
        }
        let report = self.stuck.summarize(self.task.number, partitions, tick);
        // Every shard but the first, which holds the fleet, is a window shard.
        for shard in FLEET + 1..self.shards {
            let entry = Entry::observed(tick, Event::MetricsWatermarks(report));
            self.task.context.kafka.send_to_shard(Topic::Journal, shard, entry);
        }
        Ok(())
    }

    fn work_when_idle(&mut self, commit: Commit) -> Result<Option<Duration>> {
        self.backfill.poll(&self.settings, commit)
    }
}
