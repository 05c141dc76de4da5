//! Sends one message to one receiver of alarms, in that receiver's format.

use std::time::Duration;

use super::publisher::Publisher;
use super::{http, webhook};
use crate::domain::delivery::{CallResult, Message, Origin, Receiver, samples};
use crate::events::{Header, KafkaRecord};
use crate::kafka::Cluster;

/// A person waits for the answers to a sample, so each call ends by then whatever its `timeout`.
const MAX_SAMPLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends a sample alert and, if the receiver takes it, its end. Returns the result of each call.
pub async fn send_sample(
    receiver: &Receiver,
    cluster: &Cluster,
    origin: Origin<'_>,
) -> reqwest::Result<Vec<CallResult>> {
    let (client, publisher) = (http::client()?, Publisher::new(cluster, origin.installation));
    let timeout = receiver.timeout.duration().min(MAX_SAMPLE_TIMEOUT);
    let mut results = Vec::<CallResult>::new();
    for message in samples(origin, 1) {
        if results.iter().all(|result| result.ok) {
            results
                .push(call_receiver(&client, &publisher, receiver.clone(), message, timeout).await);
        }
    }
    Ok(results)
}

/// Makes the call, and returns its result. `receiver` must have its secrets.
pub async fn call_receiver(
    client: &reqwest::Client,
    publisher: &Publisher,
    receiver: Receiver,
    message: Message<'_>,
    timeout: Duration,
) -> CallResult {
    let (body, url) = match (receiver.body(&message), receiver.endpoint()) {
        (Ok(body), Ok(url)) => (body, url),
        (Err(error), _) | (_, Err(error)) => return CallResult::unsent(error),
    };
    let headers = webhook::headers(&receiver, &message.notice.alarm_id, message.origin.now, &body);
    let sender = message.notice.sender_id.as_bytes().to_vec();
    // A receiver that hangs has many calls open, and each needs only the body.
    drop(message);
    let Some(url) = url else {
        let header = |(key, value): (String, String)| Header { key, value: Some(value.into()) };
        let record = KafkaRecord {
            topic: receiver.topic,
            key: Some(sender),
            value: Some(body),
            headers: headers.into_iter().map(header).collect(),
            ..KafkaRecord::default()
        };
        return publisher.send(record, timeout).await;
    };
    let request = client.post(url).header("content-type", "application/json").body(body);
    let request =
        headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    let secrets = receiver.headers.values().chain(&receiver.url).chain(&receiver.routing_key);
    http::send(request, timeout, &Vec::from_iter(secrets.chain(&receiver.template))).await
}
