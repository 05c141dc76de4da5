//! Tests of starting a node: topics, settings, and servers that are not up yet.

use rdkafka::admin::{AdminOptions, ResourceSpecifier};
use serde_json::{Value, json};

use weir_testkit::TIMEOUT;
use weir_testkit::kafka::{admin, block_on, create_topic};
use weir_testkit::process::free_port;
use weir_testkit::redis::redis_server;
use weir_testkit::relay::Relay;
use weir_testkit::weir::Setup;

#[test]
fn missing_topics_are_created_as_defined_and_a_harmful_one_is_named() {
    let setup = Setup::new();
    // Weir needs this topic to have one partition, and `LogAppendTime`.
    create_topic(&setup.topic("overrides"), 2, &[]);
    let weir = setup.start();
    weir.expect_log(&format!("{} has 2 partitions", setup.topic("overrides")));
    weir.expect_log(&format!("{} has message.timestamp.type=CreateTime", setup.topic("overrides")));

    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/topics")).unwrap();
    let text: String =
        files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let mut definitions: toml::Table = text.parse().unwrap();
    assert!(definitions.remove("overrides").is_some());
    let admin = admin();
    for (name, definition) in definitions {
        let name = setup.topic(&name);
        let metadata = admin.inner().fetch_metadata(Some(&name), TIMEOUT).unwrap();
        let partitions = metadata.topics()[0].partitions().len() as i64;
        assert_eq!(Some(partitions), definition["partitions"].as_integer(), "{name}");
        let topic = [ResourceSpecifier::Topic(&name)];
        let actual = block_on(admin.describe_configs(&topic, &AdminOptions::new()));
        let actual = actual.unwrap().remove(0).unwrap();
        for (key, value) in definition["config"].as_table().unwrap() {
            assert_eq!(actual.get(key).unwrap().value.as_deref(), value.as_str(), "{name} {key}");
        }
    }
}

#[test]
fn it_refuses_to_run_on_a_state_topic_that_retention_would_empty() {
    let setup = Setup::new();
    create_topic(&setup.topic("state"), 3, &[("cleanup.policy", "delete")]);
    let mut weir = setup.spawn();
    assert_eq!(weir.exit().code(), Some(1));
    weir.expect_log(&format!("{} has cleanup.policy=delete", setup.topic("state")));
}

#[test]
fn started_before_kafka_and_redis_it_says_so_once_in_json_and_runs_when_they_come() {
    // The relay is a proxy to Kafka, which refuses connections until it is opened.
    let (relay, port) = (Relay::new(), free_port());
    let setup = Setup::new().brokers(relay.brokers()).redis_port(port);
    let weir = setup.clone().args(&["--log-format", "json"]).spawn();
    weir.expect_log(&format!("cannot use Kafka at {}", relay.brokers()));
    assert_eq!((weir.get("/healthz").code, weir.get("/readyz").code), (200, 503));

    relay.open();
    weir.expect_log(&format!("cannot use Redis at 127.0.0.1:{port}"));
    weir.expect_code("/readyz", 200);
    let _redis = redis_server(port, &[]);
    // `current` says that Weir is in touch with Kafka, so that rules act.
    weir.expect("/api/v1/status", json!({"current": true}));
    let lines: Vec<Value> =
        weir.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let is_outage = |line: &&Value| line["message"].as_str().unwrap().starts_with("cannot use");
    assert_eq!(lines.iter().filter(is_outage).count(), 2);
}

#[test]
fn ordinary_properties_stop_nothing() {
    let setup = Setup::new().config(
        "[kafka]\nmessage.max.bytes = 1000000\nsocket.timeout.ms = 30000\nacks = 1\n\
         delivery.timeout.ms = 120000\ngroup.protocol = 'consumer'\ncompression.codec = 'gzip'",
    );
    let _weir = setup.start();
    setup.send("overrides", serde_json::json!({"command": "pause", "service": "orders"}));
    setup.tail("control").expect(serde_json::json!({"paused": true}));
}

#[test]
fn a_librdkafka_property_reaches_the_broker_and_an_unknown_one_is_refused() {
    let setup = Setup::new().config("[kafka]\nclient.id = 'passed-through'");
    let _weir = setup.start();
    let admin = admin();
    // `shards` is one of Weir's own consumer groups, which have the same prefix as its topics.
    let groups = admin.inner().fetch_group_list(Some(&setup.topic("shards")), TIMEOUT).unwrap();
    assert_eq!(groups.groups()[0].members()[0].client_id(), "passed-through");

    let mut weir = setup.args(&["-X", "no.such.property=1"]).spawn();
    assert_eq!(weir.exit().code(), Some(1));
    weir.expect_log("no.such.property");
}

#[test]
fn a_feature_starts_with_its_first_record_and_the_api_answers_for_the_unused_ones() {
    let setup = Setup::new();
    let weir = setup.start();
    for route in ["letters", "alarms", "metrics"] {
        weir.expect_code(&format!("/api/v1/{route}"), 200);
    }
    // A shard is the state machine of one partition. Shard 0 holds the services, and
    // `delivery-1` the alarms.
    let shards_in_use = || weir.log().matches("took over shard").count();
    weir.expect_log("took over shard 0");
    assert_eq!(shards_in_use(), 1);

    setup.send("alarms", json!({"messageId": "first", "signalCode": "FA", "senderId": "panel"}));
    weir.expect("/api/v1/alarms", json!({"alarms": [{"messageId": "first"}]}));
    weir.expect_log("took over shard delivery-1");
    assert_eq!(shards_in_use(), 2);
}
