//! Whether instances do as they were told, and saying so.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::commits::CommitActivity;
use super::effect::Effect;
use super::evidence::{Evidence, QueueShortfall, Scope};
use super::instance::Instance;
use super::service::Service;
use super::wording::{counted, noting};
use crate::domain::settings::FleetSettings;
use crate::domain::watermark::Watermark;
use crate::events::{
    Command, Decision, DecisionKind, DecisionSource, InstanceId, Millis, QueueName,
};

words! {
    /// Whether instances run as the last control record says.
    pub enum ControlState as "control state" {
        Applied = "applied",
        Pending = "pending",
        Overdue = "overdue",
    }
}

const MAX_AWAITED: usize = 200;
const MAX_NAMED: usize = 100;
/// An `overdue` decision gives the causes of at most this many instances, and as many queues.
const MAX_CAUSES: usize = 3;

/// A decision that not every instance has applied yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Awaited {
    command: DecisionKind,
    queue: Option<QueueName>,
    source: DecisionSource,
    override_id: Option<String>,
    generation: u64,
    at: Millis,
    overdue: bool,
    /// Whether it pauses something, as the `clear` of a forced resume may.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pauses: bool,
    /// The instances that the service's last `overdue` decision has named, if it is about this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    late: Vec<InstanceId>,
}

impl Awaited {
    pub fn of(decision: &Decision) -> Self {
        Self {
            command: decision.command.clone(),
            queue: decision.queue.clone(),
            source: decision.source.clone(),
            override_id: decision.override_id.clone(),
            generation: decision.generation.unwrap_or(0),
            at: decision.at,
            overdue: false,
            pauses: false,
            late: Vec::new(),
        }
    }

    fn scope(&self) -> Scope<'_> {
        let command = &self.command;
        Scope {
            queue: self.queue.as_ref(),
            pauses: self.pauses || *command == DecisionKind::Pause,
            resumes: !matches!(command, DecisionKind::Pause | DecisionKind::Scale),
            totals: !matches!(command, DecisionKind::Pause | DecisionKind::Resume),
        }
    }

    fn follow_up(
        &self,
        service: &Service,
        command: DecisionKind,
        reason: String,
        now: Millis,
    ) -> Decision {
        Decision {
            service: Some(service.name.clone()),
            queue: self.queue.clone(),
            command,
            source: self.source.clone(),
            reason,
            generation: Some(self.generation),
            override_id: self.override_id.clone(),
            at: now,
            ..Decision::default()
        }
    }
}

impl Service {
    pub fn await_instances(&mut self, awaited: Awaited) {
        let all = &mut self.record.awaited;
        all.drain(..(all.len() + 1).saturating_sub(MAX_AWAITED));
        all.push(awaited);
    }

    /// Ends the wait for each command that a new record undoes. That instances apply the new
    /// record says nothing of whether the old one ever held.
    pub fn supersede(
        &mut self,
        is_undone: impl Fn(&DecisionKind, Option<&QueueName>) -> bool,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let is_over = |one: &mut Awaited| is_undone(&one.command, one.queue.as_ref());
        for awaited in Vec::from_iter(self.record.awaited.extract_if(.., is_over)) {
            let reason = format!("{} undone before every instance had applied it", awaited.command);
            effects.push(Effect::PublishDecision(awaited.follow_up(
                self,
                DecisionKind::Superseded,
                reason,
                now,
            )));
        }
    }

    /// Gives an override's id to the decisions that it has just caused, and to their confirmations.
    pub fn credit(&mut self, outputs: &mut [Effect], id: &Option<String>) {
        for output in outputs {
            if let Effect::PublishDecision(decision) = output
                && decision.changed
            {
                let plain = Awaited::of(decision);
                decision.override_id.clone_from(id);
                self.record
                    .awaited
                    .iter_mut()
                    .filter(|one| **one == Awaited { pauses: one.pauses, ..plain.clone() })
                    .for_each(|one| one.override_id.clone_from(id));
            }
        }
    }

