//! What rules and policies can read. Every figure is `None` while it is unknown, never zero.

use std::collections::BTreeMap;

use super::Fleet;
use super::service::{Instances, Service};
use crate::domain::delivery::ReceiverStatus;
use crate::domain::lag::QueueLag;
use crate::domain::rules::{Field, Signal, Value};
use crate::events::{
    DependencyStatus, GroupStatus, HealthWindow, Millis, QueueName, QueueReport, ServiceName,
    ServiceStatus,
};

/// The signals of one service, or of one of its queues.
#[derive(Clone, Copy)]
pub struct Signals<'a> {
    fleet: &'a Fleet,
    service: &'a Service,
    queue: Option<&'a QueueName>,
    now: Millis,
}

/// One gauge over the live instances that report it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gauge {
    /// The total.
    pub sum: f64,
    /// The mean.
    pub avg: f64,
    /// The lowest.
    pub min: f64,
    /// The highest.
    pub max: f64,
}

impl Fleet {
    pub(crate) fn signals(&self, service: &str, now: Millis) -> Option<Signals<'_>> {
        self.services
            .get(service)
            .filter(|service| service.is_known())
            .map(|service| self.signals_of(service, now))
    }

    pub(crate) fn signals_of<'a>(&'a self, service: &'a Service, now: Millis) -> Signals<'a> {
        Signals { fleet: self, service, queue: None, now }
    }
}

impl<'a> Signals<'a> {
    /// The time of this decision.
    pub fn now(&self) -> Millis {
        self.now
    }

