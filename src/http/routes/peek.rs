//! The route that shows the records which a consumer group is to process next.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::api::cluster::ClusterView;
use crate::api::peek::{Peek, is_stuck, skip_command};
use crate::api::scope::Scope;
use crate::api::view::Table;
use crate::events::{GroupLag, GroupName, Invalid};
use crate::http::access::scoped;
use crate::http::app::{App, AppState};
use crate::http::params::Params;
use crate::http::problem::Problem;
use crate::observe::peek::{Failure, Selection, choose, decode, read};

const DEFAULT_PARTITIONS: usize = 10;
const MAX_RECORDS: usize = 100;
/// A peek goes on without the group's status from Redis, and without schemas, after these times.
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);
const REGISTRY_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PeekQuery {
    /// Only this topic.
    topic: Option<String>,
    /// Only the partition of this number.
    partition: Option<i32>,
    /// The records to read from each partition, from 1 to 100. The default is 1.
    count: Option<usize>,
    /// The most partitions to read. The default is 10, or fewer if that makes over 100 records.
    limit: Option<usize>,
}

/// Returns the records at a consumer group's commits, stuck partitions first.
#[utoipa::path(
    get, path = "/api/v1/peek/{*group}", operation_id = "peek", tag = "fleet",
    params(("group" = String, Path, description = "The consumer group's id."), PeekQuery),
    responses((status = OK, body = Peek))
)]
pub async fn show(
    State(app): AppState,
    scope: Scope,
    Path(group): Path<String>,
    Params(PeekQuery { topic, partition, count, limit }): Params<PeekQuery>,
) -> Result<Json<Peek>, Problem> {
    let group: GroupName = group.parse()?;
    scoped::check_group(&app, &scope, &group).await?;
    let count = count.unwrap_or(1);
    let limit = limit.unwrap_or(DEFAULT_PARTITIONS.min(MAX_RECORDS / count.max(1)));
    if !(1..=MAX_RECORDS).contains(&count.saturating_mul(limit)) {
        let cause = format!("count times limit must make from 1 to {MAX_RECORDS} records");
        return Err(Invalid::new(cause).into());
    }
    let measured = app.store.read::<GroupLag>(Table::Groups, &group);
    let measured = tokio::time::timeout(STATUS_TIMEOUT, measured).await;
    let measured = measured.ok().and_then(Result::ok).flatten();
    let (group, needs_commit) = (group.to_string(), scope.is_limited());
    let selection = Selection { group, topic, partition, limit, needs_commit };
    let found = app.read_past(move |app| Ok(peek(app, &selection, measured.as_ref(), count)));
    found.await?.map(Json).map_err(|failure| match failure {
        Failure::NotFound(cause) => Problem(StatusCode::NOT_FOUND, cause),
        Failure::Forbidden(cause) => Problem::forbidden(cause),
        Failure::Unavailable(cause) => Problem::unavailable(cause),
    })
}

fn peek(
    app: &App,
    selection: &Selection,
    measured: Option<&GroupLag>,
    count: usize,
) -> Result<Peek, Failure> {
    let kafka = &app.kafka;
    let (mut peek, logs) = choose(kafka, selection, measured)?;
    let records = read(kafka, &mut peek.partitions, &logs, count);
    let cluster =
        ClusterView::new(&kafka.cluster.brokers, &kafka.prefix, &kafka.cluster.properties);
    let mut decoder = app.registry.foreign_decoder(Instant::now() + REGISTRY_TIMEOUT);
    let tokio = tokio::runtime::Handle::current();
    for (one, records) in peek.partitions.iter_mut().zip(records) {
        for record in records {
            one.records.push(tokio.block_on(decode(record, &one.topic, &mut decoder)));
        }
        if let Some(offset) = one.records.first().map(|first| first.offset) {
            one.skip = Some(skip_command(&peek.group, &one.topic, one.partition, offset));
            one.kcat =
                Some(cluster.kcat_read(&one.topic, one.partition, offset, one.records.len()));
        }
    }
    // A partition is called stalled only after a while. Until then, its old record gives it away.
    peek.partitions.sort_by_key(|one| {
        let oldest = one.records.first().and_then(|first| first.at);
        (Reverse(is_stuck(one.status)), oldest.unwrap_or(i64::MAX))
    });
    Ok(peek)
}
