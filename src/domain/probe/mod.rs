//! What is probed, what a probe saw, and the status that follows from a run of such results.

mod address;
mod settings;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use address::{Address, endpoint, http_url, is_loopback, without_secrets};
pub use settings::{Dependency, ProbeSettings};
pub use state::{ProbeState, Thresholds};

use crate::events::{DependencyName, DependencyStatus, GaugeName, InstanceId, Millis, ServiceName};

/// What a result is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ProbeSubject {
    Dependency(DependencyName),
    Health { service: ServiceName, instance: InstanceId },
    Metrics { service: ServiceName, instance: InstanceId },
}

/// One observation, before any threshold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeResult {
    pub subject: ProbeSubject,
    /// When the probe ended.
    pub at: Millis,
    /// `Unknown` if the target was not called, or says so itself.
    pub status: DependencyStatus,
    /// Absent if there was no answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<f64>,
    /// Why the status is not `Up`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The parts of an actuator body, by their paths, such as `db/primary`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub components: BTreeMap<DependencyName, DependencyStatus>,
    /// Always finite, since JSON has no other numbers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gauges: BTreeMap<GaugeName, f64>,
}

/// Something to probe. A `trusted` URL is from the config file, and not subject to `allow`.
#[derive(Clone, Debug, PartialEq)]
pub enum ProbeTarget {
    Dependency(Dependency),
    Health { service: ServiceName, instance: InstanceId, url: String, trusted: bool },
    Metrics { service: ServiceName, instance: InstanceId, url: String, trusted: bool },
}

impl ProbeTarget {
    pub fn subject(&self) -> ProbeSubject {
        match self {
            Self::Dependency(dependency) => ProbeSubject::Dependency(dependency.name.clone()),
            Self::Health { service, instance, .. } => {
                ProbeSubject::Health { service: service.clone(), instance: instance.clone() }
            }
            Self::Metrics { service, instance, .. } => {
                ProbeSubject::Metrics { service: service.clone(), instance: instance.clone() }
            }
        }
    }
}

/// All that the fleet wants probed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProbeTargets {
    pub settings: ProbeSettings,
    pub targets: Vec<ProbeTarget>,
}
