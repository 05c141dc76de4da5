//! What is stored of one *move*: a `skip` or a `seek` that is under way.

use serde::{Deserialize, Serialize};

use crate::domain::delivery::cut;
use crate::domain::fleet::service::Service;
use crate::domain::fleet::services::Services;
use crate::domain::machine::Position;
use crate::domain::moves::MoveStep;
use crate::events::{
    Command, DeadLetter, GroupName, Millis, OffsetChange, Override, QueueName, ServiceName,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    /// A hash of the override, its time and its position.
    pub id: u64,
    pub group: GroupName,
    #[serde(rename = "override")]
    pub request: Override,
    /// When the broker appended the override.
    pub at: Millis,
    /// Where the override was read.
    pub from: Option<Position>,
    /// The service in whose log the decisions appear, and which gets a skipped record's letter.
    pub service: Option<ServiceName>,
    /// The queue that consumes a skipped record.
    pub queue: Option<QueueName>,
    pub step: MoveStep,
    /// When the step began.
    pub since: Millis,
    /// When Weir gives up on the step.
    pub deadline: Millis,
    /// The old and the new offsets. They are an estimate until the group has been seen empty.
    pub changes: Vec<OffsetChange>,
    /// Whether a decision has said that the group takes long to empty.
    pub is_overdue: bool,
    /// Why the last try of the step did not finish it.
    #[serde(skip)]
    pub obstacle: Option<String>,
}

/// Returns each queue that consumes as the group, with its service and its topics.
pub fn queues_of<'a>(
    group: &'a GroupName,
    services: &'a Services,
) -> impl Iterator<Item = (&'a Service, &'a QueueName, Vec<String>)> {
    services.iter().flat_map(move |service| {
        service.metadata().queues().iter().filter_map(move |(name, queue)| {
            let own = queue.subscriptions().filter(|(own, _)| *own == group);
            let topics = Vec::from_iter(own.map(|(_, topics)| topics.as_slice()));
            (!topics.is_empty()).then(|| (service, name, topics.concat()))
        })
    })
}

/// Returns whether the service has a live instance with a Weir client.
pub fn has_client(service: &Service) -> bool {
    service.membership().controllable().next().is_some()
}

/// Returns the service that a move belongs to, and for a skip its queue. A seek of a group that
/// several services share belongs to none.
pub fn owner(
    group: &GroupName,
    request: &Override,
    services: &Services,
) -> (Option<ServiceName>, Option<QueueName>) {
    let queues = Vec::from_iter(queues_of(group, services));
    if request.command == Command::Seek {
        let first = queues.first().map(|(service, ..)| service.name());
        let is_alone = queues.iter().all(|(service, ..)| Some(service.name()) == first);
        return (first.filter(|_| is_alone).cloned(), None);
    }
    // A queue that lists no topics has all those of its group.
    let best = queues.into_iter().max_by_key(|(service, _, topics)| {
        let names_topic = request.topic.as_ref().is_some_and(|topic| topics.contains(topic));
        (names_topic || topics.is_empty(), has_client(service), names_topic)
    });
    best.map(|(service, queue, _)| (service.name().clone(), queue.clone())).unzip()
}

impl Move {
    pub fn is_dry_run(&self) -> bool {
        self.request.dry_run == Some(true)
    }

    /// Returns whether nothing has been written yet, so that the move can still be called off.
    pub fn is_cancellable(&self) -> bool {
        self.step <= MoveStep::Stopping
    }

    /// Returns the end of the override's `ttl`.
    pub fn expires_at(&self) -> Option<Millis> {
        self.request.ttl.map(|ttl| self.at + ttl.millis())
    }

    /// Returns a skip's dead letter, without its record.
    ///
    /// The id is the same each time that this move writes the letter, so Weir keeps it once. A later
    /// skip of the same record has another id, or it would be dropped as the duplicate of a letter
    /// that may have been discarded since.
    pub fn letter(&self) -> Option<DeadLetter> {
        let Override { topic, partition, offset, by, reason, .. } = &self.request;
        let (topic, partition, offset) = (topic.as_ref()?, (*partition)?, (*offset)?);
        let id = format!("skip-{}-{partition}-{offset}-{:x}", cut(topic, 180), self.id);
        // Without a service, the letter is kept under the name of its group, or else of its topic.
        let service = (self.service.clone())
            .or_else(|| self.group.parse().ok())
            .or_else(|| topic.parse().ok())?;
        let by = by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        let why = reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        Some(DeadLetter {
            queue: self.queue.clone(),
            exception: Some(DeadLetter::SKIPPED.into()),
            error: Some(format!("skipped{by}{why}")),
            // No retry policy applies to a returned letter.
            returned: Some(true),
            ..DeadLetter::new(service, id.parse().ok()?)
        })
    }
}
