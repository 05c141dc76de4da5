//! A service in a few hundred bytes, with what is wrong with it in words. The overview reads these,
//! so its cost does not grow with the number of instances.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fleet::{
    ControlState, OverrideView, QueueView, RuleState, RuleView, ServiceView, Severity,
};
use crate::domain::delivery::LetterFigures;
use crate::domain::fleet::{counted, who};
use crate::events::{
    Command, DecisionSource, DependencyName, DependencyStatus, GroupStatus, Millis, QueueName,
    ServiceName, ServiceStatus,
};

const MOST_CONCERNS: usize = 5;
const CONCERN_BYTES: usize = 240;

/// A line of the overview.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceRow {
    pub name: ServiceName,
    pub description: Option<String>,
    pub status: ServiceStatus,
    pub severity: Severity,
    /// What is out of the ordinary, the worst first.
    pub why: Vec<String>,
    /// How many milder concerns `why` leaves out.
    #[serde(default)]
    pub more_why: usize,
    /// Whether the service as a whole is paused.
    pub paused: bool,
    /// The queues that are paused, or scaled to 0.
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
    /// Of its oldest record that waits.
    pub age_ms: Option<u64>,
    pub control: Option<ControlState>,
    pub waiting_letters: u64,
    pub parked_letters: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    pub service: ServiceName,
    /// Null for the whole service.
    pub queue: Option<QueueName>,
    /// Whether the queue stands still because its total is 0, and not by a pause.
    #[serde(default)]
    pub scaled_to_zero: bool,
    /// `override` or `rule:NAME`; for a total of 0 also `autoscale`.
    #[schema(value_type = String)]
    pub source: DecisionSource,
    pub reason: Option<String>,
    pub expires_at: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceSummary {
    pub row: ServiceRow,
    /// Of each of the row's `why`.
    severities: Vec<Severity>,
    /// The names of its queues, groups and topics, to search in.
    pub terms: String,
    pub pauses: Vec<Pause>,
    pub overrides: Vec<OverrideView>,
    pub rules: Vec<RuleView>,
    pub dependencies: BTreeMap<DependencyName, DependencyStatus>,
}

impl ServiceSummary {
    /// Its name in the fleet's table. No service's name has a tab.
    pub fn field(service: &str) -> String {
        format!("{service}\t")
    }

    /// `verdict` gives that on a queue's lag, with its reason. `pause` is that of the whole service.
    pub fn of(
        view: &ServiceView,
        pause: Option<Pause>,
        verdict: impl Fn(&QueueView) -> Option<(GroupStatus, String)>,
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
            live_instances: instances.clone().filter(|one| one.alive).count(),
            ready_instances: instances.filter(|one| one.ready).count(),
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
        let mut digest = Self {
            row,
            severities: Vec::new(),
            terms: names.collect::<Vec<_>>().join("\t"),
            pauses: pause.map_or_else(|| queue_pauses(view), |whole| vec![whole]),
            overrides: view.overrides.clone(),
            rules: view.rules.clone(),
            dependencies: view.dependencies.clone(),
        };
        digest.judge_instances(view);
        digest.judge_queues(view, verdict);
        digest.judge_surroundings(view);
        digest
    }

    /// Letters are another shard's, so the reader adds them.
    pub fn add_letters(&mut self, &LetterFigures { waiting, parked, .. }: &LetterFigures) {
        (self.row.waiting_letters, self.row.parked_letters) = (waiting, parked);
        for (count, severity, state) in
            [(parked, Severity::Warning, "parked"), (waiting, Severity::Notice, "to be retried")]
        {
            if count > 0 {
                self.note(severity, format!("{} {state}", counted(count as usize, "letter")));
            }
        }
    }

    fn note(&mut self, severity: Severity, mut why: String) {
        if why.len() > CONCERN_BYTES {
            why.replace_range(why.floor_char_boundary(CONCERN_BYTES).., "…");
        }
        let place = self.severities.partition_point(|other| *other <= severity);
        self.severities.insert(place, severity);
        self.row.why.insert(place, why);
        self.row.more_why += self.severities.len().saturating_sub(MOST_CONCERNS);
        self.severities.truncate(MOST_CONCERNS);
        self.row.why.truncate(MOST_CONCERNS);
        self.row.severity = self.severities[0];
    }

