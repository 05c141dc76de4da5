//! Lets new service names into the *fleet*, the services that Weir tracks, at a bounded rate.
//!
//! Each new name costs health events, stored records and updates for the API, in the transaction
//! that a pause of another service waits for. Names beyond the rate therefore wait, which costs far
//! less. A name *returns* if it sends a second heartbeat while it is not in the fleet. Such a name
//! is probably a real service, so it has a rate of its own and outranks every name that was heard
//! once.
//!
//! A real service's first heartbeat looks like any of a flood, so it is never rejected. If it cannot
//! wait, only its time is remembered: the next heartbeat says all that it said, and makes the name
//! return. A registration is not repeated so soon, so it has a small rate of its own, and takes
//! a heartbeat's place among the waiting.
//!
//! A *family* is the names that look alike, such as `job-1` and `job-2`, and a *crowd* is a family
//! that holds much of the fleet. A crowd's heartbeats do not wait for room.

use std::collections::BTreeMap;

use super::eviction::{Eviction, MAX_EVICTIONS};
use super::waiting::WaitingNames;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::families::MAX_SERVICES;
use crate::domain::fleet::footprint::{SERVICE_BYTES, message_bytes};
use crate::domain::fleet::message::{Message, reject};
use crate::domain::fleet::services::Services;
use crate::domain::fleet::standing::STEADY_AFTER;
use crate::domain::limits::{Limit, LimitReport, Tenant, name_family};
use crate::domain::machine::Entry;
use crate::events::{Invalid, Millis, ServiceName};

/// This many names are let in at once, and then one in each `NAME_INTERVAL`.
const BURST: Millis = 1_000;
const NAME_INTERVAL: Millis = 2;
/// A registration that skips the wait counts as this many names, which makes 20 a second.
const REGISTRATION_COST: Millis = 25;
/// While the fleet's inputs are applied later than this, the waiting names stay out.
const MAX_DELAY: Millis = 1_000;
/// A name that has waited for this long without another message is dropped.
const MAX_WAIT: Millis = 60_000;
/// The most waiting names that one batch drops unless memory is short, since each may cost a
/// tombstone on the state topic.
const MAX_DROPS: usize = 500;
/// The most waiting families without room that are passed over for one that has some.
const MAX_SKIPPED: usize = 16;
/// The waiting messages take at most the fleet's budget of memory divided by this.
const WAITING_DIVISOR: u64 = 16;
const LET_IN: &str = "to let a service in at once, list it as a [[service]] in the config file, or send it an override";

#[derive(Default)]
pub struct NameAdmission {
    new_names: RateLimit,
    returning_names: RateLimit,
    registrations: RateLimit,
    /// The names take turns by family. The family with the fewest waiting names goes first.
    waiting: WaitingNames,
    pub(super) eviction: Eviction,
    /// How many waiting names were dropped since the last `flush`.
    drops: usize,
    /// A name that has found no room since the last `flush`.
    refused: Option<ServiceName>,
}

/// A token bucket, kept as the time at which it is full again.
#[derive(Default)]
struct RateLimit {
    full_at: Millis,
}

impl RateLimit {
    fn has_token(&self, now: Millis) -> bool {
        self.full_at - now < BURST * NAME_INTERVAL
    }

    fn take_tokens(&mut self, count: Millis, now: Millis) {
        self.full_at = self.full_at.max(now) + count * NAME_INTERVAL;
    }

    /// Gives out no token before `time`.
    fn close_until(&mut self, time: Millis) {
        self.full_at = self.full_at.max(time + BURST * NAME_INTERVAL);
    }
}

/// What is needed of a message to decide on its name.
struct Applicant {
    name: ServiceName,
    at: Millis,
    bytes: u64,
    is_heartbeat: bool,
    first_heartbeat: Option<Millis>,
    /// Whether this is a heartbeat that comes at least `STEADY_AFTER` after the name's first.
    returns: bool,
}

enum Admission {
    Admitted,
    TooSoon,
    NoRoom,
}

