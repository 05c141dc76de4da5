//! Reads and opens the tables in Redis from which the API is served.
//!
//! A *table* is a Redis hash of *views*, which are JSON copies of the state of a *shard*, one
//! partition's state machine. Any node reads tables, and only the shard's owner writes them. A
//! table's *marker* is the field that says whether it has been filled. An *epoch* is a number that
//! grows with each owner of a shard, and fences the former ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::stream::{self, BoxStream, StreamExt};
use redis::{Cmd, FromRedisValue, RedisResult};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::address::RESPONSE_TIMEOUT;
use super::connection::RedisConnection;
use super::fenced_table::{MARKER_FIELD, is_complete};
use super::health::HealthReporter;
use super::rollups::WriteRollups;
use super::server::Server;
use super::shard_tables::{OwnedTables, ShardTables};
use super::sorted_table::{self, SortedTable, StoredRow};
use super::write_progress::WriteProgress;
use crate::api::history::{History, START_ROW, STEP, Subject};
use crate::api::view::{ShardTable, Table, View, ViewChange};
use crate::events::Millis;

/// How many views one command of a long list reads. Redis serves nobody else during a command.
const CHUNK_VIEWS: usize = 64;

/// A node's access to the tables in Redis.
pub struct Store {
    server: Arc<Server>,
    owned: Arc<OwnedTables>,
    /// Single views are read on a connection of their own, so that they never wait behind a list.
    for_views: RedisConnection,
    for_lists: RedisConnection,
    /// The latest read that has failed, until [`Store::is_up`] has repeated it with success.
    failed_read: Mutex<Option<Cmd>>,
}

/// Some views of a table, each with its name, as JSON.
pub type Chunk = Vec<(String, String)>;

