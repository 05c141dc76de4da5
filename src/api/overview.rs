//! Builds the overview of the *fleet*, which is all services together: what is wrong, the worst
//! first, and which overrides are in force.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::budgets::BudgetView;
use super::fleet::{FleetView, GroupConcern, OverrideView, Severity, UnconfirmedRule};
use super::limits::LimitView;
use super::summary::{Pause, ServiceRow, ServiceSummary};
use super::wording::fleet_warning;
use crate::domain::delivery::{AlarmFigures, LetterFigures, ReceiverStatus};
use crate::events::{
    Command, DependencyName, DependencyStatus, Millis, ReceiverName, RuleName, ServiceName,
    ServiceStatus,
};

/// Each list other than the services has at most this many entries.
const MAX_LISTED: usize = 100;

/// The state of the whole fleet at a glance. A field that ends in `Total` gives the full length of
/// a list that is cut at 100 entries.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// The server's clock.
    pub now: Millis,
    /// When the views were written.
    pub at: Millis,
    /// Whether the figures are old, or Weir is behind its inputs.
    pub stale: bool,
    pub stale_reason: Option<String>,
    /// Says that the config file of the answering node is not in force, and why. It is null if the
    /// last reload succeeded, and for a token that is limited to some services.
    pub config_warning: Option<String>,
    /// The counts for the whole fleet, whatever the filters are.
    pub counts: Counts,
    /// How many services pass the filters.
    pub total: usize,
    /// One page of those services, the worst first.
    pub services: Vec<ServiceRow>,
    /// The dependencies, the worst first.
    pub dependencies: Vec<DependencyRow>,
    pub dependencies_total: usize,
    /// The dependencies that have a `max_rate`.
    #[serde(default)]
    pub budgets: Vec<BudgetView>,
    /// The watched groups in trouble that belong to no service, the worst first.
    pub groups: Vec<GroupConcern>,
    pub groups_total: usize,
    /// The worst 10 watched groups. The group of a service is among them only while it is in trouble.
    #[serde(default)]
    pub worst_groups: Vec<GroupConcern>,
    /// How many groups are watched.
    #[serde(default)]
    pub watched_groups: usize,
    /// The pauses, and the queues that are scaled to 0.
    pub pauses: Vec<Pause>,
    pub pauses_total: usize,
    /// The overrides in force, the newest first.
    pub overrides: Vec<OverrideView>,
    pub overrides_total: usize,
    /// Whether the whole fleet is frozen.
    pub frozen: bool,
    // These are the rules that select no known service, which may be a typing error.
    pub idle_rules: Vec<RuleName>,
    pub idle_rules_total: usize,
    #[serde(default)]
    pub unconfirmed_rules: Vec<UnconfirmedRule>,
    /// A sentence for each Kafka Connect cluster whose connectors cannot be listed, with the cause.
    #[serde(default)]
    pub connect_problems: Vec<String>,
    /// The limits that tenants are at, the oldest first.
    #[serde(default)]
    pub limits: Vec<LimitView>,
    /// The totals of dead letters, or null while a letter shard has not reported.
    pub letters: Option<LetterTotals>,
    /// The totals of alarms, or null while an alarm shard has not reported.
    pub alarms: Option<AlarmTotals>,
    /// Whether this covers only the services that the caller's token is limited to. Alarms belong to
    /// no service, so `alarms` is then null.
    #[serde(default)]
    pub limited: bool,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub services: usize,
    pub critical: usize,
    pub warning: usize,
    pub notice: usize,
    pub ok: usize,
    /// How many services are paused, or have a queue that is paused or scaled to 0.
    pub paused: usize,
    pub instances: usize,
    pub live_instances: usize,
    pub queues: usize,
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait, as on a compacted topic.
    #[serde(default)]
    pub upper_bound: bool,
    pub firing_rules: usize,
    pub statuses: BTreeMap<ServiceStatus, usize>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DependencyRow {
    pub name: DependencyName,
    /// The status that Weir's probe finds, or without a probe the worst that any service sees.
    pub status: DependencyStatus,
    pub latency_ms: Option<f64>,
    pub detail: Option<String>,
    pub probed: bool,
    /// How many services use the dependency.
    pub services: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LetterTotals {
    pub at: Millis,
    /// Whether the new letters of any service wait in Kafka for room.
    pub full: bool,
    pub waiting: u64,
    pub parked: u64,
    /// How many letters wait in Kafka for room. They are neither `waiting` nor `parked` yet.
    #[serde(default)]
    pub overflow: u64,
    /// How many services have waiting or parked letters.
    pub services: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AlarmTotals {
    pub at: Millis,
    pub waiting: u64,
    pub escalated: u64,
    pub oldest_age_ms: u64,
    pub failing_receivers: Vec<ReceiverName>,
}

/// What the overview needs of one shard's summary. A shard holds some services' dead letters.
#[derive(Clone, Deserialize)]
pub struct LetterShardSummary {
    pub(super) at: Millis,
    /// Whether the new letters of any service wait in Kafka for room.
    pub(super) full: bool,
    pub(super) services: BTreeMap<ServiceName, LetterFigures>,
}

/// The status of the fleet as a whole and the summaries of its services, as read together from
/// Redis.
#[derive(Clone)]
pub struct FleetSummary {
    pub fleet: FleetView,
    /// The summary of each service, sorted by name.
    pub services: Vec<ServiceSummary>,
}

/// All that an overview is built from. `letters` and `alarms` are `None` if they could not be read.
#[derive(Clone)]
pub struct FleetFigures {
    pub summary: FleetSummary,
    pub letters: Option<Vec<LetterShardSummary>>,
    pub alarms: Option<(Millis, AlarmFigures)>,
    /// Why the last reload of the answering node's config file was rejected.
    pub reload_error: Option<String>,
    pub is_limited: bool,
}

impl FleetSummary {
    /// Parses the fields of the fleet's table in Redis: one for the whole fleet, and one for each
    /// service. Returns `None` without the first, while Weir is still filling Redis.
    pub fn parse(mut fields: BTreeMap<String, String>) -> serde_json::Result<Option<Self>> {
        let Some(fleet) = fields.remove(FleetView::NAME) else { return Ok(None) };
        let services = fields.values().map(|json| serde_json::from_str(json));
        let services = services.collect::<Result<_, _>>()?;
        Ok(Some(Self { fleet: serde_json::from_str(&fleet)?, services }))
    }

    /// Returns the overrides of the fleet and of its services, the newest first.
    pub fn overrides(&self) -> Vec<&OverrideView> {
        let of_services = self.services.iter().flat_map(|service| &service.overrides);
        let mut all: Vec<_> = self.fleet.overrides.iter().chain(of_services).collect();
        all.sort_by_key(|active| Reverse(active.at));
        all
    }

    /// Builds the overview, which lists the services for which `is_wanted` is true. `alarms` has
    /// the time at which its figures were written. It and `letters` are `None` if they could not be
    /// read.
    pub fn overview(
        mut self,
        letters: Option<Vec<LetterShardSummary>>,
        alarms: Option<(Millis, AlarmFigures)>,
        is_wanted: impl Fn(&ServiceSummary) -> bool,
        now: Millis,
    ) -> Overview {
        for service in &mut self.services {
            let mut shards = letters.iter().flatten();
            if let Some(own) = shards.find_map(|shard| shard.services.get(&service.row.name)) {
                service.add_letters(own);
            }
        }
        let overrides = self.overrides();
        let overrides_total = overrides.len();
        let overrides = overrides.into_iter().take(MAX_LISTED).cloned().collect();
        self.services.sort_by_key(|ServiceSummary { row, .. }| {
            // The age of a healthy backlog flickers, and would shuffle the list every second.
            (row.severity, Reverse(row.age_ms.filter(|_| row.severity != Severity::Ok)))
        });
        let (counts, dependencies) = (self.counts(), self.dependencies());
        let Self { fleet, services } = self;
        let pauses = services.iter().flat_map(|service| &service.pauses);
        let (pauses_total, pauses) =
            (pauses.clone().count(), pauses.take(MAX_LISTED).cloned().collect());
        let services: Vec<_> =
            services.into_iter().filter(is_wanted).map(|summary| summary.row).collect();
        let (letters, alarms) = (letters.as_deref().map(letter_totals), alarms.map(alarm_totals));
        let parts = [
            ("dead letters", letters.as_ref().map(|all| all.at)),
            ("alarms", alarms.as_ref().map(|all| all.at)),
        ];
        let outdated =
            parts.into_iter().find(|(_, at)| at.is_some_and(|at| now - at > FleetView::MAX_AGE));
        let stale_reason = fleet_warning(&fleet, now).or(outdated
            .map(|(part, _)| format!("The figures of {part} are old: no node is writing them.")));
        Overview {
            now,
            at: fleet.at,
            stale: stale_reason.is_some(),
            stale_reason,
            config_warning: None,
            counts,
            total: services.len(),
            services,
            dependencies_total: dependencies.len(),
            dependencies: dependencies.into_iter().take(MAX_LISTED).collect(),
            budgets: fleet.budgets,
            groups: fleet.groups,
            groups_total: fleet.groups_total,
            worst_groups: fleet.worst_groups,
            watched_groups: fleet.watched_groups,
            pauses,
            pauses_total,
            overrides,
            overrides_total,
            frozen: fleet.overrides.iter().any(|active| active.request.command == Command::Freeze),
            idle_rules_total: fleet.idle_rules.len(),
            idle_rules: fleet.idle_rules.into_iter().take(MAX_LISTED).collect(),
            unconfirmed_rules: fleet.unconfirmed_rules,
            connect_problems: fleet.connect_problems,
            limits: fleet.limits,
            letters,
            alarms,
            limited: false,
        }
    }

    fn counts(&self) -> Counts {
        let mut all = Counts { services: self.services.len(), ..Counts::default() };
        let mut firing = BTreeSet::new();
        for ServiceSummary { row, pauses, rules, .. } in &self.services {
            *match row.severity {
                Severity::Critical => &mut all.critical,
                Severity::Warning => &mut all.warning,
                Severity::Notice => &mut all.notice,
                Severity::Ok => &mut all.ok,
            } += 1;
            *all.statuses.entry(row.status).or_default() += 1;
            all.paused += usize::from(!pauses.is_empty());
            all.instances += row.instances;
            all.live_instances += row.live_instances;
            all.queues += row.queues;
            all.lag = all.lag.into_iter().chain(row.lag).reduce(u64::saturating_add);
            all.upper_bound |= row.upper_bound;
            // A rule `acts` if it fires, and is no dry run.
            firing.extend(rules.iter().filter(|rule| rule.acts()).map(|rule| &rule.name));
        }
        let of_groups = self.fleet.group_rules.iter().filter(|rule| !rule.dry_run);
        all.firing_rules = firing.len() + of_groups.filter(|rule| rule.firing_count() > 0).count();
        all
    }

    fn dependencies(&self) -> Vec<DependencyRow> {
        let mut seen: BTreeMap<_, (DependencyStatus, usize)> =
            self.fleet.dependencies.keys().map(|name| (name, Default::default())).collect();
        for (name, status) in self.services.iter().flat_map(|service| &service.dependencies) {
            let (worst, users) = seen.entry(name).or_default();
            (*worst, *users) = (*status.max(worst), *users + 1);
        }
        let row = |(name, (worst, services)): (&DependencyName, _)| {
            let probe = self.fleet.dependencies.get(name);
            DependencyRow {
                name: name.clone(),
                status: probe.map_or(worst, |probe| probe.status),
                latency_ms: probe.and_then(|probe| probe.latency_ms),
                detail: probe.and_then(|probe| probe.detail.clone()),
                probed: probe.is_some(),
                services,
            }
        };
        let mut rows: Vec<_> = seen.into_iter().map(row).collect();
        // The worst dependencies come first, and those that are up come last.
        rows.sort_by_key(|row| (row.status == DependencyStatus::Up, Reverse(row.status)));
        rows
    }
}

fn letter_totals(shards: &[LetterShardSummary]) -> LetterTotals {
    let services = shards.iter().flat_map(|shard| shard.services.values());
    LetterTotals {
        at: shards.iter().map(|shard| shard.at).min().unwrap_or_default(),
        full: shards.iter().any(|shard| shard.full),
        waiting: services.clone().map(|figures| figures.waiting).sum(),
        overflow: services.clone().map(|figures| figures.overflow).sum(),
        parked: services.clone().map(|figures| figures.parked).sum(),
        services: services.filter(|figures| figures.waiting + figures.parked > 0).count(),
    }
}

fn alarm_totals((at, figures): (Millis, AlarmFigures)) -> AlarmTotals {
    let AlarmFigures { waiting, escalated, oldest_age_ms, receivers, .. } = figures;
    // The statuses after `Up` are `Failing`, `Silent` and `Down`.
    let failing =
        receivers.into_iter().filter(|(_, receiver)| receiver.status > ReceiverStatus::Up);
    let failing_receivers = failing.map(|(name, _)| name).collect();
    AlarmTotals { at, waiting, escalated, oldest_age_ms, failing_receivers }
}
