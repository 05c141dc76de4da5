//! Running rules and policies, and turning what they want into claims.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Fleet;
use super::effect::Effect;
use super::service::Service;
use crate::domain::policy::{Advice, Policy};
use crate::domain::rules::{Action, Claim, Evaluation, Rule, Transition, Wish};
use crate::domain::settings::{FleetSettings, Settings};
use crate::events::{
    Command, Decision, DecisionKind, DecisionSource, Millis, RuleName, ServiceName, limits,
};

type Values = BTreeMap<String, serde_json::Value>;

impl Fleet {
    pub(crate) fn automation_names(&self) -> impl Iterator<Item = RuleName> {
        let rules = self.settings.rules.iter().map(|rule| rule.name.clone());
        rules.chain(self.policies.iter().map(|policy| policy.name()))
    }

    /// `None` while the rule's service is unknown.
    pub(crate) fn read(&self, rule: &Rule, now: Millis) -> Option<Evaluation> {
        let signals = self.signals(&rule.service, now)?;
        let is_firing = self.services.get(&rule.service)?.record.claims.contains_key(&rule.name);
        Some(rule.when.evaluate(|signal| signals.read(rule.queue.as_ref(), signal, is_firing)))
    }

    fn may_act(&self, name: &RuleName, service: &Service) -> bool {
        !self.orders.freezes() && !service.record.orders.freezes() && !self.orders.disables(name)
    }

    /// A rule that `next` changes or drops starts its `for` and `hold` again.
    pub(crate) fn restart_streaks(&mut self, next: &Settings) {
        let next: BTreeMap<_, _> = next.rules.iter().map(|rule| (&rule.name, rule)).collect();
        for rule in self.settings.rules.iter().filter(|rule| next.get(&rule.name) != Some(rule)) {
            if let Some(service) = self.services.get_mut(&rule.service) {
                service.streaks.remove(&rule.name);
            }
        }
    }

    pub(crate) fn run_automation(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let (settings, resumed) = (self.settings.clone(), self.progress.continuous_since());
        for rule in &settings.rules {
            let Some(service) = self.services.get(&rule.service) else { continue };
            let reading = self.may_act(&rule.name, service).then(|| self.read(rule, now)).flatten();
            self.act(&rule.service, |service| match reading {
                Some(reading) => service.follow_rule(rule, reading, resumed, now, effects),
                None => drop(service.streaks.remove(&rule.name)),
            });
        }
        for policy in self.policies.clone() {
            self.run_policy(&*policy, now, effects);
        }
        self.release_orphans(now, effects);
    }

    pub(crate) fn act(&mut self, name: &ServiceName, change: impl FnOnce(&mut Service)) {
        let Some(service) = self.services.get_mut(name) else { return };
        change(service);
        if service.changed.any() {
            self.changed.services.insert(name.clone());
        }
    }

    fn run_policy(&mut self, policy: &dyn Policy, now: Millis, effects: &mut Vec<Effect>) {
        let name = policy.name();
        let ask = |service: &Service| {
            let signals =
                self.signals(&service.name, now).filter(|_| self.may_act(&name, service))?;
            let advice = catch_unwind(AssertUnwindSafe(|| policy.decide(&signals))).ok()?;
            (advice != Advice::Keep).then(|| (service.name.clone(), advice, signals.summary()))
        };
        for (service, advice, values) in self.services.values().filter_map(ask).collect::<Vec<_>>()
        {
            self.act(&service, |service| match advice {
                Advice::Want(mut wishes, mut reason) if !wishes.is_empty() => {
                    let mut seen = BTreeSet::new();
                    wishes.retain(|wish| seen.insert((wish.queue.clone(), commands(wish))));
                    wishes.truncate(limits::QUEUES * 3);
                    if reason.len() > limits::TEXT_BYTES {
                        let end = reason.floor_char_boundary(limits::TEXT_BYTES - "…".len());
                        reason.replace_range(end.., "…");
                    }
                    service.claim(&name, wishes, reason, values, now, effects);
                }
                _ => service.release(&name, "the policy let go", values, now, effects),
            });
        }
    }

    /// Lets go of what was wanted by rules that are no longer in the configuration.
    fn release_orphans(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let rules: BTreeSet<_> =
            self.settings.rules.iter().map(|rule| (&rule.service, &rule.name)).collect();
        let policies: Vec<_> = self.policies.iter().map(|policy| policy.name()).collect();
        let orphans: Vec<_> = (self.services.values())
            .flat_map(|service| service.record.claims.keys().map(move |name| (service, name)))
            .filter(|(service, name)| {
                !rules.contains(&(&service.name, *name)) && !policies.contains(name)
            })
            .filter(|(service, name)| self.may_act(name, service))
            .map(|(service, name)| (service.name.clone(), name.clone()))
            .collect();
        for (service, name) in orphans {
            self.act(&service, |service| {
                service.release(&name, "the rule was removed", Values::new(), now, effects)
            });
        }
    }
}

fn decision(
    name: &RuleName,
    wish: &Wish,
    command: DecisionKind,
    reason: &str,
    signals: &Values,
) -> Decision {
    Decision {
        queue: wish.queue.clone(),
        command,
        source: DecisionSource::Rule(name.clone()),
        reason: reason.into(),
        signals: signals.clone(),
        dry_run: wish.dry_run,
        ..Decision::default()
    }
}

