//! Checks whether a command to a service, such as a pause or a scale, is really in effect.
//!
//! Weir sends a service its desired state in a *control record*, whose *generation* is its sequence
//! number. For a scaled queue, the record gives the *total* of consumers over all instances, and
//! each instance's *share* of that total.
//!
//! An instance that reports a generation only claims to have applied that record. Weir checks the
//! claim against the instance's queue reports, against the consumers that its client does not
//! control, and against the group's commits.

use super::commits::{CommitActivity, Commits};
use super::desired::source_for;
use super::instance::Instance;
use super::membership::Membership;
use super::metadata::Metadata;
use super::mismatch::{InstanceMismatch, QueueMismatch};
use super::rule_states::RuleStates;
use super::schedule_claims::ScheduleClaims;
use crate::domain::fleet::overrides::Overrides;
use crate::domain::fleet::reasons::counted;
use crate::domain::rules::Action;
use crate::events::{
    Command, Control, Decision, GroupName, InstanceId, Millis, QueueName, QueueReport,
    Registration, UncontrolledConsumer,
};

/// The part of the desired state that one command is about. A pause, for example, does not wait
/// for a scale that an instance cannot carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope<'a> {
    /// The queue, or `None` for the whole service.
    pub queue: Option<&'a QueueName>,
    /// Whether to check that paused queues have stopped.
    pub pauses: bool,
    /// Whether to check that the queues that are not paused run.
    pub resumes: bool,
    /// Whether to check the numbers of consumers.
    pub totals: bool,
    /// Whether to check the throttles.
    pub rates: bool,
}

impl Scope<'_> {
    pub const ALL: Self =
        Self { queue: None, pauses: true, resumes: true, totals: true, rates: true };

    fn covers(self, queue: &QueueName) -> bool {
        self.queue.is_none_or(|own| own == queue)
    }

    /// Returns whether the queue is paused or scaled to 0, counting only what this scope checks.
    pub fn stops(self, control: &Control, queue: &QueueName) -> bool {
        (self.covers(queue) && self.pauses && control.pauses(queue))
            || self.total(control, queue) == Some(0)
    }

    fn total(self, control: &Control, queue: &QueueName) -> Option<u32> {
        control.queues.get(queue)?.consumers.filter(|_| self.totals && self.covers(queue))
    }

    fn throttles(self, control: &Control, queue: &QueueName) -> bool {
        let has_rate = || control.queues.get(queue).is_some_and(|queue| queue.rate.is_some());
        self.rates && self.covers(queue) && has_rate()
    }

    /// Returns whether the queue is paused, scaled or throttled, counting only what this scope checks.
    fn restricts(self, control: &Control, queue: &QueueName) -> bool {
        self.stops(control, queue)
            || self.total(control, queue).is_some()
            || self.throttles(control, queue)
    }
}

/// The control record in force, and the service's state that the record is checked against.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub control: &'a Control,
    /// The service's instances. The *controllable* ones are live and have a Weir client.
    pub membership: &'a Membership,
    /// The service's queues, with their consumer groups.
    metadata: &'a Metadata,
    /// Whether each queue's group still commits.
    commits: &'a Commits,
    overrides: &'a Overrides,
    rules: &'a RuleStates,
    schedules: &'a ScheduleClaims,
    /// Whether any live instance with a Weir client has declared a queue.
    has_consumers: bool,
}

impl<'a> Evidence<'a> {
    pub fn new(
        control: &'a Control,
        membership: &'a Membership,
        metadata: &'a Metadata,
        commits: &'a Commits,
        overrides: &'a Overrides,
        rules: &'a RuleStates,
        schedules: &'a ScheduleClaims,
    ) -> Self {
        let has_consumers = membership
            .controllable()
            .any(|(_, instance)| !instance.record.details.queues.is_empty());
        Self { control, membership, metadata, commits, overrides, rules, schedules, has_consumers }
    }

    /// Returns the generation that the instance reports, unless Weir has never issued it.
    pub fn generation_of(self, instance: &Instance) -> Option<u64> {
        instance.heartbeat()?.generation.filter(|reported| *reported <= self.control.generation)
    }

