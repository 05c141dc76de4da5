//! A small HTTP server for probes to call, which counts its connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::serve::ListenerExt;
use tokio::runtime::Runtime;

pub struct Server {
    pub address: SocketAddr,
    connections: Arc<AtomicUsize>,
    _runtime: Runtime,
}

impl Server {
    pub fn on(ip: &str, routes: Router) -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(async {
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.bind((ip.parse::<std::net::IpAddr>().unwrap(), 0).into()).unwrap();
            socket.listen(1_024).unwrap()
        });
        let address = listener.local_addr().unwrap();
        let connections = Arc::new(AtomicUsize::new(0));
        let count = connections.clone();
        let listener = listener.tap_io(move |_| _ = count.fetch_add(1, Ordering::SeqCst));
        runtime.spawn(axum::serve(listener, routes).into_future());
        Self { address, connections, _runtime: runtime }
    }

    pub fn with(routes: Router) -> Self {
        Self::on("127.0.0.1", routes)
    }

    pub fn answering(code: u16, body: &str) -> Self {
        Self::with(answer(code, body))
    }

    pub fn hanging() -> Self {
        Self::with(Router::new().fallback(std::future::pending::<()>))
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

pub fn answer(code: u16, body: &str) -> Router {
    Router::new().fallback((StatusCode::from_u16(code).unwrap(), body.to_owned()))
}
