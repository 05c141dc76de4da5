//! The middleware that authenticates and authorizes every request before it reaches its route.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum_server::tls_openssl::OpenSSLConfig;
use futures_util::StreamExt;
use tokio::sync::watch;

use super::browsers;
use super::permissions::{self, Permission};
use crate::config::{Access, Caller};
use crate::http::problem::Problem;

/// Holds the `[access]` section that is in force, which a reload replaces.
pub struct AccessControl {
    rules: watch::Sender<AccessRules>,
    tls: Option<OpenSSLConfig>,
}

struct AccessRules {
    access: Access,
    /// Once true, this stays true. Reloading a half-written file must not open Weir to everybody.
    needs_token: bool,
}

impl AccessControl {
    pub fn new(access: Access) -> Arc<Self> {
        let needs_token = !access.tokens.is_empty();
        let tls = access.tls.as_ref();
        let tls = tls.map(|tls| OpenSSLConfig::from_acceptor(tls.acceptor.clone().into()));
        Arc::new(Self { rules: watch::Sender::new(AccessRules { access, needs_token }), tls })
    }

    /// Replaces the tokens and the certificate with those of a reloaded config file.
    pub fn reload(&self, access: Access) {
        match (&self.tls, &access.tls) {
            (Some(served), Some(new)) => served.reload_from_acceptor(new.acceptor.clone().into()),
            (None, None) => {}
            _ => tracing::warn!("HTTPS is switched on or off only with a restart"),
        }
        self.rules.send_modify(|rules| {
            if rules.needs_token && access.tokens.is_empty() {
                tracing::warn!("no token is left, so every request that needs one is denied; only a restart turns tokens off");
            }
            rules.needs_token |= !access.tokens.is_empty();
            rules.access = access;
        });
    }

    /// Applies access control to every route that the router has so far.
    pub fn guard(self: &Arc<Self>, router: Router) -> Router {
        router.layer(from_fn_with_state(self.clone(), authorize))
    }

    pub fn tls(&self) -> Option<OpenSSLConfig> {
        self.tls.clone()
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

impl AccessRules {
    fn identify(&self, token: Option<&str>) -> Result<Caller, Problem> {
        let cause = match token {
            _ if !self.needs_token => return Ok(Caller::ANYBODY),
            None => "this Weir needs a token, in the header Authorization: Bearer TOKEN",
            Some(token) => match self.access.identify(token.as_bytes()) {
                Some(caller) => return Ok(caller.clone()),
                None => "this Weir does not know the token",
            },
        };
        Err(Problem(StatusCode::UNAUTHORIZED, cause.into()))
    }

    /// Returns the caller, or `None` for a public route. A path without a route also needs a token.
    fn admit(&self, request: &Request, route: Option<&str>) -> Result<Option<Caller>, Problem> {
        let (method, headers) = (request.method(), request.headers());
        if !self.needs_token {
            // This guards against DNS rebinding.
            browsers::check_host(headers, &self.access.allow_hosts).map_err(Problem::forbidden)?;
        }
        let required =
            route.map_or(Ok(Permission::AnyToken), |route| permissions::required(method, route));
        if matches!(required, Ok(Permission::Public)) {
            return Ok(None);
        }
        // This guards against cross-site requests.
        browsers::check_site(method, headers).map_err(Problem::forbidden)?;
        let caller = self.identify(bearer(headers))?;
        required?.check(&caller).map_err(Problem::forbidden)?;
        if let Some(route) = route {
            permissions::check_scope(method, route, &caller.scope)?;
        }
        Ok(Some(caller))
    }
}

/// These stop other sites from framing or embedding a response, and browsers from guessing its
/// type.
const SECURITY_HEADERS: [(&str, &str); 3] = [
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
];

async fn authorize(
    State(control): State<Arc<AccessControl>>,
    request: Request,
    next: Next,
) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map(MatchedPath::as_str);
    let admitted = control.rules.borrow().admit(&request, route);
    let mut response = match admitted {
        Ok(None) => next.run(request).await,
        Ok(Some(caller)) => run_as(caller, &control, request, next).await,
        Err(problem) => deny(problem, route),
    };
    if let code @ (401 | 403) = response.status().as_u16() {
        metrics::counter!("weir_requests_denied_total", "code" => code.to_string()).increment(1);
    }
    for (name, value) in SECURITY_HEADERS {
        let (name, value) = (HeaderName::from_static(name), HeaderValue::from_static(value));
        response.headers_mut().insert(name, value);
    }
    response
}

fn deny(problem: Problem, route: Option<&str>) -> Response {
    let allowed = (problem.0 == StatusCode::METHOD_NOT_ALLOWED)
        .then(|| [(header::ALLOW, permissions::methods(route.unwrap_or_default()))]);
    let challenge = (problem.0 == StatusCode::UNAUTHORIZED)
        .then_some([(header::WWW_AUTHENTICATE, "Bearer realm=\"weir\"")]);
    (allowed, challenge, problem).into_response()
}

/// Runs the route with the caller attached to the request, and forbids caching the response.
async fn run_as(
    caller: Caller,
    control: &AccessControl,
    mut request: Request,
    next: Next,
) -> Response {
    let token = bearer(request.headers()).map(str::to_owned);
    request.extensions_mut().insert(caller.clone());
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if headers.get(header::CONTENT_TYPE).is_none_or(|kind| kind != "text/event-stream") {
        return response;
    }
    // An event stream ends when its token is revoked.
    let mut rules = control.rules.subscribe();
    let revoked = async move {
        let is_valid =
            |rules: &AccessRules| rules.identify(token.as_deref()).is_ok_and(|is| is == caller);
        drop(rules.wait_for(|rules| !is_valid(rules)).await);
    };
    response.map(|body| Body::from_stream(body.into_data_stream().take_until(revoked)))
}
