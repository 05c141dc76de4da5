//! The mean of what was measured in the last minute.

use std::collections::VecDeque;

use crate::events::Millis;

const SLICE: Millis = 10_000;
const SLICES: usize = 6;

/// For each slice: its start, and the sum and count of its values.
#[derive(Default)]
pub struct MinuteMean(VecDeque<(Millis, i64, u64)>);

impl MinuteMean {
    pub fn add(&mut self, value: i64, now: Millis) {
        match self.0.front_mut().filter(|(since, ..)| now - since < SLICE) {
            Some((_, sum, count)) => (*sum, *count) = (sum.saturating_add(value), *count + 1),
            None => self.0.push_front((now, value, 1)),
        }
        self.0.truncate(SLICES);
    }

    pub fn mean(&self, now: Millis) -> Option<f64> {
        let slices = self.0.iter().filter(|(since, ..)| now - since < SLICES as Millis * SLICE);
        let (sum, count) =
            slices.fold((0.0, 0), |(all, of), (_, sum, count)| (all + *sum as f64, of + count));
        (count > 0).then(|| sum / count as f64)
    }
}
