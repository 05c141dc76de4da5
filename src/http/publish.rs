//! The routes that write. Each validates, and then produces the record that kcat could have.

use std::net::{IpAddr, SocketAddr};

use axum::body::Bytes;
use axum::extract::{ConnectInfo, FromRequest, Request, State};
use axum::http::{StatusCode, header};
use serde::Serialize;
use url::{Host, Url};

use super::{App, Problem, Shared};
use crate::domain::journal::to_json;
use crate::events::{
    Heartbeat, Invalid, Metric, Override, Registration, Topic, limits, parse_event, split_record,
};

/// One event, or an array of them.
pub struct Body(Bytes);

impl<S: Send + Sync> FromRequest<S> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        // A browser lets any page post to a loopback address, and says so with this header.
        if request.headers().contains_key(header::ORIGIN) {
            return Err(Problem(StatusCode::FORBIDDEN, "a web page may not publish events".into()));
        }
        Ok(Self(Bytes::from_request(request, state).await?))
    }
}

impl Body {
    /// One bad event refuses them all.
    fn events<'a, T>(
        &'a self,
        parse: impl Fn(&'a str) -> Result<T, Invalid>,
    ) -> Result<Vec<T>, Invalid> {
        let texts = split_record(&self.0)?;
        let locate = |index: usize, error: Invalid| {
            if texts.len() > 1 { error.at(&format!("event {}", index + 1)) } else { error }
        };
        texts
            .iter()
            .enumerate()
            .map(|(index, text)| parse(text).map_err(|error| locate(index, error)))
            .collect()
    }
}

/// As one record, so that Kafka takes all of them or none.
async fn produce<T: Serialize>(
    app: &App,
    topic: Topic,
    events: &[T],
) -> Result<StatusCode, Problem> {
    let record = if let [event] = events { to_json(event) } else { to_json(&events) };
    limits::at_most("bytes in one record", record.len(), limits::RECORD_BYTES)?;
    let away = |cause: String| Problem(StatusCode::SERVICE_UNAVAILABLE, cause);
    app.context.kafka.check().map_err(away)?;
    match app.context.produce(topic, None, &record).await {
        Ok(_) => Ok(StatusCode::ACCEPTED),
        Err(error)
            if error.rdkafka_error_code()
                == Some(rdkafka::error::RDKafkaErrorCode::MessageSizeTooLarge) =>
        {
            Err(Problem(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the topic {topic} takes no record this large"),
            ))
        }
        Err(error) => Err(away(format!(
            "Kafka did not confirm the record, and may or may not have it: {error}"
        ))),
    }
}

pub async fn overrides(State(app): Shared, body: Body) -> Result<StatusCode, Problem> {
    produce(&app, Topic::Overrides, &body.events(parse_event::<Override>)?).await
}

pub async fn heartbeats(State(app): Shared, body: Body) -> Result<StatusCode, Problem> {
    produce(&app, Topic::Heartbeats, &body.events(parse_event::<Heartbeat>)?).await
}

pub async fn metrics(State(app): Shared, body: Body) -> Result<StatusCode, Problem> {
    let now = app.context.clock.now();
    let events = body
        .events(|text| Metric::parse(text).and_then(|metric| metric.time(now).map(|_| metric)))?;
    produce(&app, Topic::Metrics, &events).await
}

pub async fn registrations(
    State(app): Shared,
    ConnectInfo(caller): ConnectInfo<SocketAddr>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let mut events = body.events(parse_event::<Registration>)?;
    for registration in &mut events {
        registration.url =
            url_from_caller(registration, caller.ip().to_canonical()).or(registration.url.take());
    }
    produce(&app, Topic::Registrations, &events).await
}

/// The URL of an instance that does not know its own address: it gave a `port`, a `url` with the
/// host `0.0.0.0` or `[::]`, or only the path of an endpoint.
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
