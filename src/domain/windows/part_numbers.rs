//! Keeps a window of business metrics from using a part number twice, after the window has been
//! evicted from memory.
//!
//! Part 0 of a window has the events that arrived in time. Each batch of late events is published
//! as a further part.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::series::WindowId;
use crate::events::Millis;

/// Upper bounds over all the windows that have been evicted, or were never kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Evicted {
    /// Data of any window that ends by this time may be missing.
    #[serde(rename = "through")]
    pub until: Millis,
    /// The latest end of such a window that had a part 0.
    #[serde(rename = "part0Through")]
    pub part_0_until: Millis,
    /// The latest end of such a window that had late parts.
    #[serde(rename = "lateThrough")]
    late_until: Millis,
    /// The highest part number of any such window.
    last_part: u32,
}

#[derive(Default)]
pub struct PartNumbers {
    pub evicted: Evicted,
    /// Windows that have just been given the number `evicted.last_part`. Different windows share a
    /// number, or a backfill of old events would use up millions.
    sharing_last_part: FxHashSet<WindowId>,
}

impl PartNumbers {
    /// Returns a number that is at least that of any part which a forgotten window has had.
    pub fn highest_of(&self, id: &WindowId) -> u32 {
        if id.end <= self.evicted.late_until { self.evicted.last_part } else { 0 }
    }

    /// Notes that a window with parts up to `last_part` is forgotten.
    pub fn forget(&mut self, id: &WindowId, last_part: u32) {
        if last_part > 0 {
            self.evicted.late_until = self.evicted.late_until.max(id.end);
            self.evicted.last_part = self.evicted.last_part.max(last_part);
            self.stop_sharing();
        }
    }

    /// Returns the number for a late part of a window that is not kept in memory, such as one that
    /// is older than `metrics.keep`.
    pub fn next_for(&mut self, id: &WindowId) -> u32 {
        if self.sharing_last_part.is_empty() || self.sharing_last_part.contains(id) {
            self.stop_sharing();
            self.evicted.last_part += 1;
        }
        self.sharing_last_part.insert(id.clone());
        self.evicted.late_until = self.evicted.late_until.max(id.end);
        self.evicted.last_part
    }

    /// Frees the list of windows, so that the next one gets a new number.
    pub fn stop_sharing(&mut self) {
        self.sharing_last_part.clear();
    }
}
