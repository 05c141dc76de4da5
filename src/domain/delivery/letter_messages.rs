//! The messages between two kinds of *shard*, or partition of Weir's state: the *letter shards*,
//! which retry dead letters, and the one *fleet shard*, which knows the state of all services.
//!
//! A letter shard sends a [`LetterReading`] about once a second, and the fleet shard answers with
//! the [`Conditions`] of the services that the reading names. Neither side stores these messages. A
//! letter's *target* is the system that its failed call went to.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::events::{
    DependencyName, DependencyStatus, GroupName, InstanceId, Labels, Millis, QueueName, ServiceName,
};

/// The services whose conditions a letter shard needs, each with the targets of its letters.
pub type Interests = BTreeMap<ServiceName, BTreeSet<DependencyName>>;

/// The labels of each service that a retry policy selects by its labels.
pub type PolicyLabels = BTreeMap<ServiceName, Labels>;

/// What a letter shard tells the fleet shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LetterReading {
    pub shard: i32,
    /// The number of partitions of `weir.delivery-journal`, each of which is one shard.
    pub shards: i32,
    pub services: BTreeMap<ServiceName, LetterFigures>,
    #[serde(default)]
    pub coverage: Coverage,
    /// Whether so many service names compete for the shard's memory that it needs
    /// [`Conditions::known`] to tell the real ones.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_known: bool,
    pub interests: Interests,
    /// When the shard was restored with letters. The failure rates in `services` leave out the
    /// attempts before that time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_at: Option<Millis>,
    /// The load on each target in [`Conditions::budgets`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub budgeted: BTreeMap<DependencyName, RetryLoad>,
}

/// A letter shard's attempts at one target that has a `max_rate`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RetryLoad {
    pub at: Millis,
    /// The letters that could make an attempt within a second.
    pub due: u64,
    /// The attempts so far that the target has answered, if only to refuse the letter.
    pub answered: u64,
    /// The attempts so far that failed as they would under overload.
    pub failed: u64,
}

/// Which of a shard's services have their figures in a reading. A service that is covered but
/// missing from the reading has no letters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Coverage {
    #[default]
    All,
    /// Too many services have letters, so the reading has only the largest. The fleet shard answers
    /// with the names of the services that it knows.
    Largest,
    /// The reading has the services that the fleet shard knows, and the largest of the others.
    Known,
}

/// The counts of one service's dead letters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LetterFigures {
    pub waiting: u64,
    pub parked: u64,
    /// The letters that wait in Kafka until the service has room. They are in neither count above.
    pub overflow: u64,
    /// The time since the oldest waiting letter arrived or was replayed.
    pub oldest_age_ms: u64,
    /// The share of the last minute's attempts that failed.
    pub failure_rate: Option<f64>,
    /// The attempts that succeeded since the shard last changed its owner.
    pub succeeded: u64,
    /// The attempts that failed since the shard last changed its owner.
    pub failed: u64,
}

impl LetterFigures {
    /// Returns the number of letters that have no final outcome.
    pub fn depth(&self) -> u64 {
        self.waiting + self.parked + self.overflow
    }
}

/// What the fleet shard tells a letter shard, which decides from it whether letters may be retried.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    pub services: BTreeMap<ServiceName, ServiceConditions>,
    /// For each target, the versions of the ready instances of the service with the same name. A
    /// retry policy can have parked letters replayed when a new version appears.
    pub versions: BTreeMap<DependencyName, BTreeSet<String>>,
    /// The services that the fleet shard knows, if the reading asked for them or could not cover
    /// all that have letters. Names that were heard only once are left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known: Option<BTreeSet<ServiceName>>,
    /// The labels of the shard's services, with or without letters, if any policy selects by labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<PolicyLabels>,
    /// The shard's attempts per second at each target that has a `max_rate`. The rate is `None`
    /// while `auto` sets no limit.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub budgets: BTreeMap<DependencyName, Option<f64>>,
}

/// The state of one service, as far as it decides whether the service's letters may be retried.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceConditions {
    pub paused: bool,
    pub paused_queues: BTreeSet<QueueName>,
    /// Some of the instances that can be given an attempt, sorted by id.
    pub instances: Vec<InstanceId>,
    /// Like `instances`, but only instances that read the service's own topic of retry commands.
    pub retry_readers: Vec<InstanceId>,
    /// Whether one of `retry_readers` has been live for a minute. A service that takes a new name
    /// with each start never gets that far.
    pub is_established: bool,
    /// The status of each target of the service's letters. It is `None` if nothing probes the
    /// target or reports on it. A target is missing while the fleet shard still waits for its first
    /// status.
    pub targets: BTreeMap<DependencyName, Option<DependencyStatus>>,
    pub consumers: Consumers,
}

impl ServiceConditions {
    /// Returns the instances that take replays for a queue. Without one, those of any queue will do.
    pub fn replayers(&self, queue: Option<&QueueName>) -> &[InstanceId] {
        let mut queues = self.consumers.queues.iter();
        queues
            .find(|(name, it)| queue.is_none_or(|own| own == *name) && !it.instances.is_empty())
            .map_or(&[], |(_, it)| it.instances.as_slice())
    }
}

/// What decides whether a service's failed Kafka records can be replayed to their consumers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Consumers {
    /// Whether Weir knows of a client of the service, which need not be running.
    pub has_client: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub queues: BTreeMap<QueueName, QueueConsumers>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueConsumers {
    pub group: Option<GroupName>,
    pub topics: Vec<String>,
    /// Whether the queue's client runs a replayed record through the queue's handler. This stays
    /// true while the service is down.
    pub takes_replays: bool,
    /// Some of the instances that can be given such a record now, sorted by id.
    pub instances: Vec<InstanceId>,
}
