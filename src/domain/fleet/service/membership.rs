//! The instances of one service: how they join, send heartbeats, time out and leave.
//!
//! Inputs may reach the journal out of order, so the broker's append time decides which is newer.
//!
//! An instance is *controllable* if it is live and has a Weir client. Each queue's total of
//! consumers is split into *shares* among the controllable instances.

use std::collections::{BTreeMap, BTreeSet};

use super::changes::Changes;
use super::counts::Instances;
use super::health_history::HealthHistory;
use super::instance::{Details, Instance, InstanceRecord, InstanceState};
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::health_events::status_change;
use crate::domain::probe::{ProbeResult, ProbeTarget, Thresholds, endpoint};
use crate::domain::settings::{FleetSettings, KnownInstance};
use crate::domain::watermark::Watermark;
use crate::events::{
    Health, HealthKind, HealthStatus, Heartbeat, InstanceId, InstanceStatus, Millis, QueueName,
    QueueReport, QueueSpec, Registration, ServiceName, ServiceStatus, Span,
};

/// Shares are split again after this many `settle` periods, even if instances still come and go.
const MAX_SETTLE_PERIODS: Millis = 12;

#[derive(Debug)]
pub struct Membership {
    service: ServiceName,
    instances: BTreeMap<InstanceId, Instance>,
    counts: Instances,
    status: ServiceStatus,
    history: HealthHistory,
    churn: Option<Churn>,
    changes: Changes,
}

/// A run of changes among the controllable instances, which the shares do not reflect yet.
#[derive(Clone, Copy, Debug)]
struct Churn {
    first_at: Millis,
    last_at: Millis,
}

impl Membership {
    pub fn new(service: ServiceName) -> Self {
        Self {
            service,
            instances: BTreeMap::new(),
            counts: Instances::default(),
            status: ServiceStatus::default(),
            history: HealthHistory::default(),
            churn: None,
            changes: Changes::default(),
        }
    }

    pub fn restore(
        service: ServiceName,
        status: ServiceStatus,
        records: BTreeMap<InstanceId, InstanceRecord>,
        now: Millis,
    ) -> Self {
        let mut restored =
            Self { status, history: HealthHistory::restored(now), ..Self::new(service) };
        for (id, record) in records {
            restored.counts.add(record.state);
            restored.instances.insert(id, Instance::restore(record));
        }
        // The former owner may have been waiting to split the shares again.
        restored.record_churn(now);
        restored
    }

    pub fn status(&self) -> ServiceStatus {
        self.status
    }

    pub fn counts(&self) -> Instances {
        self.counts
    }

    pub fn history(&self) -> &HealthHistory {
        &self.history
    }

    pub fn instances(&self) -> &BTreeMap<InstanceId, Instance> {
        &self.instances
    }

    pub fn live(&self) -> impl Iterator<Item = &Instance> {
        self.instances.values().filter(|instance| instance.is_live())
    }

    /// Returns the live instances that have a client.
    pub fn controllable(&self) -> impl Iterator<Item = (&InstanceId, &Instance)> + Clone {
        self.instances.iter().filter(|(_, instance)| instance.is_controllable())
    }

    /// Returns whether this node has a heartbeat from every running instance. Until it has, a sum
    /// over the instances would be too low.
    pub fn has_all_heartbeats(&self) -> bool {
        !self.instances.values().any(Instance::awaits_heartbeat)
    }

    /// Returns whether the probe results are complete too. They supply gauges and dependencies.
    pub fn has_all_heartbeats_and_probes(&self) -> bool {
        self.has_all_heartbeats() && !self.live().any(Instance::awaits_probe)
    }

    /// Returns how many consumers the live instances report for one queue, or for all.
    pub fn consumers(&self, queue: Option<&QueueName>) -> Option<u32> {
        self.sum_reports(queue, |report| report.consumers.map(u64::from)).map(|sum| sum as u32)
    }

    /// Returns how many waiting records the live instances report for one queue, or for all.
    pub fn backlog(&self, queue: Option<&QueueName>) -> Option<u64> {
        self.sum_reports(queue, |report| report.backlog)
    }

    fn sum_reports(
        &self,
        queue: Option<&QueueName>,
        field: impl Fn(&QueueReport) -> Option<u64>,
    ) -> Option<u64> {
        let reports = self.live().flat_map(Instance::reports);
        let values = reports.filter(|report| queue.is_none_or(|queue| *queue == report.name));
        values.filter_map(field).reduce(u64::saturating_add).filter(|_| self.has_all_heartbeats())
    }

