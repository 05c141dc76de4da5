//! Applies the registrations and heartbeats of a service's instances.
//!
//! They come from different topics and may arrive out of order, so the broker's append time decides
//! which is newer.

use super::state::Membership;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::service::instance::{Details, InstanceRecord, InstanceState};
use crate::domain::fleet::watermarks::{Route, Watermarks};
use crate::events::{Heartbeat, InstanceStatus, Millis, QueueSpec, Registration, Span};

impl Membership {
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
        let is_joining = !state.has_client || state.is_gone();
        if is_newest && is_joining {
            let status = Some(InstanceStatus::Starting);
            let starting = InstanceState { status, has_client: true, ..InstanceState::default() };
            self.set_state(id, Some(starting), "registered", at, effects);
            self.instance_mut(id).restart(at);
            // A route is the partition that an instance's heartbeats come from. None has come yet.
            self.set_route(id, Route::Unseen);
        }
        let record = &mut self.instance_mut(id).record;
        if at < record.registered_at {
            return false;
        }
        // Clients repeat their registration, so a new time alone does not cause a write.
        record.registered_at = at;
        let details = Details::from(registration);
        // `trusted` means that the URLs come from the config file, which wins over a registration.
        let details = if record.trusted { details.with_urls_of(&record.details) } else { details };
        self.set_details(id, details, at);
        true
    }

    /// Applies a heartbeat whose partition is given by `route`, and returns the queues that the
    /// instance names for the first time. `grace` is the setting `fleet.grace`.
    pub fn record_heartbeat(
        &mut self,
        heartbeat: Heartbeat,
        at: Millis,
        route: Route,
        watermarks: &Watermarks,
        grace: Span,
        effects: &mut Vec<Effect>,
    ) -> Vec<QueueSpec> {
        let id = heartbeat.instance.clone();
        match self.instances.get_mut(&id) {
            Some(instance) if at < instance.last_activity() => return Vec::new(),
            Some(instance) if instance.is_controllable() => {
                // Silence counts as missed heartbeats only where Weir has read the partition. After
                // a gap in its reading, the count starts again once `grace` has passed.
                let watermark = watermarks.of(instance.as_sender());
                let silence = watermark.silence_until(at, grace)(instance.last_seen());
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
        let instance = self.instance_mut(&id);
        instance.record_heartbeat(heartbeat, at);
        let InstanceRecord { route: known_route, is_newcomer, joined_at, .. } = instance.record;
        // `after` gives `Route::Any` once heartbeats have come from more than one partition.
        if known_route.after(route) != known_route {
            self.set_route(&id, known_route.after(route));
        }
        // An instance is a newcomer until it has been heard for a probation time, which shows that
        // it does not crash at startup. It is then established.
        if is_newcomer && state.is_live() && at - joined_at >= self.crash_loop.probation() {
            self.establish(&id, at, effects);
            // The wait before consumers are redistributed counts from when the instance joined.
            // While new instances keep crashing, it counts from now, when this one has shown that
            // it lives on.
            self.churn.record(if self.crash_loop.is_running() { at } else { joined_at });
        }
        new_queues
    }
}

/// Returns the state that a heartbeat puts its instance in, and the reason to publish with it.
fn state_after(
    heartbeat: &Heartbeat,
    before: Option<&InstanceRecord>,
) -> (InstanceState, &'static str) {
    let probed = before.filter(|record| record.details.health_url.is_some());
    let state = InstanceState {
        status: Some(heartbeat.status),
        reports_ready: heartbeat.ready.unwrap_or(true),
        probe_fails: probed.is_some_and(|record| record.state.probe_fails),
        probe_warns: probed.is_some_and(|record| record.state.probe_warns),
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
