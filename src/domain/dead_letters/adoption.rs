//! Turns a record from the dead-letter topic of another framework, such as Spring Kafka, into one
//! of Weir's dead letters. The letter holds the record as it was before it failed.

mod failure;

use self::failure::Failure;
use super::owners::Owners;
use crate::domain::connect::Sink;
use crate::domain::delivery::{Source, cut, digest};
use crate::events::{DeadLetter, Header, KafkaRecord, Millis};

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

/// Returns the topic, the position and the group in which a record of the dead-letter topic `topic`
/// has failed, as far as they are known.
pub fn failure_site(topic: &str, source: &Source, headers: &[Header]) -> KafkaRecord {
    Failure::new(headers, source.headers.as_ref()).site(topic, source.origin_topic.as_deref())
}

/// Builds the letter for a record of the dead-letter topic `topic`. It never fails: what a
/// malformed header would have said stays unknown.
pub fn adopt(
    topic: &str,
    source: &Source,
    owners: &Owners,
    source_record: SourceRecord,
) -> DeadLetter {
    let id = id(topic, &source_record).parse().expect("a legal topic and some numbers make a name");
    let SourceRecord { key, value, headers, .. } = source_record;
    let failure = Failure::new(&headers, source.headers.as_ref());
    let site = failure.site(topic, source.origin_topic.as_deref());
    let record = KafkaRecord { key: failure.key(key), value, ..site };
    // The letter of no known service is kept under the name of its group, or else of a topic.
    let service = source.service.as_ref().or_else(|| owners.find(&record)).cloned().or_else(|| {
        let names = [record.group.as_deref(), record.topic.as_deref(), Some(topic)];
        names.into_iter().flatten().find_map(|name| name.parse().ok())
    });
    let mut letter = DeadLetter::new(service.expect("a legal topic is a name"), id);
    (letter.target, letter.policy) = (source.target.clone(), source.policy.clone());
    (letter.exception, letter.error) = failure.cause();
    letter.record = Some(KafkaRecord { headers: failure.own_headers(), ..record });
    letter
}

/// Returns the group in which the records of a Kafka Connect connector fail. Connect's headers name
/// only the connector, whose group may have any name.
pub fn sink_site(sink: &Sink) -> KafkaRecord {
    KafkaRecord { group: sink.group.as_ref().map(ToString::to_string), ..KafkaRecord::default() }
}

/// Like [`adopt`], for a record that the connector `sink` has written. The connector's config
/// supplies what the record's headers and the source leave out.
pub fn adopt_from_sink(
    topic: &str,
    source: &Source,
    owners: &Owners,
    source_record: SourceRecord,
    sink: &Sink,
) -> DeadLetter {
    let site = sink_site(sink);
    let service = source.service.as_ref().or_else(|| owners.find(&site)).cloned();
    let only_topic = sink.topics.first().filter(|_| sink.topics.len() == 1);
    let source = Source {
        service: service.or_else(|| sink.name.parse().ok()),
        origin_topic: source.origin_topic.as_ref().or(only_topic).cloned(),
        ..source.clone()
    };
    let mut letter = adopt(topic, &source, owners, source_record);
    if let Some(record) = &mut letter.record {
        record.group = site.group;
    }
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

#[cfg(test)]
mod tests;
