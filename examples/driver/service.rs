//! The driver's mode for the conformance tests: a service that prints an event for everything that
//! the client makes it do. docs/reference/conformance.md lists the commands and the events,
//! and fixes the names, statuses and other constants that the tests expect.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use weir::client::{Client, Failure, Letter, Queue};
use weir::events::{Auth, DependencyStatus, Header, KafkaRecord, Origin, Request};

use crate::{Commands, DriverResult, emit, setting};

/// Whether the queue's handler succeeds on a poison record, which is one whose value starts with
/// the byte `0xFF`. The command `mend` sets this flag.
static HANDLES_POISON: AtomicBool = AtomicBool::new(false);

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Command {
    Call {
        id: String,
        method: Option<String>,
        status: Option<u16>,
        sent: Option<bool>,
        origin: Origin,
        auth: Auth,
        idempotency_key: Option<String>,
    },
    Record {
        id: String,
        status: Option<u16>,
        value: Option<String>,
    },
    Mend {
        mended: bool,
    },
    Metrics {
        event_type: String,
        count: u32,
    },
    Health {
        ready: bool,
        db: DependencyStatus,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Work {
    id: String,
    sleep_ms: u64,
}

pub async fn run(mut commands: Commands) -> DriverResult {
    let queue = Queue::new("work", [setting("DRIVER_TOPIC")], async |record| {
        let value = record.value().unwrap_or_default();
        if value.starts_with(&[0xff]) {
            return Ok(handle_poison(value)?);
        }
        let work: Work = serde_json::from_slice(value)?;
        emit(json!({"event": "begin", "id": work.id}));
        // Even a sleep of 0 waits for tokio's next tick, which would cap a consumer at 1,000 a second.
        if work.sleep_ms > 0 {
            tokio::time::sleep(Duration::from_millis(work.sleep_ms)).await;
        }
        emit(json!({"event": "end", "id": work.id}));
        Ok(())
    })
    .dead_letter_after(1)
    .property("max.poll.interval.ms", "6000")
    .property("session.timeout.ms", "6000")
    .property("heartbeat.interval.ms", "500");
    let client = Client::builder(setting("DRIVER_SERVICE"))
        .instance(setting("DRIVER_INSTANCE"))
        .version("1.2.3")
        .label("team", "payments")
        .heartbeat_interval(Duration::from_millis(500))
        .control_timeout(Duration::from_millis(setting("DRIVER_CONTROL_TIMEOUT_MS").parse()?))
        .dependency("db")
        .queue(queue)
        .on_retry(async |retry| {
            let value = retry.letter.record.as_ref().and_then(|record| record.value.as_ref());
            let value = value.map(|value| BASE64_STANDARD.encode(value));
            emit(
                json!({"event": "retry", "id": retry.id, "attempt": retry.attempt, "value": value}),
            );
            if retry.id.starts_with("flaky") && retry.attempt == 1 {
                return Err(Failure::status(503, "it failed again").into());
            }
            Ok(())
        })
        .on_outcome(async |outcome| {
            emit(json!({
                "event": "outcome",
                "id": outcome.id,
                "outcome": outcome.outcome,
                "correlationId": outcome.correlation_id,
            }));
            Ok(())
        })
        .start()
        .await?;
    client.set_dependency("db", DependencyStatus::Up);
    emit(json!({"event": "started"}));
    while let Some(command) = commands.next().await? {
        emit(execute(&client, command).await);
    }
    client.shutdown().await;
    Ok(())
}

fn handle_poison(value: &[u8]) -> Result<(), Failure> {
    if !HANDLES_POISON.load(Ordering::SeqCst) {
        emit(json!({"event": "poison"}));
        return Err(Failure::status(402, "it is poison"));
    }
    emit(json!({"event": "cured", "value": BASE64_STANDARD.encode(value)}));
    Ok(())
}

async fn execute(client: &Client, command: Command) -> Value {
    match command {
        Command::Call { id, method, status, sent, origin, auth, idempotency_key } => {
            let mut call = Request::new(method.as_deref().unwrap_or("POST"), "/pay");
            call.body = Some("{}".into());
            call.headers.insert("Authorization".into(), "Bearer secret".into());
            call.headers.insert("Accept".into(), "text/plain".into());
            let failure = match sent {
                Some(false) => Failure::unsent("it failed"),
                _ => Failure::status(status.unwrap_or(0), "it failed"),
            };
            let mut letter = client
                .failed_call(&id, call, failure)
                .idempotency_key(idempotency_key.unwrap_or_default());
            // An external target is a third party's system, whose 400 or 404 is final.
            if origin == Origin::External {
                letter = letter.external();
            }
            // With a user's credentials, and not the service's, a 401 or 403 is final.
            if auth == Auth::User {
                letter = letter.user_credentials();
            }
            hand_over(&id, letter).await
        }
        Command::Record { id, status, value } => {
            let mut record = KafkaRecord::default();
            record.topic = Some("elsewhere".into());
            (record.partition, record.offset) = (Some(2), Some(7));
            // The default is the bytes `FF 00`, which are not UTF-8.
            let value = BASE64_STANDARD.decode(value.as_deref().unwrap_or("/wA="));
            record.value = Some(value.expect("the value is base64"));
            record.headers = vec![Header { key: "h".into(), value: Some(b"v".into()) }];
            let failure = Failure::status(status.unwrap_or(0), "it failed");
            hand_over(&id, client.failed_record(&id, record, failure)).await
        }
        Command::Mend { mended } => {
            HANDLES_POISON.store(mended, Ordering::SeqCst);
            json!({"event": "mend"})
        }
        Command::Metrics { event_type, count } => {
            for _ in 0..count {
                let mut timer = client.timer(event_type.clone()).correlation_id("c-9");
                timer.step("first");
                timer.step("second");
                timer.finish();
            }
            json!({"event": "reported", "dropped": client.dropped_metrics()})
        }
        Command::Health { ready, db } => {
            client.set_dependency("db", db);
            client.set_ready(ready);
            json!({"event": "health"})
        }
    }
}

/// Sends a dead letter to Weir, and returns the event that reports its verdict: whether Weir will
/// retry it, park it for an operator, or leave the failure to the caller.
async fn hand_over(id: &str, letter: Letter) -> Value {
    match letter.correlation_id(format!("c-{id}")).send().await {
        Ok(verdict) => json!({"event": "handed", "id": id, "verdict": verdict}),
        Err(error) => {
            json!({"event": "handed", "id": id, "verdict": "error", "error": error.to_string()})
        }
    }
}
