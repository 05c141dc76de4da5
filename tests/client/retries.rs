//! Tests of the Rust client: the commands with which Weir has an instance retry a dead letter, and
//! the results that the client reports.
//!
//! No Weir runs. The fixture plays its part for the service `orders`, whose queue is named `work`.
//! `fixture.command` writes a control record, and `paused(1)` is one of generation 1 that pauses
//! the service. `wait_heartbeats` lets time pass, to show that something does not happen.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::producer::{FutureRecord, Producer};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use weir::client::{Builder, Client, Failure, Obey, Queue};

use crate::fixture::{Fixture, paused};
use weir_testkit::json::with_fields;
use weir_testkit::kafka::{self, Sender};
use weir_testkit::{TIMEOUT, now_ms, wait_until};

/// The topic of the service's retry commands, without the prefix.
const COMMANDS: &str = "control.orders";

fn fixture() -> Fixture {
    let fixture = Fixture::new();
    fixture.create("results");
    fixture.create(COMMANDS);
    fixture
}

/// Returns the command for the first attempt at a payload on instance `a`, with `changes` applied.
fn command(id: &str, changes: Value) -> Value {
    let command = json!({"command": "retry", "service": "orders", "instance": "a", "id": id,
        "attempt": 1, "deadline": now_ms() + 300_000,
        "letter": {"id": id, "service": "orders", "payload": {}}});
    with_fields(command, changes)
}

/// Returns the command for an attempt at a record of `topic` whose value is 7.
fn record_command(id: &str, queue: Option<&str>, topic: &str) -> Value {
    let record = json!({"topic": topic, "partition": 3, "offset": 1, "value": "Nw=="});
    command(
        id,
        json!({"letter": {"id": id, "service": "orders", "queue": queue, "record": record}}),
    )
}

fn send_command(fixture: &Fixture, command: Value) {
    let key = format!("orders/retry/{}", command["id"].as_str().unwrap());
    fixture.write(COMMANDS, 0, &key, Some(&command.to_string()));
}

/// Starts a client and waits for its first heartbeat, before which Weir would send it no command.
fn start(fixture: &Fixture, builder: Builder) -> Client {
    let client = fixture.start(builder);
    fixture.tail("heartbeats").expect(json!({}));
    client
}

/// Counts the handlers that have begun, and lets each end only when it is given a permit.
#[derive(Clone)]
struct Gate(Arc<(AtomicU32, Semaphore)>);

impl Gate {
    fn new() -> Self {
        Self(Arc::new((AtomicU32::new(0), Semaphore::new(0))))
    }

    async fn enter(&self) -> Result<(), weir::client::HandlerError> {
        self.0.0.fetch_add(1, SeqCst);
        self.0.1.acquire().await?.forget();
        Ok(())
    }

    fn started(&self) -> u32 {
        self.0.0.load(SeqCst)
    }

    fn open(&self) {
        self.0.1.add_permits(100);
    }
}

