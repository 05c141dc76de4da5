//! The state of each rule for one service. A *policy*, which is written in Rust, counts as a rule.
//!
//! A *match* is a rule of the config file together with the service, or with one queue of it. Each
//! match fires and releases by itself. A *wish* is a pause, a scale or an alert that a rule asks
//! for. A *claim* holds the wishes of a firing match or of a policy, and is stored. A *streak* times
//! the rule's `for` or `hold`, and is not stored. A method that changes a claim returns the
//! decisions to publish for that change.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::claims::Claims;
use crate::domain::rules::{Action, Claim, Rule, Streak, Transition, Wish};
use crate::events::{Decision, DecisionKind, DecisionSource, Millis, QueueName, RuleName};

/// The values that a rule or a policy has read, by the signal's path.
pub type SignalValues = BTreeMap<String, serde_json::Value>;

#[derive(Debug, Default)]
pub struct RuleStates {
    claims: Claims,
    /// The matches of one rule are adjacent, and the rules are in the order of the file.
    matches: Vec<RuleMatch>,
    /// Whether a claim may have lost its match since `release_unmatched` last ran.
    may_have_unmatched: bool,
}

#[derive(Debug)]
pub struct RuleMatch {
    pub rule: Arc<Rule>,
    /// The queue, or `None` for the whole service.
    pub queue: Option<QueueName>,
    pub streak: Streak,
    /// The latest result of the condition. It is `None` without data, and while the rule is off.
    pub is_true: Option<bool>,
}

/// What one evaluation changes in a match.
pub struct RuleStep {
    /// The match's position in [`RuleStates::matches`].
    pub index: usize,
    pub is_true: Option<bool>,
    pub streak: Streak,
    pub transition: Option<(Transition, SignalValues)>,
}

impl RuleStates {
    pub fn restore(claims: Claims) -> Self {
        Self { claims, matches: Vec::new(), may_have_unmatched: true }
    }

    pub(super) fn stored(&self) -> &Claims {
        &self.claims
    }

    /// Returns every claim. A rule has one for each queue for which it fires.
    pub fn claims(&self) -> impl Iterator<Item = (&RuleName, &Claim)> {
        self.claims.iter()
    }

    pub fn matches(&self) -> &[RuleMatch] {
        &self.matches
    }

    /// Returns the claim of a match, if it fires.
    pub fn claim(&self, rule: &Rule, queue: Option<&QueueName>) -> Option<&Claim> {
        self.claims.of(&rule.name).get(self.position(rule, queue)?)
    }

