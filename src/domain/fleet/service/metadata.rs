//! A service's description, queues and dependencies, as registrations, heartbeats and the config
//! file give them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::changes::Changes;
use crate::domain::lag::{Lag, QueueLag};
use crate::events::{
    DependencyName, GroupName, Invalid, QueueName, QueueSpec, Registration, RetryTopics, limits,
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
    /// Whether each instance reads the queue in a group of its own. `group` is then one of those.
    #[serde(rename = "perInstance", skip_serializing_if = "std::ops::Not::not")]
    pub per_instance: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retries: Vec<RetryTopics>,
}

impl Queue {
    /// Returns the queue's group with its topics, and then the groups of its retry topics.
    pub fn subscriptions(&self) -> impl Iterator<Item = (&GroupName, &Vec<String>)> {
        let own = self.group.iter().map(|group| (group, &self.topics));
        own.chain(self.retries.iter().map(|retry| (&retry.group, &retry.topics)))
    }

    pub fn groups(&self) -> impl Iterator<Item = &GroupName> {
        self.subscriptions().map(|(group, _)| group)
    }

    /// Returns whether the queue reads the topic in this group, which is known to be one of its own.
    pub fn reads(&self, group: &GroupName, topic: &str) -> bool {
        let is_main = self.per_instance || self.group.as_ref() == Some(group);
        let mut retries = self.retries.iter().filter(|retry| retry.group == *group);
        (is_main && self.consumes(topic))
            || retries.any(|it| it.topics.iter().any(|it| it == topic))
    }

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

    pub fn is_per_instance(&self, queue: &QueueName) -> bool {
        self.queues.get(queue).is_some_and(|queue| queue.per_instance)
    }

    /// Says whether each instance has a group of its own for the queue. Unless it `keeps_group`,
    /// the next `update` gives the queue another.
    pub fn set_per_instance(&mut self, queue: &QueueName, per_instance: bool, keeps_group: bool) {
        let queue = self.queues.entry(queue.clone()).or_default();
        let has_changed = std::mem::replace(&mut queue.per_instance, per_instance) != per_instance;
        queue.group.take_if(|_| per_instance && !keeps_group);
        self.changes.record |= has_changed;
        self.changes.targets |= has_changed;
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
            let is_new = !self.queues.contains_key(&spec.name);
            let queue = self.queues.entry(spec.name.clone()).or_default();
            let kept = queue.group.as_ref().filter(|_| queue.per_instance);
            let group = kept.or(spec.group.as_ref()).cloned();
            let differs = group != queue.group || spec.topics != queue.topics;
            if is_new || (spec.group.is_some() && differs) {
                (queue.group, queue.topics) = (group, spec.topics.clone());
                has_new_queue |= is_new;
                self.changes.record = true;
                self.changes.targets = true;
            }
        }
        has_new_queue
    }

    /// Notes what only a registration says: its queues' retry topics, and which take replays.
    /// `has_new_groups` says that its instance had not registered these groups before.
    pub fn note_registration(&mut self, registration: &Registration, has_new_groups: bool) {
        for spec in &registration.queues {
            let replay = registration.can(Registration::REPLAY) && spec.replay != Some(false);
            if let Some(queue) = self.queues.get_mut(&spec.name) {
                self.changes.record |= std::mem::replace(&mut queue.replay, replay) != replay;
                self.changes.targets |= queue.per_instance && has_new_groups;
                if queue.retries != spec.retries {
                    queue.retries.clone_from(&spec.retries);
                    (self.changes.record, self.changes.targets) = (true, true);
                }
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
