//! Builds the *views* that the API returns: the JSON for each service, and for the fleet, which is
//! all services together. It only reads the `Fleet` state, and `fleet_schedule` decides which views
//! are due.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::budgets::budget_views;
use super::fleet::{
    AutoscaleView, BehindPartition, DependencyView, FleetView, GroupConcern, GroupRank,
    InstanceView, QueueView, ScheduleView, ServiceView, ThrottleView, UnconfirmedRule,
};
use super::fleet_schedule::Refresh;
use super::group_rules::group_rule_views;
use super::limits::limit_views;
use super::moves::MoveView;
use super::override_views::override_views;
use super::rule_views::RuleProjection;
use super::schedules::{schedule_views, service_schedules};
use super::summary::{Pause, ServiceSummary};
use super::view::{Table, View, ViewChange};
use super::wording::actor;
use crate::domain::fleet::{ControlState, Evidence, Fleet, Instance, Service, Signals, counted};
use crate::domain::limits::Tenant;
use crate::domain::probe::ProbeState;
use crate::domain::rates::per_second;
use crate::events::{
    DecisionSource, DependencyName, GroupLag, HealthStatus, InstanceId, Millis, QueueName,
    RuleName, ServiceName, mask,
};

/// The fleet's view names at most this many groups in trouble.
const MAX_GROUPS: usize = 100;

/// Rebuilds the views that are due, and appends them to `views`.
pub fn refresh_views(fleet: &Fleet, due: Refresh, now: Millis, views: &mut Vec<ViewChange>) {
    if due.includes_fleet {
        let view = Some(View::Fleet(Arc::new(fleet_view(fleet, now))));
        views.push(ViewChange { table: Table::Fleet, name: FleetView::NAME.into(), view });
    }
    if due.services.is_empty() {
        return;
    }
    let schedules = schedule_views(fleet, now);
    for service in due.services {
        let projection = ServiceProjection {
            fleet,
            service,
            schedules: &schedules,
            evidence: service.evidence(),
            signals: fleet.signals(service, now),
        };
        let view = projection.service_view();
        let mut summary = ServiceSummary::new(&view, service_pause(service), |queue| {
            let lag = fleet.lag().queue(queue.group.as_ref()?, &queue.topics)?;
            Some((lag.status, lag.reason))
        });
        summary.topics = consumed_topics(fleet, service);
        summary.troubled_groups = (summary.groups.iter())
            .filter_map(|group| fleet.lag().group(group))
            .filter(|lag| GroupRank::from(&***lag).is_in_trouble())
            .map(|lag| GroupConcern::new(lag, Some(service.name())))
            .collect();
        views.extend(service_changes(service.name(), Some((view, summary))));
    }
}

/// Returns the topics of a service's queues. A queue that names none has those of its group.
fn consumed_topics(fleet: &Fleet, service: &Service) -> Vec<String> {
    let mut topics = BTreeSet::new();
    for queue in service.metadata().queues().values() {
        let group = queue.group.as_ref().filter(|_| queue.topics.is_empty());
        let lag = group.and_then(|group| fleet.lag().group(group));
        topics.extend(lag.iter().flat_map(|lag| &lag.partitions).map(|one| one.topic.to_string()));
        topics.extend(queue.topics.iter().cloned());
    }
    topics.into_iter().collect()
}

/// Returns the changes that write a service's view and summary, or with `None` delete them.
pub fn service_changes(
    name: &ServiceName,
    views: Option<(ServiceView, ServiceSummary)>,
) -> [ViewChange; 2] {
    let (view, summary) = views.unzip();
    let (view, summary) =
        (view.map(Arc::new).map(View::Service), summary.map(Arc::new).map(View::Summary));
    [
        ViewChange { table: Table::Services, name: name.to_string(), view },
        ViewChange { table: Table::Fleet, name: ServiceSummary::field(name), view: summary },
    ]
}

