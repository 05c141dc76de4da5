//! Tests that no damaged record makes a decoder panic, and that whatever it accepts can be written
//! again.

use std::collections::BTreeMap;
use std::fmt::Debug;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde::Serialize;
use serde_json::{Value, json};

use super::fixture::datum;
use super::samples;
use crate::codec::encoder::Encoder;
use crate::domain::machine::{decode, encode};
use crate::domain::tests::fixed;
use crate::events::*;
use weir_testkit::avro;

/// Returns valid events of each input, with as many fields as can be combined.
fn inputs() -> Vec<(&'static str, Value)> {
    let all = BTreeMap::from(samples::all());
    // The sample has a request, a record and a payload, but a valid letter has only one.
    let letter = |unwanted: [&str; 2]| {
        let mut letter = all["dead-letter"].clone();
        letter["request"]["bodyBase64"] = Value::Null;
        letter["imported"]["masked"] = json!([]);
        unwanted.into_iter().for_each(|field| letter[field] = Value::Null);
        ("dead-letter", letter)
    };
    let scale = json!({"command": "scale", "service": "orders", "queue": "new", "consumers": 2,
        "ttl": "90s", "reason": "deploy", "by": "kim", "id": "o"});
    let others = [
        letter(["record", "payload"]),
        letter(["request", "payload"]),
        letter(["request", "record"]),
        ("override", scale),
    ];
    let whole = ["registration", "heartbeat", "metric", "result", "alarm"];
    whole.into_iter().map(|name| (name, all[name].clone())).chain(others).collect()
}

/// Generates JSON values that a field may not expect, most of them edge cases.
fn odd_value() -> impl Strategy<Value = Value> {
    let known = json!([
        null, true, "TRUE", 0, -1, 0.5, 8.0, "8", 255, 65_536, 4_294_967_296_u64, i64::MIN, u64::MAX,
        1e300, "NaN", "-inf", "", " ", " a ", "\u{0}", "é".repeat(200), "up", "1h 30m", "11years",
        "2026-12-25T10:00:00Z", "AA==", "{}", "http://u:p@h/", [], [null], [[]], ["a", 1], {},
        {"a": null}, {"": {}}, {"name": "a"}, [{"name": "a"}, {"name": "a"}]
    ]);
    prop_oneof![
        4 => select(known.as_array().unwrap().clone()),
        1 => any::<i32>().prop_map(Value::from),
        1 => ".{0,12}".prop_map(Value::from),
    ]
}

/// Returns a JSON pointer to each value within `value`.
fn json_pointers(value: &Value) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), field)).collect(),
        Value::Array(items) => (0..).map(|index: u32| index.to_string()).zip(items).collect(),
        _ => Vec::new(),
    };
    let within = |(key, child): (String, &Value)| {
        json_pointers(child)
            .into_iter()
            .chain([String::new()])
            .map(move |rest| format!("/{key}{rest}"))
    };
    children.into_iter().flat_map(within).collect()
}

/// Each edit removes up to three bytes somewhere, and inserts others.
type Edits = Vec<(Index, usize, Vec<u8>)>;

fn edits() -> impl Strategy<Value = Edits> {
    let byte = prop_oneof![any::<u8>(), select(&b"\0\x01\x02\xff\"\\{}[],:-e9"[..])];
    prop::collection::vec((any::<Index>(), 0..4_usize, prop::collection::vec(byte, 0..4)), 1..4)
}

fn damage(mut bytes: Vec<u8>, edits: Edits) -> Vec<u8> {
    for (at, removed, added) in edits {
        let at = at.index(bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + removed), added);
    }
    bytes
}

/// Returns whether the event was accepted. If so, it must come back unchanged from its public JSON,
/// and from the encoding of Weir's internal topics.
fn survives<T: Input + Serialize + PartialEq + Debug>(text: &str) -> bool {
    let Ok(event) = parse_event::<T>(text) else { return false };
    assert_eq!(parse_event::<T>(&serde_json::to_string(&event).unwrap()).as_ref(), Ok(&event));
    assert_eq!(decode::<T>(&encode(&event)).unwrap(), event);
    true
}

