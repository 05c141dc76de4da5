//! The work outside Kafka transactions for two kinds of state machine: the *fleet shard*, which
//! decides for all services, and the *window shards*, which aggregate business metrics.
//!
//! It copies their state to Redis for the API, and runs the lag poller, the health probes, the
//! steps of skips and seeks, and the calls to Kafka Connect.

use std::sync::Arc;

use anyhow::Result;

use super::moves::MoveRunner;
use super::observers::Observers;
use super::views::ViewPublisher;
use crate::events::Millis;
use crate::runtime::batch::Batch;
use crate::runtime::context::Context;
use crate::runtime::shard::{NextStep, ShardId, Sidecar};

pub struct ControlSidecar {
    context: Arc<Context>,
    views: ViewPublisher,
    /// The lag poller and the probes. They start when a *batch*, the output of one transaction,
    /// first names the groups and addresses to observe. Only the fleet shard names any.
    observers: Option<Observers>,
    moves: MoveRunner,
}

impl ControlSidecar {
    /// `epoch` grows with each owner of the shard, so that Redis can refuse an earlier one.
    pub fn new(context: &Arc<Context>, id: ShardId, epoch: i64) -> Self {
        let views = ViewPublisher::new(context, id, epoch);
        Self { context: context.clone(), views, observers: None, moves: MoveRunner::default() }
    }
}

impl<D> Sidecar<D> for ControlSidecar {
    fn after_commit(&mut self, _: &mut D, batch: Batch, _: Millis) -> Result<NextStep> {
        self.views.publish(batch.views);
        batch.move_jobs.into_iter().for_each(|job| self.moves.start(job, &self.context));
        if let Some(targets) = batch.targets {
            let observers = match &self.observers {
                Some(observers) => observers,
                None => self.observers.insert(Observers::start(&self.context)?),
            };
            observers.set_targets(targets);
        }
        if let Some(observers) = &mut self.observers {
            observers.call_connect(batch.connect_jobs, &self.context);
        }
        Ok(NextStep::WhenDue)
    }
}
