//! The route that lists what happened to one service. It reads Kafka, so it also works for a
//! service that has been removed, and without Redis.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, State};
use tokio::time::timeout;

use super::history::REDIS_TIMEOUT;
use crate::api::fleet::ServiceView;
use crate::api::history::{History, MINUTE, RETENTION, Subject};
use crate::api::scope::Scope;
use crate::api::timeline::{EntryKey, Involved, Timeline, TimelinePage, TimelineQuery};
use crate::api::view::Table;
use crate::events::{Invalid, Millis, ServiceName, TimeRange, Topic};
use crate::http::access::scoped;
use crate::http::app::{App, AppState};
use crate::http::paging;
use crate::http::params::Params;
use crate::http::problem::Problem;
use crate::runtime::past;

/// A cursor holds this and `[TIME,TOPIC,PARTITION,OFFSET]`.
const CURSOR_PREFIX: &str = "timeline\t";

/// Lists a service's health changes, deploys, decisions, overrides and alerts, oldest first.
#[utoipa::path(
    get, path = "/api/v1/timeline/{*service}", operation_id = "getTimeline", tag = "decisions",
    params(("service" = String, Path, description = "The service's name."), TimelineQuery),
    responses((status = OK, body = Timeline))
)]
pub async fn show(
    State(app): AppState,
    scope: Scope,
    Path(name): Path<String>,
    Params(query): Params<TimelineQuery>,
) -> Result<Json<Timeline>, Problem> {
    let service: ServiceName = name.parse()?;
    scoped::check_service(&scope, &service)?;
    let now = app.clock.now();
    let range = query.range(now)?;
    let cursor = query.cursor.as_deref().map(decode_cursor).transpose()?;
    let page = TimelinePage::new(range, cursor, paging::limit(query.limit)?);

    let view = app.store.read::<ServiceView>(Table::Services, &service);
    let view = timeout(REDIS_TIMEOUT, view).await.ok().and_then(Result::ok);
    let scope_groups = scoped::groups(&app, &scope).await?.unwrap_or_default();
    let mut involved =
        Involved { service: service.to_string(), scope, scope_groups, ..Involved::default() };
    let mut queues = Vec::new();
    if let Some(Some(view)) = &view {
        involved.dependencies.extend(view.dependencies.keys().cloned());
        involved.groups.extend(view.queues.iter().flat_map(|queue| queue.groups().cloned()));
        queues.extend(view.queues.iter().map(|queue| queue.name.to_string()));
    }
    let read = move |app: &App| read_kafka(app, involved, queues, range, page, now);
    let (mut timeline, mut histories) = app.read_past(read).await?;

    // Redis adds the samples that have not reached Kafka yet.
    let latest = async {
        for (queue, history) in &mut histories {
            app.store.read_history(history, Subject::Queue(&service, queue), now).await.ok()?;
        }
        Some(())
    };
    timeout(REDIS_TIMEOUT, latest).await.ok();
    timeline.add_lag(&histories);
    timeline.notes.extend(match view {
        Some(Some(_)) => None,
        Some(None) => Some(format!("Weir has no service {:?} at present.", service.as_str())),
        None => Some("Redis cannot be read, so probed dependencies are left out.".into()),
    });
    Ok(Json(timeline))
}

fn decode_cursor(cursor: &str) -> Result<EntryKey, Invalid> {
    let key = paging::decode_cursor(cursor, &[CURSOR_PREFIX])?;
    serde_json::from_str(&key[CURSOR_PREFIX.len()..]).map_err(|_| paging::bad_cursor())
}

/// Returns a page without its lag, and the history of each queue. `queues` are the present ones.
fn read_kafka(
    app: &App,
    mut involved: Involved,
    queues: Vec<String>,
    range: TimeRange,
    mut page: TimelinePage,
    now: Millis,
) -> anyhow::Result<(Timeline, BTreeMap<String, History>)> {
    let TimeRange { from, to } = range;
    let mut timeline = Timeline { from, to, complete: true, ..Timeline::default() };
    let blank = History::over([Some(from), Some(to)], now);
    let blank = blank.in_steps_of(blank.step_ms.max(MINUTE));
    let mut histories = BTreeMap::from_iter(queues.into_iter().map(|name| (name, blank.clone())));

    // The history comes first, since it also tells which groups the service had at the time.
    let Involved { service, groups, .. } = &mut involved;
    let prefix = Subject::Queue(service, "").name();
    let kept_from = past::read_rollups(&app.kafka, service, &blank, now, |mut rollup| {
        groups.extend(rollup.groups.remove(service.as_str()).unwrap_or_default());
        for (name, text) in &rollup.series {
            let Some(queue) = name.strip_prefix(&prefix) else { continue };
            let history = histories.entry(queue.to_owned()).or_insert_with(|| blank.clone());
            history.add(text, rollup.from, rollup.step_ms);
        }
    })?;
    timeline.note_retention("The figures of lag", kept_from.max(now - RETENTION));

    for (topic, what) in [
        (Topic::Health, "Health changes and deploys"),
        (Topic::Decisions, "Decisions, overrides and alerts"),
    ] {
        let kept_from =
            past::read_entries(&app.kafka, &app.registry, topic, &involved, &mut page, now)?;
        timeline.note_retention(what, kept_from);
    }
    let (entries, next) = page.finish();
    timeline.entries = entries;
    timeline.next = next.map(|(at, topic, partition, offset)| {
        paging::encode_cursor(format!("{CURSOR_PREFIX}[{at},{topic},{partition},{offset}]"))
    });
    Ok((timeline, histories))
}
