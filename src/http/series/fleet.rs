//! Turns *views*, the copies of Weir's state that the API also returns, into Prometheus samples for
//! services, consumer groups and business metrics.

use super::catalog::*;
use super::exposition::{Labels, seconds};
use crate::api::fleet::{ControlState, FleetView, InstanceView, QueueView, RuleState, ServiceView};
use crate::api::limits::LimitView;
use crate::api::metrics::{SeriesStats, WindowShardView};
use crate::api::view::View;
use crate::domain::limits::{Limit, fair_share};
use crate::events::{Distribution, GroupLag};

/// A business event may time its steps. Only this many of an event type's steps, the most frequent,
/// get series.
const MAX_STEPS: usize = 20;
/// Instances get about this many series at most, and so do queues. Beyond that, the services that
/// would have the most get none of that kind.
const MAX_SERIES: usize = 200_000;

fn count(value: Option<impl Into<u64>>) -> Option<f64> {
    value.map(|value| value.into() as f64)
}

/// Adds the samples of `views` to the scrape that `all` belongs to.
pub fn add(all: &Labels, views: &[View]) {
    let services =
        views.iter().filter_map(|view| if let View::Service(it) = view { Some(it) } else { None });
    // These are the most series that one service may have, for all to fit in `MAX_SERIES`.
    let for_queues = fair_share(services.clone().map(|it| queue_series(it)), MAX_SERIES);
    let for_instances = fair_share(services.map(|it| instance_series(it)), MAX_SERIES);
    for view in views {
        match view {
            View::Fleet(view) => fleet(all, view),
            View::Service(view) => {
                let labels = all.and("service", &view.name);
                service(&labels, view);
                if queue_series(view) <= for_queues {
                    queues_and_dependencies(&labels, view);
                }
                if instance_series(view) <= for_instances {
                    for one in &view.instances {
                        instance(&labels.and("service_instance", &one.instance), one);
                    }
                }
            }
            View::Group(view) => group(all, view),
            View::SeriesStats(view) => business(all, view),
            View::WindowShard(view) => window_shard(all, view),
            View::LetterShard(view) => super::deliveries::letters(all, view),
            View::AlarmShard(view) => super::deliveries::alarms(all, view),
            View::Summary(_) | View::History(_) | View::Series(_) | View::Window(_) => {}
        }
    }
}

/// Returns about how many series a service's queues and dependencies have.
fn queue_series(view: &ServiceView) -> usize {
    4 * view.queues.len() + view.dependencies.len()
}

/// Returns about how many series a service's instances have.
fn instance_series(view: &ServiceView) -> usize {
    view.instances.iter().map(|one| 2 + 2 * one.queues.len() + one.gauges.len()).sum()
}

fn limits(all: &Labels, reached: &[LimitView]) {
    for LimitView { limit, tenant, .. } in reached {
        let labels = all.and("limit", limit).and("tenant_kind", &tenant.kind);
        labels.and("tenant", tenant.name.as_deref().unwrap_or_default()).flag(&LIMIT_REACHED, true);
    }
    for limit in Limit::WORDS.iter().filter(|word| reached.iter().all(|one| one.limit != **word)) {
        all.and("limit", limit).flag(&LIMIT_REACHED, false);
    }
}

fn fleet(all: &Labels, view: &FleetView) {
    limits(all, &view.limits);
    // `current` is true while Weir is in touch with Kafka.
    all.flag(&FLEET_CURRENT, view.current);
    let behind = view.progress.map(|watermark| (view.at - watermark).max(0) as u64);
    all.set(&FLEET_DELAY_SECONDS, seconds(behind));
    for input in &view.behind {
        let partition = input.partition.map(|number| number.to_string()).unwrap_or_default();
        let delay = input.watermark.map_or(f64::INFINITY, |time| (view.at - time) as f64 / 1_000.0);
        let topic = all.and("topic", input.topic.as_str());
        topic.and("partition", &partition).set(&FLEET_PARTITION_DELAY_SECONDS, delay);
    }
    let is_frozen = view
        .overrides
        .iter()
        .any(|active| active.request.command == crate::events::Command::Freeze);
    all.flag(&FLEET_FROZEN, is_frozen);
    for rule in &view.group_rules {
        all.and("rule", &rule.name).set(&RULE_FIRING_GROUPS, rule.firing_count() as f64);
    }
    for budget in &view.budgets {
        let labels = all.and("dependency", &budget.dependency);
        labels.set(&DEPENDENCY_BUDGET, budget.rate);
        labels.set(&DEPENDENCY_BUDGET_USED, budget.used);
        for share in &budget.shares {
            let service = labels.and("service", share.service.as_deref().unwrap_or_default());
            let queue = service.and("queue", share.queue.as_deref().unwrap_or_default());
            queue.set(&DEPENDENCY_BUDGET_SHARE, share.rate);
        }
    }
    for (name, dependency) in &view.dependencies {
        let labels = all.and("dependency", name);
        labels.status(&DEPENDENCY_STATUS, dependency.status.as_str());
        labels.set(&DEPENDENCY_LATENCY_SECONDS, dependency.latency_ms.map(|ms| ms / 1_000.0));
    }
}

