//! Adapts the *fleet*, the state machine that decides for all services, to its event loop. Its
//! effects become a [`Batch`] of writes, which also refreshes the API's views of its state in
//! Redis.

use std::sync::Arc;

use crate::api::fleet_projection::{refresh_views, service_changes};
use crate::api::fleet_schedule::RefreshSchedule;
use crate::api::view::{Table, View, ViewChange};
use crate::domain::fleet::policy::Policy;
use crate::domain::fleet::{Effect, Fleet};
use crate::domain::journal::Event;
use crate::domain::machine::{Entry, Machine, Unreadable};
use crate::events::Millis;
use crate::runtime::batch::{Batch, ObserverTargets, Output, ShardMessage};
use crate::runtime::shard::ShardDriver;

#[derive(Default)]
pub struct FleetDriver {
    fleet: Fleet,
    /// A buffer that is empty between calls. Reusing it saves an allocation for each entry.
    effects: Vec<Effect>,
    /// Decides when each view is written again.
    schedule: RefreshSchedule,
}

impl FleetDriver {
    pub fn new(policies: Vec<Arc<dyn Policy>>) -> Self {
        Self { fleet: Fleet::new(policies), ..Self::default() }
    }

    #[cfg(test)]
    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// Moves the buffered effects into the batch.
    fn flush(&mut self, now: Millis, batch: &mut Batch) {
        for effect in self.effects.drain(..) {
            match effect {
                Effect::PublishControl { service, control } => {
                    batch.outputs.push(Output::Control { service, control });
                }
                Effect::PublishDecision(decision) => batch.outputs.push(Output::Decision(decision)),
                Effect::PublishHealth(health) => batch.outputs.push(Output::Health(health)),
                Effect::PublishLag(lag) => batch.outputs.push(Output::Lag(lag)),
                Effect::Notify(own) => batch.outputs.push(Output::Notification(own)),
                Effect::Reject { from, at, error, value } => {
                    batch.outputs.push(Output::Rejected { from, at, error, value });
                }
                // A service is at a limit. The report returns as an input, and raises an alert.
                Effect::ReportLimit(report) => {
                    batch.messages.push(ShardMessage::limit(report, now))
                }
                Effect::Store(change) => batch.state_changes.push(change),
                // These are the groups whose lag is polled, and the addresses that are probed.
                Effect::SetTargets { lag, probes } => {
                    batch.targets = Some(ObserverTargets { lag: *lag, probes: *probes })
                }
                Effect::RunMoveJob(job) => batch.move_jobs.push(*job),
                Effect::CallConnect(job) => batch.connect_jobs.push(job),
                // Conditions tell a shard of dead letters which services are paused and which
                // targets are down, so that it knows what it may retry.
                Effect::SendConditions { shard, conditions } => {
                    let entry = Entry::observed(now, Event::Conditions(conditions));
                    batch.messages.push(ShardMessage::to_delivery_shard(shard, entry));
                }
                Effect::GroupChanged { group, lag } => batch.views.push(ViewChange {
                    table: Table::Groups,
                    name: group.to_string(),
                    view: lag.map(View::Group),
                }),
                Effect::ServiceChanged { service } => self.schedule.service_changed(service),
                Effect::ServiceRemoved { service } => {
                    batch.views.extend(service_changes(&service, None))
                }
                Effect::FleetChanged => self.schedule.all_changed(),
            }
        }
    }
}

impl ShardDriver for FleetDriver {
    fn restore(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        self.fleet.restore(key, value)
    }

    fn start(&mut self, now: Millis) {
        self.fleet.start(now);
    }

    fn apply(&mut self, Entry { at, from, event }: Entry<Event>, now: Millis, batch: &mut Batch) {
        // The conversion fails for an event that is meant for another kind of shard.
        let Ok(event) = event.try_into() else { return };
        self.fleet.apply(Entry { at, from, event }, now, &mut self.effects);
        self.flush(now, batch);
    }

    fn tick(&mut self, now: Millis, batch: &mut Batch) {
        self.fleet.tick(now, &mut self.effects);
        self.flush(now, batch);
        let due = self.schedule.take_due(self.fleet.services(), now);
        refresh_views(&self.fleet, due, now, &mut batch.views);
    }

    fn next_timer(&self) -> Option<Millis> {
        self.fleet.next_timer()
    }
}
