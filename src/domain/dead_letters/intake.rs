//! From a letter as it was handed over to its record on the payloads topic, and its first verdict.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::calls::is_large;
use super::fate::{Failure, Fate};
use super::letter::{Cause, Kind, Letter, State, signature};
use crate::domain::delivery::settings::retry_policy::Plan;
use crate::domain::delivery::{CallResult, LetterSettings, cut, digest};
use crate::domain::journal::{Position, to_json};
use crate::events::{DeadLetter, KafkaRecord, Millis, Payload, limits};

/// The value of a record on the payloads topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    /// It is not placed yet, so its state means nothing.
    pub head: Letter,
    pub failure: CallResult,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub returned: bool,
    /// Where it was read, unless it is adopted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Position>,
    /// The [`DeadLetter`], unless it is too large.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub letter: Option<Payload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pointer: Option<Pointer>,
}

/// Where a letter lies that is too large to carry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pointer {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// When the topic's retention may delete it, if it has one and that could be read.
    pub removed_at: Option<Millis>,
}

impl Arrival {
    /// `nonce` differs between letters that are taken at one time. `source` is asked only for one
    /// that is too large.
    pub fn new(
        mut letter: DeadLetter,
        from: Option<Position>,
        (at, nonce): (Millis, u32),
        settings: &LetterSettings,
        source: impl FnOnce() -> Pointer,
    ) -> Self {
        letter.strip_credentials(&settings.strip_headers);
        let attempts = continue_count(&mut letter);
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
        let kind = Kind {
            service: letter.service.clone(),
            target: letter.target.clone(),
            queue: letter.queue.clone(),
            origin: letter.origin,
            auth: letter.auth,
            policy: letter.policy.clone(),
            topic: record.and_then(|record| record.topic.clone()),
            group: record.and_then(|record| record.group.clone()),
            adopted: from.is_none(),
            has_record: record.is_some(),
            unrepeatable: letter.is_unrepeatable(),
            status: failure.status,
            exception: failure.exception.clone(),
            error: failure.error.as_deref().map(signature),
        };
        let service = letter.service.as_bytes();
        let order_key = letter
            .order_key
            .as_deref()
            .map(str::as_bytes)
            .or(record.and_then(|record| record.key.as_deref()));
        let echo = record.filter(|record| kind.adopted || is_large(record)).map(|record| {
            let [key, value] =
                [&record.key, &record.value].map(|bytes| bytes.as_deref().unwrap_or_default());
            digest(&[service, record.topic.as_deref().unwrap_or_default().as_bytes(), key, value])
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
            sequence: order_key.and_then(|key| NonZeroU64::new(digest(&[service, key])[0])),
            echo: echo.and_then(|[echo, _]| NonZeroU64::new(echo)),
            kind: Arc::new(kind),
            state: State::Waiting(at),
            has_command: false,
            attempts,
            free: 0,
            round_at: at,
            history: Box::default(),
            failure: None,
            revision: 0,
            discarded: None,
        };
        let returned = letter.returned == Some(true);
        Self {
            head,
            failure,
            returned,
            from,
            letter: fits.then_some(json),
            pointer: (!fits).then(source),
        }
    }

    pub fn fate(&self, plan: &Plan, settings: &LetterSettings) -> Fate {
        let kind = &self.head.kind;
        let fate = match (self.returned, kind.has_caller()) {
            (true, true) => Fate::Return,
            (true, false) => Fate::Park(Cause::NoCaller),
            (false, _) => Fate::of(kind, plan, &self.failure, Failure::First),
        };
        match fate {
            Fate::Return => Fate::Return,
            _ if self.pointer.is_some() => Fate::Park(Cause::TooLarge),
            _ if kind.policy.as_ref().is_some_and(|name| !settings.has_policy(name)) => {
                Fate::Park(Cause::UnknownPolicy)
            }
            Fate::Retry if self.head.attempts >= plan.retries => Fate::Park(Cause::Exhausted),
            Fate::Retry if self.failure.retry_after_ms > Some(plan.deadline.millis() as u64) => {
                Fate::Park(Cause::Deadline)
            }
            fate => fate,
        }
    }
}

/// Takes Weir's own headers off a record that has come back, and gives the attempts that it has had.
///
/// Its earlier letter has ended as republished, so a service that gives it the same id again gets a
/// new letter, `ID@ATTEMPTS`.
fn continue_count(letter: &mut DeadLetter) -> u32 {
    let Some(record) = &mut letter.record else { return 0 };
    let attempts =
        record.header(KafkaRecord::ATTEMPT_HEADER).and_then(|text| text.parse::<u32>().ok());
    let attempts = attempts.unwrap_or(0).min(u32::MAX / 2);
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

/// Of what is to be done again. How it failed is no part of that, nor are the headers of a call,
/// which differ from one try to the next.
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
    // Keys in another order, or other spaces, are the same payload. One too deep to parse stays text.
    let payload = letter.payload.as_ref().map(|payload| {
        serde_json::from_str::<serde_json::Value>(payload.json())
            .unwrap_or_else(|_| payload.json().into())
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
