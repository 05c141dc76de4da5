//! Burrow's read-only consumer routes, with Weir's figures and verdicts in Burrow's shapes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::App;
use crate::api::view::Table;
use crate::events::{GroupLag, GroupStatus, Millis, PartitionLag};
use crate::store::Unavailable;

/// One request, while the routes are turned on.
pub struct Call {
    app: Arc<App>,
    path: String,
    cluster: String,
    interval: Millis,
}

/// Burrow's envelope, for answers and errors alike.
pub struct Reply(StatusCode, Value);

type Outcome = Result<Reply, Reply>;

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}

impl Reply {
    fn new(code: StatusCode, path: &str, message: &str) -> Self {
        let host = gethostname::gethostname();
        let request = json!({"url": path, "host": host.to_string_lossy()});
        Self(code, json!({"error": !code.is_success(), "message": message, "request": request}))
    }
}

impl FromRequestParts<Arc<App>> for Call {
    type Rejection = Reply;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Reply> {
        let path = percent_decode_str(parts.uri.path()).decode_utf8_lossy().into_owned();
        let Ok(settings) = app.settings() else {
            let message = "Weir has not read its settings yet; try again in a moment";
            return Err(Reply::new(StatusCode::SERVICE_UNAVAILABLE, &path, message));
        };
        let Some(cluster) = settings.lag.burrow_cluster.clone() else {
            let message = "Burrow's routes are off; set lag.burrow_cluster to serve them";
            return Err(Reply::new(StatusCode::NOT_FOUND, &path, message));
        };
        Ok(Self { app: app.clone(), path, cluster, interval: settings.lag.interval.millis() })
    }
}

impl Call {
    fn answer(&self, message: &str, key: &str, value: Value) -> Reply {
        let mut reply = Reply::new(StatusCode::OK, &self.path, message);
        reply.1[key] = value;
        reply
    }

    fn missing(&self, what: &str) -> Reply {
        Reply::new(StatusCode::NOT_FOUND, &self.path, &format!("{what} not found"))
    }

    fn unavailable(&self, cause: &Unavailable) -> Reply {
        Reply::new(StatusCode::SERVICE_UNAVAILABLE, &self.path, &cause.to_string())
    }

    fn parse<T: DeserializeOwned>(&self, view: &str) -> Result<T, Reply> {
        serde_json::from_str(view).map_err(|error| {
            let message = format!("a group's view in Redis cannot be read: {error}");
            Reply::new(StatusCode::INTERNAL_SERVER_ERROR, &self.path, &message)
        })
    }

    async fn group(&self, cluster: &str, name: &str) -> Result<Option<GroupLag>, Reply> {
        if cluster != self.cluster {
            return Ok(None);
        }
        let view = self.app.store.get(Table::Groups, name).await;
        view.map_err(|cause| self.unavailable(&cause))?.map(|view| self.parse(&view)).transpose()
    }
}

/// The one cluster.
#[utoipa::path(
    get, path = "/v3/kafka", operation_id = "burrowClusters", tag = "burrow",
    responses((status = OK, body = Object))
)]
pub async fn clusters(call: Call) -> Reply {
    call.answer("cluster list returned", "clusters", json!([call.cluster]))
}

/// Its brokers.
#[utoipa::path(
    get, path = "/v3/kafka/{cluster}", operation_id = "burrowCluster", tag = "burrow",
    params(("cluster" = String, Path)),
    responses((status = OK, body = Object))
)]
pub async fn cluster(call: Call, Path(cluster): Path<String>) -> Outcome {
    if cluster != call.cluster {
        return Err(call.missing("cluster module"));
    }
    let kafka = &call.app.kafka;
    let seconds = |ms: Millis| ms.unsigned_abs().div_ceil(1_000);
    let module = json!({
        "class-name": "kafka",
        "servers": kafka.cluster.brokers.split(',').map(str::trim).collect::<Vec<_>>(),
        "client-profile": {
            "name": "", "client-id": format!("{}.lag", kafka.prefix), "kafka-version": "",
            "tls": null, "sasl": null,
        },
        "topic-refresh": seconds(call.interval * crate::observe::lag::SLOW_REFRESH_SWEEPS.cast_signed()),
        "offset-refresh": seconds(call.interval),
    });
    Ok(call.answer("cluster module detail returned", "module", module))
}

/// The watched groups.
#[utoipa::path(
    get, path = "/v3/kafka/{cluster}/consumer", operation_id = "burrowConsumers", tag = "burrow",
    params(("cluster" = String, Path)),
    responses((status = OK, body = Object))
)]
pub async fn consumers(call: Call, Path(cluster): Path<String>) -> Outcome {
    #[derive(Deserialize)]
    struct Named {
        group: String,
    }
    if cluster != call.cluster {
        return Err(call.missing("cluster"));
    }
    let views = call.app.store.all(Table::Groups).await;
    let views = views.map_err(|cause| call.unavailable(&cause))?;
    let names = views.iter().map(|view| call.parse(view).map(|Named { group }| group));
    Ok(call.answer("consumer list returned", "consumers", names.collect::<Result<_, _>>()?))
}

