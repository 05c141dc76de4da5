//! Evaluates a rule's condition for one service or queue, by giving each *signal* that it names,
//! such as `lag`, its value.
//!
//! A service's *own* dependencies are those that its registration or its entry in the config file
//! lists, and those that its instances report.

use std::collections::BTreeSet;

use super::service::Instance;
use super::signals::Signals;
use crate::domain::delivery::ReceiverStatus;
use crate::domain::rules::{Age, DOWN_DEPENDENCIES, Evaluation, Field, Rule, Signal, Value};
use crate::events::{DependencyName, DependencyStatus};

impl<'a> Signals<'a> {
    /// Returns whether the rule's condition is true, or `None` if it has no data. This runs for
    /// each match of each rule twice a second, so it allocates nothing.
    pub(crate) fn holds(&self, rule: &Rule, is_firing: bool) -> Option<bool> {
        rule.when.holds(|signal, age| self.value(rule, signal, is_firing, age))
    }

    /// Returns what [`holds`](Self::holds) does, with the values that the condition read.
    pub(crate) fn evaluate(&self, rule: &Rule, is_firing: bool) -> Evaluation {
        let mut evaluation =
            rule.when.explain(|signal, age| self.value(rule, signal, is_firing, age));
        let mut down = BTreeSet::new();
        for (path, signal) in rule.when.paths() {
            if self.is_foreign_dependency(rule, signal) {
                evaluation.signals.insert(path.clone(), "not used".into());
            } else if signal.field == Field::AnyDependencyDown
                && let Some(subject) = self.subject(signal)
            {
                down.extend(subject.down_dependencies());
            }
        }
        if !down.is_empty() {
            let names = Vec::from_iter(down).join(", ");
            evaluation.signals.insert(DOWN_DEPENDENCIES.into(), names.into());
        }
        evaluation
    }

    fn value(&self, rule: &Rule, signal: &Signal, is_firing: bool, age: Age) -> Option<Value> {
        if !self.is_foreign_dependency(rule, signal) {
            let subject = self.subject(signal)?;
            let queue = signal.queue.as_ref().or(subject.queue);
            let subject = subject.on(queue);
            // A pause replaces the lag status `stalled`, but does not show that the stall is over.
            // So a firing alert rule gets no data, unless its condition mentions `paused`.
            let is_hidden = is_firing
                && signal.field == Field::LagStatus
                && rule.outlasts_pause()
                && subject.over_queues(|queue| Some(queue.hides_stall), bool::max) == Some(true);
            return subject.read(signal, is_firing, age).filter(|_| !is_hidden);
        }
        // A dependency that the service does not use is never in its way.
        let well = match signal.field {
            Field::DependencyStatus(_) => Value::Status(DependencyStatus::Up.as_str()),
            _ => Value::Number(0.0),
        };
        (!is_firing || self.has_all_reports()).then_some(well)
    }

