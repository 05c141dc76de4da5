//! The *pass*, which Weir makes over every service about twice a second, to time out instances and
//! check commands. An override waits while it runs, so an idle service must cost next to nothing.

use super::coordinator::Service;
use super::long_stops;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::watermarks::Watermarks;
use crate::domain::lag::{Lag, LagSettings};
use crate::domain::settings::Settings;
use crate::events::{Health, Millis, QueueName};

/// A pass publishes the health windows (recent availability) of at most this many services, and the
/// next passes those of the others. The number is raised where that would take over half of
/// `fleet.windows_every`.
const WINDOWS_PER_PASS: usize = 200;

pub struct Pass<'a> {
    /// The time since the last pass. No pass is made just after Weir was down, behind or cut off.
    elapsed: Millis,
    watermarks: &'a Watermarks,
    lag: &'a Lag,
    settings: &'a Settings,
    now: Millis,
    /// How many more services may publish their health windows.
    windows_left: usize,
}

impl<'a> Pass<'a> {
    /// Prepares a pass over `service_count` services.
    pub fn new(
        elapsed: Millis,
        watermarks: &'a Watermarks,
        lag: &'a Lag,
        settings: &'a Settings,
        service_count: usize,
        now: Millis,
    ) -> Self {
        let seconds = (settings.fleet.windows_every.millis() / 1_000).max(1) as usize;
        let windows_left = WINDOWS_PER_PASS.max(service_count.div_ceil(seconds));
        Self { elapsed, watermarks, lag, settings, now, windows_left }
    }
}

impl Service {
    /// Does all that depends on time having passed.
    pub fn advance(&mut self, pass: &mut Pass, effects: &mut Vec<Effect>) {
        let Pass { elapsed, watermarks, lag, settings, now, .. } = *pass;
        let fleet = &settings.fleet;
        // Up to this time, the heartbeats of every live instance with a client have been read.
        let heard_until = self.membership.check_heartbeats(watermarks, fleet, now, effects);
        self.membership.record_availability(elapsed, now);
        // A service is not known if only overrides have named it.
        if pass.windows_left > 0
            && let Some(windows) = self.membership.take_windows(fleet.windows_every, now)
            && self.is_known()
        {
            pass.windows_left -= 1;
            effects.push(Effect::PublishHealth(windows));
        }
        // Consumers are redistributed only once instances have stopped coming and going, so that a
        // rolling deploy moves them once.
        if self.membership.end_churn(fleet.settle, now, effects) {
            // The doubted instances are the newcomers of a crash loop.
            let live = self.membership.counts().live - self.membership.doubted_count();
            self.reapply(&format!("the service's instances changed: {live} live"), now, effects);
        }
        self.follow_demand(lag, now, effects);
        // `record_changed` asks for the service to be stored again.
        self.record_changed |= self.dependencies.update(&self.name, &self.membership, now, effects);
        // These alerts are for queues that have been paused or scaled to 0 for a long time.
        for alert in
            long_stops::take_alerts(&mut self.overrides, &mut self.rules, fleet.long_pause, now)
        {
            self.record_changed = true;
            effects.push(Effect::PublishDecision(self.stamp(alert, now)));
        }
        // A command is confirmed on the evidence of heartbeats and of the group's commits. The
        // confirmation of a pause is withdrawn if the group commits again.
        self.commits.update(&self.metadata, &self.desired, lag, settings, now);
        self.update_confirmations(|confirmations, evidence| {
            let confirmed = confirmations.confirm(evidence, now, effects);
            let withdrawn = confirmations.withdraw(evidence, now, effects);
            let flagged = heard_until.is_some_and(|until| {
                let waited = watermarks.tick().silence_until(until, fleet.grace);
                confirmations.flag_overdue(evidence, waited, fleet, now, effects)
            });
            confirmed || withdrawn || flagged
        });
    }

    /// Updates a queue's status from its lag and its pause, and publishes a change.
    pub fn update_queue_status(
        &mut self,
        name: &QueueName,
        lag: &Lag,
        settings: &LagSettings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let lag = self.metadata.queues().get(name).and_then(|queue| queue.lag(lag));
        let pause = self.pause_request(name);
        if let Some(event) = self.queue_statuses.update(name, lag, pause, settings, now) {
            self.record_changed = true;
            effects
                .push(Effect::PublishHealth(Health { service: Some(self.name.clone()), ..event }));
        }
    }
}
