//! The route for charts of lag, age and consumers. The last hour comes from Redis, and earlier
//! times from the *rollups* in Kafka, which have the peaks of a minute or an hour.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;

use crate::api::history::{History, MINUTE, STEP, Subject};
use crate::api::scope::Scope;
use crate::events::{GroupName, Invalid, QueueName, ServiceName, TimeRange};
use crate::http::access::scoped;
use crate::http::app::AppState;
use crate::http::params::Params;
use crate::http::problem::Problem;
use crate::runtime::past;

/// How long an answer that comes from Kafka waits for what Redis can add.
pub const REDIS_TIMEOUT: Duration = Duration::from_secs(1);
/// How long an answer that comes from Redis waits to learn whether Kafka has more.
const KAFKA_TIMEOUT: Duration = Duration::from_secs(1);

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
    /// The start of the range: a time, or a duration back from now such as `2h`. The default is an
    /// hour ago.
    since: Option<String>,
    /// The end of the range, in the same form as `since`.
    until: Option<String>,
}

/// Returns the lag, age and consumers of a queue or a group, for any range of the last seven days.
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
    if history.step_ms == STEP {
        // The samples in Redis can start late because Weir is new, or because they were lost. Only
        // in the second case does Kafka have rollups from before then.
        let written = history.from..app.store.read_history(&mut history, subject, now).await?;
        if written.is_empty() {
            return Ok(Json(history));
        }
        let were_lost = app.read_past(move |app| past::has_rollups(&app.kafka, written));
        if !matches!(timeout(KAFKA_TIMEOUT, were_lost).await, Ok(Ok(true))) {
            return Ok(Json(history));
        }
        history = history.in_steps_of(MINUTE);
    }
    let name = subject.name();
    let read = app.read_past(move |app| {
        let blank = history.clone();
        let kept_from = past::read_rollups(&app.kafka, &name, &blank, now, |rollup| {
            if let Some(text) = rollup.series.get(&name) {
                history.add(text, rollup.from, rollup.step_ms);
            }
        })?;
        history.complete &= history.from >= kept_from;
        Ok(history)
    });
    let mut history = read.await?;
    // Redis adds the samples that have not reached Kafka yet.
    timeout(REDIS_TIMEOUT, app.store.read_history(&mut history, subject, now)).await.ok();
    Ok(Json(history))
}
