//! Starts, advances and stores *bulk operations*: replays and discards of dead letters.
//!
//! A dry run only counts the letters. It returns a *token*, with which the operator can confirm the
//! request for just those letters. For that, each dry run closes a numbered *revision*, and each
//! letter records the revision in which it last changed.
//!
//! A replay may write letters back to a topic, where every consumer group, or *reader*, sees them
//! again. Its dry run names the other readers, so it waits until they have been looked up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::operation::{BulkOperation, Trigger};
use super::readers::TopicReaders;
use super::selection::Selection;
use crate::domain::dead_letters::effect::{Effect, StateKey};
use crate::domain::dead_letters::letter::{Discard, Key};
use crate::domain::dead_letters::pace::Pace;
use crate::domain::dead_letters::readiness::Readiness;
use crate::domain::dead_letters::transitions::Transitions;
use crate::domain::delivery::{Cursor, MAX_BATCH, Overflow, abbreviate};
use crate::domain::limits::Pool;
use crate::domain::machine::{Position, to_json};
use crate::events::{
    Command, DependencyName, Invalid, LetterFilter, Millis, Override, Rejected, ServiceName,
};

/// The most operations of all services together. One service can have three quarters of them.
const MAX_OPERATIONS: u64 = 200;
/// The most letters that the operations look at in one transaction, whether they take them or not.
const MAX_SCAN: usize = 20_000;
/// The API lists this many ended operations.
const MAX_ENDED: usize = 50;
/// Each discarded letter is stored with this much of the reason. The letter's outcome has the whole
/// reason.
const MAX_STORED_REASON_BYTES: usize = 500;

#[derive(Default)]
pub struct BulkRunner {
    /// The operations that count or take their letters, and the dry runs that wait for a look-up of
    /// consumer groups, by their number.
    operations: BTreeMap<u64, BulkOperation>,
    /// The numbers of the operations that have changed since the last flush.
    changed: BTreeSet<u64>,
    /// The last operations that ended, each with a sentence on its result. They are not stored.
    ended: VecDeque<(BulkOperation, String)>,
    /// Whether an operation has started or ended since [`take_news`](Self::take_news).
    has_news: bool,
    /// Slows each service's operations while the API's list of letters in Redis lags behind.
    pace: Pace,
}

impl BulkRunner {
    pub fn running(&self) -> impl Iterator<Item = &BulkOperation> {
        self.operations.values().filter(|it| !it.is_counting() && !it.awaits_readers())
    }

    pub fn ended(&self) -> impl Iterator<Item = (&BulkOperation, &str)> {
        self.ended.iter().map(|(operation, summary)| (operation, summary.as_str()))
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn pace_mut(&mut self) -> &mut Pace {
        &mut self.pace
    }

    /// Returns whether an operation keeps the service's letters that wait in Kafka for room, from
    /// `cursor` on, from coming in.
    pub fn holds_back(&self, service: &str, cursor: &Cursor) -> bool {
        self.operations.values().any(|it| it.holds_back(cursor) && it.service() == service)
    }

    /// Takes an operator's replay, discard or dry run, which was read at the Kafka position `from`.
    /// It is answered with a decision once its letters are counted.
    pub fn submit(
        &mut self,
        request: &Override,
        from: Option<Position>,
        overflow: &Overflow,
        letters: &mut Transitions,
    ) -> Result<(), Invalid> {
        let service = request.service.as_deref().unwrap_or_default();
        let own = self.operations.values().filter(|it| it.service() == service).count() as u64;
        let pool = Pool { capacity: MAX_OPERATIONS, used: self.operations.len() as u64 };
        if !pool.has_room_for(own) {
            return Err(Invalid::new(format!(
                "{service} has {own} replays and discards under way, which is its share of {MAX_OPERATIONS}; send this one when some have ended"
            )));
        }
        let trigger = match Selection::from_token(request, letters.store.revision())? {
            Some(dry_run) => Trigger::Confirmation { from, dry_run },
            None => {
                let is_dry_run = request.dry_run == Some(true);
                let revision = is_dry_run.then(|| letters.store.close_revision(letters.effects));
                Trigger::Request { from, revision }
            }
        };
        let operation =
            BulkOperation::new(request.clone(), trigger, letters.store, overflow, letters.now);
        self.count(operation, MAX_SCAN / (self.operations.len() + 1), letters);
        Ok(())
    }

    /// Counts more of an operation's letters, and starts or answers it once all are counted. An
    /// *automatic* one, from `replay_for_version`, is dropped silently if it selects none.
    fn count(&mut self, mut operation: BulkOperation, max_scan: usize, letters: &mut Transitions) {
        if let Err((error, from)) = operation.count(letters.store, max_scan) {
            let (at, value) = (letters.now, Rejected::excerpt(&to_json(operation.request())));
            letters.effects.extend(from.map(|from| Effect::Reject { from, at, error, value }));
        } else if operation.is_counting() || operation.awaits_readers() {
            self.insert(operation);
        } else if operation.selected() > 0 || !operation.is_automatic() {
            self.start(operation, letters);
        }
    }

    /// Replays the parked letters of a target that has a new version, where their retry policies
    /// ask for that.
    pub fn replay_for_version(
        &mut self,
        target: &DependencyName,
        version: &str,
        overflow: &Overflow,
        letters: &mut Transitions,
    ) {
        // The store counts letters by *kind*: their service, target, last failure and so on.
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
            let operation = BulkOperation::new(
                request,
                Trigger::NewVersion,
                letters.store,
                overflow,
                letters.now,
            );
            self.insert(operation);
        }
    }

