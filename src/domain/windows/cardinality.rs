//! Limits the number of series of business metrics in one *shard*, which aggregates some of the
//! event types. A series is the events of one event type, or of one `ownerType` within it,
//! which is the sort of entity that an event happened to, such as `Order`.
//!
//! A series without room is *left out*: its events are published at once, and nothing is kept.
//!
//! A producer that sends an id as the event type creates a new series with every event. Such series
//! never recur, so a series is *provisional* until its tenth event and *admitted* from then on.
//! Provisional series may fill only half of the limit. Left-out events count towards admission, so
//! a real event type can get in during a flood of ids. That count is approximate, so the event
//! types that the configuration names have a reserved quota as well.
//!
//! An id can have ten events too, but seldom in different windows. An admitted series with events
//! in two windows is *recurring*, and may exceed the limit by a quarter until the ids have become
//! idle.
//!
//! The series are also counted by the *family* of their event type, which look-alike names such as
//! `order-17` and `order-42` share. A family that takes much of the room keeps no other out.

use std::collections::{BTreeMap, BTreeSet};

use super::series::{Series, WindowId, fnv1a};
use super::shares::Shares;
use crate::domain::limits::name_family;
use crate::events::{EventType, Millis};

const EVENTS_TO_ADMIT: u64 = 10;
/// The size of the hash table that counts the events of left-out series.
const BUCKETS: usize = 1 << 16;
/// The number of series reserved for each configured event type. That type's owner types may be ids
/// too, so any further series count towards the limit.
const RESERVED_PER_TYPE: usize = 100;

#[derive(Default)]
pub struct CardinalityLimiter {
    series: BTreeMap<Series, SeriesUsage>,
    provisional: usize,
    /// The series with no open window in order of eviction: by standing, then by age.
    evictable: BTreeSet<(Standing, Millis, Series)>,
    /// How many series each family has, beyond the reserved quotas.
    families: Shares<String>,
    left_out: Vec<Bucket>,
    /// How much of its reserved quota each configured event type uses.
    reserved_by_type: BTreeMap<EventType, usize>,
    reserved: usize,
}

/// How certain the limiter is that a series is real, and not an id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Provisional,
    Admitted,
    Recurring,
}

/// The events of a series that count towards its standing. They include left-out ones, and those in
/// the windows that were restored at a takeover.
#[derive(Clone, Copy, Default)]
struct Evidence {
    events: u8,
    /// The low bits of the start of the latest window.
    window: u32,
    has_two_windows: bool,
}

impl Evidence {
    fn add(&mut self, events: u64, window_start: Millis) {
        self.has_two_windows |= self.events > 0 && self.window != window_start as u32;
        self.window = window_start as u32;
        self.events = (u64::from(self.events) + events).min(EVENTS_TO_ADMIT) as u8;
    }

    fn standing(self) -> Standing {
        match (u64::from(self.events) >= EVENTS_TO_ADMIT, self.has_two_windows) {
            (false, _) => Standing::Provisional,
            (true, false) => Standing::Admitted,
            (true, true) => Standing::Recurring,
        }
    }
}

/// Counts the events of one left-out series. On a hash collision the later series takes it over.
#[derive(Clone, Copy, Default)]
struct Bucket {
    fingerprint: u32,
    evidence: Evidence,
}

/// The answer to a series that asks for room.
pub(super) enum Room {
    Free,
    /// The room was this series', which has been removed.
    TakenFrom(Series),
    None,
}

/// What the limiter knows of one series.
#[derive(Clone, Copy, Default)]
pub struct SeriesUsage {
    evidence: Evidence,
    /// The events applied since this node took over the shard.
    pub events: u64,
    pub(super) open_windows: usize,
    last_seen: Millis,
    /// Whether the series uses reserved quota, which exempts it from the limit and from eviction.
    is_reserved: bool,
}

impl SeriesUsage {
    pub fn is_admitted(self) -> bool {
        self.is_reserved || self.evidence.standing() > Standing::Provisional
    }

    /// Counts events that have just been applied. It does not change the series' standing.
    pub(super) fn count_events(&mut self, events: u64, now: Millis) {
        self.events += events;
        self.last_seen = now;
    }

    /// Counts the events of a window towards the series' standing.
    pub(super) fn add_evidence(&mut self, events: u64, window_start: Millis) {
        self.evidence.add(events, window_start);
    }
}

impl CardinalityLimiter {
    pub fn get(&self, series: &Series) -> Option<SeriesUsage> {
        self.series.get(series).copied()
    }

    pub fn series(&self) -> impl ExactSizeIterator<Item = &Series> {
        self.series.keys()
    }

    /// Returns the series of one event type.
    pub fn series_of<'a>(&'a self, event_type: &'a EventType) -> impl Iterator<Item = &'a Series> {
        let first = Series { event_type: event_type.clone(), owner_type: None };
        let from_first = self.series.range(first..).map(|(series, _)| series);
        from_first.take_while(move |series| series.event_type == *event_type)
    }

    /// Returns the series that have no open window, and have had no event since `time`.
    pub(super) fn idle_since(&self, time: Millis) -> impl Iterator<Item = &Series> {
        let idle = self.evictable.iter().filter(move |(_, last_seen, _)| *last_seen <= time);
        idle.map(|(.., series)| series)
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
        let before = self.take(series);
        let mut usage = before.unwrap_or_default();
        change(&mut usage);
        usage.is_reserved = self.open_quota(series).map(|used| *used += 1).is_some();
        self.reserved += usize::from(usage.is_reserved);
        self.provisional += usize::from(!usage.is_admitted());
        if usage.open_windows == 0 && !usage.is_reserved {
            self.evictable.insert((usage.evidence.standing(), usage.last_seen, series.clone()));
        }
        match (before.is_some_and(|before| !before.is_reserved), !usage.is_reserved) {
            (false, true) => self.families.add(&name_family(&series.event_type), 1),
            (true, false) => self.families.subtract(&name_family(&series.event_type), 1),
            _ => {}
        }
        self.series.insert(series.clone(), usage);
    }

