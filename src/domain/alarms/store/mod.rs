//! The alarms of one shard, and the indexes over them.

mod alarms;
mod dedup;
mod recent;
mod schedule;

pub use alarms::AlarmStore;
pub use recent::MAX_RECENT;
