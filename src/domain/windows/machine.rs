//! The state machine of a *shard* of business metrics, which aggregates some of the event types.
//! *Ingest tasks* read the events, and write aggregates of them, called *partials*, to the shard's
//! partition of the journal topic. The shard merges those into open windows, and publishes each
//! window once the *watermark*, the broker time up to which the input has been read, has passed it.
//!
//! A window's on-time events are published as its *part 0*, and late events as further parts. A
//! published window is *kept* for `metrics.keep`. A *series* is an event type, or one owner type
//! within it. A *reading* is the last 1, 5 and 15 minutes of an event type, which is sent to the
//! *fleet shard*, where rules run.

use std::sync::Arc;

use super::budget::ShardBudget;
use super::cardinality::{CardinalityLimiter, Room};
use super::closed::ClosedWindows;
use super::effect::Effect;
use super::eviction::{self, Evictor};
use super::limit_log::{Cause, LimitLog};
use super::open::OpenKey;
use super::partial::Partial;
use super::publisher::{self, Publisher};
use super::readings::{ReadingSender, read_types};
use super::rolling::Rolling;
use super::state_key::StateKey;
use super::step::Step;
use super::store::WindowStore;
use super::watermarks::{Horizon, TaskWatermarks, Watermarks};
use crate::domain::machine::{Entry, Machine, StateChange, Unreadable, decode};
use crate::domain::settings::Settings;
use crate::events::{Invalid, Millis};

/// A journal entry for a window shard.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Partial(Box<Partial>),
    /// This metrics ingest task has journaled every event appended up to the entry's time.
    Watermark {
        task: i32,
    },
    /// Like `Watermark`, for a task whose partitions may have reached different times.
    Watermarks(TaskWatermarks),
    Configure(Box<Settings>),
}

/// The windows of the event types that belong to one shard.
#[derive(Default)]
pub struct Windows {
    shard: i32,
    shards: i32,
    settings: Arc<Settings>,
    /// Whether the settings have changed since they were last stored.
    has_new_settings: bool,
    store: WindowStore,
    watermarks: Watermarks,
    publisher: Publisher,
    evictor: Evictor,
    readings: ReadingSender,
    limits: LimitLog,
}

/// Borrows the parts that a change of the windows touches. A method would borrow the whole machine.
macro_rules! step {
    ($machine:ident, $now:expr, $effects:expr) => {
        Step {
            horizon: $machine.horizon(),
            budget: ShardBudget::new(&$machine.settings, $machine.shards),
            store: &mut $machine.store,
            readings: &mut $machine.readings,
            limits: &mut $machine.limits,
            settings: &$machine.settings.metrics,
            effects: $effects,
            now: $now,
        }
    };
}

impl Machine for Windows {
    type Input = Input;
    type Effect = Effect;

    fn restore(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        let key = match serde_json::from_str(key) {
            Ok(key) => key,
            // A record that has been deleted does not have to be understood.
            Err(_) if value.is_none() => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        match key {
            StateKey::Settings => {
                self.settings = value.map(decode).transpose()?.unwrap_or_default()
            }
            StateKey::Evicted => {
                self.store.restore_evicted(value.map(decode).transpose()?.unwrap_or_default())
            }
            StateKey::OpenWindow(id, late) => {
                self.store.restore_open(OpenKey { id, late }, value.map(decode).transpose()?)
            }
            StateKey::ClosedWindow(id) => {
                self.store.closed.restore(id, value.map(decode).transpose()?)
            }
        }
        Ok(())
    }

    fn start(&mut self, _now: Millis) {
        self.store.finish_restore();
        self.reserve_series();
    }

    fn apply(&mut self, entry: Entry<Input>, now: Millis, effects: &mut Vec<Effect>) {
        match entry.event {
            Input::Partial(partial) => {
                if let Err(error) = self.merge_partial(&partial, now, effects) {
                    self.limits.note(Cause::RefusedSteps, &partial.window.series, now);
                    effects.push(Effect::RejectPartial { partial, at: entry.at, error });
                }
            }
            Input::Watermark { task } => {
                self.watermarks.record(TaskWatermarks::uniform(task, entry.at), entry.at)
            }
            Input::Watermarks(report) => self.watermarks.record(report, entry.at),
            Input::Configure(settings) => {
                if *settings != *self.settings {
                    (self.settings, self.has_new_settings) = (Arc::from(settings), true);
                    self.reserve_series();
                    self.readings.invalidate_all();
                }
            }
        }
    }

    fn tick(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let step = &mut step!(self, now, effects);
        self.publisher.publish_due(step);
        self.evictor.evict_due(step);

        if std::mem::take(&mut self.has_new_settings) {
            let change = StateChange::new(&StateKey::Settings, Some(&self.settings));
            effects.push(Effect::Store(change));
        }
        self.store.flush(effects);
        if self.readings.is_due(now) {
            let types = read_types(&self.settings, self.shard, self.shards);
            self.readings.send(&types, &self.store, self.horizon(), now, effects);
        }
        let reports = self.limits.reports(self.settings.metrics.window.millis(), now);
        effects.extend(reports.into_iter().map(Effect::ReportLimit));
    }

    fn next_timer(&self) -> Option<Millis> {
        let grace = self.settings.metrics.grace.millis();
        // A window of late events lingers for `grace`, so that a trickle of them makes few parts.
        let linger_ends = self.store.open().lingering_since().map(|opened_at| opened_at + grace);
        if self.publisher.is_behind() || self.evictor.is_behind() { Some(0) } else { linger_ends }
    }
}

impl Windows {
    /// There are as many tasks of metrics ingest as `shards`, which counts the fleet shard too.
    pub fn new(shard: i32, shards: i32) -> Self {
        Self { shard, shards, watermarks: Watermarks::new(shards), ..Self::default() }
    }

