//! Dead letters: each is retried until it has an outcome.
//!
//! Ingest writes a letter once, as an [`Arrival`] on the payloads topic. The shard of its service
//! reads that, keeps only the head, and asks for the payload again shortly before an attempt.

mod adoption;
mod answers;
mod attempts;
mod backfill;
mod bulk;
mod calls;
mod conditions;
mod control_topics;
mod endings;
mod fate;
mod forgetting;
mod intake;
mod letter;
mod masking;
mod matching;
mod payloads;
mod selection;
mod show;
mod stock;
mod store;
mod survey;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use adoption::{SourceRecord, adopt};
pub use control_topics::{TopicAccess, TopicFault};
pub use intake::{Arrival, Pointer};
pub use letter::{Key, Kind};
pub use masking::masked;
pub use matching::Matcher;
pub use selection::Selection;
pub use survey::TopicReaders;
pub use view::{BulkView, HoldView, LetterGroup, LetterShardView, LetterView};

use self::attempts::TargetState;
use self::bulk::Bulks;
use self::control_topics::ControlTopics;
use self::forgetting::IntakeWatermark;
use self::payloads::Payloads;
use self::show::Shown;
use self::stock::Stock;
use super::delivery::{Conditions, Deliveries, LetterSettings, Row, Subject};
use super::journal::{Entry, Event, Unreadable, to_json};
use super::watermark::Watermark;
use crate::events::{DependencyName, Millis, Rejected};
use crate::runtime::batch::{Batch, Output, ShardLogic};

/// A step does about this much of any one kind of work, so that its transaction stays short.
const AT_ONCE: usize = 2_000;

#[derive(Default)]
pub struct Letters {
    shard: i32,
    /// How many shards hold letters. They share each target's limits evenly.
    peers: u32,
    stock: Stock,
    bulks: Bulks,
    /// The versions that each target has been seen with, where a new one replays letters.
    versions: BTreeMap<DependencyName, Vec<String>>,
    versions_changed: bool,
    control_topics: ControlTopics,
    /// This and all below is soft.
    conditions: Option<(Millis, Conditions)>,
    targets: BTreeMap<String, TargetState>,
    payloads: Payloads,
    /// The first letter that has not been checked for the real text of its error.
    backfill_from: Key,
    progress: Watermark,
    watermark: IntakeWatermark,
    started_at: Millis,
    is_queue_up: bool,
    /// For a dry run, the groups that read each topic.
    pub readers: TopicReaders,
    shown: Shown,
    next_timer: Option<Millis>,
}

impl Letters {
    pub fn new(shard: i32, shards: i32, settings: &LetterSettings) -> Self {
        let mut letters = Self { shard, peers: shards as u32 / 2, ..Self::default() };
        letters.stock.settings = Arc::new(settings.clone());
        letters
    }

    /// Whether it can take another letter. While it cannot, they wait on the payloads topic.
    pub fn has_room(&self) -> bool {
        self.stock.unsettled() < self.stock.settings.max_letters.get() as usize
    }

    fn wake_at(&mut self, at: Millis) {
        self.next_timer = Some(self.next_timer.map_or(at, |known| known.min(at)));
    }
}

impl ShardLogic for Letters {
    fn restore(&mut self, key: &str, value: &[u8]) -> Result<(), Unreadable> {
        self.load(key, Some(value))
    }

    fn start(&mut self, now: Millis) {
        (self.progress, self.started_at) = (Watermark::starting(now), now);
        self.shown.restored_at = (!self.stock.letters.is_empty()).then_some(now);
        self.stock.index_names();
        self.stock.reindex(self.stock.settings.clone());
    }

    fn apply(&mut self, Entry { at, from, event }: Entry, now: Millis, effects: &mut Batch) {
        let outcome = match event {
            Event::Report(report) => {
                let Subject::Letter(service, id) = &report.subject else { return };
                let outcome =
                    self.take_result(service, id, report.attempt, &report.answer, now, effects);
                let given = || serde_json::json!({"id": id, "service": service, "attempt": report.attempt, "ok": report.answer.ok});
                outcome.map_err(|error| (error, to_json(&given())))
            }
            Event::Override(order) => {
                self.overrule(&order, now, effects).map_err(|error| (error, to_json(&order)))
            }
            Event::Conditions(conditions) => return self.learn(*conditions, at, now, effects),
            Event::Watermark => {
                self.progress.advance(at, now);
                return;
            }
            Event::LetterWatermark { payloads_end } => {
                return self.await_payloads(at, payloads_end);
            }
            Event::Configure(settings) if settings.letters != *self.stock.settings => {
                return self.stock.reindex(Arc::new(settings.letters));
            }
            _ => return,
        };
        if let (Err((error, value)), Some(from)) = (outcome, from) {
            effects.outputs.push(Output::Rejected {
                from,
                at,
                error,
                value: Rejected::excerpt(&value),
            });
        }
    }

    fn settle(&mut self, now: Millis, effects: &mut Batch) {
        self.next_timer = None;
        self.judge_silence(now, effects);
        self.run_bulks(now, effects);
        self.expire(now, effects);
        self.forget_settled(now);
        self.write_pending_tombstones(now, effects);
        self.start_attempts(now, effects);
        let changed = std::mem::take(&mut self.stock.changed);
        self.show(&changed, now, effects);
        self.store(&changed, effects);
    }

    fn next_timer(&self) -> Option<Millis> {
        self.next_timer
    }
}

impl Deliveries for Letters {
    fn forget(&mut self, key: &str) -> Result<(), Unreadable> {
        self.load(key, None)
    }

    fn follow_queue(&mut self, is_up: bool, now: Millis) {
        self.is_queue_up = is_up;
        if is_up {
            self.queue_again(now);
        }
    }

    fn rows(&self, from: i64, count: usize) -> (Vec<Row>, Option<i64>) {
        let mut letters = self.stock.letters.range(from..);
        let rows = letters.by_ref().take(count).filter_map(|(key, letter)| self.row(*key, letter));
        (rows.collect(), letters.next().map(|(key, _)| *key))
    }
}
