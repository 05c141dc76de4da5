//! Decides which dead letters a replay or a discard takes, and explains which it leaves out.
//!
//! An operation takes only letters that existed at its start and have not failed again since, so a
//! replay never meets its own failures.
//!
//! A *parked* letter is not retried, and waits for a replay or a discard. A *settled* letter has
//! its final outcome. A letter's [`Kind`] holds the properties that many letters share, such as the
//! service and the topic, and determines its retry policy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::readers::{ReplayTopics, list};
use crate::domain::dead_letters::filter::Matcher;
use crate::domain::dead_letters::letter::{Kind, Letter, ParkCause, State};
use crate::domain::dead_letters::routes::Destination;
use crate::domain::dead_letters::store::LetterStore;
use crate::domain::delivery::RetryMode;
use crate::events::{Command, LetterState, Millis, Override};

pub struct Selector<'a> {
    store: &'a LetterStore,
    request: &'a Override,
    filter: Option<Matcher<'a>>,
    /// Letters with a later [`Letter::revision`] have changed since the dry run, and are left out.
    /// This is set for a dry run, and for a request that confirms a dry run with its token.
    revision: Option<u64>,
    /// Letters that were attempted or parked after this time are left out.
    cutoff: Millis,
    /// Whether Weir started the replay itself, because a new version was deployed of the system
    /// that the letters failed to reach.
    is_automatic: bool,
}

/// The letters that an operation is about to take, as far as they have been counted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub selected: u64,
    /// How many of them are parked because their call may have taken effect.
    in_doubt: u64,
    /// The topics to which records would be republished. Only the dry run of a replay lists any.
    pub replay_topics: ReplayTopics,
    #[serde(default)]
    pub routes: RouteCounts,
    /// How many Kafka records a replay takes to each destination, by the words for that.
    #[serde(default)]
    destinations: BTreeMap<String, u64>,
}

/// How many of a replay's Kafka records go to their service alone, and how many to their topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteCounts {
    pub to_consumer: u64,
    pub to_topic: u64,
}

impl<'a> Selector<'a> {
    pub fn new(
        store: &'a LetterStore,
        request: &'a Override,
        revision: Option<u64>,
        started_at: Millis,
        is_automatic: bool,
    ) -> Self {
        // A revision is a counter that shows exactly which letters have changed, so it replaces the
        // cutoff time. A time is less exact, because another Weir node, whose clock differs, may
        // take over the operation.
        let cutoff = if revision.is_some() { Millis::MAX } else { started_at };
        let filter = request.filter.as_ref().map(Matcher::new);
        Self { store, request, filter, revision, cutoff, is_automatic }
    }

    /// Returns a selector for the overflow: letters that stayed in Kafka because their service had
    /// used up its share of Weir's memory. They enter the store only after the operation has
    /// started, so neither a revision nor a time leaves them out.
    pub fn for_overflow(store: &'a LetterStore, request: &'a Override) -> Self {
        Self::new(store, request, Some(u64::MAX), Millis::MAX, false)
    }

    pub fn takes(&self, letter: &Letter) -> bool {
        self.is_eligible(letter)
            && !self.has_later_revision(letter)
            && self.request.service.as_ref() == Some(&letter.kind.service)
            && self.filter.as_ref().is_none_or(|filter| filter.matches_letter(letter))
    }

    fn has_later_revision(&self, letter: &Letter) -> bool {
        self.revision.is_some_and(|last| letter.revision > last)
    }

    /// Returns whether the letter's state allows the command.
    fn is_eligible(&self, letter: &Letter) -> bool {
        let (request, cutoff) = (self.request, self.cutoff);
        match (request.command, letter.state) {
            // The call of a running letter may yet take effect.
            (_, State::Settled(..) | State::Running(_)) => false,
            // A letter that was running at the cutoff is left out. A discard by filter also leaves
            // out a letter that has changed since then.
            (Command::Discard, state) => {
                let last = letter.history.last().filter(|last| last.ended_at > Some(cutoff));
                let has_changed =
                    last.is_some() || matches!(state, State::Parked(at, _) if at > cutoff);
                let was_running = last.is_some_and(|last| last.started_at <= cutoff);
                !was_running && (self.filter.is_none() || !has_changed)
            }
            // A new version may help a letter that ran out of attempts or time, or whose verdict
            // was `park`.
            (_, State::Parked(at, cause)) if self.is_automatic => {
                at <= cutoff
                    && matches!(
                        cause,
                        ParkCause::Exhausted | ParkCause::Deadline | ParkCause::Policy
                    )
                    && self.store.policy(&letter.kind).replay_on_new_version
            }
            // Weir has not stored the content of a letter that was too large, so it cannot replay
            // it.
            (_, State::Parked(at, cause)) => at <= cutoff && cause != ParkCause::TooLarge,
            // A replay takes a waiting letter only if the request names the letter's id, or filters
            // for the state `waiting`.
            (_, State::Waiting(_)) => {
                let state = request.filter.as_ref().and_then(|filter| filter.state);
                (request.letters.is_some() || state == Some(LetterState::Waiting))
                    && letter.history.last().is_none_or(|last| last.started_at <= cutoff)
            }
        }
    }

