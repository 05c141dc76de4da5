//! Summarises a service in a few hundred bytes, and says in words what is wrong with it.
//!
//! The overview of all services reads only summaries, and not each service's full `ServiceView`, so
//! its cost does not grow with the number of instances.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fleet::{
    ControlState, GroupConcern, OverrideView, QueueView, RuleState, RuleView, ServiceView, Severity,
};
use super::wording::for_queues;
use crate::domain::delivery::LetterFigures;
use crate::domain::fleet::counted;
use crate::events::{
    Command, DecisionSource, DependencyName, DependencyStatus, GroupName, GroupStatus, Labels,
    Millis, QueueName, RuleName, ServiceName, ServiceStatus,
};

/// A summary keeps only this many concerns, the worst ones. A concern is one phrase about what is
/// wrong.
const MAX_CONCERNS: usize = 5;
/// A longer concern is cut, and ends in `…`.
const MAX_CONCERN_BYTES: usize = 240;

/// One service in the overview.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceRow {
    pub name: ServiceName,
    pub description: Option<String>,
    pub status: ServiceStatus,
    pub severity: Severity,
    /// What is out of the ordinary, the worst first. It has at most five entries.
    pub why: Vec<String>,
    /// How many milder concerns `why` leaves out.
    #[serde(default)]
    pub more_why: usize,
    /// Whether the service as a whole is paused.
    pub paused: bool,
    /// How many queues are paused or scaled to 0.
    pub paused_queues: usize,
    pub queues: usize,
    pub instances: usize,
    pub live_instances: usize,
    pub ready_instances: usize,
    pub consumers: Option<u64>,
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait, as on a compacted topic.
    #[serde(default)]
    pub upper_bound: bool,
    /// How long the oldest waiting record has waited.
    pub age_ms: Option<u64>,
    pub control: Option<ControlState>,
    pub waiting_letters: u64,
    pub parked_letters: u64,
}

/// A pause of a service or a queue, or a total of 0 consumers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    pub service: ServiceName,
    /// The queue, or null for the whole service.
    pub queue: Option<QueueName>,
    /// Whether the queue is stopped by a total of 0, and not by a pause.
    #[serde(default)]
    pub scaled_to_zero: bool,
    /// The cause: `override`, `rule:NAME` or `schedule:NAME`, and for a total of 0 also `autoscale`.
    #[schema(value_type = String)]
    pub source: DecisionSource,
    /// The source in words, such as `rule db-down`.
    #[serde(default)]
    pub actor: String,
    pub reason: Option<String>,
    pub expires_at: Option<Millis>,
}

/// What the routes that cover all services read of a service, in place of its full view.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceSummary {
    pub row: ServiceRow,
    /// The severity of each entry in `row.why`.
    severities: Vec<Severity>,
    /// The names of the service's queues, groups and topics, and its labels as `KEY=VALUE`, joined
    /// by tabs for searching.
    pub terms: String,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// The consumer groups of the service's queues.
    #[serde(default)]
    pub groups: Vec<GroupName>,
    /// Those of the groups that are in trouble.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub troubled_groups: Vec<GroupConcern>,
    /// The topics that the service consumes.
    #[serde(default)]
    pub topics: Vec<String>,
    pub pauses: Vec<Pause>,
    pub overrides: Vec<OverrideView>,
    /// The rules, apart from the resting ones.
    pub rules: Vec<RuleView>,
    /// The rules for many services that are quiet here or have no data. Most rules are, so only
    /// their names are kept.
    #[serde(default, rename = "resting", skip_serializing_if = "BTreeMap::is_empty")]
    pub resting_rules: BTreeMap<RuleState, Vec<RuleName>>,
    pub dependencies: BTreeMap<DependencyName, DependencyStatus>,
}

impl ServiceSummary {
    /// Returns the summary's name in its Redis hash. That hash also holds the overall status, named
    /// `status`, so a tab is appended in case a service has that name.
    pub fn field(service: &str) -> String {
        format!("{service}\t")
    }

