//! What the fleet and the shards that deliver tell each other. All of it is soft state.

use std::collections::BTreeMap;

use super::Fleet;
use super::effect::Effect;
use super::service::Service;
use crate::domain::delivery::{
    AlarmFigures, Conditions, Interests, LetterFigures, LetterReading, ServiceConditions,
    letter_shard,
};
use crate::events::{DependencyStatus, InstanceStatus, Millis, Registration};

/// A reading that is older is no data: its shard is away.
const FRESH: Millis = 15_000;
/// Attempts are spread over at most so many instances of a service.
const INSTANCES: usize = 50;
const VERSIONS: usize = 8;

/// By shard.
pub type Briefings = BTreeMap<i32, Briefing>;

pub struct Briefing {
    at: Millis,
    reading: LetterReading,
    /// `None` when the shard awaits an answer, news or not.
    told: Option<Conditions>,
}

impl Fleet {
    pub(crate) fn take_reading(&mut self, reading: LetterReading, at: Millis) {
        self.observed.letters.insert(reading.shard, Briefing { at, reading, told: None });
    }

    pub(crate) fn letter_figures(&self, service: &str, now: Millis) -> Option<LetterFigures> {
        let shards = self.observed.letters.values().next()?.reading.shards;
        let briefing = self
            .observed
            .letters
            .get(&letter_shard(service, shards))
            .filter(|one| now - one.at <= FRESH)?;
        Some(briefing.reading.services.get(service).cloned().unwrap_or_default())
    }

    /// Whether a restore of the service's letter shard has lost attempts of the last minute.
    pub(crate) fn lacks_attempts(&self, service: &str, now: Millis) -> bool {
        self.observed.letters.iter().any(|(shard, Briefing { reading, .. })| {
            *shard == letter_shard(service, reading.shards)
                && reading.restored_at.is_some_and(|at| now - at < 60_000)
        })
    }

    pub(crate) fn alarm_figures(&self, now: Millis) -> Option<AlarmFigures> {
        let fresh: Vec<_> =
            self.observed.alarms.values().filter(|(at, _)| now - at <= FRESH).collect();
        let all =
            fresh.iter().fold(AlarmFigures::default(), |all, (_, figures)| all.merged(figures));
        (!fresh.is_empty() && fresh.len() == all.shards as usize).then_some(all)
    }

    /// Answers each reading. If `has_news`, also tells the other shards what has changed for them.
    pub(crate) fn brief(&mut self, has_news: bool, now: Millis, effects: &mut Vec<Effect>) {
        // While Weir is behind, a pause may still be on its way.
        if !self.progress.is_current(now) {
            return;
        }
        let mut briefings = std::mem::take(&mut self.observed.letters);
        for (shard, Briefing { at, reading, told }) in &mut briefings {
            if (has_news || told.is_none()) && now - *at <= FRESH && !reading.interests.is_empty() {
                let conditions = self.conditions(&reading.interests, now);
                if told.replace(conditions.clone()).as_ref() != Some(&conditions) {
                    effects.push(Effect::SendConditions {
                        shard: *shard,
                        conditions: Box::new(conditions),
                    });
                }
            }
        }
        self.observed.letters = briefings;
    }

    fn conditions(&self, interests: &Interests, now: Millis) -> Conditions {
        let mut conditions = Conditions::default();
        for (name, targets) in interests {
            let service = self.services.get(name);
            let status = |target: &str| {
                let probed =
                    self.observed.dependencies.get(target).map(|probed| probed.state.status(now));
                let reported = service.and_then(|service| service.reported.get(target).copied());
                probed.max(reported).filter(|status| *status != DependencyStatus::Unknown)
            };
            // Just after a takeover, a target that is down has not been found so yet.
            let is_pending = |target: &str| {
                let is_probed =
                    self.settings.dependencies.iter().any(|one| one.name.as_str() == target);
                let is_unheard = service.is_some_and(|service| !service.has_heard_all());
                (is_probed || is_unheard)
                    && status(target).is_none()
                    && now - self.progress.continuous_since() < FRESH
            };
            let known = targets.iter().filter(|target| !is_pending(target));
            let own = ServiceConditions {
                targets: known.map(|target| (target.clone(), status(target))).collect(),
                ..service.map(Service::conditions).unwrap_or_default()
            };
            conditions.services.insert(name.clone(), own);
            for target in targets {
                let instances = self
                    .services
                    .get(target.as_str())
                    .into_iter()
                    .flat_map(|service| service.instances.values());
                let versions = conditions.versions.entry(target.clone()).or_default();
                for instance in instances.filter(|instance| instance.record.condition.is_ready()) {
                    if let Some(version) = instance
                        .record
                        .details
                        .version
                        .as_ref()
                        .filter(|_| versions.len() < VERSIONS)
                    {
                        versions.insert(crate::domain::delivery::cut(version, 100).to_owned());
                    }
                }
            }
        }
        conditions
    }
}

impl Service {
    fn conditions(&self) -> ServiceConditions {
        let control = self.record.control.as_ref();
        let queues = control.into_iter().flat_map(|control| &control.queues);
        // An instance that starts with a problem runs no handler, so it would only waste attempts.
        let listening = self.instances.iter().filter(|(_, instance)| {
            let is_holding = instance.beat.as_ref().is_some_and(|beat| {
                beat.status == InstanceStatus::Starting && beat.problem.is_some()
            });
            instance.listens() && !is_holding
        });
        let chosen = listening
            .filter(|(_, instance)| self.tally.ready == 0 || instance.record.condition.is_ready());
        let readers = chosen
            .clone()
            .filter(|(_, instance)| instance.record.details.can(Registration::RETRY_TOPIC));
        ServiceConditions {
            paused: control.is_some_and(|control| control.paused),
            paused_queues: queues
                .filter(|(_, queue)| queue.paused)
                .map(|(name, _)| name.clone())
                .collect(),
            instances: chosen.map(|(id, _)| id.clone()).take(INSTANCES).collect(),
            retry_readers: readers.map(|(id, _)| id.clone()).take(INSTANCES).collect(),
            targets: BTreeMap::new(),
        }
    }
}
