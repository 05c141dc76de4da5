//! What each route needs. A route that is not listed here is open to nobody.

use axum::http::{Method, StatusCode};

use crate::config::{Caller, Role};
use crate::http::Problem;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Nothing,
    /// Of any role.
    Token,
    Viewer,
    /// The route then checks whose events they are.
    Service,
    Operator,
}

/// A parameter is written as `{}`.
const ROUTES: &[(&str, Need, &[&str])] = &[
    ("GET", Need::Nothing, &["/", "/assets/{}", "/healthz", "/readyz"]),
    ("GET", Need::Token, &["/api/v1/whoami", "/api/v1/openapi.json"]),
    (
        "GET",
        Need::Viewer,
        &[
            "/api/v1/alarms",
            "/api/v1/alarms/summary",
            "/api/v1/alarms/{}",
            "/api/v1/decisions",
            "/api/v1/groups",
            "/api/v1/groups/{}",
            "/api/v1/history",
            "/api/v1/letter",
            "/api/v1/letters",
            "/api/v1/letters/summary",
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
            "/metrics",
            "/v3/kafka",
            "/v3/kafka/{}",
            "/v3/kafka/{}/consumer",
            "/v3/kafka/{}/consumer/{}",
            "/v3/kafka/{}/consumer/{}/lag",
            "/v3/kafka/{}/consumer/{}/status",
        ],
    ),
    // A rejected record may be a letter, and both its value and its error quote it.
    ("GET", Need::Operator, &["/api/v1/letter/payload", "/api/v1/rejected"]),
    (
        "POST",
        Need::Service,
        &[
            "/api/v1/alarms",
            "/api/v1/dead-letters",
            "/api/v1/heartbeats",
            "/api/v1/metrics",
            "/api/v1/registrations",
            "/api/v1/results",
        ],
    ),
    ("POST", Need::Operator, &["/api/v1/overrides"]),
];

/// The methods of a route, which is given as the router has it, with what each needs.
fn entries(route: &str) -> impl Iterator<Item = (&'static str, Need)> {
    let segments = route.split('/').map(|part| if part.starts_with('{') { "{}" } else { part });
    let route = Vec::from_iter(segments).join("/");
    let listed = ROUTES.iter().filter(move |(.., routes)| routes.contains(&route.as_str()));
    listed.map(|(method, need, _)| (*method, *need))
}

/// As in an `Allow` header.
pub fn methods(route: &str) -> String {
    let all = entries(route).map(|(method, _)| if method == "GET" { "GET, HEAD" } else { method });
    Vec::from_iter(all).join(", ")
}

pub fn need(method: &Method, route: &str) -> Result<Need, Problem> {
    let asked = if method == Method::HEAD { "GET" } else { method.as_str() };
    let found = entries(route).find(|(method, _)| *method == asked);
    found.map(|(_, need)| need).ok_or_else(|| match entries(route).next() {
        None => super::forbidden(format!("no role has been given the route {route}")),
        Some(_) => Problem(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("this route takes no {method}; the Allow header has its methods"),
        ),
    })
}

impl Need {
    pub fn check(self, Caller { name, role, .. }: &Caller) -> Result<(), String> {
        let needed = match (self, role) {
            (Self::Nothing | Self::Token, _)
            | (_, Role::Operator)
            | (Self::Viewer, Role::Viewer)
            | (Self::Service, Role::Service) => return Ok(()),
            (Self::Viewer, _) => "viewer or operator",
            (Self::Service, _) => "service or operator",
            (Self::Operator, _) => "operator",
        };
        let name = name.as_deref().unwrap_or_default();
        Err(format!("this needs the role {needed}, and the token {name:?} has the role {role}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_or_a_method_that_is_not_listed_is_denied() {
        let code = |method, route| need(&method, route).map_err(|problem| problem.0.as_u16());
        assert_eq!(code(Method::HEAD, "/api/v1/services/{*name}"), Ok(Need::Viewer));
        assert_eq!(code(Method::DELETE, "/api/v1/services/{*name}"), Err(405));
        assert_eq!(code(Method::GET, "/api/v1/services/{name}/secrets"), Err(403));
        assert_eq!(code(Method::GET, "/assets/{name}/secrets"), Err(403));
    }
}
