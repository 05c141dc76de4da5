//! The connection to Redis: one server, a cluster, or the master that sentinels name.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, Pipeline, RedisError, RedisFuture,
    RedisResult, Value,
};
use tokio::sync::Mutex;
use url::Url;

const CONNECT: Duration = Duration::from_secs(2);
const RESPONSE: Duration = Duration::from_secs(5);

/// It connects when it is first used, and again after a fault. Callers retry by themselves.
#[derive(Clone)]
pub struct RedisConnection {
    address: Arc<Address>,
    open: Arc<Mutex<Option<Connection>>>,
}

struct Address {
    /// Any of them will do to begin with.
    nodes: Vec<Url>,
    /// If the nodes are sentinels: the master's name, and its URL but for the host.
    master: Option<(String, Url)>,
}

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Address {
    fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").context("it has no scheme")?;
        let (login, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let (hosts, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let urls = |scheme: &str, login: &str, path: &str| -> Result<Vec<Url>> {
            let url = |host: &str| Url::parse(&format!("{scheme}://{login}{}{path}", host.trim()));
            let urls = hosts.split(',').map(url).collect::<Result<Vec<_>, _>>()?;
            urls.iter().try_for_each(|url| Client::open(url.as_str()).map(drop))?;
            Ok(urls)
        };
        let Some(scheme) = scheme.strip_suffix("+sentinel") else {
            return Ok(Self { nodes: urls(scheme, login, path)?, master: None });
        };
        let path = path.trim_start_matches('/');
        let (name, database) = path.split_at(path.find('/').unwrap_or(path.len()));
        if name.is_empty() {
            bail!("the master's name must follow the sentinels");
        }
        let master = urls(scheme, login, database)?.remove(0);
        Ok(Self { nodes: urls(scheme, login, "")?, master: Some((name.to_owned(), master)) })
    }

    async fn connect(&self) -> RedisResult<Connection> {
        let mut outcome = self.connect_by(&self.nodes[0]).await;
        for node in &self.nodes[1..] {
            if outcome.is_err() {
                outcome = self.connect_by(node).await;
            }
        }
        outcome
    }

    async fn connect_by(&self, node: &Url) -> RedisResult<Connection> {
        if let Some((name, master)) = &self.master {
            return Ok(Connection::Single(
                dial(&ask_sentinel(node, name, master.clone()).await?).await?,
            ));
        }
        let mut first = dial(node).await?;
        // Any other server, and one whose ACL forbids the question, answers with an error.
        match redis::cmd("CLUSTER").arg("SLOTS").exec_async(&mut first).await {
            Err(error) if error.is_io_error() => Err(error),
            Err(_) => Ok(Connection::Single(first)),
            Ok(()) => {
                let nodes = self.nodes.iter().map(Url::as_str);
                let client = ClusterClient::builder(nodes)
                    .connection_timeout(CONNECT)
                    .response_timeout(RESPONSE)
                    .retries(2);
                Ok(Connection::Cluster(client.build()?.get_async_connection().await?))
            }
        }
    }
}

async fn dial(url: &Url) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT))
        .set_response_timeout(Some(RESPONSE));
    Client::open(url.as_str())?.get_multiplexed_async_connection_with_config(&config).await
}

/// Sentinels often have no password where their master has one.
async fn ask_sentinel(sentinel: &Url, name: &str, mut master: Url) -> RedisResult<Url> {
    let mut open = sentinel.clone();
    open.set_username("").and(open.set_password(None)).ok();
    let ask = async |url: &Url| -> RedisResult<Option<(String, u16)>> {
        redis::cmd("SENTINEL")
            .arg("get-master-addr-by-name")
            .arg(name)
            .query_async(&mut dial(url).await?)
            .await
    };
    let found = match ask(&open).await {
        Err(error) if error.code() == Some("NOAUTH") => ask(sentinel).await?,
        found => found?,
    };
    let unknown = || {
        RedisError::from((
            redis::ErrorKind::InvalidClientConfig,
            "the sentinels know no master of that name",
        ))
    };
    let (host, port) = found.ok_or_else(unknown)?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    master.set_host(Some(&host)).ok().and(master.set_port(Some(port)).ok()).ok_or_else(unknown)?;
    Ok(master)
}