fn fleet_view(fleet: &Fleet, now: Millis) -> FleetView {
    let (settings, unprobed) = (fleet.settings(), ProbeState::default());
    let dependencies =
        settings.dependencies.iter().filter(|it| it.is_probed()).flat_map(|dependency| {
            let probe = fleet.dependencies().get(&dependency.name).unwrap_or(&unprobed);
            dependency_views(&dependency.name, probe, now)
        });
    let ranked = ranked_groups(fleet);
    let is_in_trouble = |lag: &GroupLag| GroupRank::from(lag).is_in_trouble();
    let concern = |(lag, owner): &(&GroupLag, Option<&ServiceName>)| GroupConcern::new(lag, *owner);
    let unowned = ranked.iter().filter(|(lag, owner)| owner.is_none() && is_in_trouble(lag));
    // A service's row already shows its groups that are well.
    let worst = ranked.iter().filter(|(lag, owner)| owner.is_none() || is_in_trouble(lag));
    let watermarks = fleet.watermarks();
    let behind = (watermarks.behind(now).into_iter())
        .map(|(topic, partition, watermark)| BehindPartition { topic, partition, watermark });
    FleetView {
        groups_total: unowned.clone().count(),
        groups: unowned.take(MAX_GROUPS).map(concern).collect(),
        worst_groups: worst.take(GroupConcern::MAX_WORST).map(concern).collect(),
        watched_groups: ranked.len(),
        connect_problems: fleet.connect_problems().map(str::to_owned).collect(),
        limits: limit_views(fleet.limit_alerts().iter()),
        unconfirmed_rules: (fleet.guards().waiting())
            .map(|(rule, reason)| UnconfirmedRule { rule: rule.clone(), reason: reason.into() })
            .collect(),
        schedules: schedule_views(fleet, now),
        at: now,
        progress: watermarks.slowest().time(),
        current: watermarks.is_current(now),
        behind: behind.collect(),
        overrides: override_views(fleet.overrides()),
        moves: (fleet.moves())
            .map(|one| {
                MoveView::new(one, actor(&DecisionSource::Override, one.request.by.as_deref()))
            })
            .collect(),
        dependencies: dependencies.collect(),
        budgets: budget_views(fleet),
        idle_rules: idle_rules(fleet),
        group_rules: group_rule_views(fleet),
    }
}

/// Returns the watched groups, the worst first, each with a service that has it as a queue's group.
fn ranked_groups(fleet: &Fleet) -> Vec<(&GroupLag, Option<&ServiceName>)> {
    let owners = fleet.services().iter().flat_map(|service| {
        let queues = service.metadata().queues().values();
        queues.flat_map(move |queue| queue.groups().map(move |group| (group, service.name())))
    });
    let owners = BTreeMap::from_iter(owners);
    let groups = fleet.lag().groups().map(|lag| (&**lag, owners.get(&lag.group).copied()));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(lag, _)| GroupRank::from(*lag).sort_key());
    groups
}

/// Returns the rules that select no known service, and so may have a typing error. A pattern is
/// under no such suspicion while Weir knows no service at all.
fn idle_rules(fleet: &Fleet) -> Vec<RuleName> {
    let mut known = fleet.services().iter().filter(|service| service.is_known()).peekable();
    let is_any_known = known.peek().is_some();
    let rules = (fleet.settings().rules.iter())
        .filter(|rule| rule.selector().is_some_and(|it| is_any_known || it.exact().is_some()));
    let mut idle: BTreeSet<_> = rules.clone().map(|rule| &rule.name).collect();
    for matched in known.flat_map(|service| service.rules().matches()) {
        if idle.remove(&matched.rule.name) && idle.is_empty() {
            break;
        }
    }
    rules.filter(|rule| idle.contains(&rule.name)).map(|rule| rule.name.clone()).collect()
}

/// One service, with what the parts of its view have in common.
struct ServiceProjection<'a> {
    fleet: &'a Fleet,
    service: &'a Service,
    /// The views of all schedules.
    schedules: &'a [ScheduleView],
    /// The pauses and consumer counts that Weir has commanded, and what the instances report, for
    /// comparing the two.
    evidence: Option<Evidence<'a>>,
    /// The values that rules read. The view uses them too, so that it agrees with the rules.
    signals: Signals<'a>,
}

