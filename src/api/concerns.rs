//! Sums up the overview, which is the API's report on all services, in a few lines that an operator
//! reads first. Each line is a *concern*: one thing that needs attention, such as "db is down".

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::fleet::Severity;
use super::limits::LimitView;
use super::overview::Overview;
use super::wording::{first_names, pluralize};
use crate::events::DependencyStatus;

/// How many services, groups or other names one kind of concern lists.
const MAX_NAMED: usize = 3;

#[derive(Serialize, ToSchema)]
pub struct DescribedOverview {
    #[serde(flatten)]
    overview: Overview,
    /// What needs attention, worst first.
    concerns: Vec<Concern>,
}

#[derive(Serialize, ToSchema)]
pub struct Concern {
    severity: Severity,
    /// The concern in words, such as `db is down`.
    text: String,
    subject: ConcernSubject,
    /// The service or the group, if the concern is about exactly one.
    name: Option<String>,
}

string_enum! {
    /// What a concern is about, so that a client can link to the details.
    pub enum ConcernSubject as "subject" {
        Services = "services",
        PausedServices = "paused-services",
        Dependencies = "dependencies",
        Groups = "groups",
        Letters = "letters",
        ParkedLetters = "parked-letters",
        Alarms = "alarms",
        EscalatedAlarms = "escalated-alarms",
        Overrides = "overrides",
        Rules = "rules",
        Limits = "limits",
    }
}

impl From<Overview> for DescribedOverview {
    fn from(overview: Overview) -> Self {
        let mut concerns = critical_concerns(&overview);
        concerns.extend(warnings(&overview));
        concerns.extend(notices(&overview));
        Self { overview, concerns }
    }
}

impl Concern {
    fn new(severity: Severity, subject: ConcernSubject, text: impl Into<String>) -> Self {
        Self { severity, text: text.into(), subject, name: None }
    }
}

fn critical_concerns(overview: &Overview) -> Vec<Concern> {
    let severity = Severity::Critical;
    let mut all = Vec::new();
    if let Some(alarms) = overview.alarms.as_ref().filter(|alarms| alarms.escalated > 0) {
        let alarms = pluralize(alarms.escalated as usize, "alarm is", "alarms are");
        let text = format!("{alarms} escalated and undelivered");
        all.push(Concern::new(severity, ConcernSubject::EscalatedAlarms, text));
    }
    all.extend(
        overview.unconfirmed_rules.iter().take(MAX_NAMED).map(|one| {
            Concern::new(severity, ConcernSubject::Rules, format!("The {}", one.reason))
        }),
    );
    all.extend(dependency_concern(overview, severity, DependencyStatus::Down));
    let count = overview.counts.critical;
    all.extend(services(
        overview,
        severity,
        count,
        ["service is critical", "services are critical"],
    ));
    all.extend(groups(overview, severity));
    if overview.letters.as_ref().is_some_and(|letters| letters.full) {
        let text = "New dead letters wait in Kafka for room";
        all.push(Concern::new(severity, ConcernSubject::Letters, text));
    }
    all
}

fn warnings(overview: &Overview) -> Vec<Concern> {
    let severity = Severity::Warning;
    let config = overview.config_warning.as_deref();
    let mut all =
        Vec::from_iter(config.map(|text| Concern::new(severity, ConcernSubject::Rules, text)));
    let connect = overview.connect_problems.iter();
    all.extend(connect.map(|text| Concern::new(severity, ConcernSubject::Services, text)));
    all.extend(dependency_concern(overview, severity, DependencyStatus::Overloaded));
    let count = overview.counts.warning;
    all.extend(services(
        overview,
        severity,
        count,
        ["service needs attention", "services need attention"],
    ));
    all.extend(groups(overview, severity));
    all.extend(limits(overview));
    let mut add = |subject, text: &str| all.push(Concern::new(severity, subject, text));
    match &overview.alarms {
        Some(alarms) if alarms.failing_receivers.is_empty() => {}
        Some(alarms) => {
            let names = Vec::from_iter(alarms.failing_receivers.iter().map(|name| name.as_str()));
            let names = first_names(&names, MAX_NAMED, names.len());
            add(ConcernSubject::Alarms, &format!("Alarms do not get through to {names}"));
        }
        None if overview.limited => {}
        None => add(ConcernSubject::Alarms, "The state of the alarms is unknown"),
    }
    match &overview.letters {
        Some(letters) if letters.parked == 0 => {}
        Some(letters) => {
            let parked = pluralize(letters.parked as usize, "dead letter is", "dead letters are");
            add(ConcernSubject::ParkedLetters, &format!("{parked} parked"));
        }
        None => add(ConcernSubject::Letters, "The state of the dead letters is unknown"),
    }
    if overview.frozen {
        add(ConcernSubject::Overrides, "Automation is frozen for the whole fleet");
    }
    all
}

