//! The facts that shards apply, and the versioned envelope in which Weir stores anything.

use serde::{Deserialize, Serialize};

use super::dead_letters::TopicReaders;
use super::delivery::{AlarmFigures, Conditions, LetterReading, Report, Subject};
use super::lag::LagSample;
use super::metrics::MetricReading;
use super::probe::ProbeResult;
use super::settings::Settings;
use super::windows::{self, Partial};
use super::{alarms, dead_letters, fleet};
use crate::events::{Alarm, Heartbeat, Override, Registration};

pub use super::machine::{Position, Unreadable, decode, encode, to_json};

/// The journal partition that holds the fleet.
pub const FLEET: i32 = 0;

/// An entry as a journal topic holds it.
pub type Entry = super::machine::Entry<Event>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    Registration(Box<Registration>),
    Heartbeat(Heartbeat),
    Override(Box<Override>),
    Configure(Box<Settings>),
    /// The control ingest has journaled every input that the broker took up to the entry's time.
    #[serde(rename = "progress")]
    Watermark,
    Probe(Box<ProbeResult>),
    Lag(LagSample),
    Partial(Box<Partial>),
    /// This task of the metrics ingest has journaled all of its inputs up to the entry's time.
    #[serde(rename = "slotProgress")]
    MetricsWatermark(i32),
    MetricReading(Box<MetricReading>),
    Alarm(Box<Alarm>),
    Report(Report),
    Conditions(Box<Conditions>),
    LetterReading(Box<LetterReading>),
    /// Every letter that the input took up to the entry's time lies before this offset of the
    /// shard's partition of the payloads topic.
    #[serde(rename = "letterProgress", rename_all = "camelCase")]
    LetterWatermark {
        payloads_end: i64,
    },
    AlarmReading(i32, Box<AlarmFigures>),
    /// The consumer groups of each topic, which a letter shard has looked up for a dry run.
    TopicReaders(Box<TopicReaders>),
}

impl TryFrom<Event> for dead_letters::Input {
    /// The event itself, which is for another machine.
    type Error = Event;

    fn try_from(event: Event) -> Result<Self, Event> {
        Ok(match event {
            Event::Report(Report { subject: Subject::Letter(service, id), attempt, answer }) => {
                Self::Report { service, id, attempt, result: answer }
            }
            Event::Override(request) => Self::Override(request),
            Event::Conditions(conditions) => Self::Conditions(conditions),
            Event::TopicReaders(readers) => Self::TopicReaders(readers),
            Event::Watermark => Self::Watermark,
            Event::LetterWatermark { payloads_end } => Self::LetterWatermark { payloads_end },
            Event::Configure(settings) => Self::Configure(Box::new(settings.letters)),
            other => return Err(other),
        })
    }
}

impl TryFrom<Event> for alarms::Input {
    /// The event itself, which is for another machine.
    type Error = Event;

    fn try_from(event: Event) -> Result<Self, Event> {
        Ok(match event {
            Event::Alarm(alarm) => Self::Alarm(alarm),
            Event::Report(Report { subject: Subject::Alarm(alarm_id), attempt, answer }) => {
                Self::Report { alarm_id, attempt, result: answer }
            }
            Event::Watermark => Self::Watermark,
            Event::Configure(settings) => Self::Configure(Box::new(settings.alarms)),
            other => return Err(other),
        })
    }
}

impl TryFrom<Event> for fleet::Input {
    /// The event itself, which is for another machine.
    type Error = Event;

    fn try_from(event: Event) -> Result<Self, Event> {
        Ok(match event {
            Event::Registration(registration) => Self::Registration(registration),
            Event::Heartbeat(heartbeat) => Self::Heartbeat(heartbeat),
            Event::Override(request) => Self::Override(request),
            Event::Configure(settings) => Self::Configure(settings),
            Event::Watermark => Self::Watermark,
            Event::Probe(result) => Self::Probe(result),
            Event::Lag(sample) => Self::Lag(sample),
            Event::MetricReading(reading) => Self::MetricReading(reading),
            Event::LetterReading(reading) => Self::LetterReading(reading),
            Event::AlarmReading(shard, figures) => Self::AlarmReading { shard, figures },
            other => return Err(other),
        })
    }
}

impl TryFrom<Event> for windows::Input {
    /// The event itself, which is for another machine.
    type Error = Event;

    fn try_from(event: Event) -> Result<Self, Event> {
        Ok(match event {
            Event::Partial(partial) => Self::Partial(partial),
            Event::MetricsWatermark(task) => Self::Watermark { task },
            Event::Configure(settings) => Self::Configure(settings),
            other => return Err(other),
        })
    }
}
