//! Runs the rules that watch consumer groups, whether or not a service owns those. Such a rule can
//! only alert.
//!
//! A rule has a *claim* on a group while it fires for that group. Claims are stored, so that a node
//! that takes over neither raises an alert again nor forgets to resolve it. A *streak* times the
//! rule's `for` or `hold`, and is not stored.

use std::collections::BTreeMap;

use super::effect::Effect;
use super::reasons::{DRY_RUN, with_note};
use super::signals::Context;
use super::state_key::StateKey;
use crate::domain::lag::LagFigures;
use crate::domain::rules::{
    Age, Claim, Evaluation, Field, Rule, Signal, Streak, Transition, Value,
};
use crate::events::{
    Decision, DecisionKind, DecisionSource, GroupName, GroupStatus, Millis, RuleName,
};

/// The alerts of a group that has had no measurements for this long are resolved, even if the lag
/// poller has not said that the group is gone.
const MISSING_TIMEOUT: Millis = 300_000;

/// The claims on one group, by the rule's name.
pub type GroupClaims = BTreeMap<RuleName, Claim>;

#[derive(Default)]
pub struct GroupRules {
    /// Only the groups that have a claim or a streak.
    groups: BTreeMap<GroupName, GroupState>,
}

#[derive(Default)]
struct GroupState {
    claims: GroupClaims,
    streaks: BTreeMap<RuleName, Streak>,
    /// Whether the lag poller has said that the group is deleted or no longer watched.
    is_gone: bool,
    missing_since: Option<Millis>,
}

/// Evaluates a rule for a group, with the values that it read.
pub fn evaluate_for_group(rule: &Rule, figures: &LagFigures, is_firing: bool) -> Evaluation {
    rule.when.explain(|signal, age| read(rule, figures, signal, is_firing, age))
}

/// Returns whether a rule's condition is true for a group, or `None` if it has no data.
pub fn holds_for_group(rule: &Rule, figures: &LagFigures, is_firing: bool) -> Option<bool> {
    rule.when.holds(|signal, age| read(rule, figures, signal, is_firing, age))
}

/// Returns the value of a signal, such as `lag`, for a group.
fn read(
    rule: &Rule,
    figures: &LagFigures,
    signal: &Signal,
    is_firing: bool,
    age: Age,
) -> Option<Value> {
    let whole = Some(figures).filter(|figures| !figures.partial);
    Some(Value::Number(match signal.field {
        Field::Firing => return Some(Value::Bool(is_firing)),
        Field::Paused => return Some(Value::Bool(figures.is_stopped)),
        // A pause replaces the status `stalled`, but does not show that the stall is over. So a
        // firing alert rule gets no data, unless its condition mentions `paused`.
        Field::LagStatus if is_firing && figures.hides_stall && rule.outlasts_pause() => {
            return None;
        }
        // A partition that cannot be read does not hide the stall of another.
        Field::LagStatus => {
            let is_known = figures.lag.is_some() && figures.status != GroupStatus::Unknown;
            return is_known.then_some(Value::Status(figures.status.as_str()));
        }
        Field::Lag => whole?.lag? as f64,
        // The running age leaves out the time for which Weir had consumers paused or at 0.
        Field::AgeMs if age == Age::Running => whole?.running_age_ms? as f64,
        Field::AgeMs => whole?.age_ms? as f64,
        Field::DrainMs => whole?.drain_ms? as f64,
        Field::Partitions => whole?.partitions.into(),
        Field::Consumers => figures.members?.into(),
        _ => return None,
    }))
}

impl GroupRules {
    pub fn restore(stored: BTreeMap<GroupName, GroupClaims>) -> Self {
        let state = |claims| GroupState { claims, ..GroupState::default() };
        Self { groups: stored.into_iter().map(|(group, claims)| (group, state(claims))).collect() }
    }

    /// Returns each rule that fires, with the group for which it does.
    pub fn claims(&self) -> impl Iterator<Item = (&RuleName, &GroupName, &Claim)> {
        self.groups.iter().flat_map(|(group, state)| {
            state.claims.iter().map(move |(rule, claim)| (rule, group, claim))
        })
    }

    pub fn claim(&self, rule: &RuleName, group: &GroupName) -> Option<&Claim> {
        self.groups.get(group)?.claims.get(rule)
    }

    /// Notes the groups that the lag poller has found deleted, or no longer watches.
    pub fn mark_gone(&mut self, groups: &[GroupName]) {
        for group in groups {
            if let Some(state) = self.groups.get_mut(group) {
                state.is_gone = true;
            }
        }
    }

    /// Restarts all timers, after Weir was down, behind or cut off from Kafka.
    pub fn interrupt(&mut self) {
        for state in self.groups.values_mut() {
            state.streaks.clear();
            state.missing_since = None;
        }
    }

    /// Restarts the timers of each rule that a new configuration changes or drops.
    pub fn reset_changed(&mut self, old: &[Rule], new: &[Rule]) {
        for rule in old.iter().filter(|rule| rule.group.is_some() && !new.contains(rule)) {
            for state in self.groups.values_mut() {
                state.streaks.remove(&rule.name);
            }
        }
    }

