//! Writes the sentences that `weir explain` prints about a service, its queues and its rules.

use std::collections::BTreeSet;

use super::fleet::{
    AutoscaleView, ControlState, FleetView, InstanceView, OverrideView, QueueView, RuleState,
    RuleView, ServiceView,
};
use super::moves::MoveView;
use super::rules::RuleRow;
use super::wording::{
    actor, autoscaler_state, dry_run_suffix, first_names, for_queues, override_label, pluralize,
    rounded, signal_values, timestamp,
};
use crate::domain::fleet::describe_consumer;
use crate::domain::shell::quoted;
use crate::events::{
    Command, DecisionSource, DependencyStatus, GroupName, GroupStatus, Millis, RuleName,
    ServiceStatus, Span,
};

/// The most instances to name in one place.
const MAX_NAMED: usize = 10;

/// The API's reports on one service and on the fleet, which is all services together. Times are
/// given relative to `fleet.at`.
#[derive(Clone, Copy)]
pub struct Explainer<'a> {
    pub service: &'a ServiceView,
    pub fleet: &'a FleetView,
}

/// Returns whether a rule fires. That includes a dry run, and a trial run, in which a pausing rule
/// lets one consumer run to test whether the fault has passed.
pub fn is_firing(rule: &RuleView) -> bool {
    rule.state.is_firing()
}

fn names(all: &[&str]) -> String {
    first_names(all, MAX_NAMED, all.len())
}

