//! Transitions, and how a service did over the last minutes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DependencyName, InstanceId, Millis, QueueName, ServiceName};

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
    pub status: String,
    /// The status before.
    pub previous: String,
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
