//! [`Service`], Weir's state for one service: how it is restored, takes its instances' heartbeats
//! and registrations, and is stored. Its other methods are in `reconcile`, `automation`,
//! `throttling`, `instance_groups` and `pass`.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::autoscalers::Autoscalers;
use super::changes::Changes;
use super::commits::Commits;
use super::confirmations::Confirmations;
use super::dependencies::ReportedDependencies;
use super::deploys::version_change;
use super::desired::DesiredState;
use super::evidence::Evidence;
use super::guard_mark::GuardMark;
use super::instance::InstanceRecord;
use super::labels::ServiceLabels;
use super::membership::Membership;
use super::metadata::{Metadata, Queue};
use super::precedence::Precedence;
use super::queue_statuses::{QueueStatuses, pause_request};
use super::record::ServiceRecord;
use super::rule_states::RuleStates;
use super::schedule_claims::ScheduleClaims;
use super::throttles::Throttles;
use crate::domain::connect;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::overrides::Overrides;
use crate::domain::fleet::state_key::StateKey;
use crate::domain::fleet::watermarks::{Route, Watermarks};
use crate::domain::lag::PauseRequest;
use crate::domain::settings::KnownService;
use crate::events::{
    DecisionSource, DependencyName, GroupName, Heartbeat, InstanceId, Invalid, Labels, Millis,
    QueueName, Registration, RuleName, ServiceName, ServiceStatus, Span,
};

/// Checking a command takes a look at every instance. For a service with more instances than this,
/// it is done only about twice a second, and not also after each batch of heartbeats.
const MAX_INSTANCES_FOR_IMMEDIATE_CONFIRMATION: usize = 1_000;

#[derive(Debug)]
pub struct Service {
    pub(super) name: ServiceName,
    pub(super) metadata: Metadata,
    labels: ServiceLabels,
    pub(super) membership: Membership,
    /// The version of the last deploy.
    version: Option<String>,
    pub(super) overrides: Overrides,
    /// The groups whose queues are stopped for a skip or a seek, each with the reason.
    pub(super) move_stops: BTreeMap<GroupName, String>,
    pub(super) rules: RuleStates,
    pub(super) schedules: ScheduleClaims,
    /// For each rule that a config change has just added or edited, whether it may pause the service.
    guard_marks: BTreeMap<RuleName, GuardMark>,
    pub(super) autoscalers: Autoscalers,
    pub(super) throttles: Throttles,
    pub(super) desired: DesiredState,
    /// The commands that are not yet known to be in effect.
    pub(super) confirmations: Confirmations,
    /// Whether each queue's consumer group has stopped committing, which confirms a pause.
    pub(super) commits: Commits,
    pub(super) queue_statuses: QueueStatuses,
    pub(super) dependencies: ReportedDependencies,
    /// Whether the `ServiceRecord` has to be stored for a part that does not track its own changes.
    pub(super) record_changed: bool,
    /// Whether the control record has yet to be checked against the service's queues.
    has_new_queue: bool,
    /// Whether the control record is in a compressed batch, which some clients cannot read. It is
    /// then published again, so that compaction can remove that batch.
    has_compressed_control: bool,
}

impl Service {
    pub fn new(name: ServiceName) -> Self {
        Self {
            membership: Membership::new(name.clone()),
            name,
            metadata: Metadata::default(),
            version: None,
            labels: ServiceLabels::default(),
            overrides: Overrides::default(),
            move_stops: BTreeMap::new(),
            rules: RuleStates::default(),
            schedules: ScheduleClaims::default(),
            guard_marks: BTreeMap::new(),
            autoscalers: Autoscalers::default(),
            throttles: Throttles::default(),
            desired: DesiredState::default(),
            confirmations: Confirmations::default(),
            commits: Commits::default(),
            queue_statuses: QueueStatuses::default(),
            dependencies: ReportedDependencies::default(),
            record_changed: true,
            has_new_queue: false,
            has_compressed_control: false,
        }
    }

    pub fn restore(
        name: ServiceName,
        record: ServiceRecord,
        instances: BTreeMap<InstanceId, InstanceRecord>,
        now: Millis,
    ) -> Self {
        let desired = DesiredState::new(record.control.map(Cow::into_owned));
        let mut service = Self {
            membership: Membership::restore(name.clone(), record.status, instances, now),
            name,
            metadata: Metadata::restore(
                record.description.map(Cow::into_owned),
                record.listed,
                record.dependencies.into_owned(),
                record.queues.into_owned(),
            ),
            labels: record.labels.into_owned(),
            version: record.version.map(Cow::into_owned),
            overrides: record.overrides.into_owned(),
            move_stops: record.move_stops.into_owned(),
            rules: RuleStates::restore(record.claims.into_owned()),
            schedules: record.schedules.into_owned(),
            guard_marks: record.guard_marks.into_owned(),
            autoscalers: Autoscalers::restore(record.scaling.into_owned()),
            throttles: Throttles { budgets: record.budgets.into_owned(), ..Throttles::default() },
            confirmations: Confirmations::restore(record.pending_commands.into_owned()),
            commits: Commits::default(),
            queue_statuses: QueueStatuses::restore(record.queue_statuses.into_owned(), now),
            dependencies: ReportedDependencies::restore(record.dependency_statuses.into_owned()),
            record_changed: false,
            // In storage format 1, a control record gave no number of consumers for the instances
            // that it does not list. The check for new queues publishes such a record again, with
            // that number.
            has_new_queue: desired.lacks_unlisted_share(),
            has_compressed_control: record.has_compressed_control,
            desired,
        };
        let stopped = service.precedence().stopped_queues();
        service.confirmations.replace_stopped(stopped, now);
        service
    }

