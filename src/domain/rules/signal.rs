//! The signals that a condition can name, and their types.

use super::metric_signal::MetricSignal;
use crate::domain::metrics::ROLLING_WINDOWS;
use crate::domain::spelling::nearest;
use crate::events::{
    DependencyName, DependencyStatus, GaugeName, GroupStatus, Invalid, QueueName, ReceiverName,
    ServiceName, ServiceStatus,
};

/// A path such as `services["billing"].queues["invoices"].lag`, checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Signal {
    /// Another service than the rule's.
    pub service: Option<ServiceName>,
    /// Another queue than the rule's.
    pub queue: Option<QueueName>,
    pub field: Field,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Lag,
    AgeMs,
    DrainMs,
    LagStatus,
    Backlog,
    Consumers,
    Partitions,
    Paused,
    Status,
    Alive,
    Ready,
    InstancesTotal,
    InstancesLive,
    InstancesReady,
    InstancesDown,
    GaugeSum(GaugeName),
    GaugeAvg(GaugeName),
    GaugeMin(GaugeName),
    GaugeMax(GaugeName),
    DependencyStatus(DependencyName),
    DependencyLatencyMs(DependencyName),
    /// These three hold the window's minutes.
    Availability(u32),
    MissedBeats(u32),
    Flaps(u32),
    Metric(MetricSignal),
    LettersWaiting,
    LettersParked,
    LettersDepth,
    LettersOldestAgeMs,
    LettersFailureRate,
    AlarmsWaiting,
    AlarmsEscalated,
    AlarmsOldestAgeMs,
    AlarmsWaitMs,
    AlarmsDeliveryMs,
    ReceiverStatus(ReceiverName),
    ReceiverLatencyMs(ReceiverName),
}

/// All numbers are one type, so that `lag * 2` and `lag * 0.5` both work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Number(f64),
    Bool(bool),
    Status(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Number,
    Bool,
    /// One of these words.
    Status(&'static [&'static str]),
}

const OF_QUEUE: [(&str, Field); 8] = [
    ("lag", Field::Lag),
    ("ageMs", Field::AgeMs),
    ("drainMs", Field::DrainMs),
    ("lagStatus", Field::LagStatus),
    ("backlog", Field::Backlog),
    ("consumers", Field::Consumers),
    ("partitions", Field::Partitions),
    ("paused", Field::Paused),
];
const OF_SERVICE: [(&str, Field); 3] =
    [("status", Field::Status), ("alive", Field::Alive), ("ready", Field::Ready)];
const BRANCHES: [&str; 10] = [
    "instances",
    "gauges",
    "dependencies",
    "windows",
    "metrics",
    "queues",
    "services",
    "letters",
    "alarms",
    "receivers",
];

impl Signal {
    pub fn parse(path: &[&str]) -> Result<Self, Invalid> {
        let (service, path) = match path {
            ["services", name, rest @ ..] => (Some(name.parse()?), rest),
            _ => (None, path),
        };
        Ok(match path {
            ["queues", name, rest @ ..] => {
                Self { service, queue: Some(name.parse()?), field: leaf(rest, OF_QUEUE)? }
            }
            _ => Self { service, queue: None, field: service_field(path)? },
        })
    }

    pub fn kind(&self) -> Type {
        match self.field {
            Field::Paused | Field::Alive | Field::Ready => Type::Bool,
            Field::LagStatus => Type::Status(GroupStatus::WORDS),
            Field::Status => Type::Status(ServiceStatus::WORDS),
            Field::DependencyStatus(_) => Type::Status(DependencyStatus::WORDS),
            Field::ReceiverStatus(_) => {
                Type::Status(crate::domain::delivery::ReceiverStatus::WORDS)
            }
            _ => Type::Number,
        }
    }
}

fn service_field(path: &[&str]) -> Result<Field, Invalid> {
    use Field::*;
    match path {
        ["instances", rest @ ..] => leaf(
            rest,
            [
                ("total", InstancesTotal),
                ("live", InstancesLive),
                ("ready", InstancesReady),
                ("down", InstancesDown),
            ],
        ),
        ["gauges", name, rest @ ..] => {
            let name: GaugeName = name.parse()?;
            let of = |field: fn(GaugeName) -> Field| field(name.clone());
            leaf(
                rest,
                [
                    ("sum", of(GaugeSum)),
                    ("avg", of(GaugeAvg)),
                    ("min", of(GaugeMin)),
                    ("max", of(GaugeMax)),
                ],
            )
        }
        ["dependencies", name, rest @ ..] => leaf(
            rest,
            [
                ("status", DependencyStatus(name.parse()?)),
                ("latencyMs", DependencyLatencyMs(name.parse()?)),
            ],
        ),
        ["letters", rest @ ..] => leaf(
            rest,
            [
                ("waiting", LettersWaiting),
                ("parked", LettersParked),
                ("depth", LettersDepth),
                ("oldestAgeMs", LettersOldestAgeMs),
                ("failureRate", LettersFailureRate),
            ],
        ),
        ["alarms", rest @ ..] => leaf(
            rest,
            [
                ("waiting", AlarmsWaiting),
                ("escalated", AlarmsEscalated),
                ("oldestAgeMs", AlarmsOldestAgeMs),
                ("waitMs", AlarmsWaitMs),
                ("deliveryMs", AlarmsDeliveryMs),
            ],
        ),
        ["receivers", name, rest @ ..] => leaf(
            rest,
            [
                ("status", ReceiverStatus(name.parse()?)),
                ("latencyMs", ReceiverLatencyMs(name.parse()?)),
            ],
        ),
        ["metrics", event_type, rest @ ..] => MetricSignal::parse(event_type, rest).map(Metric),
        ["windows", name, rest @ ..] => {
            let minutes = leaf(&[name], ROLLING_WINDOWS)?;
            leaf(
                rest,
                [
                    ("availability", Availability(minutes)),
                    ("missedBeats", MissedBeats(minutes)),
                    ("flaps", Flaps(minutes)),
                ],
            )
        }
        [branch] if BRANCHES.contains(branch) => Err(Invalid::new(format!(
            "{branch} needs a name and a field, as in {branch}[\"NAME\"].FIELD"
        ))),
        [name, ..] if !OF_QUEUE.iter().chain(&OF_SERVICE).any(|(known, _)| known == name) => {
            let leaves = OF_QUEUE.into_iter().chain(OF_SERVICE).map(|(name, _)| name);
            Err(unknown(name, &leaves.chain(BRANCHES).collect::<Vec<_>>()))
        }
        _ => leaf(path, OF_QUEUE.into_iter().chain(OF_SERVICE)),
    }
}

/// The last step of a path.
pub(super) fn leaf<T>(
    path: &[&str],
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> Result<T, Invalid> {
    let (names, mut values): (Vec<_>, Vec<_>) = choices.into_iter().unzip();
    let [name, rest @ ..] = path else {
        return Err(Invalid::new(format!("a field must follow: one of {}", names.join(", "))));
    };
    let index =
        names.iter().position(|known| known == name).ok_or_else(|| unknown(name, &names))?;
    match rest {
        [] => Ok(values.swap_remove(index)),
        [extra, ..] => Err(Invalid::new(format!("{name} is a value and has no field {extra:?}"))),
    }
}

fn unknown(name: &str, known: &[&str]) -> Invalid {
    match nearest(name, known.iter().copied()) {
        Some((meant, ..=2)) => {
            Invalid::new(format!("unknown signal {name:?}: did you mean {meant:?}?"))
        }
        _ => Invalid::unknown("signal", name, known),
    }
}
