//! Routes each override, which is an operator's manual command, to its service. It also holds those
//! for all services, the *fleet*: a freeze of automation, and the disabled rules.
//!
//! An override's *answer* is the decision that Weir publishes to say what the override has done.
//! A pause, scale, freeze, forced resume or disabling of a rule *stays in force*. The other
//! overrides only end something.

use std::collections::BTreeMap;

use super::effect::Effect;
use super::override_decisions::{expiry_by_weir, has_expired};
use super::overrides::{MAX_OVERRIDES, Overrides, stays_in_force};
use super::reasons::{counted, with_note, with_shortfall};
use super::services::Services;
use super::state_key::StateKey;
use crate::domain::limits::{Limit, LimitReport, Tenant};
use crate::domain::rules::Rule;
use crate::domain::settings::Settings;
use crate::domain::spelling::nearest;
use crate::domain::watermark::Watermark;
use crate::events::{
    Command, Decision, GroupName, Invalid, Millis, Override, QueueName, RuleName, ServiceName,
};

/// The same override again within this time is a double click or a sender's retry.
const DUPLICATE_WINDOW: Millis = 10_000;
/// The most services and consumer groups whose last override is remembered for `DUPLICATE_WINDOW`.
const MAX_RECENT: usize = 10_000;
/// A misspelt service is compared with at most this many names, since each comparison is slow.
const MAX_COMPARED: usize = 1_000;

#[derive(Default)]
pub struct FleetOverrides {
    /// The freeze of the whole fleet, and the disabled rules.
    active: Overrides,
    /// The names of the policies, which count as rules.
    policies: Vec<RuleName>,
    has_changed: bool,
    /// The last override of each target, with its append time.
    recent: BTreeMap<Target, (Override, Millis)>,
}

/// The service and the consumer group that an override names. With neither, it is for the fleet.
type Target = (Option<ServiceName>, Option<GroupName>);

fn target_of(request: &Override) -> Target {
    (request.service.clone(), request.group.clone())
}

impl FleetOverrides {
    pub fn restore(active: Overrides, policies: Vec<RuleName>) -> Self {
        Self { active, policies, ..Self::default() }
    }

    pub fn active(&self) -> &Overrides {
        &self.active
    }

    /// Returns whether an override repeats the previous one, whose answer then counts for both.
    pub fn is_duplicate(&self, request: &Override, at: Millis) -> bool {
        // A sender that repeats a short pause to keep it alive must still be able to move its end.
        let window =
            request.ttl.map_or(DUPLICATE_WINDOW, |ttl| DUPLICATE_WINDOW.min(ttl.millis() / 10));
        let last = self.recent.get(&target_of(request));
        request.id.is_some()
            && last.is_some_and(|(last, last_at)| last == request && at - last_at <= window)
    }

    /// Forgets the recent overrides that are too old for any later one to count as their duplicate.
    /// `watermark` is the broker time up to which the overrides have been read.
    pub fn prune_recent(&mut self, watermark: Millis) {
        self.recent.retain(|_, (_, at)| watermark - *at <= DUPLICATE_WINDOW);
    }

    /// Applies an override, and publishes its `answer` with the result added. `at` is the broker's
    /// append time of the override.
    pub fn apply(
        &mut self,
        request: &Override,
        mut answer: Decision,
        at: Millis,
        settings: &Settings,
        services: &mut Services,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        let now = answer.at;
        match &request.service {
            None => {
                answer.service = service_of_rule(request, settings);
                self.apply_to_fleet(request, answer, at, settings, services, effects)?;
            }
            Some(name) if !stays_in_force(request) && services.get(name).is_none() => {
                effects.push(Effect::PublishDecision(with_note(answer, "no effect")));
            }
            Some(name) if request.command == Command::Forget => {
                forget(name, request, answer, settings, services, effects)?;
            }
            Some(name) => {
                if request.command == Command::Unfreeze && self.active.is_frozen() {
                    answer = with_shortfall(answer, "the whole fleet is still frozen");
                }
                if request.command == Command::EnableRule
                    && request.rule.as_ref().is_some_and(|rule| self.active.disables(rule))
                {
                    answer = with_shortfall(answer, "the rule is still disabled for all services");
                }
                // `admit` creates the service if it is new, so that the override awaits it.
                let service = services.admit(name)?;
                if let Some(rule) = rule_of(request, settings)
                    && request.command == Command::DisableRule
                    && service.is_known()
                    && !rule.selector().is_some_and(|it| it.matches(name, service.labels()))
                {
                    answer = with_shortfall(answer, "the rule does not select this service");
                }
                service.apply_override(request, answer, at, now, effects)?;
                if let Some(rule) = &request.rule
                    && service.overrides().disables(rule)
                {
                    service.release_rule(rule, &disabled_by(request), &request.id, now, effects);
                }
            }
        }
        self.remember(request, at);
        Ok(())
    }

