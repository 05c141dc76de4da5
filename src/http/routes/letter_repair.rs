//! The routes that edit and import dead letters. Each produces letters to their input topic, and
//! then watches their rows in Redis, so that it can say what became of them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use super::letter_content::from_saved;
use super::letters::{find, row, stored};
use super::publish::produce;
use crate::api::letters::{
    EditReceipt, EditRequest, ImportResult, LetterView, content, edited, is_in_doubt,
};
use crate::api::queries::{LetterName, MAX_PAGE_ROWS};
use crate::domain::dead_letters::{Arrival, ParkCause, Pointer};
use crate::domain::delivery::LetterSettings;
use crate::domain::machine::to_json;
use crate::events::limits::{self, LETTER_RECORD_BYTES};
use crate::events::{
    DeadLetter, Ending, Invalid, LetterState, Replaces, Topic, parse_event_within,
};
use crate::http::access::scoped::{check_policy, check_service, mark_unproven_topics};
use crate::http::app::{App, AppState};
use crate::http::problem::Problem;
use crate::http::upload::Body;

/// How long a request waits for Weir to take its letters.
const TIMEOUT: Duration = Duration::from_secs(8);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Replaces a letter with one that has other content, and replays that.
#[utoipa::path(
    post, path = "/api/v1/letter/edit", operation_id = "editLetter", tag = "letters",
    request_body = EditRequest,
    responses((status = OK, body = EditReceipt))
)]
pub async fn edit(
    State(app): AppState,
    body: Body<LETTER_RECORD_BYTES>,
) -> Result<Json<EditReceipt>, Problem> {
    let request: EditRequest =
        serde_json::from_str(body.text()?).map_err(|error| Invalid::new(error.to_string()))?;
    let EditRequest { service, id, text, base64, raw, new_key, by, reason } = request;
    let name = LetterName { service, id };
    let (view, shard) = find(&app, &body.caller.scope, &name).await?;
    let conflict = |why: &str| Problem(StatusCode::CONFLICT, format!("{:?} {why}", name.id));
    if view.state == LetterState::Waiting && view.due_at.is_none() {
        return Err(conflict("has an attempt under way, which may yet succeed; try again"));
    }
    let original = stored(&app, shard, &view).await?.letter;
    let original = original.ok_or_else(|| conflict("was too large to store"))?;
    let saved = match (text, base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(bytes)) => bytes,
        _ => return Err(Invalid::new("give exactly one of text and base64").into()),
    };
    let new = from_saved(&app, &original, &saved, raw).await?;
    if new == content(&original) {
        return Err(Invalid::new("nothing is changed; to send it as it is, replay it").into());
    }
    let new_key = new_key.unwrap_or(!is_in_doubt(&original, view.attempts, &view.history));
    let replaces = Replaces { id: name.id.clone(), by: body.caller.name.clone().or(by), reason };
    let mut letter = edited(&original, new, new_key, replaces)?;
    mark_unproven_topics(&app, &body.caller.scope, std::slice::from_mut(&mut letter)).await;
    let max_bytes = app.settings()?.letters.max_bytes.get() as usize;
    limits::at_most("bytes in the edited letter", to_json(&letter).len(), max_bytes)?;
    if view.outcome.is_none() {
        produce(&app, Topic::DeadLetters, std::slice::from_ref(&letter)).await?;
    }

    let (id, deadline) = (letter.id, Instant::now() + TIMEOUT);
    while Instant::now() < deadline {
        let (view, _) = find(&app, &body.caller.scope, &name).await?;
        match (view.replaced_by(), view.outcome) {
            (Some(other), _) if other != id.as_str() => {
                return Err(conflict(&format!("is already replaced by another edit, {other:?}")));
            }
            (Some(_), _) => {
                let key = match (letter.idempotency_key, new_key) {
                    (None, _) => "",
                    (_, true) => ", with a new idempotency key",
                    (_, false) => ", with the same idempotency key",
                };
                let detail = format!("{} is replaced by {id}, which Weir replays{key}", name.id);
                return Ok(Json(EditReceipt { id, confirmed: true, detail }));
            }
            (_, Some(outcome)) => return Err(conflict(&format!("is settled, as {outcome}"))),
            _ => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
    let detail = format!(
        "Kafka has the edit {id}, but Weir has not taken it: Weir is behind, has no room for the service's letters, or has rejected it (see weir rejected); sending it again is safe"
    );
    Ok(Json(EditReceipt { id, confirmed: false, detail }))
}

/// Imports up to 1,000 letters, and returns a result for each.
#[utoipa::path(
    post, path = "/api/v1/letters/import", operation_id = "importLetters", tag = "letters",
    request_body = Vec<DeadLetter>,
    responses((status = OK, body = Vec<ImportResult>))
)]
pub async fn import(
    State(app): AppState,
    body: Body<LETTER_RECORD_BYTES>,
) -> Result<Json<Vec<ImportResult>>, Problem> {
    let (texts, settings) = (body.texts()?, app.settings()?);
    limits::at_most("letters", texts.len(), MAX_PAGE_ROWS)?;
    let parse = |text: &str| {
        let mut letter: DeadLetter = parse_event_within(text, LETTER_RECORD_BYTES)?;
        check_service(&body.caller.scope, &letter.service)?;
        check_policy(&body.caller.scope, &letter, &settings.letters)?;
        letter.strip_credentials(&settings.letters.strip_headers);
        letter.replaces = None;
        letter.imported.get_or_insert_default();
        let max_bytes = settings.letters.max_bytes.get() as usize;
        limits::at_most("bytes (dead_letters.max_bytes)", to_json(&letter).len(), max_bytes)?;
        Ok::<_, Problem>(letter)
    };
    let (mut results, mut letters, mut indexes) = (Vec::new(), Vec::new(), Vec::new());
    for text in texts {
        match parse(text) {
            Ok(letter) => {
                letters.push(letter);
                indexes.push(results.len());
                results.push(ImportResult::Unconfirmed);
            }
            Err(Problem(_, cause)) => results.push(ImportResult::Refused(cause)),
        }
    }
    if !letters.is_empty() {
        mark_unproven_topics(&app, &body.caller.scope, &mut letters).await;
        for (index, result) in indexes.into_iter().zip(send(&app, letters).await?) {
            results[index] = result;
        }
    }
    Ok(Json(results))
}

