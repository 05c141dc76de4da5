//! The status of each queue: the verdict on its lag, or `paused` where there is evidence of that.

use super::Fleet;
use super::effect::Effect;
use super::instance::Instance;
use super::service::Service;
use crate::domain::lag::{Lag, LagSettings, PauseRequest};
use crate::events::{GroupStatus, Health, HealthKind, Millis, QueueName};

impl Fleet {
    /// Heartbeats confirm a pause without any change in lag, and a queue may have no group at all.
    /// So the stopped queues are reviewed with each report of progress. Says whether there is a
    /// change in which queues are stopped.
    pub(crate) fn review_stopped_queues(&mut self, now: Millis, effects: &mut Vec<Effect>) -> bool {
        let mut stopped = Vec::new();
        for service in self.services.values_mut() {
            let names = service.record.queues.keys().filter(|name| service.is_stopped(name));
            for name in Vec::from_iter(names.cloned()) {
                let (lag, settings) = (&self.observed.lag, &self.settings.lag);
                if service.review_queue(&name, lag, settings, now, effects) {
                    self.changed.services.insert(service.name.clone());
                }
                stopped.push((service.name.clone(), name));
            }
        }
        std::mem::replace(&mut self.observed.stopped, stopped) != self.observed.stopped
    }
}

impl Service {
    /// Whether the queue is paused, or scaled to nothing.
    pub fn is_stopped(&self, queue: &QueueName) -> bool {
        let control = self.record.control.as_ref();
        control.is_some_and(|control| {
            control.pauses(queue)
                || control.queues.get(queue).is_some_and(|queue| queue.consumers == Some(0))
        })
    }

    /// Whether the queue is to stop, and what the live instances say to that.
    pub(crate) fn pause_request(&self, queue: &QueueName) -> PauseRequest {
        if !self.is_stopped(queue) {
            return PauseRequest::None;
        }
        match self.live().filter_map(|instance| self.still_consumes(instance, queue)).max() {
            Some(true) => PauseRequest::Contradicted,
            Some(false) => PauseRequest::Confirmed,
            None => PauseRequest::Unconfirmed,
        }
    }

    /// What the instance's last heartbeat says of a queue that is to stop, if it says anything.
    fn still_consumes(&self, instance: &Instance, queue: &QueueName) -> Option<bool> {
        let beat = instance.beat.as_ref()?;
        let group = self.record.queues.get(queue)?.group.as_deref();
        if group.is_some() && beat.uncontrolled.iter().any(|one| one.group.as_deref() == group) {
            return Some(true);
        }
        let report = beat.queues.iter().find(|report| report.name == *queue);
        let is_paused = self.record.control.as_ref()?.pauses(queue);
        match report.map(|report| (report.paused, report.consumers)) {
            Some((Some(true), _) | (_, Some(0))) => Some(false),
            Some((Some(false), _)) => Some(true),
            Some((None, Some(_))) if !is_paused => Some(true),
            None if !instance.record.details.queues.contains(queue) => None,
            // A minimal client says only which control record it has applied.
            _ => (beat.generation == Some(self.generation())).then_some(false),
        }
    }

    /// Brings the queue's status in line with its lag and its instances. Says whether it changed.
    pub(crate) fn review_queue(
        &mut self,
        name: &QueueName,
        lag: &Lag,
        settings: &LagSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let queue = self.record.queues.get(name);
        let measured = queue.and_then(|queue| lag.queue(queue.group.as_ref()?, &queue.topics));
        let is_ignored = measured.as_ref().is_some_and(|lag| lag.ignores_pause);
        let unmeasured = || (GroupStatus::Unknown, "its lag is not measured".into());
        let verdict = measured.map_or_else(unmeasured, |lag| (lag.status, lag.reason));
        let was_paused = self.verdicts.get(name) == Some(&GroupStatus::Paused);
        let (status, reason) = match (self.pause_request(name), verdict.0) {
            // A verdict of "paused" outlasts the resume by up to one sample.
            (PauseRequest::None, GroupStatus::Paused) => return false,
            _ if is_ignored => verdict,
            (PauseRequest::Confirmed, status) if status != GroupStatus::Stalled => {
                (GroupStatus::Paused, "its instances have stopped it".into())
            }
            (PauseRequest::Unconfirmed, GroupStatus::Unknown) if was_paused => return false,
            _ => verdict,
        };
        // After a restore, a verdict takes up to a window to come. Until then it is shown as
        // unknown, but that is no news of the queue.
        let is_early = self.history.lost_at.is_some_and(|at| now - at < settings.verdict_ms());
        if status == GroupStatus::Unknown && is_early && !self.verdicts.contains_key(name) {
            return false;
        }
        self.set_verdict(name, status, reason, now, effects)
    }

    fn set_verdict(
        &mut self,
        queue: &QueueName,
        status: GroupStatus,
        reason: String,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> bool {
        self.verdicts.insert(queue.clone(), status);
        let previous = self.record.statuses.get(queue).copied().unwrap_or(GroupStatus::Unknown);
        if status != previous {
            self.record.statuses.insert(queue.clone(), status);
            self.changed.record = true;
            let health = self.transition(HealthKind::Queue, previous, status, reason, now);
            effects.push(Effect::PublishHealth(Health { queue: Some(queue.clone()), ..health }));
        }
        status != previous
    }

    pub fn review_queues_after_command(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        for name in self.record.queues.keys().cloned().collect::<Vec<_>>() {
            if !self.is_stopped(&name) && self.verdicts.get(&name) == Some(&GroupStatus::Paused) {
                let reason = "told to run, and not measured since".into();
                self.set_verdict(&name, GroupStatus::Unknown, reason, now, effects);
            }
        }
    }
}
