//! The demo's fake alarm receiving centres: the webhooks to which Weir delivers alarms. Each can be
//! switched off.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use weir::events::Notice;

use crate::narrate;

/// The fake centres. The set holds the names of those that are down.
#[derive(Clone, Default)]
pub struct Centres(Arc<Mutex<BTreeSet<String>>>);

impl Centres {
    pub fn routes(&self) -> Router {
        Router::new().route("/centres/{name}", post(receive)).with_state(self.clone())
    }

    pub fn set_down(&self, names: &[&str]) {
        *self.0.lock().unwrap() = names.iter().map(ToString::to_string).collect();
    }
}

async fn receive(
    State(centres): State<Centres>,
    Path(name): Path<String>,
    Json(alarm): Json<Notice>,
) -> StatusCode {
    if centres.0.lock().unwrap().contains(&name) {
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    narrate(format!("    {name}: takes {} from {}", alarm.signal_code, alarm.sender_id));
    StatusCode::NO_CONTENT
}
