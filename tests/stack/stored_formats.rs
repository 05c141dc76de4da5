//! Tests that Weir restores its state from every released storage format. Each file in
//! `tests/stored` is a dump of Kafka and Redis in one such format, and must never change.
//!
//! `record_the_present_format` makes the dumps, so it sends all the data that a restore expects.

use std::path::{Path, PathBuf};

use serde_json::json;

use weir_testkit::kafka::create_topic;
use weir_testkit::process::free_port;
use weir_testkit::redis::Redis;
use weir_testkit::weir::{Setup, Weir};
use weir_testkit::{now_ms, snapshot};

/// The placeholder for the topic prefix in the dumps.
const PREFIX: &str = "PREFIX";

const CONFIG: &str = r#"
[metrics]
window = "1s"
grace = "5s"
objective = [{ event_type = "Open", threshold = "100ms", target = 0.9 }]

[dead_letters.policy.unfit]
status = 500
verdict = "park"

[alarms]
receiver = [{ name = "desk", topic = "PREFIX-desk" }]
group = [{ name = "fire", receivers = ["desk"] }]
route = [{ signal_code = "FA", group = "fire", ttl = "1m" }]

[[rule]]
name = "errors"
service = "billing"
when = "gauges.errors.sum > 5"
for = "0s"
action = "pause"

[[autoscale]]
service = "orders"
queue = "mail"
max = 4
"#;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored")
}

fn with_own_redis() -> (Setup, Redis, redis::Connection) {
    let server = Redis::single();
    let client = redis::Client::open(("127.0.0.1", server.ports[0])).unwrap();
    (Setup::new().redis_port(server.ports[0]), server, client.get_connection().unwrap())
}

#[track_caller]
fn expect_fleet(weir: &Weir) {
    let queues = json!([{"name": "mail"}, {"name": "work", "wantedConsumers": 3}]);
    weir.expect_service("orders", json!({"description": "Takes orders", "queues": queues}));
    weir.expect_service("billing", json!({"paused": true, "rules": [{"name": "errors"}]}));
}

#[track_caller]
fn expect_views(weir: &Weir) {
    expect_fleet(weir);
    weir.expect("/api/v1/letters?service=orders", json!({"letters": [{"id": "parked"}]}));
    weir.expect("/api/v1/alarms", json!({"alarms": [{"messageId": "fire-1"}]}));
}

