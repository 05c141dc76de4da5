//! The routes that list decisions and rejected records, and give the status of an override. Each
//! node keeps the *tail*, or newest records, of both topics in memory, so these routes work without
//! Redis.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::{Extension, Json};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use crate::api::fleet::FleetView;
use crate::api::override_status::{OverrideStatus, has_id};
use crate::api::queries::{DecisionQuery, MAX_PAGE_ROWS, NonBlank, WordSearch, passes};
use crate::api::responses::{DecisionPage, RejectedPage};
use crate::api::scope::Scope;
use crate::api::topic_tail::{EntryKey, Page, TailEntry, Timestamped};
use crate::api::view::Table;
use crate::config::{Caller, Role};
use crate::events::{Decision, GroupName, Invalid, Millis, Rejected, Span, TimeRange, Topic};
use crate::http::access::scoped;
use crate::http::app::{App, AppState};
use crate::http::paging;
use crate::http::params::Params;
use crate::http::problem::Problem;
use crate::runtime::Tail;

/// The longest `wait`, which must be shorter than the timeout of a request.
const MAX_WAIT: Span = Span::from_secs(25);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// After this long, an answer goes without what Redis would add to it.
const REDIS_TIMEOUT: Duration = Duration::from_secs(1);

/// The time range, the cursor and the length of one page.
#[derive(Clone, Copy)]
struct PageBounds {
    range: [Option<Millis>; 2],
    before: Option<EntryKey>,
    limit: usize,
}

impl PageBounds {
    fn new(
        app: &App,
        [since, until, cursor]: [&Option<String>; 3],
        limit: Option<usize>,
    ) -> Result<Self, Invalid> {
        // A cursor holds `log\t[TIME,PARTITION,OFFSET]`. The prefix tells it from those of other
        // lists.
        let decode = |cursor: &str| {
            let key = paging::decode_cursor(cursor, &["log\t"])?;
            serde_json::from_str(&key["log\t".len()..]).map_err(|_| paging::bad_cursor())
        };
        Ok(Self {
            range: TimeRange::bounds(since.as_deref(), until.as_deref(), app.clock.now())?,
            before: cursor.as_deref().map(decode).transpose()?,
            limit: paging::limit(limit)?,
        })
    }

    /// Returns a page, which `is_complete` if the tail reaches back to the start of the range.
    async fn read<T: Timestamped + Clone + DeserializeOwned + Send + Sync + 'static>(
        self,
        tail: &Arc<Tail<T>>,
        is_wanted: impl Fn(&T) -> bool + Send + 'static,
    ) -> Result<Page<T>, Problem> {
        let reading = tail.read().await.map_err(Problem::unavailable)?;
        let search = move || reading.records().page(self.range, self.before, self.limit, is_wanted);
        Ok(tokio::task::spawn_blocking(search).await?)
    }
}

fn encode_cursor((at, partition, offset): EntryKey) -> String {
    paging::encode_cursor(format!("log\t[{at},{partition},{offset}]"))
}

/// Returns the groups of a limited token. Without Redis there are none, so the token misses only the
/// decisions that name no service.
async fn own_groups(app: &App, scope: &Scope) -> BTreeSet<GroupName> {
    let groups = tokio::time::timeout(REDIS_TIMEOUT, scoped::groups(app, scope)).await;
    groups.ok().and_then(Result::ok).flatten().unwrap_or_default()
}

