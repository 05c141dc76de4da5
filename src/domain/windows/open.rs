//! Stores the windows of business metrics that are not yet published, and finds the next one to
//! publish.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::aggregate::Aggregate;
use super::series::WindowId;
use crate::events::Millis;

/// The memory limit for the open windows of one shard, however few they are.
pub const MAX_BYTES: usize = if cfg!(test) { 1 << 20 } else { 256 << 20 };
/// No new window opens above this size. The rest of [`MAX_BYTES`] is reserved for the lagging
/// ingest task that keeps the windows open, because its events still have to be merged into them.
const MAX_BYTES_TO_OPEN: usize = MAX_BYTES / 4 * 3;

/// Identifies an open window. The late events of a window are aggregated apart from the others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpenKey {
    pub id: WindowId,
    pub late: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenWindow {
    pub aggregate: Aggregate,
    /// The time at which the first events were applied.
    #[serde(rename = "since")]
    pub opened_at: Millis,
}

#[derive(Default)]
pub struct OpenWindows {
    windows: BTreeMap<OpenKey, OpenWindow>,
    /// The windows that the watermark has not passed, ordered by their end.
    awaiting_watermark: BTreeSet<(Millis, OpenKey)>,
    /// The late windows that the watermark has passed, ordered by `opened_at`. They linger so that
    /// a trickle of late events is published in few parts.
    lingering: BTreeSet<(Millis, OpenKey)>,
    bytes: usize,
}

impl OpenWindows {
    pub fn get(&self, key: &OpenKey) -> Option<&OpenWindow> {
        self.windows.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OpenKey, &OpenWindow)> {
        self.windows.iter()
    }

    pub fn len(&self) -> usize {
        self.windows.len()
    }

    /// Returns whether the window can take more events, or can be opened if it is new.
    pub fn has_room_for(&self, key: &OpenKey, max_windows: usize) -> bool {
        if self.windows.contains_key(key) {
            self.bytes < MAX_BYTES
        } else {
            self.windows.len() < max_windows && self.bytes < MAX_BYTES_TO_OPEN
        }
    }

    /// Inserts or replaces a window. Returns whether it is new.
    pub fn insert(&mut self, key: OpenKey, window: OpenWindow) -> bool {
        self.bytes += window.aggregate.bytes();
        let replaced = self.windows.insert(key.clone(), window);
        match &replaced {
            Some(replaced) => self.bytes -= replaced.aggregate.bytes(),
            None => drop(self.awaiting_watermark.insert((key.id.end, key))),
        }
        replaced.is_none()
    }

    /// Applies a tombstone during a restore, when no window lingers yet.
    pub fn discard(&mut self, key: OpenKey) {
        if let Some((key, _)) = self.remove(key) {
            self.awaiting_watermark.remove(&(key.id.end, key));
        }
    }

    /// Removes and returns the next window to publish.
    ///
    /// A window is due if it ends by `complete_until`. A late window must also have been opened by
    /// `late_opened_by`.
    pub fn pop_due(
        &mut self,
        complete_until: Option<Millis>,
        late_opened_by: Millis,
    ) -> Option<(OpenKey, Aggregate)> {
        while self.awaiting_watermark.first().is_some_and(|(end, _)| Some(*end) <= complete_until) {
            let (_, key) = self.awaiting_watermark.pop_first()?;
            if !key.late {
                return self.remove(key);
            }
            self.lingering.insert((self.windows[&key].opened_at, key));
        }
        self.lingering_since().filter(|opened_at| *opened_at <= late_opened_by)?;
        let (_, key) = self.lingering.pop_first()?;
        self.remove(key)
    }

    /// Returns the time at which the oldest lingering window was opened.
    pub fn lingering_since(&self) -> Option<Millis> {
        self.lingering.first().map(|(opened_at, _)| *opened_at)
    }

    fn remove(&mut self, key: OpenKey) -> Option<(OpenKey, Aggregate)> {
        let aggregate = self.windows.remove(&key)?.aggregate;
        self.bytes -= aggregate.bytes();
        Some((key, aggregate))
    }
}
