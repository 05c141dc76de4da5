//! The processor: ingest, the journal, shards and their transactions. All I/O of the control loop
//! is here, around the pure machines of `domain`.

mod adoption;
pub mod backtest;
pub mod batch;
mod bookmarks;
mod bulk;
mod clock;
mod context;
mod control;
mod control_topics;
mod deliveries;
pub mod drivers;
mod ingest;
mod intake;
mod lease;
mod letters;
mod observers;
mod outbox;
mod payloads;
mod prompt;
mod settings;
mod shard;
mod shared_retries;
mod sources;
mod tail;
mod ticker;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

pub use context::{Context, Options};
pub use payloads::Fetcher;
pub use settings::reload;
pub use tail::Tail;

use crate::domain::probe::is_loopback;
use crate::events::Topic;
use crate::kafka::topics::{self, Shards};

/// Runs until `context.stop` is cancelled and every partition has been handed back.
pub async fn run(context: Arc<Context>) -> Result<()> {
    let Some(shards) = context.stop.run_until_cancelled(prepare_topics(&context)).await else {
        return Ok(());
    };
    let shards = shards?;
    context.shards.get_or_init(|| shards);
    let threads = [
        context.spawn("ticker", ticker::run)?,
        context.spawn("settings", settings::follow)?,
        context.spawn("prompt-lease", move |context| {
            lease::hold(
                context,
                "prompt",
                Topic::Overrides,
                |slot| slot == 0,
                move |lease| ingest::run(lease, prompt::Prompt::new(lease, shards)),
            )
        })?,
        context.spawn("bulk-lease", move |context| {
            lease::hold(
                context,
                "bulk",
                Topic::Journal,
                |slot| slot < shards.control,
                move |lease| ingest::run(lease, bulk::Bulk::new(lease, shards.control)?),
            )
        })?,
        context.spawn("shard-lease", move |context| {
            lease::hold(
                context,
                "shards",
                Topic::Journal,
                |slot| slot < shards.control,
                move |lease| control::run(lease, shards.control),
            )
        })?,
        context.spawn("letter-lease", move |context| {
            let work = move |lease: &lease::Lease| {
                ingest::run(lease, intake::Intake::new(lease, shards.delivery)?)
            };
            lease::hold(context, "letters", Topic::Overrides, |slot| slot == 0, work)
        })?,
        context.spawn("adoption-lease", move |context| adoption::run(context, shards.delivery))?,
        context.spawn("delivery-lease", move |context| {
            let work = move |lease: &lease::Lease| deliveries::run(lease, shards.delivery);
            lease::hold(
                context,
                "deliveries",
                Topic::DeliveryJournal,
                |slot| slot < shards.delivery,
                work,
            )
        })?,
    ];
    if let Err(error) = crate::dispatch::run(context.clone(), shards.delivery).await {
        context.fail(error);
    }
    tokio::task::spawn_blocking(|| threads.map(|thread| thread.join().is_ok())).await?;
    context.outcome()
}

/// Waits for Kafka, however long that takes.
async fn prepare_topics(context: &Context) -> Result<Shards> {
    let Options { cluster, prefix, topics, .. } = &context.options;
    loop {
        let prepared = async {
            let layout = tokio::task::block_in_place(|| context.inspector.layout())?;
            let advertised = layout.brokers.iter().map(|(host, _)| host.as_str());
            let mut addresses = cluster.brokers.split(',').chain(advertised);
            let is_local = addresses.all(is_loopback);
            context.is_kafka_on_loopback.get_or_init(|| is_local);
            topics::ensure(cluster, &context.inspector, prefix, topics, false).await
        };
        match prepared.await {
            Ok((shards, harms)) => {
                let (fatal, tolerable): (Vec<_>, Vec<_>) =
                    harms.into_iter().partition(|harm| harm.is_fatal);
                tolerable.iter().for_each(|harm| tracing::warn!("{harm}"));
                if !fatal.is_empty() {
                    bail!(
                        "{}",
                        fatal.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
                    );
                }
                return Ok(shards);
            }
            Err(error) => context.kafka.failed(format_args!("{error:#}")),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Lowers the priority of this thread, and of those that it starts, so that a backlog of metrics
/// does not delay a pause where cores are few. Elsewhere than on Linux it would lower the process's.
fn yield_to_the_prompt_lane() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::nice(10) {
        tracing::debug!(%error, "cannot lower the priority of bulk work");
    }
}
