//! The routes that read the tails of the decisions and the rejected topics. They need no Redis.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::{Extension, Json};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::answers::{DecisionPage, RejectedPage};
use super::paging::{self, MOST_ROWS};
use super::queries::{Asked, Search, Term, allows, allows_some};
use super::{App, Problem, Shared};
use crate::api::follow::{Followed, has_id};
use crate::api::logbook::{Dated, Mark, Page};
use crate::api::view::Table;
use crate::config::{Caller, Role};
use crate::events::{
    Decision, Invalid, Millis, QueueName, Rejected, ServiceName, Span, TimeRange, Topic,
};
use crate::runtime::Tail;

/// How far back each topic is read. A transaction's marker takes an offset too.
pub const DECISION_OFFSETS: i64 = 50_000;
pub const REJECTED_OFFSETS: i64 = 10_000;

/// Within the timeout of a request.
const LONGEST_WAIT: Span = Span::from_secs(25);
const WAIT_STEP: Duration = Duration::from_millis(100);
/// An override is followed without its instances rather than wait longer for Redis.
const VIEW_PATIENCE: Duration = Duration::from_secs(1);

/// Where a page lies.
#[derive(Clone, Copy)]
struct Extent {
    range: [Option<Millis>; 2],
    before: Option<Mark>,
    limit: usize,
}

impl Extent {
    fn new(
        app: &App,
        [since, until, cursor]: [&Option<String>; 3],
        limit: Option<usize>,
    ) -> Result<Self, Invalid> {
        let mark = |cursor: &str| {
            let place = paging::place(cursor, &["log\t"])?;
            serde_json::from_str(&place["log\t".len()..]).map_err(|_| paging::bad_cursor())
        };
        Ok(Self {
            range: TimeRange::bounds(since.as_deref(), until.as_deref(), app.clock.now())?,
            before: cursor.as_deref().map(mark).transpose()?,
            limit: paging::limit(limit)?,
        })
    }

    async fn read<T: Dated + Clone + DeserializeOwned + Send + Sync + 'static>(
        self,
        tail: &Arc<Tail<T>>,
        is_wanted: impl Fn(&T) -> bool + Send + 'static,
    ) -> Result<Page<T>, Problem> {
        let reading = tail.read().await.map_err(Problem::away)?;
        let search = move || reading.book().page(self.range, self.before, self.limit, is_wanted);
        Ok(tokio::task::spawn_blocking(search).await?)
    }
}

