//! Tests of turning records from other frameworks' dead-letter topics into letters.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::failure::number;
use super::*;
use crate::domain::delivery::LetterSettings;
use crate::domain::tests::fixed;
use crate::events::Input;
use weir_testkit::json::includes;

/// Returns the settings for adopting the dead-letter topic `orders-dlt`, which is the *source*,
/// with the further TOML keys in `more`.
fn source(more: &str) -> Source {
    toml::from_str(&format!("topic = 'orders-dlt'\nservice = 'orders'\n{more}")).unwrap()
}

fn record_with(headers: &[(&str, &[u8])]) -> SourceRecord {
    let header =
        |(key, value): &(&str, &[u8])| Header { key: (*key).into(), value: Some(value.to_vec()) };
    SourceRecord { headers: headers.iter().map(header).collect(), ..SourceRecord::default() }
}

#[track_caller]
fn assert_adopted(settings: &str, headers: &[(&str, &[u8])], pattern: Value) {
    let letter = serde_json::to_value(adopt(
        "orders-dlt",
        &source(settings),
        &Owners::default(),
        record_with(headers),
    ))
    .unwrap();
    assert!(includes(&letter, &pattern), "{letter}");
}

#[test]
fn both_of_springs_header_sets_give_the_origin_and_the_cause_without_its_wrapper() {
    for prefix in ["kafka_dlt-", "kafka_"] {
        let name = |rest| format!("{prefix}{rest}");
        assert_adopted(
            "origin_topic = 'other'\ntarget = 'db'\npolicy = 'patient'",
            &[
                (&name("exception-fqcn"), b"o.s.ListenerExecutionFailedException"),
                (&name("exception-cause-fqcn"), b"java.sql.SQLException"),
                (&name("exception-message"), b"Listener method 'f()' threw exception; a; b"),
                (&name("key-exception-stacktrace"), b"at"),
                (&name("original-topic"), b"orders"),
                (&name("original-partition"), &49_i32.to_be_bytes()),
                (&name("original-offset"), &5_000_000_000_i64.to_be_bytes()),
                ("kafka_dlt-original-consumer-group", b"billing"),
                ("retry_topic-attempts", &2_i32.to_be_bytes()),
                ("springDeserializerExceptionValue", b"\xac\xed"),
            ],
            json!({
                "service": "orders", "target": "db", "policy": "patient",
                "exception": "java.sql.SQLException", "error": "a; b",
                "record": {"topic": "orders", "partition": 49, "offset": 5_000_000_000_i64, "group": "billing", "headers": []},
            }),
        );
    }
}

#[test]
fn connect_gives_its_numbers_as_text_and_its_group_by_the_connectors_name() {
    assert_adopted(
        "",
        &[
            ("__connect.errors.topic", b"orders"),
            ("__connect.errors.partition", b"1000"),
            ("__connect.errors.offset", b"12345678"),
            ("__connect.errors.connector.name", b"s3"),
            ("__connect.errors.stage", b"VALUE_CONVERTER"),
            ("__connect.errors.class.name", b"o.a.JsonConverter"),
            ("__connect.errors.exception.class.name", b"o.a.DataException"),
            ("__connect.errors.exception.message", b"not JSON; really"),
        ],
        json!({
            "exception": "o.a.DataException", "error": "not JSON; really",
            "record": {"topic": "orders", "partition": 1000, "offset": 12_345_678, "group": "connect-s3", "headers": []},
        }),
    );
}

#[test]
fn cloud_stream_gives_its_origin_and_the_cause_inside_springs_wrapper() {
    let wrapper = "org.springframework.messaging.MessageHandlingException";
    let trace = format!(
        "{wrapper}: error in handler\r\n\tat a.B.c(B.java:1)\r\n\
         Caused by: java.sql.SQLException: no: way\r\nCaused by: java.io.IOException\r\n"
    );
    assert_adopted(
        "origin_topic = 'a'",
        &[
            ("x-original-url", b"/"),
            ("x-original-topic", b"earlier"),
            ("x-original-topic", b"b"),
            ("x-original-partition", &3_i32.to_be_bytes()),
            ("x-original-offset", &70_i64.to_be_bytes()),
            ("x-original-timestamp", &1_i64.to_be_bytes()),
            ("x-original-timestamp-type", b"CreateTime"),
            ("x-exception-fqcn", wrapper.as_bytes()),
            ("x-exception-message", b"error in handler; no: way"),
            ("x-exception-stacktrace", trace.as_bytes()),
        ],
        json!({
            "exception": "java.sql.SQLException", "error": "no: way",
            "record": {"topic": "b", "partition": 3, "offset": 70, "headers": [{"key": "x-original-url"}]},
        }),
    );
}

/// Checks the letter of a record whose headers are text, in the form `name=value name=value`.
#[track_caller]
fn assert_text_adopted(settings: &str, headers: &str, pattern: Value) {
    let pairs = headers.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let headers: Vec<_> = pairs.map(|(key, value)| (key, value.as_bytes())).collect();
    assert_adopted(&format!("origin_topic = 'a'\n{settings}"), &headers, pattern);
}

