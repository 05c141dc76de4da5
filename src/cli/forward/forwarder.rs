//! The handler of `weir forward`. It POSTs a record to the *target*, the service's URL, and turns
//! the response into a success or a failure for the Rust client. It also checks the target's health.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use reqwest::header::HeaderValue;
use tokio::net::TcpStream;
use url::Position;

use super::cloud_event;
use super::connections::{Client, Connections};
use super::health::Health;
use super::target::Target;
use crate::client::{Failure, Record};
use crate::domain::delivery::CallResult;
use crate::events::DependencyStatus;

const HEALTH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Forwarder {
    pub target: Target,
    /// The `Content-Type` of a record that names none, if the user has chosen one.
    content_type: Option<HeaderValue>,
    timeout: Duration,
    connections: Connections,
    /// The client for the health URL, which the program's own runtime drives.
    health_client: Client,
    health: Mutex<Health>,
}

impl Forwarder {
    pub fn new(
        target: Target,
        content_type: Option<HeaderValue>,
        timeout: Duration,
    ) -> Result<Self> {
        let (connections, health) = (Connections::new()?, Mutex::default());
        let health_client = connections.new_client();
        Ok(Self { target, content_type, timeout, connections, health_client, health })
    }

    /// Delivers one record, and blocks until the target has answered.
    pub fn forward(&self, record: &Record<'_>) -> Result<(), Failure> {
        let began = Instant::now();
        let result = self.call(record);
        let now = Instant::now();
        let is_outage = self.lock_health().note(&result, || format!("{record:?}"), now);
        if result.ok { Ok(()) } else { Err(failure(result, is_outage, now - began)) }
    }

    /// POSTs the record. If the server refuses headers as large as these, it gets fewer.
    fn call(&self, record: &Record<'_>) -> CallResult {
        let result = self.connections.block_on(async |client| {
            let headers = || cloud_event::headers(record, self.content_type.as_ref());
            let post = |headers| {
                let call = self.target.post(headers, record.value().unwrap_or_default());
                self.target.send(client, call, self.timeout)
            };
            let result = post(headers()).await;
            if matches!(result.status, Some(400 | 431))
                && let Some(fewer) = cloud_event::trim(&headers())
            {
                tracing::warn!(?record, "the service refuses its headers, so it gets fewer");
                return post(fewer).await;
            }
            result
        });
        result.unwrap_or_else(CallResult::unsent)
    }

    /// Returns the target's status. A health URL decides it if there is one. Otherwise the recent
    /// calls do, and without any, whether the target's port is open.
    pub async fn health(&self) -> DependencyStatus {
        let by_calls = self.lock_health().take_status(Instant::now());
        let is_up = match (self.target.health_check(), by_calls) {
            (Some(check), _) => {
                let result = self.target.send(&self.health_client, check, HEALTH_TIMEOUT).await;
                let news = self.lock_health().note_check(&result);
                match news {
                    Some(news) if result.ok => tracing::info!("{news}"),
                    Some(news) => tracing::warn!("{news}"),
                    None => {}
                }
                result.ok
            }
            (None, Some(status)) => return status,
            (None, None) => self.is_port_open().await,
        };
        if is_up { DependencyStatus::Up } else { DependencyStatus::Down }
    }

    async fn is_port_open(&self) -> bool {
        let url = &self.target.url;
        let host = &url[Position::BeforeHost..Position::AfterHost];
        let address = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        matches!(tokio::time::timeout(HEALTH_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_)))
    }

    fn lock_health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Describes a call that failed after the time `took`.
fn failure(result: CallResult, is_outage: bool, took: Duration) -> Failure {
    let error = result.error.unwrap_or_default();
    let failure = match result.status {
        Some(status) => Failure::status(status, error),
        None if result.unsent => Failure::unsent(error),
        None => Failure::new(error),
    };
    // A record that fails slowly leaves its consumer's other partitions as much time as it took.
    let wait = Duration::from_millis(result.retry_after_ms.unwrap_or(0)).max(took);
    let failure = failure.retry_after(wait);
    if is_outage { failure.outage() } else { failure }
}

#[cfg(test)]
mod tests {
    use weir_testkit::target::{Reply, Target as Server};

    use super::*;
    use crate::events::{Header, KafkaRecord};

    #[test]
    fn a_failure_waits_for_its_retry_after_and_for_as_long_as_it_took() {
        let seconds = Duration::from_secs;
        let busy = CallResult {
            status: Some(429),
            retry_after_ms: Some(7_000),
            ..CallResult::failure("busy")
        };
        let expected = Failure::status(429, "busy").retry_after(seconds(7)).outage();
        assert_eq!(failure(busy, true, seconds(1)), expected);
        let expected = Failure::new("silent").retry_after(seconds(30));
        assert_eq!(failure(CallResult::failure("silent"), false, seconds(30)), expected);
    }

    #[test]
    fn headers_are_left_out_only_for_a_server_that_refuses_them() {
        let server = Server::recording(|call| {
            Reply::Status(if call.header("kafka-header-trace").len() > 10_000 { 431 } else { 200 })
        });
        let target = Target::new(&server.url, &[], None).unwrap();
        let forwarder = Forwarder::new(target, None, weir_testkit::TIMEOUT).unwrap();
        for bytes in [10_000, 10_001] {
            let headers = vec![Header { key: "trace".into(), value: Some(vec![b'x'; bytes]) }];
            forwarder
                .forward(&(&KafkaRecord { headers, ..KafkaRecord::default() }).into())
                .unwrap();
        }
        let calls = server.calls();
        let omitted: Vec<_> = calls.iter().map(|call| call.header("ce-kafkaomitted")).collect();
        assert_eq!(omitted, ["", "", "1"]);
    }
}
