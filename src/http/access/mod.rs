//! Who may do what: the layer that every request passes before its route.

mod browsers;
mod ownership;
mod table;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use axum_server::tls_openssl::OpenSSLConfig;
use futures_util::StreamExt;
use serde::Serialize;
use tokio::sync::watch;
use utoipa::ToSchema;

pub(super) use self::ownership::{Owned, check_owner};
use self::table::Need;
use super::Problem;
use crate::config::{Access, Caller, Role};

/// The `[access]` that is in force.
pub struct Gate {
    rules: watch::Sender<Rules>,
    tls: Option<OpenSSLConfig>,
}

struct Rules {
    access: Access,
    /// It stays true once it is, so that no reload, as of a half-written file, opens Weir to all.
    needs_token: bool,
}

impl Gate {
    pub fn new(access: Access) -> Arc<Self> {
        let needs_token = !access.tokens.is_empty();
        let tls = access.tls.as_ref();
        let tls = tls.map(|tls| OpenSSLConfig::from_acceptor(tls.acceptor.clone().into()));
        Arc::new(Self { rules: watch::Sender::new(Rules { access, needs_token }), tls })
    }

    pub fn reload(&self, access: Access) {
        match (&self.tls, &access.tls) {
            (Some(served), Some(new)) => served.reload_from_acceptor(new.acceptor.clone().into()),
            (None, None) => {}
            _ => tracing::warn!("HTTPS is switched on or off only with a restart"),
        }
        self.rules.send_modify(|rules| {
            if rules.needs_token && access.tokens.is_empty() {
                tracing::warn!("no token is left, so nobody is let in; only a restart ends that");
            }
            rules.needs_token |= !access.tokens.is_empty();
            rules.access = access;
        });
    }

    /// Puts all that the router has by now behind the gate.
    pub(super) fn guard(self: &Arc<Self>, router: Router) -> Router {
        router.layer(from_fn_with_state(self.clone(), pass))
    }

    pub(super) fn tls(&self) -> Option<OpenSSLConfig> {
        self.tls.clone()
    }
}

fn forbidden(cause: impl Into<String>) -> Problem {
    Problem(StatusCode::FORBIDDEN, cause.into())
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

impl Rules {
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

    /// The caller, unless the route is public. A path that has no route needs a token too.
    fn admit(&self, request: &Request, route: Option<&str>) -> Result<Option<Caller>, Problem> {
        let (method, headers) = (request.method(), request.headers());
        if !self.needs_token {
            browsers::check_host(headers, &self.access.allow_hosts).map_err(forbidden)?;
        }
        let need = route.map_or(Ok(Need::Token), |route| table::need(method, route));
        if matches!(need, Ok(Need::Nothing)) {
            return Ok(None);
        }
        browsers::check_site(method, headers).map_err(forbidden)?;
        let caller = self.identify(bearer(headers))?;
        need?.check(&caller).map_err(forbidden)?;
        Ok(Some(caller))
    }
}

/// No other site may frame an answer, embed it, or have it taken for another type.
const SHIELDS: [(&str, &str); 3] = [
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
];

async fn pass(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map(MatchedPath::as_str);
    let admitted = gate.rules.borrow().admit(&request, route);
    let mut response = match admitted {
        Ok(None) => next.run(request).await,
        Ok(Some(caller)) => run_as(caller, &gate, request, next).await,
        Err(problem) => refuse(problem, route),
    };
    if let code @ (401 | 403) = response.status().as_u16() {
        metrics::counter!("weir_requests_denied_total", "code" => code.to_string()).increment(1);
    }
    for (name, value) in SHIELDS {
        let (name, value) = (HeaderName::from_static(name), HeaderValue::from_static(value));
        response.headers_mut().insert(name, value);
    }
    response
}

fn refuse(problem: Problem, route: Option<&str>) -> Response {
    let allowed = (problem.0 == StatusCode::METHOD_NOT_ALLOWED)
        .then(|| [(header::ALLOW, table::methods(route.unwrap_or_default()))]);
    let challenge = (problem.0 == StatusCode::UNAUTHORIZED)
        .then_some([(header::WWW_AUTHENTICATE, "Bearer realm=\"weir\"")]);
    (allowed, challenge, problem).into_response()
}

async fn run_as(caller: Caller, gate: &Gate, mut request: Request, next: Next) -> Response {
    let token = bearer(request.headers()).map(str::to_owned);
    request.extensions_mut().insert(caller.clone());
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if headers.get(header::CONTENT_TYPE).is_none_or(|kind| kind != "text/event-stream") {
        return response;
    }
    // A stream would otherwise outlast its token.
    let mut rules = gate.rules.subscribe();
    let revoked = async move {
        let stands = |rules: &Rules| rules.identify(token.as_deref()).is_ok_and(|is| is == caller);
        drop(rules.wait_for(|rules| !stands(rules)).await);
    };
    response.map(|body| Body::from_stream(body.into_data_stream().take_until(revoked)))
}

#[derive(Serialize, ToSchema)]
pub struct Identity {
    /// The token's name, or null where Weir has no tokens.
    name: Option<String>,
    role: Role,
    /// Whether Weir asks for tokens.
    tokens: bool,
}

/// Who the caller is.
#[utoipa::path(
    get, path = "/api/v1/whoami", operation_id = "getIdentity", tag = "weir",
    responses((status = OK, body = Identity))
)]
pub async fn whoami(Extension(caller): Extension<Caller>) -> Json<Identity> {
    Json(Identity { tokens: caller.name.is_some(), name: caller.name, role: caller.role })
}
