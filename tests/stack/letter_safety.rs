//! Tests that under default settings no dead letter is lost, and no call is made twice. A letter
//! that Weir does not retry is either *parked* until an operator replays it, or *returned*: its
//! caller is told of the failure.

use base64::prelude::{BASE64_STANDARD, Engine};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};

use weir_testkit::instances::register_retrier;
use weir_testkit::json::{includes, with_fields};
use weir_testkit::kafka::{self, Sender, create_topic};
use weir_testkit::records::{RawRecord, read_partition};
use weir_testkit::target::{Reply, Target};
use weir_testkit::weir::{Setup, Weir};
use weir_testkit::{now_ms, wait_until};

/// The largest batch that a default broker accepts.
const BROKER_BYTES: usize = 1_048_588;

/// Returns a dead letter for a POST to `url` that failed with 429, with the fields of `more`
/// replaced. The `origin` is `external` for a call to a third party, whose 400 or 404 is final.
fn call(id: &str, url: &str, more: Value) -> Value {
    let letter = json!({"id": id, "service": "accounts", "target": "gateway", "origin": "external",
        "status": 429, "idempotencyKey": id, "request": {"method": "POST", "url": url, "body": "{}"}});
    with_fields(letter, more)
}

/// Returns a setup in which Weir calls `gateway` itself. `more` is the text of `[dead_letters]`.
/// Under the policy `back`, Weir writes a record back to its topic.
fn calling(gateway: &Target, more: &str) -> Setup {
    // With `short_sessions`, Kafka evicts a killed Weir node from its groups after 3 s.
    Setup::new().short_sessions().config(&format!(
        "[dead_letters]\n{more}\n[dead_letters.policy.default]\nbackoff = '20ms'\nretries = 2\n\
         [dead_letters.policy.called]\ntarget = 'gateway'\nmode = 'http'\n\
         [dead_letters.policy.back]\nmode = 'topic'\n\
         [dead_letters.target.gateway]\nurl = '{}'",
        gateway.url
    ))
}

/// Starts a server that answers `/STATUS` with that status.
fn gateway() -> Target {
    Target::recording(|call| Reply::Status(call.uri.path()[1..].parse().unwrap()))
}

/// Returns bytes that no codec can compress.
fn noise(count: usize) -> Vec<u8> {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64 ^ count as u64;
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    (0..count).map(next).collect()
}

#[test]
fn a_record_has_no_caller_so_it_is_parked_and_can_be_replayed() {
    let setup = Setup::new().config(
        "[dead_letters.policy.default]\nmode = 'topic'\n[dead_letters.policy.theirs]\nverdict = 'return'",
    );
    let origin = setup.topic("orders");
    create_topic(&origin, 1, &[]);
    let weir = setup.start();
    // `returned` claims that the service has already told its user of the failure.
    let letters = [
        json!({"id": "refused", "status": 402}),
        json!({"id": "old-client", "status": 402, "returned": true}),
        json!({"id": "by-policy", "status": 500, "policy": "theirs"}),
    ];
    let mut outcomes = setup.tail("outcomes");
    for mut letter in letters {
        (letter["service"], letter["record"]) =
            ("orders".into(), json!({"topic": origin, "value": "e30="}));
        assert_eq!(weir.post("dead-letters", &letter).json()["verdict"], "park", "{letter}");
        assert_eq!(outcomes.expect(json!({"id": letter["id"]}))["outcome"], "parked");
    }
    setup.send("overrides", json!({"command": "replay", "service": "orders", "all": true}));
    outcomes.expect_many(3, json!({"outcome": "republished"}));
    assert!(
        read_partition(&origin, 0, 3).iter().all(|record| record.value.as_deref() == Some(b"{}"))
    );
}

