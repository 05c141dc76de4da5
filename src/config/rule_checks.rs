//! Checks that the names which a rule uses are defined elsewhere in the config file.

use anyhow::{Result, bail};

use crate::domain::delivery::AlarmSettings;
use crate::domain::metrics::MetricSettings;
use crate::domain::probe::Dependency;
use crate::domain::rules::{Field, Rule};
use crate::domain::settings::KnownService;
use crate::domain::spelling::nearest;

/// Checks the dependencies that a rule reads. Instances may report a dependency of any name, so an
/// unlisted name is an error only if it looks like a misspelling of a listed one. A latency always
/// needs a probe.
pub fn check_dependency_names(
    rule: &Rule,
    probed: &[Dependency],
    services: &[KnownService],
) -> Result<()> {
    let known = || {
        probed
            .iter()
            .map(|one| &one.name)
            .chain(services.iter().flat_map(|service| &service.dependencies))
    };
    for signal in rule.when.signals() {
        let (Field::DependencyStatus(name) | Field::DependencyLatencyMs(name)) = &signal.field
        else {
            continue;
        };
        // The parser accepts this name, because a stored configuration may hold it.
        if name.as_str() == "*" {
            bail!(
                "rule \"{}\" reads the dependency \"*\": to ask about all of a service's own, write \
                 dependencies.anyDown",
                rule.name
            );
        }
        // A misspelling is at most one edit for every five characters, and two edits in all.
        let tolerance = (name.len() / 5).min(2);
        let near = nearest(name, known().map(|name| name.as_str()))
            .filter(|(_, edits)| *edits <= tolerance);
        if let Some((meant, _)) = near.filter(|_| !known().any(|known| known == name)) {
            bail!(
                "rule \"{}\" reads the dependency {name:?}: did you mean {meant:?}? If instances report it, \
                 list it under dependencies in a [[service]]",
                rule.name
            );
        }
        if matches!(signal.field, Field::DependencyLatencyMs(_))
            && !probed.iter().any(|one| one.name == *name && one.is_probed())
        {
            bail!(
                "rule \"{}\" reads the latency of {name:?}, which only a probe measures: add a \
                 [[dependency]] of that name with an address",
                rule.name
            );
        }
    }
    Ok(())
}

pub fn check_alarm_names(rule: &Rule, alarms: &AlarmSettings) -> Result<()> {
    rule.destination_group.iter().try_for_each(|group| alarms.check_group(group))?;
    alarms.check_receivers(&rule.notify)?;
    for signal in rule.when.signals() {
        if let Field::ReceiverStatus(name) | Field::ReceiverLatencyMs(name) = &signal.field {
            alarms.check_receivers(std::slice::from_ref(name))?;
        }
    }
    Ok(())
}

/// Checks that each latency objective which a rule reads is defined. An *objective* is the fraction
/// of the business events of one type that should be faster than a threshold.
pub fn check_objectives(rule: &Rule, settings: &MetricSettings) -> Result<()> {
    for signal in rule.when.signals() {
        if let Field::Metric(metric) = &signal.field
            && metric.needs_objective()
            && settings.objective(&metric.event_type).is_none()
        {
            bail!(
                "rule \"{}\" reads the objective of {:?}, which has no [[metrics.objective]]",
                rule.name,
                metric.event_type
            );
        }
    }
    Ok(())
}
