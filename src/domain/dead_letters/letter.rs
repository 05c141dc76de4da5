//! What Weir keeps of a dead letter in memory and on its state topic.
//!
//! A *shard*, which holds the letters of some services, may have a million of them, so the payload
//! stays in Kafka and equal parts are shared.
//!
//! A *dispatcher* is one of Weir's own workers, which makes an attempt in place of an instance.
//! *Storage format 1* is an earlier layout of the state topic, which Weir still reads.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::delivery::{CallResult, abbreviate, cut, digest};
use crate::domain::machine::to_json;
use crate::events::{
    Auth, DependencyName, Ending, InstanceId, LetterState, Millis, Origin, QueueName, ServiceName,
    mask,
};

/// A letter's offset on `weir.payloads`, the payloads topic, which is also its place in the order
/// of arrival.
pub type Key = i64;

/// A failed call or record without its payload, and the state of its retries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Letter {
    pub id: Box<str>,
    pub kind: Arc<Kind>,
    /// The digest of the content, which tells a duplicate from another letter with the same id.
    pub digest: u64,
    /// Makes the key of the payload's record differ from the key of a duplicate's.
    pub nonce: u32,
    /// The payload's size in KiB, rounded up.
    pub kib: u16,
    pub received_at: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<Box<str>>,
    /// The digest of the service and the letter's `orderKey`, if the policy makes letters with the
    /// same key wait for each other.
    #[serde(rename = "sequence", default, skip_serializing_if = "Option::is_none")]
    pub order_key: Option<NonZeroU64>,
    /// The digest of a record that is large, or comes from another framework's dead-letter topic.
    /// If the record is republished and fails again, this identifies it even without Weir's
    /// headers, so that its count of attempts goes on.
    #[serde(rename = "echo", default, skip_serializing_if = "Option::is_none")]
    pub record_digest: Option<NonZeroU64>,
    pub state: State,
    /// Whether Weir has asked an instance for an attempt on `weir.control.SERVICE`. That record
    /// needs a tombstone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_command: bool,
    /// Whether an operator has sent the letter to be replayed at once, as an edit or an import.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replays_on_arrival: bool,
    /// The number of the last attempt.
    pub attempts: u32,
    /// The attempts that do not count against the retries, because they came before a replay or
    /// failed during a known outage.
    #[serde(rename = "free")]
    pub uncounted: u32,
    /// When the letter arrived or was last replayed. The deadline counts from then.
    pub round_at: Millis,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub history: Box<[Attempt]>,
    /// The failure that `kind` describes, with the real text of its error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Arc<CallResult>>,
    /// The shard's revision, a counter that each dry run raises, when the letter last changed. A
    /// replay or a discard uses it to leave out letters that changed after its dry run.
    #[serde(default)]
    pub revision: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub discarded: Option<Arc<Discard>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<Box<Edit>>,
}

/// Says which letter an edited letter has replaced, and who made the edit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Edit {
    /// The id of the original.
    pub of: String,
    pub by: Option<String>,
    pub reason: Option<String>,
    /// The offset of the first original, whose place the edit has among letters that keep order.
    #[schema(value_type = i64)]
    pub place: Key,
}

/// Who discarded a letter, and why. The letters of one discard share this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Discard {
    pub by: Option<String>,
    pub reason: Option<String>,
    pub override_id: Option<String>,
    /// The id of the edit that has taken the letter's place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<String>,
}

/// The properties of a letter that policies, filters and groups go by. Many letters share one kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Kind {
    pub service: ServiceName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<DependencyName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
    // `origin` says whether a third party runs the target, and `auth` whether the call carried a
    // user's credentials or the service's.
    pub origin: Origin,
    pub auth: Auth,
    /// The retry policy that the letter asks for by name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// The topic from which the failed record was read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// Whether Weir may not write to `topic`, since the letter's sender was not known to consume it.
    #[serde(rename = "unprovenTopic", default, skip_serializing_if = "std::ops::Not::not")]
    pub unproven_topic: bool,
    /// The consumer group in which the record failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Whether the letter comes from another framework's dead-letter topic.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// Whether the letter holds a record that an operator has moved its group past.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
    /// The way that Weir has chosen for the letter's record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<ReplayRoute>,
    /// Whether the letter holds a Kafka record.
    #[serde(rename = "hasRecord", default, skip_serializing_if = "std::ops::Not::not")]
    pub has_record: bool,
    /// Whether the call is a POST or PATCH with no idempotency key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unrepeatable: bool,
    /// The HTTP status of the last failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The exception of the last failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
    /// The error of the last failure. A view has its real text, and a shard has its signature.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether the service had too many kinds of letters for another. All such letters of a service
    /// are counted in one group.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pooled: bool,
}

