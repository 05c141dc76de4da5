//! The series that each view gives. A figure that is unknown has no series.

use super::exposition::Labels;
use crate::api::fleet::{ControlState, FleetView, InstanceView, QueueView, RuleState, ServiceView};
use crate::api::metrics::{SeriesStats, WindowShardView};
use crate::api::view::View;
use crate::events::{Distribution, GroupLag};

/// Of each event type, the steps that came most often.
const EXPORTED_STEPS: usize = 20;
/// In a larger fleet the instances have no series of their own.
const EXPORTED_INSTANCES: usize = 10_000;

fn count(value: Option<impl Into<u64>>) -> Option<f64> {
    value.map(|value| value.into() as f64)
}

pub fn seconds(ms: Option<u64>) -> Option<f64> {
    ms.map(|ms| ms as f64 / 1_000.0)
}

pub fn add(all: &Labels, views: &[View]) {
    let size = |view: &View| if let View::Service(it) = view { it.instances.len() } else { 0 };
    let with_instances = views.iter().map(size).sum::<usize>() <= EXPORTED_INSTANCES;
    for view in views {
        match view {
            View::Fleet(view) => fleet(all, view),
            View::Service(view) => service(all, view, with_instances),
            View::Group(view) => group(all, view),
            View::Figures(view) => business(all, view),
            View::WindowShard(view) => window_shard(all, view),
            View::LetterShard(view) => super::delivery_series::letters(all, view),
            View::AlarmShard(view) => super::delivery_series::alarms(all, view),
            View::Summary(_) | View::History(_) | View::Series(_) | View::Window(_) => {}
        }
    }
}

fn fleet(all: &Labels, view: &FleetView) {
    all.flag(
        "weir_fleet_current",
        view.current,
        "1 if inputs are read up to now, so that rules act and silence counts.",
    );
    let behind = view.progress.map(|through| (view.at - through).max(0) as u64);
    all.gauge(
        "weir_fleet_delay_seconds",
        seconds(behind),
        "How far behind the fleet's inputs Weir is.",
    );
    let is_frozen = view
        .overrides
        .iter()
        .any(|standing| standing.order.command == crate::events::Command::Freeze);
    all.flag("weir_fleet_frozen", is_frozen, "1 while all automation is frozen.");
    for (name, dependency) in &view.dependencies {
        let of = all.and("dependency", name);
        of.status(
            "weir_dependency_status",
            dependency.status.as_str(),
            "1 for the status of a dependency that Weir probes.",
        );
        of.gauge(
            "weir_dependency_latency_seconds",
            dependency.latency_ms.map(|ms| ms / 1_000.0),
            "How long its last probe took.",
        );
    }
}

fn service(all: &Labels, view: &ServiceView, with_instances: bool) {
    let of = all.and("service", &view.name);
    of.status("weir_service_status", view.status.as_str(), "1 for the service's status.");
    of.flag("weir_service_paused", view.paused, "1 while the whole service is paused.");
    let instances =
        |counts: fn(&&InstanceView) -> bool| view.instances.iter().filter(counts).count() as f64;
    of.gauge(
        "weir_service_live_instances",
        instances(|one| one.alive),
        "Instances that are starting or up.",
    );
    of.gauge(
        "weir_service_ready_instances",
        instances(|one| one.ready),
        "Instances that take work.",
    );
    let overdue = instances(|one| one.control == Some(ControlState::Overdue));
    of.gauge(
        "weir_service_overdue_instances",
        overdue,
        "Instances that have not applied a command in time.",
    );
    for (name, window) in view.windows.iter().filter(|(_, window)| window.observed_ms > 0) {
        let of = of.and("window", name);
        of.gauge(
            "weir_service_availability_ratio",
            window.availability,
            "The share of the window with a ready instance.",
        );
        of.gauge(
            "weir_service_missed_beats",
            f64::from(window.missed_beats),
            "Heartbeats missed in the window.",
        );
        of.gauge(
            "weir_service_flaps",
            f64::from(window.flaps),
            "Times in the window that an instance went down or unready.",
        );
    }
    for (name, status) in &view.dependencies {
        of.and("dependency", name).status(
            "weir_service_dependency_status",
            status.as_str(),
            "1 for a dependency's status, as the service's rules see it.",
        );
    }
    for rule in &view.rules {
        let is_firing = matches!(rule.state, RuleState::Firing | RuleState::Trying);
        of.and("rule", &rule.name).flag(
            "weir_rule_firing",
            is_firing,
            "1 while a rule or a policy fires.",
        );
    }
    view.queues.iter().for_each(|one| queue(&of.and("queue", &one.name), one));
    for one in view.instances.iter().filter(|_| with_instances) {
        instance(&of.and("service_instance", &one.instance), one);
    }
}

fn queue(of: &Labels, view: &QueueView) {
    if let Some(scaler) = &view.autoscale {
        let state = scaler.hold.map_or("steady", |hold| hold.as_str());
        of.status("weir_autoscale_status", state, "1 for why the autoscaler holds, or for steady.");
        of.gauge(
            "weir_autoscale_wanted_replicas",
            count(scaler.replicas),
            "Instances that its total calls for.",
        );
        of.gauge(
            "weir_autoscale_capacity_records_per_second",
            scaler.figures.capacity,
            "What one consumer can process.",
        );
    }
    of.flag("weir_queue_paused", view.paused, "1 while the queue is told to stop.");
    of.gauge(
        "weir_queue_consumers",
        count(view.consumers),
        "Consumers that its live instances run.",
    );
    of.gauge(
        "weir_queue_wanted_consumers",
        count(view.wanted_consumers),
        "Consumers that it is to have, while it is scaled.",
    );
    of.gauge("weir_queue_lag_records", count(view.lag), "Records that wait for it in Kafka.");
    of.gauge(
        "weir_queue_age_seconds",
        seconds(view.age_ms),
        "How long the oldest of them has waited.",
    );
}

