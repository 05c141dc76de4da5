//! Tests that Weir runs, with no setting changed, on brokers that have the topic rules of managed
//! Kafka services, and on a cluster where it may not create topics. `Policies.java` has the rules.

use std::process::Output;

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigSource, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode::{self, InvalidConfig, PolicyViolation};
use serde_json::{Value, json};
use tempfile::TempDir;

use weir_testkit::broker::{Broker, compile_plugin};
use weir_testkit::command::assert_output;
use weir_testkit::files::temp_file;
use weir_testkit::instances::{register_retrier, send_heartbeat};
use weir_testkit::kafka::{self, block_on};
use weir_testkit::secured::Secured;
use weir_testkit::weir::{Setup, Weir, program};
use weir_testkit::{now_ms, wait_for};

struct Cluster {
    address: String,
    admin: AdminClient<DefaultClientContext>,
}

impl Cluster {
    fn at(address: &str) -> Self {
        let admin = kafka::config().set("bootstrap.servers", address).create().unwrap();
        Self { address: address.into(), admin }
    }

    fn create(&self, topic: &NewTopic) -> Result<(), RDKafkaErrorCode> {
        let answers = block_on(self.admin.create_topics([topic], &AdminOptions::new()));
        answers.unwrap().remove(0).map(drop).map_err(|(_, code)| code)
    }

    /// Creates the topics that `weir topics` prints with these arguments.
    fn create_printed(&self, setup: &Setup, args: &[&str]) {
        let output =
            program(&["topics", "--json", "--replication", "1", "--prefix", &setup.prefix])
                .args(args)
                .output();
        let printed: Value =
            serde_json::from_str(&assert_output(&output.unwrap(), 0, &[])).unwrap();
        for topic in printed["topics"].as_array().unwrap() {
            let (name, partitions) =
                (topic["name"].as_str().unwrap(), topic["partitions"].as_i64().unwrap());
            let new = NewTopic::new(name, partitions as i32, TopicReplication::Fixed(1));
            let config = topic["config"].as_object().unwrap().iter();
            let new = config.fold(new, |new, (key, value)| new.set(key, value.as_str().unwrap()));
            let answer = self.create(&new);
            assert!(
                matches!(answer, Ok(()) | Err(RDKafkaErrorCode::TopicAlreadyExists)),
                "{name}: {answer:?}"
            );
        }
    }

    /// Waits for a topic, and returns the settings that it does not inherit, as `KEY=VALUE`.
    fn own_settings(&self, topic: &str) -> Vec<String> {
        let mut own = wait_for(topic, || {
            let topic = [ResourceSpecifier::Topic(topic)];
            let described = block_on(self.admin.describe_configs(&topic, &AdminOptions::new()));
            let entries = described.ok()?.remove(0).ok()?.entries.into_iter();
            let own = entries.filter(|entry| entry.source == ConfigSource::DynamicTopic);
            let own = Vec::from_iter(own.map(|it| format!("{}={}", it.name, it.value.unwrap())));
            (!own.is_empty()).then_some(own)
        });
        own.sort();
        own
    }

    /// Proves that the policy refuses small segments, for a new topic and for one that exists.
    fn assert_refuses_small_segments(&self, replicas: i32, code: RDKafkaErrorCode) {
        let topic = || NewTopic::new("proof", 1, TopicReplication::Fixed(replicas));
        assert_eq!(self.create(&topic().set("segment.bytes", "16777216")), Err(code));
        self.create(&topic().set("retention.ms", "1000")).unwrap();
        let change =
            AlterConfig::new(ResourceSpecifier::Topic("proof")).set("segment.bytes", "16777216");
        // rdkafka can report a refused change as made, so the topic's settings are the proof.
        drop(block_on(self.admin.alter_configs([&change], &AdminOptions::new())));
        assert_eq!(self.own_settings("proof"), ["retention.ms=1000"]);
    }

    fn doctor(&self, setup: &Setup, config: &str) -> Output {
        let file = temp_file(config);
        let mut doctor =
            program(&["doctor", "--brokers", &self.address, "--prefix", &setup.prefix]);
        doctor.args(["--listen", "127.0.0.1:0", "--config"]).arg(file.path()).output().unwrap()
    }
}

/// Starts a broker with one of the policies. It also returns the folder of their classes.
fn broker_with_policy(class: &str) -> (Broker, TempDir) {
    let properties = format!(
        "create.topic.policy.class.name=Policies${class}\nalter.config.policy.class.name=Policies${class}"
    );
    let classes = TempDir::new().unwrap();
    let options = compile_plugin("tests/platforms/topic_policies/Policies.java", &classes);
    (Broker::start_in_jvm(&properties, "", &options), classes)
}

/// Sends a letter of a service that has an instance to retry it. Weir writes the retry command to
/// the service's own topic, `control.SERVICE`, which it first has to create.
fn send_letter(setup: &Setup, service: &str) {
    register_retrier(setup, service, "a");
    setup.send(
        "dead-letters",
        json!({"id": "l", "service": service, "status": 503, "payload": "p"}),
    );
}

/// Waits for the retry of the service's letter, reports its success, and waits for the letter to end.
fn finish_letter(weir: &Weir, service: &str) {
    let path = format!("/api/v1/letter?service={service}&id=l");
    weir.expect(&path, json!({"attempts": 1}));
    weir.setup.send("results", json!({"id": "l", "service": service, "attempt": 1, "ok": true}));
    weir.expect(&path, json!({"outcome": "succeeded"}));
}

