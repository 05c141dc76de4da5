//! The *signals*, such as lag or a dependency's status, that rules and policies can read. A policy
//! is a rule written in Rust. A signal that is unknown is `None`, and never zero.

use super::observations::Observations;
use super::overrides::Overrides;
use super::service::{Instance, Instances, Service};
use super::services::Services;
use crate::domain::lag::LagFigures;
use crate::domain::metrics::ROLLING_WINDOWS;
use crate::domain::settings::Settings;
use crate::events::{
    DependencyStatus, GroupStatus, HealthWindow, MetricWindow, Millis, QueueName, ServiceName,
    ServiceStatus,
};

/// The read-only inputs of rules, policies and autoscalers. The services are passed separately,
/// because a decision also changes them.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub settings: &'a Settings,
    /// The overrides that apply to all services.
    pub overrides: &'a Overrides,
    pub observations: &'a Observations,
    pub now: Millis,
}

impl Context<'_> {
    /// Returns whether an operator has frozen the rules and autoscalers of this service, or of all.
    pub fn is_frozen(self, service: &Service) -> bool {
        self.overrides.is_frozen() || service.overrides().is_frozen()
    }

    /// Returns whether the config file has a probe for the dependency.
    pub fn is_probed(self, dependency: &str) -> bool {
        self.settings.dependencies.iter().any(|it| it.name.as_str() == dependency && it.is_probed())
    }
}

/// The signals of one service, or of one of its queues.
#[derive(Clone, Copy)]
pub struct Signals<'a> {
    pub(super) context: Context<'a>,
    services: &'a Services,
    pub(super) service: &'a Service,
    pub(super) queue: Option<&'a QueueName>,
}

/// One gauge over the live instances that report it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gauge {
    /// The sum of the values.
    pub sum: f64,
    /// The mean of the values.
    pub avg: f64,
    /// The lowest value.
    pub min: f64,
    /// The highest value.
    pub max: f64,
}

impl<'a> Signals<'a> {
    pub(super) fn new(context: Context<'a>, services: &'a Services, service: &'a Service) -> Self {
        Self { context, services, service, queue: None }
    }

    /// Returns the signals of a service, unless it does not exist or only an override has named it.
    pub(super) fn of_known(
        context: Context<'a>,
        services: &'a Services,
        name: &str,
    ) -> Option<Self> {
        Some(Self::new(context, services, services.get_known(name)?))
    }

    pub(crate) fn of_queue(self, queue: &'a QueueName) -> Self {
        Self { queue: Some(queue), ..self }
    }

    /// Returns the signals of one queue, or with `None` of the whole service.
    pub(crate) fn on(self, queue: Option<&'a QueueName>) -> Self {
        Self { queue, ..self }
    }

    /// Returns the time of this decision.
    pub fn now(&self) -> Millis {
        self.context.now
    }

