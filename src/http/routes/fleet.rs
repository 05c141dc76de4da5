//! The routes of services and groups. Their views are JSON in Redis, and are returned unparsed.

use std::cmp::Reverse;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

use super::overview::{fleet_summary, matches_search};
use crate::api::fleet::{FleetView, ServiceView};
use crate::api::queries::{NonBlank, WordSearch, passes};
use crate::api::view::Table;
use crate::events::{GroupLag, GroupStatus, ServiceStatus};
use crate::http::app::{App, AppState};
use crate::http::paging::{self, OffsetPage};
use crate::http::params::Params;
use crate::http::problem::Problem;
use crate::store::Unavailable;

fn json(body: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// Joins JSON views into an array. `total` is the length of the list before paging.
fn array(total: usize, views: &[String]) -> Response {
    (paging::total(total), json(["[", &views.join(","), "]"].concat())).into_response()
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
pub async fn status(State(app): AppState) -> Result<Response, Problem> {
    Ok(json(app.store.get(Table::Fleet, FleetView::NAME).await?.ok_or(Unavailable::Filling)?))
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
    Params(query): Params<ServiceQuery>,
) -> Result<Response, Problem> {
    let (offset_page, store) =
        (OffsetPage::new(query.offset, query.limit, OffsetPage::ALL)?, &app.store);
    if let ServiceQuery { q: None, status: None, offset: None, limit: None } = query {
        let all = store.all(Table::Services).await?;
        return Ok(array(all.len(), &all));
    }
    let (search, mut found) = (WordSearch::new(&query.q), fleet_summary(&app).await?.services);
    found.retain(|one| passes(&query.status, &one.row.status) && matches_search(one, &search));
    let total = found.len();
    let names = offset_page.select(found).iter().map(|one| one.row.name.to_string()).collect();
    let page = store.many(Table::Services, names).await?;
    Ok(array(total, &Vec::from_iter(page.into_iter().flatten())))
}

/// Returns one service with its instances, queues, rules and overrides.
#[utoipa::path(
    get, path = "/api/v1/services/{*name}", operation_id = "getService", tag = "fleet",
    params(("name" = String, Path, description = "The service's name.")),
    responses((status = OK, body = ServiceView))
)]
pub async fn service(State(app): AppState, Path(name): Path<String>) -> Result<Response, Problem> {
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

/// The fields of a group's view that filtering and sorting need.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupRank {
    status: GroupStatus,
    age_ms: Option<u64>,
}

impl GroupRank {
    /// Returns a key that sorts the worst group first.
    fn sort_key(&self) -> impl Ord + use<> {
        use GroupStatus::*;
        let worst_first = [Stalled, Stopped, Rewound, Growing, Paused, Unknown, Ok];
        (worst_first.iter().position(|status| *status == self.status), Reverse(self.age_ms))
    }
}

/// Lists the watched consumer groups.
#[utoipa::path(
    get, path = "/api/v1/groups", operation_id = "listGroups", tag = "fleet",
    params(GroupQuery),
    responses((status = OK, body = Vec<GroupLag>, headers(("X-Total-Count" = usize))))
)]
pub async fn groups(
    State(app): AppState,
    Params(query): Params<GroupQuery>,
) -> Result<Response, Problem> {
    let offset_page = OffsetPage::new(query.offset, query.limit, OffsetPage::ALL)?;
    let all = app.store.named(Table::Groups).await?;
    let select = move || {
        let (search, mut found) = (WordSearch::new(&query.q), Vec::new());
        for (_, json) in all.into_iter().filter(|(name, _)| search.matches(&[name])) {
            let rank: GroupRank = serde_json::from_str(&json)?;
            if passes(&query.status, &rank.status) {
                found.push((rank, json));
            }
        }
        if query.sort == Some(GroupSort::Worst) {
            found.sort_by_key(|(rank, _)| rank.sort_key());
        }
        let total = found.len();
        let page: Vec<_> = offset_page.select(found).into_iter().map(|(_, json)| json).collect();
        Ok::<_, Unavailable>(array(total, &page))
    };
    Ok(tokio::task::spawn_blocking(select).await??)
}

/// Returns one group's lag, by partition.
#[utoipa::path(
    get, path = "/api/v1/groups/{*group}", operation_id = "getGroup", tag = "fleet",
    params(("group" = String, Path, description = "The consumer group's id.")),
    responses((status = OK, body = GroupLag))
)]
pub async fn group(State(app): AppState, Path(name): Path<String>) -> Result<Response, Problem> {
    let missing = || {
        format!(
            "no group {name:?} has been measured; Weir watches those of registered queues and of lag.groups"
        )
    };
    one(&app, Table::Groups, &name, missing).await
}
