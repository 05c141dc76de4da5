//! Stands in for a *shard*, the state machine of one partition, while its feature has never been
//! used. Such a shard has no stored state and no inputs, so it needs no Kafka client. An empty
//! machine still gives the API its views in Redis, and the rules their figures.

use std::time::Duration;

use super::views::ViewPublisher;
use crate::runtime::batch::{Batch, ShardMessage};
use crate::runtime::features::{Feature, Usage};
use crate::runtime::shard::{ShardDriver, ShardId};
use crate::runtime::task::Task;

/// Each listing of the inputs' offsets ends the wait sooner, and so does a revocation.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// Returns once `feature` is in use or the task is revoked. `driver` is a new state machine.
pub fn stand_by(task: &Task, id: ShardId, feature: Feature, mut driver: impl ShardDriver) {
    let context = &task.context;
    // Empty views must never replace those of a shard that has state.
    task.wait_until(|| feature.usage(context) != Usage::Unknown);
    let is_standing_by = || task.is_assigned() && !feature.is_used(context);
    if !is_standing_by() {
        return;
    }
    tracing::debug!("shard {id} stands by");
    context.raise_at_ticks(&task.signal);
    // Redis refuses writes from an earlier *epoch*. Each later owner takes its own from the clock too.
    let epoch = context.clock.now();
    let mut views = ViewPublisher::new(context, id, epoch);
    let open_rows = || context.store.open_sorted_table(id.partition, epoch, &context.tokio);
    let rows = id.is_delivery().then(open_rows);
    if let Some(rows) = &rows {
        views = views.after(rows);
    }
    driver.start(epoch);
    let mut now = epoch;
    while is_standing_by() {
        let mut batch = Batch::default();
        now = now.max(context.clock.now());
        driver.tick(now, &mut batch);
        for ShardMessage { journal, shard, entry } in batch.messages {
            context.kafka.send_to_shard(journal, shard, entry);
        }
        views.publish(batch.views);
        if let Some(rows) = &rows {
            rows.update(Vec::new(), |_, _| (Vec::new(), None));
        }
        task.signal.wait(MAX_WAIT);
    }
}
