//! Transitions, and how a service did over the last minutes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    DependencyName, DependencyStatus, GroupStatus, InstanceId, InstanceStatus, Millis, QueueName,
    ServiceName,
};

words! {
    /// What a [`Health`] record is about.
    pub enum HealthKind as "kind" {
        /// An instance changed its status or readiness.
        Instance = "instance",
        /// A service changed its status.
        Service = "service",
        /// A queue was paused or resumed, or the verdict on its lag changed.
        Queue = "queue",
        /// A dependency changed its status.
        Dependency = "dependency",
        /// A service's periodic health windows.
        Window = "window",
    }
}

words! {
    /// How a service is doing, from its instances.
    #[derive(Default)]
    pub enum ServiceStatus as "service status" {
        /// No instance has been seen.
        #[default]
        Unknown = "unknown",
        /// Its live instances are all starting.
        Starting = "starting",
        /// No instance is down, and those that are up are ready.
        Up = "up",
        /// It has live instances, and also some that are down or not ready.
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
    /// Records of the queue have waited a whole window without a commit.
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
    /// What it is about.
    pub kind: HealthKind,
    /// The service, unless it is about a dependency that Weir probes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceName>,
    /// The instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceId>,
    /// The queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
    /// The dependency.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dependency: Option<DependencyName>,
    /// The status now. An instance ends as `left` or `expired`.
    pub status: HealthStatus,
    /// The status before.
    pub previous: HealthStatus,
    /// Whether the instance takes work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// Why.
    pub reason: String,
    /// The figures of a `window` record, under `1m`, `5m` and `15m`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub windows: BTreeMap<String, HealthWindow>,
    /// When it happened.
    pub at: Millis,
}

/// How a service did over some minutes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HealthWindow {
    /// The share of the observed time with a ready instance, from 0 to 1.
    pub availability: Option<f64>,
    /// Beats that did not come; at most three for each silence.
    pub missed_beats: u32,
    /// How often an instance went down or stopped being ready.
    pub flaps: u32,
    /// How much of the window Weir could see, with the service meant to be running.
    pub observed_ms: u32,
}
