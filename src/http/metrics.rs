//! The routes that merge kept windows of business metrics over a range of time.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{App, Problem, Shared};
use crate::domain::metrics::{
    KeptWindow, MetricRange, Series, SeriesView, WindowId, merge_windows, shard_of,
};
use crate::domain::view::{Place, Table, WindowShardView};
use crate::events::{Invalid, Millis, Span, TimeRange};
use crate::views::Unavailable;

const DEFAULT_SINCE: Span = Span::from_secs(15 * 60);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Selection {
    since: Option<Span>,
    from: Option<String>,
    to: Option<String>,
    #[serde(alias = "owner_type")]
    owner_type: Option<String>,
}

type Asked = Result<Query<Selection>, QueryRejection>;

/// The kept windows of some series.
struct Found {
    range: TimeRange,
    kept_after: Millis,
    /// The windows in the range, for each series that has any at all.
    series: Vec<(Series, Vec<(WindowId, KeptWindow)>)>,
}

/// Each series, merged over the range.
pub async fn all(State(app): Shared, asked: Asked) -> Result<Json<MetricRange>, Problem> {
    let found = find(&app, asked, None).await?;
    answer(found, &app, |found, slowest| {
        let metrics = found
            .series
            .iter()
            .filter_map(|(series, windows)| merge_windows(series, windows, slowest, false));
        (metrics.collect(), Vec::new())
    })
    .await
}

/// One event type: merged over the range and its owner types, and window by window.
pub async fn one(
    State(app): Shared,
    Path(name): Path<String>,
    asked: Asked,
) -> Result<Json<MetricRange>, Problem> {
    let mut found = find(&app, asked, Some(&name)).await?;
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
        let each =
            all.chunk_by(|(one, _), (other, _)| (one.start, one.end) == (other.start, other.end));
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
    let slowest = app.context.settings().unwrap_or_default().metrics.slowest;
    let merged = tokio::task::spawn_blocking(move || {
        let (metrics, windows) = merge(&found, slowest);
        let TimeRange { from, to } = found.range;
        MetricRange { from, to, complete: from >= found.kept_after, metrics, windows }
    });
    Ok(Json(merged.await?))
}

async fn find(app: &App, asked: Asked, event_type: Option<&str>) -> Result<Found, Problem> {
    let Query(asked) = asked.map_err(|error| Invalid::new(error.body_text()))?;
    let (views, now) = (&app.context.views, app.context.clock.now());
    let range = TimeRange::resolve(
        asked.since,
        asked.from.as_deref(),
        asked.to.as_deref(),
        DEFAULT_SINCE,
        now,
    )?;
    let shards = app.context.shards.get().ok_or(Unavailable::Filling)?.control;
    let mut found = Found { range, kept_after: 0, series: Vec::new() };
    for shard in
        (1..shards).filter(|shard| event_type.is_none_or(|name| shard_of(name, shards) == *shard))
    {
        let status: WindowShardView = views
            .read(Place(Table::Shard, shard), WindowShardView::NAME)
            .await?
            .ok_or(Unavailable::Filling)?;
        found.kept_after = found.kept_after.max(status.kept_after);
        for listed in views.all(Place(Table::Series, shard)).await? {
            let SeriesView { series, windows } = parse(&listed)?;
            let is_other_owner =
                asked.owner_type.is_some() && asked.owner_type != series.owner_type;
            if is_other_owner || event_type.is_some_and(|name| name != series.event_type.as_str()) {
                continue;
            }
            let within =
                windows.into_iter().filter(|(start, end)| *start < range.to && *end > range.from);
            let ids: Vec<_> = within
                .map(|(start, end)| WindowId { series: series.clone(), start, end })
                .collect();
            let kept = views
                .many(Place(Table::Windows, shard), ids.iter().map(WindowId::name).collect())
                .await?;
            // One that is listed and gone has expired this very moment.
            let windows = ids
                .into_iter()
                .zip(kept)
                .filter_map(|(id, json)| Some(parse(&json?).map(|kept| (id, kept))));
            found.series.push((series, windows.collect::<Result<_, _>>()?));
        }
    }
    found.series.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(found)
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Unavailable> {
    Ok(serde_json::from_str(json)?)
}