/// The commands that start and end a wish.
fn commands(wish: &Wish) -> (DecisionKind, DecisionKind) {
    match wish.action {
        Action::Pause => (DecisionKind::Pause, DecisionKind::Resume),
        Action::Scale(_) => (DecisionKind::Scale, DecisionKind::Scale),
        Action::Alert => (DecisionKind::Alert, DecisionKind::Resolve),
    }
}

impl Service {
    fn follow_rule(
        &mut self,
        rule: &Rule,
        Evaluation { is_true, signals }: Evaluation,
        resumed: Millis,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let name = &rule.name;
        let when = || rule.when.source().split_whitespace().collect::<Vec<_>>().join(" ");
        let streak = self.streaks.entry(name.clone()).or_default();
        match rule.next_transition(self.record.claims.get(name), streak, is_true, resumed, now) {
            Some(Transition::Fire) => {
                effects.extend(
                    rule.alarm(&when(), now).map(|alarm| Effect::PublishAlarm(Box::new(alarm))),
                );
                self.claim(name, vec![rule.wish()], when(), signals, now, effects);
            }
            Some(Transition::Release) => {
                self.release(name, &format!("no longer true: {}", when()), signals, now, effects)
            }
            Some(step @ (Transition::Try | Transition::EndTry)) => {
                let Some(claim) = self.record.claims.get_mut(name) else { return };
                (claim.trying, claim.phase_since) = (step == Transition::Try, now);
                let (command, reason) = if claim.trying {
                    (
                        DecisionKind::Try,
                        "one consumer runs, to see whether the cause is gone".to_owned(),
                    )
                } else {
                    (DecisionKind::Pause, format!("the try did not clear it: {}", when()))
                };
                let decide = |wish| decision(name, wish, command.clone(), &reason, &signals);
                let decisions = claim.wishes.iter().map(decide).collect();
                self.reconcile(decisions, now, effects);
            }
            None => {}
        }
    }

    /// Makes `wishes` all that `name` wants. A new reason alone changes nothing.
    fn claim(
        &mut self,
        name: &RuleName,
        wishes: Vec<Wish>,
        reason: String,
        signals: Values,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let old = self.record.claims.get(name).map_or(&[][..], |claim| &claim.wishes);
        let is_replaced = |old: &Wish| {
            wishes.iter().any(|new| {
                (&new.queue, commands(new), new.dry_run) == (&old.queue, commands(old), old.dry_run)
            })
        };
        let ended =
            old.iter().filter(|wish| !is_replaced(wish)).map(|wish| (wish, commands(wish).1));
        let started =
            wishes.iter().filter(|wish| !old.contains(wish)).map(|wish| (wish, commands(wish).0));
        let decisions: Vec<_> = ended
            .chain(started)
            .map(|(wish, command)| decision(name, wish, command, &reason, &signals))
            .collect();
        if decisions.is_empty() {
            return;
        }
        if wishes.is_empty() {
            self.record.claims.remove(name);
            self.streaks.remove(name);
        } else {
            let mut claim = Claim::new(wishes, reason, now);
            // A pause that goes on keeps its age, whatever else is wanted beside it.
            if let Some(old) =
                self.record.claims.get(name).filter(|old| old.pauses() && claim.pauses())
            {
                (claim.since, claim.alerted) = (old.since, old.alerted);
            }
            self.record.claims.insert(name.clone(), claim);
        }
        self.reconcile(decisions, now, effects);
    }

    pub fn release(
        &mut self,
        name: &RuleName,
        reason: &str,
        signals: Values,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        self.claim(name, Vec::new(), reason.to_owned(), signals, now, effects);
    }

    /// Raises one alert for each pause, or scale to 0, that has lasted long and has no planned end.
    pub fn alert_long_pauses(
        &mut self,
        settings: &FleetSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let generation = self.generation();
        let mut alert =
            |alerted: &mut bool, since: Millis, is_pause: bool, about: &dyn Fn() -> Decision| {
                let state = if is_pause { "paused" } else { "scaled to 0" };
                if !*alerted && now - since >= settings.long_pause.millis() {
                    (*alerted, self.changed.record) = (true, true);
                    effects.push(Effect::PublishDecision(Decision {
                        service: Some(self.name.clone()),
                        command: DecisionKind::Alert,
                        reason: format!("{state} for more than {}", settings.long_pause),
                        changed: true,
                        generation: Some(generation),
                        at: now,
                        ..about()
                    }));
                }
            };
        for order in self.record.orders.all_mut() {
            let given = &order.given;
            let is_pause = given.command == Command::Pause;
            if (is_pause || given.consumers == Some(0)) && given.ttl.is_none() {
                alert(&mut order.alerted, order.at, is_pause, &|| Decision {
                    queue: given.queue.clone(),
                    source: DecisionSource::Override,
                    override_id: given.id.clone(),
                    by: given.by.clone(),
                    ..Decision::default()
                });
            }
        }
        for (name, claim) in &mut self.record.claims {
            let stops = |wish: &&Wish| matches!(wish.action, Action::Pause | Action::Scale(0));
            if let Some(wish) = claim.wishes.iter().filter(stops).find(|wish| !wish.dry_run) {
                alert(&mut claim.alerted, claim.since, wish.action == Action::Pause, &|| {
                    decision(name, wish, DecisionKind::Alert, "", &Values::new())
                });
            }
        }
    }
}
