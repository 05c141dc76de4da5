//! Replaying and discarding, a part in each step.
//!
//! A selection is fixed when it starts. It takes only letters that were there and have not failed
//! again since, and it passes over them once, in their order. So it never meets its own failures.
//! An order with the token of a dry run takes only what that counted: see [`super::selection`].

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::letter::{Cause, Discard, Key, Letter, State};
use super::matching::Matcher;
use super::selection::Selection;
use super::stock::Stock;
use super::view::BulkView;
use super::{AT_ONCE, Letters};
use crate::domain::delivery::{RateLimiter, abbreviate};
use crate::events::{
    Command, Decision, DecisionKind, DecisionSource, DependencyName, Ending, Invalid, LetterFilter,
    LetterState, Millis, Override, Span, limits,
};
use crate::runtime::batch::Batch;

const MOST_RUNNING: usize = 100;
const SHOWN_ENDED: usize = 50;
/// Letters that one step passes over, taken or not.
const SCAN: usize = 50_000;
/// Each discarded letter is stored with so much of the reason. Its outcome has all of it.
const REASON_BYTES: usize = 500;

#[derive(Default)]
pub struct Bulks {
    pub running: BTreeMap<u64, Bulk>,
    pub changed: BTreeSet<u64>,
    ended: VecDeque<BulkView>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bulk {
    pub(super) order: Override,
    /// For a dry run and an order with its token, the last revision whose letters are taken.
    #[serde(default)]
    pub(super) revision: Option<u64>,
    /// Those that the order names.
    named: Option<BTreeSet<Key>>,
    /// Whether Weir ordered it, for a new version of the target.
    is_automatic: bool,
    started_at: Millis,
    /// The keys that are still to be passed over.
    left: std::ops::Range<Key>,
    selected: u64,
    done: u64,
    /// Which of the named letters it leaves out, and why.
    #[serde(default)]
    notes: Vec<String>,
    #[serde(skip)]
    pace: RateLimiter,
}

impl Bulk {
    pub(super) fn candidates<'a>(
        &'a self,
        stock: &'a Stock,
    ) -> Box<dyn Iterator<Item = (Key, &'a Letter)> + 'a> {
        match &self.named {
            Some(keys) => Box::new(
                keys.range(self.left.clone())
                    .filter_map(|key| Some((*key, &**stock.letters.get(key)?))),
            ),
            None => Box::new(
                stock.letters.range(self.left.clone()).map(|(key, letter)| (*key, &**letter)),
            ),
        }
    }

    pub(super) fn test<'a>(&'a self, stock: &'a Stock) -> impl Fn(&Letter) -> bool + 'a {
        // Revisions tell exactly what has changed, so the clocks of two owners need not agree.
        let (order, started_at) =
            (&self.order, self.revision.map_or(self.started_at, |_| Millis::MAX));
        let filter = order.filter.as_ref().map(Matcher::new);
        let takes_waiting = self.named.is_some()
            || order
                .filter
                .as_ref()
                .is_some_and(|filter| filter.state == Some(LetterState::Waiting));
        move |letter| {
            let is_eligible = match (order.command, letter.state) {
                (_, State::Settled(..)) => false,
                // The call may yet take effect.
                (_, State::Running(_)) => false,
                (Command::Discard, state) => {
                    let last =
                        letter.history.last().filter(|last| last.ended_at > Some(started_at));
                    let has_changed =
                        last.is_some() || matches!(state, State::Parked(at, _) if at > started_at);
                    let was_running = last.is_some_and(|last| last.started_at <= started_at);
                    !was_running && (filter.is_none() || !has_changed)
                }
                (_, State::Parked(at, cause)) if self.is_automatic => {
                    at <= started_at
                        && matches!(cause, Cause::Exhausted | Cause::Deadline | Cause::Policy)
                        && stock.plan(&letter.kind).replay_on_new_version
                }
                (_, State::Parked(at, cause)) => at <= started_at && cause != Cause::TooLarge,
                (_, State::Waiting(_)) => {
                    takes_waiting
                        && letter.history.last().is_none_or(|last| last.started_at <= started_at)
                }
            };
            is_eligible
                && self.revision.is_none_or(|last| letter.revision <= last)
                && order.service.as_ref() == Some(&letter.kind.service)
                && filter.as_ref().is_none_or(|filter| filter.matches(letter))
        }
    }

    fn view(&self, reason: String, is_over: bool) -> BulkView {
        BulkView {
            order: self.order.clone(),
            started_at: self.started_at,
            selected: self.selected,
            done: self.done,
            over: is_over,
            reason,
            selection: self.token(),
        }
    }

    /// The token for the letters that a dry run has counted.
    fn token(&self) -> Option<String> {
        let revision = self.revision.filter(|_| self.order.dry_run == Some(true))?;
        Some(Selection::new(&self.order, revision, self.selected).to_string())
    }

    fn decision(&self, command: DecisionKind, reason: String, now: Millis) -> Decision {
        let order = &self.order;
        Decision {
            service: order.service.clone(),
            command,
            source: if self.is_automatic {
                DecisionSource::Default
            } else {
                DecisionSource::Override
            },
            reason,
            signals: [("selected".into(), self.selected.into()), ("done".into(), self.done.into())]
                .into(),
            override_id: order.id.clone(),
            by: order.by.clone(),
            at: now,
            ..Decision::default()
        }
    }
}

impl Bulks {
    pub fn views(&self) -> Vec<BulkView> {
        self.ended
            .iter()
            .cloned()
            .chain(self.running.values().map(|bulk| bulk.view(String::new(), false)))
            .collect()
    }

