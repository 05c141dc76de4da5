//! The facts of one step, once they are known.

use super::Autoscale;
use super::meter::{Partition, Work};
use crate::events::Millis;

pub struct Situation<'a> {
    pub settings: &'a Autoscale,
    pub now: Millis,
    /// The total that stands, or the consumers that run by their own count.
    pub total: u32,
    /// Whether the total is the autoscaler's own.
    pub is_commanded: bool,
    pub running: u32,
    pub partitions: &'a [Partition],
    pub input_rate: f64,
    /// Since when the consumers have been the same.
    pub steady_since: Millis,
    pub is_ramping: bool,
}

impl Situation<'_> {
    pub fn settle(&self) -> Millis {
        self.settings.settle.millis()
    }

    pub fn partition_count(&self) -> u32 {
        self.partitions.len() as u32
    }

    pub fn most(&self) -> u32 {
        self.settings.max.min(self.partition_count())
    }

    pub fn least(&self) -> u32 {
        self.settings.min.min(self.most())
    }

    pub fn is_idle(&self) -> bool {
        self.input_rate == 0.0 && self.partitions.iter().all(|partition| partition.ready == 0)
    }

    pub fn is_behind(&self, partition: &Partition) -> bool {
        partition.is_behind(self.settings)
    }

    /// Whether it is behind and gets commits. One that gets none may be about to count as stalled.
    pub fn is_struggling(&self, partition: &Partition) -> bool {
        self.is_behind(partition)
            && partition.waiting_since.is_some_and(|since| self.now - since < self.settings.slack())
    }

    pub fn count_behind(&self) -> u32 {
        self.partitions.iter().filter(|partition| self.is_behind(partition)).count() as u32
    }

    pub fn stalled(&self) -> impl Iterator<Item = &Partition> {
        self.partitions.iter().filter(|partition| partition.is_stalled)
    }

    /// Whether every consumer has had work all the time.
    pub fn is_saturated(&self, work: Work) -> bool {
        let behind = self.count_behind();
        work.busy.map_or(behind == self.partition_count(), |busy| busy > 0.9 && behind > 0)
    }
}