#[test]
fn smallrye_puts_its_newest_failure_first_and_its_retry_topics_are_no_origin() {
    let failure = |prefix: &str, topic: &str, offset: u8| {
        format!(
            "{prefix}-exception-class-name=E{offset} {prefix}-reason=r{offset} {prefix}-cause=c \
             {prefix}-cause-class-name=C {prefix}-topic={topic} {prefix}-partition=1 \
             {prefix}-offset={offset} "
        )
    };
    for headers in [
        failure("dead-letter", "b", 7) + &failure("dead-letter", "earlier", 2),
        failure("delayed-retry", "b_retry_10000", 2) + &failure("delayed-retry", "b", 7),
    ] {
        let record = json!({"topic": "b", "partition": 1, "offset": 7, "headers": []});
        assert_text_adopted(
            "",
            &format!("{headers} deserialization-failure-reason=r delayed-retry-count=3"),
            json!({"exception": "E7", "error": "r7", "record": record}),
        );
    }
}

#[test]
fn watermill_and_karafka_give_their_origin() {
    assert_text_adopted(
        "",
        "reason_poisoned=r handler_poisoned=h topic_poisoned=b subscriber_poisoned=s",
        json!({"error": "r", "record": {"topic": "b", "partition": null, "headers": []}}),
    );
    for (it, rest, key) in [("source", "trace_id", None), ("original", "key", Some("aw=="))] {
        assert_text_adopted(
            "",
            &format!(
                "{it}_topic=b {it}_partition=1 {it}_offset=7 {it}_consumer_group=g \
                 {it}_attempts=3 {it}_{rest}=k"
            ),
            json!({"record": {"topic": "b", "partition": 1, "offset": 7, "group": "g", "key": key, "headers": []}}),
        );
    }
}

#[test]
fn an_applications_own_header_is_not_taken_for_karafkas() {
    assert_text_adopted(
        "",
        "dead-letter-topic=b source_topic=mirrored",
        json!({"record": {"topic": "b", "headers": [{"key": "source_topic"}]}}),
    );
}

#[test]
fn configured_names_come_first_and_the_frameworks_still_count() {
    let own = "headers = { topic = ['from', 'From'], error = 'why', strip = 'try-*' }";
    for headers in
        ["From=b why=r try-count=2 x-original-topic=c", "topic_poisoned=b reason_poisoned=r"]
    {
        let letter = json!({"error": "r", "record": {"topic": "b", "headers": []}});
        assert_text_adopted(own, headers, letter);
    }
    let refusal = source("headers.topic = 'from-*'").headers.unwrap().validate().unwrap_err();
    assert!(refusal.to_string().contains("only strip takes"), "{refusal}");
}

#[test]
fn the_last_failure_counts_unless_it_was_on_the_source_itself() {
    let hop = |topic: &'static str, offset: &'static str| {
        [
            ("__streams.errors.topic", topic.as_bytes()),
            ("__streams.errors.offset", offset.as_bytes()),
        ]
    };
    let spring = [("kafka_dlt-original-topic", &b"far"[..]), ("kafka_dlt-exception-fqcn", b"Old")];
    assert_adopted(
        "",
        &[spring, hop("upstream", "1"), hop("orders", "2"), hop("orders-dlt", "3")].concat(),
        json!({"exception": null, "record": {"topic": "orders", "offset": 2, "headers": []}}),
    );
    assert_adopted("", &hop("orders-dlt", "3"), json!({"record": {"topic": null, "offset": null}}));
}

#[test]
fn a_header_may_be_in_json_quotes_or_in_another_case() {
    for headers in [
        r#"x-original-topic="b" x-original-offset="7""#,
        "X-Original-Topic=b X-Original-Offset=7 X-Original-Timestamp=1",
        "KAFKA_DLT-ORIGINAL-TOPIC=b KAFKA_DLT-ORIGINAL-OFFSET=7 KAFKA_DLT-ORIGINAL-TIMESTAMP=1",
    ] {
        let record = json!({"topic": "b", "offset": 7, "headers": []});
        assert_text_adopted("", headers, json!({"record": record}));
    }
}

#[test]
fn an_origin_that_cannot_be_read_stays_unknown() {
    for topic in [&b"no topic"[..], b"\xff", b"\"b", b"[\"b\"]"] {
        let letter = json!({"record": {"topic": null}});
        assert_adopted("origin_topic = 'a'", &[("x-original-topic", topic)], letter);
    }
}

