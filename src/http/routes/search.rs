//! The route that finds instances and topics by a part of their name.
//!
//! It reads the full view of every service and group, so its cost grows with the number of
//! instances.

use axum::Json;
use axum::extract::State;
use futures_util::TryStreamExt;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::api::queries::NonBlank;
use crate::api::scope::Scope;
use crate::api::search::{Search, SearchResults};
use crate::api::view::Table;
use crate::http::access::scoped;
use crate::http::app::AppState;
use crate::http::paging;
use crate::http::params::Params;
use crate::http::problem::Problem;
use crate::store::Unavailable;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SearchQuery {
    /// Words that must occur in the name of an instance or a topic.
    q: NonBlank,
    /// The most matches in each list, from 1 to 1000. The default is 100.
    limit: Option<usize>,
}

/// Finds instances and topics by name, each with its service or its group.
#[utoipa::path(
    get, path = "/api/v1/search", operation_id = "search", tag = "fleet",
    params(SearchQuery),
    responses((status = OK, body = SearchResults))
)]
pub async fn find(
    State(app): AppState,
    scope: Scope,
    Params(SearchQuery { q: NonBlank(text), limit }): Params<SearchQuery>,
) -> Result<Json<SearchResults>, Problem> {
    let (limit, store) = (paging::limit(limit)?, &app.store);
    let mut search = Search::new(text);
    let groups = scoped::groups(&app, &scope).await?;
    for table in [Table::Services, Table::Groups] {
        let add = if table == Table::Services { Search::add_service } else { Search::add_group };
        let mut names = store.names(table).await?;
        names.retain(|name| match table {
            Table::Services => scope.has(name),
            _ => groups.as_ref().is_none_or(|own| own.contains(name.as_str())),
        });
        let mut chunks = store.chunks(table, names);
        while let Some(chunk) = chunks.try_next().await? {
            // Parsing megabytes would delay the alarm deliveries that share these threads.
            let add_all = || chunk.iter().try_for_each(|(_, json)| add(&mut search, json));
            tokio::task::block_in_place(add_all).map_err(Unavailable::from)?;
        }
    }
    Ok(Json(search.results(limit)))
}
