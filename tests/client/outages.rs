//! Kafka, or Weir's topics, go away.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::world::{World, paused, running};
use weir_testkit::kafka;
use weir_testkit::relay::Relay;

#[test]
fn started_before_kafka_it_registers_and_consumes_when_kafka_comes() {
    let (world, relay) = (World::new(), Relay::new());
    world.produce(8);
    let _client = world.start(world.builder("a").brokers(relay.brokers()).queue(world.queue()));
    // Long enough for the first registration to be given up.
    sleep(Duration::from_secs(5));
    relay.open();
    world.tail("registrations").expect(json!({"instance": "a"}));
    world.expect_all();
}

#[test]
fn through_an_outage_the_pause_stands_and_no_beats_pile_up() {
    let (world, relay) = (World::new(), Relay::new());
    relay.open();
    world.command(paused(1));
    world.produce(8);
    let client = world.start(world.builder("a").brokers(relay.brokers()).queue(world.queue()));
    world.applied(&client, 1);
    world.expect_members(1);

    relay.cut();
    client.set_gauge("outage", 1.0);
    sleep(Duration::from_secs(5));
    assert!(client.applied().paused("work"));
    client.set_gauge("outage", 0.0);
    relay.open();

    let mut beats = world.tail("heartbeats");
    beats.expect(json!({"gauges": {"outage": 0}, "generation": 1}));
    assert!(beats.matching(&json!({"gauges": {"outage": 1}})).len() <= 1);
    assert_eq!(world.seen.count(), 0);
    world.command(running(2));
    world.expect_all();
}

#[test]
fn shutdown_ends_while_kafka_is_away() {
    let (world, relay) = (World::new(), Relay::new());
    relay.open();
    world.produce(8);
    let builder = world.builder("a").brokers(relay.brokers());
    let client = world.start(builder.shutdown_timeout(Duration::from_secs(1)).queue(world.queue()));
    world.expect_all();
    relay.cut();
    let shutdown = async { tokio::time::timeout(weir_testkit::TIMEOUT, client.shutdown()).await };
    assert!(world.runtime.block_on(shutdown).is_ok());
}

#[test]
fn a_lost_control_topic_keeps_the_pause_and_its_successor_is_obeyed() {
    let world = World::new();
    (1..=5).for_each(|generation| world.command(paused(generation)));
    let client = world.run("a", world.queue());
    world.applied(&client, 5);

    let topic = world.topic("control");
    kafka::delete_topic(&topic);
    world.pass_beats(10);
    assert!(client.applied().paused("work"));

    world.create_control();
    let value = running(1).to_string();
    let record = rdkafka::producer::FutureRecord::to(&topic).partition(0).key(&b"orders"[..]);
    kafka::Sender::new().send_all([record.payload(value.as_bytes())]);
    assert!(!world.applied(&client, 1).paused("work"));
}
