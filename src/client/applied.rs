//! The state that an instance has reached. It may lag behind the latest *control record*, in which
//! Weir says which queues to pause and how many consumers to run.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::events::{Control, InstanceStatus, QueueName};

/// A snapshot of the control state of this instance.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Applied {
    /// The status: `starting` until the instance may consume, then `up`, and `stopping` once it has
    /// shut down.
    pub status: InstanceStatus,
    /// The last control record that has taken full effect, with who paused a queue and why.
    pub control: Option<Arc<Control>>,
    /// The state of each queue.
    pub queues: BTreeMap<QueueName, QueueState>,
    /// Why the instance cannot read its control records, or Weir's commands to retry dead letters,
    /// if it cannot.
    pub problem: Option<String>,
}

/// The state of one queue on this instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueState {
    /// Whether the queue is paused and none of its handlers is still running.
    pub paused: bool,
    /// The number of consumers that have subscribed and not yet left the group.
    pub consumers: u32,
}

impl Applied {
    /// Returns the sequence number of [`control`](Self::control), as heartbeats report it.
    pub fn generation(&self) -> Option<u64> {
        self.control.as_ref().map(|control| control.generation)
    }

    /// Returns whether `queue` is paused and none of its handlers is running.
    pub fn paused(&self, queue: &str) -> bool {
        self.queues.get(queue).is_some_and(|queue| queue.paused)
    }

    /// Returns the records a second that `queue` is throttled to, over all instances.
    pub fn rate(&self, queue: &str) -> Option<f64> {
        self.control.as_ref()?.queues.get(queue)?.rate
    }

    /// Returns how many consumers `queue` has.
    pub fn consumers(&self, queue: &str) -> u32 {
        self.queues.get(queue).map_or(0, |queue| queue.consumers)
    }
}
