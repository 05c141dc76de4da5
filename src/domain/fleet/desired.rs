//! A service's desired state, derived from its overrides and claims, whatever changed them.
//!
//! Pausing and scaling are resolved apart:
//!
//! | | Pausing | Scaling |
//! |---|---|---|
//! | 1 | a manual pause | a manual scale |
//! | 2 | a forced resume | the lowest wish of any rule |
//! | 3 | a pausing rule | the autoscaler |
//! | 4 | | each instance's own count |
//!
//! A rule that tries is a pause with one consumer let through, so it caps any total.

use std::collections::{BTreeMap, BTreeSet};

use super::autoscale::RESUMING;
use super::orders::Order;
use super::service::Service;
use crate::domain::rules::Action;
use crate::domain::rules::Claim;
use crate::events::{
    Command, Control, DecisionKind, DecisionSource, InstanceId, Millis, QueueControl, QueueName,
    RuleName,
};

/// Bytes of instance names in one control record. Instances past it run the `unlisted` share.
const SHARE_BYTES: usize = 512 * 1024;

/// Who wants something, and why.
#[derive(Clone, Copy)]
enum Cause<'a> {
    Order(&'a Order),
    Rule(&'a RuleName, &'a Claim),
    Autoscaler(&'a str),
}

impl Cause<'_> {
    fn explain(self) -> QueueControl {
        let (source, reason, expires_at) = match self {
            Self::Order(order) => {
                (DecisionSource::Override, order.given.reason.clone(), order.expires_at())
            }
            Self::Rule(name, claim) => {
                (DecisionSource::Rule(name.clone()), Some(claim.reason.clone()), None)
            }
            Self::Autoscaler(reason) => (DecisionSource::Autoscale, Some(reason.into()), None),
        };
        QueueControl { source, reason, expires_at, ..QueueControl::default() }
    }
}

