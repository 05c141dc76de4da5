//! The routes that write. Each validates its events, and then produces them to their input topic.

use std::net::{IpAddr, SocketAddr};

use axum::Json;
use axum::extract::{ConnectInfo, State};
use axum::http::StatusCode;
use rdkafka::error::RDKafkaErrorCode;
use serde::Serialize;
use url::{Host, Url};

use crate::api::responses::UNCONFIRMED;
use crate::api::responses::{AlarmReceipt, LetterReceipt, Receipts};
use crate::domain::alarms::alarm_id;
use crate::domain::dead_letters::{Arrival, EffectivePolicy, Pointer};
use crate::domain::delivery::LetterSettings;
use crate::domain::machine::{Position, to_json};
use crate::events::limits::{LETTER_BYTES, LETTER_RECORD_BYTES, RECORD_BYTES};
use crate::events::{
    Alarm, AttemptResult, Command, DeadLetter, Heartbeat, Labels, Metric, Override, Registration,
    Topic, parse_event,
};
use crate::http::access::permissions::Permission;
use crate::http::access::scoped::{
    check_claims, check_moves, check_policy, drop_unproven_topics, mark_unproven_topics,
};
use crate::http::app::{App, AppState};
use crate::http::problem::Problem;
use crate::http::upload::Body;

type Accepted<T> = (StatusCode, Json<Receipts<T>>);

/// Produces the events as one record, so that Kafka stores all of them or none.
pub async fn produce<T: Serialize>(
    app: &App,
    topic: Topic,
    events: &[T],
) -> Result<StatusCode, Problem> {
    produce_record(app, topic, to_record(events)).await
}

fn to_record<T: Serialize>(events: &[T]) -> Vec<u8> {
    if let [event] = events { to_json(event) } else { to_json(&events) }
}

async fn produce_record(app: &App, topic: Topic, record: Vec<u8>) -> Result<StatusCode, Problem> {
    let too_large = |limit: String| {
        let cause = format!("the record would have {} bytes, which is over {limit}", record.len());
        Problem(StatusCode::PAYLOAD_TOO_LARGE, cause)
    };
    let max_bytes = if topic == Topic::DeadLetters { LETTER_RECORD_BYTES } else { RECORD_BYTES };
    if record.len() > max_bytes {
        return Err(too_large(format!("the limit of {max_bytes}")));
    }
    app.kafka.status.check().map_err(Problem::unavailable)?;
    // A fixed key puts all letters on one partition, which keeps their order.
    match app.kafka.produce(topic, (topic == Topic::DeadLetters).then_some("http"), &record).await {
        Ok(_) => Ok(StatusCode::ACCEPTED),
        Err(error) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::MessageSizeTooLarge) => {
            let topic = app.kafka.topic(topic);
            Err(too_large(format!("what the topic {topic} takes (max.message.bytes), or 8 MiB")))
        }
        Err(error) => Err(Problem::unavailable(format!("{UNCONFIRMED}: {error}"))),
    }
}

