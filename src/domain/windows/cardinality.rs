//! Limits the number of series of business metrics in one shard. A series is the events of one
//! event type, or of one owner type within it.
//!
//! A producer that sends an id as the event type creates a new series with every event. Such series
//! never recur, so a series is *provisional* until its tenth event and *admitted* from then on.
//! Provisional series may fill only half of the limit. Rejected events count towards admission, so
//! a real event type can get in during a flood of ids. That count is approximate, so the event
//! types that the configuration names have a reserved quota as well.

use std::collections::{BTreeMap, BTreeSet};

use super::series::{Series, fnv1a};
use crate::events::{EventType, Invalid, Millis};

const EVENTS_TO_ADMIT: u64 = 10;
/// The size of the hash table that counts the events of rejected series.
const BUCKETS: usize = 1 << 16;
/// The number of series reserved for each configured event type. That type's owner types may be ids
/// too, so any further series count towards the limit.
const RESERVED_PER_TYPE: usize = 100;

#[derive(Default)]
pub struct CardinalityLimiter {
    series: BTreeMap<Series, SeriesUsage>,
    provisional: usize,
    /// The series with no open window in order of eviction: provisional ones first, then by age.
    evictable: BTreeSet<(bool, Millis, Series)>,
    rejected: Vec<Bucket>,
    /// How much of its reserved quota each configured event type uses.
    reserved_by_type: BTreeMap<EventType, usize>,
    reserved: usize,
}

/// Counts the events of one rejected series. On a hash collision the later series takes it over.
#[derive(Clone, Copy, Default)]
struct Bucket {
    fingerprint: u32,
    events: u32,
}

/// What the limiter knows of one series.
#[derive(Clone, Copy, Default)]
pub struct SeriesUsage {
    /// The events that count towards admission. They include restored and rejected ones.
    admission_events: u64,
    /// The events applied since this node took over the shard.
    pub events: u64,
    pub(super) open_windows: usize,
    last_seen: Millis,
    /// Whether the series uses reserved quota, which exempts it from the limit and from eviction.
    is_reserved: bool,
}

impl SeriesUsage {
    pub fn is_admitted(self) -> bool {
        self.is_reserved || self.admission_events >= EVENTS_TO_ADMIT
    }

    /// Counts events that have just been applied.
    pub(super) fn add_events(&mut self, events: u64, now: Millis) {
        self.admission_events += events;
        self.events += events;
        self.last_seen = now;
    }

    /// Counts the events of a restored window.
    pub(super) fn add_restored_events(&mut self, events: u64) {
        self.admission_events += events;
    }
}

impl CardinalityLimiter {
    pub fn get(&self, series: &Series) -> Option<SeriesUsage> {
        self.series.get(series).copied()
    }

    pub fn series(&self) -> impl ExactSizeIterator<Item = &Series> {
        self.series.keys()
    }

    pub fn provisional_count(&self) -> usize {
        self.provisional
    }

    /// Replaces the event types that have a reserved quota, and reassigns the quotas.
    pub(super) fn reserve_for(&mut self, event_types: BTreeSet<EventType>) {
        let all: Vec<_> = self.series.keys().cloned().collect();
        let usages: Vec<_> = all.iter().filter_map(|series| self.remove(series)).collect();
        self.reserved_by_type = event_types.into_iter().map(|event_type| (event_type, 0)).collect();
        for (series, before) in all.iter().zip(usages) {
            self.update(series, |usage| *usage = before);
        }
    }

    /// Changes the usage of a series. A new series is added without checking the limit.
    pub(super) fn update(&mut self, series: &Series, change: impl FnOnce(&mut SeriesUsage)) {
        let mut usage = self.remove(series).unwrap_or_default();
        change(&mut usage);
        usage.is_reserved = self.open_quota(series).map(|used| *used += 1).is_some();
        self.reserved += usize::from(usage.is_reserved);
        self.provisional += usize::from(!usage.is_admitted());
        if usage.open_windows == 0 && !usage.is_reserved {
            self.evictable.insert((usage.is_admitted(), usage.last_seen, series.clone()));
        }
        self.series.insert(series.clone(), usage);
    }

    pub(super) fn remove(&mut self, series: &Series) -> Option<SeriesUsage> {
        let usage = self.series.remove(series)?;
        let quota = self.reserved_by_type.get_mut(&series.event_type);
        if let Some(used) = quota.filter(|_| usage.is_reserved) {
            *used -= 1;
            self.reserved -= 1;
        }
        self.provisional -= usize::from(!usage.is_admitted());
        self.evictable.remove(&(usage.is_admitted(), usage.last_seen, series.clone()));
        Some(usage)
    }

    /// Makes room for a series that arrives with `events` events, or fails if there is none.
    /// Returns the series that was evicted for it, if any.
    pub(super) fn make_room_for(
        &mut self,
        series: &Series,
        events: u64,
        limit: usize,
    ) -> Result<Option<Series>, Invalid> {
        let has_room = self.series.len() - self.reserved < limit;
        if self.series.contains_key(series)
            || self.open_quota(series).is_some()
            || (has_room && self.provisional < limit / 2)
        {
            return Ok(None);
        }
        let seen = self.count_in_bucket(series, events);
        let is_admitted = seen >= EVENTS_TO_ADMIT;
        let victim = match self.evictable.first() {
            _ if is_admitted && has_room => None,
            Some((victim_is_admitted, _, victim)) if is_admitted || !victim_is_admitted => {
                Some(victim.clone())
            }
            _ if is_admitted => {
                return Err(Invalid::new(format!(
                    "metrics.max_event_types: all {limit} event types of this shard have open windows"
                )));
            }
            _ => {
                return Err(Invalid::new(format!(
                    "metrics.max_event_types: of {limit}, no room is left for a type with under {EVENTS_TO_ADMIT} events so far; is an id being sent as eventType or ownerType?"
                )));
            }
        };
        if let Some(victim) = &victim {
            self.remove(victim);
        }
        self.update(series, |usage| usage.admission_events = seen.saturating_sub(events));
        Ok(victim)
    }

    /// Returns the counter of the series' reserved quota, unless it has none or has used it up.
    fn open_quota(&mut self, series: &Series) -> Option<&mut usize> {
        self.reserved_by_type.get_mut(&series.event_type).filter(|used| **used < RESERVED_PER_TYPE)
    }

    /// Adds `events` to the series' bucket and returns the count, capped at [`EVENTS_TO_ADMIT`].
    fn count_in_bucket(&mut self, series: &Series, events: u64) -> u64 {
        self.rejected.resize(BUCKETS, Bucket::default());
        let hash = fnv1a(&series.name());
        let fingerprint = (hash >> 32) as u32;
        let bucket = &mut self.rejected[hash as usize % BUCKETS];
        let earlier = if bucket.fingerprint == fingerprint { bucket.events } else { 0 };
        let total = (u64::from(earlier) + events).min(EVENTS_TO_ADMIT);
        *bucket = Bucket { fingerprint, events: total as u32 };
        total
    }
}