    fn show_ended(&mut self, view: BulkView) {
        self.ended.push_back(view);
        self.ended.drain(..self.ended.len().saturating_sub(SHOWN_ENDED));
    }
}

impl Letters {
    pub(super) fn overrule(
        &mut self,
        order: &Override,
        now: Millis,
        effects: &mut Batch,
    ) -> Result<(), Invalid> {
        limits::at_most(
            "replays and discards under way",
            self.bulks.running.len() + 1,
            MOST_RUNNING,
        )?;
        let confirmed = Selection::of(order, self.stock.revision)?;
        let revision = match confirmed {
            Some(selection) => Some(selection.revision),
            None => (order.dry_run == Some(true)).then(|| self.close_revision(effects)),
        };
        let mut bulk = self.select(order.clone(), revision, false, now);
        if let Some(selection) = confirmed {
            selection.check_count(bulk.selected)?;
            if let changed @ 1.. = selection.count - bulk.selected {
                let counted = selection.count;
                bulk.notes
                    .push(format!("left out as changed since the dry run: {changed} of {counted}"));
            }
        }
        self.begin_bulk(bulk, now, effects);
        Ok(())
    }

    pub(super) fn replay_for_version(
        &mut self,
        target: &DependencyName,
        version: &str,
        now: Millis,
        effects: &mut Batch,
    ) {
        let parked = self
            .stock
            .kinds
            .iter()
            .filter(|(kind, tally)| tally.parked > 0 && kind.target.as_ref() == Some(target));
        for service in parked.map(|(kind, _)| kind.service.clone()).collect::<BTreeSet<_>>() {
            let order = Override {
                service: Some(service),
                filter: Some(LetterFilter {
                    target: Some(target.clone()),
                    ..LetterFilter::default()
                }),
                reason: Some(format!("{target} has a new version, {version}")),
                ..Override::new(Command::Replay)
            };
            let bulk = self.select(order, None, true, now);
            if bulk.selected > 0 {
                self.begin_bulk(bulk, now, effects);
            }
        }
    }

    /// Fixes and counts the letters of an order, and changes nothing.
    fn select(
        &self,
        order: Override,
        revision: Option<u64>,
        is_automatic: bool,
        now: Millis,
    ) -> Bulk {
        let stock = &self.stock;
        let service = order.service.as_deref().unwrap_or_default();
        let named = order
            .letters
            .as_ref()
            .map(|ids| ids.iter().filter_map(|id| stock.find(service, id)).collect());
        let end = stock.letters.last_key_value().map_or(0, |(key, _)| key + 1);
        let mut bulk = Bulk {
            order,
            revision,
            named,
            is_automatic,
            started_at: now,
            left: 0..end,
            selected: 0,
            done: 0,
            notes: Vec::new(),
            pace: RateLimiter::default(),
        };
        (bulk.selected, bulk.notes) = self.survey(&bulk);
        bulk.pace.restart(now);
        bulk
    }