    /// How an instance stands to the last control record, and what more there is to say of that.
    /// Gives `None` if there is nothing to obey, or no telling yet.
    pub fn obedience(
        &self,
        evidence: Evidence,
        (id, instance): (&InstanceId, &Instance),
        settings: &FleetSettings,
    ) -> Option<(ControlState, Option<String>)> {
        if !instance.listens() {
            return None;
        }
        if instance.beat.is_none() {
            // An instance that was overdue before a restore is so until it says otherwise.
            let was_late = self.record.awaited.iter().any(|awaited| awaited.late.contains(id));
            return was_late.then_some((ControlState::Overdue, None));
        }
        let control = evidence.control;
        let Some(shortfall) = evidence.of_instance((id, instance), control.generation, Scope::ALL)
        else {
            return Some((ControlState::Applied, None));
        };
        let deadline =
            control.issued_at.max(instance.record.since) + settings.apply_within.millis();
        let is_late = instance.newest() > deadline
            || self.record.awaited.iter().any(|awaited| awaited.overdue);
        let state = if is_late { ControlState::Overdue } else { ControlState::Pending };
        Some((state, shortfall.is_notable().then(|| shortfall.to_string())))
    }

    /// Why a command is not in effect on the queue, whatever each instance says.
    pub fn unapplied(&self, evidence: Evidence, queue: &QueueName) -> Option<String> {
        let mut scopes = self.record.awaited.iter().map(Awaited::scope);
        let shortfall = scopes.find_map(|scope| evidence.of_queue(queue, scope));
        shortfall.or_else(|| evidence.wrong_total(queue)).map(|it| it.to_string())
    }

    /// How the whole service stands, given the worst state among its instances. A command that is
    /// not confirmed is stored, so an overdue one stays overdue through a restore.
    pub fn overall_obedience(
        &self,
        of_instances: Option<ControlState>,
        has_unapplied_queue: bool,
    ) -> Option<ControlState> {
        let awaited = &self.record.awaited;
        let can_confirm = self.listening().next().is_some();
        let is_unheard = || self.listening().any(|(_, instance)| instance.beat.is_none());
        let at_least = if !can_confirm && !has_unapplied_queue {
            None
        } else if awaited.iter().any(|awaited| awaited.overdue) {
            Some(ControlState::Overdue)
        } else {
            let is_open = !awaited.is_empty() || has_unapplied_queue;
            (is_open || (of_instances.is_some() && is_unheard())).then_some(ControlState::Pending)
        };
        of_instances.max(at_least)
    }

    /// Publishes `applied` for each awaited command that nothing speaks against any longer.
    pub fn confirm(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        if self.record.awaited.is_empty() {
            return;
        }
        let Some(evidence) = self.evidence() else { return };
        let generations = self.listening().map(|(_, instance)| evidence.generation_of(instance));
        let Some(reached) = generations.min().flatten() else { return };
        let mut is_in_effect = BTreeMap::new();
        let mut is_confirmed = Vec::new();
        for awaited in &self.record.awaited {
            let scope = awaited.scope();
            let is_applied = awaited.generation <= reached
                && *is_in_effect.entry(scope).or_insert_with(|| {
                    evidence.of_queues(scope).next().is_none()
                        && self.listening().all(|it| evidence.of_instance(it, 0, scope).is_none())
                });
            if is_applied {
                let all = counted(self.listening().count(), "instance");
                let reason = format!("{} applied by every live instance ({all})", awaited.command);
                let decision = awaited.follow_up(self, DecisionKind::Applied, reason, now);
                effects.push(Effect::PublishDecision(
                    evidence.caveats(scope).into_iter().fold(decision, noting),
                ));
            }
            is_confirmed.push(is_applied);
        }
        self.changed.record |= is_confirmed.contains(&true);
        let mut is_confirmed = is_confirmed.into_iter();
        self.record.awaited.retain(|_| is_confirmed.next() == Some(false));
    }

    /// Takes back the confirmation of a pause, or of a total of 0, when the group consumes again.
    /// The command is then awaited anew.
    pub fn withdraw_confirmations(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        if let Some(decision) = self.contradicted_command(now) {
            let awaited = Awaited { overdue: true, ..Awaited::of(&decision) };
            effects.push(Effect::PublishDecision(awaited.follow_up(
                self,
                DecisionKind::Overdue,
                decision.reason,
                now,
            )));
            self.await_instances(awaited);
            self.changed.record = true;
        }
    }

