//! Lists the alerts that fire now and have a receiver, and says what Weir did about each.
//!
//! A rule has an alert for each of its *claims*: what it demands of a service, a queue or a consumer
//! group while it fires. A claim's *wish* is the pause, scale or alert itself. Weir's own alerts are
//! for an overdue command, a long pause, a limit that is reached, and a rule that waits for
//! confirmation.

use std::collections::BTreeMap;

use serde_json::Value;

use super::grouping::Notifier;
use crate::domain::delivery::{Alert, abbreviate};
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::group_rules::{GroupRules, evaluate_for_group};
use crate::domain::fleet::guard::Guards;
use crate::domain::fleet::limit_alerts::LimitAlerts;
use crate::domain::fleet::mutes::Mutes;
use crate::domain::fleet::reasons::counted;
use crate::domain::fleet::service::Service;
use crate::domain::fleet::services::Services;
use crate::domain::fleet::signals::{Context, Signals};
use crate::domain::fleet::tracked_alert::{AlertId, Destination, Source, Subject, TrackedAlert};
use crate::domain::rates::per_second;
use crate::domain::rules::{Action, Claim, Rule, Wish};
use crate::events::limits::{NAME_BYTES, TEXT_BYTES};
use crate::events::{Labels, Millis, QueueName, RuleName};

/// An alert names at most this many of the values that its rule has read.
const MAX_VALUES: usize = 20;
/// The most bytes for the values in the note of an alert's end.
const MAX_END_VALUES_BYTES: usize = 200;

/// The parts of the fleet in which alerts arise.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub context: Context<'a>,
    pub services: &'a Services,
    pub group_rules: &'a GroupRules,
    pub limit_alerts: &'a LimitAlerts,
    pub guards: &'a Guards,
}

/// Sends the notifications that are due. `continuous_since` is when Weir last came back from being
/// down or behind.
pub fn run_notifier(
    notifier: &mut Notifier,
    sources: Sources,
    continuous_since: Millis,
    effects: &mut Vec<Effect>,
) {
    let Context { settings, now, .. } = sources.context;
    let mutes = Mutes::new(sources.context, sources.services);
    let mut listing = Listing { notifier, sources, mutes, effects };
    listing.list_rules();
    listing.list_own();
    listing.list_unconfirmed();
    notifier.end_unlisted(|id, tracked| end_note(id, tracked, sources), now, effects);
    notifier.send_due(&settings.alarms, continuous_since, now, effects);
}

struct Listing<'a> {
    notifier: &'a mut Notifier,
    sources: Sources<'a>,
    /// The subjects whose new alerts a schedule holds back.
    mutes: Mutes,
    effects: &'a mut Vec<Effect>,
}

