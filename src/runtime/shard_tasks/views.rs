//! Passes changed *views*, the copies of state that the API serves, to their tables in Redis. Each
//! *shard*, the state machine of one partition, has tables of its own.

use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::api::view::{Table, ViewChange};
use crate::domain::machine::encode;
use crate::events::Topic;
use crate::kafka::KafkaHandle;
use crate::runtime::context::Context;
use crate::runtime::shard::{ShardId, ShardKind};
use crate::store::{ShardTables, SortedTable, WriteProgress, WriteRollups};

pub struct ViewPublisher {
    context: Arc<Context>,
    id: ShardId,
    /// A number that grows with each owner of the shard. Redis refuses writes from an earlier one.
    epoch: i64,
    /// How far Redis has the rows of dead letters or alarms that the views count.
    rows: Option<Arc<WriteProgress>>,
    /// `None` until the first views come. Opening the tables replaces all that Redis holds, so it
    /// must not happen without them.
    tables: Option<ShardTables>,
}

impl ViewPublisher {
    pub fn new(context: &Arc<Context>, id: ShardId, epoch: i64) -> Self {
        Self { context: context.clone(), id, epoch, rows: None, tables: None }
    }

    /// Makes the views reach Redis after the `rows` that they count.
    pub fn after(self, rows: &SortedTable) -> Self {
        Self { rows: Some(rows.progress()), ..self }
    }

    pub fn publish(&mut self, changes: Vec<ViewChange>) {
        if let Some(tables) = &self.tables {
            return tables.update(changes);
        }
        let tables: &[Table] = match self.id.kind {
            ShardKind::Fleet => &[Table::Services, Table::Groups, Table::Fleet],
            ShardKind::Windows => {
                &[Table::Series, Table::Windows, Table::Shard, Table::SeriesStats]
            }
            ShardKind::Letters => &[Table::LetterShard],
            ShardKind::Alarms => &[Table::AlarmShard],
        };
        let Self { context, id, epoch, rows, .. } = self;
        let Context { store, kafka, clock, tokio, .. } = &**context;
        let mut tables =
            store.open_tables(id.partition, tables, changes, rows.as_ref(), *epoch, tokio);
        if id.kind == ShardKind::Fleet {
            store.record_history(&mut tables, *epoch, clock.now(), to_kafka(kafka.clone()), tokio);
        }
        self.tables = Some(tables);
    }
}

/// Returns the function that writes *rollups*, the peaks of lag in a period, to the history topic.
fn to_kafka(kafka: Arc<KafkaHandle>) -> WriteRollups {
    Box::new(move |period, rollups, at| {
        let (kafka, partition) = (kafka.clone(), (Topic::History, period as i32));
        let records = Vec::from_iter(rollups.into_iter().map(|(key, it)| (key, encode(&it))));
        Box::pin(async move {
            let mut writes = Vec::new();
            for (key, value) in &records {
                writes.push(kafka.produce_at(partition, key, value, at));
            }
            try_join_all(writes).await?;
            Ok(())
        })
    })
}