    /// Whether a stopped queue's group commits, while no command that stops it is awaited.
    fn consumes_again(&self, queue: &QueueName) -> bool {
        let Some((control, watch)) = self.record.control.as_ref().zip(self.commits.get(queue))
        else {
            return false;
        };
        watch.ignores_pause
            && watch.activity == CommitActivity::Moving
            && Scope::ALL.stops(control, queue)
            && !self.record.awaited.iter().any(|awaited| awaited.scope().stops(control, queue))
    }

    /// The command that stops the first queue that consumes again, with that news as its reason.
    fn contradicted_command(&self, now: Millis) -> Option<Decision> {
        let queue = self.commits.keys().find(|queue| self.consumes_again(queue))?;
        let control = self.record.control.as_ref()?;
        let command = if control.pauses(queue) { Command::Pause } else { Command::Scale };
        let orders = &self.record.orders;
        let order = orders.on(command, Some(queue)).chain(orders.on(command, None)).next();
        let own = control.queues.get(queue).map(|own| &own.source);
        let cause = QueueShortfall::Committing(self.record.queues.get(queue)?.group.as_ref()?);
        Some(Decision {
            command: command.into(),
            reason: format!("{command} is no longer in effect; {cause}"),
            queue: Some(queue.clone()),
            source: control.source.as_ref().or(own)?.clone(),
            override_id: order.and_then(|order| order.given.id.clone()),
            generation: Some(control.generation),
            at: now,
            ..Decision::default()
        })
    }

    /// Publishes `overdue`, once, for each command that is not in effect after `apply_within`.
    pub fn flag_overdue(
        &mut self,
        progress: &Watermark,
        settings: &FleetSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let waited = progress.silence_until(progress.time().unwrap_or(0), settings.grace);
        let is_late = |since: Millis| waited(Some(since)) > settings.apply_within.millis();
        for index in 0..self.record.awaited.len() {
            let awaited = &self.record.awaited[index];
            if !awaited.overdue
                && is_late(awaited.at)
                && let Some(decision) = self.overdue(awaited, is_late, settings, now)
            {
                self.record.awaited.iter_mut().for_each(|other| other.late.clear());
                let awaited = &mut self.record.awaited[index];
                (awaited.overdue, awaited.late) = (true, decision.instances.clone());
                effects.push(Effect::PublishDecision(decision));
                self.changed.record = true;
            }
        }
    }

    /// The decision that names who is late and what still runs, if anything is late.
    fn overdue(
        &self,
        awaited: &Awaited,
        is_late: impl Fn(Millis) -> bool,
        settings: &FleetSettings,
        now: Millis,
    ) -> Option<Decision> {
        let (evidence, scope) = (self.evidence()?, awaited.scope());
        let shortfall = |it| evidence.of_instance(it, awaited.generation, scope);
        let (late, recent): (Vec<_>, Vec<_>) = (self.listening())
            .filter_map(|it| Some((it.0, it.1.record.since, shortfall(it)?)))
            .partition(|(_, since, _)| is_late(awaited.at.max(*since)));
        // While instances come and go, their queues cannot be expected to be right.
        let is_settled = recent.is_empty() && self.churn.is_none();
        let of_queues = evidence.of_queues(scope).filter(|shortfall| {
            is_settled && !matches!(shortfall, QueueShortfall::NotWatchedYet(_))
        });
        let of_instances = late.iter().filter(|(.., shortfall)| shortfall.is_notable());
        let causes: Vec<_> = (of_instances.map(|(id, _, shortfall)| format!("{id} {shortfall}")))
            .take(MAX_CAUSES)
            .chain(of_queues.map(|shortfall| shortfall.to_string()).take(MAX_CAUSES))
            .collect();
        let who = match late.len() {
            0 if causes.is_empty() => return None,
            0 => "in effect".to_owned(),
            count => format!("applied by {}", counted(count, "instance")),
        };
        let reason = format!("{} not {who} within {}", awaited.command, settings.apply_within);
        let instances = late.iter().take(MAX_NAMED).map(|(id, ..)| (*id).clone()).collect();
        let decision =
            Decision { instances, ..awaited.follow_up(self, DecisionKind::Overdue, reason, now) };
        Some(causes.into_iter().fold(decision, noting))
    }
}
