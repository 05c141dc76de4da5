//! Control ingest reads the inputs that must not wait, such as overrides and heartbeats. Each event
//! becomes one journal entry.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::run::{Ingest, OpenBatch, Payload};
use crate::domain::journal::{Entry, Event};
use crate::domain::machine::Position;
use crate::domain::routing::{route, watermark_recipients};
use crate::events::{Invalid, Millis, Topic};
use crate::kafka::Reader;
use crate::kafka::topics::Shards;
use crate::runtime::outbox::Outbox;
use crate::runtime::task::Task;

/// The least time between two batches if the second has only heartbeats and registrations. A large
/// fleet would otherwise keep a transaction open at all times, and each override would wait for it.
const MIN_ROUTINE_INTERVAL: Duration = Duration::from_millis(100);

/// The longest that a batch is filled while records keep coming.
const MAX_BATCH_TIME: Duration = Duration::from_millis(20);

pub struct ControlIngest<'a> {
    task: &'a Task,
    shards: Shards,
    /// Whether the open batch has anything but heartbeats and registrations.
    is_urgent: bool,
    last_batch_at: Instant,
}

impl<'a> ControlIngest<'a> {
    pub fn new(task: &'a Task, shards: Shards) -> Self {
        Self { task, shards, is_urgent: false, last_batch_at: Instant::now() }
    }
}

impl Ingest for ControlIngest<'_> {
    const INPUTS: &'static [Topic] = &[
        Topic::Overrides,
        Topic::Registrations,
        Topic::Heartbeats,
        Topic::Results,
        Topic::Alarms,
        Topic::Config,
    ];
    const READER_PROPERTIES: &'static [(&'static str, &'static str)] = Reader::LOW_LATENCY;

    fn accept(
        &mut self,
        from: Position,
        at: Millis,
        payload: Payload,
        outbox: &mut Outbox,
    ) -> Result<(), Invalid> {
        self.is_urgent |= !matches!(from.0, Topic::Heartbeats | Topic::Registrations);
        let (text, Shards { control, delivery }) = (&*payload.json()?, self.shards);
        let send = |journal, shard, event| {
            outbox.journal(journal, shard, &Entry { at, from: Some(from), event })
        };
        route(from.0, text, (control, delivery), send)
    }

    fn time_left(&self, batch: OpenBatch) -> Duration {
        let gap = if self.is_urgent { Duration::ZERO } else { MIN_ROUTINE_INTERVAL };
        batch.until_idle(MAX_BATCH_TIME).max(gap.saturating_sub(self.last_batch_at.elapsed()))
    }

    fn end_batch(&mut self, _: &mut Outbox) -> Result<()> {
        (self.is_urgent, self.last_batch_at) = (false, Instant::now());
        Ok(())
    }

    fn send_watermark(&mut self, watermark: Millis) -> Result<()> {
        for (journal, shard) in watermark_recipients(self.shards.delivery) {
            self.task.context.kafka.send_to_shard(
                journal,
                shard,
                Entry::observed(watermark, Event::Watermark),
            );
        }
        Ok(())
    }
}
