//! What there is to say of a service, of each queue and of each rule.

use std::collections::BTreeSet;

use crate::api::fleet::{
    AutoscaleView, ControlState, FleetView, InstanceView, OverrideView, QueueView, RuleState,
    RuleView, ServiceView,
};
use crate::cli::table::{clock, rough};
use crate::cli::wording::{command, counted, dry, readings, stance, who};
use crate::domain::fleet::described;
use crate::events::{
    Command, DecisionSource, DependencyStatus, GroupStatus, Millis, RuleName, ServiceStatus, Span,
};

/// The most instances to name in one place.
const NAMED: usize = 10;

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub service: &'a ServiceView,
    pub fleet: &'a FleetView,
}

pub fn fires(rule: &RuleView) -> bool {
    matches!(rule.state, RuleState::Firing | RuleState::Trying)
}

fn names(all: &[&str]) -> String {
    let more = all.len().saturating_sub(NAMED);
    let rest = if more > 0 { format!(" and {more} more") } else { String::new() };
    format!("{}{rest}", all[..all.len() - more].join(", "))
}

impl<'a> Scene<'a> {
    /// The overrides that bear on this service.
    pub fn overrides(self) -> impl Iterator<Item = &'a OverrideView> {
        let is_own = move |one: &&OverrideView| {
            let own = |name: &RuleName| self.service.rules.iter().any(|rule| rule.name == *name);
            one.order.rule.as_ref().is_none_or(own)
        };
        self.service.overrides.iter().chain(self.fleet.overrides.iter().filter(is_own))
    }

    /// The rule that a queue's state comes from.
    pub fn ruler(self, queue: &QueueView) -> Option<&'a RuleView> {
        let name = queue.source.rule()?.as_str();
        self.service.rules.iter().find(|rule| rule.name.as_str() == name)
    }

    fn is_frozen(self) -> bool {
        self.overrides().any(|one| one.order.command == Command::Freeze)
    }

    fn since(self, at: Millis) -> String {
        format!("since {} ({} ago)", clock(at), rough(self.fleet.at - at))
    }

    /// Who gave an override, when, until when and why.
    fn order(self, OverrideView { order, at, expires_at, .. }: &OverrideView) -> String {
        let by = order.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        let end = expires_at.map_or("with no planned end".into(), |end| {
            format!("until {} ({} from now)", clock(end), rough(end - self.fleet.at))
        });
        let reason = order.reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        format!("ordered{by} at {} ({} ago), {end}{reason}", clock(*at), rough(self.fleet.at - at))
    }

    pub fn service(self) -> Vec<String> {
        let service = self.service;
        let count = |has: fn(&&InstanceView) -> bool| service.instances.iter().filter(has).count();
        let because = match (service.status, service.instances.len()) {
            (ServiceStatus::Down, 0) => "its last instance failed, and has expired".into(),
            (ServiceStatus::Idle, 0) => "its last instance left on purpose".into(),
            (_, 0) => "no instance has been heard of".into(),
            (_, all) => format!(
                "of {}, {} alive and {} ready",
                counted(all, "instance", "instances"),
                counted(count(|one| one.alive), "is", "are"),
                count(|one| one.ready)
            ),
        };
        let mut says = vec![format!("{} is {}: {because}.", service.name, service.status)];
        let mut unready = service.instances.iter().filter(|one| !one.ready);
        says.extend(unready.by_ref().take(NAMED).map(|one| {
            let but = if one.status == "up" { ", but is not ready" } else { "" };
            let since = self.since(one.since);
            let why = one.problem.as_ref().unwrap_or(&one.reason);
            format!("{} has been {} {since}{but}: {why}.", one.instance, one.status)
        }));
        says.extend(match unready.count() {
            0 => None,
            more => Some(format!("{more} more are not ready; weir status SERVICE lists them.")),
        });
        for (name, status) in
            service.dependencies.iter().filter(|(_, status)| **status != DependencyStatus::Up)
        {
            let detail = self.fleet.dependencies.get(name).and_then(|one| one.detail.as_ref());
            let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
            says.push(format!("Its dependency {name} is {status}{detail}."));
        }
        if service.paused {
            says.push("It is paused as a whole, so any new queue stops too.".into());
        }
        for one in self.overrides() {
            match (one.order.command, &one.order.service) {
                (Command::Freeze, scope) => says.push(format!(
                    "{} is frozen, so rules and autoscalers stay as they are. That was {}.",
                    if scope.is_some() { "It" } else { "The whole fleet" },
                    self.order(one)
                )),
                (_, Some(_)) if service.queues.is_empty() => {
                    says.push(format!("A {} was {}.", command(&one.order), self.order(one)));
                }
                _ => {}
            }
        }
        says.extend(self.obedience());
        let instances = service.instances.iter().filter(|one| one.alive);
        let unapplied = (instances.clone())
            .filter_map(|one| Some(format!("{} {}.", one.instance, one.unapplied.as_ref()?)));
        says.extend(unapplied.take(NAMED));
        let uncontrolled: BTreeSet<_> =
            instances.flat_map(|one| &one.uncontrolled).map(described).collect();
        if !uncontrolled.is_empty() {
            let all = names(&Vec::from_iter(uncontrolled.iter().map(String::as_str)));
            says.push(format!("No pause or scale reaches these consumers of it: {all}."));
        }
        says.extend(service.rules.is_empty().then(|| "It has no rule.".into()));
        says
    }

    fn obedience(self) -> Vec<String> {
        let generation = self.service.generation;
        let command = format!("the last command (generation {generation})");
        match self.service.control {
            None if generation == 0 => Vec::new(),
            None => vec![format!("No instance that beats has confirmed {command}.")],
            Some(ControlState::Applied) => {
                vec![format!("Every live instance has applied {command}.")]
            }
            Some(_) => [
                (ControlState::Overdue, "Overdue, and maybe not obeying"),
                (ControlState::Pending, "Yet to apply"),
            ]
            .into_iter()
            .filter_map(|(state, what)| {
                let late = self.service.instances.iter().filter(|one| one.control == Some(state));
                let late: Vec<_> = late.map(|one| one.instance.as_str()).collect();
                (!late.is_empty()).then(|| format!("{what} {command}: {}.", names(&late)))
            })
            .collect(),
        }
    }

    pub fn queue(self, queue: &QueueView) -> Vec<String> {
        let (name, by) = (&queue.name, who(&queue.source));
        let mut says = vec![match queue.wanted_consumers {
            _ if queue.paused => format!("Queue {name} is paused by {by}."),
            Some(total) => format!("Queue {name} is scaled to {total} by {by}."),
            None if queue.source == DecisionSource::Override => {
                format!("Queue {name} is forced to run.")
            }
            None => format!("Queue {name} runs as its instances see fit."),
        }];
        let ruler = self.ruler(queue);
        if let Some(rule) = ruler {
            let since = rule.since.map(|at| format!(" {}", self.since(at))).unwrap_or_default();
            let reason = queue.reason.as_deref().unwrap_or_default();
            says.push(format!(
                "The rule has been firing{since}, and holds until it releases: {reason}"
            ));
        }
        let covers = |one: &&OverrideView| {
            one.order.command != Command::Freeze
                && one.order.queue.as_ref().is_none_or(|own| own == name)
        };
        for one in self.service.overrides.iter().filter(covers) {
            let scope = if one.order.queue.is_some() { "" } else { " of the whole service" };
            says.push(format!("A {}{scope} was {}.", command(&one.order), self.order(one)));
            says.push(rank(one.order.command).into());
        }
        if let Some(total) = queue.wanted_consumers.filter(|_| queue.paused) {
            says.push(format!(
                "Once it runs again, it is to have {}.",
                counted(total as usize, "consumer", "consumers")
            ));
        }
        if queue.source == DecisionSource::Autoscale {
            says.extend(
                queue.reason.iter().map(|why| format!("It set that total because: {why}.")),
            );
        }
        says.extend(queue.unapplied.iter().map(|why| format!("That is not confirmed: {why}.")));
        says.push(figures(queue));
        says.extend(queue.autoscale.iter().flat_map(autoscaler));
        says
    }

    pub fn rule(self, rule: &RuleView) -> Vec<String> {
        let since = rule.since.map(|at| format!(" {}", self.since(at))).unwrap_or_default();
        let state = match rule.state {
            RuleState::Quiet => "is quiet".into(),
            RuleState::Pending => "is pending: it fires if its condition stays true".into(),
            RuleState::Firing => format!("has been firing{since}"),
            RuleState::Trying => {
                format!("has been firing{since}, and lets one consumer try for now")
            }
            RuleState::Disabled => "is disabled".to_owned(),
            RuleState::Frozen => "is frozen".to_owned(),
            RuleState::NoData => "has no data".to_owned(),
        };
        let kind = if rule.when.is_some() { "Rule" } else { "Policy" };
        let mut says = vec![format!("{kind} {}{} {state}.", rule.name, dry(rule.dry_run))];
        let disables = |one: &&OverrideView| one.order.rule.as_ref() == Some(&rule.name);
        says.extend(
            self.overrides().filter(disables).map(|one| format!("That was {}.", self.order(one))),
        );
        if let Some(when) = &rule.when {
            let now = match rule.holds {
                Some(true) => "is true",
                Some(false) if fires(rule) => "is false, so it releases when its hold has passed",
                Some(false) => "is false",
                None => "lacks data, so the rule stays as it is",
            };
            let when = when.split_whitespace().collect::<Vec<_>>().join(" ");
            says.push(format!("Its condition {now}: {when}"));
            says.extend(readings(&rule.signals).into_iter().map(|line| format!("  {line}")));
        }
        let decides = |queue| self.ruler(queue).is_some_and(|ruler| ruler.name == rule.name);
        if rule.dry_run {
            says.push("It only publishes what it would do, and commands nothing.".into());
        } else if fires(rule)
            && !self.service.queues.is_empty()
            && !self.service.queues.iter().any(decides)
        {
            says.push(
                "No queue follows it now: it only alerts, or what is named above beats it.".into(),
            );
        }
        if self.is_frozen() && rule.state != RuleState::Disabled {
            says.push("The freeze keeps it from firing or releasing.".into());
        }
        says
    }
}

