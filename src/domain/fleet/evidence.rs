//! What speaks against a claim that a command is in effect.
//!
//! An instance's generation is only its word. Weir checks it against the instance's own reports,
//! against the consumers that its client does not control, and against the group's commits.

use std::fmt;

use super::commits::CommitActivity;
use super::instance::Instance;
use super::service::Service;
use super::wording::counted;
use crate::domain::rules::Action;
use crate::events::{
    Command, Control, GroupName, InstanceId, QueueName, QueueReport, Registration,
    UncontrolledConsumer,
};

/// The part of the desired state that one command is about. A pause, for example, does not wait
/// for a scale that an instance cannot carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope<'a> {
    /// `None` stands for the whole service.
    pub queue: Option<&'a QueueName>,
    pub pauses: bool,
    pub resumes: bool,
    pub totals: bool,
}

impl Scope<'_> {
    pub const ALL: Self = Self { queue: None, pauses: true, resumes: true, totals: true };

    pub fn covers(self, queue: &QueueName) -> bool {
        self.queue.is_none_or(|own| own == queue)
    }

    /// Whether the queue must consume nothing.
    pub fn stops(self, control: &Control, queue: &QueueName) -> bool {
        self.covers(queue) && (self.pauses && control.pauses(queue))
            || self.total(control, queue) == Some(0)
    }

    fn total(self, control: &Control, queue: &QueueName) -> Option<u32> {
        control.queues.get(queue)?.consumers.filter(|_| self.totals && self.covers(queue))
    }

    fn restricts(self, control: &Control, queue: &QueueName) -> bool {
        self.stops(control, queue) || self.total(control, queue).is_some()
    }
}

/// Why one instance does not count as having applied a command. It reads as a clause after the
/// instance's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstanceShortfall<'a> {
    /// It has not reported the generation, for the `problem` that it may have named.
    Behind {
        problem: Option<&'a str>,
    },
    NotAtRest(&'a QueueName),
    StillPaused(&'a QueueName),
    Count {
        queue: &'a QueueName,
        runs: u32,
        share: u32,
        needs_upgrade: bool,
    },
    Uncontrolled(&'a [UncontrolledConsumer], &'a UncontrolledConsumer),
    /// Neither it nor any other instance of the service has named a queue.
    NoConsumer,
}

/// Why a command is not in effect on a queue, whatever each instance says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueueShortfall<'a> {
    NoConsumer(&'a QueueName),
    Total { queue: &'a QueueName, runs: u32, total: u32 },
    Committing(&'a GroupName),
    NotWatchedYet(&'a GroupName),
}

impl InstanceShortfall<'_> {
    /// Whether there is more to say than that the instance has yet to report the generation.
    pub fn is_notable(self) -> bool {
        self != Self::Behind { problem: None }
    }
}

impl fmt::Display for InstanceShortfall<'_> {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Behind { problem: None } => write!(to, "has not reported the command"),
            Self::Behind { problem: Some(problem) } => write!(to, "has a problem: {problem}"),
            Self::NotAtRest(queue) => write!(to, "has not brought queue {queue} to rest"),
            Self::StillPaused(queue) => write!(to, "still has queue {queue} paused"),
            Self::Count { queue, runs, share, needs_upgrade } => {
                let runs = counted(runs as usize, "consumer");
                write!(to, "runs {runs} of queue {queue}, and should run {share}")?;
                if needs_upgrade {
                    let capability = Registration::UNLISTED_SHARE;
                    write!(to, " (its client lacks the capability {capability}: upgrade it)")?;
                }
                Ok(())
            }
            Self::Uncontrolled(all, one) => {
                write!(to, "still runs {}, which its client cannot control", described(one))?;
                match all.len() - 1 {
                    0 => Ok(()),
                    more => write!(to, ", and has {more} more like it"),
                }
            }
            Self::NoConsumer => write!(to, "controls no consumer"),
        }
    }
}

impl fmt::Display for QueueShortfall<'_> {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::NoConsumer(queue) => {
                write!(to, "no live instance controls a consumer of queue {queue}")
            }
            Self::Total { queue, runs, total } => {
                let runs = counted(runs as usize, "consumer");
                write!(to, "queue {queue} has {runs}, and should have {total}")
            }
            Self::Committing(group) => write!(to, "group {group} goes on committing"),
            Self::NotWatchedYet(group) => {
                write!(to, "the commits of group {group} are still being checked")
            }
        }
    }
}

