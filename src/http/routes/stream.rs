//! The stream of server-sent events: decisions, rejected records, and the overview of all services.
//! A node reads the overview once a second however many clients subscribe, and not at all while
//! none does.

use std::collections::BTreeSet;
use std::convert::{Infallible, identity};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::future::{OptionFuture, join};
use futures_util::stream::{BoxStream, StreamExt, select_all, unfold};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};
use utoipa::IntoParams;

use super::overview;
use crate::api::described::DescribedDecision;
use crate::api::overview::FleetFigures;
use crate::api::scope::Scope;
use crate::api::topic_tail::TailEntry;
use crate::domain::machine::to_json;
use crate::events::{Invalid, Millis, Rejected};
use crate::http::app::{App, AppState};
use crate::http::params::Params;
use crate::http::problem::Problem;
use crate::http::subscribers::{MAX_SUBSCRIBERS, Subscribers};

const OVERVIEW_INTERVAL: Duration = Duration::from_secs(1);
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// How long a new subscriber waits for the newest decisions and rejected records to load.
const TAIL_LOAD_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends the overview to the subscribers once a second, while there are any. It also keeps the
/// node reading the topics of decisions and of rejected records for them.
pub async fn publish_overviews(app: Arc<App>) {
    let Subscribers { permits, connected, overview, figures } = &app.subscribers;
    loop {
        connected.notified().await;
        while permits.available_permits() < MAX_SUBSCRIBERS {
            app.decisions.follow_for_subscribers();
            app.rejected.follow_for_subscribers();
            let (mut latest, mut shared) = (None, None);
            // A channel is closed while no subscriber has asked for what it carries.
            if !(overview.is_closed() && figures.is_closed()) {
                let read = overview::read(&app).await.and_then(|all| Ok((all, app.settings()?)));
                let read = read.map(|(all, settings)| (all, settings, app.clock.now()));
                let read = read.map_err(|problem| event("problem", &problem.details()));
                shared = (!figures.is_closed()).then(|| Arc::new(read.clone()));
                latest = Some(read.map_or_else(identity, |(all, _, now)| overview_event(all, now)));
            }
            overview.send_replace(latest);
            figures.send_replace(shared);
            tokio::time::sleep(OVERVIEW_INTERVAL).await;
        }
        overview.send_replace(None);
        figures.send_replace(None);
    }
}

fn overview_event(figures: FleetFigures, now: Millis) -> Event {
    event("overview", &overview::describe_all(figures, now))
}

fn event(name: &str, data: &impl Serialize) -> Event {
    Event::default().event(name).data(String::from_utf8_lossy(&to_json(data)))
}

