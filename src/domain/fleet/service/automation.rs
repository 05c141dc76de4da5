//! Applies what rules, policies and autoscalers decide to one service.
//!
//! A *wish* is a pause, a scale or an alert that a rule asks for, and a *claim* holds the wishes of
//! a firing rule. A *try* interrupts a rule's pause and lets one consumer run. A *policy* is a rule
//! written in Rust, and a queue's *total* is its number of consumers over all instances.
//!
//! To *reconcile* is to publish a control record if the desired state has changed, and then the
//! decisions that led to it.

use std::sync::Arc;

use super::autoscalers::ScalingEntry;
use super::coordinator::Service;
use super::desired::source_for;
use super::replicas::Recommendation;
use super::rule_states::{RuleStep, SignalValues};
use super::scaling_inputs::ScalingInputs;
use super::schedule_claims::ScheduleClaim;
use crate::domain::fleet::effect::Effect;
use crate::domain::lag::Lag;
use crate::domain::rules::{Rule, Wish};
use crate::domain::scaling::{AutoscaledQueue, ScalingHold};
use crate::events::{Decision, DecisionSource, Millis, QueueName, RuleName};

impl Service {
    /// Sets the rules and the autoscalers that select the service. A rule comes with each queue
    /// that it selects, or with `None` for the whole service.
    pub fn set_matches(
        &mut self,
        rules: Vec<(Arc<Rule>, Option<QueueName>)>,
        autoscalers: Vec<AutoscaledQueue>,
    ) {
        self.rules.set_matches(rules);
        self.autoscalers.select(autoscalers);
    }

    pub fn autoscaled_queues(&self) -> &Arc<[AutoscaledQueue]> {
        self.autoscalers.selected()
    }

    /// Applies what a round of evaluations has found. All the queues that one rule pauses or
    /// releases in a round share one control record.
    pub fn advance_rules(&mut self, steps: &[RuleStep], now: Millis, effects: &mut Vec<Effect>) {
        let mut decisions: Vec<Decision> = Vec::new();
        for step in steps {
            let rule = &self.rules.matches()[step.index].rule.name;
            if decisions.last().is_some_and(|last| last.source.rule() != Some(rule)) {
                self.reconcile(std::mem::take(&mut decisions), now, effects);
            }
            decisions.extend(self.rules.advance(step, now));
        }
        self.reconcile_if_any(decisions, now, effects);
    }

    /// Releases the claims of rules that are gone, or that no longer select the service or the
    /// queue. `reason` says which of the two it is, or gives `None` for a policy, whose claim stays.
    pub fn release_unmatched(
        &mut self,
        reason: impl Fn(&RuleName) -> Option<&'static str>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let decisions = self.rules.release_unmatched(reason, now);
        self.reconcile_if_any(decisions, now, effects);
    }

    /// Replaces all that a policy wants. With no wishes, it releases its claim.
    pub fn set_wishes(
        &mut self,
        name: &RuleName,
        wishes: Vec<Wish>,
        reason: String,
        signals: &SignalValues,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let decisions = self.rules.set_wishes(name, wishes, reason, signals, now);
        self.reconcile_if_any(decisions, now, effects);
    }

    /// Releases a rule's claims. If an override has caused that, its id goes into the decisions.
    pub fn release_rule(
        &mut self,
        name: &RuleName,
        reason: &str,
        override_id: &Option<String>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let first = effects.len();
        let decisions = self.rules.release(name, reason, now);
        self.reconcile_if_any(decisions, now, effects);
        // `disable-rule` also switches a schedule off.
        self.set_schedule_claim(name, None, reason, now, effects);
        // A decision is `changed` if it had an effect. `attribute` gives the id to such a decision,
        // and to those that later report it as applied or overdue.
        for effect in &mut effects[first..] {
            if let Effect::PublishDecision(decision) = effect
                && decision.changed
            {
                self.confirmations.attribute(decision, override_id);
            }
        }
    }

    /// Restarts the timers of all rules and autoscalers, after Weir was down, behind or cut off.
    pub fn interrupt_automation(&mut self) {
        self.rules.reset_streaks();
        self.autoscalers.interrupt();
    }

    /// Replaces what a schedule wants, or with `None` ends it. `why_ended` is the reason for each
    /// pause or scale that ends.
    pub fn set_schedule_claim(
        &mut self,
        name: &RuleName,
        claim: Option<ScheduleClaim>,
        why_ended: &str,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        if self.schedules.get(name) != claim.as_ref() {
            let decisions = self.schedules.set(name, claim, why_ended);
            self.reconcile(decisions, now, effects);
        }
    }

    /// Runs one round of an autoscaler. `blocker` is what forbids scaling, if anything does.
    pub fn run_autoscaler(
        &mut self,
        config: &AutoscaledQueue,
        lag: &Lag,
        blocker: Option<(ScalingHold, String)>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let Self { metadata, membership, desired, .. } = self;
        let inputs = ScalingInputs { queue: &config.queue, metadata, membership, desired, lag };
        self.autoscalers.decide(config, inputs, blocker, now);
        // `record_changed` marks the service's own state, not its control record, to be stored.
        if !config.dry_run {
            self.record_changed |=
                self.autoscalers.learn_count_per_instance(config, &self.membership, &self.desired);
            let source =
                self.desired.control().and_then(|control| source_for(control, &config.queue));
            let is_by_rule = source.is_some_and(|source| {
                self.rules.claim_of(source, &config.queue).is_some() || source.schedule().is_some()
            });
            // The slow start resumes the queue with few consumers after an outage, which a pause by
            // a rule or a schedule is taken to be. `keep_replicas` keeps the recommended number of
            // instances from falling meanwhile.
            if self.autoscalers.update_slow_start(config, is_by_rule, now) {
                self.reconcile(Vec::new(), now, effects);
            }
            self.record_changed |=
                self.autoscalers.keep_replicas(config, &self.membership, &self.desired, now);
        }
        match self.autoscalers.finish_round(config, &self.membership, now) {
            Some(ScalingEntry::NewTotal(decision)) => self.reconcile(vec![decision], now, effects),
            Some(ScalingEntry::Report(decision)) => {
                effects.push(Effect::PublishDecision(self.stamp(decision, now)))
            }
            None => {}
        }
    }

    /// Lets the instances choose a queue's number of consumers again, once its autoscaler is
    /// removed or is a dry run.
    pub fn retain_autoscalers(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        if let Some(decisions) = self.autoscalers.retain_selected() {
            self.reconcile(decisions, now, effects);
        }
    }

    /// Returns how many instances a queue's autoscaler recommends, for a scaler such as KEDA.
    pub fn recommendation(&self, config: &AutoscaledQueue, now: Millis) -> Recommendation {
        // During a try, a pausing rule lets one consumer run. That belongs to the recovery from an
        // outage, so it does not count as a fixed total: one that an override or a rule sets in
        // place of the autoscaler.
        let is_try = |source: &DecisionSource| {
            self.rules.claim_of(source, &config.queue).is_some_and(|claim| claim.trying)
        };
        let has_fixed_total =
            self.source_of_fixed_total(&config.queue).is_some_and(|source| !is_try(&source));
        // A skip or a seek stops the consumers for seconds, which must not remove the instances.
        let total = match self.stop_for_move(&config.queue) {
            Some(_) => self.precedence().total_after_move(&config.queue),
            None => self.desired.total(&config.queue),
        };
        let Self { autoscalers, membership, desired, .. } = self;
        autoscalers.recommend(config, membership, desired, (total, has_fixed_total), now)
    }
}
