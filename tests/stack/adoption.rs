//! Tests of adoption, in which Weir turns another framework's dead-letter topic into *letters*:
//! failed records that it retries, or *parks* until an operator replays them. The tests use real
//! Spring Kafka and Kafka Streams, and topics that appear, grow and are deleted.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;

use rdkafka::admin::{AdminOptions, NewPartitions};
use serde_json::{Value, json};
use tempfile::TempDir;

use weir_testkit::frameworks::run_java;
use weir_testkit::json::includes;
use weir_testkit::kafka::{self, admin, block_on, create_topic, delete_group, delete_topic};
use weir_testkit::records::{RawRecord, read_partition};
use weir_testkit::snapshot::{self, Line};
use weir_testkit::weir::Setup;
use weir_testkit::{unique, wait_for, wait_until};

/// Returns a `[[dead_letters.source]]` section, with `more` as its further keys.
fn source(topic: &str, service: &str, more: &str) -> String {
    format!("[[dead_letters.source]]\ntopic = '{topic}'\nservice = '{service}'\n{more}\n")
}

#[test]
fn what_spring_and_streams_dead_letter_is_replayed_byte_for_byte_and_keeps_its_count() {
    let (prefix, scratch) = (unique("shop"), TempDir::new().unwrap());
    // Each service is named for what writes its dead letters: `DeadLetterPublishingRecoverer` or
    // `@RetryableTopic` of Spring Kafka, or Kafka Streams.
    let services = ["recoverer", "retryable", "streams"];
    let topic = |name: &str| format!("{prefix}-{name}");
    // Spring makes the topics of @RetryableTopic by itself.
    for name in services.into_iter().chain(["recoverer-dlt", "streams-dlt"]) {
        create_topic(&topic(name), 2, &[]);
    }
    // These services fail on every record, with an `IllegalStateException` of "out of stock".
    let _services = run_java("Services", &format!("prefix={prefix}"), &scratch);
    let headers =
        [("trace", Some(vec![0xff, 0])), ("none", None), ("trace", Some(Vec::new()))].into_iter();
    let sent = [
        RawRecord { key: Some(Vec::new()), value: None, headers: Vec::new() },
        RawRecord {
            key: Some(vec![0xfe, 0]),
            value: Some((0..=255).collect()),
            headers: headers.map(|(key, value)| (key.to_owned(), value)).collect(),
        },
    ];
    for service in services {
        sent.iter().for_each(|record| record.send(&topic(service), 1));
    }
    let sources = services.map(|name| source(&format!("{}-dlt", topic(name)), name, "")).concat();
    let setup = Setup::new().config(&sources);
    let weir = setup.start();
    // `expect_many` waits for a number of matching records. It also counts those that an earlier
    // call has seen, so the numbers in this file are running totals.
    let mut outcomes = setup.tail("outcomes");
    let mut parked = |service, attempts: u32| {
        let pattern = json!({"service": service, "outcome": "parked", "attempts": attempts, "error": "out of stock"});
        outcomes.expect_many(sent.len(), pattern);
    };
    let replay = |service| {
        let filter = json!({"state": "parked", "error": "IllegalStateException"});
        setup.send("overrides", json!({"command": "replay", "service": service, "filter": filter}));
    };
    for service in services {
        parked(service, 0);
        replay(service);
    }
    services.into_iter().for_each(|service| parked(service, 1));

    // With a policy that retries, Weir republishes a record until its attempts are used up.
    weir.reload(&format!(
        "{sources}[dead_letters.policy.default]\nverdict = 'retry'\nretries = 3\nbackoff = '10ms'"
    ));
    // Weir publishes one `configure` decision for its first config, and one for the reload.
    setup.tail("decisions").expect_many(2, json!({"command": "configure"}));
    // Partition 0 of this topic orders the inputs for letters. The policy must precede the replays.
    let has_policy = |line: &Line| match line {
        Line::Record(_, 0, _, _, Some(value)) => value.contains("\"retries\":3"),
        _ => false,
    };
    wait_until("the new policy", || {
        snapshot::records(&setup.topic("delivery-journal")).iter().any(has_policy)
    });
    services.into_iter().for_each(replay);
    for service in services {
        parked(service, 3);
        let all = read_partition(&topic(service), 1, 8).split_off(sent.len());
        // `replayed` strips Weir's headers, and gives the original record and the attempt's number.
        let mut replayed: Vec<_> = all.into_iter().map(RawRecord::replayed).collect();
        replayed.sort();
        let expected = sent.iter().flat_map(|record| [1, 2, 3].map(|n| (record.clone(), n)));
        assert_eq!(replayed, expected.collect::<Vec<_>>(), "{service}");
    }
    // Three services have two records each, and each record was parked and republished three times.
    outcomes.expect_many(18, json!({"outcome": "republished"}));
    assert_eq!(outcomes.count(json!({"outcome": "republished"})), 18);
    assert_eq!(outcomes.count(json!({"outcome": "parked"})), 18);
}

