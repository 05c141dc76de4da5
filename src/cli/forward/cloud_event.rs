//! Turns all of a record but its value into the HTTP headers of a CloudEvent in binary mode.
//!
//! Whoever writes to the topic chooses the record's key and headers. So every value is
//! percent-encoded, and a header that is no CloudEvents attribute gets a prefix, with which it can
//! never be taken for one such as `Authorization` or `Transfer-Encoding`.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde::de::IgnoredAny;

use crate::client::Record;
use crate::events::fnv1a;

/// The ASCII characters that the HTTP binding of CloudEvents escapes. All other bytes are escaped.
const ESCAPED_IN_VALUES: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// The headers of W3C Trace Context keep their names and values, so that a trace continues.
const TRACING: [&str; 3] = ["traceparent", "tracestate", "baggage"];
/// The attributes that every CloudEvent has.
const REQUIRED: [&str; 4] = ["ce-specversion", "ce-id", "ce-source", "ce-type"];

const ID: HeaderName = HeaderName::from_static("ce-id");
const SOURCE: HeaderName = HeaderName::from_static("ce-source");
const SPEC_VERSION: HeaderName = HeaderName::from_static("ce-specversion");
const TYPE: HeaderName = HeaderName::from_static("ce-type");
const TIME: HeaderName = HeaderName::from_static("ce-time");
const PARTITION_KEY: HeaderName = HeaderName::from_static("ce-partitionkey");
const TOPIC: HeaderName = HeaderName::from_static("ce-kafkatopic");
const PARTITION: HeaderName = HeaderName::from_static("ce-kafkapartition");
const OFFSET: HeaderName = HeaderName::from_static("ce-kafkaoffset");
const TOMBSTONE: HeaderName = HeaderName::from_static("ce-kafkatombstone");
const OMITTED: HeaderName = HeaderName::from_static("ce-kafkaomitted");
const KEY: HeaderName = HeaderName::from_static("kafka-key");

/// The most headers of a record that are sent. A `HeaderMap` has a limit, and panics beyond it.
const MAX_RECORD_HEADERS: usize = 1_000;
/// Common servers take 8 KB in 100 headers. These leave room for the user's and the connection's.
const SAFE_BYTES: usize = 6_000;
const SAFE_COUNT: usize = 80;

/// Returns the headers of the call for a record. `content_type` is for a record that names none.
pub fn headers(record: &Record<'_>, content_type: Option<&HeaderValue>) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(20);
    let mut omitted = 0_usize;
    for (index, (name, value)) in record.headers().enumerate() {
        let is_added = index < MAX_RECORD_HEADERS
            && add_record_header(&mut headers, name, value.unwrap_or_default()).is_some();
        omitted += usize::from(!is_added);
    }
    if omitted > 0 {
        headers.insert(OMITTED, omitted.into());
    }
    let body = record.value().unwrap_or_default();
    let content_type = headers
        .entry(CONTENT_TYPE)
        .or_insert_with(|| content_type.cloned().unwrap_or_else(|| guess_content_type(body)));
    // In structured mode the body has the event's attributes.
    if strip_prefix(content_type.to_str().unwrap_or_default(), "application/cloudevents").is_none()
    {
        add_missing_attributes(&mut headers, record);
    }
    headers.insert(TOPIC, encode(record.topic()));
    headers.insert(PARTITION, record.partition().into());
    headers.insert(OFFSET, record.offset().into());
    if let Some(key) = record.key() {
        headers.insert(KEY, encode(key));
    }
    if record.value().is_none() {
        headers.insert(TOMBSTONE, HeaderValue::from_static("true"));
    }
    // Some servers refuse a POST without a length, and the client gives none for an empty body.
    if body.is_empty() {
        headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
    }
    headers
}

