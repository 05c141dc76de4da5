//! Describes a sink connector as a service's client would describe itself: by a registration and
//! by heartbeats. The service has one instance and one queue, whose consumers are the tasks.
//!
//! A *hold* is Weir's note that it has changed one of the connector's settings.

use super::reconcile::{Calls, Holds, Wish};
use super::sink::{RunState, Sink, TaskCounts};
use crate::domain::delivery::abbreviate;
use crate::events::{
    Heartbeat, InstanceId, InstanceStatus, QueueName, QueueReport, QueueSpec, Registration,
    ServiceName, limits,
};

pub const INSTANCE: &str = "connect";
pub const QUEUE: &str = "sink";

fn instance() -> InstanceId {
    INSTANCE.parse().expect("the constant is a name")
}

fn queue() -> QueueName {
    QUEUE.parse().expect("the constant is a name")
}

/// `worker` is the URL through which Weir reaches the connector.
pub fn registration(service: &ServiceName, worker: &str, sink: &Sink) -> Registration {
    let (group, topics) = (sink.group.clone(), sink.topics.clone());
    let description = format!("A sink connector of Kafka Connect at {worker}");
    Registration {
        description: Some(abbreviate(&description, limits::TEXT_BYTES)),
        queues: vec![QueueSpec { group, topics, throttle: Some(false), ..QueueSpec::new(queue()) }],
        capabilities: vec![Registration::UNLISTED_SHARE.into()],
        labels: [("connect".into(), "sink".into())].into(),
        ..Registration::new(service.clone(), instance())
    }
}

/// Returns whether the connector does what Weir wants. The number of tasks that a scale asks for is
/// left out: Weir compares it with the heartbeat's count of consumers.
pub fn is_in_effect(sink: &Sink, wish: Wish, holds: &Holds) -> bool {
    if wish.state() != RunState::Running {
        return sink.is_at_rest() && sink.state >= Some(wish.state());
    }
    let TaskCounts { running, paused, failed, pending } = sink.tasks;
    let tasks_max = sink.tasks_max.as_deref().map_or(Ok(1), str::parse::<u32>);
    sink.state == Some(RunState::Running)
        && !holds.is_scaling()
        && paused + pending == 0
        && (1..=tasks_max.unwrap_or(u32::MAX)).contains(&(running + failed))
}

/// Returns a heartbeat that has no `generation`.
pub fn heartbeat(
    service: &ServiceName,
    sink: &Sink,
    wish: Wish,
    holds: &Holds,
    calls: &Calls,
) -> Heartbeat {
    let TaskCounts { running, paused, failed, .. } = sink.tasks;
    let consumers = sink.tasks.consumers();
    let has_failure = sink.has_failed || failed > 0;
    let status = match sink.state {
        _ if has_failure && consumers == 0 => InstanceStatus::Down,
        _ if has_failure => InstanceStatus::Up,
        _ if sink.trouble.is_some() => InstanceStatus::Starting,
        Some(RunState::Running) if consumers == 0 => InstanceStatus::Starting,
        _ => InstanceStatus::Up,
    };
    let is_halted_by_others = wish.state() == RunState::Running && !holds.has_state();
    let halt = match sink.state.filter(|_| is_halted_by_others) {
        Some(RunState::Paused) => Some("it was paused in Kafka Connect, so resume it there"),
        Some(RunState::Stopped) => Some("it was stopped in Kafka Connect, so resume it there"),
        _ => None,
    };
    let problems = Vec::from_iter(calls.failures().chain(halt).chain(sink.trouble.as_deref()));
    let problem = abbreviate(&problems.join("; "), limits::TEXT_BYTES);
    let gauges = [("tasksRunning", running), ("tasksPaused", paused), ("tasksFailed", failed)];
    let gauges = gauges.into_iter().filter_map(|(name, it)| Some((name.parse().ok()?, it.into())));
    let (paused, consumers) = (Some(sink.is_at_rest()), Some(consumers));
    let paused_by_application = halt.is_some().then_some(true);
    let report =
        QueueReport { paused, paused_by_application, consumers, ..QueueReport::new(queue()) };
    Heartbeat {
        status,
        ready: Some(!has_failure && halt.is_none()),
        queues: vec![report],
        gauges: gauges.collect(),
        problem: (!problem.is_empty()).then_some(problem),
        ..Heartbeat::new(service.clone(), instance())
    }
}

/// Returns the heartbeat with which the service of a deleted connector leaves.
pub fn last_heartbeat(service: &ServiceName) -> Heartbeat {
    Heartbeat { status: InstanceStatus::Stopping, ..Heartbeat::new(service.clone(), instance()) }
}
