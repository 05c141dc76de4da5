//! Measures how a dependency fares, from the counters of its *callers*: the queues that use it, and
//! the retries of dead letters that go to it.
//!
//! Each caller is compared with its own *baseline*, which is its usual time per call and its usual
//! share of failures. The service that fares worst is left out, so that one service's bug or poison
//! record does not look like an overload.

use std::collections::{BTreeMap, VecDeque};

use crate::events::{InstanceId, Millis, QueueName, ServiceName};

/// This is added to each call's time, so that jitter in a very fast handler is no slowdown.
const SLACK_MS: f64 = 3.0;
/// A baseline learns from blocks of at least this many calls.
const BLOCK_CALLS: f64 = 50.0;
/// A baseline that is too low rises to the truth in about this time, while there is no limit.
const RISE_TIME_MS: f64 = 600_000.0;
/// The worst service is left out only if the others have made this many calls.
const MIN_OTHER_CALLS: f64 = 5.0;
const MAX_READINGS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caller {
    Queue(ServiceName, QueueName),
    /// The retries from one partition of `weir.delivery-journal`.
    Retries(i32),
}

impl Caller {
    pub fn service(&self) -> Option<&ServiceName> {
        match self {
            Self::Queue(service, _) => Some(service),
            Self::Retries(_) => None,
        }
    }
}

/// What one process has counted for a caller since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub at: Millis,
    pub succeeded: u64,
    pub failed: u64,
    pub busy_ms: Option<f64>,
    /// Whether the process obeys a throttle, and so reports every second while it has one.
    pub is_prompt: bool,
}

/// The calls of the last second or so, or of the last heartbeat interval if that is longer.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// When the period began.
    pub since: Millis,
    /// The calls that ended in the period.
    pub count: f64,
    /// The same, per second.
    pub rate: f64,
    /// The share of calls that failed beyond the baselines.
    pub failure_share: f64,
    /// How many times as long as their baselines the calls took.
    pub slowdown: f64,
    pub latency_ms: f64,
    /// Whether the figures come from more than one service.
    pub is_confirmed: bool,
}

impl Sample {
    /// Returns the calls per second that the dependency has served.
    pub fn goodput(&self) -> f64 {
        self.rate * (1.0 - self.failure_share)
    }
}

#[derive(Clone, Copy, Default)]
struct Calls {
    count: f64,
    failed: f64,
    /// The calls whose time is known.
    timed: f64,
    busy_ms: f64,
}

impl Calls {
    /// Returns `None` if a counter has gone back, which means that the process has restarted.
    fn between(old: &Counters, new: &Counters) -> Option<Self> {
        let failed = new.failed.checked_sub(old.failed)? as f64;
        let count = new.succeeded.checked_sub(old.succeeded)? as f64 + failed;
        let busy_ms = new.busy_ms.zip(old.busy_ms).map(|(new, old)| (new - old).max(0.0));
        let timed = busy_ms.map_or(0.0, |_| count);
        Some(Self { count, failed, timed, busy_ms: busy_ms.unwrap_or(0.0) })
    }

    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.failed += other.failed;
        self.timed += other.timed;
        self.busy_ms += other.busy_ms;
    }

    fn latency_ms(self) -> Option<f64> {
        (self.timed > 0.0).then(|| self.busy_ms / self.timed)
    }
}

#[derive(Default)]
struct Baseline {
    latency_ms: Option<f64>,
    failure_share: f64,
    /// The calls since `block_since`, from which the baseline has yet to learn.
    block: Calls,
    block_since: Option<Millis>,
}

impl Baseline {
    /// Follows better figures quickly, and worse ones slowly and only if it `may_rise`.
    fn learn(&mut self, calls: Calls, at: Millis, may_rise: bool) {
        self.block.add(calls);
        let (block, since) = (self.block, *self.block_since.get_or_insert(at));
        let share = block.failed / block.count.max(1.0);
        // A refusal is quick, so it says nothing about the usual time of a call.
        let latency = block.latency_ms().filter(|_| share <= self.failure_share.min(0.5) + 0.1);
        if block.count >= MIN_OTHER_CALLS {
            self.latency_ms = self.latency_ms.or(latency);
        }
        if block.count < BLOCK_CALLS {
            return;
        }
        let rise = if may_rise { ((at - since) as f64 / RISE_TIME_MS).min(0.5) } else { 0.0 };
        // A block within `noise` of the baseline counts equally in both directions.
        let follow = |usual: f64, seen: f64, noise: f64| {
            usual + (seen - usual) * if seen < usual - noise { 0.5 } else { rise }
        };
        if let Some((usual, seen)) = self.latency_ms.zip(latency) {
            self.latency_ms = Some(follow(usual, seen, usual / block.count.sqrt()));
        }
        let noise = 2.0 * (self.failure_share / block.count).sqrt();
        self.failure_share = follow(self.failure_share, share, noise);
        (self.block, self.block_since) = (Calls::default(), Some(at));
    }
}

#[derive(Default)]
struct CallerState {
    /// The last counters of each process, the oldest first. Retries have no instance.
    readings: BTreeMap<Option<InstanceId>, VecDeque<Counters>>,
    baseline: Baseline,
    /// The calls in the last sample, and their rate if it is known.
    recent: Calls,
    rate: Option<f64>,
}

/// The calls of one service, beside what its baselines predict for them.
#[derive(Clone, Copy, Default)]
struct Witness {
    calls: Calls,
    usual_failed: f64,
    usual_busy_ms: f64,
}

impl Witness {
    fn add(&mut self, other: &Self) {
        self.calls.add(other.calls);
        self.usual_failed += other.usual_failed;
        self.usual_busy_ms += other.usual_busy_ms;
    }

