//! The *signals*, or values such as `lag`, that a rule's condition can name, and their types.

use super::metric_signal::MetricSignal;
use super::path::{parse_leaf, unknown};
use crate::domain::metrics::ROLLING_WINDOWS;
use crate::events::{
    DependencyName, DependencyStatus, GaugeName, GroupStatus, Invalid, QueueName, ReceiverName,
    ServiceName, ServiceStatus,
};

/// A validated path such as `services["billing"].queues["invoices"].lag`.
#[derive(Clone, Debug, PartialEq)]
pub struct Signal {
    /// The service to read, if it is not the rule's own.
    pub service: Option<ServiceName>,
    /// The queue to read, if it is not the rule's own.
    pub queue: Option<QueueName>,
    pub field: Field,
    /// Whether the path leaves off the `Ms` of a time, as `age` does, which makes it a duration.
    pub is_duration: bool,
}

/// How the age of a waiting record is counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Age {
    /// All the time since the record arrived.
    Whole,
    /// That time, less the part for which Weir had the queue paused or scaled to 0.
    Running,
}

/// What a signal reads of its service or queue.
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    /// Whether the rule itself fires, which lets it have one condition to start and one to go on.
    Firing,
    Lag,
    AgeMs,
    /// The time to clear the lag at the current rates.
    DrainMs,
    LagStatus,
    /// The unprocessed records as the instances report them. `Lag` comes from the broker.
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
    /// Whether any dependency that the service lists or reports is down.
    AnyDependencyDown,
    /// This and the next two variants carry the length of the rolling window in minutes.
    Availability(u32),
    MissedBeats(u32),
    /// How often an instance went down or stopped being ready.
    Flaps(u32),
    Metric(MetricSignal),
    LettersWaiting,
    LettersParked,
    LettersOverflow,
    /// The waiting, the parked and the overflow letters together.
    LettersDepth,
    LettersOldestAgeMs,
    LettersFailureRate,
    AlarmsWaiting,
    AlarmsEscalated,
    AlarmsOldestAgeMs,
    /// The mean time until an alarm's first attempt.
    AlarmsWaitMs,
    /// The mean time from an alarm's first attempt to its delivery.
    AlarmsDeliveryMs,
    ReceiverStatus(ReceiverName),
    ReceiverLatencyMs(ReceiverName),
}

/// The value of a signal. All numbers have one type, so that `lag * 2` and `lag * 0.5` both work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Number(f64),
    Bool(bool),
    Status(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Number,
    /// A time that is compared only with another, such as `duration("5m")`.
    Duration,
    /// A time in milliseconds, which fits both a number and a duration.
    Millis,
    Bool,
    /// A status, which is one of these words.
    Status(&'static [&'static str]),
}

const QUEUE_FIELDS: [(&str, Field); 8] = [
    ("lag", Field::Lag),
    ("ageMs", Field::AgeMs),
    ("drainMs", Field::DrainMs),
    ("lagStatus", Field::LagStatus),
    ("backlog", Field::Backlog),
    ("consumers", Field::Consumers),
    ("partitions", Field::Partitions),
    ("paused", Field::Paused),
];
const SERVICE_FIELDS: [(&str, Field); 3] =
    [("status", Field::Status), ("alive", Field::Alive), ("ready", Field::Ready)];
