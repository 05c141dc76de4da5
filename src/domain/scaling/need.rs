//! Computes for the autoscaler how many consumers a queue's input and backlog call for.
//!
//! A *hot* partition gets more records than one consumer can process, and its *neighbours* are the
//! other partitions of its consumer. A *stalled* partition has waiting records and gets no commits.
//! It is left out, because more consumers would not help it.
//!
//! A partition is *behind* once its oldest record has waited for more than a quarter of the
//! autoscaler's setting `target_age`. That quarter is the `tolerated_wait`.

use super::demand::{Demand, useful_counts};
use super::meter::Partition;
use super::situation::Situation;

/// The largest share of its capacity that a consumer is planned to use.
const MAX_UTILISATION: f64 = 0.95;
/// A backlog calls for more consumers if it takes more than this share of `target_age` to clear.
const MAX_BACKLOG_SHARE: f64 = 0.4;
/// The share of a consumer's capacity that the neighbours of a hot partition may use. Once they use
/// less, further consumers would be mostly idle and hardly help the hot partition.
const MAX_NEIGHBOUR_SHARE: f64 = 0.1;

pub struct Need {
    pub consumers: u32,
    /// Whether records have waited too long, and the current consumers will not catch up in time.
    pub is_short: bool,
    /// Whether the partitions that are behind get commits.
    pub is_committing: bool,
    /// A sentence that describes a hot partition, if there is one.
    pub hot: Option<String>,
}

impl Need {
    /// Computes the need. `situation` holds the queue's measurements and settings, and its `total`
    /// is the number of consumers that the queue is meant to run now, over all instances.
    /// `capacity` is the records per second that one consumer can process.
    pub fn of(situation: &Situation, capacity: f64) -> Self {
        let count = situation.partition_count();
        // A partition's `weight` is its input, smoothed slowly, and gives its share of the queue's
        // input. Its `recent_rate`, in records per second, is noisier but shows an overload within
        // seconds. Its `ready` is the number of records that a consumer could fetch now.
        let weight: f64 = situation.partitions.iter().map(|partition| partition.weight).sum();
        let rate = |partition: &Partition| {
            if weight > 0.0 { situation.input_rate * partition.weight / weight } else { 0.0 }
        };
        // A hot partition must also get more than twice the mean rate. If all partitions exceed a
        // consumer's capacity, more consumers do help.
        let hot_rate = capacity.max(2.0 * situation.input_rate / f64::from(count));
        let (hot, mut others): (Vec<_>, Vec<_>) = (situation.partitions.iter())
            .filter(|partition| !partition.is_stalled)
            .partition(|partition| partition.recent_rate > hot_rate);
        let has_others = others.iter().any(|other| other.ready > 0 || other.recent_rate > 0.01);
        // The neighbours of a hot partition fall behind with it. Their number is estimated here,
        // and as many of the largest backlogs are left out below.
        let neighbours = hot.len() * (count.div_ceil(situation.total) as usize - 1);
        // A `Demand` estimates how much of an amount falls to the busiest of some consumers.
        let input = Demand::new(others.iter().map(|other| rate(other)), count);
        others.sort_by_key(|other| other.ready);
        others.truncate(others.len().saturating_sub(neighbours).max(1));

        let demand = |amount: &dyn Fn(&Partition) -> f64| {
            Demand::new(others.iter().map(|other| amount(other)), count)
        };
        let [target, tolerated_wait] =
            [situation.settings.target_age().millis(), situation.settings.tolerated_wait()]
                .map(|ms| ms as f64 / 1_000.0);
        let backlog = |partition: &Partition| {
            (partition.ready as f64 - rate(partition) * tolerated_wait).max(0.0)
        };
        let for_others = demand(&|partition| rate(partition) + backlog(partition) / target)
            .consumers_at(capacity * MAX_UTILISATION);
        // A rebalance costs time too, so a backlog that shrinks fast enough causes no scaling.
        let exceeds_capacity = demand(&rate).busiest(situation.total) > capacity;
        let has_large_backlog =
            demand(&backlog).busiest(situation.total) > capacity * target * MAX_BACKLOG_SHARE;

        // Each hot partition needs a consumer, and the other active partitions need one together.
        let one_each = hot.len() as u32 + u32::from(has_others);
        let is_enough = |consumers: &u32| {
            *consumers >= one_each && input.neighbours(*consumers) <= capacity * MAX_NEIGHBOUR_SHARE
        };
        // A count is useful if its busiest consumer has fewer partitions than at any lower count.
        let for_hot =
            if hot.is_empty() { 0 } else { useful_counts(count).find(is_enough).unwrap_or(count) };

        let short =
            [(&others, exceeds_capacity || has_large_backlog), (&hot, for_hot > situation.total)];
        let short = || short.iter().filter(|(_, is_short)| *is_short).flat_map(|(some, _)| *some);
        Self {
            consumers: for_others.max(for_hot),
            is_short: short().any(|partition| situation.is_behind(partition)),
            is_committing: short().any(|partition| situation.is_behind_but_committing(partition)),
            hot: hot.first().map(|first| {
                format!(
                    "{first} gets {:.0} records a second, and its one consumer can process {capacity:.0}",
                    first.recent_rate
                )
            }),
        }
    }
}
