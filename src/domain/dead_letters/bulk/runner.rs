//! Starts, advances and stores a shard's bulk operations: its replays and discards of dead letters.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::operation::BulkOperation;
use super::readers::TopicReaders;
use super::selection::Selection;
use crate::domain::dead_letters::effect::{Effect, StateKey};
use crate::domain::dead_letters::letter::{Discard, Key};
use crate::domain::dead_letters::transitions::Transitions;
use crate::domain::delivery::{MAX_BATCH, abbreviate};
use crate::events::{Command, DependencyName, Invalid, LetterFilter, Millis, Override, limits};

const MAX_OPERATIONS: usize = 100;
/// The API lists this many ended operations.
const MAX_ENDED: usize = 50;
/// Each discarded letter is stored with this much of the reason. The letter's outcome has the whole
/// reason.
const MAX_STORED_REASON_BYTES: usize = 500;

#[derive(Default)]
pub struct BulkRunner {
    /// The operations under way and the dry runs that wait for a look-up of consumer groups, by
    /// their number.
    operations: BTreeMap<u64, BulkOperation>,
    /// The numbers of the operations that have changed since the last flush.
    changed: BTreeSet<u64>,
    /// The last operations that ended, each with a sentence on its result. They are not stored.
    ended: VecDeque<(BulkOperation, String)>,
    /// Whether an operation has started or ended since [`take_news`](Self::take_news).
    has_news: bool,
}

impl BulkRunner {
    pub fn running(&self) -> impl Iterator<Item = &BulkOperation> {
        self.operations.values().filter(|operation| !operation.awaits_readers())
    }

    pub fn ended(&self) -> impl Iterator<Item = (&BulkOperation, &str)> {
        self.ended.iter().map(|(operation, summary)| (operation, summary.as_str()))
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Starts an operator's replay or discard, or answers a dry run.
    pub fn submit(&mut self, request: &Override, letters: &mut Transitions) -> Result<(), Invalid> {
        let count = self.operations.len() + 1;
        limits::at_most("replays and discards under way", count, MAX_OPERATIONS)?;
        let dry_run = Selection::from_token(request, letters.store.revision())?;
        let revision = match dry_run {
            Some(dry_run) => Some(dry_run.revision),
            None if request.dry_run == Some(true) => {
                Some(letters.store.close_revision(letters.effects))
            }
            None => None,
        };
        let mut operation =
            BulkOperation::new(request.clone(), revision, false, letters.store, letters.now);
        if let Some(dry_run) = dry_run {
            operation.compare_with(dry_run)?;
        }
        if operation.awaits_readers() {
            self.insert(operation);
        } else {
            self.start(operation, letters);
        }
        Ok(())
    }

    /// Replays the parked letters of a target whose policies ask for that on a new version.
    pub fn replay_for_version(
        &mut self,
        target: &DependencyName,
        version: &str,
        letters: &mut Transitions,
    ) {
        let services: BTreeSet<_> = (letters.store.kinds())
            .filter(|(kind, entry)| entry.parked > 0 && kind.target.as_ref() == Some(target))
            .map(|(kind, _)| kind.service.clone())
            .collect();
        for service in services {
            let filter = LetterFilter { target: Some(target.clone()), ..LetterFilter::default() };
            let request = Override {
                service: Some(service),
                filter: Some(filter),
                reason: Some(format!("{target} has a new version, {version}")),
                ..Override::new(Command::Replay)
            };
            let operation = BulkOperation::new(request, None, true, letters.store, letters.now);
            if operation.selected() > 0 {
                self.start(operation, letters);
            }
        }
    }

    pub fn awaits_readers(&self) -> bool {
        self.operations.values().any(BulkOperation::awaits_readers)
    }

    /// Answers every dry run that waits for the readers of a topic.
    pub fn apply_readers(&mut self, readers: &TopicReaders, letters: &mut Transitions) {
        let waiting: Vec<_> = self.operations.extract_if(.., |_, it| it.awaits_readers()).collect();
        for (number, mut operation) in waiting {
            self.changed.insert(number);
            operation.add_readers(readers);
            self.start(operation, letters);
        }
    }

    fn start(&mut self, operation: BulkOperation, letters: &mut Transitions) {
        let decision = operation.started_decision(letters.now);
        if decision.changed {
            self.insert(operation);
        } else {
            self.record_end(operation, decision.reason.clone());
        }
        self.has_news = true;
        letters.effects.push(Effect::PublishDecision(Box::new(decision)));
    }

    fn insert(&mut self, operation: BulkOperation) {
        let number = self.operations.last_key_value().map_or(0, |(number, _)| number + 1);
        self.operations.insert(number, operation);
        self.changed.insert(number);
    }

    fn record_end(&mut self, operation: BulkOperation, summary: String) {
        self.ended.push_back((operation, summary));
        self.ended.drain(..self.ended.len().saturating_sub(MAX_ENDED));
        self.has_news = true;
    }

    /// Gives each operation an equal share of one batch. Returns when the next batch may start.
    pub fn advance(&mut self, letters: &mut Transitions) -> Option<Millis> {
        let share = (MAX_BATCH / self.running().count().max(1)).max(1);
        for (number, mut operation) in std::mem::take(&mut self.operations) {
            if operation.awaits_readers() {
                self.operations.insert(number, operation);
                continue;
            }
            let keys = operation.next_batch(letters.store, share, letters.now);
            if !keys.is_empty() {
                self.changed.insert(number);
                execute(operation.request(), keys, letters);
            }
            if operation.is_finished() {
                self.changed.insert(number);
                let decision = operation.finished_decision(letters.now);
                let summary = operation.with_notes(&decision.reason);
                letters.effects.push(Effect::PublishDecision(Box::new(decision)));
                self.record_end(operation, summary);
            } else {
                self.operations.insert(number, operation);
            }
        }
        self.running().map(BulkOperation::next_start).min()
    }

    pub fn restore(&mut self, number: u64, operation: Option<BulkOperation>) {
        match operation {
            Some(operation) => self.operations.insert(number, operation),
            None => self.operations.remove(&number),
        };
    }

    pub fn flush(&mut self, effects: &mut Vec<Effect>) {
        for number in std::mem::take(&mut self.changed) {
            effects.push(Effect::store(StateKey::Bulk(number), self.operations.get(&number)));
        }
    }
}

fn execute(request: &Override, keys: Vec<Key>, letters: &mut Transitions) {
    if request.command == Command::Replay {
        return keys.into_iter().for_each(|key| letters.replay(key));
    }
    let discard = Arc::new(Discard {
        by: request.by.clone(),
        reason: request.reason.as_deref().map(|it| abbreviate(it, MAX_STORED_REASON_BYTES)),
        override_id: request.id.clone(),
    });
    let by = request.by.as_ref().map_or(String::new(), |by| format!(" by {by}"));
    let why = request.reason.as_ref().map_or(String::new(), |why| format!(": {why}"));
    for key in keys {
        letters.discard(key, discard.clone(), format!("discarded{by}{why}"));
    }
}
