//! What a window shard shows to readers and tells the fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use super::Windows;
use crate::api::view::{Table, View, ViewChange, WindowShardView};
use crate::domain::journal::{Entry, Event, FLEET};
use crate::domain::metrics::{MetricReading, RecentWindows};
use crate::domain::rules::Field;
use crate::domain::windows::summary::recent;
use crate::domain::windows::{Series, SeriesStats, SeriesView, WindowId, shard_of};
use crate::events::{EventType, Millis};
use crate::runtime::batch::Batch;

const EVERY: Millis = 500;
/// Readings are told again this often, since the fleet holds them as soft state.
const RETELL: Millis = 3_000;
/// Merging a window takes some 30 µs, so this keeps the exporter's figures to a few percent of a core.
const MERGES_PER_SECOND: usize = 1_000;
/// With more unproven series than this, something is sending ids: only the proven are exported.
const EXPORTED_UNPROVEN: usize = 100;

#[derive(Default)]
pub struct Shown {
    /// The series whose closed windows changed since they were listed,
    unlisted: BTreeSet<Series>,
    /// and since they were summarized.
    unsummarized: BTreeSet<Series>,
    /// The series that got events since they were exported.
    uncounted: BTreeSet<Series>,
    /// The windows to show after a restore.
    restored: BTreeSet<WindowId>,
    summaries: BTreeMap<Series, Arc<RecentWindows>>,
    /// Where summaries end, and whether the unproven have any.
    basis: Option<(Millis, bool)>,
    /// With where each ends.
    readings: BTreeMap<EventType, (Millis, RecentWindows)>,
    due: Millis,
    summaries_due: Millis,
    told_at: Millis,
}

impl Shown {
    pub fn count(&mut self, series: &Series) {
        self.uncounted.insert(series.clone());
    }

    /// Notes that the closed windows of a series changed.
    pub fn touch(&mut self, series: &Series) {
        self.unlisted.insert(series.clone());
        self.readings.remove(&series.event_type);
    }
}

impl Windows {
    pub(super) fn show_all(&mut self) {
        for series in self.roster.all() {
            self.shown.touch(series);
            self.shown.restored.extend(self.history.of(series).map(|(id, _)| id.clone()));
        }
    }

    pub(super) fn show(&mut self, changed: BTreeSet<WindowId>, now: Millis, effects: &mut Batch) {
        for id in changed.into_iter().chain(take(&mut self.shown.restored)) {
            let view = self
                .history
                .get(&id)
                .filter(|kept| kept.aggregate.is_some())
                .cloned()
                .map(View::Window);
            effects.views.push(ViewChange { table: Table::Windows, name: id.name(), view });
        }
        if now < self.shown.due {
            return;
        }
        self.shown.due = now + EVERY;
        for series in take(&mut self.shown.unlisted) {
            let kept = self.history.of(&series).filter(|(_, kept)| kept.aggregate.is_some());
            let windows: Vec<_> = kept.map(|(id, _)| (id.start, id.end)).collect();
            let view = (!windows.is_empty())
                .then(|| View::Series(Arc::new(SeriesView { series: series.clone(), windows })));
            effects.views.push(ViewChange { table: Table::Series, name: series.name(), view });
            if self.roster.get(&series).is_some() {
                self.shown.unsummarized.insert(series);
            } else {
                self.shown.unsummarized.remove(&series);
                self.shown.summaries.remove(&series);
                self.shown.uncounted.insert(series);
            }
        }
        let closed_through = self.closed_through();
        if let (Some(end), Some(through)) = (closed_through, self.watermark()) {
            self.tell(end, through, now, effects);
            self.summarize(end, now);
        }
        self.export(effects);
        let view = Some(View::WindowShard(WindowShardView {
            shard: self.shard,
            event_types: self.roster.all().count(),
            open_windows: self.open.len(),
            closed_through,
            kept_after: self.history.forgotten.through,
        }));
        effects.views.push(ViewChange {
            table: Table::Shard,
            name: WindowShardView::NAME.into(),
            view,
        });
    }

    /// The end of the last window that has closed.
    fn closed_through(&self) -> Option<Millis> {
        let complete = self.complete().filter(|_| !self.is_behind)?;
        Some(complete - complete.rem_euclid(self.settings.metrics.window.millis()))
    }

    fn exports_unproven(&self) -> bool {
        self.roster.unproven() <= EXPORTED_UNPROVEN
    }

    fn summarize(&mut self, end: Millis, now: Millis) {
        if now < self.shown.summaries_due {
            return;
        }
        let basis = (end, self.exports_unproven());
        if self.shown.basis.replace(basis) != Some(basis) {
            self.shown.unsummarized.extend(self.roster.all().cloned());
        }
        let mut merged = 0;
        for series in take(&mut self.shown.unsummarized) {
            let (summary, windows) = recent(
                &self.history,
                &series,
                [&series],
                end,
                self.settings.metrics.window.millis(),
            );
            merged += windows;
            self.shown.count(&series);
            self.shown.summaries.insert(series, Arc::new(summary));
        }
        self.shown.summaries_due = now + (merged * 1_000 / MERGES_PER_SECOND) as Millis;
    }

    fn export(&mut self, effects: &mut Batch) {
        for series in take(&mut self.shown.uncounted) {
            let member = self
                .roster
                .get(&series)
                .filter(|member| member.is_proven() || self.exports_unproven());
            let name = series.name();
            let recent = self.shown.summaries.get(&series).cloned().unwrap_or_default();
            let view = member.map(|member| {
                View::Figures(Arc::new(SeriesStats { series, events: member.events, recent }))
            });
            effects.views.push(ViewChange { table: Table::Figures, name, view });
        }
    }

    fn tell(&mut self, end: Millis, through: Millis, now: Millis, effects: &mut Batch) {
        let is_retelling = now - self.shown.told_at >= RETELL;
        if is_retelling {
            self.shown.told_at = now;
        }
        let mut before = take(&mut self.shown.readings);
        for event_type in self.read_by_rules() {
            let known = before.remove(&event_type).filter(|(until, _)| *until == end);
            let is_new = known.is_none();
            let (_, recent) = known.unwrap_or_else(|| {
                let whole = Series { event_type: event_type.clone(), owner_type: None };
                let parts = self.roster.all().filter(|series| series.event_type == event_type);
                (
                    end,
                    recent(
                        &self.history,
                        &whole,
                        parts,
                        end,
                        self.settings.metrics.window.millis(),
                    )
                    .0,
                )
            });
            if is_new || is_retelling {
                let reading = Box::new(MetricReading {
                    event_type: event_type.clone(),
                    recent: recent.clone(),
                });
                effects.told.push((FLEET, Entry::observed(through, Event::MetricReading(reading))));
            }
            self.shown.readings.insert(event_type, (end, recent));
        }
    }

    /// This shard's event types that a rule names, or that have an objective.
    pub(super) fn read_by_rules(&self) -> BTreeSet<EventType> {
        let signals = self.settings.rules.iter().flat_map(|rule| rule.when.signals());
        let named = signals.filter_map(|signal| match &signal.field {
            Field::Metric(metric) => Some(&metric.event_type),
            _ => None,
        });
        let all = named
            .chain(self.settings.metrics.objectives.iter().map(|objective| &objective.event_type));
        all.filter(|event_type| shard_of(event_type, self.shards) == self.shard).cloned().collect()
    }
}
