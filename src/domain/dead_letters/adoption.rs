//! Turns a record from the dead-letter topic of Spring Kafka, Kafka Connect or Kafka Streams into
//! one of Weir's dead letters. The letter holds the record as it was before it failed.

use super::owners::Owners;
use crate::domain::delivery::{Source, cut, digest};
use crate::events::{DeadLetter, Header, KafkaRecord, Millis, check_topic, limits};

/// A record as it was read from a `[[dead_letters.source]]` topic.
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
struct Framework {
    /// The prefix of the headers that end in `topic`, `partition` and `offset`.
    origin: &'static str,
    /// The header that names the consumer group, and a prefix for its value.
    group: Option<(&'static str, &'static str)>,
    /// The headers with the exception's class, with the most specific first.
    exception: &'static [&'static str],
    /// The headers with the exception's message, with the most specific first.
    message: &'static [&'static str],
}

const SPRING_GROUP: Option<(&str, &str)> = Some(("kafka_dlt-original-consumer-group", ""));

const FRAMEWORKS: [Framework; 4] = [
    // Spring Kafka's DeadLetterPublishingRecoverer.
    Framework {
        origin: "kafka_dlt-original-",
        group: SPRING_GROUP,
        exception: &[
            "kafka_dlt-exception-cause-fqcn",
            "kafka_dlt-exception-fqcn",
            "kafka_dlt-key-exception-fqcn",
        ],
        message: &["kafka_dlt-exception-message", "kafka_dlt-key-exception-message"],
    },
    // Spring Kafka's @RetryableTopic.
    Framework {
        origin: "kafka_original-",
        group: SPRING_GROUP,
        exception: &[
            "kafka_exception-cause-fqcn",
            "kafka_exception-fqcn",
            "kafka_key-exception-fqcn",
        ],
        message: &["kafka_exception-message", "kafka_key-exception-message"],
    },
    Framework {
        origin: "__connect.errors.",
        group: Some(("__connect.errors.connector.name", "connect-")),
        exception: &["__connect.errors.exception.class.name"],
        message: &["__connect.errors.exception.message"],
    },
    Framework {
        origin: "__streams.errors.",
        group: None,
        exception: &["__streams.errors.exception"],
        message: &["__streams.errors.message"],
    },
];

