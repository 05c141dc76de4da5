//! Copies overrides and the configuration into the *journals*, the internal topics that Weir's
//! state machines read. This task reads nothing else, so that no other input can delay a pause.

use std::time::Duration;

use anyhow::Result;

use super::kind::{Ingest, OpenBatch};
use super::record::Payload;
use super::routed::{MAX_BATCH_TIME, journal_event, watermark_entries};
use super::watermarks::Watermarks;
use crate::domain::journal::FLEET;
use crate::domain::machine::Position;
use crate::events::{Invalid, Millis, Topic};
use crate::kafka::Reader;
use crate::kafka::topics::Shards;
use crate::runtime::handover;
use crate::runtime::outbox::Outbox;
use crate::runtime::task::Task;

pub struct ControlIngest<'a> {
    task: &'a Task,
    shards: Shards,
}

impl<'a> ControlIngest<'a> {
    pub fn new(task: &'a Task, shards: Shards) -> Self {
        Self { task, shards }
    }
}

impl Ingest for ControlIngest<'_> {
    const INPUTS: &'static [Topic] = &[Topic::Overrides, Topic::Config];
    const READER_PROPERTIES: &'static [(&'static str, &'static str)] = Reader::LOW_LATENCY;

    fn prepare(&mut self, reader: &Reader) -> Result<()> {
        // In storage format 1 this task also read heartbeats and other inputs. It saves those
        // offsets for the tasks that read them now.
        handover::give(self.task, reader)
    }

    fn accept(
        &mut self,
        from: Position,
        at: Millis,
        payload: Payload,
        outbox: &mut Outbox,
    ) -> Result<(), Invalid> {
        journal_event(from, at, &payload.json()?, self.shards, outbox)
    }

    fn time_left(&self, batch: OpenBatch) -> Duration {
        batch.until_idle(MAX_BATCH_TIME)
    }

    fn send_watermarks(&mut self, watermarks: &Watermarks) -> Result<()> {
        // Tell the fleet shard, which decides for all services, how far overrides have been read.
        let entries = watermark_entries(watermarks, &[Topic::Overrides]);
        self.task.context.kafka.send_all_to_shard(Topic::Journal, FLEET, &entries);
        Ok(())
    }
}