    /// Returns the service that these signals are about.
    pub fn service(&self) -> &'a ServiceName {
        self.service.name()
    }

    /// Returns the signals of another service.
    pub fn of_service(&self, name: &str) -> Option<Signals<'a>> {
        Self::of_known(self.context, self.services, name)
    }

    /// Returns the service's queues, each with the signals for that queue alone.
    pub fn queues(&self) -> impl Iterator<Item = (&'a QueueName, Signals<'a>)> + use<'a> {
        let all = *self;
        self.service.metadata().queues().keys().map(move |name| (name, all.of_queue(name)))
    }

    /// Combines a figure over the selected queues that have a group. There is no result unless all
    /// their lag could be read, and each has the figure.
    pub(super) fn over_queues<T>(
        &self,
        figure: impl Fn(LagFigures) -> Option<T>,
        combine: impl Fn(T, T) -> T,
    ) -> Option<T> {
        let (lag, mut combined) = (self.context.observations.groups.lag(), None);
        for (name, queue) in self.service.metadata().queues() {
            let is_selected = self.queue.is_none_or(|only| only == name);
            let Some(group) = queue.group.as_ref().filter(|_| is_selected) else { continue };
            let next = figure(lag.figures(group, &queue.topics).filter(|it| !it.partial)?)?;
            combined = Some(match combined {
                Some(so_far) => combine(so_far, next),
                None => next,
            });
        }
        combined
    }

    /// Returns how many records wait in Kafka.
    pub fn lag(&self) -> Option<u64> {
        self.over_queues(|queue| queue.lag, u64::saturating_add)
    }

    /// Returns whether fewer records than [`lag`](Self::lag) may wait, as on a compacted topic.
    pub fn is_lag_upper_bound(&self) -> bool {
        self.over_queues(|queue| Some(queue.upper_bound), bool::max) == Some(true)
    }

    /// Returns how long the oldest waiting record has waited, any pause included.
    pub fn age_ms(&self) -> Option<u64> {
        self.over_queues(|queue| queue.age_ms, u64::max)
    }

    /// Returns how long the lag will take to clear at the present rates, or `None` if it will not.
    pub fn drain_ms(&self) -> Option<u64> {
        self.over_queues(|queue| queue.drain_ms, u64::max)
    }

    /// Returns the status of the lag. For several queues it is the worst.
    pub fn lag_status(&self) -> Option<GroupStatus> {
        use GroupStatus::*;
        const WORST_FIRST: [GroupStatus; 7] =
            [Stopped, Stalled, Growing, Rewound, Unknown, Paused, Ok];
        let rank = |queue: LagFigures| WORST_FIRST.iter().position(|it| *it == queue.status);
        Some(WORST_FIRST[self.over_queues(rank, usize::min)?]).filter(|worst| *worst != Unknown)
    }

    /// Returns how many partitions there are to consume.
    pub fn partitions(&self) -> Option<u32> {
        self.over_queues(|queue| Some(queue.partitions), u32::saturating_add)
    }

    /// Returns how many waiting records the live instances report.
    pub fn backlog(&self) -> Option<u64> {
        self.service.membership().backlog(self.queue)
    }

    /// Returns how many consumers the live instances report.
    pub fn consumers(&self) -> Option<u32> {
        self.service.membership().consumers(self.queue)
    }

    /// Returns whether the queue, or the service as a whole, is told to pause.
    pub fn paused(&self) -> bool {
        let desired = self.service.desired();
        self.queue.map_or(desired.pauses_service(), |queue| desired.pauses(queue))
    }

    /// Returns the service's status. There is none while Weir is behind on the heartbeats of any of
    /// its instances.
    pub fn status(&self) -> Option<ServiceStatus> {
        Some(self.service.membership().known_status())
            .filter(|status| *status != ServiceStatus::Unknown)
    }

    /// Returns the counts of the service's instances.
    pub fn instances(&self) -> Option<Instances> {
        self.status().map(|_| self.service.membership().counts())
    }

    /// Returns whether any instance is as `test` asks. One match is enough, even while Weir is
    /// behind on the heartbeats of others.
    pub(super) fn has_instance(&self, test: fn(&Instance) -> bool) -> Option<bool> {
        let mut all = self.service.membership().instances().values();
        // `unread` is set while a newer heartbeat of the instance may be waiting in Kafka.
        let is_found = all.any(|instance| instance.unread.is_none() && test(instance));
        (is_found || self.status().is_some()).then_some(is_found)
    }

    /// Returns a gauge from heartbeats or metrics URLs.
    pub fn gauge(&self, name: &str) -> Option<Gauge> {
        let membership = self.service.membership();
        let values = (membership.live())
            .filter_map(|instance| {
                instance.gauges(self.now()).find(|(gauge, _)| gauge.as_str() == name)
            })
            .map(|(_, value)| (1.0, *value, *value, *value));
        let (count, sum, min, max) =
            values.reduce(|(count, sum, min, max), (one, value, ..)| {
                (count + one, sum + value, min.min(value), max.max(value))
            })?;
        let avg = sum / count;
        // A heartbeat or a scrape of a metrics URL that is still missing could change the figures.
        // Metrics URLs are called only for the series in `probes.gauges`.
        let is_scraped = self.context.settings.probes.gauges.iter().any(|it| it.as_str() == name);
        let awaits_scrape = is_scraped && membership.live().any(|it| it.awaits_scrape());
        (membership.has_all_heartbeats() && !awaits_scrape).then_some(Gauge { sum, avg, min, max })
    }

    /// Returns the status of a dependency: the worse of what the service's instances report and
    /// what Weir's probe of that name finds. Until both have answered, only `down` is certain.
    /// A dependency that no instance reports goes by its probe alone.
    pub fn dependency(&self, name: &str) -> Option<DependencyStatus> {
        use DependencyStatus::{Down, Unknown};
        let (probes, now) = (&self.context.observations.dependencies, self.now());
        let probed = probes.get(name).map(|probe| probe.status(now));
        let probed = probed.or_else(|| probes.component(name, now)).unwrap_or(Unknown);
        let worse = probed.max(self.service.dependencies().status(name).unwrap_or_default());
        let awaits_probe = probed == Unknown && self.context.is_probed(name);
        let awaits_reports = self.service.dependencies().is_reported(name)
            && !self.service.membership().has_all_heartbeats_and_probes();
        let is_certain = worse == Down || !(awaits_probe || awaits_reports);
        (is_certain && worse != Unknown).then_some(worse)
    }

    /// Returns how long the last probe of a dependency took.
    pub fn dependency_latency_ms(&self, name: &str) -> Option<f64> {
        self.context.observations.dependencies.get(name)?.latest(self.now())?.latency_ms
    }

    /// Returns the service's health over the last minutes, up to 15. A restart or a takeover loses
    /// the history, so the answer is `None` for that many minutes after one, and while Weir is
    /// behind on an instance's heartbeats.
    pub fn health(&self, minutes: u32) -> Option<HealthWindow> {
        let membership = self.service.membership();
        let history = membership.unknown().is_none().then(|| membership.history())?;
        Some(history.window(minutes, self.now()))
            .filter(|window| window.observed_ms > 0 && history.covers(minutes, self.now()))
    }

    /// Returns the business metrics of an event type over the last 1, 5 or 15 minutes. They are
    /// known only for an event type that a rule names, or that has a `[[metrics.objective]]`.
    pub fn metric(&self, event_type: &str, minutes: u32) -> Option<&'a MetricWindow> {
        let (name, _) = ROLLING_WINDOWS.iter().find(|(_, length)| *length == minutes)?;
        self.context.observations.readings.metrics(event_type)?.get(*name)
    }

    /// Like [`metric`](Self::metric), but it does not wait for a partition of the input that is
    /// behind. The window is then marked as `incomplete`.
    pub fn latest_metric(&self, event_type: &str, minutes: u32) -> Option<&'a MetricWindow> {
        let (name, _) = ROLLING_WINDOWS.iter().find(|(_, length)| *length == minutes)?;
        self.context.observations.readings.latest_metrics(event_type)?.get(*name)
    }
}
