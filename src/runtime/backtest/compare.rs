//! Finds the differences between the two sides of a backtest, which replays recorded inputs.
//!
//! Each side is a *fleet*, the state machine that decides for all services. `was` has the recorded
//! configuration, and `would_be` the new one. Decisions that differ only in their wording, in the
//! values behind them or in their control record's generation count as the same.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::replay::ServiceViews;
use crate::api::fleet::{GroupRuleView, ServiceView};
use crate::api::wording::{dry_run_suffix, for_queues};
use crate::events::{Decision, DecisionKind, GroupName, Millis, QueueName, ServiceName};

/// A decision that only one fleet made, or that the two made differently.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DecisionDifference {
    pub at: Millis,
    pub service: Option<ServiceName>,
    pub queue: Option<QueueName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupName>,
    pub was: Option<Decision>,
    pub would_be: Option<Decision>,
}

/// A state that only one fleet is in, or that the two are in differently.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StateDifference {
    pub service: Option<ServiceName>,
    pub queue: Option<QueueName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupName>,
    pub was: Option<String>,
    pub would_be: Option<String>,
}

fn subject(decision: &Decision) -> impl PartialEq + '_ {
    (&decision.service, &decision.queue, &decision.group)
}

/// Returns the fields in which two decisions must agree to count as the same. `changed` says
/// whether a decision changed what the service or the automation does.
fn compared_fields(decision: &Decision) -> impl PartialEq + '_ {
    let total = decision.consumers.filter(|_| decision.command == DecisionKind::Scale);
    (
        subject(decision),
        &decision.source,
        &decision.override_id,
        &decision.command,
        total,
        decision.rate.filter(|_| decision.command == DecisionKind::Throttle),
        decision.changed,
        decision.dry_run,
    )
}

/// Compares the decisions that one record led to in each fleet. Two that differ are paired if they
/// are about the same service and queue, or consumer group.
pub fn decision_differences(
    mut was: Vec<Decision>,
    mut would_be: Vec<Decision>,
) -> Vec<DecisionDifference> {
    let mut take = |wanted: &dyn Fn(&Decision) -> bool| {
        would_be.iter().position(wanted).map(|index| would_be.remove(index))
    };
    was.retain(|old| take(&|new| compared_fields(new) == compared_fields(old)).is_none());
    let mut pairs: Vec<_> = (was.into_iter())
        .map(|old| (take(&|new| subject(new) == subject(&old)), Some(old)))
        .collect();
    pairs.extend(would_be.into_iter().map(|new| (Some(new), None)));
    let difference = |(would_be, was): (Option<Decision>, Option<Decision>)| {
        let Decision { at, service, queue, group, .. } =
            would_be.as_ref().or(was.as_ref())?.clone();
        Some(DecisionDifference { at, service, queue, group, was, would_be })
    };
    pairs.into_iter().filter_map(difference).collect()
}

/// Describes each queue that is paused, scaled or throttled. The key `None` lists the rules that fire.
fn states(service: &ServiceView) -> BTreeMap<Option<&QueueName>, String> {
    let dry = |is_dry: bool| if is_dry { " (dry run)" } else { "" };
    let queues = service.queues.iter().filter_map(|queue| {
        let state = match queue.wanted_consumers {
            _ if queue.paused => Some("paused".to_owned()),
            Some(total) => Some(format!("scaled to {total}")),
            None => (queue.autoscale.as_ref())
                .filter(|one| one.dry_run && one.wanted != queue.consumers)
                .and_then(|one| Some(format!("scaled to {}{}", one.wanted?, dry(true)))),
        };
        let throttle = queue.throttle.as_ref().map(|throttle| throttle.effect.clone());
        let state = state.into_iter().chain(throttle).reduce(|all, one| all + ", " + &one)?;
        Some((Some(&queue.name), state))
    });
    let firing = (service.rules.iter())
        .filter(|rule| rule.state.is_firing())
        .map(|rule| format!("rule {} fires{}{}", rule.name, for_queues(rule), dry(rule.dry_run)));
    let firing = Vec::from_iter(firing.collect::<BTreeSet<_>>()).join(", ");
    queues.chain((!firing.is_empty()).then_some((None, firing))).collect()
}

/// Compares the state of every service that either fleet knows.
pub fn state_differences(was: &ServiceViews, would_be: &ServiceViews) -> Vec<StateDifference> {
    let mut all = Vec::new();
    for service in was.keys().chain(would_be.keys()).collect::<BTreeSet<_>>() {
        let [old, new] = [was, would_be]
            .map(|views| views.get(service).map(|view| states(view)).unwrap_or_default());
        let queues: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let differing = queues.into_iter().filter(|queue| old.get(queue) != new.get(queue));
        all.extend(differing.map(|queue| StateDifference {
            service: Some(service.clone()),
            group: None,
            queue: queue.cloned(),
            was: old.get(queue).cloned(),
            would_be: new.get(queue).cloned(),
        }));
    }
    all
}

/// Compares the rules that fire for each consumer group.
pub fn group_differences(
    was: &[GroupRuleView],
    would_be: &[GroupRuleView],
) -> Vec<StateDifference> {
    let [old, new] = [was, would_be].map(|rules| {
        let mut firing = BTreeMap::<&GroupName, BTreeSet<String>>::new();
        for rule in rules {
            let state = format!("rule {} fires{}", rule.name, dry_run_suffix(rule.dry_run));
            for one in rule.firing() {
                firing.entry(&one.group).or_default().insert(state.clone());
            }
        }
        firing
    });
    let words = |states: &BTreeSet<String>| Vec::from_iter(states.iter().cloned()).join(", ");
    let groups: BTreeSet<_> = old.keys().chain(new.keys()).copied().collect();
    let differing = groups.into_iter().filter(|group| old.get(group) != new.get(group));
    Vec::from_iter(differing.map(|group| StateDifference {
        service: None,
        queue: None,
        group: Some(group.clone()),
        was: old.get(group).map(words),
        would_be: new.get(group).map(words),
    }))
}
