//! Tests how the records on Weir's public topics are parsed, validated and written back.

use serde::Serialize;
use serde_json::{Value, json};

use super::*;

/// Parses a record, and returns each of its events as Weir would write it.
fn read<T: Input + Serialize>(record: &str) -> Result<Vec<Value>, Invalid> {
    let events = split_record(record.as_bytes())?.into_iter();
    events.map(|text| parse_event::<T>(text).map(|event| json!(event))).collect()
}

/// Parses an override for the service `s` that has these further JSON fields.
fn read_override(fields: &str) -> Result<Value, Invalid> {
    Ok(read::<Override>(&format!(r#"{{"service":"s",{fields}}}"#))?.remove(0))
}

/// Parses a heartbeat of the instance `i` of the service `s` that has these further JSON fields.
fn read_heartbeat(fields: &str) -> Result<Value, Invalid> {
    Ok(read::<Heartbeat>(&format!(r#"{{"service":"s","instance":"i",{fields}}}"#))?.remove(0))
}

#[track_caller]
fn assert_rejected<T: std::fmt::Debug>(result: Result<T, Invalid>, cause: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(cause), "no {cause:?} in: {error}");
}

#[test]
fn the_documented_inputs_are_read_whole() {
    let registration = json!({"service":"orders","instance":"orders-1","description":"Takes orders",
        "version":"1.4.0","url":"http://127.0.0.1:8081","healthUrl":"/actuator/health",
        "metricsUrl":"/actuator/prometheus","heartbeatIntervalMs":5000,"dependencies":["orders-db"],
        "queues":[{"name":"new-orders","group":"orders","topics":["orders.new"],"consumers":2}]});
    assert_eq!(read::<Registration>(&registration.to_string()).unwrap(), [registration]);
    let heartbeat = json!({"service":"orders","instance":"orders-1","status":"up","ready":true,
        "generation":7,"queues":[{"name":"new-orders","paused":false,"consumers":2,"backlog":12,
        "processed":1042,"busyMs":8100.0}],"dependencies":{"orders-db":"up"},
        "gauges":{"activeProcesses":14.0}});
    // People type whole numbers without the `.0` that Weir writes.
    let typed = heartbeat.to_string().replace(".0", "");
    assert_eq!(read::<Heartbeat>(&typed).unwrap(), [heartbeat]);
    let overrides = json!([
        {"command":"pause","service":"orders","queue":"new-orders","ttl":"30m",
         "reason":"db upgrade","by":"ops","id":"chg-41"},
        {"command":"scale","service":"orders","queue":"new-orders","consumers":8},
        {"command":"resume","service":"orders"},
        {"command":"clear","service":"orders"},
        {"command":"disable-rule","rule":"gateway-down","ttl":"1h"}]);
    assert_eq!(json!(read::<Override>(&overrides.to_string()).unwrap()), overrides);
}

#[test]
fn the_documented_outputs_are_read() {
    let control = json!({"command":"pause","service":"orders","generation":8,
        "issuedAt":1766620800123_i64,"paused":false,"queues":{"new-orders":{"paused":true,
        "consumers":4,"instances":{"orders-1":2,"orders-2":2},"source":"override",
        "reason":"db upgrade","expiresAt":1766622600123_i64}}});
    let typed: Control = serde_json::from_value(control.clone()).unwrap();
    assert!(typed.pauses("new-orders") && !typed.pauses("other"));
    assert_eq!(
        [typed.share("new-orders", "orders-2"), typed.share("new-orders", "x")],
        [Some(2), None]
    );
    assert_eq!(json!(typed), control);
    let health = json!({"kind":"instance","service":"orders","instance":"orders-1","status":"down",
        "previous":"up","reason":"3 heartbeats missed","at":1766620815000_i64});
    assert_eq!(json!(serde_json::from_value::<Health>(health.clone()).unwrap()), health);
}

#[test]
fn an_override_is_read_as_people_type_it() {
    for (fields, key, expected) in [
        (r#""command":"PAUSE""#, "command", json!("pause")),
        (r#""command":"scale","consumers":"8""#, "consumers", json!(8)),
        (r#""command":"scale","consumers":8.0"#, "consumers", json!(8)),
        (r#""command":"pause","ttl":"90s""#, "ttl", json!("1m 30s")),
        (r#""command":"pause","ttl":"1h 30m""#, "ttl", json!("1h 30m")),
        (r#""command":"pause","ttl":null,"reason":null"#, "ttl", Value::Null),
        (r#""command":"pause","id":1041"#, "id", json!("1041")),
        (r#""command":"resume","pause_id":17"#, "pauseId", json!("17")),
        (r#""command":"resume","force":"TRUE","ttl":"1m""#, "force", json!(true)),
        (r#""command":"pause","queue":"Zásoby v.2""#, "queue", json!("Zásoby v.2")),
    ] {
        assert_eq!(read_override(fields).unwrap()[key], expected, "{fields}");
    }
}

#[test]
fn an_override_that_could_mean_something_else_is_rejected() {
    for (fields, cause) in [
        (r#""command":"puase""#, "unknown command \"puase\": expected pause, resume"),
        (r#""command":"pause","qeue":"a""#, "unknown field `qeue`"),
        (r#""command":"pause","queue":null"#, "queue: null selects nothing"),
        (r#""command":"pause","queue":" ""#, "queue: the name is empty"),
        (r#""command":"pause","queue":"a","queue":"b""#, "duplicate field"),
        (r#""command":"resume","pauseId":"""#, "the name is empty"),
        (r#""command":"clear","overrideId":null"#, "null selects nothing"),
        (r#""command":"forget","overrideId":"a""#, "takes no field"),
        (r#""command":"pause","ttl":30"#, "the unit is missing"),
        (r#""command":"pause","ttl":"30""#, "the unit is missing"),
        (r#""command":"pause","ttl":"30M""#, "minutes or months"),
        (r#""command":"pause","ttl":"0s""#, "zero would end at once"),
        (r#""command":"pause","ttl":"11years""#, "the limit is ten years"),
        (r#""command":"pause","consumers":2"#, "pause takes no field \"consumers\""),
        (r#""command":"scale""#, "scale needs the field \"consumers\""),
        (r#""command":"scale","consumers":-1"#, "not a whole number"),
        (r#""command":"scale","consumers":"NaN""#, "not a finite number"),
        (r#""command":"scale","consumers":1001"#, "the limit is 1000"),
        (r#""command":"resume","force":true"#, "and a ttl together"),
        (r#""command":"resume","ttl":"1m""#, "and a ttl together"),
    ] {
        assert_rejected(read_override(fields), cause);
    }
    assert_rejected(
        read::<Override>(r#"{"command":"freeze","service":null}"#),
        "null selects nothing",
    );
}

#[test]
fn a_skip_or_a_seek_is_read_as_people_type_it_and_never_widened() {
    let of_group = |fields: &str| read::<Override>(&format!(r#"{{"group":"g",{fields}}}"#));
    let seek = |fields: &str| of_group(&format!(r#""command":"seek",{fields}"#));
    for (fields, key, expected) in [
        (r#""to":" LATEST\n""#, "to", json!("latest")),
        (r#""to":"2026-12-29T04:00:00+01:00""#, "to", json!("2026-12-29T03:00:00Z")),
        (r#""to":1798513200000"#, "to", json!("2026-12-29T03:00:00Z")),
        (r#""to":"earliest","topic":" t ","partition":"3""#, "partition", json!(3)),
    ] {
        assert_eq!(seek(fields).unwrap()[0][key], expected, "{fields}");
    }
    let one = r#"{"topic":"t","partition":0,"offset":1}"#;
    for (fields, cause) in [
        (r#""ttl":"1m""#.to_owned(), "needs either"),
        (format!(r#""to":"latest","offsets":[{one}]"#), "needs either"),
        (format!(r#""offsets":[{one},{one}]"#), "t/0 is listed twice"),
        (r#""offsets":[]"#.into(), "the list is empty"),
        (r#""to":20261229"#.into(), "is before 1973"),
        (r#""to":"2026-12-29 03:00""#.into(), "a time with its offset"),
        (r#""to":"latest","topic":null"#.into(), "null"),
        (r#""to":"latest","topic":"t","partition":null"#.into(), "null"),
        (r#""to":"latest","partition":1"#.into(), "it needs a \"topic\""),
        (r#""to":"latest","service":"orders""#.into(), "takes no field \"service\""),
    ] {
        assert_rejected(seek(&fields), cause);
    }
    assert_rejected(of_group(r#""command":"skip","topic":"t","partition":0"#), "\"offset\"");
    assert_rejected(of_group(r#""command":"clear","service":"orders""#), "in place of");
    assert_rejected(of_group(r#""command":"pause","service":"orders""#), "takes no field");
}

#[test]
fn a_heartbeat_is_read_as_people_type_it() {
    for (fields, key, expected) in [
        (r#""status":"UP""#, "status", json!("up")),
        (r#""status":"OUT_OF_SERVICE""#, "status", json!("down")),
        (r#""status":null,"queues":null,"gauges":null,"extra":[1]"#, "status", json!("up")),
        (r#""heartbeat_interval_ms":"250""#, "heartbeatIntervalMs", json!(250)),
        (r#""gauges":{"a":"1.5","b":null,"c":"NaN","d":"-Infinity"}"#, "gauges", json!({"a": 1.5})),
        (
            r#""queues":[{"name":7,"busy_ms":250.5}]"#,
            "queues",
            json!([{"name":"7","busyMs":250.5}]),
        ),
    ] {
        assert_eq!(read_heartbeat(fields).unwrap()[key], expected, "{fields}");
    }
}

#[test]
fn an_error_names_its_field_or_its_limit() {
    assert_rejected(read::<Heartbeat>(r#"{"service":"s"}"#), "missing field `instance`");
    assert_rejected(
        read_heartbeat(r#""queues":[{"name":"a","backlog":"many"}]"#),
        "queues[0].backlog: \"many\"",
    );
    assert_rejected(read_heartbeat(r#""queues":[{"name":"a"},{"name":"a"}]"#), "listed twice");
    assert_rejected(read_heartbeat(r#""queues":[{"name":"a\u0000"}]"#), "control character");
    assert_rejected(read_heartbeat(r#""heartbeatIntervalMs":5"#), "100..=3600000");
    assert_rejected(
        read_heartbeat(&format!(r#""queues":[{{"name":"{}"}}]"#, "é".repeat(128))),
        "the limit is 255",
    );
    assert_rejected(
        read_heartbeat(&format!(r#""extra":"{}""#, "x".repeat(200_000))),
        "bytes in one event",
    );
    assert_rejected(
        split_record(format!("[{}1]", "1,".repeat(10_000)).as_bytes()),
        "events in one record",
    );
    assert_rejected(split_record(b"\xff"), "not UTF-8");
    assert_rejected(split_record(b" \r\n"), "empty");
    assert_rejected(split_record(b"[]"), "holds no event");
    assert_rejected(read::<Heartbeat>(r#"[["s","i"]]"#), "a JSON object");
}

#[test]
fn space_and_a_byte_order_mark_around_a_record_are_dropped() {
    let record = r#"{"command":"freeze"}"#;
    assert_eq!(read::<Override>(&format!("\u{feff} {record} \r")), read::<Override>(record));
    assert_eq!(parse_event(&format!("\n{record}")), Ok(Override::new(Command::Freeze)));
}

#[test]
fn each_line_of_a_pretty_printed_event_is_rejected_with_a_hint() {
    let event =
        json!({"service": "s", "instance": "i", "queues": [{"name": "a", "topics": ["t"]}]});
    let text = format!("{event:#}");
    text.lines().for_each(|line| assert_rejected(read::<Registration>(line), "as one line"));
    assert_eq!(read::<Registration>(&text).unwrap(), [event]);
}

#[test]
fn no_nesting_overflows_an_ordinary_stack() {
    let work = || {
        let deep = "[".repeat(60_000) + &"]".repeat(60_000);
        assert_rejected(read::<Override>(&deep), "a JSON object");
        assert_rejected(read::<Override>(&"[".repeat(1_000_000)), "not a whole JSON document");
        assert_rejected(read_heartbeat(&format!(r#""ready":{deep}"#)), "ready");
        assert_rejected(read_heartbeat(&format!(r#""queues":{deep}"#)), "queues");
        assert!(read_heartbeat(&format!(r#""extra":{deep}"#)).is_ok());
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap();
}

#[test]
fn an_excerpt_is_cut_between_characters() {
    // Weir quotes at most 4,096 bytes of a rejected record. `€` and `…` take three each.
    assert_eq!(Rejected::excerpt("€".repeat(2_000).as_bytes()), "€".repeat(1_364) + "…");
}

#[test]
fn kinds_sources_and_statuses_are_written_back_as_they_were_read() {
    fn round_trip<T: serde::Serialize + serde::de::DeserializeOwned>(text: &str) -> T {
        let value: T = serde_json::from_value(text.into()).unwrap();
        assert_eq!(serde_json::to_value(&value).unwrap(), text);
        value
    }
    assert_eq!(round_trip::<DecisionKind>("disable-rule"), DecisionKind::DisableRule);
    // Weir has no such words as `drain` and `flaky`, and must keep them all the same.
    assert_eq!(round_trip::<DecisionKind>("drain").as_str(), "drain");
    assert_eq!(round_trip::<HealthStatus>("expired"), HealthStatus::Expired);
    assert_eq!(round_trip::<HealthStatus>("flaky"), HealthStatus::Other("flaky".into()));
    assert_eq!(round_trip::<DecisionSource>("rule:a:b").rule().unwrap().as_str(), "a:b");
    for text in ["override", "autoscale", "default"] {
        assert!(!matches!(round_trip(text), DecisionSource::Other(_)), "{text}");
    }
    for text in ["schedule", "rule:", "rule: padded", ""] {
        assert_eq!(round_trip::<DecisionSource>(text), DecisionSource::Other(text.into()));
    }
}

#[test]
fn every_command_and_status_has_a_variant_in_the_published_enums() {
    for word in Command::WORDS {
        let kind = DecisionKind::from(*word);
        assert!(!matches!(kind, DecisionKind::Other(_)), "{word}");
        assert_eq!(kind.as_command().map(Command::as_str), Some(*word));
    }
    let statuses =
        [InstanceStatus::WORDS, ServiceStatus::WORDS, GroupStatus::WORDS, DependencyStatus::WORDS];
    for word in statuses.concat() {
        assert!(!matches!(HealthStatus::from(word), HealthStatus::Other(_)), "{word}");
    }
}
