//! Limits the rate of work for each *flow*, the alarms of one group of receivers and one priority.
//! A flood therefore takes a bounded part of each Kafka transaction and of the CPU.

use std::collections::BTreeMap;

use super::flow::Flow;
use crate::events::Millis;

/// One flow gets this many items in each [`INTERVAL`]: at most 8,000 a second. Taking in alarms and
/// serving their timers each have a `Pace` of their own.
const ALLOWANCE: usize = 256;
const INTERVAL: Millis = 32;

#[derive(Default)]
pub struct Pace {
    done: BTreeMap<Flow, usize>,
    /// When the current interval ends.
    renews_at: Millis,
}

impl Pace {
    /// Starts the next interval if the current one is over.
    pub fn renew(&mut self, now: Millis) {
        if now >= self.renews_at {
            *self = Self { done: BTreeMap::new(), renews_at: now + INTERVAL };
        }
    }

    /// Returns how many more items the flow gets in this interval.
    pub fn left(&self, flow: &Flow) -> usize {
        ALLOWANCE.saturating_sub(self.done.get(flow).copied().unwrap_or(0))
    }

    pub fn record(&mut self, flow: &Flow, count: usize) {
        if count > 0 {
            *self.done.entry(flow.clone()).or_default() += count;
        }
    }

    /// Returns when the flow may do work that is due at `due`.
    pub fn earliest(&self, flow: &Flow, due: Millis) -> Millis {
        if self.left(flow) == 0 { due.max(self.renews_at) } else { due }
    }
}
