//! Collects what is known of a dependency's *callers*: the queues of the services that list or
//! report it, and the *letter shards*, which retry the dead letters that go to it.

use crate::domain::congestion::{Caller, Counters, Meter};
use crate::domain::delivery::LetterReading;
use crate::domain::fleet::service::Service;
use crate::domain::fleet::signals::Context;
use crate::events::{DecisionSource, DependencyName, InstanceId, Millis, QueueName, Registration};

/// A caller whose demand is not known may grow by this factor at a time.
const GROWTH: f64 = 1.5;

/// What one caller wants of a budget, and what it gets.
#[derive(Clone, Debug, Default)]
pub struct CallerLoad {
    /// The calls per second that it could make. This is infinite while nothing is known.
    pub demand: f64,
    /// The calls per second that it makes.
    pub used: Option<f64>,
    /// Why it may not keep to its share, as a clause, and the rate that it takes instead.
    pub exempt: Option<(String, f64)>,
    pub share: Option<f64>,
}

/// Gives the meter the counters in the latest heartbeats of a queue.
pub fn record_queue(
    meter: &mut Meter,
    service: &Service,
    queue: &QueueName,
    is_limited: bool,
    now: Millis,
) -> Caller {
    let heard = service.membership().live_by_id().filter(|(_, it)| it.is_heard_lately(now));
    let counters = heard.filter_map(|(id, instance)| {
        let report = instance.report(queue)?;
        let counters = Counters {
            at: instance.last_seen()?,
            succeeded: report.processed?,
            failed: report.failed.unwrap_or(0),
            busy_ms: report.busy_ms,
            is_prompt: instance.record.details.has_capability(Registration::THROTTLE),
        };
        Some((Some(id.clone()), counters))
    });
    let caller = Caller::Queue(service.name().clone(), queue.clone());
    meter.record(&caller, counters.collect(), is_limited);
    caller
}

/// Returns the load of a queue that makes `metered` calls a second by its heartbeats.
pub fn queue_load(
    context: Context,
    dependency: &DependencyName,
    (service, queue): (&Service, &QueueName),
    metered: Option<f64>,
) -> CallerLoad {
    let lag = context.observations.groups.lag();
    let used = metered.or_else(|| service.metadata().queues().get(queue)?.lag(lag)?.consume_rate);
    let in_force = service.budget_shares().get(queue);
    let mut demand = (service.demand(queue, lag))
        .or(used.map(|used| used * GROWTH + 1.0))
        .or(in_force.map(|share| share.rate))
        .unwrap_or(f64::INFINITY);
    // A queue cannot use more than the budget of another dependency leaves it.
    if let Some(other) = in_force.filter(|share| share.dependency != *dependency) {
        demand = demand.min(other.rate * GROWTH);
    }
    let own_rate = service.own_rate(queue);
    demand = demand.min(own_rate.as_ref().map_or(f64::INFINITY, |(rate, _)| *rate));
    let exempt = if let Some(why) = why_unable(service, queue) {
        Some((why, used.unwrap_or(0.0)))
    } else if matches!(own_rate, Some((_, DecisionSource::Override))) {
        Some(("an override sets its rate".into(), demand))
    } else if context.is_frozen(service) {
        Some(("it is frozen".into(), in_force.map(|share| share.rate).or(used).unwrap_or(0.0)))
    } else {
        None
    };
    CallerLoad { demand, used, exempt, share: None }
}

/// Names a live instance of the queue that cannot throttle.
fn why_unable(service: &Service, queue: &QueueName) -> Option<String> {
    let unable: Vec<&InstanceId> = (service.membership().live_by_id())
        .filter(|(_, instance)| instance.may_run(queue))
        .filter(|(_, instance)| !instance.record.details.has_capability(Registration::THROTTLE))
        .map(|(id, _)| id)
        .collect();
    let more =
        if unable.len() > 1 { format!(" and {} more", unable.len() - 1) } else { String::new() };
    unable.first().map(|id| format!("{id}{more} cannot throttle without a newer client"))
}

/// Gives the meter the counters of each letter shard with letters for the dependency. Returns
/// those shards, each with the number of its letters that are due.
pub fn record_retries(
    meter: &mut Meter,
    context: Context,
    dependency: &DependencyName,
    is_limited: bool,
) -> Vec<(Caller, f64)> {
    let readings = context.observations.readings.letter_shards(context.now);
    let interested =
        readings.filter(|it| it.interests.values().any(|all| all.contains(dependency)));
    let record = |reading: &LetterReading| {
        let (caller, load) = (Caller::Retries(reading.shard), reading.budgeted.get(dependency));
        let counters = load.map(|load| Counters {
            at: load.at,
            succeeded: load.answered,
            failed: load.failed,
            ..Counters::default()
        });
        meter.record(&caller, Vec::from_iter(counters.map(|it| (None, it))), is_limited);
        // A shard counts its letters only once it has heard of the budget.
        (caller, load.map_or(1.0, |load| load.due as f64))
    };
    interested.map(record).collect()
}
