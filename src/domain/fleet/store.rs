//! The fleet's records on the state topic.

use serde::{Deserialize, Serialize};

use super::instance::Instance;
use super::service::Service;
use super::{Changed, Fleet};
use crate::domain::journal::{Unreadable, decode};
use crate::events::{GroupName, InstanceId, ServiceName};
use crate::runtime::batch::Batch;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Key {
    Settings,
    Orders,
    Dependencies,
    Service(ServiceName),
    Instance(ServiceName, InstanceId),
    Group(GroupName),
}

impl Fleet {
    pub(super) fn load(&mut self, key: &str, value: &[u8]) -> Result<(), Unreadable> {
        let services = &mut self.services;
        match serde_json::from_str(key)? {
            Key::Settings => self.settings = decode(value)?,
            Key::Orders => self.orders = decode(value)?,
            Key::Dependencies => self.dependency_statuses = decode(value)?,
            Key::Group(name) => self.observed.lag.restore(name, decode(value)?),
            Key::Service(name) => {
                services.entry(name.clone()).or_insert(Service::new(name)).record = decode(value)?
            }
            Key::Instance(name, id) => {
                let instance = Instance { record: decode(value)?, ..Instance::default() };
                services
                    .entry(name.clone())
                    .or_insert(Service::new(name))
                    .instances
                    .insert(id, instance);
            }
        }
        Ok(())
    }

    pub(super) fn store(&self, changed: &Changed, effects: &mut Batch) {
        if changed.settings {
            effects.store(&Key::Settings, Some(&self.settings));
        }
        if changed.orders {
            effects.store(&Key::Orders, Some(&self.orders));
        }
        if changed.dependencies {
            let statuses = Some(&self.dependency_statuses).filter(|all| !all.is_empty());
            effects.store(&Key::Dependencies, statuses);
        }
    }

    pub(super) fn store_standing(&self, group: &GroupName, effects: &mut Batch) {
        effects.store(&Key::Group(group.clone()), self.observed.lag.stored_status(group));
    }

    pub(super) fn erase(name: &ServiceName, instances: &[&InstanceId], effects: &mut Batch) {
        let keys = instances.iter().map(|id| Key::Instance(name.clone(), (*id).clone()));
        keys.chain([Key::Service(name.clone())]).for_each(|key| effects.store::<()>(&key, None));
        effects.views.extend(super::views::service_changes(name, None));
    }
}

impl Service {
    /// Says whether there was anything to store.
    pub fn store(&mut self, effects: &mut Batch) -> bool {
        let changed = std::mem::take(&mut self.changed);
        if changed.record {
            effects.store(&Key::Service(self.name.clone()), Some(&self.record));
        }
        for id in &changed.instances {
            effects.store(
                &Key::Instance(self.name.clone(), id.clone()),
                self.instances.get(id).map(|i| &i.record),
            );
        }
        changed.any()
    }
}
