//! Publishing a control record when the desired state has moved, and the decisions behind it.

use std::collections::BTreeMap;

use super::confirm::Awaited;
use super::effect::Effect;
use super::service::Service;
use super::wording::{DRY_RUN, noting, outcome, targets};
use crate::domain::settings::FleetSettings;
use crate::events::{Control, Decision, DecisionKind, DecisionSource, Millis, QueueName};

/// Shares move after so many times `settle`, even if instances keep coming and going.
const LONGEST_CHURN: Millis = 12;

impl Service {
    /// The control record that stands, or a blank one, and the one that should.
    fn compare(&self, now: Millis) -> (Control, Control) {
        let after = self.desired(now);
        let before = self.record.control.clone().unwrap_or_else(|| Control {
            command: DecisionKind::Resume,
            paused: false,
            source: None,
            reason: None,
            expires_at: None,
            queues: BTreeMap::new(),
            ..after.clone()
        });
        (before, after)
    }

    /// Brings the control record in line, and publishes `decisions` with what came of them.
    pub fn reconcile(&mut self, decisions: Vec<Decision>, now: Millis, effects: &mut Vec<Effect>) {
        self.changed.record = true;
        let (before, mut after) = self.compare(now);
        if substance(&before) != substance(&after) {
            let unmoved = if after.paused { DecisionKind::Pause } else { before.command.clone() };
            after.command = headline(&before, &after, None).unwrap_or(unmoved);
            effects.push(Effect::PublishControl {
                service: self.name.clone(),
                control: Some(after.clone()),
            });
            self.record.control = Some(after.clone());
            self.restart_commit_watches(&before, &after, now);
            let is_undone = |command: &DecisionKind, queue: Option<&QueueName>| match command {
                DecisionKind::Pause => stops(&after, &before, queue),
                DecisionKind::Scale => shared_total(&before, queue) != shared_total(&after, queue),
                _ => stops(&before, &after, queue),
            };
            self.supersede(is_undone, now, effects);
        }
        for mut decision in decisions {
            decision.service = Some(self.name.clone());
            decision.generation = Some(self.generation());
            decision.at = now;
            if decision.dry_run {
                decision = noting(decision, DRY_RUN);
            } else if matches!(decision.command, DecisionKind::Alert | DecisionKind::Resolve) {
                decision.changed = true;
            } else if !matches!(decision.command, DecisionKind::Freeze | DecisionKind::Unfreeze) {
                decision = self.account(decision, &before, &after);
            }
            effects.push(Effect::PublishDecision(decision));
        }
        self.review_queues_after_command(now, effects);
    }

    /// Adds what the decision did to consumers, and waits for the instances to follow.
    fn account(&mut self, mut decision: Decision, before: &Control, after: &Control) -> Decision {
        let queue = decision.queue.as_ref();
        let total = |control: &Control| shared_total(control, queue);
        let acted = headline(before, after, queue).is_some();
        decision.consumers = total(after);
        if total(before) != total(after) {
            decision.previous_consumers = total(before).or_else(|| self.consumers(Some(queue?)));
        }
        decision.changed |= acted;
        // Whoever repeats a pause or a scale may be waiting to hear that it holds.
        let is_watched = match &decision.command {
            DecisionKind::Pause | DecisionKind::Scale => {
                decision.source == DecisionSource::Override
            }
            command => *command == DecisionKind::Clear && decision.changed,
        };
        if acted || (is_watched && self.record.control.is_some()) {
            let mut awaited = Awaited::of(&decision);
            awaited.pauses = stops(before, after, queue);
            self.await_instances(awaited);
        }
        // An override's unknown names are noted where it is taken.
        let is_stray = |queue: &QueueName| !self.record.queues.contains_key(queue);
        if decision.source != DecisionSource::Override && queue.is_some_and(is_stray) {
            decision = noting(decision, "no instance has named this queue");
        }
        match outcome(&decision, before, after) {
            Some(note) => noting(decision, note),
            None => decision,
        }
    }

    /// Hands out shares anew once the live instances have stayed the same for a while, so that a
    /// rolling deploy causes one rebalance of shares and not one for each instance.
    pub fn rebalance(&mut self, settings: &FleetSettings, now: Millis, effects: &mut Vec<Effect>) {
        let settle = settings.settle.millis();
        let is_settled = |(first, last): &mut (Millis, Millis)| {
            now - *last >= settle || now - *first >= settle * LONGEST_CHURN
        };
        if self.churn.take_if(is_settled).is_some() {
            let reason = format!("the service's instances changed: {} live", self.tally.live);
            self.follow_members(&reason, now, effects);
        }
    }

    /// Applies what already stands to queues and instances that have come or gone since.
    pub fn follow_members(&mut self, reason: &str, now: Millis, effects: &mut Vec<Effect>) {
        let (before, after) = self.compare(now);
        let decisions = after.queues.iter().filter_map(|(name, queue)| {
            Some(Decision {
                queue: Some(name.clone()),
                command: headline(&before, &after, Some(name))?,
                source: queue.source.clone(),
                reason: reason.into(),
                ..Decision::default()
            })
        });
        let decisions: Vec<_> = decisions.collect();
        if !decisions.is_empty() || self.lacks_unlisted_share() {
            self.reconcile(decisions, now, effects);
        }
    }
}

/// The total of one queue, or the one that all queues have.
fn shared_total(control: &Control, only: Option<&QueueName>) -> Option<u32> {
    let mut totals = targets(control, only).map(|(_, queue)| queue.consumers);
    let first = totals.next()?;
    first.filter(|_| totals.all(|total| total == first))
}

/// All that a control record says, without the queues that are left to themselves.
fn substance(control: &Control) -> impl PartialEq + '_ {
    let queues: Vec<_> = control
        .queues
        .iter()
        .filter(|(_, queue)| queue.source != DecisionSource::Default)
        .collect();
    (control.paused, &control.source, &control.reason, control.expires_at, queues)
}

fn names<'a>(controls: [&'a Control; 2], only: Option<&'a QueueName>) -> Vec<&'a QueueName> {
    only.map_or_else(
        || controls.into_iter().flat_map(|one| one.queues.keys()).collect(),
        |name| vec![name],
    )
}

/// Whether `to` pauses one queue, or anything, that `from` does not.
fn stops(from: &Control, to: &Control, only: Option<&QueueName>) -> bool {
    (only.is_none() && to.paused && !from.paused)
        || names([from, to], only).iter().any(|name| to.pauses(name) && !from.pauses(name))
}

/// What instances must do differently for one queue, or for any.
fn headline(before: &Control, after: &Control, only: Option<&QueueName>) -> Option<DecisionKind> {
    let is_rescaled = |name: &&QueueName| {
        let [before, after] = [before, after].map(|control| {
            control.queues.get(*name).and_then(|q| Some((q.consumers?, &q.instances)))
        });
        before != after
    };
    let changes = [
        (DecisionKind::Pause, stops(before, after, only)),
        (DecisionKind::Resume, stops(after, before, only)),
        (DecisionKind::Scale, names([before, after], only).iter().any(is_rescaled)),
    ];
    changes.into_iter().find(|(_, happened)| *happened).map(|(command, _)| command)
}
