//! Sampling the fleet's views into the history table. The owner's memory outlasts a flush of Redis,
//! and Redis outlasts a change of owner.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::board::Snapshot;
use super::writer::Writer;
use super::{Store, Unavailable};
use crate::api::fleet::FleetView;
use crate::api::history::{self, History, STEP, Subject};
use crate::api::view::{Table, View};
use crate::events::Millis;

type Tables = BTreeMap<Table, Arc<Snapshot>>;

pub async fn record(views: Arc<Store>, tables: Tables, epoch: i64) {
    let chunks = Arc::<Snapshot>::default();
    let mut writer = Writer::new(views.clone(), Table::History.into(), chunks.clone(), epoch);
    let mut has_inherited = false;
    loop {
        has_inherited = has_inherited || inherit(&views, &chunks).await.is_ok();
        let sampled_at = sample(&tables, &chunks);
        // Any sooner, the writer would delete what the last owner left.
        if has_inherited {
            writer.catch_up().await;
        }
        // Until the middle of the next step, so that no jitter skips one.
        let wait = sampled_at.map_or(STEP / 5, |at| STEP - at % STEP + STEP / 2);
        tokio::time::sleep(Duration::from_millis(wait as u64)).await;
    }
}

async fn inherit(views: &Store, chunks: &Snapshot) -> redis::RedisResult<()> {
    let held: Vec<(String, String)> =
        views.query(redis::cmd("HGETALL").arg(views.key(Table::History))).await?;
    for (name, json) in held {
        // The marker is no JSON.
        if let Ok(chunk) = serde_json::from_str(&json) {
            chunks.views.entry(name).or_insert(View::History(chunk));
        }
    }
    Ok(())
}

/// Gives the time of the views, unless they are not current.
fn sample(tables: &Tables, chunks: &Snapshot) -> Option<Millis> {
    let at = match tables[&Table::Fleet].views.get(FleetView::NAME)?.value() {
        View::Fleet(fleet) if fleet.current => fleet.at,
        _ => return None,
    };
    let present = [Table::Services, Table::Groups].map(|table| tables[&table].views()).concat();
    let mut changed = chunks.unwritten();
    for (subject, sample) in history::samples(&present) {
        let name = subject.chunk(at);
        let chunk = match chunks.views.get(&name).as_deref() {
            Some(View::History(chunk)) => history::extended(chunk, at, sample),
            _ => history::extended("", at, sample),
        };
        if let Some(chunk) = chunk {
            chunks.views.insert(name.clone(), View::History(chunk.into()));
            changed.insert(name);
        }
    }
    chunks.views.retain(|name, _| {
        let is_kept = history::is_kept(name, at);
        changed.extend((!is_kept).then(|| name.clone()));
        is_kept
    });
    Some(at)
}

impl Store {
    /// Gives `history` its figures.
    pub async fn read_history(
        &self,
        history: &mut History,
        subject: Subject<'_>,
    ) -> Result<(), Unavailable> {
        let chunks = self.many(Table::History, history.chunks(subject)).await?;
        let text = |json: &Option<String>| serde_json::from_str(json.as_deref().unwrap_or("\"\""));
        history.fill(&chunks.iter().map(text).collect::<Result<Vec<_>, _>>()?);
        Ok(())
    }
}
