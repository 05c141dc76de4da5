//! Parses a Redis URL, and connects to what it names: one server, a cluster, or the master that
//! sentinels know by a name.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::sentinel::{Sentinel, SentinelNodeConnectionInfo};
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, RedisResult, TlsMode, Value};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A URL such as `redis://one:6379,two:6379` or `redis+sentinel://one:26379,two:26379/NAME`.
pub struct Address {
    /// One URL for each listed host. Any one of them is enough to connect.
    hosts: Vec<Url>,
    /// If the hosts are sentinels, the master's name and its URL. That URL's host is a placeholder.
    master: Option<(String, Url)>,
    /// The nodes that the cluster last listed. They are tried after `hosts`, so that the cluster
    /// stays reachable while the only listed node is down.
    cluster_nodes: Mutex<BTreeSet<Url>>,
}

/// An open connection. Its clones share it.
#[derive(Clone)]
pub enum OpenConnection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Address {
    /// No error quotes the URL, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").context("it has no scheme")?;
        let (login, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let (hosts, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let urls = |scheme: &str, path: &str| -> Result<Vec<Url>> {
            let url = |host: &str| Url::parse(&format!("{scheme}://{login}{}{path}", host.trim()));
            let urls = hosts.split(',').map(url).collect::<Result<Vec<_>, _>>()?;
            urls.iter().try_for_each(|url| Client::open(url.as_str()).map(drop))?;
            Ok(urls)
        };
        let Some(scheme) = scheme.strip_suffix("+sentinel") else {
            return Ok(Self {
                hosts: urls(scheme, path)?,
                master: None,
                cluster_nodes: Mutex::default(),
            });
        };
        let path = path.trim_start_matches('/');
        let (name, database) = path.split_at(path.find('/').unwrap_or(path.len()));
        if name.is_empty() {
            bail!("the master's name must follow the sentinels");
        }
        let master = Some((name.to_owned(), urls(scheme, database)?.remove(0)));
        Ok(Self { hosts: urls(scheme, "")?, master, cluster_nodes: Mutex::default() })
    }

    /// Returns the first host and its port, or the path of a Unix socket.
    pub fn first_host(&self) -> String {
        let url = &self.hosts[0];
        url.host_str()
            .map_or(url.path().into(), |host| format!("{host}:{}", url.port().unwrap_or(6379)))
    }

    pub async fn connect(&self) -> RedisResult<OpenConnection> {
        if let Some((name, master)) = &self.master {
            let master = self.find_master(name, master).await?;
            return open(&master).await.map(OpenConnection::Single);
        }
        let mut outcome = self.connect_through(&self.hosts[0]).await;
        for host in &self.hosts[1..] {
            if outcome.is_err() {
                outcome = self.connect_through(host).await;
            }
        }
        if outcome.is_err() {
            let nodes = self.cluster_nodes().clone();
            for node in nodes.iter().filter(|node| !self.hosts.contains(node)) {
                // A server that is in no cluster has only taken over the node's address.
                if let Ok(cluster @ OpenConnection::Cluster(_)) = self.connect_through(node).await {
                    return Ok(cluster);
                }
            }
        } else if matches!(outcome, Ok(OpenConnection::Single(_))) {
            self.cluster_nodes().clear();
        }
        outcome
    }

    fn cluster_nodes(&self) -> MutexGuard<'_, BTreeSet<Url>> {
        self.cluster_nodes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Connects to one host, and to its whole cluster if it is part of one.
    async fn connect_through(&self, host: &Url) -> RedisResult<OpenConnection> {
        let mut connection = open(&Client::open(host.as_str())?).await?;
        let slots = redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut connection).await;
        let ranges: Vec<Vec<Value>> = match slots {
            // A server outside a cluster answers ERR. After NOPERM the server is used alone too,
            // until it redirects a command. An answer such as LOADING or BUSY proves nothing.
            Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => {
                return Ok(OpenConnection::Single(connection));
            }
            answer => answer?,
        };
        let client = ClusterClient::builder([host.as_str()])
            .connection_timeout(CONNECT_TIMEOUT)
            .response_timeout(RESPONSE_TIMEOUT)
            .retries(2);
        let cluster = client.build()?.get_async_connection().await?;
        *self.cluster_nodes() = node_urls(host, &ranges);
        Ok(OpenConnection::Cluster(cluster))
    }

    /// Asks the sentinels for the master. They often have no password although their master has
    /// one, so they are asked without the URL's login first.
    async fn find_master(&self, name: &str, master: &Url) -> RedisResult<Client> {
        let template = Client::open(master.as_str())?;
        let template = template.get_connection_info();
        let mut settings = SentinelNodeConnectionInfo::default()
            .set_redis_connection_info(template.redis_settings().clone());
        if let ConnectionAddr::TcpTls { insecure, .. } = template.addr() {
            settings =
                settings.set_tls_mode(if *insecure { TlsMode::Insecure } else { TlsMode::Secure });
        }
        let anonymous: Vec<_> = self.hosts.iter().map(without_login).collect();
        let error = match ask_sentinels(&anonymous, name, &settings).await {
            Err(error) if anonymous != self.hosts => error,
            found => return found,
        };
        // One sentinel's refusal can be hidden by another that is down, so any error is retried.
        let found = ask_sentinels(&self.hosts, name, &settings).await;
        found.map_err(|with_login| if error.code() == Some("NOAUTH") { with_login } else { error })
    }
}

async fn ask_sentinels(
    sentinels: &[Url],
    name: &str,
    master: &SentinelNodeConnectionInfo,
) -> RedisResult<Client> {
    let mut sentinel = Sentinel::build(sentinels.to_vec())?;
    sentinel.async_master_for(name, Some(master)).await
}

/// Returns a URL like `seed` for each node in an answer to CLUSTER SLOTS. Each range of slots has
/// two numbers and then its nodes, and each node begins with its host and port.
fn node_urls(seed: &Url, ranges: &[Vec<Value>]) -> BTreeSet<Url> {
    let url = |node: &Value| {
        let [host, Value::Int(port), ..] = node.as_sequence()? else { return None };
        let (host, mut url) = (redis::from_redis_value_ref::<String>(host).ok()?, seed.clone());
        match host.parse() {
            Ok(ip) => url.set_ip_host(ip).ok()?,
            // An empty host stands for that of the node that answered.
            Err(_) if host.is_empty() => {}
            Err(_) => url.set_host(Some(&host)).ok()?,
        }
        url.set_port(u16::try_from(*port).ok()).ok()?;
        Some(url)
    };
    ranges.iter().flatten().filter_map(url).collect()
}

fn without_login(url: &Url) -> Url {
    let mut url = url.clone();
    url.set_username("").and(url.set_password(None)).ok();
    url
}

async fn open(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(RESPONSE_TIMEOUT));
    client.get_multiplexed_async_connection_with_config(&config).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::RedisConnection;

    #[test]
    fn a_url_may_list_several_hosts_or_sentinels() {
        let Address { hosts, master, .. } = Address::parse("rediss://u:p%40@a:1, b:2/3").unwrap();
        assert_eq!(
            hosts.iter().map(Url::as_str).collect::<Vec<_>>(),
            ["rediss://u:p%40@a:1/3", "rediss://u:p%40@b:2/3"]
        );
        assert_eq!(master, None);
        let Address { hosts, master, .. } =
            Address::parse("redis+sentinel://:p@a:1,b:2/main/3").unwrap();
        assert_eq!(
            (hosts[1].as_str(), master),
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
