//! Tests that every input is read as Jackson, .NET, PHP, Connect and CloudEvents producers write it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};

use super::*;

/// Parses a record that holds one event, and returns the event as Weir would write it.
type Reader = fn(&[u8]) -> Result<String, Invalid>;

fn read<T: Input + Serialize>(record: &[u8]) -> Result<String, Invalid> {
    Ok(serde_json::to_string(&parse_event::<T>(split_record(record)?[0])?).unwrap())
}

fn metric(record: &[u8]) -> Result<String, Invalid> {
    Ok(serde_json::to_string(&Metric::parse(split_record(record)?[0])?).unwrap())
}

/// Returns events of every input. Each key that starts with `Own` is a user's.
fn samples() -> Vec<(Reader, Value)> {
    let letter = |field: &str, content: Value| json!({"id": "a", "service": "s", field: content});
    vec![
        (
            metric as Reader,
            json!({"eventType": "A", "duration": 250, "metrics": {"OwnId": 1}, "ownerId": "o"}),
        ),
        (
            read::<Heartbeat> as Reader,
            json!({"service": "s", "instance": "i", "queues": [{"name": "q", "busyMs": 5}],
                "gauges": {"OwnStatus": 1}, "uncontrolled": [{"name": "u", "kind": "k"}]}),
        ),
        (
            read::<Registration> as Reader,
            json!({"service": "s", "instance": "i", "health_url": "/h", "labels": {"OwnUrl": "x"},
                "queues": [{"name": "q", "group": "g"}]}),
        ),
        (
            read::<Override> as Reader,
            json!({"command": "replay", "service": "s", "filter": {"status": 503}}),
        ),
        (
            read::<Override> as Reader,
            json!({"command": "seek", "group": "g", "offsets": [{"topic": "t", "partition": 0, "offset": 1}]}),
        ),
        (
            read::<Alarm> as Reader,
            json!({"messageId": "m", "signalCode": "FA", "senderId": "d", "ttlMs": 9}),
        ),
        (
            read::<AttemptResult> as Reader,
            json!({"id": "a", "service": "s", "attempt": 1, "ok": false, "status": 503}),
        ),
        (read::<DeadLetter> as Reader, letter("payload", json!({"OwnId": 1}))),
        (
            read::<DeadLetter> as Reader,
            letter("request", json!({"method": "PUT", "url": "/", "headers": {"OwnUrl": "x"}})),
        ),
        (
            read::<DeadLetter> as Reader,
            letter("record", json!({"topic": "t", "headers": [{"key": "k", "value": "dg=="}]})),
        ),
    ]
}

fn recase(value: &Value, change: fn(&str) -> String) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| recase(item, change)).collect(),
        Value::Object(fields) => {
            let key = |key: &String| if key.starts_with("Own") { key.clone() } else { change(key) };
            fields.iter().map(|(name, value)| (key(name), recase(value, change))).collect()
        }
        other => other.clone(),
    }
}

#[test]
fn every_input_is_read_in_any_case_and_from_any_envelope() {
    for (reader, event) in samples() {
        let text = event.to_string();
        let expected = reader(text.as_bytes()).unwrap();
        let pascal = recase(&event, |key| key[..1].to_uppercase() + &key[1..]);
        let cloud_event = |field: &str, data: Value| json!({"specversion": "1.0", "id": "7", "type": "t", "eventtype": "B", field: data});
        for form in [
            recase(&event, str::to_uppercase),
            recase(&event, str::to_lowercase),
            json!({"schema": {"type": "struct"}, "payload": pascal}),
            json!({"schema": null, "payload": text}),
            cloud_event("data", event.clone()),
            cloud_event("data", json!(text)),
            json!([cloud_event("data_base64", json!(BASE64_STANDARD.encode(pascal.to_string())))]),
            pascal,
        ] {
            for prefix in [&b""[..], b"\0\0\0\x01\xff"] {
                let record = [prefix, form.to_string().as_bytes()].concat();
                assert_eq!(reader(&record).as_ref(), Ok(&expected), "{form}");
            }
        }
    }
}

