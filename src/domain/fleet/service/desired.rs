//! The desired state of a service, which is the last control record that was published for it.
//!
//! A queue's *total* is its number of consumers over all instances, and a *share* is one instance's
//! part of it. A record's *generation* is its sequence number.

use crate::events::{Control, DecisionSource, QueueName};

#[derive(Debug, Default)]
pub struct DesiredState {
    /// The record in force, or `None` if the service has never had one.
    control: Option<Control>,
    /// How many of the latest records have only adjusted a throttle.
    adjustments: u64,
}

/// Returns whether the record tells the queue to consume nothing, by a pause or by a total of 0.
pub fn is_stopped(control: &Control, queue: &QueueName) -> bool {
    control.pauses(queue)
        || control.queues.get(queue).is_some_and(|queue| queue.consumers == Some(0))
}

/// Returns who has paused the whole service if anyone has, or else who has set the queue's state.
pub fn source_for<'a>(control: &'a Control, queue: &QueueName) -> Option<&'a DecisionSource> {
    control.source.as_ref().or(control.queues.get(queue).map(|queue| &queue.source))
}

impl DesiredState {
    pub fn new(control: Option<Control>) -> Self {
        Self { control, adjustments: 0 }
    }

    /// Takes the next record, which only adjusts a throttle.
    pub fn adjust(&mut self, control: Control) {
        self.control = Some(control);
        self.adjustments += 1;
    }

    /// Returns the earliest generation that is known to have the pauses and totals in force.
    pub fn command_generation(&self) -> u64 {
        self.generation() - self.adjustments
    }

    pub fn control(&self) -> Option<&Control> {
        self.control.as_ref()
    }

    pub fn generation(&self) -> u64 {
        self.control().map_or(0, |control| control.generation)
    }

    /// Returns whether the service as a whole is paused.
    pub fn pauses_service(&self) -> bool {
        self.control().is_some_and(|control| control.paused)
    }

    /// Returns whether the queue is paused, by its own pause or the service's.
    pub fn pauses(&self, queue: &QueueName) -> bool {
        self.control().is_some_and(|control| control.pauses(queue))
    }

    /// Returns whether the queue is paused or scaled to 0.
    pub fn stops(&self, queue: &QueueName) -> bool {
        self.control().is_some_and(|control| is_stopped(control, queue))
    }

    /// Returns the queue's total of consumers, if one is set.
    pub fn total(&self, queue: &QueueName) -> Option<u32> {
        self.control()?.queues.get(queue)?.consumers
    }

    /// Returns the queue's most records a second, if it is throttled.
    pub fn rate(&self, queue: &QueueName) -> Option<f64> {
        self.control()?.queues.get(queue)?.rate
    }

    /// Returns whether a queue has a total but no share for instances that the record does not
    /// list. Records from older versions of Weir, with storage format 1, lack that share.
    pub fn lacks_unlisted_share(&self) -> bool {
        let mut queues = self.control.iter().flat_map(|control| control.queues.values());
        queues.any(|queue| queue.consumers.is_some() && queue.unlisted.is_none())
    }
}