#[test]
fn only_its_own_new_and_timely_commands_are_run_each_once_and_every_end_is_reported() {
    // `TIMEOUT` is 60 s, which the result of `busy` gives in milliseconds.
    let (fixture, runs) = (fixture(), Arc::new(Mutex::new(Vec::new())));
    let own = runs.clone();
    let builder = fixture.builder("a").retry_concurrency(1).on_retry(async move |retry| {
        own.lock().unwrap().push(format!("{}#{}", retry.id, retry.attempt));
        match retry.id.as_str() {
            "busy" => Err(Failure::status(429, "slow down").retry_after(TIMEOUT).into()),
            "bug" => panic!("a bug"),
            "hangs" => std::future::pending().await,
            _ => Ok(()),
        }
    });
    send_command(&fixture, command("before-the-start", json!({})));
    let _client = start(&fixture, builder);

    send_command(&fixture, command("fine", json!({})));
    send_command(&fixture, command("fine", json!({})));
    send_command(&fixture, command("fine", json!({"attempt": 2})));
    send_command(&fixture, command("instance", json!({"instance": "b"})));
    send_command(&fixture, command("service", json!({"service": "billing"})));
    send_command(&fixture, command("unknown", json!({"command": "dance"})));
    fixture.write(COMMANDS, 0, "orders/retry/fine", None);
    fixture.write(COMMANDS, 0, "orders/retry/garbled", Some("{\"command\":"));
    let aborted = fixture.begin(COMMANDS, 0, "orders/retry/aborted", command("aborted", json!({})));
    aborted.abort_transaction(TIMEOUT).unwrap();
    send_command(&fixture, command("late", json!({"deadline": now_ms() - 1})));
    send_command(&fixture, command("unreadable", json!({"letter": {}})));
    send_command(&fixture, command("busy", json!({"deadline": i64::MAX})));
    send_command(&fixture, command("bug", json!({})));
    let mut results = fixture.tail("results");
    results.expect(json!({"id": "bug", "ok": false, "error": "the handler panicked: a bug"}));
    send_command(&fixture, command("hangs", json!({"deadline": now_ms() + 6_000})));
    send_command(&fixture, command("last", json!({})));

    let done = json!({"id": "last", "service": "orders", "attempt": 1, "ok": true});
    assert_eq!(results.expect(json!({"id": "last"})), done);
    assert_eq!(*runs.lock().unwrap(), ["fine#1", "fine#2", "busy#1", "bug#1", "hangs#1", "last#1"]);
    // The six runs have a result each, and so have `late` and `unreadable`.
    assert_eq!(results.all().len(), 8);
    for failure in [
        json!({"id": "busy", "status": 429, "error": "slow down", "retryAfterMs": 60_000}),
        json!({"id": "late", "sent": false, "exception": "NotStarted"}),
        json!({"id": "unreadable", "sent": false, "exception": "UnreadableLetter"}),
        json!({"id": "hangs", "sent": null, "exception": "Timeout"}),
    ] {
        assert_eq!(results.expect(failure)["ok"], false);
    }
}

#[test]
fn attempts_are_bounded_delay_no_pause_and_do_not_start_during_one() {
    let (fixture, gate) = (fixture(), Gate::new());
    let own = gate.clone();
    let builder = fixture.builder("a").retry_concurrency(3).queue(fixture.queue());
    let client = start(&fixture, builder.on_retry(async move |_| own.enter().await));
    (0..10).for_each(|id| send_command(&fixture, command(&id.to_string(), json!({}))));
    wait_until("three attempts", || gate.started() == 3);
    fixture.wait_heartbeats(3);

    fixture
        .command(json!({"command": "pause", "service": "orders", "generation": 1, "paused": true}));
    assert!(fixture.applied(&client, 1).paused("work"));
    gate.open();
    let mut results = fixture.tail("results");
    wait_until("every result", || results.seen().len() == 10);
    assert_eq!((gate.started(), results.count(json!({"ok": true}))), (3, 3));
    assert_eq!(results.count(json!({"error": "a is paused", "sent": false})), 7);
}

#[test]
fn a_record_goes_to_its_queues_handler_and_a_letter_with_no_handler_is_answered() {
    let (fixture, gate) = (fixture(), Gate::new());
    let (own, seen, topic) = (gate.clone(), fixture.seen.clone(), fixture.topic("work"));
    let work = fixture.queue_with(async move |record| {
        assert_eq!((record.partition(), record.offset()), (3, 1));
        seen.add(record);
        own.enter().await
    });
    // With one consumer, the two records would take turns.
    let work = work.consumers(2);
    let other = Queue::new("other", [fixture.topic("other")], async |_| Ok(())).consumers(0);
    let client = start(&fixture, fixture.builder("a").queue(work).queue(other.use_retry_handler()));
    send_command(&fixture, record_command("by-queue", Some("work"), &topic));
    send_command(&fixture, record_command("by-topic", None, &topic));
    send_command(&fixture, record_command("opted-out", Some("other"), &topic));
    send_command(&fixture, record_command("foreign", None, "elsewhere"));
    send_command(&fixture, command("payload", json!({})));
    let mut results = fixture.tail("results");
    for id in ["opted-out", "foreign", "payload"] {
        results
            .expect(json!({"id": id, "ok": false, "sent": false, "exception": "NoRetryHandler"}));
    }
    wait_until("both records", || gate.started() == 2);
    assert_eq!(fixture.seen.all(), [7, 7]);

    // The pause acts at once, and is confirmed when the queue's handler has returned.
    fixture.command(paused(1));
    fixture.wait_heartbeats(8);
    assert!(!client.applied().paused("work"));
    gate.open();
    assert!(fixture.applied(&client, 1).paused("work"));
    results.expect(json!({"id": "by-queue", "ok": true}));
    results.expect(json!({"id": "by-topic", "ok": true}));
}

