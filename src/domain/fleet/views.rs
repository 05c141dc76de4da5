//! The fleet as readers see it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::desired::DEFAULT;
use super::evidence::Evidence;
use super::instance::Instance;
use super::service::Service;
use super::signals::Signals;
use super::{Changed, Fleet};
use crate::domain::digest::{Digest, GroupConcern, Pause};
use crate::domain::machine::Effects;
use crate::domain::probe::ProbeState;
use crate::domain::rules::{Reading, Rule};
use crate::domain::scaling::Autoscale;
use crate::domain::view::{
    DependencyView, FleetView, InstanceView, QueueView, RuleState, RuleView, ServiceView, Table,
    View, ViewChange,
};
use crate::events::{
    Command, GroupStatus, InstanceId, Millis, Override, QueueName, RuleName, ServiceName, mask,
};

/// The fleet's view names at most this many groups in trouble.
const MAX_GROUPS: usize = 100;

type Rules<'a> = BTreeMap<&'a ServiceName, Vec<&'a Rule>>;

impl Fleet {
    pub(super) fn show(&mut self, changed: &Changed, now: Millis, effects: &mut Effects) {
        let is_whole = changed.orders || changed.settings;
        let (is_due, services) = self.turns.take(&self.services, &changed.services, is_whole, now);
        if is_due {
            let view = Some(View::Fleet(Arc::new(self.view(now))));
            effects.views.push(ViewChange {
                table: Table::Fleet,
                name: FleetView::NAME.into(),
                view,
            });
        }
        if services.is_empty() {
            return;
        }
        let mut rules = Rules::new();
        self.settings
            .rules
            .iter()
            .for_each(|rule| rules.entry(&rule.service).or_default().push(rule));
        for service in services {
            let rules = rules.get(&service.name).map_or(&[][..], Vec::as_slice);
            let view = self.service_view(service, rules, now);
            let digest = Digest::of(&view, whole_pause(service), |queue| {
                let verdict = self.observed.lag.queue(queue.group.as_ref()?, &queue.topics)?;
                Some((verdict.status, verdict.reason))
            });
            effects.views.extend(service_changes(&service.name, Some((view, digest))));
        }
    }

    fn view(&self, now: Millis) -> FleetView {
        let unprobed = ProbeState::default();
        let dependencies = self.settings.dependencies.iter().map(|dependency| {
            let probed = self.observed.dependencies.get(&dependency.name);
            (
                dependency.name.clone(),
                probe_view(probed.map_or(&unprobed, |probed| &probed.state), now),
            )
        });
        let idle =
            self.settings.rules.iter().filter(|rule| self.signals(&rule.service, now).is_none());
        let mut groups = self.group_concerns();
        let groups_total = groups.len();
        groups.truncate(MAX_GROUPS);
        FleetView {
            groups,
            groups_total,
            at: now,
            progress: self.progress.through(),
            current: self.progress.is_current(now),
            overrides: self.orders.views(),
            dependencies: dependencies.collect(),
            idle_rules: idle.map(|rule| rule.name.clone()).collect(),
        }
    }

    /// The groups in trouble that no queue of any service consumes as, the worst first.
    fn group_concerns(&self) -> Vec<GroupConcern> {
        let queues = self.services.values().flat_map(|service| service.record.queues.values());
        let owned: BTreeSet<_> = queues.filter_map(|queue| queue.group.as_ref()).collect();
        let others = self.observed.lag.groups().filter(|it| !owned.contains(&it.group));
        let mut concerns: Vec<_> = others.filter_map(|group| GroupConcern::of(group)).collect();
        concerns.sort_by_key(|concern| (concern.severity, Reverse(concern.lag)));
        concerns
    }

    fn service_view(&self, service: &Service, rules: &[&Rule], now: Millis) -> ServiceView {
        let (record, signals) = (&service.record, self.signals_of(service, now));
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
            overrides: record.orders.views(),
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
            |evidence| service.obedience(evidence, (id, instance), &self.settings.fleet);
        let (control, unapplied) = evidence.and_then(obedience).unzip();
        InstanceView {
            instance: id.clone(),
            status: record.condition.word().into(),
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
        let autoscale = self.settings.autoscalers.iter().find(is_its);
        let group = queue.group.as_ref().and_then(|group| self.observed.lag.group(group));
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
            source: source.map_or(DEFAULT, String::as_str).into(),
            reason: reason.clone(),
            expires_at,
            lag: signals.lag(),
            upper_bound: signals.is_lag_upper_bound(),
            offsets_at_risk,
            age_ms: signals.age_ms(),
            drain_ms: signals.drain_ms(),
            backlog: signals.backlog(),
            autoscale: autoscale.map(|autoscale| service.autoscale_view(autoscale)),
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
        let Reading { holds, signals } =
            rule.and_then(|rule| self.read(rule, now)).unwrap_or_default();
        let is_freeze = |order: &Override| order.command == Command::Freeze;
        let held_by = (self.orders.view_of(|order| order.rule.as_ref() == Some(name)))
            .or_else(|| service.record.orders.view_of(is_freeze))
            .or_else(|| self.orders.view_of(is_freeze));
        let state = match claim {
            _ if self.orders.disables(name) => RuleState::Disabled,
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
pub(super) fn service_changes(
    name: &ServiceName,
    views: Option<(ServiceView, Digest)>,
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
            name: Digest::field(name),
            view: digest.map(View::Digest),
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