/// The way that a replay has chosen for a record. It takes precedence over the policy's mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum ReplayRoute {
    /// An instance runs the record through the handler of the letter's queue.
    Consumer,
    /// Weir writes the record to its topic.
    Topic,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// The letter waits for its next attempt, which is due at this time.
    Waiting(Millis),
    /// An attempt is under way, and this is its deadline.
    Running(Millis),
    /// The letter has waited for a replay or a discard since this time.
    Parked(Millis, ParkCause),
    /// The letter got its final outcome at this time, and is kept to recognize duplicates.
    Settled(Millis, Ending),
}

string_enum! {
    /// Why a letter is parked.
    pub enum ParkCause as "cause" {
        Exhausted = "exhausted",
        Deadline = "deadline",
        Unrepeatable = "unrepeatable",
        Policy = "policy",
        Adopted = "adopted",
        NoCaller = "no-caller",
        UnknownPolicy = "unknown-policy",
        Imported = "imported",
        Refused = "refused",
        TooLarge = "too-large",
        Skipped = "skipped",
        /// Only letters that were parked in storage format 1 have this cause.
        TooManyTargets = "too-many-targets",
    }
}

/// One retry of a letter. It has no result while it is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// The number of the attempt, counted from 1.
    pub attempt: u32,
    pub started_at: Millis,
    /// The instance that was told to make the attempt, unless a dispatcher makes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Arc<CallResult>>,
}

impl Attempt {
    pub fn end(&mut self, result: Arc<CallResult>, now: Millis) {
        (self.ended_at, self.result) = (Some(now), Some(result));
    }
}

impl ParkCause {
    /// Returns the `reason` of the outcome that announces the parked letter.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Exhausted => "its retries are used up",
            Self::Deadline => "its deadline has passed, or would before the next attempt",
            Self::Unrepeatable => "a POST or PATCH with no idempotency key may have taken effect",
            Self::Policy => "its policy says to park it",
            Self::Adopted => "it is adopted, and no policy says to retry it",
            Self::NoCaller => "no retry would mend it, and a record has no caller to return it to",
            Self::UnknownPolicy => "it names a policy that is not configured",
            Self::Imported => "an operator has imported it",
            Self::Refused => "Weir cannot make the attempt",
            Self::TooLarge => "it is larger than dead_letters.max_bytes",
            Self::Skipped => "an operator has moved its group past it",
            Self::TooManyTargets => "letters are waiting for too many different targets",
        }
    }
}

impl State {
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Settled(..))
    }

    /// Returns the state as the API names it, where a running letter counts as waiting.
    pub fn public(self) -> LetterState {
        match self {
            Self::Waiting(_) | Self::Running(_) => LetterState::Waiting,
            Self::Parked(..) => LetterState::Parked,
            Self::Settled(..) => LetterState::Settled,
        }
    }
}

impl Letter {
    /// The most attempts in `history`. A policy allows no more retries than this, so the oldest are
    /// dropped only after uncounted attempts, such as those before a replay.
    const MAX_HISTORY: usize = 100;

    /// Returns the service and the id with a tab between them, which is unique among letters.
    pub fn name(&self) -> String {
        format!("{}\t{}", self.kind.service, self.id)
    }

    /// Returns the error of the last failure, or its `signature` (the text with its numbers masked)
    /// if the real text is not stored.
    pub fn error(&self) -> Option<&str> {
        self.failure.as_ref().map_or(&self.kind.error, |failure| &failure.error).as_deref()
    }

    /// Returns the id of the edit that has replaced this letter.
    pub fn replaced_by(&self) -> Option<&str> {
        self.discarded.as_ref()?.replaced_by.as_deref()
    }

    /// Returns the letter's place among those with its order key, given its own `key`.
    pub fn place(&self, key: Key) -> Key {
        self.edit.as_ref().map_or(key, |edit| edit.place)
    }

    /// Frees what only the API shows, once the letter is settled and no longer listed.
    pub fn drop_details(&mut self) {
        (self.history, self.failure, self.discarded) = Default::default();
    }

    /// Drops all attempts but the last `count`.
    pub fn keep_last_attempts(&mut self, count: usize) {
        let surplus = self.history.len().saturating_sub(count);
        self.history = std::mem::take(&mut self.history).into_iter().skip(surplus).collect();
    }