#[test]
fn a_queue_is_not_reported_as_paused_while_the_retry_handler_has_one_of_its_records() {
    let (fixture, gate) = (fixture(), Gate::new());
    let (own, topic) = (gate.clone(), fixture.topic("work"));
    let builder = fixture.builder("a").queue(fixture.queue().use_retry_handler());
    let client = start(&fixture, builder.on_retry(async move |_| own.enter().await));
    send_command(&fixture, record_command("running", Some("work"), &topic));
    wait_until("the attempt", || gate.started() == 1);

    fixture.command(paused(1));
    fixture.wait_heartbeats(8);
    assert_eq!((client.applied().paused("work"), client.applied().generation()), (false, None));
    gate.open();
    assert!(fixture.applied(&client, 1).paused("work"));

    send_command(&fixture, record_command("by-topic", None, &topic));
    fixture.tail("results").expect(json!({"id": "by-topic", "error": "a is paused"}));
}

#[test]
fn its_topic_is_read_from_the_beginning_when_it_appears_whatever_the_clocks_say() {
    let fixture = Fixture::new();
    fixture.create("results");
    let builder = fixture.builder("a").uncontrolled("audit", "audit-group");
    let client = start(&fixture, builder.on_retry(async |_| Ok(())));
    // The client reads retry commands from its service's topic, and obeys the share of consumers
    // that a control record gives to instances that it does not list.
    let capabilities = json!({"capabilities": ["retry-topic", "replay", "unlisted-share"]});
    fixture.tail("registrations").expect(capabilities);
    let audit = json!({"name": "audit", "kind": "consumer", "group": "audit-group"});
    fixture.tail("heartbeats").expect(json!({"status": "up", "uncontrolled": [audit]}));
    assert_eq!(client.applied().problem, None);

    fixture.create(COMMANDS);
    let (topic, value) = (fixture.topic(COMMANDS), command("first", json!({})).to_string());
    let record = FutureRecord::to(&topic).timestamp(now_ms() - 600_000);
    Sender::new().send_all([record.payload(value.as_bytes())]);
    fixture.tail("results").expect(json!({"id": "first", "ok": true}));
}

#[test]
fn shutdown_reports_the_running_attempt_and_refuses_new_ones() {
    let (fixture, gate) = (fixture(), Gate::new());
    let own = gate.clone();
    let client = start(&fixture, fixture.builder("a").on_retry(async move |_| own.enter().await));
    send_command(&fixture, command("running", json!({})));
    wait_until("the attempt", || gate.started() == 1);
    let leaving = client.clone();
    let shutdown = fixture.runtime.spawn(async move { leaving.shutdown().await });
    fixture.until(&client, |applied| applied.status.as_str() == "stopping");

    send_command(&fixture, command("new", json!({})));
    let mut results = fixture.tail("results");
    results.expect(json!({"id": "new", "ok": false, "sent": false, "error": "a is stopping"}));
    assert!(!shutdown.is_finished());
    gate.open();
    fixture.runtime.block_on(shutdown).unwrap();
    assert_eq!(results.count(json!({"id": "running", "ok": true})), 1);
}

#[test]
fn a_topic_of_its_own_is_read_in_every_partition_though_it_is_made_or_grows_later() {
    let (fixture, sender) = (fixture(), Sender::new());
    let topic = fixture.topic("private");
    let builder = fixture.builder("a").control_topic(&topic).obey(Obey::Never);
    let _client = start(&fixture, builder.on_retry(async |_| Ok(())));
    // A topic of its own needs no capability, and a client that never obeys announces no other.
    fixture.tail("registrations").expect(json!({"instance": "a", "capabilities": null}));
    let mut results = fixture.tail("results");
    let mut send_on = |partition: i32| {
        let value = command(&partition.to_string(), json!({})).to_string();
        sender.send_all([FutureRecord::to(&topic).partition(partition).payload(value.as_bytes())]);
        results.expect(json!({"id": partition.to_string(), "ok": true}));
    };
    kafka::create_topic(&topic, 2, &[]);
    send_on(0);
    send_on(1);

    let (admin, more) = (kafka::admin(), NewPartitions::new(&topic, 3));
    kafka::block_on(admin.create_partitions([&more], &AdminOptions::new())).unwrap();
    wait_until("the new partition", || {
        sender.0.client().fetch_metadata(Some(&topic), TIMEOUT).is_ok()
            && sender.0.client().fetch_watermarks(&topic, 2, Duration::from_secs(1)).is_ok()
    });
    send_on(2);
}
