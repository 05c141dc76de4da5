//! Builds the API's list of all rules, including *idle* ones, which select no service that Weir
//! knows. A *shared* rule is one that can select several services, and has a state for each.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fleet::{FleetView, GroupMatchView, RuleState, RuleView};
use super::overview::FleetSummary;
use super::wording::first_names;
use crate::domain::fleet::counted;
use crate::domain::rules::{Rule, RuleAction};
use crate::events::{Command, GroupName, RuleName};

/// A row names at most this many of the places where its rule fires.
const MAX_NAMED: usize = 5;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RulePage {
    pub total: usize,
    /// The rules, with the firing ones first.
    pub rules: Vec<RuleRow>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RuleRow {
    #[serde(flatten)]
    pub rule: RuleView,
    /// The service. In a row with `matches`, it is the rule's selector in words.
    pub service: String,
    /// The consumer group, in a row for one group of a rule that watches groups. `service` then
    /// says so in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupName>,
    /// The rule's `queue`: a name, a pattern, or several with commas between them.
    pub queue: Option<String>,
    /// What the rule does when it fires, or null for a policy.
    pub action: Option<RuleAction>,
    pub consumers: Option<u32>,
    /// The records a second to which the rule throttles.
    pub rate: Option<f64>,
    /// Whether the rule selects no service that Weir knows.
    pub idle: bool,
    /// Set if the row sums up all that a rule selects. Its `state` is then the most urgent one.
    pub matches: Option<RuleMatches>,
}

/// All that one rule selects.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RuleMatches {
    pub total: usize,
    /// How many are in each state.
    pub states: BTreeMap<RuleState, usize>,
    /// The same in words, with the first few where the rule fires.
    pub summary: String,
}

impl RuleMatches {
    /// `noun` is what is counted, and `firing` has the first of those for which the rule fires.
    pub fn new(noun: &str, states: BTreeMap<RuleState, usize>, firing: &[&str]) -> Self {
        let total = states.values().sum();
        let count = |state| states.get(&state).copied().unwrap_or(0);
        let mut parts = Vec::new();
        if let all @ 1.. = count(RuleState::Firing) + count(RuleState::Trying) {
            parts.push(format!("{all} firing ({})", first_names(firing, MAX_NAMED, all)));
        }
        let mut others = Vec::from_iter(states.iter().filter(|(state, _)| !state.is_firing()));
        others.sort_by_key(|(state, _)| state.urgency());
        parts.extend(others.into_iter().map(|(state, count)| format!("{count} {state}")));
        let summary = match total {
            0 => format!("no {noun}"),
            _ => format!("{}: {}", counted(total, noun), parts.join(", ")),
        };
        Self { total, states, summary }
    }
}

impl RuleRow {
    fn new(service: String, view: RuleView, rule: Option<&Rule>, idle: bool) -> Self {
        Self {
            service,
            group: None,
            queue: rule.and_then(|rule| Some(rule.queue.as_ref()?.to_string())),
            action: rule.map(|rule| rule.action),
            consumers: rule.and_then(|rule| rule.consumers),
            rate: rule.and_then(|rule| rule.rate),
            idle,
            matches: None,
            rule: view,
        }
    }

    /// Returns whether the rule is in this state, for any service that the row covers.
    pub fn has_state(&self, state: RuleState) -> bool {
        self.rule.state == state
            || self.matches.as_ref().is_some_and(|all| all.states.contains_key(&state))
    }
}

/// Joins the states of the rules with their configuration. A shared rule has one row, or with
/// `by_service` a row for each service that it selects.
pub fn rule_rows(
    FleetSummary { fleet, services }: FleetSummary,
    rules: &[Rule],
    by_service: bool,
) -> Vec<RuleRow> {
    let idle: BTreeSet<_> = fleet.idle_rules.iter().collect();
    let configs: BTreeMap<_, _> = rules.iter().map(|rule| (&rule.name, rule)).collect();
    let mut views = BTreeMap::<RuleName, Vec<(String, RuleView)>>::new();
    for summary in services {
        let resting = summary.resting_rules.iter().flat_map(|(state, names)| {
            let rules = names.iter().filter_map(|name| configs.get(name));
            rules.map(move |rule| plain_view(rule, *state))
        });
        for view in summary.rules.into_iter().chain(resting) {
            views.entry(view.name.clone()).or_default().push((summary.row.name.to_string(), view));
        }
    }
    let mut rows = Vec::new();
    for rule in rules {
        let own = views.remove(&rule.name).unwrap_or_default();
        let row =
            |service, view| RuleRow::new(service, view, Some(rule), idle.contains(&rule.name));
        match rule.only_service() {
            None if rule.group.is_some() => rows.extend(group_rows(rule, &fleet, by_service)),
            Some(service) if own.is_empty() => {
                rows.push(row(service.to_owned(), fleet_wide_view(rule, &fleet)));
            }
            None if own.is_empty() || !by_service => {
                let (view, matches) = sum_up(fleet_wide_view(rule, &fleet), &own);
                rows.push(RuleRow { matches: Some(matches), ..row(rule.scope(), view) });
            }
            _ => rows.extend(own.into_iter().map(|(service, view)| row(service, view))),
        }
    }
    // What is left are the policies, and removed rules that a freeze keeps firing.
    let others = views.into_values().flatten();
    rows.extend(others.map(|(service, view)| RuleRow::new(service, view, None, false)));
    rows
}

