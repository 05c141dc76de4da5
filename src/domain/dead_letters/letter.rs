//! What a shard keeps of a letter. There may be a million, so what they share is kept once.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::delivery::{CallResult, abbreviate, cut};
use crate::events::{
    Auth, DependencyName, Ending, InstanceId, LetterState, Millis, Origin, QueueName, ServiceName,
    mask,
};

/// A letter's offset on the payloads topic, which is also its place in the order of arrival.
pub type Key = i64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Letter {
    pub id: Box<str>,
    pub kind: Arc<Kind>,
    /// Of its content.
    pub digest: u64,
    /// Tells its payload's key from that of a repeat.
    pub nonce: u32,
    /// Its payload's size in KiB, rounded up.
    pub kib: u16,
    pub received_at: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<Box<str>>,
    /// The digest of its order key, if order is kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence: Option<NonZeroU64>,
    /// The digest of an adopted or large record, by which it is known if it comes back without headers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub echo: Option<NonZeroU64>,
    pub state: State,
    /// Whether its service's control topic has a command for it that needs a tombstone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_command: bool,
    /// The number of the last attempt.
    pub attempts: u32,
    /// Of those, the ones that do not count: before a replay, or made while the target was down.
    pub free: u32,
    /// When it came or was last replayed. The deadline counts from then.
    pub round_at: Millis,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub history: Box<[Attempt]>,
    /// The failure that `kind` describes, with the real text of its error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Arc<CallResult>>,
    /// The shard's revision when the letter last changed. See [`super::selection`].
    #[serde(default)]
    pub revision: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub discarded: Option<Arc<Discard>>,
}

/// Who discarded a letter, and why. The letters of one order share it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Discard {
    pub by: Option<String>,
    pub reason: Option<String>,
    pub override_id: Option<String>,
}

/// All that policies, filters and grouping go by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Kind {
    pub service: ServiceName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<DependencyName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
    pub origin: Origin,
    pub auth: Auth,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// Where a record was read, and by whom.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// Whether the letter holds a Kafka record.
    #[serde(rename = "hasRecord", default, skip_serializing_if = "std::ops::Not::not")]
    pub has_record: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unrepeatable: bool,
    /// These three are of the last failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
    /// Its [`signature`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// Until it is due.
    Waiting(Millis),
    /// Until the attempt's deadline.
    Running(Millis),
    Parked(Millis, Cause),
    Settled(Millis, Ending),
}

words! {
    /// Why a letter is parked.
    pub enum Cause as "cause" {
        Exhausted = "exhausted",
        Deadline = "deadline",
        Unrepeatable = "unrepeatable",
        Policy = "policy",
        Adopted = "adopted",
        NoCaller = "no-caller",
        UnknownPolicy = "unknown-policy",
        Refused = "refused",
        TooLarge = "too-large",
        TooManyTargets = "too-many-targets",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub attempt: u32,
    pub started_at: Millis,
    /// Who was told to make it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Arc<CallResult>>,
}

impl Cause {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Exhausted => "its retries are used up",
            Self::Deadline => "its deadline has passed, or would before the next attempt",
            Self::Unrepeatable => "a POST or PATCH with no idempotency key may have taken effect",
            Self::Policy => "its policy says to park it",
            Self::Adopted => "it is adopted, and no policy says to retry it",
            Self::NoCaller => "no retry would mend it, and a record has no caller to return it to",
            Self::UnknownPolicy => "it names a policy that is not configured",
            Self::Refused => "Weir cannot make the attempt",
            Self::TooLarge => "it is larger than dead_letters.max_bytes",
            Self::TooManyTargets => "letters are waiting for too many different targets",
        }
    }
}

impl State {
    pub fn word(self) -> LetterState {
        match self {
            Self::Waiting(_) | Self::Running(_) => LetterState::Waiting,
            Self::Parked(..) => LetterState::Parked,
            Self::Settled(..) => LetterState::Settled,
        }
    }
}

impl Letter {
    /// A policy allows as many, so only replays and probes push the oldest out.
    const HISTORY: usize = 100;

    pub fn name(&self) -> String {
        format!("{}\t{}", self.kind.service, self.id)
    }

    /// The error of its last failure, or the signature of that if the real text is not stored.
    pub fn error(&self) -> Option<&str> {
        self.failure.as_ref().map_or(&self.kind.error, |failure| &failure.error).as_deref()
    }

    /// Frees what only a view needs, once the letter is settled and no longer shown.
    pub fn drop_details(&mut self) {
        (self.history, self.failure, self.discarded) = Default::default();
    }

    pub fn payload_key(&self) -> String {
        format!("{}\t{}.{}", self.name(), self.received_at, self.nonce)
    }

    /// The last attempt, while it has no result.
    pub fn open_attempt(&mut self) -> Option<&mut Attempt> {
        self.history.last_mut().filter(|attempt| attempt.result.is_none())
    }

    /// One that was lost on its way is made again under its number.
    pub fn begin(&mut self, instance: Option<InstanceId>, now: Millis) {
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
        let surplus = (old.len() + 1).saturating_sub(Self::HISTORY);
        self.history = old.into_iter().skip(surplus).chain([new]).collect();
    }
}

impl Kind {
    /// Whether a failure can be returned to anybody. Nobody waits for the answer to a Kafka record.
    pub fn has_caller(&self) -> bool {
        // Format 1 did not store `has_record`, but only a record has these three.
        !(self.has_record || self.adopted || self.topic.is_some() || self.group.is_some())
    }

    /// Letters with no target share a rate with the others of their service.
    pub fn target_name(&self) -> &str {
        self.target.as_deref().unwrap_or(&self.service)
    }

    /// Whether an error has this kind's signature. Format 1 cut a long one without a mark, so only
    /// the start is compared.
    pub fn describes(&self, error: Option<&str>) -> bool {
        let start = |signature: &str| cut(&mask::text(signature), 100).to_owned();
        error.map(|error| start(&signature(error))) == self.error.as_deref().map(start)
    }

    pub fn after(&self, answer: &CallResult) -> Self {
        Self {
            status: answer.status,
            exception: answer.exception.clone(),
            error: answer.error.as_deref().map(signature),
            ..self.clone()
        }
    }
}

/// What errors of one kind have in common: the first line, with `#` for each word that has a digit.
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
