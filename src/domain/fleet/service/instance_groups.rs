//! Recognises a *per-instance* queue: one that each instance reads in a consumer group of its own,
//! as for cache invalidation. No instance can take over another's records, so Weir never scales it.
//!
//! A client may declare such a queue. Otherwise the groups that the instances register show it.

use std::collections::BTreeSet;

use super::coordinator::Service;
use super::instance::Instance;
use crate::domain::lag::Registrant;
use crate::events::{GroupName, InstanceId, QueueName, QueueSpec, Registration};

impl Service {
    /// Returns each group in which the queue is read, with its topics. No topics stand for all.
    pub fn subscriptions(&self, name: &QueueName) -> BTreeSet<(&GroupName, &Vec<String>)> {
        let Some(queue) = self.metadata.queues().get(name) else { return BTreeSet::new() };
        let mut all = BTreeSet::from_iter(queue.subscriptions());
        if queue.per_instance {
            all.extend(self.live_groups(name).into_iter().map(|(_, it)| (it, &queue.topics)));
        }
        all
    }

    /// Returns the instances' own groups for the per-instance queues, also of those that are gone.
    pub fn instance_groups(&self) -> impl Iterator<Item = (&GroupName, &InstanceId)> {
        let queues = self.metadata.queues().iter().filter(|(_, queue)| queue.per_instance);
        queues.flat_map(move |(name, _)| {
            let all = self.membership.instances().iter();
            all.filter_map(move |(id, it)| Some((it.record.details.group_of(name)?, id)))
        })
    }

    /// Returns what an instance from `instance_groups` is to its group by now.
    pub fn registrant(&self, id: &InstanceId, group: &GroupName) -> Registrant {
        let record = self.membership.instances().get(id).map(|instance| &instance.record);
        match record.filter(|it| it.details.groups.iter().any(|(_, own)| own == group)) {
            None => Registrant::Nobody,
            Some(record) if record.state.is_gone() => Registrant::FormerInstance,
            Some(_) => Registrant::LiveInstance,
        }
    }

    /// Decides anew which of a registration's queues are per-instance, before the metadata takes
    /// their groups. Returns whether that has changed for any.
    pub(super) fn follow_instance_groups(&mut self, registration: &Registration) -> bool {
        let mut has_changed = false;
        for spec in &registration.queues {
            let known = self.metadata.queues().get(&spec.name);
            let was = known.is_some_and(|known| known.per_instance);
            let group = known.and_then(|known| known.group.as_ref());
            let is_usual = group.is_none() || group == spec.group.as_ref();
            if !was && is_usual && spec.per_instance != Some(true) {
                continue;
            }
            let keeps_group = self.live_groups(&spec.name).iter().any(|it| Some(it.1) == group);
            let is = spec.per_instance.or_else(|| self.compare_groups(registration, spec));
            let is = is.unwrap_or(was);
            self.metadata.set_per_instance(&spec.name, is, keeps_group);
            has_changed |= is != was;
        }
        has_changed
    }

    /// Returns whether the instances' groups show the queue to be per-instance, or `None` if they
    /// leave it open. A deploy that renames a shared group shows two groups too, but in different
    /// versions, or with several instances in one of them.
    fn compare_groups(&self, registration: &Registration, spec: &QueueSpec) -> Option<bool> {
        let own = spec.group.as_ref()?;
        let live = self.live_groups(&spec.name);
        let distinct = BTreeSet::from_iter(live.iter().map(|(_, group)| *group)).len();
        let peers = live.iter().filter(|(it, _)| it.record.details.version == registration.version);
        if distinct == live.len() && peers.count() > 1 {
            return Some(true);
        }
        let all = self.membership.instances().values();
        let sharing = all.filter(|it| it.record.details.group_of(&spec.name) == Some(own));
        (distinct == 1 && sharing.count() > 1).then_some(false)
    }

    fn live_groups(&self, queue: &QueueName) -> Vec<(&Instance, &GroupName)> {
        (self.membership.controllable())
            .filter_map(|(_, instance)| Some((instance, instance.record.details.group_of(queue)?)))
            .collect()
    }
}