#[test]
fn a_users_keys_and_payload_stay_as_typed() {
    let payload = r#"{"specversion": "1.0", "data": {"ID":1.10, "Id":[]}, "Schema":1}"#;
    let letter = format!(r#"{{"ID":"a","Service":"s","schema":{{}},"Payload":{payload}}}"#);
    let wrapped = json!({"schema": null, "payload": letter}).to_string();
    for text in [letter, wrapped] {
        assert_eq!(parse_event::<DeadLetter>(&text).unwrap().payload.unwrap().json(), payload);
    }
    let event =
        Metric::parse(r#"{"eventType":"A","Metrics":{"Duration":1,"duration":2}}"#).unwrap();
    assert_eq!(event.steps, [("Duration".into(), 1.0), ("duration".into(), 2.0)]);
    assert_eq!(event.duration, None);
}

#[test]
fn a_rejection_can_show_an_event_without_the_escapes_of_its_envelope() {
    let dotnet = br#" {"specversion":"1.0","data":"{\u0022token\u0022:\u0022hunter2\u0022}"}"#;
    let event = open_envelope(dotnet).unwrap();
    assert_eq!(event, r#"{"token":"hunter2"}"#);
    assert!(!mask::text(&event).contains("hunter2"));
    assert_eq!(open_envelope(br#"{"id":"a","schema":{},"payload":{}}"#), None);
}

#[test]
fn values_are_read_as_frameworks_write_them() {
    let metric: (Reader, _) = (metric, r#""eventType":"A""#);
    let beat: (Reader, _) = (read::<Heartbeat>, r#""service":"s","instance":"i""#);
    let registration: (Reader, _) = (read::<Registration>, beat.1);
    let alarm: (Reader, _) = (read::<Alarm>, r#""signalCode":"FA","senderId":"d""#);
    let command: (Reader, _) = (read::<Override>, r#""service":"s""#);
    let seek: (Reader, _) = (read::<Override>, r#""command":"seek","group":"g""#);
    let letter: (Reader, _) = (read::<DeadLetter>, r#""id":"a","service":"s""#);
    for ((reader, required), typed, clean) in [
        (metric, r#""duration":"250ms""#, r#""duration":250"#),
        (metric, r#""duration":"1s 500us""#, r#""duration":1000.5"#),
        (metric, r#""duration":"PT0.25S""#, r#""duration":250"#),
        (metric, r#""duration":"00:00:00.2505000""#, r#""duration":250.5"#),
        (metric, r#""duration":"1.01:00:00""#, r#""duration":90000000"#),
        (metric, r#""metrics":{"a":"P1DT1M"}"#, r#""metrics":{"a":86460000}"#),
        (metric, r#""metrics":[]"#, r#""metrics":{}"#),
        (metric, r#""timestamp":1798582163.123456789"#, r#""timestamp":1798582163123"#),
        (metric, r#""timestamp":1798582163.001"#, r#""timestamp":1798582163001"#),
        (metric, r#""timestamp":1798582163"#, r#""timestamp":1798582163000"#),
        (metric, r#""timestamp":"1798582163.5""#, r#""timestamp":1798582163500"#),
        (beat, r#""gauges":[],"dependencies":[ ]"#, r#""gauges":{}"#),
        (beat, r#""heartbeatIntervalMs":"PT5S""#, r#""heartbeatIntervalMs":5000"#),
        (registration, r#""labels":[]"#, r#""labels":{}"#),
        (alarm, r#""messageId":1041.0,"ttlMs":"PT1M""#, r#""messageId":"1041","ttlMs":60000"#),
        (command, r#""command":"pause","ttl":"PT30M""#, r#""command":"pause","ttl":"30m""#),
        (
            command,
            r#""command":"replay","filter":{"since":1798582163.5}"#,
            r#""command":"replay","filter":{"since":1798582163500}"#,
        ),
        (seek, r#""to":1798582163.25"#, r#""to":1798582163250"#),
        (
            letter,
            r#""request":{"method":"GET","url":"/","headers":[]}"#,
            r#""request":{"method":"GET","url":"/"}"#,
        ),
    ] {
        let read = |fields: &str| reader(format!("{{{required},{fields}}}").as_bytes()).unwrap();
        assert_eq!(read(typed), read(clean));
    }
}

#[test]
fn what_is_ambiguous_is_rejected_with_its_cause() {
    for (text, cause) in [
        (
            r#"{"eventType":"A","duration":1,"Duration":2}"#,
            "`duration`; keys that differ only in letter case",
        ),
        (r#"{"eventType":"A","Duration":"soon"}"#, "duration: \"soon\" is not a number"),
        ("\n\x01A\x10\x05", "no binary format such as Protobuf"),
        (r#"{"eventType":"A","duration":"P1M"}"#, "in days or smaller units"),
        (r#"{"eventType":"A","duration":"-PT1S"}"#, "duration: -1000 is negative"),
        (r#"{"eventType":"A","timestamp":"2026-12-25T10:00:00"}"#, "a time with its offset"),
        (r#"{"eventType":"A","id":10.5}"#, "id: 10.5 is neither text nor an exact whole number"),
        (r#"{"eventType":"A","id":9007199254740993.0}"#, "put it in quotes"),
        (r#"{"schema":{},"payload":null}"#, "payload: an envelope must hold one event"),
        (r#"{"schema":{},"payload":{"id":"a"}}"#, "payload: missing field `eventType`"),
        (r#"{"specversion":"1.0","data_base64":"CgFB"}"#, "data_base64: an envelope must hold"),
        (r#"{"specversion":"1.0","data":{},"data_base64":"e30="}"#, "not both"),
        (r#"{"specversion":"1.0","data":{},"Data":{}}"#, "its data twice; keys that differ"),
    ] {
        let error = metric(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
    let error = read::<Override>(br#"{"Command":"pause","Service":"s","Qeue":"q"}"#).unwrap_err();
    assert!(error.to_string().contains("unknown field `Qeue`"), "{error}");
    // This is Avro whose first bytes happen to be those of a JSON object.
    assert_eq!(behind_schema_id(b"\0\0\0\0\x01{\"a\x02}"), None);
}
