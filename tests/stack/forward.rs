//! Tests `weir forward`, which POSTs a topic's records to a service. `make test-platforms` also runs
//! it through the conformance suite, and with the samples in Node and Go.

use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use weir_testkit::command::assert_output;
use weir_testkit::forward::forward;
use weir_testkit::groups::{committed, non_member};
use weir_testkit::kafka::{config, create_topic};
use weir_testkit::process::{Process, free_port};
use weir_testkit::records::RawRecord;
use weir_testkit::target::{Call, Reply, Target};
use weir_testkit::unique;
use weir_testkit::weir::Setup;

const POISON: &[u8] = b"\xff\0\r\n";
const SECRET: &str = "hunter2-hunter2";

#[test]
fn it_waits_out_an_outage_obeys_a_pause_and_hands_over_only_what_the_service_refuses() {
    let [service, topic] = ["forwarded", "forwarded"].map(unique);
    create_topic(&topic, 2, &[]);
    let headers = vec![("Transfer-Encoding".into(), Some(b"a\r\nb".into()))];
    RawRecord { key: Some(b"k 1".into()), value: Some(POISON.into()), headers }.send(&topic, 0);
    RawRecord::default().send(&topic, 0);
    RawRecord::text("later").send(&topic, 1);
    let status = Arc::new(AtomicU16::new(503));
    let poison_status = status.clone();
    let target = Target::recording(move |call| match (&*call.body, poison_status.load(SeqCst)) {
        (b"later", _) => Reply::With(429, "retry-after", "3000".into()),
        (POISON, 302) => Reply::With(302, "location", "/elsewhere".into()),
        (POISON, status) => Reply::Text(status, format!("cannot POST {}", call.uri)),
        _ => Reply::Status(204),
    });
    let is_poison = |call: &Call| call.body == POISON;

    let setup = Setup::new().config("[dead_letters.policy.default]\nverdict = 'park'");
    let weir = setup.start();
    let mut command =
        forward(&setup.prefix, &service, &topic, &format!("{}/in/{SECRET}", target.url));
    command.args([
        "--dead-letter-after",
        "2",
        "--max-backoff",
        "100ms",
        "--heartbeat-interval",
        "1s",
    ]);
    command.env("WEIR_FORWARD_HEADERS", format!("X-Key: {SECRET}\n"));
    command.env("http_proxy", format!("http://127.0.0.1:{}", free_port())).env("no_proxy", "");
    let mut forwarder = Process::spawn(&mut command);

    let first = target.expect(4, is_poison).remove(0);
    let seen = ["ce-partitionkey", "ce-kafkaoffset", "kafka-header-transfer-encoding", "x-key"];
    assert_eq!(seen.map(|name| first.header(name)), ["k%201", "0", "a%0D%0Ab", SECRET]);
    assert!(first.header("ce-time").parse::<jiff::Timestamp>().is_ok());
    target.expect(1, |call| call.body == "later");
    weir.expect_service(&service, json!({"dependencies": {"handler": "down"}, "ready": false}));

    // The forwarder's heartbeat confirms the pause. `--wait` would also wait out the seconds in
    // which a Weir that has just started listens for other instances.
    assert_output(&weir.cli_line(&format!("pause {service}")), 0, &[]);
    let pause = setup.tail("control").expect(json!({"service": service, "paused": true}));
    let confirmed = json!({"generation": pause["generation"], "queues": [{"paused": true}]});
    setup.tail("heartbeats").expect(confirmed);
    let (calls, mut letters) = (target.calls().len(), setup.tail("dead-letters"));
    status.store(302, SeqCst);
    assert_eq!(letters.count(json!({})), 0);
    assert_eq!(target.calls().len(), calls);
    assert_output(&weir.cli_line(&format!("resume {service}")), 0, &[]);

    let letter = letters.expect(json!({"status": 302, "record": {"partition": 0, "offset": 0}}));
    assert_eq!(letter["target"], "handler");
    let tombstone = target.expect(1, |call| call.header("ce-kafkatombstone") == "true").remove(0);
    assert_eq!(tombstone.header("content-length"), "0");
    // The pause did not cut the Retry-After short, and the redirect was tried twice and not followed.
    assert_eq!(target.calls().len(), calls + 3);

    status.store(200, SeqCst);
    let mut outcomes = setup.tail("outcomes");
    outcomes.expect(json!({"id": letter["id"], "outcome": "parked"}));
    setup.send(
        "overrides",
        json!({"command": "replay", "service": service, "letters": [letter["id"]]}),
    );
    outcomes.expect(json!({"id": letter["id"], "outcome": "succeeded"}));
    let replayed = target.calls()[calls + 3].clone();
    assert_eq!((&*replayed.body, replayed.header("ce-id")), (POISON, first.header("ce-id")));

    assert!(forwarder.terminate().success());
    let group = non_member(&config(), &format!("{service}.work"));
    assert_eq!(committed(&group, &topic).map(|(offset, _)| offset), Some(2));
    let registration = setup.tail("registrations").expect(json!({"service": service}));
    let said = format!("{}{registration}", forwarder.log());
    assert!(said.contains("cannot POST /in/***") && !said.contains(SECRET), "{said}");
}
