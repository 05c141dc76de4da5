//! A moving mean over the last minute, for failure rates and latencies. It keeps a sum and a count
//! for each 10 s, so that its size does not depend on the number of values.

use std::collections::VecDeque;

use crate::events::Millis;

const BUCKET_WIDTH: Millis = 10_000;
const BUCKETS: usize = 6;

#[derive(Default)]
pub struct MinuteMean {
    /// The newest bucket comes first.
    buckets: VecDeque<Bucket>,
}

struct Bucket {
    start: Millis,
    sum: i64,
    count: u64,
}

impl MinuteMean {
    pub fn add(&mut self, value: i64, now: Millis) {
        match self.buckets.front_mut().filter(|bucket| now - bucket.start < BUCKET_WIDTH) {
            Some(bucket) => {
                bucket.sum = bucket.sum.saturating_add(value);
                bucket.count += 1;
            }
            None => self.buckets.push_front(Bucket { start: now, sum: value, count: 1 }),
        }
        self.buckets.truncate(BUCKETS);
    }

    /// Returns `None` if the last minute had no value.
    pub fn mean(&self, now: Millis) -> Option<f64> {
        let (sum, count) = (self.buckets.iter())
            .filter(|bucket| now - bucket.start < BUCKETS as Millis * BUCKET_WIDTH)
            .fold((0.0, 0), |(sum, count), bucket| (sum + bucket.sum as f64, count + bucket.count));
        (count > 0).then(|| sum / count as f64)
    }
}
