//! Evicts services when Weir has no room for more, as when a sender floods it with new names. A
//! service is *steady* once its heartbeats keep coming. Only one that is dead, or not known to be
//! steady, may be evicted. One that has an override or is in the config file stays. So does one that
//! is down, since an operator needs to see it, unless very many are.
//!
//! A *crowd* is a family of names that look alike, such as `job-1` and `job-2`, and that hold much of
//! the room. It may be a flood, so outside itself it evicts only names that nobody will miss.
//!
//! One pass over the services lists the candidates, at most once a second. A candidate that has
//! been heard from since then, or has got an override, is skipped when its turn comes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::first_heartbeats::FirstHeartbeats;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::families::FamilyId;
use crate::domain::fleet::services::Services;
use crate::domain::fleet::standing::Expendable;
use crate::events::{Millis, ServiceName};

const LIST_INTERVAL: Millis = 1_000;
/// Services that have been steady are listed only to bring the list to this length, so a flood of
/// new names takes few of them and then evicts its own.
const MIN_CANDIDATES: usize = 100;
/// The most services that are spared because they are down.
const MAX_SPARED: usize = 1_000;
/// Together they take at most the fleet's budget of memory divided by this.
const SPARED_DIVISOR: u64 = 8;
/// After this node has taken over, a live service has this long to show that it is steady.
const CONFIRM_WITHIN: Millis = 30_000;
/// The most evictions for one message, which bounds the work that it can cause.
pub const MAX_EVICTIONS: usize = 8;

#[derive(Default)]
pub struct Eviction {
    /// The names to evict, the last one first.
    candidates: Vec<Candidate>,
    /// The same for each crowd.
    crowds: BTreeMap<FamilyId, Vec<Candidate>>,
    listed_at: Option<Millis>,
    started_at: Millis,
    /// When evicted or waiting names were first heard, so that their next heartbeat is not a first.
    pub first_heartbeats: FirstHeartbeats,
    /// A name that was evicted since the limit was last reported, as the next report's example.
    pub evicted: Option<ServiceName>,
}

#[derive(Clone)]
struct Candidate {
    name: ServiceName,
    /// Why it may be evicted. The least missed sort first: `HeardOnce`, `Gone` (no instance left),
    /// `Down`, and `Unconfirmed` (live before the takeover, and not heard since).
    why: Expendable,
    is_live: bool,
    has_registered: bool,
    last_heard: Millis,
}

impl Candidate {
    /// Returns false for a name that loses nothing by an eviction, since its next heartbeat would
    /// bring back all that is known of it.
    fn has_more_than_a_heartbeat(&self) -> bool {
        self.has_registered || self.why != Expendable::HeardOnce
    }
}

impl Eviction {
    /// Returns the state of a node that took over at `now`.
    pub fn starting(now: Millis) -> Self {
        Self { started_at: now, ..Self::default() }
    }

    /// Evicts one service in favour of `claimant`, and returns whether there was one. `heard_at` is
    /// the time of the claimant's message, or `None` if the claimant is steady. One that is not
    /// steady evicts no name that was heard later than itself.
    pub fn evict_for(
        &mut self,
        claimant: &ServiceName,
        heard_at: Option<Millis>,
        services: &mut Services,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> bool {
        if self.listed_at.is_none_or(|at| now - at >= LIST_INTERVAL) {
            self.list(services, now);
        }
        let Some(name) = self.choose(claimant, heard_at, services) else { return false };
        if let Some(at) = services.row(&name).and_then(|row| row.activity.first_heartbeat) {
            self.first_heartbeats.remember(&name, at);
        }
        services.remove(&name, effects);
        self.evicted = Some(name);
        true
    }

    fn choose(
        &mut self,
        claimant: &ServiceName,
        heard_at: Option<Millis>,
        services: &Services,
    ) -> Option<ServiceName> {
        let is_outdated = |one: &mut Candidate| {
            one.name == *claimant
                || services.row(&one.name).is_none_or(|row| {
                    row.activity.last_heard != one.last_heard || services.expendable(row).is_none()
                })
        };
        let take_first = |list: &mut Vec<Candidate>, may_go: fn(&Candidate) -> bool| {
            while list.pop_if(is_outdated).is_some() {}
            let first =
                list.pop_if(|one| may_go(one) && heard_at.is_none_or(|at| at >= one.last_heard));
            first.map(|one| one.name)
        };
        let families = services.families();
        let Some(own) = families.find(claimant).filter(|own| services.is_crowd(*own)) else {
            return take_first(&mut self.candidates, |_| true);
        };
        // A crowd evicts a dead name that was heard once, or else a name of a larger crowd that was
        // heard once or is gone, or else one of its own.
        take_first(&mut self.candidates, |one| one.why == Expendable::HeardOnce && !one.is_live)
            .or_else(|| {
                (self.crowds.iter_mut())
                    .filter(|(other, _)| families[**other].names > families[own].names)
                    .find_map(|(_, list)| take_first(list, |one| one.why <= Expendable::Gone))
            })
            .or_else(|| take_first(self.crowds.get_mut(&own)?, |_| true))
    }

    fn list(&mut self, services: &Services, now: Millis) {
        let is_young = now - self.started_at < CONFIRM_WITHIN;
        let (mut candidates, mut crowds) = (Vec::new(), BTreeMap::<_, Vec<Candidate>>::new());
        let spared = spared_services(services);
        for row in services.rows().filter(|row| !spared.contains(row.service.name())) {
            let why = services.expendable(row);
            let Some(why) = why.filter(|why| *why != Expendable::Unconfirmed || !is_young) else {
                continue;
            };
            let candidate = Candidate {
                name: row.service.name().clone(),
                why,
                is_live: row.service.membership().counts().live > 0,
                has_registered: row.activity.has_registered,
                last_heard: row.activity.last_heard,
            };
            if services.is_crowd(row.family) {
                crowds.entry(row.family).or_default().push(candidate.clone());
            }
            candidates.push(candidate);
        }
        for list in crowds.values_mut() {
            list.sort_by_key(|one| {
                (one.why, one.is_live, one.has_more_than_a_heartbeat(), one.last_heard)
            });
            list.reverse();
        }
        candidates.sort_by_key(|candidate| (candidate.why, candidate.last_heard));
        let heard_once = candidates.partition_point(|one| one.why == Expendable::HeardOnce);
        candidates.truncate(heard_once.max(MIN_CANDIDATES));
        // A live candidate may be a real service before its second heartbeat, so the dead go first.
        candidates.sort_by_key(|one| (one.is_live, one.has_more_than_a_heartbeat()));
        candidates.reverse();
        (self.candidates, self.crowds, self.listed_at) = (candidates, crowds, Some(now));
    }
}

/// Returns the services that are down and must stay. A flood's names may be down too, so the
/// smallest families are preferred, and among equals the service that was heard last.
fn spared_services(services: &Services) -> BTreeSet<&ServiceName> {
    let down = services.rows().filter(|row| services.expendable(row) == Some(Expendable::Down));
    let mut down = Vec::from_iter(down);
    let families = services.families();
    down.sort_by_key(|row| (families[row.family].names, Reverse(row.activity.last_heard)));
    let (mut spared, mut room) = (BTreeSet::new(), services.memory().capacity / SPARED_DIVISOR);
    for row in down {
        if spared.len() < MAX_SPARED && row.bytes <= room {
            room -= row.bytes;
            spared.insert(row.service.name());
        }
    }
    spared
}
