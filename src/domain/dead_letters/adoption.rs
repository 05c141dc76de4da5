//! From a record on somebody else's dead-letter topic to a letter that holds the record as it was
//! before it failed.

use crate::domain::delivery::{Source, cut, digest};
use crate::events::{DeadLetter, Header, KafkaRecord, Millis, check_topic, limits};

/// A record as it lies on a source.
#[derive(Clone, Debug, Default)]
pub struct SourceRecord {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<Millis>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<Header>,
}

/// The headers in which one framework describes a failure.
struct Family {
    /// Followed by `topic`, `partition` or `offset`.
    origin: &'static str,
    /// A header, and what goes before its value to make the consumer group's name.
    group: Option<(&'static str, &'static str)>,
    /// Here and below, the most telling comes first.
    exception: &'static [&'static str],
    message: &'static [&'static str],
}

const SPRING_GROUP: Option<(&str, &str)> = Some(("kafka_dlt-original-consumer-group", ""));

const FAMILIES: [Family; 4] = [
    // Spring Kafka's DeadLetterPublishingRecoverer.
    Family {
        origin: "kafka_dlt-original-",
        group: SPRING_GROUP,
        exception: &[
            "kafka_dlt-exception-cause-fqcn",
            "kafka_dlt-exception-fqcn",
            "kafka_dlt-key-exception-fqcn",
        ],
        message: &["kafka_dlt-exception-message", "kafka_dlt-key-exception-message"],
    },
    // Its @RetryableTopic.
    Family {
        origin: "kafka_original-",
        group: SPRING_GROUP,
        exception: &[
            "kafka_exception-cause-fqcn",
            "kafka_exception-fqcn",
            "kafka_key-exception-fqcn",
        ],
        message: &["kafka_exception-message", "kafka_key-exception-message"],
    },
    Family {
        origin: "__connect.errors.",
        group: Some(("__connect.errors.connector.name", "connect-")),
        exception: &["__connect.errors.exception.class.name"],
        message: &["__connect.errors.exception.message"],
    },
    Family {
        origin: "__streams.errors.",
        group: None,
        exception: &["__streams.errors.exception"],
        message: &["__streams.errors.message"],
    },
];

/// How the names of all headers start that the frameworks add to a record. Left on, they would grow
/// with each pass, and Spring would take a replayed record for one that has used up its attempts.
const ADDED: [&str; 10] = [
    "kafka_dlt-",
    "kafka_original-",
    "kafka_exception-",
    "kafka_key-exception-",
    "kafka_deliveryAttempt",
    "kafka_listenerInfo",
    "retry_topic-",
    "springDeserializerException",
    "__connect.errors.",
    "__streams.errors.",
];

/// Every record makes a valid letter: a header that makes no sense counts as absent.
pub fn adopt(source: &Source, foreign: SourceRecord) -> DeadLetter {
    let id = id(source, &foreign).parse().expect("a legal topic and some numbers make a name");
    let mut letter = DeadLetter::new(source.service.clone(), id);
    (letter.target, letter.policy) = (source.target.clone(), source.policy.clone());
    let SourceRecord { key, value, mut headers, .. } = foreign;
    let mut record = KafkaRecord { key, value, ..KafkaRecord::default() };
    if let Some(family) = Family::last_to_write(&headers) {
        family.locate(&headers, source, &mut record);
        letter.exception = first_text(&headers, family.exception).map(bounded);
        letter.error = first_text(&headers, family.message).map(|text| bounded(unwrapped(&text)));
    }
    record.topic = record.topic.or_else(|| source.origin_topic.clone());
    headers.retain(|header| !ADDED.iter().any(|start| header.key.starts_with(start)));
    letter.record = Some(KafkaRecord { headers, ..record });
    letter
}

/// The place alone would not do: a topic that is made anew gives out the same offsets again.
fn id(source: &Source, foreign: &SourceRecord) -> String {
    let SourceRecord { partition, offset, timestamp, key, value, headers } = foreign;
    let time = timestamp.unwrap_or(-1).to_be_bytes();
    let mut parts = vec![source.topic.as_bytes(), &time];
    parts.extend(headers.iter().map(|header| header.key.as_bytes()));
    let values = [key, value].into_iter().chain(headers.iter().map(|header| &header.value));
    parts.extend(values.map(|bytes| bytes.as_deref().unwrap_or_default()));
    format!("{}-{partition}-{offset}-{:08x}", cut(&source.topic, 200), digest(&parts)[0] >> 32)
}

impl Family {
    /// Headers are appended, and a record may bring some from an earlier failure elsewhere.
    fn last_to_write(headers: &[Header]) -> Option<&'static Self> {
        let last = |family: &Self| {
            let topic = format!("{}topic", family.origin);
            (
                headers.iter().rposition(|header| header.key == topic),
                headers.iter().rposition(|header| family.exception.contains(&&*header.key)),
            )
        };
        FAMILIES.iter().max_by_key(|family| last(family)).filter(|it| last(it) != (None, None))
    }

    /// Where the record last failed. A failure of the source's own reader does not count, since a
    /// replay would then only feed the source.
    fn locate(&self, headers: &[Header], source: &Source, record: &mut KafkaRecord) {
        let origin = |part| latest_first(headers, format!("{}{part}", self.origin));
        let hop = origin("topic").take_while(|topic| *topic == source.topic.as_bytes()).count();
        record.topic = origin("topic").nth(hop).and_then(text).filter(|it| check_topic(it).is_ok());
        if record.topic.is_some() {
            let partition = origin("partition").nth(hop).and_then(number);
            record.partition = partition.and_then(|number| number.try_into().ok());
            record.offset = origin("offset").nth(hop).and_then(number);
        }
        record.group = self.group.and_then(|(header, start)| {
            let name = latest_first(headers, header).nth(hop).and_then(text)?;
            Some(bounded(format!("{start}{name}")))
        });
    }
}

/// The values of a header. Null is empty.
fn latest_first(headers: &[Header], name: impl AsRef<str>) -> impl Iterator<Item = &[u8]> {
    let named = headers.iter().rev().filter(move |header| header.key == name.as_ref());
    named.map(|header| header.value.as_deref().unwrap_or_default())
}

fn first_text(headers: &[Header], names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| text(latest_first(headers, name).next()?))
}

fn text(bytes: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

fn bounded(text: impl AsRef<str>) -> String {
    cut(text.as_ref(), limits::TEXT_BYTES).to_owned()
}

/// Spring writes big-endian and the others decimal text. No real partition or offset is so large
/// that its first byte could be printed.
fn number(bytes: &[u8]) -> Option<i64> {
    match (bytes.len(), bytes.first()) {
        (4 | 8, Some(..b' ')) => Some(bytes.iter().fold(0, |sum, b| sum << 8 | i64::from(*b))),
        _ => text(bytes)?.parse().ok().filter(|number| *number >= 0),
    }
}

/// Spring puts the message of its own wrapper, which may be a whole method signature, before the cause's.
fn unwrapped(message: &str) -> &str {
    let parts = message.split_once("; ");
    let is_wrapper = |own: &str| own == "Listener failed" || own.starts_with("Listener method '");
    parts.filter(|(own, _)| is_wrapper(own)).map_or(message, |(_, cause)| cause)
}

#[cfg(test)]
mod tests;
