//! Keeps one Redis hash equal to a snapshot in memory, through flushes, restarts and failovers.
//!
//! When Redis has lost writes, the writer refills the hash: it writes every *view*, or JSON value,
//! again. It notices the loss by the marker, a field of the hash that counts the writes.
//!
//! One node owns the hash, or *table*, at a time, and the *epoch* grows with each owner. A write
//! with an earlier epoch than the marker's is *fenced*, which means refused.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dashmap::DashMap;
use futures_util::future::join_all;
use redis::RedisResult;
use tokio::sync::Notify;

use super::check_time::next_check;
use super::fenced_table::{FencedTable, MARKER_FIELD, WriteOutcome};
use super::health::HealthReporter;
use super::server::Server;
use super::write_progress::WriteProgress;
use crate::api::view::{ShardTable, Table, View};
use crate::domain::machine::to_json;

/// How often the marker is checked while nothing changes.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// A script blocks all of Redis, so one write ends once it has this many bytes.
const MAX_WRITE_BYTES: usize = 512 * 1024;
/// Weir deletes each window of business metrics and each sample of history when its time is up. If
/// Weir is gone, Redis drops those tables after this many seconds.
const EXPIRY_SECONDS: u32 = 3_600;

/// The current views of one table.
#[derive(Default)]
pub struct Snapshot {
    pub views: DashMap<String, View>,
    dirty: Mutex<BTreeSet<String>>,
    /// Wakes the table's writer.
    pub changed: Notify,
    pub progress: Arc<WriteProgress>,
}

impl Snapshot {
    /// Returns the names whose views have changed or gone since they were last written.
    pub fn dirty(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.dirty.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn views(&self) -> Vec<View> {
        self.views.iter().map(|view| view.value().clone()).collect()
    }
}

pub struct TableWriter {
    server: Arc<Server>,
    health: HealthReporter,
    table: FencedTable,
    snapshot: Arc<Snapshot>,
    /// The tables whose rows these views count or name.
    counted: Vec<Arc<WriteProgress>>,
    has_logged_fencing: bool,
}

impl TableWriter {
    pub fn new(server: Arc<Server>, id: ShardTable, snapshot: Arc<Snapshot>, epoch: i64) -> Self {
        let expires =
            matches!(id.0, Table::Series | Table::Windows | Table::Shard | Table::History);
        let expiry = if expires { EXPIRY_SECONDS } else { 0 };
        let table =
            FencedTable::new(server.connection.clone(), server.table_key(id), epoch, expiry);
        Self {
            health: server.health.reporter(),
            server,
            table,
            snapshot,
            counted: Vec::new(),
            has_logged_fencing: false,
        }
    }

    /// Makes each view wait until Redis has the earlier changes to the `counted` tables.
    pub fn after(self, counted: Vec<Arc<WriteProgress>>) -> Self {
        Self { counted, ..self }
    }

    /// Writes each change as it comes, until the future is dropped.
    pub async fn run(mut self) {
        loop {
            if self.flush().await {
                tokio::time::timeout_at(
                    next_check(CHECK_INTERVAL),
                    self.snapshot.changed.notified(),
                )
                .await
                .ok();
            } else {
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }

    /// Writes all that Redis lacks, and returns whether that worked.
    pub async fn flush(&mut self) -> bool {
        let changes = self.snapshot.progress.changes();
        let mut outcome = self.write_dirty().await;
        while matches!(outcome, Ok(WriteOutcome::Lost)) {
            outcome = self.write_dirty().await;
        }
        if outcome.is_ok() {
            self.health.worked();
        }
        match outcome {
            Ok(WriteOutcome::Applied) => {
                self.snapshot.progress.set_written(changes);
                return true;
            }
            Ok(_) if std::mem::replace(&mut self.has_logged_fencing, true) => {}
            Ok(_) => tracing::warn!(
                "a later owner has written {} in Redis, so this node leaves it alone",
                self.table.key()
            ),
            Err(error) => self.health.failed(&error),
        }
        // The refill will write every name, so none has to be remembered until then.
        self.table.restart();
        self.snapshot.dirty().clear();
        false
    }

    async fn write_dirty(&mut self) -> RedisResult<WriteOutcome> {
        let mut names = std::mem::take(&mut *self.snapshot.dirty());
        if self.table.needs_refill() {
            // The marker is written first, so that a flush during the refill is noticed.
            let outcome = self.table.write(Vec::new(), false).await?;
            if outcome != WriteOutcome::Applied {
                return Ok(outcome);
            }
            // A name that Redis has and the snapshot lacks is deleted.
            let stored: Vec<String> =
                self.server.connection.read(redis::cmd("HKEYS").arg(self.table.key())).await?;
            names.extend(stored.into_iter().filter(|name| name != MARKER_FIELD));
            names.extend(self.snapshot.views.iter().map(|view| view.key().clone()));
            metrics::counter!("weir_view_refills_total").increment(1);
        }
        loop {
            let rows = self.take_rows(&mut names);
            if !rows.is_empty() {
                join_all(self.counted.iter().map(|table| table.catch_up())).await;
            }
            // The last write marks the table as complete, so that readers may use it.
            let outcome = self.table.write(rows, names.is_empty()).await?;
            if names.is_empty() || outcome != WriteOutcome::Applied {
                return Ok(outcome);
            }
        }
    }

    /// Removes as many of `names` as fit into one write, and returns each with its JSON. That is
    /// empty for a view that has gone, which deletes the field.
    fn take_rows(&self, names: &mut BTreeSet<String>) -> Vec<(String, Vec<u8>)> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while bytes < MAX_WRITE_BYTES
            && let Some(name) = names.pop_first()
        {
            // The view is cloned so that the map is not locked while it is serialized.
            let view = self.snapshot.views.get(&name).map(|view| view.clone());
            let json = view.as_ref().map(to_json).unwrap_or_default();
            bytes += name.len() + json.len();
            rows.push((name, json));
        }
        rows
    }
}
