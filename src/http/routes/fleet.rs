//! The routes that read services and consumer groups. Each has a *view* in Redis, which is JSON
//! that is returned unparsed. `Unavailable::Filling` means that Weir has yet to write the views.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;

use super::overview::matches_search;
use crate::api::fleet::{FleetView, GroupRank, ServiceView};
use crate::api::limits::LimitPage;
use crate::api::queries::{NonBlank, WordSearch, passes};
use crate::api::scope::Scope;
use crate::api::view::Table;
use crate::events::{GroupLag, GroupStatus, ServiceName, ServiceStatus};
use crate::http::access::scoped;
use crate::http::app::{App, AppState};
use crate::http::paging::{self, OffsetPage};
use crate::http::params::Params;
use crate::http::problem::Problem;
use crate::store::{Chunk, Unavailable};

fn json(body: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// Answers with one page of the named views as an array. A long array is read from Redis while it
/// is sent, so that it is never in memory whole.
async fn array(
    app: &App,
    table: Table,
    names: Vec<String>,
    page: OffsetPage,
) -> Result<Response, Problem> {
    let total = paging::total(names.len());
    let mut separator = "";
    let mut chunks = app.store.chunks(table, page.select(names)).map_ok(move |chunk: Chunk| {
        let views =
            chunk.iter().flat_map(|(_, view)| [std::mem::replace(&mut separator, ","), view]);
        String::from_iter(views)
    });
    // The first chunk is read now, while a failure can still be answered with its own status.
    let start = format!("[{}", chunks.try_next().await?.unwrap_or_default());
    let all = stream::iter([Ok(start)]).chain(chunks).chain(stream::iter([Ok("]".into())]));
    Ok((total, json(Body::from_stream(all))).into_response())
}

/// Returns the view of this name, or a 404 with the text of `missing`.
async fn one(
    app: &App,
    table: Table,
    name: &str,
    missing: impl FnOnce() -> String,
) -> Result<Response, Problem> {
    app.store
        .get(table, name)
        .await?
        .map(json)
        .ok_or_else(|| Problem(StatusCode::NOT_FOUND, missing()))
}

/// Returns the state of the fleet as a whole.
#[utoipa::path(
    get, path = "/api/v1/status", operation_id = "getStatus", tag = "fleet",
    responses((status = OK, body = FleetView))
)]
pub async fn status(State(app): AppState, scope: Scope) -> Result<Response, Problem> {
    if scope.is_limited() {
        return Ok(Json(app.summary_for(&scope).await?.fleet).into_response());
    }
    Ok(json(app.store.get(Table::Fleet, FleetView::NAME).await?.ok_or(Unavailable::Filling)?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LimitQuery {
    /// Only the limits that this service is at.
    service: Option<ServiceName>,
}

/// Lists the limits that tenants are at, the oldest first.
#[utoipa::path(
    get, path = "/api/v1/limits", operation_id = "listLimits", tag = "fleet",
    params(LimitQuery),
    responses((status = OK, body = LimitPage))
)]
pub async fn limits(
    State(app): AppState,
    scope: Scope,
    Params(LimitQuery { service }): Params<LimitQuery>,
) -> Result<Json<LimitPage>, Problem> {
    let fleet = app.store.read(Table::Fleet, FleetView::NAME).await?;
    let FleetView { mut limits, .. } = fleet.ok_or(Unavailable::Filling)?;
    limits.retain(|one| service.is_none() || one.service() == service.as_deref());
    limits.retain(|one| one.service().map_or(!scope.is_limited(), |name| scope.has(name)));
    Ok(Json(LimitPage { total: limits.len(), limits }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ServiceQuery {
    /// Words that must occur in a service's name, its description, or the names of its queues and
    /// groups.
    q: Option<NonBlank>,
    /// Only services with this status.
    status: Option<ServiceStatus>,
    /// The number of rows to skip.
    offset: Option<usize>,
    /// The most rows to return, from 1 to 1000. The default is all.
    limit: Option<usize>,
}

/// Lists services by name, each with all its instances.
#[utoipa::path(
    get, path = "/api/v1/services", operation_id = "listServices", tag = "fleet",
    params(ServiceQuery),
    responses((status = OK, body = Vec<ServiceView>, headers(("X-Total-Count" = usize))))
)]
pub async fn services(
    State(app): AppState,
    scope: Scope,
    Params(query): Params<ServiceQuery>,
) -> Result<Response, Problem> {
    let page = OffsetPage::new(query.offset, query.limit, OffsetPage::ALL)?;
    if let ServiceQuery { q: None, status: None, .. } = query {
        let mut names = app.store.names(Table::Services).await?;
        names.retain(|name| scope.has(name));
        return array(&app, Table::Services, names, page).await;
    }
    let (search, mut found) = (WordSearch::new(&query.q), app.summary_for(&scope).await?.services);
    found.retain(|one| passes(&query.status, &one.row.status) && matches_search(one, &search));
    let names = found.into_iter().map(|one| one.row.name.to_string()).collect();
    array(&app, Table::Services, names, page).await
}

/// Returns one service with its instances, queues, rules and overrides.
#[utoipa::path(
    get, path = "/api/v1/services/{*name}", operation_id = "getService", tag = "fleet",
    params(("name" = String, Path, description = "The service's name.")),
    responses((status = OK, body = ServiceView))
)]
pub async fn service(
    State(app): AppState,
    scope: Scope,
    Path(name): Path<String>,
) -> Result<Response, Problem> {
    scoped::check_service(&scope, &name)?;
    one(&app, Table::Services, &name, || format!("no service is named {name:?}")).await
}

