//! The inputs of the *fleet*, the state machine for all services. They come in order from one
//! partition of the *journal*, the internal topic to which Weir copies all validated inputs.
//!
//! Other state machines, or *shards*, handle business metrics, dead letters and alarms. Each sends
//! the fleet a summary, or *reading*, so that rules can use its figures.

use crate::domain::connect::ConnectReport;
use crate::domain::delivery::{AlarmFigures, LetterReading};
use crate::domain::input_watermark::InputWatermark;
use crate::domain::lag::LagSample;
use crate::domain::limits::LimitReport;
use crate::domain::metrics::MetricReading;
use crate::domain::moves::MoveAnswer;
use crate::domain::probe::ProbeResult;
use crate::domain::settings::Settings;
use crate::events::{Heartbeat, Override, Registration};

/// One fact from the fleet's journal partition.
#[derive(Debug)]
pub enum Input {
    Registration(Box<Registration>),
    Heartbeat {
        heartbeat: Heartbeat,
        /// Whether its record had a key. Without one, the next may go to any partition.
        has_key: bool,
    },
    Override(Box<Override>),
    Configure(Box<Settings>),
    /// Weir was in touch with Kafka at the entry's time.
    Tick,
    /// How far each partition of the overrides, registrations or heartbeats has been journaled.
    TopicWatermark(Box<InputWatermark>),
    /// Like `Tick`, and every registration, heartbeat and override up to that time has been
    /// journaled. Only the journals of storage format 1 have it.
    Watermark,
    Probe(Box<ProbeResult>),
    Lag(LagSample),
    /// The result of one step of a skip or a seek.
    MoveAnswer(Box<MoveAnswer>),
    /// The connectors of a Kafka Connect cluster, or its answer to a call.
    Connect(Box<ConnectReport>),
    /// The recent windows of one event type, from a shard that aggregates business metrics.
    MetricReading(Box<MetricReading>),
    /// The figures of a shard that retries dead letters, and the services and targets of those
    /// letters. The fleet answers with what decides whether they may be retried, such as which of
    /// the services are paused and which targets are down.
    LetterReading(Box<LetterReading>),
    /// The figures of a shard that delivers alarms.
    AlarmReading {
        shard: i32,
        figures: Box<AlarmFigures>,
    },
    /// A service or another user of a shared limit has reached it, in any part of Weir.
    Limit(Box<LimitReport>),
}