    /// Returns why the instance does not count as having applied `generation`, or a later one.
    pub fn check_instance(
        self,
        id: &InstanceId,
        instance: &'a Instance,
        generation: u64,
        scope: Scope,
    ) -> Option<InstanceMismatch<'a>> {
        let details = &instance.record.details;
        let mut unable = details.queues.iter().filter(|it| !details.can_throttle(it));
        if let Some(queue) = unable.find(|it| scope.throttles(self.control, it)) {
            let needs_upgrade = !details.without_throttle.contains(queue);
            return Some(InstanceMismatch::CannotThrottle { queue, needs_upgrade });
        }
        if self.generation_of(instance) < Some(generation) {
            let problem = instance.heartbeat().and_then(|heartbeat| heartbeat.problem.as_deref());
            return Some(InstanceMismatch::Behind { problem });
        }
        let mut reports = instance.reports().iter().filter(|report| scope.covers(&report.name));
        let controls_nothing = !self.has_consumers && self.restricts_any(scope);
        (reports.find_map(|report| self.check_report(id, instance, report, scope)))
            .or_else(|| find_uncontrolled(instance, |consumer| self.applies_to(consumer, scope)))
            .or(controls_nothing.then_some(InstanceMismatch::NoConsumer))
    }

    /// Returns why a command is not in effect on one queue.
    pub fn check_queue(self, queue: &'a QueueName, scope: Scope) -> Option<QueueMismatch<'a>> {
        if !scope.restricts(self.control, queue) {
            return None;
        }
        let commits = self.commit_activity(queue).filter(|_| scope.stops(self.control, queue));
        // A command for the whole service skips a queue that no instance runs any longer.
        let has_no_consumer = scope.queue.is_some()
            && self.has_consumers
            && !self.membership.controllable().any(|(_, instance)| instance.names_queue(queue));
        let has_no_client = self.membership.controllable().next().is_none();
        let has_unreachable_members = has_no_client && self.commits.has_members(queue);
        match commits {
            Some((group, CommitActivity::Committing)) if self.commits.has_late_commit(queue) => {
                Some(QueueMismatch::Committing(group))
            }
            // Members that Weir cannot reach are quiet only for as long as their topics get no new
            // record.
            Some((group, _)) if has_unreachable_members => Some(QueueMismatch::NoClient(group)),
            Some((group, _)) if has_no_client && self.commits.may_have_hidden_members(queue) => {
                Some(QueueMismatch::HiddenMembers(group))
            }
            _ if has_no_consumer => Some(QueueMismatch::NoConsumer(queue)),
            Some((group, CommitActivity::Undecided | CommitActivity::Committing)) => {
                Some(QueueMismatch::NotWatchedYet(group))
            }
            _ => self.check_total(queue).filter(|_| scope.totals),
        }
    }

    /// Returns why a command is not in effect, for each queue in the scope where it is not.
    pub fn check_queues(self, scope: Scope<'a>) -> impl Iterator<Item = QueueMismatch<'a>> {
        let all = self.metadata.queues().keys().filter(move |_| scope.queue.is_none());
        all.chain(scope.queue).filter_map(move |queue| self.check_queue(queue, scope))
    }

    /// Compares a queue's consumers with its total. The sum can be wrong while each instance runs
    /// its share, for example after one of them has died.
    pub fn check_total(self, queue: &'a QueueName) -> Option<QueueMismatch<'a>> {
        let total = self.control.queues.get(queue)?.consumers?;
        let members =
            self.membership.controllable().filter(|(_, instance)| instance.names_queue(queue));
        let mut counts = members.map(|(_, instance)| instance.report(queue)?.consumers);
        let first = counts.next()??;
        let runs = counts.try_fold(first, |sum, count| Some(sum + count?))?;
        let is_right = runs == total || (runs == 0 && self.control.pauses(queue));
        (!is_right).then_some(QueueMismatch::WrongTotal { queue, runs, total })
    }

    /// Returns the notes for a confirmation: what Weir could not check, and what keeps running.
    pub fn caveats(self, scope: Scope) -> Vec<String> {
        let queues = self.metadata.queues().keys();
        let stopped: Vec<_> = queues.filter(|queue| scope.stops(self.control, queue)).collect();
        let unread = stopped.iter().find_map(|queue| {
            let (group, activity) = self.commit_activity(queue)?;
            (activity == CommitActivity::Unreadable)
                .then(|| format!("Weir could not check the commits of group {group}"))
        });
        let instances = self.membership.controllable();
        let uncounted = instances.clone().find(|(_, instance)| {
            let queues = instance.record.details.queues.iter();
            queues.filter(|queue| scope.total(self.control, queue).is_some()).any(|queue| {
                !instance
                    .reports()
                    .iter()
                    .any(|report| report.name == *queue && report.consumers.is_some())
            })
        });
        let uncounted = uncounted.map(|(id, _)| format!("{id} reports no count of consumers"));
        let running = instances.filter(|_| !stopped.is_empty()).find_map(|(id, instance)| {
            Some(format!("{id} {}", find_uncontrolled(instance, |_| true)?))
        });
        // While a service is in a crash loop, its newest instances are *doubted*: they do not count
        // as live.
        let doubted = Some(self.membership.doubted_count() as usize).filter(|count| *count > 0);
        let doubted = doubted.map(|count| {
            format!("Weir did not wait for {} of a crash loop", counted(count, "new instance"))
        });
        [unread, uncounted, running, doubted].into_iter().flatten().collect()
    }

    /// Returns the queues that are told to stop and were reported as stopped, but commit again.
    pub fn consuming_again(self) -> impl Iterator<Item = &'a QueueName> {
        self.commits.ignoring_pause().filter(move |queue| Scope::ALL.stops(self.control, queue))
    }

    /// Rebuilds the decision that stopped a queue, with a reason that says the queue consumes
    /// again.
    pub fn broken_stop(self, queue: &QueueName, now: Millis) -> Option<Decision> {
        let command = if self.control.pauses(queue) { Command::Pause } else { Command::Scale };
        let active = self.overrides.covering(command, Some(queue));
        let cause = QueueMismatch::Committing(self.metadata.group_of(queue)?);
        Some(Decision {
            command: command.into(),
            reason: format!("{command} is no longer in effect; {cause}"),
            queue: Some(queue.clone()),
            source: source_for(self.control, queue)?.clone(),
            override_id: active.and_then(|active| active.request.id.clone()),
            generation: Some(self.control.generation),
            at: now,
            ..Decision::default()
        })
    }

    fn check_report(
        self,
        id: &InstanceId,
        instance: &Instance,
        report: &'a QueueReport,
        scope: Scope,
    ) -> Option<InstanceMismatch<'a>> {
        let (control, queue) = (self.control, &report.name);
        let should_pause = control.pauses(queue);
        match report.paused {
            Some(false) if should_pause => return Some(InstanceMismatch::NotPaused(queue)),
            // An instance with no consumer of a queue may always report it as paused.
            Some(true) if !should_pause && scope.resumes && report.consumers > Some(0) => {
                return Some(InstanceMismatch::StillPaused(queue));
            }
            _ => {}
        }
        let (runs, share) = report.consumers.zip(control.share(queue, id))?;
        // A client may close the consumers of a paused queue.
        let is_right = runs == share || (should_pause && runs == 0);
        // A record also gives a share for the instances that it does not list. A client without
        // this capability ignores that share.
        let needs_upgrade = !control.queues.get(queue)?.instances.contains_key(id)
            && !instance.record.details.has_capability(Registration::UNLISTED_SHARE);
        let mismatch = InstanceMismatch::WrongShare { queue, runs, share, needs_upgrade };
        (scope.totals && !is_right).then_some(mismatch)
    }

    /// Returns whether a command is meant for an uncontrolled consumer too. It is if it stops the
    /// whole service, or restricts a queue that has the consumer's name or group.
    fn applies_to(self, consumer: &UncontrolledConsumer, scope: Scope) -> bool {
        let mut in_same_group = self.metadata.queues().iter().filter(|(_, queue)| {
            consumer.group.is_some() && queue.group.as_deref() == consumer.group.as_deref()
        });
        let is_named = scope.queue.is_some() || self.control.queues.contains_key(&consumer.name);
        self.stops_service(scope)
            || (is_named && scope.restricts(self.control, &consumer.name))
            || in_same_group.any(|(name, _)| scope.restricts(self.control, name))
    }

    fn stops_service(self, scope: Scope) -> bool {
        let is_scaled_to_zero = || match self.overrides.matching(Command::Scale, None).next() {
            Some(active) => active.request.consumers == Some(0),
            None => {
                self.rules.actions(None).any(|(action, ..)| action == Action::Scale(0))
                    || self.schedules.actions(None).any(|(action, ..)| action == Action::Scale(0))
            }
        };
        scope.queue.is_none()
            && ((scope.pauses && self.control.paused) || (scope.totals && is_scaled_to_zero()))
    }

    fn restricts_any(self, scope: Scope) -> bool {
        let mut queues = self.control.queues.keys().chain(scope.queue);
        self.stops_service(scope) || queues.any(|queue| scope.restricts(self.control, queue))
    }

    fn commit_activity(self, queue: &QueueName) -> Option<(&'a GroupName, CommitActivity)> {
        Some((self.metadata.group_of(queue)?, self.commits.activity(queue)))
    }
}

fn find_uncontrolled(
    instance: &Instance,
    matches: impl Fn(&UncontrolledConsumer) -> bool,
) -> Option<InstanceMismatch<'_>> {
    let all = instance.uncontrolled();
    let consumer = all.iter().find(|consumer| matches(consumer))?;
    Some(InstanceMismatch::Uncontrolled { consumer, others: all.len() - 1 })
}
