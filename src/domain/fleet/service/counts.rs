//! The counts of a service's instances, and the service status that follows from them.

use super::instance::InstanceState;
use crate::events::{InstanceStatus, ServiceStatus};

/// How many instances a service has, by their state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Instances {
    /// Every instance that Weir knows, whatever its state.
    pub total: u32,
    /// The instances that are starting or up.
    pub live: u32,
    /// The instances that are up, report that they are ready, and do not fail their health probe.
    pub ready: u32,
    /// The ready instances whose health probe warns, as a page that says `Degraded` does.
    pub degraded: u32,
    /// The instances that are alive, but do not take work yet.
    pub starting: u32,
    /// The instances that have failed, and have not yet been removed after `fleet.expire_after`.
    pub down: u32,
    /// The instances that are shutting down on purpose.
    pub stopping: u32,
}

impl Instances {
    pub(super) fn add(&mut self, state: InstanceState) {
        self.adjust(state, 1);
    }

    pub(super) fn remove(&mut self, state: InstanceState) {
        self.adjust(state, -1);
    }

    fn adjust(&mut self, state: InstanceState, by: i32) {
        for (counter, applies) in [
            (&mut self.total, true),
            (&mut self.live, state.is_live()),
            (&mut self.ready, state.is_ready()),
            (&mut self.degraded, state.is_degraded()),
            (&mut self.starting, state.status == Some(InstanceStatus::Starting)),
            (&mut self.down, state.status == Some(InstanceStatus::Down)),
            (&mut self.stopping, state.status == Some(InstanceStatus::Stopping)),
        ] {
            *counter = counter.saturating_add_signed(by * i32::from(applies));
        }
    }

    /// Returns the service's status. It is `idle` if every instance has left on purpose. A service
    /// stays `down` or `idle` after its last instance has been removed.
    pub(super) fn service_status(self, previous: ServiceStatus) -> ServiceStatus {
        match self {
            Self { live: 0, down: 1.., .. } => ServiceStatus::Down,
            Self { live: 0, stopping: 1.., .. } => ServiceStatus::Idle,
            Self { live: 0, .. } => match previous {
                ServiceStatus::Down | ServiceStatus::Idle => previous,
                _ => ServiceStatus::Unknown,
            },
            Self { live, starting, .. } if live == starting => ServiceStatus::Starting,
            Self { live, starting, ready, down: 0, degraded: 0, .. }
                if live == starting + ready =>
            {
                ServiceStatus::Up
            }
            _ => ServiceStatus::Degraded,
        }
    }
}
