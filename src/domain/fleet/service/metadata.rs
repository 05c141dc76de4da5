//! A service's description, queues and dependencies, as registrations, heartbeats and the config
//! file give them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::changes::Changes;
use crate::domain::lag::{Lag, QueueLag};
use crate::events::{
    DependencyName, GroupName, Invalid, QueueName, QueueSpec, Registration, limits,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Queue {
    pub group: Option<GroupName>,
    /// An empty list stands for every topic of the group.
    pub topics: Vec<String>,
    /// Whether the last instance that registered the queue runs replayed records through its handler.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replay: bool,
}

impl Queue {
    pub fn consumes(&self, topic: &str) -> bool {
        self.topics.is_empty() || self.topics.iter().any(|own| own == topic)
    }

    /// Returns the lag of the queue's topics, or `None` if it has no group that has been sampled.
    pub fn lag(&self, lag: &Lag) -> Option<QueueLag> {
        lag.queue(self.group.as_ref()?, &self.topics)
    }
}

#[derive(Debug, Default)]
pub struct Metadata {
    description: Option<String>,
    is_listed: bool,
    dependencies: Vec<DependencyName>,
    queues: BTreeMap<QueueName, Queue>,
    /// What is left to do after a change: `record` asks for the service to be stored again, and
    /// `targets` for an update of the consumer groups and URLs that Weir observes.
    changes: Changes,
}

impl Metadata {
    pub fn restore(
        description: Option<String>,
        is_listed: bool,
        dependencies: Vec<DependencyName>,
        queues: BTreeMap<QueueName, Queue>,
    ) -> Self {
        Self { description, is_listed, dependencies, queues, changes: Changes::default() }
    }

    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }

    /// Returns whether the config file lists the service.
    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    pub fn dependencies(&self) -> &[DependencyName] {
        &self.dependencies
    }

    pub fn queues(&self) -> &BTreeMap<QueueName, Queue> {
        &self.queues
    }

    pub fn group_of(&self, queue: &QueueName) -> Option<&GroupName> {
        self.queues.get(queue)?.group.as_ref()
    }

    /// Fails if adding these queues would take the service over its limit.
    pub fn check_queue_limit<'a>(
        &self,
        queues: impl Iterator<Item = &'a QueueName>,
    ) -> Result<(), Invalid> {
        let new = queues.filter(|name| !self.queues.contains_key(*name)).count();
        limits::at_most(
            "queues of one service (forget those that are gone)",
            self.queues.len() + new,
            limits::QUEUES,
        )
    }

    /// Applies a registration, a heartbeat or an entry of the config file. Whatever it leaves out
    /// stays as it was, and a known queue changes only if its spec names a consumer group.
    /// Returns whether a queue is new.
    pub fn update(
        &mut self,
        description: Option<&String>,
        dependencies: &[DependencyName],
        queues: &[QueueSpec],
    ) -> bool {
        if description.is_some() && description != self.description.as_ref() {
            self.description = description.cloned();
            self.changes.record = true;
        }
        if !dependencies.is_empty() && dependencies != self.dependencies {
            self.dependencies = dependencies.to_vec();
            self.changes.record = true;
        }
        let mut has_new_queue = false;
        for spec in queues {
            let known = self.queues.get(&spec.name);
            let replay = known.is_some_and(|known| known.replay);
            let queue = Queue { group: spec.group.clone(), topics: spec.topics.clone(), replay };
            if known.is_none_or(|known| queue.group.is_some() && *known != queue) {
                has_new_queue |= self.queues.insert(spec.name.clone(), queue).is_none();
                self.changes.record = true;
                self.changes.targets = true;
            }
        }
        has_new_queue
    }

    /// Notes which of a registration's queues take replayed records.
    pub fn note_replays(&mut self, registration: &Registration) {
        for spec in &registration.queues {
            let replay = registration.can(Registration::REPLAY) && spec.replay != Some(false);
            if let Some(queue) = self.queues.get_mut(&spec.name) {
                self.changes.record |= std::mem::replace(&mut queue.replay, replay) != replay;
            }
        }
    }

    pub fn set_listed(&mut self, is_listed: bool) {
        self.is_listed = is_listed;
        self.changes.record = true;
    }

    /// Removes a queue, and returns whether it was known.
    pub fn remove_queue(&mut self, queue: &QueueName) -> bool {
        self.changes.targets = true;
        self.queues.remove(queue).is_some()
    }

    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }
}
