//! Owns the dead letters of one *shard*, or partition of Weir's state. It keeps their indexes up to
//! date, and tracks which letters must be written to the state topic.
//!
//! A *settled* letter has its final outcome. Letters with the same service, target and failure are
//! of one *kind*. A *backlog* is the waiting letters of one service, target and queue.
//!
//! A letter's `Key` is its offset on `weir.payloads`. Its *order key* is set by its sender: under
//! an `ordered` retry policy, a letter waits until the earlier ones with that key are settled.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::interner::Interner;
use super::kinds::{KindEntry, Kinds};
use super::ordering::OrderIndex;
use super::schedule::{Backlog, BacklogId, Schedule};
use super::settled::SettledIndex;
use super::shares::Amount;
use super::usage::Usage;
use crate::domain::dead_letters::budget::ShardBudget;
use crate::domain::dead_letters::effect::{Effect, StateKey};
use crate::domain::dead_letters::letter::{Key, Kind, Letter, State};
use crate::domain::dead_letters::policy::EffectivePolicy;
use crate::domain::delivery::{CallResult, LetterSettings, PolicyLabels, digest};
use crate::events::{Millis, ServiceName};

/// A letter keeps only this many attempts while its service is over its share of the memory.
const CROWDED_HISTORY: usize = 2;

/// All letters of one shard. A letter is changed by [taking](Self::take) it out and
/// [putting](Self::put) it back, so no index can miss a change.
#[derive(Default)]
pub struct LetterStore {
    letters: BTreeMap<Key, Box<Letter>>,
    /// Finds a letter by the digest of its service and id.
    by_id: BTreeMap<[u64; 2], Key>,
    /// Finds the last letter that republished a record, by [`Letter::record_digest`].
    by_record: BTreeMap<NonZeroU64, Key>,
    kinds: Kinds,
    schedule: Schedule,
    order: OrderIndex,
    settled: SettledIndex,
    interner: Interner,
    budget: ShardBudget,
    /// What each service holds in waiting and parked letters, and in settled ones.
    unsettled_usage: Usage,
    settled_usage: Usage,
    /// The letters that were changed or removed since the last flush.
    changed: BTreeSet<Key>,
    /// The names of the letters that have left the API's list since the last flush.
    unlisted: Vec<String>,
    /// Each dry run of a replay or a discard raises this, and each letter records its value at the
    /// letter's last change. The real command can so skip the letters that changed since.
    revision: u64,
}

fn id_digest(service: &str, id: &str) -> [u64; 2] {
    digest(&[service.as_bytes(), id.as_bytes()])
}

impl std::ops::Index<Key> for LetterStore {
    type Output = Letter;

    fn index(&self, key: Key) -> &Letter {
        &self.letters[&key]
    }
}

impl LetterStore {
    /// Creates a store that is not usable until [`finish_restore`](Self::finish_restore).
    pub fn new(settings: Arc<LetterSettings>, budget: ShardBudget) -> Self {
        Self { kinds: Kinds::new(settings, PolicyLabels::new()), budget, ..Self::default() }
    }

    pub fn budget(&self) -> ShardBudget {
        self.budget
    }

    pub fn settings(&self) -> &Arc<LetterSettings> {
        self.kinds.settings()
    }

    /// Returns the labels by which retry policies select services.
    pub fn labels(&self) -> &PolicyLabels {
        &self.kinds.labels
    }

    /// Stores changed labels, and rebuilds the indexes if that concerns a service with letters.
    pub fn set_labels(&mut self, labels: PolicyLabels, effects: &mut Vec<Effect>) {
        if labels == self.kinds.labels {
            return;
        }
        effects.push(Effect::store(StateKey::Labels, Some(&labels)));
        let old = std::mem::replace(&mut self.kinds.labels, labels);
        let mut changed = old
            .keys()
            .chain(self.labels().keys())
            .filter(|it| old.get(*it) != self.labels().get(*it));
        if changed.any(|service| self.has_letters_of(service)) {
            self.configure(self.settings().clone(), self.budget);
        }
    }

