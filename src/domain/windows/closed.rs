//! Retains the windows of business metrics that have been published, to serve queries and to number
//! their late parts.
//!
//! Part 0 of a window has the events that arrived in time. Each batch of late events is published
//! as a further part, and no window may use a part number twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::aggregate::Aggregate;
use super::series::{Series, WindowId};
use crate::domain::metrics::MetricSettings;
use crate::events::Millis;

/// The memory limit for the closed windows of one shard. Above it, stubs and then the oldest
/// windows are evicted before `metrics.keep` has passed.
pub const MAX_BYTES: usize = if cfg!(test) { 1 << 20 } else { 64 << 20 };
/// The estimated memory of a window without its aggregate.
const ENTRY_BYTES: usize = 300;

/// A published window, with all its parts merged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClosedWindow {
    /// `None` marks a stub, which only tracks part numbers. A window becomes a stub if it is so old
    /// that its earlier parts may have been evicted.
    pub aggregate: Option<Aggregate>,
    pub last_part: u32,
    /// Whether only late parts have been published, so that part 0 may still follow.
    #[serde(default)]
    pub lacks_part_0: bool,
    /// The time from which retention counts: the window's end, or the publication of a stub's
    /// last part.
    #[serde(rename = "age")]
    retained_from: Millis,
}

/// Upper bounds over all the windows that have been evicted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Evicted {
    /// Data of any window that ends by this time may be missing.
    #[serde(rename = "through")]
    until: Millis,
    /// The latest end of an evicted window that had late parts.
    #[serde(rename = "lateThrough")]
    late_until: Millis,
    /// The highest part number of any evicted window.
    last_part: u32,
}

#[derive(Default)]
pub struct ClosedWindows {
    windows: BTreeMap<WindowId, Arc<ClosedWindow>>,
    by_age: BTreeSet<(Millis, WindowId)>,
    /// Stubs have their own queue. A producer that sends old events creates many, and in a shared
    /// queue they would look newer than every real window and push those out.
    stubs_by_age: BTreeSet<(Millis, WindowId)>,
    bytes: usize,
    evicted: Evicted,
}

impl ClosedWindow {
    pub fn is_stub(&self) -> bool {
        self.aggregate.is_none()
    }

    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.aggregate.as_ref().map_or(0, Aggregate::bytes)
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

    /// Returns the time up to which windows may have been evicted.
    pub fn evicted_until(&self) -> Millis {
        self.evicted.until
    }

    pub(super) fn evicted(&self) -> &Evicted {
        &self.evicted
    }

    pub(super) fn restore_evicted(&mut self, evicted: Evicted) {
        self.evicted = evicted;
    }

    /// Applies a record of the state topic. `None` is a tombstone.
    pub(super) fn restore(&mut self, id: WindowId, window: Option<ClosedWindow>) {
        self.remove(&id);
        if let Some(window) = window {
            self.insert(id, window);
        }
    }

    pub(super) fn has_part_0(&self, id: &WindowId) -> bool {
        self.get(id).is_some_and(|window| !window.lacks_part_0)
    }

    /// Merges a part into its window, and returns a part number that the window has never used.
    pub(super) fn add_part(
        &mut self,
        id: &WindowId,
        late: bool,
        part: &Aggregate,
        settings: &MetricSettings,
        now: Millis,
    ) -> u32 {
        let had_part_0 = self.has_part_0(id);
        let before = self.remove(id);
        let highest = match &before {
            Some(before) => before.last_part,
            // The window may have been evicted with late parts, so its numbers start above all
            // those.
            None if id.end <= self.evicted.late_until => self.evicted.last_part,
            None => 0,
        };
        let number = if late || had_part_0 { highest + 1 } else { 0 };
        let is_recent = id.end > self.evicted.until.max(now - settings.keep.millis());
        let aggregate = match before.as_ref().map(|before| &before.aggregate) {
            Some(Some(earlier)) if is_recent => Some(earlier.merged(part, settings.slowest)),
            None if is_recent => Some(part.clone()),
            _ => None,
        };
        if !is_recent {
            self.evicted.until = self.evicted.until.max(id.end);
        }
        let window = ClosedWindow {
            retained_from: if aggregate.is_some() { id.end } else { now },
            aggregate,
            last_part: highest.max(number),
            lacks_part_0: late && !had_part_0,
        };
        self.insert(id.clone(), window);
        number
    }

    /// Removes a window, and remembers enough to avoid reusing its part numbers.
    pub(super) fn evict(&mut self, id: &WindowId) {
        if let Some(window) = self.remove(id).filter(|window| window.last_part > 0) {
            self.evicted.late_until = self.evicted.late_until.max(id.end);
            self.evicted.last_part = self.evicted.last_part.max(window.last_part);
        }
    }

    /// Evicts the oldest stub, or else the oldest window, if its retention has passed or the memory
    /// limit is exceeded. Returns its id.
    pub(super) fn expire_one(
        &mut self,
        settings: &MetricSettings,
        now: Millis,
    ) -> Option<WindowId> {
        let is_due = |from: Millis| from <= now - settings.keep.millis() || self.bytes > MAX_BYTES;
        let mut oldest = self.stubs_by_age.first().into_iter().chain(self.by_age.first());
        let id = oldest.find(|(from, _)| is_due(*from))?.1.clone();
        self.evict(&id);
        self.evicted.until = self.evicted.until.max(id.end);
        Some(id)
    }

    fn insert(&mut self, id: WindowId, window: ClosedWindow) {
        self.bytes += window.bytes();
        self.queue_of(&window).insert((window.retained_from, id.clone()));
        self.windows.insert(id, Arc::new(window));
    }

    fn remove(&mut self, id: &WindowId) -> Option<Arc<ClosedWindow>> {
        let window = self.windows.remove(id)?;
        self.bytes -= window.bytes();
        self.queue_of(&window).remove(&(window.retained_from, id.clone()));
        Some(window)
    }

    fn queue_of(&mut self, window: &ClosedWindow) -> &mut BTreeSet<(Millis, WindowId)> {
        if window.is_stub() { &mut self.stubs_by_age } else { &mut self.by_age }
    }
}
