//! The record that a handler gets.

use std::fmt;

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::events::{Header, KafkaRecord, Millis};
use crate::kafka::raw_header;

/// One Kafka record, borrowed from the fetch or the dead letter that brought it.
pub struct Record<'a>(pub(super) Source<'a>);

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Fetched(&'a BorrowedMessage<'a>),
    /// With its timestamp, which a letter does not keep.
    Copied(&'a KafkaRecord, Option<Millis>),
}

impl Record<'_> {
    /// The topic.
    pub fn topic(&self) -> &str {
        match self.0 {
            Source::Fetched(message) => message.topic(),
            Source::Copied(copy, _) => copy.topic.as_deref().unwrap_or_default(),
        }
    }

    /// The partition; -1 in a letter that does not say.
    pub fn partition(&self) -> i32 {
        match self.0 {
            Source::Fetched(message) => message.partition(),
            Source::Copied(copy, _) => copy.partition.unwrap_or(-1),
        }
    }

    /// The offset; -1 in a letter that does not say.
    pub fn offset(&self) -> i64 {
        match self.0 {
            Source::Fetched(message) => message.offset(),
            Source::Copied(copy, _) => copy.offset.unwrap_or(-1),
        }
    }

    /// The key, if it has one.
    pub fn key(&self) -> Option<&[u8]> {
        match self.0 {
            Source::Fetched(message) => message.key(),
            Source::Copied(copy, _) => copy.key.as_deref(),
        }
    }

    /// The value; a tombstone has none.
    pub fn value(&self) -> Option<&[u8]> {
        match self.0 {
            Source::Fetched(message) => message.payload(),
            Source::Copied(copy, _) => copy.value.as_deref(),
        }
    }

    /// When it was created or appended, in epoch milliseconds. A dead letter has none.
    pub fn timestamp(&self) -> Option<Millis> {
        match self.0 {
            Source::Fetched(message) => message.timestamp().to_millis(),
            Source::Copied(_, timestamp) => timestamp,
        }
    }

    /// The headers in their order. A name may repeat, and a value may be null. A name that is not
    /// UTF-8 is given as U+FFFD.
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        (0..).map_while(move |index| match self.0 {
            Source::Fetched(message) => raw_header(message, index)
                .map(|(name, value)| (str::from_utf8(name).unwrap_or("\u{fffd}"), value)),
            Source::Copied(copy, _) => {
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

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]@{}", self.topic(), self.partition(), self.offset())
    }
}
