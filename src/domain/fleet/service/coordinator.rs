//! [`Service`], the state of one service of the fleet. It passes each input to the part that
//! handles it.
//!
//! Whatever changes an override, a claim (what a firing rule wants) or an autoscaler's total ends
//! in `reconcile`. That is the only place that publishes a control record.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::autoscalers::{Autoscalers, ScalingEntry};
use super::changes::Changes;
use super::commits::Commits;
use super::confirmations::Confirmations;
use super::control_change::ControlChange;
use super::dependencies::ReportedDependencies;
use super::desired::{DesiredState, source_for};
use super::evidence::Evidence;
use super::instance::InstanceRecord;
use super::long_stops;
use super::membership::Membership;
use super::metadata::Metadata;
use super::precedence::Precedence;
use super::queue_statuses::{QueueStatuses, pause_request};
use super::record::ServiceRecord;
use super::replicas::Recommendation;
use super::rule_states::{RuleStates, SignalValues};
use super::scaling_inputs::ScalingInputs;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::override_decisions::{apply_to_service, expiry_by_weir};
use crate::domain::fleet::overrides::Overrides;
use crate::domain::fleet::reasons::{DRY_RUN, with_note};
use crate::domain::fleet::state_key::StateKey;
use crate::domain::lag::{Lag, LagSettings, PauseRequest};
use crate::domain::rules::{Evaluation, Rule, Wish};
use crate::domain::scaling::{Autoscale, ScalingHold};
use crate::domain::settings::{KnownService, Settings};
use crate::domain::watermark::Watermark;
use crate::events::{
    Decision, DecisionKind, DecisionSource, DependencyName, Health, Heartbeat, InstanceId, Invalid,
    Millis, Override, QueueName, Registration, RuleName, ServiceName, ServiceStatus,
};

#[derive(Debug)]
pub struct Service {
    name: ServiceName,
    metadata: Metadata,
    membership: Membership,
    overrides: Overrides,
    rules: RuleStates,
    autoscalers: Autoscalers,
    desired: DesiredState,
    confirmations: Confirmations,
    commits: Commits,
    queue_statuses: QueueStatuses,
    dependencies: ReportedDependencies,
    /// Whether the `ServiceRecord` has to be stored for a part that does not track its own changes.
    record_changed: bool,
    /// Whether the control record has yet to be checked against the service's queues.
    has_new_queue: bool,
}

impl Service {
    pub fn new(name: ServiceName) -> Self {
        Self {
            membership: Membership::new(name.clone()),
            name,
            metadata: Metadata::default(),
            overrides: Overrides::default(),
            rules: RuleStates::default(),
            autoscalers: Autoscalers::default(),
            desired: DesiredState::default(),
            confirmations: Confirmations::default(),
            commits: Commits::default(),
            queue_statuses: QueueStatuses::default(),
            dependencies: ReportedDependencies::default(),
            record_changed: true,
            has_new_queue: false,
        }
    }

    pub fn restore(
        name: ServiceName,
        record: ServiceRecord,
        instances: BTreeMap<InstanceId, InstanceRecord>,
        now: Millis,
    ) -> Self {
        let desired = DesiredState::new(record.control.map(Cow::into_owned));
        Self {
            membership: Membership::restore(name.clone(), record.status, instances, now),
            name,
            metadata: Metadata::restore(
                record.description.map(Cow::into_owned),
                record.listed,
                record.dependencies.into_owned(),
                record.queues.into_owned(),
            ),
            overrides: record.overrides.into_owned(),
            rules: RuleStates::restore(record.claims.into_owned()),
            autoscalers: Autoscalers::restore(record.scaling.into_owned()),
            confirmations: Confirmations::restore(record.pending_commands.into_owned()),
            commits: Commits::default(),
            queue_statuses: QueueStatuses::restore(record.queue_statuses.into_owned(), now),
            dependencies: ReportedDependencies::restore(record.dependency_statuses.into_owned()),
            record_changed: false,
            // Storage format 1 had no share for instances that a control record does not list. The
            // check for new queues publishes such a record again, with that share.
            has_new_queue: desired.lacks_unlisted_share(),
            desired,
        }
    }

