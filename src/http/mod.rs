//! The HTTP side: reading views, publishing events, and the exporter.

mod burrow;
mod delivery_series;
mod exporter;
mod kafka_exporter;
mod metrics;
mod problem;
mod publish;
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
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::{get, post};
use tokio::net::TcpListener;
use tower_http::timeout::TimeoutLayer;

pub use exporter::Exporter;

use self::problem::Problem;
use crate::events::limits;
use crate::runtime::Context;

struct App {
    context: Arc<Context>,
    exporter: Exporter,
    /// Whether the views have been seen to be current since this copy started.
    is_warm: AtomicBool,
}

type Shared = axum::extract::State<Arc<App>>;

const INDEX: &str = "Weir

GET  /api/v1/status  /api/v1/services  /api/v1/services/{name}  /api/v1/groups  /api/v1/groups/{group}
GET  /api/v1/metrics  /api/v1/metrics/{eventType}  /api/v1/replicas/{service}
POST /api/v1/registrations  /api/v1/heartbeats  /api/v1/overrides  /api/v1/metrics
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
        .layer(DefaultBodyLimit::max(limits::RECORD_BYTES))
        .layer(TimeoutLayer::with_status_code(
            StatusCode::SERVICE_UNAVAILABLE,
            Duration::from_secs(30),
        ))
        .with_state(Arc::new(App { context, exporter, is_warm: AtomicBool::new(false) }));
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, service).with_graceful_shutdown(stop.cancelled_owned()).await?)
}