    /// Finds a match's claim among those of its rule. A rule with a single match keeps its claim
    /// when it is edited to name another queue.
    fn position(&self, rule: &Rule, queue: Option<&QueueName>) -> Option<usize> {
        match self.claims.of(&rule.name) {
            [_] if !rule.is_per_queue() => Some(0),
            claims => claims.iter().position(|claim| claim.queue() == queue),
        }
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

    /// Returns the claim on a queue of the rule that a source names.
    pub fn claim_of(&self, source: &DecisionSource, queue: &QueueName) -> Option<&Claim> {
        let covers = |wish: &Wish| wish.queue.as_ref().is_none_or(|own| own == queue);
        self.claims.of(source.rule()?).iter().find(|claim| claim.wishes.iter().any(covers))
    }

    /// Replaces the matches. One whose rule is unchanged keeps its streak.
    pub fn set_matches(&mut self, new: Vec<(Arc<Rule>, Option<QueueName>)>) {
        let is_same = |(old, (rule, queue)): (&RuleMatch, &(Arc<Rule>, Option<QueueName>))| {
            Arc::ptr_eq(&old.rule, rule) && old.queue == *queue
        };
        if self.matches.len() == new.len() && self.matches.iter().zip(&new).all(is_same) {
            return;
        }
        let old = std::mem::take(&mut self.matches);
        let old: BTreeMap<_, _> =
            old.iter().map(|one| ((one.rule.name.clone(), one.queue.clone()), one)).collect();
        let carried_over = |(rule, queue): (Arc<Rule>, Option<QueueName>)| {
            let same = old.get(&(rule.name.clone(), queue.clone())).filter(|old| old.rule == rule);
            let (streak, is_true) = same.map(|old| (old.streak, old.is_true)).unwrap_or_default();
            RuleMatch { rule, queue, streak, is_true }
        };
        self.matches = new.into_iter().map(carried_over).collect();
        self.may_have_unmatched = true;
    }

    pub fn reset_streaks(&mut self) {
        for one in &mut self.matches {
            one.streak = Streak::default();
        }
    }

    /// Records an evaluation of a match, and makes the transition that it calls for.
    pub fn advance(&mut self, step: &RuleStep, now: Millis) -> Vec<Decision> {
        let matched = &mut self.matches[step.index];
        (matched.streak, matched.is_true) = (step.streak, step.is_true);
        let Some((transition, signals)) = &step.transition else { return Vec::new() };
        let (rule, queue) = (Arc::clone(&matched.rule), matched.queue.clone());
        let (name, position) = (&rule.name, self.position(&rule, queue.as_ref()));
        let condition = rule.when.reason(signals);
        match transition {
            Transition::Fire => {
                let wishes = vec![rule.wish(queue.as_ref())];
                self.replace(name, position, wishes, condition, signals, now)
            }
            Transition::Release => {
                let reason = format!("no longer true: {condition}");
                self.replace(name, position, Vec::new(), reason, signals, now)
            }
            // A pause may silence the rule's own signal. So a rule with `try_after` lets one
            // consumer run for a while, which is a *try*.
            Transition::Try | Transition::EndTry => {
                let Some(claim) = position.and_then(|at| self.claims.get_mut(name, at)) else {
                    return Vec::new();
                };
                (claim.trying, claim.phase_since) = (*transition == Transition::Try, now);
                let (command, reason) = if claim.trying {
                    (
                        DecisionKind::Try,
                        "one consumer runs, to see whether the cause is gone".into(),
                    )
                } else {
                    (DecisionKind::Pause, format!("the try did not clear it: {condition}"))
                };
                let decide = |wish| decision(name, wish, command.clone(), &reason, signals);
                claim.wishes.iter().map(decide).collect()
            }
        }
    }

    /// Replaces all that a policy wants. With no wishes, it releases its claim.
    pub fn set_wishes(
        &mut self,
        name: &RuleName,
        wishes: Vec<Wish>,
        reason: String,
        signals: &SignalValues,
        now: Millis,
    ) -> Vec<Decision> {
        let position = self.claims.of(name).first().map(|_| 0);
        self.replace(name, position, wishes, reason, signals, now)
    }

    /// Releases all claims of a rule or a policy, and restarts its timers.
    pub fn release(&mut self, name: &RuleName, reason: &str, now: Millis) -> Vec<Decision> {
        for one in self.matches.iter_mut().filter(|one| one.rule.name == *name) {
            one.streak = Streak::default();
        }
        (0..self.claims.of(name).len()).flat_map(|_| self.remove(name, 0, reason, now)).collect()
    }

    pub fn may_have_unmatched(&self) -> bool {
        self.may_have_unmatched
    }

    /// Releases each claim that belongs to no match, if `reason` gives a reason for its rule.
    pub fn release_unmatched(
        &mut self,
        reason: impl Fn(&RuleName) -> Option<&'static str>,
        now: Millis,
    ) -> Vec<Decision> {
        self.may_have_unmatched = false;
        let mut unmatched = Vec::new();
        for name in self.claims.names() {
            let own = self.matches.iter().filter(|one| one.rule.name == *name);
            let kept =
                Vec::from_iter(own.filter_map(|one| self.position(&one.rule, one.queue.as_ref())));
            // The last goes first, so that the positions of the others stay as they are.
            let lost = (0..self.claims.of(name).len()).rev().filter(|at| !kept.contains(at));
            unmatched.extend(lost.filter_map(|at| Some((name.clone(), at, reason(name)?))));
        }
        unmatched.iter().flat_map(|(name, at, why)| self.remove(name, *at, why, now)).collect()
    }

    fn remove(&mut self, name: &RuleName, at: usize, reason: &str, now: Millis) -> Vec<Decision> {
        self.replace(name, Some(at), Vec::new(), reason.into(), &SignalValues::new(), now)
    }

    /// Replaces the wishes of the claim at `position` among those of a rule, or adds a claim. With
    /// no wishes, it removes the claim. A new reason alone changes nothing.
    fn replace(
        &mut self,
        name: &RuleName,
        position: Option<usize>,
        wishes: Vec<Wish>,
        reason: String,
        signals: &SignalValues,
        now: Millis,
    ) -> Vec<Decision> {
        let before = position.and_then(|at| self.claims.of(name).get(at));
        let old = before.map_or(&[][..], |claim| &claim.wishes);
        let is_replaced = |old: &Wish| {
            wishes.iter().any(|new| is_same_kind(new, old) && new.dry_run == old.dry_run)
        };
        let ended = (old.iter().filter(|wish| !is_replaced(wish)))
            .map(|wish| decision(name, wish, end_command(wish), &reason, signals));
        let started = wishes.iter().filter(|wish| !old.contains(wish)).map(|wish| Decision {
            rate: wish.action.rate(),
            ..decision(name, wish, start_command(wish), &reason, signals)
        });
        let decisions: Vec<_> = ended.chain(started).collect();
        if decisions.is_empty() {
            return decisions;
        }
        let mut claim = Claim::new(wishes, reason, signals.clone(), now);
        // A pause that continues keeps its age, even if the other wishes change.
        if let Some(old) = before.filter(|old| old.pauses() && claim.pauses()) {
            (claim.since, claim.alerted) = (old.since, old.alerted);
        }
        self.claims.replace(name, position, Some(claim).filter(|claim| !claim.wishes.is_empty()));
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
        Action::Throttle(_) => DecisionKind::Throttle,
        Action::Alert => DecisionKind::Alert,
    }
}

fn end_command(wish: &Wish) -> DecisionKind {
    match wish.action {
        Action::Pause => DecisionKind::Resume,
        Action::Scale(_) => DecisionKind::Scale,
        Action::Throttle(_) => DecisionKind::Throttle,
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
