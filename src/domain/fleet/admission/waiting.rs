//! Holds the heartbeats and registrations of new services, which wait here when more new names come
//! than Weir lets in at once. They are stored, so that they outlast a takeover by another node.
//!
//! A *family* is the names that look alike, such as `job-1` and `job-2`. The family with the fewest
//! waiting names goes first, and the one with the most loses names when room runs out. Among
//! equals, the name that was heard last goes first. So a service does not wait behind a flood.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::families::{Family, MAX_SERVICES};
use crate::domain::fleet::footprint::message_bytes;
use crate::domain::fleet::message::Message;
use crate::domain::fleet::state_key::StateKey;
use crate::domain::limits::name_family;
use crate::domain::machine::Entry;
use crate::events::{Millis, ServiceName};

/// The memory of a held message beside its content, with its share of the maps.
const ENTRY_BYTES: u64 = 800;

/// Each message gets the next *number*, and a name goes by the number of its last message.
#[derive(Default)]
pub struct WaitingNames {
    queue: BTreeMap<u64, Waiting>,
    numbers: BTreeMap<ServiceName, u64>,
    families: BTreeMap<String, BTreeSet<u64>>,
    /// The count of names and the highest number of each family, in the order of their turns.
    turns: BTreeSet<(usize, Reverse<u64>)>,
    next_number: u64,
    /// The messages from this number on have not been stored yet.
    first_unstored: u64,
    bytes: u64,
}

struct Waiting {
    /// The messages of one name with their numbers, the oldest first. There is at least one.
    entries: Vec<(u64, Entry<Message>)>,
    bytes: u64,
    /// When the last message came, by this node's clock.
    held_at: Millis,
}

impl WaitingNames {
    pub fn restore(stored: BTreeMap<u64, Entry<Message>>, now: Millis) -> Self {
        let mut waiting = Self::default();
        for (number, entry) in stored {
            waiting.next_number = number;
            waiting.push(entry, now);
        }
        Self { first_unstored: waiting.next_number, ..waiting }
    }

    pub fn count(&self) -> usize {
        self.queue.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn contains(&self, name: &str) -> bool {
        self.numbers.contains_key(name)
    }

    pub fn has_registration(&self, name: &str) -> bool {
        let waiting = self.numbers.get(name).and_then(|number| self.queue.get(number));
        waiting.is_some_and(|it| it.entries.iter().any(|(_, entry)| !entry.event.is_heartbeat()))
    }

    /// Returns false for a further name once as many wait as the fleet could hold.
    pub fn has_place_for(&self, name: &str) -> bool {
        self.count() < MAX_SERVICES || self.contains(name) || {
            let names = self.families.get(&name_family(name)).map_or(0, BTreeSet::len);
            Family { names, ..Family::default() }.has_place(self.count())
        }
    }

    pub fn push(&mut self, entry: Entry<Message>, now: Millis) {
        let (name, number) = (entry.event.service().clone(), self.next_number);
        let bytes = ENTRY_BYTES + message_bytes(&entry.event);
        self.bytes += bytes;
        self.next_number += 1;
        let earlier = self.numbers.insert(name.clone(), number);
        self.renumber(&name, earlier, Some(number));
        let waiting = match earlier.and_then(|number| self.queue.remove(&number)) {
            Some(mut earlier) => {
                earlier.entries.push((number, entry));
                Waiting { bytes: earlier.bytes + bytes, held_at: now, ..earlier }
            }
            None => Waiting { entries: vec![(number, entry)], bytes, held_at: now },
        };
        self.queue.insert(number, waiting);
    }

    /// Replaces a name's number in its family, and moves the family to its new turn.
    fn renumber(&mut self, name: &str, old: Option<u64>, new: Option<u64>) {
        let turn = |all: &BTreeSet<u64>| Some((all.len(), Reverse(*all.last()?)));
        let family = name_family(name);
        let mut numbers = self.families.remove(&family).unwrap_or_default();
        if let Some(before) = turn(&numbers) {
            self.turns.remove(&before);
        }
        if let Some(old) = old {
            numbers.remove(&old);
        }
        numbers.extend(new);
        if let Some(after) = turn(&numbers) {
            self.turns.insert(after);
            self.families.insert(family, numbers);
        }
    }

    fn last_message(&self, number: u64) -> Option<&Entry<Message>> {
        self.queue.get(&number)?.entries.last().map(|(_, entry)| entry)
    }

    /// Returns the last message of the name whose turn it is, if `skipped` families are passed over.
    pub fn next_in_turn(&self, skipped: usize) -> Option<&Entry<Message>> {
        let (_, Reverse(number)) = self.turns.iter().nth(skipped)?;
        self.last_message(*number)
    }

    /// Returns the name that has been silent for longest in the family with the most names.
    pub fn last_in_turn(&self) -> Option<&ServiceName> {
        let (_, Reverse(newest)) = self.turns.last()?;
        let family = name_family(self.last_message(*newest)?.event.service());
        Some(self.last_message(*self.families.get(&family)?.first()?)?.event.service())
    }

    /// Returns a name that has been silent since `cutoff`, if there is one.
    pub fn silent_since(&self, cutoff: Millis) -> Option<&ServiceName> {
        let (number, _) = self.queue.first_key_value().filter(|(_, it)| it.held_at <= cutoff)?;
        Some(self.last_message(*number)?.event.service())
    }

    /// Removes a name, also from the stored state, and returns its messages.
    pub fn take(&mut self, name: &str, effects: &mut Vec<Effect>) -> Vec<Entry<Message>> {
        let number = self.numbers.remove(name);
        let waiting = number.and_then(|number| self.queue.remove(&number));
        let Some(Waiting { entries, bytes, .. }) = waiting else { return Vec::new() };
        self.renumber(name, number, None);
        self.bytes -= bytes;
        let stored = entries.iter().filter(|(number, _)| *number < self.first_unstored);
        effects.extend(stored.map(|(number, _)| StateKey::WaitingMessage(*number).delete()));
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    /// Ends a batch of inputs by storing those of its messages that still wait.
    pub fn flush(&mut self, effects: &mut Vec<Effect>) {
        let first = std::mem::replace(&mut self.first_unstored, self.next_number);
        for (_, waiting) in self.queue.range(first..) {
            let new = waiting.entries.iter().rev().take_while(|(number, _)| *number >= first);
            effects.extend(
                new.map(|(number, entry)| StateKey::WaitingMessage(*number).store(Some(entry))),
            );
        }
    }
}
