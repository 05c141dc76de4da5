//! Builds the *views*, the JSON that the API returns, of the rules that watch consumer groups. Each
//! such rule has a state for every group that it selects.

use std::collections::BTreeMap;

use super::fleet::{GroupMatchView, GroupRuleView, RuleState};
use crate::domain::fleet::{Fleet, evaluate_for_group, holds_for_group};
use crate::domain::lag::LagFigures;
use crate::domain::rules::{Evaluation, Rule};
use crate::events::GroupName;

/// A rule's view lists at most this many groups.
const MAX_LISTED: usize = 200;

pub fn group_rule_views(fleet: &Fleet) -> Vec<GroupRuleView> {
    let rules = Vec::from_iter(fleet.settings().rules.iter().filter(|rule| rule.group.is_some()));
    if rules.is_empty() {
        return Vec::new();
    }
    // A rule still fires for a group that has had no sample since a takeover.
    let alerted = fleet.group_rules().claims().map(|(_, group, _)| (group, None));
    let measured = fleet.lag().selectable().map(|(group, figures)| (group, Some(figures)));
    let mut groups = BTreeMap::from_iter(alerted);
    groups.extend(measured);
    rules.into_iter().map(|rule| rule_view(fleet, rule, &groups)).collect()
}

fn rule_view(
    fleet: &Fleet,
    rule: &Rule,
    groups: &BTreeMap<&GroupName, Option<LagFigures>>,
) -> GroupRuleView {
    let (is_disabled, is_frozen) =
        (fleet.overrides().disables(&rule.name), fleet.overrides().is_frozen());
    let (mut states, mut listed) = (BTreeMap::new(), Vec::new());
    for (group, figures) in groups.iter().filter(|(group, _)| rule.selects_group(group)) {
        let since = fleet.group_rules().claim(&rule.name, group).map(|claim| claim.since);
        let holds = figures.as_ref().and_then(|it| holds_for_group(rule, it, since.is_some()));
        let state = match holds {
            _ if is_disabled => RuleState::Disabled,
            _ if since.is_some() => RuleState::Firing,
            _ if is_frozen => RuleState::Frozen,
            None => RuleState::NoData,
            Some(true) => RuleState::Pending,
            Some(false) => RuleState::Quiet,
        };
        *states.entry(state).or_default() += 1;
        listed.extend(state.is_noteworthy().then_some((*group, figures, state, since)));
    }
    listed.sort_by_key(|(_, _, state, _)| state.urgency());
    let views = listed.into_iter().take(MAX_LISTED).map(|(group, figures, state, since)| {
        let evaluation = figures.as_ref().map(|it| evaluate_for_group(rule, it, since.is_some()));
        let Evaluation { is_true: holds, signals } = evaluation.unwrap_or_default();
        GroupMatchView { group: group.clone(), state, since, holds, signals }
    });
    GroupRuleView {
        name: rule.name.clone(),
        dry_run: rule.dry_run,
        states,
        groups: views.collect(),
    }
}
