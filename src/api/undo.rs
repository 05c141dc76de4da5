//! Suggests the overrides that would undo whatever pauses, scales, throttles or freezes a service.
//! `weir explain` prints them.

use super::explain::{Explainer, is_firing};
use super::fleet::{OverrideView, QueueView, RuleState, ScheduleState};
use super::wording::override_label;
use crate::domain::scaling::ScalingHold;
use crate::events::{Command, DecisionSource, Override, Span, limits};

/// A suggestion that overrules a rule or an autoscaler expires, so that nobody can forget it.
const TTL: Span = Span::from_secs(1_800);

/// Returns the override that ends an active one, with a phrase that says so.
fn opposite(OverrideView { id, request, .. }: &OverrideView) -> (String, Override) {
    let scope = match (&request.queue, &request.service) {
        (Some(queue), _) => format!("queue {queue}"),
        (None, Some(_)) => "the service".into(),
        (None, None) => "the whole fleet".into(),
    };
    let (service, queue, rule) =
        (request.service.clone(), request.queue.clone(), request.rule.clone());
    let undo = |command| Override { service, queue, rule, ..Override::new(command) };
    match (request.command, &request.rule) {
        (_, Some(rule)) => (format!("enable rule {rule} again"), undo(Command::EnableRule)),
        (Command::Freeze, ..) => (format!("unfreeze {scope}"), undo(Command::Unfreeze)),
        (Command::Pause, _) => (
            format!("end the pause {id} of {scope}"),
            Override { pause_id: Some(id.clone()), ..undo(Command::Resume) },
        ),
        _ => (
            format!("drop the {} of {scope}", override_label(request)),
            Override { override_id: Some(id.clone()), ..undo(Command::Clear) },
        ),
    }
}

/// Returns a larger total of consumers to suggest for a queue whose autoscaler will not add any, as
/// at its `max`. Nothing is suggested while the queue is paused, throttled or overridden, or while its last
/// scaling has yet to take effect and be measured.
fn total_beyond_hold(queue: &QueueView) -> Option<u32> {
    let autoscale = queue.autoscale.as_ref().filter(|one| !one.dry_run)?;
    let is_own_hold = !matches!(
        autoscale.hold?,
        ScalingHold::Paused
            | ScalingHold::Overridden
            | ScalingHold::Throttled
            | ScalingHold::Settling
    );
    let current = autoscale.wanted.or(queue.consumers)?;
    let max = autoscale.figures.partitions.unwrap_or(limits::CONSUMERS).min(limits::CONSUMERS);
    // `needed` is the total that the autoscaler's measurements call for, before its limits.
    let total = autoscale.figures.needed.unwrap_or(0).max(current + 1).min(max);
    (is_own_hold && total > current).then_some(total)
}

/// Returns each override that would undo something, with a phrase that says what it does.
pub fn suggestions(explainer: Explainer) -> Vec<(String, Override)> {
    let mut all: Vec<_> = explainer.overrides().map(opposite).collect();
    let temporary = |command| Override { ttl: Some(TTL), ..Override::new(command) };
    for queue in &explainer.service.queues {
        let (service, name) = (Some(explainer.service.name.clone()), &queue.name);
        let of_queue =
            |command| Override { service, queue: Some(name.clone()), ..temporary(command) };
        if queue.paused && queue.source != DecisionSource::Override {
            let request = Override { force: Some(true), ..of_queue(Command::Resume) };
            all.push((format!("run queue {name} for {TTL}, whatever rules want"), request));
        } else if let Some(total) = total_beyond_hold(queue) {
            let request = Override { consumers: Some(total), ..of_queue(Command::Scale) };
            all.push((
                format!("scale queue {name} to {total} for {TTL}, though its autoscaler holds"),
                request,
            ));
        }
    }
    for rule in explainer.service.rules.iter().filter(|rule| is_firing(rule) && !rule.dry_run) {
        let request = Override { rule: Some(rule.name.clone()), ..temporary(Command::DisableRule) };
        // Switching a shared rule off for all its services is more than this one service needs.
        let service = rule.shared.then(|| explainer.service.name.clone());
        let scope = service.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        let request = Override { service, ..request };
        all.push((format!("switch rule {} off{scope} for {TTL}", rule.name), request));
    }
    for rule in explainer.service.rules.iter().filter(|it| it.state == RuleState::Unconfirmed) {
        let request = Override::new(Command::ConfirmRule);
        let request = Override { rule: Some(rule.name.clone()), ..request };
        all.push((format!("let rule {} pause every service that it would", rule.name), request));
    }
    let schedules = explainer.service.schedules.iter();
    for schedule in schedules.filter(|it| it.state == ScheduleState::Open && !it.dry_run) {
        let ttl = schedule.current.map(|window| Span::from_millis(window.end - explainer.fleet.at));
        let (name, request) = (&schedule.name, Override::new(Command::DisableRule));
        let service = &explainer.service.name;
        let request =
            Override { rule: Some(name.clone()), service: Some(service.clone()), ttl, ..request };
        all.push((format!("take {service} out of this window of schedule {name}"), request));
    }
    all.dedup();
    all
}