/// Parses `text` as the kind of event called `name`, and returns whether it was accepted. It panics
/// if an accepted event changes when it is written and read again.
fn read(name: &str, text: &str) -> bool {
    match name {
        "registration" => survives::<Registration>(text),
        "heartbeat" => survives::<Heartbeat>(text),
        "override" => survives::<Override>(text),
        "dead-letter" => survives::<DeadLetter>(text),
        "result" => survives::<AttemptResult>(text),
        "alarm" => survives::<Alarm>(text),
        _ => Metric::parse(text).is_ok_and(|metric| {
            assert_eq!(Metric::parse(&serde_json::to_string(&metric).unwrap()).unwrap(), metric);
            metric.time(samples::AT).is_ok()
        }),
    }
}

#[test]
fn the_events_that_get_damaged_are_valid_to_begin_with() {
    inputs().iter().for_each(|(name, event)| assert!(read(name, &event.to_string()), "{name}"));
}

proptest! {
    #![proptest_config(fixed(1_000))]

    #[test]
    fn an_event_with_an_odd_field_is_refused_or_survives_being_written_again(
        (name, mut event) in select(inputs()), place: Index, odd in odd_value(),
    ) {
        let place = place.get(&json_pointers(&event)).clone();
        *event.pointer_mut(&place).unwrap() = odd;
        read(name, &event.to_string());
    }

    #[test]
    fn a_json_record_with_damaged_bytes_is_refused_or_survives_being_written_again(
        (name, event) in select(inputs()), is_list: bool, edits in edits(),
    ) {
        let record = if is_list { json!([event, event]) } else { event };
        let record = damage(record.to_string().into(), edits);
        for text in split_record(&record).unwrap_or_default() {
            read(name, text);
        }
    }
}

/// Returns the name, the schema and the Avro body, without its framing, of each of `inputs`.
fn avro_inputs() -> Vec<(&'static str, String, Vec<u8>)> {
    let encode = |(name, mut event): (_, Value)| {
        // In Avro, a letter's JSON payload is sent as a string.
        if let Some(payload) = event.get_mut("payload").filter(|payload| !payload.is_null()) {
            *payload = payload.to_string().into();
        }
        let schema = avro::schema(name);
        let record = Encoder::new(&schema).unwrap().encode(1, event.to_string().as_bytes());
        (name, schema, record.unwrap().split_off(5))
    };
    inputs().into_iter().map(encode).collect()
}

proptest! {
    #![proptest_config(fixed(200))]

    #[test]
    fn an_avro_record_with_damaged_bytes_is_refused_or_is_an_event_like_any_other(
        (name, schema, body) in select(avro_inputs()), edits in edits(),
    ) {
        let body = damage(body, edits);
        // A datum is an Avro body with its schema. `letter` and `json` convert it to JSON text.
        let datum = datum(&schema, &body);
        if let Ok(text) = if name == "dead-letter" { datum.letter() } else { datum.json() } {
            prop_assert!(serde_json::from_str::<Value>(&text)?.is_object());
            read(name, &text);
        }
        prop_assert!(datum.metric().is_err() || datum.json().is_ok());
    }

    #[test]
    fn a_metric_comes_back_from_avro_as_it_was(
        name in "[!-~ž€]{1,12}", id in prop::option::of("[!-~]{1,12}"),
        timestamp in prop::option::of(samples::AT..samples::AT * 2),
        duration in prop::option::of(0.0..limits::DURATION_MS),
        steps in prop::collection::btree_map("[a-z]{1,4}", 0.0..1e9, 0..4),
    ) {
        let steps = steps.into_iter().map(|(name, took)| (name.into(), took)).collect();
        let sent = Metric { id: id.map(Into::into), timestamp, duration, steps, ..Metric::new(name) };
        let (schema, json) = (avro::schema("metric"), serde_json::to_vec(&sent)?);
        let record = Encoder::new(&schema).unwrap().encode(1, &json).unwrap();
        let mut back = datum(&schema, &record[5..]).metric()?;
        back.steps.sort_by(|one, other| one.0.cmp(&other.0));
        prop_assert_eq!(back, sent);
    }
}
