//! Tests that Weir reads each input event once where one committed offset does not say enough:
//! across an upgrade, within a large array, and behind a record that waits for the schema registry.
//!
//! *Control ingest* is the task that reads overrides, in the consumer group `prompt`. The journal
//! calls a heartbeat whose record had no key a `keylessHeartbeat`.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::FutureRecord;
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use weir_testkit::avro::registry_url;
use weir_testkit::kafka::{self, create_topic, delete_group};
use weir_testkit::relay::Relay;
use weir_testkit::weir::Setup;
use weir_testkit::{now_ms, wait_until};

fn send(setup: &Setup, topic: &str, values: &[&[u8]]) {
    let topic = setup.topic(topic);
    let record = |value| FutureRecord::to(&topic).partition(0).payload(value);
    setup.sender().send_all(values.iter().copied().map(record));
}

fn consumer(setup: &Setup, group: &str) -> BaseConsumer {
    let mut config = kafka::config();
    config.set("group.id", setup.topic(group)).set("enable.auto.commit", "false");
    config.set("partition.assignment.strategy", "cooperative-sticky").create().unwrap()
}

/// Returns the offsets of the records of `topic` that have been rejected, in order.
fn rejected_offsets(setup: &Setup, topic: &str) -> Vec<i64> {
    let mut rejected = setup.tail("rejected");
    let own = rejected.all().iter().filter(|one| one["topic"] == setup.topic(topic));
    own.map(|one| one["offset"].as_i64().unwrap()).collect()
}

#[test]
fn an_upgrade_continues_each_input_where_control_ingest_left_it_even_after_a_crash_half_way() {
    let setup = Setup::new().short_sessions();
    // Each record is bad, so `rejected` shows which ones were read, and how often.
    for topic in ["heartbeats", "results"] {
        create_topic(&setup.topic(topic), 1, &[("message.timestamp.type", "LogAppendTime")]);
        send(&setup, topic, &[b"{}".as_slice(); 4]);
    }
    // An earlier version read both topics in the group `prompt`, and kept a checkpoint of its
    // offsets on the topic `bookmarks`. An operator has moved the group's offset of heartbeats from
    // 1 to 3.
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(&setup.topic("heartbeats"), 0, Offset::Offset(3)).unwrap();
    let old = consumer(&setup, "prompt");
    wait_until("the commit", || old.commit(&offsets, CommitMode::Sync).is_ok());
    let (bookmarks, next) = (setup.topic("bookmarks"), [("heartbeats", 0, 1), ("results", 0, 2)]);
    let checkpoint = json!({"v": 1, "data": {"at": now_ms(), "next": next}}).to_string();
    create_topic(&bookmarks, 1, &[("cleanup.policy", "compact")]);
    let record = FutureRecord::to(&bookmarks).key(&b"prompt.0"[..]).payload(checkpoint.as_bytes());
    setup.sender().send_all([record]);

    // The task of reading `results` goes to the member of the group `results` that is assigned
    // `ticks`. This consumer holds that partition, so Weir has not begun the task when it dies.
    create_topic(&setup.topic("ticks"), 1, &[("message.timestamp.type", "LogAppendTime")]);
    let stuck = consumer(&setup, "results");
    stuck.subscribe(&[&setup.topic("ticks")]).unwrap();
    let has_task = || {
        stuck.poll(Duration::from_millis(50));
        stuck.assignment().unwrap().count() == 1
    };
    wait_until("the task", has_task);
    let mut weir = setup.start();
    send(&setup, "overrides", &[b"{}".as_slice()]);
    let mut rejected = setup.tail("rejected");
    wait_until("two rejections", || has_task() && rejected.seen().len() >= 2);
    assert_eq!(rejected_offsets(&setup, "heartbeats"), [3]);
    assert!(rejected_offsets(&setup, "results").is_empty());
    weir.kill();
    drop(stuck);
    delete_group(&setup.topic("prompt"));

    weir.restart();
    send(&setup, "heartbeats", &[b"{}".as_slice()]);
    rejected.expect(json!({"topic": setup.topic("heartbeats"), "offset": 4}));
    rejected.expect(json!({"topic": setup.topic("results"), "offset": 3}));
    assert_eq!(rejected_offsets(&setup, "heartbeats"), [3, 4]);
    assert_eq!(rejected_offsets(&setup, "results"), [2, 3]);
}

