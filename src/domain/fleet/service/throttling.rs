//! Keeps a service's *throttles*, the limits on its queues' records a second, in step with the lag
//! and with the *budgets*, which are the `max_rate` of its dependencies.
//!
//! A queue's *demand* is the rate that it could use. The *control record* is the desired state that
//! the instances follow. A *quiet* record only adjusts a throttle that is already in force, so it
//! comes with no decision, and Weir awaits no confirmation of it.

use std::collections::{BTreeMap, BTreeSet};

use super::coordinator::Service;
use super::partition_rates::{self, json_bytes, resplit};
use super::throttles::{BudgetShare, Speed};
use crate::domain::fleet::effect::Effect;
use crate::domain::lag::Lag;
use crate::domain::rates::round_rate;
use crate::events::{
    Control, Decision, DecisionKind, DecisionSource, Millis, PartitionLag, QueueControl, QueueName,
    limits,
};

/// The rates are split anew at most this often.
const SPLIT_EVERY: Millis = 1_000;
/// A split that holds no partition back is replaced at most this often.
const DRIFT_EVERY: Millis = 30_000;
/// One control record holds at most this many bytes of partitions' rates. The rate of a queue that
/// does not fit is split evenly.
const MAX_SPLIT_BYTES: usize = 128 * 1024;

impl Service {
    /// Returns the throttle in force, as an entry that has only its rate, source, reason and end.
    pub fn throttle(&self, queue: &QueueName) -> Option<QueueControl> {
        self.desired.rate(queue)?;
        self.precedence().throttle(queue)
    }

    /// Returns the rate that an override, a rule or a schedule sets, whatever the budgets are.
    pub fn own_rate(&self, queue: &QueueName) -> Option<(f64, DecisionSource)> {
        self.precedence().own_rate(queue)
    }

    /// Returns whether records wait because of the queue's throttle.
    pub fn is_limited_by_throttle(&self, queue: &QueueName) -> bool {
        self.throttles.speeds.get(queue).is_some_and(|speed| !speed.is_slower)
    }

    /// Returns the queue's demand, or `None` if its lag is not known.
    pub fn demand(&self, queue: &QueueName, lag: &Lag) -> Option<f64> {
        if self.desired.stops(queue) {
            return Some(0.0);
        }
        let partitions = self.partitions(queue, lag).into_iter();
        partitions.filter_map(partition_rates::demand).reduce(|sum, one| sum + one)
    }

    pub fn budget_shares(&self) -> &BTreeMap<QueueName, BudgetShare> {
        &self.throttles.budgets
    }

    /// Replaces the budget shares of all queues. Only a budget's start and end are decisions.
    pub fn set_budget_shares(
        &mut self,
        mut shares: BTreeMap<QueueName, BudgetShare>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let old = &self.throttles.budgets;
        for share in shares.values_mut() {
            share.rate = round_rate(limits::nearest_rate(share.rate));
        }
        if shares == *old {
            return;
        }
        let decision = |(queue, share): (&QueueName, &BudgetShare), what: &str| Decision {
            queue: Some(queue.clone()),
            command: DecisionKind::Throttle,
            source: DecisionSource::Dependency(share.dependency.clone()),
            reason: format!("the queue {what} the budget of {}", share.dependency),
            ..Decision::default()
        };
        let ended = old.iter().filter(|(queue, _)| !shares.contains_key(*queue));
        let started = shares.iter().filter(|(queue, _)| !old.contains_key(*queue));
        let decisions: Vec<_> = (ended.map(|one| decision(one, "no longer shares")))
            .chain(started.map(|one| decision(one, "shares")))
            .collect();
        (self.throttles.budgets, self.record_changed) = (shares, true);
        if !decisions.is_empty() {
            return self.reconcile(decisions, now, effects);
        }
        let change = self.next_change(now);
        if !matches!(change.command(None), None | Some(DecisionKind::Throttle)) {
            self.reapply("the service has changed", now, effects);
        } else if change.needs_publishing() {
            self.publish_quietly(change.after, now, effects);
        }
    }

    /// Measures the throttled queues, and splits their rates anew where demand has moved.
    pub(super) fn follow_demand(&mut self, lag: &Lag, now: Millis, effects: &mut Vec<Effect>) {
        let mut speeds = std::mem::take(&mut self.throttles.speeds);
        let Some(control) = self.desired.control() else { return };
        let waited = now - self.throttles.split_at;
        let (mut splits, mut room) = (Vec::new(), MAX_SPLIT_BYTES);
        for (name, queue) in &control.queues {
            let Some(rate) = queue.rate else { continue };
            let (partitions, old) = (self.partitions(name, lag), &queue.partition_rates);
            if self.demand(name, lag).is_some_and(|demand| demand >= rate) {
                let commits = partitions.iter().filter_map(|one| one.committed);
                let committed = commits.fold(0, i64::saturating_add);
                let mut speed = speeds.remove(name).unwrap_or_else(|| Speed::new(committed, now));
                speed.observe(rate, committed, now);
                self.throttles.speeds.insert(name.clone(), speed);
            }
            let new = (old.is_empty() || waited >= SPLIT_EVERY)
                .then(|| resplit(rate, &partitions, old, waited >= DRIFT_EVERY))
                .flatten();
            match room.checked_sub(json_bytes(new.as_ref().unwrap_or(old))) {
                Some(left) => {
                    room = left;
                    splits.extend(new.map(|new| (name, new)));
                }
                None if old.is_empty() => {}
                None => splits.push((name, BTreeMap::new())),
            }
        }
        if splits.is_empty() {
            return;
        }
        let mut next = control.clone();
        for (name, split) in splits {
            next.queues.entry(name.clone()).or_default().partition_rates = split;
        }
        self.throttles.split_at = now;
        self.publish_quietly(next, now, effects);
    }

    /// Publishes a control record that changes no pause and no total, without a decision.
    pub(super) fn publish_quietly(
        &mut self,
        control: Control,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let Some(before) = self.desired.control() else { return };
        self.confirmations.pass_over_next_record(before);
        let control = Control { generation: before.generation + 1, issued_at: now, ..control };
        self.desired.adjust(control.clone());
        self.record_changed = true;
        effects.push(Effect::PublishControl { service: self.name.clone(), control: Some(control) });
    }

    /// Returns the lag of each partition that a queue reads, its retry topics included.
    fn partitions<'a>(&self, queue: &QueueName, lag: &'a Lag) -> Vec<&'a PartitionLag> {
        let Some(queue) = self.metadata.queues().get(queue) else { return Vec::new() };
        let mut all = Vec::new();
        for group in BTreeSet::from_iter(queue.groups()).into_iter().filter_map(|it| lag.group(it))
        {
            all.extend(group.partitions.iter().filter(|one| queue.reads(&group.group, &one.topic)));
        }
        all
    }
}
