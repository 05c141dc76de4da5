//! The table in Redis from which the API lists dead letters or alarms in order, a page at a time.
//! Each *shard*, the state machine for one partition of them, has one.
//!
//! It can have a million rows, so no copy of it is kept in memory. After a change of owner or a
//! lost write it is *refilled* from empty: the writer asks the shard for its rows a few hundred at
//! a time.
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

use super::check_time::next_check;
use super::fenced_table::{FencedTable, WriteOutcome};
use super::health::HealthReporter;
use super::server::Server;
use super::write_progress::WriteProgress;
use crate::api::row::Row;

/// While nothing changes, the writer checks this often that Redis has not lost the table.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// How long changes collect before a write, so that a row that changes twice is often written once.
const LINGER: Duration = Duration::from_millis(250);
/// A script blocks all of Redis, so one write has at most this many rows.
const MAX_WRITE_ROWS: usize = 500;
/// With more bytes of unwritten rows than this, the shard should slow down the services whose rows
/// change most.
const BEHIND_BYTES: usize = 4 << 20;
/// With more bytes of unwritten rows than this, they are dropped and the table is refilled.
const MAX_PENDING_BYTES: usize = 32 << 20;
/// What the map and the allocator add to the text of one unwritten row.
const ROW_OVERHEAD_BYTES: usize = 170;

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
    /// The memory that `rows` takes.
    bytes: usize,
    /// The name of the last row that was written. The next write goes on from there, so that a
    /// service which keeps changing rows cannot starve those whose names sort after its own.
    last_written: String,
    /// During a refill, the cursor from which the shard lists its next rows.
    refill_cursor: Option<i64>,
    /// Whether a refill has been written to its end.
    is_complete: bool,
    /// False from the moment a change is lost until the writer begins a refill.
    is_in_sync: bool,
}

impl Pending {
    fn insert(&mut self, Row { name, content }: Row) {
        let name_bytes = name.len();
        self.bytes += name_bytes + content_bytes(&content);
        if let Some(replaced) = self.rows.insert(name, content) {
            self.bytes -= name_bytes + content_bytes(&replaced);
        }
    }

    /// Takes the rows of the next write.
    fn take(&mut self) -> Vec<RowChange> {
        let later = std::mem::take(&mut self.last_written)..;
        let mut rows: Vec<_> =
            self.rows.extract_if(later, |_, _| true).take(MAX_WRITE_ROWS).collect();
        let room = MAX_WRITE_ROWS - rows.len();
        rows.extend(std::iter::from_fn(|| self.rows.pop_first()).take(room));
        self.bytes -= rows.iter().map(|(name, it)| name.len() + content_bytes(it)).sum::<usize>();
        self.last_written = rows.last().map(|(name, _)| name.clone()).unwrap_or_default();
        rows
    }
}

fn content_bytes(content: &Option<(String, Vec<u8>)>) -> usize {
    ROW_OVERHEAD_BYTES + content.as_ref().map_or(0, |(key, json)| key.capacity() + json.capacity())
}

#[derive(Default)]
struct Shared {
    pending: Mutex<Pending>,
    changed: Notify,
    progress: Arc<WriteProgress>,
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
    /// `epoch` grows with each owner of the shard. Redis refuses writes from an earlier epoch.
    pub(super) fn open(server: Arc<Server>, shard: i32, epoch: i64, tokio: &Handle) -> Self {
        let (shared, mut tasks) = (Arc::<Shared>::default(), JoinSet::new());
        let keys = server.sorted_table_keys(shard);
        let table = FencedTable::sorted(server.connection.clone(), keys, epoch);
        let writer = Writer {
            health: server.health.reporter(),
            table,
            shared: shared.clone(),
            is_complete: false,
        };
        tasks.spawn_on(writer.run(), tokio);
        Self { shared, _writer: tasks }
    }

    /// Returns what a summary of these rows waits for.
    pub fn progress(&self) -> Arc<WriteProgress> {
        self.shared.progress.clone()
    }

    /// Returns whether rows change faster than Redis takes them, or a refill is under way, which a
    /// flood of changes would keep from ending. It is false while Redis is down, because no rows are
    /// kept then.
    pub fn is_behind(&self) -> bool {
        let pending = self.shared.pending();
        pending.bytes > BEHIND_BYTES || (!pending.is_complete && !pending.rows.is_empty())
    }

