//! Keeping the ledger, the shard's view and the fleet up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Letters;
use super::letter::{Key, Kind, Letter, State};
use super::view::{Hold, HoldView, LetterGroup, LetterShardView, LetterView};
use crate::api::view::{Table, View, ViewChange};
use crate::domain::delivery::{Interests, LetterFigures, LetterReading, MinuteMean, Row};
use crate::domain::journal::{Entry, Event, FLEET, to_json};
use crate::events::{Decision, DecisionKind, DecisionSource, Millis, ServiceName};
use crate::runtime::batch::Batch;

const EVERY: Millis = 1_000;
const EVERY_IF_EMPTY: Millis = 5_000;
/// News is shown after no more than this.
const SOONEST: Millis = 50;
/// Bounds on what is shown and told.
const SERVICES: usize = 5_000;
const GROUPS: usize = 1_000;

#[derive(Default)]
pub struct Shown {
    at: Option<Millis>,
    pub is_outdated: bool,
    /// Whether the alert for `max_letters` stands. It is stored, so that a restart leaves it alone.
    pub is_full: bool,
    /// When a restore lost the attempts that the failure rates were made of.
    pub restored_at: Option<Millis>,
    interests: Interests,
    results: BTreeMap<ServiceName, Results>,
}

/// Counts of attempts, failed and succeeded.
#[derive(Default)]
struct Results {
    all: [u64; 2],
    failures: MinuteMean,
}

impl Shown {
    pub fn count(&mut self, service: &ServiceName, ok: bool, now: Millis) {
        let results = self.results.entry(service.clone()).or_default();
        results.all[usize::from(ok)] += 1;
        results.failures.add((!ok).into(), now);
    }
}

impl Letters {
    pub(super) fn row(&self, key: Key, letter: &Letter) -> Option<Row> {
        if !self.stock.is_shown(key, letter) {
            return None;
        }
        let (due_at, ended_at, cause, outcome) = match letter.state {
            State::Waiting(due) => (Some(due), None, None, None),
            State::Running(_) => (None, None, None, None),
            State::Parked(at, cause) => (None, Some(at), Some(cause), None),
            State::Settled(at, ending) => (None, Some(at), None, Some(ending)),
        };
        let before = self.stock.neighbours(key, letter).0.filter(|_| outcome.is_none());
        let view = LetterView {
            id: letter.id.to_string(),
            kind: Arc::new(Kind {
                error: letter.error().map(Into::into),
                ..Kind::clone(&letter.kind)
            }),
            row: letter.kind.row(),
            state: letter.state.word(),
            received_at: letter.received_at,
            attempts: letter.attempts,
            due_at,
            ended_at,
            cause,
            outcome,
            correlation_id: letter.correlation_id.as_deref().map(str::to_owned),
            history: letter.history.to_vec(),
            offset: key,
            discarded: letter.discarded.clone(),
            behind: before.and_then(|key| Some(self.stock.letters.get(&key)?.id.to_string())),
            held: None,
        };
        let order =
            format!("{}\t{}\t{key:012x}\t{}", letter.kind.service, view.state as u8, letter.id);
        Some(Row { name: letter.name(), content: Some((order, to_json(&view))) })
    }

    pub(super) fn show(&mut self, changed: &BTreeSet<Key>, now: Millis, effects: &mut Batch) {
        effects.rows.extend(self.stock.hidden.drain(..).map(|name| Row { name, content: None }));
        // The row of an ordered letter names the one before it, so it changes when that one settles.
        let followers = changed.iter().filter_map(|key| {
            let letter = self.stock.letters.get(key)?;
            self.stock
                .neighbours(*key, letter)
                .1
                .filter(|_| matches!(letter.state, State::Settled(..)))
        });
        let keys = changed.iter().copied().chain(followers);
        effects.rows.extend(keys.filter_map(|key| self.row(key, self.stock.letters.get(&key)?)));
        self.alert_when_full(now, effects);
        let is_asked = |service: &ServiceName, target: &Option<_>| {
            self.shown.interests.get(service).is_some_and(|targets| {
                target.as_ref().is_none_or(|target| targets.contains(target))
            })
        };
        let mut unknown =
            self.stock.lanes.iter().filter(|(_, lane)| lane.hold == Some(Hold::Unknown));
        let every = if self.shown.is_outdated
            || unknown.any(|(route, _)| !is_asked(&route.service, &route.target))
        {
            SOONEST
        } else if self.stock.kinds.is_empty() {
            EVERY_IF_EMPTY
        } else {
            EVERY
        };
        match self.shown.at.map(|at| at + every) {
            Some(due) if due > now => self.wake_at(due),
            _ => self.summarize(now, effects),
        }
    }

