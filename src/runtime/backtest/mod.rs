//! Runs the recorded journal through two fleets, and lists where their decisions differ. One fleet
//! has the recorded configuration, and the other has a new one.
//!
//! | Part of the journal | What is read | By |
//! |---|---|---|
//! | before the warm-up | all but lag, probes and readings | one fleet without rules, to learn the instances and overrides |
//! | the warm-up | everything | both fleets, which are restored from that one's state |
//! | the range | everything | both fleets, and their decisions are compared |
//!
//! The range is the span of time that the user has asked about. The warm-up precedes it, so that
//! the rules' windows and timers are filled when it begins. A reading is a summary that another
//! shard sends to the fleet.

mod compare;
mod missing_data;
mod prehistory;
mod replay;
mod report;
mod run;
#[cfg(test)]
mod tests;

pub use compare::DecisionDifference;
pub use prehistory::Prehistory;
pub use report::{BacktestOptions, BacktestReport};
pub use run::Backtest;
