//! Keeps the windows of business metrics that have been published, to serve queries and to number
//! their late parts.
//!
//! Part 0 of a window has the events that arrived in time. Each batch of late events is published
//! as a further part, and no window may use a part number twice.
//!
//! A *series* is the events that share windows: those of an event type, or of one owner type in it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::aggregate::Aggregate;
use super::part_numbers::{Evicted, PartNumbers};
use super::series::{Series, WindowId};
use super::shares::Shares;
use crate::domain::metrics::MetricSettings;
use crate::events::{EventType, Millis};

/// A published window, with all its parts merged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClosedWindow {
    /// `None` marks a *stub*: this window and all earlier ones of its series were dropped for lack
    /// of memory.
    pub aggregate: Option<Aggregate>,
    pub last_part: u32,
    /// Whether only late parts have been published, so that part 0 may still follow.
    #[serde(default)]
    pub lacks_part_0: bool,
    /// Whether a part was published before every input partition had been read past the window.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_early: bool,
}

/// One part of a window, as it is published.
pub struct Part<'a> {
    pub aggregate: &'a Aggregate,
    /// False only for part 0.
    pub late: bool,
    /// Whether some partition has not been read past the window yet.
    pub is_early: bool,
}

#[derive(Default)]
pub struct ClosedWindows {
    windows: BTreeMap<WindowId, Arc<ClosedWindow>>,
    by_end: BTreeSet<(Millis, WindowId)>,
    /// The windows of each event type by their end, without the stubs.
    by_type: BTreeMap<EventType, BTreeSet<(Millis, WindowId)>>,
    /// The latest stub of each series that has one.
    stubs: BTreeMap<Series, WindowId>,
    /// The memory of the windows in `by_type`.
    shares: Shares,
    bytes: u64,
    /// Upper bounds on the ends and the part numbers of the windows that are no longer kept.
    numbers: PartNumbers,
    /// The windows that were added, changed or removed since the last `take_changed`.
    changed: BTreeSet<WindowId>,
}

impl ClosedWindow {
    const STUB: Self =
        Self { aggregate: None, last_part: 0, lacks_part_0: false, was_early: false };

    pub fn is_stub(&self) -> bool {
        self.aggregate.is_none()
    }

    fn bytes(&self, id: &WindowId) -> u64 {
        id.bytes() + self.aggregate.as_ref().map_or(0, Aggregate::bytes)
    }
}

impl ClosedWindows {
    pub fn get(&self, id: &WindowId) -> Option<&Arc<ClosedWindow>> {
        self.windows.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&WindowId, &Arc<ClosedWindow>)> {
        self.windows.iter()
    }

    /// Returns the windows of one series, oldest first.
    pub fn of(&self, series: &Series) -> impl Iterator<Item = (&WindowId, &Arc<ClosedWindow>)> {
        self.windows.range(series.all_windows())
    }

    /// Returns the time up to which windows of any series may have been evicted.
    pub fn evicted_until(&self) -> Millis {
        self.numbers.evicted.until
    }