    pub fn restore_labels(&mut self, labels: PolicyLabels) {
        self.kinds.labels = labels;
    }

    /// Returns whether the service has letters, settled ones included.
    pub fn has_letters_of(&self, service: &str) -> bool {
        self.kinds.has_service(service)
    }

    pub fn get(&self, key: Key) -> Option<&Letter> {
        self.letters.get(&key).map(|letter| &**letter)
    }

    /// Returns letters in the order of their arrival.
    pub fn range(
        &self,
        keys: impl RangeBounds<Key>,
    ) -> impl DoubleEndedIterator<Item = (Key, &Letter)> {
        self.letters.range(keys).map(|(key, letter)| (*key, &**letter))
    }

    pub fn find(&self, service: &str, id: &str) -> Option<Key> {
        self.by_id.get(&id_digest(service, id)).copied()
    }

    /// Returns the last letter that republished the record with this digest.
    pub fn find_by_record(&self, record_digest: NonZeroU64) -> Option<&Letter> {
        self.get(*self.by_record.get(&record_digest)?)
    }

    pub fn kinds(&self) -> impl Iterator<Item = (&Kind, &KindEntry)> {
        self.kinds.iter()
    }

    pub fn policy(&self, kind: &Kind) -> Arc<EffectivePolicy> {
        self.kinds.policy(kind)
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub fn backlog_mut(&mut self, id: &BacklogId) -> Option<&mut Backlog> {
        self.schedule.backlog_mut(id)
    }

    pub fn backlogs_mut(&mut self) -> impl Iterator<Item = (&BacklogId, &mut Backlog)> {
        self.schedule.backlogs_mut()
    }

    /// Returns the backlog in which a letter waits or runs, or else the one that its kind belongs to.
    pub fn backlog_of(&self, key: Key, letter: &Letter) -> BacklogId {
        self.schedule.locate(self.kinds.backlog(&letter.kind), key, letter)
    }

    /// Returns the nearest earlier unsettled letter with the same order key.
    pub fn previous_in_order(&self, key: Key, letter: &Letter) -> Option<Key> {
        self.order.previous(key, letter)
    }

    /// Returns the nearest later unsettled letter with the same order key.
    pub fn next_in_order(&self, key: Key, letter: &Letter) -> Option<Key> {
        self.order.next(key, letter)
    }

    /// Returns what each service holds in waiting and parked letters.
    pub fn unsettled(&self) -> &Usage {
        &self.unsettled_usage
    }

    /// Sets the services that are known to be real, which keep their room in a flood of names.
    pub fn set_known(&mut self, services: BTreeSet<ServiceName>) {
        self.unsettled_usage.set_known(services);
    }

    pub fn settled(&self) -> &SettledIndex {
        &self.settled
    }

    /// Returns the settled letter to forget if those are too many or take too much memory. It is the
    /// oldest of the service whose settled letters take the most.
    pub fn surplus_settled(&self) -> Option<Key> {
        let (held, unsettled) = (self.settled_usage.total(), &self.unsettled_usage);
        // `store` is the memory for all letters. Settled ones get what the others leave of it.
        let max_bytes = self.budget.store - unsettled.total().bytes.min(self.budget.unsettled);
        if held.letters <= unsettled.capacity().letters && held.bytes <= max_bytes {
            return None;
        }
        // A service may have only the originals of edits, which are not in the index.
        let oldest = self.settled.oldest_of(self.settled_usage.largest()?);
        let any = || self.settled.oldest_of(self.settled.services_until(Millis::MAX).next()?);
        oldest.or_else(any).map(|(_, key)| key)
    }

    /// Returns whether the API lists a letter. It lists all but the older settled ones.
    pub fn is_listed(&self, key: Key, letter: &Letter) -> bool {
        match letter.state {
            _ if letter.replaced_by().is_some() => true,
            State::Settled(at, _) => self.settled.is_listed(&letter.kind.service, (at, key)),
            _ => true,
        }
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Ends the current revision and returns its number. A letter that changes afterwards gets a
    /// later one.
    pub fn close_revision(&mut self, effects: &mut Vec<Effect>) -> u64 {
        self.revision += 1;
        effects.push(Effect::store(StateKey::Revision, Some(&self.revision)));
        self.revision - 1
    }

    /// Returns the copy of a result that letters share.
    pub fn intern(&mut self, result: &CallResult) -> Arc<CallResult> {
        self.interner.result(result)
    }

    /// Adds a new letter.
    pub fn insert(&mut self, key: Key, letter: Box<Letter>) {
        self.by_id.insert(id_digest(&letter.kind.service, &letter.id), key);
        self.put(key, letter);
    }

    /// Forgets a settled letter, which frees its id.
    pub fn remove(&mut self, key: Key) {
        let was_listed = self.get(key).is_some_and(|letter| self.is_listed(key, letter));
        let Some(letter) = self.take(key) else { return };
        self.by_id.remove(&id_digest(&letter.kind.service, &letter.id));
        if let Some(record) = letter.record_digest
            && self.by_record.get(&record) == Some(&key)
        {
            self.by_record.remove(&record);
        }
        self.unlisted.extend(was_listed.then(|| letter.name()));
        self.changed.insert(key);
    }

    /// Takes a letter out to change it. The caller must [put](Self::put) it back.
    pub fn take(&mut self, key: Key) -> Option<Box<Letter>> {
        let letter = self.letters.remove(&key)?;
        self.usage_of(&letter).remove(&letter);
        let backlog = self.kinds.remove(&letter)?;
        self.schedule.remove(backlog, key, &letter);
        if let State::Settled(at, _) = letter.state {
            self.settled.remove(&letter.kind.service, (at, key));
        }
        Some(letter)
    }

    pub fn put(&mut self, key: Key, mut letter: Box<Letter>) {
        // If the service has too many kinds, the letter is counted in one catch-all group.
        self.kinds.limit_cardinality(&mut letter);
        letter.revision = self.revision;
        self.changed.insert(key);
        // A service that has used up its memory gets no new letter, but its stored ones would grow
        // with each attempt.
        if matches!(letter.state, State::Running(_))
            && letter.history.len() > CROWDED_HISTORY
            && !self.unsettled_usage.has_memory(&letter.kind.service)
        {
            letter.keep_last_attempts(CROWDED_HISTORY);
        }
        if let Some(unlisted) = self.add_to_indexes(key, letter) {
            self.unlisted.extend(self.letters.get(&unlisted).map(|letter| letter.name()));
            self.drop_details(unlisted);
        }
    }

    /// Frees the attempts and other details of a settled letter that the API no longer lists. A
    /// letter that has yet to be stored still needs them.
    fn drop_details(&mut self, key: Key) {
        if let Some(letter) = self.letters.get_mut(&key).filter(|_| !self.changed.contains(&key)) {
            self.settled_usage.remove(letter);
            letter.drop_details();
            self.settled_usage.add(letter);
        }
    }

    fn usage_of(&mut self, letter: &Letter) -> &mut Usage {
        if letter.state.is_settled() { &mut self.settled_usage } else { &mut self.unsettled_usage }
    }

    /// Stores and indexes a letter. Returns the settled letter that leaves the API's list to make
    /// room for this one.
    fn add_to_indexes(&mut self, key: Key, mut letter: Box<Letter>) -> Option<Key> {
        letter.kind = self.kinds.intern(letter.kind.clone());
        if let Some(record) = letter.record_digest.filter(|_| !letter.history.is_empty()) {
            self.by_record.entry(record).and_modify(|last| *last = key.max(*last)).or_insert(key);
        }
        self.usage_of(&letter).add(&letter);
        let first_in_order = self.order.update(key, &letter);
        let backlog = self.kinds.add(&letter);
        let mut unlisted = None;
        match letter.state {
            State::Waiting(_) | State::Running(_) => {
                let is_blocked = first_in_order != Some(key);
                self.schedule.insert(backlog, key, &letter, is_blocked, self.kinds.settings());
            }
            State::Parked(..) => {}
            State::Settled(at, _) => {
                // The original of an edit does not age, since it is forgotten with the edit.
                if letter.replaced_by().is_none() {
                    unlisted = self.settled.insert(&letter.kind.service, (at, key));
                }
                if let Some(next) = first_in_order.filter(|first| *first != key) {
                    self.unblock(next);
                }
            }
        }
        self.letters.insert(key, letter);
        unlisted
    }

    /// Lets a letter come due, because the letter before it with the same order key is settled.
    fn unblock(&mut self, key: Key) {
        if let Some(letter) = self.letters.get(&key) {
            self.schedule.unblock(self.kinds.backlog(&letter.kind), key, letter);
        }
    }

    /// Drops the kinds and backlogs that have no letter left.
    pub fn drop_empty_groups(&mut self) {
        self.kinds.drop_empty();
        self.schedule.drop_empty();
    }

    /// Stores the letters that have changed since the last call, and reports them as changed.
    pub fn flush(&mut self, effects: &mut Vec<Effect>) {
        if self.changed.is_empty() && self.unlisted.is_empty() {
            return;
        }
        let keys = std::mem::take(&mut self.changed);
        effects
            .extend(keys.iter().map(|key| Effect::store(StateKey::Letter(*key), self.get(*key))));
        effects.push(Effect::LettersChanged { keys, unlisted: std::mem::take(&mut self.unlisted) });
    }

    /// Rebuilds the indexes under new settings, because policies decide the backlog of a letter.
    pub fn configure(&mut self, settings: Arc<LetterSettings>, budget: ShardBudget) {
        let letters = settings.max_letters.get().into();
        self.unsettled_usage.reset(Amount { letters, bytes: budget.unsettled });
        (self.settled_usage, self.budget) = (Usage::default(), budget);
        // Each backlog keeps its rate limiter across the rebuild.
        let limiters = self.schedule.clear();
        self.kinds = Kinds::new(settings, std::mem::take(&mut self.kinds.labels));
        (self.order, self.settled, self.interner) = Default::default();
        // An edit holds up letters that arrived before it, so it enters the order ahead of them.
        for (key, letter) in self.letters.iter().filter(|(_, letter)| letter.edit.is_some()) {
            self.order.update(*key, letter);
        }
        for (key, letter) in std::mem::take(&mut self.letters) {
            if let Some(unlisted) = self.add_to_indexes(key, letter) {
                self.drop_details(unlisted);
            }
        }
        for (id, limiter) in limiters {
            if let Some(backlog) = self.schedule.backlog_mut(&id) {
                backlog.limiter = limiter;
            }
        }
    }

    /// Restores a letter from the state topic, where `None` is a tombstone. The store is not usable
    /// until [`finish_restore`](Self::finish_restore).
    pub fn restore(&mut self, key: Key, letter: Option<Box<Letter>>) {
        let Some(mut letter) = letter else {
            self.letters.remove(&key);
            return;
        };
        if letter.failure.is_none() {
            // Storage format 1 has the real text of an error only in the attempt that met it.
            let mut results =
                letter.history.iter().rev().filter_map(|attempt| attempt.result.clone());
            letter.failure = results.find(|result| letter.kind.describes(result.error.as_deref()));
        }
        letter.kind = self.kinds.intern(letter.kind.clone());
        let results = letter.history.iter_mut().filter_map(|attempt| attempt.result.as_mut());
        for result in results.chain(&mut letter.failure) {
            *result = self.interner.result(result);
        }
        letter.discarded = letter.discarded.take().map(|discard| self.interner.discard(discard));
        self.letters.insert(key, letter);
    }

    pub fn restore_revision(&mut self, revision: u64) {
        self.revision = revision;
    }

    /// Builds the indexes over the restored letters.
    pub fn finish_restore(&mut self) {
        for (key, letter) in &self.letters {
            self.by_id.insert(id_digest(&letter.kind.service, &letter.id), *key);
        }
        self.configure(self.settings().clone(), self.budget);
    }
}
