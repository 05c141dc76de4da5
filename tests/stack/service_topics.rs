//! Tests that each service's retry commands go to a control topic of its own, and nowhere else.
//! Such a command tells an instance to retry a dead letter, and contains the letter's payload.

use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};

use weir_testkit::instances::{register_retrier, register_with};
use weir_testkit::kafka::{create_topic, delete_topic};
use weir_testkit::weir::{Setup, Weir};
use weir_testkit::{snapshot, wait_until};

const FAST_RETRIES: &str =
    "[dead_letters]\nramp = '0s'\n[dead_letters.policy.default]\nbackoff = '10ms'\n";

fn letter(service: &str, id: &str) -> Value {
    json!({"id": id, "service": service, "status": 503, "payload": format!("secret of {service}")})
}

/// Reports that a letter's first attempt succeeded, and waits for its outcome.
fn succeed(setup: &Setup, service: &str, id: &str) {
    setup.send("results", json!({"id": id, "service": service, "attempt": 1, "ok": true}));
    setup.tail("outcomes").expect(json!({"id": id, "outcome": "succeeded", "attempts": 1}));
}

/// Waits until the API gives `hold` as the reason why the service's letters are not being retried.
/// Returns that entry as JSON text.
fn expect_hold(weir: &Weir, service: &str, hold: &str) -> String {
    let path = format!("/api/v1/letters/summary?service={service}");
    weir.expect(&path, json!({"holds": [{"hold": hold}]}))["holds"][0].to_string()
}

#[test]
fn a_payload_reaches_only_its_own_service_and_waits_for_a_client_that_reads_that_topic() {
    let setup = Setup::new().short_sessions().config(FAST_RETRIES);
    let mut weir = setup.start();
    // Unlike a retrier, `old` lacks the capability `retry-topic`, with which an instance says that
    // it reads its service's control topic.
    register_with(&setup, "orders", "old", &[]);
    register_retrier(&setup, "order service", "a");
    setup.send_all("dead-letters", [letter("orders", "held"), letter("order service", "odd")]);
    let hold = expect_hold(&weir, "orders", "old-client");
    assert!(hold.to_lowercase().contains("upgrade") && hold.contains("retry-topic"), "{hold}");
    // A service name that is not valid in a topic name is sanitized, and gets a hash appended.
    let mut odd = setup.tail("control.order-service-8940d7f4");
    odd.expect(json!({"command": "retry", "id": "odd", "instance": "a"}));

    register_retrier(&setup, "orders", "new");
    let mut own = setup.tail("control.orders");
    let command = own.expect(json!({"id": "held", "instance": "new", "attempt": 1}));
    assert_eq!(command["letter"]["payload"], "secret of orders");
    // The restarted node still knows that `new` reads the topic, and writes the tombstone of the
    // command from before the restart.
    weir.restart();
    succeed(&setup, "orders", "held");
    own.expect(Value::Null);
    setup.send("dead-letters", letter("orders", "next"));
    own.expect(json!({"id": "next", "instance": "new"}));

    assert_eq!(own.count(json!({"service": "order service"})), 0);
    assert_eq!(odd.count(json!({"service": "orders"})), 0);
    assert!(!json!(setup.tail("control").all()).to_string().contains("secret"));
}

#[test]
fn a_topic_that_cannot_be_created_or_written_holds_only_its_own_letters_and_names_the_fix() {
    let setup = Setup::new().config(FAST_RETRIES);
    // Kafka takes `a.b` and `a_b` for the same name, so it refuses the second of them.
    let (taken, tiny) = (setup.topic("control.a.b"), setup.topic("control.tiny"));
    create_topic(&taken, 1, &[]);
    create_topic(&tiny, 1, &[("max.message.bytes", "100")]);
    let weir = setup.start();
    for service in ["a_b", "tiny", "fine"] {
        register_retrier(&setup, service, "a");
        setup.send("dead-letters", letter(service, service));
    }
    for (service, fix) in [("a_b", "create the topic"), ("tiny", "max.message.bytes")] {
        let hold = expect_hold(&weir, service, "no-control-topic");
        assert!(
            hold.contains(&setup.topic(&format!("control.{service}"))) && hold.contains(fix),
            "{hold}"
        );
    }
    setup.tail("control.fine").expect(json!({"id": "fine"}));

    [taken, tiny].iter().for_each(|topic| delete_topic(topic));
    for service in ["a_b", "tiny"] {
        let path = format!("/api/v1/letter?service={service}&id={service}");
        weir.expect(&path, json!({"attempts": 1}));
        setup.tail(&format!("control.{service}")).expect(json!({"id": service, "attempt": 1}));
    }
    // This line is logged each time that the shard with the letters starts.
    assert_eq!(weir.log().matches("took over shard delivery-0").count(), 1, "a transaction failed");
}