impl NameAdmission {
    /// Returns the state for a node that took over at `now`, with the messages that were waiting.
    pub fn restore(stored: BTreeMap<u64, Entry<Message>>, now: Millis) -> Self {
        let mut eviction = Eviction::starting(now);
        for Entry { at, event, .. } in stored.values().filter(|entry| entry.event.is_heartbeat()) {
            eviction.first_heartbeats.remember(event.service(), *at);
        }
        Self { eviction, waiting: WaitingNames::restore(stored, now), ..Self::default() }
    }

    /// Takes a message of a service that the fleet does not have. Returns the service's messages if
    /// it has been let in, and otherwise none.
    pub fn offer(
        &mut self,
        entry: Entry<Message>,
        services: &mut Services,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Vec<Entry<Message>> {
        let (applicant, has_turn) = (self.applicant(&entry), self.waiting.count() == 0);
        let name = &applicant.name;
        let has_no_room = match self.try_admit(&applicant, has_turn, services, now, effects) {
            Admission::Admitted => {
                let mut entries = self.waiting.take(name, effects);
                entries.push(entry);
                return entries;
            }
            Admission::TooSoon => false,
            Admission::NoRoom => true,
        };
        if !applicant.is_heartbeat {
            self.hold_registration(entry, now, effects);
            return Vec::new();
        }
        self.eviction.first_heartbeats.remember(name, applicant.at);
        if has_no_room && applicant.returns {
            // The name will ask again, and to store each of its heartbeats has no end.
            effects.extend(reject(&entry, too_many_services()));
        } else if (has_no_room && services.is_in_crowd(name)) || !self.waiting.has_place_for(name) {
            self.refused = Some(applicant.name);
        } else {
            self.waiting.push(entry, now);
        }
        Vec::new()
    }

    /// Lets a registration wait, if need be in the place of a name that has sent only heartbeats.
    fn hold_registration(&mut self, entry: Entry<Message>, now: Millis, effects: &mut Vec<Effect>) {
        if !self.waiting.has_place_for(entry.event.service()) {
            let last = self.waiting.last_in_turn();
            let Some(last) = last.filter(|it| !self.waiting.has_registration(it)).cloned() else {
                self.refused = Some(entry.event.service().clone());
                return effects.extend(reject(&entry, too_many_services()));
            };
            self.drop_name(&last, effects);
        }
        self.waiting.push(entry, now);
    }

    /// Notes that an input was applied `delay` after the broker took it. A node that is too slow for
    /// the full rate of new names would fall ever further behind, and lose sight of all services.
    pub fn note_delay(&mut self, delay: Millis, now: Millis) {
        if delay > MAX_DELAY && self.waiting.count() > 0 {
            self.new_names.close_until(now + MAX_DELAY);
        }
    }

    /// Lets a waiting name in at once because an override names it, and returns its messages.
    pub fn expedite(
        &mut self,
        name: &ServiceName,
        services: &mut Services,
        effects: &mut Vec<Effect>,
    ) -> Vec<Entry<Message>> {
        let is_in = self.waiting.contains(name) && services.admit(name).is_ok();
        if is_in { self.waiting.take(name, effects) } else { Vec::new() }
    }

    /// Lets the next waiting name in if one may come now, and returns its messages.
    pub fn admit_next(
        &mut self,
        services: &mut Services,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Option<Vec<Entry<Message>>> {
        let mut skipped = 0;
        while skipped < MAX_SKIPPED {
            let applicant = self.applicant(self.waiting.next_in_turn(skipped)?);
            let name = &applicant.name;
            match self.try_admit(&applicant, true, services, now, effects) {
                Admission::Admitted => return Some(self.waiting.take(name, effects)),
                Admission::TooSoon => break,
                Admission::NoRoom
                    if self.drops < MAX_DROPS
                        && services.is_in_crowd(name)
                        && !self.waiting.has_registration(name) =>
                {
                    self.drop_name(name, effects)
                }
                Admission::NoRoom => skipped += 1,
            }
        }
        None
    }

    fn applicant(&self, Entry { at, event, .. }: &Entry<Message>) -> Applicant {
        let (name, bytes) = (event.service().clone(), SERVICE_BYTES + message_bytes(event));
        let first_heartbeat = self.eviction.first_heartbeats.get(&name, *at);
        let is_heartbeat = event.is_heartbeat();
        let returns =
            is_heartbeat && first_heartbeat.is_some_and(|first| at - first >= STEADY_AFTER);
        Applicant { name, at: *at, bytes, is_heartbeat, first_heartbeat, returns }
    }

    /// `has_turn` says that no waiting name comes before this one.
    fn try_admit(
        &mut self,
        Applicant { name, at, bytes, is_heartbeat, first_heartbeat, returns }: &Applicant,
        has_turn: bool,
        services: &mut Services,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Admission {
        if services.get(name).is_some() {
            return Admission::Admitted;
        }
        // The rate alone is no reason to drop a message that cannot wait.
        let cannot_wait =
            has_turn && self.is_overfull(services) && services.has_room_for_name(name, *bytes);
        // A service that the config file names is exempt from the rate, and needs no room.
        if !cannot_wait && !services.is_configured(name) {
            let (rate, cost) = if *returns && self.returning_names.has_token(now) {
                (&mut self.returning_names, 1)
            } else if has_turn && self.new_names.has_token(now) {
                (&mut self.new_names, 1)
            } else if !is_heartbeat && self.registrations.has_token(now) {
                (&mut self.registrations, REGISTRATION_COST)
            } else {
                return Admission::TooSoon;
            };
            // With `heard_at`, the name may evict no service that was heard later than itself.
            let (heard_at, mut evictions) = ((!returns).then_some(*at), 0..MAX_EVICTIONS);
            while !services.has_room_for_name(name, *bytes) {
                if evictions.next().is_none()
                    || !self.eviction.evict_for(name, heard_at, services, now, effects)
                {
                    self.refused = Some(name.clone());
                    return Admission::NoRoom;
                }
            }
            rate.take_tokens(cost, now);
        }
        services.insert(name, *first_heartbeat);
        Admission::Admitted
    }

    fn is_overfull(&self, services: &Services) -> bool {
        self.waiting.bytes() > services.memory().capacity / WAITING_DIVISOR
    }

    /// Ends a name's wait. Its registrations are rejected, and its first heartbeat stays remembered.
    fn drop_name(&mut self, name: &str, effects: &mut Vec<Effect>) {
        self.drops += 1;
        for entry in self.waiting.take(name, effects) {
            if !entry.event.is_heartbeat() {
                effects.extend(reject(&entry, too_many_services()));
            }
            self.refused = Some(entry.event.service().clone());
        }
    }

    /// Ends a batch of inputs. It drops the names that can wait no longer, stores the messages of
    /// the others, and returns a report if there are too many service names.
    pub fn flush(
        &mut self,
        services: &Services,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Option<LimitReport> {
        while self.is_overfull(services)
            && let Some(name) = self.waiting.last_in_turn().cloned()
        {
            self.drop_name(&name, effects);
        }
        while self.drops < MAX_DROPS
            && let Some(name) = self.waiting.silent_since(now - MAX_WAIT).cloned()
        {
            self.drop_name(&name, effects);
        }
        self.drops = 0;
        self.waiting.flush(effects);

        let waiting = self.waiting.count();
        let last = || self.waiting.last_in_turn().filter(|_| waiting > BURST as usize).cloned();
        let example = self.refused.take().or(self.eviction.evicted.take()).or_else(last)?;
        let family = name_family(&example);
        let is_crowd = services.is_in_crowd(&example);
        Some(LimitReport {
            limit: Limit::Services,
            tenant: if is_crowd { Tenant::Family(family.clone()) } else { Tenant::Everyone },
            problem: format!(
                "there are too many service names, such as {example:?} of the family {family:?}: the \
                 fleet has {} and {waiting} wait their turn; a new name may get in only with its \
                 second heartbeat, and in a full fleet only in place of one that is dead or was \
                 heard only once",
                services.heard_count()
            ),
            cure: format!(
                "give each service one fixed name, and put ids into `instance`; {LET_IN}"
            ),
        })
    }
}

fn too_many_services() -> Invalid {
    Invalid::new(format!(
        "too many new services: the limit is {MAX_SERVICES} services within memory.limit, and {} \
         new ones a second; {LET_IN}",
        1_000 / NAME_INTERVAL,
    ))
}
