//! The contract of a shard's state machine, and the versioned envelope in which Weir stores
//! anything.
//!
//! A *journal* is an internal topic that puts Weir's validated inputs into one order, and a *shard*
//! is one of its partitions. Its machine applies the entries in order, and saves its state on a
//! compacted *state topic*, from which the next node to run the shard restores it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::events::{Millis, Topic};

/// The storage format: the version of journal, state and config records that this build writes, and
/// the newest that it reads.
pub const FORMAT: u32 = 2;

const SERIALIZES: &str = "Weir's own types have text keys and cannot fail to serialize";

/// The state of one journal partition, and the decisions that follow from it.
///
/// The shard loop restores a machine, and then repeats three steps: it applies some entries, calls
/// [`tick`](Self::tick), and commits the effects in one Kafka transaction.
pub trait Machine {
    /// The events that the machine takes. An entry for another machine does not convert to this
    /// type.
    type Input;
    /// What the machine asks the shard loop to do.
    type Effect;

    /// Restores one record of the state topic. `None` is a tombstone. Keys come in any order, a key
    /// may come more than once, and its last value counts.
    fn restore(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable>;

    /// Prepares the restored state for use. It is called once, after the last `restore`.
    fn start(&mut self, now: Millis);

    /// Applies one journal entry.
    fn apply(&mut self, entry: Entry<Self::Input>, now: Millis, effects: &mut Vec<Self::Effect>);

    /// Runs the timers that are due, and reports all that has changed since the last call.
    fn tick(&mut self, now: Millis, effects: &mut Vec<Self::Effect>);

    /// Returns the time at which `tick` has work to do even if no entry comes.
    fn next_timer(&self) -> Option<Millis>;
}

/// One record for the state topic.
#[derive(Clone, Debug, PartialEq)]
pub struct StateChange {
    pub key: String,
    /// `None` deletes the key.
    pub value: Option<Vec<u8>>,
}

impl StateChange {
    /// Writes the key as JSON, so that no name in it can be mistaken for a separator.
    pub fn new<T: Serialize>(key: &impl Serialize, value: Option<&T>) -> Self {
        Self { key: serde_json::json!(key).to_string(), value: value.map(encode) }
    }
}

/// One event with its time and its origin. A journal record holds a list of entries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry<E> {
    /// When the broker took the input, or when Weir observed the fact.
    pub at: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Position>,
    pub event: E,
}

/// Where an input was read: topic, partition and offset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position(pub Topic, pub i32, pub i64);

impl<E> Entry<E> {
    /// Makes an entry for a fact that Weir saw itself, and did not read from an input topic.
    pub fn observed(at: Millis, event: E) -> Self {
        Self { at, from: None, event }
    }
}

/// Why a stored record cannot be decoded.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "it has format {0} and this Weir reads up to {FORMAT}: run the newer Weir that wrote it"
    )]
    Newer(u32),
    #[error("it is not a record of Weir's: {0}")]
    Garbled(#[from] serde_json::Error),
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    /// The storage format, which was [`FORMAT`] in the build that wrote the record.
    v: u32,
    data: T,
}

/// Wraps `data` in the envelope, as in `{"v":2,"data":…}`.
pub fn encode<T: Serialize>(data: &T) -> Vec<u8> {
    to_json(&Envelope { v: FORMAT, data })
}

/// Builds what [`encode`] makes of a list, one item at a time and in one buffer.
pub struct EncodedList(Vec<u8>);

impl Default for EncodedList {
    fn default() -> Self {
        let mut start = encode(&[(); 0]);
        start.truncate(start.len() - Self::END.len());
        Self(start)
    }
}

impl EncodedList {
    const END: &[u8] = b"]}";

    pub fn push(&mut self, item: &impl Serialize) {
        if !self.0.ends_with(b"[") {
            self.0.push(b',');
        }
        serde_json::to_writer(&mut self.0, item).expect(SERIALIZES);
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.extend_from_slice(Self::END);
        self.0.shrink_to_fit();
        self.0
    }
}

/// Unwraps an envelope. A record of a newer storage format is refused even if its data would parse.
pub fn decode<T: DeserializeOwned>(record: &[u8]) -> Result<T, Unreadable> {
    match serde_json::from_slice::<Envelope<T>>(record) {
        Ok(envelope) if envelope.v <= FORMAT => Ok(envelope.data),
        Ok(envelope) => Err(Unreadable::Newer(envelope.v)),
        Err(error) => match serde_json::from_slice::<Envelope<serde::de::IgnoredAny>>(record) {
            Ok(envelope) if envelope.v > FORMAT => Err(Unreadable::Newer(envelope.v)),
            _ => Err(error.into()),
        },
    }
}

/// Returns whether a stored record was written in storage format 1.
pub fn is_format_1(record: &[u8]) -> bool {
    record.starts_with(br#"{"v":1,"#)
}

pub fn to_json<T: Serialize>(value: &T) -> Vec<u8> {
    serde_json::to_vec(value).expect(SERIALIZES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_is_built_item_by_item_is_encoded_like_any_other() {
        let items = [vec![], vec!["["], vec!["a", "b"]];
        for length in 0..=items.len() {
            let mut list = EncodedList::default();
            items[..length].iter().for_each(|item| list.push(item));
            assert_eq!(list.finish(), encode(&&items[..length]));
        }
    }
}
