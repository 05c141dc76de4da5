//! The record that a handler gets.

use std::fmt;

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::events::{Header, KafkaRecord, Millis};
use crate::kafka::raw_header;

/// One Kafka record, borrowed from the fetch or the dead letter that brought it.
pub struct Record<'a>(pub(super) RecordData<'a>);

#[derive(Clone, Copy)]
pub(super) enum RecordData<'a> {
    Fetched(&'a BorrowedMessage<'a>),
    /// The copy in a `PendingRecord` or a dead letter, and its timestamp. A dead letter has none.
    Copied(&'a KafkaRecord, Option<Millis>),
}

impl Record<'_> {
    /// Returns the topic.
    pub fn topic(&self) -> &str {
        match self.0 {
            RecordData::Fetched(message) => message.topic(),
            RecordData::Copied(copy, _) => copy.topic.as_deref().unwrap_or_default(),
        }
    }

    /// Returns the partition, or -1 for a dead letter that names none.
    pub fn partition(&self) -> i32 {
        match self.0 {
            RecordData::Fetched(message) => message.partition(),
            RecordData::Copied(copy, _) => copy.partition.unwrap_or(-1),
        }
    }

    /// Returns the offset, or -1 for a dead letter that names none.
    pub fn offset(&self) -> i64 {
        match self.0 {
            RecordData::Fetched(message) => message.offset(),
            RecordData::Copied(copy, _) => copy.offset.unwrap_or(-1),
        }
    }

    /// Returns the key, if the record has one.
    pub fn key(&self) -> Option<&[u8]> {
        match self.0 {
            RecordData::Fetched(message) => message.key(),
            RecordData::Copied(copy, _) => copy.key.as_deref(),
        }
    }

    /// Returns the value. A tombstone has none.
    pub fn value(&self) -> Option<&[u8]> {
        match self.0 {
            RecordData::Fetched(message) => message.payload(),
            RecordData::Copied(copy, _) => copy.value.as_deref(),
        }
    }

    /// Returns the record's timestamp in epoch milliseconds. A dead letter has none.
    pub fn timestamp(&self) -> Option<Millis> {
        match self.0 {
            RecordData::Fetched(message) => message.timestamp().to_millis(),
            RecordData::Copied(_, timestamp) => timestamp,
        }
    }

    /// Returns the headers in their order. A name may repeat, and a value may be null. A name that
    /// is not UTF-8 is replaced by U+FFFD.
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        (0..).map_while(move |index| match self.0 {
            RecordData::Fetched(message) => raw_header(message, index)
                .map(|(name, value)| (str::from_utf8(name).unwrap_or("\u{fffd}"), value)),
            RecordData::Copied(copy, _) => {
                copy.headers.get(index).map(|header| (&*header.key, header.value.as_deref()))
            }
        })
    }

    pub(super) fn copy(&self) -> KafkaRecord {
        let header = |(key, value): (&str, Option<&[u8]>)| Header {
            key: key.into(),
            value: value.map(Vec::from),
        };
        KafkaRecord {
            topic: Some(self.topic().into()),
            partition: Some(self.partition()),
            offset: Some(self.offset()),
            group: None,
            key: self.key().map(Vec::from),
            value: self.value().map(Vec::from),
            headers: self.headers().map(header).collect(),
        }
    }
}

impl<'a> From<&'a KafkaRecord> for Record<'a> {
    /// Borrows a record that has no timestamp, as a dead letter or a test of a handler has it.
    fn from(record: &'a KafkaRecord) -> Self {
        Self(RecordData::Copied(record, None))
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]@{}", self.topic(), self.partition(), self.offset())
    }
}
