//! Finds in a service's heartbeats an *excuse*: a reason other than a stall why records may wait.

use super::coordinator::Service;
use super::instance::Instance;
use crate::domain::lag::Excuse;
use crate::events::{GroupName, Millis, QueueName};

/// How long after a change of its status an instance may still be restarting.
const RESTART_TIME: Millis = 10_000;

impl Service {
    /// Returns the best excuse of the instances that read the queue in this group.
    pub fn excuse(&self, queue: &QueueName, group: &GroupName, now: Millis) -> Excuse {
        let is_shared = !self.metadata.is_per_instance(queue);
        let readers = self.membership.instances().values().filter(|it| {
            it.record.state.has_client
                && it.names_queue(queue)
                && (is_shared || it.record.details.group_of(queue) == Some(group))
        });
        readers.map(|instance| excuse_of(instance, queue, now)).max().unwrap_or_default()
    }
}

fn excuse_of(instance: &Instance, queue: &QueueName, now: Millis) -> Excuse {
    // A pause is taken to go on while later heartbeats wait unread.
    let mut reports = instance.last_heartbeat().into_iter().flat_map(|beat| &beat.queues);
    let is_paused = reports.any(|it| it.name == *queue && it.paused_by_application == Some(true));
    // An application that pauses on an open circuit breaker may also report `down`, so the pause
    // counts until its instance is gone.
    let state = instance.record.state;
    if is_paused && !state.is_gone() {
        Excuse::PausedByApplication
    } else if now - instance.record.since < RESTART_TIME
        || (state.is_live() && !instance.is_heard_lately(now))
    {
        Excuse::Restart
    } else {
        Excuse::None
    }
}
