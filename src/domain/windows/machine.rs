//! The state machine of a shard of business metrics. It merges *partials*, which are the ingest's
//! aggregates of some events, into open windows, and publishes each window as it closes.
//!
//! A window's on-time events are published as its *part 0*, and late events as further parts. A
//! *reading* is the last 1, 5 and 15 minutes of an event type, which rules read in the fleet shard.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::aggregate::Aggregate;
use super::cardinality::CardinalityLimiter;
use super::closed::ClosedWindows;
use super::open::{OpenKey, OpenWindow, OpenWindows};
use super::partial::Partial;
use super::readings::Readings;
use super::rolling::{Rollup, roll_up};
use super::series::{Series, WindowId, shard_of};
use super::state_key::StateKey;
use crate::domain::machine::{Entry, Machine, StateChange, Unreadable, decode};
use crate::domain::metrics::MetricReading;
use crate::domain::rules::Field;
use crate::domain::settings::Settings;
use crate::events::{EventType, Invalid, MetricWindow, Millis};

/// The most windows that one tick publishes. Very many close at once after a long catch-up, and a
/// transaction keeps several copies of each in memory until it commits.
const MAX_PUBLISH_BATCH: usize = 200;

/// A journal entry for a window shard.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Partial(Box<Partial>),
    /// This metrics ingest task has journaled every event appended up to the entry's time.
    Watermark {
        task: i32,
    },
    Configure(Box<Settings>),
}

/// What a window shard asks its driver to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    PublishWindow {
        window: Box<MetricWindow>,
    },
    /// Reports the events of a partial as rejected. `at` is the time of its journal entry.
    RejectPartial {
        partial: Box<Partial>,
        at: Millis,
        error: Invalid,
    },
    /// Sends the fleet a reading that is complete up to `watermark`.
    SendReading {
        reading: Box<MetricReading>,
        watermark: Millis,
    },
    Store(StateChange),
    /// A closed window was added, got a late part, or was evicted.
    ClosedWindowChanged {
        id: WindowId,
    },
    /// The series' count of events has grown.
    EventsAdded {
        series: Series,
    },
    /// The series was removed to make room for another.
    SeriesEvicted {
        series: Series,
    },
}

/// The windows of the event types that belong to one shard.
#[derive(Default)]
pub struct Windows {
    shard: i32,
    shards: i32,
    settings: Arc<Settings>,
    limiter: CardinalityLimiter,
    open: OpenWindows,
    closed: ClosedWindows,
    readings: Readings,
    /// The watermark of each metrics ingest task. There are as many tasks as shards.
    watermarks: BTreeMap<i32, Millis>,
    /// Whether the last tick reached [`MAX_PUBLISH_BATCH`], so that more windows may be due.
    is_behind: bool,
    dirty: Dirty,
}

/// The state that has changed since the last tick.
#[derive(Default)]
struct Dirty {
    settings: bool,
    open: BTreeSet<OpenKey>,
    closed: BTreeSet<WindowId>,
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
                self.closed.restore_evicted(value.map(decode).transpose()?.unwrap_or_default());
            }
            StateKey::OpenWindow(id, late) => match value {
                Some(value) => drop(self.open.insert(OpenKey { id, late }, decode(value)?)),
                None => self.open.discard(OpenKey { id, late }),
            },
            StateKey::ClosedWindow(id) => self.closed.restore(id, value.map(decode).transpose()?),
        }
        Ok(())
    }

    fn start(&mut self, _now: Millis) {
        for (key, window) in self.open.iter() {
            self.limiter.update(&key.id.series, |usage| {
                usage.add_restored_events(window.aggregate.count);
                usage.open_windows += 1;
            });
        }
        for (id, window) in self.closed.iter() {
            let events = window.aggregate.as_ref().map_or(0, |aggregate| aggregate.count);
            self.limiter.update(&id.series, |usage| usage.add_restored_events(events));
        }
        self.limiter.reserve_for(self.configured_types());
    }

    fn apply(&mut self, entry: Entry<Input>, now: Millis, effects: &mut Vec<Effect>) {
        match entry.event {
            Input::Partial(partial) => {
                if let Err(error) = self.merge_partial(&partial, now, effects) {
                    effects.push(Effect::RejectPartial { partial, at: entry.at, error });
                }
            }
            Input::Watermark { task } => {
                let watermark = self.watermarks.entry(task).or_insert(entry.at);
                *watermark = entry.at.max(*watermark);
            }
            Input::Configure(settings) => {
                if *settings != *self.settings {
                    self.settings = Arc::from(settings);
                    self.limiter.reserve_for(self.configured_types());
                    self.dirty.settings = true;
                }
            }
        }
    }

    fn tick(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let late_opened_by = now - self.grace();
        let published = (0..MAX_PUBLISH_BATCH)
            .take_while(|_| self.publish_next(late_opened_by, now, effects))
            .count();
        self.is_behind = published == MAX_PUBLISH_BATCH;
        self.expire_closed(now);
        self.flush_changes(effects);
        self.send_readings(now, effects);
    }

    fn next_timer(&self) -> Option<Millis> {
        let linger_ends = self.open.lingering_since().map(|opened_at| opened_at + self.grace());
        if self.is_behind { Some(0) } else { linger_ends }
    }
}