/// Why a table cannot be read at the moment. None of these means that it is empty.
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
    /// Checks the URL. The connection is made when it is first used.
    pub fn new(url: &str, prefix: &str) -> anyhow::Result<Arc<Self>> {
        let server = Arc::new(Server::new(url, prefix)?);
        let [for_views, for_lists] = [(); 2].map(|()| server.connection.separate());
        let (owned, failed_read) = Default::default();
        Ok(Arc::new(Self { server, owned, for_views, for_lists, failed_read }))
    }

    pub fn prefix(&self) -> &str {
        &self.server.prefix
    }

    /// Returns the handle through which one task says whether its calls to Redis work.
    pub fn health_reporter(&self) -> HealthReporter {
        self.server.health.reporter()
    }

    /// Returns a separate connection to the same Redis, for commands that block or must not wait.
    pub fn new_connection(&self) -> RedisConnection {
        self.server.connection.separate()
    }

    /// Takes over a shard's tables. Redis is made to match `initial`, and loses any other rows.
    /// `rows` is the progress of the shard's sorted table, if it has one.
    pub fn open_tables(
        &self,
        shard: i32,
        tables: &[Table],
        initial: Vec<ViewChange>,
        rows: Option<&Arc<WriteProgress>>,
        epoch: i64,
        tokio: &Handle,
    ) -> ShardTables {
        let mut tables = ShardTables::new(shard, tables, initial, self.owned.clone());
        tables.start_writers(&self.server, rows, epoch, tokio);
        tables
    }

    /// Takes over the sorted table that has a row for each of a shard's dead letters or alarms, and
    /// begins to write it anew.
    pub fn open_sorted_table(&self, shard: i32, epoch: i64, tokio: &Handle) -> SortedTable {
        SortedTable::open(self.server.clone(), shard, epoch, tokio)
    }

    /// Returns the views of this node's shards, for its Prometheus metrics. It does not use Redis.
    /// It leaves out the closed windows of business metrics, and their lists in `Table::Series`.
    pub fn owned_views(&self) -> Vec<View> {
        self.owned
            .iter()
            .filter(|table| !matches!(table.key().0, Table::Series | Table::Windows))
            .flat_map(|table| table.views())
            .collect()
    }

    /// Returns whether no task's calls to Redis are failing, and a read works in the time that any
    /// read may take. It repeats the last failed read, if any, because a fault may affect only
    /// some keys.
    pub async fn is_up(&self) -> bool {
        let failed = self.failed_read().clone();
        let read = failed.unwrap_or_else(|| {
            redis::cmd("HMGET").arg(self.server.table_key(Table::Fleet)).arg(MARKER_FIELD).clone()
        });
        let answer = tokio::time::timeout(RESPONSE_TIMEOUT, self.for_views.read::<()>(&read)).await;
        let can_read = matches!(answer, Ok(Ok(())));
        if can_read {
            *self.failed_read() = None;
        }
        can_read && !self.server.health.has_failing_task()
    }

    fn failed_read(&self) -> MutexGuard<'_, Option<Cmd>> {
        self.failed_read.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the JSON of one view.
    pub async fn get(
        &self,
        table: impl Into<ShardTable>,
        name: &str,
    ) -> Result<Option<String>, Unavailable> {
        let json = self.many(table, vec![name.to_owned()]).await?.pop().flatten();
        Ok(json.filter(|_| name != MARKER_FIELD))
    }

    /// Returns one view, parsed.
    pub async fn read<T: DeserializeOwned>(
        &self,
        table: impl Into<ShardTable>,
        name: &str,
    ) -> Result<Option<T>, Unavailable> {
        Ok(self.get(table, name).await?.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    /// Returns the JSON of each named view, in the order of `names`.
    pub async fn many(
        &self,
        table: impl Into<ShardTable>,
        names: Vec<String>,
    ) -> Result<Vec<Option<String>>, Unavailable> {
        self.fields(self.server.table_key(table), names).await
    }

    /// Returns the names of a table's views, in order.
    pub async fn names(&self, table: Table) -> Result<Vec<String>, Unavailable> {
        // A table that is incomplete before or after the listing may have lacked some names.
        self.many(table, Vec::new()).await?;
        let mut list = redis::cmd("HKEYS");
        let list = list.arg(self.server.table_key(table));
        let mut names: Vec<String> = self.query(&self.for_lists, list).await?;
        self.many(table, Vec::new()).await?;
        names.retain(|name| name != MARKER_FIELD);
        names.sort_unstable();
        Ok(names)
    }

    /// Reads the named views a few at a time, and leaves out those that have gone. Use this for the
    /// services and the groups, whose tables can have tens of megabytes.
    pub fn chunks(
        self: &Arc<Self>,
        table: Table,
        names: Vec<String>,
    ) -> BoxStream<'static, Result<Chunk, Unavailable>> {
        let store = self.clone();
        let read = move |names: Vec<String>| {
            let store = store.clone();
            async move {
                let views = names.clone().into_iter().zip(store.many(table, names).await?);
                Ok(views.filter_map(|(name, json)| Some((name, json?))).collect())
            }
        };
        stream::iter(names).chunks(CHUNK_VIEWS).then(read).boxed()
    }

    /// Returns the JSON of every view of a small table, in the order of their names.
    pub async fn all(&self, table: impl Into<ShardTable>) -> Result<Vec<String>, Unavailable> {
        Ok(self.named(table).await?.into_values().collect())
    }

    /// Returns the JSON of every view of a small table, by its name.
    pub async fn named(
        &self,
        table: impl Into<ShardTable>,
    ) -> Result<BTreeMap<String, String>, Unavailable> {
        let mut all: BTreeMap<String, String> = self
            .query(&self.for_lists, redis::cmd("HGETALL").arg(self.server.table_key(table)))
            .await?;
        is_complete(all.remove(MARKER_FIELD).as_deref()).then_some(all).ok_or(Unavailable::Filling)
    }

    /// Starts to sample the lag in the fleet's `tables`, and goes on until they are dropped.
    pub fn record_history(
        &self,
        tables: &mut ShardTables,
        epoch: i64,
        now: Millis,
        write: WriteRollups,
        tokio: &Handle,
    ) {
        tables.start_history(&self.server, epoch, now, write, tokio);
    }

    /// Adds the last hour's samples of one queue or consumer group to `history`. Returns the time
    /// from which Redis has had every sample.
    pub async fn read_history(
        &self,
        history: &mut History,
        subject: Subject<'_>,
        now: Millis,
    ) -> Result<Millis, Unavailable> {
        let starts = history.chunk_starts(now);
        let names = starts.iter().map(|start| subject.chunk(*start)).chain([START_ROW.into()]);
        // Each of these views is a JSON string. All but the last have five minutes of samples.
        let rows = self.many(Table::History, names.collect()).await?;
        let text = |json: &Option<String>| serde_json::from_str(json.as_deref().unwrap_or("\"\""));
        let texts = rows.iter().map(text).collect::<Result<Vec<String>, _>>()?;
        starts.into_iter().zip(&texts).for_each(|(start, text)| history.add(text, start, STEP));
        Ok(texts.last().and_then(|start| start.parse().ok()).unwrap_or_default())
    }

    /// Returns the JSON of one row of a shard's sorted table. `group` is a letter's service, and is
    /// empty for an alarm.
    pub async fn row(
        &self,
        shard: i32,
        group: &str,
        id: &str,
    ) -> Result<Option<String>, Unavailable> {
        let mut rows = self.rows(shard, vec![sorted_table::row_name(group, id)]).await?;
        Ok(rows.pop().map(|(_, json)| json))
    }

    /// Returns up to `count` rows of a shard's sorted table whose sort keys begin with `prefix` and
    /// follow the sort key `after`.
    ///
    /// A row whose sort key changes during the call is left out, so a short page may not be the
    /// last. The second value is the `after` of the next page, or `None` at the end.
    pub async fn page(
        &self,
        shard: i32,
        prefix: &str,
        after: Option<&str>,
        is_reversed: bool,
        count: usize,
    ) -> Result<(Vec<StoredRow>, Option<String>), Unavailable> {
        // Redis marks an inclusive bound with `[` and an exclusive one with `(`. The byte 0xff
        // sorts after all UTF-8.
        let after = after.filter(|key| key.starts_with(prefix)).map(|key| format!("({key}").into());
        let (low, high) =
            (format!("[{prefix}").into_bytes(), [b"(", prefix.as_bytes(), &[0xff]].concat());
        let (command, from, to) =
            if is_reversed { ("ZREVRANGEBYLEX", high, low) } else { ("ZRANGEBYLEX", low, high) };
        let [_, index] = self.server.sorted_table_keys(shard);
        let mut range = redis::cmd(command);
        range.arg(index).arg(after.unwrap_or(from)).arg(to).arg("LIMIT").arg(0).arg(count);
        // A refill that ends between the two reads below would pass for a short list.
        self.rows(shard, Vec::new()).await?;
        let sort_keys: Vec<String> = self.query(&self.for_lists, &range).await?;

        let names = sort_keys.iter().filter_map(|key| sorted_table::row_name_of(key)).collect();
        let mut rows = self.rows(shard, names).await?;
        let listed: BTreeSet<_> = sort_keys.iter().collect();
        rows.retain(|(sort_key, _)| listed.contains(sort_key));
        Ok((rows, sort_keys.last().filter(|_| sort_keys.len() == count).cloned()))
    }

    async fn rows(&self, shard: i32, names: Vec<String>) -> Result<Vec<StoredRow>, Unavailable> {
        let [hash, _] = self.server.sorted_table_keys(shard);
        let values = self.fields(hash, names).await?.into_iter().flatten();
        Ok(values.filter_map(|value| sorted_table::parse_row(&value)).collect())
    }

    /// Reads some fields of a table together with its marker.
    async fn fields(
        &self,
        key: String,
        names: Vec<String>,
    ) -> Result<Vec<Option<String>>, Unavailable> {
        let connection = if names.len() > 1 { &self.for_lists } else { &self.for_views };
        let mut values: Vec<Option<String>> = self
            .query(connection, redis::cmd("HMGET").arg(key).arg(names).arg(MARKER_FIELD))
            .await?;
        is_complete(values.pop().flatten().as_deref()).then_some(values).ok_or(Unavailable::Filling)
    }

    async fn query<T: FromRedisValue>(
        &self,
        connection: &RedisConnection,
        command: &Cmd,
    ) -> RedisResult<T> {
        let outcome = connection.read(command).await;
        if outcome.is_err() {
            *self.failed_read() = Some(command.clone());
        }
        outcome
    }
}
