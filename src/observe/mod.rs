//! The observers that the fleet's owner runs. They only measure, and `domain` interprets the
//! results.

pub mod lag;
pub mod probes;