impl Windows {
    pub fn new(shard: i32, shards: i32) -> Self {
        Self { shard, shards, ..Self::default() }
    }

    pub fn shard(&self) -> i32 {
        self.shard
    }

    pub fn limiter(&self) -> &CardinalityLimiter {
        &self.limiter
    }

    pub fn closed(&self) -> &ClosedWindows {
        &self.closed
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    /// Returns the end of the last window that has closed. It is unknown while windows that are due
    /// remain unpublished, and until every ingest task has reported a watermark.
    pub fn closed_until(&self) -> Option<Millis> {
        let complete_until = self.complete_until().filter(|_| !self.is_behind)?;
        Some(complete_until - complete_until.rem_euclid(self.window_size()))
    }

    /// Returns the rolling windows of one series that end at `end`.
    pub fn roll_up(&self, series: &Series, end: Millis) -> Rollup {
        roll_up(&self.closed, series, [series], end, self.window_size())
    }

    fn window_size(&self) -> Millis {
        self.settings.metrics.window.millis()
    }

    fn grace(&self) -> Millis {
        self.settings.metrics.grace.millis()
    }

    /// Returns the broker time up to which the events of every ingest task have been applied.
    fn watermark(&self) -> Option<Millis> {
        (0..self.shards).map(|task| self.watermarks.get(&task).copied()).min().flatten()
    }

    /// Returns the latest window end for which every on-time event has been applied.
    fn complete_until(&self) -> Option<Millis> {
        self.watermark().map(|watermark| watermark + 1 - self.grace())
    }

    /// Returns this shard's event types that appear in a rule or have an objective.
    fn configured_types(&self) -> BTreeSet<EventType> {
        let signals = self.settings.rules.iter().flat_map(|rule| rule.when.signals());
        let in_rules = signals.filter_map(|signal| match &signal.field {
            Field::Metric(metric) => Some(&metric.event_type),
            _ => None,
        });
        let objectives = self.settings.metrics.objectives.iter();
        let all = in_rules.chain(objectives.map(|objective| &objective.event_type));
        all.filter(|event_type| shard_of(event_type, self.shards) == self.shard).cloned().collect()
    }

    /// Merges a partial into its open window. Fails if that would exceed a limit.
    fn merge_partial(
        &mut self,
        partial: &Partial,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        let Partial { window: id, aggregate, .. } = partial;
        let settings = self.settings.clone();
        let settings = &settings.metrics;
        // Brokers' clocks differ slightly, so on-time events can arrive after part 0 was published.
        let key = OpenKey { id: id.clone(), late: partial.late || self.closed.has_part_0(id) };
        let is_full = |this: &Self| !this.open.has_room_for(&key, settings.max_open_windows);
        // Windows of late events stay open only to reduce the number of parts, so they can be
        // published early.
        while is_full(self) && self.publish_next(Millis::MAX, now, effects) {}
        if is_full(self) && !key.late {
            let limit = settings.max_open_windows;
            return Err(Invalid::new(format!(
                "metrics.max_open_windows: {limit} windows, or all that fit in memory, wait for the slowest partition of the input to be read; is it held for the schema registry?"
            )));
        }
        if let Some(open) = self.open.get(&key) {
            open.aggregate.check_can_merge(aggregate)?;
        }
        let max_series = settings.max_event_types;
        if let Some(evicted) =
            self.limiter.make_room_for(&id.series, aggregate.count, max_series)?
        {
            self.evict_series(evicted, effects);
        }
        self.limiter.update(&id.series, |usage| usage.add_events(aggregate.count, now));
        effects.push(Effect::EventsAdded { series: id.series.clone() });
        if is_full(self) {
            self.publish(&key, aggregate, now, effects);
            return Ok(());
        }
        let window = match self.open.get(&key) {
            Some(open) => OpenWindow {
                aggregate: open.aggregate.merged(aggregate, settings.slowest),
                opened_at: open.opened_at,
            },
            None => OpenWindow { aggregate: aggregate.clone(), opened_at: now },
        };
        self.dirty.open.insert(key.clone());
        if self.open.insert(key, window) {
            self.limiter.update(&id.series, |usage| usage.open_windows += 1);
        }
        Ok(())
    }

    fn evict_series(&mut self, series: Series, effects: &mut Vec<Effect>) {
        for id in self.closed.of(&series).map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.closed.evict(&id);
            self.dirty.closed.insert(id);
        }
        self.readings.invalidate(&series.event_type);
        effects.push(Effect::SeriesEvicted { series });
    }

