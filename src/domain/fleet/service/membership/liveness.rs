//! Times out a service's silent instances, and removes those that have left or expired.
//!
//! A *watermark* is the broker time up to which a partition of the heartbeats has been read. An
//! instance is *unknown* while its latest heartbeat may be waiting unread. It is a *newcomer* until
//! it has shown that it lives on, and then *established*. In a *crash loop*, newcomers keep dying.

use std::cmp::Reverse;

use super::churn::ChurnEnd;
use super::state::Membership;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::health_events::status_change;
use crate::domain::fleet::service::instance::{Instance, InstanceState};
use crate::domain::fleet::watermarks::Watermarks;
use crate::domain::settings::FleetSettings;
use crate::events::{Health, HealthKind, InstanceId, InstanceStatus, Millis, ServiceStatus, Span};

impl Membership {
    /// Marks silent instances as down, removes those that have left or expired, and finds those that
    /// are unknown. An instance's silence counts only up to the watermark of its own partition.
    ///
    /// Returns the time up to which every live instance with a Weir client has been heard, if there
    /// is one.
    pub fn check_heartbeats(
        &mut self,
        watermarks: &Watermarks,
        settings: &FleetSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Option<Millis> {
        // In a crash loop, newcomers are doubted: they do not count as live beside established
        // ones.
        let (was_looping, doubts_newcomers) =
            (self.crash_loop.is_running(), self.doubted_count() > 0);
        // A tick is a record that Weir sends itself twice a second. `unknown` will hold the number
        // of unknown instances, and the cause for the first.
        let (mut heard_until, mut unknown) = (watermarks.tick().time(), None);
        let (mut updates, mut silent_newcomers) = (Vec::new(), 0);
        for (id, instance) in &mut self.instances {
            let state = instance.record.state;
            if !state.has_client {
                instance.unread = None;
                continue;
            }
            let (sender, last_seen) = (instance.as_sender(), instance.last_seen());
            let watermark = watermarks.of(sender);
            let has_left = state.status == Some(InstanceStatus::Stopping);
            let unread = instance.unreachable.clone().or_else(|| watermarks.unread(sender, now));
            instance.unread = unread.filter(|_| !has_left);
            if !(doubts_newcomers && instance.record.is_newcomer) {
                if let Some(cause) = &instance.unread {
                    unknown.get_or_insert_with(|| (0, cause.clone())).0 += 1;
                }
                if state.is_live() {
                    heard_until = heard_until.min(watermark.time().max(last_seen));
                }
            }
            let is_reachable = instance.unreachable.is_none() || has_left;
            let Some(time) = watermark.time().filter(|_| is_reachable) else { continue };
            let silence = watermark.silence_until(time, settings.grace)(last_seen);
            if state.is_live() {
                self.history.record_misses(instance.count_new_misses(silence), time);
            }
            // This marks a newcomer as silent well before it would time out.
            instance.check_probation(silence);
            match state_after_silence(instance, silence, time, settings) {
                Some((state, reason)) => updates.push((id.clone(), state, reason, time)),
                None => silent_newcomers += usize::from(instance.is_silent_newcomer()),
            }
        }
        // Soft state is what the API shows, and Weir does not store.
        self.changes.soft_state |= self.unknown != unknown;
        self.unknown = unknown;
        for (id, state, reason, time) in updates {
            self.set_state(&id, state, reason, time, effects);
        }
        // `evict_dead` rebuilds this cached list when it next needs it.
        self.evictable = None;
        self.crash_loop.update(silent_newcomers, now);
        if self.crash_loop.is_running() != was_looping && self.live_newcomers > 0 {
            self.churn.record(now);
        }
        effects.extend(self.crash_loop.take_report(&self.service, now).map(Effect::ReportLimit));
        self.update_status(now, effects);
        heard_until
    }

    /// Makes an instance unknown for this cause, from the next check until its next heartbeat.
    pub fn set_unreachable(&mut self, id: &str, cause: &str) {
        if let Some(instance) = self.instances.get_mut(id) {
            instance.set_unreachable(cause);
        }
    }

    /// Ends the wait before consumers are redistributed, once the instances have stayed the same
    /// for `settle`, or have kept changing for too long. Returns whether it has ended.
    ///
    /// A deploy comes to an end, and a crash loop does not. So once the instances have settled with
    /// none gone silent, the newcomers are established without waiting for their next heartbeat.
    pub fn end_churn(&mut self, settle: Span, now: Millis, effects: &mut Vec<Effect>) -> bool {
        let Some(end) = self.churn.take_end(settle, now) else { return false };
        let is_newcomer = |instance: &Instance| instance.record.is_newcomer;
        // An outage of Weir also stops new instances from appearing, so the newcomers must have
        // been heard lately.
        if end == ChurnEnd::Settled
            && !self.crash_loop.is_running()
            && self.live().all(|instance| !is_newcomer(instance) || instance.is_heard_lately(now))
        {
            let newcomers = self.live_by_id().filter(|(_, instance)| is_newcomer(instance));
            for id in Vec::from_iter(newcomers.map(|(id, _)| id.clone())) {
                self.establish(&id, now, effects);
            }
        }
        true
    }

    /// Removes one instance to make room for another, and returns whether any could go. The dead go
    /// first, and then the newcomers that have gone silent, each in the order of their last message.
    pub fn evict_dead(&mut self, at: Millis, effects: &mut Vec<Effect>) -> bool {
        let instances = &self.instances;
        let ids = self.evictable.get_or_insert_with(|| {
            let mut all = Vec::from_iter(instances.iter().filter(|(_, it)| it.is_evictable()));
            all.sort_by_key(|(_, it)| Reverse((it.is_live(), it.last_activity())));
            all.into_iter().map(|(id, _)| id.clone()).collect()
        });
        // An instance may have been heard again since the list was made.
        let is_evictable = |id: &InstanceId| instances.get(id).is_some_and(Instance::is_evictable);
        let Some(id) = std::iter::from_fn(|| ids.pop()).find(is_evictable) else { return false };
        self.set_state(&id, None, "removed to make room for a new instance", at, effects);
        true
    }

    /// Adds `elapsed` to the health history, unless the service's availability is unknown, or its
    /// instances have all left on purpose.
    pub fn record_availability(&mut self, elapsed: Millis, now: Millis) {
        if !matches!(self.known_status(), ServiceStatus::Unknown | ServiceStatus::Idle) {
            self.history.record_availability(elapsed, self.counts.ready > 0, now);
        }
    }

    /// Returns the event with the service's recent availability, once in each `period`.
    pub fn take_windows(&mut self, period: Span, now: Millis) -> Option<Health> {
        let status = self.known_status();
        self.history.take_ended_period(period, now).then(|| Health {
            service: Some(self.service.clone()),
            windows: self.history.windows(now),
            ..status_change(HealthKind::Window, status, status, "periodic".into(), now)
        })
    }
}

/// Returns the state that its `silence` up to `time` puts an instance in, and the reason to publish,
/// if that is a change. A state of `None` removes the instance.
fn state_after_silence(
    instance: &Instance,
    silence: Millis,
    time: Millis,
    settings: &FleetSettings,
) -> Option<(Option<InstanceState>, &'static str)> {
    if !instance.times_out_after(silence) {
        return None;
    }
    let state = instance.record.state;
    // An instance from the config file stays, and its health probe decides its status again.
    let gone = instance.record.listed.then(InstanceState::default);
    let down = InstanceState { status: Some(InstanceStatus::Down), timed_out: true, ..state };
    // A newcomer of a fast crash loop is kept as down only for as long as it took to time out.
    let has_expired = time - instance.last_activity() >= settings.expire_after.millis()
        || (instance.is_transient && instance.times_out_after(silence / 2));
    match state.status {
        Some(InstanceStatus::Stopping) => Some((gone, "left gracefully")),
        _ if !state.timed_out => Some((Some(down), "3 heartbeats missed")),
        _ => has_expired.then_some((gone, "silent for too long")),
    }
}
