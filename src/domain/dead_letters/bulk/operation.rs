//! One bulk operation, which is a replay or a discard of dead letters, and how far it has come.
//!
//! A dry run only counts the letters. It returns a *token*, with which the real request takes only
//! those letters. [`Selection`] is that token, and its module explains *revisions*.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::readers::{ReplayTopics, TopicReaders};
use super::selection::Selection;
use super::selector::Selector;
use crate::domain::dead_letters::letter::{Key, Letter};
use crate::domain::dead_letters::store::LetterStore;
use crate::domain::delivery::RateLimiter;
use crate::events::{
    Command, Decision, DecisionKind, DecisionSource, Invalid, Millis, Override, Span,
};

/// The most letters that one tick looks at, whether it takes them or not.
const MAX_SCAN: usize = 50_000;

/// An operation scans the letters once, in the order of their arrival. It is stored, so a new owner
/// of the shard finishes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BulkOperation {
    #[serde(rename = "order")]
    request: Override,
    /// The last revision whose letters are taken, for a dry run and for a request with its token.
    #[serde(default)]
    revision: Option<u64>,
    /// The keys of the letters that the request names by id.
    named: Option<BTreeSet<Key>>,
    /// Whether Weir started the replay itself, for a new version of the target.
    is_automatic: bool,
    started_at: Millis,
    /// The keys that are still to be scanned. This is empty for a dry run.
    #[serde(rename = "left")]
    remaining: Range<Key>,
    selected: u64,
    done: u64,
    /// What the sender should know, such as which of the named letters are left out.
    #[serde(default)]
    notes: Vec<String>,
    /// The topics whose consumer groups must be looked up before a dry run is answered.
    #[serde(default, skip_serializing_if = "ReplayTopics::is_empty")]
    awaited_topics: ReplayTopics,
    #[serde(skip)]
    limiter: RateLimiter,
}

impl BulkOperation {
    /// Selects and counts the letters of a request, and changes none of them.
    pub(super) fn new(
        request: Override,
        revision: Option<u64>,
        is_automatic: bool,
        store: &LetterStore,
        now: Millis,
    ) -> Self {
        let service = request.service.as_deref().unwrap_or_default();
        let named = (request.letters.as_ref())
            .map(|ids| ids.iter().filter_map(|id| store.find(service, id)).collect());
        let end = store.range(..).next_back().map_or(0, |(key, _)| key + 1);
        let candidates = candidates(&named, 0..end, store).map(|(_, letter)| letter);
        let preview =
            Selector::new(store, &request, revision, now, is_automatic).preview(candidates);
        let mut limiter = RateLimiter::default();
        limiter.restart(now);
        Self {
            remaining: if request.dry_run == Some(true) { 0..0 } else { 0..end },
            request,
            revision,
            named,
            is_automatic,
            started_at: now,
            selected: preview.selected,
            done: 0,
            notes: preview.notes,
            awaited_topics: preview.replay_topics,
            limiter,
        }
    }

    pub fn request(&self) -> &Override {
        &self.request
    }

    pub fn started_at(&self) -> Millis {
        self.started_at
    }

    /// Returns how many letters matched at the start.
    pub fn selected(&self) -> u64 {
        self.selected
    }

    /// Returns how many letters have been replayed or discarded.
    pub fn done(&self) -> u64 {
        self.done
    }

    /// Returns the token for the letters that a dry run has counted.
    pub fn token(&self) -> Option<String> {
        let revision = self.revision.filter(|_| self.is_dry_run())?;
        Some(Selection::new(&self.request, revision, self.selected).to_string())
    }

    fn is_dry_run(&self) -> bool {
        self.request.dry_run == Some(true)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.remaining.is_empty()
    }

    pub(super) fn awaits_readers(&self) -> bool {
        !self.awaited_topics.is_empty()
    }

    pub(super) fn add_readers(&mut self, readers: &TopicReaders) {
        self.notes.extend(readers.notes(std::mem::take(&mut self.awaited_topics)));
    }

