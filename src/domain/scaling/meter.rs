//! Rates, from a queue's offsets and its instances' counters.
//!
//! The lag figures have rates too, over a window that suits a verdict. A step in the input must show
//! sooner here, and throughput must be known since a given moment.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use super::{Autoscale, Observation};
use crate::events::{InstanceId, Millis, PartitionLag};

/// One instance's report on the queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counters {
    pub at: Millis,
    pub consumers: u32,
    pub processed: u64,
    pub busy_ms: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    topic: String,
    number: i32,
    end: i64,
    committed: Option<i64>,
    /// Records produced to it, each fading over a few windows. Only their proportions count.
    pub weight: f64,
    /// Records a second of late. It is noisy, and shows a hot partition within seconds.
    pub recent_rate: f64,
    /// Records that a consumer could take now.
    pub ready: u64,
    pub age_ms: u64,
    /// Since when records have waited with no commit.
    pub waiting_since: Option<Millis>,
    /// Set by [`Meter::mark_stalled`], and cleared by the next commit.
    pub is_stalled: bool,
}

/// What instances did between two beats.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    from: Millis,
    to: Millis,
    processed: f64,
    consumer_ms: f64,
    busy_ms: Option<f64>,
}

/// Running totals over all partitions.
#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    at: Millis,
    produced: u64,
    committed: u64,
}

/// How the consumers did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    /// Records a second, of all together.
    pub throughput: f64,
    /// The share of their time in handlers, if they report it.
    pub busy: Option<f64>,
}

#[derive(Debug, Default)]
pub struct Meter {
    pub partitions: Vec<Partition>,
    totals: VecDeque<Totals>,
    counters: BTreeMap<InstanceId, Counters>,
    stretches: VecDeque<Stretch>,
}

/// In units of `settle`: how recent work must be to count.
const RECENT: Millis = 3;

/// How far back commits count. They may be a quarter of the target age apart, whatever `settle` is.
fn commit_memory(settings: &Autoscale) -> Millis {
    (RECENT * settings.settle.millis()).max(settings.target_age.millis().min(600_000))
}

impl Meter {
    pub fn take(&mut self, seen: &Observation, settings: &Autoscale, now: Millis) {
        let window = settings.settle.millis();
        self.take_offsets(&seen.partitions, seen.sampled_at, window);
        let oldest = seen.sampled_at - commit_memory(settings);
        while self.totals.get(1).is_some_and(|second| second.at <= oldest) {
            self.totals.pop_front();
        }
        let before = std::mem::take(&mut self.counters);
        for (id, new) in &seen.counters {
            // Counters that fell belong to a process that has restarted under the same name.
            let old = before.get(*id).filter(|old| {
                old.at < new.at && old.processed <= new.processed && old.consumers == new.consumers
            });
            self.stretches.extend(old.map(|old| Stretch {
                from: old.at,
                to: new.at,
                processed: (new.processed - old.processed) as f64,
                consumer_ms: (new.at - old.at) as f64 * f64::from(new.consumers),
                busy_ms: new.busy_ms.zip(old.busy_ms).map(|(new, old)| (new - old).max(0.0)),
            }));
            self.counters.insert((*id).clone(), *new);
        }
        while self.stretches.pop_front_if(|stretch| stretch.to < now - RECENT * window).is_some() {}
    }

    fn take_offsets(&mut self, partitions: &[&PartitionLag], at: Millis, window: Millis) {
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
        let [fading, quickly] = [3.0, 0.5].map(|windows| (-ms / (windows * window as f64)).exp());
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
                weight: old.weight * fading + produced as f64,
                recent_rate: old.recent_rate * quickly
                    + (1.0 - quickly) * produced as f64 * 1_000.0 / ms,
                waiting_since: (fresh.ready > 0).then_some(since),
                is_stalled: old.is_stalled && fresh.ready > 0 && new.committed == old.committed,
                ..fresh
            };
        }
        self.totals.push_back(totals);
    }

    /// Marks the partitions on which records wait and nothing is committed. While others that do move
    /// are behind too, they may only be waiting their turn with an overloaded consumer.
    pub fn mark_stalled(&mut self, settings: &Autoscale, steady_since: Millis, now: Millis) {
        let patience = settings.settle.millis().max(settings.slack());
        let is_still = |one: &Partition| {
            one.is_behind(settings)
                && one.waiting_since.is_some_and(|since| now - since.max(steady_since) >= patience)
        };
        let is_slow =
            |one: &Partition| one.is_behind(settings) && !is_still(one) && !one.is_stalled;
        if !self.partitions.iter().any(is_slow) {
            self.partitions.iter_mut().for_each(|one| one.is_stalled |= is_still(one));
        }
    }

    /// Over the last `window`, or as much of it as has been seen if that is half.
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

    /// What `running` consumers have done of late, and well after they last changed. Commits tell
    /// where heartbeats have no counters, or are too far apart.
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
            let throughput = self.commit_rate(from.max(now - commit_memory(settings)), window)?;
            Some(Work { throughput, busy: None })
        })
    }

    fn reported_work(&self, from: Millis, least: Millis, running: u32) -> Option<Work> {
        let stretches = || self.stretches.iter().filter(|stretch| stretch.from >= from);
        let consumer_ms: f64 = stretches().map(|stretch| stretch.consumer_ms).sum();
        let processed: f64 = stretches().map(|stretch| stretch.processed).sum();
        let busy_ms: Option<f64> = stretches().map(|stretch| stretch.busy_ms).sum();
        (running > 0 && consumer_ms >= least as f64 * f64::from(running)).then(|| Work {
            throughput: processed * 1_000.0 / consumer_ms * f64::from(running),
            busy: busy_ms.map(|ms| ms / consumer_ms),
        })
    }

    /// Commits come in steps, so the rate is taken from one step to another.
    fn commit_rate(&self, from: Millis, least: Millis) -> Option<f64> {
        let pairs = self.totals.iter().zip(self.totals.iter().skip(1));
        let mut steps = pairs
            .filter(|(before, after)| before.at >= from && after.committed > before.committed)
            .map(|(_, after)| after);
        let (first, last) = (steps.next()?, steps.next_back()?);
        (last.at - first.at >= least).then(|| {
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
        self.age_ms > settings.slack() as u64
    }

    #[cfg(test)]
    pub fn behind() -> Self {
        let lag = r#"{"topic":"t","partition":0,"lag":250,"ageMs":60000,"status":"ok"}"#;
        Self::new(&serde_json::from_str(lag).unwrap())
    }

    fn new(lag: &PartitionLag) -> Self {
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
