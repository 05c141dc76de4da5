//! The *guard*, which keeps a config change from pausing much of the fleet without confirmation.
//!
//! A change puts a rule *under guard* if it adds the rule, changes its condition or selectors, makes
//! it pause, or gives a dependency that it reads a new address to probe. The guard then watches each
//! selected service for a minute, and leaves a [`GuardMark`] on it. A service is a *suspect* while
//! the condition has been true ever since it first had data. If there are too many suspects, the
//! rule may not fire for them until an operator sends `confirm-rule`. A condition that was false and
//! turns true is an outage, and always acts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::probed_dependencies::comes_from;
use super::reasons::with_note;
use super::service::{GuardMark, Service};
use super::services::Services;
use super::signals::{Context, Signals};
use super::state_key::StateKey;
use crate::domain::rules::{Action, Field, Rule, Wish};
use crate::domain::shell::quoted;
use crate::events::{
    Decision, DecisionKind, DecisionSource, DependencyName, Millis, QueueName, RuleName,
};

/// How long the guard watches, without a break, for services that the changed rule would pause.
const WATCH_TIME: Millis = 60_000;
/// A rule may always pause this many services, whatever share of the fleet they are.
const FEW_SERVICES: usize = 5;

/// What is stored of a rule under guard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    changed_at: Millis,
    /// The text of the alert, while the rule waits for confirmation.
    alert: Option<String>,
}

#[derive(Default)]
pub struct Guards {
    by_rule: BTreeMap<RuleName, Guard>,
    has_changed: bool,
}

impl Guards {
    pub fn restore(by_rule: BTreeMap<RuleName, Guard>) -> Self {
        Self { by_rule, has_changed: false }
    }

    /// Returns each rule that waits for confirmation, with the text of its alert.
    pub fn waiting(&self) -> impl Iterator<Item = (&RuleName, &str)> {
        self.by_rule.iter().filter_map(|(name, guard)| Some((name, guard.alert.as_deref()?)))
    }

    /// Ends the guards of the rules that a new configuration edits, and starts those it calls for.
    /// `new_probes` are the dependencies that it gives a new address.
    pub fn configure(
        &mut self,
        old: &[Rule],
        new: &[Rule],
        new_probes: &[DependencyName],
        services: &mut Services,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let old: BTreeMap<_, _> = old.iter().map(|rule| (&rule.name, rule)).collect();
        let new: BTreeMap<_, _> = new.iter().map(|rule| (&rule.name, rule)).collect();
        // A new installation knows no services yet, so its first configuration changes nothing.
        let has_fleet =
            services.iter().filter(|service| service.is_known()).nth(FEW_SERVICES).is_some();
        for name in old.keys().filter(|name| !new.contains_key(*name)) {
            self.end(name, "the rule was removed", services, now, effects);
        }
        for (name, rule) in new {
            // This is the earlier version of the rule, if it paused on the same condition.
            let alike =
                old.get(name).copied().filter(|old| pauses(old) && has_same_condition(old, rule));
            let is_same = |old: &Rule| old.selector() == rule.selector() && old.queue == rule.queue;
            if pauses(rule) && alike.is_some_and(is_same) && !reads(rule, new_probes, |_| true) {
                continue;
            }
            let was_guarded =
                self.end(name, "the rule or its probe was edited", services, now, effects);
            if !has_fleet || !pauses(rule) || rule.only_service().is_some() {
                continue;
            }
            self.by_rule.insert(name.clone(), Guard { changed_at: now, alert: None });
            self.has_changed = true;
            // Wider selectors change nothing for the services that the rule selected before, and a
            // new probe nothing for those that do not use it.
            let Some(alike) = alike.filter(|_| !was_guarded) else { continue };
            services.update_all(|service| {
                let before = selected(alike, service);
                let is_own =
                    |probe: &DependencyName| service.dependency_names().any(|own| own == probe);
                let has_new_probe = reads(rule, new_probes, is_own);
                if !before.is_empty() && before == selected(rule, service) && !has_new_probe {
                    service.set_guard_mark(name, Some(GuardMark::Exempt));
                }
            });
        }
    }

