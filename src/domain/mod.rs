//! The decisions: `(state, event, now) -> effects`, with no I/O, clock, thread or randomness.

pub mod lag;
pub mod probe;
