//! Avro from and to Confluent's own Python client, through the real registry.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::FutureRecord;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::json;

use crate::harness::Setup;
use crate::metrics::{QUICK, counted, soon};
use crate::support::avro::{deserialize, registry_url, schema, serialize};
use crate::support::kafka::{self, Sender, holds};
use crate::support::relay::Relay;
use crate::support::{unique, wait_for, wait_until};

fn first_record(topic: &str, partitions: i32) -> Vec<u8> {
    let consumer: BaseConsumer = kafka::config()
        .set("group.id", unique("raw"))
        .set("enable.auto.commit", "false")
        .create()
        .unwrap();
    let mut all = TopicPartitionList::new();
    (0..partitions).for_each(|partition| {
        all.add_partition_offset(topic, partition, Offset::Beginning).unwrap()
    });
    consumer.assign(&all).unwrap();
    wait_for(topic, || Some(consumer.poll(Duration::from_millis(100))?.ok()?.payload()?.to_vec()))
}

#[test]
fn inputs_take_avro_beside_json_and_outputs_are_written_as_avro() {
    let config = format!(
        "{QUICK}[schema_registry]\nurl = '{}'\noutputs = ['metric-windows', 'decisions']",
        registry_url()
    );
    let setup = Setup::new().config(&config);
    let weir = setup.start();
    let (sender, topic) = (Sender::new(), setup.topic("metrics"));
    let older = r#"{"type":"record","name":"Old","fields":[{"name":"event_type","type":"string"},{"name":"duration","type":"int"},{"name":"timestamp","type":"long"}]}"#;
    let ours = serialize(&topic, &schema("metric"), &[json!({"eventType": "A", "timestamp": 1766620800000_i64, "duration": 1.0, "correlationId": "c-9"})]).remove(0);
    let heartbeats = setup.topic("heartbeats");
    let beat = serialize(
        &heartbeats,
        &schema("heartbeat"),
        &[json!({"service": "orders", "instance": "orders-1", "gauges": {"load": 3.0}})],
    )
    .remove(0);
    let old = serialize(
        &unique("old"),
        older,
        &[json!({"event_type": "A", "duration": 20, "timestamp": 1766620800001_i64})],
    )
    .remove(0);
    let plain =
        json!({"eventType": "A", "timestamp": 1766620800002_i64, "duration": 300}).to_string();
    let unknown = [&[0, 0, 0x7f, 0xff, 0xff], &ours[5..]].concat();
    let records = [&ours[..], &ours[..ours.len() - 1], &unknown, &old, plain.as_bytes()];
    sender.send_all(records.map(|record| FutureRecord::to(&topic).partition(0).payload(record)));
    sender.send(&heartbeats, &beat);
    sender.send(&setup.topic("overrides"), &beat);

    weir.expect_service(
        "orders",
        json!({"instances": [{"instance": "orders-1", "gauges": {"load": 3}}]}),
    );
    let mut rejected = setup.tail("rejected");
    rejected.expect(json!({"topic": topic, "offset": 1}));
    assert!(
        rejected.expect(json!({"topic": topic, "offset": 2}))["error"]
            .as_str()
            .unwrap()
            .contains("8388607")
    );
    assert!(
        rejected.expect(json!({"topic": setup.topic("overrides")}))["error"]
            .as_str()
            .unwrap()
            .contains("always JSON")
    );
    assert_eq!(rejected.seen().len(), 3);

    let windows = setup.topic("metric-windows");
    let window = deserialize(&windows, &[first_record(&windows, 3)]).remove(0);
    assert!(
        holds(
            &window,
            &json!({"eventType": "A", "start": 1766620800000_i64, "count": 3, "duration": {"sum": 321}})
        ),
        "{window}"
    );
    let decisions = setup.topic("decisions");
    assert_eq!(deserialize(&decisions, &[first_record(&decisions, 1)])[0]["command"], "configure");

    let reach = [
        "--prefix",
        &setup.prefix,
        "--brokers",
        &kafka::brokers(),
        "--registry-url",
        &registry_url(),
    ]
    .map(String::from);
    let run = |command: &[&str]| {
        String::from_utf8(
            weir.cli(&[command, &reach.each_ref().map(String::as_str)].concat()).stdout,
        )
        .unwrap()
    };
    assert!(
        run(&["metrics", "trace", "--correlation-id", "c-9", "--from", "0"])
            .contains("2025-12-25T00:00:00.000Z  A")
    );
    assert!(
        run(&["schemas", "register"]).contains(&format!("{}.registrations-value", setup.prefix))
    );
}

#[test]
fn a_registry_outage_holds_records_and_their_windows_back_and_rejects_none() {
    let mut url: url::Url = registry_url().parse().unwrap();
    let relay = Relay::to(format!("127.0.0.1:{}", url.port().unwrap()));
    url.set_port(Some(relay.port)).unwrap();
    let setup = Setup::new().config(QUICK).args(&["--registry-url", url.as_str()]).short_sessions();
    let mut weir = setup.start();
    let (mut windows, topic) = (setup.tail("metric-windows"), setup.topic("metrics"));
    let avro = serialize(&topic, &schema("metric"), &[json!({"eventType": "A", "duration": 1.0})])
        .remove(0);
    let plain = json!({"eventType": "A", "timestamp": soon()}).to_string();
    let records = [
        (0, plain.as_bytes()),
        (0, &avro),
        (0, plain.as_bytes()),
        (0, &avro),
        (3, plain.as_bytes()),
    ];
    Sender::new().send_all(
        records.map(|(partition, record)| {
            FutureRecord::to(&topic).partition(partition).payload(record)
        }),
    );

    weir.expect_log("cannot use the schema registry");
    weir.expect_metric("weir_events_total{topic=\"metrics\"} 2");
    setup.send("overrides", json!({"command": "pause", "service": "orders"}));
    setup.tail("control").expect(json!({"service": "orders", "paused": true}));
    weir.restart();
    weir.pass(Duration::from_secs(4));
    assert_eq!(counted(&mut windows, json!({})), 0);

    relay.open();
    wait_until("all five events", || counted(&mut windows, json!({})) >= 5);
    weir.pass(Duration::from_secs(2));
    assert_eq!(
        (counted(&mut windows, json!({})), counted(&mut windows, json!({"late": false}))),
        (5, 5)
    );
    assert!(setup.tail("rejected").all().is_empty());
}
