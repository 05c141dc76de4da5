//! The facts that shards apply, and the versioned envelope in which Weir stores anything.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::alarms::AlarmFigures;
use super::delivery::Report;
use super::lag::LagSample;
use super::letters::{Conditions, LetterReading};
use super::metrics::{MetricReading, Partial};
use super::probe::ProbeResult;
use super::settings::Settings;
use crate::events::{Alarm, Heartbeat, Millis, Override, Registration, Topic};

/// The version of journal, state and config records that this build writes, and the newest it reads.
pub const FORMAT: u32 = 2;

/// The journal partition that holds the fleet.
pub const FLEET: i32 = 0;

/// One fact. A journal record holds a list of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// When the broker took the input, or when Weir observed the fact.
    pub at: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Position>,
    pub event: Event,
}

/// Where an input was read: topic, partition and offset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position(pub Topic, pub i32, pub i64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    Registration(Box<Registration>),
    Heartbeat(Heartbeat),
    Override(Box<Override>),
    Configure(Box<Settings>),
    /// Everything that the prompt lane's inputs took up to the entry's time is journaled.
    Progress,
    Probe(Box<ProbeResult>),
    Lag(LagSample),
    Partial(Box<Partial>),
    /// Everything that this slot of the bulk lane's inputs took up to the entry's time is journaled.
    SlotProgress(i32),
    MetricReading(Box<MetricReading>),
    Alarm(Box<Alarm>),
    Report(Report),
    Conditions(Box<Conditions>),
    LetterReading(Box<LetterReading>),
    /// Every letter that the input took up to the entry's time lies before this offset of the
    /// shard's partition of the payloads topic.
    #[serde(rename_all = "camelCase")]
    LetterProgress {
        payloads_end: i64,
    },
    AlarmReading(i32, Box<AlarmFigures>),
}

impl Entry {
    pub fn observed(at: Millis, event: Event) -> Self {
        Self { at, from: None, event }
    }
}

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
    v: u32,
    data: T,
}

pub fn seal<T: Serialize>(data: &T) -> Vec<u8> {
    to_json(&Envelope { v: FORMAT, data })
}

pub fn open<T: DeserializeOwned>(record: &[u8]) -> Result<T, Unreadable> {
    match serde_json::from_slice::<Envelope<T>>(record) {
        Ok(envelope) if envelope.v <= FORMAT => Ok(envelope.data),
        Ok(envelope) => Err(Unreadable::Newer(envelope.v)),
        Err(error) => match serde_json::from_slice::<Envelope<serde::de::IgnoredAny>>(record) {
            Ok(envelope) if envelope.v > FORMAT => Err(Unreadable::Newer(envelope.v)),
            _ => Err(error.into()),
        },
    }
}

pub fn to_json<T: Serialize>(value: &T) -> Vec<u8> {
    serde_json::to_vec(value).expect("Weir's own types have text keys and cannot fail to serialize")
}
