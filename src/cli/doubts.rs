//! What a config file may say, and probably does not mean.

use std::collections::BTreeSet;

use super::wording::hint;
use crate::domain::delivery::{AlarmSettings, Receiver};
use crate::domain::rules::{Action, Field, Rule, Signal, Value};
use crate::domain::scaling::Autoscale;
use crate::domain::settings::Settings;
use crate::domain::spelling::nearest;
use crate::events::{QueueName, ServiceName};

pub fn doubts(settings: &Settings) -> Vec<String> {
    let mut all = Vec::new();
    for (index, rule) in settings.rules.iter().enumerate() {
        let mut doubts = BTreeSet::new();
        doubts.extend(target(settings, &rule.service, rule.queue.as_ref(), false));
        for signal in rule.when.signals() {
            let (service, queue) = subject(rule, signal);
            doubts.extend(target(settings, service, queue, needs_group(&signal.field)));
        }
        doubts.extend(condition(rule));
        let is_same = |other: &&Rule| Rule { name: rule.name.clone(), ..(*other).clone() } == *rule;
        let mut earlier =
            settings.rules[..index].iter().filter(|other| other.service == rule.service);
        doubts.extend(earlier.find(is_same).map(|twin| format!("repeats rule {:?}", twin.name)));
        all.extend(doubts.into_iter().map(|doubt| format!("rule {:?} {doubt}", rule.name)));
    }
    for Autoscale { service, queue, .. } in &settings.autoscalers {
        let doubt = target(settings, service, Some(queue), true);
        all.extend(doubt.map(|doubt| format!("the autoscaler of {service:?} {doubt}")));
    }
    for source in &settings.letters.source {
        let doubt = target(settings, &source.service, None, false);
        all.extend(doubt.map(|doubt| format!("the source {:?} {doubt}", source.topic)));
    }
    for one in &settings.alarms.receiver {
        let doubts = receiver(&settings.alarms, one);
        all.extend(doubts.map(|doubt| format!("receiver {:?} {doubt}", one.name)));
    }
    all
}

fn receiver(alarms: &AlarmSettings, one: &Receiver) -> impl Iterator<Item = &'static str> {
    let lists = alarms.group.iter().flat_map(|group| [&group.receivers, &group.escalate_to]);
    let is_unused = !lists.chain([&alarms.escalate_to]).any(|list| list.contains(&one.name));
    let is_unsigned = one.url.is_some() && one.secret.is_none();
    [
        is_unsigned.then_some("has a url and no secret, so its deliveries are not signed"),
        is_unused.then_some("is in no group and no escalate_to, so it gets no alarm"),
    ]
    .into_iter()
    .flatten()
}

/// Whose signal it is.
fn subject<'a>(rule: &'a Rule, signal: &'a Signal) -> (&'a ServiceName, Option<&'a QueueName>) {
    match &signal.service {
        Some(other) => (other, signal.queue.as_ref()),
        None => (&rule.service, signal.queue.as_ref().or(rule.queue.as_ref())),
    }
}

fn needs_group(field: &Field) -> bool {
    use Field::*;
    matches!(field, Lag | AgeMs | DrainMs | LagStatus | Partitions)
}

/// Anything can still register, so only what the file itself lists can raise a doubt.
fn target(
    settings: &Settings,
    service: &ServiceName,
    queue: Option<&QueueName>,
    needs_group: bool,
) -> Option<String> {
    let Some(listed) = settings.services.iter().find(|listed| listed.name == *service) else {
        let (meant, edits) = nearest(service, settings.services.iter().map(|one| &*one.name))?;
        return (edits <= (service.len() / 4).min(2))
            .then(|| format!("names the service {service:?}: did you mean {meant:?}?"));
    };
    let name = queue.filter(|_| !listed.queues.is_empty())?;
    match listed.queues.iter().find(|queue| queue.name == *name) {
        None => Some(format!(
            "names the queue {name:?}, which service {service:?} does not list{}",
            hint(name, listed.queues.iter().map(|queue| &*queue.name))
        )),
        Some(queue) => (needs_group && queue.group.is_none()).then(|| {
            format!("needs the lag of queue {name:?}, which has no group unless an instance registers one")
        }),
    }
}

fn condition(rule: &Rule) -> Option<String> {
    if rule.when.signals().next().is_none() {
        return Some("reads no signal, so its condition never changes".into());
    }
    let is_lag = |signal: &Signal| matches!(signal.field, Field::Lag | Field::AgeMs);
    let grows_in_its_pause = |signal: &Signal| {
        use Field::{LettersDepth, LettersOldestAgeMs, LettersWaiting};
        let (service, queue) = subject(rule, signal);
        let is_letters = matches!(signal.field, LettersWaiting | LettersDepth | LettersOldestAgeMs);
        *service == rule.service
            && match &rule.queue {
                None => is_lag(signal) || is_letters,
                Some(paused) => is_lag(signal) && queue == Some(paused),
            }
    };
    let fires_when_high =
        || rule.when.evaluate(|_| Some(Value::Number(1e15))).is_true == Some(true);
    let is_stuck = rule.wish().action == Action::Pause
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
