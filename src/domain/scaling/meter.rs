//! Computes the autoscaler's rates from a queue's offsets and its instances' counters.
//!
//! The `lag` module has rates too, but over a longer window. The autoscaler has to see a change in
//! the input sooner, and needs the throughput since a given moment.
//!
//! The autoscaler's setting `settle` is the time allowed for a rebalance, and the time over which
//! rates are taken. A partition is *behind* once its oldest record has waited for more than
//! `tolerated_wait`, a quarter of the setting `target_age`. `steady_since` is when the number of
//! consumers last changed.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use super::observation::{Counters, Observation};
use super::settings::Autoscale;
use crate::events::{InstanceId, Millis, PartitionLag};

/// One partition, as the autoscaler sees it.
#[derive(Clone, Debug)]
pub struct Partition {
    topic: String,
    number: i32,
    end: i64,
    committed: Option<i64>,
    /// The records produced to the partition, decayed over three `settle` periods. Only the ratios
    /// between partitions matter.
    pub weight: f64,
    /// The recent records per second. The value is noisy, but shows within seconds that one
    /// partition is overloaded.
    pub recent_rate: f64,
    /// The number of records that a consumer could fetch now.
    pub ready: u64,
    pub age_ms: u64,
    /// The time since which records have waited with no commit.
    pub waiting_since: Option<Millis>,
    /// [`Meter::mark_stalled`] sets this, and the next commit clears it.
    pub is_stalled: bool,
}

/// What one instance did between two heartbeats.
#[derive(Clone, Copy, Debug)]
struct HeartbeatInterval {
    from: Millis,
    to: Millis,
    processed: f64,
    /// The length of the interval times the instance's number of consumers.
    consumer_ms: f64,
    busy_ms: Option<f64>,
}

/// The running counts of records over all partitions.
#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    at: Millis,
    produced: u64,
    committed: u64,
}

/// The measured performance of a queue's consumers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    /// The records per second of all consumers together.
    pub throughput: f64,
    /// The share of their time that they spend in handlers, if they report it.
    pub busy: Option<f64>,
}

#[derive(Debug, Default)]
pub struct Meter {
    pub partitions: Vec<Partition>,
    totals: VecDeque<Totals>,
    counters: BTreeMap<InstanceId, Counters>,
    intervals: VecDeque<HeartbeatInterval>,
}

/// How long reported work stays relevant, in multiples of `settle`.
const RECENT_PERIODS: Millis = 3;

/// Returns how far back commits count. Two commits may be a quarter of the target age apart,
/// whatever `settle` is, so the horizon also covers the target age, up to 10 minutes.
fn commit_horizon(settings: &Autoscale) -> Millis {
    (RECENT_PERIODS * settings.settle.millis()).max(settings.target_age().millis().min(600_000))
}

impl Meter {
    pub fn record(&mut self, observation: &Observation, settings: &Autoscale, now: Millis) {
        let window = settings.settle.millis();
        self.record_offsets(&observation.partitions, observation.sampled_at, window);
        let oldest = observation.sampled_at - commit_horizon(settings);
        while self.totals.get(1).is_some_and(|second| second.at <= oldest) {
            self.totals.pop_front();
        }
        let before = std::mem::take(&mut self.counters);
        for (id, new) in &observation.counters {
            // Counters that fell belong to a process that has restarted under the same name.
            let old = before.get(*id).filter(|old| {
                old.at < new.at && old.processed <= new.processed && old.consumers == new.consumers
            });
            self.intervals.extend(old.map(|old| HeartbeatInterval {
                from: old.at,
                to: new.at,
                processed: (new.processed - old.processed) as f64,
                consumer_ms: (new.at - old.at) as f64 * f64::from(new.consumers),
                busy_ms: new.busy_ms.zip(old.busy_ms).map(|(new, old)| (new - old).max(0.0)),
            }));
            self.counters.insert((*id).clone(), *new);
        }
        while self
            .intervals
            .pop_front_if(|interval| interval.to < now - RECENT_PERIODS * window)
            .is_some()
        {}
    }

    fn record_offsets(&mut self, partitions: &[&PartitionLag], at: Millis, window: Millis) {
        // The history starts again if the set of partitions has changed or an offset has gone back.
        let is_continued = |(old, new): (&Partition, &&PartitionLag)| {
            (old.number, &old.topic) == (new.partition, &new.topic)
                && new.end >= Some(old.end)
                && new.committed >= old.committed
        };
        if self.partitions.len() != partitions.len()
            || !self.partitions.iter().zip(partitions).all(is_continued)
        {
            self.totals.clear();
            self.partitions = partitions.iter().map(|new| Partition::new(new)).collect();
        }
        let last = self.totals.back().copied();
        if last.is_some_and(|last| last.at >= at) {
            return;
        }
        let ms = last.map_or(f64::INFINITY, |last| (at - last.at) as f64);
        let [slow_decay, fast_decay] =
            [3.0, 0.5].map(|windows| (-ms / (windows * window as f64)).exp());
        let mut totals = Totals { at, ..last.unwrap_or_default() };
        for (old, new) in self.partitions.iter_mut().zip(partitions) {
            let produced = new.end.map_or(0, |end| end.abs_diff(old.end));
            let committed =
                new.committed.zip(old.committed).map_or(0, |(new, old)| new.abs_diff(old));
            (totals.produced, totals.committed) =
                (totals.produced + produced, totals.committed + committed);
            let fresh = Partition::new(new);
            let since = old.waiting_since.filter(|_| new.committed == old.committed).unwrap_or(at);
            *old = Partition {
                weight: old.weight * slow_decay + produced as f64,
                recent_rate: old.recent_rate * fast_decay
                    + (1.0 - fast_decay) * produced as f64 * 1_000.0 / ms,
                waiting_since: (fresh.ready > 0).then_some(since),
                is_stalled: old.is_stalled && fresh.ready > 0 && new.committed == old.committed,
                ..fresh
            };
        }
        self.totals.push_back(totals);
    }