impl RedisConnection {
    pub fn new(url: &str) -> Result<Self> {
        let address = Address::parse(url)
            .context("the Redis URL is not valid; it looks like redis://127.0.0.1:6379")?;
        Ok(Self { address: Arc::new(address), open: Arc::default() })
    }

    /// Where it leads, without a password.
    pub fn place(&self) -> String {
        let node = &self.address.nodes[0];
        node.host_str()
            .map_or(node.path().into(), |host| format!("{host}:{}", node.port().unwrap_or(6379)))
    }

    /// One with a connection of its own, for commands that block.
    pub fn apart(&self) -> Self {
        Self { address: self.address.clone(), open: Arc::default() }
    }

    async fn connection(&self) -> RedisResult<Connection> {
        if let Some(open) = &*self.open.lock().await {
            return Ok(open.clone());
        }
        // Not under the lock, where callers would wait for one timeout after another.
        let new = self.address.connect().await?;
        Ok(self.open.lock().await.get_or_insert(new).clone())
    }

    async fn watched<T>(&self, outcome: RedisResult<T>) -> RedisResult<T> {
        // After a failover, the old master comes back as a replica.
        let is_astray = |error: &RedisError| {
            error.is_io_error()
                || error.is_unrecoverable_error()
                || error.code() == Some("READONLY")
                // Redis 6 wraps the error of a script.
                || error.detail().is_some_and(|text| text.contains("-READONLY "))
        };
        if outcome.as_ref().is_err_and(is_astray) {
            *self.open.lock().await = None;
        }
        outcome
    }

    /// Runs commands whose keys may lie anywhere in a cluster, in no certain order.
    pub async fn each<T: FromRedisValue>(&mut self, commands: Vec<Cmd>) -> RedisResult<Vec<T>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        if let Connection::Cluster(cluster) = self.connection().await? {
            let run = |command: Cmd| {
                let mut cluster = cluster.clone();
                async move { command.query_async(&mut cluster).await }
            };
            return self
                .watched(futures_util::future::try_join_all(commands.into_iter().map(run)).await)
                .await;
        }
        let mut all = Pipeline::with_capacity(commands.len());
        for command in commands {
            all.add_command(command);
        }
        all.query_async(self).await
    }
}

impl ConnectionLike for RedisConnection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move {
            let answer = match self.connection().await? {
                Connection::Single(mut open) => open.req_packed_command(command).await,
                Connection::Cluster(mut open) => open.req_packed_command(command).await,
            };
            self.watched(answer.and_then(Value::extract_error)).await
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        all: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move {
            let answers = match self.connection().await? {
                Connection::Single(mut open) => open.req_packed_commands(all, offset, count).await,
                Connection::Cluster(mut open) => open.req_packed_commands(all, offset, count).await,
            };
            self.watched(
                answers.and_then(|all| all.into_iter().map(Value::extract_error).collect()),
            )
            .await
        })
    }

    fn get_db(&self) -> i64 {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_list_several_nodes_or_sentinels() {
        let Address { nodes, master } = Address::parse("rediss://u:p%40@a:1, b:2/3").unwrap();
        assert_eq!(
            nodes.iter().map(Url::as_str).collect::<Vec<_>>(),
            ["rediss://u:p%40@a:1/3", "rediss://u:p%40@b:2/3"]
        );
        assert_eq!(master, None);
        let Address { nodes, master } =
            Address::parse("redis+sentinel://:p@a:1,b:2/main/3").unwrap();
        assert_eq!(
            (nodes[1].as_str(), master),
            ("redis://:p@b:2", Some(("main".into(), "redis://:p@a:1/3".parse().unwrap())))
        );
    }

    #[test]
    fn a_wrong_url_is_refused_without_its_password() {
        for url in [
            "127.0.0.1:6379",
            "http://:secret@a",
            "redis://:secret@a:port",
            "redis+sentinel://:secret@a:1",
        ] {
            let error = format!("{:#}", RedisConnection::new(url).err().unwrap());
            assert!(error.contains("not valid") && !error.contains("secret"), "{error}");
        }
    }
}
