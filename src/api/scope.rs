//! What a token with `services` may see and act on, which is its *scope*: those services, and the
//! consumer groups that only they have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use super::fleet::{FleetView, GroupConcern};
use super::overview::{FleetFigures, FleetSummary, LetterShardSummary};
use super::summary::ServiceSummary;
use crate::domain::selector::{Patterns, ServiceSelector};
use crate::domain::settings::Settings;
use crate::events::{
    Decision, DecisionKind, GroupName, Rejected, RuleName, ServiceName, parse_object,
};

/// Some services, or by default the whole fleet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope(Option<Arc<Patterns>>);

impl Scope {
    pub const ALL: Self = Self(None);

    pub fn new(services: Option<Patterns>) -> Self {
        Self(services.map(Arc::new))
    }

    /// Returns the patterns of the services, or `None` for the whole fleet.
    pub fn patterns(&self) -> Option<&Patterns> {
        self.0.as_deref()
    }

    pub fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    pub fn has(&self, service: &str) -> bool {
        self.patterns().is_none_or(|patterns| patterns.matches(service))
    }

    /// Returns the groups of the scope's services, and then those of the other services.
    pub fn split_groups(&self, services: &[ServiceSummary]) -> [BTreeSet<GroupName>; 2] {
        [true, false].map(|is_own| {
            let chosen = services.iter().filter(|one| self.has(&one.row.name) == is_own);
            chosen.flat_map(|one| &one.groups).cloned().collect()
        })
    }

    /// Returns the groups that belong to the scope. One that any other service has too does not, so
    /// naming another team's group in a queue gives no right to it.
    pub fn groups(&self, services: &[ServiceSummary]) -> BTreeSet<GroupName> {
        let [own, others] = self.split_groups(services);
        &own - &others
    }

    /// Returns whether a decision is about the scope's services or its `groups`. A freeze of the
    /// whole fleet is about every service.
    pub fn has_decision(&self, decision: &Decision, groups: &BTreeSet<GroupName>) -> bool {
        match (&decision.service, &decision.group) {
            _ if !self.is_limited() => true,
            (Some(service), _) => self.has(service),
            (None, Some(group)) => groups.contains(group),
            (None, None) => {
                matches!(decision.command, DecisionKind::Freeze | DecisionKind::Unfreeze)
            }
        }
    }

    /// Returns a decision as the scope may see it. The answer to an override for an unknown name
    /// suggests the nearest known one, which may be another team's.
    pub fn redact(&self, mut decision: Decision) -> Decision {
        if self.is_limited()
            && let Some(start) = decision.reason.find(" (the nearest known is ")
        {
            let end = decision.reason.rfind("\")").filter(|end| *end > start);
            decision.reason.drain(start..end.map_or(decision.reason.len(), |end| end + 2));
        }
        decision
    }

    /// Returns whether a rejected record names one of the scope's services. One that cannot be
    /// parsed belongs to nobody.
    pub fn has_rejected(&self, rejected: &Rejected) -> bool {
        #[derive(Deserialize)]
        struct Named {
            service: ServiceName,
        }
        !self.is_limited()
            || parse_object(rejected.value.trim()).is_ok_and(|Named { service }| self.has(&service))
    }

    /// Returns the names of the rules and schedules that select any of the scope's services. `own`
    /// are those that Weir knows.
    pub fn rules(&self, own: &[ServiceSummary], settings: &Settings) -> BTreeSet<RuleName> {
        let selects = |selector: ServiceSelector| {
            selector.names().any(|name| self.has(&name))
                || own.iter().any(|one| selector.matches(&one.row.name, &one.labels))
        };
        let rules = settings.rules.iter().map(|rule| (&rule.name, rule.selector()));
        let schedules = settings.schedules.iter().map(|one| (&one.name, one.selector()));
        let all = rules.chain(schedules).filter(|(_, selector)| selector.is_some_and(selects));
        all.map(|(name, _)| name.clone()).collect()
    }

