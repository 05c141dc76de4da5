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

use super::context::Context;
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
    let Shards { control, delivery } = shards;
    // The ticker lists the inputs' end offsets, from which readers compute their watermarks. A
    // *result* is a service's report on a retry. `AlarmIngest::<true>` reads the urgent alarms.
    let threads = [
        context.spawn("ticker", ticker::run)?,
        context.spawn("settings", settings::follow)?,
        join(&context, Role::ControlIngest, 1, move |task| {
            ingest::run(task, ControlIngest::new(task, shards))
        })?,
        join(&context, Role::HeartbeatIngest, 1, move |task| {
            ingest::run(task, HeartbeatIngest::new(task, shards)?)
        })?,
        join(&context, Role::ResultIngest, 1, move |task| {
            ingest::run(task, ResultIngest::new(task, shards))
        })?,
        join(&context, Role::AlarmIngest, 1, move |task| {
            ingest::run(task, AlarmIngest::<false>::new(task, delivery)?)
        })?,
        join(&context, Role::UrgentAlarmIngest, 1, move |task| {
            ingest::run(task, AlarmIngest::<true>::new(task, delivery)?)
        })?,
        join(&context, Role::MetricsIngest, control, move |task| {
            ingest::run(task, MetricsIngest::new(task, control)?)
        })?,
        join(&context, Role::LetterIngest, 1, move |task| {
            ingest::run(task, LetterIngest::new(task, delivery)?)
        })?,
        // To adopt another framework's dead-letter topic is to read its records as dead letters.
        context.spawn("adoption-group", move |context| ingest::adopt_topics(context, delivery))?,
        join(&context, Role::Shards, control, move |task| run_control_shard(task, control))?,
        join(&context, Role::DeliveryShards, delivery, move |task| {
            run_delivery_shard(task, delivery)
        })?,
    ];
    // `dispatch` runs the workers that make the calls which retry dead letters and deliver alarms.
    if let Err(error) = dispatch::run(context.dispatch_handles(delivery)).await {
        context.fail(error);
    }
    tokio::task::spawn_blocking(|| threads.map(|thread| thread.join().is_ok())).await?;
    context.outcome()
}

/// Starts the thread that keeps this node in one role's consumer group, which has `tasks` tasks.
fn join(
    context: &Arc<Context>,
    role: Role,
    tasks: i32,
    work: impl Fn(&Task) -> Result<()> + Send + Sync + 'static,
) -> Result<JoinHandle<()>> {
    context.spawn(&format!("{}-group", role.name()), move |context| {
        membership::run(context, &TaskGroup { role, tasks, work: Arc::new(work) })
    })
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