/// The prefixes of all headers that the frameworks add. These headers are removed, because they
/// would grow with each replay, and Spring would conclude that the record has used up its attempts.
const FRAMEWORK_HEADERS: [&str; 10] = [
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

/// Returns the topic, the position and the group in which a record of the dead-letter topic `topic`
/// has failed, as far as they are known.
pub fn failure_site(topic: &str, source: &Source, headers: &[Header]) -> KafkaRecord {
    let mut record = KafkaRecord::default();
    if let Some(framework) = Framework::last_to_write(headers) {
        framework.locate(headers, topic, &mut record);
    }
    record.topic = record.topic.or_else(|| source.origin_topic.clone());
    record
}

/// Builds the letter for a record of the dead-letter topic `topic`. It never fails, because a
/// malformed header counts as absent.
pub fn adopt(
    topic: &str,
    source: &Source,
    owners: &Owners,
    source_record: SourceRecord,
) -> DeadLetter {
    let id = id(topic, &source_record).parse().expect("a legal topic and some numbers make a name");
    let SourceRecord { key, value, mut headers, .. } = source_record;
    let record = KafkaRecord { key, value, ..failure_site(topic, source, &headers) };
    // The letter of no known service is kept under the name of its group, or else of a topic.
    let service = source.service.as_ref().or_else(|| owners.find(&record)).cloned().or_else(|| {
        let names = [record.group.as_deref(), record.topic.as_deref(), Some(topic)];
        names.into_iter().flatten().find_map(|name| name.parse().ok())
    });
    let mut letter = DeadLetter::new(service.expect("a legal topic is a name"), id);
    (letter.target, letter.policy) = (source.target.clone(), source.policy.clone());
    if let Some(framework) = Framework::last_to_write(&headers) {
        letter.exception = first_text(&headers, framework.exception).map(cut_to_limit);
        letter.error = first_text(&headers, framework.message)
            .map(|text| cut_to_limit(without_spring_wrapper(&text)));
    }
    headers.retain(|header| !FRAMEWORK_HEADERS.iter().any(|start| header.key.starts_with(start)));
    letter.record = Some(KafkaRecord { headers, ..record });
    letter
}

/// Returns the letter's id. It includes a digest, because a recreated topic reuses its offsets.
fn id(topic: &str, source_record: &SourceRecord) -> String {
    let SourceRecord { partition, offset, timestamp, key, value, headers } = source_record;
    let time = timestamp.unwrap_or(-1).to_be_bytes();
    let mut parts = vec![topic.as_bytes(), &time];
    parts.extend(headers.iter().map(|header| header.key.as_bytes()));
    let values = [key, value].into_iter().chain(headers.iter().map(|header| &header.value));
    parts.extend(values.map(|bytes| bytes.as_deref().unwrap_or_default()));
    // The topic is cut so that the id stays within the length limit of a name.
    format!("{}-{partition}-{offset}-{:08x}", cut(topic, 200), digest(&parts)[0] >> 32)
}

impl Framework {
    /// Returns the framework that added its headers last. A record may also carry headers from an
    /// earlier failure elsewhere.
    fn last_to_write(headers: &[Header]) -> Option<&'static Self> {
        let last = |framework: &Self| {
            let topic = format!("{}topic", framework.origin);
            (
                headers.iter().rposition(|header| header.key == topic),
                headers.iter().rposition(|header| framework.exception.contains(&&*header.key)),
            )
        };
        FRAMEWORKS
            .iter()
            .max_by_key(|framework| last(framework))
            .filter(|it| last(it) != (None, None))
    }

    /// Sets the position and the group in which the record last failed. A failure on the source
    /// topic itself is skipped, because a replay would then only write to the source again.
    fn locate(&self, headers: &[Header], source: &str, record: &mut KafkaRecord) {
        let origin = |part| latest_first(headers, format!("{}{part}", self.origin));
        // `hop` counts back through the record's failures, of which 0 is the latest.
        let hop = origin("topic").take_while(|topic| *topic == source.as_bytes()).count();
        record.topic = origin("topic").nth(hop).and_then(text).filter(|it| check_topic(it).is_ok());
        if record.topic.is_some() {
            let partition = origin("partition").nth(hop).and_then(number);
            record.partition = partition.and_then(|number| number.try_into().ok());
            record.offset = origin("offset").nth(hop).and_then(number);
        }
        record.group = self.group.and_then(|(header, start)| {
            let name = latest_first(headers, header).nth(hop).and_then(text)?;
            Some(cut_to_limit(format!("{start}{name}")))
        });
    }
}

/// Returns the values of a header, from the last to the first. A null value counts as empty.
fn latest_first(headers: &[Header], name: impl AsRef<str>) -> impl Iterator<Item = &[u8]> {
    let named = headers.iter().rev().filter(move |header| header.key == name.as_ref());
    named.map(|header| header.value.as_deref().unwrap_or_default())
}

/// Returns the latest value of the first header in `names` whose latest value is not blank.
fn first_text(headers: &[Header], names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| text(latest_first(headers, name).next()?))
}

fn text(bytes: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

fn cut_to_limit(text: impl AsRef<str>) -> String {
    cut(text.as_ref(), limits::TEXT_BYTES).to_owned()
}

/// Reads a number that is big-endian, as Spring writes it, or decimal text. The two cannot be
/// confused, because no real partition or offset is so large that its first byte is printable.
fn number(bytes: &[u8]) -> Option<i64> {
    match (bytes.len(), bytes.first()) {
        (4 | 8, Some(..b' ')) => Some(bytes.iter().fold(0, |sum, b| sum << 8 | i64::from(*b))),
        _ => text(bytes)?.parse().ok().filter(|number| *number >= 0),
    }
}

/// Removes the message of Spring's wrapper exception, which may be a whole method signature, from
/// the front of the cause's message.
fn without_spring_wrapper(message: &str) -> &str {
    let parts = message.split_once("; ");
    let is_wrapper = |own: &str| own == "Listener failed" || own.starts_with("Listener method '");
    parts.filter(|(own, _)| is_wrapper(own)).map_or(message, |(_, cause)| cause)
}

#[cfg(test)]
mod tests;
