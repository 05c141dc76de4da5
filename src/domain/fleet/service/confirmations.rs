//! The commands to one service, such as a pause or a scale, that are not known to be in effect yet.
//!
//! Each ends with a decision that says `applied` or `superseded`. One that takes longer than
//! `fleet.apply_within` is reported as `overdue` first.
//!
//! Commands reach the instances in a *control record*, which holds the service's desired state. Its
//! *generation* is its sequence number, and a queue's *total* is its number of consumers.
//! [`Evidence`] checks that record against heartbeats and the groups' commits. An instance is
//! *controllable* if it is live and has a Weir client.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::control_change::{ControlChange, StoppedQueues};
use super::evidence::{Evidence, Scope};
use super::instance::Instance;
use super::membership::Membership;
use super::mismatch::QueueMismatch;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::reasons::{counted, who, with_note};
use crate::domain::settings::FleetSettings;
use crate::events::{
    Control, Decision, DecisionKind, DecisionSource, InstanceId, Millis, QueueName,
};

/// A service tracks at most this many commands. The oldest is dropped to make room for a new one.
const MAX_PENDING: usize = 200;
/// An `overdue` decision lists at most this many late instances.
const MAX_LATE_INSTANCES: usize = 100;
/// An `overdue` decision gives the causes of at most this many instances, and as many queues.
const MAX_CAUSES: usize = 3;

string_enum! {
    /// Whether instances run as the last control record says.
    pub enum ControlState as "control state" {
        Applied = "applied",
        Pending = "pending",
        Overdue = "overdue",
    }
}

/// A decision that not every instance has applied yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingCommand {
    command: DecisionKind,
    queue: Option<QueueName>,
    source: DecisionSource,
    override_id: Option<String>,
    generation: u64,
    at: Millis,
    overdue: bool,
    /// Whether the command pauses something. Clearing a resume that overruled a rule can too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pauses: bool,
    /// The instances in the service's last `overdue` decision, if that was about this command.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    late: Vec<InstanceId>,
}

impl PendingCommand {
    fn new(decision: &Decision, pauses: bool) -> Self {
        Self {
            command: decision.command.clone(),
            queue: decision.queue.clone(),
            source: decision.source.clone(),
            override_id: decision.override_id.clone(),
            generation: decision.generation.unwrap_or(0),
            at: decision.at,
            overdue: false,
            pauses,
            late: Vec::new(),
        }
    }

    pub fn is_overdue(&self) -> bool {
        self.overdue
    }

    pub fn queue(&self) -> Option<&QueueName> {
        self.queue.as_ref()
    }

    /// Says which command is overdue, and which instances were late, if any.
    pub fn describe_overdue(&self) -> String {
        let what = format!("the {} by {}", self.command, who(&self.source));
        match Vec::from_iter(self.late.iter().map(InstanceId::as_str)).join(", ") {
            late if late.is_empty() => format!("{what} is not in effect"),
            late => format!("{what} is not applied by {late}"),
        }
    }

