//! The status of each queue of a service. It is the status of the queue's lag, or `paused` once the
//! instances confirm a pause or a scale to 0.

use std::collections::{BTreeMap, BTreeSet};

use super::desired::DesiredState;
use super::instance::Instance;
use super::membership::Membership;
use super::metadata::Metadata;
use crate::domain::fleet::health_events::status_change;
use crate::domain::lag::{LagSettings, PauseRequest, QueueLag};
use crate::events::{GroupStatus, Health, HealthKind, Millis, QueueName};

#[derive(Debug, Default)]
pub struct QueueStatuses {
    /// The statuses that this node knows. They are not stored.
    current: BTreeMap<QueueName, GroupStatus>,
    /// The statuses that were last published, by this node or before a takeover. They are stored.
    published: BTreeMap<QueueName, GroupStatus>,
    /// The queues that their application has paused, which no resume by Weir ends.
    paused_by_application: BTreeSet<QueueName>,
    restored_at: Option<Millis>,
}

impl QueueStatuses {
    /// Takes over the published statuses. Only `paused` is trusted before the lag has been read
    /// again.
    pub fn restore(published: BTreeMap<QueueName, GroupStatus>, now: Millis) -> Self {
        let mut current = published.clone();
        current.retain(|_, status| *status == GroupStatus::Paused);
        Self { current, published, restored_at: Some(now), ..Self::default() }
    }

    pub fn published(&self) -> &BTreeMap<QueueName, GroupStatus> {
        &self.published
    }

    pub fn get(&self, queue: &QueueName) -> GroupStatus {
        self.current.get(queue).copied().unwrap_or(GroupStatus::Unknown)
    }

    pub fn remove(&mut self, queue: &QueueName) {
        self.current.remove(queue);
        self.published.remove(queue);
        self.paused_by_application.remove(queue);
    }

    /// Updates a queue's status. Returns the health event to publish, if the status has changed.
    /// `pause` is the result of [`pause_request`].
    pub fn update(
        &mut self,
        queue: &QueueName,
        lag: Option<QueueLag>,
        pause: PauseRequest,
        settings: &LagSettings,
        now: Millis,
    ) -> Option<Health> {
        // `ignores_pause` means that the group still commits although its instances say that they
        // have stopped.
        let ignores_pause = lag.as_ref().is_some_and(|lag| lag.ignores_pause);
        let is_by_application = lag.as_ref().is_some_and(|lag| lag.is_paused_by_application);
        self.paused_by_application.remove(queue);
        self.paused_by_application.extend(is_by_application.then(|| queue.clone()));
        let unmeasured = || (GroupStatus::Unknown, "its lag is not measured".into());
        let measured = lag.map_or_else(unmeasured, |lag| (lag.status, lag.reason));
        let was_paused = self.get(queue) == GroupStatus::Paused;
        let (status, reason) = match (pause, measured.0) {
            // The lag's status stays `paused` after a resume, until the lag is read again.
            (PauseRequest::None, GroupStatus::Paused) if !is_by_application => return None,
            _ if ignores_pause => measured,
            (PauseRequest::Confirmed, status) if status != GroupStatus::Stalled => {
                (GroupStatus::Paused, "its instances have stopped it".into())
            }
            (PauseRequest::Unconfirmed, GroupStatus::Unknown) if was_paused => return None,
            _ => measured,
        };
        // After a takeover, the lag's status is unknown for up to `verdict_ms`, which exceeds
        // `lag.window`. That says nothing about the queue, so it is not published.
        let is_warming_up = self.restored_at.is_some_and(|at| now - at < settings.verdict_ms());
        if status == GroupStatus::Unknown && is_warming_up && !self.current.contains_key(queue) {
            return None;
        }
        self.set(queue, status, reason, now)
    }

    /// Ends the `paused` status of a queue that may run again. Returns the event to publish.
    pub fn resume(&mut self, queue: &QueueName, now: Millis) -> Option<Health> {
        if self.get(queue) != GroupStatus::Paused || self.paused_by_application.contains(queue) {
            return None;
        }
        self.set(queue, GroupStatus::Unknown, "told to run, and not measured since".into(), now)
    }

    fn set(
        &mut self,
        queue: &QueueName,
        status: GroupStatus,
        reason: String,
        now: Millis,
    ) -> Option<Health> {
        self.current.insert(queue.clone(), status);
        let previous = self.published.get(queue).copied().unwrap_or(GroupStatus::Unknown);
        (status != previous).then(|| {
            self.published.insert(queue.clone(), status);
            let event = status_change(HealthKind::Queue, previous, status, reason, now);
            Health { queue: Some(queue.clone()), ..event }
        })
    }
}

/// Returns whether the queue is told to stop, and whether its live instances confirm that.
pub fn pause_request(
    queue: &QueueName,
    desired: &DesiredState,
    metadata: &Metadata,
    membership: &Membership,
) -> PauseRequest {
    if !desired.stops(queue) {
        return PauseRequest::None;
    }
    let answers =
        membership.live().filter_map(|instance| still_consumes(instance, queue, desired, metadata));
    // One instance that still consumes outweighs all that have stopped.
    match answers.max() {
        Some(true) => PauseRequest::Contradicted,
        Some(false) => PauseRequest::Confirmed,
        None => PauseRequest::Unconfirmed,
    }
}

/// Returns whether the instance still consumes a stopped queue, if its last heartbeat tells.
fn still_consumes(
    instance: &Instance,
    queue: &QueueName,
    desired: &DesiredState,
    metadata: &Metadata,
) -> Option<bool> {
    let heartbeat = instance.heartbeat()?;
    let group = metadata.queues().get(queue)?.group.as_deref();
    if group.is_some()
        && heartbeat.uncontrolled.iter().any(|consumer| consumer.group.as_deref() == group)
    {
        return Some(true);
    }
    match instance.report(queue).map(|report| (report.paused, report.consumers)) {
        Some((Some(true), _) | (_, Some(0))) => Some(false),
        Some((Some(false), _)) => Some(true),
        Some((None, Some(_))) if !desired.pauses(queue) => Some(true),
        None if !instance.names_queue(queue) => None,
        // A minimal client reports only which control record it has applied. Every record from
        // `command_generation` on has the same pauses and totals, and only throttles differ.
        _ => (desired.command_generation()..=desired.generation())
            .contains(&heartbeat.generation?)
            .then_some(false),
    }
}
