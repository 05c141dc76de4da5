//! What a service keeps for its *throttles*, each of which limits a queue's records a second.
//!
//! A *budget* is a dependency's `max_rate`, of which each queue that uses the dependency gets a
//! share. A queue's *demand* is the rate that it could use, going by its lag.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::events::{DependencyName, Millis, QueueName};

/// A queue's speed is judged over at least this long, which covers several commits.
const JUDGE_AFTER: Millis = 15_000;
/// It is also judged over at least this many allowed records.
const JUDGE_AFTER_RECORDS: f64 = 10.0;
/// A queue that commits less than this part of its rate is held back by something else. A budget
/// leaves a slow queue a share of which it uses about two thirds, so this has to be more than that.
const SLOWER: f64 = 0.75;

/// A queue's part of a dependency's budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BudgetShare {
    pub dependency: DependencyName,
    /// The records a second.
    pub rate: f64,
}

#[derive(Debug, Default)]
pub struct Throttles {
    /// These are stored, and the other fields are not.
    pub budgets: BTreeMap<QueueName, BudgetShare>,
    /// When the rates were last split anew over the partitions.
    pub split_at: Millis,
    /// The speed of each queue whose demand reaches its rate.
    pub speeds: BTreeMap<QueueName, Speed>,
}

/// Compares what a queue commits with what its throttle allows.
#[derive(Clone, Copy, Debug)]
pub struct Speed {
    since: Millis,
    last_at: Millis,
    /// The sum of the queue's committed offsets at `since`.
    committed: i64,
    /// The records that the throttle has allowed since then.
    allowed: f64,
    /// Whether the queue was last found to be clearly slower than its throttle allows.
    pub is_slower: bool,
}

impl Speed {
    pub fn new(committed: i64, now: Millis) -> Self {
        Self { since: now, last_at: now, committed, allowed: 0.0, is_slower: false }
    }

    pub fn observe(&mut self, rate: f64, committed: i64, now: Millis) {
        self.allowed += rate * (now - self.last_at).max(0) as f64 / 1_000.0;
        self.last_at = now;
        if now - self.since >= JUDGE_AFTER && self.allowed >= JUDGE_AFTER_RECORDS {
            let done = committed.saturating_sub(self.committed) as f64;
            *self = Self { is_slower: done < self.allowed * SLOWER, ..Self::new(committed, now) };
        }
    }
}
