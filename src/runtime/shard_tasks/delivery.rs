//! The work outside Kafka transactions for a *shard* of dead letters or alarms, which is the state
//! machine for one partition of them.
//!
//! It queues the shard's delivery attempts in Redis, and writes its rows and summaries there for
//! the API. It also appends each change of the configuration to the shard's input topic.

use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::views::ViewPublisher;
use crate::dispatch::WorkQueue;
use crate::domain::journal::Entry;
use crate::domain::settings::Settings;
use crate::events::{Millis, Topic};
use crate::runtime::batch::Batch;
use crate::runtime::context::Context;
use crate::runtime::shard::{ConfigRelay, DeliveryDriver, NextStep, ShardId, Sidecar};
use crate::store::SortedTable;

pub struct DeliverySidecar {
    context: Arc<Context>,
    partition: i32,
    config: ConfigRelay,
    queue: WorkQueue,
    rows: SortedTable,
    views: ViewPublisher,
}

impl DeliverySidecar {
    /// `settings` are those that the state machine was started with, at `now`. `epoch` grows with
    /// each node that takes the shard over, and Redis refuses writes from an earlier one.
    pub fn new(
        context: &Arc<Context>,
        id: ShardId,
        epoch: i64,
        settings: Arc<Settings>,
        now: Millis,
    ) -> Self {
        let rows = context.store.open_sorted_table(id.partition, epoch, &context.tokio);
        Self {
            context: context.clone(),
            partition: id.partition,
            config: ConfigRelay::new(settings, now),
            queue: context.open_work_queue(id.partition, epoch),
            views: ViewPublisher::new(context, id, epoch).after(&rows),
            rows,
        }
    }

    /// Returns whether the shard changes rows faster than Redis takes them.
    pub fn are_rows_behind(&self) -> bool {
        self.rows.is_behind()
    }
}

impl<D: DeliveryDriver> Sidecar<D> for DeliverySidecar {
    fn admits(&mut self, entry: &Entry) -> bool {
        // This keeps from the shard a configuration that was appended before the takeover.
        self.config.admits(entry)
    }

    fn before_tick(&mut self, driver: &mut D, now: Millis) -> Result<NextStep> {
        let in_force = self.context.settings().context("the configuration is gone")?;
        if let Some(entry) = self.config.poll(in_force, now) {
            self.context.kafka.send_to_shard(Topic::DeliveryJournal, self.partition, entry);
        }
        if let Some(is_up) = self.queue.availability_change() {
            driver.set_work_queue_up(is_up, now);
        }
        Ok(NextStep::WhenDue)
    }

    fn after_commit(&mut self, driver: &mut D, batch: Batch, _: Millis) -> Result<NextStep> {
        self.queue.add(batch.work);
        // To refill Redis, the table reads all of the shard's rows, a page in each call.
        let is_refilling = self.rows.update(batch.rows, |cursor, count| driver.rows(cursor, count));
        self.views.publish(batch.views);
        Ok(NextStep::soon_if(is_refilling))
    }
}
