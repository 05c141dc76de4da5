//! The routes that read alarms from Redis, and the one that tests a receiver. Alarms are divided
//! among *shards*. Each shard writes a row for each alarm, and a *view* with its counts and its
//! recently ended alarms.

use std::convert::identity;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use crate::api::alarms::{AlarmShardView, AlarmView};
use crate::api::described::DescribedAlarm;
use crate::api::queries::AlarmQuery;
use crate::api::responses::{AlarmPage, AlarmSummary, ReceiverTest};
use crate::api::view::Table;
use crate::dispatch::send_sample;
use crate::domain::alarms::AlarmState;
use crate::domain::delivery::{AlarmFigures, Origin, alarm_shard, alarm_shards};
use crate::events::Millis;
use crate::http::app::{App, AppState};
use crate::http::paging::{self, RowScan};
use crate::http::params::Params;
use crate::http::problem::Problem;
use crate::store::Unavailable;

async fn shard_views(app: &App, shards: &[i32]) -> Result<Vec<AlarmShardView>, Unavailable> {
    app.shard_views(Table::AlarmShard, shards, AlarmShardView::NAME).await
}

/// Lists alarms.
///
/// Undelivered alarms come first, oldest first. Those that have ended follow, newest first.
#[utoipa::path(
    get, path = "/api/v1/alarms", operation_id = "listAlarms", tag = "alarms",
    params(AlarmQuery),
    responses((status = OK, body = AlarmPage))
)]
pub async fn list(
    State(app): AppState,
    Params(query): Params<AlarmQuery>,
) -> Result<Json<AlarmPage>, Problem> {
    let (is_wanted, limit) = (query.predicate(app.clock.now())?, paging::limit(query.limit)?);
    // These start the sort keys of undelivered alarms, and of those that have ended.
    let (open, ended) = (AlarmView::OPEN, AlarmView::ENDED);
    let mut after =
        query.cursor.as_ref().map(|at| paging::decode_cursor(at, &[open, ended])).transpose()?;
    let wants_ended = query.state.map(AlarmState::has_ended);
    let shards: Vec<_> = alarm_shards(app.delivery_shards()?).collect();
    let (store, shards) = (&*app.store, &shards[..]);
    let (mut alarms, mut next) = (Vec::<AlarmView>::new(), None);

    let open_cursor = after.take_if(|key| key.starts_with(open));
    if after.is_none() && wants_ended != Some(true) {
        let scan = RowScan { store, shards, prefix: open, is_reversed: false, extra: [].into() };
        let after = open_cursor.unwrap_or_else(|| open.to_owned());
        (alarms, next) = scan.read(after, limit, &is_wanted, identity).await?;
    }
    if next.is_none() && wants_ended != Some(false) {
        let mut scan =
            RowScan { store, shards, prefix: ended, is_reversed: true, extra: [].into() };
        // An ended alarm's row may be gone, so the scan merges in those that the views still list.
        for alarm in shard_views(&app, shards).await?.iter().flat_map(|view| &view.recent) {
            let json = serde_json::to_string(alarm).map_err(Unavailable::from)?;
            scan.extra.insert(alarm.sort_key(), json);
        }
        // This scan runs backwards, and `~` sorts after the hex time in every key.
        let after = after.unwrap_or_else(|| format!("{ended}~"));
        let (more, last) = scan.read(after, limit - alarms.len(), &is_wanted, identity).await?;
        alarms.extend(more);
        next = last;
    }
    let alarms = alarms.into_iter().map(Into::into).collect();
    Ok(Json(AlarmPage { alarms, next: next.map(paging::encode_cursor) }))
}

/// Returns one alarm, with its attempts at each receiver.
#[utoipa::path(
    get, path = "/api/v1/alarms/{alarmId}", operation_id = "getAlarm", tag = "alarms",
    params(("alarmId" = String, Path, description = "The id that Weir gave the alarm.")),
    responses((status = OK, body = DescribedAlarm))
)]
pub async fn one(
    State(app): AppState,
    Path(id): Path<String>,
) -> Result<Json<DescribedAlarm>, Problem> {
    // A device's alarm is in the shard of its id. One of Weir's own may be in any.
    let count = app.delivery_shards()?;
    let (likely, mut shards) = (alarm_shard(&id, count), Vec::from_iter(alarm_shards(count)));
    shards.sort_by_key(|shard| *shard != likely);
    for shard in &shards {
        // The empty text stands where the row of a dead letter has its service.
        if let Some(json) = app.store.row(*shard, "", &id).await? {
            let alarm: AlarmView = serde_json::from_str(&json).map_err(Unavailable::from)?;
            return Ok(Json(alarm.into()));
        }
    }
    let mut recent = shard_views(&app, &shards).await?.into_iter().flat_map(|view| view.recent);
    recent.find(|alarm| alarm.notice.alarm_id == id).map(|alarm| Json(alarm.into())).ok_or_else(|| {
        let cause = format!(
            "no alarm {id:?} is undelivered or has recently ended; the outcomes topic has older ones"
        );
        Problem(StatusCode::NOT_FOUND, cause)
    })
}

/// Returns the counts of alarms and the health of each receiver.
#[utoipa::path(
    get, path = "/api/v1/alarms/summary", operation_id = "getAlarmSummary", tag = "alarms",
    responses((status = OK, body = AlarmSummary))
)]
pub async fn summary(State(app): AppState) -> Result<Json<AlarmSummary>, Problem> {
    let (at, figures) = totals(&app).await?;
    Ok(Json(AlarmSummary { at, figures }))
}

/// Sends a receiver a sample alert and its end.
///
/// The node that gets the request makes the calls, as its own config file describes the receiver.
/// They are not retried or listed.
#[utoipa::path(
    post, path = "/api/v1/receivers/{receiver}/test", operation_id = "testReceiver", tag = "alarms",
    params(("receiver" = String, Path, description = "The receiver's name in the config file.")),
    responses((status = OK, body = ReceiverTest))
)]
pub async fn test_receiver(
    State(app): AppState,
    Path(name): Path<String>,
) -> Result<Json<ReceiverTest>, Problem> {
    let alarms = app.file.borrow().as_ref().map(|file| file.alarms.clone()).unwrap_or_default();
    let receiver = alarms.known_receiver(&name);
    let receiver = receiver.map_err(|error| Problem(StatusCode::NOT_FOUND, error.to_string()))?;
    let console = app.settings()?.notifications.console();
    let origin = Origin {
        console: console.as_deref().unwrap_or(&app.console_url),
        installation: &app.kafka.prefix,
        now: app.clock.now(),
    };
    let results = send_sample(receiver, &app.kafka.cluster, origin).await;
    let results = results.map_err(|error| Problem::unavailable(error.to_string()))?;
    Ok(Json(ReceiverTest { results }))
}

/// Returns when the oldest shard view was written, and the sum of all shards' counts.
pub async fn totals(app: &App) -> Result<(Millis, AlarmFigures), Unavailable> {
    let shards: Vec<_> = alarm_shards(app.delivery_shards()?).collect();
    let views = shard_views(app, &shards).await?;
    Ok((
        views.iter().map(|view| view.at).min().unwrap_or_default(),
        views.iter().fold(AlarmFigures::default(), |all, view| all.merged(&view.figures)),
    ))
}
