//! What an instance is really doing, as opposed to what it was last told.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::events::{Control, InstanceStatus, QueueName};

/// A snapshot of the control state of this instance.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Applied {
    /// `starting` while it may not consume, then `up`, and `stopping` once it has shut down.
    pub status: InstanceStatus,
    /// The last control record that has taken full effect, with who paused a queue and why.
    pub control: Option<Arc<Control>>,
    /// Each of its queues.
    pub queues: BTreeMap<QueueName, QueueState>,
    /// Why it cannot read its control state or its retry commands, while that is so.
    pub problem: Option<String>,
}

/// One queue on this instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueState {
    /// True once it is paused and no handler is running.
    pub paused: bool,
    /// Consumers that have subscribed and not yet left the group.
    pub consumers: u32,
}

impl Applied {
    /// The generation of [`control`](Self::control), as heartbeats report it.
    pub fn generation(&self) -> Option<u64> {
        self.control.as_ref().map(|control| control.generation)
    }

    /// Whether `queue` is paused and none of its handlers is running.
    pub fn paused(&self, queue: &str) -> bool {
        self.queues.get(queue).is_some_and(|queue| queue.paused)
    }

    /// How many consumers `queue` has.
    pub fn consumers(&self, queue: &str) -> u32 {
        self.queues.get(queue).map_or(0, |queue| queue.consumers)
    }
}