    /// Returns the share of failures beyond the baseline, or 0 if chance explains them.
    fn failure_share(&self) -> f64 {
        let (excess, room) =
            (self.calls.failed - self.usual_failed, self.calls.count - self.usual_failed);
        let chance = self.calls.count.min(2.0) + 3.0 * self.usual_failed.sqrt();
        if excess > 0.0 && excess >= chance { excess / room } else { 0.0 }
    }

    fn slowdown(&self) -> f64 {
        let slack = (self.calls.timed * SLACK_MS).max(f64::MIN_POSITIVE);
        (self.calls.busy_ms + slack) / (self.usual_busy_ms + slack)
    }
}

#[derive(Default)]
pub struct Meter {
    callers: BTreeMap<Caller, CallerState>,
}

impl Meter {
    /// Takes the latest counters of all of a caller's processes, which may be the same as before.
    /// While the dependency `is_limited`, worse figures never become usual by themselves.
    pub fn record(
        &mut self,
        caller: &Caller,
        processes: Vec<(Option<InstanceId>, Counters)>,
        is_limited: bool,
    ) {
        let state = self.callers.entry(caller.clone()).or_default();
        let mut before = std::mem::take(&mut state.readings);
        for (id, new) in processes {
            let mut readings = before.remove(&id).unwrap_or_default();
            match readings.back().map(|old| (old.at, Calls::between(old, &new))) {
                Some((at, _)) if at >= new.at => {}
                Some((_, Some(calls))) => {
                    state.baseline.learn(calls, new.at, !is_limited);
                    readings.push_back(new);
                }
                _ => readings = [new].into(),
            }
            if readings.len() > MAX_READINGS {
                readings.pop_front();
            }
            state.readings.insert(id, readings);
        }
    }

    pub fn retain(&mut self, is_current: impl Fn(&Caller) -> bool) {
        self.callers.retain(|caller, _| is_current(caller));
    }

    /// Returns a caller's calls per second in the last sample.
    pub fn rate(&self, caller: &Caller) -> Option<f64> {
        self.callers.get(caller)?.rate
    }

    /// Sums up the latest period of at least `span` of each process. Returns `None` if no process
    /// has been heard for that long.
    pub fn sample(&mut self, span: Millis) -> Option<Sample> {
        let mut witnesses = BTreeMap::<Option<&ServiceName>, Witness>::new();
        // A prompt process sorts first, so the others set `since` only if there is none.
        let (mut since, mut rate) = (None::<(bool, Millis)>, 0.0);
        for (caller, state) in &mut self.callers {
            (state.recent, state.rate) = Default::default();
            for readings in state.readings.values() {
                let Some(new) = readings.back() else { continue };
                let Some(old) = readings.iter().rfind(|old| new.at - old.at >= span) else {
                    continue;
                };
                let calls = Calls::between(old, new).unwrap_or_default();
                state.recent.add(calls);
                *state.rate.get_or_insert(0.0) += calls.count * 1e3 / (new.at - old.at) as f64;
                since = since.into_iter().chain([(!new.is_prompt, old.at)]).min();
            }
            rate += state.rate.unwrap_or(0.0);
            let (calls, usual) = (state.recent, &state.baseline);
            witnesses.entry(caller.service()).or_default().add(&Witness {
                calls,
                usual_failed: calls.count * usual.failure_share,
                usual_busy_ms: usual.latency_ms.map_or(calls.busy_ms, |ms| ms * calls.timed),
            });
        }
        let witnesses = Vec::from_iter(witnesses.into_values());
        let all = sum(witnesses.iter());
        let for_failures = without_worst(&witnesses, |it| it.calls.failed - it.usual_failed);
        let for_latency = without_worst(&witnesses, |it| it.calls.busy_ms - it.usual_busy_ms)
            .filter(|others| others.calls.timed > 0.0);
        Some(Sample {
            since: since?.1,
            count: all.calls.count,
            rate,
            failure_share: for_failures.unwrap_or(all).failure_share(),
            slowdown: for_latency.unwrap_or(all).slowdown(),
            latency_ms: for_latency.unwrap_or(all).calls.latency_ms().unwrap_or(0.0),
            is_confirmed: for_failures.is_some() && for_latency.is_some(),
        })
    }

    /// Makes the last sample the baseline, because less load has not improved it.
    pub fn accept_as_usual(&mut self) {
        for CallerState { baseline, recent, .. } in self.callers.values_mut() {
            if recent.count > 0.0 {
                baseline.failure_share = recent.failed / recent.count;
                let latency = recent.latency_ms().filter(|ms| Some(*ms) > baseline.latency_ms);
                if baseline.failure_share <= 0.5 {
                    baseline.latency_ms = latency.or(baseline.latency_ms);
                }
                baseline.block = Calls::default();
            }
        }
    }
}

fn sum<'a>(witnesses: impl Iterator<Item = &'a Witness>) -> Witness {
    let mut all = Witness::default();
    witnesses.for_each(|witness| all.add(witness));
    all
}

/// Sums the witnesses but the one with the most `excess`, if the others have made enough calls.
fn without_worst(witnesses: &[Witness], excess: fn(&Witness) -> f64) -> Option<Witness> {
    let all = witnesses.iter().enumerate();
    let (worst, _) = all.clone().max_by(|(_, a), (_, b)| excess(a).total_cmp(&excess(b)))?;
    let others = sum(all.filter(|(index, _)| *index != worst).map(|(_, witness)| witness));
    (others.calls.count >= MIN_OTHER_CALLS).then_some(others)
}