    /// Returns the part of the desired state that must be in effect for this command.
    fn scope(&self) -> Scope<'_> {
        use DecisionKind::{Pause, Resume, Scale, Throttle};
        Scope {
            queue: self.queue.as_ref(),
            pauses: self.pauses || self.command == Pause,
            resumes: !matches!(self.command, Pause | Scale | Throttle),
            totals: !matches!(self.command, Pause | Resume | Throttle),
            rates: !matches!(self.command, Pause | Resume | Scale),
        }
    }

    /// Returns whether the command is about a total that a skip or a seek keeps at 0 for now.
    fn waits_for_any(&self, stopped: &StoppedQueues) -> bool {
        self.scope().totals
            && stopped.keys().any(|queue| self.queue.as_ref().is_none_or(|own| own == queue))
    }

    /// Returns a decision that says what became of this command.
    fn follow_up(
        &self,
        control: &Control,
        kind: DecisionKind,
        reason: String,
        now: Millis,
    ) -> Decision {
        Decision {
            service: Some(control.service.clone()),
            queue: self.queue.clone(),
            command: kind,
            source: self.source.clone(),
            reason,
            generation: Some(self.generation),
            override_id: self.override_id.clone(),
            at: now,
            ..Decision::default()
        }
    }

    /// Returns the `overdue` decision, if an instance is late or a queue does not follow.
    /// `is_late` tells whether `apply_within` has passed since a given time.
    fn overdue_decision(
        &self,
        evidence: Evidence,
        is_late: impl Fn(Millis) -> bool,
        settings: &FleetSettings,
        now: Millis,
    ) -> Option<Decision> {
        let scope = self.scope();
        // An instance's time runs from the command, or from its last change of status if later.
        let (late, recent): (Vec<_>, Vec<_>) = (evidence.membership.controllable())
            .filter_map(|(id, instance)| {
                let mismatch = evidence.check_instance(id, instance, self.generation, scope)?;
                Some((id, instance.record.since, mismatch))
            })
            .partition(|(_, since, _)| is_late(self.at.max(*since)));
        // While instances come and go, their queues cannot be expected to be right.
        let is_stable = recent.is_empty() && !evidence.membership.is_churning();
        // A group whose commits have not been watched for long enough to tell is not a cause.
        let of_queues = (evidence.check_queues(scope))
            .filter(|mismatch| is_stable && !matches!(mismatch, QueueMismatch::NotWatchedYet(_)));
        let of_instances = late.iter().filter(|(.., mismatch)| mismatch.has_cause());
        let causes: Vec<_> = (of_instances.map(|(id, _, mismatch)| format!("{id} {mismatch}")))
            .take(MAX_CAUSES)
            .chain(of_queues.map(|mismatch| mismatch.to_string()).take(MAX_CAUSES))
            .collect();
        let expected = match late.len() {
            0 if causes.is_empty() => return None,
            0 => "in effect".to_owned(),
            count => format!("applied by {}", counted(count, "instance")),
        };
        let reason = format!("{} not {expected} within {}", self.command, settings.apply_within);
        let decision = Decision {
            instances: late.iter().take(MAX_LATE_INSTANCES).map(|(id, ..)| (*id).clone()).collect(),
            ..self.follow_up(evidence.control, DecisionKind::Overdue, reason, now)
        };
        Some(causes.into_iter().fold(decision, with_note))
    }
}

#[derive(Debug, Default)]
pub struct Confirmations {
    /// The oldest command comes first.
    pending: Vec<PendingCommand>,
    /// The generation and the time of the last record that instances must confirm, if later ones
    /// have only adjusted a throttle.
    last_command: Option<(u64, Millis)>,
    /// A command about the total of one of these queues is neither applied nor late.
    stopped: StoppedQueues,
}

impl Confirmations {
    pub fn restore(pending: Vec<PendingCommand>) -> Self {
        Self { pending, ..Self::default() }
    }

    pub fn pending(&self) -> &[PendingCommand] {
        &self.pending
    }

    /// Starts to wait for the instances to apply a decision. `pauses` says whether the decision has
    /// paused anything.
    pub fn expect(&mut self, decision: &Decision, pauses: bool) {
        self.push(PendingCommand::new(decision, pauses));
    }

    /// Notes that the record after `current` only adjusts a throttle, so that no instance is late
    /// for not having applied it.
    pub fn pass_over_next_record(&mut self, current: &Control) {
        self.last_command.get_or_insert((current.generation, current.issued_at));
    }

    /// Replaces the queues that skips and seeks have stopped, and returns the former ones. The time
    /// of a command that has waited for a stop runs from the stop's end.
    pub fn replace_stopped(&mut self, stopped: StoppedQueues, now: Millis) -> StoppedQueues {
        for pending in self.pending.iter_mut().filter(|it| it.waits_for_any(&self.stopped)) {
            pending.at = now;
        }
        std::mem::replace(&mut self.stopped, stopped)
    }

    fn push(&mut self, command: PendingCommand) {
        self.pending.drain(..(self.pending.len() + 1).saturating_sub(MAX_PENDING));
        self.pending.push(command);
    }