#[test]
fn the_origin_topic_stands_in_for_headers_that_are_missing_or_empty() {
    for topic in [None, Some(&b""[..])] {
        let mut headers =
            vec![("__streams.errors.partition", &b"3"[..]), ("__streams.errors.exception", b"E")];
        headers.extend(topic.map(|topic| ("__streams.errors.topic", topic)));
        for (settings, topic) in [("origin_topic = 'orders'", Some("orders")), ("", None)] {
            let record = json!({"topic": topic, "partition": null});
            assert_adopted(settings, &headers, json!({"exception": "E", "record": record}));
        }
    }
    for bad in [&b"-1"[..], b"null", b"\xff\xff\xff\xff", b"\0\0\x01", b""] {
        assert_eq!(number(bad), None, "{bad:?}");
    }
}

#[test]
fn the_records_own_bytes_stay_as_they_are() {
    let mut given = record_with(&[("a", b"\xff"), ("kafka_correlationId", b""), ("a", b"2")]);
    given.headers.push(Header { key: "none".into(), value: None });
    given.key = Some(Vec::new());
    let own = given.headers.clone();
    given.headers.insert(1, Header { key: "__connect.errors.topic".into(), value: None });
    let record = adopt("orders-dlt", &source(""), &Owners::default(), given).record.unwrap();
    assert_eq!((record.key, record.value, record.headers), (Some(Vec::new()), None, own));
}

#[test]
fn an_id_names_one_record_even_where_an_offset_is_given_out_again() {
    let first =
        SourceRecord { partition: 2, offset: 7, timestamp: Some(1), ..record_with(&[("a", b"1")]) };
    let id = |record: SourceRecord| {
        adopt("orders-dlt", &source(""), &Owners::default(), record).id.to_string()
    };
    assert!(id(first.clone()).starts_with("orders-dlt-2-7-"));
    assert_eq!(id(first.clone()), id(first.clone()));
    for other in [
        SourceRecord { timestamp: Some(2), ..first.clone() },
        SourceRecord { value: Some(b"x".into()), ..first.clone() },
        SourceRecord { headers: record_with(&[("a", b"2")]).headers, ..first.clone() },
    ] {
        assert_ne!(id(other), id(first.clone()));
    }
}

proptest! {
    #![proptest_config(fixed(256))]

    #[test]
    fn any_headers_make_a_valid_letter(
        headers in prop::collection::vec((
            "(kafka_dlt-original-|__connect\\.errors\\.)(topic|partition|offset|consumer-group|connector\\.name|exception\\.message)",
            prop_oneof![
                prop::option::of(prop::collection::vec(any::<u8>(), 0..9)),
                Just(Some(b"orders".to_vec())),
                Just(Some(vec![0xff; 3_000])),
            ],
        ), 0..8),
    ) {
        let headers = headers.into_iter().map(|(key, value)| Header { key, value }).collect();
        let (topic, source) = ("t".repeat(249), toml::from_str("topic = '*'").unwrap());
        let (partition, offset) = (i32::MAX, i64::MAX);
        let letter = adopt(&topic, &source, &Owners::default(), SourceRecord { partition, offset, headers, ..SourceRecord::default() });
        let read: DeadLetter = serde_json::from_slice(&serde_json::to_vec(&letter).unwrap()).unwrap();
        prop_assert_eq!(read.validate(), Ok(()));
    }
}

#[test]
fn the_service_follows_from_the_group_then_the_topic_and_else_is_named_after_them() {
    let mut owners = Owners::default();
    for (service, group, topic) in
        [("shop", "g1", "orders"), ("mail", "g2", "orders"), ("tax", "g3", "bills")]
    {
        owners.add(&service.parse().unwrap(), &[group.parse().unwrap()], &[topic.into()]);
    }
    let source: Source = toml::from_str("topic = '*-dlt'").unwrap();
    for (group, origin, service) in [
        ("g2", "bills", "mail"),
        ("", "bills", "tax"),
        ("stranger", "orders", "stranger"),
        ("", "orders", "orders"),
        ("", "", "some-dlt"),
    ] {
        let record = record_with(&[
            ("kafka_dlt-original-topic", origin.as_bytes()),
            ("kafka_dlt-original-consumer-group", group.as_bytes()),
        ]);
        assert_eq!(adopt("some-dlt", &source, &owners, record).service.as_str(), service);
    }
}

#[test]
fn a_name_wins_over_a_pattern_and_no_pattern_takes_an_internal_or_a_written_topic() {
    let settings: LetterSettings = toml::from_str(
        "source = [
            { topic = '*', except = 'keep-*', service = 'any' },
            { topic = ['*-dlt', '*.DLT'], service = 'narrow', origin_topic = 'again-dlt' },
            { topic = ['pay-dlt', '_mine'], service = 'named' },
        ]",
    )
    .unwrap();
    assert!(settings.validate().is_ok());
    let service = |topic| settings.source_of(topic).and_then(|source| source.service.as_deref());
    assert_eq!(
        ["x", "x.DLT", "keep-dlt", "pay-dlt", "_mine"].map(service),
        ["any", "narrow", "narrow", "named", "named"].map(Some)
    );
    assert_eq!(["keep-x", "__consumer_offsets", "_schemas", "again-dlt"].map(service), [None; 4]);
}
