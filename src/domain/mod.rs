//! The decisions: `(state, event, now) -> effects`, with no I/O, clock, thread or randomness.

pub mod alarms;
pub mod config_log;
pub mod dead_letters;
pub mod delivery;
pub mod fleet;
pub mod journal;
pub mod lag;
pub mod machine;
pub mod metrics;
pub mod probe;
pub mod routing;
pub mod rules;
pub mod scaling;
pub mod settings;
pub mod spelling;
#[cfg(test)]
pub mod tests;
pub mod watermark;
pub mod windows;
