//! What Weir finds out for itself, as opposed to what services report: the lag of consumer groups,
//! the results of probes, and summaries (*readings*) of business metrics, dead letters and alarms.

use super::effect::Effect;
use super::groups::Groups;
use super::probed_dependencies::ProbedDependencies;
use super::readings::Readings;
use super::services::Services;
use crate::domain::probe::{ProbeResult, ProbeSubject, ProbeTarget, ProbeTargets};
use crate::domain::settings::Settings;
use crate::events::Millis;

/// A probe result that takes longer than this to arrive is dropped, because the delay shows that
/// Weir itself was in trouble.
const MAX_PROBE_DELAY: Millis = 5_000;

#[derive(Default)]
pub struct Observations {
    pub groups: Groups,
    pub dependencies: ProbedDependencies,
    pub readings: Readings,
}

impl Observations {
    /// Tells the lag poller and the probes what to observe.
    pub fn refresh_targets(
        &mut self,
        services: &mut Services,
        settings: &Settings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        self.dependencies.retain_configured(&settings.dependencies);
        let mut lag = self.groups.refresh_targets(services, &settings.lag, now, effects);
        // The groups that rules select are polled even if `lag.groups` leaves them out.
        let of_rules = settings.rules.iter().flat_map(|rule| &rule.group);
        lag.extra_patterns.extend(of_rules.flat_map(|group| group.texts()).map(str::to_owned));
        let mut targets: Vec<_> = settings
            .dependencies
            .iter()
            .filter(|it| it.is_probed())
            .cloned()
            .map(ProbeTarget::Dependency)
            .collect();
        services.iter().for_each(|service| service.membership().add_probe_targets(&mut targets));
        let probes = ProbeTargets { settings: settings.probes.clone(), targets };
        effects.push(Effect::SetTargets { lag: Box::new(lag), probes: Box::new(probes) });
    }

    pub fn record_probe(
        &mut self,
        result: ProbeResult,
        services: &mut Services,
        settings: &Settings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        if now - result.at > MAX_PROBE_DELAY {
            return;
        }
        let thresholds = settings.probes.thresholds();
        match result.subject.clone() {
            ProbeSubject::Dependency(name) => {
                if let Some(dependency) =
                    settings.dependencies.iter().find(|known| known.name == name)
                {
                    self.dependencies.record(dependency, result, now, effects);
                }
            }
            ProbeSubject::Metrics { service, instance } => services.update(&service, |service| {
                service.membership_mut().record_metrics_probe(&instance, result, thresholds);
            }),
            ProbeSubject::Health { service, instance } => {
                // `touch` also marks the service as one that may have changed.
                if let Some(service) = services.touch(&service) {
                    service
                        .membership_mut()
                        .record_health_probe(&instance, result, thresholds, now, effects);
                }
            }
        }
    }

    /// Expires the metric readings, lag and probe results that are no longer reported, and updates
    /// the status of each queue that is paused or scaled to 0. Returns whether `refresh_targets`
    /// has to run.
    pub fn advance(
        &mut self,
        services: &mut Services,
        settings: &Settings,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> bool {
        self.readings.expire_metrics(now);
        self.groups.expire(services, &settings.lag, now, effects);
        let targets_changed =
            self.groups.update_stopped_queues(services, &settings.lag, now, effects);
        self.dependencies.publish_changes(now, effects);
        targets_changed
    }
}
