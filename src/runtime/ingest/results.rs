//! Reads the *results* of the retries that Weir has asked services to run, and passes each to the
//! *letter shard*, the state machine that retries that dead letter.
//!
//! It also sends the shards a *watermark*, the time up to which it has read every result. A shard
//! counts a retry as unanswered only once the watermark has passed its deadline. While the
//! watermark is behind, the shards also get *ticks*, which time the calls that Weir makes itself.

use std::time::Duration;

use anyhow::Result;

use super::kind::{Ingest, OpenBatch, SMALL_PREFETCH};
use super::record::Payload;
use super::routed::{MAX_BATCH_TIME, journal_event};
use super::watermarks::Watermarks;
use crate::domain::delivery::letter_shards;
use crate::domain::journal::{Entry, Event};
use crate::domain::machine::Position;
use crate::events::{Invalid, Millis, Topic};
use crate::kafka::topics::Shards;
use crate::runtime::outbox::Outbox;
use crate::runtime::task::Task;

pub struct ResultIngest<'a> {
    task: &'a Task,
    shards: Shards,
}

impl<'a> ResultIngest<'a> {
    pub fn new(task: &'a Task, shards: Shards) -> Self {
        Self { task, shards }
    }
}

impl Ingest for ResultIngest<'_> {
    const INPUTS: &'static [Topic] = &[Topic::Results];
    const READER_PROPERTIES: &'static [(&'static str, &'static str)] = SMALL_PREFETCH;
    /// JSON results may overtake an Avro record that waits for its schema.
    const READS_PAST_AVRO: bool = true;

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
        // A result may come on any partition, so only the slowest proves that there is none.
        let (slowest, tick) = (watermarks.slowest(), watermarks.tick);
        let mut entries = Vec::from_iter(slowest.map(|at| Entry::observed(at, Event::Watermark)));
        // `tick` is the broker's time at which the node last listed the end offsets.
        if slowest < Some(tick) {
            entries.push(Entry::observed(tick, Event::Tick));
        }
        for shard in letter_shards(self.shards.delivery) {
            self.task.context.kafka.send_all_to_shard(Topic::DeliveryJournal, shard, &entries);
        }
        Ok(())
    }
}
