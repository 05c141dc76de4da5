//! Runs the autoscalers of the config file, each of which sets one queue's number of consumers. It
//! also decides when one may not act, as during a pause or an outage of a dependency.

use std::sync::Arc;

use super::effect::Effect;
use super::reasons::who;
use super::service::Service;
use super::services::Services;
use super::signals::{Context, Signals};
use crate::domain::rates::per_second;
use crate::domain::scaling::{AutoscaledQueue, ScalingHold};
use crate::events::{DecisionSource, DependencyName, DependencyStatus, QueueName};

/// Runs each queue's autoscaler once, and drops those that no longer select their queue.
pub fn run_autoscalers(context: Context, services: &mut Services, effects: &mut Vec<Effect>) {
    let (lag, now) = (context.observations.groups.lag(), context.now);
    let selected: Vec<_> = (services.iter())
        .filter(|service| service.is_known() && !service.autoscaled_queues().is_empty())
        .map(|service| (service.name().clone(), Arc::clone(service.autoscaled_queues())))
        .collect();
    for (name, configs) in selected {
        for config in configs.iter() {
            let Some(service) = services.get(&name) else { continue };
            let blocker = blocker(config, context, services, service);
            services.update(&name, |service| {
                service.run_autoscaler(config, lag, blocker, now, effects)
            });
        }
    }
    services.update_all(|service| {
        if !context.is_frozen(service) {
            service.retain_autoscalers(now, effects);
        }
    });
}

/// Says why a throttle holds a queue's autoscaler, if one does. A dependency's budget is always in
/// force, so it counts only while it limits the queue. A queue with no consumer may still be woken.
fn throttle_reason(service: &Service, queue: &QueueName) -> Option<String> {
    let throttle = service.throttle(queue).filter(|_| !service.desired().stops(queue))?;
    let is_budget = matches!(throttle.source, DecisionSource::Dependency(_));
    let (rate, by) = (per_second(throttle.rate?), who(&throttle.source));
    (!is_budget || service.is_limited_by_throttle(queue)).then(|| {
        format!("the queue is throttled to {rate} by {by}, and more consumers would not help")
    })
}

/// Returns what keeps an autoscaler from acting, whatever its measurements say.
fn blocker(
    config: &AutoscaledQueue,
    context: Context,
    services: &Services,
    service: &Service,
) -> Option<(ScalingHold, String)> {
    if context.is_frozen(service) {
        return Some((ScalingHold::Frozen, "automation is frozen".into()));
    }
    if service.desired().pauses(&config.queue) {
        return Some((ScalingHold::Paused, "the queue is paused".into()));
    }
    if let Some(reason) = service.stop_for_move(&config.queue) {
        return Some((ScalingHold::Overridden, format!("the queue is {reason}")));
    }
    if let Some(source) = service.source_of_fixed_total(&config.queue) {
        return Some((ScalingHold::Overridden, format!("{} sets the total", who(&source))));
    }
    if let Some(reason) = throttle_reason(service, &config.queue) {
        return Some((ScalingHold::Throttled, reason));
    }
    let signals = Signals::new(context, services, service);
    let check = |name: &DependencyName| {
        let status = signals.dependency(name).filter(|status| *status != DependencyStatus::Up)?;
        let reason = format!("{name} is {status}, and more consumers would only load it");
        Some((ScalingHold::Dependency, reason))
    };
    match &config.dependencies {
        Some(configured) => configured.iter().find_map(check),
        None => service.dependency_names().find_map(check),
    }
}
