//! The bulk lane: business metrics. Its transaction opens only to write the partials of a batch.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::bookmarks::await_configuration;
use super::ingest::{Lane, Payload, Supply};
use super::lease::Lease;
use super::outbox::Outbox;
use crate::domain::journal::{Entry, Event, FLEET, Position};
use crate::domain::settings::Settings;
use crate::domain::windows::{Fold, shard_of};
use crate::events::{Invalid, Metric, Millis, Topic};
use crate::kafka::Reader;

const BACKLOG_BATCH: Duration = Duration::from_secs(4);

pub struct Bulk<'a> {
    lease: &'a Lease,
    shards: i32,
    settings: Arc<Settings>,
    fold: Fold,
}

impl<'a> Bulk<'a> {
    /// Waits for the journaled settings: windows must have one size in every copy.
    pub fn new(lease: &'a Lease, shards: i32) -> Result<Self> {
        super::yield_to_the_prompt_lane();
        let settings = lease.settings()?;
        await_configuration(lease)?;
        Ok(Self { lease, shards, fold: Fold::new(settings.clone()), settings })
    }

    /// Starts a fold with the latest settings, and gives the old one. The shards get those settings
    /// from the prompt lane, and must have them before any partial that was made with them.
    fn renew(&mut self) -> Result<Fold> {
        let latest = self.lease.settings()?;
        if latest.metrics != self.settings.metrics {
            await_configuration(self.lease)?;
        }
        self.settings = latest.clone();
        Ok(std::mem::replace(&mut self.fold, Fold::new(latest)))
    }
}

impl Lane for Bulk<'_> {
    const INPUTS: &'static [Topic] = &[Topic::Metrics];
    const READER: &'static [(&'static str, &'static str)] = Reader::BULK;
    /// Each batch costs a partial for every window that it touches, so longer ones are cheaper.
    const BATCH: Duration = Duration::from_secs(1);

    fn reads(&self, partition: i32) -> bool {
        partition % self.shards == self.lease.slot
    }

    fn take(
        &mut self,
        Position(_, partition, offset): Position,
        at: Millis,
        payload: Payload,
        _: &mut Outbox,
    ) -> Result<(), Invalid> {
        let metric = match payload {
            Payload::Json(text) => Metric::parse(text)?,
            Payload::Avro(datum) => datum.metric()?,
        };
        self.fold.add(&metric, at, partition, offset)
    }

    fn is_full(&self) -> bool {
        self.fold.is_full()
    }

    fn time_left(&self, age: Duration, supply: Supply) -> Duration {
        if supply.has_backlog { BACKLOG_BATCH } else { Self::BATCH }.saturating_sub(age)
    }

    fn close(&mut self, outbox: &mut Outbox) -> Result<()> {
        let now = self.lease.context.clock.now();
        for partial in self.renew()?.into_partials() {
            let shard = shard_of(&partial.window.series.event_type, self.shards);
            outbox.journal(
                Topic::Journal,
                shard,
                &Entry::observed(now, Event::Partial(Box::new(partial))),
            );
        }
        Ok(())
    }

    fn report(&mut self, through: Millis) -> Result<()> {
        // The fold is empty now. After a quiet time it would hold settings from before a reload.
        self.renew()?;
        for shard in (0..self.shards).filter(|shard| *shard != FLEET) {
            self.lease.context.tell(
                Topic::Journal,
                shard,
                Entry::observed(through, Event::MetricsWatermark(self.lease.slot)),
            );
        }
        Ok(())
    }
}
