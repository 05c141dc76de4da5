//! The fleet as readers see it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::fleet::{
    AutoscaleView, DependencyView, FleetView, GroupConcern, InstanceView, OverrideView, QueueView,
    RuleState, RuleView, ServiceView,
};
use super::fleet_schedule::Turns;
use super::summary::{Pause, ServiceSummary};
use super::view::{Table, View, ViewChange};
use crate::domain::fleet::{Evidence, Fleet, Instance, Order, Orders, Service, Signals, hold_of};
use crate::domain::probe::ProbeState;
use crate::domain::rules::{Evaluation, Rule};
use crate::domain::scaling::{Autoscale, ScalingDecision, ScalingHold};
use crate::events::{
    Command, DecisionSource, GroupStatus, InstanceId, Millis, Override, QueueName, RuleName,
    ServiceName, mask,
};

/// The fleet's view names at most this many groups in trouble.
const MAX_GROUPS: usize = 100;

type Rules<'a> = BTreeMap<&'a ServiceName, Vec<&'a Rule>>;

/// Builds read models from a fleet.
pub struct FleetProjection<'a> {
    pub fleet: &'a Fleet,
}

impl FleetProjection<'_> {
    /// Rebuilds the views that are due, and those of the `changed` services.
    pub fn refresh(
        &self,
        turns: &mut Turns,
        changed: &BTreeSet<ServiceName>,
        is_whole: bool,
        now: Millis,
        views: &mut Vec<ViewChange>,
    ) {
        let (is_due, services) = turns.take(&self.fleet.services, changed, is_whole, now);
        if is_due {
            let view = Some(View::Fleet(Arc::new(self.view(now))));
            views.push(ViewChange { table: Table::Fleet, name: FleetView::NAME.into(), view });
        }
        if services.is_empty() {
            return;
        }
        let mut rules = Rules::new();
        self.fleet
            .settings
            .rules
            .iter()
            .for_each(|rule| rules.entry(&rule.service).or_default().push(rule));
        for service in services {
            let rules = rules.get(&service.name).map_or(&[][..], Vec::as_slice);
            let view = self.service_view(service, rules, now);
            let digest = ServiceSummary::of(&view, whole_pause(service), |queue| {
                let verdict =
                    self.fleet.observed.lag.queue(queue.group.as_ref()?, &queue.topics)?;
                Some((verdict.status, verdict.reason))
            });
            views.extend(service_changes(&service.name, Some((view, digest))));
        }
    }

    fn view(&self, now: Millis) -> FleetView {
        let unprobed = ProbeState::default();
        let dependencies = self.fleet.settings.dependencies.iter().map(|dependency| {
            let probed = self.fleet.observed.dependencies.get(&dependency.name);
            (
                dependency.name.clone(),
                probe_view(probed.map_or(&unprobed, |probed| &probed.state), now),
            )
        });
        let idle = self
            .fleet
            .settings
            .rules
            .iter()
            .filter(|rule| self.fleet.signals(&rule.service, now).is_none());
        let mut groups = self.group_concerns();
        let groups_total = groups.len();
        groups.truncate(MAX_GROUPS);
        FleetView {
            groups,
            groups_total,
            at: now,
            progress: self.fleet.progress.time(),
            current: self.fleet.progress.is_current(now),
            overrides: override_views(&self.fleet.orders),
            dependencies: dependencies.collect(),
            idle_rules: idle.map(|rule| rule.name.clone()).collect(),
        }
    }

    /// The groups in trouble that no queue of any service consumes as, the worst first.
    fn group_concerns(&self) -> Vec<GroupConcern> {
        let queues =
            self.fleet.services.values().flat_map(|service| service.record.queues.values());
        let owned: BTreeSet<_> = queues.filter_map(|queue| queue.group.as_ref()).collect();
        let others = self.fleet.observed.lag.groups().filter(|it| !owned.contains(&it.group));
        let mut concerns: Vec<_> = others.filter_map(|group| GroupConcern::of(group)).collect();
        concerns.sort_by_key(|concern| (concern.severity, Reverse(concern.lag)));
        concerns
    }

    fn service_view(&self, service: &Service, rules: &[&Rule], now: Millis) -> ServiceView {
        let (record, signals) = (&service.record, self.fleet.signals_of(service, now));
        let evidence = service.evidence();
        let instances: Vec<_> = service
            .instances
            .iter()
            .map(|(id, one)| self.instance_view(service, evidence, id, one, now))
            .collect();
        let queue_view = |name| QueueView {
            unapplied: evidence.and_then(|evidence| service.unapplied(evidence, name)),
            ..self.queue_view(service, name, signals.narrowed(name))
        };
        let queues: Vec<_> = service.queue_names().into_iter().map(queue_view).collect();
        let control = service.overall_obedience(
            instances.iter().filter_map(|instance| instance.control).max(),
            queues.iter().any(|queue| queue.unapplied.is_some()),
        );
        let dependencies = record.dependencies.iter().chain(service.reported.keys());
        let policies =
            record.claims.keys().filter(|name| !rules.iter().any(|rule| rule.name == **name));
        let rules = rules.iter().map(|rule| self.rule_view(service, &rule.name, Some(rule), now));
        ServiceView {
            name: service.name.clone(),
            description: record.description.clone(),
            status: record.status,
            alive: service.tally.live > 0,
            ready: service.tally.ready > 0,
            paused: signals.paused(),
            lag: signals.lag(),
            upper_bound: signals.is_lag_upper_bound(),
            generation: service.generation(),
            control,
            instances,
            queues,
            dependencies: dependencies
                .map(|name| (name.clone(), signals.dependency(name).unwrap_or_default()))
                .collect(),
            overrides: override_views(&record.orders),
            rules: rules
                .chain(policies.map(|name| self.rule_view(service, name, None, now)))
                .collect(),
            windows: service.history.windows(now),
        }
    }

    fn instance_view(
        &self,
        service: &Service,
        evidence: Option<Evidence>,
        id: &InstanceId,
        instance: &Instance,
        now: Millis,
    ) -> InstanceView {
        let (record, details) = (&instance.record, &instance.record.details);
        let obedience =
            |evidence| service.obedience(evidence, (id, instance), &self.fleet.settings.fleet);
        let (control, unapplied) = evidence.and_then(obedience).unzip();
        InstanceView {
            instance: id.clone(),
            status: record.condition.health_status(),
            alive: instance.is_live(),
            ready: record.condition.is_ready(),
            listens: instance.listens(),
            reason: record.reason.clone(),
            since: record.since,
            last_seen: instance.last_seen,
            version: details.version.clone(),
            url: details.url.as_deref().map(mask::text),
            health_url: details.health_url.as_deref().map(mask::text),
            metrics_url: details.metrics_url.as_deref().map(mask::text),
            probe: instance
                .probes
                .as_ref()
                .filter(|_| details.health_url.is_some())
                .map(|probes| probe_view(&probes.health, now)),
            generation: instance.beat.as_ref().and_then(|beat| beat.generation),
            control,
            unapplied: unapplied.flatten(),
            problem: instance.beat.as_ref().and_then(|beat| beat.problem.clone()),
            uncontrolled: instance.uncontrolled().to_vec(),
            capabilities: details.capabilities.clone(),
            queues: instance.reports().to_vec(),
            gauges: instance.gauges(now).map(|(name, value)| (name.clone(), *value)).collect(),
        }
    }

    fn queue_view(&self, service: &Service, name: &QueueName, signals: Signals) -> QueueView {
        let queue = service.record.queues.get(name).cloned().unwrap_or_default();
        let control = service.record.control.as_ref();
        let own = control.and_then(|control| control.queues.get(name));
        let (source, reason, expires_at) = match (control.filter(|control| control.paused), own) {
            (_, Some(own)) if own.paused => (Some(&own.source), &own.reason, own.expires_at),
            (Some(all), _) => (all.source.as_ref(), &all.reason, all.expires_at),
            (None, Some(own)) => (Some(&own.source), &own.reason, own.expires_at),
            (None, None) => (None, &None, None),
        };
        let is_its = |one: &&Autoscale| one.service == service.name && one.queue == *name;
        let autoscale = self.fleet.settings.autoscalers.iter().find(is_its);
        let group = queue.group.as_ref().and_then(|group| self.fleet.observed.lag.group(group));
        let offsets_at_risk =
            group.filter(|_| service.is_stopped(name)).and_then(|it| it.offsets_at_risk.clone());
        let verdict = service.verdicts.get(name).copied().unwrap_or(GroupStatus::Unknown);
        QueueView {
            name: name.clone(),
            group: queue.group,
            topics: queue.topics,
            status: verdict,
            paused: signals.paused(),
            consumers: signals.consumers(),
            wanted_consumers: own.and_then(|own| own.consumers),
            unapplied: None,
            source: source.cloned().unwrap_or(DecisionSource::Default),
            reason: reason.clone(),
            expires_at,
            lag: signals.lag(),
            upper_bound: signals.is_lag_upper_bound(),
            offsets_at_risk,
            age_ms: signals.age_ms(),
            drain_ms: signals.drain_ms(),
            backlog: signals.backlog(),
            autoscale: autoscale.map(|autoscale| autoscale_view(service, autoscale)),
        }
    }

    fn rule_view(
        &self,
        service: &Service,
        name: &RuleName,
        rule: Option<&Rule>,
        now: Millis,
    ) -> RuleView {
        let claim = service.record.claims.get(name);
        let Evaluation { is_true: holds, signals } =
            rule.and_then(|rule| self.fleet.read(rule, now)).unwrap_or_default();
        let is_freeze = |order: &Override| order.command == Command::Freeze;
        let held_by =
            (find_override(&self.fleet.orders, |order| order.rule.as_ref() == Some(name)))
                .or_else(|| find_override(&service.record.orders, is_freeze))
                .or_else(|| find_override(&self.fleet.orders, is_freeze));
        let state = match claim {
            _ if self.fleet.orders.disables(name) => RuleState::Disabled,
            Some(claim) if claim.trying => RuleState::Trying,
            Some(_) => RuleState::Firing,
            None if held_by.is_some() => RuleState::Frozen,
            None if holds.is_none() => RuleState::NoData,
            None if service.streaks.get(name).is_some_and(|streak| streak.is_running()) => {
                RuleState::Pending
            }
            None => RuleState::Quiet,
        };
        let when = rule.map(|rule| rule.when.source().to_owned());
        RuleView {
            name: name.clone(),
            state,
            since: claim.map(|claim| claim.since),
            held_by,
            when,
            dry_run: rule.is_some_and(|rule| rule.dry_run),
            holds,
            signals,
        }
    }
}