/// Lists decisions, newest first.
#[utoipa::path(
    get, path = "/api/v1/decisions", operation_id = "listDecisions", tag = "decisions",
    params(DecisionQuery),
    responses((status = OK, body = DecisionPage))
)]
pub async fn decisions(
    State(app): AppState,
    scope: Scope,
    Params(query): Params<DecisionQuery>,
) -> Result<Json<DecisionPage>, Problem> {
    let bounds = PageBounds::new(&app, [&query.since, &query.until, &query.cursor], query.limit)?;
    let groups = own_groups(&app, &scope).await;
    let (is_selected, viewer) = (query.predicate(), scope.clone());
    let is_wanted = move |one: &Decision| {
        // A search must not find what the token may not read.
        let is_match = || match scope.is_limited() {
            true => is_selected(&scope.redact(one.clone())),
            false => is_selected(one),
        };
        scope.has_decision(one, &groups) && is_match()
    };
    let Page { entries, next, is_complete } = bounds.read(&app.decisions, is_wanted).await?;
    let decisions = entries
        .into_iter()
        .map(|entry| TailEntry { record: viewer.redact(entry.record), ..entry }.into())
        .collect();
    Ok(Json(DecisionPage { decisions, next: next.map(encode_cursor), complete: is_complete }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RejectedQuery {
    /// Only records of this topic, named with or without Weir's prefix.
    topic: Option<NonBlank>,
    /// Words that must occur in the error or the value.
    q: Option<NonBlank>,
    /// The start of the range: a time, or a duration back from now such as `2h`.
    since: Option<String>,
    /// The end of the range, in the same form as `since`.
    until: Option<String>,
    /// The most rows to return, from 1 to 1000. The default is 100.
    limit: Option<usize>,
    /// The `next` of the previous page. Repeat the same filters with it.
    cursor: Option<String>,
}

/// Lists the input records that were not valid, newest first.
#[utoipa::path(
    get, path = "/api/v1/rejected", operation_id = "listRejected", tag = "decisions",
    params(RejectedQuery),
    responses((status = OK, body = RejectedPage))
)]
pub async fn rejected(
    State(app): AppState,
    scope: Scope,
    Params(query): Params<RejectedQuery>,
) -> Result<Json<RejectedPage>, Problem> {
    let bounds = PageBounds::new(&app, [&query.since, &query.until, &query.cursor], query.limit)?;
    // The name of one of Weir's topics, such as `heartbeats`, gets the prefix.
    let full_name = |NonBlank(name)| name.parse().map_or(name, |own| app.kafka.topic(own));
    let (topic, search) = (query.topic.map(full_name), WordSearch::new(&query.q));
    let is_wanted = move |one: &Rejected| {
        passes(&topic, &one.topic)
            && search.matches(&[&one.error, &one.value])
            && scope.has_rejected(one)
    };
    let Page { entries, next, is_complete } = bounds.read(&app.rejected, is_wanted).await?;
    Ok(Json(RejectedPage {
        rejected: entries,
        next: next.map(encode_cursor),
        complete: is_complete,
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OverrideStatusQuery {
    /// The `id` that the override was sent with.
    id: NonBlank,
    /// Ignores uses of the id before this time, or before this duration back from now.
    since: Option<String>,
    /// How long to wait for a final state before answering. The limit is 25 s.
    wait: Option<Span>,
}

/// Returns the status of one override.
#[utoipa::path(
    get, path = "/api/v1/override", operation_id = "followOverride", tag = "decisions",
    params(OverrideStatusQuery),
    responses((status = OK, body = OverrideStatus))
)]
pub async fn override_status(
    State(app): AppState,
    Extension(caller): Extension<Caller>,
    Params(OverrideStatusQuery { id: NonBlank(id), since, wait }): Params<OverrideStatusQuery>,
) -> Result<Json<OverrideStatus>, Problem> {
    if wait > Some(MAX_WAIT) {
        let cause = format!("wait: the limit is {MAX_WAIT}; ask again to wait for longer");
        return Err(Invalid::new(cause).into());
    }
    let deadline = Instant::now() + wait.unwrap_or_default().duration();
    let bounds = PageBounds::new(&app, [&since, &None, &None], Some(MAX_PAGE_ROWS))?;
    let groups = own_groups(&app, &caller.scope).await;
    loop {
        let status = look_up(&app, &id, bounds, &caller, groups.clone()).await?;
        if status.is_final || Instant::now() >= deadline || app.stop.is_cancelled() {
            return Ok(Json(status));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn look_up(
    app: &App,
    id: &str,
    bounds: PageBounds,
    caller: &Caller,
    groups: BTreeSet<GroupName>,
) -> Result<OverrideStatus, Problem> {
    let (decision_id, rejected_id) = (Some(id.to_owned()), id.to_owned());
    let overrides = app.kafka.topic(Topic::Overrides);
    let (scope, rejected_scope) = (caller.scope.clone(), caller.scope.clone());
    let (decisions, rejections) = tokio::try_join!(
        bounds.read(&app.decisions, move |one| one.override_id == decision_id
            && scope.has_decision(one, &groups)),
        PageBounds { limit: 1, ..bounds }.read(&app.rejected, move |one| one.topic == overrides
            && has_id(one, &rejected_id)
            && rejected_scope.has_rejected(one)),
    )?;
    let decisions = decisions
        .entries
        .into_iter()
        .rev()
        .map(|entry| caller.scope.redact(entry.record))
        .collect();
    let rejection = rejections.entries.into_iter().next().map(|entry| match caller.role {
        Role::Operator => entry.record,
        // The record may be a dead letter, with its payload, that was sent to the wrong topic, so
        // only operators see it.
        _ => Rejected {
            error: "it was rejected; an operator can see why".into(),
            value: String::new(),
            ..entry.record
        },
    });
    let mut status = OverrideStatus::new(id.to_owned(), decisions, rejection);
    // The service's view tells how many of its instances have applied the override.
    if let Some(name) = status.service() {
        let view = app.store.read(Table::Services, name);
        if let Ok(Ok(Some(service))) = tokio::time::timeout(REDIS_TIMEOUT, view).await {
            status.count(&service);
        }
    }
    // The fleet's view tells which step a skip or a seek is at.
    if !status.is_final && status.answer.as_ref().is_some_and(|answer| answer.group.is_some()) {
        let view = app.store.read::<FleetView>(Table::Fleet, FleetView::NAME);
        if let Ok(Ok(Some(fleet))) = tokio::time::timeout(REDIS_TIMEOUT, view).await {
            status.show_step(&fleet.moves);
        }
    }
    Ok(status)
}
