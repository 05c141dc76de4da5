//! Compares a service's control record in force with the next one. The record says which queues are
//! paused, and may give a queue a *total* of consumers, split into a *share* for each instance.
//!
//! Where a method takes an optional queue, `None` asks about the whole service.

use std::collections::BTreeMap;

use crate::domain::fleet::reasons::{Note, who};
use crate::domain::rates::per_second;
use crate::events::{
    Control, Decision, DecisionKind, DecisionSource, InstanceId, QueueControl, QueueName,
};

/// The queues that a skip or a seek keeps at a total of 0, each with the total that it has without
/// that stop.
pub type StoppedQueues = BTreeMap<QueueName, Option<u32>>;

pub struct ControlChange {
    pub before: Control,
    pub after: Control,
    /// The queues that each instance reads in a group of its own, which are never scaled.
    per_instance: Vec<QueueName>,
}

impl ControlChange {
    /// Pairs two records, and sets the `command` of the second. A service that has no record yet
    /// is compared as one that runs unrestricted.
    pub fn new(before: Option<&Control>, after: Control, per_instance: Vec<QueueName>) -> Self {
        let before = before.cloned().unwrap_or_else(|| Control {
            command: DecisionKind::Resume,
            paused: false,
            source: None,
            reason: None,
            expires_at: None,
            queues: BTreeMap::new(),
            ..after.clone()
        });
        let mut change = Self { before, after, per_instance };
        change.after.command = match change.command(None) {
            Some(command) => command,
            None if change.after.paused => DecisionKind::Pause,
            None => change.before.command.clone(),
        };
        change
    }

    /// Returns the change with the totals that it would have without the stops of skips and seeks,
    /// or `None` if neither record has such a stop.
    pub fn without_stops(&self, before: &StoppedQueues, after: &StoppedQueues) -> Option<Self> {
        let lift = |control: &Control, stopped: &StoppedQueues| {
            let mut control = control.clone();
            for (name, queue) in &mut control.queues {
                queue.consumers = stopped.get(name).copied().unwrap_or(queue.consumers);
            }
            control
        };
        (!before.is_empty() || !after.is_empty()).then(|| Self {
            before: lift(&self.before, before),
            after: lift(&self.after, after),
            per_instance: self.per_instance.clone(),
        })
    }

    /// Returns whether the records differ, ignoring the queues that nothing pauses, scales,
    /// throttles or forces to run.
    pub fn needs_publishing(&self) -> bool {
        restrictions(&self.before) != restrictions(&self.after)
    }

    /// Returns what instances must do differently. If a change does several things, a pause is
    /// reported before a resume, a resume before a scale, and a scale before a throttle.
    pub fn command(&self, queue: Option<&QueueName>) -> Option<DecisionKind> {
        let has_new_shares =
            |name: &QueueName| shares(&self.before, name) != shares(&self.after, name);
        if self.pauses(queue) {
            Some(DecisionKind::Pause)
        } else if self.resumes(queue) {
            Some(DecisionKind::Resume)
        } else if any_queue(&self.before, &self.after, queue, has_new_shares) {
            Some(DecisionKind::Scale)
        } else {
            self.has_new_rate(queue).then_some(DecisionKind::Throttle)
        }
    }

    /// Returns a decision for each queue whose instances must do something differently.
    pub fn decisions_by_queue(&self, reason: &str) -> Vec<Decision> {
        let decisions = self.after.queues.iter().filter_map(|(name, queue)| {
            Some(Decision {
                queue: Some(name.clone()),
                command: self.command(Some(name))?,
                source: queue.source.clone(),
                reason: reason.into(),
                ..Decision::default()
            })
        });
        decisions.collect()
    }

    /// Returns whether the change pauses something that was running.
    pub fn pauses(&self, queue: Option<&QueueName>) -> bool {
        adds_pause(&self.before, &self.after, queue)
    }

    fn resumes(&self, queue: Option<&QueueName>) -> bool {
        adds_pause(&self.after, &self.before, queue)
    }

    /// Returns the totals before and after. A service has a total if all its queues that can be
    /// scaled have the same.
    pub fn totals(&self, queue: Option<&QueueName>) -> [Option<u32>; 2] {
        [&self.before, &self.after].map(|control| {
            let mut totals = entries(control, queue)
                .filter(|(name, _)| queue.is_some() || !self.per_instance.contains(name))
                .map(|(_, queue)| queue.consumers);
            let first = totals.next()?;
            first.filter(|_| totals.all(|total| total == first))
        })
    }

    /// Returns the most records a second after the change. A service has such a rate if all its
    /// queues have the same.
    pub fn rate(&self, queue: Option<&QueueName>) -> Option<f64> {
        let mut rates = entries(&self.after, queue).map(|(_, queue)| queue.rate);
        let first = rates.next()?;
        first.filter(|_| rates.all(|rate| rate == first))
    }

    fn has_new_rate(&self, queue: Option<&QueueName>) -> bool {
        any_queue(&self.before, &self.after, queue, |name| {
            let rate = |control: &Control| control.queues.get(name).and_then(|queue| queue.rate);
            rate(&self.before) != rate(&self.after)
        })
    }