#[test]
fn once_weir_has_taken_an_external_call_over_only_the_customers_error_is_returned() {
    let gateway = gateway();
    let setup = calling(&gateway, "");
    let _weir = setup.start();
    let mut outcomes = setup.tail("outcomes");
    for (outage, own_error) in [(502, 402), (503, 404), (504, 422)] {
        // The 4xx between two outages keeps the target's circuit breaker closed.
        for (status, outcome, attempts) in [(outage, "parked", 2), (own_error, "returned", 1)] {
            let id = format!("got-{status}");
            setup.send("dead-letters", call(&id, &format!("/{status}"), json!({})));
            let ended = outcomes.expect(json!({"id": id}));
            assert!(
                includes(&ended, &json!({"outcome": outcome, "attempts": attempts})),
                "{ended}"
            );
        }
    }
}

#[test]
fn a_post_without_a_key_is_parked_after_an_answer_that_may_have_taken_effect() {
    let gateway = gateway();
    let setup = calling(&gateway, "");
    let weir = setup.start();
    let mut outcomes = setup.tail("outcomes");
    for (status, origin) in [(500, "internal"), (502, "external"), (504, "internal")] {
        let first = json!({"idempotencyKey": null, "origin": origin, "status": status});
        let receipt = weir.post("dead-letters", call(&format!("first-{status}"), "/200", first));
        assert_eq!(receipt.json()["verdict"], "park", "{status}");
        let later = json!({"idempotencyKey": null, "origin": origin});
        setup.send("dead-letters", call(&format!("later-{status}"), &format!("/{status}"), later));
        for (id, attempts) in [(format!("first-{status}"), 0), (format!("later-{status}"), 1)] {
            let ended = outcomes.expect(json!({"id": id}));
            assert!(
                includes(&ended, &json!({"outcome": "parked", "attempts": attempts})),
                "{ended}"
            );
        }
    }
    let paths: Vec<_> = gateway.calls().iter().map(|call| call.uri.to_string()).collect();
    assert_eq!(paths, ["/500", "/502", "/504"]);
}

#[test]
fn a_duplicate_that_waits_out_an_outage_is_not_run_and_its_id_is_forgotten_afterwards() {
    // `remember` is how long after a letter's final outcome its id still counts as a duplicate.
    const REMEMBER_MS: i64 = 6_000;
    let gateway = gateway();
    let setup = calling(&gateway, &format!("remember = '{REMEMBER_MS}ms'"));
    let mut weir = setup.start();
    let mut outcomes = setup.tail("outcomes");
    let letter = call("paid", "/200", json!({}));
    // The duplicate lies behind a backlog, and the last letter shows that it has been read.
    let returned = |id: usize| call(&id.to_string(), "/200", json!({"status": 402}));
    let mut backlog: Vec<_> = (0..2_000).map(returned).collect();
    backlog.extend([letter.clone(), call("last", "/200", json!({}))]);
    setup.send("dead-letters", letter);
    let paid_at = outcomes.expect(json!({"outcome": "succeeded"}))["at"].as_i64().unwrap();
    weir.kill();
    setup.send("dead-letters", backlog.into());
    wait_until("the outage to outlast `remember`", || now_ms() > paid_at + REMEMBER_MS);
    weir.restart();
    outcomes.expect(json!({"id": "last", "outcome": "succeeded"}));
    weir.expect_code("/api/v1/letter?service=accounts&id=paid", 404);
    assert_eq!(gateway.expect(1, |call| call.header("idempotency-key") == "paid").len(), 1);
    assert_eq!(outcomes.count(json!({"id": "paid"})), 1);
}

fn produce(sender: &Sender, topic: &str, record: &RawRecord) {
    let headers = record.headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
        all.insert(Header { key, value: value.as_ref() })
    });
    let (key, payload) = (record.key.as_deref(), record.value.as_deref());
    sender.send_all([FutureRecord {
        key,
        payload,
        headers: Some(headers),
        ..FutureRecord::to(topic)
    }]);
}

/// Returns a producer that takes records of up to 8 MiB.
fn large_sender(codec: &str) -> Sender {
    let mut config = kafka::config();
    Sender(
        config.set("message.max.bytes", "8388608").set("compression.type", codec).create().unwrap(),
    )
}

