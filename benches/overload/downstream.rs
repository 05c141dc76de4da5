//! An HTTP server whose useful throughput collapses under overload. Its workers serve calls in the
//! order of arrival, and also finish those whose callers have given up.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep_until};

/// A call takes this long on average, and between half and one and a half times that.
pub const SERVICE_TIME: Duration = Duration::from_millis(50);
/// A call that would have to wait longer than this is refused.
const MAX_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Workers {
    /// When each worker will have finished all calls that it has been given.
    free_at: Vec<Instant>,
    calls: u32,
}

#[derive(Clone)]
pub struct Downstream {
    pub url: String,
    workers: Arc<Mutex<Workers>>,
}

impl Downstream {
    pub async fn start(workers: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let downstream = Self { url, workers: Arc::default() };
        downstream.set_workers(workers);
        let routes = Router::new().route("/work", get(work)).route("/health", get(health));
        tokio::spawn(axum::serve(listener, routes.with_state(downstream.clone())).into_future());
        downstream
    }

    pub fn set_workers(&self, count: usize) {
        self.workers.lock().unwrap().free_at.resize(count, Instant::now());
    }

    /// Gives a call to the worker that is free first. Returns when it ends, unless it is refused.
    fn enqueue(&self) -> Option<Instant> {
        let (mut workers, now) = (self.workers.lock().unwrap(), Instant::now());
        workers.calls += 1;
        // Multiples of the golden ratio spread evenly between 0 and 1.
        let time = SERVICE_TIME.mul_f64(0.5 + (f64::from(workers.calls) * 0.618_034).fract());
        let free_at = workers.free_at.iter_mut().min().filter(|at| **at <= now + MAX_WAIT)?;
        *free_at = now.max(*free_at) + time;
        Some(*free_at)
    }
}

async fn work(State(downstream): State<Downstream>) -> StatusCode {
    let Some(end) = downstream.enqueue() else { return StatusCode::SERVICE_UNAVAILABLE };
    sleep_until(end).await;
    StatusCode::OK
}

/// Waits as long as a call would queue, and uses no capacity.
async fn health(State(downstream): State<Downstream>) -> StatusCode {
    let start = downstream.workers.lock().unwrap().free_at.iter().min().copied();
    sleep_until(start.unwrap_or_else(Instant::now)).await;
    StatusCode::OK
}
