//! The names of Weir's topics.

words! {
    /// One of Weir's topics. `topics/` in the repository defines each.
    pub enum Topic as "topic" {
        /// In: [`Registration`](super::Registration).
        Registrations = "registrations",
        /// In: [`Heartbeat`](super::Heartbeat).
        Heartbeats = "heartbeats",
        /// In: [`Override`](super::Override).
        Overrides = "overrides",
        /// In: [`Metric`](super::Metric).
        Metrics = "metrics",
        /// Out: [`Control`](super::Control), on partition 0.
        Control = "control",
        /// Out: transitions and health windows.
        Health = "health",
        /// Out: the lag of each watched group.
        Lag = "lag",
        /// Out: what Weir decided, and why.
        Decisions = "decisions",
        /// Out: [`MetricWindow`](super::MetricWindow).
        MetricWindows = "metric-windows",
        /// Out: inputs that could not be applied.
        Rejected = "rejected",
        /// Internal: the configuration that decides anything.
        Config = "config",
        /// Internal: every fact, routed to its shard.
        Journal = "journal",
        /// Internal: what the shards restore from.
        State = "state",
        /// Internal: a copy of the offsets of Weir's own groups.
        Bookmarks = "bookmarks",
        /// Internal: records whose append time is the broker's clock.
        Ticks = "ticks",
    }
}

impl Topic {
    /// The topic's full name, such as `weir.overrides`.
    pub fn name(self, prefix: &str) -> String {
        format!("{prefix}.{self}")
    }
}
