//! Tests of how Weir accepts and rejects inputs that come from kcat and over HTTP.

use std::io::Write;
use std::process::{Command, Stdio};

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use serde_json::json;

use weir_testkit::kafka::{self, Sender};
use weir_testkit::weir::Setup;

fn kcat(setup: &Setup, topic: &str, typed: &[u8]) {
    let mut command = Command::new("kcat");
    command.args(["-P", "-b", &kafka::brokers(), "-t", &setup.topic(topic)]);
    let mut kcat = command.stdin(Stdio::piped()).spawn().expect("kcat is installed");
    kcat.stdin.take().unwrap().write_all(typed).unwrap();
    assert!(kcat.wait().unwrap().success());
}

#[test]
fn kcat_pauses_with_no_key_and_what_is_malformed_is_rejected_with_its_position_and_cause() {
    let setup = Setup::new();
    let weir = setup.start();
    let (mut rejected, mut control) = (setup.tail("rejected"), setup.tail("control"));
    kcat(&setup, "heartbeats", br#"{"service":"orders","instance":"a"}"#);
    weir.expect_service("orders", json!({"instances": [{"instance": "a"}]}));
    // kcat sends each of these four lines as a record of its own.
    let pretty = "{\n  \"command\": \"pause\",\n  \"service\": \"orders\"\n}\n";
    kcat(&setup, "overrides", pretty.as_bytes());
    kcat(&setup, "overrides", br#"{"command":"puase","service":"orders"}"#);
    kcat(&setup, "overrides", br#"{"command":"pause","service":"orders","qeue":"work"}"#);
    kcat(&setup, "overrides", b"\xff\xfe\x00");
    kcat(&setup, "overrides", br#"{"command":"PAUSE","service":"orders","id":"typed"}"#);

    // `changed` says that the override had an effect, so none before it had paused the service.
    setup.tail("decisions").expect(json!({"overrideId": "typed", "changed": true}));
    assert_eq!(control.count(json!({"service": "orders", "paused": true})), 1);
    let causes = ["one line", "one line", "one line", "one line", "puase", "qeue", ""];
    for (offset, cause) in causes.iter().enumerate() {
        let position = json!({"topic": setup.topic("overrides"), "partition": 0, "offset": offset});
        let record = rejected.expect(position);
        assert!(record["error"].as_str().unwrap().contains(cause), "{record}");
    }
    rejected.expect(json!({"offset": 4, "value": r#"{"command":"puase","service":"orders"}"#}));
    assert_eq!(rejected.all().len(), causes.len());
}

#[test]
fn a_backlog_that_compresses_ten_thousand_to_one_is_read_without_being_held_at_once() {
    const RECORDS: usize = 300;
    let setup = Setup::new();
    // This first run creates the topics.
    assert!(setup.start().terminate().success());
    let zstd = Sender(kafka::config().set("compression.type", "zstd").create().unwrap());
    let (topic, padding) = (setup.topic("heartbeats"), vec![0_u8; 900_000]);
    for number in 1..=RECORDS {
        let beat = json!({"service": "orders", "instance": "a", "gauges": {"number": number}});
        let value = beat.to_string();
        let headers = OwnedHeaders::new().insert(Header { key: "padding", value: Some(&padding) });
        let record = FutureRecord::to(&topic).partition(0).payload(value.as_bytes());
        zstd.send_all([record.headers(headers)]);
    }

    let weir = setup.start();
    weir.expect_service("orders", json!({"instances": [{"gauges": {"number": RECORDS}}]}));
    let peak = weir.peak_bytes().unwrap() as usize;
    assert!(peak < RECORDS * padding.len(), "Weir grew to {peak} bytes");
}

#[test]
fn the_routes_publish_what_is_valid_and_say_why_they_refuse_the_rest() {
    let setup = Setup::new();
    let weir = setup.start();
    let registration = json!({"service": "orders", "instance": "a", "port": 8081});
    assert_eq!(weir.post("registrations", registration).code, 202);
    let beat = json!({"service": "orders", "instance": "a", "gauges": {"open": 3}});
    assert_eq!(weir.post("heartbeats", json!([beat])).code, 202);
    let instance = json!({"url": "http://127.0.0.1:8081", "gauges": {"open": 3}});
    weir.expect_service("orders", json!({"instances": [instance]}));

    let pause = json!({"command": "pause", "service": "orders"});
    // The faults are a `ttl` with no unit, a null `queue`, and a body of more than 1 MiB.
    let refusals = [
        (json!({"command": "pause", "service": "orders", "ttl": 30}), 400, "ttl"),
        (json!([pause, {"command": "pause", "service": "orders", "queue": null}]), 400, "event 2"),
        (json!("x".repeat(1024 * 1024)), 413, "1048576"),
    ];
    for (body, code, cause) in refusals {
        let answer = weir.post("overrides", body);
        assert!(answer.code == code && answer.text.contains(cause), "{answer:?}");
    }
    assert_eq!(weir.post("overrides", &pause).code, 202);
    weir.expect_service("orders", json!({"paused": true}));
    assert_eq!(setup.tail("overrides").all(), [pause]);
    assert_eq!(weir.get("/api/v1/services/nobody").code, 404);
    assert_eq!(weir.get("/api/v1/groups/nobody").code, 404);
}