/// Adds one of the record's own headers, or returns `None` if its name is too long for HTTP.
fn add_record_header(headers: &mut HeaderMap, name: &str, value: &[u8]) -> Option<()> {
    let is = |known: &&str| name.eq_ignore_ascii_case(known);
    let text = str::from_utf8(value).ok().map(str::trim).filter(|text| !text.is_empty());
    let printable = text.filter(|text| text.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
    if ["content-type", "contentType", "ce_datacontenttype", "ce-datacontenttype"].iter().any(is) {
        if let Some(text) = printable {
            // Spring writes the type as a JSON string.
            let unquoted = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
            headers.insert(CONTENT_TYPE, unquoted.unwrap_or(text).parse().ok()?);
            return Some(());
        }
    } else if let Some((name, text)) = TRACING.into_iter().find(is).zip(printable) {
        headers.insert(name, text.parse().ok()?);
        return Some(());
    } else if let Some(attribute) = attribute(name).filter(|_| text.is_some()) {
        headers.insert(HeaderName::try_from(format!("ce-{attribute}")).ok()?, encode(value));
        return Some(());
    }
    let name = format!("kafka-header-{}", percent_encode(name.as_bytes(), ESCAPED_IN_NAMES));
    headers.append(HeaderName::try_from(name).ok()?, encode(value));
    Some(())
}

/// Returns the CloudEvents attribute that a Kafka header holds. Those that start with `kafka` are
/// left to `weir forward`, so that no record can lie about its place.
fn attribute(header: &str) -> Option<&str> {
    let name = strip_prefix(header, "ce_").or_else(|| strip_prefix(header, "ce-"))?;
    let is_legal = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    (is_legal && strip_prefix(name, "kafka").is_none()).then_some(name)
}

fn add_missing_attributes(headers: &mut HeaderMap, record: &Record<'_>) {
    let is_cloud_event = headers.contains_key(SPEC_VERSION);
    headers.entry(SPEC_VERSION).or_insert(HeaderValue::from_static("1.0"));
    headers.entry(ID).or_insert_with(|| encode(id(record)));
    headers.entry(SOURCE).or_insert_with(|| encode(format!("/topics/{}", record.topic())));
    headers.entry(TYPE).or_insert_with(|| encode(record.topic()));
    let time = record.timestamp().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    if let Some(time) = time.filter(|_| !is_cloud_event) {
        headers.entry(TIME).or_insert_with(|| encode(time.to_string()));
    }
    // An attribute is text, and a receiver may refuse an event with any other bytes in one.
    if let Some(key) = record.key().filter(|key| !key.is_empty() && str::from_utf8(key).is_ok()) {
        headers.entry(PARTITION_KEY).or_insert_with(|| encode(key));
    }
}

/// Returns an id that is the same in every repeat and replay. The digest tells apart two records at
/// one offset of a topic that was recreated, and a dead letter from an operator's edit of it.
fn id(record: &Record<'_>) -> String {
    let digest = fnv1a([record.key(), record.value()].into_iter().flatten().flatten());
    format!("{}-{}-{}-{digest:08x}", record.topic(), record.partition(), record.offset())
}

/// Web frameworks parse a body as JSON only if its type says so.
fn guess_content_type(body: &[u8]) -> HeaderValue {
    let is_json = matches!(body.trim_ascii_start().first(), Some(b'{' | b'['))
        && str::from_utf8(body).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    HeaderValue::from_static(if is_json { "application/json" } else { "application/octet-stream" })
}

/// Returns the headers without the largest ones, so that any common server takes them, or `None` if
/// they are that small already. `ce-kafkaomitted` counts those that are left out.
pub fn trim(headers: &HeaderMap) -> Option<HeaderMap> {
    let size = |name: &HeaderName, value: &HeaderValue| name.as_str().len() + value.len() + 4;
    let is_essential = |name: &HeaderName| {
        let name = name.as_str();
        REQUIRED.contains(&name) || name.starts_with("ce-kafka") || name.starts_with("content-")
    };
    let mut all: Vec<_> = headers.iter().collect();
    // The values of one name stay together and in their order.
    all.sort_by_cached_key(|&(name, _)| {
        let bytes: usize = headers.get_all(name).iter().map(|value| size(name, value)).sum();
        (!is_essential(name), bytes)
    });
    let (mut kept, mut bytes) = (HeaderMap::new(), 0);
    for (name, value) in all {
        if bytes + size(name, value) <= SAFE_BYTES && kept.len() < SAFE_COUNT {
            bytes += size(name, value);
            kept.append(name, value.clone());
        }
    }
    let earlier = headers.get(OMITTED).and_then(|count| count.to_str().ok()?.parse().ok());
    let omitted = headers.len() - kept.len();
    kept.insert(OMITTED, (omitted + earlier.unwrap_or(0_usize)).into());
    (omitted > 0).then_some(kept)
}

fn encode(bytes: impl AsRef<[u8]>) -> HeaderValue {
    let text = Cow::from(percent_encode(bytes.as_ref(), ESCAPED_IN_VALUES));
    HeaderValue::from_str(&text).expect("percent-encoding leaves only visible ASCII")
}

/// Removes a prefix in any case.
fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::events::{Header, KafkaRecord};

    fn record(key: &[u8], value: &[u8], headers: &[(&str, &[u8])]) -> KafkaRecord {
        let header =
            |&(key, value): &(&str, &[u8])| Header { key: key.into(), value: Some(value.into()) };
        KafkaRecord {
            topic: Some("orders".into()),
            partition: Some(2),
            offset: Some(7),
            group: None,
            key: Some(key.into()),
            value: Some(value.into()),
            headers: headers.iter().map(header).collect(),
        }
    }

    fn headers_of(record: &KafkaRecord) -> HeaderMap {
        headers(&record.into(), None)
    }

    #[track_caller]
    fn assert_has(headers: &HeaderMap, expected: &[(&str, &str)]) {
        for (name, value) in expected {
            let values = headers.get_all(*name).iter().map(|value| value.to_str().unwrap());
            assert_eq!(values.collect::<Vec<_>>().join("|"), *value, "{name} in {headers:?}");
        }
    }

    #[test]
    fn a_plain_record_becomes_an_event_whose_id_follows_its_place_and_content() {
        let plain = record("Euro € \"1%\"".as_bytes(), b" {}", &[("h", b"1"), ("H", b"2")]);
        let headers = headers_of(&plain);
        assert_has(
            &headers,
            &[
                ("ce-specversion", "1.0"),
                ("ce-source", "/topics/orders"),
                ("ce-type", "orders"),
                ("ce-partitionkey", "Euro%20%E2%82%AC%20%221%25%22"),
                ("ce-kafkatopic", "orders"),
                ("ce-kafkapartition", "2"),
                ("ce-kafkaoffset", "7"),
                ("ce-kafkatombstone", ""),
                ("kafka-header-h", "1|2"),
                ("content-type", "application/json"),
            ],
        );
        assert!(headers[ID].as_bytes().starts_with(b"orders-2-7-"));
        assert_ne!(headers[ID], headers_of(&KafkaRecord { value: None, ..plain })[ID]);
        assert_eq!(trim(&headers), None);
    }

    #[test]
    fn a_tombstone_differs_from_an_empty_value_and_a_binary_key_is_no_attribute() {
        let empty = record(b"\xff\0", b"", &[]);
        let expected =
            [("kafka-key", "%FF%00"), ("ce-partitionkey", ""), ("ce-kafkatombstone", "")];
        assert_has(&headers_of(&empty), &expected);
        let tombstone = headers_of(&KafkaRecord { value: None, ..empty });
        assert_has(&tombstone, &[("ce-kafkatombstone", "true"), ("content-length", "0")]);
    }

    #[test]
    fn a_cloud_event_keeps_its_attributes_in_binary_and_in_structured_mode() {
        let binary = record(
            b"k",
            b"{}",
            &[
                ("ce_specversion", b"1.0"),
                ("ce_id", b"a b"),
                ("CE_Type", b"com.shop.order"),
                ("ce-source", b"/shop"),
                ("ce_partitionkey", b"own"),
                ("ce_kafkaoffset", b"0"),
                ("content-type", b"text/plain; charset=\"utf-8\""),
                ("baggage", b"a=b%20c"),
            ],
        );
        assert_has(
            &headers_of(&binary),
            &[
                ("ce-id", "a%20b"),
                ("ce-type", "com.shop.order"),
                ("ce-source", "/shop"),
                ("ce-partitionkey", "own"),
                ("kafka-key", "k"),
                ("ce-kafkaoffset", "7"),
                ("content-type", "text/plain; charset=\"utf-8\""),
                ("baggage", "a=b%20c"),
            ],
        );
        let structured = record(b"k", b"{}", &[("Content-Type", b"Application/CloudEvents+json")]);
        assert_has(&headers_of(&structured), &[("ce-id", ""), ("ce-kafkaoffset", "7")]);
    }

    #[test]
    fn the_content_type_is_the_records_then_the_users_then_a_guess() {
        let users = HeaderValue::from_static("application/avro");
        let spring = record(b"", b"{}", &[("contentType", b"\"text/csv\"")]);
        assert_eq!(headers(&(&spring).into(), Some(&users))[CONTENT_TYPE], "text/csv");
        assert_eq!(headers(&(&record(b"", b"{}", &[])).into(), Some(&users))[CONTENT_TYPE], users);
        for value in [&b"{"[..], b"12", b"[\"\xff\"]"] {
            assert_eq!(guess_content_type(value), "application/octet-stream");
        }
    }

    #[test]
    fn a_records_headers_cannot_steer_the_request() {
        let hostile = record(
            b"k\r\nHost: x",
            b"v",
            &[
                ("Transfer-Encoding", b"chunked"),
                ("Authorization", b"Bearer x"),
                ("a\r\nb: \u{e9}", b"c\r\n\r\nGET /"),
                ("content-type", b"a\r\nb"),
                ("traceparent", b"\0"),
                ("ce_id", b"\xff"),
            ],
        );
        assert_has(
            &headers_of(&hostile),
            &[
                ("transfer-encoding", ""),
                ("authorization", ""),
                ("traceparent", ""),
                ("kafka-key", "k%0D%0AHost:%20x"),
                ("kafka-header-transfer-encoding", "chunked"),
                ("kafka-header-a%0d%0ab%3a%20%c3%a9", "c%0D%0A%0D%0AGET%20/"),
                ("kafka-header-ce_id", "%FF"),
                ("content-type", "application/octet-stream"),
            ],
        );
    }

    #[test]
    fn trimming_keeps_the_event_and_counts_all_that_is_left_out() {
        let (long_name, trace) = ("n".repeat(70_000), vec![b'x'; 9_000]);
        let mut many: Vec<(&str, &[u8])> =
            vec![(&long_name[..], &b""[..]), ("trace", &trace[..]), ("a", &b"1"[..])];
        many.resize(MAX_RECORD_HEADERS + 1, ("b", b""));
        let whole = headers_of(&record(b"k", b"v", &many));
        assert_has(&whole, &[("ce-kafkaomitted", "2")]);
        let fewer = trim(&whole).unwrap();
        let omitted = (whole.len() - SAFE_COUNT + 2).to_string();
        let expected =
            [("ce-kafkaomitted", &*omitted), ("kafka-header-a", "1"), ("kafka-key", "k")];
        assert_has(&fewer, &expected);
        assert!(fewer.contains_key(ID) && !fewer.contains_key("kafka-header-trace"));
    }

    proptest! {
        #[test]
        fn any_key_and_header_can_be_decoded_again(name in "x.*", bytes: Vec<u8>) {
            let headers = headers_of(&record(&bytes, b"v", &[(&name, &bytes)]));
            let own = headers.iter().find(|(name, _)| name.as_str().starts_with("kafka-header-"));
            for value in [own.unwrap().1, &headers[KEY]] {
                let decoded: Vec<u8> = percent_encoding::percent_decode(value.as_bytes()).collect();
                prop_assert_eq!(&decoded, &bytes);
            }
        }
    }
}
