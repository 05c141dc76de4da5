//! The routes that export dead letters as JSON Lines, a bounded page at a time. A letter is
//! *waiting* for a retry, or *parked* for an operator. Its content is on the payloads topic, in the
//! partition that is its *shard*.

use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;

use super::letters::{fetch, find, list, summary, unpack};
use crate::api::letters::{ExportPage, LetterView};
use crate::api::queries::{LetterName, LetterQuery, MAX_PAGE_ROWS, SummaryQuery};
use crate::api::responses::{LetterPage, LetterPayload};
use crate::api::scope::Scope;
use crate::api::wording::pluralize;
use crate::domain::delivery::letter_shard;
use crate::events::{Invalid, LetterState, Millis};
use crate::http::app::{App, AppState};
use crate::http::paging::encode_cursor;
use crate::http::params::Params;
use crate::http::problem::Problem;

/// A page starts no further read once it has this size, or has taken this long.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_TIME: Duration = Duration::from_secs(5);

/// Exports a page of the letters that a query lists, with their credentials masked.
#[utoipa::path(
    get, path = "/api/v1/letters/export", operation_id = "exportLetters", tag = "letters",
    params(LetterQuery),
    responses((status = OK, body = ExportPage))
)]
pub async fn many(
    State(app): AppState,
    scope: Scope,
    Params(query): Params<LetterQuery>,
) -> Result<Json<ExportPage>, Problem> {
    // Parked letters are listed before waiting ones, so a letter that is parked between two pages
    // moves behind the cursor. A second pass takes those that were parked since the start. A cursor
    // is `START.PASS.CURSOR`, where the last part is that of the list.
    let (start, is_second_pass, cursor) = match &query.cursor {
        None => (app.clock.now(), false, None),
        Some(text) => parse_cursor(text).ok_or(Invalid::new("cursor: it is not an export's"))?,
    };
    let state = if is_second_pass { Some(LetterState::Parked) } else { query.state };
    let limit = query.limit.or(Some(MAX_PAGE_ROWS));
    let listed = LetterQuery { state, limit, cursor, ..query.clone() };
    let Json(LetterPage { letters, mut next }) =
        list(State(app.clone()), scope.clone(), Params(listed)).await?;
    let mut views: Vec<_> = letters.into_iter().map(|letter| letter.view).collect();
    views.retain(|it| !is_second_pass || (it.received_at < start && it.ended_at >= Some(start)));

    let mut page = ExportPage::default();
    let count = add(&app, &views, &mut page).await?;
    if count < views.len() {
        next = Some(encode_cursor(views[count - 1].sort_key()));
    }
    let needs_second_pass = !is_second_pass && query.cursor.is_some() && query.state.is_none();
    page.next = match next {
        Some(next) => Some(format!("{start}.{}.{next}", 1 + u8::from(is_second_pass))),
        None => needs_second_pass.then(|| format!("{start}.2.")),
    };
    if query.cursor.is_none() {
        let own = Params(SummaryQuery { service: query.service });
        let Json(all) = summary(State(app), scope, own).await?;
        for (service, figures) in all.services.iter().filter(|(_, it)| it.overflow > 0) {
            let letters = pluralize(figures.overflow as usize, "letter", "letters");
            page.problems
                .push(format!("left out: {letters} of {service}, in Kafka until it has room"));
        }
    }
    Ok(Json(page))
}

fn parse_cursor(text: &str) -> Option<(Millis, bool, Option<String>)> {
    let (start, rest) = text.trim().split_once('.')?;
    let (pass, cursor) = rest.split_once('.')?;
    Some((start.parse().ok()?, pass == "2", (!cursor.is_empty()).then(|| cursor.to_owned())))
}

/// Exports one letter, with its credentials masked.
#[utoipa::path(
    get, path = "/api/v1/letter/export", operation_id = "exportLetter", tag = "letters",
    params(LetterName),
    responses((status = OK, body = ExportPage))
)]
pub async fn one(
    State(app): AppState,
    scope: Scope,
    Params(name): Params<LetterName>,
) -> Result<Json<ExportPage>, Problem> {
    let (view, _) = find(&app, &scope, &name).await?;
    let mut page = ExportPage::default();
    add(&app, &[view], &mut page).await?;
    Ok(Json(page))
}

/// Adds letters to a page until it is full. Returns how many it has dealt with, which is at least
/// one if there are any.
async fn add(app: &App, views: &[LetterView], page: &mut ExportPage) -> Result<usize, Problem> {
    let (settings, shards, mut count) = (app.settings()?, app.delivery_shards()?, 0);
    let started = Instant::now();
    let shard_of = |view: &LetterView| letter_shard(&view.kind.service, shards);
    // One read takes ascending offsets of one partition.
    let runs: Vec<_> =
        views.chunk_by(|a, b| shard_of(a) == shard_of(b) && a.offset < b.offset).collect();
    for run in runs {
        let offsets = run.iter().map(|view| view.offset).collect();
        let arrivals = fetch(app, shard_of(&run[0]), offsets, PAGE_BYTES).await?;
        let is_cut_short = arrivals.len() < run.len();
        for (view, arrival) in run.iter().zip(arrivals) {
            count += 1;
            let mut leave_out =
                |why: &str| page.note(&view.kind.service, &view.id, &format!("is left out: {why}"));
            match unpack(view, arrival) {
                Ok(LetterPayload { letter: Some(letter), .. }) => {
                    page.push(&letter, view.kind.adopted, &settings.letters)
                }
                Ok(_) => leave_out("it was too large to store"),
                Err(why) => leave_out(&why),
            }
        }
        if is_cut_short || page.lines.len() >= PAGE_BYTES || started.elapsed() > PAGE_TIME {
            break;
        }
    }
    Ok(count)
}
