//! Finds settings that are valid, but are probably mistakes. `weir check` prints them as warnings.

use std::collections::BTreeSet;

use crate::api::wording::suggestion;
use crate::domain::delivery::Receiver;
use crate::domain::rules::{Action, Field, Rule, Signal, Value};
use crate::domain::schedule::Schedule;
use crate::domain::settings::Settings;
use crate::domain::spelling::nearest;
use crate::events::{Millis, QueueName, ServiceName, Span};

/// How many windows of a schedule are compared with each other.
const COMPARED_WINDOWS: usize = 400;
/// They are those from 2026 on, so that a file gives the same warnings on every day.
const COMPARED_FROM: Millis = 1_767_225_600_000;

pub fn lints(settings: &Settings) -> Vec<String> {
    let mut all = Vec::new();
    for (index, rule) in settings.rules.iter().enumerate() {
        let mut lints = BTreeSet::new();
        // Only plain names are checked here. What a pattern selects is known to a running Weir.
        let own_queue: Option<QueueName> =
            rule.queue.as_ref().and_then(|queue| queue.exact()?.parse().ok());
        for service in rule.selector().into_iter().flat_map(|selector| selector.names()) {
            let own_queue = rule.only_service().and(own_queue.as_ref());
            lints.extend(check_target(settings, &service, own_queue, false));
            for signal in rule.when.signals().filter(|signal| signal.service.is_none()) {
                let queue = signal.queue.as_ref().or(own_queue);
                lints.extend(check_target(settings, &service, queue, needs_group(&signal.field)));
            }
        }
        for signal in rule.when.signals() {
            let (Some(other), queue) = (&signal.service, signal.queue.as_ref()) else { continue };
            lints.extend(check_target(settings, other, queue, needs_group(&signal.field)));
        }
        lints.extend(check_condition(rule));
        let is_same = |other: &&Rule| Rule { name: rule.name.clone(), ..(*other).clone() } == *rule;
        let mut earlier =
            settings.rules[..index].iter().filter(|other| other.service == rule.service);
        lints.extend(
            earlier.find(is_same).map(|original| format!("repeats rule {:?}", original.name)),
        );
        all.extend(lints.into_iter().map(|lint| format!("rule {:?} {lint}", rule.name)));
    }
    for entry in &settings.autoscalers {
        for service in entry.selector().names() {
            let lint = check_target(settings, &service, entry.only_queue().as_ref(), true);
            all.extend(lint.map(|lint| format!("the autoscaler of {service:?} {lint}")));
        }
    }
    for schedule in &settings.schedules {
        all.extend(check_windows(schedule).map(|it| format!("schedule {:?} {it}", schedule.name)));
    }
    // A source is another framework's dead-letter topic, which Weir adopts.
    for source in &settings.letters.source {
        let lint =
            source.service.as_ref().and_then(|name| check_target(settings, name, None, false));
        all.extend(lint.map(|lint| format!("the source {:?} {lint}", source.topic.to_string())));
    }
    for one in &settings.alarms.receiver {
        let lints = check_receiver(settings, one);
        all.extend(lints.map(|lint| format!("receiver {:?} {lint}", one.name)));
    }
    all
}

/// Finds windows that overlap, or that never leave a gap. Some may touch, as those of a weekend do.
fn check_windows(schedule: &Schedule) -> Option<String> {
    let first = schedule.next_window(COMPARED_FROM);
    let windows = std::iter::successors(first, |last| schedule.next_window(last.start));
    let starts = Vec::from_iter(windows.take(COMPARED_WINDOWS).map(|window| window.start));
    let steps = starts.iter().zip(starts.iter().skip(1)).map(|(start, next)| next - start);
    let (shortest, longest) = (steps.clone().min()?, steps.max()?);
    let (length, step) = (schedule.length, Span::from_millis(shortest));
    let fault = if longest <= length.millis() {
        "leaves no gap between its windows, so it may never end"
    } else if shortest < length.millis() {
        "has windows that overlap"
    } else {
        return None;
    };
    Some(format!("{fault}: each lasts {length}, and cron opens the next after as little as {step}"))
}

