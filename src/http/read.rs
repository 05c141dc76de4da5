//! The routes of services and groups. Store are JSON in Redis already, and pass through as they are.

use std::cmp::Reverse;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

use super::overview::{is_found, survey};
use super::paging::{self, Slice};
use super::queries::{Asked, Search, Term, allows};
use super::{App, Problem, Shared};
use crate::api::fleet::{FleetView, ServiceView};
use crate::api::view::Table;
use crate::events::{GroupLag, GroupStatus, ServiceStatus};
use crate::store::Unavailable;

fn json(body: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

fn array(total: usize, views: &[String]) -> Response {
    (paging::total(total), json(["[", &views.join(","), "]"].concat())).into_response()
}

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

/// The fleet as a whole.
#[utoipa::path(
    get, path = "/api/v1/status", operation_id = "getStatus", tag = "fleet",
    responses((status = OK, body = FleetView))
)]
pub async fn status(State(app): Shared) -> Result<Response, Problem> {
    Ok(json(app.store.get(Table::Fleet, FleetView::NAME).await?.ok_or(Unavailable::Filling)?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ServiceQuery {
    /// Words in its name, its description, or the names of its queues and groups.
    q: Option<Term>,
    status: Option<ServiceStatus>,
    offset: Option<usize>,
    /// Without it, all.
    limit: Option<usize>,
}

/// Services with all their instances, by name.
#[utoipa::path(
    get, path = "/api/v1/services", operation_id = "listServices", tag = "fleet",
    params(ServiceQuery),
    responses((status = OK, body = Vec<ServiceView>, headers(("X-Total-Count" = usize))))
)]
pub async fn services(
    State(app): Shared,
    Asked(asked): Asked<ServiceQuery>,
) -> Result<Response, Problem> {
    let (slice, views) = (Slice::new(asked.offset, asked.limit, Slice::ALL)?, &app.store);
    if let ServiceQuery { q: None, status: None, offset: None, limit: None } = asked {
        let all = views.all(Table::Services).await?;
        return Ok(array(all.len(), &all));
    }
    let (search, mut found) = (Search::new(&asked.q), survey(&app).await?.services);
    found.retain(|one| allows(&asked.status, &one.row.status) && is_found(one, &search));
    let total = found.len();
    let names = slice.of(found).iter().map(|one| one.row.name.to_string()).collect();
    let page = views.many(Table::Services, names).await?;
    Ok(array(total, &Vec::from_iter(page.into_iter().flatten())))
}

/// One service.
#[utoipa::path(
    get, path = "/api/v1/services/{*name}", operation_id = "getService", tag = "fleet",
    params(("name" = String, Path)),
    responses((status = OK, body = ServiceView))
)]
pub async fn service(State(app): Shared, Path(name): Path<String>) -> Result<Response, Problem> {
    one(&app, Table::Services, &name, || format!("no service is named {name:?}")).await
}

words! {
    pub enum Order as "order" {
        Name = "name",
        Worst = "worst",
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct GroupQuery {
    /// Words in its name.
    q: Option<Term>,
    status: Option<GroupStatus>,
    /// By name unless given.
    sort: Option<Order>,
    offset: Option<usize>,
    /// Without it, all.
    limit: Option<usize>,
}

/// What groups are selected and sorted by.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Standing {
    status: GroupStatus,
    age_ms: Option<u64>,
}

impl Standing {
    /// The worst is the least.
    fn rank(&self) -> impl Ord + use<> {
        use GroupStatus::*;
        let grave = [Stalled, Stopped, Rewound, Growing, Paused, Unknown, Ok];
        (grave.iter().position(|status| *status == self.status), Reverse(self.age_ms))
    }
}

/// The watched consumer groups.
#[utoipa::path(
    get, path = "/api/v1/groups", operation_id = "listGroups", tag = "fleet",
    params(GroupQuery),
    responses((status = OK, body = Vec<GroupLag>, headers(("X-Total-Count" = usize))))
)]
pub async fn groups(
    State(app): Shared,
    Asked(asked): Asked<GroupQuery>,
) -> Result<Response, Problem> {
    let slice = Slice::new(asked.offset, asked.limit, Slice::ALL)?;
    let all = app.store.named(Table::Groups).await?;
    let select = move || {
        let (search, mut found) = (Search::new(&asked.q), Vec::new());
        for (_, json) in all.into_iter().filter(|(name, _)| search.finds(&[name])) {
            let standing: Standing = serde_json::from_str(&json)?;
            if allows(&asked.status, &standing.status) {
                found.push((standing, json));
            }
        }
        if asked.sort == Some(Order::Worst) {
            found.sort_by_key(|(standing, _)| standing.rank());
        }
        let total = found.len();
        let page: Vec<_> = slice.of(found).into_iter().map(|(_, json)| json).collect();
        Ok::<_, Unavailable>(array(total, &page))
    };
    Ok(tokio::task::spawn_blocking(select).await??)
}

/// One group's lag.
#[utoipa::path(
    get, path = "/api/v1/groups/{*group}", operation_id = "getGroup", tag = "fleet",
    params(("group" = String, Path)),
    responses((status = OK, body = GroupLag))
)]
pub async fn group(State(app): Shared, Path(name): Path<String>) -> Result<Response, Problem> {
    let missing = || {
        format!(
            "no group {name:?} has been measured; Weir watches those of registered queues and of lag.groups"
        )
    };
    one(&app, Table::Groups, &name, missing).await
}