#[test]
fn no_letter_is_published_into_a_control_topic_and_no_source_reads_one() {
    let setup = Setup::new();
    // A retry policy's `control_topic` may have a name of the same form as a service's control
    // topic.
    let (victim, private) = (setup.topic("control.victim"), setup.topic("control.private"));
    [&victim, &private].into_iter().for_each(|topic| create_topic(topic, 1, &[]));
    setup.send("control.victim", json!({"command": "retry", "letter": "secret"}));
    // The policy `back` republishes a record to its topic. A source is a topic that Weir adopts.
    let setup = setup.config(&format!(
        "{FAST_RETRIES}[dead_letters.policy.back]\nmode = 'topic'\n\
         [dead_letters.policy.vault]\nservice = 'vault'\ncontrol_topic = '{private}'\n\
         [[dead_letters.source]]\ntopic = '{victim}'\nservice = 'other'"
    ));
    let weir = setup.start();
    let record = json!({"topic": victim, "value": "e30="});
    setup.send(
        "dead-letters",
        json!({"id": "astray", "service": "other", "policy": "back", "record": record}),
    );
    let mut outcomes = setup.tail("outcomes");
    let ended = outcomes.expect(json!({"id": "astray"}));
    assert_eq!(ended["error"], format!("{victim} is one of Weir's own topics"));
    weir.expect_log("take it out of [[dead_letters.source]]");
    assert_eq!((setup.tail("control.victim").all().len(), outcomes.all().len()), (1, 1));

    register_with(&setup, "vault", "old", &[]);
    setup.send("dead-letters", letter("vault", "kept"));
    setup.tail("control.private").expect(json!({"id": "kept", "instance": "old"}));
}

#[test]
fn the_payloads_that_an_earlier_version_left_on_the_shared_topic_get_tombstones() {
    let setup = Setup::new();
    let topic = setup.topic("control");
    create_topic(&topic, 2, &[("cleanup.policy", "compact"), ("max.message.bytes", "8388608")]);
    // Earlier versions wrote retry commands to partition 1 of `weir.control`.
    let command = br#"{"command":"retry","letter":"secret"}"#.as_slice();
    let left = [
        ("a/retry/1", Some(command)),
        ("b/retry/2", Some(command)),
        ("b/retry/2", None),
        ("b/retry/3", Some(command)),
    ];
    setup.sender().send_all(left.map(|(key, payload)| FutureRecord {
        payload,
        ..FutureRecord::to(&topic).partition(1).key(key.as_bytes())
    }));
    let _weir = setup.start();
    // The shard of dead letters writes the tombstones. An earlier version also leaves it stored
    // state, which starts it. Here a record starts it, and a bad one has no other effect.
    setup.send("results", json!({}));
    let mut control = setup.tail("control");
    wait_until("a tombstone for each command", || control.matching(&Value::Null).len() >= 3);
    // Each record is dumped as its topic, partition, offset, key and value.
    let written = snapshot::records(&topic);
    let written: Vec<_> =
        written.iter().map(|line| json!(line)["record"].clone()).skip(left.len()).collect();
    assert_eq!(
        json!(written),
        json!([[topic, 1, 4, "a/retry/1", null], [topic, 1, 5, "b/retry/3", null]])
    );
}