    /// Gives an override's id to a decision that the override has caused, and to its follow-ups.
    pub fn attribute(&mut self, decision: &mut Decision, override_id: &Option<String>) {
        for pending in &mut self.pending {
            if *pending == PendingCommand::new(decision, pending.pauses) {
                pending.override_id.clone_from(override_id);
            }
        }
        decision.override_id.clone_from(override_id);
    }

    /// Publishes `superseded` for each command that a new control record undoes. Instances that
    /// apply the new record do not show that the old command ever took effect.
    pub fn supersede(&mut self, change: &ControlChange, now: Millis, effects: &mut Vec<Effect>) {
        self.last_command = None;
        let is_undone =
            |pending: &mut PendingCommand| change.undoes(&pending.command, pending.queue.as_ref());
        for undone in self.pending.extract_if(.., is_undone) {
            let reason = format!("{} undone before every instance had applied it", undone.command);
            let decision = undone.follow_up(&change.after, DecisionKind::Superseded, reason, now);
            effects.push(Effect::PublishDecision(decision));
        }
    }

    /// Publishes `applied` for each command that is in effect. Returns whether there was any.
    pub fn confirm(&mut self, evidence: Evidence, now: Millis, effects: &mut Vec<Effect>) -> bool {
        if self.pending.is_empty() {
            return false;
        }
        let instances = evidence.membership.controllable();
        let generations = instances.clone().map(|(_, instance)| evidence.generation_of(instance));
        let Some(reached) = generations.min().flatten() else { return false };
        // Checking a scope takes a pass over the instances, so each scope is checked only once.
        // Generations are compared here, so `check_instance` gets 0, which any generation meets.
        let mut checked_scopes = BTreeMap::new();
        let mut applied = Vec::new();
        for pending in &self.pending {
            let scope = pending.scope();
            let is_applied = pending.generation <= reached
                && !pending.waits_for_any(&self.stopped)
                && *checked_scopes.entry(scope).or_insert_with(|| {
                    evidence.check_queues(scope).next().is_none()
                        && (instances.clone()).all(|(id, instance)| {
                            evidence.check_instance(id, instance, 0, scope).is_none()
                        })
                });
            if is_applied {
                let all = counted(instances.clone().count(), "instance");
                let reason = format!("{} applied by every live instance ({all})", pending.command);
                let decision =
                    pending.follow_up(evidence.control, DecisionKind::Applied, reason, now);
                // The caveats say what Weir could not check, and what keeps running.
                let decision = evidence.caveats(scope).into_iter().fold(decision, with_note);
                effects.push(Effect::PublishDecision(decision));
            }
            applied.push(is_applied);
        }
        let mut is_applied = applied.iter();
        self.pending.retain(|_| is_applied.next() == Some(&false));
        applied.contains(&true)
    }

    /// Takes back the confirmation of a pause, or of a total of 0, when the group commits again.
    /// The command is then pending and overdue. Returns whether that has happened.
    pub fn withdraw(&mut self, evidence: Evidence, now: Millis, effects: &mut Vec<Effect>) -> bool {
        let is_confirmed = |queue: &&QueueName| {
            !self.pending.iter().any(|pending| pending.scope().stops(evidence.control, queue))
        };
        let queue = evidence.consuming_again().find(is_confirmed);
        // `stop` is the pause or scale decision, rebuilt with a reason that says it has failed.
        let Some(stop) = queue.and_then(|queue| evidence.broken_stop(queue, now)) else {
            return false;
        };
        let pending = PendingCommand { overdue: true, ..PendingCommand::new(&stop, false) };
        let decision = pending.follow_up(evidence.control, DecisionKind::Overdue, stop.reason, now);
        effects.push(Effect::PublishDecision(decision));
        self.push(pending);
        true
    }