fn notices(overview: &Overview) -> Vec<Concern> {
    let mut all = Vec::new();
    if overview.counts.paused > 0 {
        let services = pluralize(overview.counts.paused, "service is", "services are");
        let has_zero = overview.pauses.iter().any(|pause| pause.scaled_to_zero);
        let state = if has_zero { "paused or scaled to 0" } else { "paused" };
        let text = format!("{services} {state}, wholly or in part");
        all.push(Concern::new(Severity::Notice, ConcernSubject::PausedServices, text));
    }
    if !overview.idle_rules.is_empty() {
        let names = Vec::from_iter(overview.idle_rules.iter().map(|name| name.as_str()));
        let names = first_names(&names, MAX_NAMED, overview.idle_rules_total);
        let text = format!("Rules for a service that is not known: {names}");
        all.push(Concern::new(Severity::Notice, ConcernSubject::Rules, text));
    }
    all
}

/// Counts the services of one severity, and names the first of those that the overview lists. `one`
/// and `many` are the words that follow the count.
fn services(
    overview: &Overview,
    severity: Severity,
    count: usize,
    [one, many]: [&str; 2],
) -> Option<Concern> {
    let rows = overview.services.iter().filter(|row| row.severity == severity);
    let names = Vec::from_iter(rows.map(|row| row.name.as_str()));
    let mut text = pluralize(count, one, many);
    if !names.is_empty() {
        text += &format!(": {}", first_names(&names, MAX_NAMED, count));
    }
    let name = names.first().filter(|_| count == 1).map(|name| (*name).to_owned());
    (count > 0).then(|| Concern { name, ..Concern::new(severity, ConcernSubject::Services, text) })
}

/// Names the dependencies that have `status` in one concern, if there are any.
fn dependency_concern(
    overview: &Overview,
    severity: Severity,
    status: DependencyStatus,
) -> Option<Concern> {
    let rows = overview.dependencies.iter().filter(|row| row.status == status);
    let names = Vec::from_iter(rows.map(|row| row.name.as_str()));
    let verb = if names.len() == 1 { "is" } else { "are" };
    let text = format!("{} {verb} {status}", first_names(&names, MAX_NAMED, names.len()));
    (!names.is_empty()).then(|| Concern::new(severity, ConcernSubject::Dependencies, text))
}

/// Returns the concerns of one severity about consumer groups. Each of the worst [`MAX_NAMED`]
/// groups gets its own. The rest share one, which has the severity of the worst among them.
fn groups(overview: &Overview, severity: Severity) -> Vec<Concern> {
    let worst = overview.groups.iter().take(MAX_NAMED).filter(|one| one.severity == severity);
    let mut all = Vec::from_iter(worst.map(|one| {
        let text = format!("Group {} is {}: {}", one.group, one.status, one.why);
        Concern {
            name: Some(one.group.to_string()),
            ..Concern::new(severity, ConcernSubject::Groups, text)
        }
    }));
    if overview.groups.get(MAX_NAMED).is_some_and(|next| next.severity == severity) {
        let more = overview.groups_total.saturating_sub(MAX_NAMED);
        let text = format!("{} in trouble", pluralize(more, "more group is", "more groups are"));
        all.push(Concern::new(severity, ConcernSubject::Groups, text));
    }
    all
}