/// Produces imported letters, and finds out what became of each.
async fn send(app: &App, letters: Vec<DeadLetter>) -> Result<Vec<ImportResult>, Problem> {
    let settings = app.settings()?;
    let gives_way = |view: &LetterView| {
        (view.outcome == Some(Ending::Discarded) && view.replaced_by().is_none())
            || (view.outcome == Some(Ending::Returned) && view.attempts == 0)
            || view.cause == Some(ParkCause::TooLarge)
    };
    let (mut checked, mut sent) = (Vec::new(), Vec::new());
    for letter in &letters {
        let known = row(app, &letter.service, &letter.id).await?;
        let earlier = known.as_ref().map(|view| view.offset);
        // A refused letter is not produced, or a discard of the known one could still let it in.
        let refusal = known
            .filter(|view| view.outcome.is_none() || !gives_way(view))
            .map(|view| compare(letter.clone(), &view, &settings.letters))
            .filter(|result| *result != ImportResult::Known);
        if refusal.is_none() {
            sent.push(letter.clone());
        }
        checked.push((earlier, refusal));
    }
    if !sent.is_empty() {
        produce(app, Topic::DeadLetters, &sent).await?;
    }

    let (deadline, mut counted) = (Instant::now() + TIMEOUT, BTreeSet::new());
    let mut results = Vec::new();
    for (letter, (earlier, refusal)) in letters.into_iter().zip(checked) {
        if let Some(refusal) = refusal {
            results.push(refusal);
            continue;
        }
        let view = loop {
            let view = row(app, &letter.service, &letter.id).await?;
            let view = view.filter(|view| Some(view.offset) != earlier || !gives_way(view));
            if view.is_some() || Instant::now() > deadline {
                break view;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        let is_first = counted.insert((letter.service.clone(), letter.id.clone()));
        results.push(match view {
            None => ImportResult::Unconfirmed,
            Some(view) if is_first && Some(view.offset) != earlier => ImportResult::Imported,
            Some(view) => compare(letter, &view, &settings.letters),
        });
    }
    Ok(results)
}

/// Says whether an imported letter is the `known` one that has its id.
fn compare(letter: DeadLetter, known: &LetterView, settings: &LetterSettings) -> ImportResult {
    let nowhere = || Pointer { topic: String::new(), partition: 0, offset: 0, removed_at: None };
    let digest = Arrival::new(letter, None, (0, 0), settings, nowhere).head.digest;
    if known.digest == Some(format!("{digest:x}")) {
        return ImportResult::Known;
    }
    let cure = if known.outcome.is_some() { "" } else { "discard that one, or " };
    ImportResult::Refused(format!(
        "{} has a {} letter {:?} with other content; {cure}give this one a new id",
        known.kind.service, known.state, known.id
    ))
}
