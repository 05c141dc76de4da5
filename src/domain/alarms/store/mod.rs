//! The alarms that a state machine holds in memory, and the indexes over them.

mod alarms;
mod dedup;
mod order;
mod recent;
mod restore;
mod room;
mod schedule;

pub use alarms::AlarmStore;
pub use recent::MAX_RECENT;
pub use room::Room;
pub use schedule::{ByTime, QueueId};
