//! An HTTP server on loopback that stands in for what Weir calls: the target of a dead letter's
//! retry, or the receiver of an alarm.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use tokio::runtime::Runtime;

use crate::{now_ms, wait_for};

#[derive(Clone, Debug)]
pub struct Call {
    /// When the call arrived, in epoch milliseconds.
    pub at: i64,
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    /// Returns a header's value, or an empty string if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub enum Reply {
    Status(u16),
    /// A status, with the name and the value of one header.
    With(u16, &'static str, String),
    /// A status, with a body.
    Text(u16, String),
    /// The server never responds.
    Hang,
}

pub struct Target {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
    _runtime: Runtime,
}

impl Target {
    /// Starts a server that records every call.
    pub fn recording(reply: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        let calls = Arc::<Mutex<Vec<Call>>>::default();
        let kept = calls.clone();
        let target = Self::new(move |call| {
            kept.lock().unwrap().push(call.clone());
            reply(call)
        });
        Self { calls, ..target }
    }

    /// Starts a server that does not record its calls.
    pub fn new(reply: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let reply = Arc::new(reply);
        let handler = async move |method, uri, headers, body| {
            let code = |status| StatusCode::from_u16(status).unwrap();
            match reply(&Call { at: now_ms(), method, uri, headers, body }) {
                Reply::Status(status) => code(status).into_response(),
                Reply::With(status, name, value) => (code(status), [(name, value)]).into_response(),
                Reply::Text(status, body) => (code(status), body).into_response(),
                Reply::Hang => std::future::pending().await,
            }
        };
        let listener = runtime.block_on(async {
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
            socket.listen(4_096).unwrap()
        });
        let address = listener.local_addr().unwrap();
        runtime.spawn(async { axum::serve(listener, axum::Router::new().fallback(handler)).await });
        Self { url: format!("http://{address}"), calls: Arc::default(), _runtime: runtime }
    }

    pub fn calls(&self) -> MutexGuard<'_, Vec<Call>> {
        self.calls.lock().unwrap()
    }

    /// Waits for `count` calls that satisfy `test`, and returns all that do.
    #[track_caller]
    pub fn expect(&self, count: usize, test: impl Fn(&Call) -> bool) -> Vec<Call> {
        wait_for("calls at the target", || {
            Some(self.calls().iter().filter(|call| test(call)).cloned().collect::<Vec<_>>())
                .filter(|calls| calls.len() >= count)
        })
    }
}
