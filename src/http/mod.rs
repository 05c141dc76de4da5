//! The HTTP side: reading views, publishing events, and the exporter.

mod alarms;
pub mod answers;
mod burrow;
mod delivery_series;
mod exporter;
mod kafka_exporter;
mod letters;
mod metrics;
mod paging;
mod problem;
mod publish;
pub mod queries;
mod read;
mod readiness;
mod replicas;
mod series;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tower_http::timeout::TimeoutLayer;

pub use exporter::Exporter;
pub use paging::MOST_ROWS;

use self::problem::Problem;
use crate::domain::settings::Settings;
use crate::domain::view::{Place, Table};
use crate::runtime::Context;
use crate::views::Unavailable;

struct App {
    context: Arc<Context>,
    exporter: Exporter,
    /// Whether the views have been seen to be current since this copy started.
    is_warm: AtomicBool,
    /// Turns at reading a letter's payload from Kafka.
    fetches: Arc<Semaphore>,
}

impl App {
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
            let view = self.context.views.read(Place(table, *shard), name).await?;
            views.push(view.ok_or(Unavailable::Filling)?);
        }
        Ok(views)
    }
}

type Shared = axum::extract::State<Arc<App>>;

const INDEX: &str = "Weir

GET  /api/v1/status  /api/v1/services  /api/v1/services/{name}  /api/v1/groups  /api/v1/groups/{group}
GET  /api/v1/metrics  /api/v1/metrics/{eventType}  /api/v1/replicas/{service}
GET  /api/v1/letters  /api/v1/letters/summary  /api/v1/letter?service=&id=  /api/v1/letter/payload?service=&id=
GET  /api/v1/alarms  /api/v1/alarms/summary  /api/v1/alarms/{alarmId}
POST /api/v1/registrations  /api/v1/heartbeats  /api/v1/overrides  /api/v1/metrics
POST /api/v1/dead-letters  /api/v1/results  /api/v1/alarms
GET  /v3/kafka  (Burrow's routes, if lag.burrow_cluster is set)
GET  /healthz  /readyz  /metrics
";

/// Serves until the context is stopped.
pub async fn serve(listener: TcpListener, context: Arc<Context>, exporter: Exporter) -> Result<()> {
    let stop = context.stop.clone();
    let api = Router::new()
        .route("/status", get(read::status))
        .route("/services", get(read::services))
        .route("/services/{*name}", get(read::service))
        .route("/replicas/{*name}", get(replicas::wanted))
        .route("/groups", get(read::groups))
        .route("/groups/{*name}", get(read::group))
        .route("/metrics", get(metrics::all).post(publish::metrics))
        .route("/metrics/{*event_type}", get(metrics::one))
        .route("/letters", get(letters::list))
        .route("/letters/summary", get(letters::summary))
        .route("/letter", get(letters::one))
        .route("/letter/payload", get(letters::payload))
        .route("/alarms", get(alarms::list).post(publish::alarms))
        .route("/alarms/summary", get(alarms::summary))
        .route("/alarms/{alarm_id}", get(alarms::one))
        .route("/dead-letters", post(publish::dead_letters))
        .route("/results", post(publish::results))
        .route("/registrations", post(publish::registrations))
        .route("/heartbeats", post(publish::heartbeats))
        .route("/overrides", post(publish::overrides));
    let router = Router::new()
        .route("/", get(async || INDEX))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness::check))
        .route("/metrics", get(exporter::scrape))
        .nest("/api/v1", api)
        .merge(burrow::routes())
        .fallback(async || Problem(StatusCode::NOT_FOUND, "no such route; GET / lists them".into()))
        .layer(TimeoutLayer::with_status_code(
            StatusCode::SERVICE_UNAVAILABLE,
            Duration::from_secs(30),
        ))
        .with_state(Arc::new(App {
            context,
            exporter,
            is_warm: AtomicBool::new(false),
            fetches: Arc::new(Semaphore::new(letters::FETCHES)),
        }));
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, service).with_graceful_shutdown(stop.cancelled_owned()).await?)
}
