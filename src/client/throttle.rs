//! Limits how many records a second one queue handles on this instance.
//!
//! Weir's control record splits the queue's rate into a *share* for each partition. The shares of
//! this instance's partitions fill one token bucket, and each handler call costs a token. Tokens
//! are numbered. A consumer reserves the next number, its *ticket*, and waits until the bucket has
//! produced that token. Consumers are thus served in order, and a slow one holds up no other.

use std::time::{Duration, Instant};

use super::partitions::Partition;
use crate::events::{QueueControl, limits};

/// The bucket holds this many seconds of its rate, and at least one token.
const BURST_SECONDS: f64 = 0.3;
/// A waiting consumer asks again within this many seconds, because the rate may have changed.
const MAX_WAIT_SECONDS: f64 = 0.1;
/// A consumer waits at least this many seconds, so that a high rate does not wake it for each record.
const MIN_WAIT_SECONDS: f64 = 0.002;

/// The number of the token that a consumer has reserved.
#[derive(Clone, Copy)]
pub(super) struct Ticket(f64);

pub(super) struct TokenBucket {
    rate: f64,
    /// The tokens produced up to `updated_at`. They are fewer than `reserved` while a consumer waits.
    produced: f64,
    reserved: f64,
    updated_at: Instant,
}

impl TokenBucket {
    /// Creates an empty bucket with a rate of 0.
    pub fn new(now: Instant) -> Self {
        Self { rate: 0.0, produced: 0.0, reserved: 0.0, updated_at: now }
    }

    pub fn set_rate(&mut self, rate: f64, now: Instant) {
        self.refill(now);
        self.rate = rate.clamp(0.0, *limits::RATE.end());
    }

    /// Takes a token, or returns how long to wait before asking again with the same `ticket`.
    pub fn take(&mut self, ticket: &mut Option<Ticket>, now: Instant) -> Result<(), Duration> {
        self.refill(now);
        let Ticket(number) = *ticket.get_or_insert_with(|| {
            self.reserved += 1.0;
            Ticket(self.reserved)
        });
        if number <= self.produced {
            *ticket = None;
            return Ok(());
        }
        let wait = (number - self.produced) / self.rate;
        Err(Duration::from_secs_f64(wait.clamp(MIN_WAIT_SECONDS, MAX_WAIT_SECONDS)))
    }

    fn refill(&mut self, now: Instant) {
        let added = (now - self.updated_at).as_secs_f64() * self.rate;
        let capacity = (self.rate * BURST_SECONDS).max(1.0);
        self.produced = (self.produced + added).min(self.reserved + capacity);
        self.updated_at = now;
    }
}

/// Sums the shares of the `assigned` partitions. One that the record does not list gets an even
/// share of `rate` among the `subscribed` partitions of the queue's topics, or nothing while that
/// number is unknown. The listed shares shrink to make room, so that the total stays at `rate`.
pub(super) fn instance_rate(
    control: &QueueControl,
    assigned: &[Partition],
    subscribed: Option<usize>,
) -> f64 {
    let share = |(topic, number): &Partition| {
        control.partition_rates.get(topic)?.get(usize::try_from(*number).ok()?).copied()
    };
    let Some(count) = subscribed.map(|count| count.max(assigned.len()).max(1) as f64) else {
        return assigned.iter().filter_map(share).sum();
    };
    let listed: usize = control.partition_rates.values().map(Vec::len).sum();
    let (scale, even) = ((listed as f64 / count).min(1.0), control.rate.unwrap_or(0.0) / count);
    assigned.iter().map(|partition| share(partition).map_or(even, |share| share * scale)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has each consumer take all that it can, every millisecond for `seconds`, and returns how
    /// many tokens each got.
    fn compete<const N: usize>(bucket: &mut TokenBucket, seconds: u64) -> [u32; N] {
        let (start, mut tickets, mut taken) = (bucket.updated_at, [None; N], [0; N]);
        for now in (0..=seconds * 1_000).map(|ms| start + Duration::from_millis(ms)) {
            for (ticket, taken) in tickets.iter_mut().zip(&mut taken) {
                while bucket.take(ticket, now).is_ok() {
                    *taken += 1;
                }
            }
        }
        taken
    }

    fn bucket(rate: f64, idle_seconds: u64) -> TokenBucket {
        let start = Instant::now();
        let mut bucket = TokenBucket::new(start);
        bucket.set_rate(rate, start);
        bucket.refill(start + Duration::from_secs(idle_seconds));
        bucket
    }

    #[test]
    fn consumers_share_the_rate_evenly_from_an_empty_bucket() {
        assert_eq!(compete(&mut bucket(0.01, 0), 99), [0]);
        assert_eq!(compete(&mut bucket(0.01, 0), 301), [1, 1, 1]);
        assert_eq!(compete(&mut bucket(30.05, 0), 10), [100, 100, 100]);
        assert_eq!(compete(&mut bucket(5_000.05, 0), 10), [50_000]);
    }

    #[test]
    fn an_idle_bucket_saves_only_a_short_burst_and_keeps_it_through_a_change_of_rate() {
        assert_eq!(compete(&mut bucket(0.01, 10_000), 0), [1]);
        for (new_rate, burst) in [(1_000.0, 30), (10.5, 3), (0.0, 1), (-1.0, 1)] {
            let mut bucket = bucket(101.0, 60);
            bucket.set_rate(new_rate, bucket.updated_at);
            assert_eq!(compete(&mut bucket, 0), [burst]);
        }
    }

    #[test]
    fn unlisted_partitions_take_their_even_shares_from_the_listed_ones() {
        let control = serde_json::json!({"rate": 60, "partitionRates": {"a": [40, 15, 5]}});
        let control: QueueControl = serde_json::from_value(control).unwrap();
        let assigned = [("a", 0), ("a", 2), ("a", 3), ("b", 0)].map(|(t, n)| (t.to_owned(), n));
        assert_eq!(instance_rate(&control, &assigned, None), 45.0);
        assert_eq!(instance_rate(&control, &assigned[..2], Some(3)), 45.0);
        assert_eq!(instance_rate(&control, &assigned[..2], Some(2)), 45.0);
        // Another instance holds the other two partitions, and the two rates add up to 60.
        let others = [("a", 1), ("b", 1)].map(|(t, n)| (t.to_owned(), n));
        assert_eq!(instance_rate(&control, &assigned, Some(6)), 42.5);
        assert_eq!(instance_rate(&control, &others, Some(6)), 17.5);
    }
}