    /// Compares the number of selected letters with the count in the request's token. It fails if
    /// there are more letters, and adds a note if there are fewer.
    pub(super) fn compare_with(&mut self, dry_run: Selection) -> Result<(), Invalid> {
        dry_run.check_count(self.selected)?;
        let counted = dry_run.count;
        if let changed @ 1.. = counted - self.selected {
            self.notes
                .push(format!("left out as changed since the dry run: {changed} of {counted}"));
        }
        Ok(())
    }

    /// Returns when the request's rate allows the next letter.
    pub(super) fn next_start(&self) -> Millis {
        self.limiter.next_start()
    }

    /// Returns up to `limit` letters to act on, and counts them as done.
    pub(super) fn next_batch(
        &mut self,
        store: &LetterStore,
        limit: usize,
        now: Millis,
    ) -> Vec<Key> {
        let selector =
            Selector::new(store, &self.request, self.revision, self.started_at, self.is_automatic);
        let candidates = candidates(&self.named, self.remaining.clone(), store);
        let (mut keys, mut next) = (Vec::new(), self.remaining.end);
        for (scanned, (key, letter)) in candidates.enumerate() {
            let is_taken = selector.takes(letter);
            let must_wait = keys.len() >= limit || self.limiter.next_start() > now;
            if scanned >= MAX_SCAN || (is_taken && must_wait) {
                next = key;
                break;
            }
            if is_taken {
                keys.push(key);
                if let Some(rate) = self.request.rate {
                    self.limiter.record_start(rate.into(), Span::default(), now);
                }
            }
        }
        self.remaining.start = next;
        self.done += keys.len() as u64;
        keys
    }

    /// Returns the decision that answers the request.
    pub(super) fn started_decision(&self, now: Millis) -> Decision {
        let command = self.request.command;
        let why = self.request.reason.clone().unwrap_or_else(|| format!("{command} ordered"));
        let count = match self.selected {
            0 => "no effect: no letter is selected".into(),
            selected if self.is_dry_run() => format!("dry run: it would {command} {selected}"),
            selected => format!("{selected} selected"),
        };
        Decision {
            changed: self.selected > 0 && !self.is_dry_run(),
            dry_run: self.is_dry_run(),
            selection: self.token(),
            ..self.decision(command.into(), self.with_notes(&format!("{why}; {count}")), now)
        }
    }

    /// Returns the decision that reports the end of the operation.
    pub(super) fn finished_decision(&self, now: Millis) -> Decision {
        let verb = if self.request.command == Command::Replay { "replayed" } else { "discarded" };
        let reason = format!("{verb} {} of {} selected", self.done, self.selected);
        self.decision(DecisionKind::Applied, reason, now)
    }

    pub(super) fn with_notes(&self, reason: &str) -> String {
        self.notes.iter().fold(reason.to_owned(), |text, note| text + "; " + note)
    }

    fn decision(&self, command: DecisionKind, reason: String, now: Millis) -> Decision {
        Decision {
            service: self.request.service.clone(),
            command,
            source: if self.is_automatic {
                DecisionSource::Default
            } else {
                DecisionSource::Override
            },
            reason,
            signals: [("selected".into(), self.selected.into()), ("done".into(), self.done.into())]
                .into(),
            override_id: self.request.id.clone(),
            by: self.request.by.clone(),
            at: now,
            ..Decision::default()
        }
    }
}

/// Returns the named letters in a range of keys, or all letters in it if none are named.
fn candidates<'a>(
    named: &'a Option<BTreeSet<Key>>,
    keys: Range<Key>,
    store: &'a LetterStore,
) -> Box<dyn Iterator<Item = (Key, &'a Letter)> + 'a> {
    match named {
        Some(named) => Box::new(named.range(keys).filter_map(|key| Some((*key, store.get(*key)?)))),
        None => Box::new(store.range(keys)),
    }
}
