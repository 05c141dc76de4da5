//! What an orchestrator and a load balancer ask.

use std::sync::atomic::Ordering;

use axum::extract::State;
use axum::http::StatusCode;

use super::{Problem, Shared};
use crate::api::fleet::FleetView;
use crate::api::view::Table;
use crate::store::Unavailable;

/// Whether the process serves HTTP.
#[utoipa::path(
    get, path = "/healthz", operation_id = "getHealth", tag = "weir",
    security(()),
    responses((status = OK, body = String))
)]
pub async fn alive() -> &'static str {
    "ok\n"
}

/// Whether this copy should be sent requests.
///
/// Ready once Kafka answers and some copy runs the fleet. Redis being away does not count against
/// it: a balancer would then cut off the route by which operators pause a service.
#[utoipa::path(
    get, path = "/readyz", operation_id = "getReadiness", tag = "weir",
    security(()),
    responses((status = OK, body = String))
)]
pub async fn check(State(app): Shared) -> Result<&'static str, Problem> {
    let unready = |cause: String| Problem(StatusCode::SERVICE_UNAVAILABLE, cause);
    app.kafka.status.check().map_err(unready)?;
    app.settings()?;
    if app.is_warm.load(Ordering::Relaxed) {
        return Ok("ready\n");
    }
    let fleet = match app.store.read::<FleetView>(Table::Fleet, FleetView::NAME).await {
        Err(Unavailable::Redis(_)) => return Ok("ready, without Redis\n"),
        read => read?,
    };
    if !fleet.is_some_and(|fleet| fleet.current && fleet.at >= app.started_at) {
        return Err(unready("no copy has caught up with the fleet's inputs yet".into()));
    }
    app.is_warm.store(true, Ordering::Relaxed);
    Ok("ready\n")
}
