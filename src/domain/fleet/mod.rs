//! The fleet: every service with its instances, queues, overrides and rules. One shard holds it
//! all, so that any rule can read any signal.
//!
//! This file routes entries. The others each add one concern to [`Fleet`] or to its `Service`.

mod automation;
mod autoscale;
mod briefing;
mod commands;
mod commits;
mod confirm;
mod dependencies;
mod desired;
mod effect;
mod evidence;
mod input;
mod instance;
mod listed;
mod membership;
mod observations;
mod orders;
mod overrides;
mod queue_status;
mod removal;
mod replicas;
mod service;
mod signals;
mod store;
#[cfg(test)]
mod tests;
mod windows;
mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use autoscale::hold_of;
pub use confirm::ControlState;
pub use effect::Effect;
pub use evidence::Evidence;
pub use evidence::described;
pub use input::Input;
pub use instance::Instance;
pub use orders::{Order, Orders};
pub use service::Instances;
pub use service::Service;
pub use signals::{Gauge, Signals};
pub use wording::{counted, who};

use self::observations::Observed;
use super::machine::{Entry, Machine, Unreadable, to_json};
use super::policy::Policy;
use super::settings::Settings;
use super::watermark::Watermark;
use crate::events::{
    Decision, DecisionKind, DecisionSource, Invalid, Millis, Override, Rejected, ServiceName,
    limits,
};

const MAX_SERVICES: usize = 10_000;
const MAX_INSTANCES: usize = 200_000;
const MAX_INSTANCES_PER_SERVICE: usize = 10_000;

#[derive(Default)]
pub struct Fleet {
    pub settings: Arc<Settings>,
    policies: Vec<Arc<dyn Policy>>,
    /// Freezes and disabled rules.
    pub orders: Orders,
    /// The last override for each service, or for the fleet, while a copy of it may still come.
    recent_overrides: BTreeMap<Option<ServiceName>, (Override, Millis)>,
    /// The last published status of each dependency that Weir probes.
    dependency_statuses: dependencies::Statuses,
    pub services: BTreeMap<ServiceName, Service>,
    instance_count: usize,
    pub observed: Observed,
    pub progress: Watermark,
    /// No override ends before this.
    next_expiry: Option<Millis>,
    changed: Changed,
}

/// What `settle` has to look at.
#[derive(Default)]
struct Changed {
    settings: bool,
    orders: bool,
    dependencies: bool,
    /// Each service knows which of its parts.
    services: BTreeSet<ServiceName>,
    /// What the observers should watch.
    targets: bool,
    progress: bool,
}

impl Fleet {
    pub fn new(policies: Vec<Arc<dyn Policy>>) -> Self {
        Self { policies, ..Self::default() }
    }

    /// The service, which is created if it is new, and marked for `settle`.
    fn admit(&mut self, name: &ServiceName) -> Result<&mut Service, Invalid> {
        if !self.services.contains_key(name) {
            limits::at_most("services", self.services.len() + 1, MAX_SERVICES)?;
        }
        self.changed.services.insert(name.clone());
        Ok(self.services.entry(name.clone()).or_insert_with(|| Service::new(name.clone())))
    }

    fn configure(&mut self, settings: Settings, now: Millis, effects: &mut Vec<Effect>) {
        if *self.settings == settings {
            return;
        }
        let reason = format!(
            "in force: rules {}, autoscalers {}, dependencies {}, listed services {}",
            settings.rules.len(),
            settings.autoscalers.len(),
            settings.dependencies.len(),
            settings.services.len()
        );
        self.restart_streaks(&settings);
        self.settings = Arc::new(settings);
        self.changed.settings = true;
        self.changed.targets = true;
        let (command, source) = (DecisionKind::Configure, DecisionSource::Default);
        effects.push(Effect::PublishDecision(Decision {
            command,
            source,
            reason,
            changed: true,
            at: now,
            ..Decision::default()
        }));
        self.adopt_known_services(now, effects);
    }

