//! The drivers, which each translate between one state machine and the shard loop.

pub mod alarms;
pub mod dead_letters;
pub mod fleet;
pub mod windows;
