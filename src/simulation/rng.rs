//! The only source of randomness in a run of the simulation, so that a seed repeats the run.

use std::ops::RangeInclusive;

use crate::domain::delivery::digest;

pub struct Rng(u64);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(digest(&[&seed.to_be_bytes()])[0])
    }

    /// Returns the high half of the next value of Knuth's linear congruential generator.
    fn next_u32(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005);
        self.0 = self.0.wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 32) as u32
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.next_u32() as usize % count
    }

    pub fn within(&mut self, range: RangeInclusive<i64>) -> i64 {
        range.start() + i64::from(self.next_u32()) % (range.end() - range.start() + 1)
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        f64::from(self.next_u32()) < probability * f64::from(u32::MAX)
    }

    pub fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.below(among.len())]
    }
}
