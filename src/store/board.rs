//! Where a shard leaves its views. It never waits for Redis, and changes pile up as one per name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dashmap::DashMap;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::{Store, history, writer};
use crate::api::view::{ShardTable, Table, View, ViewChange};

/// The present views of one table, and which of them Redis lacks.
#[derive(Default)]
pub struct Snapshot {
    pub views: DashMap<String, View>,
    unwritten: Mutex<BTreeSet<String>>,
    pub changed: Notify,
}

impl Snapshot {
    pub fn unwritten(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.unwritten.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn views(&self) -> Vec<View> {
        self.views.iter().map(|view| view.value().clone()).collect()
    }
}

/// One shard's tables. Dropping it stops their writers and takes them out of the exporter.
pub struct ShardTables {
    views: Arc<Store>,
    shard: i32,
    tables: BTreeMap<Table, Arc<Snapshot>>,
    _writers: JoinSet<()>,
}

impl Store {
    /// Redis is made to match `first`, and whatever else it holds in these tables goes.
    pub fn open_tables(
        self: &Arc<Self>,
        shard: i32,
        tables: &[Table],
        first: Vec<ViewChange>,
        epoch: i64,
        tokio: &Handle,
    ) -> ShardTables {
        let tables: BTreeMap<_, Arc<Snapshot>> =
            tables.iter().map(|table| (*table, Arc::default())).collect();
        let mut board =
            ShardTables { views: self.clone(), shard, tables, _writers: JoinSet::new() };
        board.update(first);
        for (table, snapshot) in &board.tables {
            self.owned.insert(ShardTable(*table, shard), snapshot.clone());
            if *table != Table::Figures {
                board._writers.spawn_on(
                    writer::run(self.clone(), ShardTable(*table, shard), snapshot.clone(), epoch),
                    tokio,
                );
            }
        }
        if board.tables.contains_key(&Table::Fleet) {
            board
                ._writers
                .spawn_on(history::record(self.clone(), board.tables.clone(), epoch), tokio);
        }
        board
    }
}

impl ShardTables {
    pub fn update(&self, changes: Vec<ViewChange>) {
        for ViewChange { table, name, view } in changes {
            let snapshot = &self.tables[&table];
            let before = match view.clone() {
                Some(view) => snapshot.views.insert(name.clone(), view),
                None => snapshot.views.remove(&name).map(|(_, view)| view),
            };
            if before != view && table != Table::Figures {
                snapshot.unwritten().insert(name);
                snapshot.changed.notify_one();
            }
        }
    }
}

impl Drop for ShardTables {
    fn drop(&mut self) {
        self.views.owned.retain(|ShardTable(table, shard), _| {
            *shard != self.shard || !self.tables.contains_key(table)
        });
    }
}