fn check_receiver(settings: &Settings, one: &Receiver) -> impl Iterator<Item = &'static str> {
    let alarms = &settings.alarms;
    let lists = alarms.group.iter().flat_map(|group| [&group.receivers, &group.escalate_to]);
    let lists = lists.chain(settings.rules.iter().map(|rule| &rule.notify));
    let mut lists = lists.chain([&alarms.escalate_to, &settings.notifications.receivers]);
    let is_unused = !lists.any(|list| list.contains(&one.name));
    // Slack and the like check no signature.
    let is_unsigned = one.url.is_some() && one.secret.is_none() && one.is_standard();
    [
        is_unsigned.then_some("has a url and no secret, so its deliveries are not signed"),
        is_unused.then_some("is in no group, escalate_to or notify, so it gets nothing"),
    ]
    .into_iter()
    .flatten()
}

/// Returns whether a signal, a value in a rule's condition, is measured from the offsets of a
/// queue's consumer group.
fn needs_group(field: &Field) -> bool {
    use Field::*;
    matches!(field, Lag | AgeMs | DrainMs | LagStatus | Partitions)
}

/// Checks a service and a queue against those that the file lists. Any other name may still
/// register later, so it is reported only if it looks like a typo.
fn check_target(
    settings: &Settings,
    service: &ServiceName,
    queue: Option<&QueueName>,
    needs_group: bool,
) -> Option<String> {
    let Some(listed) = settings.services.iter().find(|listed| listed.name == *service) else {
        let (meant, edits) = nearest(service, settings.services.iter().map(|one| &*one.name))?;
        // A typo is at most one edit for every four bytes of the name, and two in all.
        return (edits <= (service.len() / 4).min(2))
            .then(|| format!("names the service {service:?}: did you mean {meant:?}?"));
    };
    let name = queue.filter(|_| !listed.queues.is_empty())?;
    match listed.queues.iter().find(|queue| queue.name == *name) {
        None => Some(format!(
            "names the queue {name:?}, which service {service:?} does not list{}",
            suggestion(name, listed.queues.iter().map(|queue| &*queue.name))
        )),
        Some(queue) => (needs_group && queue.group.is_none()).then(|| {
            format!("needs the lag of queue {name:?}, which has no group unless an instance registers one")
        }),
    }
}

/// Finds a condition that never changes, or one that the rule's own pause would keep true.
fn check_condition(rule: &Rule) -> Option<String> {
    if rule.when.signals().next().is_none() {
        return Some("reads no signal, so its condition never changes".into());
    }
    let is_lag = |signal: &Signal| matches!(signal.field, Field::Lag | Field::AgeMs);
    let grows_in_its_pause = |signal: &Signal| {
        use Field::{LettersDepth, LettersOldestAgeMs, LettersWaiting};
        let is_letters = matches!(signal.field, LettersWaiting | LettersDepth | LettersOldestAgeMs);
        let is_own_queue = match &signal.queue {
            Some(queue) => rule.queue.as_ref().is_some_and(|own| own.matches(queue)),
            None => signal.service.is_none(),
        };
        signal.service.as_deref().is_none_or(|other| rule.only_service() == Some(other))
            && match &rule.queue {
                None => is_lag(signal) || is_letters,
                Some(_) => is_lag(signal) && is_own_queue,
            }
    };
    // A huge value for every signal stands for what a long pause leads to.
    let fires_when_high =
        || rule.when.evaluate(|_| Some(Value::Number(1e15))).is_true == Some(true);
    // With `try_after`, the rule lets one consumer run after a while, so the signal can fall.
    let is_stuck = rule.wish(None).action == Action::Pause
        && rule.try_after.is_none()
        && rule.when.signals().all(grows_in_its_pause)
        && fires_when_high();
    is_stuck.then(|| {
        if rule.when.signals().all(is_lag) {
            "pauses on its own lag, which a pause only raises, so it never releases".into()
        } else {
            "pauses on its own letters, which are not retried while it is paused".into()
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn windows_that_overlap_or_never_end_are_warned_of() {
        for (cron, length, expected) in [
            ("* * * * *", "1h", Some("may never end")),
            ("0 0 * * *", "24h", Some("may never end")),
            ("* 2 * * *", "1h", Some("overlap")),
            ("0 0 * * SAT,SUN", "24h", None),
            ("0 2 * * SUN", "30m", None),
        ] {
            let text = format!(
                "[[schedule]]\nname = 'n'\ncron = '{cron}'\nfor = '{length}'\n\
                 service = 's'\naction = 'pause'"
            );
            let found = lints(&Config::parse(&text, &[]).unwrap().settings);
            assert_eq!(found.len(), usize::from(expected.is_some()), "{cron}: {found:?}");
            assert!(expected.is_none_or(|words| found[0].contains(words)), "{cron}: {found:?}");
        }
    }
}