fn instance(of: &Labels, view: &InstanceView) {
    if view.status != "unknown" {
        of.flag("weir_instance_alive", view.alive, "1 while the instance is starting or up.");
        of.flag("weir_instance_ready", view.ready, "1 while the instance takes work.");
    }
    if !view.alive {
        return;
    }
    for report in &view.queues {
        let of = of.and("queue", &report.name);
        of.gauge(
            "weir_instance_backlog_records",
            count(report.backlog),
            "Records that the instance says wait for it.",
        );
        of.counter(
            "weir_instance_processed_total",
            report.processed,
            "Records processed since the instance started.",
        );
    }
    for (name, value) in &view.gauges {
        of.and("name", name).gauge(
            "weir_instance_reading",
            *value,
            "A gauge from the instance's heartbeat or metrics URL.",
        );
    }
}

fn group(all: &Labels, view: &GroupLag) {
    let of = all.and("group", &view.group);
    of.status("weir_group_status", view.status.as_str(), "1 for the verdict on the group's lag.");
    of.gauge("weir_group_lag_records", count(view.lag), "Records that wait for the group.");
    of.gauge(
        "weir_group_age_seconds",
        seconds(view.age_ms),
        "How long the oldest of them has waited.",
    );
    of.gauge(
        "weir_group_drain_seconds",
        seconds(view.drain_ms),
        "Time to clear the lag at the present rates.",
    );
    of.gauge(
        "weir_group_retention_seconds",
        seconds(view.retention_ms),
        "Time until retention deletes an unread record.",
    );
    of.gauge("weir_group_produce_rate", view.produce_rate, "Records written for it per second.");
    of.gauge("weir_group_consume_rate", view.consume_rate, "Records that it commits per second.");
    of.gauge("weir_group_skew_ratio", view.skew, "The largest lag of a partition over the mean.");
    of.gauge("weir_group_lost_records", count(view.lost), "Records that were deleted unread.");
    of.flag("weir_group_partial", view.partial, "1 if some of its partitions could not be read.");
    of.flag("weir_group_lag_upper_bound", view.upper_bound, "1 if fewer records may wait.");
    of.flag(
        "weir_group_offsets_at_risk",
        view.offsets_at_risk.is_some(),
        "1 if Weir cannot keep the offsets of a stopped queue from expiring.",
    );
    for partition in &view.partitions {
        let of = of.and("topic", &partition.topic).and("partition", partition.partition);
        of.gauge(
            "weir_partition_lag_records",
            count(partition.lag),
            "Records that wait for the group in one partition.",
        );
    }
}

fn window_shard(all: &Labels, view: &WindowShardView) {
    let of = all.and("shard", view.shard);
    of.gauge(
        "weir_event_types",
        view.event_types as f64,
        "Event types that the shard keeps windows for.",
    );
    of.gauge("weir_open_windows", view.open_windows as f64, "Windows that wait to be published.");
    let closed = seconds(view.closed_through.map(|at| at as u64));
    of.gauge(
        "weir_windows_closed_timestamp_seconds",
        closed,
        "The end of the last window that has closed.",
    );
}

fn business(all: &Labels, view: &SeriesStats) {
    let of = all.and("event_type", &view.series.event_type);
    let of =
        view.series.owner_type.as_ref().map_or(of.clone(), |owner| of.and("owner_type", owner));
    of.counter(
        "weir_business_events_total",
        Some(view.events),
        "Business events since the shard's owner took over.",
    );
    for (name, window) in view.recent.iter() {
        let (of, objective) = (of.and("window", name), window.objective);
        of.gauge(
            "weir_business_objective_ratio",
            objective.map(|of| of.ratio),
            "The share of events within the objective's threshold.",
        );
        of.gauge(
            "weir_business_burn_rate",
            objective.map(|of| of.burn_rate),
            "The share of slow events over the share allowed.",
        );
    }
    let Some(minute) = view.recent.get("1m") else { return };
    let percentiles =
        |of: &Labels, name: &'static str, times: &Distribution, help: &'static str| {
            for (percentile, ms) in
                [("50", times.p50), ("95", times.p95), ("99", times.p99), ("100", times.max)]
            {
                of.and("percentile", percentile).gauge(name, ms / 1_000.0, help);
            }
        };
    if let Some(times) = &minute.duration {
        percentiles(
            &of,
            "weir_business_duration_seconds",
            times,
            "How long events took, over the closed windows of the last minute.",
        );
    }
    let mut steps: Vec<_> = minute.steps.iter().collect();
    steps.sort_by_key(|(_, times)| std::cmp::Reverse(times.count));
    for (step, times) in steps.into_iter().take(EXPORTED_STEPS) {
        percentiles(
            &of.and("step", step),
            "weir_business_step_seconds",
            times,
            "How long a step took, over the same windows.",
        );
    }
}