/// Returns the row that sums up a rule that watches consumer groups. With `by_group`, a row follows
/// for each listed group: those that are firing, pending or without data.
fn group_rows(rule: &Rule, fleet: &FleetView, by_group: bool) -> Vec<RuleRow> {
    let own = fleet.group_rules.iter().find(|view| view.name == rule.name);
    let states = own.map(|view| view.states.clone()).unwrap_or_default();
    let firing = Vec::from_iter(own.into_iter().flat_map(|view| view.firing()));
    let mut view = fleet_wide_view(rule, fleet);
    view.state = states.keys().copied().min_by_key(|state| state.urgency()).unwrap_or(view.state);
    view.since = firing.iter().filter_map(|one| one.since).min();
    let names = Vec::from_iter(firing.iter().map(|one| one.group.as_str()));
    let all = RuleRow::new(rule.scope(), view, Some(rule), states.is_empty());
    let all = RuleRow { matches: Some(RuleMatches::new("group", states, &names)), ..all };
    let listed = own.into_iter().filter(|_| by_group).flat_map(|view| &view.groups);
    [all].into_iter().chain(listed.map(|one| group_row(rule, fleet, one.clone()))).collect()
}

fn group_row(rule: &Rule, fleet: &FleetView, one: GroupMatchView) -> RuleRow {
    let GroupMatchView { group, state, since, holds, signals } = one;
    let view = RuleView { state, since, holds, signals, ..fleet_wide_view(rule, fleet) };
    let row = RuleRow::new(format!("group {group}"), view, Some(rule), false);
    RuleRow { group: Some(group), ..row }
}

/// Returns a row for each rule that selects a watched group, with its state for that group. Where a
/// rule has too many groups to list them all, the row may be the one that sums it up.
pub fn rows_of_group(fleet: &FleetView, rules: &[Rule], group: &GroupName) -> Vec<RuleRow> {
    let row = |rule: &Rule| {
        let own = fleet.group_rules.iter().find(|view| view.name == rule.name)?;
        if let Some(listed) = own.groups.iter().find(|one| one.group == *group) {
            return Some(group_row(rule, fleet, listed.clone()));
        }
        if !own.is_complete() {
            return group_rows(rule, fleet, false).pop();
        }
        // A rule is quiet, frozen or disabled for all the groups that it does not list.
        let state = own.states.keys().copied().find(|state| !state.is_noteworthy())?;
        let (group, holds) = (group.clone(), (state == RuleState::Quiet).then_some(false));
        let one = GroupMatchView { group, state, since: None, holds, signals: BTreeMap::new() };
        Some(group_row(rule, fleet, one))
    };
    rules.iter().filter(|rule| rule.selects_group(group)).filter_map(row).collect()
}

/// Merges a rule's views for single services into `view`.
fn sum_up(mut view: RuleView, own: &[(String, RuleView)]) -> (RuleView, RuleMatches) {
    let mut states = BTreeMap::<RuleState, usize>::new();
    for (_, one) in own {
        *states.entry(one.state).or_default() += 1;
    }
    view.state = states.keys().copied().min_by_key(|state| state.urgency()).unwrap_or(view.state);
    view.since = own.iter().filter_map(|(_, one)| one.since).min();
    let firing =
        own.iter().filter(|(_, one)| one.state.is_firing()).map(|(service, _)| service.as_str());
    (view, RuleMatches::new("service", states, &Vec::from_iter(firing)))
}

fn plain_view(rule: &Rule, state: RuleState) -> RuleView {
    RuleView {
        name: rule.name.clone(),
        state,
        held_by: None,
        since: None,
        when: Some(rule.when.source().into()),
        dry_run: rule.dry_run,
        holds: (state == RuleState::Quiet).then_some(false),
        signals: BTreeMap::new(),
        shared: rule.only_service().is_none(),
        queues: Vec::new(),
    }
}

/// Returns a rule's view as far as it follows from the overrides for the whole fleet.
fn fleet_wide_view(rule: &Rule, fleet: &FleetView) -> RuleView {
    let find = |command, rule: Option<&RuleName>| {
        let mut active = fleet.overrides.iter();
        active.find(|one| one.request.command == command && one.request.rule.as_ref() == rule)
    };
    let (disabling, freeze) =
        (find(Command::DisableRule, Some(&rule.name)), find(Command::Freeze, None));
    let state = match (disabling, freeze) {
        (Some(_), _) => RuleState::Disabled,
        (None, Some(_)) => RuleState::Frozen,
        (None, None) => RuleState::NoData,
    };
    RuleView { held_by: disabling.or(freeze).cloned(), ..plain_view(rule, state) }
}