    /// Adds the candidates that the operation takes to `tally`. `destination` says where a replay
    /// takes the records of a kind.
    pub fn count(
        &self,
        candidates: impl Iterator<Item = &'a Letter>,
        destination: impl Fn(&Kind) -> Option<Destination>,
        tally: &mut Tally,
    ) {
        let mut kinds = BTreeMap::<&Kind, u64>::new();
        for letter in candidates.filter(|letter| self.takes(letter)) {
            tally.selected += 1;
            tally.in_doubt +=
                u64::from(matches!(letter.state, State::Parked(_, ParkCause::Unrepeatable)));
            if self.request.command == Command::Replay {
                *kinds.entry(&*letter.kind).or_default() += 1;
            }
        }
        for (kind, count) in kinds {
            let destination = destination(kind);
            if let Some(destination) = &destination {
                *tally.destinations.entry(destination.describe()).or_default() += count;
                match destination {
                    Destination::Topic(_) => tally.routes.to_topic += count,
                    _ => tally.routes.to_consumer += count,
                }
            }
            if self.request.dry_run == Some(true) {
                let kind = destination.map_or_else(|| kind.clone(), |it| it.apply(kind));
                self.add_replay_topic(&kind, &mut tally.replay_topics);
            }
        }
    }

    /// Returns what the sender should know, such as which of the named letters are left out.
    pub fn notes(&self, tally: &Tally) -> Vec<String> {
        let ways = tally.destinations.iter().map(|(words, count)| format!("{count} {words}"));
        let (mut notes, in_doubt) = (Vec::from_iter(ways), tally.in_doubt);
        notes.extend(self.notes_on_named_letters());
        if self.request.command == Command::Replay && in_doubt > 0 {
            notes.push(format!(
                "{in_doubt} of them had no idempotency key, and may have taken effect"
            ));
        }
        notes.extend(self.note_on_running_letters());
        notes
    }

    fn notes_on_named_letters(&self) -> Vec<String> {
        let service = self.request.service.as_deref().unwrap_or_default();
        let mut left_out: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for id in self.request.letters.iter().flatten() {
            let why = match self.store.find(service, id).map(|key| &self.store[key]) {
                None => "unknown",
                Some(letter) if self.takes(letter) => continue,
                Some(letter) if letter.state.is_settled() => "settled already",
                Some(letter) if self.has_later_revision(letter) => {
                    "new or changed since the dry run"
                }
                Some(Letter { state: State::Parked(..), .. }) => {
                    "too large to carry, so only to be discarded"
                }
                Some(_) => "in the middle of an attempt",
            };
            left_out.entry(why).or_default().push(id);
        }
        left_out.into_iter().map(|(why, ids)| format!("{why}: {}", list(&ids))).collect()
    }

    fn note_on_running_letters(&self) -> Option<String> {
        // `selection` is the token of the dry run that the request confirms.
        let Override { command, service, letters, selection, .. } = self.request;
        if *command != Command::Discard || letters.is_some() || selection.is_some() {
            return None;
        }
        let count = (self.store.schedule().running().iter())
            .filter(|(_, key)| service.as_ref() == Some(&self.store[*key].kind.service))
            .count();
        (count > 0).then(|| format!("{count} are in the middle of an attempt, and are left out"))
    }

    fn add_replay_topic(&self, kind: &Kind, topics: &mut ReplayTopics) {
        let policy = self.store.policy(kind);
        if policy.mode == RetryMode::Topic
            && let Some(topic) = policy.topic.as_ref().or(kind.writable_topic())
        {
            topics.entry(topic.clone()).or_default().insert(kind.group.clone());
        }
    }
}
