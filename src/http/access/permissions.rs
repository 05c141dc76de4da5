//! The permission that each route requires. A route that is not listed here is denied to everybody,
//! and one that is not in `SCOPED` is denied to every token that is limited to some services.

use axum::http::{Method, StatusCode};

use super::scoped::outside;
use crate::api::scope::Scope;
use crate::config::{Caller, Role};
use crate::http::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Permission {
    Public,
    /// A token of any role.
    AnyToken,
    Viewer,
    /// A service's token. The route also checks that the events are that service's.
    Service,
    Operator,
}

/// The method, the permission and the routes, in which a path parameter is written as `{}`. The
/// routes under `/v3/kafka` imitate Burrow's API. `replicas` tells KEDA how many instances a
/// service should have, and on `results` a service reports how its retries of dead letters went.
const ROUTES: &[(&str, Permission, &[&str])] = &[
    ("GET", Permission::Public, &["/", "/assets/{}", "/healthz", "/readyz"]),
    ("GET", Permission::AnyToken, &["/api/v1/whoami", "/api/v1/openapi.json"]),
    (
        "GET",
        Permission::Viewer,
        &[
            "/api/v1/alarms",
            "/api/v1/alarms/summary",
            "/api/v1/alarms/{}",
            "/api/v1/cluster",
            "/api/v1/decisions",
            "/api/v1/groups",
            "/api/v1/groups/{}",
            "/api/v1/history",
            "/api/v1/letter",
            "/api/v1/letters",
            "/api/v1/letters/summary",
            "/api/v1/limits",
            "/api/v1/metrics",
            "/api/v1/metrics/{}",
            "/api/v1/override",
            "/api/v1/overrides",
            "/api/v1/overview",
            "/api/v1/replicas/{}",
            "/api/v1/rules",
            "/api/v1/search",
            "/api/v1/services",
            "/api/v1/services/{}",
            "/api/v1/status",
            "/api/v1/stream",
            "/api/v1/timeline/{}",
            "/api/v1/topics",
            "/metrics",
            "/v3/kafka",
            "/v3/kafka/{}",
            "/v3/kafka/{}/consumer",
            "/v3/kafka/{}/consumer/{}",
            "/v3/kafka/{}/consumer/{}/lag",
            "/v3/kafka/{}/consumer/{}/status",
        ],
    ),
    ("GET", Permission::Operator, &["/api/v1/letter/export", "/api/v1/letters/export"]),
    ("POST", Permission::Operator, &["/api/v1/letter/edit", "/api/v1/letters/import"]),
    // A rejected record is an input that Weir could not take, such as an invalid one. It may be a
    // dead letter, and then its `value` and `error` can quote the payload.
    (
        "GET",
        Permission::Operator,
        &["/api/v1/letter/payload", "/api/v1/peek/{}", "/api/v1/rejected"],
    ),
    (
        "POST",
        Permission::Service,
        &[
            "/api/v1/alarms",
            "/api/v1/dead-letters",
            "/api/v1/heartbeats",
            "/api/v1/metrics",
            "/api/v1/registrations",
            "/api/v1/results",
        ],
    ),
    ("POST", Permission::Operator, &["/api/v1/overrides", "/api/v1/receivers/{}/test"]),
];

/// The routes that keep to the token's `Scope`, or that reveal nothing about any service. Add a
/// route only once it does one or the other.
const SCOPED: &[&str] = &[
    "GET /api/v1/cluster",
    "GET /api/v1/decisions",
    "GET /api/v1/groups",
    "GET /api/v1/groups/{}",
    "GET /api/v1/history",
    "GET /api/v1/letter",
    "GET /api/v1/letter/export",
    "GET /api/v1/letter/payload",
    "GET /api/v1/letters",
    "GET /api/v1/letters/export",
    "GET /api/v1/letters/summary",
    "GET /api/v1/limits",
    "GET /api/v1/openapi.json",
    "GET /api/v1/override",
    "GET /api/v1/overrides",
    "GET /api/v1/overview",
    "GET /api/v1/peek/{}",
    "GET /api/v1/rejected",
    "GET /api/v1/replicas/{}",
    "GET /api/v1/rules",
    "GET /api/v1/search",
    "GET /api/v1/services",
    "GET /api/v1/services/{}",
    "GET /api/v1/status",
    "GET /api/v1/stream",
    "GET /api/v1/timeline/{}",
    "GET /api/v1/whoami",
    "POST /api/v1/alarms",
    "POST /api/v1/dead-letters",
    "POST /api/v1/heartbeats",
    "POST /api/v1/letter/edit",
    "POST /api/v1/letters/import",
    "POST /api/v1/metrics",
    "POST /api/v1/overrides",
    "POST /api/v1/registrations",
    "POST /api/v1/results",
];

