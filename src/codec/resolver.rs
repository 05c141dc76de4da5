//! Fetches and registers schemas in background tasks, which retry until the registry answers.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::cache::{Cache, SchemaResult};
use super::client::{Client, Failure};
use super::options::SET_THE_URL;
use super::schema_key::SchemaKey;
use crate::connection_status::ConnectionStatus;
use crate::events::Invalid;

/// The most fetches that are in flight at once. A fetch that has failed gives up its place until its
/// next attempt, so schemas that cannot be fetched lock out no other.
pub const MAX_REQUESTS: usize = 64;
const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// Owns the background tasks. Dropping it cancels them.
pub struct Resolver {
    /// `None` if no registry is configured.
    connection: Option<Arc<Connection>>,
    tokio: Handle,
    dropped: CancellationToken,
}

/// What the background tasks share.
struct Connection {
    client: Client,
    /// Logs one line when the registry fails, and one when it is back.
    status: ConnectionStatus,
    cache: Cache,
    requests: Semaphore,
}

impl Resolver {
    pub fn new(client: Option<Client>, tokio: Handle) -> Self {
        let connection = client.map(|client| {
            let status = ConnectionStatus::new(format!("the schema registry at {}", client.url));
            let (cache, requests) = (Cache::default(), Semaphore::new(MAX_REQUESTS));
            Arc::new(Connection { client, status, cache, requests })
        });
        Self { connection, tokio, dropped: CancellationToken::new() }
    }

    /// Returns the client, or fails if no registry is configured.
    pub fn client(&self) -> Result<&Client> {
        Ok(&self.connection()?.client)
    }

    /// Returns the schema for `key`, or `None` while it is being fetched.
    pub fn look_up(&self, key: SchemaKey) -> Option<SchemaResult> {
        let Some(connection) = &self.connection else {
            let cause = format!(
                "the record is Avro or Protobuf; Weir reads no Protobuf, and has no registry for Avro: {SET_THE_URL}"
            );
            return Some(Err(Invalid::new(cause)));
        };
        connection.cache.get(key, || self.spawn(connection.clone().fetch_into_cache(key)))
    }

    /// Returns whether [`look_up`](Self::look_up) would return a result or start a fetch.
    pub fn is_ready_for(&self, key: &SchemaKey) -> bool {
        self.connection.as_ref().is_none_or(|connection| connection.cache.is_ready_for(key))
    }

    /// Starts to register a schema. The returned cell gets its id once that has succeeded.
    pub fn register(&self, subject: String, schema: &'static str) -> Result<Arc<OnceLock<u32>>> {
        let connection = self.connection()?.clone();
        let cell = Arc::new(OnceLock::new());
        let result = cell.clone();
        self.spawn(async move {
            let id = connection.retry(|| connection.client.register(&subject, schema)).await;
            result.get_or_init(|| id);
        });
        Ok(cell)
    }

    fn connection(&self) -> Result<&Arc<Connection>> {
        let connection = self.connection.as_ref();
        connection.with_context(|| format!("no schema registry is given: {SET_THE_URL}"))
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tokio.spawn(self.dropped.clone().run_until_cancelled_owned(task));
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}

impl Connection {
    /// Caches the schema or its rejection. Only an outage of the registry is retried.
    async fn fetch_into_cache(self: Arc<Self>, key: SchemaKey) {
        let fetch = || async {
            let _place = self.requests.acquire().await;
            match self.client.fetch(key).await {
                Ok(writer) => Ok(Ok(writer)),
                Err(Failure::Rejected(cause)) => Ok(Err(cause.at(&key.to_string()))),
                Err(Failure::Unavailable(cause)) => Err(format!("fetching {key}: {cause}")),
            }
        };
        self.cache.put(key, self.retry(fetch).await);
    }

    /// Repeats `call` with exponential backoff until it succeeds.
    async fn retry<T, F: Future<Output = Result<T, String>>>(&self, call: impl Fn() -> F) -> T {
        let mut backoff = MIN_BACKOFF;
        loop {
            match call().await {
                Ok(value) => {
                    self.status.worked();
                    return value;
                }
                Err(cause) => self.status.failed(cause),
            }
            tokio::time::sleep(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }
}
