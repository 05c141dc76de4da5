//! The baseline for alarms a second: a loop that only signs a body like an alarm's and posts it, with
//! no Kafka, no Redis and no state.

use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;
use weir_testkit::now_ms;
use weir_testkit::target::{Reply, Target};

/// The calls at once, which is the default `concurrency` of a receiver.
const CONCURRENCY: usize = 512;

/// Makes `count` calls, and returns how many it made in a second.
pub fn rate(count: usize) -> f64 {
    let (target, runtime) = (Target::new(|_| Reply::Status(204)), tokio::runtime::Runtime::new());
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let (runtime, started) = (runtime.unwrap(), Instant::now());
    let callers = Vec::from_iter((0..CONCURRENCY).map(|first| {
        let (client, url) = (client.clone(), target.url.clone());
        runtime.spawn(async move {
            for id in (first..count).step_by(CONCURRENCY) {
                call(&client, &url, id).await;
            }
        })
    }));
    callers.into_iter().for_each(|caller| runtime.block_on(caller).unwrap());
    count as f64 / started.elapsed().as_secs_f64()
}

async fn call(client: &reqwest::Client, url: &str, id: usize) {
    let (alarm_id, now) = (format!("{id}-0123456789abcdef"), now_ms());
    let body = json!({
        "alarmId": alarm_id, "messageId": id, "signalCode": "FA", "senderId": "panel-1",
        "criteriaIndex": 3, "destinationGroup": "fire", "priority": "normal", "receivedAt": now,
    });
    let (body, timestamp) = (body.to_string(), (now / 1_000).to_string());
    let mut mac = Hmac::<Sha256>::new_from_slice(b"benchmark").unwrap();
    mac.update(format!("{alarm_id}.{timestamp}.{body}").as_bytes());
    let signature = format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()));
    let request = (client.post(url).header("content-type", "application/json"))
        .header("webhook-id", alarm_id)
        .header("webhook-timestamp", timestamp)
        .header("webhook-signature", signature);
    assert_eq!(request.body(body).send().await.unwrap().status().as_u16(), 204);
}