    fn alert_when_full(&mut self, now: Millis, effects: &mut Batch) {
        let (stored, limit) =
            (self.stock.unsettled(), self.stock.settings.max_letters.get() as usize);
        let is_full = stored >= limit || (self.shown.is_full && stored * 10 > limit * 9);
        if std::mem::replace(&mut self.shown.is_full, is_full) != is_full {
            let (command, news) = if is_full {
                (
                    DecisionKind::Alert,
                    "new ones wait in Kafka until some are settled or discarded, or the limit is raised",
                )
            } else {
                (DecisionKind::Resolve, "there is room again")
            };
            let reason = format!(
                "{stored} letters are stored, and dead_letters.max_letters is {limit}: {news}"
            );
            effects.decide(Decision {
                command,
                source: DecisionSource::Default,
                changed: true,
                reason,
                at: now,
                ..Decision::default()
            });
            self.store_alert(effects);
            self.shown.is_outdated = true;
        }
    }

    fn summarize(&mut self, now: Millis, effects: &mut Batch) {
        self.stock.tidy();
        let (services, interests) = (self.figures(now), self.interests());
        let targets: BTreeSet<_> = self.stock.kinds.keys().map(|kind| kind.target_name()).collect();
        self.targets.retain(|name, _| targets.contains(name.as_str()));
        let holds = self.stock.lanes.iter().filter_map(|(route, lane)| {
            let mut view = HoldView::new(route, lane.hold?, lane.rounds.len() as u64);
            if let Some(fault) = self
                .control_topics
                .fault(&route.service)
                .filter(|_| view.hold == Hold::NoControlTopic)
            {
                (view.reason, view.cure) = (fault.reason.clone(), fault.cure.to_owned());
            }
            Some(view)
        });
        let view = LetterShardView {
            shard: self.shard,
            at: now,
            stored: self.stock.unsettled() as u64,
            full: self.shown.is_full,
            services: services.clone(),
            groups: self.groups(),
            holds: holds.take(GROUPS).collect(),
            orders: self.bulks.views(),
        };
        let view = Some(View::LetterShard(Arc::new(view)));
        effects.views.push(ViewChange {
            table: Table::LetterShard,
            name: LetterShardView::NAME.into(),
            view,
        });
        let reading = LetterReading {
            shard: self.shard,
            shards: self.peers as i32 * 2,
            services,
            interests: interests.clone(),
            restored_at: self.shown.restored_at,
        };
        effects.told.push((FLEET, Entry::observed(now, Event::LetterReading(Box::new(reading)))));
        (self.shown.at, self.shown.is_outdated, self.shown.interests) =
            (Some(now), false, interests);
    }

    /// Beside those that wait, the ones whose next letter should not have to wait for an answer.
    fn interests(&self) -> Interests {
        let waiting = self.stock.lanes.keys().map(|route| (&route.service, &route.target));
        let others: BTreeSet<_> =
            self.stock.kinds.keys().map(|kind| (&kind.service, &kind.target)).collect();
        let mut interests = Interests::new();
        for (service, target) in waiting.chain(others.into_iter().take(GROUPS)) {
            interests.entry(service.clone()).or_default().extend(target.clone());
        }
        interests
    }

    fn figures(&mut self, now: Millis) -> BTreeMap<ServiceName, LetterFigures> {
        let mut all: BTreeMap<ServiceName, LetterFigures> = BTreeMap::new();
        for (kind, tally) in &self.stock.kinds {
            if all.len() < SERVICES || all.contains_key(&kind.service) {
                let figures = all.entry(kind.service.clone()).or_default();
                (figures.waiting, figures.parked) =
                    (figures.waiting + tally.waiting, figures.parked + tally.parked);
            }
        }
        for (route, lane) in &self.stock.lanes {
            if let Some((figures, (since, _))) =
                all.get_mut(&route.service).zip(lane.rounds.first())
            {
                figures.oldest_age_ms = figures.oldest_age_ms.max((now - since).max(0) as u64);
            }
        }
        self.shown.results.retain(|service, results| {
            let Some(figures) = all.get_mut(service) else { return false };
            figures.failure_rate = results.failures.mean(now);
            [figures.failed, figures.succeeded] = results.all;
            true
        });
        all
    }

    fn groups(&self) -> Vec<LetterGroup> {
        // Kinds that differ only in their queue, policy and the like share a row.
        let mut rows = BTreeMap::new();
        for (kind, tally) in
            self.stock.kinds.iter().filter(|(_, tally)| tally.waiting + tally.parked > 0)
        {
            let (.., waiting, parked) = rows
                .entry((&kind.service, &kind.target, kind.status, &kind.exception, &kind.error))
                .or_insert((kind, &tally.example, 0, 0));
            (*waiting, *parked) = (*waiting + tally.waiting, *parked + tally.parked);
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|(.., waiting, parked)| std::cmp::Reverse(waiting + parked));
        let groups =
            rows.into_iter().take(GROUPS).map(|(kind, example, waiting, parked)| LetterGroup {
                service: kind.service.clone(),
                target: kind.target.clone(),
                status: kind.status,
                exception: kind.exception.clone(),
                error: kind.error.clone(),
                example: example.as_ref().and_then(|failure| failure.error.clone()),
                row: kind.row(),
                waiting,
                parked,
            });
        groups.collect()
    }
}
