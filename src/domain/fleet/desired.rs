//! A service's desired state, derived from its overrides and claims, whatever changed them.
//!
//! Pausing and scaling are resolved apart:
//!
//! | | Pausing | Scaling |
//! |---|---|---|
//! | 1 | a manual pause | a manual scale |
//! | 2 | a forced resume | the lowest wish of any rule |
//! | 3 | a pausing rule | each instance's own count |

use std::collections::{BTreeMap, BTreeSet};

use super::confirm::Awaited;
use super::orders::Order;
use super::service::Service;
use crate::domain::machine::{Effects, Output};
use crate::domain::policy::Action;
use crate::domain::rules::Claim;
use crate::domain::settings::FleetSettings;
use crate::events::{
    Command, Control, Decision, InstanceId, Millis, QueueControl, QueueName, RuleName,
};

pub const DEFAULT: &str = "default";
pub const OVERRIDE: &str = "override";

/// Bytes of instance names in one control record. Instances past it run their own count.
const SHARE_BYTES: usize = 512 * 1024;
/// Shares move after so many times `settle`, even if instances keep coming and going.
const LONGEST_CHURN: Millis = 12;

pub fn rule_source(name: &RuleName) -> String {
    format!("rule:{name}")
}

/// Who wants something, and why.
#[derive(Clone, Copy)]
enum Cause<'a> {
    Order(&'a Order),
    Rule(&'a RuleName, &'a Claim),
}

