//! Splits a throttled queue's rate, in records a second, into a *share* for each partition. An
//! instance may consume at the sum of the shares of the partitions that it holds.
//!
//! A partition's *demand* is the rate that it could use, going by its lag.

use std::collections::BTreeMap;

use crate::domain::rates::{fair_split, round_rate};
use crate::events::PartitionLag;

/// The shares by topic, indexed by partition.
pub type PartitionRates = BTreeMap<String, Vec<f64>>;

/// A backlog demands the rate that would clear it in this many seconds.
const DRAIN_SECONDS: f64 = 5.0;
/// The records of this many seconds of input do not count as a backlog, since a consumer that keeps
/// up has processed them and has yet to commit.
const COMMIT_SECONDS: f64 = 2.0;
/// The backlogs that may not be real get at least this part of the rate, together.
const DOUBTFUL_PART: f64 = 0.05;
/// New shares are worth publishing if they let this part of the rate more be consumed.
const MIN_GAIN: f64 = 0.02;
/// They also are if a partition that lacks something gets this many times its old share.
const MIN_RISE: f64 = 1.25;
/// They also are, though less urgently, if they move this part of the rate.
const MIN_DRIFT: f64 = 0.2;

/// Returns the records a second that a partition could use, or `None` if it could not be read.
pub fn demand(partition: &PartitionLag) -> Option<f64> {
    // No consumer can fetch the `held` records, which are behind an open transaction.
    let ready = partition.lag?.saturating_sub(partition.held.unwrap_or(0)) as f64;
    let input = partition.produce_rate.unwrap_or(0.0);
    let backlog = if is_doubtful(partition) { ready.min(1.0) } else { ready };
    Some(input + (backlog - input * COMMIT_SECONDS).max(0.0) / DRAIN_SECONDS)
}

/// Returns whether a partition's backlog may not be real. It has no commit, so its consumer may have
/// started at the end. Its `age_ms` is known once a record has come that is certain to be read.
fn is_doubtful(partition: &PartitionLag) -> bool {
    partition.committed.is_none() && partition.age_ms.is_none() && partition.lag > Some(0)
}

/// Returns the shares of `old`, scaled so that they add up to `rate`.
pub fn scaled(old: &PartitionRates, rate: f64) -> PartitionRates {
    let factor = rate / old.values().flatten().sum::<f64>();
    let scale = |shares: &[f64]| Vec::from_iter(shares.iter().map(|it| round_rate(it * factor)));
    old.iter().map(|(topic, shares)| (topic.clone(), scale(shares))).collect()
}

/// Returns about how many bytes the shares take in JSON.
pub fn json_bytes(shares: &PartitionRates) -> usize {
    shares.iter().map(|(topic, shares)| topic.len() + 6 + 10 * shares.len()).sum()
}

/// Returns new shares if they are materially better than `old`. Those that only follow a drift in
/// demand count if `may_drift` is true.
pub fn resplit(
    rate: f64,
    partitions: &[&PartitionLag],
    old: &PartitionRates,
    may_drift: bool,
) -> Option<PartitionRates> {
    let demands = demands(rate, partitions)?;
    let flat = Vec::from_iter(demands.values().flatten().copied());
    let shares = fair_split(rate, &flat);
    let has_same_partitions = (demands.iter().map(|(topic, all)| (*topic, all.len())))
        .eq(old.iter().map(|(topic, all)| (topic.as_str(), all.len())));
    let (mut gain, mut moved, mut has_rise) = (0.0, 0.0, false);
    for ((demand, new), old) in flat.iter().zip(&shares).zip(old.values().flatten()) {
        gain += new.min(*demand) - old.min(*demand);
        moved += (new - old).max(0.0);
        has_rise |= demand > old && *new > old * MIN_RISE;
    }
    let is_better = !has_same_partitions
        || has_rise
        || gain > rate * MIN_GAIN
        || (may_drift && moved > rate * MIN_DRIFT);
    is_better.then(|| {
        let mut shares = shares.into_iter().map(round_rate);
        let of_topic = |(topic, all): (&str, Vec<f64>)| {
            (topic.to_owned(), Vec::from_iter(shares.by_ref().take(all.len())))
        };
        demands.into_iter().map(of_topic).collect()
    })
}

/// Returns the demands by topic and partition, or `None` if no partition could be read.
fn demands<'a>(rate: f64, partitions: &[&'a PartitionLag]) -> Option<BTreeMap<&'a str, Vec<f64>>> {
    partitions.iter().find_map(|one| demand(one))?;
    let even = rate / partitions.len() as f64;
    let (doubtful, certain): (Vec<&PartitionLag>, Vec<_>) =
        partitions.iter().copied().partition(|one| is_doubtful(one));
    // A doubtful backlog gets what the certain ones leave, after some headroom.
    let needed: f64 = certain.into_iter().filter_map(demand).sum();
    let spare = ((rate - 2.0 * needed) / doubtful.len().max(1) as f64).max(even * DOUBTFUL_PART);
    let mut all = BTreeMap::<&str, Vec<f64>>::new();
    for one in partitions {
        let Ok(index) = usize::try_from(one.partition) else { continue };
        let of_topic = all.entry(one.topic.as_str()).or_default();
        of_topic.resize(of_topic.len().max(index + 1), even);
        of_topic[index] = if is_doubtful(one) { spare } else { demand(one).unwrap_or(even) };
    }
    Some(all)
}
