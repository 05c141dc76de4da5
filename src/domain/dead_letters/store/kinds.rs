//! The kinds of dead letters in a shard, each with its retry policy and its counts. Letters are of
//! one [`Kind`] if they agree in service, target, last failure and a few more properties.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::schedule::BacklogId;
use crate::domain::dead_letters::letter::{Kind, Letter, State};
use crate::domain::dead_letters::policy::EffectivePolicy;
use crate::domain::delivery::{CallResult, LetterSettings};
use crate::events::mask;

/// Beyond this many kinds, new errors are no longer told apart.
const MAX_KINDS: usize = 10_000;

/// What a shard knows about one kind of letter.
pub struct KindEntry {
    pub policy: Arc<EffectivePolicy>,
    pub backlog: BacklogId,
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
    entries: BTreeMap<Arc<Kind>, KindEntry>,
}

impl Kinds {
    pub fn new(settings: Arc<LetterSettings>) -> Self {
        Self { settings, entries: BTreeMap::new() }
    }

    pub fn settings(&self) -> &Arc<LetterSettings> {
        &self.settings
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Kind, &KindEntry)> {
        self.entries.iter().map(|(kind, entry)| (&**kind, entry))
    }

    pub fn backlog(&self, kind: &Kind) -> Option<&BacklogId> {
        self.entries.get(kind).map(|entry| &entry.backlog)
    }

    pub fn policy(&self, kind: &Kind) -> Arc<EffectivePolicy> {
        match self.entries.get(kind) {
            Some(entry) => entry.policy.clone(),
            None => Arc::new(EffectivePolicy::new(kind, &self.settings)),
        }
    }

    /// Replaces the error of a new kind with a placeholder if there are too many kinds.
    pub fn limit_cardinality(&self, kind: &mut Arc<Kind>) {
        if self.entries.len() >= MAX_KINDS && !self.entries.contains_key(&**kind) {
            Arc::make_mut(kind).error = Some("(one of too many different errors)".into());
        }
    }

    /// Returns the shared copy of a kind, and creates its entry if it has none.
    pub fn intern(&mut self, mut kind: Arc<Kind>) -> Arc<Kind> {
        if !self.entries.contains_key(&kind) {
            // A stored kind may be older than the rules for masking.
            Arc::make_mut(&mut kind).error = kind.error.as_deref().map(mask::text);
        }
        if let Some((known, _)) = self.entries.get_key_value(&kind) {
            return known.clone();
        }
        let policy = self.policy(&kind);
        let backlog = BacklogId::new(&kind, &policy);
        let entry = KindEntry { policy, backlog, waiting: 0, parked: 0, settled: 0, example: None };
        self.entries.insert(kind.clone(), entry);
        kind
    }

    /// Counts a letter whose kind is interned, and returns its backlog.
    pub fn add(&mut self, letter: &Letter) -> &BacklogId {
        let entry = self.entries.get_mut(&letter.kind).expect("the kind is interned");
        *entry.count(letter.state) += 1;
        if !letter.state.is_settled() {
            entry.example = letter.failure.clone();
        }
        &entry.backlog
    }

    /// Stops counting a letter, and returns its backlog.
    pub fn remove(&mut self, letter: &Letter) -> Option<&BacklogId> {
        let entry = self.entries.get_mut(&letter.kind)?;
        *entry.count(letter.state) -= 1;
        Some(&entry.backlog)
    }

    pub fn drop_empty(&mut self) {
        self.entries.retain(|_, entry| entry.waiting + entry.parked + entry.settled > 0);
    }
}