    /// Appends the health and metrics URLs to probe.
    pub fn add_probe_targets(&self, targets: &mut Vec<ProbeTarget>) {
        for (id, instance) in &self.instances {
            let InstanceRecord { ref details, state, trusted, .. } = instance.record;
            // The address of an instance that is gone may belong to another process by now.
            if state.has_client && !state.is_live() {
                continue;
            }
            // A path that makes no URL goes to the prober as it is, which reports it as unusable.
            let url = |path: &String| {
                endpoint(details.url.as_deref(), path).unwrap_or_else(|_| path.clone())
            };
            if let Some(url) = details.health_url.as_ref().map(url) {
                let (service, instance) = (self.service.clone(), id.clone());
                targets.push(ProbeTarget::Health { service, instance, url, trusted });
            }
            if let Some(url) = details.metrics_url.as_ref().map(url) {
                let (service, instance) = (self.service.clone(), id.clone());
                targets.push(ProbeTarget::Metrics { service, instance, url, trusted });
            }
        }
    }

    /// Applies a registration. Returns `false` if a newer one has already set the details.
    pub fn register(
        &mut self,
        registration: &Registration,
        at: Millis,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let id = &registration.instance;
        let known = self.instances.get(id);
        let state = known.map(|instance| instance.record.state).unwrap_or_default();
        let is_newest = known.is_none_or(|instance| at > instance.last_activity());
        let is_joining =
            !state.has_client || state.timed_out || state.status == Some(InstanceStatus::Stopping);
        if is_newest && is_joining {
            let status = Some(InstanceStatus::Starting);
            let starting = InstanceState { status, has_client: true, ..InstanceState::default() };
            self.set_state(id, Some(starting), "registered", at, effects);
            self.instance_mut(id).restart(at);
        }
        let record = &mut self.instance_mut(id).record;
        if at < record.registered_at {
            return false;
        }
        // Clients repeat their registration, so a new time alone does not cause a write.
        record.registered_at = at;
        let details = Details::from(registration);
        let details = if record.trusted { details.with_urls_of(&record.details) } else { details };
        self.set_details(id, details, at);
        true
    }

    /// Applies a heartbeat, and returns the queues that the instance names for the first time.
    /// `silence` gives how long an instance that was last seen at a given time has been silent.
    pub fn record_heartbeat(
        &mut self,
        heartbeat: Heartbeat,
        at: Millis,
        silence: impl Fn(Option<Millis>) -> Millis,
        effects: &mut Vec<Effect>,
    ) -> Vec<QueueSpec> {
        let id = heartbeat.instance.clone();
        match self.instances.get_mut(&id) {
            Some(instance) if at < instance.last_activity() => return Vec::new(),
            Some(instance) if instance.is_controllable() => {
                let silence = silence(instance.last_seen());
                self.history.record_misses(instance.count_new_misses(silence), at);
            }
            _ => {}
        }
        let before = self.instances.get(&id).map(|instance| &instance.record);
        let (state, reason) = state_after(&heartbeat, before);
        self.set_state(&id, Some(state), reason, at, effects);

        let details = &self.instance_mut(&id).record.details;
        let unnamed =
            heartbeat.queues.iter().filter(|report| !details.queues.contains(&report.name));
        let new_queues: Vec<_> =
            unnamed.map(|report| QueueSpec::new(report.name.clone())).collect();
        let interval_ms = heartbeat.heartbeat_interval_ms;
        if !new_queues.is_empty() || (interval_ms.is_some() && interval_ms != details.interval_ms) {
            let mut details = Details { interval_ms, ..details.clone() };
            details.queues.extend(new_queues.iter().map(|queue| queue.name.clone()));
            self.set_details(&id, details, at);
        }
        self.instance_mut(&id).record_heartbeat(heartbeat, at);
        new_queues
    }

    /// Marks silent instances as down, and removes those that have left or expired.
    pub fn expire_heartbeats(
        &mut self,
        watermark: &Watermark,
        settings: &FleetSettings,
        effects: &mut Vec<Effect>,
    ) {
        let Some(time) = watermark.time() else { return };
        let silence = watermark.silence_until(time, settings.grace);
        let mut updates = Vec::new();
        for (id, instance) in &mut self.instances {
            let state = instance.record.state;
            if !state.has_client {
                continue;
            }
            let silence = silence(instance.last_seen());
            if state.is_live() {
                self.history.record_misses(instance.count_new_misses(silence), time);
            }
            if !instance.times_out_after(silence) {
                continue;
            }
            // A listed instance stays, and its health probe decides its status again.
            let gone = instance.record.listed.then(InstanceState::default);
            let down =
                InstanceState { status: Some(InstanceStatus::Down), timed_out: true, ..state };
            updates.push(match state.status {
                Some(InstanceStatus::Stopping) => (id.clone(), gone, "left gracefully"),
                _ if !state.timed_out => (id.clone(), Some(down), "3 heartbeats missed"),
                _ if time - instance.last_activity() >= settings.expire_after.millis() => {
                    (id.clone(), gone, "silent for too long")
                }
                _ => continue,
            });
        }
        for (id, state, reason) in updates {
            self.set_state(&id, state, reason, time, effects);
        }
    }

