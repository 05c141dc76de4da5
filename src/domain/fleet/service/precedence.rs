//! Derives a service's next control record, its desired state, from what overrides, rules,
//! schedules and autoscalers want.
//!
//! A queue's *total* is its number of consumers over all instances, and a *share* is one instance's
//! part of it. A *forced resume* is a `resume` override with `force`, which lifts a rule's pause.
//! A *wish* is what a rule asks for, such as a pause; a *claim* holds a rule's wishes.
//!
//! Pausing and scaling are decided separately. In each column, the first that applies wins:
//!
//! | Pausing | Scaling |
//! |---|---|
//! | a manual pause | a manual scale |
//! | a forced resume | the lowest total that any rule or schedule wants |
//! | a pausing rule | the autoscaler |
//! | a pausing schedule | each instance's own count |
//!
//! So is throttling, which limits a queue's *rate*, its records a second. A manual throttle wins,
//! and otherwise the lowest rate of any rule, schedule or *budget*, a dependency's `max_rate`.
//!
//! A rule with `try_after` interrupts its pause with a *try*, which lets one consumer run to see
//! whether the cause is gone. During a try, the rule caps any total at 1. While a skip or a seek
//! moves a group, the total of its queues is 0, whatever else applies. A queue that each instance
//! reads in a group of its own never has a total.

use std::collections::{BTreeMap, BTreeSet};

use super::autoscalers::{Autoscalers, SLOW_START};
use super::control_change::StoppedQueues;
use super::desired::DesiredState;
use super::membership::Membership;
use super::metadata::Metadata;
use super::partition_rates::scaled;
use super::rule_states::RuleStates;
use super::schedule_claims::{ScheduleClaim, ScheduleClaims};
use super::throttles::BudgetShare;
use crate::domain::fleet::overrides::{ActiveOverride, Overrides};
use crate::domain::rules::{Action, Claim};
use crate::events::{
    Command, Control, DecisionKind, DecisionSource, GroupName, InstanceId, Millis, QueueControl,
    QueueName, RuleName, ServiceName,
};

/// One control record holds at most this many bytes of instance ids. The instances that do not fit
/// run the `unlisted` share.
const MAX_INSTANCE_ID_BYTES: usize = 512 * 1024;

/// The parts of a service that its next control record depends on.
#[derive(Clone, Copy)]
pub struct Precedence<'a> {
    pub service: &'a ServiceName,
    pub metadata: &'a Metadata,
    pub membership: &'a Membership,
    pub overrides: &'a Overrides,
    /// The groups whose queues are stopped for a skip or a seek, each with the reason.
    pub move_stops: &'a BTreeMap<GroupName, String>,
    pub rules: &'a RuleStates,
    pub schedules: &'a ScheduleClaims,
    pub budgets: &'a BTreeMap<QueueName, BudgetShare>,
    pub autoscalers: &'a Autoscalers,
    pub desired: &'a DesiredState,
}

