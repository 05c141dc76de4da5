//! The HTTP side: reading views, publishing events, and the exporter.

mod access;
mod alarms;
pub mod answers;
mod burrow;
mod console;
mod delivery_series;
mod exporter;
mod exposition;
mod history;
mod kafka_exporter;
mod letters;
mod listener;
mod logs;
mod metrics;
mod overview;
mod paging;
mod problem;
mod publish;
pub mod queries;
mod read;
mod readiness;
mod replicas;
mod routes;
mod search;
mod series;
mod stream;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

pub use access::Gate;
pub use exporter::Exporter;
pub use paging::MOST_ROWS;
pub use publish::UNCONFIRMED;

use self::problem::Problem;
use crate::api::view::{ShardTable, Table};
use crate::domain::settings::Settings;
use crate::events::{Decision, Millis, Rejected, Topic};
use crate::kafka::topics::Shards;
use crate::kafka::{Clock, KafkaHandle};
use crate::runtime::{Context, Tail};
use crate::store::{Store, Unavailable};

struct App {
    kafka: Arc<KafkaHandle>,
    store: Arc<Store>,
    clock: Arc<Clock>,
    started_at: Millis,
    stop: CancellationToken,
    /// The counts of shards, which are known once the topics exist.
    shards: Arc<OnceLock<Shards>>,
    settings_in_force: watch::Receiver<Option<Arc<Settings>>>,
    exporter: Exporter,
    /// Whether the views have been seen to be current since this copy started.
    is_warm: AtomicBool,
    /// Turns at reading a letter's payload from Kafka.
    fetches: Arc<Semaphore>,
    decisions: Arc<Tail<Decision>>,
    rejected: Arc<Tail<Rejected>>,
    listeners: stream::Listeners,
}

impl App {
    fn new(context: &Context, exporter: Exporter) -> Arc<Self> {
        let Context { kafka, registry, stop, .. } = context;
        Arc::new(Self {
            exporter,
            is_warm: AtomicBool::new(false),
            fetches: Arc::new(Semaphore::new(letters::FETCHES)),
            decisions: Tail::new(
                kafka.clone(),
                registry.clone(),
                stop.clone(),
                Topic::Decisions,
                logs::DECISION_OFFSETS,
            ),
            rejected: Tail::new(
                kafka.clone(),
                registry.clone(),
                stop.clone(),
                Topic::Rejected,
                logs::REJECTED_OFFSETS,
            ),
            listeners: stream::Listeners::new(),
            kafka: kafka.clone(),
            store: context.store.clone(),
            clock: context.clock.clone(),
            started_at: context.started_at,
            stop: stop.clone(),
            shards: context.shards.clone(),
            settings_in_force: context.settings_in_force.subscribe(),
        })
    }

    /// The defaults cannot stand in for them: they name credentials, and decide verdicts.
    fn settings(&self) -> Result<Arc<Settings>, Problem> {
        self.settings_in_force.borrow().clone().ok_or_else(|| {
            let cause = self.kafka.status.check().err();
            Problem::away(cause.unwrap_or("the configuration has not been read yet".into()))
        })
    }

    fn delivery_shards(&self) -> Result<i32, Unavailable> {
        Ok(self.shards.get().ok_or(Unavailable::Filling)?.delivery)
    }

    /// One view that each of these shards must have written.
    async fn shard_views<T: DeserializeOwned>(
        &self,
        table: Table,
        shards: &[i32],
        name: &str,
    ) -> Result<Vec<T>, Unavailable> {
        let mut views = Vec::new();
        for shard in shards {
            let view = self.store.read(ShardTable(table, *shard), name).await?;
            views.push(view.ok_or(Unavailable::Filling)?);
        }
        Ok(views)
    }
}

type Shared = axum::extract::State<Arc<App>>;

/// Serves until the context is stopped.
pub async fn serve(
    listener: TcpListener,
    context: Arc<Context>,
    exporter: Exporter,
    gate: Arc<Gate>,
) -> Result<()> {
    let stop = context.stop.clone();
    let app = App::new(&context, exporter);
    tokio::spawn(stop.clone().run_until_cancelled_owned(stream::poll(app.clone())));
    let router = routes::router()?.with_state(app);
    Ok(listener::serve(listener, gate.guard(router), gate.tls(), stop).await?)
}
