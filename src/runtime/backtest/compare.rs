//! What counts as a difference. Wording, signals and generation numbers do not.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::replay::Views;
use crate::api::fleet::{RuleState, ServiceView};
use crate::events::{Decision, DecisionKind, Millis, QueueName, ServiceName};

/// A decision that only one side made, or that the two made differently.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub at: Millis,
    pub service: Option<ServiceName>,
    pub queue: Option<QueueName>,
    pub was: Option<Decision>,
    pub would_be: Option<Decision>,
}

/// A state that only one side is in, or that the two are in differently.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub service: ServiceName,
    pub queue: Option<QueueName>,
    pub was: Option<String>,
    pub would_be: Option<String>,
}

fn target(of: &Decision) -> impl PartialEq + '_ {
    (&of.service, &of.queue)
}

fn substance(of: &Decision) -> impl PartialEq + '_ {
    let total = of.consumers.filter(|_| of.command == DecisionKind::Scale);
    (target(of), &of.source, &of.override_id, &of.command, total, of.changed, of.dry_run)
}

/// Between the decisions that one record led to.
pub fn differences(mut was: Vec<Decision>, mut would_be: Vec<Decision>) -> Vec<Difference> {
    let mut take = |wanted: &dyn Fn(&Decision) -> bool| {
        would_be.iter().position(wanted).map(|index| would_be.remove(index))
    };
    was.retain(|old| take(&|new| substance(new) == substance(old)).is_none());
    let mut pairs: Vec<_> = (was.into_iter())
        .map(|old| (take(&|new| target(new) == target(&old)), Some(old)))
        .collect();
    pairs.extend(would_be.into_iter().map(|new| (Some(new), None)));
    let difference = |(would_be, was): (Option<Decision>, Option<Decision>)| {
        let Decision { at, service, queue, .. } = would_be.as_ref().or(was.as_ref())?.clone();
        Some(Difference { at, service, queue, was, would_be })
    };
    pairs.into_iter().filter_map(difference).collect()
}

/// Each queue that is not left to itself, and under `None` the rules that fire.
fn states(service: &ServiceView) -> BTreeMap<Option<&QueueName>, String> {
    let dry = |is_dry: bool| if is_dry { " (dry run)" } else { "" };
    let queues = service.queues.iter().filter_map(|queue| {
        let state = match queue.wanted_consumers {
            _ if queue.paused => "paused".to_owned(),
            Some(total) => format!("scaled to {total}"),
            None => {
                let total = queue.autoscale.as_ref().filter(|one| one.dry_run)?.wanted;
                format!("scaled to {}{}", total.filter(|_| total != queue.consumers)?, dry(true))
            }
        };
        Some((Some(&queue.name), state))
    });
    let firing = (service.rules.iter())
        .filter(|rule| matches!(rule.state, RuleState::Firing | RuleState::Trying))
        .map(|rule| format!("rule {} fires{}", rule.name, dry(rule.dry_run)));
    let firing = Vec::from_iter(firing.collect::<BTreeSet<_>>()).join(", ");
    queues.chain((!firing.is_empty()).then_some((None, firing))).collect()
}

pub fn standing(was: &Views, would_be: &Views) -> Vec<Standing> {
    let mut all = Vec::new();
    for service in was.keys().chain(would_be.keys()).collect::<BTreeSet<_>>() {
        let [old, new] = [was, would_be]
            .map(|views| views.get(service).map(|view| states(view)).unwrap_or_default());
        let queues: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let differing = queues.into_iter().filter(|queue| old.get(queue) != new.get(queue));
        all.extend(differing.map(|queue| Standing {
            service: service.clone(),
            queue: queue.cloned(),
            was: old.get(queue).cloned(),
            would_be: new.get(queue).cloned(),
        }));
    }
    all
}
