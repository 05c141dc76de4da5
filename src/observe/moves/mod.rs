//! Runs the steps of a *move*, which is a `skip` or a `seek`, against Kafka. `domain::moves`
//! describes the steps, and the state machine for all services decides which one is due.

mod broker;
mod kafka;
#[cfg(test)]
pub mod model;
mod plan;
mod steps;

pub use kafka::KafkaBroker;
pub use steps::run;
