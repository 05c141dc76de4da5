//! `weir letters show` prints one dead letter, or its payload.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::common::{first_line, hold_and_fix, summary};
use crate::api::described::{DescribedLetter, describe_failure};
use crate::api::letters::LetterView;
use crate::api::queries::LetterName;
use crate::api::responses::LetterPayload;
use crate::api::wording::{staleness, timestamp};
use crate::cli::api_client::ApiClient;
use crate::cli::output::{fields, millis, or_dash, print, print_json, sanitize, table};
use crate::domain::dead_letters::Pointer;
use crate::events::{DeadLetter, LetterId, LetterState, ServiceName};

#[derive(clap::Args)]
pub struct Args {
    /// The letter's service
    service: ServiceName,
    /// The letter's id
    id: LetterId,
    /// Show the call or record that it holds, and its first error
    #[arg(long)]
    payload: bool,
    /// Print the API's JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    api: ApiClient,
}

pub async fn run(Args { service, id, payload, json, api }: Args) -> Result<()> {
    let name = LetterName { service, id };
    if payload {
        let payload: LetterPayload = api.get_with(&["letter", "payload"], &name).await?;
        if json {
            return print_json(&payload);
        }
        return print(
            payload.letter.iter().flat_map(content).chain([payload.pointer.map(position)]),
        );
    }
    let letter: DescribedLetter = api.get_with(&["letter"], &name).await?;
    if json {
        return print_json(&letter);
    }
    // The summary of the service's letters is fetched only for its time, to warn of stale data.
    let own = summary(&api, Some(&name.service)).await?;
    let stale = staleness(own.at, jiff::Timestamp::now().as_millisecond());
    print([stale, details(&letter), full_error(&letter.view), attempts(&letter.view)])
}

/// Formats an error that has several lines, of which the details show only the first.
fn full_error(letter: &LetterView) -> Option<String> {
    let error = letter.kind.error.as_ref().filter(|error| error.trim().contains('\n'))?;
    Some(block("Last error", error))
}

fn details(described: &DescribedLetter) -> Option<String> {
    let DescribedLetter { view: letter, parked_because, last_failure, .. } = described;
    let kind = &letter.kind;
    let why = parked_because.as_deref().or(letter.outcome.map(|end| end.as_str()));
    let state = why.map_or(letter.state.to_string(), |why| format!("{}: {why}", letter.state));
    let discard = letter.discarded.as_ref();
    // Under a retry policy that keeps order, a letter waits behind the previous one with its key.
    let behind = letter.behind.as_ref().map(|earlier| {
        format!(
            "{earlier}, which has its order key. Fix: if that one is parked, replay or discard it"
        )
    });
    let ended = if letter.state == LetterState::Parked { "Parked" } else { "Settled" };
    fields([
        ("Letter", Some(letter.id.clone())),
        ("Service", Some(kind.service.to_string())),
        ("State", Some(state)),
        ("Target", kind.target.as_deref().map(Into::into)),
        ("Queue", kind.queue.as_deref().map(Into::into)),
        ("Topic", kind.topic.clone()),
        ("Group", kind.group.clone()),
        ("Policy", kind.policy.clone()),
        ("Correlation", letter.correlation_id.clone()),
        ("Last failure", Some(first_line(last_failure))),
        ("Attempts", Some(letter.attempts.to_string())),
        ("Received", Some(timestamp(letter.received_at))),
        ("Due", letter.due_at.map(timestamp)),
        ("Held", letter.held.as_ref().map(hold_and_fix)),
        ("Behind", behind),
        (ended, letter.ended_at.map(timestamp)),
        ("Edit of", letter.edit.as_ref().map(|edit| edit.of.clone())),
        ("Edited by", letter.edit.as_ref().map(|edit| or_dash(edit.by.as_ref()))),
        ("Edited because", letter.edit.as_ref().and_then(|edit| edit.reason.clone())),
        ("Replaced by", letter.replaced_by().map(Into::into)),
        ("Discarded by", discard.map(|discard| or_dash(discard.by.as_ref()))),
        ("Reason", discard.and_then(|discard| discard.reason.clone())),
    ])
}

fn attempts(letter: &LetterView) -> Option<String> {
    let rows = letter.history.iter().map(|one| {
        let result = match &one.result {
            None => "no result".into(),
            Some(answer) if answer.ok => "succeeded".into(),
            Some(answer) => first_line(&describe_failure(answer)),
        };
        let took = or_dash(one.ended_at.map(|end| millis((end - one.started_at) as f64)));
        let by = one.instance.as_deref().unwrap_or("Weir").to_owned();
        [one.attempt.to_string(), timestamp(one.started_at), took, by, result]
    });
    table(["ATTEMPT", "STARTED", "TOOK", "BY", "RESULT"], rows)
}

/// Formats text under a title. It is indented, so that none of its lines can pass for Weir's own.
fn block(title: &str, text: &str) -> String {
    text.lines().fold(format!("{title}:"), |all, line| all + "\n  " + &sanitize(line))
}

/// Returns bytes as text if they are printable UTF-8, and otherwise in base64.
fn readable(bytes: Option<&[u8]>) -> String {
    let Some(bytes) = bytes else { return "(null)".into() };
    let is_text = |text: &&str| !text.contains(|c: char| c.is_control() && !c.is_whitespace());
    let text = str::from_utf8(bytes).ok().filter(is_text);
    text.map_or_else(|| format!("(base64) {}", BASE64_STANDARD.encode(bytes)), Into::into)
}

fn content(letter: &DeadLetter) -> Vec<Option<String>> {
    let mut lines = vec![("Idempotency key", letter.idempotency_key.clone())];
    let mut body = letter.payload.as_ref().map(|payload| block("Payload", payload.json()));
    if let Some(call) = &letter.request {
        lines.push(("Request", Some(format!("{} {}", call.method, call.url))));
        let headers = call.headers.iter().map(|(name, value)| format!("{name}: {value}"));
        lines.extend(headers.map(|header| ("Header", Some(header))));
        let bytes = call.body.as_deref().map(str::as_bytes).or(call.body_base64.as_deref());
        body = bytes.map(|bytes| block("Body", &readable(Some(bytes))));
    }
    if let Some(record) = &letter.record {
        lines.extend([
            ("Topic", record.topic.clone()),
            ("Partition", record.partition.map(|number| number.to_string())),
            ("Offset", record.offset.map(|number| number.to_string())),
            ("Key", Some(readable(record.key.as_deref()))),
        ]);
        lines.extend(record.headers.iter().map(|header| {
            ("Header", Some(format!("{}: {}", header.key, readable(header.value.as_deref()))))
        }));
        body = Some(block("Value", &readable(record.value.as_deref())));
    }
    vec![fields(lines), body, letter.error.as_ref().map(|error| block("First error", error))]
}

/// Says where in Kafka a letter is that was too large to store.
fn position(Pointer { topic, partition, offset, removed_at }: Pointer) -> String {
    let end = removed_at.map(|at| format!(" Retention may delete it at {}.", timestamp(at)));
    sanitize(&format!(
        "It was too large to store, and is at offset {offset} of {topic}, partition {partition}.{}",
        end.unwrap_or_default()
    ))
}