/// Waits until `count` letters are parked, replays them, and waits until they are republished.
fn replay(weir: &Weir, service: &str, count: usize) {
    let mut outcomes = weir.setup.tail("outcomes");
    outcomes.expect_many(count, json!({"service": service, "outcome": "parked"}));
    weir.setup.send("overrides", json!({"command": "replay", "service": service, "all": true}));
    let answer =
        weir.setup.tail("decisions").expect(json!({"service": service, "command": "replay"}));
    assert_eq!(answer["signals"]["selected"], count, "{answer}");
    outcomes.expect_many(count, json!({"service": service, "outcome": "republished"}));
}

#[test]
fn the_largest_records_of_a_default_broker_are_adopted_and_replayed_to_a_default_topic() {
    let setup = Setup::new();
    let (origin, source) = (setup.topic("orders"), setup.topic("orders-dlt"));
    [&origin, &source].into_iter().for_each(|topic| create_topic(topic, 1, &[]));
    let setup = setup.config(&format!(
        "[[dead_letters.source]]\ntopic = '{source}'\nservice = 'orders'\norigin_topic = '{origin}'"
    ));
    let weir = setup.start();
    let headers = vec![("trace".to_owned(), Some(noise(600_000)))];
    let with_headers = RawRecord { key: Some(b"k".into()), value: Some(noise(400_000)), headers };
    // A batch and its one record add 72 bytes, which leaves no room for a header.
    let full = RawRecord { key: None, value: Some(noise(BROKER_BYTES - 72)), headers: Vec::new() };
    let compressed =
        RawRecord { key: None, value: Some(vec![b'x'; 2_000_000]), headers: Vec::new() };
    produce(&large_sender("none"), &source, &with_headers);
    produce(&large_sender("none"), &source, &full);
    produce(&large_sender("lz4"), &source, &compressed);

    replay(&weir, "orders", 3);
    let mut again = read_partition(&origin, 0, 3);
    again.sort_by_key(|record| record.value.as_ref().map(Vec::len));
    let [first, second, third]: [RawRecord; 3] = again.try_into().ok().unwrap();
    // `replayed` strips Weir's headers, and gives the original record and the attempt's number.
    assert!(first.replayed() == (with_headers, 1), "the record with large headers differs");
    assert!(second == full, "the record that fills its topic's limit differs");
    assert!(third.replayed() == (compressed, 1), "the compressed record differs");
}

#[test]
fn a_letter_of_a_megabyte_is_retried_in_every_mode_and_one_past_the_limit_is_refused() {
    let gateway = gateway();
    let setup = calling(&gateway, "");
    let origin = setup.topic("orders");
    create_topic(&origin, 1, &[]);
    let weir = setup.start();
    // In the default mode, `control`, Weir tells a live instance of the service to retry.
    register_retrier(&setup, "accounts", "a");
    let bytes = noise(1_000_000);
    let record = json!({"topic": origin, "value": BASE64_STANDARD.encode(&bytes)});
    let request = json!({"method": "PUT", "url": "/200", "bodyBase64": record["value"]});
    // Together these calls exceed the bytes that may be in flight at once.
    let calls =
        (0..16).map(|number| call(&format!("http-{number}"), "", json!({"request": request})));
    let records_of = [("control", None), ("topic", Some("back"))].map(
        |(id, policy)| json!({"id": id, "service": "accounts", "policy": policy, "record": record}),
    );
    for letter in calls.chain(records_of) {
        let receipt = weir.post("dead-letters", letter);
        assert_eq!(receipt.json()["verdict"], "retry", "{receipt:?}");
    }

    let command = setup.tail("control.accounts").expect(json!({"id": "control"}));
    assert!(
        command["letter"]["record"]["value"] == record["value"],
        "the command's record differs"
    );
    assert!(read_partition(&origin, 0, 1)[0].value.as_ref() == Some(&bytes), "the record differs");
    assert_eq!(gateway.expect(16, |call| call.body == bytes).len(), 16);
    setup.tail("outcomes").expect_many(16, json!({"outcome": "succeeded", "attempts": 1}));

    let huge = json!({"id": "huge", "service": "accounts", "payload": "x".repeat(4 << 20)});
    let refusal = weir.post("dead-letters", huge);
    assert!(refusal.code == 413 && refusal.text.contains("4194304"), "{refusal:?}");
}
