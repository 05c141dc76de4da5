//! Ledgers: tables that are too large to hold twice, and are read in order, a page at a time.
//!
//! Each is a hash of rows, with a marker as in any table, and a sorted set of their places. To fill
//! one, the writer asks the shard for its rows a part at a time.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use redis::{RedisResult, Script};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::{Store, Unavailable, is_whole};
use crate::api::row::Row;

static WRITE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("ledger.lua")));

const CHECK: Duration = Duration::from_secs(1);
/// Changes gather this long, so that a row that changes twice is often written once.
const GATHER: Duration = Duration::from_millis(250);
/// A script holds up all of Redis, so each call carries this many rows.
const CALL_ROWS: usize = 500;
/// Past so many rows that Redis lacks, they are dropped and the ledger is filled anew.
const MOST_PENDING: usize = 100_000;

#[derive(Default)]
struct Pending {
    rows: BTreeMap<String, Option<(String, Vec<u8>)>>,
    /// While it is being filled, where the shard goes on.
    cursor: Option<i64>,
    /// Whether Redis holds all that was written before.
    is_in_step: bool,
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

/// One shard's ledger, for as long as it owns it.
pub struct SortedTable {
    shared: Arc<Shared>,
    _writer: JoinSet<()>,
}

/// A row as it is read: its place, and its JSON.
pub type Entry = (String, String);

impl SortedTable {
    /// Takes the rows that a commit changed. Says whether it is being filled, and wants more soon.
    pub fn update(
        &self,
        changed: Vec<Row>,
        read_rows: impl FnOnce(i64, usize) -> (Vec<Row>, Option<i64>),
    ) -> bool {
        let mut pending = self.shared.pending();
        if !pending.is_in_step || pending.rows.len() > MOST_PENDING {
            *pending = Pending::default();
            return false;
        }
        let (mut more, was_filling) = (Vec::new(), pending.cursor.is_some());
        if let Some(cursor) = pending.cursor.filter(|_| pending.rows.len() < 4 * CALL_ROWS) {
            (more, pending.cursor) = read_rows(cursor, CALL_ROWS);
        }
        pending.rows.extend(changed.into_iter().chain(more).map(|row| (row.name, row.content)));
        if was_filling || !pending.rows.is_empty() {
            self.shared.changed.notify_one();
        }
        pending.cursor.is_some()
    }
}

impl Store {
    fn ledger_keys(&self, shard: i32) -> [String; 2] {
        ["rows", "order"].map(|part| format!("{}:ledger:{{{shard}}}:{part}", self.prefix))
    }

    pub fn open_sorted_table(
        self: &Arc<Self>,
        shard: i32,
        epoch: i64,
        tokio: &Handle,
    ) -> SortedTable {
        let (shared, mut writer) = (Arc::<Shared>::default(), JoinSet::new());
        let keys = self.ledger_keys(shard);
        writer.spawn_on(
            Writer {
                views: self.clone(),
                keys,
                shared: shared.clone(),
                epoch,
                writes: 0,
                is_whole: false,
            }
            .run(),
            tokio,
        );
        SortedTable { shared, _writer: writer }
    }

    /// The JSON of one row.
    pub async fn row(
        &self,
        shard: i32,
        group: &str,
        id: &str,
    ) -> Result<Option<String>, Unavailable> {
        Ok(self.entries(shard, vec![format!("{group}\t{id}")]).await?.pop().map(|(_, json)| json))
    }

    /// Up to `count` rows whose places begin with `within`, from after the place `after`. Rows that
    /// have just moved are left out, so it also gives the place to go on from, unless that is the end.
    pub async fn page(
        &self,
        shard: i32,
        within: &str,
        after: Option<&str>,
        is_reversed: bool,
        count: usize,
    ) -> Result<(Vec<Entry>, Option<String>), Unavailable> {
        let after = after
            .filter(|after| after.starts_with(within))
            .map(|after| format!("({after}").into_bytes());
        // No text has the byte 0xff.
        let (low, high) =
            (format!("[{within}").into_bytes(), [b"(", within.as_bytes(), &[0xff]].concat());
        let (command, from, to) =
            if is_reversed { ("ZREVRANGEBYLEX", high, low) } else { ("ZRANGEBYLEX", low, high) };
        let [_, order] = self.ledger_keys(shard);
        let mut range = redis::cmd(command);
        let places: Vec<String> = self
            .query(
                range.arg(order).arg(after.unwrap_or(from)).arg(to).arg("LIMIT").arg(0).arg(count),
            )
            .await?;
        let name = |place: &String| {
            Some(format!("{}\t{}", place.split_once('\t')?.0, place.rsplit_once('\t')?.1))
        };
        let mut entries = self.entries(shard, places.iter().filter_map(name).collect()).await?;
        // A row may have moved between the two reads.
        let asked: std::collections::BTreeSet<_> = places.iter().collect();
        entries.retain(|(place, _)| asked.contains(place));
        Ok((entries, places.last().filter(|_| places.len() == count).cloned()))
    }

    async fn entries(&self, shard: i32, names: Vec<String>) -> Result<Vec<Entry>, Unavailable> {
        let [rows, _] = self.ledger_keys(shard);
        let mut found: Vec<Option<String>> =
            self.query(redis::cmd("HMGET").arg(rows).arg(names).arg("")).await?;
        is_whole(found.pop().flatten())?;
        let split = |row: String| {
            row.split_once('\n').map(|(place, json)| (place.to_owned(), json.to_owned()))
        };
        Ok(found.into_iter().flatten().filter_map(split).collect())
    }
}

struct Writer {
    views: Arc<Store>,
    keys: [String; 2],
    shared: Arc<Shared>,
    epoch: i64,
    writes: u64,
    is_whole: bool,
}

impl Writer {
    async fn run(mut self) {
        loop {
            match self.write().await {
                Ok(true) if self.shared.pending().rows.len() >= CALL_ROWS => {}
                Ok(true) => {
                    if self.shared.pending().rows.is_empty() {
                        tokio::time::timeout(CHECK, self.shared.changed.notified()).await.ok();
                    }
                    if self.is_whole {
                        tokio::time::sleep(GATHER).await;
                    }
                }
                outcome => {
                    outcome.err().into_iter().for_each(|error| self.views.redis.failed(error));
                    *self.shared.pending() = Pending::default();
                    tokio::time::sleep(CHECK / 2).await;
                }
            }
        }
    }

    /// Says whether Redis is still in step.
    async fn write(&mut self) -> RedisResult<bool> {
        let mut call = WRITE.prepare_invoke();
        {
            let mut pending = self.shared.pending();
            if !pending.is_in_step {
                (*pending, self.writes) =
                    (Pending { rows: BTreeMap::new(), cursor: Some(0), is_in_step: true }, 0);
            }
            let rows: Vec<_> =
                std::iter::from_fn(|| pending.rows.pop_first()).take(CALL_ROWS).collect();
            self.is_whole = self.writes > 0
                && (self.is_whole || (pending.cursor.is_none() && pending.rows.is_empty()));
            call.key(&self.keys).arg(self.epoch).arg(self.writes).arg(u8::from(self.is_whole));
            for (name, content) in rows {
                call.arg(name).arg(content.unwrap_or_default());
            }
        }
        let answer: String = call.invoke_async(&mut self.views.connection.clone()).await?;
        self.writes += u64::from(answer == "written");
        Ok(answer == "written" || answer == "same")
    }
}
