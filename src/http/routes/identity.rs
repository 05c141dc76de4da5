//! The route that tells a caller which token it is using.

use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use crate::config::{Caller, Role};

#[derive(Serialize, ToSchema)]
pub struct Identity {
    /// The token's name, or null if Weir has no tokens.
    name: Option<String>,
    role: Role,
    /// Whether Weir requires a token.
    tokens: bool,
    /// The names and patterns of the services that the token is limited to, if it is limited.
    #[serde(skip_serializing_if = "Option::is_none")]
    services: Option<Vec<String>>,
}

/// Returns the name and the role of the caller's token.
#[utoipa::path(
    get, path = "/api/v1/whoami", operation_id = "getIdentity", tag = "weir",
    responses((status = OK, body = Identity))
)]
pub async fn whoami(Extension(caller): Extension<Caller>) -> Json<Identity> {
    let services = caller.scope.patterns().map(|all| all.texts().map(str::to_owned).collect());
    Json(Identity { services, tokens: caller.name.is_some(), name: caller.name, role: caller.role })
}