    /// Publishes `overdue`, once, for each command that is not in effect after `apply_within`.
    /// Returns whether there was any. `waited` gives the time since a given moment, as far as the
    /// instances' heartbeats have been read.
    pub fn flag_overdue(
        &mut self,
        evidence: Evidence,
        waited: impl Fn(Option<Millis>) -> Millis,
        settings: &FleetSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let is_late = |since: Millis| waited(Some(since)) > settings.apply_within.millis();
        let mut has_flagged = false;
        for index in 0..self.pending.len() {
            let pending = &self.pending[index];
            if !pending.overdue
                && is_late(pending.at)
                && !pending.waits_for_any(&self.stopped)
                && let Some(decision) = pending.overdue_decision(evidence, is_late, settings, now)
            {
                self.pending.iter_mut().for_each(|other| other.late.clear());
                let pending = &mut self.pending[index];
                (pending.overdue, pending.late) = (true, decision.instances.clone());
                effects.push(Effect::PublishDecision(decision));
                has_flagged = true;
            }
        }
        has_flagged
    }

    /// Returns whether an instance follows the last control record, and the cause if it does not.
    /// Returns `None` if the instance cannot be controlled, or if it has no current heartbeat and
    /// was not overdue before.
    pub fn instance_state(
        &self,
        evidence: Evidence,
        id: &InstanceId,
        instance: &Instance,
        settings: &FleetSettings,
    ) -> Option<(ControlState, Option<String>)> {
        if !instance.is_controllable() || !evidence.membership.is_believed_live(instance) {
            return None;
        }
        if instance.heartbeat().is_none() {
            // An instance that was overdue before a takeover stays so until it reports otherwise.
            let was_late = self.pending.iter().any(|pending| pending.late.contains(id));
            return was_late.then_some((ControlState::Overdue, None));
        }
        let control = evidence.control;
        let (generation, issued_at) =
            self.last_command.unwrap_or((control.generation, control.issued_at));
        let Some(mismatch) = evidence.check_instance(id, instance, generation, Scope::ALL) else {
            return Some((ControlState::Applied, None));
        };
        let deadline = issued_at.max(instance.record.since) + settings.apply_within.millis();
        let is_late = instance.last_activity() > deadline || self.has_overdue();
        let state = if is_late { ControlState::Overdue } else { ControlState::Pending };
        Some((state, mismatch.has_cause().then(|| mismatch.to_string())))
    }

    /// Returns why a command is not in effect on the queue, whatever each instance reports.
    pub fn queue_mismatch(&self, evidence: Evidence, queue: &QueueName) -> Option<String> {
        let mut scopes = self.pending.iter().map(PendingCommand::scope);
        let mismatch = scopes.find_map(|scope| evidence.check_queue(queue, scope));
        mismatch.or_else(|| evidence.check_total(queue)).map(|mismatch| mismatch.to_string())
    }

    /// Returns whether there are controllable instances, and each follows the last control record
    /// for this queue, whatever it does with its other queues.
    pub fn is_followed(&self, evidence: Evidence, queue: &QueueName) -> bool {
        let generation = self.last_command.map_or(evidence.control.generation, |last| last.0);
        let scope = Scope { queue: Some(queue), ..Scope::ALL };
        let mut instances = evidence.membership.controllable().peekable();
        instances.peek().is_some()
            && instances
                .all(|(id, it)| evidence.check_instance(id, it, generation, scope).is_none())
    }

    /// Returns the state of the whole service, given the worst state among its instances. Pending
    /// commands are stored, so a service stays overdue when another node takes over.
    pub fn service_state(
        &self,
        membership: &Membership,
        worst_instance: Option<ControlState>,
        has_queue_mismatch: bool,
    ) -> Option<ControlState> {
        let can_confirm = membership.controllable().next().is_some();
        let lacks_heartbeat =
            || membership.controllable().any(|(_, instance)| instance.heartbeat().is_none());
        let at_least = if !can_confirm && !has_queue_mismatch {
            None
        } else if self.has_overdue() {
            Some(ControlState::Overdue)
        } else {
            let is_pending = !self.pending.is_empty() || has_queue_mismatch;
            (is_pending || (worst_instance.is_some() && lacks_heartbeat()))
                .then_some(ControlState::Pending)
        };
        worst_instance.max(at_least)
    }

    fn has_overdue(&self) -> bool {
        self.pending.iter().any(|pending| pending.overdue)
    }
}
