//! The services and instances that the config file lists.

use std::collections::{BTreeMap, BTreeSet};

use super::Fleet;
use super::effect::Effect;
use super::instance::{Condition, Details, InstanceRecord};
use super::service::Service;
use crate::domain::settings::{KnownInstance, KnownService};
use crate::events::{Decision, DecisionKind, DecisionSource, InstanceId, Invalid, Millis};

impl Fleet {
    pub(crate) fn adopt_known_services(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let settings = self.settings.clone();
        let listed: BTreeMap<_, _> = settings.services.iter().map(|one| (&one.name, one)).collect();
        for service in self.services.values_mut().filter(|service| service.record.listed) {
            let before = service.instances.len();
            service.unlist(listed.get(&service.name).copied(), now, effects);
            self.instance_count -= before - service.instances.len();
            self.changed.services.insert(service.name.clone());
        }
        for known in &settings.services {
            if let Err(error) = self.adopt(known, now, effects) {
                effects.push(Effect::PublishDecision(Decision {
                    service: Some(known.name.clone()),
                    command: DecisionKind::Alert,
                    source: DecisionSource::Default,
                    reason: format!("its entry in the config file could not be taken: {error}"),
                    changed: true,
                    at: now,
                    ..Decision::default()
                }));
            }
        }
    }

    fn adopt(
        &mut self,
        known: &KnownService,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        let service = self.admit(&known.name)?;
        service.has_room_for(known.queues.iter().map(|queue| &queue.name))?;
        service.describe(known.description.as_ref(), &known.dependencies, &known.queue_specs());
        service.record.listed = true;
        service.changed.record = true;
        for instance in &known.instances {
            let service = self.make_room(&known.name, &instance.name, std::iter::empty())?;
            let KnownInstance { name, url, health_url, metrics_url } = instance.clone();
            let file = Details { url, health_url, metrics_url, ..Details::default() };
            service.list(&name, &file, now, effects);
        }
        Ok(())
    }
}

impl Service {
    /// An instance for which the file gives no endpoint keeps the URLs that it registers.
    fn list(&mut self, id: &InstanceId, file: &Details, now: Millis, effects: &mut Vec<Effect>) {
        let record = self.instances.get(id).map(|instance| &instance.record);
        let is_probed_anew = |record: &InstanceRecord| {
            !record.condition.speaks && record.details.urls() != file.urls()
        };
        if record.is_none_or(is_probed_anew) {
            let reason = "listed in the config file";
            self.set_condition(id, Some(Condition::default()), reason, now, effects);
        }
        let record = &mut self.instance(id).record;
        let was_trusted = std::mem::replace(&mut record.trusted, file.is_probed());
        record.listed = true;
        if was_trusted || record.trusted || !record.condition.speaks {
            let details = record.details.clone().at(file);
            self.set_details(id, details, now);
        }
        self.changed.instances.insert(id.clone());
    }

    /// Drops what the config file no longer lists. An instance that beats stays while it does.
    fn unlist(&mut self, known: Option<&KnownService>, now: Millis, effects: &mut Vec<Effect>) {
        self.record.listed = known.is_some();
        self.changed.record = true;
        let listed: BTreeSet<_> =
            known.iter().flat_map(|known| &known.instances).map(|one| &one.name).collect();
        let dropped = self
            .instances
            .iter()
            .filter(|(id, instance)| instance.record.listed && !listed.contains(id));
        for id in dropped.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.changed.instances.insert(id.clone());
            let record = &mut self.instance(&id).record;
            (record.listed, record.trusted) = (false, false);
            if !record.condition.speaks {
                self.set_condition(&id, None, "no longer in the config file", now, effects);
            }
        }
    }
}