impl Service {
    /// The wishes of rules for exactly this queue, or for the whole service.
    fn wishes<'a>(
        &'a self,
        queue: Option<&'a QueueName>,
    ) -> impl Iterator<Item = (Action, bool, Cause<'a>)> {
        self.record.claims.iter().flat_map(move |(name, claim)| {
            let wishes = claim
                .wishes
                .iter()
                .filter(move |wish| wish.queue.as_ref() == queue && !wish.dry_run);
            wishes.map(move |wish| (wish.action, claim.trying, Cause::Rule(name, claim)))
        })
    }

    fn forced<'a>(&'a self, queue: Option<&'a QueueName>) -> Option<&'a Order> {
        self.record
            .orders
            .on(Command::Resume, queue)
            .chain(self.record.orders.on(Command::Resume, None))
            .next()
    }

    fn pausing_rule<'a>(&'a self, queue: Option<&'a QueueName>, trying: bool) -> Option<Cause<'a>> {
        let mut wishes = self.wishes(queue);
        wishes.find(|wish| (wish.0, wish.1) == (Action::Pause, trying)).map(|(.., cause)| cause)
    }

    /// The record cannot say "all but this queue", so while a known queue is forced to run, a
    /// rule's pause of the whole service is handed down to the others.
    fn hands_down(&self) -> bool {
        let is_known = |queue| self.record.queues.contains_key(queue);
        self.record.orders.all().iter().any(|Order { given, .. }| {
            given.command == Command::Resume && given.queue.as_ref().is_none_or(is_known)
        })
    }

    fn pause<'a>(&'a self, queue: Option<&'a QueueName>) -> Option<Cause<'a>> {
        let longest = |order: &&Order| order.expires_at().unwrap_or(Millis::MAX);
        let manual = self.record.orders.on(Command::Pause, queue).max_by_key(longest);
        let rule = |queue| self.pausing_rule(queue, false);
        manual.map(Cause::Order).or_else(|| match queue {
            None => rule(None).filter(|_| !self.hands_down()),
            Some(_) if self.forced(queue).is_some() => None,
            Some(_) => rule(queue).or_else(|| rule(None).filter(|_| self.hands_down())),
        })
    }

    /// The source of the override or the rule that sets the queue's total, if one does.
    pub fn overrules_autoscaler(&self, queue: &QueueName) -> Option<DecisionSource> {
        self.scale(queue).map(|(_, cause)| cause.explain().source)
    }

    fn autoscaled(&self, queue: &QueueName) -> Option<(u32, Cause<'_>)> {
        let scaled = self.record.scaled.get(queue)?;
        let runs = || self.pause(Some(queue)).or(self.pause(None)).is_none();
        let resuming =
            scaled.resume_with.filter(|_| runs()).map(|total| (total, Cause::Autoscaler(RESUMING)));
        resuming.or_else(|| Some((scaled.total?, Cause::Autoscaler(&scaled.reason))))
    }

    fn scale<'a>(&'a self, queue: &'a QueueName) -> Option<(u32, Cause<'a>)> {
        let (orders, scopes) = (&self.record.orders, [Some(queue), None]);
        let manual = scopes.into_iter().find_map(|scope| orders.on(Command::Scale, scope).next());
        let manual = manual.and_then(|order| Some((order.given.consumers?, Cause::Order(order))));
        let wishes = scopes.into_iter().flat_map(|scope| self.wishes(scope));
        let wished = wishes.filter_map(|wish| match wish {
            (Action::Scale(total), _, cause) => Some((total, cause)),
            _ => None,
        });
        let total = manual.or_else(|| wished.min_by_key(|(total, _)| *total));
        let trying = scopes.into_iter().find_map(|scope| self.pausing_rule(scope, true));
        let cap = trying.filter(|_| self.forced(Some(queue)).is_none()).map(|cause| (1, cause));
        cap.into_iter().chain(total).min_by_key(|(total, _)| *total)
    }

    /// The service's queues, and any others that an override or a rule names.
    pub fn queue_names(&self) -> BTreeSet<&QueueName> {
        let ordered =
            self.record.orders.all().iter().filter_map(|order| order.given.queue.as_ref());
        let wished = self
            .record
            .claims
            .values()
            .flat_map(|claim| &claim.wishes)
            .filter_map(|wish| wish.queue.as_ref());
        self.record.queues.keys().chain(ordered).chain(wished).collect()
    }

    /// The instances that share a queue's total. Those that name no queue at all get a share only
    /// while no instance names this one, since they may well run no consumer.
    fn members(&self, queue: &QueueName) -> Vec<&InstanceId> {
        let listening = self.instances.iter().filter(|(_, instance)| instance.listens());
        let (naming, others): (Vec<_>, Vec<_>) = listening
            .filter(|(_, instance)| instance.runs(queue))
            .partition(|(_, instance)| instance.names(queue));
        let members = if naming.is_empty() { others } else { naming };
        members.into_iter().map(|(id, _)| id).collect()
    }

    /// Whether the control record in force has a total with no `unlisted` share, as those of the
    /// first stored format do.
    pub fn lacks_unlisted_share(&self) -> bool {
        let mut queues = self.record.control.iter().flat_map(|control| control.queues.values());
        queues.any(|queue| queue.consumers.is_some() && queue.unlisted.is_none())
    }

    fn desired_queue(&self, name: &QueueName, budget: &mut usize) -> QueueControl {
        let (pause, scale) =
            (self.pause(Some(name)), self.scale(name).or_else(|| self.autoscaled(name)));
        let cause =
            pause.or(scale.map(|(_, cause)| cause)).or(self.forced(Some(name)).map(Cause::Order));
        let consumers = scale.map(|(total, _)| total);
        let before = self.record.control.as_ref().and_then(|control| control.queues.get(name));
        let mut instances = match (consumers, before) {
            (None, _) => BTreeMap::new(),
            (_, Some(before)) if before.consumers == consumers && self.churn.is_some() => {
                before.instances.clone()
            }
            (Some(total), _) => {
                split(total, self.members(name), before.map(|before| &before.instances))
            }
        };
        let largest = instances.values().copied().max().unwrap_or(0);
        let unlisted = consumers.map(|total| largest.max(1).min(total));
        instances.retain(|id, _| {
            *budget = budget.saturating_sub(id.len());
            *budget > 0
        });
        let unexplained =
            || QueueControl { source: DecisionSource::Default, ..QueueControl::default() };
        QueueControl {
            paused: pause.is_some(),
            consumers,
            instances,
            unlisted,
            ..cause.map_or_else(unexplained, Cause::explain)
        }
    }

    /// The next control record, without its `command`.
    pub fn desired(&self, now: Millis) -> Control {
        let pause = self.pause(None).map(Cause::explain);
        let mut budget = SHARE_BYTES;
        let queues = self
            .queue_names()
            .into_iter()
            .map(|name| (name.clone(), self.desired_queue(name, &mut budget)));
        Control {
            command: DecisionKind::default(),
            service: self.name.clone(),
            generation: self.generation() + 1,
            issued_at: now,
            paused: pause.is_some(),
            expires_at: pause.as_ref().and_then(|pause| pause.expires_at),
            reason: pause.as_ref().and_then(|pause| pause.reason.clone()),
            source: pause.map(|pause| pause.source),
            queues: queues.collect(),
        }
    }
}

/// Even shares. Those who had the most keep the remainder, so that the fewest consumers move.
fn split(
    total: u32,
    mut members: Vec<&InstanceId>,
    before: Option<&BTreeMap<InstanceId, u32>>,
) -> BTreeMap<InstanceId, u32> {
    members.sort_by_key(|id| std::cmp::Reverse(before.and_then(|before| before.get(*id))));
    let count = members.len() as u32;
    members
        .into_iter()
        .zip(0..)
        .map(|(id, rank)| (id.clone(), total / count + u32::from(rank < total % count)))
        .collect()
}