fn service(labels: &Labels, view: &ServiceView) {
    labels.status(&SERVICE_STATUS, view.status.as_str());
    labels.flag(&SERVICE_PAUSED, view.paused);
    let instances =
        |counts: fn(&&InstanceView) -> bool| view.instances.iter().filter(counts).count() as f64;
    labels.set(&SERVICE_LIVE_INSTANCES, instances(|one| one.alive));
    labels.set(&SERVICE_READY_INSTANCES, instances(|one| one.ready));
    let overdue = instances(|one| one.control == Some(ControlState::Overdue));
    labels.set(&SERVICE_OVERDUE_INSTANCES, overdue);
    // These windows are the service's health over the last 1, 5 and 15 minutes.
    for (name, window) in view.windows.iter().filter(|(_, window)| window.observed_ms > 0) {
        let labels = labels.and("window", name);
        labels.set(&SERVICE_AVAILABILITY_RATIO, window.availability);
        labels.set(&SERVICE_MISSED_BEATS, f64::from(window.missed_beats));
        labels.set(&SERVICE_FLAPS, f64::from(window.flaps));
    }
    for rule in &view.rules {
        // A rule that is `Trying` pauses a queue, but lets one consumer run for a while.
        let is_firing = matches!(rule.state, RuleState::Firing | RuleState::Trying);
        labels.and("rule", &rule.name).flag(&RULE_FIRING, is_firing);
    }
}

fn queues_and_dependencies(labels: &Labels, view: &ServiceView) {
    for (name, status) in &view.dependencies {
        labels.and("dependency", name).status(&SERVICE_DEPENDENCY_STATUS, status.as_str());
    }
    view.queues.iter().for_each(|one| queue(&labels.and("queue", &one.name), one));
}

fn queue(labels: &Labels, view: &QueueView) {
    if let Some(scaler) = &view.autoscale {
        let state = scaler.hold.map_or("steady", |hold| hold.as_str());
        labels.status(&AUTOSCALE_STATUS, state);
        labels.set(&AUTOSCALE_WANTED_REPLICAS, count(scaler.replicas));
        labels.set(&AUTOSCALE_CAPACITY_RECORDS_PER_SECOND, scaler.figures.capacity);
    }
    labels.flag(&QUEUE_PAUSED, view.paused);
    labels.set(&QUEUE_CONSUMERS, count(view.consumers));
    labels.set(&QUEUE_WANTED_CONSUMERS, count(view.wanted_consumers));
    if let Some(throttle) = &view.throttle {
        labels.set(&QUEUE_RATE_LIMIT, Some(throttle.rate));
        labels.flag(&QUEUE_THROTTLE_LIMITING, throttle.is_limiting);
    }
    labels.set(&QUEUE_LAG_RECORDS, count(view.lag));
    labels.set(&QUEUE_AGE_SECONDS, seconds(view.age_ms));
}

fn instance(labels: &Labels, view: &InstanceView) {
    if view.status != "unknown" {
        labels.flag(&INSTANCE_ALIVE, view.alive);
        labels.flag(&INSTANCE_READY, view.ready);
    }
    if !view.alive {
        return;
    }
    for report in &view.queues {
        let labels = labels.and("queue", &report.name);
        labels.set(&INSTANCE_BACKLOG_RECORDS, count(report.backlog));
        labels.count(&INSTANCE_PROCESSED_TOTAL, report.processed);
    }
    for (name, value) in &view.gauges {
        labels.and("name", name).set(&INSTANCE_READING, *value);
    }
}

fn group(all: &Labels, view: &GroupLag) {
    let labels = all.and("group", &view.group);
    labels.status(&GROUP_STATUS, view.status.as_str());
    if let Some(group_type) = view.group_type {
        labels.and("group_type", group_type.as_str()).flag(&GROUP_TYPE, true);
    }
    labels.set(&GROUP_LAG_RECORDS, count(view.lag));
    labels.set(&GROUP_AGE_SECONDS, seconds(view.age_ms));
    labels.set(&GROUP_DRAIN_SECONDS, seconds(view.drain_ms));
    labels.set(&GROUP_RETENTION_SECONDS, seconds(view.retention_ms));
    labels.set(&GROUP_PRODUCE_RATE, view.produce_rate);
    labels.set(&GROUP_CONSUME_RATE, view.consume_rate);
    labels.set(&GROUP_SKEW_RATIO, view.skew);
    labels.set(&GROUP_LOST_RECORDS, count(view.lost));
    labels.flag(&GROUP_PARTIAL, view.partial);
    labels.flag(&GROUP_LAG_UPPER_BOUND, view.upper_bound);
    labels.flag(&GROUP_OFFSETS_AT_RISK, view.offsets_at_risk.is_some());
    for partition in &view.partitions {
        let labels = labels.and("topic", &partition.topic).and("partition", partition.partition);
        labels.set(&PARTITION_LAG_RECORDS, count(partition.lag));
    }
}

