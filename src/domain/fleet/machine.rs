//! [`Fleet`], the state machine for all services. It passes each input to the part that handles it.
//!
//! A *tick* is an input that Weir sends itself through Kafka about twice a second, to show that it
//! is connected. It is unrelated to [`Machine::tick`], which ends each batch of inputs.
//!
//! The *targets* are what the fleet asks to have observed: consumer groups for the lag poller, and
//! dependencies and instance URLs for the probes.

use std::sync::Arc;

use super::admission::{InstanceLimits, NameAdmission};
use super::automation::Automation;
use super::autoscaling::run_autoscalers;
use super::budgets::Budgets;
use super::conditions::ConditionsSender;
use super::connectors::{self, Connectors};
use super::effect::Effect;
use super::fleet_overrides::FleetOverrides;
use super::footprint::lag_bytes;
use super::group_rules::GroupRules;
use super::groups::Groups;
use super::guard::Guards;
use super::input::Input;
use super::limit_alerts::LimitAlerts;
use super::listed::apply_listed;
use super::message::{Message, reject};
use super::moves::{Move, Moves, Surroundings};
use super::notifier::{Notifier, Sources, run_notifier};
use super::observations::Observations;
use super::override_dispatch::Dispatch;
use super::overrides::Overrides;
use super::policy::Policy;
use super::probed_dependencies::ProbedDependencies;
use super::schedules::run_schedules;
use super::service::{Pass, Service};
use super::services::Services;
use super::signals::{Context, Signals};
use super::snapshot::Snapshot;
use super::state_key::StateKey;
use super::timers::{Timer, Timers};
use super::watermarks::{Route, Watermarks};
use crate::domain::delivery::Interests;
use crate::domain::lag::Lag;
use crate::domain::machine::{Entry, Machine, Position, Unreadable};
use crate::domain::settings::Settings;
use crate::events::{Decision, DecisionKind, DecisionSource, Millis, Override, Topic};

/// Listing the targets takes a pass over every instance, so it is done at most this often.
const TARGET_REFRESH_INTERVAL: Millis = 250;

#[derive(Default)]
pub struct Fleet {
    settings: Settings,
    services: Services,
    /// Lets new service names in at a bounded rate, and holds the messages of those that wait.
    names: NameAdmission,
    instance_limits: InstanceLimits,
    limit_alerts: LimitAlerts,
    overrides: FleetOverrides,
    /// The skips and seeks that are under way.
    moves: Moves,
    /// The sink connectors of Kafka Connect, for which the fleet itself acts as the client.
    connectors: Connectors,
    observations: Observations,
    /// Runs the rules and the policies.
    automation: Automation,
    /// Makes a rule wait for confirmation if a config change would have it pause many services.
    guards: Guards,
    group_rules: GroupRules,
    budgets: Budgets,
    notifier: Notifier,
    /// Tells the shards that retry dead letters which services are paused or live, and which
    /// dependencies are down.
    conditions: ConditionsSender,
    watermarks: Watermarks,
    timers: Timers,
    /// The records that `restore` has read. `start` builds the parts from them.
    snapshot: Snapshot,
    changed: Changed,
    /// Whether the targets have changed since they were last listed.
    are_targets_stale: bool,
}

/// What has changed in the current batch of inputs, apart from what the parts track themselves.
#[derive(Default)]
struct Changed {
    settings: bool,
    targets: bool,
    /// Whether a tick has come.
    time: bool,
    /// Whether a service has registered that needs a share of a budget and has none.
    callers: bool,
}

