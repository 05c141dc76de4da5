//! The drivers, which each translate between one state machine and the shard loop.

pub mod fleet;
pub mod windows;
