//! The result of one *probe*, a call to a dependency or to an instance's health or metrics URL.
//! Results are written to an internal topic in this form.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::events::{DependencyName, DependencyStatus, GaugeName, InstanceId, Millis, ServiceName};

/// What a result is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ProbeSubject {
    Dependency(DependencyName),
    Health { service: ServiceName, instance: InstanceId },
    Metrics { service: ServiceName, instance: InstanceId },
}

/// One observation. `ProbeState` debounces a series of these into a status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeResult {
    pub subject: ProbeSubject,
    /// When the probe ended.
    pub at: Millis,
    /// The status is `Unknown` if the target was not called, or reports that itself.
    pub status: DependencyStatus,
    /// The response time. It is absent if there was no response.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<f64>,
    /// Why the status is not `Up`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The components of a health page, keyed by paths such as `db/primary`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub components: BTreeMap<DependencyName, DependencyStatus>,
    /// The scraped gauges. Their values are finite, because JSON cannot represent any others.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gauges: BTreeMap<GaugeName, f64>,
}
