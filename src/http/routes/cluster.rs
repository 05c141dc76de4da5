//! The routes that describe the Kafka cluster on which Weir runs.

use axum::Json;
use axum::extract::State;

use crate::api::cluster::ClusterView;
use crate::events::Topic;
use crate::http::app::AppState;
use crate::http::problem::Problem;

/// Returns the brokers, the prefix of Weir's topics, and the flags with which kcat signs in.
#[utoipa::path(
    get, path = "/api/v1/cluster", operation_id = "getCluster", tag = "weir",
    responses((status = OK, body = ClusterView))
)]
pub async fn show(State(app): AppState) -> Json<ClusterView> {
    let cluster = &app.kafka.cluster;
    Json(ClusterView::new(&cluster.brokers, &app.kafka.prefix, &cluster.properties))
}

/// Lists the names of the topics that Weir may describe, apart from its own.
#[utoipa::path(
    get, path = "/api/v1/topics", operation_id = "listTopics", tag = "weir",
    responses((status = OK, body = Vec<String>))
)]
pub async fn topics(State(app): AppState) -> Result<Json<Vec<String>>, Problem> {
    let kafka = app.kafka.clone();
    let metadata = tokio::task::spawn_blocking(move || kafka.admin.cluster_metadata()).await?;
    let metadata = metadata.map_err(|error| Problem::unavailable(format!("{error:#}")))?;
    let names = metadata.partitions.into_keys();
    Ok(Json(names.filter(|name| !Topic::is_own(name, &app.kafka.prefix)).collect()))
}