    /// Returns the time up to which the windows of one series were dropped for lack of memory.
    pub fn dropped_until(&self, series: &Series) -> Millis {
        self.stubs.get(series).map_or(0, |stub| stub.end)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn evicted(&self) -> Evicted {
        self.numbers.evicted
    }

    pub(super) fn restore_evicted(&mut self, evicted: Evicted) {
        self.numbers.evicted = evicted;
    }

    /// Applies a record of the state topic. `None` is a tombstone.
    pub(super) fn restore(&mut self, id: WindowId, window: Option<ClosedWindow>) {
        self.remove(&id);
        if let Some(window) = window {
            self.insert(id, window);
        }
        self.changed.clear();
    }

    pub(super) fn take_changed(&mut self) -> BTreeSet<WindowId> {
        // Since the last call, the late parts of different windows that are not kept have shared a
        // number. The next such part gets a new one.
        self.numbers.stop_sharing();
        std::mem::take(&mut self.changed)
    }

    /// Returns false only if it is certain that the window's part 0 has not been published.
    pub(super) fn may_have_part_0(&self, id: &WindowId) -> bool {
        let forgotten_until = self.numbers.evicted.part_0_until;
        id.end <= self.dropped_until(&id.series)
            || self.get(id).map_or(id.end <= forgotten_until, |window| !window.lacks_part_0)
    }

    /// Merges a part into its window, and returns a part number that the window has never used.
    pub(super) fn add_part(
        &mut self,
        id: &WindowId,
        part: &Part,
        settings: &MetricSettings,
        now: Millis,
    ) -> u32 {
        let is_expired = id.end <= self.evicted_until().max(now - settings.keep.millis());
        if is_expired {
            self.expire(id);
            if !part.late {
                self.note_part_0(id);
            }
        }
        if is_expired || id.end <= self.dropped_until(&id.series) {
            return if part.late { self.numbers.next_for(id) } else { 0 };
        }
        let lacks_part_0 = part.late && !self.may_have_part_0(id);
        let before = self.remove(id);
        let highest = before.as_ref().map_or(self.numbers.highest_of(id), |it| it.last_part);
        let number = if part.late { highest + 1 } else { 0 };
        // `settings.slowest` is how many of its slowest events a window lists.
        let aggregate = match before.as_ref().and_then(|before| before.aggregate.as_ref()) {
            Some(earlier) => earlier.merged(part.aggregate, settings.slowest),
            None => part.aggregate.clone(),
        };
        let window = ClosedWindow {
            aggregate: Some(aggregate),
            last_part: highest.max(number),
            lacks_part_0,
            was_early: part.is_early,
        };
        self.insert(id.clone(), window);
        number
    }

    /// Returns an unused number for a late part of a window that is not kept.
    pub(super) fn number_unkept_part(&mut self, id: &WindowId) -> u32 {
        self.numbers.next_for(id)
    }

    /// Puts a stub in the place of a window that is not kept, so that it gets only late parts. The
    /// stub stands for the earlier windows of its series too.
    pub(super) fn give_up(&mut self, id: &WindowId) {
        if self.get(id).is_some() {
            return;
        }
        let earlier = self.of(&id.series).filter(|(other, _)| other.end <= id.end);
        for (other, last_part) in Vec::from_iter(earlier.map(|(id, it)| (id.clone(), it.last_part)))
        {
            self.remove(&other);
            self.numbers.forget(&other, last_part);
        }
        self.insert(id.clone(), ClosedWindow::STUB);
    }

    /// Removes a window, and remembers enough to avoid reusing its part numbers.
    pub(super) fn evict(&mut self, id: &WindowId) {
        let Some(window) = self.remove(id) else { return };
        self.numbers.forget(id, window.last_part);
        if window.is_stub() || !window.lacks_part_0 {
            self.note_part_0(id);
        }
    }

    /// Evicts the oldest window if it ends by `until`, and returns its id.
    pub(super) fn expire_one(&mut self, until: Millis) -> Option<WindowId> {
        let (_, id) = self.by_end.first().filter(|(end, _)| *end <= until)?.clone();
        self.expire(&id);
        Some(id)
    }

    /// Frees memory, and returns the window that was dropped for it. That is the oldest window of
    /// the event type that holds the most, and a stub takes its place.
    pub(super) fn drop_one(&mut self) -> Option<WindowId> {
        let Some(event_type) = self.shares.largest() else { return self.expire_one(Millis::MAX) };
        let (_, id) = self.by_type[event_type].first()?.clone();
        if let Some(earlier) = self.stubs.get(&id.series).cloned() {
            self.remove(&earlier);
        }
        let last_part = self.remove(&id)?.last_part;
        self.numbers.forget(&id, last_part);
        self.insert(id.clone(), ClosedWindow::STUB);
        Some(id)
    }

    fn expire(&mut self, id: &WindowId) {
        self.evict(id);
        self.numbers.evicted.until = self.evicted_until().max(id.end);
    }

    fn note_part_0(&mut self, id: &WindowId) {
        let evicted = &mut self.numbers.evicted;
        evicted.part_0_until = evicted.part_0_until.max(id.end);
    }

    fn insert(&mut self, id: WindowId, window: ClosedWindow) {
        let (event_type, bytes) = (&id.series.event_type, window.bytes(&id));
        self.bytes += bytes;
        if !window.is_stub() {
            self.shares.add(event_type, bytes);
            self.by_type.entry(event_type.clone()).or_default().insert((id.end, id.clone()));
        } else if id.end > self.dropped_until(&id.series) {
            self.stubs.insert(id.series.clone(), id.clone());
        }
        self.by_end.insert((id.end, id.clone()));
        self.changed.insert(id.clone());
        self.windows.insert(id, Arc::new(window));
    }

    fn remove(&mut self, id: &WindowId) -> Option<Arc<ClosedWindow>> {
        let window = self.windows.remove(id)?;
        let (event_type, bytes) = (&id.series.event_type, window.bytes(id));
        let by_end = (id.end, id.clone());
        self.bytes -= bytes;
        if let Some(of_type) = self.by_type.get_mut(event_type)
            && of_type.remove(&by_end)
        {
            self.shares.subtract(event_type, bytes);
            if of_type.is_empty() {
                self.by_type.remove(event_type);
            }
        } else if self.stubs.get(&id.series) == Some(id) {
            self.stubs.remove(&id.series);
        }
        self.by_end.remove(&by_end);
        self.changed.insert(id.clone());
        Some(window)
    }
}
