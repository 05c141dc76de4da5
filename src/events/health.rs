//! The records of the health topic: status changes, deploys, and periodic availability figures.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::heartbeat::{DependencyStatus, InstanceStatus};
use super::lag::GroupStatus;
use super::names::{DependencyName, InstanceId, QueueName, ServiceName};
use super::time::Millis;

string_enum! {
    /// What a [`Health`] record is about.
    pub enum HealthKind as "kind" {
        /// An instance changed its status or readiness.
        Instance = "instance",
        /// A service changed its status.
        Service = "service",
        /// A queue was paused or resumed, or the status of its lag changed.
        Queue = "queue",
        /// A dependency changed its status.
        Dependency = "dependency",
        /// An instance registered a version that begins a rollout.
        Deploy = "deploy",
        /// A service's availability over the last 1, 5 and 15 minutes, which is sent periodically.
        Window = "window",
    }
}

string_enum! {
    /// The status of a service, derived from those of its instances.
    #[derive(Default)]
    pub enum ServiceStatus as "service status" {
        /// No instance has been seen.
        #[default]
        Unknown = "unknown",
        /// All live instances are starting.
        Starting = "starting",
        /// No instance is down, and those that are up are ready.
        Up = "up",
        /// Some instances are live, and some are down or not ready.
        Degraded = "degraded",
        /// No instance is live, and at least one failed.
        Down = "down",
        /// Every instance left gracefully.
        Idle = "idle",
    }
}

/// The status in a [`Health`] record. The record's kind decides which variants can occur: those of
/// [`InstanceStatus`], [`ServiceStatus`], [`GroupStatus`] or [`DependencyStatus`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, strum::AsRefStr, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum HealthStatus {
    /// Weir has too little data to give a status.
    Unknown,
    /// The instance or the service is starting.
    Starting,
    /// The instance, the service or the dependency works.
    Up,
    /// The instance, the service or the dependency has failed.
    Down,
    /// The instance is shutting down on purpose.
    Stopping,
    /// The instance was removed without having failed.
    Left,
    /// The instance was removed after it had been down.
    Expired,
    /// Some instances of the service are down or not ready.
    Degraded,
    /// Every instance of the service has left.
    Idle,
    /// The dependency answers slowly.
    Overloaded,
    /// The queue's consumers keep up.
    Ok,
    /// The queue's consumers commit, but fall further behind.
    Growing,
    /// Records of the queue have waited for the time `lag.window` without a commit.
    Stalled,
    /// Records of the queue wait, and it has no consumer.
    Stopped,
    /// A committed offset of the queue moved backwards.
    Rewound,
    /// The queue is paused.
    Paused,
    /// A status that this version does not know.
    #[strum(default, transparent)]
    Other(String),
}

open_enum_text!(HealthStatus);

impl HealthStatus {
    /// Returns the word that is written on the topic.
    pub fn as_str(&self) -> &str {
        self.as_ref()
    }
}

macro_rules! health_status_from {
    ($($status:ty),+) => {$(
        impl From<$status> for HealthStatus {
            fn from(status: $status) -> Self {
                status.as_str().into()
            }
        }
    )+};
}

health_status_from!(InstanceStatus, ServiceStatus, GroupStatus, DependencyStatus);

/// A record on the health topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Health {
    /// What the record is about.
    pub kind: HealthKind,
    /// The service. It is absent for a dependency that Weir probes itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceName>,
    /// The instance, in an `instance` or a `deploy` record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceId>,
    /// The queue, in a `queue` record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
    /// The dependency, in a `dependency` record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dependency: Option<DependencyName>,
    /// The new version, in a `deploy` record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The new status. The last status of an instance is `left` or `expired`.
    pub status: HealthStatus,
    /// The status before the change.
    pub previous: HealthStatus,
    /// Whether the instance is ready for work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// The reason for the change.
    pub reason: String,
    /// The figures of a `window` record, under `1m`, `5m` and `15m`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub windows: BTreeMap<String, HealthWindow>,
    /// When the change happened.
    pub at: Millis,
}

/// The availability of a service over the last minutes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HealthWindow {
    /// The share of the observed time with a ready instance, from 0 to 1.
    pub availability: Option<f64>,
    /// The number of missed heartbeats. One period of silence counts for at most three.
    pub missed_beats: u32,
    /// How often an instance went down or stopped being ready.
    pub flaps: u32,
    /// The part of the window in which Weir observed the service and expected it to run.
    pub observed_ms: u32,
}
