//! The config topic: which configuration is in force, and when a node may replace it.
//!
//! The last record is in force, and lists the digests of the configurations before it. A node that
//! starts with one of those has either a stale file or a deliberate rollback. Weir takes the file
//! for stale as long as another running node has the configuration in force.

mod history;
mod rollback;
#[cfg(test)]
mod tests;

pub use history::{ConfigLog, ConfigRecord};
pub use rollback::{IN_FORCE, RollbackTimer};