/// Submits failed calls or records as dead letters.
#[utoipa::path(
    post, path = "/api/v1/dead-letters", operation_id = "postLetters", tag = "publishing",
    request_body = Receipts<DeadLetter>,
    responses((status = ACCEPTED, body = Receipts<LetterReceipt>))
)]
pub async fn dead_letters(
    State(app): AppState,
    body: Body<LETTER_RECORD_BYTES>,
) -> Result<Accepted<LetterReceipt>, Problem> {
    let (settings, node) = (app.settings(), app.clone());
    // Parsing megabytes would delay the alarm deliveries that share these threads.
    let validated = tokio::task::spawn_blocking(move || {
        let longest = body.texts()?.into_iter().map(str::len).max().unwrap_or(0);
        if longest > LETTER_BYTES {
            let cause = format!("a letter has {longest} bytes, and the limit is {LETTER_BYTES}");
            return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
        let mut letters = body.events(parse_event::<DeadLetter>)?;
        if letters.iter().any(|letter| letter.replaces.is_some() || letter.imported.is_some()) {
            let refusal = |cause| Problem::forbidden(format!("replaces or imported: {cause}"));
            Permission::Operator.check(&body.caller).map_err(refusal)?;
        }
        for replaces in letters.iter_mut().filter_map(|letter| letter.replaces.as_mut()) {
            replaces.by = body.caller.name.clone().or(replaces.by.take());
        }
        let settings = &settings?.letters;
        letters.iter().try_for_each(|letter| check_policy(&body.caller.team, letter, settings))?;
        letters.iter_mut().for_each(|letter| letter.strip_credentials(&settings.strip_headers));
        let runtime = tokio::runtime::Handle::current();
        runtime.block_on(mark_unproven_topics(&node, &body.caller.team, &mut letters));
        let labels = node.policy_labels(letters.iter().map(|letter| &letter.service).collect());
        let labels = runtime.block_on(labels);
        let receipts = letters
            .iter()
            .map(|one| receipt(one.clone(), labels.get(&one.service), settings))
            .collect();
        let (receipts, reservation) = (body.receipts(receipts), body.into_reservation());
        Ok::<_, Problem>((to_record(&letters), receipts, reservation))
    });
    // The reservation counts the record against the memory for uploads until it has been produced.
    let (record, receipts, _reservation) = validated.await??;
    Ok((produce_record(&app, Topic::DeadLetters, record).await?, Json(receipts)))
}

/// Predicts the verdict on a dead letter: whether Weir will retry it, keep it for an operator, or
/// leave the failure to the service. The verdict does not depend on the letter's position or time
/// in Kafka, so those are zeros here.
fn receipt(
    letter: DeadLetter,
    labels: Option<&Labels>,
    settings: &LetterSettings,
) -> LetterReceipt {
    let source = || Pointer { topic: String::new(), partition: 0, offset: 0, removed_at: None };
    let from = Some(Position(Topic::DeadLetters, 0, 0));
    let arrival = Arrival::new(letter, from, (0, 0), settings, source);
    let decision =
        arrival.decide(&EffectivePolicy::new(&arrival.head.kind, labels, settings), settings);
    let (verdict, reason) = (decision.verdict(), decision.reason());
    LetterReceipt { id: arrival.head.id.into(), verdict, reason }
}

/// Reports the results of retries.
#[utoipa::path(
    post, path = "/api/v1/results", operation_id = "postResults", tag = "publishing",
    request_body = Receipts<AttemptResult>,
    responses((status = ACCEPTED))
)]
pub async fn results(State(app): AppState, body: Body) -> Result<StatusCode, Problem> {
    produce(&app, Topic::Results, &body.events(parse_event::<AttemptResult>)?).await
}

/// Raises alarms.
#[utoipa::path(
    post, path = "/api/v1/alarms", operation_id = "postAlarms", tag = "publishing",
    request_body = Receipts<Alarm>,
    responses((status = ACCEPTED, body = Receipts<AlarmReceipt>))
)]
pub async fn alarms(
    State(app): AppState,
    body: Result<Body, Problem>,
) -> Result<Accepted<AlarmReceipt>, Problem> {
    let published = async {
        let body = body?;
        let alarms = body.events(parse_event::<Alarm>)?;
        let receipts = alarms.iter().map(|alarm| AlarmReceipt { alarm_id: alarm_id(alarm) });
        let receipts = body.receipts(receipts.collect());
        // The settings say which alarms are urgent. A node that has not read them yet still takes
        // the alarm, on the ordinary topic.
        let topic = app.settings().map_or(Topic::Alarms, |it| it.alarms.input_topic(&alarms));
        Ok((produce(&app, topic, &alarms).await?, Json(receipts)))
    };
    published.await.map_err(|Problem(status, cause)| match status {
        StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::PAYLOAD_TOO_LARGE => {
            // A device may ignore the response, so this is counted as a rejected record, on which
            // Prometheus can alert.
            metrics::counter!("weir_rejected_total", "topic" => "alarms").increment(1);
            Problem(status, format!("{cause}; no alarm of this request was taken"))
        }
        _ => Problem(status, cause),
    })
}