    /// Summarises a view. `pause` is the pause of the whole service, and `lag_status` gives the
    /// status of a queue's lag with its reason.
    pub fn new(
        view: &ServiceView,
        pause: Option<Pause>,
        lag_status: impl Fn(&QueueView) -> Option<(GroupStatus, String)>,
    ) -> Self {
        let (queues, instances) = (view.queues.iter(), view.instances.iter());
        let row = ServiceRow {
            name: view.name.clone(),
            description: view.description.clone(),
            status: view.status,
            severity: Severity::Ok,
            why: Vec::new(),
            more_why: 0,
            paused: view.paused,
            paused_queues: queues.clone().filter(|queue| queue.is_stopped()).count(),
            queues: queues.len(),
            instances: instances.len(),
            live_instances: instances.clone().filter(|instance| instance.alive).count(),
            ready_instances: instances.filter(|instance| instance.ready).count(),
            consumers: (queues.clone().filter_map(|queue| queue.consumers.map(u64::from)))
                .reduce(u64::saturating_add),
            lag: view.lag,
            upper_bound: view.upper_bound,
            age_ms: queues.clone().filter_map(|queue| queue.age_ms).max(),
            control: view.control,
            waiting_letters: 0,
            parked_letters: 0,
        };
        let names = queues.flat_map(|queue| {
            let topics = queue.topics.iter().map(String::as_str);
            [queue.name.as_str()].into_iter().chain(queue.group.as_deref()).chain(topics)
        });
        let labels = view.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let mut summary = Self {
            row,
            severities: Vec::new(),
            terms: names.map(str::to_owned).chain(labels).collect::<Vec<_>>().join("\t"),
            labels: view.labels.clone(),
            groups: view.queues.iter().flat_map(|queue| queue.groups().cloned()).collect(),
            troubled_groups: Vec::new(),
            topics: Vec::new(),
            pauses: pause.map_or_else(|| queue_pauses(view), |whole| vec![whole]),
            overrides: view.overrides.clone(),
            rules: Vec::new(),
            resting_rules: BTreeMap::new(),
            dependencies: view.dependencies.clone(),
        };
        for rule in &view.rules {
            if rule.shared && matches!(rule.state, RuleState::Quiet | RuleState::NoData) {
                summary.resting_rules.entry(rule.state).or_default().push(rule.name.clone());
            } else {
                summary.rules.push(rule.clone());
            }
        }
        summary.check_instances(view);
        // A limit alert stays listed for a while after the service has left the limit.
        for limit in &view.limits {
            let is = if limit.has_left() { "was" } else { "is" };
            summary
                .add_concern(Severity::Warning, format!("it {is} at the limit on {}", limit.limit));
        }
        summary.check_queues(view, lag_status);
        summary.check_pauses();
        summary.check_dependencies(view);
        summary.check_rules(view);
        summary.check_overrides(view);
        summary
    }

    /// Adds the counts of dead letters. Another task, perhaps on another node, holds those, so they
    /// are added when the summary is read.
    pub fn add_letters(&mut self, figures: &LetterFigures) {
        let LetterFigures { waiting, parked, overflow, .. } = *figures;
        (self.row.waiting_letters, self.row.parked_letters) = (waiting, parked);
        for (count, severity, state) in [
            (overflow, Severity::Warning, "waiting in Kafka for room"),
            (parked, Severity::Warning, "parked"),
            (waiting, Severity::Notice, "to be retried"),
        ] {
            if count > 0 {
                self.add_concern(
                    severity,
                    format!("{} {state}", counted(count as usize, "letter")),
                );
            }
        }
    }

