//! The statuses of dependencies, and publishing their transitions.
//!
//! The last published status is stored. A new owner publishes nothing while it merely does not
//! know yet, and then only what differs from that status.

use std::collections::{BTreeMap, BTreeSet};

use super::Fleet;
use super::effect::Effect;
use super::service::{Service, transition};
use crate::domain::probe::ProbeState;
use crate::events::{DependencyName, DependencyStatus, Health, HealthKind, Millis, limits};

pub type Statuses = BTreeMap<DependencyName, DependencyStatus>;

#[derive(Default)]
pub struct Probed {
    pub state: ProbeState,
    /// Whether the status is unknown only because this owner has not probed enough yet.
    is_warming_up: bool,
}

/// Records `status` as published. Gives the status before, if that was another.
fn replace(
    published: &mut Statuses,
    name: &DependencyName,
    status: DependencyStatus,
) -> Option<DependencyStatus> {
    let previous = match status {
        DependencyStatus::Unknown => published.remove(name),
        known => published.insert(name.clone(), known),
    };
    Some(previous.unwrap_or_default()).filter(|previous| *previous != status)
}

impl Fleet {
    /// Lets each probe go on from the status that the former owner published.
    pub(crate) fn resume_dependencies(&mut self) {
        let resume = |(name, status): (&DependencyName, &DependencyStatus)| {
            (name.clone(), Probed { state: ProbeState::resuming(*status), is_warming_up: true })
        };
        self.observed.dependencies = self.dependency_statuses.iter().map(resume).collect();
    }

    /// Publishes the transitions of the dependencies that Weir probes.
    pub(crate) fn review_dependencies(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let (published, probes) = (&mut self.dependency_statuses, &mut self.observed.dependencies);
        let removed = published.extract_if(.., |name, _| !probes.contains_key(name)).count();
        self.changed.dependencies |= removed > 0;
        for (name, probed) in probes {
            let (status, latest) = (probed.state.status(now), probed.state.latest(now));
            let is_refused = latest.is_some_and(|it| it.status == DependencyStatus::Unknown);
            probed.is_warming_up &= status == DependencyStatus::Unknown && !is_refused;
            if probed.is_warming_up {
                continue;
            }
            let Some(previous) = replace(published, name, status) else { continue };
            self.changed.dependencies = true;
            let reason = match latest {
                Some(result) => result.detail.clone().unwrap_or_else(|| "it answers".into()),
                None => "no recent probe".into(),
            };
            let health = transition(HealthKind::Dependency, previous, status, reason, now);
            effects
                .push(Effect::PublishHealth(Health { dependency: Some(name.clone()), ..health }));
        }
    }
}

impl Service {
    /// A reported dependency is down when most live instances say so, and likewise overloaded.
    pub fn tally_dependencies(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let mut votes: BTreeMap<DependencyName, [u32; 4]> = BTreeMap::new();
        for (name, status) in self.live().flat_map(|instance| instance.dependencies(now)) {
            if let Some(counts) = votes.get_mut(name) {
                counts[*status as usize] += 1;
            } else if votes.len() < limits::DEPENDENCIES {
                votes.entry(name.clone()).or_default()[*status as usize] += 1;
            }
        }
        if votes.is_empty()
            && self.reported.is_empty()
            && self.record.dependency_statuses.is_empty()
        {
            return;
        }
        let (live, is_complete) = (self.tally.live, self.has_heard_and_probed_all());
        let verdict = |[_, up, overloaded, down]: [u32; 4]| match () {
            () if down * 2 > live => DependencyStatus::Down,
            () if !is_complete => DependencyStatus::Unknown,
            () if (down + overloaded) * 2 > live => DependencyStatus::Overloaded,
            () if up > 0 => DependencyStatus::Up,
            () => DependencyStatus::Unknown,
        };
        self.reported = votes.iter().map(|(name, votes)| (name.clone(), verdict(*votes))).collect();
        let names = self.reported.keys().chain(self.record.dependency_statuses.keys());
        for name in names.cloned().collect::<BTreeSet<_>>() {
            let status = self.reported.get(&name).copied().unwrap_or_default();
            if status == DependencyStatus::Unknown && !is_complete {
                continue;
            }
            let published = &mut self.record.dependency_statuses;
            let Some(previous) = replace(published, &name, status) else { continue };
            self.changed.record = true;
            let [_, up, overloaded, down] = votes.get(&name).copied().unwrap_or_default();
            let reason = format!(
                "live instances say: {up} up, {overloaded} overloaded, {down} down, of {live}"
            );
            let health = self.transition(HealthKind::Dependency, previous, status, reason, now);
            effects.push(Effect::PublishHealth(Health { dependency: Some(name), ..health }));
        }
    }
}
