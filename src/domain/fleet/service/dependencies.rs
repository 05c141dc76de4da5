//! The statuses of a service's dependencies, by majority vote of its own instances.
//!
//! An instance that has only just started may get no vote, so that a crash loop cannot outvote the
//! healthy ones; see [`Membership::admitted`].

use std::collections::{BTreeMap, BTreeSet};

use super::membership::Membership;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::health_events::{PublishedStatuses, status_change};
use crate::events::{
    DependencyName, DependencyStatus, Health, HealthKind, Millis, ServiceName, limits,
};

#[derive(Debug, Default)]
pub struct ReportedDependencies {
    current: BTreeMap<DependencyName, DependencyStatus>,
    published: PublishedStatuses,
}

/// How many live instances report each status for one dependency.
#[derive(Clone, Copy, Default)]
struct Votes {
    up: u32,
    overloaded: u32,
    down: u32,
}

impl Votes {
    fn add(&mut self, status: DependencyStatus) {
        self.up += u32::from(status == DependencyStatus::Up);
        self.overloaded += u32::from(status == DependencyStatus::Overloaded);
        self.down += u32::from(status == DependencyStatus::Down);
    }

    /// Returns the majority's status. While votes are missing, only `down` is certain.
    fn result(self, live: u32, is_complete: bool) -> DependencyStatus {
        if self.down * 2 > live {
            DependencyStatus::Down
        } else if is_complete && (self.down + self.overloaded) * 2 > live {
            DependencyStatus::Overloaded
        } else if is_complete && self.up > 0 {
            DependencyStatus::Up
        } else {
            DependencyStatus::Unknown
        }
    }
}

impl ReportedDependencies {
    pub fn restore(published: PublishedStatuses) -> Self {
        Self { current: BTreeMap::new(), published }
    }

    pub fn published(&self) -> &PublishedStatuses {
        &self.published
    }

    pub fn names(&self) -> impl Iterator<Item = &DependencyName> {
        self.current.keys()
    }

    pub fn status(&self, name: &str) -> Option<DependencyStatus> {
        self.current.get(name).copied()
    }

    /// Returns whether the instances report the dependency, or did when they were last heard.
    pub fn is_reported(&self, name: &str) -> bool {
        self.current.contains_key(name) || self.published.get(name).is_some()
    }

    /// Counts the votes, and publishes each status that has changed. Returns whether any has.
    pub fn update(
        &mut self,
        service: &ServiceName,
        membership: &Membership,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let mut votes: BTreeMap<DependencyName, Votes> = BTreeMap::new();
        let voters = membership.admitted(membership.reporters(now));
        for (name, status) in voters.clone().flat_map(|(_, instance)| instance.dependencies(now)) {
            if let Some(votes) = votes.get_mut(name) {
                votes.add(*status);
            } else if votes.len() < limits::DEPENDENCIES {
                votes.entry(name.clone()).or_default().add(*status);
            }
        }
        if votes.is_empty() && self.current.is_empty() && self.published.is_empty() {
            return false;
        }
        let live = voters.count() as u32;
        // An instance votes in its heartbeats, or when Weir probes its health URL.
        let is_complete = membership.has_all_heartbeats_and_probes();
        let results =
            votes.iter().map(|(name, votes)| (name.clone(), votes.result(live, is_complete)));
        self.current = results.collect();

        let mut has_changed = false;
        let published = self.published.iter().map(|(name, _)| name);
        for name in self.names().chain(published).cloned().collect::<BTreeSet<_>>() {
            let status = self.status(&name).unwrap_or_default();
            // `unknown` is not published while Weir has yet to read what some instances report.
            if status == DependencyStatus::Unknown && !is_complete {
                continue;
            }
            // `replace` returns `None` if this status is already the published one.
            let Some(previous) = self.published.replace(&name, status) else { continue };
            has_changed = true;
            let Votes { up, overloaded, down } = votes.get(&name).copied().unwrap_or_default();
            let reason = format!(
                "live instances say: {up} up, {overloaded} overloaded, {down} down, of {live}"
            );
            effects.push(Effect::PublishHealth(Health {
                service: Some(service.clone()),
                dependency: Some(name),
                ..status_change(HealthKind::Dependency, previous, status, reason, now)
            }));
        }
        has_changed
    }
}
