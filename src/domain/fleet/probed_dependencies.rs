//! The statuses of the dependencies that Weir probes itself.
//!
//! A node that takes over from another publishes nothing for a dependency until its probe has a
//! status. After that it publishes only what differs from the stored status.

use std::collections::BTreeMap;

use super::effect::Effect;
use super::health_events::{PublishedStatuses, status_change};
use super::state_key::StateKey;
use crate::domain::probe::{Dependency, ProbeResult, ProbeState};
use crate::events::{DependencyName, DependencyStatus, Health, HealthKind, Millis};

#[derive(Default)]
pub struct ProbedDependencies {
    probes: BTreeMap<DependencyName, Probe>,
    published: PublishedStatuses,
    has_changed: bool,
}

#[derive(Default)]
struct Probe {
    state: ProbeState,
    /// Whether the status is unknown only because there are too few results since the takeover, or
    /// since the address has changed.
    is_warming_up: bool,
}

/// Returns whether the probe of the dependency `probed` gives the status of `name`, which is that
/// dependency itself or a component on its health page, such as `gateway/db`.
pub fn comes_from(name: &str, probed: &str) -> bool {
    name.strip_prefix(probed).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl ProbedDependencies {
    /// Lets each probe continue from the status that was published before the takeover.
    pub fn restore(published: PublishedStatuses) -> Self {
        let probes = published.iter().map(|(name, status)| {
            (name.clone(), Probe { state: ProbeState::resuming(*status), is_warming_up: true })
        });
        Self { probes: probes.collect(), published, has_changed: false }
    }

    pub fn get(&self, name: &str) -> Option<&ProbeState> {
        self.probes.get(name).map(|probe| &probe.state)
    }

    /// Returns the status of a component on a dependency's health page. `gateway/db` is the
    /// component `db` of the dependency `gateway`.
    pub fn component(&self, path: &str, now: Millis) -> Option<DependencyStatus> {
        path.match_indices('/').find_map(|(at, _)| {
            self.get(&path[..at])?.latest(now)?.components.get(&path[at + 1..]).copied()
        })
    }

    #[cfg(test)]
    pub fn published(&self) -> &PublishedStatuses {
        &self.published
    }

    pub fn retain_configured(&mut self, configured: &[Dependency]) {
        self.probes
            .retain(|name, _| configured.iter().any(|it| it.name == *name && it.is_probed()));
    }

    /// Returns the dependencies that a new configuration gives a first or another address, and
    /// forgets what their former address has answered.
    pub fn reset_changed(&mut self, old: &[Dependency], new: &[Dependency]) -> Vec<DependencyName> {
        let mut changed = Vec::new();
        for dependency in new.iter().filter(|it| it.is_probed()) {
            let name = &dependency.name;
            if !old.iter().any(|it| it.name == *name && it.addresses() == dependency.addresses()) {
                if let Some(probe) = self.probes.get_mut(name) {
                    *probe = Probe { state: ProbeState::default(), is_warming_up: true };
                }
                changed.push(name.clone());
            }
        }
        changed
    }

    pub fn record(
        &mut self,
        dependency: &Dependency,
        result: ProbeResult,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let probe = self.probes.entry(dependency.name.clone()).or_default();
        probe.state.record(result, dependency.thresholds());
        self.publish_changes(now, effects);
    }

    /// Publishes each status that has changed, by a new result or by the lack of one.
    pub fn publish_changes(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        self.has_changed |= self.published.remove_if(|name| !self.probes.contains_key(name));
        for (name, probe) in &mut self.probes {
            let (status, latest) = (probe.state.status(now), probe.state.latest(now));
            // A result of `unknown`, as from a URL that Weir may not read, ends the warm-up too.
            let is_inconclusive =
                latest.is_some_and(|result| result.status == DependencyStatus::Unknown);
            probe.is_warming_up &= status == DependencyStatus::Unknown && !is_inconclusive;
            if probe.is_warming_up {
                continue;
            }
            // `replace` returns `None` if the status is the one that was last published.
            let Some(previous) = self.published.replace(name, status) else { continue };
            self.has_changed = true;
            let reason = match latest {
                Some(result) => result.detail.clone().unwrap_or_else(|| "it answers".into()),
                None => "no recent probe".into(),
            };
            let event = status_change(HealthKind::Dependency, previous, status, reason, now);
            effects.push(Effect::PublishHealth(Health { dependency: Some(name.clone()), ..event }));
        }
    }

    /// Stores the published statuses if they have changed.
    pub fn flush(&mut self, effects: &mut Vec<Effect>) {
        if std::mem::take(&mut self.has_changed) {
            let statuses = Some(&self.published).filter(|statuses| !statuses.is_empty());
            effects.push(StateKey::Dependencies.store(statuses));
        }
    }
}