impl Listing<'_> {
    fn list_rules(&mut self) {
        let Sources { context, services, group_rules, .. } = self.sources;
        let rules = context.settings.rules.iter();
        let rules =
            rules.filter(|rule| !rule.notify.is_empty() || rule.destination_group.is_some());
        let rules = BTreeMap::from_iter(rules.map(|rule| (&rule.name, rule)));
        if rules.is_empty() {
            return;
        }
        for service in services.iter() {
            for (name, claim) in service.rules().claims() {
                if let Some(rule) = rules.get(name) {
                    self.list_claim(rule, claim, subject_of(service, claim.queue()), Some(service));
                }
            }
        }
        for (name, group, claim) in group_rules.claims() {
            if let Some(rule) = rules.get(name) {
                let subject = Subject { group: Some(group.clone()), ..Subject::default() };
                self.list_claim(rule, claim, subject, None);
            }
        }
    }

    fn list_claim(&mut self, rule: &Rule, claim: &Claim, subject: Subject, of: Option<&Service>) {
        let Some(wish) = claim.wishes.first() else { return };
        let group = rule.destination_group.clone().filter(|_| !wish.dry_run);
        let receivers = rule.notify.iter().cloned().map(Destination::Receiver);
        for to in receivers.chain(group.map(Destination::Group)) {
            // The alarm of a destination group may be urgent, so it waits only for a reason.
            let is_immediate = matches!(to, Destination::Group(_))
                && rule.only_service().is_some()
                && !rule.is_per_queue();
            let describe = || TrackedAlert {
                alert: Alert {
                    name: rule.name.to_string(),
                    values: claim.signals.iter().take(MAX_VALUES).map(shortened).collect(),
                    note: start_note(wish, of),
                    since: claim.since,
                    ..Alert::default()
                },
                condition: Vec::from_iter(rule.when.source().split_whitespace()).join(" "),
                is_immediate,
                ..TrackedAlert::default()
            };
            let id =
                AlertId { to, source: Source::Rule(rule.name.clone()), subject: subject.clone() };
            self.list(id, Some(wish), describe);
        }
    }

    fn list_own(&mut self) {
        let Sources { context, services, limit_alerts, .. } = self.sources;
        if context.settings.notifications.receivers.is_empty() {
            return;
        }
        let fleet = &context.settings.fleet;
        for service in services.iter() {
            for command in service.confirmations().pending().iter().filter(|it| it.is_overdue()) {
                self.list_problem(Source::Overdue, subject_of(service, command.queue()), || {
                    let condition =
                        format!("a command is not in effect after {}", fleet.apply_within);
                    own_alert("weir-overdue", condition, &command.describe_overdue(), context.now)
                });
            }
            for (queue, by) in service.long_stops() {
                self.list_problem(Source::LongPause, subject_of(service, queue), || {
                    let condition =
                        format!("paused or scaled to 0 for more than {}", fleet.long_pause);
                    let by = by.map_or("an override".into(), |rule| format!("rule {rule}"));
                    own_alert(
                        "weir-long-pause",
                        condition,
                        &format!("stopped by {by}"),
                        context.now,
                    )
                });
            }
        }
        for (limit, tenant, raised) in limit_alerts.iter() {
            let subject = Subject { service: tenant.service(), ..Subject::default() };
            self.list_problem(Source::Limit(limit, tenant.clone()), subject, || {
                let condition = format!("the limit on {limit} is reached");
                let note = format!("{}; {}", raised.problem, raised.cure);
                let mut tracked = own_alert("weir-limit", condition, &note, raised.since);
                let name = tenant.name().map(|name| format!("{} {name}", tenant.kind()));
                tracked.alert.labels = Labels::from([
                    ("limit".into(), limit.to_string()),
                    ("tenant".into(), name.unwrap_or_else(|| tenant.kind().into())),
                ]);
                tracked
            });
        }
    }

    /// Lists each rule that waits for confirmation, for its own receivers and for Weir's.
    fn list_unconfirmed(&mut self) {
        let Sources { context: Context { settings, now, .. }, guards, .. } = self.sources;
        for (name, text) in guards.waiting() {
            let own = settings.rules.iter().filter(|rule| rule.name == *name);
            let own = own.flat_map(|rule| &rule.notify);
            for receiver in own.chain(&settings.notifications.receivers) {
                let to = Destination::Receiver(receiver.clone());
                let source = Source::Unconfirmed(name.clone());
                self.list(AlertId { to, source, subject: Subject::default() }, None, || {
                    let condition = format!("rule {name} waits for confirmation");
                    let mut tracked = own_alert("weir-unconfirmed-rule", condition, text, now);
                    tracked.alert.labels = Labels::from([("rule".into(), name.to_string())]);
                    tracked
                });
            }
        }
    }

    /// Lists one of Weir's own alerts for each receiver of those.
    fn list_problem(
        &mut self,
        source: Source,
        subject: Subject,
        describe: impl Fn() -> TrackedAlert,
    ) {
        let context = self.sources.context;
        for name in &context.settings.notifications.receivers {
            let to = Destination::Receiver(name.clone());
            self.list(
                AlertId { to, source: source.clone(), subject: subject.clone() },
                None,
                &describe,
            );
        }
    }

    /// Lists an alert. If it is new and not muted, its subject is added to its description.
    fn list(&mut self, id: AlertId, wish: Option<&Wish>, describe: impl FnOnce() -> TrackedAlert) {
        let Subject { service, queue, group } = id.subject.clone();
        let complete = || {
            if self.mutes.covers(service.as_ref(), queue.as_ref(), group.as_ref()) {
                return None;
            }
            let described = describe();
            let known = service.as_ref().and_then(|name| self.sources.services.get(name));
            let mut labels = known.map(|service| service.labels().clone()).unwrap_or_default();
            labels.extend(described.alert.labels.clone());
            let alert = Alert { service, queue, group, labels, ..described.alert };
            Some(TrackedAlert { alert, noticed_at: self.sources.context.now, ..described })
        };
        self.notifier.list(id, wish, complete, self.effects);
    }
}

fn subject_of(service: &Service, queue: Option<&QueueName>) -> Subject {
    Subject { service: Some(service.name().clone()), queue: queue.cloned(), group: None }
}

fn own_alert(name: &str, condition: String, note: &str, since: Millis) -> TrackedAlert {
    let note = abbreviate(note, TEXT_BYTES);
    let alert = Alert { name: name.into(), note, since, ..Alert::default() };
    TrackedAlert { alert, condition, ..TrackedAlert::default() }
}

/// Returns a signal's path and value, with a long text cut, and a fraction rounded for reading.
fn shortened((path, value): (&String, &Value)) -> (String, Value) {
    let value = match (value.as_str(), value.as_f64().filter(|_| value.is_f64())) {
        (Some(text), _) => abbreviate(text, NAME_BYTES).into(),
        (_, Some(number)) if number.fract() == 0.0 && number.abs() < 1e15 => (number as i64).into(),
        (_, Some(number)) if number.abs() >= 0.01 => ((number * 1e4).round() / 1e4).into(),
        _ => value.clone(),
    };
    (path.clone(), value)
}

