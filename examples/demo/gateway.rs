//! A payment gateway that can be switched off. It is the one fake in the demo.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Slow enough that two consumers keep up with the orders, and need help with a backlog.
const TIME_TO_PAY: Duration = Duration::from_millis(60);

#[derive(Clone)]
pub struct Gateway {
    pub url: String,
    up: Arc<AtomicBool>,
}

impl Gateway {
    pub async fn start(listen: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(listen).await.with_context(|| {
            format!("cannot listen on {listen}; change it in DEMO_LISTEN and in Weir's config")
        })?;
        let gateway = Self { url: format!("http://{listen}"), up: Arc::new(true.into()) };
        let routes = Router::new().route("/health", get(health)).route("/pay", post(pay));
        tokio::spawn(axum::serve(listener, routes.with_state(gateway.clone())).into_future());
        Ok(gateway)
    }

    pub fn set_up(&self, up: bool) {
        self.up.store(up, Ordering::Relaxed);
    }
}

/// An answer in the manner of Spring's actuator.
pub fn actuator(up: bool) -> (StatusCode, Json<Value>) {
    match up {
        true => (StatusCode::OK, Json(json!({"status": "UP"}))),
        false => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "DOWN"}))),
    }
}

async fn health(State(gateway): State<Gateway>) -> (StatusCode, Json<Value>) {
    actuator(gateway.up.load(Ordering::Relaxed))
}

async fn pay(State(gateway): State<Gateway>, _order: String) -> StatusCode {
    tokio::time::sleep(TIME_TO_PAY).await;
    actuator(gateway.up.load(Ordering::Relaxed)).0
}
