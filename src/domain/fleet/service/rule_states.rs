//! The state of each rule for one service. A *policy*, which is written in Rust, counts as a rule.
//!
//! A *wish* is a pause, a scale or an alert that a rule asks for. A *claim* holds the wishes of a
//! firing rule, and is stored. A *streak* times the rule's `for` or `hold`, and is not stored. A
//! method that changes a claim returns the decisions to publish for that change.

use std::collections::BTreeMap;

use crate::domain::fleet::effect::Effect;
use crate::domain::rules::{Action, Claim, Evaluation, Rule, Streak, Transition, Wish};
use crate::events::{Decision, DecisionKind, DecisionSource, Millis, QueueName, RuleName};

/// The values that a rule or a policy has read, by the signal's path.
pub type SignalValues = BTreeMap<String, serde_json::Value>;

#[derive(Debug, Default)]
pub struct RuleStates {
    claims: BTreeMap<RuleName, Claim>,
    streaks: BTreeMap<RuleName, Streak>,
}

impl RuleStates {
    pub fn restore(claims: BTreeMap<RuleName, Claim>) -> Self {
        Self { claims, streaks: BTreeMap::new() }
    }

    pub fn claims(&self) -> &BTreeMap<RuleName, Claim> {
        &self.claims
    }

    pub fn streaks(&self) -> &BTreeMap<RuleName, Streak> {
        &self.streaks
    }

    /// Returns what rules want for exactly this queue, or with `None` for the whole service.
    /// Dry runs are left out.
    pub(super) fn actions<'a>(
        &'a self,
        queue: Option<&'a QueueName>,
    ) -> impl Iterator<Item = (Action, &'a RuleName, &'a Claim)> {
        self.claims.iter().flat_map(move |(name, claim)| {
            (claim.wishes.iter())
                .filter(move |wish| wish.queue.as_ref() == queue && !wish.dry_run)
                .map(move |wish| (wish.action, name, claim))
        })
    }

    /// Returns the claim of the rule that a source names.
    pub fn claim_of(&self, source: &DecisionSource) -> Option<&Claim> {
        self.claims.get(source.rule()?)
    }

    pub fn reset_streak(&mut self, name: &RuleName) {
        self.streaks.remove(name);
    }

    pub fn reset_streaks(&mut self) {
        self.streaks.clear();
    }

    /// Makes the transition that is due for a rule, given the latest evaluation of its condition.
    /// `continuous_since` is when Weir last came back from being down, behind or cut off from
    /// Kafka.
    pub fn advance(
        &mut self,
        rule: &Rule,
        Evaluation { is_true, signals }: Evaluation,
        continuous_since: Millis,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Vec<Decision> {
        let name = &rule.name;
        let condition = || rule.when.source().split_whitespace().collect::<Vec<_>>().join(" ");
        let streak = self.streaks.entry(name.clone()).or_default();
        match rule.next_transition(self.claims.get(name), streak, is_true, continuous_since, now) {
            // A rule that names a group of receivers also sends its alert as an alarm.
            Some(Transition::Fire) => {
                effects
                    .extend(rule.alarm(&condition(), now).map(Box::new).map(Effect::PublishAlarm));
                self.set_wishes(name, vec![rule.wish()], condition(), &signals, now)
            }
            Some(Transition::Release) => {
                let reason = format!("no longer true: {}", condition());
                self.set_wishes(name, Vec::new(), reason, &signals, now)
            }
            // A pause may silence the rule's own signal. So a rule with `try_after` lets one
            // consumer run for a while, which is a *try*.
            Some(transition @ (Transition::Try | Transition::EndTry)) => {
                let Some(claim) = self.claims.get_mut(name) else { return Vec::new() };
                (claim.trying, claim.phase_since) = (transition == Transition::Try, now);
                let (command, reason) = if claim.trying {
                    (
                        DecisionKind::Try,
                        "one consumer runs, to see whether the cause is gone".into(),
                    )
                } else {
                    (DecisionKind::Pause, format!("the try did not clear it: {}", condition()))
                };
                let decide = |wish| decision(name, wish, command.clone(), &reason, &signals);
                claim.wishes.iter().map(decide).collect()
            }
            None => Vec::new(),
        }
    }

    /// Replaces all that a rule or a policy wants. With no wishes, it releases its claim. A new
    /// reason alone changes nothing.
    pub fn set_wishes(
        &mut self,
        name: &RuleName,
        wishes: Vec<Wish>,
        reason: String,
        signals: &SignalValues,
        now: Millis,
    ) -> Vec<Decision> {
        let old = self.claims.get(name).map_or(&[][..], |claim| &claim.wishes);
        let is_replaced = |old: &Wish| {
            wishes.iter().any(|new| is_same_kind(new, old) && new.dry_run == old.dry_run)
        };
        let ended =
            old.iter().filter(|wish| !is_replaced(wish)).map(|wish| (wish, end_command(wish)));
        let started = wishes
            .iter()
            .filter(|wish| !old.contains(wish))
            .map(|wish| (wish, start_command(wish)));
        let decisions: Vec<_> = ended
            .chain(started)
            .map(|(wish, command)| decision(name, wish, command, &reason, signals))
            .collect();
        if decisions.is_empty() {
            return decisions;
        }
        if wishes.is_empty() {
            self.claims.remove(name);
            self.streaks.remove(name);
        } else {
            let mut claim = Claim::new(wishes, reason, signals.clone(), now);
            // A pause that continues keeps its age, even if the other wishes change.
            if let Some(old) = self.claims.get(name).filter(|old| old.pauses() && claim.pauses()) {
                (claim.since, claim.alerted) = (old.since, old.alerted);
            }
            self.claims.insert(name.clone(), claim);
        }
        decisions
    }

    /// Finds each claim that has stopped a queue since `cutoff` or earlier, and marks it so that
    /// it raises only one alert. Returns its rule and the wish that stops the queue.
    pub fn take_long_stops(&mut self, cutoff: Millis) -> impl Iterator<Item = (&RuleName, &Wish)> {
        self.claims.iter_mut().filter_map(move |(name, claim)| {
            let stops = |wish: &&Wish| matches!(wish.action, Action::Pause | Action::Scale(0));
            let wish = claim.wishes.iter().filter(stops).find(|wish| !wish.dry_run)?;
            let is_new = claim.since <= cutoff && !std::mem::replace(&mut claim.alerted, true);
            is_new.then_some((name, wish))
        })
    }
}

/// Returns whether two wishes do the same to the same queue. Two scales do, whatever their numbers.
pub fn is_same_kind(a: &Wish, b: &Wish) -> bool {
    a.queue == b.queue && start_command(a) == start_command(b)
}

fn start_command(wish: &Wish) -> DecisionKind {
    match wish.action {
        Action::Pause => DecisionKind::Pause,
        Action::Scale(_) => DecisionKind::Scale,
        Action::Alert => DecisionKind::Alert,
    }
}

fn end_command(wish: &Wish) -> DecisionKind {
    match wish.action {
        Action::Pause => DecisionKind::Resume,
        Action::Scale(_) => DecisionKind::Scale,
        Action::Alert => DecisionKind::Resolve,
    }
}

fn decision(
    name: &RuleName,
    wish: &Wish,
    command: DecisionKind,
    reason: &str,
    signals: &SignalValues,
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
