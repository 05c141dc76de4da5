//! The letters of one shard, and every index over them.
//!
//! A letter is changed by taking it out and putting it back, so no index can miss a change.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::sync::Arc;

use serde::Serialize;

use super::answers::Answers;
use super::letter::{Discard, Key, Kind, Letter, State};
use super::view::Hold;
use crate::domain::delivery::settings::retry_policy::{Mode, Plan};
use crate::domain::delivery::{CallResult, LetterSettings, RateLimiter, digest};
use crate::events::{DependencyName, Millis, QueueName, ServiceName, Span, mask};

/// Past so many kinds, errors are no longer told apart.
const KINDS: usize = 10_000;
/// Each lane is looked at in every step.
const LANES: usize = 5_000;
/// So many of the settled letters are still shown.
const RECENT: usize = 10_000;

/// Letters that wait for the same things.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Route {
    pub service: ServiceName,
    pub target: Option<DependencyName>,
    pub queue: Option<QueueName>,
    pub needs_instance: bool,
    pub is_dispatched: bool,
    pub deadline: Span,
}

#[derive(Default)]
pub struct Lane {
    /// Those that may start when their time comes.
    pub due: BTreeSet<(Millis, Key)>,
    /// All that wait or run, by the start of their round.
    pub rounds: BTreeSet<(Millis, Key)>,
    pub running: u32,
    /// The size of the payloads of those that run.
    pub running_kib: usize,
    pub pace: RateLimiter,
    pub hold: Option<Hold>,
}

pub struct Tally {
    pub plan: Arc<Plan>,
    pub route: Route,
    pub waiting: u64,
    pub parked: u64,
    settled: u64,
    /// The failure of the letter that last came to wait or be parked with this kind.
    pub example: Option<Arc<CallResult>>,
}

#[derive(Default)]
pub struct Stock {
    pub settings: Arc<LetterSettings>,
    pub letters: BTreeMap<Key, Box<Letter>>,
    names: BTreeMap<[u64; 2], Key>,
    pub kinds: BTreeMap<Arc<Kind>, Tally>,
    pub lanes: BTreeMap<Route, Lane>,
    pub answers: Answers,
    /// By deadline.
    pub running: BTreeSet<(Millis, Key)>,
    /// The unsettled letters that keep an order.
    sequences: BTreeSet<(NonZeroU64, Key)>,
    /// For each adopted record that went back to its topic, the last letter that sent it.
    pub echoes: BTreeMap<NonZeroU64, Key>,
    /// The settled ones, by when: those that are shown, and the others.
    recent: BTreeSet<(Millis, Key)>,
    older: BTreeSet<(Millis, Key)>,
    /// To be stored and shown.
    pub changed: BTreeSet<Key>,
    /// The names of those that are no longer shown.
    pub hidden: Vec<String>,
    /// Each dry run raises it. See [`super::selection`].
    pub revision: u64,
    /// The discard of the letter that was last restored, which the next letters mostly share.
    last_discard: Option<Arc<Discard>>,
}

fn name(service: &str, id: &str) -> [u64; 2] {
    digest(&[service.as_bytes(), id.as_bytes()])
}

impl Route {
    pub fn new(kind: &Kind, plan: &Plan) -> Self {
        Self {
            service: kind.service.clone(),
            target: kind.target.clone(),
            queue: kind.queue.clone(),
            needs_instance: plan.mode == Mode::Control,
            is_dispatched: plan.is_dispatched(),
            deadline: plan.deadline,
        }
    }

    /// Whether its attempts are commands on the service's own control topic.
    pub fn uses_service_topic(&self) -> bool {
        self.needs_instance && !self.is_dispatched
    }

    pub fn target_name(&self) -> &str {
        self.target.as_deref().unwrap_or(&self.service)
    }
}

impl Stock {
    pub fn find(&self, service: &str, id: &str) -> Option<Key> {
        self.names.get(&name(service, id)).copied()
    }

    pub fn plan(&self, kind: &Kind) -> Arc<Plan> {
        self.kinds
            .get(kind)
            .map_or_else(|| Arc::new(self.settings.plan(kind)), |tally| tally.plan.clone())
    }

    pub fn has_lane_for(&self, kind: &Kind, plan: &Plan) -> bool {
        self.lanes.len() < LANES || self.lanes.contains_key(&Route::new(kind, plan))
    }

