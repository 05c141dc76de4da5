//! The windows that have been published: kept for the views, and to number their late parts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Aggregate, Series, WindowId};
use crate::domain::metrics::MetricSettings;
use crate::events::Millis;

/// Past this much in one shard, stubs and then the oldest windows go before `keep` is up.
pub const MAX_BYTES: usize = if cfg!(test) { 1 << 20 } else { 64 << 20 };
/// What a window takes beside its aggregate.
const ENTRY_BYTES: usize = 300;

/// A published window, with all its parts merged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClosedWindow {
    /// `None` for a stub: a window so old that earlier parts of it may have been forgotten.
    pub aggregate: Option<Aggregate>,
    pub last_part: u32,
    /// Whether only late parts are out, so that part 0 may still follow.
    #[serde(default)]
    pub lacks_part_0: bool,
    /// Its end; or for a stub, when its last part was published.
    age: Millis,
}

/// What stands in for the windows that are no longer kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Forgotten {
    /// A window that ends by this time is not shown, since some of it may be gone.
    pub through: Millis,
    /// No forgotten window with late parts ends after this,
    late_through: Millis,
    /// and none had a higher part than this.
    last_part: u32,
}

#[derive(Default)]
pub struct History {
    windows: BTreeMap<WindowId, Arc<ClosedWindow>>,
    by_age: BTreeSet<(Millis, WindowId)>,
    /// Apart from the others: a backfill makes many, and they are newer than any window's end.
    stubs_by_age: BTreeSet<(Millis, WindowId)>,
    bytes: usize,
    pub forgotten: Forgotten,
}

impl ClosedWindow {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.aggregate.as_ref().map_or(0, Aggregate::bytes)
    }
}

impl History {
    pub fn get(&self, id: &WindowId) -> Option<&Arc<ClosedWindow>> {
        self.windows.get(id)
    }

    pub fn has_part_0(&self, id: &WindowId) -> bool {
        self.get(id).is_some_and(|window| !window.lacks_part_0)
    }

    /// Oldest first.
    pub fn of(
        &self,
        series: &Series,
    ) -> impl DoubleEndedIterator<Item = (&WindowId, &Arc<ClosedWindow>)> {
        self.windows.range(series.windows())
    }

    fn queue_of(&mut self, window: &ClosedWindow) -> &mut BTreeSet<(Millis, WindowId)> {
        if window.aggregate.is_some() { &mut self.by_age } else { &mut self.stubs_by_age }
    }

    pub fn insert(&mut self, id: WindowId, window: ClosedWindow) {
        self.bytes += window.bytes();
        self.queue_of(&window).insert((window.age, id.clone()));
        self.windows.insert(id, Arc::new(window));
    }

    fn remove(&mut self, id: &WindowId) -> Option<Arc<ClosedWindow>> {
        let window = self.windows.remove(id)?;
        self.bytes -= window.bytes();
        self.queue_of(&window).remove(&(window.age, id.clone()));
        Some(window)
    }

    /// Books a part, and gives its number: one that this window has never had.
    pub fn add(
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
            None if id.end <= self.forgotten.late_through => self.forgotten.last_part,
            None => 0,
        };
        let number = if late || had_part_0 { highest + 1 } else { 0 };
        let is_recent = id.end > self.forgotten.through.max(now - settings.keep.millis());
        let aggregate = match before.as_ref().map(|before| &before.aggregate) {
            Some(Some(earlier)) if is_recent => Some(earlier.merged(part, settings.slowest)),
            None if is_recent => Some(part.clone()),
            _ => None,
        };
        if !is_recent {
            self.forgotten.through = self.forgotten.through.max(id.end);
        }
        let age = if aggregate.is_some() { id.end } else { now };
        let (last_part, lacks_part_0) = (highest.max(number), late && !had_part_0);
        self.insert(id.clone(), ClosedWindow { aggregate, last_part, lacks_part_0, age });
        number
    }

    pub fn forget(&mut self, id: &WindowId) {
        if let Some(window) = self.remove(id).filter(|window| window.last_part > 0) {
            self.forgotten.late_through = self.forgotten.late_through.max(id.end);
            self.forgotten.last_part = self.forgotten.last_part.max(window.last_part);
        }
    }

    /// Forgets the oldest stub or else window, if its time is up or there are too many.
    pub fn expire(&mut self, settings: &MetricSettings, now: Millis) -> Option<WindowId> {
        let is_due = |age: Millis| age <= now - settings.keep.millis() || self.bytes > MAX_BYTES;
        let mut oldest = self.stubs_by_age.first().into_iter().chain(self.by_age.first());
        let id = oldest.find(|(age, _)| is_due(*age))?.1.clone();
        self.forget(&id);
        self.forgotten.through = self.forgotten.through.max(id.end);
        Some(id)
    }
}
