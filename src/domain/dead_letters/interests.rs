//! Chooses the *interests* of a *shard*, which retries the dead letters of some services: the
//! services and targets whose state it asks for. A letter is not retried while that state is
//! unknown.
//!
//! The shard asks in its *readings*, which it sends about once a second to the part of Weir that
//! tracks all services. A *target* is the system that a letter's failed call went to.
//!
//! Letters are of one *kind* if they agree in service, target, last failure and a few more
//! properties. The store counts the letters of each kind. A *backlog* is the waiting letters that
//! share a service, a target and a queue, and so are held back or retried together.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::hold::Hold;
use super::store::LetterStore;
use crate::domain::delivery::Interests;
use crate::events::{Millis, ServiceName};

/// The most *strangers* that one reading asks about: services that Weir knows only from their
/// letters, under names that anybody can make up. Half of the room is for those with the newest
/// letters, and the others take turns.
const MAX_STRANGERS: usize = 5_000;
/// The most pairs of a service and a target that a reading asks about without a waiting letter.
const MAX_IDLE_PAIRS: usize = 1_000;
/// A service has at most this many targets once those without a waiting letter are added.
const MAX_IDLE_TARGETS: usize = 20;

/// The interests of the last reading.
#[derive(Default)]
pub struct InterestList {
    sent: Interests,
    /// The number of services and targets in `sent`.
    size: usize,
    /// The position among the strangers of the one whose turn is next.
    next_turn: usize,
}

impl InterestList {
    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns whether a letter waits for a service or a target that the last reading left out.
    pub fn is_incomplete(&self, store: &LetterStore) -> bool {
        store.schedule().backlogs().iter().any(|(id, backlog)| {
            backlog.hold == Some(Hold::Unknown)
                && self.sent.get(&id.service).is_none_or(|targets| {
                    id.target.as_ref().is_some_and(|target| !targets.contains(target))
                })
        })
    }

    /// Returns the services and targets of the waiting letters, and some of those of the other
    /// letters. The others are included so that their next letter need not wait for an answer.
    pub fn update(&mut self, store: &LetterStore, is_known: impl Fn(&str) -> bool) -> Interests {
        let mut interests: Interests = (self.waiting_services(store, &is_known).into_iter())
            .map(|service| (service.clone(), Default::default()))
            .collect();
        for id in store.schedule().backlogs().keys() {
            if let Some(targets) = interests.get_mut(&id.service) {
                targets.extend(id.target.clone());
            }
        }
        let (known, strangers): (Vec<_>, Vec<_>) = (store.kinds())
            .filter(|(_, entry)| entry.waiting == 0)
            .map(|(kind, _)| kind)
            .partition(|kind| is_known(&kind.service));
        let mut added = 0;
        for kind in known.into_iter().chain(strangers) {
            let is_new_service = !interests.contains_key(&kind.service);
            let targets = interests.entry(kind.service.clone()).or_default();
            let target = kind.target.clone().filter(|_| targets.len() < MAX_IDLE_TARGETS);
            added += usize::from(target.is_some_and(|it| targets.insert(it)) || is_new_service);
            if added == MAX_IDLE_PAIRS {
                break;
            }
        }
        self.size = interests.values().map(|targets| 1 + targets.len()).sum();
        self.sent = interests.clone();
        interests
    }

    /// Returns the services with waiting letters that this reading asks about.
    fn waiting_services<'a>(
        &mut self,
        store: &'a LetterStore,
        is_known: impl Fn(&str) -> bool,
    ) -> Vec<&'a ServiceName> {
        let mut newest_letter = BTreeMap::<&ServiceName, Option<Millis>>::new();
        for (id, backlog) in store.schedule().backlogs() {
            let newest = newest_letter.entry(&id.service).or_default();
            *newest = (*newest).max(backlog.by_age().last().map(|(at, _)| *at));
        }
        // A service whose dead-letter topic the configuration adopts is no stranger.
        let sources = &store.settings().source;
        let (mut asked, mut strangers): (Vec<_>, Vec<_>) =
            newest_letter.into_iter().partition(|(service, _)| {
                is_known(service) || sources.iter().any(|it| it.service.as_ref() == Some(*service))
            });
        if strangers.len() > MAX_STRANGERS {
            let (first, half) = (self.next_turn % strangers.len(), MAX_STRANGERS / 2);
            asked.extend(strangers.iter().cycle().skip(first).take(half).copied());
            self.next_turn = first + half;
            strangers.select_nth_unstable_by_key(half, |(_, at)| Reverse(*at));
            strangers.truncate(half);
        }
        asked.into_iter().chain(strangers).map(|(service, _)| service).collect()
    }
}