/// As in "orders-app (kafka-streams, group orders)".
pub fn described(consumer: &UncontrolledConsumer) -> String {
    let group = consumer.group.as_ref().map(|group| format!("group {group}"));
    let details: Vec<_> = consumer.kind.clone().into_iter().chain(group).collect();
    match details.join(", ") {
        details if details.is_empty() => consumer.name.to_string(),
        details => format!("{} ({details})", consumer.name),
    }
}

/// One service with the control record in force.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    service: &'a Service,
    pub control: &'a Control,
    /// Whether any instance that beats has named a queue.
    has_consumers: bool,
}

impl Service {
    /// Gives `None` for a service that was never told anything.
    pub fn evidence(&self) -> Option<Evidence<'_>> {
        let control = self.record.control.as_ref()?;
        let has_consumers = self.listening().any(|(_, it)| !it.record.details.queues.is_empty());
        Some(Evidence { service: self, control, has_consumers })
    }

    /// The instances that are live and can be told anything.
    pub fn listening(&self) -> impl Iterator<Item = (&InstanceId, &Instance)> + Clone {
        self.instances.iter().filter(|(_, instance)| instance.listens())
    }
}

impl<'a> Evidence<'a> {
    /// The generation that the instance says it has applied, unless Weir never issued that one.
    pub fn generation_of(self, instance: &Instance) -> Option<u64> {
        instance.beat.as_ref()?.generation.filter(|it| *it <= self.control.generation)
    }

    /// Why the instance does not count as having applied `generation`, or a later record.
    pub fn of_instance(
        self,
        (id, instance): (&InstanceId, &'a Instance),
        generation: u64,
        scope: Scope,
    ) -> Option<InstanceShortfall<'a>> {
        if self.generation_of(instance) < Some(generation) {
            let problem = instance.beat.as_ref().and_then(|beat| beat.problem.as_deref());
            return Some(InstanceShortfall::Behind { problem });
        }
        let mut reports = instance.reports().iter().filter(|report| scope.covers(&report.name));
        let all = instance.uncontrolled();
        let uncontrolled = || all.iter().find(|one| self.is_meant(one, scope));
        let controls_nothing = !self.has_consumers && self.restricts_any(scope);
        (reports.find_map(|report| self.of_report((id, instance), report, scope)))
            .or_else(|| uncontrolled().map(|one| InstanceShortfall::Uncontrolled(all, one)))
            .or(controls_nothing.then_some(InstanceShortfall::NoConsumer))
    }