#[test]
fn json_is_read_past_a_record_that_waits_for_the_registry_and_each_event_once() {
    let mut url: url::Url = registry_url().parse().unwrap();
    // The relay refuses connections until it is opened.
    let relay = Relay::to(format!("127.0.0.1:{}", url.port().unwrap()));
    url.set_port(Some(relay.port)).unwrap();
    let setup = Setup::new().args(&["--registry-url", url.as_str()]).short_sessions();
    let mut weir = setup.start();
    // The arrays are so large that Weir spreads each over several transactions.
    let beat = |number| json!({"service": "orders", "instance": "a", "gauges": {"n": number}});
    let array = |numbers: std::ops::Range<i32>| Value::from_iter(numbers.map(beat)).to_string();
    let (first, second, third) = (array(0..8_000), array(8_000..16_000), array(16_000..17_000));
    // This is Confluent's framing, with a schema id that the registry does not have.
    let unknown_schema: &[u8] = b"\0\x7f\0\0\0";
    let values = [unknown_schema, first.as_bytes(), b"{}", second.as_bytes(), unknown_schema];
    send(&setup, "heartbeats", &values);
    let mut rejected = setup.tail("rejected");
    rejected.expect(json!({"offset": 2}));

    weir.restart();
    weir.expect_code("/readyz", 200);
    relay.open();
    send(&setup, "heartbeats", &[third.as_bytes(), b"{}"]);
    rejected.expect_many(4, json!({}));
    let mut offsets = rejected_offsets(&setup, "heartbeats");
    offsets.sort();
    assert_eq!(offsets, [0, 2, 4, 6]);

    let mut journal = setup.tail("journal");
    let numbers = numbers_in(journal.all()).into_iter();
    assert!(numbers.eq((0..17_000).map(f64::from)), "each heartbeat once, in order");
}

/// Returns the gauges of the heartbeats in these journal records, which have them in one column.
fn numbers_in(records: &[Value]) -> Vec<f64> {
    let columns = records.iter().filter_map(|record| record["data"]["numbers"].as_array());
    columns.flatten().map(|number| number.as_f64().unwrap()).collect()
}

#[test]
fn a_heartbeat_overtakes_arrays_of_bad_ones_and_each_of_their_events_is_read_once() {
    let setup = Setup::new().short_sessions();
    create_topic(&setup.topic("heartbeats"), 1, &[("message.timestamp.type", "LogAppendTime")]);
    // Each array has 300 bad events, and then 100 good ones with a number of their own.
    let beat = |number| json!({"service": "orders", "instance": "a", "gauges": {"n": number}});
    let array = |index: i32| {
        let good = (index * 100..(index + 1) * 100).map(beat);
        Value::from_iter(std::iter::repeat_n(json!({}), 300).chain(good)).to_string()
    };
    let values = Vec::from_iter((0..40).map(array).chain([beat(-1).to_string()]));
    send(&setup, "heartbeats", &Vec::from_iter(values.iter().map(String::as_bytes)));

    let mut weir = setup.start();
    let mut journal = setup.tail("journal");
    wait_until("the single heartbeat", || numbers_in(journal.seen()).contains(&-1.0));
    weir.restart();
    wait_until("the arrays", || numbers_in(journal.seen()).len() > 4_000);

    let mut numbers = numbers_in(journal.all());
    assert_ne!(numbers.last(), Some(&-1.0), "the single heartbeat waited for the arrays");
    numbers.retain(|number| *number >= 0.0);
    assert!(numbers.into_iter().eq((0..4_000).map(f64::from)), "each heartbeat once, in order");
    let mut rejected = setup.tail("rejected");
    // Weir combines a flood of rejections into records that have a `count`.
    let counts = rejected.all().iter().map(|one| one["count"].as_u64().unwrap_or(1));
    assert_eq!(counts.sum::<u64>(), 12_000);
}
