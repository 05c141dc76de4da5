//! The fleet's records on the state topic.

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::instance::Instance;
use super::service::Service;
use super::{Changed, Fleet};
use crate::domain::machine::{StateChange, Unreadable, decode};
use crate::events::{GroupName, InstanceId, ServiceName};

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
    pub(crate) fn load(&mut self, key: &str, value: &[u8]) -> Result<(), Unreadable> {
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

    pub(crate) fn store(&self, changed: &Changed, effects: &mut Vec<Effect>) {
        if changed.settings {
            effects.push(Effect::Store(StateChange::new(&Key::Settings, Some(&self.settings))));
        }
        if changed.orders {
            effects.push(Effect::Store(StateChange::new(&Key::Orders, Some(&self.orders))));
        }
        if changed.dependencies {
            let statuses = Some(&self.dependency_statuses).filter(|all| !all.is_empty());
            effects.push(Effect::Store(StateChange::new(&Key::Dependencies, statuses)));
        }
    }

    pub(crate) fn store_standing(&self, group: &GroupName, effects: &mut Vec<Effect>) {
        effects.push(Effect::Store(StateChange::new(
            &Key::Group(group.clone()),
            self.observed.lag.stored_status(group),
        )));
    }

    pub(crate) fn erase(name: &ServiceName, instances: &[&InstanceId], effects: &mut Vec<Effect>) {
        let keys = instances.iter().map(|id| Key::Instance(name.clone(), (*id).clone()));
        keys.chain([Key::Service(name.clone())])
            .for_each(|key| effects.push(Effect::Store(StateChange::new(&key, None::<&()>))));
        effects.push(Effect::ServiceRemoved { service: name.clone() });
    }
}

impl Service {
    /// Says whether there was anything to store.
    pub fn store(&mut self, effects: &mut Vec<Effect>) -> bool {
        let changed = std::mem::take(&mut self.changed);
        if changed.record {
            effects.push(Effect::Store(StateChange::new(
                &Key::Service(self.name.clone()),
                Some(&self.record),
            )));
        }
        for id in &changed.instances {
            effects.push(Effect::Store(StateChange::new(
                &Key::Instance(self.name.clone(), id.clone()),
                self.instances.get(id).map(|i| &i.record),
            )));
        }
        changed.any()
    }
}