    /// Returns the service's stored form. In it, `listed` says whether the config file lists the
    /// service, and `claims` are what its firing rules demand.
    pub fn record(&self) -> ServiceRecord<'_> {
        ServiceRecord {
            description: self.metadata.description().map(Cow::Borrowed),
            labels: Cow::Borrowed(&self.labels),
            version: self.version.as_deref().map(Cow::Borrowed),
            status: self.membership.status(),
            listed: self.metadata.is_listed(),
            dependencies: Cow::Borrowed(self.metadata.dependencies()),
            queues: Cow::Borrowed(self.metadata.queues()),
            overrides: Cow::Borrowed(&self.overrides),
            move_stops: Cow::Borrowed(&self.move_stops),
            claims: Cow::Borrowed(self.rules.stored()),
            schedules: Cow::Borrowed(&self.schedules),
            guard_marks: Cow::Borrowed(&self.guard_marks),
            budgets: Cow::Borrowed(&self.throttles.budgets),
            scaling: Cow::Borrowed(self.autoscalers.states()),
            queue_statuses: Cow::Borrowed(self.queue_statuses.published()),
            control: self.desired.control().map(Cow::Borrowed),
            has_compressed_control: self.has_compressed_control,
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

    /// Returns the registered labels together with those in the config file, which win.
    pub fn labels(&self) -> &Labels {
        self.labels.get()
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

    pub fn schedules(&self) -> &ScheduleClaims {
        &self.schedules
    }

    pub fn guard_mark(&self, rule: &RuleName) -> Option<GuardMark> {
        self.guard_marks.get(rule).copied()
    }

    pub fn set_guard_mark(&mut self, rule: &RuleName, mark: Option<GuardMark>) {
        if self.guard_mark(rule) != mark {
            self.guard_marks.remove(rule);
            self.guard_marks.extend(mark.map(|mark| (rule.clone(), mark)));
            self.record_changed = true;
        }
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

    /// Returns the queue of the Kafka Connect connector that the service stands for, if it does.
    pub fn connector_queue(&self) -> Option<&Queue> {
        let queue = self.metadata.queues().get(connect::QUEUE);
        queue.filter(|_| self.membership.instances().contains_key(connect::INSTANCE))
    }

    /// Returns the service's queues, and any others that an override or a rule names.
    pub fn queue_names(&self) -> BTreeSet<&QueueName> {
        self.precedence().queue_names()
    }

    /// Returns the registered dependencies, and then the reported ones. A name may come twice.
    pub fn dependency_names(&self) -> impl Iterator<Item = &DependencyName> {
        self.metadata.dependencies().iter().chain(self.dependencies.names())
    }

    /// Returns the override or the rule that sets the queue's number of consumers in place of the
    /// autoscaler.
    pub fn source_of_fixed_total(&self, queue: &QueueName) -> Option<DecisionSource> {
        self.precedence().source_of_fixed_total(queue)
    }

    /// Returns the reason, if a skip or a seek keeps the queue without consumers.
    pub fn stop_for_move(&self, queue: &QueueName) -> Option<&str> {
        self.precedence().stop_for_move(queue)
    }

    /// Returns whether the queue is told to stop, and whether its live instances confirm that.
    pub fn pause_request(&self, queue: &QueueName) -> PauseRequest {
        pause_request(queue, &self.desired, &self.metadata, &self.membership)
    }

    /// Returns what shows whether commands are in effect, or `None` if there is no control record.
    pub fn evidence(&self) -> Option<Evidence<'_>> {
        let Self { membership, metadata, commits, overrides, rules, schedules, .. } = self;
        Some(Evidence::new(
            self.desired.control()?,
            membership,
            metadata,
            commits,
            overrides,
            rules,
            schedules,
        ))
    }

    /// Returns whether the labels or the queues may have changed since the last `flush`.
    pub fn may_match_differently(&self) -> bool {
        self.record_changed || self.metadata.changes().any()
    }

    pub fn has_changes(&self) -> bool {
        self.record_changed || self.metadata.changes().any() || self.membership.changes().any()
    }

    pub fn register(&mut self, registration: &Registration, at: Millis, effects: &mut Vec<Effect>) {
        let live_with = |hash| {
            self.membership.instances().iter().filter(move |(_, instance)| {
                instance.is_controllable() && instance.record.details.labels_hash == hash
            })
        };
        let has_new_labels = self.labels.yields_to(
            &registration.labels,
            |hash| live_with(hash).next().is_some(),
            |hash| live_with(hash).any(|(id, _)| *id != registration.instance),
        );
        let change = version_change(registration, self.version.as_deref(), &self.membership, at);
        let known = self.membership.instances().get(&registration.instance);
        let has_new_groups = registration.queues.iter().any(|spec| {
            known.and_then(|it| it.record.details.group_of(&spec.name)) != spec.group.as_ref()
        });
        let first_effect = effects.len();
        // This is false if a newer registration has already been applied.
        if self.membership.register(registration, at, effects) {
            if let Some(change) = change {
                (self.version, self.record_changed) = (Some(change.version), true);
                // The deploy is published before the start of its first instance.
                if let Some(deploy) = change.deploy {
                    effects.insert(first_effect, Effect::PublishHealth(deploy));
                }
            }
            let Registration { description, dependencies, queues, .. } = registration;
            self.has_new_queue |= self.follow_instance_groups(registration);
            self.has_new_queue |= self.metadata.update(description.as_ref(), dependencies, queues);
            self.metadata.note_registration(registration, has_new_groups);
            if has_new_labels {
                self.labels.set_registered(&registration.labels);
                self.record_changed = true;
            }
        }
    }

    /// Applies a heartbeat whose partition is given by `route`. `grace` is the setting
    /// `fleet.grace`, the time that is added to heartbeat deadlines after Weir was down or behind.
    pub fn record_heartbeat(
        &mut self,
        heartbeat: Heartbeat,
        at: Millis,
        route: Route,
        watermarks: &Watermarks,
        grace: Span,
        effects: &mut Vec<Effect>,
    ) {
        let queues =
            self.membership.record_heartbeat(heartbeat, at, route, watermarks, grace, effects);
        self.has_new_queue |= self.metadata.update(None, &[], &queues);
    }

    /// Removes one dead instance to make room for a new one, and returns whether there was any.
    pub fn evict_dead_instance(&mut self, at: Millis, effects: &mut Vec<Effect>) -> bool {
        self.membership.evict_dead(at, effects)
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
        self.labels.set_listed(listed.labels.clone());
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
        self.labels.set_listed(listed.map(|listed| listed.labels.clone()).unwrap_or_default());
        self.membership.retain_listed(listed.map_or(&[], |listed| &listed.instances), now, effects);
    }

    /// Removes a queue from every part, and returns whether it was known.
    pub fn remove_queue(&mut self, queue: &QueueName) -> bool {
        self.membership.remove_queue(queue);
        self.queue_statuses.remove(queue);
        self.autoscalers.remove_queue(queue);
        self.metadata.remove_queue(queue)
    }

    /// Returns whether a restored service needs a `flush` to bring its control record up to date.
    pub fn has_outdated_control(&self) -> bool {
        self.has_new_queue || self.has_compressed_control
    }

    /// Ends a batch of inputs: extends the control record to new queues, confirms commands, and
    /// stores what has changed.
    pub fn flush(&mut self, now: Millis, effects: &mut Vec<Effect>) -> Changes {
        if std::mem::take(&mut self.has_new_queue) {
            self.reapply("the queue has appeared", now, effects);
            self.resume_queue_statuses(now, effects);
        }
        if std::mem::take(&mut self.has_compressed_control)
            && let Some(control) = self.desired.control().cloned()
        {
            self.publish_quietly(control, now, effects);
        }
        if !self.confirmations.pending().is_empty()
            && self.membership.instances().len() <= MAX_INSTANCES_FOR_IMMEDIATE_CONFIRMATION
        {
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

    pub(super) fn precedence(&self) -> Precedence<'_> {
        let Self { name, metadata, membership, overrides, rules, autoscalers, desired, .. } = self;
        Precedence {
            service: name,
            metadata,
            membership,
            overrides,
            rules,
            move_stops: &self.move_stops,
            schedules: &self.schedules,
            budgets: &self.throttles.budgets,
            autoscalers,
            desired,
        }
    }

    /// Runs `update` if there is a control record. `update` returns whether it changed anything.
    pub(super) fn update_confirmations(
        &mut self,
        update: impl FnOnce(&mut Confirmations, Evidence) -> bool,
    ) {
        let Self { desired, membership, metadata, commits, overrides, rules, schedules, .. } = self;
        let Some(control) = desired.control() else { return };
        let evidence =
            Evidence::new(control, membership, metadata, commits, overrides, rules, schedules);
        self.record_changed |= update(&mut self.confirmations, evidence);
    }
}
