//! The routes that read dead letters. A letter is *waiting* for a retry, *parked* for an operator,
//! or *settled* with its final outcome. Letters are divided among *shards* by their service, and
//! each shard writes its own tables in Redis.

use std::cmp::Reverse;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use super::letter_content::to_edit;
use crate::api::described::DescribedLetter;
use crate::api::letters::{LetterShardView, LetterView, masked};
use crate::api::queries::{LetterName, LetterQuery, SummaryQuery};
use crate::api::responses::{LetterPage, LetterPayload, LetterSummary};
use crate::api::scope::Scope;
use crate::api::view::Table;
use crate::domain::dead_letters::{Arrival, Matcher};
use crate::domain::delivery::{letter_shard, letter_shards};
use crate::events::{LetterId, LetterState, ServiceName};
use crate::http::access::scoped::check_service;
use crate::http::app::{App, AppState};
use crate::http::paging::{self, RowScan};
use crate::http::params::Params;
use crate::http::problem::Problem;
use crate::runtime::Fetcher;
use crate::store::Unavailable;

/// How long a request waits for a permit to read a payload.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(10);

/// One page of a limited token's letters covers at most this many services.
const MAX_SERVICES_PER_PAGE: usize = 50;

/// Returns the shard that has a service's letters, or all letter shards if no service is given.
fn shards_of(app: &App, service: Option<&ServiceName>) -> Result<Vec<i32>, Unavailable> {
    let all = app.delivery_shards()?;
    Ok(service.map_or_else(|| letter_shards(all).collect(), |name| vec![letter_shard(name, all)]))
}

/// Lists dead letters.
///
/// They are sorted by service, then parked before waiting, then by arrival.
#[utoipa::path(
    get, path = "/api/v1/letters", operation_id = "listLetters", tag = "letters",
    params(LetterQuery),
    responses((status = OK, body = LetterPage))
)]
pub async fn list(
    State(app): AppState,
    scope: Scope,
    Params(query): Params<LetterQuery>,
) -> Result<Json<LetterPage>, Problem> {
    let (filter, limit) = (query.filter(app.clock.now())?, paging::limit(query.limit)?);
    // States are ordered parked, waiting, settled, and a query selects a range of them. A search by
    // id includes settled letters, since the caller wants to know what became of the letter.
    let default_last =
        if filter.id.is_some() { LetterState::Settled } else { LetterState::Waiting };
    let (first, last) =
        (filter.state.unwrap_or(LetterState::Parked), filter.state.unwrap_or(default_last));
    let shards = shards_of(&app, query.service.as_ref())?;
    // A cursor names the last row that was scanned, so a limited token scans only its own rows.
    let mut prefixes = match &query.service {
        Some(service) => check_service(&scope, service).map(|()| vec![format!("{service}\t")])?,
        None if scope.is_limited() => own_prefixes(&app, &shards, &scope).await?,
        None => vec![String::new()],
    };
    let within = if query.service.is_some() { prefixes[0].as_str() } else { "" };
    let start = query.cursor.as_ref().map(|cursor| paging::decode_cursor(cursor, &[within]));
    let start = start.transpose()?.unwrap_or_default();
    prefixes.retain(|prefix| start.starts_with(prefix.as_str()) || *prefix > start);
    let matcher = Matcher::new(&filter);
    let is_wanted =
        |letter: &LetterView| (first..=last).contains(&letter.state) && letter.matches(&matcher);
    let skip_ahead = |key| skip_ahead(key, first, last);
    let (mut letters, mut next) = (Vec::new(), None);
    for (index, prefix) in prefixes.iter().enumerate() {
        if letters.len() == limit || index == MAX_SERVICES_PER_PAGE {
            next = Some(prefix.clone());
            break;
        }
        let (store, extra) = (&*app.store, Default::default());
        let scan = RowScan { store, shards: &shards, prefix, is_reversed: false, extra };
        let after = skip_ahead(prefix.max(&start).clone());
        let found: Vec<LetterView>;
        (found, next) = scan.read(after, limit - letters.len(), is_wanted, skip_ahead).await?;
        letters.extend(found);
        if next.is_some() {
            break;
        }
    }
    for letter in &mut letters {
        // A list shows only the last attempt of each letter.
        letter.history.drain(..letter.history.len().saturating_sub(1));
    }
    add_holds(&app, &shards, &mut letters).await?;
    let letters = letters.into_iter().map(DescribedLetter::from).collect();
    Ok(Json(LetterPage { letters, next: next.map(paging::encode_cursor) }))
}