/// Takes a letter, a pause and a business event through Weir, and the pause through a restart.
fn exercise(weir: &mut Weir) {
    let setup = weir.setup.clone();
    send_letter(&setup, "orders");
    setup.send(
        "metrics",
        json!({"eventType": "Order.Ackn", "duration": 5, "timestamp": now_ms() - 120_000}),
    );
    finish_letter(weir, "orders");
    weir.expect("/api/v1/metrics/Order.Ackn?since=1h", json!({"windows": [{"count": 1}]}));

    setup.send("overrides", json!({"command": "pause", "service": "orders"}));
    weir.expect_service("orders", json!({"paused": true}));
    let queues = json!([{"name": "work", "paused": true, "consumers": 1}]);
    send_heartbeat(&setup, "orders", "a", json!({"generation": 1, "queues": queues}));
    weir.expect_service("orders", json!({"control": "applied"}));

    weir.terminate();
    weir.restart();
    setup.send("overrides", json!({"command": "pause", "service": "billing"}));
    weir.expect_service("billing", json!({"paused": true}));
    weir.expect_service("orders", json!({"paused": true}));
    // Weir logs this command as the fix for a topic with unsuitable settings.
    assert!(!weir.log().contains("kafka-configs.sh"), "{}", weir.log());
}

#[test]
fn weir_runs_under_the_rules_of_confluent_cloud() {
    let (broker, _classes) = broker_with_policy("ConfluentCloud");
    let _others = [broker.add(2), broker.add(3)];
    let (cluster, setup) =
        (Cluster::at(&broker.address), Setup::new().own_cluster(&broker.address));
    cluster.assert_refuses_small_segments(3, PolicyViolation);
    assert_output(
        &cluster.doctor(&setup, ""),
        0,
        &["refuses this tuning", "segment.bytes=16777216"],
    );
    // What the file sets is not left out, and the broker's own words reach the user.
    let overridden = cluster.doctor(&setup, "topics.per_topic.state.segment.bytes = 2000000");
    assert_output(&overridden, 1, &["segment.bytes must be from 52428800"]);

    exercise(&mut setup.start());
    assert_eq!(
        cluster.own_settings(&setup.topic("state")).join(" "),
        "cleanup.policy=compact max.message.bytes=8388608 min.insync.replicas=2 \
         segment.bytes=52428800 segment.ms=14400000"
    );
}

#[test]
fn weir_runs_under_the_rules_of_msk_serverless() {
    let (broker, _classes) = broker_with_policy("MskServerless");
    let (cluster, setup) =
        (Cluster::at(&broker.address), Setup::new().own_cluster(&broker.address));
    cluster.assert_refuses_small_segments(1, InvalidConfig);
    let mut weir = setup.start();
    weir.expect_log("refuses this tuning");
    // The policy refuses this service a compacted topic, as if the limit on compacted partitions
    // were reached. Weir then makes one that keeps its records for 6 hours.
    send_letter(&setup, "past-the-limit");
    exercise(&mut weir);
    finish_letter(&weir, "past-the-limit");

    let settings = |topic| cluster.own_settings(&setup.topic(topic)).join(" ");
    assert_eq!(settings("state"), "cleanup.policy=compact max.message.bytes=8388608");
    assert_eq!(
        settings("outcomes"),
        "cleanup.policy=delete compression.type=uncompressed retention.ms=2592000000"
    );
    assert!(settings("control.orders").starts_with("cleanup.policy=compact"));
    assert_eq!(
        settings("control.past-the-limit"),
        "cleanup.policy=delete compression.type=uncompressed max.message.bytes=8388608 \
         retention.ms=21600000"
    );
    assert_output(&cluster.doctor(&setup, ""), 0, &["exist, with suitable settings"]);
}

#[test]
fn weir_runs_under_the_rules_of_msk_express_on_topics_that_it_has_printed() {
    let (broker, _classes) = broker_with_policy("MskExpress");
    let (cluster, setup) =
        (Cluster::at(&broker.address), Setup::new().own_cluster(&broker.address));
    cluster.assert_refuses_small_segments(1, PolicyViolation);
    // `--portable` leaves out the settings that managed services refuse.
    cluster.create_printed(&setup, &["--portable"]);
    exercise(&mut setup.start());
    // Weir has altered the first of these topics, and created the second.
    for topic in ["control", "control.orders"] {
        let settings = cluster.own_settings(&setup.topic(topic)).join(" ");
        assert!(
            settings.starts_with("cleanup.policy=compact ")
                && settings.contains("max.compaction.lag.ms=604800000"),
            "{settings}"
        );
    }
}

#[test]
fn weir_runs_with_no_right_to_create_or_alter_topics() {
    let kafka = Secured::start();
    let (cluster, mut setup) = (Cluster::at(&kafka.admin), Setup::new().own_cluster(&kafka.admin));
    setup = setup.brokers(kafka.brokers.clone());
    for (key, value) in kafka.login("weir") {
        setup = setup.args(&["-X", &format!("{key}={value}")]);
    }
    let names = format!("{}.*", setup.prefix);
    let rights = [
        ("TOPIC", "READ"),
        ("TOPIC", "WRITE"),
        ("TOPIC", "DESCRIBE_CONFIGS"),
        ("GROUP", "READ"),
        ("TRANSACTIONAL_ID", "WRITE"),
    ];
    kafka.allow(&rights.map(|(kind, right)| ["weir", kind, &names, right].map(String::from)));

    let refused = setup.spawn();
    refused.expect_log("`weir topics` prints the topics");
    drop(refused);
    cluster.create_printed(&setup, &["--service", "orders"]);
    let mut weir = setup.start();
    exercise(&mut weir);

    send_letter(&setup, "late");
    let summary = "/api/v1/letters/summary?service=late";
    weir.until(summary, "the cure", |response| response.text.contains("weir topics --service"));
    cluster.create_printed(&setup, &["--service", "late"]);
    finish_letter(&weir, "late");
}
