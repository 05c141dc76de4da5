//! Alarms: each is delivered within its deadline, or escalated and then delivered.
//!
//! An alarm has *legs*, each a list of receivers of which one must take it. A group that fails over
//! is one leg, and one that sends to all is a leg for each receiver. Escalation adds further legs.

mod attempts;
mod case;
mod endings;
mod health;
mod recent;
mod show;
mod stock;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use case::{Delivery, SkipCause, alarm_id};
pub use recent::MAX_RECENT;
pub use view::{AlarmShardView, AlarmState, AlarmView};

use self::case::Key;
use self::health::Health;
use self::show::Shown;
use self::stock::Stock;
use super::delivery::{AlarmSettings, Deliveries, Report, Row, Subject};
use super::journal::{Entry, Event, Unreadable, decode};
use crate::events::{Millis, ReceiverName};
use crate::runtime::batch::{Batch, ShardLogic};

/// A step does about this much of any one kind of work, so that its transaction stays short.
const AT_ONCE: usize = 2_000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stored {
    Alarm(Key),
}

#[derive(Default)]
pub struct Alarms {
    shard: i32,
    /// How many shards hold alarms. They share each receiver's limit evenly.
    peers: u32,
    stock: Stock,
    /// This and all below is soft.
    health: BTreeMap<ReceiverName, Health>,
    /// Every alarm that the broker took up to this time has been applied.
    read_through: Millis,
    is_queue_up: bool,
    /// The attempts whose jobs are to be queued after this step.
    unqueued: BTreeMap<Key, Vec<u32>>,
    shown: Shown,
    next_timer: Option<Millis>,
}

impl Alarms {
    pub fn new(shard: i32, shards: i32, settings: &AlarmSettings) -> Self {
        Self {
            shard,
            peers: shards as u32 / 2,
            stock: Stock::new(Arc::new(settings.clone())),
            ..Self::default()
        }
    }

    fn wake_at(&mut self, at: Millis) {
        self.next_timer = Some(self.next_timer.map_or(at, |known| known.min(at)));
    }

    fn load(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        let Stored::Alarm(key) = serde_json::from_str(key)?;
        self.stock.restore(key, value.map(decode).transpose()?);
        Ok(())
    }
}

impl ShardLogic for Alarms {
    fn restore(&mut self, key: &str, value: &[u8]) -> Result<(), Unreadable> {
        self.load(key, Some(value))
    }

    fn start(&mut self, now: Millis) {
        self.stock.index(now);
    }

    fn apply(&mut self, Entry { at, event, .. }: Entry, now: Millis, effects: &mut Batch) {
        match event {
            Event::Alarm(alarm) => self.arrive(*alarm, at, now, effects),
            Event::Report(Report { subject: Subject::Alarm(id), attempt, answer }) => {
                self.take_report(&id, attempt, answer, (at, now), effects);
            }
            Event::Watermark => self.read_through = self.read_through.max(at),
            Event::Configure(settings) if settings.alarms != *self.stock.settings => {
                self.health.retain(|name, _| {
                    settings.alarms.receiver(name) == self.stock.settings.receiver(name)
                });
                self.stock.configure(Arc::new(settings.alarms), now);
            }
            _ => {}
        }
    }

    fn settle(&mut self, now: Millis, effects: &mut Batch) {
        self.next_timer = None;
        self.run_timers(now, effects);
        self.start_attempts(now);
        if let Some((at, _)) = self.stock.timers.first() {
            self.wake_at(*at);
        }
        let changed = std::mem::take(&mut self.stock.changed);
        changed
            .iter()
            .for_each(|key| effects.store(&Stored::Alarm(*key), self.stock.cases.get(key)));
        self.show(&changed, now, effects);
        self.stock.put_away(self.read_through, effects);
    }

    fn next_timer(&self) -> Option<Millis> {
        self.next_timer
    }
}

impl Deliveries for Alarms {
    fn forget(&mut self, key: &str) -> Result<(), Unreadable> {
        self.load(key, None)
    }

    fn follow_queue(&mut self, is_up: bool, now: Millis) {
        self.is_queue_up = is_up;
        if is_up {
            self.shown.rewrite_from = Some(0);
            self.queue_again(now);
        }
    }

    fn rows(&self, from: i64, count: usize) -> (Vec<Row>, Option<i64>) {
        let mut cases = self.stock.cases.range(from..);
        let rows = cases.by_ref().take(count).map(|(_, case)| case.row());
        (rows.collect(), cases.next().map(|(key, _)| *key))
    }
}
