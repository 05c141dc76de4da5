//! Keeps the *views* of business metrics up to date: the copies that the API and the Prometheus
//! exporter read.
//!
//! A *window shard* aggregates some of the event types into fixed windows of time, for each
//! *series*: an event type, or a part of one. A *rollup* merges a series' closed windows into the
//! rolling windows that the exporter shows, such as the last minute. The shard's *limiter* lists
//! its series. One is *provisional* until it has had enough events to be *admitted*, which tells
//! real event types from ids sent by mistake.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use super::metrics::{SeriesStats, SeriesView, WindowShardView};
use super::view::{Table, View, ViewChange};
use crate::domain::metrics::RecentWindows;
use crate::domain::windows::{Series, WindowId, Windows};
use crate::events::Millis;

/// The shortest time between two updates of the views of series and of the shard.
const REFRESH_INTERVAL: Millis = 500;
/// Rollups merge at most about this many percentile sketches a second. That is at most a few
/// percent of a core.
const MERGES_PER_SECOND: usize = 4_000;
/// One refresh stops its rollups after this many sketches, so that the shard's inputs do not wait.
const MERGES_PER_REFRESH: usize = 20_000;
/// More provisional series than this means that a producer sends ids as event types. Only admitted
/// series are exported then.
const MAX_EXPORTED_PROVISIONAL: usize = 100;

/// Tracks which views of a window shard are stale, and rebuilds them.
#[derive(Default)]
pub struct MetricsProjection {
    stale_windows: BTreeSet<WindowId>,
    /// The series whose [`SeriesView`] is stale.
    stale_indexes: BTreeSet<Series>,
    /// The series whose entry in `rollups` is stale.
    stale_rollups: BTreeSet<Series>,
    /// The stale series that the current round of rollups has yet to reach.
    round: BTreeSet<Series>,
    /// The series whose [`SeriesStats`] are stale.
    stale_stats: BTreeSet<Series>,
    rollups: BTreeMap<Series, Arc<RecentWindows>>,
    /// The end of the rolling windows, and whether provisional series were exported, at the last
    /// rollup. A change of either makes every series stale.
    rollup_basis: Option<(Millis, bool)>,
    /// The shard's own view, as it was last published.
    shard_view: Option<WindowShardView>,
    next_refresh: Millis,
    next_rollup: Millis,
}

impl MetricsProjection {
    /// Marks every view as stale, which is needed after the shard has restored its state.
    pub fn invalidate_all(&mut self, windows: &Windows) {
        self.stale_indexes.extend(windows.limiter().series().cloned());
        self.stale_windows.extend(windows.closed().iter().map(|(id, _)| id.clone()));
    }

    pub fn closed_window_changed(&mut self, id: WindowId) {
        self.stale_indexes.insert(id.series.clone());
        self.stale_windows.insert(id);
    }

    pub fn events_added(&mut self, series: Series) {
        self.stale_stats.insert(series);
    }

    pub fn series_evicted(&mut self, series: Series) {
        self.stale_indexes.insert(series);
    }

    /// Appends the views that have changed. Views of windows are updated at once, and the others at
    /// most twice a second.
    pub fn update(&mut self, windows: &Windows, now: Millis, changes: &mut Vec<ViewChange>) {
        for id in take(&mut self.stale_windows) {
            // A stub is a closed window without an aggregate, so it has nothing to show.
            let window = windows.closed().get(&id).filter(|window| !window.is_stub());
            let view = window.cloned().map(View::Window);
            changes.push(ViewChange { table: Table::Windows, name: id.name(), view });
        }
        if now < self.next_refresh {
            return;
        }
        self.next_refresh = now + REFRESH_INTERVAL;
        self.update_indexes(windows, changes);
        self.update_rollups(windows, now);
        self.update_stats(windows, changes);
        let view = shard_view(windows);
        if self.shard_view.replace(view.clone()).as_ref() != Some(&view) {
            let (name, view) = (WindowShardView::NAME.into(), Some(View::WindowShard(view)));
            changes.push(ViewChange { table: Table::Shard, name, view });
        }
    }

    /// Rebuilds the list of closed windows of each stale series, and forgets evicted series.
    fn update_indexes(&mut self, windows: &Windows, changes: &mut Vec<ViewChange>) {
        for series in take(&mut self.stale_indexes) {
            let view = series_view(windows, &series).map(|view| View::Series(Arc::new(view)));
            changes.push(ViewChange { table: Table::Series, name: series.name(), view });
            if windows.limiter().get(&series).is_some() {
                self.stale_rollups.insert(series);
            } else {
                self.stale_rollups.remove(&series);
                self.round.remove(&series);
                self.rollups.remove(&series);
                self.stale_stats.insert(series);
            }
        }
    }

    fn update_rollups(&mut self, windows: &Windows, now: Millis) {
        let Some(rolling) = windows.rolling() else { return };
        if self.round.is_empty() && now >= self.next_rollup {
            let basis = (rolling.end, exports_provisional(windows));
            if self.rollup_basis.replace(basis) != Some(basis) {
                self.stale_rollups.extend(windows.limiter().series().cloned());
            }
            (self.round, self.next_rollup) = (take(&mut self.stale_rollups), now);
        }
        let mut merged = 0;
        while merged < MERGES_PER_REFRESH
            && let Some(series) = self.round.pop_first()
        {
            let mut rollup = rolling.roll_up(&series, [&series], &[]);
            merged += rollup.merged_sketches;
            // The exporter shows the durations of an event's steps only for the last minute.
            let longer = rollup.recent.iter_mut().filter(|(name, _)| *name != "1m");
            longer.for_each(|(_, window)| window.steps.clear());
            self.stale_stats.insert(series.clone());
            self.rollups.insert(series, Arc::new(rollup.recent));
        }
        // The more was merged, the longer the next round waits.
        self.next_rollup += (merged * 1_000 / MERGES_PER_SECOND) as Millis;
    }

    fn update_stats(&mut self, windows: &Windows, changes: &mut Vec<ViewChange>) {
        for series in take(&mut self.stale_stats) {
            let usage = windows.limiter().get(&series);
            let exported =
                usage.filter(|usage| usage.is_admitted() || exports_provisional(windows));
            let name = series.name();
            let recent = self.rollups.get(&series).cloned().unwrap_or_default();
            let view = exported.map(|usage| {
                View::SeriesStats(Arc::new(SeriesStats { series, events: usage.events, recent }))
            });
            changes.push(ViewChange { table: Table::SeriesStats, name, view });
        }
    }
}

fn exports_provisional(windows: &Windows) -> bool {
    windows.limiter().provisional_count() <= MAX_EXPORTED_PROVISIONAL
}

/// Returns `None` if the series has no closed window.
fn series_view(windows: &Windows, series: &Series) -> Option<SeriesView> {
    let retained = windows.closed().of(series).filter(|(_, window)| !window.is_stub());
    let bounds: Vec<_> = retained.map(|(id, _)| (id.start, id.end)).collect();
    // The windows that end by this time were dropped for lack of memory. It is 0 if none was.
    let kept_after = windows.closed().dropped_until(series);
    let exists = !bounds.is_empty() || kept_after > 0;
    exists.then(|| SeriesView { series: series.clone(), windows: bounds, kept_after })
}

fn shard_view(windows: &Windows) -> WindowShardView {
    WindowShardView {
        shard: windows.shard(),
        event_types: windows.limiter().series().len(),
        open_windows: windows.open_count(),
        closed_through: windows.closed_until(),
        kept_after: windows.closed().evicted_until(),
    }
}