/// Returns one concern for each of Weir's capacity limits that has been reached. It describes the
/// first tenant at the limit, such as a service or an event type, and counts the others.
fn limits(overview: &Overview) -> Vec<Concern> {
    let mut by_limit = BTreeMap::<&str, Vec<&LimitView>>::new();
    for view in &overview.limits {
        by_limit.entry(&view.limit).or_default().push(view);
    }
    let concerns = by_limit.into_values().map(|mut views| {
        // A tenant stays listed for a while after it has dropped below the limit. It is described
        // only if all have dropped, and is never counted.
        let first = views[0];
        views.retain(|view| !view.has_left());
        if views.is_empty() {
            views.push(first);
        }
        let (mut text, mut name) = (views[0].sentence(), views[0].service().map(str::to_owned));
        if let more @ 1.. = views.len() - 1 {
            text +=
                &format!(" ({} at it too)", pluralize(more, "more tenant is", "more tenants are"));
            name = None;
        }
        Concern { name, ..Concern::new(Severity::Warning, ConcernSubject::Limits, text) }
    });
    concerns.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::overview::Counts;

    /// Returns the concerns of an overview in which all is well, but for the fields in `changes`.
    fn concerns(changes: Value) -> Vec<String> {
        let mut overview = json!({
            "now": 0, "at": 0, "stale": false, "counts": Counts::default(), "total": 0,
            "services": [], "dependencies": [], "dependenciesTotal": 0, "groups": [],
            "groupsTotal": 0, "pauses": [], "pausesTotal": 0, "overrides": [], "overridesTotal": 0,
            "frozen": false, "idleRules": [], "idleRulesTotal": 0,
            "letters": {"at": 0, "full": false, "waiting": 3, "parked": 0, "services": 1},
            "alarms": {"at": 0, "waiting": 1, "escalated": 0, "oldestAgeMs": 0, "failingReceivers": []},
        });
        overview.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let overview: Overview = serde_json::from_value(overview).unwrap();
        DescribedOverview::from(overview).concerns.into_iter().map(|one| one.text).collect()
    }

    #[test]
    fn work_in_progress_is_no_concern_but_missing_figures_are() {
        assert_eq!(concerns(json!({})), [""; 0]);
        assert_eq!(concerns(json!({"alarms": null})), ["The state of the alarms is unknown"]);
    }

    #[test]
    fn a_rejected_config_file_is_the_first_warning() {
        let found = concerns(json!({"configWarning": "rejected", "frozen": true}));
        assert_eq!(found, ["rejected", "Automation is frozen for the whole fleet"]);
    }

    #[test]
    fn a_connect_cluster_that_cannot_be_listed_is_a_concern_without_any_service() {
        assert_eq!(concerns(json!({"connectProblems": ["refused"]})), ["refused"]);
    }

    #[test]
    fn each_limit_is_one_concern_however_many_tenants_are_at_it() {
        let at = |limit, name: &str| {
            let (tenant, problem) =
                (json!({"kind": "service", "name": name}), format!("{name} is full"));
            json!({"limit": limit, "tenant": tenant, "problem": problem, "cure": "mend it", "since": 0})
        };
        assert_eq!(
            concerns(
                json!({"limits": [at("letters", "a"), at("letters", "b"), at("probes", "c")]})
            ),
            [
                "At the limit on letters: a is full; mend it (1 more tenant is at it too)",
                "At the limit on probes: c is full; mend it",
            ]
        );
    }

    #[test]
    fn the_worst_groups_are_named_before_any_warning_and_the_others_are_counted() {
        let group = |name, status, severity| json!({"group": name, "status": status, "severity": severity, "why": "no commit"});
        let mut groups = ["a", "b", "c", "d"].map(|name| group(name, "stopped", "warning"));
        groups[0] = group("a", "stalled", "critical");
        assert_eq!(
            concerns(json!({"groups": groups, "groupsTotal": 9, "frozen": true})),
            [
                "Group a is stalled: no commit",
                "Group b is stopped: no commit",
                "Group c is stopped: no commit",
                "6 more groups are in trouble",
                "Automation is frozen for the whole fleet",
            ]
        );
    }
}