fn autoscaler(one: &AutoscaleView) -> [String; 3] {
    let figure =
        |value: Option<f64>, unit: &str| value.map_or("unknown".into(), |it| format!("{it}{unit}"));
    let figures = one.figures;
    [
        format!("Its autoscaler {}: {}.", stance(one), one.reason),
        format!(
            "  It keeps from {} to {} consumers, so that no record waits over {}. Any rule or override beats it.",
            one.min,
            one.max,
            Span::from_millis(one.target_age_ms)
        ),
        format!(
            "  Input: {}; one consumer's capacity: {}; partitions: {}; consumers needed: {}.",
            figure(figures.input_rate, "/s"),
            figure(figures.capacity, "/s"),
            figure(figures.partitions.map(f64::from), ""),
            figure(figures.needed.map(f64::from), "")
        ),
    ]
}

/// What an override of a queue beats.
fn rank(command: Command) -> &'static str {
    match command {
        Command::Pause => "That beats every rule, scale and forced resume.",
        Command::Resume => "That beats the pause of any rule, but not a manual pause.",
        _ => "That beats the totals of rules and autoscalers, but lifts no pause.",
    }
}

fn figures(queue: &QueueView) -> String {
    let lag = match (queue.lag, &queue.group) {
        (Some(lag), _) => counted(lag as usize, "record waits", "records wait"),
        (None, Some(_)) => "Its lag is unknown".into(),
        (None, None) => "It has no group, so its lag is not measured".into(),
    };
    let is_judged = !matches!(queue.status, GroupStatus::Unknown | GroupStatus::Paused);
    let waiting = |ms: &u64| *ms > 0;
    let parts = [
        Some(lag),
        queue.age_ms.filter(waiting).map(|ms| format!("the oldest for {}", rough(ms as Millis))),
        is_judged.then(|| format!("the verdict is {}", queue.status)),
        queue.drain_ms.filter(waiting).map(|ms| format!("it drains in {}", rough(ms as Millis))),
        queue.consumers.map(|count| {
            format!("instances report {}", counted(count as usize, "consumer", "consumers"))
        }),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ") + "."
}