    pub(super) fn remove(&mut self, series: &Series) -> Option<SeriesUsage> {
        let usage = self.take(series)?;
        if !usage.is_reserved {
            self.families.subtract(&name_family(&series.event_type), 1);
        }
        Some(usage)
    }

    /// Removes a series from all but its family's count, which is costly to find.
    fn take(&mut self, series: &Series) -> Option<SeriesUsage> {
        let usage = self.series.remove(series)?;
        let quota = self.reserved_by_type.get_mut(&series.event_type);
        if let Some(used) = quota.filter(|_| usage.is_reserved) {
            *used -= 1;
            self.reserved -= 1;
        }
        self.provisional -= usize::from(!usage.is_admitted());
        self.evictable.remove(&(usage.evidence.standing(), usage.last_seen, series.clone()));
        Some(usage)
    }

    /// Returns whether the series is known, or can be added without any evidence that it is real.
    pub(super) fn has_room_for(&mut self, series: &Series, limit: usize) -> bool {
        self.series.contains_key(series)
            || self.open_quota(series).is_some()
            || (self.unreserved() < limit && self.provisional < limit / 2)
    }

    /// Makes room for the series of a window that arrives with `events` events.
    pub(super) fn make_room_for(
        &mut self,
        WindowId { series, start, .. }: &WindowId,
        events: u64,
        limit: usize,
    ) -> Room {
        if self.has_room_for(series, limit) {
            return Room::Free;
        }
        let bucket = self.bucket_of(series);
        let earlier = *bucket;
        bucket.add(events, *start);
        let standing = bucket.standing();
        let is_admitted = standing > Standing::Provisional;
        let victim = match self.victim_for(series, standing, limit) {
            _ if is_admitted && self.unreserved() < limit => None,
            Some(victim) => Some(victim.clone()),
            None if self.may_exceed(series, standing, limit) => None,
            None => return Room::None,
        };
        if let Some(victim) = &victim {
            self.remove(victim);
        }
        self.update(series, |usage| usage.evidence = earlier);
        victim.map_or(Room::Free, Room::TakenFrom)
    }

    /// Returns whether the series has no room yet, and events of this window were left out.
    pub(super) fn has_left_out(&self, WindowId { series, start, .. }: &WindowId) -> bool {
        if self.left_out.is_empty() || self.series.contains_key(series) {
            return false;
        }
        let (index, fingerprint) = locate(series);
        let bucket = self.left_out[index];
        bucket.fingerprint == fingerprint && bucket.evidence.window == *start as u32
    }

    /// Removes and returns a series that is idle and not recurring, if there are too many series.
    pub(super) fn evict_excess(&mut self, limit: usize) -> Option<Series> {
        let (standing, _, series) = self.evictable.first().filter(|_| self.unreserved() > limit)?;
        let is_protected = self.is_crowded_out(&name_family(&series.event_type), limit);
        let series = (*standing < Standing::Recurring && !is_protected).then(|| series.clone())?;
        self.remove(&series).map(|_| series)
    }

    /// Returns the idle series that a new one may replace.
    fn victim_for(&self, series: &Series, standing: Standing, limit: usize) -> Option<&Series> {
        let (theirs, _, victim) = self.evictable.first()?;
        let family = name_family(&series.event_type);
        let is_protected =
            self.is_large(&family, limit) && name_family(&victim.event_type) != family;
        (*theirs <= standing && !is_protected).then_some(victim)
    }

    /// Returns whether a new series gets in although it can replace none. It does if it recurs, or
    /// if another family has taken the room.
    fn may_exceed(&self, series: &Series, standing: Standing, limit: usize) -> bool {
        let family = name_family(&series.event_type);
        let allowed = match standing {
            _ if self.is_large(&family, limit) => return false,
            Standing::Recurring => limit + limit / 4,
            _ if self.is_crowded_out(&family, limit) => limit + limit / 8,
            _ => return false,
        };
        self.unreserved() < allowed
    }

    /// Returns whether another family is [large](Self::is_large), and this one is not.
    fn is_crowded_out(&self, family: &str, limit: usize) -> bool {
        !self.is_large(family, limit)
            && self.families.largest().is_some_and(|largest| self.is_large(largest, limit))
    }

    /// Returns whether a family has several series, and they take over a quarter of the limit.
    fn is_large(&self, family: &str, limit: usize) -> bool {
        self.families.held_by(family) > (limit as u64 / 4).max(1)
    }

    fn unreserved(&self) -> usize {
        self.series.len() - self.reserved
    }

    /// Returns the counter of the series' reserved quota, unless it has none or has used it up.
    fn open_quota(&mut self, series: &Series) -> Option<&mut usize> {
        self.reserved_by_type.get_mut(&series.event_type).filter(|used| **used < RESERVED_PER_TYPE)
    }

    /// Returns what the table of left-out series holds about this one.
    fn bucket_of(&mut self, series: &Series) -> &mut Evidence {
        self.left_out.resize(BUCKETS, Bucket::default());
        let (index, fingerprint) = locate(series);
        let bucket = &mut self.left_out[index];
        if bucket.fingerprint != fingerprint {
            *bucket = Bucket { fingerprint, evidence: Evidence::default() };
        }
        &mut bucket.evidence
    }
}

/// Returns the index of a series' bucket, and its fingerprint.
fn locate(series: &Series) -> (usize, u32) {
    let hash = fnv1a(&series.name());
    (hash as usize % BUCKETS, (hash >> 32) as u32)
}
