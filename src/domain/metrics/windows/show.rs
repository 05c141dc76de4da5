//! What a window shard shows to readers and tells the fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Windows;
use crate::domain::journal::{Entry, Event, FLEET};
use crate::domain::machine::Effects;
use crate::domain::metrics::summary::{Recent, recent};
use crate::domain::metrics::{MetricReading, Series, SeriesView, WindowId, shard_of};
use crate::domain::rules::Field;
use crate::domain::view::{Table, View, ViewChange, WindowShardView};
use crate::events::{EventType, Millis};

const EVERY: Millis = 500;
/// Readings are told again this often, since the fleet holds them as soft state.
const RETELL: Millis = 3_000;
/// Merging takes some 30 µs a window, so this keeps summaries to a few percent of a core.
const MERGES_PER_SECOND: usize = 1_000;
/// With more unproven series than this, something is sending ids: only the proven are exported.
const EXPORTED_UNPROVEN: usize = 100;

#[derive(Default)]
pub struct Shown {
    /// Whether windows that are due are still unpublished.
    pub is_behind: bool,
    /// The series to show anew, and whether their closed windows changed.
    touched: BTreeMap<Series, bool>,
    /// The windows to show after a restore.
    restored: BTreeSet<WindowId>,
    summaries: BTreeMap<Series, Recent>,
    readings: BTreeMap<EventType, Recent>,
    /// The end of the last closed window that summaries cover, and whether the unproven have any.
    basis: Option<(Millis, bool)>,
    due: Option<Millis>,
    told_at: Millis,
}

impl Shown {
    pub fn touch(&mut self, series: &Series, has_closed: bool) {
        *self.touched.entry(series.clone()).or_default() |= has_closed;
    }

    pub fn outdate(&mut self) {
        self.basis = None;
    }
}

impl Windows {
    pub(super) fn show_all(&mut self) {
        for series in self.roster.all() {
            self.shown.touch(series, true);
            self.shown.restored.extend(self.history.of(series).map(|(id, _)| id.clone()));
        }
    }

    pub(super) fn show(&mut self, changed: BTreeSet<WindowId>, now: Millis, effects: &mut Effects) {
        for id in changed.into_iter().chain(std::mem::take(&mut self.shown.restored)) {
            let view = self.history.get(&id).filter(|kept| kept.aggregate.is_some()).cloned().map(View::Window);
            effects.views.push(ViewChange { table: Table::Windows, name: id.name(), view });
        }
        if self.shown.due.is_some_and(|due| now < due) {
            return;
        }
        let merged = self.summarize(now, effects);
        self.shown.due = Some(now + EVERY.max((merged * 1_000 / MERGES_PER_SECOND) as Millis).min(10 * RETELL));
        for series in std::mem::take(&mut self.shown.touched).into_keys() {
            let view = self.series_view(&series).map(|view| View::Series(Arc::new(view)));
            effects.views.push(ViewChange { table: Table::Series, name: series.name(), view });
        }
        let view = WindowShardView {
            shard: self.shard,
            event_types: self.roster.all().count(),
            open_windows: self.open.len(),
            closed_through: self.closed_through(),
            kept_after: self.history.forgotten.through,
        };
        effects.views.push(ViewChange { table: Table::Shard, name: WindowShardView::NAME.into(), view: Some(View::WindowShard(view)) });
    }

    /// The end of the last window that has closed.
    fn closed_through(&self) -> Option<Millis> {
        let complete = self.complete().filter(|_| !self.shown.is_behind)?;
        Some(complete - complete.rem_euclid(self.settings.metrics.window.millis()))
    }

    fn series_view(&self, series: &Series) -> Option<SeriesView> {
        let member = self.roster.get(series)?;
        let kept = self.history.of(series).filter(|(_, kept)| kept.aggregate.is_some());
        Some(SeriesView {
            series: series.clone(),
            windows: kept.map(|(id, _)| (id.start, id.end)).collect(),
            events: member.events,
            recent: self.shown.summaries.get(series).cloned().unwrap_or_default(),
        })
    }

    /// Brings summaries and readings up to date. Gives how many windows that took.
    fn summarize(&mut self, now: Millis, effects: &mut Effects) -> usize {
        let (Some(end), Some(through)) = (self.closed_through(), self.watermark()) else { return 0 };
        let length = self.settings.metrics.window.millis();
        let basis = (end, self.roster.unproven() <= EXPORTED_UNPROVEN);
        let has_moved = self.shown.basis.replace(basis) != Some(basis);
        if has_moved {
            self.shown.readings.clear();
            self.roster.all().for_each(|series| self.shown.touch(series, true));
        }
        let mut merged = 0;
        for (series, has_closed) in &self.shown.touched {
            if *has_closed {
                self.shown.readings.remove(&series.event_type);
            }
            if !self.roster.get(series).is_some_and(|member| member.is_proven() || basis.1) {
                self.shown.summaries.remove(series);
            } else if *has_closed || !self.shown.summaries.contains_key(series) {
                let (summary, windows) = recent(&self.history, series, [series].into_iter(), end, length);
                self.shown.summaries.insert(series.clone(), summary);
                merged += windows;
            }
        }

        let is_retelling = now - self.shown.told_at >= RETELL;
        if is_retelling {
            self.shown.told_at = now;
        }
        for event_type in self.read_by_rules() {
            let is_new = !self.shown.readings.contains_key(&event_type);
            let recent = self.shown.readings.entry(event_type.clone()).or_insert_with(|| {
                let parts = self.roster.all().filter(|series| series.event_type == event_type);
                let (reading, windows) = recent(&self.history, &Series { event_type: event_type.clone(), owner_type: None }, parts, end, length);
                merged += windows;
                reading
            });
            if is_new || is_retelling {
                let reading = Box::new(MetricReading { event_type, recent: recent.clone() });
                effects.told.push((FLEET, Entry::observed(through, Event::MetricReading(reading))));
            }
        }
        merged
    }

    /// This shard's event types that a rule names, or that have an objective.
    fn read_by_rules(&self) -> BTreeSet<EventType> {
        let named = self.settings.rules.iter().flat_map(|rule| rule.when.signals()).filter_map(|signal| match &signal.field {
            Field::Metric(metric) => Some(&metric.event_type),
            _ => None,
        });
        let all = named.chain(self.settings.metrics.objectives.iter().map(|objective| &objective.event_type));
        all.filter(|event_type| shard_of(event_type, self.shards) == self.shard).cloned().collect()
    }
}
