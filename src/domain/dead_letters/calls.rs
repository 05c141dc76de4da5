//! Builds what one retry of a dead letter sends: a command to an instance of the service (mode
//! `control`), a record to republish (mode `topic`), or an HTTP request (mode `http`).

use super::policy::EffectivePolicy;
use crate::domain::delivery::{Call, LetterSettings, RetryMode};
use crate::domain::machine::to_json;
use crate::events::{
    DeadLetter, Header, InstanceId, Invalid, KafkaRecord, Millis, Retry, is_credential,
};

/// A record of this size may fill its topic's limit, and leave no room for Weir's headers.
const LARGE_RECORD_BYTES: usize = 16 * 1024;

/// Returns whether the record may have to be republished without Weir's headers. If it then fails
/// again, the digest of its content links it to its earlier attempts.
pub fn is_large(record: &KafkaRecord) -> bool {
    let size = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
    let headers = record.headers.iter().map(|header| header.key.len() + size(&header.value));
    size(&record.key) + size(&record.value) + headers.sum::<usize>() >= LARGE_RECORD_BYTES
}

/// Removes credentials, also from a record's headers. Only a republished record keeps those.
pub fn without_credentials(mut letter: DeadLetter, settings: &LetterSettings) -> DeadLetter {
    letter.strip_credentials(&settings.strip_headers);
    if let Some(record) = &mut letter.record {
        record.headers.retain(|header| !is_credential(&header.key, &settings.strip_headers));
    }
    letter
}

fn add_idempotency_key(letter: &mut DeadLetter, settings: &LetterSettings) {
    let Some(key) = &letter.idempotency_key else { return };
    let target = letter.target.as_ref().and_then(|name| settings.target.get(name));
    let name = target
        .and_then(|target| target.idempotency_header.as_deref())
        .unwrap_or(DeadLetter::IDEMPOTENCY_HEADER);
    if let Some(request) = letter
        .request
        .as_mut()
        .filter(|call| call.header(name).is_none_or(|key| key.trim().is_empty()))
    {
        request.headers.retain(|own, _| !own.eq_ignore_ascii_case(name));
        request.headers.insert(name.to_owned(), key.clone());
    }
}

/// Builds the command that tells an instance to make an attempt.
pub fn retry_command(
    letter: DeadLetter,
    instance: InstanceId,
    attempt: u32,
    deadline: Millis,
    settings: &LetterSettings,
) -> Retry {
    let mut letter = without_credentials(letter, settings);
    add_idempotency_key(&mut letter, settings);
    let (service, id) = (letter.service.clone(), letter.id.clone());
    Retry { command: Retry::COMMAND.into(), service, instance, id, attempt, deadline, letter }
}

/// Builds the call by which a dispatcher, one of Weir's own workers, writes a command to the user's
/// own topic that a retry policy names as its `control_topic`.
pub fn command_call(retry: &Retry, topic: &str) -> Call {
    let key = Some(Retry::key(&retry.service, &retry.id).into_bytes());
    Call::Command(KafkaRecord {
        topic: Some(topic.to_owned()),
        key,
        value: Some(to_json(retry)),
        ..KafkaRecord::default()
    })
}

/// Builds the HTTP call for mode `http`, or the record to publish for mode `topic`.
pub fn dispatcher_call(
    mut letter: DeadLetter,
    policy: &EffectivePolicy,
    attempt: u32,
    settings: &LetterSettings,
) -> Result<Call, Invalid> {
    add_idempotency_key(&mut letter, settings);
    if policy.mode == RetryMode::Http {
        let request = letter
            .request
            .ok_or_else(|| Invalid::new("mode http needs a letter with a request"))?;
        let target =
            letter.target.ok_or_else(|| Invalid::new("mode http needs a letter with a target"))?;
        return Ok(Call::Http { target, request });
    }
    if letter.unproven_topic == Some(true) && policy.topic.is_none() {
        return Err(Invalid::new(
            "the token that sent the letter was not known to consume the record's topic, so Weir \
             does not write there (unprovenTopic)",
        ));
    }
    // If the broker refuses a large record, it is sent again with only this many headers, which are
    // its original ones.
    let own_headers = letter.record.as_ref().filter(|it| is_large(it)).map(|it| it.headers.len());
    let mut record = letter.record.unwrap_or_else(|| KafkaRecord {
        key: Some(letter.order_key.as_deref().unwrap_or(&letter.id).into()),
        value: letter
            .payload
            .map(|payload| payload.json().into())
            .or(letter.request.as_ref().map(to_json)),
        ..KafkaRecord::default()
    });
    if policy.topic.is_some() && policy.topic != record.topic {
        (record.topic, record.partition) = (policy.topic.clone(), None);
    }
    if record.topic.is_none() {
        return Err(Invalid::new(
            "the letter has no origin topic: set topic in its policy, and replay it",
        ));
    }
    let has_key = record
        .headers
        .iter()
        .any(|header| header.key.eq_ignore_ascii_case(DeadLetter::IDEMPOTENCY_HEADER));
    let added = [
        (DeadLetter::IDEMPOTENCY_HEADER, letter.idempotency_key.filter(|_| !has_key)),
        (KafkaRecord::LETTER_HEADER, Some(letter.id.to_string())),
        (KafkaRecord::ATTEMPT_HEADER, Some(attempt.to_string())),
    ];
    record.headers.extend(
        added.into_iter().filter_map(|(key, value)| {
            Some(Header { key: key.into(), value: Some(value?.into()) })
        }),
    );
    Ok(match own_headers {
        Some(own_headers) => Call::PublishLarge { record, own_headers },
        None => Call::Publish(record),
    })
}