    /// All that rests on silence, or on the data being whole, happens here.
    fn advance(&mut self, through: Millis, now: Millis, effects: &mut Vec<Effect>) {
        self.changed.progress = true;
        self.age_observations(now, effects);
        self.recent_overrides.retain(|_, (_, at)| through - *at <= overrides::REPEAT_WINDOW);
        let Some(watched) = self.progress.advance(through, now) else {
            for service in self.services.values_mut() {
                service.streaks.clear();
                service.autoscalers.values_mut().for_each(autoscale::Running::interrupt);
            }
            return;
        };
        let settings = &self.settings.fleet;
        for service in self.services.values_mut() {
            let before = service.instances.len();
            service.judge_silence(&self.progress, settings, effects);
            self.instance_count -= before - service.instances.len();
            service.record_health(watched, settings, now, effects);
            service.tally_dependencies(now, effects);
            service.rebalance(settings, now, effects);
            service.alert_long_pauses(settings, now, effects);
            service.watch_commits(&self.observed.lag, &self.settings, now);
            service.confirm(now, effects);
            service.withdraw_confirmations(now, effects);
            service.flag_overdue(&self.progress, settings, now, effects);
            if service.changed.any() {
                self.changed.services.insert(service.name.clone());
            }
        }
        self.run_automation(now, effects);
        self.run_autoscalers(now, effects);
        self.drop_strays(now, effects);
    }
}

impl Machine for Fleet {
    type Input = Input;
    type Effect = Effect;

    fn restore(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        value.map_or(Ok(()), |value| self.load(key, value))
    }

    fn start(&mut self, now: Millis) {
        self.progress = Watermark::starting(now);
        self.changed.targets = true;
        self.resume_dependencies();
        self.services.values_mut().for_each(|service| service.restored(now));
        let outdated = self.services.values().filter(|service| service.changed.queues);
        self.changed.services.extend(outdated.map(|service| service.name.clone()));
        self.instance_count = self.services.values().map(|service| service.instances.len()).sum();
        self.next_expiry = self.earliest_expiry();
    }

    fn apply(
        &mut self,
        Entry { at, from, event }: Entry<Input>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let outcome = match event {
            Input::Heartbeat(beat) => self.beat(beat, at, effects),
            Input::Registration(new) => {
                self.register(&new, at, effects).map_err(|error| (error, to_json(&new)))
            }
            Input::Override(order) => {
                self.overrule(&order, at, now, effects).map_err(|error| (error, to_json(&order)))
            }
            Input::Configure(settings) => return self.configure(*settings, now, effects),
            Input::Watermark => return self.advance(at, now, effects),
            Input::Probe(result) => return self.probed(*result, now, effects),
            Input::Lag(sample) => return self.sampled(sample, now, effects),
            Input::MetricReading(new) => {
                return drop(self.observed.metrics.insert(new.event_type, (at, new.recent)));
            }
            Input::LetterReading(reading) => return self.take_reading(*reading, at),
            Input::AlarmReading { shard, figures } => {
                return drop(self.observed.alarms.insert(shard, (at, *figures)));
            }
        };
        if let (Err((error, value)), Some(from)) = (outcome, from) {
            effects.push(Effect::Reject { from, at, error, value: Rejected::excerpt(&value) });
        }
    }

    fn tick(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        if self.next_timer().is_some_and(|due| due <= now) {
            self.expire_orders(now, effects);
        }
        let mut changed = std::mem::take(&mut self.changed);
        self.store(&changed, effects);
        // A service that only beat is shown with the next round of views.
        changed.services.retain(|name| {
            let Some(service) = self.services.get_mut(name) else { return false };
            if service.changed.queues {
                service.follow_members("the queue has appeared", now, effects);
                service.review_queues_after_command(now, effects);
            }
            service.confirm(now, effects);
            changed.targets |= service.changed.targets;
            service.store(effects)
        });
        self.retarget(changed.targets, now, effects);
        self.brief(changed.progress || !changed.services.is_empty(), now, effects);
        effects.extend((changed.orders || changed.settings).then_some(Effect::FleetChanged));
        effects
            .extend(changed.services.into_iter().map(|service| Effect::ServiceChanged { service }));
    }

    fn next_timer(&self) -> Option<Millis> {
        self.next_expiry.map(|due| self.progress.expiry_time(due))
    }
}
