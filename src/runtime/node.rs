//! Starts every thread of a node, and waits for them to end.
//!
//! Most of the work is split into *tasks*, which one node runs at a time. Each kind of task is a
//! *role*, with a consumer group that assigns its tasks to nodes. An *ingest* task copies input
//! topics into an internal topic, and a *shard* task runs a state machine on one partition of that.
//!
//! The *control* shards read the main journal topic: one decides for all services, and the others
//! aggregate business metrics. The *delivery* shards handle dead letters and alarms.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, bail};
use strum::VariantArray;

use super::context::Context;
use super::features::Feature;
use super::ingest::{
    self, AlarmIngest, ControlIngest, HeartbeatIngest, LetterIngest, MetricsIngest, ResultIngest,
};
use super::membership::{self, TaskGroup};
use super::shard_tasks::{run_control_shard, run_delivery_shard};
use super::task::{Role, Task};
use super::{settings, ticker};
use crate::dispatch;
use crate::domain::probe::is_loopback;
use crate::kafka::topics::{self, Prepared, Shards};

/// Runs until `context.stop` is cancelled and every task has been handed back.
pub async fn run(context: Arc<Context>) -> Result<()> {
    let Some(shards) = context.stop.run_until_cancelled(prepare_topics(&context)).await else {
        return Ok(());
    };
    let shards = shards?;
    context.shards.get_or_init(|| shards);
    // The ticker lists the inputs' end offsets, from which readers compute their watermarks.
    let threads =
        [context.spawn("ticker", ticker::run)?, context.spawn("settings", settings::follow)?];
    let join = |role: &Role| tokio::spawn(join_once_needed(context.clone(), *role, shards));
    let groups = Vec::from_iter(Role::VARIANTS.iter().map(join));
    // `dispatch` runs the workers that make the calls which retry dead letters and deliver alarms.
    let has_calls = || Feature::Letters.is_used(&context) || Feature::Alarms.is_used(&context);
    if wait_until(&context, has_calls).await
        && let Err(error) = dispatch::run(context.dispatch_handles(shards.delivery)).await
    {
        context.fail(error);
    }
    let mut threads = Vec::from(threads);
    for group in groups {
        threads.extend(group.await?);
    }
    tokio::task::spawn_blocking(|| threads.into_iter().for_each(|it| drop(it.join()))).await?;
    context.outcome()
}

/// Waits until `role` has work, and starts the thread that keeps this node in its consumer group.
/// It returns `None` if the node stops first.
async fn join_once_needed(
    context: Arc<Context>,
    role: Role,
    shards: Shards,
) -> Option<JoinHandle<()>> {
    if !wait_until(&context, || is_needed(&context, role)).await {
        return None;
    }
    let tasks = match role {
        Role::MetricsIngest | Role::Shards => shards.control,
        Role::DeliveryShards => shards.delivery,
        _ => 1,
    };
    let group =
        TaskGroup { role, tasks, work: Arc::new(move |task: &Task| work(task, role, shards)) };
    let name = format!("{}-group", role.name());
    let thread = context.spawn(&name, move |context| membership::run(context, &group));
    thread.map_err(|error| context.fail(error)).ok()
}

/// Waits until `is_met`, which may depend on the settings and on the inputs' offsets. It returns
/// false if the node stops first.
async fn wait_until(context: &Context, is_met: impl Fn() -> bool) -> bool {
    let mut offsets = context.input_offsets.subscribe();
    let mut settings = context.settings_in_force.subscribe();
    while !is_met() {
        tokio::select! {
            () = context.stop.cancelled() => return false,
            _ = offsets.changed() => {}
            _ = settings.changed() => {}
        }
    }
    true
}

/// Returns whether the installation uses what `role` is for.
fn is_needed(context: &Context, role: Role) -> bool {
    match role {
        // Even a shard whose feature is unused needs an owner, which writes its views for the API.
        Role::ControlIngest | Role::HeartbeatIngest | Role::Shards | Role::DeliveryShards => true,
        Role::MetricsIngest => Feature::Metrics.is_used(context),
        Role::LetterIngest | Role::ResultIngest => Feature::Letters.is_used(context),
        Role::AlarmIngest | Role::UrgentAlarmIngest => Feature::Alarms.is_used(context),
        Role::Adoption => ingest::has_topics_to_adopt(context),
    }
}

/// Runs one task of `role` until it is revoked or fails.
fn work(task: &Task, role: Role, shards: Shards) -> Result<()> {
    let Shards { control, delivery } = shards;
    // A shard claims its task only once its feature is in use.
    if !matches!(role, Role::Shards | Role::DeliveryShards) {
        task.claim()?;
    }
    match role {
        Role::ControlIngest => ingest::run(task, ControlIngest::new(task, shards)),
        Role::HeartbeatIngest => ingest::run(task, HeartbeatIngest::new(task, shards)?),
        // A *result* is a service's report on a retry.
        Role::ResultIngest => ingest::run(task, ResultIngest::new(task, shards)),
        Role::AlarmIngest => ingest::run(task, AlarmIngest::<false>::new(task, delivery)?),
        Role::UrgentAlarmIngest => ingest::run(task, AlarmIngest::<true>::new(task, delivery)?),
        Role::MetricsIngest => ingest::run(task, MetricsIngest::new(task, control)?),
        Role::LetterIngest => ingest::run(task, LetterIngest::new(task, delivery)?),
        // To adopt another framework's dead-letter topic is to read its records as dead letters.
        Role::Adoption => ingest::adopt_topics(task, delivery),
        Role::Shards => run_control_shard(task, control),
        Role::DeliveryShards => run_delivery_shard(task, delivery),
    }
}

/// Creates the topics that are missing, checks the others, and returns the counts of shards. It
/// waits for Kafka without a time limit.
async fn prepare_topics(context: &Context) -> Result<Shards> {
    let kafka = &context.kafka;
    loop {
        let prepared = async {
            let metadata = tokio::task::block_in_place(|| kafka.admin.cluster_metadata())?;
            let advertised = metadata.brokers.iter().map(|(host, _)| host.as_str());
            let is_local = kafka.cluster.brokers.split(',').chain(advertised).all(is_loopback);
            context.is_kafka_on_loopback.get_or_init(|| is_local);
            // `false` means that this is no dry run.
            topics::ensure(&kafka.admin, &kafka.prefix, &context.topic_options, false).await
        };
        match prepared.await {
            Ok(prepared) => {
                if let Some(refused) = prepared.refused_tuning() {
                    tracing::info!("{refused}");
                }
                let Prepared { shards, problems, with_small_segments, .. } = prepared;
                context.with_small_segments.get_or_init(|| with_small_segments);
                let (fatal, tolerable): (Vec<_>, Vec<_>) =
                    problems.into_iter().partition(|problem| problem.is_fatal);
                tolerable.iter().for_each(|problem| tracing::warn!("{problem}"));
                if !fatal.is_empty() {
                    bail!("{}", Vec::from_iter(fatal.iter().map(ToString::to_string)).join("\n"));
                }
                return Ok(shards);
            }
            Err(error) => kafka.status.failed(format_args!("{error:#}")),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