    fn of_report(
        self,
        (id, instance): (&InstanceId, &Instance),
        report: &'a QueueReport,
        scope: Scope,
    ) -> Option<InstanceShortfall<'a>> {
        let (control, queue) = (self.control, &report.name);
        let is_to_pause = control.pauses(queue);
        match report.paused {
            Some(false) if is_to_pause => return Some(InstanceShortfall::NotAtRest(queue)),
            // A queue with no consumer may always call itself paused.
            Some(true) if !is_to_pause && scope.resumes && report.consumers > Some(0) => {
                return Some(InstanceShortfall::StillPaused(queue));
            }
            _ => {}
        }
        let (runs, share) = report.consumers.zip(control.share(queue, id))?;
        // A client may close the consumers of a paused queue.
        let is_right = runs == share || (is_to_pause && runs == 0);
        let needs_upgrade = !control.queues.get(queue)?.instances.contains_key(id)
            && !instance.record.details.can(Registration::UNLISTED_SHARE);
        (scope.totals && !is_right).then_some(InstanceShortfall::Count {
            queue,
            runs,
            share,
            needs_upgrade,
        })
    }

    /// Whether the command is meant for this consumer too: it stops the whole service, or it
    /// restricts a queue that has the consumer's name or group.
    fn is_meant(self, consumer: &UncontrolledConsumer, scope: Scope) -> bool {
        let mut alike = self.service.record.queues.iter().filter(|(_, queue)| {
            consumer.group.is_some() && queue.group.as_deref() == consumer.group.as_deref()
        });
        self.stops_service(scope)
            || (scope.queue.is_some() || self.control.queues.contains_key(&consumer.name))
                && scope.restricts(self.control, &consumer.name)
            || alike.any(|(name, _)| scope.restricts(self.control, name))
    }

    fn stops_service(self, scope: Scope) -> bool {
        let record = &self.service.record;
        let is_scaled_to_zero = || match record.orders.on(Command::Scale, None).next() {
            Some(order) => order.given.consumers == Some(0),
            None => (record.claims.values().flat_map(|claim| &claim.wishes))
                .any(|it| it.queue.is_none() && it.action == Action::Scale(0) && !it.dry_run),
        };
        scope.queue.is_none()
            && ((scope.pauses && self.control.paused) || (scope.totals && is_scaled_to_zero()))
    }

    fn restricts_any(self, scope: Scope) -> bool {
        let mut queues = self.control.queues.keys().chain(scope.queue);
        self.stops_service(scope) || queues.any(|queue| scope.restricts(self.control, queue))
    }

    /// Why the command is not in effect on one queue.
    pub fn of_queue(self, queue: &'a QueueName, scope: Scope) -> Option<QueueShortfall<'a>> {
        if !scope.restricts(self.control, queue) {
            return None;
        }
        let commits = self.commits(queue).filter(|_| scope.stops(self.control, queue));
        // A command for the whole service passes over a queue that no instance runs any longer.
        let is_unserved = scope.queue.is_some()
            && self.has_consumers
            && !self.service.listening().any(|(_, instance)| instance.names(queue));
        match commits {
            Some((group, CommitActivity::Moving)) => Some(QueueShortfall::Committing(group)),
            _ if is_unserved => Some(QueueShortfall::NoConsumer(queue)),
            Some((group, CommitActivity::Undecided)) => Some(QueueShortfall::NotWatchedYet(group)),
            _ => self.wrong_total(queue).filter(|_| scope.totals),
        }
    }

    /// The shortfalls of all the queues that a command is about.
    pub fn of_queues(self, scope: Scope<'a>) -> impl Iterator<Item = QueueShortfall<'a>> {
        let all = self.service.record.queues.keys().filter(move |_| scope.queue.is_none());
        all.chain(scope.queue).filter_map(move |queue| self.of_queue(queue, scope))
    }

    /// Each instance may run its share while the sum is wrong, as after one of them has died.
    pub fn wrong_total(self, queue: &'a QueueName) -> Option<QueueShortfall<'a>> {
        let total = self.control.queues.get(queue)?.consumers?;
        let members = self.service.listening().filter(|(_, instance)| instance.names(queue));
        let mut counts = members.map(|(_, instance)| {
            instance.reports().iter().find(|report| report.name == *queue)?.consumers
        });
        let first = counts.next()??;
        let runs = counts.try_fold(first, |sum, count| Some(sum + count?))?;
        let is_right = runs == total || (runs == 0 && self.control.pauses(queue));
        (!is_right).then_some(QueueShortfall::Total { queue, runs, total })
    }

    fn commits(self, queue: &QueueName) -> Option<(&'a GroupName, CommitActivity)> {
        let group = self.service.record.queues.get(queue)?.group.as_ref()?;
        let watch = self.service.commits.get(queue);
        Some((group, watch.map_or(CommitActivity::Undecided, |watch| watch.activity)))
    }

    /// What a reader should know beside a confirmation: what Weir could not check, and what runs on.
    pub fn caveats(self, scope: Scope) -> Vec<String> {
        let queues = self.service.record.queues.keys();
        let stopped: Vec<_> = queues.filter(|queue| scope.stops(self.control, queue)).collect();
        let unread = stopped.iter().find_map(|queue| {
            let (group, activity) = self.commits(queue)?;
            (activity == CommitActivity::Unreadable)
                .then(|| format!("Weir could not check the commits of group {group}"))
        });
        let listening = self.service.listening();
        let uncounted = listening.clone().find(|(_, instance)| {
            let queues = instance.record.details.queues.iter();
            queues.filter(|queue| scope.total(self.control, queue).is_some()).any(|queue| {
                !instance.reports().iter().any(|it| it.name == *queue && it.consumers.is_some())
            })
        });
        let uncounted = uncounted.map(|(id, _)| format!("{id} reports no count of consumers"));
        let running = listening.filter(|_| !stopped.is_empty()).find_map(|(id, instance)| {
            let all = instance.uncontrolled();
            Some(format!("{id} {}", InstanceShortfall::Uncontrolled(all, all.first()?)))
        });
        [unread, uncounted, running].into_iter().flatten().collect()
    }
}
