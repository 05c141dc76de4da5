//! Lets the consumers of `weir forward` make HTTP calls on their own threads.
//!
//! On a shared runtime, every call would pass to another thread and back, which takes as long as a
//! call over loopback does. So a caller borrows a *connection*: a runtime without threads, and an
//! HTTP client that keeps its socket open between calls.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::Bytes;
use http_body_util::Full;
use hyper_tls::HttpsConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use native_tls::TlsConnector;
use tokio::runtime::{Builder, Runtime};

use super::scheduling::wait_for_turns;
use crate::dispatch::http::IDLE_TIMEOUT;

/// This is the client beneath reqwest, which copies a request's headers for redirects and retries,
/// and parses its URL anew. A call here has a dozen headers, and needs none of that.
pub type Client = legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// After a rest of this length, a connection checks whether the server has closed its socket.
const SHORTEST_REST: Duration = Duration::from_millis(1);

thread_local! {
    static HAS_CALLED: Cell<bool> = const { Cell::new(false) };
}

struct Connection {
    client: Client,
    runtime: Runtime,
    last_used: Instant,
}

/// The connections that are not in use. There are never more than the most calls made at once.
pub struct Connections {
    idle: Mutex<Vec<Connection>>,
    /// All clients share this, since each would otherwise load the system's certificates.
    tls: TlsConnector,
}

impl Connections {
    pub fn new() -> Result<Self> {
        Ok(Self { idle: Mutex::default(), tls: TlsConnector::new()? })
    }

    pub fn new_client(&self) -> Client {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(HttpsConnector::from((tcp, self.tls.clone().into())))
    }

    /// Runs `call` to its end on this thread, which must not be running a task. It fails if the
    /// system has no file descriptors left for a further connection.
    pub fn block_on<T>(&self, call: impl AsyncFnOnce(&Client) -> T) -> Result<T> {
        if !HAS_CALLED.replace(true) {
            wait_for_turns();
        }
        let idle = self.idle().pop();
        let mut connection = idle.map_or_else(|| self.open(), Ok)?;
        let result = connection.runtime.block_on(async {
            // Nothing watches the socket between calls. The first yield lets the runtime see that
            // it was closed, and the second lets the client drop it.
            if connection.last_used.elapsed() > SHORTEST_REST {
                tokio::task::yield_now().await;
                tokio::task::yield_now().await;
            }
            call(&connection.client).await
        });
        connection.last_used = Instant::now();
        self.idle().push(connection);
        Ok(result)
    }

    fn open(&self) -> Result<Connection> {
        let client = self.new_client();
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Connection { client, runtime, last_used: Instant::now() })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn a_thread_that_has_called_does_not_preempt_the_service() {
        let policy = || {
            let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
            stat.rsplit_once(')').unwrap().1.split_whitespace().nth(38).unwrap().to_owned()
        };
        let caller = thread::spawn(move || {
            Connections::new().unwrap().block_on(async |_| policy()).unwrap()
        });
        assert_eq!(caller.join().unwrap(), libc::SCHED_BATCH.to_string());
    }

    #[test]
    fn a_socket_is_kept_between_calls_and_replaced_once_the_server_has_closed_it() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let serve_one_socket = || {
            let socket = listener.accept().unwrap().0;
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            for _ in lines.filter(String::is_empty).take(3) {
                (&socket).write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
            }
        };
        let connections = Connections::new().unwrap();
        let call = || {
            connections.block_on(async |client| {
                let call = client.get(url.parse().unwrap());
                tokio::time::timeout(weir_testkit::TIMEOUT, call).await.unwrap()
            })
        };
        for _ in 0..2 {
            thread::scope(|scope| {
                scope.spawn(serve_one_socket);
                (0..3).for_each(|_| assert_eq!(call().unwrap().unwrap().status(), 204));
            });
            thread::sleep(20 * SHORTEST_REST);
        }
    }
}