/// `None` takes the service out of the views.
pub fn service_changes(
    name: &ServiceName,
    views: Option<(ServiceView, ServiceSummary)>,
) -> [ViewChange; 2] {
    let (view, digest) = views.unzip();
    let (view, digest) = (view.map(Arc::new), digest.map(Arc::new));
    [
        ViewChange {
            table: Table::Services,
            name: name.to_string(),
            view: view.map(View::Service),
        },
        ViewChange {
            table: Table::Fleet,
            name: ServiceSummary::field(name),
            view: digest.map(View::Summary),
        },
    ]
}

fn whole_pause(service: &Service) -> Option<Pause> {
    let control = service.record.control.as_ref().filter(|control| control.paused)?;
    Some(Pause {
        service: service.name.clone(),
        queue: None,
        scaled_to_zero: false,
        source: control.source.clone()?,
        reason: control.reason.clone(),
        expires_at: control.expires_at,
    })
}

fn probe_view(state: &ProbeState, now: Millis) -> DependencyView {
    let latest = state.latest(now);
    DependencyView {
        status: state.status(now),
        latency_ms: latest.and_then(|result| result.latency_ms),
        detail: latest.and_then(|result| result.detail.clone()),
    }
}

fn autoscale_view(service: &Service, autoscale: &Autoscale) -> AutoscaleView {
    let running = service.autoscalers.get(&autoscale.queue);
    let verdict = running.and_then(|running| running.verdict.as_ref()).map(|(verdict, _)| verdict);
    let control = service.commanded_total(&autoscale.queue);
    let is_called_for = running.is_some_and(|running| running.is_called_for);
    let own = || service.own_count(autoscale, running);
    let (wanted, reason) = match verdict {
        Some(ScalingDecision::Scale(total, why)) => (Some(*total), why.clone()),
        Some(ScalingDecision::Hold(ScalingHold::Unknown, why)) => {
            let is_missed = is_called_for && service.tally.live == 0;
            (control.or_else(|| own().filter(|_| is_missed)), why.clone())
        }
        Some(ScalingDecision::Hold(_, why) | ScalingDecision::Steady(why)) => {
            (control.or_else(own), why.clone())
        }
        None => (control, "it has not looked yet".into()),
    };
    let hold = verdict.map_or(Some(ScalingHold::Unknown), hold_of);
    // With no instance and no figures, nothing would ever show that zero is wrong.
    let is_sure = |total: &u32| *total > 0 || hold != Some(ScalingHold::Unknown);
    let least = service.least_replicas(&autoscale.queue);
    AutoscaleView {
        min: autoscale.min,
        max: autoscale.max,
        target_age_ms: autoscale.target_age.millis(),
        dry_run: autoscale.dry_run,
        wanted,
        replicas: wanted
            .filter(|total| !autoscale.dry_run && is_sure(total))
            .map(|total| service.replicas_for(autoscale, total).max(least)),
        hold,
        reason,
        figures: running.map(|running| running.scaler.stats).unwrap_or_default(),
    }
}

fn override_views(orders: &Orders) -> Vec<OverrideView> {
    orders.all().iter().map(|order| override_view(orders, order)).collect()
}

fn find_override(orders: &Orders, matches: impl Fn(&Override) -> bool) -> Option<OverrideView> {
    orders
        .all()
        .iter()
        .find(|order| matches(&order.given))
        .map(|order| override_view(orders, order))
}

fn override_view(orders: &Orders, order: &Order) -> OverrideView {
    OverrideView {
        id: orders.id_of(order),
        order: order.given.clone(),
        at: order.at,
        expires_at: order.expires_at(),
    }
}