fn cursor((at, partition, offset): Mark) -> String {
    paging::cursor(format!("log\t[{at},{partition},{offset}]"))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DecisionQuery {
    service: Option<ServiceName>,
    /// A part of the service's name, in any case.
    #[serde(alias = "service_contains")]
    service_contains: Option<Term>,
    queue: Option<QueueName>,
    #[serde(alias = "override_id")]
    override_id: Option<Term>,
    /// `override`, `autoscale`, `default`, `rule:NAME`, or `rule` for any.
    source: Option<Term>,
    /// One, or several with commas between them.
    command: Option<Term>,
    changed: Option<bool>,
    /// Words in its service, queue, rule, source, reason or `by`.
    q: Option<Term>,
    /// A time, or a duration back from now.
    since: Option<String>,
    until: Option<String>,
    limit: Option<usize>,
    cursor: Option<String>,
}

impl DecisionQuery {
    fn test(self) -> impl Fn(&Decision) -> bool {
        let (search, id) = (Search::new(&self.q), self.override_id.map(|Term(id)| id));
        let service_part = Search::new(&self.service_contains);
        move |one: &Decision| {
            let written_source = one.source.to_string();
            let is_source = |Term(source): &Term| {
                let kind = written_source.split(':').next().unwrap_or_default();
                source.eq_ignore_ascii_case(&written_source) || source.eq_ignore_ascii_case(kind)
            };
            let is_command = |Term(commands): &Term| {
                commands
                    .split(',')
                    .any(|word| word.trim().eq_ignore_ascii_case(one.command.as_str()))
            };
            let names = [one.service.as_deref(), one.queue.as_deref(), one.rule.as_deref()];
            let [service, queue, rule] = names.map(Option::unwrap_or_default);
            let by = one.by.as_deref().unwrap_or_default();
            allows_some(&self.service, &one.service)
                && service_part.finds(&[service])
                && allows_some(&self.queue, &one.queue)
                && allows_some(&id, &one.override_id)
                && allows(&self.changed, &one.changed)
                && self.source.as_ref().is_none_or(is_source)
                && self.command.as_ref().is_none_or(is_command)
                && search.finds(&[service, queue, rule, &written_source, &one.reason, by])
        }
    }
}

/// The decision log, the newest first.
#[utoipa::path(
    get, path = "/api/v1/decisions", operation_id = "listDecisions", tag = "decisions",
    params(DecisionQuery),
    responses((status = OK, body = DecisionPage))
)]
pub async fn decisions(
    State(app): Shared,
    Asked(asked): Asked<DecisionQuery>,
) -> Result<Json<DecisionPage>, Problem> {
    let extent = Extent::new(&app, [&asked.since, &asked.until, &asked.cursor], asked.limit)?;
    let Page { lines, next, is_complete } = extent.read(&app.decisions, asked.test()).await?;
    Ok(Json(DecisionPage { decisions: lines, next: next.map(cursor), complete: is_complete }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RejectedQuery {
    /// With or without Weir's prefix.
    topic: Option<Term>,
    /// Words in its error or its value.
    q: Option<Term>,
    /// A time, or a duration back from now.
    since: Option<String>,
    until: Option<String>,
    limit: Option<usize>,
    cursor: Option<String>,
}

/// The inputs that Weir could not take, the newest first.
#[utoipa::path(
    get, path = "/api/v1/rejected", operation_id = "listRejected", tag = "decisions",
    params(RejectedQuery),
    responses((status = OK, body = RejectedPage))
)]
pub async fn rejected(
    State(app): Shared,
    Asked(asked): Asked<RejectedQuery>,
) -> Result<Json<RejectedPage>, Problem> {
    let extent = Extent::new(&app, [&asked.since, &asked.until, &asked.cursor], asked.limit)?;
    let whole_name = |Term(name)| name.parse().map_or(name, |own| app.kafka.topic(own));
    let (topic, search) = (asked.topic.map(whole_name), Search::new(&asked.q));
    let is_wanted =
        move |one: &Rejected| allows(&topic, &one.topic) && search.finds(&[&one.error, &one.value]);
    let Page { lines, next, is_complete } = extent.read(&app.rejected, is_wanted).await?;
    Ok(Json(RejectedPage { rejected: lines, next: next.map(cursor), complete: is_complete }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FollowQuery {
    /// The `id` that it was sent with.
    id: Term,
    /// Leaves out earlier uses of that id: a time, or a duration back from now.
    since: Option<String>,
    /// How long to hold the answer until it is final; at most 25 s.
    wait: Option<Span>,
}

/// What has become of one override.
#[utoipa::path(
    get, path = "/api/v1/override", operation_id = "followOverride", tag = "decisions",
    params(FollowQuery),
    responses((status = OK, body = Followed))
)]
pub async fn follow(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Asked(FollowQuery { id: Term(id), since, wait }): Asked<FollowQuery>,
) -> Result<Json<Followed>, Problem> {
    if wait > Some(LONGEST_WAIT) {
        let cause = format!("wait: the limit is {LONGEST_WAIT}; ask again to wait for longer");
        return Err(Invalid::new(cause).into());
    }
    let deadline = Instant::now() + wait.unwrap_or_default().duration();
    let extent = Extent::new(&app, [&since, &None, &None], Some(MOST_ROWS))?;
    loop {
        let followed = look_up(&app, &id, extent, caller.role).await?;
        if followed.is_final || Instant::now() >= deadline || app.stop.is_cancelled() {
            return Ok(Json(followed));
        }
        tokio::time::sleep(WAIT_STEP).await;
    }
}

async fn look_up(app: &App, id: &str, extent: Extent, role: Role) -> Result<Followed, Problem> {
    let (answered, refused) = (Some(id.to_owned()), id.to_owned());
    let overrides = app.kafka.topic(Topic::Overrides);
    let (decisions, rejections) = tokio::try_join!(
        extent.read(&app.decisions, move |one| one.override_id == answered),
        Extent { limit: 1, ..extent }
            .read(&app.rejected, move |one| one.topic == overrides && has_id(one, &refused)),
    )?;
    let decisions = decisions.lines.into_iter().rev().map(|line| line.record).collect();
    let rejection = rejections.lines.into_iter().next().map(|line| match role {
        Role::Operator => line.record,
        // It may be a letter that was sent to the wrong topic.
        _ => Rejected {
            error: "it was rejected; an operator can see why".into(),
            value: String::new(),
            ..line.record
        },
    });
    let mut followed = Followed::new(id.to_owned(), decisions, rejection);
    if let Some(name) = followed.service() {
        let view = app.store.read(Table::Services, name);
        if let Ok(Ok(Some(service))) = tokio::time::timeout(VIEW_PATIENCE, view).await {
            followed.count(&service);
        }
    }
    Ok(followed)
}