    /// Inserts a concern by its severity, and drops the mildest if there are too many.
    fn add_concern(&mut self, severity: Severity, mut why: String) {
        if why.len() > MAX_CONCERN_BYTES {
            why.replace_range(why.floor_char_boundary(MAX_CONCERN_BYTES).., "…");
        }
        let index = self.severities.partition_point(|other| *other <= severity);
        self.severities.insert(index, severity);
        self.row.why.insert(index, why);
        self.row.more_why += self.severities.len().saturating_sub(MAX_CONCERNS);
        self.severities.truncate(MAX_CONCERNS);
        self.row.why.truncate(MAX_CONCERNS);
        self.row.severity = self.severities[0];
    }

    fn check_instances(&mut self, view: &ServiceView) {
        let failing = view
            .instances
            .iter()
            .filter(|instance| !instance.ready)
            .max_by_key(|instance| instance.since);
        let cause = failing.map(|instance| {
            format!(
                " ({}: {})",
                instance.instance,
                instance.problem.as_ref().unwrap_or(&instance.reason)
            )
        });
        let (cause, all) = (cause.unwrap_or_default(), counted(self.row.instances, "instance"));
        let mut unready =
            view.instances.iter().filter(|instance| instance.alive && !instance.ready);
        let stuck =
            unready.find_map(|instance| Some((&instance.instance, instance.problem.as_ref()?)));
        // A health page that warns is the concern only while every instance is ready.
        let warning = (view.instances.iter().find(|instance| instance.status == "degraded"))
            .filter(|_| view.instances.iter().all(|instance| instance.ready));
        match view.status {
            ServiceStatus::Down => {
                self.add_concern(Severity::Critical, format!("no instance is live{cause}"));
            }
            ServiceStatus::Degraded if let Some(one) = warning => {
                let concern = format!("{} is degraded: {}", one.instance, one.reason);
                self.add_concern(Severity::Warning, concern);
            }
            ServiceStatus::Degraded => {
                let ready = self.row.ready_instances;
                self.add_concern(Severity::Warning, format!("{ready} of {all} ready{cause}"));
            }
            // An instance that reports a problem keeps its status while the problem lasts.
            ServiceStatus::Starting | ServiceStatus::Up if let Some((id, problem)) = stuck => {
                self.add_concern(Severity::Warning, format!("{id} is not ready: {problem}"));
            }
            ServiceStatus::Up => {}
            ServiceStatus::Starting => self.add_concern(Severity::Notice, "it is starting".into()),
            ServiceStatus::Idle => {
                self.add_concern(Severity::Notice, "every instance has left".into())
            }
            ServiceStatus::Unknown if let Some(why) = &view.why_unknown => {
                self.add_concern(Severity::Warning, why.clone());
            }
            ServiceStatus::Unknown => {
                self.add_concern(Severity::Notice, "nothing is known of any instance".into());
            }
        }
        // `unapplied` says in words why a command does not count as applied.
        let late = view
            .instances
            .iter()
            .filter(|instance| instance.control == Some(ControlState::Overdue));
        let cause = late
            .clone()
            .find_map(|instance| Some((&instance.instance, instance.unapplied.as_ref()?)));
        let cause = cause.map(|(id, clause)| format!(": {id} {clause}")).unwrap_or_default();
        if let late @ 1.. = late.count() {
            let why = format!("a command is not applied by {late} of {all}{cause}");
            self.add_concern(Severity::Warning, why);
        } else if view.control == Some(ControlState::Overdue) {
            let cause = view.queues.iter().find_map(|queue| queue.unapplied.as_ref());
            let cause = cause.map(|clause| format!(": {clause}")).unwrap_or_default();
            self.add_concern(Severity::Warning, format!("a command is not in effect{cause}"));
        }
    }