    pub fn record_metrics_probe(
        &mut self,
        id: &InstanceId,
        result: ProbeResult,
        thresholds: Thresholds,
    ) {
        if let Some(instance) = self.instances.get_mut(id) {
            instance.record_metrics_probe(result, thresholds);
        }
    }

    pub fn record_health_probe(
        &mut self,
        id: &InstanceId,
        result: ProbeResult,
        thresholds: Thresholds,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let has_url = |instance: &&mut Instance| instance.record.details.health_url.is_some();
        let Some(instance) = self.instances.get_mut(id).filter(has_url) else { return };
        let reason = format!("health probe: {}", result.detail.as_deref().unwrap_or("it answers"));
        if let Some(state) = instance.record_health_probe(result, thresholds, now) {
            self.set_state(id, Some(state), &reason, now, effects);
        }
    }

    /// Adds `elapsed` to the health history. Returns the health windows once in each `period`.
    pub fn record_availability(
        &mut self,
        elapsed: Millis,
        period: Span,
        now: Millis,
    ) -> Option<Health> {
        if !matches!(self.status, ServiceStatus::Unknown | ServiceStatus::Idle) {
            self.history.record_availability(elapsed, self.counts.ready > 0, now);
        }
        self.history.take_ended_period(period, now).then(|| Health {
            service: Some(self.service.clone()),
            windows: self.history.windows(now),
            ..status_change(HealthKind::Window, self.status, self.status, "periodic".into(), now)
        })
    }

    /// Adds an instance that the config file lists. If the file gives no URL to probe, the
    /// instance keeps the URLs that it registers.
    pub fn add_listed(&mut self, listed: &KnownInstance, now: Millis, effects: &mut Vec<Effect>) {
        let KnownInstance { name: id, url, health_url, metrics_url } = listed.clone();
        let from_file = Details { url, health_url, metrics_url, ..Details::default() };
        let has_new_probe = |Instance { record, .. }: &Instance| {
            !record.state.has_client && record.details.urls() != from_file.urls()
        };
        if self.instances.get(&id).is_none_or(has_new_probe) {
            let reason = "listed in the config file";
            self.set_state(&id, Some(InstanceState::default()), reason, now, effects);
        }
        let record = &mut self.instance_mut(&id).record;
        let was_trusted = std::mem::replace(&mut record.trusted, from_file.is_probed());
        record.listed = true;
        if was_trusted || record.trusted || !record.state.has_client {
            let details = record.details.clone().with_urls_of(&from_file);
            self.set_details(&id, details, now);
        }
        self.changes.instances.insert(id);
    }

    /// Removes the instances that the config file no longer lists. One that has a client stays
    /// until its heartbeats stop.
    pub fn retain_listed(
        &mut self,
        listed: &[KnownInstance],
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let listed: BTreeSet<_> = listed.iter().map(|instance| &instance.name).collect();
        let dropped: Vec<_> = (self.instances.iter())
            .filter(|(id, instance)| instance.record.listed && !listed.contains(id))
            .map(|(id, _)| id.clone())
            .collect();
        for id in dropped {
            let record = &mut self.instance_mut(&id).record;
            (record.listed, record.trusted) = (false, false);
            if !record.state.has_client {
                self.set_state(&id, None, "no longer in the config file", now, effects);
            }
            self.changes.instances.insert(id);
        }
    }

    pub fn remove_queue(&mut self, queue: &QueueName) {
        for (id, instance) in &mut self.instances {
            if instance.record.details.queues.extract_if(.., |name| name == queue).count() > 0 {
                self.changes.instances.insert(id.clone());
            }
        }
    }

    /// Returns whether instances have come or gone since the shares were last split.
    pub fn is_churning(&self) -> bool {
        self.churn.is_some()
    }

    /// Ends the churn once the instances have stayed the same for `settle`, or after
    /// `MAX_SETTLE_PERIODS` of them in any case. Returns whether it has ended.
    pub fn end_churn(&mut self, settle: Span, now: Millis) -> bool {
        let settle = settle.millis();
        let is_over = |churn: &mut Churn| {
            now - churn.last_at >= settle || now - churn.first_at >= settle * MAX_SETTLE_PERIODS
        };
        self.churn.take_if(is_over).is_some()
    }

    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    fn instance_mut(&mut self, id: &InstanceId) -> &mut Instance {
        self.instances.get_mut(id).expect("the caller has just found or created the instance")
    }

