//! Runs the rules of the config file for all services. It also runs the *policies*, which are rules
//! written in Rust and compiled in.
//!
//! A *wish* is one thing that a rule or a policy asks for: a pause, a scale or an alert. A rule's
//! *claim* on a service is the stored set of its current wishes. Its *streak* is the timer of its
//! `for` or `hold`. A service is *known* once an instance or the config file has named it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::effect::Effect;
use super::policy::{Advice, Policy};
use super::service::{GuardMark, RuleStep, Service, SignalValues, is_same_kind};
use super::services::Services;
use super::signals::{Context, Signals};
use crate::domain::rules::{Rule, Streak, Transition, Wish};
use crate::events::{Millis, RuleName, ServiceName, limits};

/// A policy may pause, scale, throttle and alert for each queue.
const MAX_WISHES: usize = limits::QUEUES * 4;

#[derive(Default)]
pub struct Automation {
    policies: Vec<Arc<dyn Policy>>,
}

impl Automation {
    pub fn new(policies: Vec<Arc<dyn Policy>>) -> Self {
        Self { policies }
    }

    /// Returns the names of all rules and policies.
    pub fn names(&self, rules: &[Rule]) -> impl Iterator<Item = RuleName> {
        let rules = rules.iter().map(|rule| rule.name.clone());
        rules.chain(self.policies.iter().map(|policy| policy.name()))
    }

    /// Runs each rule and each policy once. `continuous_since` is when Weir last came back from
    /// being down, behind or cut off from Kafka.
    pub fn run(
        &self,
        context: Context,
        services: &mut Services,
        continuous_since: Millis,
        effects: &mut Vec<Effect>,
    ) {
        for (name, steps) in due_steps(context, services, continuous_since) {
            services.update(&name, |service| service.advance_rules(&steps, context.now, effects));
        }
        for policy in &self.policies {
            run_policy(policy.as_ref(), context, services, effects);
        }
        self.release_unmatched(context, services, effects);
    }

    /// Releases the claims of rules that have left the configuration, or that no longer select the
    /// service or the queue.
    fn release_unmatched(
        &self,
        context: Context,
        services: &mut Services,
        effects: &mut Vec<Effect>,
    ) {
        let reason = |name: &RuleName| {
            if context.settings.rules.iter().any(|rule| rule.name == *name) {
                return Some("the rule no longer selects it");
            }
            let is_policy = self.policies.iter().any(|policy| policy.name() == *name);
            (!is_policy).then_some("the rule was removed")
        };
        services.update_all(|service| {
            if service.rules().may_have_unmatched() && !context.is_frozen(service) {
                service.release_unmatched(reason, context.now, effects);
            }
        });
    }
}

/// Evaluates every rule for each service and queue that it selects, and returns what that changes.
/// Nothing is applied before all are evaluated, so no result depends on the order of the rules.
fn due_steps(
    context: Context,
    services: &Services,
    continuous_since: Millis,
) -> Vec<(ServiceName, Vec<RuleStep>)> {
    let mut due = Vec::new();
    for service in services.iter().filter(|service| service.is_known()) {
        let mut steps = Vec::new();
        for (index, matched) in service.rules().matches().iter().enumerate() {
            let (rule, queue) = (&*matched.rule, matched.queue.as_ref());
            let mut step =
                RuleStep { index, is_true: None, streak: Streak::default(), transition: None };
            if may_act(context, &rule.name, service) {
                let signals = Signals::new(context, services, service).on(queue);
                let claim = service.rules().claim(rule, queue);
                (step.is_true, step.streak) =
                    (signals.holds(rule, claim.is_some()), matched.streak);
                let (streak, now) = (&mut step.streak, context.now);
                let mut transition =
                    rule.next_transition(queue, claim, streak, step.is_true, continuous_since, now);
                // A rule that waits for confirmation keeps its streak, so it fires once confirmed.
                if transition == Some(Transition::Fire)
                    && service.guard_mark(&rule.name) == Some(GuardMark::Held)
                {
                    (transition, step.streak) = (None, matched.streak);
                }
                step.transition =
                    transition.map(|due| (due, signals.evaluate(rule, claim.is_some()).signals));
            }
            let is_same = (step.is_true, step.streak) == (matched.is_true, matched.streak);
            if step.transition.is_some() || !is_same {
                steps.push(step);
            }
        }
        if !steps.is_empty() {
            due.push((service.name().clone(), steps));
        }
    }
    due
}

fn may_act(context: Context, name: &RuleName, service: &Service) -> bool {
    !context.is_frozen(service)
        && !context.overrides.disables(name)
        && !service.overrides().disables(name)
}

/// Runs a policy for every service. All its answers are collected before any is applied, so that no
/// answer depends on an earlier one.
fn run_policy(
    policy: &dyn Policy,
    context: Context,
    services: &mut Services,
    effects: &mut Vec<Effect>,
) {
    let name = policy.name();
    let asked =
        services.iter().filter(|service| service.is_known() && may_act(context, &name, service));
    let answers: Vec<_> = asked
        .filter_map(|service| {
            let signals = Signals::new(context, services, service);
            let advice = catch_unwind(AssertUnwindSafe(|| policy.decide(&signals))).ok()?;
            // `Keep`, like a panic, leaves the policy's earlier wishes in force.
            (advice != Advice::Keep)
                .then(|| (service.name().clone(), advice, reported_signals(signals)))
        })
        .collect();
    for (service, advice, values) in answers {
        let (wishes, reason) = match advice {
            Advice::Want(wishes, reason) if !wishes.is_empty() => {
                (limit_wishes(wishes), limit_reason(reason))
            }
            _ => (Vec::new(), "the policy let go".into()),
        };
        services.update(&service, |service| {
            service.set_wishes(&name, wishes, reason, &values, context.now, effects);
        });
    }
}

/// Returns the signals that are published with a policy's decisions. They are a fixed set, because
/// Weir cannot tell which signals the policy has read.
fn reported_signals(signals: Signals) -> SignalValues {
    let live = signals.instances().map(|instances| instances.live.into());
    let values = [("lag", signals.lag()), ("ageMs", signals.age_ms()), ("instances.live", live)];
    values.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect()
}

/// Keeps the first wish of each kind for each queue.
fn limit_wishes(wishes: Vec<Wish>) -> Vec<Wish> {
    let mut kept: Vec<Wish> = Vec::new();
    for wish in wishes {
        if kept.len() < MAX_WISHES && !kept.iter().any(|earlier| is_same_kind(earlier, &wish)) {
            kept.push(wish);
        }
    }
    kept
}

fn limit_reason(mut reason: String) -> String {
    if reason.len() > limits::TEXT_BYTES {
        let end = reason.floor_char_boundary(limits::TEXT_BYTES - "…".len());
        reason.replace_range(end.., "…");
    }
    reason
}
