//! The entries of `weir.journal` and `weir.delivery-journal`, the topics that put all validated
//! inputs into one order. Each partition is a *shard*, whose state machine applies its entries. The
//! *fleet shard* holds all services. *Window shards* aggregate business metrics, *letter shards*
//! retry dead letters, and *alarm shards* deliver alarms.
//!
//! *Ingest* is the tasks that copy the input topics to the journals. Letters and alarms themselves
//! go to a *payloads topic*, which has a partition for each shard.
//!
//! *Storage format 1* is an earlier version of the stored records, which Weir still reads.
//!
//! [`Event`] is the union of the machines' inputs. No machine imports this module. Each takes its
//! own `Input`, to which only its own events convert.

use serde::{Deserialize, Serialize};

use super::connect::ConnectReport;
use super::dead_letters::TopicReaders;
use super::delivery::{AlarmFigures, Conditions, LetterReading, Report, Subject};
use super::input_watermark::InputWatermark;
use super::lag::LagSample;
use super::limits::LimitReport;
use super::metrics::MetricReading;
use super::moves::MoveAnswer;
use super::probe::ProbeResult;
use super::settings::Settings;
use super::windows::{self, Partial, TaskWatermarks};
use super::{alarms, dead_letters, fleet};
use crate::events::{Alarm, Heartbeat, Override, Registration, Topic};

/// The partition of `weir.journal` that holds the state of all services.
pub const FLEET: i32 = 0;

/// An entry as a journal topic holds it.
pub type Entry = super::machine::Entry<Event>;

/// A fact that a shard applies. The names of the variants on the wire are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    Registration(Box<Registration>),
    Heartbeat(Heartbeat),
    /// A heartbeat whose record had no key, so that its sender may use any partition.
    KeylessHeartbeat(Heartbeat),
    Override(Box<Override>),
    /// A new configuration. Ingest sends it to the fleet shard and the window shards. The node that
    /// runs a letter or alarm shard appends it to the delivery journal itself.
    Configure(Box<Settings>),
    /// Ingest has journaled every input of this shard that the broker took up to the entry's time.
    #[serde(rename = "progress")]
    Watermark,
    /// How far ingest has journaled each partition of one input.
    InputWatermark(Box<InputWatermark>),
    /// Weir was in touch with Kafka at the entry's time, and has journaled its configuration. It
    /// comes about twice a second, even while an input topic cannot be read.
    Tick,
    /// Asks the shard to commit its offset, which tells ingest that it may send more.
    CommitRequest,
    Probe(Box<ProbeResult>),
    Lag(LagSample),
    /// The result of one step of a skip or a seek.
    MoveAnswer(Box<MoveAnswer>),
    /// The connectors of a Kafka Connect cluster, or its answer to a call.
    Connect(Box<ConnectReport>),
    /// Metric events of one series and window, folded together by the metrics ingest.
    Partial(Box<Partial>),
    /// The metrics ingest task with this number has journaled all of its inputs up to the entry's
    /// time. Only the journals of storage format 1 have it.
    #[serde(rename = "slotProgress")]
    MetricsWatermark(i32),
    /// How far a metrics ingest task has journaled its partitions. The entry's time is one at which
    /// Weir was in touch with Kafka.
    MetricsWatermarks(TaskWatermarks),
    /// A window shard's latest figures, for the fleet's rules.
    MetricReading(Box<MetricReading>),
    /// An alarm in storage format 1. Later formats have alarms on the payloads topic.
    Alarm(Box<Alarm>),
    /// Every alarm that `input` took up to the entry's time lies before this offset of the shard's
    /// partition of the payloads topic.
    #[serde(rename_all = "camelCase")]
    AlarmWatermark {
        input: Topic,
        payloads_end: i64,
    },
    /// The result of one attempt to deliver a letter or an alarm.
    Report(Report),
    /// What a letter shard needs to know before it retries: which services are paused, which
    /// instances are live, and which of the systems that the letters go to are down.
    Conditions(Box<Conditions>),
    /// A letter shard's latest figures, for the fleet.
    LetterReading(Box<LetterReading>),
    /// Every letter that the broker took up to the entry's time lies before this offset of the
    /// shard's partition of the payloads topic.
    #[serde(rename = "letterProgress", rename_all = "camelCase")]
    LetterWatermark {
        payloads_end: i64,
    },
    /// An alarm shard's number and its latest figures, for the fleet.
    AlarmReading(i32, Box<AlarmFigures>),
    /// The consumer groups of each topic, looked up so that the dry run of a replay can say who
    /// would see the replayed records.
    TopicReaders(Box<TopicReaders>),
    /// A service, an event type or another user of a shared limit has reached that limit. Any part
    /// of Weir may send this to the fleet shard.
    Limit(Box<LimitReport>),
}

impl TryFrom<Event> for dead_letters::Input {
    /// The event itself, which is for another machine.
    type Error = Event;

    fn try_from(event: Event) -> Result<Self, Event> {
        Ok(match event {
            Event::Report(Report { subject: Subject::Letter(service, id), attempt, result }) => {
                Self::Report { service, id, attempt, result }
            }
            Event::Override(request) => Self::Override(request),
            Event::Conditions(conditions) => Self::Conditions(conditions),
            Event::TopicReaders(readers) => Self::TopicReaders(readers),
            Event::Watermark => Self::Watermark,
            Event::Tick => Self::Tick,
            Event::LetterWatermark { payloads_end } => Self::LetterWatermark { payloads_end },
            Event::Configure(settings) => {
                Self::Configure(Box::new(settings.letters), settings.memory)
            }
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
            Event::Report(Report { subject: Subject::Alarm(alarm_id), attempt, result }) => {
                Self::Report { alarm_id, attempt, result }
            }
            Event::Watermark => Self::Watermark,
            Event::AlarmWatermark { input, payloads_end } => {
                Self::PayloadsWatermark { input, payloads_end }
            }
            Event::Configure(settings) => {
                Self::Configure(Box::new(settings.alarms), settings.memory)
            }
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
            Event::Heartbeat(heartbeat) => Self::Heartbeat { heartbeat, has_key: true },
            Event::KeylessHeartbeat(heartbeat) => Self::Heartbeat { heartbeat, has_key: false },
            Event::Override(request) => Self::Override(request),
            Event::Configure(settings) => Self::Configure(settings),
            Event::Tick => Self::Tick,
            Event::InputWatermark(input) => Self::TopicWatermark(input),
            Event::Watermark => Self::Watermark,
            Event::Probe(result) => Self::Probe(result),
            Event::Lag(sample) => Self::Lag(sample),
            Event::Connect(report) => Self::Connect(report),
            Event::MoveAnswer(answer) => Self::MoveAnswer(answer),
            Event::MetricReading(reading) => Self::MetricReading(reading),
            Event::LetterReading(reading) => Self::LetterReading(reading),
            Event::AlarmReading(shard, figures) => Self::AlarmReading { shard, figures },
            Event::Limit(report) => Self::Limit(report),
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
            Event::MetricsWatermarks(report) => Self::Watermarks(report),
            Event::Configure(settings) => Self::Configure(settings),
            other => return Err(other),
        })
    }
}
