//! The routes that read. Views are JSON in Redis already, and pass through as they are.

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::{App, Problem, Shared};
use crate::domain::view::{FleetView, Table};
use crate::views::Unavailable;

fn json(body: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

async fn list(app: &App, table: Table) -> Result<Response, Problem> {
    Ok(json(format!("[{}]", app.context.views.all(table).await?.join(","))))
}

async fn one(
    app: &App,
    table: Table,
    name: &str,
    missing: impl FnOnce() -> String,
) -> Result<Response, Problem> {
    app.context
        .views
        .get(table, name)
        .await?
        .map(json)
        .ok_or_else(|| Problem(StatusCode::NOT_FOUND, missing()))
}

pub async fn status(State(app): Shared) -> Result<Response, Problem> {
    Ok(json(
        app.context.views.get(Table::Fleet, FleetView::NAME).await?.ok_or(Unavailable::Filling)?,
    ))
}

pub async fn services(State(app): Shared) -> Result<Response, Problem> {
    list(&app, Table::Services).await
}

pub async fn service(State(app): Shared, Path(name): Path<String>) -> Result<Response, Problem> {
    one(&app, Table::Services, &name, || format!("no service is named {name:?}")).await
}

pub async fn groups(State(app): Shared) -> Result<Response, Problem> {
    list(&app, Table::Groups).await
}

pub async fn group(State(app): Shared, Path(name): Path<String>) -> Result<Response, Problem> {
    let missing = || {
        format!(
            "no group {name:?} has been measured; Weir watches those of registered queues and of lag.groups"
        )
    };
    one(&app, Table::Groups, &name, missing).await
}
