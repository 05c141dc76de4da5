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

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

pub use access::Gate;
pub use exporter::Exporter;
pub use paging::MOST_ROWS;
pub use publish::UNCONFIRMED;

use self::problem::Problem;
use crate::api::view::{ShardTable, Table};
use crate::domain::settings::Settings;
use crate::events::{Decision, Rejected, Topic};
use crate::runtime::{Context, Tail};
use crate::store::Unavailable;

struct App {
    context: Arc<Context>,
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
    fn new(context: Arc<Context>, exporter: Exporter) -> Arc<Self> {
        Arc::new(Self {
            exporter,
            is_warm: AtomicBool::new(false),
            fetches: Arc::new(Semaphore::new(letters::FETCHES)),
            decisions: Tail::new(&context, Topic::Decisions, logs::DECISION_OFFSETS),
            rejected: Tail::new(&context, Topic::Rejected, logs::REJECTED_OFFSETS),
            listeners: stream::Listeners::new(),
            context,
        })
    }

    /// The defaults cannot stand in for them: they name credentials, and decide verdicts.
    fn settings(&self) -> Result<Arc<Settings>, Problem> {
        self.context.settings().ok_or_else(|| {
            let cause = self.context.kafka.check().err();
            Problem::away(cause.unwrap_or("the configuration has not been read yet".into()))
        })
    }

    fn delivery_shards(&self) -> Result<i32, Unavailable> {
        Ok(self.context.shards.get().ok_or(Unavailable::Filling)?.delivery)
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
            let view = self.context.views.read(ShardTable(table, *shard), name).await?;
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
    let app = App::new(context, exporter);
    tokio::spawn(stop.clone().run_until_cancelled_owned(stream::poll(app.clone())));
    let router = routes::router()?.with_state(app);
    Ok(listener::serve(listener, gate.guard(router), gate.tls(), stop).await?)
}
