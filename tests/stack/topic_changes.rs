//! Tests of how Weir copes when an operator grows, deletes or recreates its topics, or retention
//! removes unread records.

use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::producer::FutureRecord;
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use weir_testkit::kafka::{Sender, admin, block_on, create_topic, delete_group, delete_topic};
use weir_testkit::metrics::{SHORT_WINDOWS, event_count};
use weir_testkit::weir::{Setup, Weir};
use weir_testkit::{TIMEOUT, wait_for, wait_until};

fn partition_count(topic: &str) -> usize {
    admin().inner().fetch_metadata(Some(topic), TIMEOUT).unwrap().topics()[0].partitions().len()
}

/// Adds a partition, and returns its number.
fn add_partition(topic: &str) -> i32 {
    let before = partition_count(topic);
    let more = NewPartitions::new(topic, before + 1);
    block_on(admin().create_partitions([&more], &AdminOptions::new())).unwrap().remove(0).unwrap();
    wait_until("the new partition", || partition_count(topic) > before);
    before as i32
}

fn create_input(topic: &str) {
    create_topic(topic, 1, &[("message.timestamp.type", "LogAppendTime")]);
}

/// Sends events with a new producer, whose metadata is current.
fn send(topic: &str, partition: i32, events: impl IntoIterator<Item = Value>) {
    let values: Vec<_> = events.into_iter().map(|event| event.to_string()).collect();
    let record = |value| FutureRecord::to(topic).partition(partition).payload(value);
    Sender::new().send_all(values.iter().map(String::as_bytes).map(record));
}

fn metrics(event_type: &str, count: usize) -> Vec<Value> {
    vec![json!({"eventType": event_type, "duration": 1}); count]
}

#[track_caller]
fn expect_counted(setup: &Setup, event_type: &str, events: u64) {
    // Weir publishes the count when a window closes, which `SHORT_WINDOWS` makes take seconds.
    let mut windows = setup.tail("metric-windows");
    let mut count = || event_count(&mut windows, json!({"eventType": event_type}));
    assert_eq!(wait_for(event_type, || Some(count()).filter(|count| *count >= events)), events);
}

/// Pauses a new service named `id`, and waits until Weir shows the pause.
#[track_caller]
fn expect_obeyed(weir: &Weir, id: &str) {
    let pause = json!({"command": "pause", "service": id, "id": id});
    send(&weir.setup.topic("overrides"), 0, [pause]);
    weir.expect_service(id, json!({"paused": true}));
}

/// Starts a node, and asserts that it exits with code 1 and logs `message`.
#[track_caller]
fn expect_refusal(setup: &Setup, message: &str) {
    let mut weir = setup.spawn();
    assert_eq!(weir.exit().code(), Some(1));
    assert!(weir.log().contains(message), "no {message:?}");
}

#[test]
fn partitions_added_to_inputs_are_read_and_those_added_to_a_journal_are_left_unused() {
    let setup = Setup::new().config(SHORT_WINDOWS);
    let mut weir = setup.start();
    let [beats, events, journal] = ["heartbeats", "metrics", "journal"].map(|it| setup.topic(it));
    add_partition(&journal);
    add_partition(&setup.topic("delivery-journal"));
    send(&beats, add_partition(&beats), [json!({"service": "orders", "instance": "a"})]);
    send(&events, add_partition(&events), metrics("Added", 5));
    weir.expect_service("orders", json!({"instances": [{"instance": "a"}]}));
    expect_counted(&setup, "Added", 5);

    assert!(weir.terminate().success());
    let mut weir = setup.start();
    // The journal and the state topic begin with 3 partitions each, one for each shard.
    weir.expect_log(&format!("{journal} has 4 partitions and {} has 3", setup.topic("state")));
    send(&events, 3, metrics("Restarted", 2));
    expect_counted(&setup, "Restarted", 2);
    expect_obeyed(&weir, "orders");

    assert!(weir.terminate().success());
    add_partition(&setup.topic("state"));
    expect_refusal(&setup, "has 4 partitions and was written for 3: the count cannot change");
    add_partition(&setup.topic("state"));
    // The state topic now has more partitions than the journal.
    expect_refusal(&setup, "has grown, start anew under another --prefix");
}