/// The path segments that must be followed by further ones.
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
        Self::parse_exact(path).or_else(|error| {
            let Some((last, parents)) = path.split_last() else { return Err(error) };
            let in_millis = format!("{last}Ms");
            let signal = Self::parse_exact(&[parents, &[in_millis.as_str()]].concat());
            signal.map(|signal| Self { is_duration: true, ..signal }).or(Err(error))
        })
    }

    fn parse_exact(path: &[&str]) -> Result<Self, Invalid> {
        let (service, path) = match path {
            ["services", name, rest @ ..] => (Some(name.parse()?), rest),
            _ => (None, path),
        };
        let (queue, field) = match path {
            ["firing"] if service.is_none() => (None, Field::Firing),
            ["queues", name, rest @ ..] => (Some(name.parse()?), parse_leaf(rest, QUEUE_FIELDS)?),
            _ => (None, service_field(path)?),
        };
        Ok(Self { service, queue, field, is_duration: false })
    }

    /// Returns whether a consumer group has this signal, with or without a service.
    pub fn is_of_group(&self) -> bool {
        use Field::*;
        let is_own = self.service.is_none() && self.queue.is_none();
        is_own
            && matches!(
                self.field,
                Lag | AgeMs | DrainMs | LagStatus | Consumers | Partitions | Paused | Firing
            )
    }

    pub fn kind(&self) -> Type {
        match &self.field {
            _ if self.is_duration => Type::Duration,
            Field::AgeMs
            | Field::DrainMs
            | Field::DependencyLatencyMs(_)
            | Field::LettersOldestAgeMs
            | Field::AlarmsOldestAgeMs
            | Field::AlarmsWaitMs
            | Field::AlarmsDeliveryMs
            | Field::ReceiverLatencyMs(_) => Type::Millis,
            Field::Metric(metric) if metric.is_time() => Type::Millis,
            Field::Paused | Field::Alive | Field::Ready | Field::AnyDependencyDown => Type::Bool,
            Field::Firing => Type::Bool,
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
        ["instances", rest @ ..] => parse_leaf(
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
            parse_leaf(
                rest,
                [
                    ("sum", of(GaugeSum)),
                    ("avg", of(GaugeAvg)),
                    ("min", of(GaugeMin)),
                    ("max", of(GaugeMax)),
                ],
            )
        }
        ["dependencies", "anyDown"] => Ok(AnyDependencyDown),
        // Each of these would be taken for the name of one dependency.
        ["dependencies", "*" | "any" | "down" | "anydown" | "any_down"] => {
            Err(Invalid::new("to ask about all of a service's own, write dependencies.anyDown"))
        }
        ["dependencies", name, rest @ ..] => parse_leaf(
            rest,
            [
                ("status", DependencyStatus(name.parse()?)),
                ("latencyMs", DependencyLatencyMs(name.parse()?)),
            ],
        ),
        ["letters", rest @ ..] => parse_leaf(
            rest,
            [
                ("waiting", LettersWaiting),
                ("parked", LettersParked),
                ("overflow", LettersOverflow),
                ("depth", LettersDepth),
                ("oldestAgeMs", LettersOldestAgeMs),
                ("failureRate", LettersFailureRate),
            ],
        ),
        ["alarms", rest @ ..] => parse_leaf(
            rest,
            [
                ("waiting", AlarmsWaiting),
                ("escalated", AlarmsEscalated),
                ("oldestAgeMs", AlarmsOldestAgeMs),
                ("waitMs", AlarmsWaitMs),
                ("deliveryMs", AlarmsDeliveryMs),
            ],
        ),
        ["receivers", name, rest @ ..] => parse_leaf(
            rest,
            [
                ("status", ReceiverStatus(name.parse()?)),
                ("latencyMs", ReceiverLatencyMs(name.parse()?)),
            ],
        ),
        ["metrics", event_type, rest @ ..] => MetricSignal::parse(event_type, rest).map(Metric),
        ["windows", name, rest @ ..] => {
            let minutes = parse_leaf(&[name], ROLLING_WINDOWS)?;
            parse_leaf(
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
        [name, ..]
            if !QUEUE_FIELDS.iter().chain(&SERVICE_FIELDS).any(|(known, _)| known == name) =>
        {
            let leaves = QUEUE_FIELDS.into_iter().chain(SERVICE_FIELDS).map(|(name, _)| name);
            Err(unknown(name, &leaves.chain(["age", "drain"]).chain(BRANCHES).collect::<Vec<_>>()))
        }
        _ => parse_leaf(path, QUEUE_FIELDS.into_iter().chain(SERVICE_FIELDS)),
    }
}
