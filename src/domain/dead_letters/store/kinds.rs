//! The kinds of dead letters in the store, each with its retry policy and its counts. Letters are
//! of one [`Kind`] if they agree in service, target, last failure and a few more properties.
//!
//! Past a service's limit of kinds, a letter keeps its own properties but is marked as `pooled`,
//! and is counted in the one pooled entry of its service. A *backlog* is the waiting letters of one
//! service, target and queue. A *settled* letter has its final outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::quota::Quota;
use super::schedule::BacklogId;
use crate::domain::dead_letters::letter::{Kind, Letter, State};
use crate::domain::dead_letters::policy::EffectivePolicy;
use crate::domain::delivery::{CallResult, LetterSettings, PolicyLabels};
use crate::events::mask;

/// Every kind is visited each second to count the letters, so their number is bounded for a service
/// and for the store.
const MAX_SERVICE_KINDS: u64 = 2_000;
const MAX_KINDS: u64 = 10_000;

/// What the store knows about one kind of letter.
pub struct KindEntry {
    pub policy: Arc<EffectivePolicy>,
    backlog: BacklogId,
    /// The letters that wait or run.
    pub waiting: u64,
    pub parked: u64,
    settled: u64,
    /// The failure of the last unsettled letter of this kind that changed.
    pub example: Option<Arc<CallResult>>,
}

impl KindEntry {
    fn count(&mut self, state: State) -> &mut u64 {
        match state {
            State::Waiting(_) | State::Running(_) => &mut self.waiting,
            State::Parked(..) => &mut self.parked,
            State::Settled(..) => &mut self.settled,
        }
    }
}

#[derive(Default)]
pub struct Kinds {
    settings: Arc<LetterSettings>,
    /// The policies of the entries follow these, so a service with entries needs a rebuild.
    pub labels: PolicyLabels,
    entries: BTreeMap<Arc<Kind>, KindEntry>,
    /// Counts the entries that each service holds.
    quota: Quota<MAX_SERVICE_KINDS, MAX_KINDS>,
}

impl Kinds {
    pub fn new(settings: Arc<LetterSettings>, labels: PolicyLabels) -> Self {
        Self { settings, labels, ..Self::default() }
    }

    pub fn has_service(&self, service: &str) -> bool {
        self.quota.held(service) > 0
    }

    pub fn settings(&self) -> &Arc<LetterSettings> {
        &self.settings
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Kind, &KindEntry)> {
        self.entries.iter().map(|(kind, entry)| (&**kind, entry))
    }

    /// Returns the backlog for letters of this kind, unless their service has too many backlogs.
    pub fn backlog(&self, kind: &Kind) -> BacklogId {
        match self.entries.get(kind) {
            Some(entry) => entry.backlog.clone(),
            None => BacklogId::new(kind, &self.policy(kind)),
        }
    }

    pub fn policy(&self, kind: &Kind) -> Arc<EffectivePolicy> {
        match self.entries.get(kind) {
            Some(entry) => entry.policy.clone(),
            None => {
                Arc::new(EffectivePolicy::new(kind, self.labels.get(&kind.service), &self.settings))
            }
        }
    }

    /// Marks the letter as `pooled` if its kind needs an entry for which its service has no room,
    /// and otherwise removes that mark.
    pub fn limit_cardinality(&self, letter: &mut Letter) {
        if letter.kind.pooled {
            Arc::make_mut(&mut letter.kind).pooled = false;
        }
        let (service, is_settled) = (&letter.kind.service, letter.state.is_settled());
        // Settled letters stay for a long time, so they may keep only half of a service's entries.
        let has_room = self.quota.has_room_for(service)
            && (!is_settled || self.quota.held(service) <= MAX_SERVICE_KINDS / 2);
        let is_usable = |entry: &KindEntry| !is_settled || entry.settled > 0;
        if !has_room && !self.entries.get(&letter.kind).is_some_and(is_usable) {
            Arc::make_mut(&mut letter.kind).pooled = true;
        }
    }

    /// Returns the shared copy of a kind, and creates its entry if it has none. A kind that is
    /// marked as `pooled` has no shared copy.
    pub fn intern(&mut self, mut kind: Arc<Kind>) -> Arc<Kind> {
        if kind.pooled {
            let group = Kind::pooled_group(&kind.service);
            if !self.entries.contains_key(&group) {
                self.create_entry(Arc::new(group));
            }
            return kind;
        }
        if !self.entries.contains_key(&kind) {
            // A stored kind may hold a credential that was not yet masked when it was written.
            Arc::make_mut(&mut kind).error = kind.error.as_deref().map(mask::text);
        }
        if let Some((known, _)) = self.entries.get_key_value(&kind) {
            return known.clone();
        }
        self.create_entry(kind.clone());
        kind
    }

    fn create_entry(&mut self, kind: Arc<Kind>) {
        let policy = self.policy(&kind);
        let backlog = BacklogId::new(&kind, &policy);
        let entry = KindEntry { policy, backlog, waiting: 0, parked: 0, settled: 0, example: None };
        self.quota.add(&kind.service);
        self.entries.insert(kind, entry);
    }

    /// Changes the entry in which letters of this kind are counted, and returns their backlog.
    fn update(&mut self, kind: &Kind, change: impl FnOnce(&mut KindEntry)) -> Option<BacklogId> {
        if kind.pooled {
            change(self.entries.get_mut(&Kind::pooled_group(&kind.service))?);
            return Some(self.backlog(kind));
        }
        let entry = self.entries.get_mut(kind)?;
        change(entry);
        Some(entry.backlog.clone())
    }

    /// Counts a letter whose kind is interned, and returns its backlog.
    pub fn add(&mut self, letter: &Letter) -> BacklogId {
        let backlog = self.update(&letter.kind, |entry| {
            *entry.count(letter.state) += 1;
            if !letter.state.is_settled() {
                entry.example = letter.failure.clone();
            }
        });
        backlog.expect("the kind is interned")
    }

    /// Stops counting a letter, and returns its backlog.
    pub fn remove(&mut self, letter: &Letter) -> Option<BacklogId> {
        self.update(&letter.kind, |entry| *entry.count(letter.state) -= 1)
    }

    pub fn drop_empty(&mut self) {
        let is_empty = |entry: &KindEntry| entry.waiting + entry.parked + entry.settled == 0;
        for (kind, _) in self.entries.extract_if(.., |_, entry| is_empty(entry)) {
            self.quota.remove(&kind.service);
        }
    }
}
