//! Tests of the Rust client: outages of Kafka, and the loss of Weir's topics.
//!
//! The fixture plays Weir for the service `orders`, whose queue is `work`. `paused(n)` and
//! `running(n)` are control records of generation `n`, and `applied` waits until the client has
//! obeyed one. `seen` has the processed records, and `expect_all` waits for all that were produced.
//! A `Relay` is a TCP proxy to Kafka, which passes nothing until it is opened.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::fixture::{Fixture, paused, running};
use weir_testkit::kafka;
use weir_testkit::relay::Relay;

#[test]
fn started_before_kafka_it_registers_and_consumes_when_kafka_comes() {
    let (fixture, relay) = (Fixture::new(), Relay::new());
    fixture.produce(8);
    let _client =
        fixture.start(fixture.builder("a").brokers(relay.brokers()).queue(fixture.queue()));
    // The first registration times out during this sleep.
    sleep(Duration::from_secs(5));
    relay.open();
    fixture.tail("registrations").expect(json!({"instance": "a"}));
    fixture.expect_all();
}

#[test]
fn through_an_outage_the_pause_stands_and_no_beats_pile_up() {
    let (fixture, relay) = (Fixture::new(), Relay::new());
    relay.open();
    fixture.command(paused(1));
    fixture.produce(8);
    let client =
        fixture.start(fixture.builder("a").brokers(relay.brokers()).queue(fixture.queue()));
    fixture.applied(&client, 1);
    fixture.expect_members(1);

    relay.cut();
    client.set_gauge("outage", 1.0);
    sleep(Duration::from_secs(5));
    assert!(client.applied().paused("work"));
    client.set_gauge("outage", 0.0);
    relay.open();

    let mut beats = fixture.tail("heartbeats");
    beats.expect(json!({"gauges": {"outage": 0}, "generation": 1}));
    assert!(beats.matching(&json!({"gauges": {"outage": 1}})).len() <= 1);
    assert_eq!(fixture.seen.count(), 0);
    fixture.command(running(2));
    fixture.expect_all();
}

#[test]
fn shutdown_ends_while_kafka_is_away() {
    let (fixture, relay) = (Fixture::new(), Relay::new());
    relay.open();
    fixture.produce(8);
    let builder = fixture.builder("a").brokers(relay.brokers());
    let client =
        fixture.start(builder.shutdown_timeout(Duration::from_secs(1)).queue(fixture.queue()));
    fixture.expect_all();
    relay.cut();
    let shutdown = async { tokio::time::timeout(weir_testkit::TIMEOUT, client.shutdown()).await };
    assert!(fixture.runtime.block_on(shutdown).is_ok());
}

#[test]
fn a_lost_control_topic_keeps_the_pause_and_its_successor_is_obeyed() {
    let fixture = Fixture::new();
    (1..=5).for_each(|generation| fixture.command(paused(generation)));
    let client = fixture.run("a", fixture.queue());
    fixture.applied(&client, 5);

    let topic = fixture.topic("control");
    kafka::delete_topic(&topic);
    fixture.wait_heartbeats(10);
    assert!(client.applied().paused("work"));

    fixture.create_control();
    let value = running(1).to_string();
    let record = rdkafka::producer::FutureRecord::to(&topic).partition(0).key(&b"orders"[..]);
    kafka::Sender::new().send_all([record.payload(value.as_bytes())]);
    assert!(!fixture.applied(&client, 1).paused("work"));
}

#[test]
fn a_pause_ends_when_the_control_topic_is_read_again_and_has_no_record_of_the_service() {
    let fixture = Fixture::new();
    fixture.command(paused(1));
    let client = fixture.run("a", fixture.queue());
    fixture.applied(&client, 1);
    kafka::delete_topic(&fixture.topic("control"));
    fixture.wait_heartbeats(5);
    fixture.create_control();
    assert!(!fixture.until(&client, |applied| applied.control.is_none()).paused("work"));
}
