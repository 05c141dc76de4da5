//! How many consumers the input and the backlog call for, leaving out what no consumer would mend.

use super::demand::{Demand, useful_counts};
use super::meter::Partition;
use super::situation::Situation;

/// The most of its capacity that a consumer is planned to use.
const UTILISATION: f64 = 0.95;
/// A backlog that takes more than this share of the target age to work through calls for more.
const SWAMPED: f64 = 0.4;
/// The share of its consumer that a hot partition's neighbours may take. Under it, further consumers
/// would stand idle and gain it next to nothing.
const NEIGHBOURS: f64 = 0.1;

pub struct Need {
    pub consumers: u32,
    /// Whether records are behind, and the total will not catch up with them in good time.
    pub is_short: bool,
    /// Whether those records get commits.
    pub is_moving: bool,
    /// Names a hot partition.
    pub hot: Option<String>,
}

impl Need {
    pub fn of(it: &Situation, capacity: f64) -> Self {
        let count = it.partition_count();
        let weight: f64 = it.partitions.iter().map(|partition| partition.weight).sum();
        let rate = |partition: &Partition| {
            if weight > 0.0 { it.input_rate * partition.weight / weight } else { 0.0 }
        };
        // Where all partitions are too much for a consumer, none stands out, and more do help.
        let too_much = capacity.max(2.0 * it.input_rate / f64::from(count));
        let (hot, mut others): (Vec<_>, Vec<_>) = (it.partitions.iter())
            .filter(|partition| !partition.is_stalled)
            .partition(|partition| partition.recent_rate > too_much);
        let has_others = others.iter().any(|other| other.ready > 0 || other.recent_rate > 0.01);
        // The partitions that share a consumer with a hot one fall behind with it.
        let neighbours = hot.len() * (count.div_ceil(it.total) as usize - 1);
        let input = Demand::new(others.iter().map(|other| rate(other)), count);
        others.sort_by_key(|other| other.ready);
        others.truncate(others.len().saturating_sub(neighbours).max(1));

        let demand = |amount: &dyn Fn(&Partition) -> f64| {
            Demand::new(others.iter().map(|other| amount(other)), count)
        };
        let [target, slack] =
            [it.settings.target_age.millis(), it.settings.slack()].map(|ms| ms as f64 / 1_000.0);
        let backlog =
            |partition: &Partition| (partition.ready as f64 - rate(partition) * slack).max(0.0);
        let for_others = demand(&|partition| rate(partition) + backlog(partition) / target)
            .consumers_at(capacity * UTILISATION);
        // A rebalance costs time too, so a backlog that is shrinking in good time is left to do so.
        let is_outrun = demand(&rate).busiest(it.total) > capacity;
        let is_swamped = demand(&backlog).busiest(it.total) > capacity * target * SWAMPED;

        let one_each = hot.len() as u32 + u32::from(has_others);
        let is_enough = |consumers: &u32| {
            *consumers >= one_each && input.neighbours(*consumers) <= capacity * NEIGHBOURS
        };
        let for_hot =
            if hot.is_empty() { 0 } else { useful_counts(count).find(is_enough).unwrap_or(count) };

        let short = [(&others, is_outrun || is_swamped), (&hot, for_hot > it.total)];
        let short = || short.iter().filter(|(_, is_short)| *is_short).flat_map(|(some, _)| *some);
        Self {
            consumers: for_others.max(for_hot),
            is_short: short().any(|partition| it.is_behind(partition)),
            is_moving: short().any(|partition| it.is_struggling(partition)),
            hot: hot.first().map(|first| {
                format!(
                    "{first} gets {:.0} records a second, and its one consumer can process {capacity:.0}",
                    first.recent_rate
                )
            }),
        }
    }
}