impl ServiceProjection<'_> {
    fn service_view(&self) -> ServiceView {
        let Self { service, signals, .. } = *self;
        let membership = service.membership();
        let instances: Vec<_> = membership
            .instances()
            .iter()
            .map(|(id, instance)| self.instance_view(id, instance))
            .collect();
        let confirmations = service.confirmations();
        let mismatch = |name| self.evidence.and_then(|it| confirmations.queue_mismatch(it, name));
        let mismatches: Vec<_> =
            service.queue_names().into_iter().map(|name| (name, mismatch(name))).collect();
        // This says whether the instances follow the last control record.
        let control = confirmations.service_state(
            membership,
            instances.iter().filter_map(|instance| instance.control).max(),
            mismatches.iter().any(|(_, unapplied)| unapplied.is_some()),
        );
        let queues = (mismatches.into_iter())
            .map(|(name, unapplied)| self.queue_view(name, unapplied, control))
            .collect();
        let tenant = Tenant::Service(service.name().to_string());
        ServiceView {
            name: service.name().clone(),
            description: service.metadata().description().map(str::to_owned),
            labels: service.labels().clone(),
            status: membership.known_status(),
            why_unknown: (membership.unknown()).map(|(count, cause)| {
                format!("the state of {} is unknown: {cause}", counted(count, "instance"))
            }),
            alive: membership.counts().live > 0,
            ready: membership.counts().ready > 0,
            paused: signals.paused(),
            lag: signals.lag(),
            upper_bound: signals.is_lag_upper_bound(),
            generation: service.desired().generation(),
            control,
            instances,
            queues,
            dependencies: (service.dependency_names())
                .map(|name| (name.clone(), signals.dependency(name).unwrap_or_default()))
                .collect(),
            overrides: override_views(service.overrides()),
            rules: RuleProjection { fleet: self.fleet, service, signals }.views(),
            limits: limit_views(self.fleet.limit_alerts().of(&tenant)),
            schedules: service_schedules(self.fleet, service, self.schedules),
            windows: membership.history().windows(signals.now()),
        }
    }

    /// Returns the service's state, unless only its other queues keep that from being `applied`.
    fn queue_control(
        &self,
        name: &QueueName,
        has_mismatch: bool,
        of_service: ControlState,
    ) -> ControlState {
        let confirmations = self.service.confirmations();
        let is_applied = of_service == ControlState::Applied
            || (!has_mismatch
                && self.evidence.is_some_and(|it| confirmations.is_followed(it, name)));
        if is_applied { ControlState::Applied } else { of_service }
    }

    fn instance_view(&self, id: &InstanceId, instance: &Instance) -> InstanceView {
        let (record, details, now) =
            (&instance.record, &instance.record.details, self.signals.now());
        let state = self.evidence.and_then(|evidence| {
            self.service.confirmations().instance_state(
                evidence,
                id,
                instance,
                &self.fleet.settings().fleet,
            )
        });
        let (control, unapplied) = state.unzip();
        let probe = instance.health_probe().filter(|_| details.health_url.is_some());
        // `unread` is set while a newer heartbeat may be waiting where Weir has not read yet.
        InstanceView {
            instance: id.clone(),
            status: (instance.unread.as_ref())
                .map_or(record.state.health_status(), |_| HealthStatus::Unknown),
            alive: instance.is_live(),
            ready: instance.is_ready(),
            listens: instance.is_controllable(),
            reason: (instance.unread.as_ref())
                .map_or_else(|| record.reason.clone(), ToString::to_string),
            since: record.since,
            last_seen: instance.last_seen(),
            version: details.version.clone(),
            url: details.url.as_deref().map(mask::text),
            health_url: details.health_url.as_deref().map(mask::text),
            metrics_url: details.metrics_url.as_deref().map(mask::text),
            probe: probe.map(|probe| probe_view(probe, now)),
            metrics_problem: instance.metrics_problem(now).map(str::to_owned),
            generation: instance.heartbeat().and_then(|heartbeat| heartbeat.generation),
            control,
            unapplied: unapplied.flatten(),
            problem: instance.heartbeat().and_then(|heartbeat| heartbeat.problem.clone()),
            uncontrolled: instance.uncontrolled().to_vec(),
            capabilities: details.capabilities.clone(),
            queues: instance.reports().to_vec(),
            gauges: instance.gauges(now).map(|(name, value)| (name.clone(), *value)).collect(),
        }
    }

    /// `unapplied` says how the queue differs from what Weir has commanded, and `of_service` is the
    /// state of the whole service.
    fn queue_view(
        &self,
        name: &QueueName,
        unapplied: Option<String>,
        of_service: Option<ControlState>,
    ) -> QueueView {
        let (service, desired, signals) =
            (self.service, self.service.desired(), self.signals.of_queue(name));
        let queue = service.metadata().queues().get(name).cloned().unwrap_or_default();
        let own = desired.control().and_then(|control| control.queues.get(name));
        // The cause shown is that of the queue's own pause, or else of the service's pause, or else
        // of the queue's scaling.
        let (source, reason, expires_at) =
            match (desired.control().filter(|control| control.paused), own) {
                (_, Some(own)) if own.paused => (Some(&own.source), &own.reason, own.expires_at),
                (Some(all), _) => (all.source.as_ref(), &all.reason, all.expires_at),
                (None, Some(own)) => (Some(&own.source), &own.reason, own.expires_at),
                (None, None) => (None, &None, None),
            };
        let group = queue.group.as_ref().and_then(|group| self.fleet.lag().group(group));
        // This is the reason, if any, why Weir cannot keep a stopped queue's offsets from expiring.
        let offsets_at_risk =
            group.filter(|_| desired.stops(name)).and_then(|lag| lag.offsets_at_risk.clone());
        let source = source.cloned().unwrap_or(DecisionSource::Default);
        QueueView {
            name: name.clone(),
            group: queue.group,
            topics: queue.topics,
            retries: queue.retries,
            per_instance: queue.per_instance,
            status: service.queue_statuses().get(name),
            paused: signals.paused(),
            consumers: signals.consumers(),
            wanted_consumers: desired.total(name),
            throttle: self.throttle_view(name),
            control: of_service.map(|state| self.queue_control(name, unapplied.is_some(), state)),
            unapplied,
            actor: actor(&source, None),
            source,
            reason: reason.clone(),
            expires_at,
            lag: signals.lag(),
            upper_bound: signals.is_lag_upper_bound(),
            offsets_at_risk,
            age_ms: signals.age_ms(),
            drain_ms: signals.drain_ms(),
            backlog: signals.backlog(),
            autoscale: self.autoscale_view(name),
        }
    }

    fn throttle_view(&self, queue: &QueueName) -> Option<ThrottleView> {
        let throttle = self.service.throttle(queue)?;
        let (rate, by) = (throttle.rate?, actor(&throttle.source, None));
        Some(ThrottleView {
            rate,
            source: throttle.source,
            effect: format!("throttled to {} by {by}", per_second(rate)),
            reason: throttle.reason,
            expires_at: throttle.expires_at,
            is_limiting: self.service.is_limited_by_throttle(queue),
        })
    }

    fn autoscale_view(&self, queue: &QueueName) -> Option<AutoscaleView> {
        let config = self.service.autoscaled_queues().iter().find(|it| it.queue == *queue)?;
        let recommendation = self.service.recommendation(config, self.signals.now());
        Some(AutoscaleView {
            min: config.min,
            max: config.max,
            target_age_ms: config.target_age().millis(),
            dry_run: config.dry_run,
            wanted: recommendation.consumers,
            replicas: recommendation.replicas,
            hold: recommendation.hold,
            reason: recommendation.reason,
            figures: recommendation.stats,
        })
    }
}

