//! Keeping one Redis hash equal to a snapshot, through flushes, restarts and failovers.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, bail};
use redis::Script;

use super::Store;
use super::board::Snapshot;
use crate::api::view::{ShardTable, Table};
use crate::domain::journal::to_json;

static WRITE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("write.lua")));

/// How often the marker is checked while nothing changes.
const CHECK: Duration = Duration::from_secs(1);
/// A script holds up all of Redis, so each call carries about this much.
const CALL_BYTES: usize = 512 * 1024;

/// Shards delete each window when its time is up. Should Weir be gone, Redis drops them all after
/// so many seconds.
const WINDOWS_EXPIRY: u32 = 3_600;

/// No fault of Redis: this copy has lost the shard, and is about to learn it.
#[derive(Debug, thiserror::Error)]
#[error("a later owner has written {0} in Redis, so this copy leaves it alone")]
struct Fenced(String);

pub struct Writer {
    views: Arc<Store>,
    key: String,
    snapshot: Arc<Snapshot>,
    epoch: i64,
    /// In seconds, or zero for none.
    expiry: u32,
    /// Zero while Redis is not known to hold what was written before.
    writes: u64,
    was_fenced: bool,
}

pub async fn run(views: Arc<Store>, table: ShardTable, snapshot: Arc<Snapshot>, epoch: i64) {
    let mut writer = Writer::new(views, table, snapshot, epoch);
    loop {
        if writer.catch_up().await {
            tokio::time::timeout(CHECK, writer.snapshot.changed.notified()).await.ok();
        } else {
            tokio::time::sleep(CHECK / 2).await;
        }
    }
}

impl Writer {
    pub fn new(views: Arc<Store>, table: ShardTable, snapshot: Arc<Snapshot>, epoch: i64) -> Self {
        let expires =
            matches!(table.0, Table::Series | Table::Windows | Table::Shard | Table::History);
        let expiry = if expires { WINDOWS_EXPIRY } else { 0 };
        Self { key: views.key(table), views, snapshot, epoch, expiry, writes: 0, was_fenced: false }
    }

    /// Writes what Redis lacks, and says whether that worked.
    pub async fn catch_up(&mut self) -> bool {
        let error = loop {
            match self.sync().await {
                Ok(()) => self.views.redis.worked(),
                Err(error) => break error,
            }
            if self.writes > 0 {
                return true;
            }
        };
        if !error.is::<Fenced>() {
            self.views.redis.failed(error);
        } else if !std::mem::replace(&mut self.was_fenced, true) {
            tracing::warn!("{error}");
        }
        self.writes = 0;
        // The refill will take every name, so none need be remembered until then.
        self.snapshot.unwritten().clear();
        false
    }

    async fn sync(&mut self) -> Result<()> {
        let mut names = std::mem::take(&mut *self.snapshot.unwritten());
        if self.writes == 0 {
            // The marker goes first, so that a flush from here on is noticed.
            self.write(&mut BTreeSet::new(), false).await?;
            let held: Vec<String> = self.views.query(redis::cmd("HKEYS").arg(&self.key)).await?;
            names.extend(held.into_iter().filter(|name| !name.is_empty()));
            names.extend(self.snapshot.views.iter().map(|view| view.key().clone()));
            metrics::counter!("weir_view_refills_total").increment(1);
        }
        loop {
            self.write(&mut names, true).await?;
            if names.is_empty() || self.writes == 0 {
                return Ok(());
            }
        }
    }

    /// Writes as many of `names` as fit in one call.
    async fn write(&mut self, names: &mut BTreeSet<String>, is_all: bool) -> Result<()> {
        let (mut pairs, mut bytes) = (Vec::new(), 0);
        while let Some(name) = names.first().filter(|_| bytes < CALL_BYTES).cloned() {
            names.remove(&name);
            let view = self.snapshot.views.get(&name).map(|view| view.clone());
            let json = view.as_ref().map(to_json).unwrap_or_default();
            bytes += name.len() + json.len();
            pairs.push((name, json));
        }
        let mut call = WRITE.key(&self.key);
        call.arg(self.epoch)
            .arg(self.writes)
            .arg(u8::from(is_all && names.is_empty()))
            .arg(self.expiry)
            .arg(pairs);
        match call.invoke_async::<String>(&mut self.views.connection.clone()).await?.as_str() {
            "written" => self.writes += 1,
            "lost" => self.writes = 0,
            "fenced" => bail!(Fenced(self.key.clone())),
            _ => {}
        }
        Ok(())
    }
}