    /// Runs each rule once for each group that it selects.
    pub fn run(&mut self, context: Context, effects: &mut Vec<Effect>) {
        let rules: BTreeMap<_, _> = (context.settings.rules.iter())
            .filter(|rule| rule.group.is_some() && !context.overrides.disables(&rule.name))
            .map(|rule| (&rule.name, rule))
            .collect();
        self.groups.retain(|group, state| {
            state.release_obsolete(group, &rules, context, effects);
            !(state.claims.is_empty() && state.streaks.is_empty())
        });
        if rules.is_empty() || context.overrides.is_frozen() {
            return self.interrupt();
        }
        for (group, figures) in context.observations.groups.lag().selectable() {
            let has_state = self.groups.contains_key(group);
            for rule in rules.values().filter(|rule| rule.selects_group(group)) {
                let is_firing = has_state && self.claim(&rule.name, group).is_some();
                let is_true = holds_for_group(rule, &figures, is_firing);
                if has_state || is_true == Some(true) {
                    if !self.groups.contains_key(group) {
                        self.groups.insert(group.clone(), GroupState::default());
                    }
                    let state = self.groups.get_mut(group).expect("the group was just added");
                    state.advance(group, rule, is_true, &figures, context.now, effects);
                }
            }
        }
    }
}

impl GroupState {
    /// Releases each claim whose rule or group is gone. `rules` are those that are switched on.
    fn release_obsolete(
        &mut self,
        group: &GroupName,
        rules: &BTreeMap<&RuleName, &Rule>,
        Context { observations, overrides, now, .. }: Context,
        effects: &mut Vec<Effect>,
    ) {
        let figures = observations.groups.lag().figures(group, &[]);
        self.missing_since = figures.is_none().then(|| self.missing_since.unwrap_or(now));
        // A group that a service has registered is still polled after its deletion.
        self.is_gone = figures.map_or(self.is_gone, |it| it.is_empty());
        self.streaks.retain(|name, _| figures.is_some() && rules.contains_key(name));
        let is_gone =
            self.is_gone || self.missing_since.is_some_and(|since| now - since >= MISSING_TIMEOUT);
        let count = self.claims.len();
        self.claims.retain(|name, claim| {
            let reason = match rules.get(name) {
                None if overrides.disables(name) => "the rule was disabled",
                _ if overrides.is_frozen() => return true,
                None => "the rule was removed",
                Some(rule) if !rule.selects_group(group) => "the rule no longer selects the group",
                Some(_) if is_gone => "the group is deleted, or no longer watched",
                Some(_) => return true,
            };
            self.streaks.remove(name);
            let resolve = decision(DecisionKind::Resolve, name, group, claim, now);
            let (reason, signals) = (reason.into(), BTreeMap::new());
            effects.push(publish(Decision { reason, signals, ..resolve }));
            false
        });
        if self.claims.len() != count {
            effects.push(self.store(group));
        }
    }

    /// Fires or releases a rule, if that is due.
    fn advance(
        &mut self,
        group: &GroupName,
        rule: &Rule,
        is_true: Option<bool>,
        figures: &LagFigures,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let (name, wish) = (&rule.name, rule.wish(None));
        let before = self.streaks.get(name).copied().unwrap_or_default();
        let mut streak = before;
        let transition =
            rule.next_transition(None, self.claims.get(name), &mut streak, is_true, 0, now);
        if !streak.is_running() {
            self.streaks.remove(name);
        } else if streak != before {
            self.streaks.insert(name.clone(), streak);
        }
        let Some(transition) = transition else { return };
        let Evaluation { signals, .. } =
            evaluate_for_group(rule, figures, self.claims.contains_key(name));
        let (reason, is_firing) = (rule.when.reason(&signals), transition == Transition::Fire);
        // A rule that fires already does so again only when its `dry_run` is switched.
        if let Some(claim) = self.claims.remove(name) {
            let reason = match is_firing {
                true => "the rule was changed".into(),
                false => format!("no longer true: {reason}"),
            };
            let resolve = decision(DecisionKind::Resolve, name, group, &claim, now);
            effects.push(publish(Decision { reason, signals: signals.clone(), ..resolve }));
        }
        if is_firing {
            let claim = Claim::new(vec![wish], reason, signals, now);
            effects.push(publish(decision(DecisionKind::Alert, name, group, &claim, now)));
            self.claims.insert(name.clone(), claim);
        }
        effects.push(self.store(group));
    }

    fn store(&self, group: &GroupName) -> Effect {
        StateKey::GroupClaims(group.clone()).store(Some(&self.claims).filter(|all| !all.is_empty()))
    }
}

fn decision(
    command: DecisionKind,
    rule: &RuleName,
    group: &GroupName,
    claim: &Claim,
    now: Millis,
) -> Decision {
    let dry_run = claim.wishes.iter().all(|wish| wish.dry_run);
    Decision {
        group: Some(group.clone()),
        command,
        source: DecisionSource::Rule(rule.clone()),
        reason: claim.reason.clone(),
        signals: claim.signals.clone(),
        changed: !dry_run,
        dry_run,
        at: now,
        ..Decision::default()
    }
}

fn publish(decision: Decision) -> Effect {
    Effect::PublishDecision(if decision.dry_run { with_note(decision, DRY_RUN) } else { decision })
}
