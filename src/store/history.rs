//! Samples the lag of queues and consumer groups into a table in Redis, from which the last hour is
//! charted. A *chunk* is one row of that table, with five minutes of samples of one queue or group.
//!
//! Chunks are kept in Redis and in the memory of their *owner*, the node that decides for all
//! services. The memory outlasts a flush of Redis, and Redis outlasts a change of owner. The peaks
//! of each minute also go to Kafka as *rollups*, which outlast both.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::rollups::{RollupWriter, WriteRollups};
use super::server::Server;
use super::table_writer::{Snapshot, TableWriter};
use crate::api::fleet::FleetView;
use crate::api::history::{self, START_ROW, STEP, Subject};
use crate::api::view::{Table, View};
use crate::events::Millis;

type Snapshots = BTreeMap<Table, Arc<Snapshot>>;

/// Samples the current services and groups in `tables` once in each `STEP`, from the time `now`
/// until the future is dropped. `epoch` grows with each owner, and fences the former ones.
pub async fn record(
    server: Arc<Server>,
    tables: Snapshots,
    epoch: i64,
    now: Millis,
    write: WriteRollups,
) {
    let chunks = Arc::<Snapshot>::default();
    let mut writer = TableWriter::new(server.clone(), Table::History.into(), chunks.clone(), epoch);
    let mut is_loaded = load(&server, &chunks).await.is_ok();
    chunks.views.entry(START_ROW.into()).or_insert(View::History(now.to_string().into()));
    let services = tables[&Table::Services].clone();
    let rollups = RollupWriter { write, chunks: chunks.clone(), services, started_at: now };
    let (first_minute, (progress, latest)) = (rollups.first_minute(), watch::channel(now));
    let sampling = async {
        loop {
            let sampled_at = sample(&tables, &chunks);
            if let Some(at) = sampled_at {
                progress.send_replace(at);
            }
            is_loaded = is_loaded || load(&server, &chunks).await.is_ok();
            // A write before the load would delete the chunks that the previous owner left.
            if is_loaded {
                writer.flush().await;
            }
            // The next sample is taken in the middle of the next step, so that jitter cannot skip one.
            let wait = sampled_at.map_or(STEP / 5, |at| STEP - at % STEP + STEP / 2);
            tokio::time::sleep(Duration::from_millis(wait as u64)).await;
        }
    };
    tokio::select! {
        () = sampling => {}
        () = rollups.run(first_minute, latest) => {}
    }
}

/// Adds the chunks that the previous owner left in Redis to `chunks`.
async fn load(server: &Server, chunks: &Snapshot) -> redis::RedisResult<()> {
    let stored: Vec<(String, String)> =
        server.connection.read(redis::cmd("HGETALL").arg(server.table_key(Table::History))).await?;
    for (name, json) in stored {
        // This skips the field in which the writer counts its writes, which is not JSON.
        if let Ok(chunk) = serde_json::from_str(&json) {
            chunks.views.entry(name).or_insert(View::History(chunk));
        }
    }
    Ok(())
}

/// Adds one sample of each queue and group, drops expired chunks, and returns the samples' time. It
/// returns `None` and samples nothing while Weir is behind on its input topics.
fn sample(tables: &Snapshots, chunks: &Snapshot) -> Option<Millis> {
    let at = match tables[&Table::Fleet].views.get(FleetView::NAME)?.value() {
        View::Fleet(fleet) if fleet.current => fleet.at,
        _ => return None,
    };
    let views = [Table::Services, Table::Groups].map(|table| tables[&table].views()).concat();
    // `dirty` names the chunks that the next flush writes to Redis, or deletes there.
    let mut dirty = chunks.dirty();
    // The open chunks are those of the current five minutes, and their number is limited.
    let open = chunks.views.iter().filter(|chunk| history::is_open(chunk.key(), at)).count();
    let mut room = open..history::MAX_CHUNKS_PER_PERIOD;
    // If there are too many queues and groups, those that already have a history are preferred.
    let has_history = |subject: Subject| chunks.views.contains_key(&subject.chunk(at - STEP));
    for (subject, sample) in history::samples(&views, has_history) {
        let name = subject.chunk(at);
        let chunk = match chunks.views.get(&name).as_deref() {
            Some(View::History(chunk)) => history::extended(chunk, at, sample),
            _ => room.next().and_then(|_| history::extended("", at, sample)),
        };
        if let Some(chunk) = chunk {
            chunks.views.insert(name.clone(), View::History(chunk.into()));
            dirty.insert(name);
        }
    }
    chunks.views.retain(|name, _| {
        let is_kept = history::is_kept(name, at);
        dirty.extend((!is_kept).then(|| name.clone()));
        is_kept
    });
    Some(at)
}
