//! Changes an instance's record, and keeps all that follows from it right: the counts, the service's
//! status, the health events, and what has to be stored.
//!
//! An instance is a *newcomer* until it has shown that it lives on, and then *established*. In a
//! *crash loop*, newcomers keep dying. One that joins during a fast loop is *transient*: it is not
//! published, stored or probed until it is established, so the loop costs other services little.
//!
//! In `changes`, `instances` and `record` mark the instances and the service to be stored.
//! `targets` says that the URLs to probe may have changed, and `soft_state` that something has
//! changed which the API shows and Weir does not store.

use super::crash_loop::SHORT_LIFE;
use super::state::Membership;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::health_events::status_change;
use crate::domain::fleet::service::counts::Instances;
use crate::domain::fleet::service::instance::{Details, Instance, InstanceState};
use crate::domain::fleet::watermarks::Route;
use crate::events::{
    Health, HealthKind, HealthStatus, InstanceId, InstanceStatus, Millis, QueueName,
};

/// During a fast crash loop, a service keeps each status for at least this long.
const MIN_STATUS_TIME: Millis = 10_000;

impl Membership {
    pub fn remove_queue(&mut self, queue: &QueueName) {
        for (id, instance) in &mut self.instances {
            let removed = instance.record.details.queues.extract_if(.., |name| name == queue);
            if removed.count() > 0 && !instance.is_transient {
                self.changes.instances.insert(id.clone());
            }
        }
    }

    /// Replaces an instance's details. An interval or queues that are left out stay as they were.
    pub(super) fn set_details(&mut self, id: &InstanceId, mut details: Details, at: Millis) {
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
        let (is_newcomer, is_transient) = (instance.record.is_newcomer, instance.is_transient);
        if !is_transient {
            self.changes.targets |= is_probed;
            self.changes.instances.insert(id.clone());
        }
        if has_other_queues {
            self.record_churn(is_newcomer, at);
        }
    }

    /// Notes which partitions the instance's heartbeats go to.
    pub(super) fn set_route(&mut self, id: &InstanceId, route: Route) {
        let instance = self.instance_mut(id);
        instance.record.route = route;
        if !instance.is_transient {
            self.changes.instances.insert(id.clone());
        }
    }

    /// Marks a newcomer as established. A transient one is published and stored for the first time.
    pub(super) fn establish(&mut self, id: &InstanceId, at: Millis, effects: &mut Vec<Effect>) {
        let instance = self.instance_mut(id);
        instance.record.is_newcomer = false;
        let (state, is_probed) = (instance.record.state, instance.record.details.is_probed());
        if std::mem::take(&mut instance.is_transient) {
            self.changes.targets |= is_probed;
            let (previous, reason) = (HealthStatus::Unknown, "it keeps beating".into());
            let event =
                status_change(HealthKind::Instance, previous, state.health_status(), reason, at);
            effects.push(self.instance_event(id, state, event));
        }
        self.live_newcomers -= u32::from(state.is_live());
        self.changes.instances.insert(id.clone());
    }

    /// Sets an instance's state, and creates the instance if it is new. `None` removes it.
    /// Every change of state goes through here, which keeps the counts and the status right.
    pub(super) fn set_state(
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
        let is_published = next.is_none()
            || before.health_status() != after.health_status()
            || before.is_ready() != after.is_ready();

        let is_fast_loop = self.crash_loop.is_fast();
        let instance = self.instances.entry(id.clone()).or_insert_with(|| {
            if after.has_client {
                Instance::newcomer(at, is_fast_loop)
            } else {
                Instance::default()
            }
        });
        let (is_newcomer, is_transient) = (instance.record.is_newcomer, instance.is_transient);
        let life = instance.last_seen().map(|last| last - instance.record.joined_at);
        let record = &mut instance.record;
        record.state = after;
        if is_published || known.is_none() {
            record.reason = reason.to_owned();
        }
        if before.health_status() != after.health_status() {
            record.since = at;
        }
        if is_transient {
            self.changes.soft_state |= next.is_none();
        } else {
            self.changes.targets |=
                record.details.is_probed() && (has_new_status || next.is_none());
            self.changes.instances.insert(id.clone());
        }
        match next {
            Some(next) => self.counts.add(next),
            None => drop(self.instances.remove(id)),
        }
        if is_newcomer {
            self.live_newcomers += u32::from(after.is_live());
            self.live_newcomers -= u32::from(before.is_live());
        }

        // A controllable instance is live, and has a client that follows control records.
        if before.is_controllable() != after.is_controllable() {
            self.record_churn(is_newcomer, at);
        }
        if before.is_controllable() && !after.is_controllable() {
            let is_early = |life: &Millis| is_newcomer || (after.timed_out && *life < SHORT_LIFE);
            if let Some(life) = life.filter(is_early) {
                self.crash_loop.record_death(life, at);
            }
            // This instance may now be evictable, so an empty cached list has to be rebuilt.
            self.evictable.take_if(|ids| ids.is_empty());
        }
        let has_failed = before.is_live() && after.status == Some(InstanceStatus::Down);
        if has_failed || (before.is_ready() && !has_new_status && !after.is_ready()) {
            self.history.record_flap(at);
        }
        if is_published && !is_transient {
            let was_lost = before.status == Some(InstanceStatus::Down) || before.is_controllable();
            let status = match next {
                Some(next) => next.health_status(),
                None if was_lost => HealthStatus::Expired,
                None => HealthStatus::Left,
            };
            let previous = before.health_status();
            let event = status_change(HealthKind::Instance, previous, status, reason.into(), at);
            effects.push(self.instance_event(id, after, event));
        }
        self.update_status(at, effects);
    }

    /// Publishes the service's status if its instances have changed it.
    pub(super) fn update_status(&mut self, at: Millis, effects: &mut Vec<Effect>) {
        let (previous, status) = (self.status, self.counts.service_status(self.status));
        let is_too_soon = self.crash_loop.is_fast() && at - self.status_since < MIN_STATUS_TIME;
        if status == previous || is_too_soon {
            return;
        }
        (self.status, self.status_since, self.changes.record) = (status, at, true);
        let Instances { live, ready, down, degraded, .. } = self.counts;
        let warning = if degraded > 0 { format!(", {degraded} degraded") } else { String::new() };
        let reason = format!("instances: {live} live, {ready} ready, {down} down{warning}");
        effects.push(Effect::PublishHealth(Health {
            service: Some(self.service.clone()),
            ..status_change(HealthKind::Service, previous, status, reason, at)
        }));
    }

    /// Notes that an instance has come, gone or changed its queues. That delays the redistribution
    /// of consumers, except for the newcomers of a crash loop, which get none beside established
    /// instances.
    fn record_churn(&mut self, is_newcomer: bool, at: Millis) {
        let has_established = self.counts.live > self.live_newcomers;
        if !(is_newcomer && has_established && self.crash_loop.is_running()) {
            self.churn.record(at);
        }
    }

    fn instance_event(&self, id: &InstanceId, state: InstanceState, event: Health) -> Effect {
        Effect::PublishHealth(Health {
            service: Some(self.service.clone()),
            instance: Some(id.clone()),
            ready: Some(state.is_ready()),
            ..event
        })
    }
}