/// Says what Weir did when a rule fired. An override or another rule may outrank the rule.
fn start_note(wish: &Wish, service: Option<&Service>) -> String {
    let (desired, queue) = (service.map(Service::desired), wish.queue.as_ref());
    let (deed, is_done) = match wish.action {
        Action::Alert if wish.dry_run => return "dry run; Weir changed nothing".into(),
        Action::Alert => return "Weir changed nothing".into(),
        Action::Pause => (
            "paused consumption".to_owned(),
            desired.is_some_and(|it| queue.map_or(it.pauses_service(), |queue| it.pauses(queue))),
        ),
        Action::Throttle(rate) => {
            let queues = desired.and_then(|it| it.control()).into_iter().flat_map(|it| &it.queues);
            let mut own = queues.filter(|(name, _)| queue.is_none_or(|queue| queue == *name));
            let deed = format!("throttled consumption to {}", per_second(rate));
            (deed, own.any(|(_, state)| state.rate == Some(rate)))
        }
        Action::Scale(total) => {
            let queues = desired.and_then(|it| it.control()).into_iter().flat_map(|it| &it.queues);
            let mut own = queues.filter(|(name, _)| queue.is_none_or(|queue| queue == *name));
            let deed = format!("scaled to {}", counted(total as usize, "consumer"));
            (deed, own.any(|(_, state)| state.consumers == Some(total)))
        }
    };
    match is_done {
        _ if wish.dry_run => format!("dry run; Weir would have {deed}"),
        true => format!("Weir {deed}"),
        false => format!("Weir would have {deed}, but something else takes precedence"),
    }
}

/// Says why an alert has ended.
fn end_note(id: &AlertId, tracked: &TrackedAlert, sources: Sources) -> String {
    let service = id.subject.service.as_ref().map(|name| sources.services.get(name));
    let why: String = match &id.source {
        Source::Limit(..) => {
            return format!("no longer at the limit: {}", tracked.alert.labels["tenant"]);
        }
        _ if matches!(service, Some(None)) => return "the service is gone".into(),
        Source::Overdue => "the command is in effect, or was undone".into(),
        Source::LongPause => "it has ended".into(),
        Source::Unconfirmed(_) => "the rule no longer waits".into(),
        Source::Rule(name) if still_demands(name, id, tracked, sources) => {
            return "the rule no longer notifies this receiver".into();
        }
        Source::Rule(name) => rule_end(name, &id.subject, service.flatten(), sources),
    };
    match tracked.wish.as_ref().filter(|wish| !wish.dry_run).map(|wish| wish.action) {
        Some(Action::Pause) => format!("{why}; Weir lifted the rule's pause"),
        Some(Action::Scale(_)) => format!("{why}; Weir lifted the rule's scale"),
        Some(Action::Throttle(_)) => format!("{why}; Weir lifted the rule's throttle"),
        Some(Action::Alert) | None => why,
    }
}

/// Says why a rule has released. Its values tell a recovery from, for example, a pause of the group.
fn rule_end(
    name: &RuleName,
    subject: &Subject,
    service: Option<&Service>,
    sources: Sources,
) -> String {
    let Sources { context, services, .. } = sources;
    let is_disabled = context.overrides.disables(name)
        || service.is_some_and(|service| service.overrides().disables(name));
    let Some(rule) = context.settings.rules.iter().find(|rule| rule.name == *name) else {
        return "the rule was removed".into();
    };
    if is_disabled {
        return "the rule was switched off".into();
    }
    let evaluation = match (service, &subject.group) {
        (Some(service), _) => {
            Signals::new(context, services, service).on(subject.queue.as_ref()).evaluate(rule, true)
        }
        (None, group) => {
            let lag = context.observations.groups.lag();
            let figures = group.as_ref().and_then(|group| lag.figures(group, &[]));
            figures.map(|figures| evaluate_for_group(rule, &figures, true)).unwrap_or_default()
        }
    };
    let values = BTreeMap::from_iter(evaluation.signals.iter().take(MAX_VALUES).map(shortened));
    if values.is_empty() {
        return "the rule no longer fires".into();
    }
    let values = abbreviate(&Alert::describe_values(&values), MAX_END_VALUES_BYTES);
    format!("the rule no longer fires, and now {values}")
}

/// Returns whether the rule still has the alert's wish for its subject.
fn still_demands(name: &RuleName, id: &AlertId, tracked: &TrackedAlert, sources: Sources) -> bool {
    let Subject { service, group, .. } = &id.subject;
    let service = service.as_ref().and_then(|name| sources.services.get(name));
    let claims = service.into_iter().flat_map(|service| service.rules().claims());
    let of_service = claims.filter(|(rule, _)| *rule == name).map(|(_, claim)| claim);
    let of_group = group.as_ref().and_then(|group| sources.group_rules.claim(name, group));
    of_service.chain(of_group).any(|claim| claim.wishes.first() == tracked.wish.as_ref())
}