    /// Notes an override that has been taken, so that its duplicate can be recognised.
    pub fn remember(&mut self, request: &Override, at: Millis) {
        if self.recent.len() >= MAX_RECENT {
            self.recent.pop_last();
        }
        self.recent.insert(target_of(request), (request.clone(), at));
    }

    fn apply_to_fleet(
        &mut self,
        request: &Override,
        mut answer: Decision,
        at: Millis,
        settings: &Settings,
        services: &mut Services,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        let (now, has_expired) = (answer.at, has_expired(&answer));
        // The config file bounds its own rules. So only the overrides of unknown
        // rules are limited, and they can keep out neither a freeze nor the override of a real
        // rule or policy.
        let is_unknown_rule = rule_of(request, settings).is_none()
            && !settings.schedules.iter().any(|it| Some(&it.name) == request.rule.as_ref())
            && request.rule.as_ref().is_some_and(|rule| !self.policies.contains(rule));
        let limit = if is_unknown_rule { MAX_OVERRIDES } else { usize::MAX };
        let ended = self.active.apply(request, at, has_expired, limit)?;
        // `changed` says whether the override has had any effect.
        answer.changed = !ended.is_empty() || (stays_in_force(request) && !has_expired);
        self.has_changed |= answer.changed;
        if !answer.changed && !has_expired {
            let cause =
                if request.rule.is_some() { "rule is not disabled" } else { "fleet is not frozen" };
            answer = with_note(answer, format_args!("no effect: the {cause}"));
        }
        if request.command == Command::Unfreeze
            && let Some(frozen) = services.iter().find(|service| service.overrides().is_frozen())
        {
            let note = format!("services keep their own freezes, such as {:?}", frozen.name());
            answer = with_note(answer, note);
        }
        if request.command == Command::EnableRule
            && let Some(rule) = &request.rule
            && let Some(own) = services.iter().find(|service| service.overrides().disables(rule))
        {
            let note = format!("it stays disabled for single services, such as {:?}", own.name());
            answer = with_note(answer, note);
        }
        effects.push(Effect::PublishDecision(answer));
        if let Some(rule) = request.rule.as_ref().filter(|rule| self.active.disables(rule)) {
            let reason = disabled_by(request);
            services.update_all(|service| {
                service.release_rule(rule, &reason, &request.id, now, effects)
            });
        }
        Ok(())
    }

    /// Returns when the first override of the fleet or of any service expires.
    pub fn next_expiry(&self, services: &Services) -> Option<Millis> {
        let of_services = services.iter().map(|service| service.overrides());
        of_services.chain([&self.active]).filter_map(Overrides::next_expiry).min()
    }

    /// Ends the overrides of the fleet and of each service whose `ttl` has passed.
    pub fn expire(
        &mut self,
        watermark: &Watermark,
        settings: &Settings,
        services: &mut Services,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        for expired in self.active.remove_expired(watermark, now) {
            self.has_changed = true;
            let service = service_of_rule(&expired.request, settings);
            effects.push(Effect::PublishDecision(Decision {
                service,
                ..expiry_by_weir(&expired, now)
            }));
        }
        services.update_all(|service| service.expire_overrides(watermark, now, effects));
    }

    /// Stores the fleet's own overrides if they have changed, and returns whether they had.
    pub fn flush(&mut self, effects: &mut Vec<Effect>) -> bool {
        effects.extend(self.has_changed.then(|| StateKey::Overrides.store(Some(&self.active))));
        std::mem::take(&mut self.has_changed)
    }
}

/// Refuses a pattern in place of a service's name, unless a service really has that name.
pub fn check_service_name(request: &Override, services: &Services) -> Result<(), Invalid> {
    let Some(name) = request.service.as_ref().filter(|name| name.contains(['*', '?'])) else {
        return Ok(());
    };
    // An override that is stored under such a name can still be ended.
    let found = if stays_in_force(request) { services.get_known(name) } else { services.get(name) };
    found.map(|_| ()).ok_or_else(|| {
        Invalid::new(format!(
            "no service is named {name:?}: a command takes the name of one service, and only the \
             config file takes patterns"
        ))
    })
}

