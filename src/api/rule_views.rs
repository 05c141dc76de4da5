//! Builds the *views* of one service's rules: the JSON that the API returns. A rule has one view
//! for a service, however many of its queues it selects.
//!
//! A *match* is a rule together with the service, or with one queue of it. A *claim* is what a
//! firing rule demands. A *policy* acts like a rule, but is written in Rust.

use std::collections::BTreeMap;

use super::fleet::{OverrideView, RuleQueueView, RuleState, RuleView};
use super::override_views::override_view;
use crate::domain::fleet::{Fleet, GuardMark, Overrides, RuleMatch, Service, Signals};
use crate::domain::rules::{Claim, Evaluation};
use crate::events::{Command, RuleName};

#[derive(Clone, Copy)]
pub struct RuleProjection<'a> {
    pub fleet: &'a Fleet,
    pub service: &'a Service,
    pub signals: Signals<'a>,
}

impl<'a> RuleProjection<'a> {
    /// Returns the rules that select the service, and then the other claims on it: those of
    /// policies, and those that a freeze keeps from being released.
    pub fn views(self) -> Vec<RuleView> {
        let states = self.service.rules();
        let by_rule = states.matches().chunk_by(|a, b| a.rule.name == b.rule.name);
        let mut views: Vec<_> = by_rule.filter_map(|matches| self.rule_view(matches)).collect();
        for (name, claim) in states.claims() {
            if !views.iter().any(|view| view.name == *name) {
                views.push(self.claim_view(name, claim));
            }
        }
        views
    }

    /// Returns the view of one rule's matches, with the values of the most urgent one.
    fn rule_view(self, matches: &'a [RuleMatch]) -> Option<RuleView> {
        let rule = &*matches.first()?.rule;
        let held_by = self.held_by(&rule.name);
        let claim = |one: &RuleMatch| self.service.rules().claim(rule, one.queue.as_ref());
        // A streak runs while the condition is true but has not yet been so for long enough to
        // fire.
        let is_unconfirmed =
            held_by.is_none() && self.service.guard_mark(&rule.name) == Some(GuardMark::Held);
        let state = |one: &RuleMatch, is_true: Option<bool>| {
            if is_unconfirmed {
                return RuleState::Unconfirmed;
            }
            held_or_firing(held_by.as_ref(), claim(one)).unwrap_or(match is_true {
                None => RuleState::NoData,
                Some(_) if one.streak.is_running() => RuleState::Pending,
                Some(_) => RuleState::Quiet,
            })
        };
        let first = matches.iter().min_by_key(|one| state(one, one.is_true).urgency())?;
        let Evaluation { is_true, signals } = if self.service.is_known() {
            self.signals.on(first.queue.as_ref()).evaluate(rule, claim(first).is_some())
        } else {
            Evaluation::default()
        };
        let queue_view = |one: &RuleMatch, is_true| {
            let name = one.queue.as_ref().filter(|_| rule.is_per_queue())?.clone();
            let since = claim(one).map(|claim| claim.since);
            Some(RuleQueueView { name, state: state(one, is_true), since })
        };
        let others = matches.iter().filter(|one| one.queue != first.queue);
        let others = others.filter_map(|one| queue_view(one, one.is_true));
        Some(RuleView {
            name: rule.name.clone(),
            state: state(first, is_true),
            since: matches.iter().filter_map(claim).map(|claim| claim.since).min(),
            queues: queue_view(first, is_true).into_iter().chain(others).collect(),
            when: Some(rule.when.source().to_owned()),
            dry_run: rule.dry_run,
            holds: is_true,
            signals,
            shared: rule.only_service().is_none(),
            held_by,
        })
    }

    fn claim_view(self, name: &RuleName, claim: &Claim) -> RuleView {
        let held_by = self.held_by(name);
        RuleView {
            name: name.clone(),
            state: held_or_firing(held_by.as_ref(), Some(claim)).unwrap_or(RuleState::Firing),
            since: Some(claim.since),
            queues: Vec::new(),
            when: None,
            dry_run: false,
            holds: None,
            signals: BTreeMap::new(),
            shared: false,
            held_by,
        }
    }

    /// Returns the `disable-rule` or `freeze` override that keeps the rule from acting.
    fn held_by(self, name: &RuleName) -> Option<OverrideView> {
        let (own, all) = (self.service.overrides(), self.fleet.overrides());
        let find = |overrides: &Overrides, command, rule: Option<&RuleName>| {
            let mut found = overrides.matching(command, None);
            let active = found.find(|active| active.request.rule.as_ref() == rule)?;
            Some(override_view(overrides, active))
        };
        find(all, Command::DisableRule, Some(name))
            .or_else(|| find(own, Command::DisableRule, Some(name)))
            .or_else(|| find(own, Command::Freeze, None))
            .or_else(|| find(all, Command::Freeze, None))
    }
}

/// Returns the state, if an override or a claim decides it. A claim is `trying` while it lets one
/// consumer run as a trial, in place of a pause.
fn held_or_firing(held_by: Option<&OverrideView>, claim: Option<&Claim>) -> Option<RuleState> {
    match claim {
        _ if held_by.is_some_and(|one| one.request.command == Command::DisableRule) => {
            Some(RuleState::Disabled)
        }
        Some(claim) if claim.trying => Some(RuleState::Trying),
        Some(_) => Some(RuleState::Firing),
        None => held_by.map(|_| RuleState::Frozen),
    }
}