    /// Publishes the next window that is due. Returns whether there was one.
    fn publish_next(
        &mut self,
        late_opened_by: Millis,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let Some((key, aggregate)) = self.open.pop_due(self.complete_until(), late_opened_by)
        else {
            return false;
        };
        self.limiter.update(&key.id.series, |usage| usage.open_windows -= 1);
        self.publish(&key, &aggregate, now, effects);
        self.dirty.open.insert(key);
        true
    }

    fn publish(
        &mut self,
        OpenKey { id, late }: &OpenKey,
        aggregate: &Aggregate,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let part = self.closed.add_part(id, *late, aggregate, &self.settings.metrics, now);
        let window = Box::new(aggregate.unpack().to_window(id, part, true));
        effects.push(Effect::PublishWindow { window });
        self.readings.invalidate(&id.series.event_type);
        self.dirty.closed.insert(id.clone());
    }

    /// Evicts the closed windows that have expired, and the series that are left with no window.
    fn expire_closed(&mut self, now: Millis) {
        while let Some(id) = self.closed.expire_one(&self.settings.metrics, now) {
            let is_idle = self.limiter.get(&id.series).is_some_and(|usage| usage.open_windows == 0);
            if is_idle && self.closed.of(&id.series).next().is_none() {
                self.limiter.remove(&id.series);
            }
            self.readings.invalidate(&id.series.event_type);
            self.dirty.closed.insert(id);
        }
    }

    /// Stores and reports everything that has changed since the last tick.
    fn flush_changes(&mut self, effects: &mut Vec<Effect>) {
        let dirty = std::mem::take(&mut self.dirty);
        let mut store = |change| effects.push(Effect::Store(change));
        if dirty.settings {
            store(StateChange::new(&StateKey::Settings, Some(&self.settings)));
        }
        for key in dirty.open {
            let window = self.open.get(&key);
            store(StateChange::new(&StateKey::OpenWindow(key.id, key.late), window));
        }
        for id in &dirty.closed {
            store(StateChange::new(&StateKey::ClosedWindow(id.clone()), self.closed.get(id)));
        }
        if !dirty.closed.is_empty() {
            store(StateChange::new(&StateKey::Evicted, Some(self.closed.evicted())));
        }
        effects.extend(dirty.closed.into_iter().map(|id| Effect::ClosedWindowChanged { id }));
    }

    /// Sends the fleet the rolling windows of each configured event type, over all its owner types.
    fn send_readings(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        if !self.readings.begin_check(now) {
            return;
        }
        let (Some(end), Some(watermark)) = (self.closed_until(), self.watermark()) else { return };
        let (event_types, window_size) = (self.configured_types(), self.window_size());
        let readings = self.readings.refresh(event_types, end, now, |event_type| {
            let whole = Series { event_type: event_type.clone(), owner_type: None };
            let sources = self.limiter.series().filter(|series| series.event_type == *event_type);
            roll_up(&self.closed, &whole, sources, end, window_size).recent
        });
        let send = |reading| Effect::SendReading { reading: Box::new(reading), watermark };
        effects.extend(readings.into_iter().map(send));
    }
}