/// Returns the report that a limit has caused an override to be rejected.
pub fn limit_report(request: &Override, error: &Invalid, services: &Services) -> LimitReport {
    let service = request.service.as_ref().filter(|name| services.get(name).is_some());
    let target = request.service.as_deref().unwrap_or("the fleet");
    LimitReport {
        limit: Limit::Overrides,
        tenant: service.map_or(Tenant::Everyone, |name| Tenant::Service(name.to_string())),
        problem: format!("a {} of {target} was rejected, as it makes {error}", request.command),
        cure: "end those that are not needed, and give a repeated override a fixed `id`".into(),
    }
}

/// Returns a note if the override names a rule, a service or a queue that Weir does not know.
pub fn unknown_target(
    request: &Override,
    rules: impl Iterator<Item = RuleName>,
    services: &Services,
) -> Option<String> {
    if let Some(rule) = &request.rule {
        let rules: Vec<_> = rules.collect();
        let known = rules.iter().map(RuleName::as_str);
        if !rules.contains(rule) {
            return Some(unknown_name(request, "rule", rule, known));
        }
    }
    let name = request.service.as_ref()?;
    let Some(service) = services.get_known(name) else {
        let known = services.rows().filter(|row| row.service.is_known());
        // A minor service is dead or was heard only once, and nothing needs it. Those come last.
        let (minor, major): (Vec<_>, Vec<_>) = known.partition(|row| services.is_minor(row));
        let names = major.into_iter().chain(minor).map(|row| row.service.name().as_str());
        return Some(unknown_name(request, "service", name, names.take(MAX_COMPARED)));
    };
    let queues = service.metadata().queues();
    let queue = request.queue.as_ref().filter(|queue| !queues.contains_key(*queue))?;
    Some(unknown_name(request, "queue", queue, queues.keys().map(QueueName::as_str)))
}

fn unknown_name<'a>(
    request: &Override,
    kind: &str,
    name: &str,
    known: impl Iterator<Item = &'a str>,
) -> String {
    let hint = nearest(name, known).map(|(near, _)| format!(" (the nearest known is {near:?})"));
    let kept =
        if stays_in_force(request) { ", so the override is kept for when it appears" } else { "" };
    format!("{kind} {name:?} is unknown{}{kept}", hint.unwrap_or_default())
}

/// Returns the rule of the config file that an override names.
fn rule_of<'a>(request: &Override, settings: &'a Settings) -> Option<&'a Rule> {
    settings.rules.iter().find(|rule| Some(&rule.name) == request.rule.as_ref())
}

/// Returns the service of the rule that an override names, if it has only one, so that the decision
/// appears in that service's log.
fn service_of_rule(request: &Override, settings: &Settings) -> Option<ServiceName> {
    rule_of(request, settings)?.only_service()?.parse().ok()
}

/// Returns the reason for the releases that a `disable-rule` causes.
fn disabled_by(request: &Override) -> String {
    let by = request.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
    let why = request.reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    format!("the rule was disabled{by}{why}")
}

/// Removes a service or one of its queues, unless it is live or the config file lists it.
fn forget(
    name: &ServiceName,
    request: &Override,
    answer: Decision,
    settings: &Settings,
    services: &mut Services,
    effects: &mut Vec<Effect>,
) -> Result<(), Invalid> {
    let (queue, now) = (request.queue.as_ref(), answer.at);
    let is_listed = settings.services.iter().any(|listed| {
        listed.name == *name
            && queue.is_none_or(|queue| listed.queues.iter().any(|listed| listed.name == *queue))
    });
    let service = services.admit(name)?;
    let live = service.membership().live();
    let live =
        live.filter(|instance| queue.is_none_or(|queue| instance.names_queue(queue))).count();
    let answer = match queue {
        _ if live > 0 => with_shortfall(
            answer,
            format_args!("no effect: it has {}", counted(live, "live instance")),
        ),
        _ if is_listed => with_shortfall(answer, "no effect: the config file lists it"),
        None => {
            services.remove(name, effects);
            Decision { changed: true, ..answer }
        }
        Some(queue) => {
            let answer = Decision { changed: service.remove_queue(queue), ..answer };
            return service.apply_override(request, answer, now, now, effects);
        }
    };
    effects.push(Effect::PublishDecision(answer));
    Ok(())
}
