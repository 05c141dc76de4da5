//! A loopback proxy in front of the real schema registry. A test may answer in the registry's
//! place.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use tokio::runtime::Runtime;

use weir_testkit::avro::registry_url;

/// Maps the path and the `Authorization` header to a status and a body. `None` forwards the
/// request.
type Rule = Box<dyn Fn(&str, &str) -> Option<(u16, String)> + Send>;

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    requests: usize,
}

pub struct Proxy {
    pub url: String,
    state: Arc<Mutex<State>>,
    _runtime: Runtime,
}

impl Proxy {
    pub fn new() -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State::default()));
        let (shared, client) = (state.clone(), reqwest::Client::new());
        let serve = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let staged = {
                let mut state = shared.lock().unwrap();
                state.requests += 1;
                let auth = headers.get("authorization").map_or("", |auth| auth.to_str().unwrap());
                state.rule.as_ref().and_then(|rule| rule(uri.path(), auth))
            };
            if let Some((status, body)) = staged {
                return (StatusCode::from_u16(status).unwrap(), body);
            }
            let request = client.request(method, format!("{}{uri}", registry_url()));
            let request = request.header("content-type", "application/json").body(body);
            let response = request.send().await.unwrap();
            (response.status(), response.text().await.unwrap())
        };
        runtime.spawn(axum::serve(listener, Router::new().fallback(serve)).into_future());
        Self { url, state, _runtime: runtime }
    }

    /// Lets `rule` answer or forward each request from now on.
    pub fn stage(&self, rule: impl Fn(&str, &str) -> Option<(u16, String)> + Send + 'static) {
        self.state.lock().unwrap().rule = Some(Box::new(rule));
    }

    /// Answers every request from now on with this status and body.
    pub fn answer(&self, status: u16, body: &'static str) {
        self.stage(move |_, _| Some((status, body.to_owned())));
    }

    pub fn forward(&self) {
        self.state.lock().unwrap().rule = None;
    }

    pub fn requests(&self) -> usize {
        self.state.lock().unwrap().requests
    }
}
