//! The routes that merge kept windows of business metrics over a range of time.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::paging::{self, Slice, Total};
use super::queries::{Asked, Search, Term, allows_some};
use super::{App, Problem, Shared};
use crate::api::metrics::{MetricRange, SeriesView, WindowShardView, merge_windows};
use crate::api::view::{ShardTable, Table};
use crate::domain::windows::{ClosedWindow, Series, WindowId, shard_of};
use crate::events::{EventType, Invalid, Millis, Span, TimeRange};
use crate::store::Unavailable;

const DEFAULT_SINCE: Span = Span::from_secs(15 * 60);

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    /// How far the range reaches back from `to`: 15 minutes unless this or `from` is given.
    since: Option<Span>,
    from: Option<String>,
    to: Option<String>,
    #[serde(alias = "owner_type")]
    owner_type: Option<String>,
    /// Selects the series of the events that name no owner type.
    #[serde(default, alias = "no_owner_type")]
    no_owner_type: bool,
    /// Words in the event type or the owner type.
    q: Option<Term>,
    /// These two count series.
    offset: Option<usize>,
    limit: Option<usize>,
    /// For one event type: merges its `windows` into steps of this length.
    step: Option<Span>,
}

type Kept = Vec<(WindowId, ClosedWindow)>;

/// The kept windows of some series.
struct Found {
    range: TimeRange,
    kept_after: Millis,
    /// How many series were selected, of which these are a page.
    total: usize,
    /// The windows in the range. One event type's series are here even if they have none in it.
    series: Vec<(Series, Kept)>,
    grouped: BTreeSet<EventType>,
}

/// Each series of business metrics, merged over the range.
#[utoipa::path(
    get, path = "/api/v1/metrics", operation_id = "listMetrics", tag = "metrics",
    params(Selection),
    responses((status = OK, body = MetricRange, headers(("X-Total-Count" = usize))))
)]
pub async fn all(
    State(app): Shared,
    Asked(asked): Asked<Selection>,
) -> Result<(Total, Json<MetricRange>), Problem> {
    if asked.step.is_some() {
        return Err(Invalid::new("step: it goes with one event type").into());
    }
    let found = find(&app, &asked, None).await?;
    let total = paging::total(found.total);
    let merged = answer(found, &app, |found, slowest| {
        let metrics = found
            .series
            .iter()
            .filter_map(|(series, windows)| merge_windows(series, windows, slowest, false));
        (metrics.collect(), Vec::new())
    });
    Ok((total, merged.await?))
}

/// One event type: merged over the range and its owner types, and window by window.
#[utoipa::path(
    get, path = "/api/v1/metrics/{*eventType}", operation_id = "getMetric", tag = "metrics",
    params(("eventType" = String, Path), Selection),
    responses((status = OK, body = MetricRange))
)]
pub async fn one(
    State(app): Shared,
    Path(name): Path<String>,
    Asked(asked): Asked<Selection>,
) -> Result<Json<MetricRange>, Problem> {
    let step = asked.step.map(Span::millis);
    if step == Some(0) {
        return Err(Invalid::new("step: it is zero; leave it out for single windows").into());
    }
    let mut found = find(&app, &asked, Some(&name)).await?;
    let Some((first, _)) = found.series.first() else {
        return Err(Problem(
            StatusCode::NOT_FOUND,
            format!("no closed window of {name:?} is kept"),
        ));
    };
    let whole = Series {
        owner_type: first.owner_type.clone().filter(|_| found.series.len() == 1),
        ..first.clone()
    };
    let mut all: Vec<_> = found.series.drain(..).flat_map(|(_, windows)| windows).collect();
    all.sort_by_key(|(id, _)| (id.start, id.end));
    answer(found, &app, move |_, slowest| {
        let place = |id: &WindowId| step.map_or((id.start, id.end), |step| (id.start / step, 0));
        let each = all.chunk_by(|(one, _), (other, _)| place(one) == place(other));
        let windows = each.filter_map(|parts| merge_windows(&whole, parts, slowest, false));
        (merge_windows(&whole, &all, slowest, true).into_iter().collect(), windows.collect())
    })
    .await
}

