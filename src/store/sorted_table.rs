//! The table of a letter or alarm shard, which is read in order, one page at a time.
//!
//! It can have a million rows, so the owner keeps no snapshot of it. To refill it, the writer asks
//! the shard for its rows a few hundred at a time.
//!
//! A row's name is `GROUP\tID`, where the group is a letter's service and empty for an alarm. Its
//! sort key is `GROUP\t…\tID`. The hash holds the sort key, a newline and the JSON under the name,
//! and a sorted set holds all sort keys.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use redis::RedisResult;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::fenced_table::{FencedTable, WriteOutcome};
use super::server::Server;
use crate::api::row::Row;

/// While nothing changes, the writer checks this often that Redis has not lost the table.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// How long changes collect before a write, so that a row that changes twice is often written once.
const LINGER: Duration = Duration::from_millis(250);
/// A script blocks all of Redis, so one write has at most this many rows.
const MAX_WRITE_ROWS: usize = 500;
/// With more unwritten rows than this, they are dropped and the table is refilled.
const MAX_PENDING_ROWS: usize = 100_000;

/// A row's name, with its sort key and JSON, or with `None` if the row is to be deleted.
type RowChange = (String, Option<(String, Vec<u8>)>);

/// A row as it is read: its sort key and its JSON.
pub type StoredRow = (String, String);

pub fn row_name(group: &str, id: &str) -> String {
    format!("{group}\t{id}")
}

/// Returns the name of the row that has this sort key.
pub fn row_name_of(sort_key: &str) -> Option<String> {
    Some(row_name(sort_key.split_once('\t')?.0, sort_key.rsplit_once('\t')?.1))
}

/// Splits a value of the hash into its sort key and its JSON.
pub fn parse_row(value: &str) -> Option<StoredRow> {
    value.split_once('\n').map(|(sort_key, json)| (sort_key.to_owned(), json.to_owned()))
}

/// What the shard has handed over and the writer has not written yet.
#[derive(Default)]
struct Pending {
    /// The sort key and JSON of each changed row, by name. `None` deletes the row.
    rows: BTreeMap<String, Option<(String, Vec<u8>)>>,
    /// During a refill, the cursor from which the shard lists its next rows.
    refill_cursor: Option<i64>,
    /// False from the moment a change is lost until the writer begins a refill.
    is_in_sync: bool,
}

#[derive(Default)]
struct Shared {
    pending: Mutex<Pending>,
    changed: Notify,
}

impl Shared {
    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The shard's end of its table. Dropping this stops the writer.
pub struct SortedTable {
    shared: Arc<Shared>,
    _writer: JoinSet<()>,
}

impl SortedTable {
    pub(super) fn open(server: Arc<Server>, shard: i32, epoch: i64, tokio: &Handle) -> Self {
        let (shared, mut tasks) = (Arc::<Shared>::default(), JoinSet::new());
        let keys = server.sorted_table_keys(shard);
        let table = FencedTable::sorted(server.connection.clone(), keys, epoch);
        let writer = Writer { server, table, shared: shared.clone(), is_complete: false };
        tasks.spawn_on(writer.run(), tokio);
        Self { shared, _writer: tasks }
    }

    /// Queues the rows that a commit changed, and returns whether a refill is under way. The shard
    /// should then call again soon, even with no changes.
    ///
    /// During a refill, `read_rows(cursor, count)` must return up to `count` of the shard's rows and
    /// the cursor that follows them, or `None` after the last row. The first cursor is 0.
    pub fn update(
        &self,
        changed: Vec<Row>,
        read_rows: impl FnOnce(i64, usize) -> (Vec<Row>, Option<i64>),
    ) -> bool {
        let mut pending = self.shared.pending();
        if !pending.is_in_sync || pending.rows.len() > MAX_PENDING_ROWS {
            *pending = Pending::default();
            return false;
        }
        let (mut refill, was_refilling) = (Vec::new(), pending.refill_cursor.is_some());
        let has_room = pending.rows.len() < 4 * MAX_WRITE_ROWS;
        if let Some(cursor) = pending.refill_cursor.filter(|_| has_room) {
            (refill, pending.refill_cursor) = read_rows(cursor, MAX_WRITE_ROWS);
        }
        pending.rows.extend(changed.into_iter().chain(refill).map(|row| (row.name, row.content)));
        if was_refilling || !pending.rows.is_empty() {
            self.shared.changed.notify_one();
        }
        pending.refill_cursor.is_some()
    }
}

struct Writer {
    server: Arc<Server>,
    table: FencedTable,
    shared: Arc<Shared>,
    /// Whether the last refill has ended.
    is_complete: bool,
}

impl Writer {
    async fn run(mut self) {
        loop {
            match self.write().await {
                Ok(WriteOutcome::Applied) => self.wait_for_rows().await,
                outcome => {
                    if let Err(error) = outcome {
                        self.server.status.failed(error);
                    }
                    *self.shared.pending() = Pending::default();
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    async fn wait_for_rows(&self) {
        let waiting = self.shared.pending().rows.len();
        if waiting == 0 {
            tokio::time::timeout(CHECK_INTERVAL, self.shared.changed.notified()).await.ok();
        }
        if waiting < MAX_WRITE_ROWS && self.is_complete {
            tokio::time::sleep(LINGER).await;
        }
    }

    async fn write(&mut self) -> RedisResult<WriteOutcome> {
        let rows = self.take_rows().into_iter().map(|(name, content)| {
            let value =
                content.map(|(sort_key, json)| [sort_key.as_bytes(), b"\n", &json].concat());
            (name, value.unwrap_or_default())
        });
        self.table.write(rows.collect(), self.is_complete).await
    }

    /// Takes the rows of the next write. It begins a refill if changes have been lost.
    fn take_rows(&mut self) -> Vec<RowChange> {
        let mut pending = self.shared.pending();
        if !pending.is_in_sync {
            *pending = Pending { rows: BTreeMap::new(), refill_cursor: Some(0), is_in_sync: true };
            self.table.restart();
            self.is_complete = false;
        }
        let rows = std::iter::from_fn(|| pending.rows.pop_first()).take(MAX_WRITE_ROWS).collect();
        self.is_complete |= pending.refill_cursor.is_none() && pending.rows.is_empty();
        rows
    }
}
