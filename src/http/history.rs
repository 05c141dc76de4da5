//! The route for charts of lag, age and consumers.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;

use super::queries::Asked;
use super::{Problem, Shared};
use crate::api::history::{History, Subject};
use crate::events::{GroupName, Invalid, QueueName, ServiceName, TimeRange};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// With `queue`, and without `group`.
    service: Option<ServiceName>,
    queue: Option<QueueName>,
    group: Option<GroupName>,
    /// A time, or a duration back from now.
    since: Option<String>,
    until: Option<String>,
}

/// The last hour of a queue or a group.
#[utoipa::path(
    get, path = "/api/v1/history", operation_id = "getHistory", tag = "fleet",
    params(HistoryQuery),
    responses((status = OK, body = History))
)]
pub async fn show(
    State(app): Shared,
    Asked(asked): Asked<HistoryQuery>,
) -> Result<Json<History>, Problem> {
    let subject = match (&asked.service, &asked.queue, &asked.group) {
        (Some(service), Some(queue), None) => Subject::Queue(service, queue),
        (None, None, Some(group)) => Subject::Group(group),
        _ => return Err(Invalid::new("give a service and a queue, or a group").into()),
    };
    let now = app.clock.now();
    let range = TimeRange::bounds(asked.since.as_deref(), asked.until.as_deref(), now)?;
    let mut history = History::over(range, now);
    app.store.read_history(&mut history, subject).await?;
    Ok(Json(history))
}
