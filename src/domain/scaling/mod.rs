//! The autoscaler. It computes how many consumers a queue needs, and when more would not help.
//!
//! A `Meter` turns offsets and heartbeats into rates, from which follow the `Capacity` of one
//! consumer and the `Need` of the queue. The [`Scaler`] meets the need through `ScaleUp`, which
//! checks what each step has gained, or through `ScaleDown`, which waits first. The *total* is the
//! number of consumers of a queue over all instances of its service.

mod capacity;
mod decision;
mod demand;
mod meter;
mod need;
mod observation;
mod scale_down;
mod scale_up;
mod scaler;
mod settings;
mod situation;
mod state;
#[cfg(test)]
mod tests;

pub use decision::{ScalingDecision, ScalingHold, ScalingStats};
pub use observation::{Counters, Observation};
pub use scaler::Scaler;
pub use settings::{Autoscale, AutoscaledQueue};
pub use state::ScalingState;