impl<'a> Explainer<'a> {
    /// Returns the service's own overrides, and the fleet-wide ones that affect it. An override
    /// that disables a rule affects only the services that the rule selects.
    pub fn overrides(self) -> impl Iterator<Item = &'a OverrideView> {
        let is_own = move |one: &&OverrideView| {
            let own = |name: &RuleName| {
                self.service.rules.iter().any(|rule| rule.name == *name)
                    || self.service.schedules.iter().any(|schedule| schedule.name == *name)
            };
            one.request.rule.as_ref().is_none_or(own)
        };
        self.service.overrides.iter().chain(self.fleet.overrides.iter().filter(is_own))
    }

    /// Returns the rule that set a queue's state.
    pub fn deciding_rule(self, queue: &QueueView) -> Option<&'a RuleView> {
        let name = queue.source.rule()?.as_str();
        self.service.rules.iter().find(|rule| rule.name.as_str() == name)
    }

    /// Returns whether a `freeze` override keeps the service's rules and autoscalers from changing
    /// anything.
    fn is_frozen(self) -> bool {
        self.overrides().any(|one| one.request.command == Command::Freeze)
    }

    fn since(self, at: Millis) -> String {
        since(at, self.fleet)
    }

    /// Says who sent an override, when, until when and why.
    fn origin(self, OverrideView { request, at, expires_at, .. }: &OverrideView) -> String {
        let by = request.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        let end = expires_at.map_or("with no planned end".into(), |end| {
            format!("until {} ({} from now)", timestamp(end), rounded(end - self.fleet.at))
        });
        let reason = request.reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        format!(
            "sent{by} at {} ({} ago), {end}{reason}",
            timestamp(*at),
            rounded(self.fleet.at - at)
        )
    }

    /// Explains the service as a whole. The first sentence is the headline.
    pub fn service(self) -> Vec<String> {
        let service = self.service;
        let count = |has: fn(&&InstanceView) -> bool| service.instances.iter().filter(has).count();
        let because = match (service.status, service.instances.len()) {
            _ if let Some(why) = &service.why_unknown => why.clone(),
            (ServiceStatus::Down, 0) => "its last instance failed, and has expired".into(),
            (ServiceStatus::Idle, 0) => "its last instance left on purpose".into(),
            (_, 0) => "no instance has reported".into(),
            (_, all) => format!(
                "of {}, {} alive and {} ready",
                pluralize(all, "instance", "instances"),
                pluralize(count(|one| one.alive), "is", "are"),
                count(|one| one.ready)
            ),
        };
        let mut lines = vec![format!("{} is {}: {because}.", service.name, service.status)];
        let mut unwell =
            service.instances.iter().filter(|one| !one.ready || one.status == "degraded");
        lines.extend(unwell.by_ref().take(MAX_NAMED).map(|one| {
            let but = if one.status == "up" { ", but is not ready" } else { "" };
            let since = self.since(one.since);
            let why = one.problem.as_ref().unwrap_or(&one.reason);
            format!("{} has been {} {since}{but}: {why}.", one.instance, one.status)
        }));
        lines.extend(match unwell.count() {
            0 => None,
            more => Some(format!(
                "{more} more are not ready or degraded; weir status SERVICE lists them."
            )),
        });
        for (name, status) in
            service.dependencies.iter().filter(|(_, status)| **status != DependencyStatus::Up)
        {
            let detail = self.fleet.dependencies.get(name).and_then(|one| one.detail.as_ref());
            let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
            lines.push(format!("Its dependency {name} is {status}{detail}."));
        }
        let budgets = self.fleet.budgets.iter();
        for budget in budgets.filter(|one| service.dependencies.contains_key(&one.dependency)) {
            lines.push(format!("Its dependency {}", budget.sentence()));
            let exempt = budget.shares.iter().filter_map(|one| Some((one, one.note.as_ref()?)));
            lines.extend(exempt.take(MAX_NAMED).map(|(share, note)| {
                format!("{} counts against it, and may exceed its share: {note}.", share.caller())
            }));
        }
        // These are the limits that the service has reached as a tenant.
        lines.extend(service.limits.iter().map(|limit| limit.sentence() + "."));
        if service.paused {
            lines.push("It is paused as a whole, so any new queue stops too.".into());
        }
        for one in self.overrides() {
            match (one.request.command, &one.request.service) {
                (Command::Freeze, scope) => lines.push(format!(
                    "{} is frozen, so rules and autoscalers stay as they are. That was {}.",
                    if scope.is_some() { "It" } else { "The whole fleet" },
                    self.origin(one)
                )),
                (_, Some(_)) if service.queues.is_empty() && one.request.rule.is_none() => {
                    lines.push(format!(
                        "A {} was {}.",
                        override_label(&one.request),
                        self.origin(one)
                    ));
                }
                _ => {}
            }
        }
        lines.extend(self.confirmations());
        let instances = service.instances.iter().filter(|one| one.alive);
        // An instance's `unapplied` is a clause that says why it has not applied the last command.
        let unapplied = (instances.clone())
            .filter_map(|one| Some(format!("{} {}.", one.instance, one.unapplied.as_ref()?)));
        lines.extend(unapplied.take(MAX_NAMED));
        let uncontrolled: BTreeSet<_> =
            instances.flat_map(|one| &one.uncontrolled).map(describe_consumer).collect();
        if !uncontrolled.is_empty() {
            let all = names(&Vec::from_iter(uncontrolled.iter().map(String::as_str)));
            lines.push(format!("No pause or scale reaches these consumers of it: {all}."));
        }
        lines.extend(service.schedules.iter().map(|one| one.sentence(self.fleet.at)));
        lines.extend(service.rules.is_empty().then(|| "It has no rule.".into()));
        lines
    }

    /// Says which instances have applied the last control record, which is the desired state that
    /// Weir sent to the service. The record's sequence number is called its generation.
    fn confirmations(self) -> Vec<String> {
        let generation = self.service.generation;
        let command = format!("the last command (generation {generation})");
        match self.service.control {
            None if generation == 0 => Vec::new(),
            None | Some(ControlState::Applied) if let Some(why) = &self.service.why_unknown => {
                vec![format!(
                    "It is not known whether every instance follows {command}, because {why}."
                )]
            }
            None => vec![format!("No instance that sends heartbeats has confirmed {command}.")],
            Some(ControlState::Applied) => {
                vec![format!("Every live instance has applied {command}.")]
            }
            Some(_) => [
                (ControlState::Overdue, "Overdue in applying"),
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

    /// Explains what pauses, scales or throttles a queue, and how large its lag is.
    pub fn queue(self, queue: &QueueView) -> Vec<String> {
        let (name, by) = (&queue.name, actor(&queue.source, None));
        // `control` says whether the instances have applied the last control record.
        let is =
            if self.service.control == Some(ControlState::Applied) { "is" } else { "is to be" };
        let mut lines = vec![match queue.wanted_consumers {
            _ if queue.paused => format!("Queue {name} {is} paused by {by}."),
            Some(total) => format!("Queue {name} {is} scaled to {total} by {by}."),
            None if let Some(throttle) = &queue.throttle => {
                format!("Queue {name} {is} {}.", throttle.effect)
            }
            None if queue.source == DecisionSource::Override => {
                format!("Queue {name} is forced to run.")
            }
            None => format!("Queue {name} runs as its instances see fit."),
        }];
        let deciding_rule = self.deciding_rule(queue);
        if let Some(rule) = deciding_rule {
            let own = rule.queues.iter().find(|own| own.name == *name);
            let since = own.map_or(rule.since, |own| own.since);
            let since = since.map(|at| format!(" {}", self.since(at))).unwrap_or_default();
            let reason = queue.reason.as_deref().unwrap_or_default();
            lines.push(format!(
                "The rule has been firing{since}, and holds until it releases: {reason}"
            ));
        }
        let throttle = queue.throttle.as_ref();
        let also = throttle.filter(|_| queue.paused || queue.wanted_consumers.is_some());
        lines.extend(also.map(|throttle| format!("It {is} {} as well.", throttle.effect)));
        let covers = |one: &&OverrideView| {
            one.request.command != Command::Freeze
                && one.request.rule.is_none()
                && one.request.queue.as_ref().is_none_or(|own| own == name)
        };
        for one in self.service.overrides.iter().filter(covers) {
            let scope = if one.request.queue.is_some() { "" } else { " of the whole service" };
            lines.push(format!(
                "A {}{scope} was {}.",
                override_label(&one.request),
                self.origin(one)
            ));
            lines.push(precedence(one.request.command).into());
        }
        if let Some(total) = queue.wanted_consumers.filter(|_| queue.paused) {
            lines.push(format!(
                "Once it runs again, it is to have {}.",
                pluralize(total as usize, "consumer", "consumers")
            ));
        }
        if queue.source == DecisionSource::Autoscale {
            lines.extend(
                queue.reason.iter().map(|why| format!("It set that total because: {why}.")),
            );
        }
        lines.extend(queue.unapplied.iter().map(|why| format!("That is not confirmed: {why}.")));
        lines.push(lag_summary(queue));
        lines.extend(throttle.filter(|throttle| throttle.is_limiting).map(|_| {
            "The throttle is why records wait, and the lag grows while they come faster than it allows.".into()
        }));
        lines.extend(queue.autoscale.iter().flat_map(autoscaler));
        lines
    }

    /// Explains a rule's state, and the values that its condition has read.
    pub fn rule(self, rule: &RuleView) -> Vec<String> {
        let mut lines = vec![rule_headline(rule, self.fleet)];
        let disables = |one: &&OverrideView| one.request.rule.as_ref() == Some(&rule.name);
        lines.extend(self.overrides().filter(disables).map(|one| {
            let scope =
                if one.request.service.is_some() { ", for this service alone," } else { "" };
            format!("That was{scope} {}.", self.origin(one))
        }));
        let others = rule.queues.iter().filter(|queue| queue.state != rule.state);
        let others =
            Vec::from_iter(others.map(|queue| format!("{} ({})", queue.name, queue.state)));
        if !others.is_empty() {
            let others = names(&Vec::from_iter(others.iter().map(String::as_str)));
            lines.push(format!("It also selects {others}."));
        }
        lines.extend(condition(rule));
        let decides = |queue: &QueueView| {
            let throttle = queue.throttle.as_ref().map(|throttle| &throttle.source);
            throttle.into_iter().chain([&queue.source]).any(|it| it.rule() == Some(&rule.name))
        };
        if rule.dry_run {
            lines.push("It only publishes what it would do, and commands nothing.".into());
        } else if is_firing(rule)
            && !self.service.queues.is_empty()
            && !self.service.queues.iter().any(decides)
        {
            lines.push(
                "No queue follows it now: it only alerts, or what is named above takes precedence."
                    .into(),
            );
        }
        if self.is_frozen() && rule.state != RuleState::Disabled {
            lines.push("The freeze keeps it from firing or releasing.".into());
        }
        lines
    }
}

fn since(at: Millis, fleet: &FleetView) -> String {
    format!("since {} ({} ago)", timestamp(at), rounded(fleet.at - at))
}

/// Describes the skip or the seek of a consumer group that is under way, and how to call it off.
pub fn moves(group: &GroupName, fleet: &FleetView) -> Vec<String> {
    let Some(one) = fleet.moves.iter().find(|one| one.group == *group) else { return Vec::new() };
    let MoveView { request, actor, detail, .. } = one;
    let since = since(one.at, fleet);
    let mut lines =
        vec![format!("A {} by {actor} is under way {since}: {detail}.", request.command)];
    lines.extend(
        one.cancellable.then(|| format!("To call it off: weir clear --group={}", quoted(group))),
    );
    lines
}

/// Explains a rule that watches consumer groups, from its row for one group.
pub fn group_rule(RuleRow { rule, matches, .. }: &RuleRow, fleet: &FleetView) -> Vec<String> {
    if let Some(all) = matches {
        let name = &rule.name;
        return vec![format!("Rule {name} has too many groups to list this one: {}.", all.summary)];
    }
    let mut lines = vec![rule_headline(rule, fleet)];
    lines.extend(rule.held_by.iter().map(|one| format!("It is {} by {}.", one.effect, one.actor)));
    if rule.state == RuleState::Quiet || rule.state.is_noteworthy() {
        lines.extend(condition(rule));
    }
    lines
}

fn rule_headline(rule: &RuleView, fleet: &FleetView) -> String {
    let since = rule.since.map(|at| format!(" {}", since(at, fleet))).unwrap_or_default();
    let queues = for_queues(rule);
    let state = match rule.state {
        RuleState::Quiet => format!("is quiet{queues}"),
        RuleState::Pending => {
            format!("is pending{queues}: it fires if its condition stays true")
        }
        RuleState::Firing => format!("has been firing{queues}{since}"),
        RuleState::Trying => {
            format!("has been firing{queues}{since}, and lets one consumer try for now")
        }
        RuleState::Unconfirmed => {
            "waits for confirmation: it is new or edited, and would pause many services".into()
        }
        RuleState::Disabled => "is disabled".to_owned(),
        RuleState::Frozen => "is frozen".to_owned(),
        RuleState::NoData => "has no data".to_owned(),
    };
    // A policy acts like a rule, but is written in Rust, so it has no `when` condition.
    let kind = if rule.when.is_some() { "Rule" } else { "Policy" };
    format!("{kind} {}{} {state}.", rule.name, dry_run_suffix(rule.dry_run))
}

/// Says whether a rule's condition is true, and gives the values that it has read.
fn condition(rule: &RuleView) -> Vec<String> {
    let Some(when) = &rule.when else { return Vec::new() };
    let now = match rule.holds {
        Some(true) => "is true",
        Some(false) if is_firing(rule) => "is false, so it releases when its hold has passed",
        Some(false) => "is false",
        None => "lacks data, so the rule stays as it is",
    };
    let when = when.split_whitespace().collect::<Vec<_>>().join(" ");
    let of = rule.queues.first().map(|queue| format!(" for queue {}", queue.name));
    let mut lines = vec![format!("Its condition{} {now}: {when}", of.unwrap_or_default())];
    lines.extend(signal_values(&rule.signals).into_iter().map(|line| format!("  {line}")));
    lines
}

fn autoscaler(one: &AutoscaleView) -> [String; 3] {
    let figure =
        |value: Option<f64>, unit: &str| value.map_or("unknown".into(), |it| format!("{it}{unit}"));
    let figures = one.figures;
    [
        format!("Its autoscaler {}: {}.", autoscaler_state(one), one.reason),
        format!(
            "  It keeps from {} to {} consumers, so that no record waits over {}. Any rule or override takes precedence.",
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

/// Says what an override of a queue takes precedence over.
fn precedence(command: Command) -> &'static str {
    match command {
        Command::Pause => "That takes precedence over every rule, scale and forced resume.",
        Command::Resume => {
            "That takes precedence over the pause of any rule, but not a manual pause."
        }
        Command::Throttle => {
            "That takes precedence over the rates of rules, schedules and budgets, but lifts no pause."
        }
        _ => "That takes precedence over the totals of rules and autoscalers, but lifts no pause.",
    }
}

fn lag_summary(queue: &QueueView) -> String {
    let lag = match (queue.lag, &queue.group) {
        (Some(lag), _) => pluralize(lag as usize, "record waits", "records wait"),
        (None, Some(_)) => "Its lag is unknown".into(),
        (None, None) => "It has no group, so its lag is not measured".into(),
    };
    let has_lag_status = !matches!(queue.status, GroupStatus::Unknown | GroupStatus::Paused);
    let waiting = |ms: &u64| *ms > 0;
    let parts = [
        Some(lag),
        queue.age_ms.filter(waiting).map(|ms| format!("the oldest for {}", rounded(ms as Millis))),
        has_lag_status.then(|| format!("the status is {}", queue.status)),
        queue.drain_ms.filter(waiting).map(|ms| format!("it drains in {}", rounded(ms as Millis))),
        queue.consumers.map(|count| {
            format!("instances report {}", pluralize(count as usize, "consumer", "consumers"))
        }),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ") + "."
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_command_is_not_called_unconfirmed_while_the_instances_are_unknown() {
        let service = json!({"name": "orders", "status": "unknown", "whyUnknown": "Weir is behind",
            "alive": true, "ready": true, "paused": false, "generation": 4, "instances": [],
            "queues": [], "dependencies": {}, "overrides": [], "rules": [], "windows": {}});
        let fleet = json!({"at": 0, "current": true, "behind": [], "overrides": [], "groups": [],
            "groupsTotal": 0, "limits": [], "dependencies": {}, "idleRules": []});
        let (service, fleet): (ServiceView, FleetView) =
            (from_value(service).unwrap(), from_value(fleet).unwrap());
        assert_eq!(
            Explainer { service: &service, fleet: &fleet }.confirmations(),
            [
                "It is not known whether every instance follows the last command (generation 4), because Weir is behind."
            ]
        );
    }
}