#[test]
fn every_stored_format_is_restored_completely() {
    let files = Vec::from_iter(std::fs::read_dir(folder()).unwrap());
    assert!(!files.is_empty());
    for file in files {
        let (setup, _server, mut redis) = with_own_redis();
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let text = text.replace(PREFIX, &setup.prefix);
        let lines = Vec::from_iter(text.lines().map(|line| serde_json::from_str(line).unwrap()));
        let definitions =
            [include_str!("../../topics/internal.toml"), include_str!("../../topics/outputs.toml")];
        let definitions: toml::Table = definitions.concat().parse().unwrap();
        for (name, it) in definitions.iter().filter(|it| text.contains(&setup.topic(it.0))) {
            let settings = it["config"].as_table().unwrap().iter();
            let settings = Vec::from_iter(settings.map(|it| (&**it.0, it.1.as_str().unwrap())));
            create_topic(
                &setup.topic(name),
                it["partitions"].as_integer().unwrap() as i32,
                &settings,
            );
        }
        // In a journal, an empty record fills each offset that a transaction marker had.
        snapshot::restore(&lines, &mut redis, |topic| {
            topic.ends_with("journal").then_some(br#"{"v":1,"data":[]}"#)
        });

        // A node without Kafka serves only the old data in Redis. It cannot list letters or alarms,
        // because it does not know over how many partitions they are spread.
        expect_fleet(&setup.clone().brokers(format!("127.0.0.1:{}", free_port())).spawn());

        let weir = setup.start();
        // The inputs of `shipping` are only in the journals, past the stored state.
        weir.expect_service("shipping", json!({"paused": true}));
        weir.expect("/api/v1/letters?service=shipping", json!({"letters": [{"id": "unread"}]}));
        let letter = weir.expect_code("/api/v1/letter/payload?service=orders&id=parked", 200);
        assert!(letter.text.contains("its payload"), "{letter:?}");
        let window = json!({"eventType": "Open", "count": 2, "duration": {"sum": 300},
                            "steps": {"store": {"max": 40}}, "objective": {"good": 1}});
        setup.tail("metric-windows").expect(window);
        setup.tail("outcomes").expect(json!({"kind": "alarm", "outcome": "escalated"}));
        expect_views(&weir);

        let mut control = setup.tail("control");
        // `unlisted` is the count for an instance that the control record does not name.
        control.expect(json!({"queues": {"work": {"consumers": 3, "unlisted": 3}}}));
        // Format 1 compressed its control records, so each is published again.
        if text.contains(r#"{\"v\":1,"#) {
            control.expect(json!({"service": "billing", "paused": true, "generation": 3}));
        } else {
            // Later formats journal a registration in a pack, which holds events in columns.
            weir.expect_service("shipping", json!({"description": "Sends parcels"}));
        }
        setup.send("overrides", json!({"command": "pause", "service": "orders"}));
        control.expect(json!({"service": "orders", "paused": true}));
        for service in ["orders", "billing"] {
            let records = control.matching(&json!({"service": service}));
            assert!(
                records.is_sorted_by(|a, b| a["generation"].as_u64() < b["generation"].as_u64())
            );
        }
        assert!(setup.tail("rejected").all().is_empty() && !weir.log().contains("ERROR"));
    }
}

/// Records a sample as a crash would leave it, with journals (Weir's topics of ordered inputs) that
/// continue past the stored state.
#[test]
#[ignore = "writes tests/stored/new.jsonl, for when the format has changed"]
fn record_the_present_format() {
    let (setup, _server, mut redis) = with_own_redis();
    let setup = setup.clone().config(&CONFIG.replace(PREFIX, &setup.prefix));
    let letter = |service, id, status| json!({"service": service, "id": id, "status": status, "payload": {"note": "its payload"}});
    let mut weir = setup.start();
    let queues = json!([{"name": "work"}, {"name": "mail"}]);
    let orders = json!({"service": "orders", "instance": "a", "description": "Takes orders", "queues": queues});
    setup.send("registrations", orders);
    let billing = json!({"service": "billing", "instance": "b", "gauges": {"errors": 9}, "heartbeatIntervalMs": 60_000});
    setup.send("heartbeats", billing);
    setup.send(
        "overrides",
        json!({"command": "scale", "service": "orders", "queue": "work", "consumers": 3}),
    );
    setup.send("overrides", json!({"command": "freeze", "ttl": "1h", "service": "orders"}));
    setup.send_all(
        "dead-letters",
        [letter("orders", "parked", 500), letter("billing", "waiting", 503)],
    );
    setup.send("alarms", json!({"messageId": "fire-1", "signalCode": "FA", "senderId": "panel"}));
    setup.send("metrics", json!({"eventType": "Kept", "duration": 7}));
    setup.tail("metric-windows").expect(json!({"eventType": "Kept"}));
    setup.send("overrides", json!({"command": "pause", "service": "billing"}));
    expect_views(&weir);
    let at = now_ms() + 15_000;
    let open = |duration| json!({"eventType": "Open", "timestamp": at, "duration": duration, "metrics": {"store": 40}});
    setup.send("metrics", open(50));
    setup.tail("state").expect(json!({"data": {"aggregate": {"objective": {"total": 1}}}}));
    assert!(weir.terminate().success());

    let dump = |topics: &[&str]| {
        Vec::from_iter(topics.iter().flat_map(|topic| snapshot::records(&setup.topic(topic))))
    };
    // `bookmarks` has the tasks' checkpoints, and `prompt` is the group that ingests overrides.
    let mut rest = dump(&["config", "state", "delivery-state", "bookmarks", "control"]);
    for (group, topic) in [
        ("prompt", "config"),
        ("shards", "journal"),
        ("deliveries", "delivery-journal"),
        ("deliveries", "payloads"),
    ] {
        rest.extend(snapshot::commits(&setup.topic(group), &setup.topic(topic)));
    }
    rest.extend(snapshot::keys(&mut redis));

    let mut weir = setup.start();
    setup.send("overrides", json!({"command": "pause", "service": "shipping"}));
    setup.send("dead-letters", letter("shipping", "unread", 500));
    setup.send("metrics", open(250));
    // Part 0 of a window holds the events that arrived in time.
    setup.tail("metric-windows").expect(json!({"eventType": "Open", "count": 2, "part": 0}));
    let work = json!({"name": "work", "backlog": 3, "processed": 70_000, "busyMs": 12.5});
    setup.send("heartbeats", json!({"service": "shipping", "instance": "c", "queues": [work]}));
    weir.expect_service("shipping", json!({"instances": [{"instance": "c"}]}));
    let shipping = json!({"service": "shipping", "instance": "c", "description": "Sends parcels"});
    setup.send("registrations", shipping);
    weir.expect_service("shipping", json!({"description": "Sends parcels"}));
    weir.expect("/api/v1/letters?service=shipping", json!({"letters": [{"id": "unread"}]}));
    assert!(weir.terminate().success());
    let lines = dump(&["journal", "delivery-journal", "payloads"]).into_iter().chain(rest);
    let text: String = lines.map(|line| format!("{}\n", json!(line))).collect();
    std::fs::create_dir_all(folder()).unwrap();
    std::fs::write(folder().join("new.jsonl"), text.replace(&setup.prefix, PREFIX)).unwrap();
}