impl Cause<'_> {
    fn explain(self) -> QueueControl {
        let (source, reason, expires_at) = match self {
            Self::Order(order) => (OVERRIDE.into(), order.given.reason.clone(), order.expires_at()),
            Self::Rule(name, claim) => (rule_source(name), Some(claim.reason.clone()), None),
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
            let wishes = claim.wishes.iter().filter(move |wish| wish.queue.as_ref() == queue);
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

    fn pausing_rule<'a>(&'a self, queue: Option<&'a QueueName>) -> Option<Cause<'a>> {
        self.wishes(queue)
            .find(|(action, trying, _)| *action == Action::Pause && !trying)
            .map(|(.., cause)| cause)
    }

    fn pause<'a>(&'a self, queue: Option<&'a QueueName>) -> Option<Cause<'a>> {
        let longest = |order: &&Order| order.expires_at().unwrap_or(Millis::MAX);
        let manual =
            self.record.orders.on(Command::Pause, queue).max_by_key(longest).map(Cause::Order);
        // The record cannot say "all but this queue", so while one queue is forced to run, a rule's
        // pause of the whole service is handed down to the others.
        let any_forced =
            self.record.orders.all().iter().any(|order| order.given.command == Command::Resume);
        manual.or_else(|| match queue {
            None if any_forced => None,
            Some(_) if self.forced(queue).is_some() => None,
            Some(_) if any_forced => self.pausing_rule(queue).or(self.pausing_rule(None)),
            _ => self.pausing_rule(queue),
        })
    }

    fn scale<'a>(&'a self, queue: &'a QueueName) -> Option<(u32, Cause<'a>)> {
        let orders = &self.record.orders;
        let manual =
            orders.on(Command::Scale, Some(queue)).chain(orders.on(Command::Scale, None)).next();
        let wishes =
            self.wishes(Some(queue)).chain(self.wishes(None)).filter_map(|wish| match wish {
                (Action::Scale(total), _, cause) => Some((total, cause)),
                (Action::Pause, true, cause) if self.forced(Some(queue)).is_none() => {
                    Some((1, cause))
                }
                _ => None,
            });
        let manual = manual.and_then(|order| Some((order.given.consumers?, Cause::Order(order))));
        manual.or_else(|| wishes.min_by_key(|(total, _)| *total))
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

    fn desired_queue(&self, name: &QueueName, budget: &mut usize) -> QueueControl {
        let (pause, scale) = (self.pause(Some(name)), self.scale(name));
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
                let members = self
                    .instances
                    .iter()
                    .filter(|(_, instance)| instance.listens() && instance.runs(name));
                split(
                    total,
                    members.map(|(id, _)| id).collect(),
                    before.map(|before| &before.instances),
                )
            }
        };
        instances.retain(|id, _| {
            *budget = budget.saturating_sub(id.len());
            *budget > 0
        });
        let unexplained = || QueueControl { source: DEFAULT.into(), ..QueueControl::default() };
        QueueControl {
            paused: pause.is_some(),
            consumers,
            instances,
            ..cause.map_or_else(unexplained, Cause::explain)
        }
    }

    fn desired(&self, now: Millis) -> Control {
        let pause = self.pause(None).map(Cause::explain);
        let mut budget = SHARE_BYTES;
        let queues = self
            .queue_names()
            .into_iter()
            .map(|name| (name.clone(), self.desired_queue(name, &mut budget)));
        Control {
            command: String::new(),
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

    /// Brings the control record in line, and publishes `decisions` with what came of them.
    pub fn reconcile(&mut self, decisions: Vec<Decision>, now: Millis, effects: &mut Effects) {
        self.changed.record = true;
        let mut after = self.desired(now);
        let blank = Control {
            paused: false,
            source: None,
            reason: None,
            expires_at: None,
            queues: BTreeMap::new(),
            ..after.clone()
        };
        let before = self.record.control.clone().unwrap_or(blank);
        let is_new = substance(&before) != substance(&after);
        if is_new {
            after.command = headline(&before, &after, None)
                .unwrap_or(if after.paused { "pause" } else { &before.command })
                .into();
            if after.command.is_empty() {
                after.command = "resume".into();
            }
            effects.outputs.push(Output::Control(self.name.clone(), Some(after.clone())));
            self.record.control = Some(after.clone());
        }
        for mut decision in decisions {
            let queue = decision.queue.as_ref();
            let total =
                |control: &Control| queue.and_then(|queue| control.queues.get(queue)?.consumers);
            let acted = headline(&before, &after, queue).is_some();
            decision.consumers = total(&after);
            if total(&before) != total(&after) {
                decision.previous_consumers = total(&before).or_else(|| self.consumers(queue));
            }
            if let Some(note) = self.note(&decision, &after, acted) {
                decision.reason = format!("{}; {note}", decision.reason);
            }
            decision.changed |= acted;
            decision.service = Some(self.name.clone());
            decision.generation = Some(self.generation());
            decision.at = now;
            if is_new {
                self.await_instances(Awaited::of(&decision));
            }
            effects.decide(decision);
        }
        self.review_queues_after_command(now, effects);
    }

    /// What the reader of a decision would not expect.
    fn note(&self, decision: &Decision, control: &Control, acted: bool) -> Option<String> {
        let mut targets = control
            .queues
            .iter()
            .filter(|(name, _)| decision.queue.as_ref().is_none_or(|queue| queue == *name));
        let who = |source: &str| {
            source
                .strip_prefix("rule:")
                .map_or("an override".to_owned(), |name| format!("rule {name}"))
        };
        let paused = match &control.source {
            Some(source) => Some(format!("{} on the whole service", who(source))),
            None => targets
                .clone()
                .find(|(_, queue)| queue.paused)
                .map(|(name, queue)| format!("{} on queue {name}", who(&queue.source))),
        };
        let note = match (decision.command.as_str(), paused) {
            ("resume" | "clear" | "try" | "scale", Some(who)) => format!("still paused by {who}"),
            _ if acted || decision.changed => return None,
            ("pause", Some(_)) => "already paused".to_owned(),
            ("pause", None) => "a forced resume stands".to_owned(),
            ("resume", None) => "not paused".to_owned(),
            ("scale", None) => {
                match targets.find_map(|(_, queue)| Some((queue.consumers?, &queue.source))) {
                    Some((total, source)) => format!("scaled to {total} by {}", who(source)),
                    None => "no queue is known to scale".to_owned(),
                }
            }
            _ => return None,
        };
        Some(if acted { note } else { format!("no effect: {note}") })
    }

    /// Hands out shares anew once the live instances have stayed the same for a while, so that a
    /// rolling deploy causes one rebalance of shares and not one for each instance.
    pub fn rebalance(&mut self, settings: &FleetSettings, now: Millis, effects: &mut Effects) {
        let settle = settings.settle.millis();
        let is_settled = |(first, last): &mut (Millis, Millis)| {
            now - *last >= settle || now - *first >= settle * LONGEST_CHURN
        };
        if self.churn.take_if(is_settled).is_none() {
            return;
        }
        let Some(before) = &self.record.control else { return };
        let after = self.desired(now);
        let moved =
            after.queues.iter().filter(|(name, _)| headline(before, &after, Some(name)).is_some());
        let decide = |(name, queue): (&QueueName, &QueueControl)| Decision {
            queue: Some(name.clone()),
            command: if queue.consumers.is_some() { "scale" } else { "pause" }.into(),
            source: queue.source.clone(),
            reason: format!("the service's instances changed: {} are live", self.tally.live),
            ..Decision::default()
        };
        let decisions: Vec<_> = moved.map(decide).collect();
        if !decisions.is_empty() {
            self.reconcile(decisions, now, effects);
        }
    }
}

/// All that a control record says, without the queues that are left to themselves.
fn substance(control: &Control) -> impl PartialEq + '_ {
    let queues: Vec<_> =
        control.queues.iter().filter(|(_, queue)| queue.source != DEFAULT).collect();
    (control.paused, &control.source, &control.reason, control.expires_at, queues)
}

/// What instances must do differently for one queue, or for any.
fn headline(before: &Control, after: &Control, only: Option<&QueueName>) -> Option<&'static str> {
    let names: Vec<_> = only.map_or_else(
        || before.queues.keys().chain(after.queues.keys()).collect(),
        |name| vec![name],
    );
    let stops = |from: &Control, to: &Control| {
        (only.is_none() && to.paused && !from.paused)
            || names.iter().any(|name| to.pauses(name) && !from.pauses(name))
    };
    let is_rescaled = |name: &&QueueName| {
        let [before, after] = [before, after].map(|control| {
            control.queues.get(*name).and_then(|q| Some((q.consumers?, &q.instances)))
        });
        before != after
    };
    let changes = [
        ("pause", stops(before, after)),
        ("resume", stops(after, before)),
        ("scale", names.iter().any(is_rescaled)),
    ];
    changes.into_iter().find(|(_, happened)| *happened).map(|(command, _)| command)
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