    /// The letter with which to try a target whose breaker is open. One that has failed often may
    /// fail for its own sake, so it is the least tried of the longest due and the last to come.
    pub fn probe(&self, lane: &Lane, now: Millis) -> Option<Key> {
        let keys = lane.due.iter().take(32).chain(lane.rounds.iter().rev().take(32));
        let tried = |(_, key): &(Millis, Key)| match &*self.letters[key] {
            Letter { state: State::Waiting(due), attempts, .. }
                if *due <= now && lane.due.contains(&(*due, *key)) =>
            {
                Some((*attempts, *key))
            }
            _ => None,
        };
        keys.filter_map(tried).min().map(|(_, key)| key)
    }

    /// The nearest unsettled letters with the same order key: the one before it, and the one after.
    pub fn neighbours(&self, key: Key, letter: &Letter) -> (Option<Key>, Option<Key>) {
        let Some(sequence) = letter.sequence else { return (None, None) };
        let before = self.sequences.range((sequence, 0)..(sequence, key)).next_back();
        let after = self.sequences.range((sequence, key + 1)..=(sequence, Key::MAX)).next();
        (before.map(|(_, key)| *key), after.map(|(_, key)| *key))
    }

    pub fn settled(&self) -> usize {
        self.recent.len() + self.older.len()
    }

    pub fn unsettled(&self) -> usize {
        self.letters.len() - self.settled()
    }

    pub fn oldest_settled(&self) -> Option<(Millis, Key)> {
        self.older.first().or(self.recent.first()).copied()
    }

    pub fn is_shown(&self, key: Key, letter: &Letter) -> bool {
        !matches!(letter.state, State::Settled(at, _) if !self.recent.contains(&(at, key)))
    }

    pub fn add(&mut self, key: Key, letter: Box<Letter>) {
        self.names.insert(name(&letter.kind.service, &letter.id), key);
        self.put(key, letter);
    }

    pub fn remove(&mut self, key: Key) {
        let was_shown = self.letters.get(&key).is_some_and(|letter| self.is_shown(key, letter));
        let Some(letter) = self.take(key) else { return };
        self.names.remove(&name(&letter.kind.service, &letter.id));
        if let Some(echo) = letter.echo.filter(|echo| self.echoes.get(echo) == Some(&key)) {
            self.echoes.remove(&echo);
        }
        self.hidden.extend(was_shown.then(|| letter.name()));
        self.changed.insert(key);
    }

    pub fn take(&mut self, key: Key) -> Option<Box<Letter>> {
        let letter = self.letters.remove(&key)?;
        let tally = self.kinds.get_mut(&letter.kind)?;
        match letter.state {
            State::Waiting(at) | State::Running(at) => {
                tally.waiting -= 1;
                let lane = self.lanes.get_mut(&tally.route)?;
                lane.due.remove(&(at, key));
                lane.rounds.remove(&(letter.round_at, key));
                if self.running.remove(&(at, key)) {
                    lane.running -= 1;
                    lane.running_kib -= usize::from(letter.kib);
                }
            }
            State::Parked(..) => tally.parked -= 1,
            State::Settled(at, _) => {
                tally.settled -= 1;
                self.recent.remove(&(at, key));
                self.older.remove(&(at, key));
            }
        }
        Some(letter)
    }

    /// Puts a letter in that is new or has changed.
    pub fn put(&mut self, key: Key, mut letter: Box<Letter>) {
        if self.kinds.len() >= KINDS && !self.kinds.contains_key(&letter.kind) {
            Arc::make_mut(&mut letter.kind).error =
                Some("(one of too many different errors)".into());
        }
        letter.revision = self.revision;
        self.index(key, letter);
    }

    fn index(&mut self, key: Key, mut letter: Box<Letter>) {
        letter.kind = self.intern(letter.kind.clone());
        let is_first = self.keep_order(key, &letter);
        if let Some(echo) = letter.echo.filter(|_| !letter.history.is_empty()) {
            self.echoes.entry(echo).and_modify(|last| *last = key.max(*last)).or_insert(key);
        }
        let tally = self.kinds.get_mut(&letter.kind).expect("the kind has just been interned");
        if !matches!(letter.state, State::Settled(..)) {
            tally.example = letter.failure.clone();
        }
        match letter.state {
            State::Waiting(at) | State::Running(at) => {
                tally.waiting += 1;
                let lane = self.lanes.entry(tally.route.clone()).or_default();
                lane.rounds.insert((letter.round_at, key));
                if letter.state == State::Running(at) {
                    lane.running += u32::from(self.running.insert((at, key)));
                    lane.running_kib += usize::from(letter.kib);
                } else if is_first {
                    lane.due.insert((at, key));
                }
            }
            State::Parked(..) => tally.parked += 1,
            State::Settled(at, _) => {
                tally.settled += 1;
                self.recent.insert((at, key));
            }
        }
        self.letters.insert(key, letter);
        self.changed.insert(key);
        if self.recent.len() > RECENT
            && let Some((at, key)) = self.recent.pop_first()
        {
            self.older.insert((at, key));
            if let Some(letter) = self.letters.get_mut(&key) {
                self.hidden.push(letter.name());
                // A letter that is yet to be stored needs its history.
                if !self.changed.contains(&key) {
                    letter.drop_details();
                }
            }
        }
    }

