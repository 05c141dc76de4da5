//! Turns a dead letter that a service has handed over into its record on `weir.payloads`. A
//! *shard*, the state machine that retries the letters of some services, reads that *payloads
//! topic* to learn of new letters, and again before an attempt.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::calls::is_large;
use super::canonical::canonical;
use super::letter::{Edit, Kind, Letter, ParkCause, State, signature};
use super::policy::EffectivePolicy;
use super::retry_decision::{FailurePhase, RetryDecision};
use crate::domain::delivery::{CallResult, LetterSettings, abbreviate, cut, digest};
use crate::domain::machine::{Position, to_json};
use crate::events::{DeadLetter, KafkaRecord, Millis, Payload, limits};

/// The name and the reason of an edit are cut to this length.
const MAX_NOTE_BYTES: usize = 500;

/// The value of a record on the payloads topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    /// What the shard keeps in memory. Its `state` is a placeholder until the letter is scheduled.
    pub head: Letter,
    /// The failure with which the letter was handed over.
    pub failure: CallResult,
    /// Whether the service has already given the failure to its caller.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub returned: bool,
    /// Set if an operator has sent the letter, as an edit or an import. No policy then decides
    /// whether it is retried at once or parked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<bool>,
    /// Where the letter was read on the input topic. A letter that was adopted from another
    /// framework's dead-letter topic has no such position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Position>,
    /// The whole [`DeadLetter`]. A letter that is too large has a `pointer` instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub letter: Option<Payload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pointer: Option<Pointer>,
}

/// The position of a letter that is too large for Weir to copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pointer {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// When the topic's retention may delete the record, if that is known.
    pub removed_at: Option<Millis>,
}

impl Pointer {
    /// Returns the position in words, for the `reason` of the letter's record on `weir.outcomes`.
    pub(super) fn describe(&self) -> String {
        let Self { topic, partition, offset, removed_at } = self;
        let retention =
            removed_at.map_or(String::new(), |at| format!(", which retention may delete at {at}"));
        format!("it is offset {offset} of {topic} partition {partition}{retention}")
    }
}

impl Arrival {
    /// Builds the record for a letter that the broker took at `at`. `nonce` must differ between
    /// letters with the same `at`. `locate` is called only for a letter that is too large.
    pub fn new(
        mut letter: DeadLetter,
        from: Option<Position>,
        (at, nonce): (Millis, u32),
        settings: &LetterSettings,
        locate: impl FnOnce() -> Pointer,
    ) -> Self {
        letter.strip_credentials(&settings.strip_headers);
        let attempts = take_attempt_count(&mut letter);
        let edit = letter.replaces.take().map(|replaces| {
            let [by, reason] =
                [replaces.by, replaces.reason].map(|text| Some(abbreviate(&text?, MAX_NOTE_BYTES)));
            // The shard sets `place`, once it has found the original.
            Box::new(Edit { of: replaces.id.to_string(), by, reason, place: 0 })
        });
        let imported = letter.imported.take();
        let replay =
            edit.is_some().then_some(true).or(imported.as_ref().map(|it| it.replay == Some(true)));
        let key =
            letter.request.as_ref().and_then(|call| call.header(DeadLetter::IDEMPOTENCY_HEADER));
        if letter.idempotency_key.is_none() {
            letter.idempotency_key =
                key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        }
        let failure = CallResult {
            status: letter.status,
            exception: letter.exception.clone(),
            error: letter.error.clone(),
            retry_after_ms: letter.retry_after_ms,
            unsent: letter.sent == Some(false),
            ..CallResult::default()
        }
        .trimmed();
        let record = letter.record.as_ref();
        // `signature` masks the words with digits, so that `order 17` and `order 42` are one error.
        // `pooled` is set later, if the service has too many kinds.
        let kind = Kind {
            service: letter.service.clone(),
            target: letter.target.clone(),
            queue: letter.queue.clone(),
            origin: letter.origin,
            auth: letter.auth,
            policy: letter.policy.clone(),
            topic: record.and_then(|record| record.topic.clone()),
            unproven_topic: letter.unproven_topic == Some(true),
            group: record.and_then(|record| record.group.clone()),
            adopted: from.is_none() || imported.is_some_and(|it| it.adopted == Some(true)),
            skipped: record.is_some() && letter.exception.as_deref() == Some(DeadLetter::SKIPPED),
            route: None,
            has_record: record.is_some(),
            unrepeatable: letter.is_unrepeatable(),
            status: failure.status,
            exception: failure.exception.clone(),
            error: failure.error.as_deref().map(signature),
            pooled: false,
        };
        let service = letter.service.as_bytes();
        // A policy may make the letters with the same order key wait for each other.
        let order_key = letter
            .order_key
            .as_deref()
            .map(str::as_bytes)
            .or(record.and_then(|record| record.key.as_deref()));
        // The digest identifies a record that is republished without Weir's headers and fails
        // again, so that its count of attempts goes on.
        let record_digest =
            record.filter(|record| kind.adopted || is_large(record)).map(|record| {
                let [key, value] =
                    [&record.key, &record.value].map(|bytes| bytes.as_deref().unwrap_or_default());
                digest(&[
                    service,
                    record.topic.as_deref().unwrap_or_default().as_bytes(),
                    key,
                    value,
                ])
            });
        let json =
            Payload::new(&letter).expect("a letter has text keys and cannot fail to serialize");
        let bytes = json.json().len();
        let fits = bytes <= settings.max_bytes.get() as usize;
        let head = Letter {
            id: letter.id.as_str().into(),
            digest: content_digest(&letter),
            nonce,
            kib: if fits { bytes.div_ceil(1024) as u16 } else { 1 },
            received_at: at,
            correlation_id: letter.correlation_id.as_deref().map(Box::from),
            order_key: order_key.and_then(|key| NonZeroU64::new(digest(&[service, key])[0])),
            record_digest: record_digest.and_then(|[half, _]| NonZeroU64::new(half)),
            kind: Arc::new(kind),
            state: State::Waiting(at),
            has_command: false,
            replays_on_arrival: replay == Some(true),
            attempts,
            uncounted: 0,
            round_at: at,
            history: Box::default(),
            failure: None,
            revision: 0,
            discarded: None,
            edit,
        };
        let returned = letter.returned == Some(true) && replay.is_none();
        Self {
            head,
            failure,
            returned,
            replay,
            from,
            letter: fits.then_some(json),
            pointer: (!fits).then(locate),
        }
    }