    /// Marks the services for each rule under guard. It has to run before the rules do.
    /// `continuous_since` is when Weir last came back from being down, behind or cut off.
    pub fn review(
        &mut self,
        context: Context,
        services: &mut Services,
        continuous_since: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let (now, share) = (context.now, context.settings.fleet.confirm_share);
        for rule in &context.settings.rules {
            let name = &rule.name;
            let Some(guard) = self.by_rule.get_mut(name) else { continue };
            let mut marks = Vec::new();
            let (mut fleet, mut suspects, mut is_due) = (0_usize, 0_usize, false);
            for service in services.iter().filter(|service| service.is_known()) {
                let mark = next_mark(rule, service, Signals::new(context, services, service));
                let is_suspect = mark == Some(GuardMark::Suspect);
                // Dead services do not count, or leftover names would shrink the share.
                fleet += usize::from(is_suspect || service.membership().counts().live > 0);
                suspects += usize::from(is_suspect);
                // A rule that fires already, as in a dry run, does not wait for its `for` again.
                is_due |= is_suspect && service.rules().claims().any(|(firing, _)| firing == name);
                let is_unpaused = is_suspect && !has_fired(rule, service);
                marks.push((service.name().clone(), mark, is_unpaused));
            }
            let is_too_many = suspects > FEW_SERVICES && suspects as f64 > share * fleet as f64;
            // A wait lasts until no suspect is left. Otherwise the last ones to recover from an
            // outage would be paused.
            let is_left = marks.iter().any(|(.., is_unpaused)| *is_unpaused);
            let holds = is_left && (is_too_many || (guard.alert.is_some() && share < 1.0));
            let is_watching = now < guard.changed_at.max(continuous_since) + WATCH_TIME;
            if !holds && !is_watching {
                self.end(name, "it has nothing to wait for", services, now, effects);
                continue;
            }
            for (service, mark, is_unpaused) in marks {
                let mark = if holds && is_unpaused { Some(GuardMark::Held) } else { mark };
                services.update(&service, |service| service.set_guard_mark(name, mark));
            }

            let is_due = is_due || now >= guard.changed_at + rule.fire_after.millis();
            let is_disabled = context.overrides.disables(name);
            let decision = match (holds && !is_disabled, &guard.alert) {
                (true, None) if is_due => {
                    let text = format!(
                        "rule {name} would pause {suspects} of {fleet} services after a config \
                         change, so it waits. If that is intended, run: weir confirm-rule {}",
                        quoted(name)
                    );
                    alert(name, DecisionKind::Alert, guard.alert.insert(text), now)
                }
                (false, Some(_)) => {
                    guard.alert = None;
                    let why = if holds { "it is disabled" } else { "it has nothing to wait for" };
                    resolution(name, why, now)
                }
                _ => continue,
            };
            self.has_changed = true;
            effects.push(decision);
        }
    }

    /// Applies `confirm-rule`, and publishes its `answer` with the result added.
    pub fn confirm(
        &mut self,
        answer: Decision,
        services: &mut Services,
        effects: &mut Vec<Effect>,
    ) {
        let Some(name) = answer.rule.clone().filter(|name| self.by_rule.contains_key(name)) else {
            let answer = with_note(answer, "no effect: the rule needs no confirmation");
            return effects.push(Effect::PublishDecision(answer));
        };
        let (now, by) = (answer.at, answer.by.as_deref().unwrap_or("an operator"));
        let why = format!("{by} has confirmed it");
        effects.push(Effect::PublishDecision(Decision { changed: true, ..answer }));
        self.end(&name, &why, services, now, effects);
    }

    /// Stores the guards if they have changed.
    pub fn flush(&mut self, effects: &mut Vec<Effect>) {
        let stored = Some(&self.by_rule).filter(|all| !all.is_empty());
        effects.extend(self.has_changed.then(|| StateKey::Guards.store(stored)));
        self.has_changed = false;
    }

