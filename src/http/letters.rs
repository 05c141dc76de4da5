//! The routes that read dead letters.

use std::cmp::Reverse;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use super::answers::{LetterPage, LetterPayload, LetterSummary};
use super::paging::{self, Walk};
use super::queries::{Asked, LetterName, LetterQuery, SummaryQuery};
use super::{App, Problem, Shared};
use crate::api::view::Table;
use crate::domain::dead_letters::{Arrival, LetterShardView, LetterView, Matcher, masked};
use crate::domain::delivery::{letter_shard, letter_shards};
use crate::events::{LetterState, ServiceName};
use crate::runtime::Fetcher;
use crate::store::Unavailable;

/// Payloads that are read at once. Each takes a thread and a Kafka client.
pub const FETCHES: usize = 4;
const FETCH_TURN: Duration = Duration::from_secs(10);

fn shards_of(app: &App, service: Option<&ServiceName>) -> Result<Vec<i32>, Unavailable> {
    let all = app.delivery_shards()?;
    Ok(service.map_or_else(|| letter_shards(all).collect(), |name| vec![letter_shard(name, all)]))
}

/// Dead letters.
///
/// By service; within one, the parked before the waiting, and each in the order of arrival.
#[utoipa::path(
    get, path = "/api/v1/letters", operation_id = "listLetters", tag = "letters",
    params(LetterQuery),
    responses((status = OK, body = LetterPage))
)]
pub async fn list(
    State(app): Shared,
    Asked(asked): Asked<LetterQuery>,
) -> Result<Json<LetterPage>, Problem> {
    let (filter, limit) = (asked.filter(app.clock.now())?, paging::limit(asked.limit)?);
    // Whoever asks for an id wants to know what became of that letter, also if it is settled.
    let usual_last = if filter.id.is_some() { LetterState::Settled } else { LetterState::Waiting };
    let (first, last) =
        (filter.state.unwrap_or(LetterState::Parked), filter.state.unwrap_or(usual_last));
    let within = asked.service.as_ref().map_or(String::new(), |service| format!("{service}\t"));
    let after = match &asked.cursor {
        Some(cursor) => paging::place(cursor, &[&within])?,
        None => within.clone(),
    };
    let shards = shards_of(&app, asked.service.as_ref())?;
    let (views, extra) = (&*app.store, Default::default());
    let walk = Walk { views, shards: &shards, within: &within, is_reversed: false, extra };
    let matcher = Matcher::new(&filter);
    let is_wanted = |letter: &LetterView| {
        (first..=last).contains(&letter.state) && matcher.matches_view(letter)
    };
    let leap = |place| leap(place, first, last);
    let (mut letters, next) = walk.read(leap(after), limit, is_wanted, leap).await?;
    for letter in &mut letters {
        letter.history.drain(..letter.history.len().saturating_sub(1));
    }
    add_holds(&app, &shards, &mut letters).await?;
    Ok(Json(LetterPage { letters, next: next.map(paging::cursor) }))
}

/// Says of each waiting letter what holds it, if anything does.
async fn add_holds(app: &App, shards: &[i32], letters: &mut [LetterView]) -> Result<(), Problem> {
    if letters.iter().all(|letter| letter.due_at.is_none()) {
        return Ok(());
    }
    let views: Vec<LetterShardView> =
        app.shard_views(Table::LetterShard, shards, LetterShardView::NAME).await?;
    let holds = Vec::from_iter(views.into_iter().flat_map(|view| view.holds));
    let settings = app.settings()?;
    letters.iter_mut().for_each(|letter| letter.held = letter.find_hold(&holds, &settings.letters));
    Ok(())
}

/// A place is `SERVICE\tSTATE\t…`, so a million letters in another state are passed in one step.
fn leap(place: String, first: LetterState, last: LetterState) -> String {
    let Some((service, _)) = place.split_once('\t') else { return place };
    let [start, end] = [first as u8, last as u8 + 1].map(|state| format!("{service}\t{state}"));
    if place >= end { format!("{service}\t~") } else { place.max(start) }
}

