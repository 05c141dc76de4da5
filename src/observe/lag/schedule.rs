//! How often the poller reads what seldom changes.

/// The number of sweeps after which the poller reads these again: the list of groups, the
/// partitions of a topic, and the members and commits of an idle group.
pub const SLOW_REFRESH_SWEEPS: u64 = 5;