    /// Lifts a rule's guard and resolves its alert. Returns whether the rule was under guard.
    fn end(
        &mut self,
        name: &RuleName,
        why: &str,
        services: &mut Services,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let Some(guard) = self.by_rule.remove(name) else { return false };
        self.has_changed = true;
        services.update_all(|service| service.set_guard_mark(name, None));
        effects.extend(guard.alert.map(|_| resolution(name, why, now)));
        true
    }
}

/// Returns a service's mark after one more look at the rule's condition. It is never `Held`.
fn next_mark(rule: &Rule, service: &Service, signals: Signals) -> Option<GuardMark> {
    let mark = service.guard_mark(&rule.name);
    if mark == Some(GuardMark::Exempt) {
        return mark;
    }
    let (mut is_selected, mut is_false, mut is_true, mut is_new) = (false, false, false, false);
    for queue in matched_queues(rule, service) {
        let result = signals.on(queue).holds(rule, false);
        is_selected = true;
        is_false |= result == Some(false);
        is_true |= result == Some(true);
        is_new |= result == Some(true) && !is_stopped_by_a_rule(service, queue);
    }
    match mark {
        _ if !is_selected => None,
        _ if is_false && !is_true => Some(GuardMark::Exempt),
        Some(_) => Some(GuardMark::Suspect),
        None if is_new => Some(GuardMark::Suspect),
        // If it is true, some rule pauses the service already, as when a firing rule is renamed.
        None => is_true.then_some(GuardMark::Exempt),
    }
}

/// Returns the queues for which a rule is evaluated. `None` stands for the whole service.
fn matched_queues<'a>(
    rule: &'a Rule,
    service: &'a Service,
) -> impl Iterator<Item = Option<&'a QueueName>> {
    let own = service.rules().matches().iter().filter(move |one| one.rule.name == rule.name);
    own.map(|one| one.queue.as_ref())
}

/// Returns whether the rule, as it is written now, has fired for any part of the service.
fn has_fired(rule: &Rule, service: &Service) -> bool {
    matched_queues(rule, service).any(|queue| {
        service.rules().claim(rule, queue).is_some_and(|claim| claim.wishes == [rule.wish(queue)])
    })
}

fn is_stopped_by_a_rule(service: &Service, queue: Option<&QueueName>) -> bool {
    let mut wishes = service.rules().claims().flat_map(|(_, claim)| &claim.wishes);
    wishes.any(|wish| stops(wish) && (wish.queue.is_none() || wish.queue.as_ref() == queue))
}

fn selected(rule: &Rule, service: &Service) -> Vec<Option<QueueName>> {
    rule.selected(service.name(), service.labels(), service.metadata().queues().keys())
}

/// Returns whether a wish stops a queue. A total of 0 does that as much as a pause.
fn stops(wish: &Wish) -> bool {
    !wish.dry_run && matches!(wish.action, Action::Pause | Action::Scale(0))
}

fn pauses(rule: &Rule) -> bool {
    stops(&rule.wish(None))
}

/// Returns whether a rule's condition reads any of these probes. `is_own` says which of them
/// `dependencies.anyDown` covers.
fn reads(rule: &Rule, probes: &[DependencyName], is_own: impl Fn(&DependencyName) -> bool) -> bool {
    rule.when.signals().any(|signal| match &signal.field {
        Field::DependencyStatus(name) | Field::DependencyLatencyMs(name) => {
            probes.iter().any(|probe| comes_from(name, probe))
        }
        Field::AnyDependencyDown => probes.iter().any(|it| signal.service.is_some() || is_own(it)),
        _ => false,
    })
}

fn has_same_condition(a: &Rule, b: &Rule) -> bool {
    a.when.source().split_whitespace().eq(b.when.source().split_whitespace())
}

fn alert(name: &RuleName, command: DecisionKind, reason: &str, now: Millis) -> Effect {
    Effect::PublishDecision(Decision {
        command,
        rule: Some(name.clone()),
        source: DecisionSource::Rule(name.clone()),
        reason: reason.into(),
        changed: true,
        at: now,
        ..Decision::default()
    })
}

fn resolution(name: &RuleName, why: &str, now: Millis) -> Effect {
    let reason = format!("rule {name} no longer waits for confirmation: {why}");
    alert(name, DecisionKind::Resolve, &reason, now)
}