type Merged = (Vec<crate::events::MetricWindow>, Vec<crate::events::MetricWindow>);

async fn answer(
    found: Found,
    app: &App,
    merge: impl FnOnce(&Found, usize) -> Merged + Send + 'static,
) -> Result<Json<MetricRange>, Problem> {
    let slowest = app.settings()?.metrics.slowest;
    let merged = tokio::task::spawn_blocking(move || {
        let (metrics, windows) = merge(&found, slowest);
        let TimeRange { from, to } = found.range;
        let (complete, grouped) = (from >= found.kept_after, found.grouped);
        MetricRange { from, to, complete, metrics, windows, grouped }
    });
    Ok(Json(merged.await?))
}

async fn find(app: &App, asked: &Selection, event_type: Option<&str>) -> Result<Found, Problem> {
    let (slice, search) =
        (Slice::new(asked.offset, asked.limit, Slice::ALL)?, Search::new(&asked.q));
    if asked.no_owner_type && asked.owner_type.is_some() {
        return Err(Invalid::new("give ownerType or noOwnerType, not both").into());
    }
    let (views, now) = (&app.store, app.clock.now());
    let range = TimeRange::resolve(
        asked.since,
        asked.from.as_deref(),
        asked.to.as_deref(),
        DEFAULT_SINCE,
        now,
    )?;
    let shards = app.shards.get().ok_or(Unavailable::Filling)?.control;
    let (mut kept_after, mut selected, mut grouped) = (0, Vec::new(), BTreeSet::new());
    for shard in
        (1..shards).filter(|shard| event_type.is_none_or(|name| shard_of(name, shards) == *shard))
    {
        let status: WindowShardView = views
            .read(ShardTable(Table::Shard, shard), WindowShardView::NAME)
            .await?
            .ok_or(Unavailable::Filling)?;
        kept_after = kept_after.max(status.kept_after);
        for listed in views.all(ShardTable(Table::Series, shard)).await? {
            let SeriesView { series, mut windows } = parse(&listed)?;
            grouped.extend(series.owner_type.as_ref().map(|_| series.event_type.clone()));
            windows.retain(|(start, end)| *start < range.to && *end > range.from);
            if event_type.map_or(!windows.is_empty(), |name| name == series.event_type.as_str())
                && allows_some(&asked.owner_type, &series.owner_type)
                && !(asked.no_owner_type && series.owner_type.is_some())
                && search.finds(&[&series.event_type, series.owner_type.as_deref().unwrap_or("")])
            {
                selected.push((series, shard, windows));
            }
        }
    }
    selected.sort();
    let (total, page) = (selected.len(), slice.of(selected));
    let listed: BTreeSet<_> = page.iter().map(|(series, ..)| &series.event_type).collect();
    grouped.retain(|name| listed.contains(name));
    let mut found = Found { range, kept_after, total, series: Vec::new(), grouped };
    for listed in page {
        found.series.push(read(app, listed).await?);
    }
    Ok(found)
}

async fn read(
    app: &App,
    (series, shard, windows): (Series, i32, Vec<(Millis, Millis)>),
) -> Result<(Series, Kept), Unavailable> {
    let id = |(start, end)| WindowId { series: series.clone(), start, end };
    let ids: Vec<_> = windows.into_iter().map(id).collect();
    let names = ids.iter().map(WindowId::name).collect();
    let kept = app.store.many(ShardTable(Table::Windows, shard), names).await?;
    // One that is listed and gone has expired this very moment.
    let windows = ids
        .into_iter()
        .zip(kept)
        .filter_map(|(id, json)| Some(parse(&json?).map(|kept| (id, kept))));
    Ok((series, windows.collect::<Result<_, _>>()?))
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Unavailable> {
    Ok(serde_json::from_str(json)?)
}
