//! Why some dead letters are not being retried, in the words that the API, the CLI and the console
//! show.
//!
//! A *backlog* is the waiting letters that have the same service, queue, target (the dependency
//! that was called) and way of being retried. While a backlog is *held*, as when its target is
//! down, none of its letters is retried. A service's *control topic* is its own topic, on which
//! Weir tells it to retry letters.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::dead_letters::{BacklogId, Hold, Letters};
use crate::domain::delivery::digest;
use crate::domain::machine::to_json;
use crate::events::{DependencyName, QueueName, ServiceName};

/// Letters that make no attempt for the same reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HoldView {
    pub service: ServiceName,
    pub target: Option<DependencyName>,
    #[schema(inline)]
    pub hold: Hold,
    /// The number of letters that are held.
    pub letters: u64,
    #[serde(default)]
    pub queue: Option<QueueName>,
    /// The hold in words.
    #[serde(default)]
    pub reason: String,
    /// What ends the hold.
    #[serde(default)]
    pub cure: String,
    /// Identifies the letters that are held together. Letters of one target differ in it if their
    /// policies do.
    #[serde(rename = "lane", default)]
    pub backlog: String,
}

/// Returns a view of each backlog that is held.
pub fn holds(letters: &Letters) -> impl Iterator<Item = HoldView> {
    letters.store().schedule().backlogs().iter().filter_map(|(id, backlog)| {
        let hold = backlog.hold?;
        let (reason, cure) = match letters.control_topic_fault(&id.service) {
            Some(fault) if hold == Hold::NoControlTopic => (fault.reason.as_str(), fault.cure),
            _ => explain(hold, letters.is_shared_breaker_open(id)),
        };
        let pooled = match id.is_pooled {
            true => "; these letters wait together, since their service names too many targets or queues",
            false => "",
        };
        Some(HoldView {
            service: id.service.clone(),
            target: id.target.clone(),
            hold,
            letters: backlog.by_age().len() as u64,
            queue: id.queue.clone(),
            reason: format!("{reason}{pooled}"),
            cure: cure.into(),
            backlog: backlog_digest(id),
        })
    })
}

/// Returns a short id for a backlog, by which a letter's view is matched with its [`HoldView`].
pub fn backlog_digest(id: &BacklogId) -> String {
    format!("{:016x}", digest(&[&to_json(id)])[0])
}

/// Returns why the letters are held, and what ends that.
fn explain(hold: Hold, is_shared_breaker_open: bool) -> (&'static str, &'static str) {
    match hold {
        Hold::Unknown => (
            "Weir does not know yet how the service and the target are",
            "this ends once Weir has started and caught up; if it lasts, see weir status",
        ),
        Hold::Paused => {
            ("the service or its queue is paused", "resume it; weir explain says what pauses it")
        }
        Hold::TargetDown => ("the target is down", "bring the dependency of that name up again"),
        Hold::NoInstance => {
            ("the service has no live instance", "start an instance of the service")
        }
        Hold::OldClient => (
            "no live instance of the service has the capability retry-topic",
            "upgrade the service's Weir client and give it a retry handler, or set control_topic in a policy",
        ),
        Hold::NoConsumer => (
            "no live instance offers replays to the queue",
            "start an instance with that queue and a current client, or replay the letters with --to-topic",
        ),
        Hold::NoControlTopic => (
            "Weir cannot create or write the service's control topic",
            "check the topic's brokers and ACLs",
        ),
        Hold::NoRedis => ("Redis is away", "bring Redis back, since these attempts go through it"),
        Hold::Breaker if is_shared_breaker_open => (
            "the target's breaker is open for all services, since the last attempts of three or more failed",
            "repair the target; Weir tries one letter now and then, and goes on once that is answered",
        ),
        Hold::Breaker => (
            "this service's own breaker for the target is open, since its last attempts all failed",
            "repair the target, or discard the letters that it cannot take; Weir tries one letter now and then, and goes on once that is answered",
        ),
    }
}
