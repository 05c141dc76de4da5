//! Builds the events of the health topic, and remembers which statuses have been published.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::events::{DependencyName, DependencyStatus, Health, HealthKind, HealthStatus, Millis};

/// Returns the event for a change of status. The caller adds what the event is about.
pub fn status_change(
    kind: HealthKind,
    previous: impl Into<HealthStatus>,
    status: impl Into<HealthStatus>,
    reason: String,
    at: Millis,
) -> Health {
    Health {
        kind,
        service: None,
        instance: None,
        queue: None,
        dependency: None,
        version: None,
        status: status.into(),
        previous: previous.into(),
        ready: None,
        reason,
        windows: BTreeMap::new(),
        at,
    }
}

/// The last published status of each dependency, leaving out `unknown`. The statuses are stored, so
/// that a node that takes over from another publishes only real changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PublishedStatuses(BTreeMap<DependencyName, DependencyStatus>);

impl PublishedStatuses {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<DependencyStatus> {
        self.0.get(name).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&DependencyName, &DependencyStatus)> {
        self.0.iter()
    }

    /// Records a status as published. Returns the previous one, if it was different.
    pub fn replace(
        &mut self,
        name: &DependencyName,
        status: DependencyStatus,
    ) -> Option<DependencyStatus> {
        let previous = match status {
            DependencyStatus::Unknown => self.0.remove(name),
            known => self.0.insert(name.clone(), known),
        };
        Some(previous.unwrap_or_default()).filter(|previous| *previous != status)
    }

    /// Removes the dependencies that match, and returns whether there were any.
    pub fn remove_if(&mut self, matches: impl Fn(&DependencyName) -> bool) -> bool {
        self.0.extract_if(.., |name, _| matches(name)).count() > 0
    }
}