#[test]
fn each_record_is_adopted_once_while_sources_appear_grow_and_are_recreated() {
    let [bare, late, origin] = ["bare", "late", "origin"].map(unique);
    create_topic(&bare, 1, &[]);
    create_topic(&origin, 1, &[]);
    // `short_sessions` lowers the `session.timeout.ms` of Weir's own consumer groups to 3 s.
    let setup = Setup::new().config("").short_sessions();
    let mut weir = setup.start();
    let mut outcomes = setup.tail("outcomes");
    // Without a source, no task for adoption runs, so no Prometheus series has that role.
    assert!(!weir.get("/metrics").text.contains("role=\"adoption\""));

    // No client library here writes a header's name that is not UTF-8.
    let mut kcat = Command::new("sh");
    kcat.args(["-c", "echo first | kcat -P -b \"$0\" -t \"$1\" -H \"$2\""]);
    kcat.args([&kafka::brokers(), &bare]).arg(OsStr::from_bytes(b"n\xe4me=1"));
    assert!(kcat.status().unwrap().success());
    let retrying = format!("origin_topic = '{origin}'\npolicy = 'again'");
    weir.reload(
        &[
            source(&late, "late", ""),
            source(&setup.topic("payloads"), "loop", ""),
            source(&bare, "bare", &retrying),
            "[dead_letters.policy.again]\nverdict = 'retry'\nbackoff = '10ms'".into(),
            "\n[dead_letters]\nmax_bytes = 500000".into(),
        ]
        .concat(),
    );
    let republished = json!({"service": "bare", "outcome": "republished"});
    outcomes.expect_many(1, republished.clone());
    weir.expect_log("one of Weir's own topics");

    let more = NewPartitions::new(&bare, 2);
    block_on(admin().create_partitions([&more], &AdminOptions::new())).unwrap().remove(0).unwrap();
    wait_for("the partition", || {
        admin().inner().fetch_watermarks(&bare, 1, Duration::from_secs(1)).ok()
    });
    RawRecord::text("old").send(&bare, 1);
    outcomes.expect_many(2, republished.clone());
    let missing = format!("{late}: it does not exist");
    weir.expect_log(&missing);
    assert_eq!(weir.log().matches(&missing).count(), 1);

    // A record with no origin topic is parked. One that is too large is stored as a pointer to its
    // offset.
    let parked = json!({"service": "late", "outcome": "parked"});
    create_topic(&late, 1, &[]);
    RawRecord::text("lost").send(&late, 0);
    RawRecord::text(&"x".repeat(600_000)).send(&late, 0);
    let pointer = format!("offset 1 of {late}");
    let is_pointer = |one: &Value| one["reason"].as_str().unwrap().contains(&pointer);
    let mut both = outcomes.expect_many(2, parked.clone());
    both.sort_by_key(is_pointer);
    assert!(!is_pointer(&both[0]) && is_pointer(&both[1]), "{both:?}");
    setup.send(
        "overrides",
        json!({"command": "replay", "service": "late", "letters": [both[0]["id"]]}),
    );
    let again = outcomes.expect_many(2, json!({"id": both[0]["id"]})).remove(1);
    assert!(again.to_string().contains("no origin topic"), "{again}");

    // Weir's consumer group is deleted, and one topic is recreated with more records than the old
    // one had.
    assert!(weir.terminate().success());
    delete_group(&setup.topic("adoption"));
    let recreate = |values: &[&str]| {
        delete_topic(&late);
        create_topic(&late, 1, &[]);
        values.iter().for_each(|value| RawRecord::text(value).send(&late, 0));
    };
    recreate(&["a", "b", "c"]);
    RawRecord::text("last").send(&bare, 0);
    weir.restart();
    outcomes.expect_many(6, parked.clone());
    outcomes.expect_many(3, republished.clone());
    weir.expect_metric(&format!("weir_adopted_total{{topic=\"{bare}\"}} 1"));
    recreate(&["d", "e", "f", "g"]);
    outcomes.expect_many(10, parked.clone());

    // Weir reads its inputs for two more seconds, so that a surplus outcome has time to appear.
    weir.wait_for_watermark(Duration::from_secs(2));
    let is_expected = |one: &Value| includes(one, &parked) || includes(one, &republished);
    assert!(outcomes.all().iter().all(is_expected) && outcomes.seen().len() == 13);
    assert!(setup.tail("rejected").all().is_empty());
    let first = RawRecord {
        headers: vec![("n\u{fffd}me".into(), Some(b"1".into()))],
        ..RawRecord::text("first")
    };
    assert_eq!(
        read_partition(&origin, 0, 3).into_iter().map(RawRecord::replayed).collect::<Vec<_>>(),
        [first, RawRecord::text("old"), RawRecord::text("last")].map(|record| (record, 1))
    );
}

