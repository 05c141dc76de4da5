//! Accepting connections, with or without TLS.
//!
//! Each has its own task from the start, so a caller who stalls in a handshake holds up nobody.

use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::ConnectInfo;
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use openssl::ssl::{Ssl, SslAcceptor};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_openssl::SslStream;
use tokio_util::sync::CancellationToken;

use super::Gate;

const HANDSHAKE: Duration = Duration::from_secs(10);
/// The wait for a request's head. It outlasts the 60 s for which balancers keep a connection.
const IDLE: Duration = Duration::from_secs(75);

/// Returns after `stop`, once the requests under way are answered.
pub async fn serve(
    mut listener: TcpListener,
    router: Router,
    gate: Arc<Gate>,
    stop: CancellationToken,
) {
    let mut connections = JoinSet::new();
    while let Some((stream, peer)) = stop.run_until_cancelled(Listener::accept(&mut listener)).await
    {
        while connections.try_join_next().is_some() {}
        let connection = Connection { peer, router: router.clone(), stop: stop.clone() };
        let acceptor = gate.acceptor();
        connections.spawn(async move {
            if let Err(error) = connection.open(stream, acceptor).await {
                tracing::debug!("the connection from {peer} failed: {error:#}");
            }
        });
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

struct Connection {
    peer: SocketAddr,
    router: Router,
    stop: CancellationToken,
}

impl Connection {
    async fn open(self, stream: TcpStream, acceptor: Option<SslAcceptor>) -> Result<()> {
        stream.set_nodelay(true)?;
        let Some(acceptor) = acceptor else { return self.answer(stream).await };
        let mut stream = SslStream::new(Ssl::new(acceptor.context())?, stream)?;
        let handshake = tokio::time::timeout(HANDSHAKE, Pin::new(&mut stream).accept());
        let Some(outcome) = self.stop.run_until_cancelled(handshake).await else { return Ok(()) };
        outcome??;
        self.answer(stream).await
    }

    async fn answer(self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
        let Self { peer, router, stop } = self;
        let router = TowerToHyperService::new(router);
        let service = service_fn(move |mut request: hyper::Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            router.call(request)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        if let Some(outcome) = stop.run_until_cancelled(connection.as_mut()).await {
            return Ok(outcome?);
        }
        connection.as_mut().graceful_shutdown();
        Ok(connection.await?)
    }
}