    fn record_churn(&mut self, at: Millis) {
        let churn = self.churn.get_or_insert(Churn { first_at: at, last_at: at });
        churn.last_at = churn.last_at.max(at);
    }

    /// Replaces an instance's details. An interval or queues that are left out stay as they were.
    fn set_details(&mut self, id: &InstanceId, mut details: Details, at: Millis) {
        let instance = self.instance_mut(id);
        let old = &instance.record.details;
        details.interval_ms = details.interval_ms.or(old.interval_ms);
        if details.queues.is_empty() {
            details.queues.clone_from(&old.queues);
        }
        if *old == details {
            return;
        }
        let is_probed = old.is_probed() || details.is_probed();
        let has_other_queues = details.queues != old.queues;
        instance.set_details(details);
        self.changes.targets |= is_probed;
        self.changes.instances.insert(id.clone());
        if has_other_queues {
            self.record_churn(at);
        }
    }

    /// Sets an instance's state, and creates the instance if it is new. `None` removes it.
    /// Every change of state goes through here, which keeps the counts and the status right.
    fn set_state(
        &mut self,
        id: &InstanceId,
        next: Option<InstanceState>,
        reason: &str,
        at: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let known = self.instances.get(id).map(|instance| instance.record.state);
        if let Some(known) = known {
            if next == Some(known) {
                return;
            }
            self.counts.remove(known);
        }
        let (before, after) = (known.unwrap_or_default(), next.unwrap_or_default());
        let has_new_status = before.status != after.status;
        let is_published =
            next.is_none() || has_new_status || before.is_ready() != after.is_ready();

        let record = &mut self.instances.entry(id.clone()).or_default().record;
        record.state = after;
        if is_published || known.is_none() {
            record.reason = reason.to_owned();
        }
        if has_new_status {
            record.since = at;
        }
        self.changes.targets |= record.details.is_probed() && (has_new_status || next.is_none());
        self.changes.instances.insert(id.clone());
        match next {
            Some(next) => self.counts.add(next),
            None => drop(self.instances.remove(id)),
        }

        if before.is_controllable() != after.is_controllable() {
            self.record_churn(at);
        }
        let has_failed = before.is_live() && after.status == Some(InstanceStatus::Down);
        if has_failed || (before.is_ready() && !has_new_status && !after.is_ready()) {
            self.history.record_flap(at);
        }
        if is_published {
            let status = match next {
                Some(next) => next.health_status(),
                None if before.status == Some(InstanceStatus::Down) => HealthStatus::Expired,
                None => HealthStatus::Left,
            };
            effects.push(Effect::PublishHealth(Health {
                service: Some(self.service.clone()),
                instance: Some(id.clone()),
                ready: Some(after.is_ready()),
                ..status_change(
                    HealthKind::Instance,
                    before.health_status(),
                    status,
                    reason.into(),
                    at,
                )
            }));
        }
        self.update_status(at, effects);
    }

    fn update_status(&mut self, at: Millis, effects: &mut Vec<Effect>) {
        let previous = self.status;
        self.status = self.counts.service_status(previous);
        if self.status != previous {
            self.changes.record = true;
            let Instances { live, ready, down, .. } = self.counts;
            let reason = format!("instances: {live} live, {ready} ready, {down} down");
            effects.push(Effect::PublishHealth(Health {
                service: Some(self.service.clone()),
                ..status_change(HealthKind::Service, previous, self.status, reason, at)
            }));
        }
    }
}

/// Returns the state that a heartbeat puts its instance in, and the reason to publish with it.
fn state_after(
    heartbeat: &Heartbeat,
    before: Option<&InstanceRecord>,
) -> (InstanceState, &'static str) {
    let state = InstanceState {
        status: Some(heartbeat.status),
        reports_ready: heartbeat.ready.unwrap_or(true),
        probe_fails: before
            .is_some_and(|record| record.state.probe_fails && record.details.health_url.is_some()),
        has_client: true,
        timed_out: false,
    };
    let reason = match (before, heartbeat.status) {
        (None, _) => "first heartbeat",
        (_, InstanceStatus::Stopping) => "leaving gracefully",
        (_, InstanceStatus::Down) => "it reports that it is down",
        (Some(record), _) if record.state.timed_out => "it beats again",
        _ if !state.reports_ready => "it reports that it is not ready",
        _ => "heartbeat",
    };
    (state, reason)
}