#[test]
fn an_input_that_is_recreated_is_read_from_its_start_and_overrides_act_meanwhile() {
    let setup = Setup::new().config(SHORT_WINDOWS);
    let [events, beats, overrides] =
        ["metrics", "heartbeats", "overrides"].map(|it| setup.topic(it));
    let mut weir = setup.start();
    send(&events, 0, metrics("Old", 3));
    expect_counted(&setup, "Old", 3);
    expect_obeyed(&weir, "first");

    for topic in [&events, &beats] {
        delete_topic(topic);
        weir.expect_log(&format!("topic {topic} does not exist, so rules and windows"));
    }
    let is_behind = |status: serde_json::Value| status["behind"][0]["topic"] == "heartbeats";
    weir.until("/api/v1/status", "the heartbeats to be behind", |it| is_behind(it.json()));
    expect_obeyed(&weir, "meanwhile");
    // The new topic has fewer partitions, and more records than the old committed offset.
    create_input(&events);
    send(&events, 0, metrics("New", 7));
    create_input(&beats);
    expect_counted(&setup, "New", 7);
    weir.until("/api/v1/status", "no input to be behind", |it| it.json()["behind"] == json!([]));

    delete_topic(&overrides);
    weir.expect_log(&format!("topic {overrides} does not exist, so"));
    create_input(&overrides);
    expect_obeyed(&weir, "after");

    assert!(weir.terminate().success());
    delete_topic(&events);
    create_input(&events);
    send(&events, 0, metrics("While.Away", 9));
    let _weir = setup.start();
    for (event_type, events) in [("While.Away", 9), ("New", 7), ("Old", 3)] {
        expect_counted(&setup, event_type, events);
    }
    assert_eq!(setup.tail("decisions").count(json!({"command": "pause"})), 3);
}

#[test]
fn records_that_retention_took_are_counted_and_state_of_a_newer_format_is_refused() {
    let setup = Setup::new().config(SHORT_WINDOWS);
    let events = setup.topic("metrics");
    let mut weir = setup.start();
    send(&events, 0, metrics("Read", 2));
    expect_counted(&setup, "Read", 2);
    assert!(weir.terminate().success());

    send(&events, 0, [metrics("Lost", 5), metrics("Kept", 1)].concat());
    let delete_before = |offset| {
        let mut before = TopicPartitionList::new();
        before.add_partition_offset(&events, 0, Offset::Offset(offset)).unwrap();
        block_on(admin().delete_records(&before, &AdminOptions::new())).unwrap();
    };
    delete_before(7);
    let mut weir = setup.start();
    weir.expect_log(&format!("retention deleted 5 records of {events} partition 0"));
    weir.expect_metric("weir_lost_records_total 5");
    expect_counted(&setup, "Kept", 1);
    assert!(weir.terminate().success());

    // This imitates an outage so long that the partition is empty and Kafka has dropped the group.
    send(&events, 0, metrics("Lost", 3));
    delete_before(11);
    // Weir commits its offsets of the metrics topic in this group.
    delete_group(&setup.topic("bulk"));
    let mut weir = setup.start();
    weir.expect_metric("weir_lost_records_total 3");
    assert!(weir.terminate().success());

    let state = setup.topic("state");
    // `v` is the version of a state record's format.
    let newer = FutureRecord::to(&state).partition(0).key(&b"\"orders\""[..]);
    Sender::new().send_all([newer.payload(&br#"{"v":999,"data":"unknown"}"#[..])]);
    expect_refusal(&setup, "it has format 999 and this Weir reads up to 2: run the newer Weir");
}