fn window_shard(all: &Labels, view: &WindowShardView) {
    let labels = all.and("shard", view.shard);
    labels.set(&EVENT_TYPES, view.event_types as f64);
    labels.set(&OPEN_WINDOWS, view.open_windows as f64);
    let closed = seconds(view.closed_through.map(|at| at as u64));
    labels.set(&WINDOWS_CLOSED_TIMESTAMP_SECONDS, closed);
}

fn business(all: &Labels, view: &SeriesStats) {
    let labels = all.and("event_type", &view.series.event_type);
    let labels = view
        .series
        .owner_type
        .as_ref()
        .map_or(labels.clone(), |owner| labels.and("owner_type", owner));
    labels.count(&BUSINESS_EVENTS_TOTAL, Some(view.events));
    for (name, window) in view.recent.iter() {
        let (labels, objective) = (labels.and("window", name), window.objective);
        labels.set(&BUSINESS_OBJECTIVE_RATIO, objective.map(|it| it.ratio));
        labels.set(&BUSINESS_BURN_RATE, objective.map(|it| it.burn_rate));
    }
    let Some(minute) = view.recent.get("1m") else { return };
    let percentiles = |labels: &Labels, metric: &'static Metric, times: &Distribution| {
        for (percentile, ms) in
            [("50", times.p50), ("95", times.p95), ("99", times.p99), ("100", times.max)]
        {
            labels.and("percentile", percentile).set(metric, ms / 1_000.0);
        }
    };
    if let Some(times) = &minute.duration {
        percentiles(&labels, &BUSINESS_DURATION_SECONDS, times);
    }
    let mut steps: Vec<_> = minute.steps.iter().collect();
    steps.sort_by_key(|(_, times)| std::cmp::Reverse(times.count));
    for (step, times) in steps.into_iter().take(MAX_STEPS) {
        percentiles(&labels.and("step", step), &BUSINESS_STEP_SECONDS, times);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{from_value, json};

    use super::super::exposition::Scrape;
    use super::*;

    fn page(views: &[View]) -> String {
        let (scrape, mut page) = (Scrape::default(), String::new());
        add(&scrape.unlabelled(), views);
        scrape.encode(&mut page);
        page
    }

    /// Returns a service whose instances each have 100 gauges.
    fn service_of(name: &str, instances: usize) -> View {
        let gauges = serde_json::Map::from_iter((0..100).map(|it| (it.to_string(), json!(1))));
        let instance = json!({"instance": "one", "status": "up", "alive": true, "ready": true,
            "reason": "", "since": 0, "queues": [], "gauges": gauges});
        let view = json!({"name": name, "status": "up", "alive": true, "ready": true,
            "paused": false, "generation": 0, "instances": [], "queues": [], "dependencies": {},
            "overrides": [], "rules": [], "windows": {}});
        let instances = vec![from_value(instance).unwrap(); instances];
        View::Service(Arc::new(ServiceView { instances, ..from_value(view).unwrap() }))
    }

    #[test]
    fn only_the_service_with_too_many_series_loses_those_of_its_instances() {
        let page = page(&[service_of("big", MAX_SERIES / 100), service_of("small", 1)]);
        assert!(page.contains("weir_instance_alive{service=\"small\""), "{page}");
        assert!(page.contains("weir_service_live_instances{service=\"big\"} 2000"), "{page}");
        assert!(!page.contains("weir_instance_alive{service=\"big\""));
    }

    #[test]
    fn a_limit_has_a_series_for_each_tenant_that_is_at_it_and_otherwise_one_of_0() {
        let limit = json!({"limit": "letters", "tenant": {"kind": "service", "name": "a\"b"},
            "problem": "", "cure": "", "since": 0});
        let view = json!({"at": 0, "current": true, "overrides": [], "dependencies": {},
            "idleRules": [], "limits": [limit]});
        let page = page(&[View::Fleet(Arc::new(from_value(view).unwrap()))]);
        assert_eq!(
            Vec::from_iter(page.lines().filter(|line| line.contains("limit=\"letters\""))),
            [r#"weir_limit_reached{limit="letters",tenant_kind="service",tenant="a\"b"} 1"#]
        );
        assert!(page.contains("weir_limit_reached{limit=\"alarms\"} 0"), "{page}");
    }
}
