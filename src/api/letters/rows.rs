//! The API's view of one dead letter, and its row in the sorted table of letters in Redis.
//!
//! A letter's `Key` is its offset on the payloads topic, where Weir stores its content, and so its
//! place in the order of arrival. Its `Kind` holds the properties that many letters share, such as
//! the service and the error. A letter is *parked* while it waits for an operator, and *settled*
//! once it has its final outcome. A *hold* is a reason not to retry a set of letters for now, such
//! as that their service is paused. That set is a *backlog*, and the API calls its id a `lane`.
//!
//! The API also groups a service's letters by their failure. It compares errors by *signature*, the
//! first line with its numbers masked. A view's `row` is the id of that group, not of a [`Row`].

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::holds::{HoldView, backlog_digest};
use crate::api::row::Row;
use crate::domain::dead_letters::{
    Attempt, BacklogId, Candidate, Discard, Edit, EffectivePolicy, Key, Kind, Letter, LetterStore,
    Matcher, ParkCause, State,
};
use crate::domain::delivery::LetterSettings;
use crate::domain::machine::to_json;
use crate::events::{Ending, Labels, LetterState, Millis};

/// One dead letter, without its payload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LetterView {
    pub id: String,
    /// In a view, the `error` of the kind is the real text and not the signature.
    #[serde(flatten)]
    pub kind: Arc<Kind>,
    /// The `row` of the letter's group by error.
    #[serde(default)]
    pub row: String,
    pub state: LetterState,
    pub received_at: Millis,
    pub attempts: u32,
    /// When the next attempt is due, unless one is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Millis>,
    /// When the letter was parked or settled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<ParkCause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Ending>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    pub history: Vec<Attempt>,
    /// The offset of the letter's record on its shard's partition of the payloads topic.
    pub offset: Key,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub discarded: Option<Arc<Discard>>,
    /// Set if the letter is an operator's edit of another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<Box<Edit>>,
    /// A digest of the content, by which an import tells a duplicate from another letter. The API
    /// leaves it out, since it would confirm a guess at the content.
    #[schema(ignore)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The id of the previous letter with the same order key, which must be settled first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind: Option<String>,
    /// The `lane` of the letter's hold, if its service names too many targets or queues and the
    /// letter waits together with those of others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lane: Option<String>,
    /// What keeps the letter from its next attempt. It is added when the letter is read, so that a
    /// hold does not rewrite every row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<HoldView>,
}

impl LetterView {
    fn new(store: &LetterStore, key: Key, letter: &Letter) -> Self {
        let (due_at, ended_at, cause, outcome) = match letter.state {
            State::Waiting(due) => (Some(due), None, None, None),
            State::Running(_) => (None, None, None, None),
            State::Parked(at, cause) => (None, Some(at), Some(cause), None),
            State::Settled(at, ending) => (None, Some(at), None, Some(ending)),
        };
        let previous = store.previous_in_order(key, letter).filter(|_| outcome.is_none());
        // The number of backlogs is limited, and beyond that letters share a *pooled* one. Its id
        // does not follow from the letter's kind, so the view has to carry it.
        let pooled = due_at.map(|_| store.backlog_of(key, letter)).filter(|id| id.is_pooled);
        let kind = Kind { error: letter.error().map(Into::into), ..Kind::clone(&letter.kind) };
        Self {
            id: letter.id.to_string(),
            kind: Arc::new(kind),
            row: letter.kind.row(),
            state: letter.state.public(),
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
            edit: letter.edit.clone(),
            digest: Some(format!("{:x}", letter.digest)),
            behind: previous.and_then(|key| Some(store.get(key)?.id.to_string())),
            lane: pooled.as_ref().map(backlog_digest),
            held: None,
        }
    }

    /// Returns the one among `holds` that applies to this letter. `labels` are its service's.
    pub fn find_hold(
        &self,
        holds: &[HoldView],
        labels: Option<&Labels>,
        settings: &LetterSettings,
    ) -> Option<HoldView> {
        // Only a letter that waits for its next attempt can be held.
        self.due_at?;
        let policy = EffectivePolicy::new(&self.kind, labels, settings);
        let own = || backlog_digest(&BacklogId::new(&self.kind, &policy));
        let backlog = self.lane.clone().unwrap_or_else(own);
        holds.iter().find(|hold| hold.backlog == backlog).cloned()
    }

    /// Returns the id of the edit that has replaced this letter.
    pub fn replaced_by(&self) -> Option<&str> {
        self.discarded.as_ref()?.replaced_by.as_deref()
    }

    /// Returns the key of the letter's row. Rows sort by service, by state, and then by arrival.
    pub fn sort_key(&self) -> String {
        format!("{}\t{}\t{:012x}\t{}", self.kind.service, self.state as u8, self.offset, self.id)
    }

    pub fn matches(&self, matcher: &Matcher) -> bool {
        let candidate = Candidate {
            id: &self.id,
            correlation_id: self.correlation_id.as_deref(),
            kind: &self.kind,
            error: self.kind.error.as_deref(),
            state: self.state,
            received_at: self.received_at,
        };
        matcher.matches(&candidate, |row| row == self.row)
    }
}

/// Returns a letter's row, unless the letter is one of the older settled ones, which the API leaves
/// out.
fn letter_row(store: &LetterStore, key: Key, letter: &Letter) -> Option<Row> {
    let view = store.is_listed(key, letter).then(|| LetterView::new(store, key, letter))?;
    Some(Row { name: letter.name(), content: Some((view.sort_key(), to_json(&view))) })
}

/// Returns the rows that differ because the letters with these keys have changed.
pub fn changed_rows(store: &LetterStore, keys: &BTreeSet<Key>) -> impl Iterator<Item = Row> {
    // Some letters are retried strictly in order. The row of such a letter names the one before it,
    // so it changes when that one settles.
    let unblocked = keys.iter().filter_map(|key| {
        let letter = store.get(*key).filter(|letter| letter.state.is_settled())?;
        store.next_in_order(*key, letter)
    });
    keys.iter().copied().chain(unblocked).filter_map(|key| letter_row(store, key, store.get(key)?))
}

/// Returns the rows of up to `count` letters from the key `from` on, and the key to go on from.
pub fn rows_from(store: &LetterStore, from: Key, count: usize) -> (Vec<Row>, Option<Key>) {
    let mut letters = store.range(from..);
    let rows = letters.by_ref().take(count).filter_map(|(key, it)| letter_row(store, key, it));
    (rows.collect(), letters.next().map(|(key, _)| key))
}
