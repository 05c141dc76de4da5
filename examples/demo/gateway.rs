//! The demo's fake payment gateway, which can be switched off or overloaded.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// A payment is slow enough that two consumers keep up with the orders, but need help with a
/// backlog.
const PAYMENT_DURATION: Duration = Duration::from_millis(60);

/// This card is charged, but the first two responses are 503.
pub const UNLUCKY_CARD: &str = "unlucky";
/// This card is declined with 402, which no retry can change.
pub const EMPTY_CARD: &str = "empty";
/// The gateway does not know this kind of card, and answers 400.
pub const NEW_CARD: &str = "new";

/// The calls that were made with one idempotency key.
#[derive(Default)]
struct Fee {
    calls: u32,
    is_charged: bool,
}

/// The most payments that the gateway takes in a second, and when it took those of the last one.
#[derive(Default)]
struct Load {
    capacity: Option<u32>,
    taken_at: VecDeque<Instant>,
}

impl Load {
    fn admit(&mut self) -> bool {
        self.taken_at.retain(|at| at.elapsed() < Duration::from_secs(1));
        let has_room = self.capacity.is_none_or(|most| self.taken_at.len() < most as usize);
        self.taken_at.extend(has_room.then(Instant::now));
        has_room
    }
}

#[derive(Clone)]
pub struct Gateway {
    pub url: String,
    up: Arc<AtomicBool>,
    load: Arc<Mutex<Load>>,
    fees: Arc<Mutex<HashMap<String, Fee>>>,
}

impl Gateway {
    /// Starts the gateway. The routes in `others` are served on the same port.
    pub async fn start(listen: SocketAddr, others: Router) -> Result<Self> {
        let listener = TcpListener::bind(listen).await.with_context(|| {
            format!("cannot listen on {listen}; change it in DEMO_LISTEN and in Weir's config")
        })?;
        let url = format!("http://{listen}");
        let gateway =
            Self { url, up: Arc::new(true.into()), load: Arc::default(), fees: Arc::default() };
        let routes = Router::new()
            .route("/health", get(health))
            .route("/pay", post(pay))
            .route("/fees", post(charge))
            .with_state(gateway.clone());
        tokio::spawn(axum::serve(listener, routes.merge(others)).into_future());
        Ok(gateway)
    }

    pub fn set_up(&self, up: bool) {
        self.up.store(up, Ordering::Relaxed);
    }

    pub fn set_capacity(&self, per_second: Option<u32>) {
        self.load.lock().unwrap().capacity = per_second;
    }

    pub fn calls(&self, key: &str) -> u32 {
        self.fees.lock().unwrap().get(key).map_or(0, |fee| fee.calls)
    }

    pub fn charges(&self) -> usize {
        self.fees.lock().unwrap().values().filter(|fee| fee.is_charged).count()
    }
}

/// Returns a health response in the format of Spring Boot's actuator.
pub fn actuator(up: bool) -> (StatusCode, Json<Value>) {
    match up {
        true => (StatusCode::OK, Json(json!({"status": "UP"}))),
        false => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "DOWN"}))),
    }
}

async fn health(State(gateway): State<Gateway>) -> (StatusCode, Json<Value>) {
    actuator(gateway.up.load(Ordering::Relaxed))
}

/// Takes the payment for an order, which fails while the gateway is switched off or overloaded.
async fn pay(State(gateway): State<Gateway>, _order: String) -> StatusCode {
    if !gateway.load.lock().unwrap().admit() {
        return StatusCode::TOO_MANY_REQUESTS;
    }
    tokio::time::sleep(PAYMENT_DURATION).await;
    actuator(gateway.up.load(Ordering::Relaxed)).0
}

/// Charges a fee to `card` once for each idempotency key, so a repeat that had lost its key would
/// be charged again.
async fn charge(
    State(gateway): State<Gateway>,
    headers: HeaderMap,
    card: String,
) -> (StatusCode, &'static str) {
    let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok());
    let mut fees = gateway.fees.lock().unwrap();
    let key = key.map_or_else(|| format!("no key {}", fees.len()), str::to_owned);
    let fee = fees.entry(key).or_default();
    fee.calls += 1;
    match &*card {
        EMPTY_CARD => return (StatusCode::PAYMENT_REQUIRED, "the card is empty"),
        NEW_CARD => return (StatusCode::BAD_REQUEST, "unknown kind of card"),
        _ => fee.is_charged = true,
    }
    if card == UNLUCKY_CARD && fee.calls <= 2 {
        return (StatusCode::SERVICE_UNAVAILABLE, "the bank has not confirmed");
    }
    (StatusCode::OK, "paid")
}
