//! Reads one input topic of alarms, and copies them to the payloads topic in *bundles*, which are
//! records of several alarms. A *shard* is the state machine that delivers the alarms of one
//! partition there. They wait, safe from retention, until it has room for their group of receivers.
//!
//! `alarms` and `urgent-alarms` each have a task, so that nothing on one delays the other.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::kind::{Ingest, OpenBatch};
use super::payload_ends::payload_ends;
use super::record::Payload;
use super::routed::MAX_BATCH_TIME;
use super::watermarks::Watermarks;
use crate::domain::alarms::Bundler;
use crate::domain::delivery::alarm_shards;
use crate::domain::journal::{Entry, Event};
use crate::domain::machine::Position;
use crate::domain::settings::Settings;
use crate::events::{Invalid, Millis, Topic, parse_event};
use crate::runtime::outbox::Outbox;
use crate::runtime::task::Task;

/// How often the alarm shards get a *watermark*, the time up to which the input has been copied.
/// They need it only to forget the ids of old alarms.
const WATERMARK_INTERVAL: Duration = Duration::from_secs(2);

/// A batch with this many alarms is part of a flood. It is filled for longer, even through a pause
/// between two fetches, because each commit delays the alarms behind it.
const FLOOD_ALARMS: usize = 1_000;
const FLOOD_BATCH_TIME: Duration = Duration::from_millis(100);

/// The properties for a reader that answers quickly, and fetches on during a commit.
const READER_PROPERTIES: &[(&str, &str)] = &[
    ("fetch.wait.max.ms", "100"),
    ("queued.min.messages", "20000"),
    ("fetch.queue.backoff.ms", "2"),
    ("max.partition.fetch.bytes", "262144"),
];

/// The ingest of `urgent-alarms` if `IS_URGENT`, and otherwise of `alarms`.
pub struct AlarmIngest<'a, const IS_URGENT: bool> {
    task: &'a Task,
    /// The partition count of the payloads topic.
    shards: i32,
    /// The settings that were in force when the task started.
    settings: Arc<Settings>,
    bundler: Bundler,
    alarms_in_batch: usize,
    watermark_sent_at: Instant,
}

impl<'a, const IS_URGENT: bool> AlarmIngest<'a, IS_URGENT> {
    const INPUT: Topic = if IS_URGENT { Topic::UrgentAlarms } else { Topic::Alarms };

    pub fn new(task: &'a Task, shards: i32) -> Result<Self> {
        let (settings, bundler) = (task.settings()?, Bundler::new(shards));
        Ok(Self {
            task,
            shards,
            settings,
            bundler,
            alarms_in_batch: 0,
            watermark_sent_at: Instant::now(),
        })
    }
}

impl<const IS_URGENT: bool> Ingest for AlarmIngest<'_, IS_URGENT> {
    const INPUTS: &'static [Topic] = &[Self::INPUT];
    const READER_PROPERTIES: &'static [(&'static str, &'static str)] = READER_PROPERTIES;
    /// A JSON alarm may overtake an Avro one that waits for its schema.
    const READS_PAST_AVRO: bool = true;

    fn accept(
        &mut self,
        from: Position,
        at: Millis,
        payload: Payload,
        outbox: &mut Outbox,
    ) -> Result<(), Invalid> {
        let (alarm, in_force) = (parse_event(&payload.json()?)?, self.task.context.settings());
        let settings = in_force.as_ref().unwrap_or(&self.settings);
        self.alarms_in_batch += 1;
        if let Some(bundle) = self.bundler.add(alarm, from, at, &settings.alarms) {
            outbox.push_bundle(bundle);
        }
        Ok(())
    }

    fn time_left(&self, batch: OpenBatch) -> Duration {
        if self.alarms_in_batch >= FLOOD_ALARMS {
            return FLOOD_BATCH_TIME.saturating_sub(batch.age);
        }
        batch.until_idle(MAX_BATCH_TIME)
    }

    fn end_batch(&mut self, outbox: &mut Outbox) -> Result<()> {
        self.alarms_in_batch = 0;
        self.bundler.drain().into_iter().for_each(|bundle| outbox.push_bundle(bundle));
        Ok(())
    }

    fn send_watermarks(&mut self, watermarks: &Watermarks) -> Result<()> {
        let is_due = self.watermark_sent_at.elapsed() >= WATERMARK_INTERVAL;
        let Some(watermark) = watermarks.slowest().filter(|_| is_due) else { return Ok(()) };
        let context = &self.task.context;
        // Every alarm up to the watermark lies before `payloads_end`, the end offset of the shard's
        // partition.
        for (shard, payloads_end) in payload_ends(context, alarm_shards(self.shards)) {
            let event = Event::AlarmWatermark { input: Self::INPUT, payloads_end };
            let entry = Entry::observed(watermark, event);
            context.kafka.send_to_shard(Topic::DeliveryJournal, shard, entry);
        }
        self.watermark_sent_at = Instant::now();
        Ok(())
    }
}
