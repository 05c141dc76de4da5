//! Tests of reading Avro records as real producers write them.

use std::borrow::Cow;

use serde_json::json;

use super::fixture::{Fixture, framed, minimal_schema, record, through_kafka};
use super::proxy::Proxy;
use super::samples::{self, AT, value};
use crate::codec::{Frame, RegistryOptions};
use crate::events::{Heartbeat, Metric, Registration, Topic, parse_event};
use weir_testkit::{avro, unique};

/// Returns `event` as Confluent's serializer writes it with `schema`.
fn written(schema: &str, event: serde_json::Value) -> Vec<u8> {
    avro::serialize(&unique("avro"), schema, &[event]).remove(0)
}

#[test]
fn confluents_records_and_json_are_read_from_one_topic() {
    let metric = written(&avro::schema("metric"), value(samples::metric()));
    let beat = written(&avro::schema("heartbeat"), value(samples::heartbeat()));
    let registration = written(&avro::schema("registration"), value(samples::registration()));
    let others: [&[u8]; 4] = [br#"{"eventType":"A"}"#, b" { }", b"nonsense", b""];
    let sent =
        [&metric[..], &beat, &registration].into_iter().chain(others).map(|value| (None, value));
    let fixture = Fixture::new();
    let mut decoder = fixture.registry.decoder();
    through_kafka(&sent.collect::<Vec<_>>(), |records| {
        let mut read = |index: usize| {
            fixture.wait_for_frame(|| decoder.frame(Topic::Metrics, &records[index])).unwrap()
        };
        let metric = read(0).metric().unwrap();
        assert_eq!(metric, samples::metric());
        assert!(matches!(
            (&metric.event_type, &metric.steps[0].0),
            (Cow::Borrowed(_), Cow::Borrowed(_))
        ));
        assert_eq!(parse_event::<Heartbeat>(&read(1).json().unwrap()), Ok(samples::heartbeat()));
        let registration = parse_event::<Registration>(&read(2).json().unwrap());
        assert_eq!(registration, Ok(samples::registration()));
        for (record, sent) in records[3..].iter().zip(others) {
            assert!(
                matches!(decoder.frame(Topic::Metrics, record), Frame::Json(value) if value == sent)
            );
        }
    });
}

#[test]
fn a_metric_is_read_whatever_its_writer_added_dropped_or_retyped() {
    let place = json!({"type": "record", "name": "Place", "fields": [
        {"name": "tags", "type": {"type": "array", "items": "string"}},
        {"name": "nothing", "type": "null"},
    ]});
    // The field `metrics` holds the durations of the event's steps.
    let newer = record(&[
        ("place", place),
        ("metrics", json!({"type": "map", "values": ["null", "int", "float"]})),
        ("timestamp", json!([{"type": "long", "logicalType": "timestamp-micros"}, "null"])),
        ("owner_id", json!("long")),
        ("duration", json!("float")),
        ("event_type", json!({"type": "enum", "name": "Kind", "symbols": ["Paid", "Sent"]})),
    ]);
    let event = json!({
        "place": {"tags": ["a"], "nothing": null}, "metrics": {"a": 4, "b": null, "c": 0.5},
        "timestamp": AT * 1_000 + 999, "owner_id": 17, "duration": 2.5, "event_type": "Sent",
    });
    let fixture = Fixture::new();
    let newer = written(&newer.to_string(), event);
    let expected = Metric {
        timestamp: Some(AT),
        duration: Some(2.5),
        steps: vec![("a".into(), 4.0), ("c".into(), 0.5)],
        owner_id: Some("17".into()),
        ..Metric::new("Sent")
    };
    let datum = fixture.read(&newer).unwrap();
    assert_eq!(datum.metric().unwrap(), expected);
    assert_eq!(Metric::parse(&datum.json().unwrap()).unwrap(), expected);

    let older = record(&[("eventType", json!(["null", "string"])), ("duration", json!("int"))]);
    let older = written(&older.to_string(), json!({"eventType": "A", "duration": 3}));
    let expected = Metric { duration: Some(3.0), ..Metric::new("A") };
    assert_eq!(fixture.read(&older).unwrap().metric(), Ok(expected));
}

#[test]
fn a_heartbeat_may_have_enums_and_snake_case() {
    let schema = record(&[
        ("status", json!({"type": "enum", "name": "Status", "symbols": ["UP", "OUT_OF_SERVICE"]})),
        ("instance", json!("string")),
        ("service", json!("string")),
        ("heartbeat_interval_ms", json!("double")),
    ]);
    let event = json!({
        "status": "OUT_OF_SERVICE", "instance": "a", "service": "s", "heartbeat_interval_ms": 500,
    });
    let json = Fixture::new().read(&written(&schema.to_string(), event)).unwrap().json().unwrap();
    let beat: Heartbeat = parse_event(&json).unwrap();
    assert_eq!((beat.status.as_str(), beat.heartbeat_interval_ms), ("down", Some(500)));
}

#[test]
fn references_to_other_schemas_resolve() {
    let fixture = Fixture::new();
    let (subject, name) = (unique("kind"), unique("Kind").replace('-', "_"));
    let kind = json!({"type": "enum", "name": name, "namespace": "shop", "symbols": ["A", "B"]});
    fixture.post(&subject, json!({"schema": kind.to_string()}));
    let name = format!("shop.{name}");
    let schema = record(&[("eventType", json!(name))]).to_string();
    let references = json!([{"name": name, "subject": subject, "version": 1}]);
    let id = fixture.post(&unique("event"), json!({"schema": schema, "references": references}));
    // `framed` prepends a zero and the schema id. The byte 2 is Avro for the enum's index 1.
    assert_eq!(fixture.read(&framed(id, &[2])).unwrap().metric(), Ok(Metric::new("B")));
}

#[test]
fn a_header_names_the_schema_even_if_the_value_looks_prefixed() {
    let proxy = Proxy::new();
    // The proxy stands before the real registry, which has no GUIDs, and answers this path itself.
    proxy.stage(|path, _| {
        (path == "/schemas/guids/00010203-0405-0607-0809-0a0b0c0d0e0f")
            .then(|| (200, json!({"schema": avro::schema("metric")}).to_string()))
    });
    let fixture = Fixture::at(&proxy.url, &[]);
    let id = framed(fixture.post(&unique("avro"), json!({"schema": avro::schema("metric")})), &[]);
    let guid: Vec<u8> = [1].into_iter().chain(0..16).collect();
    let value = b"\0\x02A\0\0\0\0\0\0\0";
    // The `__value_schema_id` headers are a known GUID, an id, an unknown GUID and a truncated one.
    let sent = [&guid[..], &id, &[1; 17], &[1, 2]].map(|header| (Some(header), &value[..]));
    through_kafka(&sent, |records| {
        let read = |index: usize| {
            fixture.wait_for_frame(|| {
                fixture.registry.decoder().frame(Topic::Metrics, &records[index])
            })
        };
        assert_eq!(read(0).unwrap().metric(), Ok(Metric::new("A")));
        assert_eq!(read(1).unwrap().metric(), Ok(Metric::new("A")));
        assert!(read(2).unwrap_err().to_string().contains("has no GUIDs"));
        assert!(read(3).unwrap_err().to_string().contains("__value_schema_id"));
    });
}

#[test]
fn an_id_that_names_no_avro_record_is_rejected() {
    let fixture = Fixture::new();
    let protobuf = r#"syntax = "proto3"; message Event { string name = 1; }"#;
    let protobuf = json!({"schemaType": "PROTOBUF", "schema": protobuf});
    let list = json!({"schema": r#"{"type":"array","items":"string"}"#});
    for (id, cause) in [
        (0, "does not know it"),
        (2_000_000_000, "does not know it"),
        (u32::MAX, "no registry gives out"),
        (fixture.post(&unique("avro"), protobuf), "Avro"),
        (fixture.post(&unique("avro"), list), "an event is an Avro record"),
    ] {
        let error = fixture.read(&framed(id, b"\x02A")).unwrap_err().to_string();
        assert!(error.starts_with(&format!("schema id {id}:")) && error.contains(cause), "{error}");
    }
}

#[test]
fn without_a_registry_avro_is_rejected_with_the_setting_to_make() {
    let record = written(&minimal_schema(), json!({"eventType": "A"}));
    let error = Fixture::with(&RegistryOptions::default()).read(&record).unwrap_err();
    assert!(error.to_string().contains("schema_registry.url"), "{error}");
}

#[test]
fn json_behind_a_schema_id_is_read_with_and_without_a_registry() {
    let json = b"{\n  \"eventType\" : \"A\"\n}";
    let record = framed(2_000_000_000, json);
    for fixture in [Fixture::new(), Fixture::with(&RegistryOptions::default())] {
        let frame = fixture.registry.decoder().parse_frame(Topic::Metrics, None, &record);
        assert!(matches!(frame, Frame::Json(value) if value == json), "{frame:?}");
    }
}
