//! The record that a handler gets.

use std::fmt;

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers, OwnedHeaders, OwnedMessage};

use crate::events::Millis;

/// One Kafka record, borrowed from the fetch that brought it.
pub struct Record<'a>(pub(super) Source<'a>);

pub(super) enum Source<'a> {
    Fetched(&'a BorrowedMessage<'a>),
    Held(&'a OwnedMessage),
}

macro_rules! either {
    ($record:ident.$method:ident()) => {
        match $record.0 {
            Source::Fetched(message) => message.$method(),
            Source::Held(message) => message.$method(),
        }
    };
}

impl Record<'_> {
    /// The topic.
    pub fn topic(&self) -> &str {
        either!(self.topic())
    }

    /// The partition.
    pub fn partition(&self) -> i32 {
        either!(self.partition())
    }

    /// The offset.
    pub fn offset(&self) -> i64 {
        either!(self.offset())
    }

    /// The key, if it has one.
    pub fn key(&self) -> Option<&[u8]> {
        either!(self.key())
    }

    /// The value; a tombstone has none.
    pub fn value(&self) -> Option<&[u8]> {
        either!(self.payload())
    }

    /// When it was created or appended, in epoch milliseconds.
    pub fn timestamp(&self) -> Option<Millis> {
        either!(self.timestamp()).to_millis()
    }

    /// The headers in their order. A name may repeat, and a value may be null.
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        let headers = match self.0 {
            Source::Fetched(message) => message.headers(),
            Source::Held(message) => message.headers().map(OwnedHeaders::as_borrowed),
        };
        headers.into_iter().flat_map(Headers::iter).map(|header| (header.key, header.value))
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]@{}", self.topic(), self.partition(), self.offset())
    }
}