string_enum! {
    pub enum GroupSort as "order" {
        Name = "name",
        Worst = "worst",
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct GroupQuery {
    /// Words that must occur in the group's id.
    q: Option<NonBlank>,
    /// Only groups with this status.
    status: Option<GroupStatus>,
    /// The order of the list. The default is by name.
    sort: Option<GroupSort>,
    /// The number of rows to skip.
    offset: Option<usize>,
    /// The most rows to return, from 1 to 1000. The default is all.
    limit: Option<usize>,
}

/// Lists the watched consumer groups.
#[utoipa::path(
    get, path = "/api/v1/groups", operation_id = "listGroups", tag = "fleet",
    params(GroupQuery),
    responses((status = OK, body = Vec<GroupLag>, headers(("X-Total-Count" = usize))))
)]
pub async fn groups(
    State(app): AppState,
    scope: Scope,
    Params(query): Params<GroupQuery>,
) -> Result<Response, Problem> {
    let page = OffsetPage::new(query.offset, query.limit, OffsetPage::ALL)?;
    let (search, mut names) = (WordSearch::new(&query.q), app.store.names(Table::Groups).await?);
    let own = scoped::groups(&app, &scope).await?;
    names.retain(|name| {
        search.matches(&[name]) && own.as_ref().is_none_or(|own| own.contains(name.as_str()))
    });
    let is_worst_first = query.sort == Some(GroupSort::Worst);
    if is_worst_first || query.status.is_some() {
        let (mut found, mut chunks) = (Vec::new(), app.store.chunks(Table::Groups, names));
        while let Some(chunk) = chunks.try_next().await? {
            for (name, json) in chunk {
                let rank: GroupRank = serde_json::from_str(&json).map_err(Unavailable::from)?;
                found.extend(passes(&query.status, &rank.status).then_some((rank, name)));
            }
        }
        if is_worst_first {
            found.sort_by_key(|(rank, _)| rank.sort_key());
        }
        names = found.into_iter().map(|(_, name)| name).collect();
    }
    array(&app, Table::Groups, names, page).await
}

/// Returns one group's lag, by partition.
#[utoipa::path(
    get, path = "/api/v1/groups/{*group}", operation_id = "getGroup", tag = "fleet",
    params(("group" = String, Path, description = "The consumer group's id.")),
    responses((status = OK, body = GroupLag))
)]
pub async fn group(
    State(app): AppState,
    scope: Scope,
    Path(name): Path<String>,
) -> Result<Response, Problem> {
    let missing = || {
        format!(
            "no group {name:?} has been measured; Weir watches those that it may describe, unless lag.groups narrows that"
        )
    };
    scoped::check_group(&app, &scope, &name).await?;
    one(&app, Table::Groups, &name, missing).await
}
