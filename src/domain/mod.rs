//! Weir's decisions, as pure functions from a state, an input and the time to effects. Nothing here
//! does I/O, reads a clock, starts a thread or uses randomness.

pub mod alarms;
pub mod client_tls;
mod column;
pub mod config_log;
pub mod congestion;
pub mod connect;
pub mod dead_letters;
pub mod delivery;
pub mod fleet;
pub mod input_watermark;
pub mod journal;
pub mod lag;
pub mod limits;
pub mod machine;
pub mod metrics;
pub mod moves;
pub mod pack;
pub mod partition_clock;
pub mod probe;
pub mod rates;
pub mod routing;
pub mod rules;
pub mod scaling;
pub mod schedule;
pub mod selector;
pub mod settings;
pub mod shell;
pub mod spelling;
#[cfg(test)]
pub mod tests;
pub mod watermark;
pub mod windows;
