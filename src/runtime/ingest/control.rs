//! The prompt lane: the inputs that must not wait. Each event becomes one journal entry.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::run::{Ingest, Payload, Supply};
use crate::domain::journal::{Entry, Event, Position};
use crate::domain::routing::{awaiting_progress, route};
use crate::events::{Invalid, Millis, Topic};
use crate::kafka::Reader;
use crate::kafka::topics::Shards;
use crate::runtime::outbox::Outbox;
use crate::runtime::task::Task;

/// The least time from one batch to the next if that has only beats and registrations. A large fleet
/// would otherwise keep a transaction open at all times, and each override would wait for one.
const ROUTINE_GAP: Duration = Duration::from_millis(100);

pub struct ControlIngest<'a> {
    task: &'a Task,
    shards: Shards,
    is_urgent: bool,
    closed_at: Instant,
}

impl<'a> ControlIngest<'a> {
    pub fn new(task: &'a Task, shards: Shards) -> Self {
        Self { task, shards, is_urgent: false, closed_at: Instant::now() }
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
    const READER: &'static [(&'static str, &'static str)] = Reader::LOW_LATENCY;
    const BATCH: Duration = Duration::from_millis(20);

    fn take(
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

    fn time_left(&self, age: Duration, supply: Supply) -> Duration {
        let gap = if self.is_urgent { Duration::ZERO } else { ROUTINE_GAP };
        supply.eagerly(Self::BATCH, age).max(gap.saturating_sub(self.closed_at.elapsed()))
    }

    fn close(&mut self, _: &mut Outbox) -> Result<()> {
        (self.is_urgent, self.closed_at) = (false, Instant::now());
        Ok(())
    }

    fn report(&mut self, through: Millis) -> Result<()> {
        for (journal, shard) in awaiting_progress(self.shards.delivery) {
            self.task.context.kafka.send_to_shard(
                journal,
                shard,
                Entry::observed(through, Event::Watermark),
            );
        }
        Ok(())
    }
}