/// What has caused a pause, a total or a rate.
#[derive(Clone, Copy)]
enum Cause<'a> {
    Override(&'a ActiveOverride),
    Rule(&'a RuleName, &'a Claim),
    Schedule(&'a RuleName, &'a ScheduleClaim),
    Budget(&'a BudgetShare),
    Autoscaler { reason: &'a str },
    Move { reason: &'a str },
}

impl Cause<'_> {
    /// Returns a queue entry that has only this cause's source, reason and end.
    fn explain(self) -> QueueControl {
        let (source, reason, expires_at) = match self {
            Self::Override(active) => {
                (DecisionSource::Override, active.request.reason.clone(), active.expires_at())
            }
            Self::Rule(name, claim) => {
                (DecisionSource::Rule(name.clone()), Some(claim.reason.clone()), None)
            }
            Self::Schedule(name, claim) => (
                DecisionSource::Schedule(name.clone()),
                Some(claim.reason.clone()),
                Some(claim.until),
            ),
            Self::Budget(share) => {
                (DecisionSource::Dependency(share.dependency.clone()), None, None)
            }
            Self::Move { reason } => (DecisionSource::Override, Some(reason.into()), None),
            Self::Autoscaler { reason } => (DecisionSource::Autoscale, Some(reason.into()), None),
        };
        QueueControl { source, reason, expires_at, ..QueueControl::default() }
    }
}

impl<'a> Precedence<'a> {
    /// Returns the next control record. Its `command` is left for the caller to fill in.
    pub fn next_control(self, now: Millis) -> Control {
        let pause = self.pause(None).map(Cause::explain);
        let mut budget = MAX_INSTANCE_ID_BYTES;
        let names = self.queue_names().into_iter();
        Control {
            command: DecisionKind::default(),
            service: self.service.clone(),
            generation: self.desired.generation() + 1,
            issued_at: now,
            paused: pause.is_some(),
            expires_at: pause.as_ref().and_then(|pause| pause.expires_at),
            reason: pause.as_ref().and_then(|pause| pause.reason.clone()),
            source: pause.map(|pause| pause.source),
            queues: names
                .map(|name| (name.clone(), self.queue_control(name, &mut budget)))
                .collect(),
        }
    }

    /// Returns the service's queues, and any others that an override or a rule names.
    pub fn queue_names(self) -> BTreeSet<&'a QueueName> {
        let overridden = self.overrides.iter().filter_map(|active| active.request.queue.as_ref());
        let wishes = self.rules.claims().flat_map(|(_, claim)| &claim.wishes);
        let wished = wishes.filter_map(|wish| wish.queue.as_ref());
        self.metadata.queues().keys().chain(overridden).chain(wished).collect()
    }

    /// Returns the override or the rule that sets the queue's total in place of the autoscaler.
    pub fn source_of_fixed_total(self, queue: &'a QueueName) -> Option<DecisionSource> {
        self.fixed_total(queue).map(|(_, cause)| cause.explain().source)
    }

    /// Returns a queue entry that has only the rate, and the source, reason and end of its cause.
    pub fn throttle(self, queue: &'a QueueName) -> Option<QueueControl> {
        let (rate, cause) = self.rate(queue, self.budgets.get(queue))?;
        Some(QueueControl { rate: Some(rate), ..cause.explain() })
    }

    /// Returns the rate that the queue would have without budgets, and who sets it.
    pub fn own_rate(self, queue: &'a QueueName) -> Option<(f64, DecisionSource)> {
        self.rate(queue, None).map(|(rate, cause)| (rate, cause.explain().source))
    }

    fn rate(
        self,
        queue: &'a QueueName,
        budget: Option<&'a BudgetShare>,
    ) -> Option<(f64, Cause<'a>)> {
        if let Some(active) = self.overrides.covering(Command::Throttle, Some(queue)) {
            return Some((active.request.rate?, Cause::Override(active)));
        }
        (self.automatic(queue).filter_map(|(action, cause)| Some((action.rate()?, cause))))
            .chain(budget.map(|share| (share.rate, Cause::Budget(share))))
            .min_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// Returns what rules and schedules want for the queue, or for its whole service.
    fn automatic(self, queue: &'a QueueName) -> impl Iterator<Item = (Action, Cause<'a>)> {
        let (rules, schedules, scopes) = (self.rules, self.schedules, [Some(queue), None]);
        let by_rules = (scopes.into_iter().flat_map(move |scope| rules.actions(scope)))
            .map(|(action, name, claim)| (action, Cause::Rule(name, claim)));
        let by_schedules = (scopes.into_iter().flat_map(move |scope| schedules.actions(scope)))
            .map(|(action, name, claim)| (action, Cause::Schedule(name, claim)));
        by_rules.chain(by_schedules)
    }

    /// Returns the reason, if a skip or a seek keeps the queue without consumers.
    pub fn stop_for_move(self, queue: &QueueName) -> Option<&'a str> {
        let queue = self.metadata.queues().get(queue).filter(|queue| !queue.per_instance)?;
        queue.groups().find_map(|group| self.move_stops.get(group)).map(String::as_str)
    }

    /// Returns the total that the queue has once no skip or seek stops it.
    pub fn total_after_move(self, queue: &'a QueueName) -> Option<u32> {
        self.lasting_total(queue).map(|(total, _)| total)
    }

    pub fn stopped_queues(self) -> StoppedQueues {
        let stopped = self.metadata.queues().keys().filter(|it| self.stop_for_move(it).is_some());
        stopped.map(|name| (name.clone(), self.total_after_move(name))).collect()
    }

    fn lasting_total(self, queue: &'a QueueName) -> Option<(u32, Cause<'a>)> {
        let total = self.fixed_total(queue).or_else(|| self.autoscaled_total(queue));
        total.filter(|_| !self.metadata.is_per_instance(queue))
    }

    /// Returns a queue's entry. `budget` is the room for instance ids that the record has left.
    fn queue_control(self, name: &'a QueueName, budget: &mut usize) -> QueueControl {
        let pause = self.pause(Some(name));
        let stop = self.stop_for_move(name).map(|reason| (0, Cause::Move { reason }));
        let (consumers, scale) = stop.or_else(|| self.lasting_total(name)).unzip();
        let (rate, throttle) = self.rate(name, self.budgets.get(name)).unzip();
        let cause =
            pause.or(scale).or(throttle).or(self.forced_resume(Some(name)).map(Cause::Override));
        let before = self.desired.control().and_then(|control| control.queues.get(name));
        // While instances come and go (*churn*), an unchanged total keeps its shares.
        let mut instances = match (consumers, before) {
            (None, _) => BTreeMap::new(),
            (_, Some(before)) if before.consumers == consumers && self.membership.is_churning() => {
                before.instances.clone()
            }
            (Some(total), _) => {
                split(total, self.members(name), before.map(|before| &before.instances))
            }
        };
        let largest = instances.values().copied().max().unwrap_or(0);
        // An instance that the record does not list, such as a new one, runs the largest share.
        // That is at least 1, unless the total is 0.
        let unlisted = consumers.map(|total| largest.max(1).min(total));
        instances.retain(|id, _| {
            *budget = budget.saturating_sub(id.len());
            *budget > 0
        });
        // A new rate is split over the partitions as the old one was, until demand moves.
        let partition_rates = match (rate, before) {
            (_, Some(before)) if before.rate == rate => before.partition_rates.clone(),
            (Some(rate), Some(before)) => scaled(&before.partition_rates, rate),
            _ => BTreeMap::new(),
        };
        let by_default =
            || QueueControl { source: DecisionSource::Default, ..QueueControl::default() };
        QueueControl {
            paused: pause.is_some(),
            consumers,
            instances,
            unlisted,
            rate,
            partition_rates,
            ..cause.map_or_else(by_default, Cause::explain)
        }
    }

    /// Returns what pauses exactly this queue, or with `None` the whole service.
    fn pause(self, queue: Option<&'a QueueName>) -> Option<Cause<'a>> {
        let end = |active: &&ActiveOverride| active.expires_at().unwrap_or(Millis::MAX);
        let manual = self.overrides.matching(Command::Pause, queue).max_by_key(end);
        let rule = |queue| self.pausing_rule(queue, false).or_else(|| self.pausing_schedule(queue));
        manual.map(Cause::Override).or_else(|| match queue {
            None => rule(None).filter(|_| !self.pauses_queue_by_queue()),
            Some(_) if self.forced_resume(queue).is_some() => None,
            Some(_) => rule(queue).or_else(|| rule(None).filter(|_| self.pauses_queue_by_queue())),
        })
    }

    /// Returns whether a rule's pause of the whole service has to be written for each queue.
    /// That is so during a forced resume, because a record cannot say "all but this queue".
    fn pauses_queue_by_queue(self) -> bool {
        let is_known = |queue| self.metadata.queues().contains_key(queue);
        self.overrides.iter().any(|ActiveOverride { request, .. }| {
            request.command == Command::Resume && request.queue.as_ref().is_none_or(is_known)
        })
    }

    fn forced_resume(self, queue: Option<&'a QueueName>) -> Option<&'a ActiveOverride> {
        self.overrides.covering(Command::Resume, queue)
    }

    /// Returns whether the queue is forced to run by a resume that was written while Weir was down.
    fn has_direct_resume(self, queue: &'a QueueName) -> bool {
        self.forced_resume(Some(queue)).is_some_and(|active| active.request.is_direct())
    }

    /// Returns whether a rule or a schedule pauses the queue or scales it to 0, apart from what is
    /// overruled already. `None` asks about every queue.
    pub fn is_stopped_by_automation(self, only: Option<&QueueName>) -> bool {
        let mut names =
            self.queue_names().into_iter().filter(|it| only.is_none_or(|only| only == *it));
        names.any(|queue| {
            self.automatic(queue).any(|(action, _)| match action {
                Action::Pause => self.forced_resume(Some(queue)).is_none(),
                Action::Scale(0) => !self.has_direct_resume(queue),
                _ => false,
            })
        }) || matches!(self.pause(None), Some(Cause::Rule(..) | Cause::Schedule(..)))
    }

    fn pausing_rule(self, queue: Option<&'a QueueName>, is_trying: bool) -> Option<Cause<'a>> {
        (self.rules.actions(queue))
            .find(|(action, _, claim)| *action == Action::Pause && claim.trying == is_trying)
            .map(|(_, name, claim)| Cause::Rule(name, claim))
    }

    /// Returns the pausing schedule whose window closes last.
    fn pausing_schedule(self, queue: Option<&'a QueueName>) -> Option<Cause<'a>> {
        (self.schedules.actions(queue))
            .filter(|(action, ..)| *action == Action::Pause)
            .max_by_key(|(.., claim)| claim.until)
            .map(|(_, name, claim)| Cause::Schedule(name, claim))
    }

    /// Returns the total that an override, a rule or a schedule sets.
    fn fixed_total(self, queue: &'a QueueName) -> Option<(u32, Cause<'a>)> {
        let scopes = [Some(queue), None];
        let manual = self.overrides.covering(Command::Scale, Some(queue));
        let manual =
            manual.and_then(|active| Some((active.request.consumers?, Cause::Override(active))));
        let automatic = self.automatic(queue).filter_map(|(action, cause)| match action {
            Action::Scale(0) if self.has_direct_resume(queue) => None,
            Action::Scale(total) => Some((total, cause)),
            _ => None,
        });
        let total = manual.or_else(|| automatic.min_by_key(|(total, _)| *total));
        let trying = scopes.into_iter().find_map(|scope| self.pausing_rule(scope, true));
        let cap =
            trying.filter(|_| self.forced_resume(Some(queue)).is_none()).map(|cause| (1, cause));
        cap.into_iter().chain(total).min_by_key(|(total, _)| *total)
    }

    fn autoscaled_total(self, queue: &'a QueueName) -> Option<(u32, Cause<'a>)> {
        let state = self.autoscalers.states().get(queue)?;
        let is_running = || self.pause(Some(queue)).or(self.pause(None)).is_none();
        // `resume_with` is the small total with which the queue restarts after an outage.
        match state.resume_with.filter(|_| is_running()) {
            Some(total) => Some((total, Cause::Autoscaler { reason: SLOW_START })),
            None => Some((state.total?, Cause::Autoscaler { reason: &state.reason })),
        }
    }

    /// Returns the instances that share a queue's total. An instance that has reported no queues
    /// might have no consumers, so it gets a share only while no instance reports this queue.
    fn members(self, queue: &QueueName) -> Vec<&'a InstanceId> {
        let (naming, others): (Vec<_>, Vec<_>) = (self.membership.instances().iter())
            .filter(|(_, instance)| instance.is_controllable() && instance.may_run(queue))
            .partition(|(_, instance)| instance.names_queue(queue));
        let members = if naming.is_empty() { others } else { naming };
        // `admitted` leaves out new instances that may belong to a crash loop.
        self.membership.admitted(members.into_iter()).map(|(id, _)| id).collect()
    }
}

/// Splits a total evenly. The remainder goes to the members that had the largest shares before,
/// so that as few consumers as possible move.
fn split(
    total: u32,
    mut members: Vec<&InstanceId>,
    before: Option<&BTreeMap<InstanceId, u32>>,
) -> BTreeMap<InstanceId, u32> {
    members.sort_by_cached_key(|id| std::cmp::Reverse(before.and_then(|before| before.get(*id))));
    let count = members.len() as u32;
    members
        .into_iter()
        .zip(0..)
        .map(|(id, rank)| (id.clone(), total / count + u32::from(rank < total % count)))
        .collect()
}
