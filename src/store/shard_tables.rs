//! Publishes the state of one *shard*, which is one partition's state machine, for the API. A
//! *view* is a copy of one item, such as a service, and a *table* is a Redis hash of views.
//!
//! The shard never waits for Redis. It changes a snapshot in memory, and a writer for each table
//! copies the latest view of each changed name.

use std::collections::BTreeMap;
use std::sync::Arc;

use dashmap::DashMap;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::history;
use super::rollups::WriteRollups;
use super::server::Server;
use super::table_writer::{Snapshot, TableWriter};
use super::write_progress::WriteProgress;
use crate::api::view::{ShardTable, Table, ViewChange};
use crate::events::Millis;

/// The snapshots of all tables whose shards this node owns.
pub type OwnedTables = DashMap<ShardTable, Arc<Snapshot>>;

/// One shard's tables. Dropping this stops their writers, and removes their views from the node's
/// Prometheus metrics.
pub struct ShardTables {
    shard: i32,
    snapshots: BTreeMap<Table, Arc<Snapshot>>,
    owned: Arc<OwnedTables>,
    writers: JoinSet<()>,
}

impl ShardTables {
    /// Makes the tables with the views `initial`, and lists them in `owned`.
    pub(super) fn new(
        shard: i32,
        tables: &[Table],
        initial: Vec<ViewChange>,
        owned: Arc<OwnedTables>,
    ) -> Self {
        let snapshots = tables.iter().map(|table| (*table, Arc::default())).collect();
        let tables = Self { shard, snapshots, owned, writers: JoinSet::new() };
        tables.update(initial);
        for (table, snapshot) in &tables.snapshots {
            tables.owned.insert(ShardTable(*table, shard), snapshot.clone());
        }
        tables
    }

    /// Starts to copy the tables to Redis. `epoch` grows with each owner of the shard, and fences
    /// the former ones. `rows` belongs to the shard's table of dead letters or alarms, if it has
    /// one, which these tables count.
    pub(super) fn start_writers(
        &mut self,
        server: &Arc<Server>,
        rows: Option<&Arc<WriteProgress>>,
        epoch: i64,
        tokio: &Handle,
    ) {
        for (table, snapshot) in self.snapshots.iter().filter(|(table, _)| is_in_redis(**table)) {
            let id = ShardTable(*table, self.shard);
            let writer = TableWriter::new(server.clone(), id, snapshot.clone(), epoch);
            let counted = counted_by(*table).iter().filter_map(|table| self.snapshots.get(table));
            let counted = counted.map(|snapshot| &snapshot.progress).chain(rows).cloned().collect();
            self.writers.spawn_on(writer.after(counted).run(), tokio);
        }
    }

    /// Starts to record the history of lag. These must be the tables of the services and groups.
    pub(super) fn start_history(
        &mut self,
        server: &Arc<Server>,
        epoch: i64,
        now: Millis,
        write: WriteRollups,
        tokio: &Handle,
    ) {
        let recorder = history::record(server.clone(), self.snapshots.clone(), epoch, now, write);
        self.writers.spawn_on(recorder, tokio);
    }

    pub fn update(&self, mut changes: Vec<ViewChange>) {
        // A summary waits only for the changes that were made before it.
        changes.sort_by_key(|change| !counted_by(change.table).is_empty());
        for ViewChange { table, name, view } in changes {
            let snapshot = &self.snapshots[&table];
            let before = match view.clone() {
                Some(view) => snapshot.views.insert(name.clone(), view),
                None => snapshot.views.remove(&name).map(|(_, view)| view),
            };
            if before != view && is_in_redis(table) {
                snapshot.dirty().insert(name);
                snapshot.progress.add_change();
                snapshot.changed.notify_one();
            }
        }
    }
}

/// Returns the tables whose views a table counts or names. Redis gets their changes first.
fn counted_by(table: Table) -> &'static [Table] {
    match table {
        Table::Fleet => &[Table::Services, Table::Groups],
        Table::Series => &[Table::Windows],
        _ => &[],
    }
}

/// Returns false for the table that is read only for this node's Prometheus metrics.
fn is_in_redis(table: Table) -> bool {
    table != Table::SeriesStats
}

impl Drop for ShardTables {
    fn drop(&mut self) {
        for table in self.snapshots.keys() {
            self.owned.remove(&ShardTable(*table, self.shard));
        }
    }
}