string_enum! {
    enum EventKind as "event" {
        Overview = "overview",
        Decision = "decision",
        Rejected = "rejected",
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StreamQuery {
    /// The kinds of event to send, separated by commas: `overview`, `decision` and `rejected`. The
    /// default is all.
    events: Option<String>,
}

/// Streams the overview every second, and decisions and rejections as they happen.
#[utoipa::path(
    get, path = "/api/v1/stream", operation_id = "listen", tag = "fleet",
    params(StreamQuery),
    responses((status = OK, body = String, content_type = "text/event-stream"))
)]
pub async fn listen(
    State(app): AppState,
    scope: Scope,
    Params(StreamQuery { events }): Params<StreamQuery>,
) -> Result<impl IntoResponse, Problem> {
    let events = events.unwrap_or_else(|| EventKind::WORDS.join(","));
    let kinds = events.split(',').map(str::parse).collect::<Result<Vec<EventKind>, Invalid>>()?;
    let permit = app.subscribers.permits.clone().try_acquire_owned().map_err(|_| {
        let cause = format!("this node has {MAX_SUBSCRIBERS} subscribers, which is its limit");
        Problem(StatusCode::TOO_MANY_REQUESTS, cause)
    })?;
    let mut sources = Vec::new();
    if kinds.contains(&EventKind::Overview) {
        let (subscribers, scope) = (&app.subscribers, scope.clone());
        sources.push(if scope.is_limited() {
            let own = changes(subscribers.figures.subscribe()).map(move |shared| match &*shared {
                Ok((all, settings, now)) => overview_event(all.part_for(&scope, settings), *now),
                Err(problem) => problem.clone(),
            });
            own.boxed()
        } else {
            changes(subscribers.overview.subscribe())
        });
    }
    if kinds.contains(&EventKind::Decision) {
        let scope = scope.clone();
        let figures = scope.is_limited().then(|| app.subscribers.figures.subscribe());
        sources.push(tail_events(app.decisions.subscribe(), move |entry| {
            // Only a decision about a consumer group needs the token's groups.
            let figures = figures.as_ref().filter(|_| entry.record.group.is_some());
            let groups = match figures.and_then(|it| it.borrow().clone()).as_deref() {
                Some(Ok((all, ..))) => scope.groups(&all.summary.services),
                _ => BTreeSet::new(),
            };
            (scope.has_decision(&entry.record, &groups)).then(|| {
                let record = scope.redact(entry.record.clone());
                let entry = TailEntry { position: entry.position.clone(), record };
                event("decision", &DescribedDecision::from(entry))
            })
        }));
    }
    if kinds.contains(&EventKind::Rejected) {
        // The value is left out, since it may be part of a dead letter, which only operators may
        // see.
        sources.push(tail_events(
            app.rejected.subscribe(),
            move |TailEntry::<Rejected> { position, record }| {
                let data = json!({"position": position, "topic": record.topic, "at": record.at});
                scope.has_rejected(record).then(|| event("rejected", &data))
            },
        ));
    }
    app.subscribers.connected.notify_one();
    // A tail holds the newest records of a topic. Loading the tails first ensures that the stream
    // reports whatever the client does after it gets the response's headers.
    let tails = (app.decisions.follow_for_subscribers(), app.rejected.follow_for_subscribers());
    let loading = join(
        OptionFuture::from(tails.0.as_deref().map(|tail| tail.loading())),
        OptionFuture::from(tails.1.as_deref().map(|tail| tail.loading())),
    );
    tokio::time::timeout(TAIL_LOAD_TIMEOUT, loading).await.ok();

    let events = select_all(sources).take_until(app.stop.clone().cancelled_owned());
    let events = events.map(move |event| {
        let _held_until_disconnect = &permit;
        Ok::<_, Infallible>(event)
    });
    // Without this header, nginx holds events back until its buffer is full.
    Ok((
        [("x-accel-buffering", "no")],
        Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE)),
    ))
}

/// Streams the current value at once, if there is one, and then each new one.
fn changes<T: Clone + Send + Sync + 'static>(
    mut latest: watch::Receiver<Option<T>>,
) -> BoxStream<'static, T> {
    latest.mark_changed();
    let changes = unfold(latest, |mut latest| async move {
        latest.changed().await.ok()?;
        let value = latest.borrow_and_update().clone();
        Some((value, latest))
    });
    changes.filter_map(std::future::ready).boxed()
}

/// Streams the new records of a topic, apart from those for which `to_event` gives `None`. A
/// subscriber that falls behind gets a `missed` event.
fn tail_events<T: Send + Sync + 'static>(
    entries: broadcast::Receiver<Arc<TailEntry<T>>>,
    to_event: impl Fn(&TailEntry<T>) -> Option<Event> + Send + 'static,
) -> BoxStream<'static, Event> {
    let next = |mut entries: broadcast::Receiver<Arc<TailEntry<T>>>| async move {
        match entries.recv().await {
            Ok(entry) => Some((Ok(entry), entries)),
            Err(RecvError::Lagged(count)) => Some((Err(count), entries)),
            Err(RecvError::Closed) => None,
        }
    };
    let events = unfold(entries, next).map(move |received| match received {
        Ok(entry) => to_event(&entry),
        Err(count) => Some(event("missed", &json!({"events": count}))),
    });
    events.filter_map(std::future::ready).boxed()
}