    fn check_queues(
        &mut self,
        view: &ServiceView,
        lag_status: impl Fn(&QueueView) -> Option<(GroupStatus, String)>,
    ) {
        for queue in view.queues.iter().filter(|queue| queue.status != GroupStatus::Ok) {
            let Some((status, reason)) = lag_status(queue) else { continue };
            let is_paused = queue.status == GroupStatus::Paused;
            let severity = match status {
                // For a paused queue, this means that retention is about to delete waiting records.
                GroupStatus::Stalled => Severity::Critical,
                _ if is_paused => continue,
                GroupStatus::Stopped => Severity::Critical,
                GroupStatus::Growing | GroupStatus::Rewound => Severity::Warning,
                GroupStatus::Ok | GroupStatus::Paused | GroupStatus::Unknown => continue,
            };
            self.add_concern(severity, format!("queue {} is {status}: {reason}", queue.name));
        }
        for queue in view.queues.iter().filter(|queue| !queue.is_stopped()) {
            // A dependency's budget is always in force, and is news only while it limits the queue.
            let throttle = (queue.throttle.as_ref())
                .filter(|it| it.is_limiting || !matches!(it.source, DecisionSource::Dependency(_)));
            if let Some(throttle) = throttle {
                let why = format!("queue {} is {}", queue.name, throttle.effect);
                self.add_concern(Severity::Notice, why);
            }
        }
        for queue in &view.queues {
            let Some(why) = &queue.offsets_at_risk else { continue };
            self.add_concern(
                Severity::Warning,
                format!("the offsets of queue {} may expire: {why}", queue.name),
            );
        }
    }

    fn check_pauses(&mut self) {
        for Pause { queue, scaled_to_zero, source, actor, reason, .. } in self.pauses.clone() {
            let what = queue.map(|name| format!("queue {name} is ")).unwrap_or_default();
            let why = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
            let is_intended = matches!(
                source,
                DecisionSource::Override | DecisionSource::Autoscale | DecisionSource::Schedule(_)
            );
            let severity = if is_intended { Severity::Notice } else { Severity::Warning };
            let state = if scaled_to_zero { "scaled to 0" } else { "paused" };
            self.add_concern(severity, format!("{what}{state} by {actor}{why}"));
        }
    }

    fn check_dependencies(&mut self, view: &ServiceView) {
        for (name, status) in &view.dependencies {
            if *status >= DependencyStatus::Overloaded {
                self.add_concern(Severity::Warning, format!("dependency {name} is {status}"));
            }
        }
    }

    /// Names the firing rules that are not dry runs, and that no pause has named already.
    fn check_rules(&mut self, view: &ServiceView) {
        for rule in view.rules.iter().filter(|rule| rule.acts()) {
            let is_by_rule = |pause: &Pause| pause.source.rule() == Some(&rule.name);
            if !self.pauses.iter().any(is_by_rule) {
                self.add_concern(
                    Severity::Warning,
                    format!("rule {} is {}{}", rule.name, rule.state, for_queues(rule)),
                );
            }
        }
    }

    fn check_overrides(&mut self, view: &ServiceView) {
        for OverrideView { request, .. } in &view.overrides {
            // `check_pauses` has already named the pauses and the queues that are scaled to 0.
            let why = match (request.command, request.consumers) {
                (Command::Scale, Some(0))
                    if self.pauses.iter().any(|pause| pause.scaled_to_zero) =>
                {
                    continue;
                }
                (Command::Scale, Some(total)) => format!("scaled to {total} by an override"),
                (Command::Freeze, _) => "its automation is frozen".into(),
                (Command::DisableRule, _) if let Some(rule) = &request.rule => {
                    format!("rule {rule} is switched off for it")
                }
                (Command::Resume, _) => "a forced resume overrules its rules".into(),
                _ => continue,
            };
            let what = request.queue.as_ref().map(|name| format!("queue {name}: "));
            self.add_concern(Severity::Notice, what.unwrap_or_default() + &why);
        }
    }
}

fn queue_pauses(view: &ServiceView) -> Vec<Pause> {
    let pause = |queue: &QueueView| Pause {
        service: view.name.clone(),
        queue: Some(queue.name.clone()),
        scaled_to_zero: !queue.paused,
        source: queue.source.clone(),
        actor: queue.actor.clone(),
        reason: queue.reason.clone(),
        expires_at: queue.expires_at,
    };
    view.queues.iter().filter(|queue| queue.is_stopped()).map(pause).collect()
}