    /// Queues the rows that the shard's last transaction changed, and returns whether a refill is
    /// under way. The shard should then call again soon, even with no changes.
    ///
    /// During a refill, `read_rows(cursor, count)` must return up to `count` of the shard's rows and
    /// the cursor that follows them, or `None` after the last row. The first cursor is 0.
    pub fn update(
        &self,
        changed: Vec<Row>,
        read_rows: impl FnOnce(i64, usize) -> (Vec<Row>, Option<i64>),
    ) -> bool {
        let mut pending = self.shared.pending();
        // The lock keeps the writer out until these rows are pending, or left to a refill.
        if !changed.is_empty() {
            self.shared.progress.add_change();
        }
        if !pending.is_in_sync || pending.bytes > MAX_PENDING_BYTES {
            *pending = Pending::default();
            return false;
        }
        let (mut refill, was_refilling) = (Vec::new(), pending.refill_cursor.is_some());
        let has_room = pending.rows.len() < 4 * MAX_WRITE_ROWS;
        if let Some(cursor) = pending.refill_cursor.filter(|_| has_room) {
            (refill, pending.refill_cursor) = read_rows(cursor, MAX_WRITE_ROWS);
        }
        changed.into_iter().chain(refill).for_each(|row| pending.insert(row));
        if was_refilling || !pending.rows.is_empty() {
            self.shared.changed.notify_one();
        }
        pending.refill_cursor.is_some()
    }
}

struct Writer {
    health: HealthReporter,
    table: FencedTable,
    shared: Arc<Shared>,
    /// Whether the last refill has ended.
    is_complete: bool,
}

impl Writer {
    async fn run(mut self) {
        loop {
            match self.write().await {
                Ok(WriteOutcome::Applied) => {
                    // The first write of a refill has no rows, and may work where the next fails.
                    if self.is_complete {
                        self.health.worked();
                    }
                    self.wait_for_rows().await;
                }
                outcome => {
                    // `Ok` means that Redis has lost earlier writes, or that a later owner has
                    // written the table. The reset of `Pending` makes the next write a refill.
                    match outcome {
                        Ok(_) => self.health.worked(),
                        Err(error) => self.health.failed(&error),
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
            tokio::time::timeout_at(next_check(CHECK_INTERVAL), self.shared.changed.notified())
                .await
                .ok();
        }
        if waiting < MAX_WRITE_ROWS && self.is_complete {
            tokio::time::sleep(LINGER).await;
        }
    }

    async fn write(&mut self) -> RedisResult<WriteOutcome> {
        let changes = self.shared.progress.changes();
        let (rows, is_last) = self.take_rows();
        let rows = rows.into_iter().map(|(name, content)| {
            let value =
                content.map(|(sort_key, json)| [sort_key.as_bytes(), b"\n", &json].concat());
            (name, value.unwrap_or_default())
        });
        let outcome = self.table.write(rows.collect(), self.is_complete).await?;
        if is_last && outcome == WriteOutcome::Applied {
            self.shared.progress.set_written(changes);
        }
        Ok(outcome)
    }

    /// Takes the rows of the next write, and says whether they are all that Redis lacks. It begins
    /// a refill if changes have been lost.
    fn take_rows(&mut self) -> (Vec<RowChange>, bool) {
        let mut pending = self.shared.pending();
        if !pending.is_in_sync {
            *pending = Pending { refill_cursor: Some(0), is_in_sync: true, ..Pending::default() };
            self.table.restart();
            self.is_complete = false;
        }
        let rows = pending.take();
        let is_last = pending.refill_cursor.is_none() && pending.rows.is_empty();
        self.is_complete |= is_last;
        pending.is_complete = self.is_complete;
        (rows, is_last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_that_keeps_changing_rows_does_not_starve_a_later_name() {
        let mut pending = Pending::default();
        let flood = |pending: &mut Pending| {
            (0..2 * MAX_WRITE_ROWS).for_each(|id| pending.insert(Row::removed(format!("a\t{id}"))));
        };
        pending.insert(Row::removed("z\t1".into()));
        let mut written = Vec::new();
        for _ in 0..3 {
            flood(&mut pending);
            written.extend(pending.take());
        }
        assert!(written.iter().any(|(name, _)| name == "z\t1"));
        while !pending.take().is_empty() {}
        assert_eq!(pending.bytes, 0);
    }
}
