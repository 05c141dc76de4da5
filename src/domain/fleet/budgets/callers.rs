//! Collects what is known of a dependency's *callers*: the queues of the services that list or
//! report it, and the *letter shards*, which retry the dead letters that go to it.

use crate::domain::congestion::{Caller, Counters, Meter};
use crate::domain::delivery::LetterReading;
use crate::domain::fleet::service::Service;
use crate::domain::fleet::signals::Context;
use crate::events::{DecisionSource, DependencyName, InstanceId, Millis, QueueName};

/// A caller whose demand is not known may grow by this factor at a time.
const GROWTH: f64 = 1.5;
/// A caller that uses less than this part of its share for this long, although it wants more, is
/// held back by something else.
const SLACK: f64 = 0.7;
const SLACK_TIME: Millis = 4_000;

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
    /// Since when it leaves much of its share unused although it wants more.
    pub(super) slack_since: Option<Millis>,
}

impl CallerLoad {
    /// Lowers the demand of a caller that cannot use its share, such as a queue with a slow handler
    /// or a stuck partition, so that the others get the rest.
    pub(super) fn discount_slack(&mut self, before: &Self, now: Millis) {
        let Some((used, share)) = self.used.zip(before.share) else { return };
        let has_slack = used < share * SLACK && self.demand > used * GROWTH + 1.0;
        self.slack_since = before.slack_since.or(Some(now)).filter(|_| has_slack);
        if self.slack_since.is_some_and(|since| now - since >= SLACK_TIME) {
            self.demand = used * GROWTH + 1.0;
        }
    }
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
            is_prompt: instance.record.details.can_throttle(queue),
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
    let of_group = || service.metadata().queues().get(queue)?.lag(lag);
    let used = metered.or_else(|| of_group()?.consume_rate);
    if service.membership().counts().live == 0 {
        // Its group may have members all the same, in a service that is only listed.
        let taken = used.filter(|_| of_group().is_some_and(|it| it.members != Some(0)));
        let exempt = taken.map(|taken| ("no instance with a client is live".into(), taken));
        return CallerLoad { demand: taken.unwrap_or(0.0), used, exempt, ..CallerLoad::default() };
    }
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
    CallerLoad { demand, used, exempt, ..CallerLoad::default() }
}

/// Names a live instance of the queue that cannot throttle.
fn why_unable(service: &Service, queue: &QueueName) -> Option<String> {
    let unable: Vec<&InstanceId> = (service.membership().live_by_id())
        .filter(|(_, instance)| instance.may_run(queue))
        .filter(|(_, instance)| !instance.record.details.can_throttle(queue))
        .map(|(id, _)| id)
        .collect();
    let more =
        if unable.len() > 1 { format!(" and {} more", unable.len() - 1) } else { String::new() };
    unable.first().map(|id| format!("{id}{more} cannot throttle the queue"))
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
