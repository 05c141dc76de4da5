//! The outputs of the *fleet*, the state machine for all services. It does no I/O itself, so the
//! loop that runs it carries these out.

use std::sync::Arc;

use crate::domain::connect::ConnectJob;
use crate::domain::delivery::{Conditions, NotificationAlarm};
use crate::domain::lag::LagTargets;
use crate::domain::limits::LimitReport;
use crate::domain::machine::{Position, StateChange};
use crate::domain::moves::MoveJob;
use crate::domain::probe::ProbeTargets;
use crate::events::{Control, Decision, GroupLag, GroupName, Health, Invalid, Millis, ServiceName};

/// One thing for that loop to do. Records are published in the order of their effects.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "each lives only until its batch is written")]
pub enum Effect {
    /// Publishes a service's desired state, or a tombstone once the service is removed.
    PublishControl {
        service: ServiceName,
        control: Option<Control>,
    },
    PublishDecision(Decision),
    /// Publishes a change of status, or a service's recent availability, on `weir.health`.
    PublishHealth(Health),
    PublishLag(Arc<GroupLag>),
    /// Hands a notification about alerts to the part of Weir that delivers alarms.
    Notify(Box<NotificationAlarm>),
    /// Reports an input that was refused. `value` is an excerpt of it.
    Reject {
        from: Position,
        at: Millis,
        error: Invalid,
        value: String,
    },
    /// Reports that a service is at a limit. The report comes back to the fleet as an input, and
    /// then raises an alert.
    ReportLimit(LimitReport),
    /// Writes or deletes a key on the compacted topic from which the fleet is restored.
    Store(StateChange),
    /// Replaces the consumer groups whose lag is polled, and the addresses that are probed.
    SetTargets {
        lag: Box<LagTargets>,
        probes: Box<ProbeTargets>,
    },
    /// Runs one step of a skip or a seek against Kafka, after the commit. Its answer is an input.
    RunMoveJob(Box<MoveJob>),
    /// Calls a Kafka Connect worker, after the commit. Its answer is an input.
    CallConnect(ConnectJob),
    /// Sends a shard of dead letters the state of the services that its letters depend on. The
    /// shard decides from it which letters may be retried.
    SendConditions {
        shard: i32,
        conditions: Box<Conditions>,
    },
    /// Updates the API's view of a consumer group. `lag` is `None` once it is no longer watched.
    GroupChanged {
        group: GroupName,
        lag: Option<Arc<GroupLag>>,
    },
    /// Reports that stored state of a service has changed. A routine heartbeat changes none.
    ServiceChanged {
        service: ServiceName,
    },
    ServiceRemoved {
        service: ServiceName,
    },
    /// Reports new settings or fleet-wide overrides, which may affect every service.
    FleetChanged,
}