/// Sends a pause, a replay or any other override.
#[utoipa::path(
    post, path = "/api/v1/overrides", operation_id = "postOverrides", tag = "publishing",
    request_body = Receipts<Override>,
    responses((status = ACCEPTED))
)]
pub async fn overrides(State(app): AppState, body: Body) -> Result<StatusCode, Problem> {
    let mut overrides = body.events(parse_event::<Override>)?;
    check_moves(&app, &body.caller.scope, &overrides).await?;
    for one in overrides.iter_mut().filter(|_| body.caller.scope.is_limited()) {
        // A direct resume calls off skips and seeks, as a clear does.
        if matches!(one.command, Command::Seek | Command::Clear) || one.is_direct() {
            one.limited = Some(true);
        }
    }
    // The token's name replaces `by`, so that nobody can send an override in another's name.
    overrides.iter_mut().for_each(|one| one.by = body.caller.name.clone().or(one.by.take()));
    produce(&app, Topic::Overrides, &overrides).await
}

/// Reports that instances are alive.
#[utoipa::path(
    post, path = "/api/v1/heartbeats", operation_id = "postHeartbeats", tag = "publishing",
    request_body = Receipts<Heartbeat>,
    responses((status = ACCEPTED))
)]
pub async fn heartbeats(State(app): AppState, body: Body) -> Result<StatusCode, Problem> {
    produce(&app, Topic::Heartbeats, &body.events(parse_event::<Heartbeat>)?).await
}

/// Reports business events.
#[utoipa::path(
    post, path = "/api/v1/metrics", operation_id = "postMetrics", tag = "publishing",
    request_body = Receipts<Metric>,
    responses((status = ACCEPTED))
)]
pub async fn metrics(State(app): AppState, body: Body) -> Result<StatusCode, Problem> {
    // `time` rejects an event whose timestamp is more than a minute after `now`.
    let now = app.clock.now();
    let events = body
        .events(|text| Metric::parse(text).and_then(|metric| metric.time(now).map(|_| metric)))?;
    produce(&app, Topic::Metrics, &events).await
}

/// Registers instances.
#[utoipa::path(
    post, path = "/api/v1/registrations", operation_id = "postRegistrations", tag = "publishing",
    request_body = Receipts<Registration>,
    responses((status = ACCEPTED))
)]
pub async fn registrations(
    State(app): AppState,
    ConnectInfo(caller): ConnectInfo<SocketAddr>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let mut events = body.events(parse_event::<Registration>)?;
    check_claims(&app, &body.caller.team, &events).await?;
    drop_unproven_topics(&app, &body.caller.team, &mut events).await?;
    for registration in &mut events {
        registration.url =
            url_from_caller(registration, caller.ip().to_canonical()).or(registration.url.take());
    }
    produce(&app, Topic::Registrations, &events).await
}

/// Builds a URL from the caller's address, for an instance that does not know its own. Such an
/// instance gives a `port`, a `url` with the host `0.0.0.0` or `[::]`, or only the path of an
/// endpoint.
fn url_from_caller(registration: &Registration, caller: IpAddr) -> Option<String> {
    let Some(given) = &registration.url else {
        let has_path = [&registration.health_url, &registration.metrics_url]
            .into_iter()
            .flatten()
            .any(|url| url.starts_with('/'));
        let port = registration.port.or(has_path.then_some(80))?;
        return Some(format!("http://{}", SocketAddr::new(caller, port)));
    };
    let is_unspecified = |url: &Url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_unspecified(),
        _ => false,
    };
    let mut url = Url::parse(given).ok().filter(is_unspecified)?;
    url.set_ip_host(caller).ok()?;
    Some(url.as_str().trim_end_matches('/').to_owned())
}