/// Figures of dead letters, by service and by error.
#[utoipa::path(
    get, path = "/api/v1/letters/summary", operation_id = "getLetterSummary", tag = "letters",
    params(SummaryQuery),
    responses((status = OK, body = LetterSummary))
)]
pub async fn summary(
    State(app): Shared,
    Asked(SummaryQuery { service }): Asked<SummaryQuery>,
) -> Result<Json<LetterSummary>, Problem> {
    let shards = shards_of(&app, service.as_ref())?;
    let views: Vec<LetterShardView> =
        app.shard_views(Table::LetterShard, &shards, LetterShardView::NAME).await?;
    let is_asked = |name: &ServiceName| service.as_ref().is_none_or(|asked| asked == name);
    let at = views.iter().map(|view| view.at).min().unwrap_or_default();
    let mut all = LetterSummary { at, ..LetterSummary::default() };
    for LetterShardView { full, services, groups, holds, orders, .. } in views {
        all.full |= full;
        all.services.extend(services.into_iter().filter(|(name, _)| is_asked(name)));
        all.groups.extend(groups.into_iter().filter(|group| is_asked(&group.service)));
        all.holds.extend(holds.into_iter().filter(|hold| is_asked(&hold.service)));
        all.orders.extend(orders.into_iter().filter(|one| one.order.service.iter().all(is_asked)));
    }
    all.groups.sort_by_key(|group| Reverse(group.waiting + group.parked));
    all.orders.sort_by_key(|one| Reverse(one.started_at));
    Ok(Json(all))
}

/// The letter, and its shard.
async fn find(
    app: &App,
    LetterName { service, id }: &LetterName,
) -> Result<(LetterView, i32), Problem> {
    let shard = letter_shard(service, app.delivery_shards()?);
    let json = app.store.row(shard, service, id).await?.ok_or_else(|| {
        let cause =
            format!("{service} has no letter {id:?} that is parked, waiting or lately settled");
        Problem(StatusCode::NOT_FOUND, cause)
    })?;
    Ok((serde_json::from_str(&json).map_err(Unavailable::from)?, shard))
}

/// One letter, with its attempts.
#[utoipa::path(
    get, path = "/api/v1/letter", operation_id = "getLetter", tag = "letters",
    params(LetterName),
    responses((status = OK, body = LetterView))
)]
pub async fn one(
    State(app): Shared,
    Asked(name): Asked<LetterName>,
) -> Result<Json<LetterView>, Problem> {
    let (mut letter, shard) = find(&app, &name).await?;
    add_holds(&app, &[shard], std::slice::from_mut(&mut letter)).await?;
    Ok(Json(letter))
}

/// A letter as it was handed over, with its credentials masked.
#[utoipa::path(
    get, path = "/api/v1/letter/payload", operation_id = "getLetterPayload", tag = "letters",
    params(LetterName),
    responses((status = OK, body = LetterPayload))
)]
pub async fn payload(
    State(app): Shared,
    Asked(name): Asked<LetterName>,
) -> Result<Json<LetterPayload>, Problem> {
    let (letter, shard) = find(&app, &name).await?;
    let gone = |why: &str| {
        Problem(StatusCode::GONE, format!("the payload of {:?} is gone: {why}", name.id))
    };
    if let Some(outcome) = letter.outcome {
        return Err(gone(&format!("the letter is settled, as {outcome}")));
    }
    let settings = app.settings()?;
    // The offset is from Redis, which may have outlived the topic that it speaks of.
    let is_it = |Arrival { head, .. }: &Arrival| {
        (&head.kind.service, &*head.id, head.received_at)
            == (&name.service, name.id.as_str(), letter.received_at)
    };
    let arrival = fetch(&app, shard, letter.offset).await?.filter(is_it);
    let Arrival { letter, pointer, .. } =
        arrival.ok_or_else(|| gone("the payloads topic no longer has it"))?;
    let letter = letter.map(|json| serde_json::from_str(json.json())).transpose();
    let letter = letter.map_err(|error| gone(&format!("it cannot be read: {error}")))?;
    let letter = letter.map(|letter| masked(letter, &settings.letters));
    Ok(Json(LetterPayload { letter, pointer }))
}

async fn fetch(app: &App, shard: i32, offset: i64) -> Result<Option<Arrival>, Problem> {
    app.kafka.status.check().map_err(Problem::away)?;
    let turn = tokio::time::timeout(FETCH_TURN, app.fetches.clone().acquire_owned()).await;
    let turn = turn.map_err(|_| Problem::away("too many payloads are being read; try again"))?;
    let kafka = app.kafka.clone();
    let fetched = tokio::task::spawn_blocking(move || {
        // The thread goes on if the caller hangs up, so it keeps the turn.
        let (_turn, mut found) = (turn, None);
        Fetcher::new(&kafka, shard).fetch(&[offset], |_, arrival| {
            found = arrival;
            false
        })?;
        anyhow::Ok(found)
    });
    fetched.await?.map_err(|error| Problem::away(format!("{error:#}")))
}