    /// The service that these signals are about.
    pub fn service(&self) -> &'a ServiceName {
        &self.service.name
    }

    /// The signals of any other service.
    pub fn of_service(&self, name: &str) -> Option<Signals<'a>> {
        self.fleet.signals(name, self.now)
    }

    /// The service's queues, each with the signals narrowed to it.
    pub fn queues(&self) -> impl Iterator<Item = (&'a QueueName, Signals<'a>)> + use<'a> {
        let all = *self;
        self.service.record.queues.keys().map(move |name| (name, all.narrowed(name)))
    }

    pub(crate) fn narrowed(self, queue: &'a QueueName) -> Self {
        Self { queue: Some(queue), ..self }
    }

    fn covers(&self, queue: &QueueName) -> bool {
        self.queue.is_none_or(|only| only == queue)
    }

    /// The lag of each covered queue that has a group, if all of it could be read.
    fn lags(&self) -> Option<Vec<QueueLag>> {
        let queues = self.service.record.queues.iter().filter(|(name, _)| self.covers(name));
        let watched = queues.filter_map(|(_, queue)| Some((queue.group.as_ref()?, &queue.topics)));
        let lags = watched.map(|(group, topics)| {
            self.fleet.observed.lag.queue(group, topics).filter(|lag| !lag.partial)
        });
        lags.collect::<Option<Vec<_>>>().filter(|lags| !lags.is_empty())
    }

    /// Records that wait in Kafka.
    pub fn lag(&self) -> Option<u64> {
        self.lags()?.iter().map(|queue| queue.lag).sum()
    }

    /// Whether fewer records than [`lag`](Self::lag) may wait, as on a compacted topic.
    pub fn is_lag_upper_bound(&self) -> bool {
        self.lags().is_some_and(|lags| lags.iter().any(|queue| queue.upper_bound))
    }

    /// How long the oldest of them has waited.
    pub fn age_ms(&self) -> Option<u64> {
        self.lags()?.iter().try_fold(0, |oldest, queue| Some(oldest.max(queue.age_ms?)))
    }

    /// How long the lag will take to clear at the present rates; unknown if it will not.
    pub fn drain_ms(&self) -> Option<u64> {
        self.lags()?.iter().try_fold(0, |longest, queue| Some(longest.max(queue.drain_ms?)))
    }

    /// The verdict on the lag; over several queues, the worst.
    pub fn lag_status(&self) -> Option<GroupStatus> {
        use GroupStatus::*;
        let lags = self.lags()?;
        let worst = [Stopped, Stalled, Growing, Rewound, Unknown, Paused, Ok]
            .into_iter()
            .find(|status| lags.iter().any(|queue| queue.status == *status));
        worst.filter(|status| *status != Unknown)
    }

    /// Partitions that there are to consume.
    pub fn partitions(&self) -> Option<u32> {
        Some(self.lags()?.iter().map(|queue| queue.partitions).sum())
    }

    /// Records that the live instances say are waiting for them.
    pub fn backlog(&self) -> Option<u64> {
        self.service.reported_sum(self.queue, |report| report.backlog)
    }

    /// Consumers that the live instances say they run.
    pub fn consumers(&self) -> Option<u32> {
        self.service.consumers(self.queue)
    }

    /// Whether the queue, or the service as a whole, is told to stop.
    pub fn paused(&self) -> bool {
        let control = self.service.record.control.as_ref();
        control
            .is_some_and(|control| self.queue.map_or(control.paused, |queue| control.pauses(queue)))
    }

    /// The service's status.
    pub fn status(&self) -> Option<ServiceStatus> {
        Some(self.service.record.status).filter(|status| *status != ServiceStatus::Unknown)
    }

    /// The service's instances, counted.
    pub fn instances(&self) -> Option<Instances> {
        self.status().map(|_| self.service.tally)
    }

    /// A gauge from heartbeats or metrics URLs.
    pub fn gauge(&self, name: &str) -> Option<Gauge> {
        let of_each = self
            .service
            .live()
            .filter_map(|i| i.gauges(self.now).find(|(gauge, _)| gauge.as_str() == name));
        let values: Vec<f64> = of_each.map(|(_, value)| *value).collect();
        let (min, max) =
            (values.iter().copied().reduce(f64::min)?, values.iter().copied().reduce(f64::max)?);
        let sum = values.iter().sum();
        self.service.has_heard_and_probed_all().then(|| Gauge {
            sum,
            avg: sum / values.len() as f64,
            min,
            max,
        })
    }

    /// What the service's instances report of a dependency, or Weir's probe of that name finds; of
    /// the two, the worse. While one of them has yet to answer, only `down` is certain.
    pub fn dependency(&self, name: &str) -> Option<DependencyStatus> {
        use DependencyStatus::{Down, Unknown};
        let probed = self.fleet.observed.dependencies.get(name);
        let probed = probed.map_or(Unknown, |probed| probed.state.status(self.now));
        let worse = probed.max(self.service.reported.get(name).copied().unwrap_or_default());
        let mut configured = self.fleet.settings.dependencies.iter();
        let awaits_probe = probed == Unknown && configured.any(|one| one.name.as_str() == name);
        let is_certain =
            worse == Down || (!awaits_probe && self.service.has_heard_and_probed_all());
        (is_certain && worse != Unknown).then_some(worse)
    }

    /// How long the last probe of a dependency took.
    pub fn dependency_latency_ms(&self, name: &str) -> Option<f64> {
        self.fleet.observed.dependencies.get(name)?.state.latest(self.now)?.latency_ms
    }

    /// The service's health over the last minutes, up to 15. Unknown until that long after
    /// a restore, which loses the minutes before it.
    pub fn health(&self, minutes: u32) -> Option<HealthWindow> {
        let history = &self.service.history;
        Some(history.window(minutes, self.now))
            .filter(|window| window.observed_ms > 0 && history.covers(minutes, self.now))
    }

    /// The closed windows of an event type over the last 1, 5 or 15 minutes, as one. Known only for
    /// an event type that a rule names, or that has an objective.
    pub fn metric(
        &self,
        event_type: &str,
        minutes: u32,
    ) -> Option<&'a crate::events::MetricWindow> {
        let (name, _) =
            crate::domain::metrics::ROLLING_WINDOWS.iter().find(|(_, known)| *known == minutes)?;
        self.fleet.observed.metrics.get(event_type)?.1.get(*name)
    }

    /// A rule's signal. Without a service or a queue of its own, it is about the rule's.
    ///
    /// Some figures start again from nothing when their shard is restored. They may make a rule
    /// fire, but for a rule that `is_firing` they are no data until they are whole again.
    pub(crate) fn read(
        &self,
        own_queue: Option<&QueueName>,
        signal: &Signal,
        is_firing: bool,
    ) -> Option<Value> {
        let of = match &signal.service {
            Some(other) => Signals { queue: signal.queue.as_ref(), ..self.of_service(other)? },
            None => Signals { queue: signal.queue.as_ref().or(own_queue), ..*self },
        };
        let letters = || self.fleet.letter_figures(of.service(), self.now);
        let alarms = || self.fleet.alarm_figures(self.now);
        Some(Value::Number(match &signal.field {
            Field::Paused => return Some(Value::Bool(of.paused())),
            Field::Alive => return Some(Value::Bool(of.instances()?.live > 0)),
            Field::Ready => return Some(Value::Bool(of.instances()?.ready > 0)),
            Field::Status => return Some(Value::Status(of.status()?.as_str())),
            Field::LagStatus => return Some(Value::Status(of.lag_status()?.as_str())),
            Field::DependencyStatus(name) => {
                return Some(Value::Status(of.dependency(name)?.as_str()));
            }
            Field::DependencyLatencyMs(name) => of.dependency_latency_ms(name)?,
            Field::Metric(metric) => metric.read(of.metric(&metric.event_type, metric.minutes)?)?,
            Field::Lag => of.lag()? as f64,
            Field::AgeMs => of.age_ms()? as f64,
            Field::DrainMs => of.drain_ms()? as f64,
            Field::Backlog => of.backlog()? as f64,
            Field::Consumers => of.consumers()?.into(),
            Field::Partitions => of.partitions()?.into(),
            Field::InstancesTotal => of.instances()?.total.into(),
            Field::InstancesLive => of.instances()?.live.into(),
            Field::InstancesReady => of.instances()?.ready.into(),
            Field::InstancesDown => of.instances()?.down.into(),
            Field::GaugeSum(name) => of.gauge(name)?.sum,
            Field::GaugeAvg(name) => of.gauge(name)?.avg,
            Field::GaugeMin(name) => of.gauge(name)?.min,
            Field::GaugeMax(name) => of.gauge(name)?.max,
            Field::Availability(minutes) => of.health(*minutes)?.availability?,
            Field::MissedBeats(minutes) => of.health(*minutes)?.missed_beats.into(),
            Field::Flaps(minutes) => of.health(*minutes)?.flaps.into(),
            Field::LettersWaiting => letters()?.waiting as f64,
            Field::LettersParked => letters()?.parked as f64,
            Field::LettersDepth => letters().map(|all| all.waiting + all.parked)? as f64,
            Field::LettersOldestAgeMs => letters()?.oldest_age_ms as f64,
            Field::LettersFailureRate
                if is_firing && self.fleet.lacks_attempts(of.service(), self.now) =>
            {
                return None;
            }
            // With no attempt none has failed, and a rule that paused the service must let go.
            Field::LettersFailureRate => letters()?.failure_rate.unwrap_or(0.0),
            Field::AlarmsWaiting => alarms()?.waiting as f64,
            Field::AlarmsEscalated => alarms()?.escalated as f64,
            Field::AlarmsOldestAgeMs => alarms()?.oldest_age_ms as f64,
            Field::AlarmsWaitMs => alarms()?.wait_ms?,
            Field::AlarmsDeliveryMs => alarms()?.delivery_ms?,
            Field::ReceiverLatencyMs(name) => alarms()?.receivers.get(name)?.latency_ms?,
            Field::ReceiverStatus(name) => {
                let receiver = alarms()?.receivers.remove(name)?;
                // A receiver that was down is only failing or silent until its breaker opens again.
                let is_unsettled =
                    receiver.succeeded == 0 && receiver.status != ReceiverStatus::Down;
                let is_known =
                    receiver.status != ReceiverStatus::Unknown && !(is_firing && is_unsettled);
                return is_known.then_some(Value::Status(receiver.status.as_str()));
            }
        }))
    }

    /// The main figures, to go with a policy's decisions.
    pub(crate) fn summary(&self) -> BTreeMap<String, serde_json::Value> {
        let figures = [
            ("lag", self.lag()),
            ("ageMs", self.age_ms()),
            ("instances.live", self.instances().map(|i| i.live.into())),
        ];
        figures.into_iter().map(|(name, figure)| (name.to_owned(), figure.into())).collect()
    }
}

impl Service {
    fn reported_sum(
        &self,
        queue: Option<&QueueName>,
        figure: impl Fn(&QueueReport) -> Option<u64>,
    ) -> Option<u64> {
        let reports = self.live().flat_map(|instance| instance.reports());
        let figures = reports
            .filter(|report| queue.is_none_or(|queue| *queue == report.name))
            .filter_map(figure);
        figures.reduce(u64::saturating_add).filter(|_| self.has_heard_all())
    }

    pub fn consumers(&self, queue: Option<&QueueName>) -> Option<u32> {
        self.reported_sum(queue, |report| report.consumers.map(u64::from)).map(|sum| sum as u32)
    }
}
