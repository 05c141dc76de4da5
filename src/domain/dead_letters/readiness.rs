//! Decides whether a *backlog*, the waiting dead letters of one service, target and queue, is on
//! *hold*: must wait although it is due. That depends mostly on the *conditions* from the *fleet
//! shard*, the part of Weir that tracks all services: which services are paused, which instances
//! are live and which targets are down.

use super::breakers::Breakers;
use super::control_topics::ControlTopics;
use super::hold::Hold;
use super::store::BacklogId;
use crate::domain::delivery::{Conditions, ServiceConditions};
use crate::events::{DependencyStatus, Millis};

/// The fleet shard sends conditions every second, so older ones mean that the fleet shard is away.
const MAX_CONDITIONS_AGE: Millis = 5_000;

/// The last conditions from the fleet shard, and the state of the work queue in Redis. Neither is
/// stored.
#[derive(Default)]
pub struct Readiness {
    conditions: Conditions,
    conditions_at: Millis,
    is_work_queue_up: bool,
}

impl Readiness {
    pub fn set_conditions(&mut self, conditions: Conditions, at: Millis) {
        (self.conditions, self.conditions_at) = (conditions, at);
    }

    pub fn set_work_queue_up(&mut self, is_up: bool) {
        self.is_work_queue_up = is_up;
    }

    /// Returns the conditions of a service, unless they are unknown or too old.
    pub fn service(&self, name: &str, now: Millis) -> Option<&ServiceConditions> {
        self.conditions
            .services
            .get(name)
            .filter(|_| now - self.conditions_at <= MAX_CONDITIONS_AGE)
    }

    /// Returns whether the service had a live instance in the last conditions, however old they are.
    pub fn has_instances(&self, name: &str) -> bool {
        self.conditions.services.get(name).is_some_and(|service| !service.instances.is_empty())
    }

    /// Returns whether only a circuit breaker can tell that the backlog's target is down, because
    /// no probe or heartbeat gives the target a status. A *pooled* backlog without a target may
    /// have letters of any target.
    pub fn needs_breaker(&self, backlog: &BacklogId, now: Millis) -> bool {
        backlog.target.as_ref().map_or(backlog.is_pooled, |target| {
            let service = self.service(&backlog.service, now);
            service.and_then(|service| *service.targets.get(target)?).is_none()
        })
    }

    /// Returns why a backlog's letters must wait. If several holds apply, the first in the array
    /// below wins.
    pub fn hold(
        &self,
        backlog: &BacklogId,
        breakers: &Breakers,
        control_topics: &ControlTopics,
        now: Millis,
    ) -> Option<Hold> {
        let Some(service) = self.service(&backlog.service, now) else {
            return Some(Hold::Unknown);
        };
        // A target is missing until its first status is in, and `None` if nothing reports on it.
        let status = match backlog.target.as_ref().map(|target| service.targets.get(target)) {
            Some(None) => return Some(Hold::Unknown),
            Some(Some(status)) => *status,
            None => None,
        };
        let is_breaker_open = status.is_none() && breakers.next_probe(backlog).is_some();
        // A service with too many backlogs gets a pooled one, which may have letters of any queue.
        let is_paused = service.paused
            || (backlog.is_pooled && !service.paused_queues.is_empty())
            || backlog.queue.as_ref().is_some_and(|queue| service.paused_queues.contains(queue));
        // An attempt is either a command on the service's own control topic, or *dispatched*:
        // queued in Redis for one of Weir's workers. A command needs Weir to have checked that
        // topic, and one of the `retry_readers`, the instances whose client reads it.
        let uses_topic = backlog.uses_service_topic();
        [
            is_paused.then_some(Hold::Paused),
            (status == Some(DependencyStatus::Down)).then_some(Hold::TargetDown),
            (backlog.needs_instance && service.instances.is_empty()).then_some(Hold::NoInstance),
            (uses_topic && service.retry_readers.is_empty()).then_some(Hold::OldClient),
            (backlog.needs_consumer && service.replayers(backlog.queue.as_ref()).is_empty())
                .then_some(Hold::NoConsumer),
            control_topics.hold(&backlog.service).filter(|_| uses_topic),
            (backlog.is_dispatched && !self.is_work_queue_up).then_some(Hold::NoRedis),
            is_breaker_open.then_some(Hold::Breaker),
        ]
        .into_iter()
        .flatten()
        .next()
    }
}
