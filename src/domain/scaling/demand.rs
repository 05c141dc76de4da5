//! What a queue asks of its consumers.
//!
//! A partition has one consumer, so it is the busiest consumer that counts and not the mean: of 12
//! partitions, 6 consumers have two each, and so does the busiest of 11.

/// Some amount over the partitions of a queue, such as their input or their backlog.
pub struct Demand {
    partitions: u32,
    mean: f64,
    largest: f64,
}

/// The counts of consumers at which the busiest has fewer partitions than with one less.
pub fn useful_counts(partitions: u32) -> impl DoubleEndedIterator<Item = u32> {
    (1..=partitions).filter(move |count| {
        *count == 1 || partitions.div_ceil(*count) < partitions.div_ceil(count - 1)
    })
}

/// The fewest consumers that do as well as `count`.
pub fn trimmed(count: u32, partitions: u32) -> u32 {
    useful_counts(partitions).rfind(|useful| *useful <= count).unwrap_or(count.min(1))
}

impl Demand {
    /// `amounts` are those of the partitions that more consumers could help. The others still take
    /// up a place with some consumer, and count as ordinary ones.
    pub fn new(amounts: impl Iterator<Item = f64>, partitions: u32) -> Self {
        let (count, sum, largest) = amounts.fold((0, 0.0, 0.0), |(count, sum, largest), amount| {
            (count + 1, sum + amount, amount.max(largest))
        });
        Self { partitions, mean: sum / f64::from(count.max(1)), largest }
    }

    /// The amount for the busiest of so many consumers.
    pub fn busiest(&self, consumers: u32) -> f64 {
        let own = self.partitions.div_ceil(consumers.max(1));
        let others = (self.mean * f64::from(self.partitions) - self.largest)
            / f64::from(self.partitions.max(2) - 1);
        self.largest + f64::from(own.saturating_sub(1)) * others
    }

    /// The amount that shares a consumer with any one partition.
    pub fn neighbours(&self, consumers: u32) -> f64 {
        self.mean * f64::from(self.partitions.div_ceil(consumers) - 1)
    }

    /// The fewest consumers of which none needs to do more than `rate`, or else one per partition.
    pub fn consumers_at(&self, rate: f64) -> u32 {
        useful_counts(self.partitions)
            .find(|count| self.busiest(*count) <= rate)
            .unwrap_or(self.partitions)
    }
}
