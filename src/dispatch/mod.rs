//! The work queue in Redis, and the dispatchers that call the outside.
//!
//! A shard puts a job into a stream after its commit. A dispatcher in any copy takes it, makes the
//! call, journals how that went, and only then acknowledges it.

mod backlog;
mod caller;
mod http;
mod publish;
mod queue;
mod stream;
mod webhook;
mod worker;

use std::sync::Arc;

use anyhow::Result;

pub use queue::WorkQueue;

use self::caller::Caller;
use crate::domain::delivery::{Job, WorkStream, digest};
use crate::domain::journal::to_json;
use crate::runtime::Context;

/// Runs until the context is stopped and the calls under way are reported, or have had their time.
pub async fn run(context: Arc<Context>, shards: i32) -> Result<()> {
    let caller = Arc::new(Caller::new(context.clone())?);
    let work = |queue| tokio::spawn(worker::run(context.clone(), caller.clone(), queue, shards));
    for worker in WorkStream::ALL.map(work) {
        worker.await?;
    }
    Ok(())
}

/// The names in Redis. All but the messages share one hash slot.
#[derive(Clone)]
struct Keys(String);

impl Keys {
    fn new(context: &Context) -> Self {
        Self(context.kafka.prefix.clone())
    }

    fn stream(&self, queue: WorkStream) -> String {
        format!("{}:queue:{{work}}:{queue}", self.0)
    }

    /// Holds the epoch of a shard's owner, for as long as Redis has lost nothing.
    fn marker(&self, shard: i32) -> String {
        format!("{}:queue:{{work}}:owner:{shard}", self.0)
    }

    /// Stands until the job's deadline, so that it is queued once.
    fn queued(&self, job: &Job) -> String {
        let [high, low] = digest(&[&to_json(&(&job.subject, job.attempt))]);
        format!("{}:queue:{{work}}:queued:{high:016x}{low:016x}", self.0)
    }

    fn message(&self, alarm_id: &str) -> String {
        format!("{}:message:{alarm_id}", self.0)
    }
}