    /// Returns whether the letter has been neither attempted nor replayed since it arrived.
    pub fn is_untouched(&self) -> bool {
        self.history.is_empty() && self.round_at == self.received_at
    }

    /// Returns the key of the letter's record on the payloads topic.
    pub fn payload_key(&self) -> String {
        format!("{}\t{}.{}", self.name(), self.received_at, self.nonce)
    }

    /// Returns the attempts that count against the policy's `retries`.
    pub fn counted_attempts(&self) -> u32 {
        self.attempts - self.uncounted
    }

    pub fn last_instance(&self) -> Option<&InstanceId> {
        self.history.last()?.instance.as_ref()
    }

    /// Returns the last attempt if it has no result.
    pub fn open_attempt(&mut self) -> Option<&mut Attempt> {
        self.history.last_mut().filter(|attempt| attempt.result.is_none())
    }

    /// Starts the next attempt. An attempt that was lost on its way is made again under its number.
    pub fn begin_attempt(&mut self, instance: Option<InstanceId>, deadline: Millis, now: Millis) {
        self.state = State::Running(deadline);
        if let Some(open) = self.open_attempt() {
            open.instance = instance;
            return;
        }
        self.attempts += 1;
        let new = Attempt {
            attempt: self.attempts,
            started_at: now,
            instance,
            ended_at: None,
            result: None,
        };
        let old = std::mem::take(&mut self.history).into_vec();
        let surplus = (old.len() + 1).saturating_sub(Self::MAX_HISTORY);
        self.history = old.into_iter().skip(surplus).chain([new]).collect();
    }
}

impl Kind {
    /// Returns whether a failure can be returned to somebody. A Kafka record has no caller.
    pub fn has_caller(&self) -> bool {
        // Storage format 1 did not store `has_record`, but only a letter that holds a record sets
        // any of the other three fields.
        !(self.has_record || self.adopted || self.topic.is_some() || self.group.is_some())
    }

    /// Returns the record's topic, if Weir may write the record back to it.
    pub fn writable_topic(&self) -> Option<&String> {
        self.topic.as_ref().filter(|_| !self.unproven_topic)
    }

    /// Returns whether the service itself has sent the letter, and so expects to retry it.
    pub fn is_handed_over(&self) -> bool {
        !self.adopted && !self.skipped
    }

    /// Returns the kind under which a service's letters with `pooled` are counted together.
    pub fn pooled_group(service: &ServiceName) -> Self {
        Self {
            service: service.clone(),
            target: None,
            queue: None,
            origin: Origin::default(),
            auth: Auth::default(),
            policy: None,
            topic: None,
            unproven_topic: false,
            group: None,
            adopted: false,
            skipped: false,
            route: None,
            has_record: false,
            unrepeatable: false,
            status: None,
            exception: None,
            error: Some("(too many different targets, queues or errors)".into()),
            pooled: true,
        }
    }

    /// Returns whether an error has this kind's `signature`. Only the start is compared, because
    /// version 1 of the storage format cut a long signature without the `…` that ends one now.
    pub fn describes(&self, error: Option<&str>) -> bool {
        let start = |signature: &str| cut(&mask::text(signature), 100).to_owned();
        error.map(|error| start(&signature(error))) == self.error.as_deref().map(start)
    }

    /// Returns the id of this kind's row in the table of a service's errors. A missing status,
    /// target, exception or error is part of the id, so no row includes another.
    pub fn row(&self) -> String {
        let fields = match self.pooled {
            true => Vec::new(),
            false => to_json(&(&self.target, self.status, &self.exception, &self.error)),
        };
        format!("{:016x}", digest(&[&fields])[0])
    }

    /// Returns the kind that a letter of this kind has after a further failure.
    pub fn with_failure(&self, result: &CallResult) -> Self {
        Self {
            status: result.status,
            exception: result.exception.clone(),
            error: result.error.as_deref().map(signature),
            ..self.clone()
        }
    }
}

/// Returns the signature by which errors are grouped: the first line, with `#` for each word that
/// has a digit. `order 17 not found` and `order 42 not found` both give `order # not found`.
pub fn signature(error: &str) -> String {
    let line = cut(error.trim().lines().next().unwrap_or_default(), 400);
    let is_gap = |c: char| !c.is_alphanumeric() && !"-_".contains(c);
    let mut signature = String::new();
    for piece in line.split_inclusive(is_gap) {
        let word = piece.trim_end_matches(is_gap);
        signature += if word.contains(|c: char| c.is_ascii_digit()) { "#" } else { word };
        signature += &piece[word.len()..];
    }
    abbreviate(&signature, 160)
}
