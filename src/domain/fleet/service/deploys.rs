//! Tells a *deploy*, the start of a rollout, from the versions in a service's registrations.
//!
//! During a rollout two versions run side by side, and instances of both register again and again.
//! So the service remembers the version of its last deploy, and only a version that is new beside
//! the running ones, or the return to an older one, is another deploy.

use super::instance::Instance;
use super::membership::Membership;
use crate::domain::fleet::health_events::status_change;
use crate::events::{Health, HealthKind, Millis, Registration};

/// What a registration changes about its service's version.
pub struct VersionChange {
    pub version: String,
    /// This is `None` for a version that ran before Weir began to remember the last deploy.
    pub deploy: Option<Health>,
}

/// Compares a registration with the version of the `last` deploy, and with the instances as they
/// are before it is applied.
pub fn version_change(
    registration: &Registration,
    last: Option<&str>,
    membership: &Membership,
    at: Millis,
) -> Option<VersionChange> {
    let version = registration.version.as_deref().filter(|version| Some(*version) != last)?;
    let has = |one: &Instance, version| one.record.details.version.as_deref() == Some(version);
    let all = membership.instances();
    let is_running = all.get(&registration.instance).is_some_and(|own| has(own, version))
        || all.values().any(|one| one.is_live() && has(one, version));
    let reason = match (last, is_running) {
        (None, true) => None,
        (None, false) => Some(format!("version {version}")),
        (Some(last), false) => Some(format!("version {version}, after {last}")),
        // Instances that are down count here, so a version that keeps crashing is deployed once.
        (Some(last), true) if all.values().any(|one| has(one, last)) => return None,
        (Some(last), true) => Some(format!("back to version {version}, as {last} has gone")),
    };
    let deploy = reason.map(|reason| Health {
        service: Some(registration.service.clone()),
        instance: Some(registration.instance.clone()),
        version: Some(version.to_owned()),
        ..status_change(HealthKind::Deploy, membership.status(), membership.status(), reason, at)
    });
    Some(VersionChange { version: version.to_owned(), deploy })
}