    pub fn shard(&self) -> i32 {
        self.shard
    }

    pub fn limiter(&self) -> &CardinalityLimiter {
        &self.store.limiter
    }

    pub fn closed(&self) -> &ClosedWindows {
        &self.store.closed
    }

    pub fn open_count(&self) -> usize {
        self.store.open().len()
    }

    /// Returns the end of the last window that has closed for every partition. It is unknown while
    /// windows that are due remain unpublished, and until every ingest task has reported.
    pub fn closed_until(&self) -> Option<Millis> {
        let horizon = self.horizon();
        horizon.slowest.filter(|_| !self.publisher.is_behind()).map(|time| horizon.last_end(time))
    }

    /// Returns the latest rolling windows, which do not wait long for a partition that is behind.
    pub fn rolling(&self) -> Option<Rolling<'_>> {
        let horizon = self.horizon();
        horizon.latest.map(|time| Rolling::at(time, &self.store, horizon))
    }

    /// Returns what the tasks' watermarks mean for the windows. `slowest` is the time that every
    /// partition has reached, while `latest` and `due_until` do not wait for ever for a stuck one.
    fn horizon(&self) -> Horizon {
        self.watermarks.horizon(&self.settings.metrics)
    }

    /// Reserves room within the limit on series for the event types that a rule reads or that have
    /// an objective.
    fn reserve_series(&mut self) {
        let types = read_types(&self.settings, self.shard, self.shards);
        self.store.limiter.reserve_for(types.into_keys().cloned().collect());
    }

    /// Merges a partial into its open window. It fails if that would exceed the limit on the
    /// names of steps, which are the timed stages that an event reports.
    fn merge_partial(
        &mut self,
        Partial { window: id, aggregate, late, .. }: &Partial,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        let step = &mut step!(self, now, effects);
        // A window that is too old to be kept is published at once, and never opened.
        if *late && id.end <= step.expired_until() {
            publisher::publish_expired(id, aggregate, step);
            return Ok(());
        }
        if let Some(open) = step.store.open().get(&step.store.key_for(id, *late)) {
            open.aggregate.check_can_merge(aggregate)?;
        }
        let lacks_events = step.store.limiter.has_left_out(id);
        match step.store.limiter.make_room_for(id, aggregate.count, step.settings.max_event_types) {
            Room::Free => {}
            Room::TakenFrom(evicted) => eviction::evict_series(evicted, step),
            Room::None => {
                publisher::publish_left_out(id, aggregate, step);
                return Ok(());
            }
        }
        // A part 0 or a kept window without the events that were left out would undercount.
        if lacks_events {
            step.store.closed.give_up(id);
        }
        let key = publisher::make_room_for(id, *late, step);
        // Only a stuck partition that is being read again brings on-time events for a window that
        // is due. More of them may follow, so windows wait for the stuck partitions again.
        if !key.late && Some(id.end) <= step.horizon.due_until {
            self.watermarks.await_all();
        }
        // This `slowest` is how many of its slowest events a window lists.
        step.store.merge(key, aggregate, step.settings.slowest, now);
        step.readings.invalidate(id);
        step.effects.push(Effect::EventsAdded { series: id.series.clone() });
        Ok(())
    }
}