/// Returns the pause of the whole service, if it has one.
fn service_pause(service: &Service) -> Option<Pause> {
    let control = service.desired().control().filter(|control| control.paused)?;
    let source = control.source.clone()?;
    Some(Pause {
        service: service.name().clone(),
        queue: None,
        scaled_to_zero: false,
        actor: actor(&source, None),
        source,
        reason: control.reason.clone(),
        expires_at: control.expires_at,
    })
}

/// Returns a probed dependency, and the components on its health page under paths such as
/// `gateway/db`.
fn dependency_views(
    name: &DependencyName,
    probe: &ProbeState,
    now: Millis,
) -> Vec<(DependencyName, DependencyView)> {
    let components = probe.latest(now).into_iter().flat_map(|result| &result.components);
    let views = components.filter_map(|(component, status)| {
        let view = DependencyView { status: *status, latency_ms: None, detail: None };
        Some((format!("{name}/{component}").parse::<DependencyName>().ok()?, view))
    });
    views.chain([(name.clone(), probe_view(probe, now))]).collect()
}

fn probe_view(state: &ProbeState, now: Millis) -> DependencyView {
    let latest = state.latest(now);
    DependencyView {
        status: state.status(now),
        latency_ms: latest.and_then(|result| result.latency_ms),
        detail: latest.and_then(|result| result.detail.clone()),
    }
}
