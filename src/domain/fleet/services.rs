//! The table of all services. It enforces the fleet's limits, and tracks which services to store.

use std::collections::{BTreeMap, BTreeSet};

use super::effect::Effect;
use super::service::{InstanceRecord, Service, ServiceRecord};
use crate::events::{InstanceId, Invalid, Millis, QueueName, ServiceName, Span, limits};

pub const MAX_SERVICES: usize = 10_000;
const MAX_INSTANCES: usize = 200_000;
pub const MAX_INSTANCES_PER_SERVICE: usize = 10_000;

#[derive(Default)]
pub struct Services {
    by_name: BTreeMap<ServiceName, Service>,
    instance_count: usize,
    /// The services that the next `flush` has to look at.
    touched: BTreeSet<ServiceName>,
    has_removed: bool,
}

/// What a [`flush`](Services::flush) has found.
pub struct Flushed {
    /// The services with a stored change. One that only had routine heartbeats is not among them.
    pub changed: BTreeSet<ServiceName>,
    /// Whether the groups or URLs to observe may have changed.
    pub targets_changed: bool,
}

impl Services {
    pub fn restore(
        records: BTreeMap<ServiceName, ServiceRecord>,
        instances: BTreeMap<(ServiceName, InstanceId), InstanceRecord>,
        now: Millis,
    ) -> Self {
        let mut restored = Self { instance_count: instances.len(), ..Self::default() };
        let mut stored: BTreeMap<_, _> =
            records.into_iter().map(|(name, record)| (name, (record, BTreeMap::new()))).collect();
        for ((service, id), record) in instances {
            stored.entry(service).or_default().1.insert(id, record);
        }
        for (name, (record, instances)) in stored {
            let service = Service::restore(name.clone(), record, instances, now);
            restored.touched.extend(service.has_new_queue().then(|| name.clone()));
            restored.by_name.insert(name, service);
        }
        restored
    }

    pub fn get(&self, name: &str) -> Option<&Service> {
        self.by_name.get(name)
    }

    /// Returns the service, unless only an override has named it.
    pub fn get_known(&self, name: &str) -> Option<&Service> {
        self.get(name).filter(|service| service.is_known())
    }

    /// Returns the services in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Service> {
        self.by_name.values()
    }

    #[cfg(test)]
    pub fn instance_count(&self) -> usize {
        self.instance_count
    }

    /// Returns a service for changing, and creates it if it is new and the limit allows.
    pub fn admit(&mut self, name: &ServiceName) -> Result<&mut Service, Invalid> {
        if !self.by_name.contains_key(name) {
            limits::at_most("services", self.by_name.len() + 1, MAX_SERVICES)?;
        }
        self.touched.insert(name.clone());
        Ok(self.by_name.entry(name.clone()).or_insert_with(|| Service::new(name.clone())))
    }

    /// Like [`admit`](Self::admit), but also checks the limits for an instance and its queues.
    /// A new instance is counted here, so the caller must add it.
    pub fn admit_instance<'a>(
        &mut self,
        name: &ServiceName,
        id: &InstanceId,
        queues: impl Iterator<Item = &'a QueueName>,
    ) -> Result<&mut Service, Invalid> {
        let service = self.by_name.get(name);
        if let Some(service) = service {
            service.metadata().check_queue_limit(queues)?;
        }
        let peers = service.map(|service| service.membership().instances());
        if !peers.is_some_and(|peers| peers.contains_key(id)) {
            limits::at_most("instances", self.instance_count + 1, MAX_INSTANCES)?;
            let peers = peers.map_or(0, BTreeMap::len);
            limits::at_most("instances of one service", peers + 1, MAX_INSTANCES_PER_SERVICE)?;
            self.admit(name)?;
            self.instance_count += 1;
        }
        self.admit(name)
    }

    /// Returns an existing service for changing. The next `flush` looks at it in any case.
    pub fn touch(&mut self, name: &ServiceName) -> Option<&mut Service> {
        let service = self.by_name.get_mut(name)?;
        self.touched.insert(name.clone());
        Some(service)
    }

    /// Runs `update` on a service if it exists. The next `flush` looks at it if it has changed.
    pub fn update(&mut self, name: &ServiceName, update: impl FnOnce(&mut Service)) {
        if let Some(service) = self.by_name.get_mut(name) {
            track(service, update, &mut self.instance_count, &mut self.touched);
        }
    }

    /// Runs `update` on every service, in the order of their names.
    pub fn update_all(&mut self, mut update: impl FnMut(&mut Service)) {
        for service in self.by_name.values_mut() {
            track(service, &mut update, &mut self.instance_count, &mut self.touched);
        }
    }

    pub fn remove(&mut self, name: &ServiceName, effects: &mut Vec<Effect>) {
        let Some(service) = self.by_name.remove(name) else { return };
        self.instance_count -= service.membership().instances().len();
        self.has_removed = true;
        service.delete(effects);
    }

    /// Removes each service that only overrides have named, once none of them is left and its last
    /// control record is older than `after`.
    pub fn remove_unknown(&mut self, after: Span, now: Millis, effects: &mut Vec<Effect>) {
        let is_unused = |service: &&Service| {
            !service.is_known()
                && service.membership().instances().is_empty()
                && service.overrides().is_empty()
                && service
                    .desired()
                    .control()
                    .is_none_or(|control| control.issued_at <= now - after.millis())
        };
        let unused: Vec<_> =
            self.iter().filter(is_unused).map(|service| service.name().clone()).collect();
        unused.iter().for_each(|name| self.remove(name, effects));
    }

    /// Ends a batch of inputs by flushing each service that the batch has touched.
    pub fn flush(&mut self, now: Millis, effects: &mut Vec<Effect>) -> Flushed {
        let mut changed = std::mem::take(&mut self.touched);
        let mut targets_changed = std::mem::take(&mut self.has_removed);
        changed.retain(|name| {
            let Some(service) = self.by_name.get_mut(name) else { return false };
            let changes = service.flush(now, effects);
            targets_changed |= changes.targets;
            changes.any()
        });
        Flushed { changed, targets_changed }
    }
}

/// Runs `update` on a service, keeps `instance_count` right, and adds the service to `touched` if
/// it has changes to store.
fn track(
    service: &mut Service,
    update: impl FnOnce(&mut Service),
    instance_count: &mut usize,
    touched: &mut BTreeSet<ServiceName>,
) {
    *instance_count -= service.membership().instances().len();
    update(service);
    *instance_count += service.membership().instances().len();
    if service.has_changes() {
        touched.insert(service.name().clone());
    }
}