    /// Copies the part of the fleet's summary that a limited scope may see.
    pub fn part_of(&self, all: &FleetSummary, settings: &Settings) -> FleetSummary {
        let services = only(&all.services, |one| self.has(&one.row.name));
        let (whole, rules) = (&all.fleet, self.rules(&services, settings));
        let groups = self.groups(&all.services);
        let mut dependencies = whole.dependencies.clone();
        dependencies.retain(|name, _| services.iter().any(|it| it.dependencies.contains_key(name)));
        let mut budgets = only(&whole.budgets, |one| {
            services.iter().any(|it| it.dependencies.contains_key(&one.dependency))
        });
        for budget in &mut budgets {
            budget.shares.retain(|one| one.service.as_ref().is_some_and(|name| self.has(name)));
        }
        let troubled = services.iter().flat_map(|one| &one.troubled_groups);
        // Every field is named here, so that a new one is not shown to every token by oversight.
        let fleet = FleetView {
            at: whole.at,
            progress: whole.progress,
            current: whole.current,
            behind: whole.behind.clone(),
            overrides: only(&whole.overrides, |one| {
                one.request.service.as_ref().is_none_or(|service| self.has(service))
                    && one.request.rule.as_ref().is_none_or(|rule| rules.contains(rule))
            }),
            moves: only(&whole.moves, |one| groups.contains(&one.group)),
            dependencies,
            budgets,
            idle_rules: only(&whole.idle_rules, |name| rules.contains(name)),
            unconfirmed_rules: only(&whole.unconfirmed_rules, |one| rules.contains(&one.rule)),
            schedules: only(&whole.schedules, |one| rules.contains(&one.name)),
            connect_problems: Vec::new(),
            group_rules: Vec::new(),
            groups: Vec::new(),
            groups_total: 0,
            worst_groups: GroupConcern::worst(troubled.filter(|one| groups.contains(&one.group))),
            watched_groups: groups.len(),
            limits: only(&whole.limits, |one| one.service().is_some_and(|name| self.has(name))),
        };
        FleetSummary { fleet, services }
    }
}

impl FleetFigures {
    /// Copies the part that a token may see which is limited to some services.
    pub fn part_for(&self, scope: &Scope, settings: &Settings) -> Self {
        let letters = self.letters.as_ref();
        Self {
            summary: scope.part_of(&self.summary, settings),
            letters: letters.map(|all| all.iter().map(|shard| shard.part_for(scope)).collect()),
            alarms: None,
            reload_error: None,
            is_limited: true,
        }
    }
}

impl LetterShardSummary {
    fn part_for(&self, scope: &Scope) -> Self {
        let own = self.services.iter().filter(|(name, _)| scope.has(name));
        let services: BTreeMap<_, _> = own.map(|(name, one)| (name.clone(), one.clone())).collect();
        let full = self.full && services.values().any(|figures| figures.overflow > 0);
        Self { at: self.at, full, services }
    }
}

fn only<T: Clone>(all: &[T], is_wanted: impl Fn(&T) -> bool) -> Vec<T> {
    all.iter().filter(|one| is_wanted(one)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn billing() -> Scope {
        Scope::new("billing-*".parse().ok())
    }

    #[test]
    fn a_decision_is_seen_by_its_service_or_group_and_of_the_fleets_only_a_freeze() {
        let groups = BTreeSet::from(["invoices".parse().unwrap()]);
        for (decision, is_seen) in [
            (json!({"command": "pause", "service": "billing-eu"}), true),
            (json!({"command": "freeze", "service": "orders"}), false),
            (json!({"command": "alert", "group": "invoices"}), true),
            (json!({"command": "alert", "group": "billing-eu"}), false),
            (json!({"command": "freeze"}), true),
            (json!({"command": "configure"}), false),
        ] {
            let decision = serde_json::from_value(decision).unwrap();
            assert_eq!(billing().has_decision(&decision, &groups), is_seen, "{decision:?}");
            assert!(Scope::ALL.has_decision(&decision, &BTreeSet::new()));
        }
    }

    #[test]
    fn the_worst_groups_of_a_scope_are_ranked_and_each_is_listed_once() {
        let concern = |(group, status, age_ms): (&str, &str, u64)| -> GroupConcern {
            let fields = json!({"group": group, "status": status, "severity": "warning", "why": "", "ageMs": age_ms});
            serde_json::from_value(fields).unwrap()
        };
        let all =
            [("a", "growing", 9), ("b", "stalled", 1), ("c", "stalled", 5), ("b", "stalled", 1)];
        let worst = GroupConcern::worst(all.map(concern).iter());
        assert_eq!(Vec::from_iter(worst.iter().map(|one| one.group.as_str())), ["c", "b", "a"]);
    }

    #[test]
    fn a_rejected_record_is_seen_only_if_it_names_an_own_service() {
        for (value, is_seen) in [
            (r#"{"service":"billing-eu","instance":null}"#, true),
            (r#"{"service":"orders","payload":{"service":"billing-eu"}}"#, false),
            (r#"{"service":"billing-eu"}{"service":"orders"}"#, false),
            (r#"["billing-eu"]"#, false),
            (r#"{"Service":"billing-eu"}"#, true),
            (r#"{"service":"billing-eu","Service":"orders"}"#, false),
        ] {
            let rejected = json!({"topic": "t", "partition": 0, "offset": 0, "error": "", "value": value, "at": 0});
            let rejected = serde_json::from_value(rejected).unwrap();
            assert_eq!(billing().has_rejected(&rejected), is_seen, "{value}");
        }
    }
}