impl Fleet {
    pub fn new(policies: Vec<Arc<dyn Policy>>) -> Self {
        Self { automation: Automation::new(policies), ..Self::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn services(&self) -> &Services {
        &self.services
    }

    /// Returns the overrides for the whole fleet.
    pub fn overrides(&self) -> &Overrides {
        self.overrides.active()
    }

    /// Returns the skips and seeks that are under way, without dry runs.
    pub fn moves(&self) -> impl Iterator<Item = &Move> {
        self.moves.real()
    }

    /// Returns a sentence for each Kafka Connect cluster whose connectors cannot be listed.
    pub fn connect_problems(&self) -> impl Iterator<Item = &str> {
        self.connectors.problems()
    }

    pub fn watermarks(&self) -> &Watermarks {
        &self.watermarks
    }

    pub fn lag(&self) -> &Lag {
        self.observations.groups.lag()
    }

    pub fn dependencies(&self) -> &ProbedDependencies {
        &self.observations.dependencies
    }

    pub fn group_rules(&self) -> &GroupRules {
        &self.group_rules
    }

    pub fn budgets(&self) -> &Budgets {
        &self.budgets
    }

    pub fn guards(&self) -> &Guards {
        &self.guards
    }

    pub fn limit_alerts(&self) -> &LimitAlerts {
        &self.limit_alerts
    }

    pub fn signals<'a>(&'a self, service: &'a Service, now: Millis) -> Signals<'a> {
        let Self { settings, overrides, observations, services, .. } = self;
        Signals::new(
            Context { settings, overrides: overrides.active(), observations, now },
            services,
            service,
        )
    }

    fn configure(&mut self, settings: Settings, now: Millis, effects: &mut Vec<Effect>) {
        if self.settings == settings {
            return;
        }
        let reason = format!(
            "in force: rules {}, autoscalers {}, dependencies {}, listed services {}",
            settings.rules.len(),
            settings.autoscalers.len(),
            settings.dependencies.len(),
            settings.services.len()
        );
        self.group_rules.reset_changed(&self.settings.rules, &settings.rules);
        self.services.configure(&settings);
        let old = std::mem::replace(&mut self.settings, settings);
        (self.changed.settings, self.changed.targets) = (true, true);
        effects.push(Effect::PublishDecision(Decision {
            command: DecisionKind::Configure,
            source: DecisionSource::Default,
            reason,
            changed: true,
            at: now,
            ..Decision::default()
        }));
        let Self { settings, services, observations, guards, .. } = self;
        let new_probes =
            observations.dependencies.reset_changed(&old.dependencies, &settings.dependencies);
        guards.configure(&old.rules, &settings.rules, &new_probes, services, now, effects);
        apply_listed(&settings.services, services, now, effects);
    }

    /// Applies a heartbeat or a registration, unless its service is new and has to wait.
    fn receive(&mut self, entry: Entry<Message>, now: Millis, effects: &mut Vec<Effect>) {
        if self.services.get(entry.event.service()).is_some() {
            return self.apply_message(entry, now, effects);
        }
        for entry in self.names.offer(entry, &mut self.services, now, effects) {
            self.apply_message(entry, now, effects);
        }
    }

    fn apply_message(&mut self, entry: Entry<Message>, now: Millis, effects: &mut Vec<Effect>) {
        let Self { services, names, instance_limits, settings, watermarks, .. } = self;
        // `growth` is the number of bytes by which the message makes its service grow.
        let growth = match instance_limits.make_room(&entry, names, services, now, effects) {
            Ok(growth) => growth,
            Err(error) => return effects.extend(reject(&entry, error)),
        };
        let Entry { at, event, .. } = entry;
        let name = event.service().clone();
        if let Message::Registration(registration) = &event {
            self.changed.callers |= !registration.queues.is_empty()
                && self.budgets.limits_any(&registration.dependencies)
                && services.get(&name).is_none_or(|service| service.budget_shares().is_empty());
        }
        services.record_message(&name, event.is_heartbeat(), at, growth, |service| match event {
            Message::Heartbeat(heartbeat, route) => {
                let grace = settings.fleet.grace;
                service.record_heartbeat(heartbeat, at, route, watermarks, grace, effects)
            }
            Message::Registration(registration) => service.register(&registration, at, effects),
        });
    }

    /// Lets in the waiting services whose turn has come, and raises the alerts of the limits on
    /// services and instances.
    fn flush_admission(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        while let Some(entries) = self.names.admit_next(&mut self.services, now, effects) {
            entries.into_iter().for_each(|entry| self.apply_message(entry, now, effects));
        }
        let of_names = self.names.flush(&self.services, now, effects);
        for report in self.instance_limits.take_reports(&self.services).into_iter().chain(of_names)
        {
            self.limit_alerts.report(report, now, effects);
        }
    }

    /// Runs `update` on the connectors, and applies the messages that it returns as sent at `at`.
    fn update_connectors(
        &mut self,
        (at, now): (Millis, Millis),
        effects: &mut Vec<Effect>,
        update: impl FnOnce(&mut Connectors, &mut connectors::Surroundings) -> Vec<Message>,
    ) {
        let (workers, services) = (&self.settings.connect, &mut self.services);
        let mut around = connectors::Surroundings { workers, services, effects };
        for message in update(&mut self.connectors, &mut around) {
            self.receive(Entry::observed(at, message), now, effects);
        }
    }

    /// Runs `update` on the skips and seeks, with the parts that they read and change.
    fn update_moves<T>(
        &mut self,
        now: Millis,
        effects: &mut Vec<Effect>,
        update: impl FnOnce(&mut Moves, &mut Surroundings) -> T,
    ) -> T {
        let Self { moves, services, settings, watermarks, .. } = self;
        update(
            moves,
            &mut Surroundings { services, settings, ticks: watermarks.tick(), now, effects },
        )
    }

    fn apply_override(&mut self, entry: Entry<&Override>, now: Millis, effects: &mut Vec<Effect>) {
        if let Some(name) = &entry.event.service {
            for entry in self.names.expedite(name, &mut self.services, effects) {
                self.apply_message(entry, now, effects);
            }
        }
        let dispatch = Dispatch {
            settings: &self.settings,
            automation: &self.automation,
            budgets: &self.budgets,
            ticks: self.watermarks.tick(),
            services: &mut self.services,
            overrides: &mut self.overrides,
            moves: &mut self.moves,
            guards: &mut self.guards,
            limit_alerts: &mut self.limit_alerts,
            timers: &mut self.timers,
            now,
        };
        dispatch.receive(entry, effects);
    }

    /// Does the work that is due at the tick of `time`: heartbeat timeouts, overdue commands, rules
    /// and autoscalers.
    fn advance(&mut self, time: Millis, now: Millis, effects: &mut Vec<Effect>) {
        self.limit_alerts.advance(time, now, effects);
        self.services.rematch_changed();
        self.names.note_delay(now - time, now);
        self.services.recount(lag_bytes(self.observations.groups.lag()), now);
        let Self { settings, services, overrides, observations, watermarks, .. } = self;
        self.changed.time = true;
        self.changed.targets |= observations.advance(services, settings, now, effects);
        // Recent overrides are remembered only to recognise their duplicates.
        if let Some(time) = watermarks.overrides().time() {
            overrides.prune_recent(time);
        }
        let elapsed = watermarks.advance_tick(time, now);
        // While Weir is behind, and at the first tick after an outage of its own, rules and
        // autoscalers only restart their timers.
        let Some(elapsed) = elapsed.filter(|_| watermarks.is_current(now)) else {
            self.group_rules.interrupt();
            return services.update_all(Service::interrupt_automation);
        };
        let (lag, count) = (observations.groups.lag(), services.iter().count());
        let mut pass = Pass::new(elapsed, watermarks, lag, settings, count, now);
        services.update_all(|service| service.advance(&mut pass, effects));
        let context = Context { settings, overrides: overrides.active(), observations, now };
        run_schedules(context, services, effects);
        let continuous_since = watermarks.tick().continuous_since();
        self.guards.review(context, services, continuous_since, effects);
        self.automation.run(context, services, continuous_since, effects);
        self.group_rules.run(context, effects);
        self.budgets.run(context, services, effects);
        run_autoscalers(context, services, effects);
        let (group_rules, limit_alerts) = (&self.group_rules, &self.limit_alerts);
        let sources =
            Sources { context, services, group_rules, limit_alerts, guards: &self.guards };
        run_notifier(&mut self.notifier, sources, watermarks.tick().continuous_since(), effects);
        // A service is unknown if only overrides have named it, perhaps by a typing error.
        services.remove_unknown(settings.fleet.expire_after, now, effects);
    }

    fn refresh_targets(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        self.are_targets_stale = false;
        self.timers.set(Timer::TargetRefresh, Some(now + TARGET_REFRESH_INTERVAL));
        self.observations.refresh_targets(&mut self.services, &self.settings, now, effects);
    }

    fn schedule_expiry(&mut self) {
        self.timers.set(Timer::OverrideExpiry, self.overrides.next_expiry(&self.services));
    }
}

impl Machine for Fleet {
    type Input = Input;
    type Effect = Effect;

    fn restore(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        self.snapshot.add(key, value)
    }

    fn start(&mut self, now: Millis) {
        let stored = std::mem::take(&mut self.snapshot);
        self.settings = stored.settings.unwrap_or_default();
        self.services = Services::restore(stored.services, stored.instances, now);
        self.services.configure(&self.settings);
        self.names = NameAdmission::restore(stored.waiting, now);
        self.limit_alerts = LimitAlerts::restore(stored.limit_alerts);
        self.notifier = Notifier::restore(stored.alerts);
        self.moves = Moves::restore(stored.moves);
        self.connectors = Connectors::restore(stored.connectors);
        self.guards = Guards::restore(stored.guards.unwrap_or_default());
        self.budgets = Budgets::restore(stored.budgets.unwrap_or_default(), &self.services, now);
        let policies = self.automation.names(&[]).collect();
        self.overrides = FleetOverrides::restore(stored.overrides.unwrap_or_default(), policies);
        self.observations.groups = Groups::restore(stored.groups, stored.group_claims.keys());
        self.group_rules = GroupRules::restore(stored.group_claims);
        self.observations.dependencies =
            ProbedDependencies::restore(stored.dependencies.unwrap_or_default());
        self.watermarks = Watermarks::starting(now);
        self.changed.targets = true;
        self.schedule_expiry();
    }

    fn apply(
        &mut self,
        Entry { at, from, event }: Entry<Input>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        match event {
            Input::Heartbeat { heartbeat, has_key } => {
                // The route says by which partition's watermark the instance's silence is judged.
                // Without a key, its next heartbeat may go to any partition.
                let route = match from {
                    Some(Position(Topic::Heartbeats, partition, _)) if has_key => {
                        Route::Partition(partition)
                    }
                    _ => Route::Any,
                };
                let event = Message::Heartbeat(heartbeat, route);
                self.receive(Entry { at, from, event }, now, effects)
            }
            Input::Registration(registration) => {
                let event = Message::Registration(registration);
                self.receive(Entry { at, from, event }, now, effects)
            }
            Input::Override(request) => {
                self.apply_override(Entry { at, from, event: &request }, now, effects)
            }
            Input::Limit(report) => self.limit_alerts.report(*report, now, effects),
            Input::Configure(settings) => self.configure(*settings, now, effects),
            Input::Tick => {
                self.advance(at, now, effects);
                self.update_moves(now, effects, |moves, around| moves.advance(around));
                self.update_connectors((now, now), effects, |all, around| all.advance(now, around));
            }
            Input::Connect(report) => self.update_connectors((at, now), effects, |all, around| {
                all.record(*report, (at, now), around)
            }),
            Input::MoveAnswer(answer) => {
                self.observations.groups.excuse_commits(self.moves.altered_groups());
                self.update_moves(now, effects, |moves, around| moves.record(*answer, around));
            }
            Input::TopicWatermark(input) => self.watermarks.advance_input(&input, now),
            // Only journals of storage format 1 have this: a tick and all watermarks in one.
            Input::Watermark => {
                self.watermarks.advance_all_inputs(at, now);
                self.advance(at, now, effects);
            }
            // While Weir is behind or cut off, a failed probe may be Weir's own fault.
            Input::Probe(_) if !self.watermarks.tick().is_current(now) => {}
            Input::Probe(result) => {
                self.observations.record_probe(
                    *result,
                    &mut self.services,
                    &self.settings,
                    now,
                    effects,
                );
            }
            Input::Lag(sample) => {
                // A sample needs the index from groups to queues, which the first refresh builds.
                if self.timers.get(Timer::TargetRefresh).is_none() {
                    self.refresh_targets(now, effects);
                }
                self.group_rules.mark_gone(&sample.gone);
                self.observations.groups.excuse_commits(self.moves.altered_groups());
                let left_over = self.observations.groups.record_sample(
                    sample,
                    &mut self.services,
                    &self.settings.lag,
                    now,
                    effects,
                );
                self.group_rules.mark_gone(&left_over);
            }
            // A reading is a summary that a shard of metrics, letters or alarms sends of its state.
            Input::MetricReading(reading) => {
                self.observations.readings.record_metrics(*reading, at)
            }
            Input::LetterReading(reading) => {
                self.conditions.request(reading.shard);
                self.observations.readings.record_letters(*reading, at);
            }
            Input::AlarmReading { shard, figures } => {
                self.observations.readings.record_alarms(shard, *figures, at)
            }
        }
    }

    fn tick(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        if self.next_timer().is_some_and(|due| due <= now) {
            self.overrides.expire(
                self.watermarks.overrides(),
                &self.settings,
                &mut self.services,
                now,
                effects,
            );
            self.schedule_expiry();
        }

        self.flush_admission(now, effects);
        let changed = std::mem::take(&mut self.changed);
        // A new service gets its share before its consumers have joined their group.
        if changed.callers && self.watermarks.is_current(now) {
            let Self { settings, overrides, observations, services, budgets, .. } = self;
            let context = Context { settings, overrides: overrides.active(), observations, now };
            budgets.run(context, services, effects);
        }
        effects.extend(changed.settings.then(|| StateKey::Settings.store(Some(&self.settings))));
        let overrides_changed = self.overrides.flush(effects);
        self.guards.flush(effects);
        self.observations.dependencies.flush(effects);
        let flushed = self.services.flush(now, effects);
        self.connectors.flush(&flushed.changed, &self.services, effects);

        self.are_targets_stale |= changed.targets || flushed.targets_changed;
        if self.are_targets_stale
            && self.timers.get(Timer::TargetRefresh).is_none_or(|due| due <= now)
        {
            self.refresh_targets(now, effects);
        }
        // While Weir is behind, a pause may still be unread, so the shards that retry dead letters
        // are told nothing.
        if self.watermarks.is_current(now) {
            let Self {
                settings, overrides, observations, services, watermarks, conditions, ..
            } = self;
            let context = Context { settings, overrides: overrides.active(), observations, now };
            // `interests` has the services whose letters one of those shards holds.
            let may_have_changed = |interests: &Interests| {
                changed.time
                    || changed.callers
                    || flushed.changed.iter().any(|name| interests.contains_key(name))
            };
            conditions.send(
                context,
                services,
                &self.budgets,
                may_have_changed,
                watermarks.tick().continuous_since(),
                effects,
            );
        }
        effects.extend((changed.settings || overrides_changed).then_some(Effect::FleetChanged));
        effects
            .extend(flushed.changed.into_iter().map(|service| Effect::ServiceChanged { service }));
    }

    /// Returns when the next override expires. Just after a start that is put off, because an
    /// unread record may have extended the override.
    fn next_timer(&self) -> Option<Millis> {
        self.timers
            .get(Timer::OverrideExpiry)
            .map(|due| self.watermarks.overrides().expiry_time(due))
    }
}
