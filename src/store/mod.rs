//! The views: in memory for the shard's owner, and in Redis for every copy.
//!
//! Each table is one Redis hash, from name to JSON. Its field with the empty name is the marker,
//! `EPOCH WRITES WHOLE`: who wrote it last, how often, and whether it has been filled.

mod board;
mod history;
mod ledger;
mod link;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use dashmap::DashMap;

pub use board::ShardTables;
pub use link::RedisConnection;

use self::board::Snapshot;
use crate::api::view::{ShardTable, Table, View};
use crate::connection_status::ConnectionStatus;
use crate::domain::journal::FLEET;

pub struct Store {
    pub redis: ConnectionStatus,
    connection: RedisConnection,
    prefix: String,
    /// The tables whose shards this copy owns.
    owned: DashMap<ShardTable, Arc<Snapshot>>,
}

/// Why a table cannot be read now. None of these means that it is empty.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("Redis cannot be read: {0}")]
    Redis(#[from] redis::RedisError),
    #[error("the views in Redis are being filled; try again in a moment")]
    Filling,
    #[error("a view in Redis cannot be read: {0}")]
    Garbled(#[from] serde_json::Error),
}

impl Store {
    pub fn new(url: &str, prefix: &str) -> Result<Arc<Self>> {
        let connection = RedisConnection::new(url)?;
        let redis = ConnectionStatus::new(format!("Redis at {}", connection.place()));
        Ok(Arc::new(Self { redis, connection, prefix: prefix.to_owned(), owned: DashMap::new() }))
    }

    /// A further connection to the same Redis.
    pub fn link(&self) -> RedisConnection {
        self.connection.apart()
    }

    fn key(&self, place: impl Into<ShardTable>) -> String {
        match place.into() {
            ShardTable(table, FLEET) => format!("{}:{table}", self.prefix),
            ShardTable(table, shard) => format!("{}:{table}:{shard}", self.prefix),
        }
    }

    /// The JSON of one view.
    pub async fn get(
        &self,
        table: impl Into<ShardTable>,
        name: &str,
    ) -> Result<Option<String>, Unavailable> {
        Ok(self
            .many(table, vec![name.to_owned()])
            .await?
            .pop()
            .flatten()
            .filter(|_| !name.is_empty()))
    }

    /// One view, as its type.
    pub async fn read<T: serde::de::DeserializeOwned>(
        &self,
        table: impl Into<ShardTable>,
        name: &str,
    ) -> Result<Option<T>, Unavailable> {
        Ok(self.get(table, name).await?.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    pub async fn many(
        &self,
        table: impl Into<ShardTable>,
        names: Vec<String>,
    ) -> Result<Vec<Option<String>>, Unavailable> {
        let mut views: Vec<Option<String>> =
            self.query(redis::cmd("HMGET").arg(self.key(table)).arg(names).arg("")).await?;
        is_whole(views.pop().flatten()).map(|()| views)
    }

    /// The JSON of every view, in the order of their names.
    pub async fn all(&self, table: impl Into<ShardTable>) -> Result<Vec<String>, Unavailable> {
        Ok(self.named(table).await?.into_values().collect())
    }

    /// The JSON of every view, by its name.
    pub async fn named(
        &self,
        table: impl Into<ShardTable>,
    ) -> Result<BTreeMap<String, String>, Unavailable> {
        let mut all: BTreeMap<String, String> =
            self.query(redis::cmd("HGETALL").arg(self.key(table))).await?;
        is_whole(all.remove("")).map(|()| all)
    }

    /// The first command after a restart of Redis only finds that its connection is gone.
    async fn query<T: redis::FromRedisValue>(&self, read: &redis::Cmd) -> redis::RedisResult<T> {
        let outcome = match read.query_async(&mut self.connection.clone()).await {
            Err(error) if error.is_io_error() && !error.is_timeout() => {
                read.query_async(&mut self.connection.clone()).await
            }
            outcome => outcome,
        };
        // An owner's writers know better: a Redis that is full or a replica still answers reads.
        if self.owned.is_empty() {
            outcome.as_ref().map_or_else(|error| self.redis.failed(error), |_| self.redis.worked());
        }
        outcome
    }

    pub async fn ping(&self) -> bool {
        let ping = tokio::time::timeout(Duration::from_secs(1), async {
            self.query::<String>(&redis::cmd("PING")).await
        });
        matches!(ping.await, Ok(Ok(_)))
    }

    /// What the exporter shows of the shards that this copy owns. It needs no Redis.
    pub fn owned_views(&self) -> Vec<View> {
        self.owned
            .iter()
            .filter(|table| !matches!(table.key().0, Table::Series | Table::Windows))
            .flat_map(|table| table.views())
            .collect()
    }
}

fn is_whole(marker: Option<String>) -> Result<(), Unavailable> {
    marker.filter(|marker| marker.ends_with(" 1")).map(drop).ok_or(Unavailable::Filling)
}
