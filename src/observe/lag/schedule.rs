//! How often the lag poller reads what seldom changes. A *sweep* is one pass over all watched
//! groups.

/// The number of sweeps after which the poller reads these again: the list of groups, the
/// partitions of a topic, and the members and commits of an idle group.
pub const SLOW_REFRESH_SWEEPS: u64 = 5;

/// The number of sweeps after which a request that the broker has refused for lack of a right is
/// made again. The broker logs each refusal.
pub const FORBIDDEN_SWEEPS: u64 = 30;
