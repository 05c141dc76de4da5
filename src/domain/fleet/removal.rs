//! Removing a service or a queue: on an operator's word, or because nothing but a typo named it.

use super::Fleet;
use super::effect::Effect;
use super::instance::Instance;
use super::service::Service;
use super::wording::{counted, noting};
use crate::events::{Decision, InstanceId, Invalid, Millis, Override, QueueName, ServiceName};

impl Fleet {
    pub(crate) fn forget(
        &mut self,
        name: &ServiceName,
        order: &Override,
        decision: Decision,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        let queue = order.queue.as_ref();
        let mut listed = self.settings.services.iter().filter(|known| known.name == *name);
        let is_listed = listed.any(|known| {
            queue.is_none_or(|queue| known.queues.iter().any(|known| known.name == *queue))
        });
        let service = self.admit(name)?;
        let runs_it = |one: &&Instance| queue.is_none_or(|q| one.record.details.queues.contains(q));
        match (service.live().filter(runs_it).count(), queue) {
            (live @ 1.., _) => {
                let live = counted(live, "live instance");
                effects.push(Effect::PublishDecision(noting(
                    decision,
                    format_args!("no effect: it has {live}"),
                )));
            }
            _ if is_listed => {
                effects.push(Effect::PublishDecision(noting(
                    decision,
                    "no effect: the config file lists it",
                )));
            }
            (_, None) => {
                self.remove_service(name, effects);
                effects.push(Effect::PublishDecision(Decision { changed: true, ..decision }));
            }
            (_, Some(queue)) => {
                let decision = Decision { changed: service.remove_queue(queue), ..decision };
                service.overrule(order, decision, now, now, effects)?;
            }
        }
        Ok(())
    }

    fn remove_service(&mut self, name: &ServiceName, effects: &mut Vec<Effect>) {
        let Some(service) = self.services.remove(name) else { return };
        self.instance_count -= service.instances.len();
        self.changed.targets = true;
        if service.record.control.is_some() {
            effects.push(Effect::PublishControl { service: name.clone(), control: None });
        }
        let ids: Vec<&InstanceId> =
            service.instances.keys().chain(&service.changed.instances).collect();
        Self::erase(name, &ids, effects);
    }

    /// Removes the services that only an override ever named, some time after it ended.
    pub(crate) fn drop_strays(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let before = now - self.settings.fleet.expire_after.millis();
        let is_stray = |service: &&Service| {
            let record = &service.record;
            !service.is_known()
                && service.instances.is_empty()
                && record.orders.all().is_empty()
                && record.control.as_ref().is_none_or(|control| control.issued_at <= before)
        };
        let strays: Vec<_> =
            self.services.values().filter(is_stray).map(|service| service.name.clone()).collect();
        strays.iter().for_each(|name| self.remove_service(name, effects));
    }
}

impl Service {
    /// Says whether it was known.
    fn remove_queue(&mut self, queue: &QueueName) -> bool {
        for (id, instance) in &mut self.instances {
            let queues = &mut instance.record.details.queues;
            if queues.extract_if(.., |name| name == queue).count() > 0 {
                self.changed.instances.insert(id.clone());
            }
        }
        self.verdicts.remove(queue);
        self.record.statuses.remove(queue);
        self.record.scaled.remove(queue);
        self.changed.targets = true;
        self.record.queues.remove(queue).is_some()
    }
}
