//! Brings a service's control record, the desired state that its instances follow, in line with
//! what its overrides, rules and autoscalers want. A *total* is a queue's number of consumers.
//!
//! Whatever changes an override, a claim (what a firing rule wants) or an autoscaler's total ends
//! in `reconcile`. Only `throttling` publishes control records too, to adjust a throttle.

use std::collections::BTreeMap;

use super::control_change::ControlChange;
use super::coordinator::Service;
use super::desired::DesiredState;
use super::metadata::Queue;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::override_decisions::{apply_to_service, expiry_by_weir, has_expired};
use crate::domain::fleet::reasons::{DRY_RUN, Note, with_note, with_shortfall};
use crate::domain::watermark::Watermark;
use crate::events::{
    Decision, DecisionKind, DecisionSource, GroupName, Health, Invalid, Millis, Override,
};

impl Service {
    /// Applies an override, and publishes its decision. `at` is the broker's append time.
    pub fn apply_override(
        &mut self,
        request: &Override,
        decision: Decision,
        at: Millis,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        let decision = apply_to_service(&mut self.overrides, request, decision, at)?;
        self.reconcile(vec![decision], now, effects);
        Ok(())
    }

    pub fn expire_overrides(
        &mut self,
        watermark: &Watermark,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let expired = self.overrides.remove_expired(watermark, now);
        self.reconcile_if_any(
            expired.iter().map(|expired| expiry_by_weir(expired, now)).collect(),
            now,
            effects,
        );
    }

    /// Stops the queues of the groups that skips and seeks are moving, and lets all others return.
    /// Each group comes with the reason.
    pub fn stop_for_moves(
        &mut self,
        groups: &BTreeMap<GroupName, String>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let queues = self.metadata.queues().values();
        let own = queues.flat_map(Queue::groups).filter_map(|group| groups.get_key_value(group));
        let own = BTreeMap::from_iter(own.map(|(group, reason)| (group.clone(), reason.clone())));
        if own != self.move_stops {
            self.move_stops = own;
            self.reconcile(Vec::new(), now, effects);
        }
    }

    /// Returns the control record in force, paired with the one that is wanted now.
    pub fn next_change(&self, now: Millis) -> ControlChange {
        let per_instance = self.metadata.queues().iter().filter(|(_, queue)| queue.per_instance);
        let per_instance = per_instance.map(|(name, _)| name.clone()).collect();
        ControlChange::new(
            self.desired.control(),
            self.precedence().next_control(now),
            per_instance,
        )
    }

    /// Fills in the service, the control record's generation and the time of a decision.
    pub(super) fn stamp(&self, decision: Decision, now: Millis) -> Decision {
        let (service, generation) = (Some(self.name.clone()), Some(self.desired.generation()));
        Decision { service, generation, at: now, ..decision }
    }

    /// Publishes a control record if the desired state has changed, and then the `decisions` that
    /// led to this call, each with what came of it.
    pub(super) fn reconcile(
        &mut self,
        decisions: Vec<Decision>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        // This marks the service's own state, not its control record, as needing to be stored.
        self.record_changed = true;
        let change = self.next_change(now);
        // The stop for a skip or a seek undoes no command, and hides none that comes during it.
        let stopped = self.precedence().stopped_queues();
        let stopped_before = self.confirmations.replace_stopped(stopped.clone(), now);
        let lasting = change.without_stops(&stopped_before, &stopped);
        let is_published = change.needs_publishing();
        if is_published {
            let control = Some(change.after.clone());
            self.desired = DesiredState::new(control.clone());
            effects.push(Effect::PublishControl { service: self.name.clone(), control });
            // Forget that resumed queues had stopped committing.
            self.commits.reset_resumed(&change, now);
        }
        if is_published || lasting.is_some() {
            // Publish `superseded` for the unconfirmed commands that the change undoes.
            self.confirmations.supersede(lasting.as_ref().unwrap_or(&change), now, effects);
        }
        for decision in decisions {
            let decision = self.stamp(decision, now);
            effects.push(Effect::PublishDecision(match decision.command {
                _ if decision.dry_run => with_note(decision, DRY_RUN),
                DecisionKind::Alert | DecisionKind::Resolve => {
                    Decision { changed: true, ..decision }
                }
                DecisionKind::Freeze
                | DecisionKind::Unfreeze
                | DecisionKind::DisableRule
                | DecisionKind::EnableRule => decision,
                _ => {
                    let queue = decision.queue.as_ref();
                    let own = lasting.as_ref().filter(|it| it.command(queue).is_some());
                    self.record_outcome(decision, own.unwrap_or(&change))
                }
            }));
        }
        self.resume_queue_statuses(now, effects);
    }

    pub(super) fn reconcile_if_any(
        &mut self,
        decisions: Vec<Decision>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        if !decisions.is_empty() {
            self.reconcile(decisions, now, effects);
        }
    }

    /// Adds to a decision what it has done to consumers, and starts to wait for its confirmation.
    fn record_outcome(&mut self, mut decision: Decision, change: &ControlChange) -> Decision {
        let queue = decision.queue.as_ref();
        let [total_before, total] = change.totals(queue);
        (decision.consumers, decision.rate) = (total, change.rate(queue));
        if total_before != total {
            decision.previous_consumers =
                total_before.or_else(|| self.membership.consumers(Some(queue?)));
        }
        // `changed` tells the log's readers that the decision had an effect. Here that is so if the
        // new control record does anything to the decision's queue or service.
        let has_acted = change.command(queue).is_some();
        decision.changed |= has_acted;
        // An operator who repeats a command may be waiting to hear that it is in effect.
        let is_manual = decision.source == DecisionSource::Override;
        let is_awaited = match decision.command {
            DecisionKind::Pause | DecisionKind::Scale | DecisionKind::Throttle => is_manual,
            DecisionKind::Clear => decision.changed,
            _ => false,
        };
        if has_acted || (is_awaited && self.desired.control().is_some()) {
            self.confirmations.expect(&decision, change.pauses(queue));
        }
        // The decision for an override already has a note about unknown names.
        if !is_manual && queue.is_some_and(|queue| !self.metadata.queues().contains_key(queue)) {
            decision = with_note(decision, "no instance has named this queue");
        }
        // A note explains a decision that did less than expected, such as a resume after which a
        // rule still pauses the queue.
        let is_answer = is_manual && !has_expired(&decision);
        match change.note_for(&decision) {
            Some(Note::Shortfall(note)) if is_answer => with_shortfall(decision, note),
            Some(Note::Shortfall(note) | Note::Remark(note)) => with_note(decision, note),
            None => decision,
        }
    }

    /// Applies the pauses and totals in force to queues and instances that have come or gone.
    pub(super) fn reapply(&mut self, reason: &str, now: Millis, effects: &mut Vec<Effect>) {
        let decisions = self.next_change(now).decisions_by_queue(reason);
        // A record from storage format 1 has no share for instances that it does not list.
        if !decisions.is_empty() || self.desired.lacks_unlisted_share() {
            self.reconcile(decisions, now, effects);
        }
    }

    /// Ends the `paused` status of each queue that may run again.
    pub(super) fn resume_queue_statuses(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let running = self.metadata.queues().keys().filter(|name| !self.desired.stops(name));
        for event in running.filter_map(|name| self.queue_statuses.resume(name, now)) {
            self.record_changed = true;
            effects
                .push(Effect::PublishHealth(Health { service: Some(self.name.clone()), ..event }));
        }
    }
}
