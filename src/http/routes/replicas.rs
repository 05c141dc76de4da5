//! The route that tells Kubernetes how many instances a service needs, through KEDA's metrics-api
//! scaler.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use crate::api::fleet::{FleetView, ServiceView};
use crate::api::responses::Replicas;
use crate::api::scope::Scope;
use crate::api::view::Table;
use crate::http::access::scoped;
use crate::http::app::AppState;
use crate::http::problem::Problem;
use crate::store::Unavailable;

/// Returns how many instances a service should have.
///
/// If the number is unknown or out of date, the answer is 503, which makes KEDA leave the count as
/// it is.
#[utoipa::path(
    get, path = "/api/v1/replicas/{*service}", operation_id = "getReplicas", tag = "fleet",
    params(("service" = String, Path, description = "The service's name.")),
    responses((status = OK, body = Replicas))
)]
pub async fn wanted(
    State(app): AppState,
    scope: Scope,
    Path(name): Path<String>,
) -> Result<Json<Replicas>, Problem> {
    scoped::check_service(&scope, &name)?;
    let (store, unknown) = (&app.store, |cause| Problem(StatusCode::SERVICE_UNAVAILABLE, cause));
    // The view is missing while Weir fills Redis, and not `current` while it is cut off from Kafka.
    let fleet: FleetView =
        store.read(Table::Fleet, FleetView::NAME).await?.ok_or(Unavailable::Filling)?;
    if !fleet.current || app.clock.now() - fleet.at > FleetView::MAX_AGE {
        return Err(unknown("Weir is behind the fleet's inputs".into()));
    }
    let service: Option<ServiceView> = store.read(Table::Services, &name).await?;
    let queues = service.iter().flat_map(|service| &service.queues);
    let scaled = queues.filter_map(|queue| {
        Some((&queue.name, queue.autoscale.as_ref().filter(|scaler| !scaler.dry_run)?))
    });
    let mut largest = None;
    for (queue, scaler) in scaled {
        largest = largest.max(Some(
            scaler.replicas.ok_or_else(|| unknown(format!("queue {queue}: {}", scaler.reason)))?,
        ));
    }
    let replicas = largest.ok_or_else(|| {
        Problem(StatusCode::NOT_FOUND, format!("no queue of a service {name:?} is autoscaled"))
    })?;
    Ok(Json(Replicas { service: name, replicas }))
}
