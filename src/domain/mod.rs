//! The decisions: `(state, event, now) -> effects`, with no I/O, clock, thread or randomness.

pub mod backtest;
pub mod fleet;
pub mod journal;
pub mod lag;
pub mod machine;
pub mod metrics;
pub mod policy;
pub mod probe;
pub mod rules;
pub mod scaling;
pub mod settings;
pub mod spelling;
#[cfg(test)]
mod tests;
pub mod view;
