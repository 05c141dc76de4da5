//! Tests that Weir reports a command as `applied` only with evidence, and that a queue's total of
//! consumers also limits instances that Weir has never seen.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::worker::{Worker, create_work, produce};
use weir_testkit::command::expect_output;
use weir_testkit::instances::send_heartbeat;
use weir_testkit::kafka::config;
use weir_testkit::wait_for;
use weir_testkit::weir::{Setup, Weir};

/// Commits one more record of partition 0 every 50 ms, from offset `from`, until it is dropped.
fn keep_committing(setup: &Setup, group: &str, from: i64) -> mpsc::Sender<()> {
    let (running, stopped) = mpsc::channel();
    let consumer: BaseConsumer = config().set("group.id", group).create().unwrap();
    let topic = setup.topic("work");
    std::thread::spawn(move || {
        let mut offset = from;
        while stopped.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
            let mut offsets = TopicPartitionList::new();
            offsets.add_partition_offset(&topic, 0, Offset::Offset(offset)).unwrap();
            offset += i64::from(consumer.commit(&offsets, CommitMode::Sync).is_ok());
        }
    });
    running
}

#[track_caller]
fn expect_state(weir: &Weir, id: &str, state: &str) -> Value {
    weir.expect(&format!("/api/v1/override?id={id}"), json!({"state": state}))
}

#[test]
fn a_command_is_applied_only_when_counts_consumers_and_commits_agree() {
    // A command is overdue after 6 s. `grace` and `settle` would delay the reaction to silent and
    // to new instances.
    let setup = Setup::new()
        .config("[fleet]\napply_within = '6s'\ngrace = '0s'\nsettle = '0s'\n[lag]\nwindow = '4s'");
    create_work(&setup);
    produce(&setup, 0..20_000);
    let (weir, group) = (setup.start(), setup.topic("liar"));
    let queues = json!([{"name": "work", "group": group, "topics": [setup.topic("work")]}]);
    let registration = json!({"service": "liar", "instance": "a", "heartbeatIntervalMs": 600_000, "queues": queues});
    setup.send("registrations", registration);
    let committing = keep_committing(&setup, &group, 1);
    weir.until(&format!("/api/v1/groups/{group}"), "commits", |it| {
        it.json()["consumeRate"].as_f64() > Some(0.0)
    });

    // Each instance claims to have applied generation 1, which is Weir's first command to its
    // service. The claim must count for nothing until Weir has issued that generation.
    let claim = |service: &str, mut fields: Value| {
        fields["generation"] = 1.into();
        send_heartbeat(&setup, service, "a", fields);
    };
    let paused = json!([{"name": "work", "paused": true, "consumers": 1}]);
    let streams = json!([{"name": "orders-app", "kind": "kafka-streams"}]);
    claim("short", json!({"queues": [{"name": "work", "consumers": 1}]}));
    claim("idle", json!({}));
    claim("mixed", json!({"queues": paused, "uncontrolled": streams}));
    claim("liar", json!({"queues": paused}));
    let cases = [
        ("short", "a runs 1 consumer of queue work, and should run 4"),
        ("idle", "a controls no consumer"),
        ("mixed", "a still runs orders-app (kafka-streams)"),
        ("liar", &*format!("group {group} goes on committing")),
    ];
    for (service, _) in cases {
        weir.expect_service(service, json!({"status": "up"}));
        let mut command = json!({"command": "pause", "service": service, "id": service});
        if service == "short" {
            (command["command"], command["consumers"]) = ("scale".into(), 4.into());
        }
        setup.send("overrides", command);
    }
    for (service, cause) in cases {
        let path = format!("/api/v1/override?id={service}");
        let is_decided = |state: &Value| state == "overdue" || state == "applied";
        let status = weir.until(&path, "a verdict", |it| is_decided(&it.json()["state"])).json();
        assert!(
            status["state"] == "overdue" && status["detail"].as_str().unwrap().contains(cause),
            "{status}"
        );
        weir.expect_service(service, json!({"control": "overdue"}));
    }
    assert_eq!(setup.tail("decisions").count(json!({"command": "applied"})), 0);
    weir.expect_service("mixed", json!({"instances": [{"uncontrolled": streams}]}));
    expect_output(
        || weir.cli(&["status", "mixed"]),
        0,
        &["UNCONTROLLED", "orders-app", "kafka-streams"],
    );
    expect_output(|| weir.cli(&["explain", "short"]), 0, &[cases[0].1]);

    claim("short", json!({"queues": [{"name": "work", "consumers": 4}]}));
    claim("idle", json!({"queues": paused}));
    claim("mixed", json!({"queues": paused}));
    drop(committing);
    for (service, _) in cases {
        expect_state(&weir, service, "applied");
    }

    let _committing = keep_committing(&setup, &group, 4_000);
    let withdrawn = expect_state(&weir, "liar", "overdue");
    assert!(withdrawn["detail"].as_str().unwrap().contains("no longer in effect"), "{withdrawn}");

    let problem = "it may not read the control topic";
    send_heartbeat(
        &setup,
        "held",
        "a",
        json!({"status": "starting", "ready": false, "problem": problem}),
    );
    weir.expect_service("held", json!({"instances": [{"problem": problem}]}));
    expect_output(|| weir.cli(&["status", "held"]), 0, &[problem]);
    let concern = json!({"severity": "warning", "why": [format!("a is not ready: {problem}")]});
    weir.expect("/api/v1/overview?q=held", json!({"services": [concern]}));
}

#[test]
fn an_instance_that_starts_while_weir_is_away_runs_the_largest_share() {
    let setup = Setup::new();
    create_work(&setup);
    let mut weir = setup.start();
    for instance in ["a", "b"] {
        send_heartbeat(&setup, "orders", instance, json!({"queues": [{"name": "work"}]}));
    }
    weir.expect_service("orders", json!({"instances": [{}, {}]}));
    let mut control = setup.tail("control");
    // `unlisted` is the share of an instance that the control record does not name.
    for (total, unlisted) in [(0, 0), (5, 3)] {
        setup.send(
            "overrides",
            json!({"command": "scale", "service": "orders", "consumers": total}),
        );
        let record = control.expect(json!({"queues": {"work": {"consumers": total}}}));
        assert_eq!(record["queues"]["work"]["unlisted"], unlisted, "{record}");
    }
    weir.kill();
    let (_worker, mut beats) = (Worker::start(&setup, "new", None), setup.tail("heartbeats"));
    let obeying = json!({"instance": "new", "generation": 2});
    let beat = wait_for("the new instance to obey", || beats.matching(&obeying).pop());
    assert_eq!(beat["queues"][0]["consumers"], 3);
}
