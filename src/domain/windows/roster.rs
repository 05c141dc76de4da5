//! Which series a shard has room for.
//!
//! An id sent by mistake as the event type makes a new series of every event. Such series never
//! recur, so a series is *proven* by its tenth event, and the unproven get only half the room.
//! Refused events count towards the proof, so that a real type gets in while the flood goes on. That can
//! fail, so the types that the configuration names have places of their own.

use std::collections::{BTreeMap, BTreeSet};

use super::{Series, fnv1a};
use crate::events::{EventType, Invalid, Millis};

const PROOF: u64 = 10;
/// Refused series are counted in this many places, by hash. A later one takes the place over.
const DOORS: usize = 1 << 16;
/// Places of each named type. Its owner types may be ids too, so further ones compete like any series.
const RESERVED: usize = 100;

#[derive(Default)]
pub struct Roster {
    members: BTreeMap<Series, Member>,
    unproven: usize,
    /// Those with no open window, which may be turned out: the unproven and the oldest first.
    idle: BTreeSet<(bool, Millis, Series)>,
    refused: Vec<(u32, u32)>,
    /// How many of its own places each named type has taken, and their sum.
    named: BTreeMap<EventType, usize>,
    reserved: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Member {
    /// Events towards its proof.
    weight: u64,
    /// Events since this owner took over.
    pub events: u64,
    pub open_windows: usize,
    last_seen: Millis,
    /// Whether it has a place outside the limit, from which nothing turns it out.
    is_reserved: bool,
}

impl Member {
    pub fn is_proven(self) -> bool {
        self.is_reserved || self.weight >= PROOF
    }

    /// Books `events` that are in its windows, which are new if they were `seen` just now.
    pub fn gain(&mut self, events: u64, seen: Option<Millis>) {
        self.weight += events;
        if let Some(now) = seen {
            (self.events, self.last_seen) = (self.events + events, now);
        }
    }
}

impl Roster {
    pub fn get(&self, series: &Series) -> Option<Member> {
        self.members.get(series).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = &Series> {
        self.members.keys()
    }

    pub fn unproven(&self) -> usize {
        self.unproven
    }

    pub fn reserve_for(&mut self, named: BTreeSet<EventType>) {
        let all: Vec<_> = self.members.keys().cloned().collect();
        let members: Vec<_> = all.iter().filter_map(|series| self.remove(series)).collect();
        self.named = named.into_iter().map(|event_type| (event_type, 0)).collect();
        for (series, known) in all.iter().zip(members) {
            self.update(series, |member| *member = known);
        }
    }

    fn free_place(&mut self, series: &Series) -> Option<&mut usize> {
        self.named.get_mut(&series.event_type).filter(|taken| **taken < RESERVED)
    }

    /// Changes a member, which joins if it is new.
    pub fn update(&mut self, series: &Series, change: impl FnOnce(&mut Member)) {
        let mut member = self.remove(series).unwrap_or_default();
        change(&mut member);
        member.is_reserved = self.free_place(series).map(|taken| *taken += 1).is_some();
        self.reserved += usize::from(member.is_reserved);
        self.unproven += usize::from(!member.is_proven());
        if member.open_windows == 0 && !member.is_reserved {
            self.idle.insert((member.is_proven(), member.last_seen, series.clone()));
        }
        self.members.insert(series.clone(), member);
    }

    pub fn remove(&mut self, series: &Series) -> Option<Member> {
        let member = self.members.remove(series)?;
        if let Some(taken) = self.named.get_mut(&series.event_type).filter(|_| member.is_reserved) {
            *taken -= 1;
            self.reserved -= 1;
        }
        self.unproven -= usize::from(!member.is_proven());
        self.idle.remove(&(member.is_proven(), member.last_seen, series.clone()));
        Some(member)
    }

    /// Lets in a series that comes with so many events. Gives the one that it turned out, if any.
    pub fn admit(
        &mut self,
        series: &Series,
        events: u64,
        limit: usize,
    ) -> Result<Option<Series>, Invalid> {
        let has_room = self.members.len() - self.reserved < limit;
        if self.members.contains_key(series)
            || self.free_place(series).is_some()
            || (has_room && self.unproven < limit / 2)
        {
            return Ok(None);
        }
        let knocked = self.knock(series, events);
        let is_proven = knocked >= PROOF;
        let victim = match self.idle.first() {
            _ if is_proven && has_room => None,
            Some((victim_is_proven, _, victim)) if is_proven || !victim_is_proven => {
                Some(victim.clone())
            }
            _ if is_proven => {
                return Err(Invalid::new(format!(
                    "metrics.max_event_types: all {limit} event types of this shard have open windows"
                )));
            }
            _ => {
                return Err(Invalid::new(format!(
                    "metrics.max_event_types: of {limit}, no room is left for a type with under {PROOF} events so far; is an id being sent as eventType or ownerType?"
                )));
            }
        };
        if let Some(victim) = &victim {
            self.remove(victim);
        }
        self.update(series, |member| member.weight = knocked.saturating_sub(events));
        Ok(victim)
    }

    /// How many events the series has come with, these included, as far as is remembered.
    fn knock(&mut self, series: &Series, events: u64) -> u64 {
        self.refused.resize(DOORS, (0, 0));
        let hash = fnv1a(&series.name());
        let (tag, door) = ((hash >> 32) as u32, &mut self.refused[hash as usize % DOORS]);
        let earlier = if door.0 == tag { door.1 } else { 0 };
        *door = (tag, (u64::from(earlier) + events).min(PROOF) as u32);
        door.1.into()
    }
}
