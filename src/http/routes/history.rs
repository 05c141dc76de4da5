//! The route for charts of lag, age and consumers.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::api::history::{History, Subject};
use crate::api::scope::Scope;
use crate::events::{GroupName, Invalid, QueueName, ServiceName, TimeRange};
use crate::http::access::scoped;
use crate::http::app::AppState;
use crate::http::params::Params;
use crate::http::problem::Problem;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// A service. Give it with `queue`, and without `group`.
    service: Option<ServiceName>,
    /// One of the service's queues.
    queue: Option<QueueName>,
    /// A watched consumer group.
    group: Option<GroupName>,
    /// The start of the range: a time, or a duration back from now such as `2h`.
    since: Option<String>,
    /// The end of the range, in the same form as `since`.
    until: Option<String>,
}

/// Returns the lag, age and consumers of a queue or a group over the last hour.
#[utoipa::path(
    get, path = "/api/v1/history", operation_id = "getHistory", tag = "fleet",
    params(HistoryQuery),
    responses((status = OK, body = History))
)]
pub async fn show(
    State(app): AppState,
    scope: Scope,
    Params(query): Params<HistoryQuery>,
) -> Result<Json<History>, Problem> {
    let subject = match (&query.service, &query.queue, &query.group) {
        (Some(service), Some(queue), None) => Subject::Queue(service, queue),
        (None, None, Some(group)) => Subject::Group(group),
        _ => return Err(Invalid::new("give a service and a queue, or a group").into()),
    };
    match subject {
        Subject::Queue(service, _) => scoped::check_service(&scope, service)?,
        Subject::Group(group) => scoped::check_group(&app, &scope, group).await?,
    }
    let now = app.clock.now();
    let range = TimeRange::bounds(query.since.as_deref(), query.until.as_deref(), now)?;
    let mut history = History::over(range, now);
    app.store.read_history(&mut history, subject).await?;
    Ok(Json(history))
}