    pub fn record(&self) -> ServiceRecord<'_> {
        ServiceRecord {
            description: self.metadata.description().map(Cow::Borrowed),
            status: self.membership.status(),
            listed: self.metadata.is_listed(),
            dependencies: Cow::Borrowed(self.metadata.dependencies()),
            queues: Cow::Borrowed(self.metadata.queues()),
            overrides: Cow::Borrowed(&self.overrides),
            claims: Cow::Borrowed(self.rules.claims()),
            scaling: Cow::Borrowed(self.autoscalers.states()),
            queue_statuses: Cow::Borrowed(self.queue_statuses.published()),
            control: self.desired.control().map(Cow::Borrowed),
            pending_commands: Cow::Borrowed(self.confirmations.pending()),
            dependency_statuses: Cow::Borrowed(self.dependencies.published()),
        }
    }

    pub fn name(&self) -> &ServiceName {
        &self.name
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    /// Returns the membership for changes that concern no other part, such as probe results.
    pub fn membership_mut(&mut self) -> &mut Membership {
        &mut self.membership
    }

    pub fn overrides(&self) -> &Overrides {
        &self.overrides
    }

    pub fn rules(&self) -> &RuleStates {
        &self.rules
    }

    pub fn desired(&self) -> &DesiredState {
        &self.desired
    }

    pub fn confirmations(&self) -> &Confirmations {
        &self.confirmations
    }

    pub fn queue_statuses(&self) -> &QueueStatuses {
        &self.queue_statuses
    }

    pub fn dependencies(&self) -> &ReportedDependencies {
        &self.dependencies
    }

    /// Returns whether the config file or an instance has named the service. A service that only
    /// an override has named may be a typing error.
    pub fn is_known(&self) -> bool {
        self.metadata.is_listed() || self.membership.status() != ServiceStatus::Unknown
    }

    /// Returns the service's queues, and any others that an override or a rule names.
    pub fn queue_names(&self) -> BTreeSet<&QueueName> {
        self.precedence().queue_names()
    }

    /// Returns the registered dependencies, and then the reported ones. A name may come twice.
    pub fn dependency_names(&self) -> impl Iterator<Item = &DependencyName> {
        self.metadata.dependencies().iter().chain(self.dependencies.names())
    }

    /// Returns the override or the rule that sets the queue's total in place of the autoscaler.
    pub fn source_of_fixed_total(&self, queue: &QueueName) -> Option<DecisionSource> {
        self.precedence().source_of_fixed_total(queue)
    }

    /// Returns whether the queue is told to stop, and whether its live instances confirm that.
    pub fn pause_request(&self, queue: &QueueName) -> PauseRequest {
        pause_request(queue, &self.desired, &self.metadata, &self.membership)
    }

    /// Returns what shows whether commands are in effect, or `None` if there is no control record.
    pub fn evidence(&self) -> Option<Evidence<'_>> {
        let Self { membership, metadata, commits, overrides, rules, .. } = self;
        Some(Evidence::new(
            self.desired.control()?,
            membership,
            metadata,
            commits,
            overrides,
            rules,
        ))
    }

    /// Returns what one of the service's autoscalers recommends.
    pub fn recommendation(&self, config: &Autoscale, now: Millis) -> Recommendation {
        // During a try, a pausing rule lets one consumer run. That belongs to the recovery from an
        // outage, so it does not count as a fixed total.
        let is_try =
            |source: &DecisionSource| self.rules.claim_of(source).is_some_and(|claim| claim.trying);
        let has_fixed_total =
            self.source_of_fixed_total(&config.queue).is_some_and(|source| !is_try(&source));
        self.autoscalers.recommend(config, &self.membership, &self.desired, has_fixed_total, now)
    }

    pub fn has_changes(&self) -> bool {
        self.record_changed || self.metadata.changes().any() || self.membership.changes().any()
    }

    pub fn register(&mut self, registration: &Registration, at: Millis, effects: &mut Vec<Effect>) {
        if self.membership.register(registration, at, effects) {
            let Registration { description, dependencies, queues, .. } = registration;
            self.has_new_queue |= self.metadata.update(description.as_ref(), dependencies, queues);
        }
    }

    /// Applies a heartbeat. `silence` is as for [`Membership::record_heartbeat`].
    pub fn record_heartbeat(
        &mut self,
        heartbeat: Heartbeat,
        at: Millis,
        silence: impl Fn(Option<Millis>) -> Millis,
        effects: &mut Vec<Effect>,
    ) {
        let queues = self.membership.record_heartbeat(heartbeat, at, silence, effects);
        self.has_new_queue |= self.metadata.update(None, &[], &queues);
    }

    /// Applies the service's entry in the config file, apart from its instances.
    pub fn apply_listing(&mut self, listed: &KnownService) -> Result<(), Invalid> {
        self.metadata.check_queue_limit(listed.queues.iter().map(|queue| &queue.name))?;
        self.has_new_queue |= self.metadata.update(
            listed.description.as_ref(),
            &listed.dependencies,
            &listed.queue_specs(),
        );
        self.metadata.set_listed(true);
        Ok(())
    }

    /// Drops what the config file no longer lists. `listed` is the entry that it has now.
    pub fn drop_unlisted(
        &mut self,
        listed: Option<&KnownService>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        self.metadata.set_listed(listed.is_some());
        self.membership.retain_listed(listed.map_or(&[], |listed| &listed.instances), now, effects);
    }

    /// Removes a queue from every part, and returns whether it was known.
    pub fn remove_queue(&mut self, queue: &QueueName) -> bool {
        self.membership.remove_queue(queue);
        self.queue_statuses.remove(queue);
        self.autoscalers.remove_queue(queue);
        self.metadata.remove_queue(queue)
    }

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

    /// Fires or releases a rule, or starts or ends its try, if that is due. `continuous_since` is
    /// when the last gap in the watermark ended.
    pub fn advance_rule(
        &mut self,
        rule: &Rule,
        evaluation: Evaluation,
        continuous_since: Millis,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let decisions = self.rules.advance(rule, evaluation, continuous_since, now, effects);
        self.reconcile_if_any(decisions, now, effects);
    }

    /// Replaces all that a rule or a policy wants. With no wishes, it releases its claim.
    pub fn set_wishes(
        &mut self,
        name: &RuleName,
        wishes: Vec<Wish>,
        reason: String,
        signals: &SignalValues,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let decisions = self.rules.set_wishes(name, wishes, reason, signals, now);
        self.reconcile_if_any(decisions, now, effects);
    }

    /// Releases a rule's claim. If an override has caused that, its id goes into the decisions.
    pub fn release_rule(
        &mut self,
        name: &RuleName,
        reason: &str,
        override_id: &Option<String>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let first = effects.len();
        self.set_wishes(name, Vec::new(), reason.into(), &SignalValues::new(), now, effects);
        for effect in &mut effects[first..] {
            if let Effect::PublishDecision(decision) = effect
                && decision.changed
            {
                self.confirmations.attribute(decision, override_id);
            }
        }
    }

    /// Restarts the timer for a rule's `for` or `hold`.
    pub fn reset_streak(&mut self, name: &RuleName) {
        self.rules.reset_streak(name);
    }

    /// Restarts the timers of all rules and autoscalers, after a gap in the watermark.
    pub fn interrupt_automation(&mut self) {
        self.rules.reset_streaks();
        self.autoscalers.interrupt();
    }

    /// Runs one round of an autoscaler. `blocker` is what forbids scaling, if anything does.
    pub fn run_autoscaler(
        &mut self,
        config: &Autoscale,
        lag: &Lag,
        blocker: Option<(ScalingHold, String)>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let Self { metadata, membership, desired, .. } = self;
        let inputs = ScalingInputs { queue: &config.queue, metadata, membership, desired, lag };
        self.autoscalers.decide(config, inputs, blocker, now);
        if !config.dry_run {
            self.record_changed |=
                self.autoscalers.learn_count_per_instance(config, &self.membership, &self.desired);
            let source =
                self.desired.control().and_then(|control| source_for(control, &config.queue));
            let is_by_rule = source.is_some_and(|source| self.rules.claim_of(source).is_some());
            if self.autoscalers.update_slow_start(config, is_by_rule, now) {
                self.reconcile(Vec::new(), now, effects);
            }
            self.record_changed |=
                self.autoscalers.keep_replicas(config, &self.membership, &self.desired, now);
        }
        match self.autoscalers.finish_round(config, &self.membership, now) {
            Some(ScalingEntry::NewTotal(decision)) => self.reconcile(vec![decision], now, effects),
            Some(ScalingEntry::Report(decision)) => {
                effects.push(Effect::PublishDecision(self.stamp(decision, now)))
            }
            None => {}
        }
    }

    /// Returns a queue to its instances' own counts once its autoscaler is removed or is a dry run.
    pub fn retain_autoscalers<'a>(
        &mut self,
        config_of: impl Fn(&ServiceName, &QueueName) -> Option<&'a Autoscale>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        if let Some(decisions) =
            self.autoscalers.retain_configured(|queue| config_of(&self.name, queue))
        {
            self.reconcile(decisions, now, effects);
        }
    }

    pub fn update_queue_status(
        &mut self,
        name: &QueueName,
        lag: &Lag,
        settings: &LagSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let lag = self.metadata.queues().get(name).and_then(|queue| queue.lag(lag));
        let pause = self.pause_request(name);
        if let Some(event) = self.queue_statuses.update(name, lag, pause, settings, now) {
            self.record_changed = true;
            effects
                .push(Effect::PublishHealth(Health { service: Some(self.name.clone()), ..event }));
        }
    }

    /// Does all that depends on time having passed. The watermark has advanced by `elapsed`,
    /// without a gap.
    pub fn advance(
        &mut self,
        elapsed: Millis,
        watermark: &Watermark,
        lag: &Lag,
        settings: &Settings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let fleet = &settings.fleet;
        self.membership.expire_heartbeats(watermark, fleet, effects);
        let windows = self.membership.record_availability(elapsed, fleet.windows_every, now);
        effects.extend(windows.filter(|_| self.is_known()).map(Effect::PublishHealth));
        self.record_changed |= self.dependencies.update(&self.name, &self.membership, now, effects);
        // The shares are split again only once instances have stopped coming and going, so that a
        // rolling deploy moves them once.
        if self.membership.end_churn(fleet.settle, now) {
            let live = self.membership.counts().live;
            self.reapply(&format!("the service's instances changed: {live} live"), now, effects);
        }
        for alert in
            long_stops::take_alerts(&mut self.overrides, &mut self.rules, fleet.long_pause, now)
        {
            self.record_changed = true;
            effects.push(Effect::PublishDecision(self.stamp(alert, now)));
        }
        self.commits.update(&self.metadata, &self.desired, lag, settings, now);
        self.update_confirmations(|confirmations, evidence| {
            let confirmed = confirmations.confirm(evidence, now, effects);
            let withdrawn = confirmations.withdraw(evidence, now, effects);
            let flagged = confirmations.flag_overdue(evidence, watermark, fleet, now, effects);
            confirmed || withdrawn || flagged
        });
    }

    /// Returns whether `flush` has to check the control record against the service's queues.
    pub fn has_new_queue(&self) -> bool {
        self.has_new_queue
    }

    /// Ends a batch of inputs: extends the control record to new queues, confirms commands, and
    /// stores what has changed.
    pub fn flush(&mut self, now: Millis, effects: &mut Vec<Effect>) -> Changes {
        if std::mem::take(&mut self.has_new_queue) {
            self.reapply("the queue has appeared", now, effects);
            self.resume_queue_statuses(now, effects);
        }
        if !self.confirmations.pending().is_empty() {
            self.update_confirmations(|confirmations, evidence| {
                confirmations.confirm(evidence, now, effects)
            });
        }
        let mut changes = self.membership.take_changes().merge(self.metadata.take_changes());
        changes.record |= std::mem::take(&mut self.record_changed);
        if changes.record {
            effects.push(StateKey::Service(self.name.clone()).store(Some(&self.record())));
        }
        for id in &changes.instances {
            let record = self.membership.instances().get(id).map(|instance| &instance.record);
            effects.push(StateKey::Instance(self.name.clone(), id.clone()).store(record));
        }
        changes
    }

    /// Deletes the service's control record and stored state.
    pub fn delete(self, effects: &mut Vec<Effect>) {
        let service = self.name;
        if self.desired.control().is_some() {
            effects.push(Effect::PublishControl { service: service.clone(), control: None });
        }
        // An instance that was removed in this batch is among the changes, and is still stored.
        let ids = self.membership.instances().keys().chain(&self.membership.changes().instances);
        effects.extend(ids.map(|id| StateKey::Instance(service.clone(), id.clone()).delete()));
        effects.push(StateKey::Service(service.clone()).delete());
        effects.push(Effect::ServiceRemoved { service });
    }

    fn precedence(&self) -> Precedence<'_> {
        let Self { name, metadata, membership, overrides, rules, autoscalers, desired, .. } = self;
        Precedence { service: name, metadata, membership, overrides, rules, autoscalers, desired }
    }

    /// Returns the control record in force, paired with the one that the parts call for now.
    pub fn next_change(&self, now: Millis) -> ControlChange {
        ControlChange::new(self.desired.control(), self.precedence().next_control(now))
    }

    /// Fills in the service, the generation and the time of a decision.
    fn stamp(&self, decision: Decision, now: Millis) -> Decision {
        let (service, generation) = (Some(self.name.clone()), Some(self.desired.generation()));
        Decision { service, generation, at: now, ..decision }
    }

    /// Publishes a control record if the desired state has changed, and then the `decisions` that
    /// led to this call, each with what came of it.
    fn reconcile(&mut self, decisions: Vec<Decision>, now: Millis, effects: &mut Vec<Effect>) {
        self.record_changed = true;
        let change = self.next_change(now);
        if change.needs_publishing() {
            let control = Some(change.after.clone());
            self.desired = DesiredState::new(control.clone());
            effects.push(Effect::PublishControl { service: self.name.clone(), control });
            self.commits.reset_resumed(&change, now);
            self.confirmations.supersede(&change, now, effects);
        }
        for decision in decisions {
            let decision = self.stamp(decision, now);
            effects.push(Effect::PublishDecision(match decision.command {
                _ if decision.dry_run => with_note(decision, DRY_RUN),
                DecisionKind::Alert | DecisionKind::Resolve => {
                    Decision { changed: true, ..decision }
                }
                DecisionKind::Freeze | DecisionKind::Unfreeze => decision,
                _ => self.record_outcome(decision, &change),
            }));
        }
        self.resume_queue_statuses(now, effects);
    }

    fn reconcile_if_any(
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
        decision.consumers = total;
        if total_before != total {
            decision.previous_consumers =
                total_before.or_else(|| self.membership.consumers(Some(queue?)));
        }
        let has_acted = change.command(queue).is_some();
        decision.changed |= has_acted;
        // An operator who repeats a pause or a scale may be waiting to hear that it is in effect.
        let is_manual = decision.source == DecisionSource::Override;
        let is_awaited = match decision.command {
            DecisionKind::Pause | DecisionKind::Scale => is_manual,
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
        change.note_for(&decision).into_iter().fold(decision, with_note)
    }

    /// Applies the pauses and totals in force to queues and instances that have come or gone.
    fn reapply(&mut self, reason: &str, now: Millis, effects: &mut Vec<Effect>) {
        let decisions = self.next_change(now).decisions_by_queue(reason);
        if !decisions.is_empty() || self.desired.lacks_unlisted_share() {
            self.reconcile(decisions, now, effects);
        }
    }

    /// Ends the `paused` status of each queue that may run again.
    fn resume_queue_statuses(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let running = self.metadata.queues().keys().filter(|name| !self.desired.stops(name));
        for event in running.filter_map(|name| self.queue_statuses.resume(name, now)) {
            self.record_changed = true;
            effects
                .push(Effect::PublishHealth(Health { service: Some(self.name.clone()), ..event }));
        }
    }

    /// Runs `update` if there is a control record. `update` returns whether it changed anything.
    fn update_confirmations(&mut self, update: impl FnOnce(&mut Confirmations, Evidence) -> bool) {
        let Self { desired, membership, metadata, commits, overrides, rules, .. } = self;
        let Some(control) = desired.control() else { return };
        let evidence = Evidence::new(control, membership, metadata, commits, overrides, rules);
        self.record_changed |= update(&mut self.confirmations, evidence);
    }
}
