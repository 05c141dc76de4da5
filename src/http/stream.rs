//! Server-sent events. However many listen, a copy reads the overview once a second; while nobody
//! does, it reads nothing.

use std::convert::Infallible;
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
use tokio::sync::{Notify, Semaphore, broadcast, watch};
use utoipa::IntoParams;

use super::overview::{self, OverviewQuery};
use super::queries::Asked;
use super::{App, Problem, Shared};
use crate::api::logbook::Line;
use crate::domain::journal::to_json;
use crate::events::{Invalid, Rejected};

const MOST_LISTENERS: usize = 256;
const EVERY: Duration = Duration::from_secs(1);
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// How long a new listener waits for the topics to be followed.
const OPENING: Duration = Duration::from_secs(2);

pub struct Listeners {
    places: Arc<Semaphore>,
    arrived: Notify,
    /// Only the latest, so a slow listener skips some.
    overview: watch::Sender<Option<Event>>,
}

impl Listeners {
    pub fn new() -> Self {
        let places = Arc::new(Semaphore::new(MOST_LISTENERS));
        Self { places, arrived: Notify::new(), overview: watch::Sender::new(None) }
    }
}

pub async fn poll(app: Arc<App>) {
    let Listeners { places, arrived, overview } = &app.listeners;
    loop {
        arrived.notified().await;
        while places.available_permits() < MOST_LISTENERS {
            app.decisions.follow_for_subscribers();
            app.rejected.follow_for_subscribers();
            let mut latest = None;
            if !overview.is_closed() {
                latest = Some(match overview::read(&app, &OverviewQuery::default()).await {
                    Ok(overview) => event("overview", &overview),
                    Err(problem) => event("problem", &problem.details()),
                });
            }
            overview.send_replace(latest);
            tokio::time::sleep(EVERY).await;
        }
        overview.send_replace(None);
    }
}

fn event(name: &str, data: &impl Serialize) -> Event {
    Event::default().event(name).data(String::from_utf8_lossy(&to_json(data)))
}

words! {
    enum Kind as "event" {
        Overview = "overview",
        Decision = "decision",
        Rejected = "rejected",
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StreamQuery {
    /// Some of `overview`, `decision` and `rejected`, with commas between them. Without it, all.
    events: Option<String>,
}

/// The overview every second, and decisions and rejections as they come.
#[utoipa::path(
    get, path = "/api/v1/stream", operation_id = "listen", tag = "fleet",
    params(StreamQuery),
    responses((status = OK, body = String, content_type = "text/event-stream"))
)]
pub async fn listen(
    State(app): Shared,
    Asked(StreamQuery { events }): Asked<StreamQuery>,
) -> Result<impl IntoResponse, Problem> {
    let events = events.unwrap_or_else(|| Kind::WORDS.join(","));
    let kinds = events.split(',').map(str::parse).collect::<Result<Vec<Kind>, Invalid>>()?;
    let place = app.listeners.places.clone().try_acquire_owned().map_err(|_| {
        let cause = format!("this copy has {MOST_LISTENERS} listeners, which is its limit");
        Problem(StatusCode::TOO_MANY_REQUESTS, cause)
    })?;
    let mut sources = Vec::new();
    if kinds.contains(&Kind::Overview) {
        sources.push(overviews(app.listeners.overview.subscribe()));
    }
    if kinds.contains(&Kind::Decision) {
        sources.push(news(app.decisions.subscribe(), |line| event("decision", line)));
    }
    if kinds.contains(&Kind::Rejected) {
        // Its value may be part of a letter, which not every listener may see.
        sources.push(news(app.rejected.subscribe(), |Line::<Rejected> { position, record }| {
            event(
                "rejected",
                &json!({"position": position, "topic": record.topic, "at": record.at}),
            )
        }));
    }
    app.listeners.arrived.notify_one();
    // So that what the listener causes once it has the answer's head is news.
    let tails = (app.decisions.follow_for_subscribers(), app.rejected.follow_for_subscribers());
    let opening = join(
        OptionFuture::from(tails.0.as_deref().map(|tail| tail.loading())),
        OptionFuture::from(tails.1.as_deref().map(|tail| tail.loading())),
    );
    tokio::time::timeout(OPENING, opening).await.ok();

    let events = select_all(sources).take_until(app.stop.clone().cancelled_owned());
    let events = events.map(move |event| {
        let _held = &place;
        Ok::<_, Infallible>(event)
    });
    // Without the header, nginx holds events back until its buffer is full.
    Ok((
        [("x-accel-buffering", "no")],
        Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE)),
    ))
}

fn overviews(mut latest: watch::Receiver<Option<Event>>) -> BoxStream<'static, Event> {
    latest.mark_changed();
    let changes = unfold(latest, async |mut latest| {
        latest.changed().await.ok()?;
        let event = latest.borrow_and_update().clone();
        Some((event, latest))
    });
    changes.filter_map(std::future::ready).boxed()
}

fn news<T: Send + Sync + 'static>(
    lines: broadcast::Receiver<Arc<Line<T>>>,
    show: fn(&Line<T>) -> Event,
) -> BoxStream<'static, Event> {
    let next = move |mut lines: broadcast::Receiver<Arc<Line<T>>>| async move {
        let event = match lines.recv().await {
            Ok(line) => show(&line),
            Err(RecvError::Lagged(count)) => event("missed", &json!({"events": count})),
            Err(RecvError::Closed) => return None,
        };
        Some((event, lines))
    };
    unfold(lines, next).boxed()
}