/// Returns how the row keys begin of each service in the scope that has letters, in order.
async fn own_prefixes(app: &App, shards: &[i32], scope: &Scope) -> Result<Vec<String>, Problem> {
    let views: Vec<LetterShardView> =
        app.shard_views(Table::LetterShard, shards, LetterShardView::NAME).await?;
    let own = views.iter().flat_map(|view| view.services.keys()).filter(|name| scope.has(name));
    let mut prefixes: Vec<_> = own.map(|service| format!("{service}\t")).collect();
    prefixes.sort();
    Ok(prefixes)
}

/// Sets `held` on each waiting letter that is not being retried for now, as during a pause.
async fn add_holds(app: &App, shards: &[i32], letters: &mut [LetterView]) -> Result<(), Problem> {
    if letters.iter().all(|letter| letter.due_at.is_none()) {
        return Ok(());
    }
    let views: Vec<LetterShardView> =
        app.shard_views(Table::LetterShard, shards, LetterShardView::NAME).await?;
    let holds = Vec::from_iter(views.into_iter().flat_map(|view| view.holds));
    let settings = app.settings()?;
    let services = letters.iter().map(|letter| &letter.kind.service).collect();
    let labels = app.policy_labels(services).await;
    for letter in letters {
        letter.held = letter.find_hold(&holds, labels.get(&letter.kind.service), &settings.letters);
    }
    Ok(())
}

/// Advances a key to the next letter whose state is from `first` to `last`. A key is
/// `SERVICE\tSTATE\t…`, so a million letters in another state are skipped in one step.
fn skip_ahead(key: String, first: LetterState, last: LetterState) -> String {
    let Some((service, _)) = key.split_once('\t') else { return key };
    let [start, end] = [first as u8, last as u8 + 1].map(|state| format!("{service}\t{state}"));
    // `~` sorts after every state's digit, so that key skips to the next service.
    if key >= end { format!("{service}\t~") } else { key.max(start) }
}

/// Counts dead letters by service and by error.
#[utoipa::path(
    get, path = "/api/v1/letters/summary", operation_id = "getLetterSummary", tag = "letters",
    params(SummaryQuery),
    responses((status = OK, body = LetterSummary))
)]
pub async fn summary(
    State(app): AppState,
    scope: Scope,
    Params(SummaryQuery { service }): Params<SummaryQuery>,
) -> Result<Json<LetterSummary>, Problem> {
    let shards = shards_of(&app, service.as_ref())?;
    let views: Vec<LetterShardView> =
        app.shard_views(Table::LetterShard, &shards, LetterShardView::NAME).await?;
    service.iter().try_for_each(|name| check_service(&scope, name))?;
    let is_selected =
        |name: &ServiceName| scope.has(name) && service.as_ref().is_none_or(|query| query == name);
    let at = views.iter().map(|view| view.at).min().unwrap_or_default();
    let mut all = LetterSummary { at, ..LetterSummary::default() };
    // `full` says that new letters wait in Kafka for room. `groups` count letters by error, and
    // `orders` are the recent replays and discards.
    for LetterShardView { full, services, groups, holds, orders, .. } in views {
        all.full |= full;
        all.services.extend(services.into_iter().filter(|(name, _)| is_selected(name)));
        all.groups.extend(groups.into_iter().filter(|group| is_selected(&group.service)));
        all.holds.extend(holds.into_iter().filter(|hold| is_selected(&hold.service)));
        all.orders
            .extend(orders.into_iter().filter(|one| one.order.service.iter().all(is_selected)));
    }
    all.full &= !scope.is_limited() || all.services.values().any(|figures| figures.overflow > 0);
    all.groups.sort_by_key(|group| Reverse(group.waiting + group.parked));
    all.orders.sort_by_key(|one| Reverse(one.started_at));
    Ok(Json(all))
}

/// Returns a letter, if the API lists it.
pub async fn row(
    app: &App,
    service: &ServiceName,
    id: &LetterId,
) -> Result<Option<LetterView>, Unavailable> {
    let json = app.store.row(letter_shard(service, app.delivery_shards()?), service, id).await?;
    Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
}

/// Returns a letter and its shard.
pub async fn find(
    app: &App,
    scope: &Scope,
    LetterName { service, id }: &LetterName,
) -> Result<(LetterView, i32), Problem> {
    check_service(scope, service)?;
    let shard = letter_shard(service, app.delivery_shards()?);
    let view = row(app, service, id).await?.ok_or_else(|| {
        let cause =
            format!("{service} has no letter {id:?} that is parked, waiting or recently settled");
        Problem(StatusCode::NOT_FOUND, cause)
    })?;
    Ok((view, shard))
}