/// A group's offsets.
#[utoipa::path(
    get, path = "/v3/kafka/{cluster}/consumer/{group}", operation_id = "burrowConsumer", tag = "burrow",
    params(("cluster" = String, Path), ("group" = String, Path)),
    responses((status = OK, body = Object))
)]
pub async fn consumer(call: Call, Path((cluster, name)): Path<(String, String)>) -> Outcome {
    let group = call.group(&cluster, &name).await?;
    let group = group.ok_or_else(|| call.missing("cluster or consumer"))?;
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for one in &group.partitions {
        topics.entry(&one.topic).or_default().push(json!({
            "offsets": Vec::from_iter(commit(one, group.at)),
            "owner": "",
            "client_id": "",
            "current-lag": one.lag.unwrap_or(0),
        }));
    }
    Ok(call.answer("consumer detail returned", "topics", json!(topics)))
}

/// A group's verdict, with the partitions that are not `OK`.
#[utoipa::path(
    get, path = "/v3/kafka/{cluster}/consumer/{group}/status", operation_id = "burrowStatus", tag = "burrow",
    params(("cluster" = String, Path), ("group" = String, Path)),
    responses((status = OK, body = Object))
)]
pub async fn status(call: Call, path: Path<(String, String)>) -> Outcome {
    evaluate(call, path, false).await
}

/// A group's verdict, with all its partitions.
#[utoipa::path(
    get, path = "/v3/kafka/{cluster}/consumer/{group}/lag", operation_id = "burrowLag", tag = "burrow",
    params(("cluster" = String, Path), ("group" = String, Path)),
    responses((status = OK, body = Object))
)]
pub async fn lag(call: Call, path: Path<(String, String)>) -> Outcome {
    evaluate(call, path, true).await
}

/// Lists the partitions that are not `OK`, or `all`.
async fn evaluate(call: Call, Path((cluster, name)): Path<(String, String)>, all: bool) -> Outcome {
    let group = call.group(&cluster, &name).await?;
    let (at, partitions) = group.as_ref().map_or((0, &[][..]), |it| (it.at, &it.partitions));
    let listed = partitions.iter().filter(|one| all || word(one.status) != "OK");
    let worst = partitions.iter().min_by_key(|one| Reverse(one.lag));
    let known = partitions.iter().filter(|one| is_complete(one)).count();
    let (verdict, complete) = group.as_ref().map_or(("NOTFOUND", 1.0), |group| {
        let verdict = Some(word(group.status)).filter(|word| ["OK", "WARN"].contains(word));
        (verdict.unwrap_or("ERR"), known as f64 / partitions.len().max(1) as f64)
    });
    let status = json!({
        "cluster": cluster,
        "group": name,
        "status": verdict,
        "complete": share(complete),
        "partitions": listed.map(|one| partition(one, at)).collect::<Vec<_>>(),
        "partition_count": partitions.len(),
        "maxlag": worst.map(|one| partition(one, at)),
        "totallag": group.as_ref().and_then(|group| group.lag).unwrap_or(0),
    });
    // Burrow does not call this an error, whatever the code.
    let Reply(found, body) = call.answer("consumer status returned", "status", status);
    Ok(Reply(if group.is_some() { found } else { StatusCode::NOT_FOUND }, body))
}

/// A partition that cannot be read keeps its last verdict of trouble, and has no lag.
fn is_complete(one: &PartitionLag) -> bool {
    one.status != GroupStatus::Unknown && one.lag.is_some()
}

/// Go writes a whole float without a point, and some clients read it as an integer.
fn share(share: f64) -> Value {
    if share.fract() == 0.0 { json!(share as u8) } else { json!(share) }
}

fn word(status: GroupStatus) -> &'static str {
    match status {
        GroupStatus::Ok | GroupStatus::Paused => "OK",
        // Burrow has no word for what is not known, and that must not pass for healthy.
        GroupStatus::Growing | GroupStatus::Unknown => "WARN",
        GroupStatus::Stalled => "STALL",
        GroupStatus::Stopped => "STOP",
        GroupStatus::Rewound => "REWIND",
    }
}

fn commit(one: &PartitionLag, at: Millis) -> Option<Value> {
    let offset = one.committed?;
    Some(json!({"offset": offset, "timestamp": at, "observedAt": at, "lag": one.lag}))
}

fn partition(one: &PartitionLag, at: Millis) -> Value {
    json!({
        "topic": one.topic,
        "partition": one.partition,
        "owner": "",
        "client_id": "",
        "status": word(one.status),
        "start": commit(one, at),
        "end": commit(one, at),
        "current_lag": one.lag.unwrap_or(0),
        "complete": u8::from(is_complete(one)),
    })
}