    fn begin_bulk(&mut self, bulk: Bulk, now: Millis, effects: &mut Batch) {
        let (selected, notes) = (bulk.selected, bulk.notes.clone());
        let (command, is_dry) = (bulk.order.command, bulk.order.dry_run == Some(true));
        let count = match selected {
            0 => "no effect: no letter is selected".into(),
            _ if is_dry => format!("dry run: it would {command} {selected}"),
            _ => format!("{selected} selected"),
        };
        let why = bulk.order.reason.clone().unwrap_or_else(|| format!("{command} ordered"));
        let reason = [why, count].into_iter().chain(notes).collect::<Vec<_>>().join("; ");
        let changed = selected > 0 && !is_dry;
        effects.decide(Decision {
            changed,
            dry_run: is_dry,
            selection: bulk.token(),
            ..bulk.decision(command.into(), reason.clone(), now)
        });
        self.shown.is_outdated = true;
        if changed {
            let number = self.bulks.running.last_key_value().map_or(0, |(number, _)| number + 1);
            self.bulks.running.insert(number, bulk);
            self.bulks.changed.insert(number);
        } else {
            self.bulks.show_ended(bulk.view(reason, true));
        }
    }

    pub(super) fn run_bulks(&mut self, now: Millis, effects: &mut Batch) {
        let share = (AT_ONCE / self.bulks.running.len().max(1)).max(1);
        for (number, mut bulk) in std::mem::take(&mut self.bulks.running) {
            let keys = bulk.advance(&self.stock, share, now);
            self.bulks.changed.extend((!keys.is_empty() || bulk.left.is_empty()).then_some(number));
            let Override { command, by, reason, id, .. } = &bulk.order;
            let discard = (*command == Command::Discard && !keys.is_empty()).then(|| {
                let reason = reason.as_deref().map(|reason| abbreviate(reason, REASON_BYTES));
                Arc::new(Discard { by: by.clone(), reason, override_id: id.clone() })
            });
            keys.into_iter().for_each(|key| self.obey(&bulk.order, &discard, key, now, effects));
            if bulk.left.is_empty() {
                let did =
                    if bulk.order.command == Command::Replay { "replayed" } else { "discarded" };
                let reason = format!("{did} {} of {} selected", bulk.done, bulk.selected);
                effects.decide(bulk.decision(DecisionKind::Applied, reason.clone(), now));
                let reason = [&[reason], &bulk.notes[..]].concat().join("; ");
                self.bulks.show_ended(bulk.view(reason, true));
                self.shown.is_outdated = true;
            } else {
                self.wake_at(bulk.pace.next());
                self.bulks.running.insert(number, bulk);
            }
        }
    }

    fn obey(
        &mut self,
        order: &Override,
        discard: &Option<Arc<Discard>>,
        key: Key,
        now: Millis,
        effects: &mut Batch,
    ) {
        let Some(mut letter) = self.stock.take(key) else { return };
        if order.command == Command::Replay {
            let is_open = letter.open_attempt().is_some();
            (letter.state, letter.round_at, letter.free) =
                (State::Waiting(now), now, letter.attempts - u32::from(is_open));
        } else {
            letter.discarded = discard.clone();
            let by = order.by.as_ref().map_or(String::new(), |by| format!(" by {by}"));
            let why = order.reason.as_ref().map_or(String::new(), |why| format!(": {why}"));
            self.end(
                &mut letter,
                State::Settled(now, Ending::Discarded),
                format!("discarded{by}{why}"),
                None,
                effects,
            );
        }
        self.stock.put(key, letter);
    }
}

impl Bulk {
    /// The letters whose turn it is.
    fn advance(&mut self, stock: &Stock, most: usize, now: Millis) -> Vec<Key> {
        let (mut keys, mut pace, mut next) = (Vec::new(), self.pace, self.left.end);
        {
            let test = self.test(stock);
            for (count, (key, letter)) in self.candidates(stock).enumerate() {
                let is_selected = test(letter);
                if count >= SCAN || (is_selected && (keys.len() >= most || pace.next() > now)) {
                    next = key;
                    break;
                }
                if is_selected {
                    keys.push(key);
                    self.order
                        .rate
                        .into_iter()
                        .for_each(|rate| pace.take(rate.into(), Span::default(), now));
                }
            }
        }
        (self.pace, self.left.start, self.done) = (pace, next, self.done + keys.len() as u64);
        keys
    }
}
