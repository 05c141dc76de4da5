//! A window shard: merging partials, and publishing windows as they close.

mod show;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::show::Shown;
use super::history::History;
use super::open::{Key, Open, OpenWindows};
use super::roster::Roster;
use super::{Aggregate, Partial, Series, WindowId};
use crate::domain::journal::{Entry, Event, Unreadable};
use crate::domain::settings::Settings;
use crate::events::{Invalid, Millis};
use crate::runtime::batch::{Batch, Output, ShardLogic};

#[derive(Default)]
pub struct Windows {
    shard: i32,
    shards: i32,
    settings: Arc<Settings>,
    roster: Roster,
    open: OpenWindows,
    history: History,
    /// How far each slot of the input is read. There are as many slots as shards.
    progress: BTreeMap<i32, Millis>,
    /// Whether windows that are due are still unpublished.
    is_behind: bool,
    changed: Changed,
    shown: Shown,
}

/// What has to be stored.
#[derive(Default)]
struct Changed {
    settings: bool,
    open: BTreeSet<Key>,
    kept: BTreeSet<WindowId>,
}

impl Windows {
    pub fn new(shard: i32, shards: i32) -> Self {
        Self { shard, shards, ..Self::default() }
    }

    /// Everything that the broker took up to this time has been applied.
    fn watermark(&self) -> Option<Millis> {
        (0..self.shards).map(|slot| self.progress.get(&slot).copied()).min().flatten()
    }

    /// Windows that end by this time can get no more events in time.
    fn complete(&self) -> Option<Millis> {
        self.watermark().map(|through| through + 1 - self.settings.metrics.grace.millis())
    }

    fn take(&mut self, partial: &Partial, now: Millis, effects: &mut Batch) -> Result<(), Invalid> {
        let Partial { window: id, aggregate, .. } = partial;
        let settings = self.settings.clone();
        let settings = &settings.metrics;
        // Brokers' clocks differ a little, so events that one took in time can follow the close.
        let key = (id.clone(), partial.late || self.history.has_part_0(id));
        let is_full = |this: &Self| !this.open.has_room_for(&key, settings.max_open_windows);
        // Late parts only wait to be fewer, so they give way.
        while is_full(self) && self.publish_next(Millis::MAX, now, effects) {}
        if is_full(self) && !key.1 {
            let limit = settings.max_open_windows;
            return Err(Invalid::new(format!(
                "metrics.max_open_windows: {limit} windows, or all that fit in memory, wait for the slowest partition of the input to be read; is it held for the schema registry?"
            )));
        }
        if let Some(open) = self.open.get(&key) {
            open.aggregate.has_room_for_all_of(aggregate)?;
        }
        if let Some(evicted) =
            self.roster.admit(&id.series, aggregate.count, settings.max_event_types)?
        {
            self.drop_series(&evicted);
        }
        self.roster.update(&id.series, |member| member.gain(aggregate.count, Some(now)));
        self.shown.count(&id.series);
        if is_full(self) {
            self.publish(&key, aggregate, now, effects);
            return Ok(());
        }
        let open = match self.open.get(&key) {
            Some(open) => Open {
                aggregate: open.aggregate.merged(aggregate, settings.slowest),
                since: open.since,
            },
            None => Open { aggregate: aggregate.clone(), since: now },
        };
        self.changed.open.insert(key.clone());
        self.put_open(key, open);
        Ok(())
    }

    fn put_open(&mut self, key: Key, open: Open) {
        let series = key.0.series.clone();
        if self.open.put(key, open) {
            self.roster.update(&series, |member| member.open_windows += 1);
        }
    }

    fn drop_series(&mut self, series: &Series) {
        for id in self.history.of(series).map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.history.forget(&id);
            self.changed.kept.insert(id);
        }
        self.shown.touch(series);
    }

    /// Says whether one was due.
    fn publish_next(&mut self, gathered: Millis, now: Millis, effects: &mut Batch) -> bool {
        let Some((key, aggregate)) = self.open.next_due(self.complete(), gathered) else {
            return false;
        };
        self.roster.update(&key.0.series, |member| member.open_windows -= 1);
        self.publish(&key, &aggregate, now, effects);
        self.changed.open.insert(key);
        true
    }

    fn publish(
        &mut self,
        (id, late): &Key,
        aggregate: &Aggregate,
        now: Millis,
        effects: &mut Batch,
    ) {
        let part = self.history.add(id, *late, aggregate, &self.settings.metrics, now);
        effects.outputs.push(Output::Window(Box::new(aggregate.unpack().window(id, part, true))));
        self.changed.kept.insert(id.clone());
        self.shown.touch(&id.series);
    }

    fn expire(&mut self, now: Millis) {
        while let Some(id) = self.history.expire(&self.settings.metrics, now) {
            let is_idle =
                self.roster.get(&id.series).is_some_and(|member| member.open_windows == 0);
            if is_idle && self.history.of(&id.series).next().is_none() {
                self.roster.remove(&id.series);
            }
            self.shown.touch(&id.series);
            self.changed.kept.insert(id);
        }
    }
}

/// After a long catch-up very many windows close at once. They go out in transactions of this
/// many, each of which is in memory several times over until it commits.
const PUBLISH_AT_ONCE: usize = 200;

impl ShardLogic for Windows {
    fn restore(&mut self, key: &str, value: &[u8]) -> Result<(), Unreadable> {
        self.load(key, value)
    }

    fn start(&mut self, _: Millis) {
        self.roster.reserve_for(self.read_by_rules());
        self.show_all();
    }

    fn apply(&mut self, Entry { at, event, .. }: Entry, now: Millis, effects: &mut Batch) {
        match event {
            Event::Partial(partial) => {
                if let Err(error) = self.take(&partial, now, effects) {
                    effects.outputs.push(Output::RejectedPartial { partial, at, error });
                }
            }
            Event::MetricsWatermark(slot) => {
                let through = self.progress.entry(slot).or_insert(at);
                *through = at.max(*through);
            }
            Event::Configure(settings) if *settings != *self.settings => {
                self.settings = Arc::from(settings);
                self.roster.reserve_for(self.read_by_rules());
                self.changed.settings = true;
            }
            _ => {}
        }
    }

    fn settle(&mut self, now: Millis, effects: &mut Batch) {
        let gathered = now - self.settings.metrics.grace.millis();
        let published =
            (0..PUBLISH_AT_ONCE).take_while(|_| self.publish_next(gathered, now, effects)).count();
        self.is_behind = published == PUBLISH_AT_ONCE;
        self.expire(now);
        let changed = std::mem::take(&mut self.changed);
        self.store(&changed, effects);
        self.show(changed.kept, now, effects);
    }

    fn next_timer(&self) -> Option<Millis> {
        let gathered =
            self.open.gathering_since().map(|since| since + self.settings.metrics.grace.millis());
        if self.is_behind { Some(0) } else { gathered }
    }
}