    /// Returns the services whose queues a replay must know before it can route their records.
    pub fn awaited_services(&self) -> impl Iterator<Item = &ServiceName> {
        let waiting = self.operations.values().filter(|it| it.awaits_consumers());
        waiting.filter_map(|it| it.request().service.as_ref())
    }

    /// Gives each replay that waits for them its service's queues, once they are known.
    pub fn apply_consumers(&mut self, readiness: &Readiness, now: Millis) {
        for operation in self.operations.values_mut().filter(|it| it.awaits_consumers()) {
            if let Some(service) = readiness.service(operation.service(), now) {
                operation.set_consumers(service.consumers.clone());
            }
        }
    }

    pub fn awaits_readers(&self) -> bool {
        self.operations.values().any(BulkOperation::awaits_readers)
    }

    /// Answers every dry run that waits for the consumer groups that read a topic.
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
        // `changed` is false for a dry run and if no letter is selected. Both end at once.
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
        if self.ended.len() > MAX_ENDED {
            // The service with the most ended operations loses its oldest.
            let ended = &self.ended;
            let count = |service| ended.iter().filter(|(it, _)| it.service() == service).count();
            let counts = ended.iter().map(|(operation, _)| count(operation.service()));
            let surplus = counts.enumerate().rev().max_by_key(|(_, count)| *count);
            self.ended.remove(surplus.map_or(0, |(index, _)| index));
        }
        self.has_news = true;
    }

    /// Gives each operation an equal share of one batch. Returns when the next batch may start.
    pub fn advance(&mut self, overflow: &Overflow, letters: &mut Transitions) -> Option<Millis> {
        let max_scan = (MAX_SCAN / self.operations.len().max(1)).max(1);
        let counting: Vec<_> = self.operations.extract_if(.., |_, it| can_count(it)).collect();
        for (number, operation) in counting {
            self.changed.insert(number);
            self.count(operation, max_scan, letters);
        }
        let share = (MAX_BATCH / self.running().count().max(1)).max(1);
        for (number, mut operation) in std::mem::take(&mut self.operations) {
            if operation.is_counting() || operation.awaits_readers() {
                self.operations.insert(number, operation);
                continue;
            }
            let service = operation.service();
            let (cursor, limit) = (overflow.get(service), share.min(self.pace.allowance(service)));
            let keys = operation.next_batch(letters.store, cursor, (limit, max_scan), letters.now);
            if let Some(service) = operation.request().service.as_ref().filter(|_| !keys.is_empty())
            {
                self.changed.insert(number);
                self.pace.record(service, keys.len());
                execute(&operation, keys, letters);
            }
            // It is stuck if it waits for letters from Kafka, and parked ones leave them no room.
            operation.end_if_stuck(letters.store);
            if operation.is_finished() {
                self.changed.insert(number);
                let mut decision = operation.finished_decision(letters.now);
                // The notes are caveats, such as that some letters still wait in Kafka.
                let summary = operation.with_notes(&decision.reason);
                if operation.request().includes_overflow() {
                    decision.reason.clone_from(&summary);
                }
                letters.effects.push(Effect::PublishDecision(Box::new(decision)));
                self.record_end(operation, summary);
            } else {
                self.operations.insert(number, operation);
            }
        }
        self.next_timer(letters.now)
    }

    fn next_timer(&self, now: Millis) -> Option<Millis> {
        let counting = self.operations.values().any(can_count).then_some(now);
        let unpaced = self.running().filter(|it| self.pace.allowance(it.service()) > 0);
        let starts = unpaced.filter_map(BulkOperation::next_start);
        starts.chain(counting).chain(self.pace.next_timer()).min()
    }

    pub fn restore(&mut self, number: u64, operation: Option<BulkOperation>) {
        match operation {
            Some(operation) => self.operations.insert(number, operation),
            None => self.operations.remove(&number),
        };
    }

    /// Writes the changed operations to the state topic, from which `restore` gets them back.
    pub fn flush(&mut self, effects: &mut Vec<Effect>) {
        for number in std::mem::take(&mut self.changed) {
            effects.push(Effect::store(StateKey::Bulk(number), self.operations.get(&number)));
        }
    }
}

fn can_count(operation: &BulkOperation) -> bool {
    operation.is_counting() && !operation.awaits_consumers()
}

fn execute(operation: &BulkOperation, keys: Vec<Key>, letters: &mut Transitions) {
    let request = operation.request();
    if request.command == Command::Replay {
        for key in keys {
            if let Some(to) = operation.destination(&letters.store[key].kind, letters.store) {
                letters.route(key, &to);
            }
            letters.replay(key);
        }
        return;
    }
    let discard = Arc::new(Discard {
        by: request.by.clone(),
        reason: request.reason.as_deref().map(|it| abbreviate(it, MAX_STORED_REASON_BYTES)),
        override_id: request.id.clone(),
        replaced_by: None,
    });
    let by = request.by.as_ref().map_or(String::new(), |by| format!(" by {by}"));
    let why = request.reason.as_ref().map_or(String::new(), |why| format!(": {why}"));
    for key in keys {
        letters.discard(key, discard.clone(), format!("discarded{by}{why}"));
    }
}
