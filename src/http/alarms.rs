//! The routes that read alarms.

use std::convert::identity;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::answers::{AlarmPage, AlarmSummary};
use super::paging::{self, Walk};
use super::queries::{AlarmQuery, Asked};
use super::{App, Problem, Shared};
use crate::api::view::Table;
use crate::domain::alarms::{AlarmShardView, AlarmState, AlarmView};
use crate::domain::delivery::{AlarmFigures, alarm_shard, alarm_shards};
use crate::events::Millis;
use crate::store::Unavailable;

async fn statuses(app: &App, shards: &[i32]) -> Result<Vec<AlarmShardView>, Unavailable> {
    app.shard_views(Table::AlarmShard, shards, AlarmShardView::NAME).await
}

/// Alarms.
///
/// The undelivered, oldest first; then those that have ended, newest first.
#[utoipa::path(
    get, path = "/api/v1/alarms", operation_id = "listAlarms", tag = "alarms",
    params(AlarmQuery),
    responses((status = OK, body = AlarmPage))
)]
pub async fn list(
    State(app): Shared,
    Asked(asked): Asked<AlarmQuery>,
) -> Result<Json<AlarmPage>, Problem> {
    let (test, limit) = (asked.test(app.clock.now())?, paging::limit(asked.limit)?);
    let (open, ended) = (AlarmView::OPEN, AlarmView::ENDED);
    let mut after =
        asked.cursor.as_ref().map(|at| paging::place(at, &[open, ended])).transpose()?;
    let wants_ended = asked.state.map(AlarmState::has_ended);
    let shards: Vec<_> = alarm_shards(app.delivery_shards()?).collect();
    let (views, shards) = (&*app.store, &shards[..]);
    let (mut alarms, mut next) = (Vec::new(), None);

    let within_open = after.take_if(|place| place.starts_with(open));
    if after.is_none() && wants_ended != Some(true) {
        let walk = Walk { views, shards, within: open, is_reversed: false, extra: [].into() };
        let after = within_open.unwrap_or_else(|| open.to_owned());
        (alarms, next) = walk.read(after, limit, &test, identity).await?;
    }
    if next.is_none() && wants_ended != Some(false) {
        let mut walk = Walk { views, shards, within: ended, is_reversed: true, extra: [].into() };
        for alarm in statuses(&app, shards).await?.iter().flat_map(|view| &view.recent) {
            let json = serde_json::to_string(alarm).map_err(Unavailable::from)?;
            walk.extra.insert(alarm.place(), json);
        }
        let after = after.unwrap_or_else(|| format!("{ended}~"));
        let (more, last) = walk.read(after, limit - alarms.len(), &test, identity).await?;
        alarms.extend(more);
        next = last;
    }
    Ok(Json(AlarmPage { alarms, next: next.map(paging::cursor) }))
}

/// One alarm.
#[utoipa::path(
    get, path = "/api/v1/alarms/{alarmId}", operation_id = "getAlarm", tag = "alarms",
    params(("alarmId" = String, Path)),
    responses((status = OK, body = AlarmView))
)]
pub async fn one(State(app): Shared, Path(id): Path<String>) -> Result<Json<AlarmView>, Problem> {
    let shard = alarm_shard(&id, app.delivery_shards()?);
    if let Some(json) = app.store.row(shard, "", &id).await? {
        return Ok(Json(serde_json::from_str(&json).map_err(Unavailable::from)?));
    }
    let mut recent = statuses(&app, &[shard]).await?.into_iter().flat_map(|view| view.recent);
    recent.find(|alarm| alarm.notice.alarm_id == id).map(Json).ok_or_else(|| {
        let cause = format!(
            "no alarm {id:?} is undelivered or has lately ended; the outcomes topic has older ones"
        );
        Problem(StatusCode::NOT_FOUND, cause)
    })
}

/// Figures of alarms, and the health of each receiver.
#[utoipa::path(
    get, path = "/api/v1/alarms/summary", operation_id = "getAlarmSummary", tag = "alarms",
    responses((status = OK, body = AlarmSummary))
)]
pub async fn summary(State(app): Shared) -> Result<Json<AlarmSummary>, Problem> {
    let (at, figures) = totals(&app).await?;
    Ok(Json(AlarmSummary { at, figures }))
}

/// The figures of all shards, and when their oldest part was written.
pub async fn totals(app: &App) -> Result<(Millis, AlarmFigures), Unavailable> {
    let shards: Vec<_> = alarm_shards(app.delivery_shards()?).collect();
    let views = statuses(app, &shards).await?;
    Ok((
        views.iter().map(|view| view.at).min().unwrap_or_default(),
        views.iter().fold(AlarmFigures::default(), |all, view| all.merged(&view.figures)),
    ))
}
