//! Samples of a latency, and their percentiles.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

#[derive(Default)]
pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub fn add(&mut self, sample: Duration) {
        self.0.insert(self.0.partition_point(|other| *other < sample), sample);
    }

    /// Returns a percentile by nearest rank, so it is a measured sample. `percent` is from 1 to
    /// 100.
    pub fn percentile_ms(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3
    }
}

/// Sleeps for 20 to 70 ms, so that samples do not fall in step with anybody's timer.
pub fn random_gap() {
    std::thread::sleep(Duration::from_micros(20_000 + RandomState::new().hash_one(()) % 50_000));
}

/// Calls `send` with consecutive ranges of `0..count`, at `rate` numbers a second.
pub fn paced(count: usize, rate: usize, mut send: impl FnMut(std::ops::Range<usize>)) {
    let (started, mut sent) = (std::time::Instant::now(), 0);
    while sent < count {
        std::thread::sleep(Duration::from_millis(5));
        let due = count.min((started.elapsed().as_secs_f64() * rate as f64) as usize);
        send(std::mem::replace(&mut sent, due)..due);
    }
}
