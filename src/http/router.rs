//! Adds each route to the router and to the OpenAPI spec in one step, so that the two agree.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::IntoResponse;
use axum::{Extension, Router};
use tower_http::timeout::TimeoutLayer;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, RefOr, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::app::App;
use super::problem::{self, Problem};
use super::read_limit::take_turns;
use super::routes::{
    alarms, burrow, cluster, console, decisions, fleet, health, history, identity, letter_export,
    letter_repair, letters, metrics, overview, peek, publish, replicas, scrape, search, stream,
    timeline,
};
use crate::api::queries;

#[derive(OpenApi)]
#[openapi(
    info(title = "Weir"),
    security(("bearer" = [])),
    // Only query parameters and errors use these schemas, so they are not collected automatically.
    components(schemas(problem::Details, queries::NonBlank, fleet::GroupSort))
)]
struct Spec;

/// Returns the routes that the spec describes, which are all but the console's files.
fn documented() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::with_openapi(Spec::openapi())
        .routes(routes!(overview::show))
        .routes(routes!(overview::rules))
        .routes(routes!(overview::overrides, publish::overrides))
        .routes(routes!(fleet::status))
        .routes(routes!(fleet::limits))
        .routes(routes!(fleet::services))
        .routes(routes!(fleet::service))
        .routes(routes!(fleet::groups))
        .routes(routes!(fleet::group))
        .routes(routes!(peek::show))
        .routes(routes!(cluster::show))
        .routes(routes!(cluster::topics))
        .routes(routes!(search::find))
        .routes(routes!(replicas::wanted))
        .routes(routes!(history::show))
        .routes(routes!(timeline::show))
        .routes(routes!(decisions::decisions))
        .routes(routes!(decisions::rejected))
        .routes(routes!(metrics::all, publish::metrics))
        .routes(routes!(metrics::one))
        .routes(routes!(letters::list))
        .routes(routes!(letters::summary))
        .routes(routes!(letters::one))
        .routes(routes!(letters::payload))
        .routes(routes!(letter_export::many))
        .routes(routes!(letter_export::one))
        .routes(routes!(alarms::list, publish::alarms))
        .routes(routes!(alarms::summary))
        .routes(routes!(alarms::one))
        .routes(routes!(alarms::test_receiver))
        .routes(routes!(publish::dead_letters))
        .routes(routes!(publish::results))
        .routes(routes!(publish::registrations))
        .routes(routes!(publish::heartbeats))
        .routes(routes!(burrow::clusters))
        .routes(routes!(burrow::cluster))
        .routes(routes!(burrow::consumers))
        .routes(routes!(burrow::consumer))
        .routes(routes!(burrow::status))
        .routes(routes!(burrow::lag))
        .routes(routes!(scrape::scrape))
        // This limits how many responses of each route above are in memory at once. Those below are
        // small, or mostly wait.
        .route_layer(from_fn_with_state(Arc::default(), take_turns))
        .routes(routes!(decisions::override_status))
        .routes(routes!(letter_repair::edit))
        .routes(routes!(letter_repair::import))
        .routes(routes!(stream::listen))
        .routes(routes!(health::alive))
        .routes(routes!(health::ready))
        .routes(routes!(identity::whoami))
        .routes(routes!(spec))
}

pub fn router() -> serde_json::Result<Router<Arc<App>>> {
    let router = Router::from(documented());
    let missing = "no such route; GET /api/v1/openapi.json lists them";
    Ok(router
        .layer(Extension(SpecJson(openapi().to_json()?.into())))
        .merge(console::routes())
        .fallback(async move || Problem(StatusCode::NOT_FOUND, missing.into()))
        .layer(TimeoutLayer::with_status_code(StatusCode::SERVICE_UNAVAILABLE, problem::TIMEOUT))
        .layer(map_response(problem::standardize)))
}

/// Returns the OpenAPI spec, with the authentication and the error response that all routes share.
pub fn openapi() -> openapi::OpenApi {
    let mut spec = documented().into_openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    spec.components.get_or_insert_default().add_security_scheme("bearer", bearer);
    for (path, mut item) in std::mem::take(&mut spec.paths.paths) {
        let mut error = ResponseBuilder::new()
            .description("An error, with its cause.")
            .content(problem::CONTENT_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))));
        if path.starts_with("/v3/") {
            // Burrow's routes report errors in Burrow's own format.
            error = error.content("application/json", Content::default());
        }
        let error = RefOr::T(error.build());
        for operation in item.get.iter_mut().chain(&mut item.post) {
            let responses = &mut operation.responses.responses;
            for response in responses.values_mut() {
                // OpenAPI 3.1 requires a description, and utoipa omits an empty one.
                if let RefOr::T(response) = response {
                    response.description = "Success.".into();
                }
            }
            responses.insert("default".into(), error.clone());
        }
        // In the router, `{*name}` lets a name contain slashes. OpenAPI has no such syntax.
        spec.paths.paths.insert(path.replace("{*", "{"), item);
    }
    spec
}

#[derive(Clone)]
struct SpecJson(Bytes);

/// Returns the OpenAPI spec of this API.
#[utoipa::path(
    get, path = "/api/v1/openapi.json", operation_id = "getSpec", tag = "weir",
    responses((status = OK, body = Object))
)]
async fn spec(Extension(SpecJson(json)): Extension<SpecJson>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], json)
}