    pub fn is_import(&self) -> bool {
        self.replay.is_some() && self.head.edit.is_none()
    }

    /// Decides what follows the failure with which the letter was handed over.
    pub fn decide(&self, policy: &EffectivePolicy, settings: &LetterSettings) -> RetryDecision {
        let kind = &self.head.kind;
        match self.replay.filter(|_| self.pointer.is_none()) {
            Some(true) => return RetryDecision::Retry,
            Some(false) => return RetryDecision::Park(ParkCause::Imported),
            None => {}
        }
        // A Kafka record has no caller to whom a failure could be returned.
        let decision = match (self.returned, kind.has_caller()) {
            (true, true) => RetryDecision::Return,
            (true, false) if self.failure.exception.as_deref() == Some(DeadLetter::SKIPPED) => {
                RetryDecision::Park(ParkCause::Skipped)
            }
            (true, false) => RetryDecision::Park(ParkCause::NoCaller),
            (false, _) => RetryDecision::new(kind, policy, &self.failure, FailurePhase::Original),
        };
        match decision {
            RetryDecision::Return if self.replay.is_none() => RetryDecision::Return,
            _ if self.pointer.is_some() => RetryDecision::Park(ParkCause::TooLarge),
            _ if kind.policy.as_ref().is_some_and(|name| !settings.has_policy(name)) => {
                RetryDecision::Park(ParkCause::UnknownPolicy)
            }
            RetryDecision::Retry if self.head.attempts >= policy.retries => {
                RetryDecision::Park(ParkCause::Exhausted)
            }
            RetryDecision::Retry
                if self.failure.retry_after_ms > Some(policy.deadline.millis() as u64) =>
            {
                RetryDecision::Park(ParkCause::Deadline)
            }
            decision => decision,
        }
    }
}

/// Removes Weir's headers from a republished record that has failed again, and returns the attempts
/// that it has had.
///
/// The record's earlier letter has ended with the outcome `republished`, so a new letter with the
/// same id would be taken for its duplicate. Such a letter is therefore renamed `ID@ATTEMPTS`.
fn take_attempt_count(letter: &mut DeadLetter) -> u32 {
    let Some(record) = &mut letter.record else { return 0 };
    let attempts =
        record.header(KafkaRecord::ATTEMPT_HEADER).and_then(|text| text.parse::<u32>().ok());
    let attempts = attempts.unwrap_or(0).min(u32::MAX / 2);
    // The 11 bytes leave room for `@` and the ten digits of a `u32`.
    let base = cut(&letter.id, limits::NAME_BYTES - 11);
    let is_same = record.header(KafkaRecord::LETTER_HEADER).is_some_and(|earlier| {
        earlier == letter.id.as_str()
            || earlier.rsplit_once('@').is_some_and(|(earlier, _)| earlier == base)
    });
    if is_same && let Ok(id) = format!("{base}@{attempts}").parse() {
        letter.id = id;
    }
    record.headers.retain(|header| {
        ![KafkaRecord::ATTEMPT_HEADER, KafkaRecord::LETTER_HEADER].contains(&&*header.key)
    });
    attempts
}

/// Returns a digest of the work to be retried. It leaves out the failure and the headers of a call,
/// because those differ between duplicates.
fn content_digest(letter: &DeadLetter) -> u64 {
    let call = letter
        .request
        .as_ref()
        .map(|call| (&call.method, &call.url, &call.body, &call.body_base64));
    let record =
        letter.record.as_ref().map(|record| (&record.topic, record.partition, record.offset));
    let [key, value] = letter
        .record
        .as_ref()
        .map_or([None; 2], |record| [record.key.as_deref(), record.value.as_deref()]);
    // The canonical form has no differences in key order and spacing. JSON is hashed as text if it
    // is nested too deeply to parse, or is too large for any `max_bytes`.
    let payload = letter.payload.as_ref().and_then(|payload| {
        let json = payload.json();
        let parsed = Some(json).filter(|json| json.len() <= LetterSettings::MAX_BYTES);
        parsed.and_then(canonical).or_else(|| serde_json::value::to_raw_value(json).ok())
    });
    let rest = to_json(&(
        &letter.target,
        &letter.idempotency_key,
        call,
        record,
        payload,
        key.is_some(),
        value.is_some(),
    ));
    digest(&[&rest, key.unwrap_or_default(), value.unwrap_or_default()])[0]
}