#[test]
fn a_pattern_adopts_new_topics_once_for_the_failed_groups_service_and_its_labels_policy() {
    let [prefix, origin, group] = ["match", "origin", "group"].map(unique);
    let [early, late, left_out] =
        ["early", "late", "kept"].map(|name| format!("{prefix}-{name}-dlt"));
    for topic in [&origin, &early, &left_out] {
        create_topic(topic, 1, &[]);
    }
    let fail = |topic: &str, value: &str| {
        let headers = [("topic", &origin), ("consumer-group", &group)]
            .map(|(name, text)| (format!("kafka_dlt-original-{name}"), Some(text.clone().into())));
        RawRecord { headers: headers.into(), ..RawRecord::text(value) }.send(topic, 0);
    };
    fail(&early, "first");
    fail(&left_out, "never");
    let config = format!(
        "[[dead_letters.source]]\ntopic = '{prefix}-*-dlt'\nexcept = '*-kept-*'\n\
         [dead_letters.policy.team]\nlabels = {{ team = 'pay' }}\nverdict = 'retry'\nbackoff = '10ms'\n"
    );
    let setup = Setup::new().config("");
    let weir = setup.start();
    let mut outcomes = setup.tail("outcomes");
    let queues = json!([{"name": "q", "group": group}]);
    setup.send(
        "registrations",
        json!({"service": "shop", "instance": "a", "labels": {"team": "pay"}, "queues": queues}),
    );
    weir.reload(&config);
    let republished = json!({"service": "shop", "outcome": "republished"});
    outcomes.expect_many(1, republished.clone());
    create_topic(&late, 1, &[]);
    fail(&late, "second");
    outcomes.expect_many(2, republished);

    // A topic that moves to another entry goes on from where it was.
    weir.reload(&(config + &source(&early, "named", "")));
    // The empty file at the start was no change of the defaults.
    setup.tail("decisions").expect_many(2, json!({"command": "configure"}));
    weir.wait_for_watermark(Duration::from_secs(2));
    fail(&early, "third");
    outcomes.expect_many(1, json!({"service": "named", "outcome": "parked"}));
    assert_eq!(outcomes.all().len(), 3);
}
