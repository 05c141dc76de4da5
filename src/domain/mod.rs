//! The decisions: `(state, event, now) -> effects`, with no I/O, clock, thread or randomness.

pub mod alarms;
pub mod backtest;
pub mod delivery;
pub mod digest;
pub mod fleet;
pub mod follow;
pub mod history;
pub mod journal;
pub mod lag;
pub mod letters;
pub mod logbook;
pub mod machine;
pub mod metrics;
pub mod overview;
pub mod policy;
pub mod probe;
mod progress;
pub mod routing;
pub mod rules;
pub mod scaling;
pub mod settings;
#[cfg(test)]
mod simulation;
pub mod spelling;
pub mod superseded;
#[cfg(test)]
pub mod tests;
pub mod view;