    /// Marks the partitions on which records wait and nothing is committed. It marks none while
    /// partitions that do get commits are behind too, since an overloaded consumer may just not
    /// have reached them.
    pub fn mark_stalled(&mut self, settings: &Autoscale, steady_since: Millis, now: Millis) {
        let stall_timeout = settings.settle.millis().max(settings.tolerated_wait());
        let is_stuck = |partition: &Partition| {
            partition.is_behind(settings)
                && partition
                    .waiting_since
                    .is_some_and(|since| now - since.max(steady_since) >= stall_timeout)
        };
        let is_slow = |partition: &Partition| {
            partition.is_behind(settings) && !is_stuck(partition) && !partition.is_stalled
        };
        if !self.partitions.iter().any(is_slow) {
            self.partitions
                .iter_mut()
                .for_each(|partition| partition.is_stalled |= is_stuck(partition));
        }
    }

    /// Returns the records produced per second over the last `window`. At least half of the window
    /// must have been observed.
    pub fn input_rate(&self, window: Millis) -> Option<f64> {
        let last = self.totals.back()?;
        let first = self
            .totals
            .iter()
            .rfind(|totals| totals.at <= last.at - window)
            .or(self.totals.front())?;
        let ms = last.at - first.at;
        (ms * 2 >= window).then(|| (last.produced - first.produced) as f64 * 1_000.0 / ms as f64)
    }

    /// Returns the recent performance of `running` consumers, starting half a `settle` after their
    /// number last changed. It falls back on commits if heartbeats have no counters or are too far
    /// apart.
    pub fn work(
        &self,
        settings: &Autoscale,
        steady_since: Millis,
        running: u32,
        now: Millis,
    ) -> Option<Work> {
        let window = settings.settle.millis();
        let from = steady_since + window / 2;
        self.reported_work(from, window / 2, running).or_else(|| {
            let throughput = self.commit_rate(from.max(now - commit_horizon(settings)), window)?;
            Some(Work { throughput, busy: None })
        })
    }

    fn reported_work(&self, from: Millis, min_span: Millis, running: u32) -> Option<Work> {
        let intervals = || self.intervals.iter().filter(|interval| interval.from >= from);
        let consumer_ms: f64 = intervals().map(|interval| interval.consumer_ms).sum();
        let processed: f64 = intervals().map(|interval| interval.processed).sum();
        let busy_ms: Option<f64> = intervals().map(|interval| interval.busy_ms).sum();
        (running > 0 && consumer_ms >= min_span as f64 * f64::from(running)).then(|| Work {
            throughput: processed * 1_000.0 / consumer_ms * f64::from(running),
            busy: busy_ms.map(|ms| ms / consumer_ms),
        })
    }

    /// Returns the records committed per second. Commits come in steps, so the rate is measured
    /// from one step to another.
    fn commit_rate(&self, from: Millis, min_span: Millis) -> Option<f64> {
        let pairs = self.totals.iter().zip(self.totals.iter().skip(1));
        let mut steps = pairs
            .filter(|(before, after)| before.at >= from && after.committed > before.committed)
            .map(|(_, after)| after);
        let (first, last) = (steps.next()?, steps.next_back()?);
        (last.at - first.at >= min_span).then(|| {
            (last.committed - first.committed) as f64 * 1_000.0 / (last.at - first.at) as f64
        })
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of {}", self.number, self.topic)
    }
}

impl Partition {
    pub fn is_behind(&self, settings: &Autoscale) -> bool {
        self.age_ms > settings.tolerated_wait() as u64
    }

    /// Returns a partition for tests, on which 250 records wait and the oldest is a minute old.
    #[cfg(test)]
    pub fn behind() -> Self {
        let lag = r#"{"topic":"t","partition":0,"lag":250,"ageMs":60000,"status":"ok"}"#;
        Self::new(&serde_json::from_str(lag).unwrap())
    }

    fn new(lag: &PartitionLag) -> Self {
        // `held` counts the records behind an open transaction, which no consumer can fetch.
        let ready = lag.lag.unwrap_or(0).saturating_sub(lag.held.unwrap_or(0));
        Self {
            topic: lag.topic.clone(),
            number: lag.partition,
            end: lag.end.unwrap_or(0),
            committed: lag.committed,
            weight: 0.0,
            recent_rate: 0.0,
            ready,
            age_ms: if ready > 0 { lag.age_ms.unwrap_or(u64::MAX) } else { 0 },
            waiting_since: None,
            is_stalled: false,
        }
    }
}