    pub fn intern(&mut self, mut kind: Arc<Kind>) -> Arc<Kind> {
        if !self.kinds.contains_key(&kind) {
            // A stored kind may be older than the rules for masking.
            Arc::make_mut(&mut kind).error = kind.error.as_deref().map(mask::text);
        }
        if let Some((known, _)) = self.kinds.get_key_value(&kind) {
            return known.clone();
        }
        let plan = self.plan(&kind);
        let route = Route::new(&kind, &plan);
        let tally = Tally { plan, route, waiting: 0, parked: 0, settled: 0, example: None };
        self.kinds.insert(kind.clone(), tally);
        kind
    }

    /// Says whether no earlier letter holds this one back. One that settles lets the next go.
    fn keep_order(&mut self, key: Key, letter: &Letter) -> bool {
        let Some(sequence) = letter.sequence else { return true };
        let is_settled = matches!(letter.state, State::Settled(..));
        if is_settled {
            self.sequences.remove(&(sequence, key));
        } else {
            self.sequences.insert((sequence, key));
        }
        let first =
            self.sequences.range((sequence, 0)..=(sequence, Key::MAX)).next().map(|(_, key)| *key);
        if let Some(next) = first.filter(|_| is_settled)
            && let Some(letter) = self.letters.get(&next)
            && let State::Waiting(due) = letter.state
            && let Some(lane) =
                self.kinds.get(&letter.kind).and_then(|tally| self.lanes.get_mut(&tally.route))
        {
            lane.due.insert((due, next));
        }
        first == Some(key)
    }

    /// Indexes all letters anew, in their order, since plans decide lanes.
    pub fn reindex(&mut self, settings: Arc<LetterSettings>) {
        let Self { letters, names, changed, hidden, lanes, echoes, revision, .. } =
            std::mem::take(self);
        let paces: Vec<_> = lanes.into_iter().map(|(route, lane)| (route, lane.pace)).collect();
        *self = Self { settings, names, echoes, revision, ..Self::default() };
        for (key, letter) in letters {
            self.index(key, letter);
            self.changed.clear();
            self.hidden.clear();
        }
        for (_, key) in self.older.iter().filter(|(_, key)| !changed.contains(key)) {
            self.letters.entry(*key).and_modify(|letter| letter.drop_details());
        }
        for (route, pace) in paces {
            self.lanes.entry(route).and_modify(|lane| lane.pace = pace);
        }
        (self.changed, self.hidden) = (changed, hidden);
    }

    /// Takes back a stored letter. Nothing but [`reindex`](Self::reindex) may follow a restore.
    pub fn restore(&mut self, key: Key, letter: Option<Box<Letter>>) {
        let Some(mut letter) = letter else { return drop(self.letters.remove(&key)) };
        if letter.failure.is_none() {
            // Format 1 has the real text of an error only in the attempt that met it.
            let mut results =
                letter.history.iter().rev().filter_map(|attempt| attempt.result.clone());
            letter.failure = results.find(|result| letter.kind.describes(result.error.as_deref()));
        }
        letter.kind = self.intern(letter.kind.clone());
        let results = letter.history.iter_mut().filter_map(|attempt| attempt.result.as_mut());
        for result in results.chain(&mut letter.failure) {
            *result = self.answers.share(result);
        }
        if letter.discarded.is_some() {
            if letter.discarded != self.last_discard {
                self.last_discard = letter.discarded.take();
            }
            letter.discarded = self.last_discard.clone();
        }
        self.letters.insert(key, letter);
    }

    pub fn index_names(&mut self) {
        for (key, letter) in &self.letters {
            self.names.insert(name(&letter.kind.service, &letter.id), *key);
        }
    }

    /// Drops the kinds and lanes that have no letter left.
    pub fn tidy(&mut self) {
        self.kinds.retain(|_, tally| tally.waiting + tally.parked + tally.settled > 0);
        self.lanes.retain(|_, lane| !lane.rounds.is_empty());
    }
}