    /// Returns the signals of the service that `signal` names, or these if it names none.
    fn subject(&self, signal: &Signal) -> Option<Signals<'a>> {
        signal.service.as_ref().map_or(Some(*self), |other| self.of_service(other))
    }

    /// Returns whether the signal is about a dependency that the service has nothing to do with. A
    /// rule that gives the service's plain name says by that that the dependency matters to it. A
    /// service that lists no dependencies may need any that Weir probes.
    fn is_foreign_dependency(&self, rule: &Rule, signal: &Signal) -> bool {
        let (Field::DependencyStatus(name) | Field::DependencyLatencyMs(name)) = &signal.field
        else {
            return false;
        };
        let mut named = rule.service.iter().flat_map(|patterns| patterns.names());
        let listed = self.service.metadata().dependencies();
        // The component `gateway/db` matters wherever the probed dependency `gateway` does.
        let mut parents = name.match_indices('/').map(|(at, _)| &name.as_str()[..at]);
        let probed = parents.find(|it| self.context.is_probed(it)).unwrap_or(name.as_str());
        let matters = self.service.dependencies().is_reported(name)
            || listed.iter().any(|own| own == name || own.as_str() == probed)
            || (listed.is_empty() && self.context.is_probed(probed))
            || named.any(|named| named == self.service().as_str());
        signal.service.is_none() && !matters
    }

    /// Returns whether Weir knows which dependencies the instances report. It does not while they
    /// are all dead, which must not end a pause that their report has caused.
    fn has_all_reports(&self) -> bool {
        let membership = self.service.membership();
        membership.counts().live > 0 && membership.has_all_heartbeats_and_probes()
    }

    fn down_dependencies(self) -> impl Iterator<Item = &'a str> {
        let is_down =
            move |name: &&DependencyName| self.dependency(name) == Some(DependencyStatus::Down);
        self.service.dependency_names().filter(is_down).map(DependencyName::as_str)
    }

    /// Returns whether any of the service's own dependencies is down. One that is neither probed nor
    /// reported is not.
    fn is_any_dependency_down(&self, is_firing: bool) -> Option<bool> {
        let mut awaits_probe = false;
        for name in self.service.dependency_names() {
            match self.dependency(name) {
                Some(DependencyStatus::Down) => return Some(true),
                Some(_) => {}
                None => awaits_probe |= self.context.is_probed(name),
            }
        }
        let is_complete = match is_firing {
            true => self.has_all_reports(),
            false => self.service.membership().has_all_heartbeats_and_probes(),
        };
        (is_complete && !awaits_probe).then_some(false)
    }

    /// Returns the value of a signal.
    ///
    /// The failure rate of dead letters and the status of an alarm receiver lose their history in a
    /// restart or a takeover. Such a partial value may make a rule fire, but must not release one.
    /// So for a rule that `is_firing`, the value is unknown until it is complete.
    fn read(&self, signal: &Signal, is_firing: bool, age: Age) -> Option<Value> {
        // Readings are the latest figures that the shards of metrics, letters and alarms have sent.
        let (readings, now) = (&self.context.observations.readings, self.now());
        let letters = || readings.letters(self.service(), now);
        let alarms = || readings.alarms(now);
        Some(Value::Number(match &signal.field {
            Field::Firing => return Some(Value::Bool(is_firing)),
            Field::Paused => return Some(Value::Bool(self.paused())),
            Field::Alive => return Some(Value::Bool(self.has_instance(Instance::is_live)?)),
            Field::Ready => return Some(Value::Bool(self.has_instance(Instance::is_ready)?)),
            Field::Status => return Some(Value::Status(self.status()?.as_str())),
            Field::LagStatus => return Some(Value::Status(self.lag_status()?.as_str())),
            Field::DependencyStatus(name) => {
                return Some(Value::Status(self.dependency(name)?.as_str()));
            }
            Field::AnyDependencyDown => {
                return self.is_any_dependency_down(is_firing).map(Value::Bool);
            }
            Field::DependencyLatencyMs(name) => self.dependency_latency_ms(name)?,
            Field::Metric(metric) => {
                let (event_type, minutes) = (&metric.event_type, metric.minutes);
                let windows =
                    [self.latest_metric(event_type, minutes), self.metric(event_type, minutes)];
                // The latest window is incomplete while a partition of the metrics topic is behind.
                // If its count, rate or sum could still grow enough to change the condition's
                // result, the last complete window is read instead.
                windows.into_iter().flatten().find_map(|window| metric.read(window))?
            }
            Field::Lag => self.lag()? as f64,
            // The running age leaves out the time for which Weir had consumers paused or at 0.
            Field::AgeMs if age == Age::Running => {
                self.over_queues(|queue| queue.running_age_ms, u64::max)? as f64
            }
            Field::AgeMs => self.age_ms()? as f64,
            Field::DrainMs => self.drain_ms()? as f64,
            Field::Backlog => self.backlog()? as f64,
            Field::Consumers => self.consumers()?.into(),
            Field::Partitions => self.partitions()?.into(),
            Field::InstancesTotal => self.instances()?.total.into(),
            Field::InstancesLive => self.instances()?.live.into(),
            Field::InstancesReady => self.instances()?.ready.into(),
            Field::InstancesDown => self.instances()?.down.into(),
            Field::GaugeSum(name) => self.gauge(name)?.sum,
            Field::GaugeAvg(name) => self.gauge(name)?.avg,
            Field::GaugeMin(name) => self.gauge(name)?.min,
            Field::GaugeMax(name) => self.gauge(name)?.max,
            Field::Availability(minutes) => self.health(*minutes)?.availability?,
            Field::MissedBeats(minutes) => self.health(*minutes)?.missed_beats.into(),
            Field::Flaps(minutes) => self.health(*minutes)?.flaps.into(),
            Field::LettersWaiting => letters()?.waiting as f64,
            Field::LettersParked => letters()?.parked as f64,
            Field::LettersOverflow => letters()?.overflow as f64,
            Field::LettersDepth => letters()?.depth() as f64,
            Field::LettersOldestAgeMs => letters()?.oldest_age_ms as f64,
            Field::LettersFailureRate
                if is_firing && readings.is_failure_rate_partial(self.service(), now) =>
            {
                return None;
            }
            // With no attempts the rate is 0, so a rule that has paused the service releases it.
            Field::LettersFailureRate => letters()?.failure_rate.unwrap_or(0.0),
            Field::AlarmsWaiting => alarms()?.waiting as f64,
            Field::AlarmsEscalated => alarms()?.escalated as f64,
            Field::AlarmsOldestAgeMs => alarms()?.oldest_age_ms as f64,
            Field::AlarmsWaitMs => alarms()?.wait_ms?,
            Field::AlarmsDeliveryMs => alarms()?.delivery_ms?,
            Field::ReceiverLatencyMs(name) => alarms()?.receivers.get(name)?.latency_ms?,
            Field::ReceiverStatus(name) => {
                let receiver = alarms()?.receivers.remove(name)?;
                // After a restart, a receiver that is down shows a better status until its circuit
                // breaker opens.
                let is_unproven =
                    receiver.succeeded == 0 && receiver.status != ReceiverStatus::Down;
                let is_known =
                    receiver.status != ReceiverStatus::Unknown && !(is_firing && is_unproven);
                return is_known.then_some(Value::Status(receiver.status.as_str()));
            }
        }))
    }
}
