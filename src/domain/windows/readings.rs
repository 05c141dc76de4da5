//! Decides when a shard of business metrics sends a *reading* to the fleet shard, where rules use
//! it. A reading is an event type's rolling windows of the last 1, 5 and 15 minutes.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::metrics::{MetricReading, RecentWindows};
use crate::events::{EventType, Millis};

/// The shortest time between two checks for changed readings.
const CHECK_INTERVAL: Millis = 500;
/// The fleet does not store readings, so unchanged ones are sent again at this interval.
const RESEND_INTERVAL: Millis = 3_000;

/// The last reading of each event type that rules may read.
#[derive(Default)]
pub struct Readings {
    cache: BTreeMap<EventType, Cached>,
    next_check: Millis,
    resent_at: Millis,
}

struct Cached {
    /// The time at which the rolling windows end.
    end: Millis,
    recent: RecentWindows,
}

impl Readings {
    /// Drops the cached reading of an event type whose closed windows have changed.
    pub fn invalidate(&mut self, event_type: &EventType) {
        self.cache.remove(event_type);
    }

    /// Returns whether a check is due, and if so schedules the next one.
    pub fn begin_check(&mut self, now: Millis) -> bool {
        let is_due = now >= self.next_check;
        if is_due {
            self.next_check = now + CHECK_INTERVAL;
        }
        is_due
    }

    /// Returns the readings to send: those that had to be recomputed, or all if a resend is due.
    /// `compute` gives the rolling windows of an event type that end at `end`.
    pub fn refresh(
        &mut self,
        event_types: BTreeSet<EventType>,
        end: Millis,
        now: Millis,
        compute: impl Fn(&EventType) -> RecentWindows,
    ) -> Vec<MetricReading> {
        let is_resend = now - self.resent_at >= RESEND_INTERVAL;
        if is_resend {
            self.resent_at = now;
        }
        let mut before = std::mem::take(&mut self.cache);
        let mut to_send = Vec::new();
        for event_type in event_types {
            let cached = before.remove(&event_type).filter(|cached| cached.end == end);
            let is_new = cached.is_none();
            let cached = cached.unwrap_or_else(|| Cached { end, recent: compute(&event_type) });
            if is_new || is_resend {
                let recent = cached.recent.clone();
                to_send.push(MetricReading { event_type: event_type.clone(), recent });
            }
            self.cache.insert(event_type, cached);
        }
        to_send
    }
}