/// Returns one letter with its attempts.
#[utoipa::path(
    get, path = "/api/v1/letter", operation_id = "getLetter", tag = "letters",
    params(LetterName),
    responses((status = OK, body = DescribedLetter))
)]
pub async fn one(
    State(app): AppState,
    scope: Scope,
    Params(name): Params<LetterName>,
) -> Result<Json<DescribedLetter>, Problem> {
    let (mut letter, shard) = find(&app, &scope, &name).await?;
    add_holds(&app, &[shard], std::slice::from_mut(&mut letter)).await?;
    Ok(Json(letter.into()))
}

/// Returns a letter as it was submitted, with its credentials masked.
#[utoipa::path(
    get, path = "/api/v1/letter/payload", operation_id = "getLetterPayload", tag = "letters",
    params(LetterName),
    responses((status = OK, body = LetterPayload))
)]
pub async fn payload(
    State(app): AppState,
    scope: Scope,
    Params(name): Params<LetterName>,
) -> Result<Json<LetterPayload>, Problem> {
    let (view, shard) = find(&app, &scope, &name).await?;
    let LetterPayload { letter, pointer, .. } = stored(&app, shard, &view).await?;
    let settings = app.settings()?;
    let text = match &letter {
        Some(letter) => to_edit(&app, letter).await,
        None => None,
    };
    let letter = letter.map(|letter| masked(letter, &settings.letters));
    Ok(Json(LetterPayload { letter, pointer, text }))
}

/// Returns a letter as it is stored, with its credentials.
pub async fn stored(app: &App, shard: i32, view: &LetterView) -> Result<LetterPayload, Problem> {
    let mut arrival = None;
    if view.outcome.is_none() || view.replaced_by().is_some() {
        arrival = fetch(app, shard, vec![view.offset], 0).await?.pop().flatten();
    }
    unpack(view, arrival).map_err(|why| {
        Problem(StatusCode::GONE, format!("the payload of {:?} is gone: {why}", view.id))
    })
}

/// Takes a letter out of its record on the payloads topic, or says why it is gone.
pub fn unpack(view: &LetterView, arrival: Option<Arrival>) -> Result<LetterPayload, String> {
    if let Some(outcome) = view.outcome.filter(|_| view.replaced_by().is_none()) {
        return Err(format!("the letter is settled, as {outcome}"));
    }
    // The offset comes from Redis. If the topic has been recreated since, another letter may be
    // there.
    let is_same_letter = |Arrival { head, .. }: &Arrival| {
        (&head.kind.service, &*head.id, head.received_at)
            == (&view.kind.service, view.id.as_str(), view.received_at)
    };
    // A letter that was too large to copy has only a `pointer` to its original record.
    let Arrival { letter, pointer, .. } =
        arrival.filter(is_same_letter).ok_or("the payloads topic no longer has it")?;
    let letter = letter.map(|json| serde_json::from_str(json.json())).transpose();
    let letter = letter.map_err(|error| format!("it cannot be read: {error}"))?;
    Ok(LetterPayload { letter, pointer, text: None })
}

/// Reads the records at ascending `offsets` of the payloads topic, which stores the letters'
/// content. It stops once it has `max_bytes`. A record is `None` if compaction has removed it.
pub async fn fetch(
    app: &App,
    shard: i32,
    offsets: Vec<i64>,
    max_bytes: usize,
) -> Result<Vec<Option<Arrival>>, Problem> {
    app.kafka.status.check().map_err(Problem::unavailable)?;
    let permit =
        tokio::time::timeout(PERMIT_TIMEOUT, app.payload_reads.clone().acquire_owned()).await;
    let permit =
        permit.map_err(|_| Problem::unavailable("too many payloads are being read; try again"))?;
    let kafka = app.kafka.clone();
    let fetched = tokio::task::spawn_blocking(move || {
        // The thread continues if the caller disconnects, so the permit moves into it.
        let (_permit, mut found, mut bytes) = (permit, Vec::new(), 0);
        // The callback returns whether to go on reading.
        Fetcher::new(&kafka, shard).fetch(&offsets, |_, arrival| {
            bytes += arrival.as_ref().map_or(0, |it| usize::from(it.head.kib) << 10);
            found.push(arrival);
            bytes < max_bytes
        })?;
        anyhow::Ok(found)
    });
    fetched.await?.map_err(|error| Problem::unavailable(format!("{error:#}")))
}