    fn judge_instances(&mut self, view: &ServiceView) {
        let failing = view.instances.iter().filter(|one| !one.ready).max_by_key(|one| one.since);
        let cause = failing.map(|one| {
            format!(" ({}: {})", one.instance, one.problem.as_ref().unwrap_or(&one.reason))
        });
        let (cause, all) = (cause.unwrap_or_default(), counted(self.row.instances, "instance"));
        let mut unready = view.instances.iter().filter(|one| one.alive && !one.ready);
        let holding = unready.find_map(|one| Some((&one.instance, one.problem.as_ref()?)));
        match view.status {
            ServiceStatus::Down => {
                self.note(Severity::Critical, format!("no instance is live{cause}"));
            }
            ServiceStatus::Degraded => {
                let ready = self.row.ready_instances;
                self.note(Severity::Warning, format!("{ready} of {all} ready{cause}"));
            }
            // An instance that holds stays in this status for as long as its problem lasts.
            ServiceStatus::Starting | ServiceStatus::Up if let Some((id, problem)) = holding => {
                self.note(Severity::Warning, format!("{id} is not ready: {problem}"));
            }
            ServiceStatus::Up => {}
            ServiceStatus::Starting => self.note(Severity::Notice, "it is starting".into()),
            ServiceStatus::Idle => self.note(Severity::Notice, "every instance has left".into()),
            ServiceStatus::Unknown => {
                self.note(Severity::Notice, "nothing is known of any instance".into());
            }
        }
        let late = view.instances.iter().filter(|one| one.control == Some(ControlState::Overdue));
        let cause = late.clone().find_map(|one| Some((&one.instance, one.unapplied.as_ref()?)));
        let cause = cause.map(|(id, clause)| format!(": {id} {clause}")).unwrap_or_default();
        if let late @ 1.. = late.count() {
            let why = format!("a command is not applied by {late} of {all}{cause}");
            self.note(Severity::Warning, why);
        } else if view.control == Some(ControlState::Overdue) {
            let cause = view.queues.iter().find_map(|queue| queue.unapplied.as_ref());
            let cause = cause.map(|clause| format!(": {clause}")).unwrap_or_default();
            self.note(Severity::Warning, format!("a command is not in effect{cause}"));
        }
    }

    fn judge_queues(
        &mut self,
        view: &ServiceView,
        verdict: impl Fn(&QueueView) -> Option<(GroupStatus, String)>,
    ) {
        for queue in view.queues.iter().filter(|queue| queue.status != GroupStatus::Ok) {
            let Some((status, reason)) = verdict(queue) else { continue };
            let is_paused = queue.status == GroupStatus::Paused;
            let severity = match status {
                // While it is paused, this says that retention is about to delete what waits.
                GroupStatus::Stalled => Severity::Critical,
                _ if is_paused => continue,
                GroupStatus::Stopped => Severity::Critical,
                GroupStatus::Growing | GroupStatus::Rewound => Severity::Warning,
                GroupStatus::Ok | GroupStatus::Paused | GroupStatus::Unknown => continue,
            };
            self.note(severity, format!("queue {} is {status}: {reason}", queue.name));
        }
        for queue in &view.queues {
            let Some(why) = &queue.offsets_at_risk else { continue };
            self.note(
                Severity::Warning,
                format!("the offsets of queue {} may expire: {why}", queue.name),
            );
        }
        for Pause { queue, scaled_to_zero, source, reason, .. } in self.pauses.clone() {
            let what = queue.map(|name| format!("queue {name} is ")).unwrap_or_default();
            let why = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
            let is_meant = matches!(source, DecisionSource::Override | DecisionSource::Autoscale);
            let severity = if is_meant { Severity::Notice } else { Severity::Warning };
            let state = if scaled_to_zero { "scaled to 0" } else { "paused" };
            self.note(severity, format!("{what}{state} by {}{why}", who(&source)));
        }
    }

    fn judge_surroundings(&mut self, view: &ServiceView) {
        for (name, status) in &view.dependencies {
            if *status >= DependencyStatus::Overloaded {
                self.note(Severity::Warning, format!("dependency {name} is {status}"));
            }
        }
        for rule in view.rules.iter().filter(|rule| rule.acts()) {
            let is_its = |pause: &Pause| pause.source.rule() == Some(&rule.name);
            if !self.pauses.iter().any(is_its) {
                self.note(Severity::Warning, format!("rule {} is {}", rule.name, rule.state));
            }
        }
        for OverrideView { order, .. } in &view.overrides {
            let why = match (order.command, order.consumers) {
                (Command::Scale, Some(0)) if self.pauses.iter().any(|it| it.scaled_to_zero) => {
                    continue;
                }
                (Command::Scale, Some(total)) => format!("scaled to {total} by an override"),
                (Command::Freeze, _) => "its automation is frozen".into(),
                (Command::Resume, _) => "a forced resume overrules its rules".into(),
                _ => continue,
            };
            let what = order.queue.as_ref().map(|name| format!("queue {name}: "));
            self.note(Severity::Notice, what.unwrap_or_default() + &why);
        }
    }
}

fn queue_pauses(view: &ServiceView) -> Vec<Pause> {
    let pause = |queue: &QueueView| Pause {
        service: view.name.clone(),
        queue: Some(queue.name.clone()),
        scaled_to_zero: !queue.paused,
        source: queue.source.clone(),
        reason: queue.reason.clone(),
        expires_at: queue.expires_at,
    };
    view.queues.iter().filter(|queue| queue.is_stopped()).map(pause).collect()
}