    /// Returns whether the change undoes an earlier command.
    pub fn undoes(&self, command: &DecisionKind, queue: Option<&QueueName>) -> bool {
        match command {
            DecisionKind::Pause => self.resumes(queue),
            DecisionKind::Scale => {
                let [before, after] = self.totals(queue);
                before != after
            }
            // A queue that has just appeared undoes nothing.
            DecisionKind::Throttle => {
                entries(&self.before, queue).any(|(name, _)| self.has_new_rate(Some(name)))
            }
            _ => self.pauses(queue),
        }
    }

    /// Returns a note for a decision that did less than its reader would expect, such as a resume
    /// after which a rule still pauses the queue. `decision.changed` says whether it had any
    /// effect. A forced resume is an override that suspends the pauses of rules.
    pub fn note_for(&self, decision: &Decision) -> Option<Note> {
        use Note::{Remark, Shortfall};
        let Self { before, after, per_instance } = self;
        let queue = decision.queue.as_ref();
        // `pause` holds whether the remaining pause was already in force, and who has set it. A
        // record has a `source` of its own only while the whole service is paused.
        let pause = match &after.source {
            Some(source) => Some((before.paused, format!("{} on the whole service", who(source)))),
            None => entries(after, queue).find(|(_, queue)| queue.paused).map(|(name, queue)| {
                (before.pauses(name), format!("{} on queue {name}", who(&queue.source)))
            }),
        };
        let no_effect = if decision.changed { "" } else { "no effect: " };
        let is_never_scaled = !per_instance.is_empty()
            && entries(after, queue).all(|(name, _)| per_instance.contains(name));
        // A pause that remains defeats only a resume.
        let of_pause = if decision.command == DecisionKind::Resume { Shortfall } else { Remark };
        let no_queue = || Shortfall("no effect for now: the service has no known queue".into());
        Some(match (&decision.command, pause) {
            (DecisionKind::Scale, _) if is_never_scaled => Shortfall(format!(
                "{no_effect}not scaled, since each instance has a group of its own"
            )),
            (DecisionKind::Pause, _) if decision.changed => return None,
            (DecisionKind::Pause, Some(_)) => Remark("no effect for now: already paused".into()),
            (DecisionKind::Pause, None) => {
                Shortfall("no effect for now: a forced resume stands".into())
            }
            (_, Some((true, who))) => of_pause(format!("{no_effect}still paused by {who}")),
            (_, Some((false, who))) => of_pause(format!("paused again by {who}")),
            _ if decision.changed => return None,
            (DecisionKind::Scale, None) => {
                match entries(after, queue)
                    .find_map(|(_, queue)| Some((queue.consumers?, &queue.source)))
                {
                    Some((total, source)) => {
                        Remark(format!("no effect: scaled to {total} by {}", who(source)))
                    }
                    None => no_queue(),
                }
            }
            (DecisionKind::Throttle, None) => {
                match entries(after, queue).find_map(|(_, queue)| queue.rate) {
                    Some(rate) => {
                        Remark(format!("no effect: it stays throttled to {}", per_second(rate)))
                    }
                    None if after.queues.is_empty() => no_queue(),
                    None => Remark("no effect: not throttled".into()),
                }
            }
            (DecisionKind::Resume, None) => Remark("no effect: not paused".into()),
            _ => Remark("no effect: it runs as before".into()),
        })
    }
}

fn entries<'a>(
    control: &'a Control,
    only: Option<&'a QueueName>,
) -> impl Iterator<Item = (&'a QueueName, &'a QueueControl)> {
    control.queues.iter().filter(move |(name, _)| only.is_none_or(|only| only == *name))
}

/// Returns the parts of a record that decide whether it is published: the service's pause, and the
/// queues that an override, a rule or an autoscaler has set.
fn restrictions(control: &Control) -> impl PartialEq + '_ {
    let queues = control.queues.iter().filter(|(_, queue)| queue.source != DecisionSource::Default);
    (control.paused, &control.source, &control.reason, control.expires_at, Vec::from_iter(queues))
}

/// Returns a queue's total, and how it is split.
fn shares<'a>(
    control: &'a Control,
    name: &QueueName,
) -> Option<(u32, &'a BTreeMap<InstanceId, u32>)> {
    let queue = control.queues.get(name)?;
    Some((queue.consumers?, &queue.instances))
}

/// Tests one queue, or with `None` every queue that either record has.
fn any_queue(
    a: &Control,
    b: &Control,
    only: Option<&QueueName>,
    test: impl Fn(&QueueName) -> bool,
) -> bool {
    match only {
        Some(name) => test(name),
        None => a.queues.keys().chain(b.queues.keys()).any(test),
    }
}

/// Returns whether `to` pauses something that `from` does not.
fn adds_pause(from: &Control, to: &Control, only: Option<&QueueName>) -> bool {
    (only.is_none() && to.paused && !from.paused)
        || any_queue(from, to, only, |name| to.pauses(name) && !from.pauses(name))
}