/// Turns a route in the router's syntax into its form in the tables above.
fn without_names(route: &str) -> String {
    let segments = route.split('/').map(|part| if part.starts_with('{') { "{}" } else { part });
    Vec::from_iter(segments).join("/")
}

fn listed_method(method: &Method) -> &str {
    if method == Method::HEAD { "GET" } else { method.as_str() }
}

/// Fails if the token is limited to some services, and the route does not keep to them.
pub fn check_scope(method: &Method, route: &str, scope: &Scope) -> Result<(), Problem> {
    let line = || format!("{} {}", listed_method(method), without_names(route));
    if scope.is_limited() && !SCOPED.contains(&line().as_str()) {
        return Err(outside(scope, &format!("{route} is about the whole fleet")));
    }
    Ok(())
}

/// Returns each method of a route with its permission. `route` is in the router's syntax.
fn entries(route: &str) -> impl Iterator<Item = (&'static str, Permission)> {
    let route = without_names(route);
    let listed = ROUTES.iter().filter(move |(.., routes)| routes.contains(&route.as_str()));
    listed.map(|(method, required, _)| (*method, *required))
}

/// Returns a route's methods as the value of an `Allow` header.
pub fn methods(route: &str) -> String {
    let all = entries(route).map(|(method, _)| if method == "GET" { "GET, HEAD" } else { method });
    Vec::from_iter(all).join(", ")
}

pub fn required(method: &Method, route: &str) -> Result<Permission, Problem> {
    let wanted = listed_method(method);
    let found = entries(route).find(|(method, _)| *method == wanted);
    found.map(|(_, required)| required).ok_or_else(|| match entries(route).next() {
        None => Problem::forbidden(format!("no role has been given the route {route}")),
        Some(_) => Problem(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("this route takes no {method}; the Allow header has its methods"),
        ),
    })
}

impl Permission {
    pub fn check(self, Caller { name, role, .. }: &Caller) -> Result<(), String> {
        let roles = match (self, role) {
            (Self::Public | Self::AnyToken, _)
            | (_, Role::Operator)
            | (Self::Viewer, Role::Viewer)
            | (Self::Service, Role::Service) => return Ok(()),
            (Self::Viewer, _) => "viewer or operator",
            (Self::Service, _) => "service or operator",
            (Self::Operator, _) => "operator",
        };
        let name = name.as_deref().unwrap_or_default();
        Err(format!("this needs the role {roles}, and the token {name:?} has the role {role}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limited_token_is_denied_a_route_that_does_not_say_that_it_keeps_to_it() {
        let billing = Scope::new("billing-*".parse().ok());
        assert!(check_scope(&Method::HEAD, "/api/v1/services/{*name}", &billing).is_ok());
        for route in ["/api/v1/brand-new", "/metrics", "/api/v1/alarms"] {
            assert!(check_scope(&Method::GET, route, &billing).is_err(), "{route}");
            assert!(check_scope(&Method::GET, route, &Scope::ALL).is_ok(), "{route}");
        }
    }

    #[test]
    fn a_route_or_a_method_that_is_not_listed_is_denied() {
        let code = |method, route| required(&method, route).map_err(|problem| problem.0.as_u16());
        assert_eq!(code(Method::HEAD, "/api/v1/services/{*name}"), Ok(Permission::Viewer));
        assert_eq!(code(Method::DELETE, "/api/v1/services/{*name}"), Err(405));
        assert_eq!(code(Method::GET, "/api/v1/services/{name}/secrets"), Err(403));
        assert_eq!(code(Method::GET, "/assets/{name}/secrets"), Err(403));
    }
}
